//! What a JSON Schema says about one place in a value, with `$ref` and `allOf` followed.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Shape<'a> {
    root: &'a Value,
    /// The subschemas that speak of this place, and whether each applies to every value.
    parts: Vec<(&'a Value, bool)>,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self::at(root, root)
    }

    pub fn at(root: &'a Value, schema: &'a Value) -> Self {
        Self::gather(root, vec![(schema, true)])
    }

    fn gather(root: &'a Value, mut pending: Vec<(&'a Value, bool)>) -> Self {
        let mut parts = Vec::new();
        let mut seen = BTreeSet::new();
        pending.reverse();
        while let Some((schema, always)) = pending.pop() {
            if !seen.insert((std::ptr::from_ref(schema), always)) {
                continue;
            }
            parts.push((schema, always));
            let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
            let map = |keyword: &str| schema[keyword].as_object().into_iter().flat_map(|map| map.values());
            pending.extend(target(root, schema).into_iter().chain(list("allOf")).map(|part| (part, always)));
            let branches = ["if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
            let dependent = map("dependentSchemas").chain(map("dependencies")).filter(|part| part.is_object());
            pending
                .extend(list("anyOf").chain(list("oneOf")).chain(branches).chain(dependent).map(|part| (part, false)));
        }
        Self { root, parts }
    }

    fn descend(&self, pick: impl Fn(&'a Value) -> Vec<(&'a Value, bool)>) -> Self {
        let picked = self.parts.iter().flat_map(|&(part, always)| {
            pick(part).into_iter().filter(|(sub, _)| **sub != false).map(move |(sub, sure)| (sub, always && sure))
        });
        Self::gather(self.root, picked.collect())
    }

    /// The shape of one key's value. Patterns are taken to match perhaps.
    pub fn property(&self, name: &str) -> Self {
        self.descend(|part| {
            let patterns = part["patternProperties"].as_object().into_iter().flat_map(|map| map.values());
            match part["properties"].get(name) {
                Some(declared) => vec![(declared, true)],
                None => {
                    let other = part.get("additionalProperties").or(part.get("unevaluatedProperties"));
                    let sure = part.get("patternProperties").is_none();
                    patterns.map(|sub| (sub, false)).chain(other.map(|sub| (sub, sure))).collect()
                }
            }
        })
    }

    pub fn item(&self, index: usize) -> Self {
        self.descend(|part| {
            let (tuple, rest) = match &part["items"] {
                tuple @ Value::Array(_) => (tuple, part.get("additionalItems")),
                _ => (&part["prefixItems"], part.get("items")),
            };
            tuple.get(index).or(rest).map(|sub| (sub, true)).into_iter().collect()
        })
    }

    /// One step along a path, in which a number may be an index or a key.
    pub fn child(&self, key: &str) -> Self {
        let item = key.parse().ok().map(|index| self.item(index));
        item.filter(|item| !item.is_blank()).unwrap_or_else(|| self.property(key))
    }

    /// The values of a keyword wherever it may apply.
    pub fn possible(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |(part, _)| part.get(keyword))
    }

    /// The values of a keyword where it applies to every value.
    pub fn certain(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter(|(_, always)| *always).filter_map(move |(part, _)| part.get(keyword))
    }

    pub fn is_marked(&self, keyword: &str) -> bool {
        self.possible(keyword).any(|value| *value == true)
    }

    pub fn keys_of(&self, keyword: &str) -> BTreeSet<&'a str> {
        self.possible(keyword).filter_map(Value::as_object).flat_map(|map| map.keys()).map(String::as_str).collect()
    }

    pub fn names(&self) -> BTreeSet<&'a str> {
        self.keys_of("properties")
    }

    pub fn default(&self) -> Option<&'a Value> {
        self.certain("default").next()
    }

    /// Every value is one that the schema spells out.
    pub fn is_enumerated(&self) -> bool {
        let listed = |schema: &Value| schema.get("enum").or(schema.get("const")).is_some();
        let all_listed = |options: &Value| options.as_array().is_some_and(|options| options.iter().all(listed));
        self.parts.iter().any(|(part, always)| *always && listed(part))
            || self.certain("oneOf").chain(self.certain("anyOf")).any(all_listed)
    }

    pub fn may_be(&self, kind: &str) -> bool {
        let allows =
            |types: &Value| types == kind || types.as_array().is_some_and(|all| all.iter().any(|one| one == kind));
        let option_allows = |option: &Value| option.get("type").is_none_or(allows);
        let any_allows = |options: &Value| options.as_array().is_none_or(|options| options.iter().any(option_allows));
        self.certain("type").all(allows) && self.certain("oneOf").chain(self.certain("anyOf")).all(any_allows)
    }

    /// The schema says nothing of this place.
    pub fn is_blank(&self) -> bool {
        self.parts.is_empty()
    }
}

/// What the schema's `$ref` points to.
pub(crate) fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    let fragment = schema["$ref"].as_str()?.strip_prefix('#')?;
    root.pointer(&percent_encoding::percent_decode_str(fragment).decode_utf8().ok()?)
}
