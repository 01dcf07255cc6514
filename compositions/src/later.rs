//! Values that are known only later. They are tracked by position, never by their text, which a tenant could write too.

use serde_json::{Value, json};

/// What is shown in the place of such a value, where nothing says what it waits for.
pub const UNNAMED: &str = "(known later)";

/// What is shown in the place of such a value.
pub fn stand_in(reference: &str) -> String {
    format!("(known later: {reference})")
}

/// The spec with other values at the pointers in `later`. What is computed differently from it depends on them.
pub(crate) fn varied(spec: &Value, later: &[String], schema: &Value) -> Value {
    let mut varied = spec.clone();
    for pointer in later {
        let keys = crate::json::segments(pointer).into_iter();
        let schemas = keys.fold(alternatives(schema), |schemas, key| below(&schemas, &key));
        if let Some(value) = varied.pointer_mut(pointer) {
            *value = sample(&schemas);
        }
    }
    varied
}

/// A value of the schema's shape, since a map that is known later may hold fields that matter.
fn sample(schemas: &[&Value]) -> Value {
    let may_be = |name: &str| {
        let is_named = |types: &Value| types == name || types.as_array().is_some_and(|all| all.contains(&name.into()));
        schemas.iter().any(|schema| is_named(&schema["type"]))
    };
    let fields = schemas.iter().filter_map(|schema| schema["properties"].as_object()).flat_map(|fields| fields.keys());
    let fields: serde_json::Map<_, _> = fields.map(|key| (key.clone(), sample(&below(schemas, key)))).collect();
    match () {
        _ if !fields.is_empty() => fields.into(),
        _ if may_be("array") => json!([sample(&below(schemas, "0"))]),
        _ if may_be("integer") || may_be("number") => 1.into(),
        _ if may_be("boolean") => true.into(),
        _ => "other".into(),
    }
}

fn below<'a>(schemas: &[&'a Value], key: &str) -> Vec<&'a Value> {
    let inner = |schema: &&'a Value| {
        schema["properties"].get(key).or_else(|| schema.get("items")).or_else(|| schema.get("additionalProperties"))
    };
    schemas.iter().filter_map(inner).flat_map(alternatives).collect()
}

fn alternatives(schema: &Value) -> Vec<&Value> {
    let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    branches.flat_map(alternatives).chain([schema]).collect()
}
