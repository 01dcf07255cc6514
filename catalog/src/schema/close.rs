//! Makes a schema refuse unknown parameters, unless it says otherwise.

use serde_json::{Value, json};

use super::shape::Shape;

pub(super) fn closed(original: &Value) -> Value {
    let mut schema = original.clone();
    close(original, original, &mut schema, true);
    schema["type"] = json!("object");
    schema
}

/// Follows `properties` and `items` only: a subschema under `if` or `allOf` describes just a part of its object.
fn close(root: &Value, original: &Value, schema: &mut Value, top: bool) {
    let Some(schema) = schema.as_object_mut() else { return };
    for (name, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        close(root, &original["properties"][name], property, false);
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(keyword) {
            close(root, &original[keyword], inner, false);
        }
    }
    let shape = Shape::at(root, original);
    let decided = ["additionalProperties", "unevaluatedProperties"]
        .iter()
        .any(|keyword| schema.contains_key(*keyword) || shape.possible(keyword).any(|allowed| *allowed != false));
    if decided || shape.is_marked("x-kubernetes-preserve-unknown-fields") || (!top && shape.names().is_empty()) {
        return;
    }
    // Up to draft 7, whatever stands beside a `$ref` is ignored.
    if let Some(reference) = schema.remove("$ref")
        && let Value::Array(all) = schema.entry("allOf").or_insert(json!([]))
    {
        all.push(json!({"$ref": reference}));
    }
    for keyword in ["properties", "patternProperties"] {
        for name in shape.keys_of(keyword) {
            if let Value::Object(declared) = schema.entry(keyword).or_insert(json!({})) {
                declared.entry(name).or_insert(json!({}));
            }
        }
    }
    schema.insert("additionalProperties".into(), json!(false));
}
