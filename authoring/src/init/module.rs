//! A catalog for an OpenTofu module.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use heck::ToKebabCase;
use serde_json::json;
use sutler_catalog::Example;
use sutler_tofu_provider::{Interface, Variable};

use super::{
    copy_into,
    draft::{Draft, step},
    folder_name,
};
use crate::sample;

/// Variables that usually name what a module makes, so that each instance needs a value of its own.
const NAMES: [&str; 6] = ["name", "name_prefix", "identifier", "bucket", "bucket_name", "instance_name"];

pub fn draft(folder: &Path) -> Result<Draft> {
    let interface = Interface::read(folder).map_err(|error| anyhow!("{}: {}", folder.display(), error.message))?;
    let name = folder_name(folder);
    let mut draft = Draft::new(name.clone(), &format!("What the module {name} makes"));
    copy_into(&mut draft.files, folder, "module/")?;
    let is_module = draft.files.files().any(|(path, _)| path.contains(".tf") || path.contains(".tofu"));
    ensure!(is_module, "{} has no .tf or .tofu file", folder.display());
    let tofu = |path: &[&str]| {
        ["resources", "module", "tofu"].iter().chain(path).map(|it| (*it).to_owned()).collect::<Vec<_>>()
    };
    draft.composition.set(&tofu(&["module"]), "./module");
    draft.composition.review(&["resources", "module"], "a cloud's login goes in `env`, and its region in `providers`");
    draft.case.set(&["expect", "resources", "module", "spec", "module"], "./module");
    for (name, Variable { schema, is_required }) in
        interface.variables.into_iter().filter(|it| !it.0.starts_with("sutler_"))
    {
        let is_text = schema.get("type").is_none_or(|kind| kind == "string");
        let value = if is_text && NAMES.contains(&name.as_str()) {
            draft.case.set(&["expect", "resources", "module", "spec", "vars", &name], Example::First.slug());
            "{{instance.slug}}".to_owned()
        } else if is_text && name.ends_with("password") {
            draft.composition.set(&["resources", &name.to_kebab_case(), "password", "length"], json!(32));
            format!("{{{{resources.{}.value}}}}", name.to_kebab_case())
        } else {
            if is_required {
                let one = sample::required(&json!({"required": [name], "properties": {&name: schema}}), "example");
                draft.case.set(&["parameters", &name], one[&name].clone());
                draft.required.push(name.clone());
            }
            let has_value = is_required || schema.get("default").is_some();
            draft.parameters.set(&[&name], schema);
            format!("{{{{{}params.{}}}}}", if has_value { "" } else { "optional " }, step(&name))
        };
        draft.composition.set(&tofu(&["vars", &name]), value);
    }
    // An output may be null.
    for output in &interface.outputs {
        let value = format!("{{{{optional resources.module.outputs.{}}}}}", step(output));
        draft.composition.set(&["binding", "credentials", output], value);
    }
    if !interface.outputs.is_empty() {
        draft.composition.review(
            &["binding", "credentials"],
            "every binding gets all these outputs; drop those that tenants must not see",
        );
    }
    draft.case.set(&["live"], json!({}));
    draft.case.review(&["live"], "`sutler test --live` makes the real thing; add `run`, a command that uses it");
    Ok(draft)
}
