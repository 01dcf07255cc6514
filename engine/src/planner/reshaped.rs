//! A chart may reshape a secret beyond recognition. So a guarded preview treats as secret each text that is read of a
//! release which holds one, and all that is computed from such a text.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sutler_compositions::{provider::Result, secrets::Secrets, walk::Walk};

use super::{
    Planner,
    replay::{binding_walk, replay},
};
use crate::records::{Entries, Entry, Instance};

impl Planner {
    /// Those of the instance, its bindings and its ancestors, among other secrets.
    pub(super) async fn reshaped_secrets(&self, instance: &Instance) -> Result<Secrets> {
        let mut secrets = match self.repository.parent_of(instance) {
            Some(parent) => Box::pin(self.reshaped_secrets(&parent)).await?,
            None => Secrets::default(),
        };
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        let bindings = self.repository.bindings_of(instance).await?;
        let (blueprint, own) = (&loaded.revision.blueprint, &instance.common.status.resources);
        let entries = bindings.iter().flat_map(|it| it.common.status.resources.values()).chain(own.values());
        let is_templated = |entry: &Entry| self.kinds.get(&entry.kind).is_some_and(|kind| !kind.templated.is_empty());
        let holders = entries.filter(|entry| is_templated(entry) && !entry.secrets.is_empty());
        let mut texts: BTreeSet<_> = holders.flat_map(|entry| self.shown_texts(entry)).collect();
        if texts.is_empty() && secrets.is_empty() {
            return Ok(secrets);
        }
        let inputs = self.gather(instance, &instance.spec, &loaded).await?.inputs;
        // What the revision in force or the order spells out is no secret.
        let ordered = inputs.known_secrets.mask(&json!([inputs.instance, inputs.params]));
        let public = json!([blueprint, ordered]).to_string();
        loop {
            texts.iter().filter(|text| !public.contains(*text)).for_each(|text| secrets.add(text));
            let (known, mut inputs) = (texts.len(), inputs.clone());
            inputs.known_secrets.extend(&secrets);
            let mut follow = |walk: &mut Walk, slug: &str, stored: &Entries| {
                for (serial, entry) in replay(walk, self.scope(instance, slug, &loaded), stored).into_entries() {
                    // Its provider did not know that this was a secret.
                    if entry.secrets.iter().any(|secret| !stored[&serial].secrets.contains(secret)) {
                        texts.extend(self.shown_texts(&entry));
                    }
                }
                secrets.extend(walk.secrets());
            };
            let mut walk = Walk::instance(blueprint, &self.kinds, inputs);
            follow(&mut walk, &instance.common.slug, own);
            for binding in &bindings {
                let common = &binding.common;
                follow(&mut binding_walk(binding, &walk, &loaded), &common.slug, &common.status.resources);
            }
            if texts.len() == known {
                return Ok(secrets);
            }
        }
    }

    /// What others read of it, but for its known secrets, its own name and such, and texts that repeat a key above them.
    fn shown_texts(&self, entry: &Entry) -> Vec<String> {
        fn collect<'v>(value: &'v Value, spared: &mut Vec<&'v str>, texts: &mut Vec<String>) {
            match value {
                Value::Object(map) => map.iter().for_each(|(key, inner)| {
                    spared.push(key);
                    collect(inner, spared, texts);
                    spared.pop();
                }),
                Value::Array(list) => list.iter().for_each(|inner| collect(inner, spared, texts)),
                Value::String(text) if !text.is_empty() && !spared.contains(&text.as_str()) => texts.push(text.clone()),
                _ => {}
            }
        }
        let predicted = self.kinds.get(&entry.kind).map(|kind| (kind.predict)(&entry.spec, &entry.name));
        let predicted = predicted.iter().filter_map(Value::as_object).flatten().filter_map(|(_, it)| it.as_str());
        let (mut spared, mut texts) = (predicted.chain(entry.secrets.iter().map(String::as_str)).collect(), Vec::new());
        entry.readable.iter().for_each(|readable| collect(readable, &mut spared, &mut texts));
        texts
    }
}
