//! Reading and comparing the fields of objects.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};
use sutler_compositions::{
    digest,
    provider::{Error, Result},
};

use crate::Ref;

/// `Value::pointer` allocates twice for each step, which only an escape calls for.
fn at<'a>(value: &'a Value, pointer: &str) -> Option<&'a Value> {
    if pointer.contains('~') {
        return value.pointer(pointer);
    }
    pointer.split('/').skip(1).try_fold(value, |value, step| match value {
        Value::Array(list) => list.get(step.parse::<usize>().ok()?),
        other => other.get(step),
    })
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    at(value, pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn number(value: &Value, pointer: &str) -> Option<i64> {
    at(value, pointer).and_then(Value::as_i64)
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    at(value, pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// The map at a path of keys, made where there is none.
pub fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    let Value::Object(map) = value else { unreachable!("it was just made a map") };
    match path.split_first() {
        Some((key, rest)) => map_at(map.entry(*key).or_insert(Value::Null), rest),
        None => map,
    }
}

/// Adds the labels that the object does not set itself, since its own may be selected on.
pub fn add_labels(object: &mut Value, labels: &BTreeMap<String, String>) {
    for (key, value) in labels {
        map_at(object, &["metadata", "labels"]).entry(key).or_insert_with(|| value.as_str().into());
    }
}

/// Drops what only the server may set, merges repeated list items, and turns a Secret's `stringData` into the `data`
/// that the server stores.
pub fn normalize(object: &mut Value) -> Result<()> {
    let at = Ref::of(object);
    if at.api_version.is_empty() || at.kind.is_empty() {
        return Err(Error::permanent("an object needs an apiVersion and a kind"));
    }
    let secret_data = at.is("Secret").then_some("/data");
    for pointer in ["/metadata", "/metadata/labels", "/metadata/annotations"].into_iter().chain(secret_data) {
        if object.pointer(pointer).is_some_and(|value| !value.is_object() && !value.is_null()) {
            return Err(Error::permanent(format!("{at}: {pointer} must be a map")));
        }
    }
    crate::duplicates::merge(object);
    map_at(object, &[]).remove("status");
    for key in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"] {
        map_at(object, &["metadata"]).remove(key);
    }
    if at.is("Secret") {
        let plain = map_at(object, &[]).remove("stringData").unwrap_or_default();
        let plain: Option<BTreeMap<String, Option<String>>> = serde_json::from_value(plain)
            .map_err(|_| Error::permanent(format!("{at}: every value of stringData must be text")))?;
        for (key, value) in plain.unwrap_or_default() {
            map_at(object, &["data"]).insert(key, STANDARD.encode(value.unwrap_or_default()).into());
        }
    }
    Ok(())
}

/// The fields that a manager has applied, in the format of `managedFields`.
pub(crate) fn applied_by<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    let applied =
        |entry: &&Value| entry["manager"] == manager && entry["operation"] == "Apply" && entry["subresource"].is_null();
    items(object, "/metadata/managedFields").iter().find(applied).map(|entry| &entry["fieldsV1"])
}

/// The items of a list that a set of managed fields names, each as its key and its own set.
pub(crate) fn members(set: &Value) -> Vec<(Value, &Value)> {
    let inside = set.as_object().into_iter().flatten();
    inside.filter_map(|(key, inner)| Some((serde_json::from_str(key.get(2..)?).ok()?, inner))).collect()
}

pub(crate) fn set_of<'a>(item: &Value, members: &[(Value, &'a Value)]) -> Option<&'a Value> {
    let names_it = |key: &Value| match key.as_object() {
        Some(key) => key.iter().all(|(name, value)| item.get(name).is_none_or(|found| found == value)),
        None => item == key,
    };
    members.iter().find(|(key, _)| names_it(key)).map(|(_, set)| *set)
}

/// The part of `value` that a set of managed fields names.
pub(crate) fn project(value: &Value, set: &Value) -> Value {
    let Some(inside) = set.as_object().filter(|set| !set.is_empty()) else { return value.clone() };
    match value {
        Value::Object(map) => inside
            .iter()
            .filter_map(|(key, inner)| {
                let key = key.strip_prefix("f:")?;
                Some((key.to_owned(), project(map.get(key)?, inner)))
            })
            .collect(),
        Value::Array(list) => {
            let members = members(set);
            list.iter().filter_map(|item| Some(project(item, set_of(item, &members)?))).collect()
        }
        other => other.clone(),
    }
}

