//! EnvironmentConfigs become values of the Environment.

use super::{
    super::{
        input::Item,
        names::kebab,
        path,
        tree::{
            Merge,
            Presence::{Maybe, Sure},
            Tree::{self, Map, Missing, Read},
        },
    },
    Builder,
};

impl<'a> Builder<'a> {
    pub(super) fn load_environment(&mut self) {
        for settings in &self.recipe.environments {
            self.lay(settings.key("defaultData").tree());
            for source in settings.list("environmentConfigs") {
                for (name, config) in self.configs(source) {
                    let start = vec!["env".to_owned(), name.clone()];
                    let data = config.map_or(serde_json::json!({}).into(), |config| config.key("data").tree());
                    let reads = if config.is_some() { reads(&data, start) } else { Read(start, Sure) };
                    let mut placed = Missing;
                    let target = source.text("toFieldPath").and_then(|target| path::parse(target).ok());
                    _ = placed.put(&target.unwrap_or_default(), &reads, None);
                    self.lay(placed);
                    self.built.environment.set(["values", &name], data);
                }
            }
        }
    }

    fn lay(&mut self, over: Tree) {
        self.environment = std::mem::take(&mut self.environment).merged(over, Merge::default());
    }

    /// Their names among the Environment's values, each with its object if that was given.
    fn configs(&mut self, source: Item<'a>) -> Vec<(String, Option<Item<'a>>)> {
        let all = self.world.objects.iter().copied().filter(|object| object.kind() == "EnvironmentConfig");
        let mut found: Vec<_> = match source.text("ref.name") {
            Some(name) => all.filter(|config| config.name() == name).take(1).collect(),
            None => {
                let mut labels = Vec::new();
                for label in source.list("selector.matchLabels") {
                    let from = label.text("valueFromFieldPath").and_then(|from| path::parse(from).ok());
                    let value = from.map_or(label.key("value").as_text().into(), |from| self.given(&from));
                    if value != Missing || label.text("fromFieldPathPolicy") != Some("Optional") {
                        labels.push((label.text("key").unwrap_or_default(), value));
                    }
                }
                let fits = |config: &Item| {
                    labels
                        .iter()
                        .all(|(key, value)| Tree::from(config.at("metadata.labels").key(key).as_text()) == *value)
                };
                let computed = labels.iter().any(|(_, value)| value.text().is_none());
                all.filter(|config| !computed && fits(config)).collect()
            }
        };
        let order = path::parse(source.text("selector.sortByFieldPath").unwrap_or("metadata.name")).unwrap_or_default();
        found.sort_by_cached_key(|config| {
            let key = config.tree().get(&order).constant().unwrap_or_default();
            (key.as_i64(), key.to_string())
        });
        let most = source.text("selector.maxMatch").and_then(|most| most.parse().ok());
        found.truncate(most.unwrap_or(usize::MAX));
        if found.is_empty() {
            let name = kebab(source.text("ref.name").unwrap_or(&self.built.name));
            self.note(source, format!("this names no EnvironmentConfig of the input for certain; put its data under `values.{name}` in environment.yaml"));
            return vec![(name, None)];
        }
        found.into_iter().map(|config| (kebab(config.name()), Some(config))).collect()
    }
}

/// The same shape, with each value read from its place below `path`.
fn reads(data: &Tree, path: Vec<String>) -> Tree {
    let entry =
        |(key, value): &(String, Tree)| (key.clone(), reads(value, [&path[..], std::slice::from_ref(key)].concat()));
    match data {
        Missing => Missing,
        Map(entries, _) => Map(entries.iter().map(entry).collect(), Sure),
        Tree::Scalar(serde_json::Value::Null) => Read(path, Maybe),
        _ => Read(path, Sure),
    }
}
