//! Values for required parameters, so that a plan can be tried without an order.

use serde_json::{Map, Value, json};

/// `word` goes where any text will do. The schema may still refuse them.
pub fn required(schema: &Value, word: &str) -> Map<String, Value> {
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let unset = names.filter(|name| schema["properties"][name].get("default").is_none());
    unset.map(|name| (name.to_owned(), value(&schema["properties"][name], word))).collect()
}

fn value(schema: &Value, word: &str) -> Value {
    let given = schema["examples"].get(0).or(schema["enum"].get(0)).or(schema.get("const"));
    given.cloned().unwrap_or_else(|| match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => json!(false),
        Some("array") => json!([]),
        Some("object") => required(schema, word).into(),
        _ => word.into(),
    })
}
