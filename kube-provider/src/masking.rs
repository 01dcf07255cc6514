//! Keeps the data of Secrets out of messages and previews.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use sutler_compositions::secrets::{ANOTHER, MASK, Secrets};

use crate::Ref;

pub fn decode(value: &Value) -> Option<String> {
    String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok()
}

/// A Secret's values, both encoded and plain. Nothing for any other object.
pub fn secrets_in(object: &Value) -> Vec<String> {
    let data = object["data"].as_object().filter(|_| Ref::of(object).is("Secret"));
    let forms = |value: &Value| [value.as_str().map(str::to_owned), decode(value)];
    data.into_iter().flat_map(|data| data.values()).flat_map(forms).flatten().filter(|text| !text.is_empty()).collect()
}

pub fn scrub<'a>(message: &str, objects: impl IntoIterator<Item = &'a Value>) -> String {
    let mut secrets = Secrets::default();
    for object in objects {
        secrets_in(object).iter().for_each(|secret| secrets.add(secret));
        // Masking a tenant's own text would tell them that it is part of a secret.
        for part in [&object["metadata"]["name"], &object["metadata"]["labels"], &object["spec"]] {
            secrets.add_input(part.clone());
        }
    }
    secrets.scrub(message)
}

/// Masks two states of a Secret so that it still shows which keys change. Gives pointers to those that change or go.
pub fn mask_pair(at: &Ref, before: &mut Value, after: &mut Value) -> Vec<String> {
    if !at.is("Secret") {
        return Vec::new();
    }
    let old = before["data"].as_object().into_iter().flatten();
    let changed = old.filter(|(key, value)| after["data"].get(key) != Some(value));
    let changed = changed.map(|(key, _)| format!("/data/{key}")).collect();
    for (key, value) in after.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
        let differs = before["data"].get(key).is_some_and(|old| old != value);
        *value = if differs { ANOTHER } else { MASK }.into();
    }
    for (_, value) in before.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
        *value = MASK.into();
    }
    changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fragment_of_a_secret_is_masked_unless_an_object_holds_it_in_the_clear() {
        let data = json!({"key": STANDARD.encode("sk_live_Qx7Lm2Zp9Rt4Vb8N")});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "data": data});
        let guess = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"hostname": "sk_live_Qx7Lm2Zp"}});
        let message = "invalid value sk_live_Qx7Lm2Zp";
        assert_eq!(scrub(message, [&secret]), format!("invalid value {MASK}"));
        assert_eq!(scrub(message, [&secret, &guess]), message);
    }
}