/// A short digest of applied fields. A manifest and the live object that was made from it have the same one, unless
/// the server rewrote a value; other managers' fields and most defaults are not in it.
pub(crate) fn fingerprint(applied: impl IntoIterator<Item = Value>) -> u64 {
    let essence = |mut object: Value| {
        map_at(&mut object, &[]).retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "status"));
        map_at(&mut object, &["metadata"]).retain(|key, _| !matches!(key.as_str(), "name" | "namespace"));
        drop_empty(&mut object);
        object
    };
    let hex = digest::of_json(&applied.into_iter().map(essence).collect());
    u64::from_str_radix(&hex[..13], 16).unwrap_or_default()
}

fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, inner| {
            drop_empty(inner);
            !(inner.is_null()
                || inner.as_object().is_some_and(Map::is_empty)
                || inner.as_array().is_some_and(Vec::is_empty))
        }),
        Value::Array(list) => list.iter_mut().for_each(drop_empty),
        _ => {}
    }
}

/// Drops the nulls at these paths, which are written as the API server names a field. Tells whether there were any.
pub(crate) fn drop_nulls(value: &mut Value, path: &str, refused: &[&str]) -> bool {
    let mut has_dropped = false;
    match value {
        Value::Object(map) => map.retain(|key, inner| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            // A map that holds only nulls is refused as a null itself.
            let goes = refused.contains(&path.as_str()) && holds_only_nulls(inner);
            has_dropped |= goes || drop_nulls(inner, &path, refused);
            !goes
        }),
        Value::Array(list) => {
            for (index, item) in list.iter_mut().enumerate() {
                has_dropped |= drop_nulls(item, &format!("{path}[{index}]"), refused);
            }
        }
        _ => {}
    }
    has_dropped
}

fn holds_only_nulls(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|map| map.values().all(holds_only_nulls))
}

/// The pointers at which two values differ.
pub fn differences(before: &Value, after: &Value) -> Vec<String> {
    json_patch::diff(before, after).iter().map(|operation| operation.path().to_string()).collect()
}

/// Gives each ignored field that is set the value that it has now, so that applying leaves it alone.
pub(crate) fn keep_ignored(desired: &mut Value, live: &Value, pointers: &[String]) {
    for pointer in pointers {
        let pointer = match pointer.strip_prefix("/stringData") {
            Some(rest) => format!("/data{rest}"),
            None => pointer.clone(),
        };
        match (desired.pointer_mut(&pointer), live.pointer(&pointer)) {
            (Some(wanted), Some(present)) => *wanted = present.clone(),
            (Some(_), None) => {
                if let Ok(path) = pointer.parse() {
                    // The field was just found, so this cannot fail.
                    let removal = json_patch::PatchOperation::Remove(json_patch::RemoveOperation { path });
                    let _ = json_patch::patch(desired, &[removal]);
                }
            }
            (None, _) => {}
        }
    }
}

/// Wherever `target` has the same text as `before`, puts in the text of `real`. That undoes placeholders.
pub fn restore_unchanged(target: &mut Value, before: &Value, real: &Value) {
    match target {
        Value::Object(map) => map.iter_mut().for_each(|(key, it)| restore_unchanged(it, &before[key], &real[key])),
        Value::Array(list) => {
            list.iter_mut().enumerate().for_each(|(index, it)| restore_unchanged(it, &before[index], &real[index]));
        }
        Value::String(_) if target == before && real.is_string() => *target = real.clone(),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_and_its_live_object_have_one_fingerprint() {
        let manifest = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a", "annotations": null},
            "spec": {"ports": [{"port": 80}]}});
        let mut live = json!({"metadata": {"name": "a", "uid": "1"},
            "spec": {"clusterIP": "10.0.0.1", "ports": [{"port": 80, "protocol": "TCP"}, {"port": 81}]}});
        let set = json!({"f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}}}});
        assert_eq!(fingerprint([project(&live, &set)]), fingerprint([manifest.clone()]));
        live["spec"]["ports"][0]["port"] = json!(82);
        assert_ne!(fingerprint([project(&live, &set)]), fingerprint([manifest]));
    }

    #[test]
    fn ignored_fields_follow_the_live_object() {
        let mut desired = json!({"spec": {"replicas": 1, "paused": true}, "data": {"a/b": "MQ=="}});
        let live = json!({"spec": {"replicas": 5, "other": 1}, "data": {"a/b": "Mg=="}});
        let pointers = ["/spec/replicas", "/spec/paused", "/spec/other", "/stringData/a~1b"].map(String::from);
        keep_ignored(&mut desired, &live, &pointers);
        assert_eq!(desired, json!({"spec": {"replicas": 5}, "data": {"a/b": "Mg=="}}));
    }

    #[test]
    fn malformed_objects_are_refused_by_name() {
        for (object, cause) in [
            (json!("text"), "apiVersion"),
            (json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": []}}), "/metadata/labels"),
            (json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"port": 1}}), "stringData"),
        ] {
            assert!(normalize(&mut object.clone()).unwrap_err().message.contains(cause));
        }
    }
}
