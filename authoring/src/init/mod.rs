//! A first catalog: from nothing, from a chart, or from a module.

mod chart;
mod draft;
mod module;
mod objects;
mod values;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, ensure};
use heck::ToKebabCase;
use serde_json::json;
use sutler_catalog::Folder;
use walkdir::WalkDir;

use self::draft::{Draft, Tree};
pub use self::{chart::ChartSource, draft::REVIEW};
use crate::Inspector;

pub enum Origin<'a> {
    Nothing,
    Chart(&'a ChartSource),
    Module(&'a Path),
}

/// The namespace of its own that an instance gets.
const HOME: &str = "{{resources.home.object.metadata.name}}";

fn home() -> Tree {
    Tree::from(json!({"object": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "{{instance.slug}}"}}}))
}

pub struct Written {
    pub service: String,
    pub plan: &'static str,
    /// The lines that are marked for review, as `FILE:LINE: TEXT`.
    pub to_review: Vec<String>,
}

impl Inspector {
    /// Writes into a folder that is empty or not there yet. Without a `name`, the chart or a folder gives it.
    pub fn init(&self, dir: &Path, origin: Origin, name: Option<&str>) -> Result<Written> {
        let is_used = fs::read_dir(dir).is_ok_and(|all| all.flatten().any(|it| it.file_name() != ".git"));
        ensure!(!is_used, "{} is not empty; name a new folder, which may be inside a catalog", dir.display());
        let mut draft = match origin {
            Origin::Nothing => starter(dir),
            Origin::Chart(source) => chart::draft(self, source)?,
            Origin::Module(folder) => module::draft(folder)?,
        };
        draft.name = name.map_or_else(|| draft.name.to_kebab_case(), String::from);
        ensure!(!draft.name.trim().is_empty(), "the service needs a name: give --name");
        let (service, mut to_review) = (draft.name.clone(), Vec::new());
        let texts = [("catalog.yaml", draft.catalog()), ("tests.yaml", draft.test())];
        for (file, text) in &texts {
            let marked = (1..).zip(text.lines()).filter_map(|(line, text)| Some((line, text.split_once(REVIEW)?.1)));
            to_review.extend(marked.map(|(line, text)| format!("{}:{line}:{text}", dir.join(file).display())));
            draft.files.add(file, text.as_bytes(), false)?;
        }
        draft.files.unpack(dir).with_context(|| format!("cannot write to {}", dir.display()))?;
        Ok(Written { service, plan: draft::PLAN, to_review })
    }
}

fn folder_name(dir: &Path) -> String {
    let whole = dir.canonicalize().unwrap_or_else(|_| dir.into());
    whole.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Adds a folder's files below `prefix`, without hidden folders, nor the state and the settings of trial runs.
fn copy_into(files: &mut Folder, from: &Path, prefix: &str) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let may_hold_secrets = name.contains(".tfstate") || name.contains(".tfvars") || name.starts_with(".env");
        entry.depth() == 0 || !(may_hold_secrets || (entry.file_type().is_dir() && name.starts_with('.')))
    };
    for entry in WalkDir::new(from).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let path = format!("{prefix}{}", entry.path().strip_prefix(from)?.display());
            let is_executable = entry.metadata()?.permissions().mode() & 0o100 != 0;
            files
                .add(&path, fs::File::open(entry.path())?, is_executable)
                .with_context(|| format!("cannot copy {path}"))?;
        }
    }
    Ok(())
}

/// A namespace with settings for each instance, and a token for each binding.
fn starter(dir: &Path) -> Draft {
    let mut draft = Draft::new(folder_name(dir), "A namespace with a greeting, and a token for each binding");
    draft.parameters.set(&["greeting"], json!({"type": "string", "default": "hello"}));
    let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": HOME}});
    draft.composition.set(&["resources", "home"], home());
    draft.composition.set(&["resources", "settings", "object"], object("ConfigMap"));
    draft.composition.set(&["resources", "settings", "object", "data", "greeting"], "{{params.greeting}}");
    draft.composition.review(&["resources", "settings"], "put your own objects, releases or modules here");
    let token = "{{binding.resources.token.value}}";
    draft.composition.set(&["binding", "resources", "token"], json!({"password": {"length": 32}}));
    draft.composition.set(&["binding", "resources", "secret", "object"], object("Secret"));
    draft.composition.set(&["binding", "resources", "secret", "object", "stringData", "token"], token);
    draft.composition.set(&["binding", "credentials"], json!({"namespace": HOME, "token": token}));
    draft.case.set(&["parameters", "greeting"], "good day");
    draft.case.set(&["expect", "resources", "settings", "spec", "data", "greeting"], "good day");
    draft.case.set(&["update", "parameters", "greeting"], "good night");
    draft.case.set(&["live", "run"], json!(["sh", "-c", "test -n \"$CREDENTIAL_TOKEN\""]));
    draft
}
