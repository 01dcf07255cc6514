//! Estimates the work of filling in defaults and validating, which the validator itself does not bound.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::Value;

use super::{DEFAULTS_DEPTH, shape::target};

/// A step is about one subschema applied to one value.
const MAX_STEPS: usize = 1_000_000;
/// The regex engine's own default.
pub(super) const MAX_BACKTRACKS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Cost {
    pub steps: usize,
    /// How many texts are matched against a pattern, and their length.
    matches: usize,
    matched_bytes: usize,
}

impl Cost {
    /// `None` past the limit. Every branch of the schema is taken to apply.
    pub fn of(schema: &Value, value: &Value) -> Option<Self> {
        let mut estimate = Estimate { root: schema, cost: Self::default(), open: Vec::new() };
        estimate.apply(schema, value, 0).map(|()| estimate.cost)
    }

    /// For each match, so that all together stay bounded. Each backtrack may read the text again.
    pub fn backtrack_limit(&self) -> usize {
        ((8 << 20) / self.matches.max(1)).min((256 << 20) / self.matched_bytes.max(1)).min(MAX_BACKTRACKS)
    }
}

struct Estimate<'a> {
    root: &'a Value,
    cost: Cost,
    /// The references being followed, each with its value, since one may lead back to itself.
    open: Vec<(&'a Value, &'a Value)>,
}

impl<'a> Estimate<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.cost.steps = self.cost.steps.saturating_add(steps);
        (self.cost.steps <= MAX_STEPS).then_some(())
    }

    fn match_pattern(&mut self, text: &str) -> Option<()> {
        self.cost.matches += 1;
        self.cost.matched_bytes += text.len();
        self.spend(1 + text.len() / 16)
    }

    /// `defaults` counts the defaults that the value lies in.
    fn apply(&mut self, schema: &'a Value, value: &'a Value, defaults: usize) -> Option<()> {
        self.spend(1 + value.as_str().map_or(0, |text| text.len() / 64))?;
        let Some(keywords) = schema.as_object() else { return Some(()) };
        // To find what was evaluated, the validator applies the other keywords again.
        let is_repeated = keywords.contains_key("unevaluatedProperties") || keywords.contains_key("unevaluatedItems");
        for _ in 0..=usize::from(is_repeated) {
            keywords.iter().try_for_each(|(keyword, part)| self.keyword(schema, keyword, part, value, defaults))?;
        }
        Some(())
    }

    fn keyword(
        &mut self,
        schema: &'a Value,
        keyword: &str,
        part: &'a Value,
        value: &'a Value,
        defaults: usize,
    ) -> Option<()> {
        match (keyword, part, value) {
            ("$ref", ..) => {
                let for_this_value = self.open.iter().rev().take_while(|(_, other)| std::ptr::eq(*other, value));
                if for_this_value.into_iter().any(|(other, _)| std::ptr::eq(*other, schema)) {
                    return Some(());
                }
                self.open.push((schema, value));
                target(self.root, schema).into_iter().try_for_each(|part| self.apply(part, value, defaults))?;
                self.open.pop().map(drop)
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(parts), _) => {
                parts.iter().try_for_each(|part| self.apply(part, value, defaults))
            }
            ("not" | "if" | "then" | "else", ..) => self.apply(part, value, defaults),
            ("dependencies" | "dependentSchemas", Value::Object(parts), Value::Object(_)) => {
                parts.values().try_for_each(|part| self.apply(part, value, defaults))
            }
            ("enum" | "const" | "required" | "dependentRequired", ..) => self.spend(size(part) / 8),
            ("pattern", _, Value::String(text)) => self.match_pattern(text),
            ("format", _, Value::String(text)) => self.spend(text.len() / 2),
            ("uniqueItems", Value::Bool(true), Value::Array(items)) => self.spend(comparisons(items)),
            ("items" | "prefixItems", Value::Array(parts), Value::Array(items)) => {
                parts.iter().zip(items).try_for_each(|(part, item)| self.apply(part, item, defaults))
            }
            ("items" | "additionalItems" | "unevaluatedItems" | "contains", _, Value::Array(items)) => {
                items.iter().try_for_each(|item| self.apply(part, item, defaults))
            }
            ("properties", Value::Object(parts), Value::Object(map)) => {
                self.spend(2 * parts.len())?;
                parts.iter().try_for_each(|(name, part)| match map.get(name) {
                    Some(item) => self.apply(part, item, defaults),
                    None => self.default(part, defaults),
                })
            }
            ("patternProperties", Value::Object(parts), Value::Object(map)) => {
                let mut pairs = parts.values().flat_map(|part| map.iter().map(move |entry| (part, entry)));
                pairs.try_for_each(|(part, (key, item))| {
                    self.match_pattern(key).and_then(|()| self.apply(part, item, defaults))
                })
            }
            ("additionalProperties" | "unevaluatedProperties", _, Value::Object(map)) => {
                let mut others = map.iter().filter(|(key, _)| schema["properties"].get(key).is_none());
                others.try_for_each(|(_, item)| self.apply(part, item, defaults))
            }
            ("propertyNames", _, Value::Object(map)) => {
                map.keys().try_for_each(|key| self.spend(size(part) / 8).and_then(|()| self.match_pattern(key)))
            }
            _ => Some(()),
        }
    }

    fn default(&mut self, schema: &'a Value, defaults: usize) -> Option<()> {
        let default = (defaults < DEFAULTS_DEPTH).then(|| super::Shape::at(self.root, schema).default()).flatten();
        default.into_iter().try_for_each(|it| self.spend(size(it)).and_then(|()| self.apply(schema, it, defaults + 1)))
    }
}

/// The number of values, with long text counting as several.
fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 64,
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() / 64 + size(item)).sum(),
        _ => 0,
    }
}

/// The validator compares items pairwise if their hashes are equal, and its hash ignores nesting and rounds numbers.
fn comparisons(items: &[Value]) -> usize {
    fn hash(value: &Value, hasher: &mut DefaultHasher) {
        match value {
            Value::Number(number) => {
                number.as_f64().filter(|it| *it != 0.0).into_iter().for_each(|it| it.to_bits().hash(hasher))
            }
            Value::String(text) => hasher.write(text.as_bytes()),
            Value::Array(items) => items.iter().for_each(|item| hash(item, hasher)),
            Value::Object(map) => map.iter().for_each(|(key, item)| {
                key.hash(hasher);
                hash(item, hasher);
            }),
            Value::Null | Value::Bool(_) => {}
        }
    }
    let mut alike = HashMap::<u64, usize>::new();
    let cost = |item| {
        let mut hasher = DefaultHasher::new();
        hash(item, &mut hasher);
        let count = alike.entry(hasher.finish()).or_default();
        *count += 1;
        *count * size(item)
    };
    items.iter().map(cost).sum()
}
