//! Small things that several modules do with JSON.

use serde_json::Value;

/// The JSON pointer to `key` below `pointer`.
pub fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The keys of a JSON pointer.
pub fn segments(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

/// Visits every string and number as text, and every key if asked to.
pub(crate) fn each_scalar(value: &Value, keys: bool, visit: &mut dyn FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Number(number) => visit(&number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| each_scalar(item, keys, visit)),
        Value::Object(map) => {
            for (key, item) in map {
                if keys {
                    visit(key);
                }
                each_scalar(item, keys, visit);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
