//! Puts placeholders in the place of secrets, so that an unreviewed catalog never gets to compute with one.

use std::sync::Arc;

use serde_json::Value;
use sutler_compositions::{provider::Depth, secrets::Secrets, walk::Inputs};

use crate::{
    matching::Entries,
    record::{Binding, Instance},
    shelf::Pinned,
};

/// Changes nothing in a live preview.
pub(super) struct Disguise(Option<Secrets>);

impl Disguise {
    pub fn new(
        depth: Depth,
        inputs: [&Inputs; 2],
        instance: &Instance,
        bindings: &[Arc<Binding>],
        current: &Pinned,
    ) -> Self {
        if depth == Depth::Live {
            return Self(None);
        }
        let mut secrets = Secrets::default();
        inputs.iter().for_each(|inputs| secrets.extend(&inputs.known_secrets));
        bindings.iter().for_each(|binding| secrets.extend(&current.binding_schema.secrets(&binding.params)));
        let works = std::iter::once(&instance.work).chain(bindings.iter().map(|binding| &binding.work));
        for entry in works.flat_map(|work| work.status.resources.values()) {
            entry.secrets.iter().for_each(|secret| secrets.add(secret));
        }
        Self(Some(secrets))
    }

    pub fn inputs(&self, mut inputs: Inputs) -> Inputs {
        if self.0.is_some() {
            let mut placeholders = Secrets::default();
            for value in [&mut inputs.params, &mut inputs.secrets, &mut inputs.parent, &mut inputs.bindings] {
                self.cover(value).iter().for_each(|placeholder| placeholders.add(placeholder));
            }
            inputs.known_secrets = placeholders;
        }
        inputs
    }

    pub fn entries(&self, entries: &Entries) -> Entries {
        let mut entries = entries.clone();
        for entry in entries.values_mut().filter(|_| self.0.is_some()) {
            entry.secrets = self.cover(&mut entry.spec);
            entry.secrets.extend(entry.readable.as_mut().map(|readable| self.cover(readable)).unwrap_or_default());
        }
        entries
    }

    pub fn binding(&self, binding: &Binding) -> Binding {
        let mut binding = binding.clone();
        binding.params.values_mut().for_each(|value| drop(self.cover(value)));
        binding
    }

    /// Gives the placeholders that it put in, which are masked like the secrets that they stand for.
    fn cover(&self, value: &mut Value) -> Vec<String> {
        let Some(secrets) = &self.0 else { return Vec::new() };
        let found = secrets.within(value).into_iter().map(|secret| secrets.replace(&secret.into()));
        let placeholders = found.filter_map(|placeholder| placeholder.as_str().map(str::to_owned)).collect();
        *value = secrets.replace(value);
        placeholders
    }
}
