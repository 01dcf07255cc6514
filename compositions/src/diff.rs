//! Differences between two values, down to the field, with secrets masked.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    json,
    secrets::{MASK, Secrets},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    /// A JSON pointer.
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// The old value is masked.
    #[serde(skip)]
    pub was_secret: bool,
}

/// Lists are compared by position. Both sides of a field are masked if either shows a secret, since the other is most
/// likely an earlier or later secret.
pub fn fields(before: &Value, after: &Value, secrets: &Secrets) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", Some(before), Some(after), secrets, &mut changes);
    changes
}

fn compare(path: &str, before: Option<&Value>, after: Option<&Value>, secrets: &Secrets, out: &mut Vec<FieldChange>) {
    let old = before;
    let (before, after) = match (before, after) {
        _ if before == after => return,
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(&json::child(path, &secrets.mask_name(key)), before.get(key), after.get(key), secrets, out);
            }
            return;
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            for index in 0..before.len().max(after.len()) {
                compare(&format!("{path}/{index}"), before.get(index), after.get(index), secrets, out);
            }
            return;
        }
        (Some(Value::Number(before)), Some(Value::Number(after)))
            if before.is_f64() != after.is_f64() && before.as_f64() == after.as_f64() =>
        {
            return;
        }
        (Some(old), Some(new))
            if !old.is_null() && !new.is_null() && (secrets.reveals(old) || secrets.reveals(new)) =>
        {
            (Some(MASK.into()), Some(MASK.into()))
        }
        _ => (before.map(|value| secrets.mask(value)), after.map(|value| secrets.mask(value))),
    };
    let was_secret = before.as_ref() != old;
    out.push(FieldChange { path: path.to_owned(), before, after, was_secret });
}
