//! provider-terraform's Workspace becomes `tofu`.

use super::{
    super::{
        input::Item,
        tree::{
            Merge,
            Tree::{self, Missing},
            call, concat, map,
        },
    },
    Builder, Resource,
};

const USED: [&str; 9] = [
    "forProvider.source",
    "forProvider.module",
    "forProvider.inlineFormat",
    "forProvider.entrypoint",
    "forProvider.vars",
    "forProvider.varmap",
    "forProvider.varFiles",
    "forProvider.env",
    "forProvider.enableTerraformCLILogging",
];

/// Why `tofu` cannot do what this Workspace does.
pub(super) fn obstacle(workspace: &Tree) -> Option<&'static str> {
    let settings = workspace.at("spec.forProvider");
    let is_inline = settings.at("source").text() != Some("Remote");
    (is_inline && settings.at("module").text().is_none())
        .then_some("the text of its module is computed; pass the values as `vars`")
}

impl<'a> Builder<'a> {
    pub(super) fn workspace(&mut self, index: usize) -> Resource<'a> {
        let (settings, origin) = (self.field(index, "spec.forProvider"), self.base(index).at("spec.forProvider"));
        let folder = format!("modules/{}-{}", self.built.name, self.slots[index].name);
        let is_remote = settings.at("source").text() == Some("Remote");
        let module = match (settings.at("module"), settings.at("entrypoint")) {
            (module, entry) if is_remote && (entry == Missing || entry.text() == Some("")) => module,
            (module, entry) if is_remote => concat([module.clone(), "//".into(), entry]).or(module),
            (module, _) => {
                let file = if settings.at("inlineFormat").text() == Some("JSON") { "main.tf.json" } else { "main.tf" };
                self.built.files.insert(format!("{folder}/{file}"), module.text().unwrap_or_default().into());
                format!("./{folder}").as_str().into()
            }
        };
        self.configure(index, Some(&folder).filter(|_| !is_remote));
        let mut vars = Missing;
        for (number, file) in settings.at("varFiles").items().iter().enumerate() {
            let origin = origin.key("varFiles").key(&number.to_string());
            let text = match file.at("format").text() {
                Some("JSON") => self.referenced_value(file, "", origin),
                _ => Err("only a file in the JSON format can be read".into()),
            };
            match text {
                Ok(text) => vars = vars.merged(call("fromJson", [text]), Merge::default()),
                Err(why) => self.note(origin, format!("these variables are left out: {why}")),
            }
        }
        let vars = vars.merged(settings.at("varmap"), Merge::default());
        let vars = self.pairs(vars, &settings.at("vars"), "key", origin.key("vars"));
        let env = self.pairs(Missing, &settings.at("env"), "name", origin.key("env"));
        self.note_leftovers(index, &USED, "tofu");
        self.resource(
            index,
            "tofu",
            map([("module", module.required("a module is needed")), ("vars", vars), ("env", env)]),
        )
    }

    /// Adds a list of names and values to a map.
    fn pairs(&mut self, mut map: Tree, list: &Tree, name_field: &str, origin: Item<'a>) -> Tree {
        if list.is_computed() {
            let pairs = call(
                "zip",
                [call("pluck", [list.clone(), name_field.into()]), call("pluck", [list.clone(), "value".into()])],
            );
            return map.merged(pairs, Merge::default());
        }
        for (number, pair) in list.items().iter().enumerate() {
            let origin = origin.key(&number.to_string());
            let is_referenced = pair.at("secretKeyRef").or(pair.at("configMapKeyRef")) != Missing;
            let value = if is_referenced { self.referenced_value(pair, "", origin) } else { Ok(pair.at("value")) };
            match (pair.at(name_field).text(), value) {
                (Some(name), Ok(value)) => map.set([name], value),
                (_, value) => self.note(
                    origin,
                    format!("this is left out: {}", value.err().unwrap_or("its name is computed".into())),
                ),
            }
        }
        map
    }

    /// The ProviderConfig's HCL joins a module that is in the catalog.
    fn configure(&mut self, index: usize, folder: Option<&String>) {
        let (group, name) = self.config_reference(index);
        let composed =
            self.composed_config(&group, &name).map(|config| (self.field(config, "spec"), self.base(config)));
        let given = || {
            self.given_config(&group, name.clone().or("default".into()).text()?)
                .map(|config| (config.key("spec").tree(), config))
        };
        let Some((spec, origin)) = composed.or_else(given) else {
            return self.note(self.base(index), "this Workspace's ProviderConfig is not in the input; give its settings and login as `providers` and `env`");
        };
        match (spec.at("configuration"), folder) {
            (Missing, _) => {}
            (Tree::Scalar(serde_json::Value::String(text)), Some(folder)) => {
                _ = self.built.files.insert(format!("{folder}/providers.tf"), text)
            }
            _ => self.note(
                origin.at("spec.configuration"),
                "this `configuration` is left out; give its settings as `providers`",
            ),
        }
        if !spec.at("credentials").items().is_empty() {
            self.note(
                origin.at("spec.credentials"),
                "no files of `credentials` are written; give the login as `env` or `providers`",
            );
        }
    }
}
