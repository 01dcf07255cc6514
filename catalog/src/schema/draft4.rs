//! Rewrites a schema of any draft as draft 4, the only one that every platform accepts. What draft 4 cannot say is
//! left out in such a way that the result accepts all that the original does.

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::shape::target;
use crate::limits::DEPTH;

/// References are written out, up to this many.
const REFERENCES: usize = 1000;

pub(super) fn convert(root: &Value, draft: Draft) -> Value {
    let mut converter = Converter { root, draft, open: vec![root], references: 0, losses: 0 };
    let mut schema = converter.schema(root);
    schema["$schema"] = json!("http://json-schema.org/draft-04/schema#");
    schema
}

/// An update names only what changes, and `null` removes a parameter, so rules on a whole object do not hold for it.
pub(super) fn relax_for_update(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    for keyword in ["required", "default", "minProperties", "maxProperties", "dependencies"] {
        schema.remove(keyword);
    }
    for keyword in ["not", "oneOf", "anyOf", "allOf"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(options)) = schema.get("enum")
        && options.iter().any(Value::is_object)
    {
        schema.remove("enum");
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties", Value::Object(map)) => map.values_mut().for_each(make_removable),
            ("additionalProperties", other) => make_removable(other),
            _ => {}
        }
    }
}

fn make_removable(schema: &mut Value) {
    relax_for_update(schema);
    if let Some(single @ Value::String(_)) = schema.get_mut("type") {
        *single = json!([single.take()]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(options)) = schema.get_mut(keyword)
            && !options.contains(&null)
        {
            options.push(null);
        }
    }
}

struct Converter<'a> {
    root: &'a Value,
    draft: Draft,
    /// The references being written out.
    open: Vec<&'a Value>,
    references: usize,
    /// Counts the rules left out. Under `not` and `oneOf`, a looser subschema would make the whole stricter.
    losses: usize,
}

impl<'a> Converter<'a> {
    fn schema(&mut self, schema: &'a Value) -> Value {
        let Some(keywords) = schema.as_object() else {
            return if *schema == false { json!({"not": {}}) } else { json!({}) };
        };
        let mut out = Map::new();
        let mut all = Vec::new();
        let only_reference = keywords.contains_key("$ref") && self.draft <= Draft::Draft7;
        for (keyword, value) in keywords {
            if !only_reference || matches!(keyword.as_str(), "$ref" | "title" | "description" | "default") {
                self.keyword(schema, keyword, value, &mut out, &mut all);
            }
        }
        if schema["writeOnly"] == true {
            out.remove("default");
        }
        // Forms are made from the published schema, and few of them look into `allOf`.
        let annotations = |keyword: &String| matches!(keyword.as_str(), "title" | "description" | "default");
        if let ([Value::Object(only)], true) = (all.as_slice(), out.keys().all(annotations)) {
            return Value::Object(only.clone().into_iter().chain(out).collect());
        }
        if !all.is_empty() {
            out.insert("allOf".into(), all.into());
        }
        out.into()
    }

    fn keyword(
        &mut self,
        schema: &'a Value,
        name: &str,
        value: &'a Value,
        out: &mut Map<String, Value>,
        all: &mut Vec<Value>,
    ) {
        let losses = self.losses;
        let mut set = |keyword: &str, value: Value| {
            // Two keywords may become the same one. The second then stands apart.
            if out.contains_key(keyword) {
                all.push(json!({keyword: value}));
            } else {
                out.insert(keyword.to_owned(), value);
            }
        };
        let tuple = if self.draft >= Draft::Draft202012 { "prefixItems" } else { "items" };
        let modern = self.draft >= Draft::Draft201909;
        match name {
            "$schema" | "$id" | "id" | "$defs" | "definitions" | "$anchor" | "$comment" | "$vocabulary" => {}
            "$ref" => all.push(self.reference(schema)),
            "allOf" => all.extend(self.list(value)),
            "anyOf" => set(name, self.list(value).into()),
            "oneOf" => {
                let options = self.list(value);
                set(if self.losses == losses { "oneOf" } else { "anyOf" }, options.into());
            }
            "not" => {
                let refused = self.schema(value);
                if self.losses == losses {
                    set(name, refused);
                }
            }
            "properties" | "patternProperties" => set(name, self.map(value)),
            "additionalProperties" if value.is_boolean() => set(name, value.clone()),
            "additionalProperties" => set(name, self.schema(value)),
            _ if name == tuple && value.as_array().is_some_and(|items| !items.is_empty()) => {
                set("items", self.list(value).into());
                let rest = schema.get(if tuple == "items" { "additionalItems" } else { "items" });
                rest.into_iter().for_each(|rest| set("additionalItems", self.schema(rest)));
            }
            "items" if schema.get(tuple).is_some_and(Value::is_array) => {}
            "items" => set(name, self.schema(value)),
            "dependencies" if !modern => set(name, self.map(value)),
            "dependentRequired" | "dependentSchemas" if modern => set("dependencies", self.map(value)),
            "const" if self.draft > Draft::Draft4 => set("enum", json!([value])),
            "enum" | "required" => match distinct(value) {
                options if !options.is_empty() => set(name, options.into()),
                _ if name == "enum" => set("not", json!({})),
                _ => {}
            },
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_number() => {
                let bound = if name == "exclusiveMinimum" { "minimum" } else { "maximum" };
                if schema.get(bound).is_some() {
                    all.push(json!({bound: value, name: true}));
                } else {
                    set(bound, value.clone());
                    set(name, json!(true));
                }
            }
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
                set(name, json!(value.as_u64().unwrap_or(value.as_f64().unwrap_or_default() as u64)));
            }
            // Each draft knows other formats.
            "format" => {
                self.losses += 1;
                set(name, value.clone());
            }
            "if"
            | "then"
            | "else"
            | "const"
            | "contains"
            | "minContains"
            | "maxContains"
            | "propertyNames"
            | "unevaluatedItems"
            | "unevaluatedProperties"
            | "prefixItems"
            | "additionalItems"
            | "dependencies"
            | "dependentRequired"
            | "dependentSchemas"
            | "contentEncoding"
            | "contentMediaType"
            | "contentSchema" => {
                self.losses += 1;
            }
            _ => set(name, value.clone()),
        }
    }

    fn reference(&mut self, schema: &'a Value) -> Value {
        self.references += 1;
        let within_bounds = self.references <= REFERENCES && self.open.len() < DEPTH / 4;
        match target(self.root, schema) {
            Some(target) if within_bounds && !self.open.iter().any(|open| std::ptr::eq(*open, target)) => {
                self.open.push(target);
                let converted = self.schema(target);
                self.open.pop();
                converted
            }
            _ => {
                self.losses += 1;
                json!({})
            }
        }
    }

    fn list(&mut self, schemas: &'a Value) -> Vec<Value> {
        schemas.as_array().into_iter().flatten().map(|schema| self.schema(schema)).collect()
    }

    /// Subschemas by name, or the lists of names that `dependencies` also takes.
    fn map(&mut self, schemas: &'a Value) -> Value {
        let converted = schemas.as_object().into_iter().flatten().map(|(name, schema)| match schema {
            Value::Array(names) if !names.is_empty() => (name.clone(), distinct(schema).into()),
            _ => (name.clone(), self.schema(schema)),
        });
        Value::Object(converted.collect())
    }
}

fn distinct(list: &Value) -> Vec<Value> {
    let mut seen = std::collections::HashSet::new();
    list.as_array().into_iter().flatten().filter(|value| seen.insert(*value)).cloned().collect()
}
