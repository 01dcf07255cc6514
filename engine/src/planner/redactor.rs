//! Puts placeholders in the place of secrets, so that an unreviewed catalog never gets to compute with one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use sutler_catalog::Violation;
use sutler_compositions::{
    kind::Kinds,
    provider::Depth,
    secrets::{Secrets, placeholder},
    walk::Inputs,
};

use crate::records::{Binding, Entries, Instance};
use crate::repository::LoadedRevision;
use crate::support::Result;

/// Changes nothing in a live preview.
#[derive(Default)]
pub(super) struct Redactor {
    secrets: Option<Secrets>,
    /// In the order in which they turn up. That tells two secrets apart, and nothing more of them.
    numbers: Mutex<HashMap<String, usize>>,
}

impl Redactor {
    pub fn new(
        depth: Depth,
        inputs: [&Inputs; 2],
        instance: &Instance,
        bindings: &[Arc<Binding>],
        current: &LoadedRevision,
    ) -> Self {
        if depth == Depth::Live {
            return Self::default();
        }
        let mut secrets = Secrets::default();
        inputs.iter().for_each(|inputs| secrets.extend(&inputs.known_secrets));
        bindings.iter().for_each(|binding| secrets.extend(&current.binding_schema.secrets(&binding.params)));
        let commons = std::iter::once(&instance.common).chain(bindings.iter().map(|binding| &binding.common));
        for entry in commons.flat_map(|common| common.status.resources.values()) {
            entry.secrets.iter().for_each(|secret| secrets.add(secret));
        }
        Self { secrets: Some(secrets), numbers: Mutex::default() }
    }

    pub fn inputs(&self, mut inputs: Inputs) -> Inputs {
        if self.secrets.is_some() {
            let mut placeholders = Secrets::default();
            for value in [&mut inputs.params, &mut inputs.secrets, &mut inputs.parent, &mut inputs.bindings] {
                self.cover(value).iter().for_each(|placeholder| placeholders.add(placeholder));
            }
            inputs.known_secrets = placeholders;
        }
        inputs
    }

    /// For the revision that is previewed. Its schemas get to see parameters only once they are covered.
    pub fn candidate_inputs(
        &self,
        inputs: Inputs,
        given: &Map<String, Value>,
        loaded: &LoadedRevision,
    ) -> Result<Inputs, Vec<Violation>> {
        let mut inputs = self.inputs(inputs);
        if self.secrets.is_none() {
            return Ok(inputs);
        }
        // It may name secrets that this site does not have yet.
        inputs.predicted.push("secrets");
        let (real, mut covered) = (Value::from(given.clone()), Value::from(given.clone()));
        self.cover(&mut covered);
        let params = covered.as_object().cloned().unwrap_or_default();
        let mut violations = loaded.schema.resolve(&params).err().unwrap_or_default();
        // A placeholder need not fit where the secret does.
        violations.retain(|violation| {
            let pointer = format!("/{}", violation.field.replace('.', "/"));
            real.pointer(&pointer) == covered.pointer(&pointer)
        });
        if !violations.is_empty() {
            return Err(violations);
        }
        inputs.params = loaded.schema.with_defaults(&params);
        inputs.known_secrets.extend(&loaded.schema.secrets(inputs.params.as_object().unwrap_or(&params)));
        for item in inputs.bindings.as_array_mut().into_iter().flatten() {
            let params = loaded.binding_params(item["params"].as_object().unwrap_or(&Map::new()));
            inputs.known_secrets.extend(&loaded.binding_schema.secrets(&params));
            item["params"] = params.into();
        }
        Ok(inputs)
    }

    pub fn entries(&self, entries: &Entries, kinds: &Kinds) -> Entries {
        let mut entries = entries.clone();
        for entry in entries.values_mut().filter(|_| self.secrets.is_some()) {
            // Another template engine may have reshaped a secret beyond recognition.
            let kind = kinds.get(&entry.kind).filter(|kind| !kind.templated.is_empty() && !entry.secrets.is_empty());
            let mut used = Vec::new();
            if let Some((kind, readable)) = kind.zip(entry.readable.as_mut()) {
                let predicted = (kind.predict)(&entry.spec, &entry.name);
                let known = predicted.as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str());
                let mut spared = known.chain(entry.secrets.iter().map(String::as_str)).map(str::to_owned).collect();
                self.cover_texts(readable, &mut spared, &mut used);
            }
            used.extend(self.cover(&mut entry.spec));
            used.extend(entry.readable.as_mut().map(|readable| self.cover(readable)).unwrap_or_default());
            entry.secrets = used;
        }
        entries
    }

    /// Covers each text but the `spared` ones and those that repeat a key above them, such as an object's name.
    fn cover_texts(&self, value: &mut Value, spared: &mut Vec<String>, used: &mut Vec<String>) {
        match value {
            Value::Object(map) => {
                for (key, inner) in map {
                    spared.push(key.clone());
                    self.cover_texts(inner, spared, used);
                    spared.pop();
                }
            }
            Value::Array(list) => list.iter_mut().for_each(|inner| self.cover_texts(inner, spared, used)),
            Value::String(text) if !text.is_empty() && !spared.contains(text) => {
                *text = self.placeholder_for(text);
                used.push(text.clone());
            }
            _ => {}
        }
    }

    fn placeholder_for(&self, secret: &str) -> String {
        let mut numbers = self.numbers.lock();
        let next = numbers.len();
        placeholder(*numbers.entry(secret.to_owned()).or_insert(next))
    }

    pub fn binding(&self, binding: &Binding) -> Binding {
        let mut binding = binding.clone();
        binding.params.values_mut().for_each(|value| drop(self.cover(value)));
        binding
    }

    /// Gives the placeholders that it put in, which are masked like the secrets that they stand for.
    fn cover(&self, value: &mut Value) -> Vec<String> {
        let Some(secrets) = &self.secrets else { return Vec::new() };
        let used = Mutex::new(Vec::new());
        *value = secrets.replace(value, &|secret| {
            let text = self.placeholder_for(secret);
            used.lock().push(text.clone());
            text
        });
        used.into_inner()
    }
}
