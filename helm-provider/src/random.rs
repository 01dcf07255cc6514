//! Charts that make up values. Rendering twice tells which those are, and the stored ones are kept where that is safe.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use sutler_kube_provider::{
    Ref,
    fields::{differences, map_at},
    masking::decode,
};

use crate::release::tracked;

pub fn by_ref(objects: &[Value]) -> HashMap<Ref, &Value> {
    objects.iter().map(|object| (Ref::of(object), object)).collect()
}

/// Replaces texts throughout an object, also inside a Secret's encoded data.
pub fn substitute(object: &mut Value, pairs: &[(String, String)]) {
    fn walk(value: &mut Value, replace: &dyn Fn(String) -> String) {
        match value {
            Value::Object(map) => map.values_mut().for_each(|inner| walk(inner, replace)),
            Value::Array(list) => list.iter_mut().for_each(|inner| walk(inner, replace)),
            Value::String(text) => *text = replace(std::mem::take(text)),
            _ => {}
        }
    }
    let replace = |text: String| pairs.iter().fold(text, |text, (from, to)| text.replace(from, to));
    let data = Ref::of(object).is("Secret").then(|| map_at(object, &[]).remove("data")).flatten();
    walk(object, &replace);
    if let Some(mut data) = data {
        for value in data.as_object_mut().into_iter().flat_map(|data| data.values_mut()) {
            if let Some(text) = decode(value) {
                *value = STANDARD.encode(replace(text)).into();
            }
        }
        object["data"] = data;
    }
}

pub fn is_annotation(pointer: &str) -> bool {
    pointer.contains("/metadata/annotations/")
}

/// Whether an object's settings, which a checksum may cover, differ from the stored ones.
pub fn settings_changed(objects: &[Value], stored: &HashMap<Ref, &Value>) -> bool {
    objects.iter().any(|object| {
        let at = Ref::of(object);
        let differs = |old: &&Value| old["data"] != object["data"] || old["binaryData"] != object["binaryData"];
        (at.is("Secret") || at.is("ConfigMap")) && stored.get(&at).is_none_or(differs)
    })
}

/// Whether anything changed that could be a made-up value.
pub fn may_matter(objects: &[Value], stored: &[Value]) -> bool {
    let stored = by_ref(stored);
    objects.iter().any(|object| {
        let at = Ref::of(object);
        let is_candidate =
            |pointer: &String| is_annotation(pointer) || (at.is("Secret") && pointer.starts_with("/data/"));
        stored.get(&at).is_some_and(|old| differences(old, object).iter().any(is_candidate))
    })
}

/// Whether two renderings of a value have nothing in common but their length.
fn is_made_up(first: &str, second: &str) -> bool {
    let shares_a_stretch = first.as_bytes().windows(5).zip(second.as_bytes().windows(5)).any(|(a, b)| a == b);
    first.len() == second.len() && first.len() >= 6 && !shares_a_stretch
}

/// Puts the stored passwords in place of new random ones, everywhere or nowhere, and then the stored annotations in
/// place of checksums that changed only through them.
pub fn keep_stored(rendered: &mut [Value], mut again: Vec<Value>, stored: &[Value]) {
    let stored = by_ref(stored);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let second = by_ref(&again);
    for secret in rendered.iter().filter(|object| Ref::of(object).is("Secret")) {
        let (Some(other), Some(old)) = (second.get(&Ref::of(secret)), stored.get(&Ref::of(secret))) else { continue };
        for (key, value) in secret["data"].as_object().into_iter().flatten() {
            if let (Some(new), Some(other), Some(old)) =
                (decode(value), decode(&other["data"][key]), decode(&old["data"][key]))
                && is_made_up(&new, &other)
                && old.len() == new.len()
            {
                ours.push((new, old.clone()));
                theirs.push((other, old));
            }
        }
    }
    let mut revised = rendered.to_vec();
    revised.iter_mut().for_each(|object| substitute(object, &ours));
    again.iter_mut().for_each(|object| substitute(object, &theirs));

    let (second, lasting) = (by_ref(&again), tracked(revised.clone()));
    let mut unstable: HashMap<Ref, Vec<String>> = HashMap::new();
    for object in &lasting {
        let at = Ref::of(object);
        for pointer in second.get(&at).map(|other| differences(object, other)).unwrap_or_default() {
            let is_pem = object.pointer(&pointer).and_then(decode).is_some_and(|text| text.starts_with("-----BEGIN"));
            if is_annotation(&pointer) {
                unstable.entry(at.clone()).or_default().push(pointer);
            } else if !is_pem {
                // It may be a hash of a new password, which would not match the old one.
                return;
            }
        }
    }
    let keeps_annotations = !settings_changed(&lasting, &stored);
    for (object, mut revised) in rendered.iter_mut().zip(revised) {
        let at = Ref::of(&revised);
        for pointer in unstable.get(&at).into_iter().flatten().filter(|_| keeps_annotations) {
            if let (Some(value), Some(old)) =
                (revised.pointer_mut(pointer), stored.get(&at).and_then(|it| it.pointer(pointer)))
            {
                *value = old.clone();
            }
        }
        *object = revised;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chart(password: &str, port: u16, hash: bool) -> Vec<Value> {
        let mut data = json!({"password": STANDARD.encode(password), "uri": STANDARD.encode(format!("db://{password}@db:{port}"))});
        if hash {
            data["hash"] = STANDARD.encode(format!("$hash${}", password.to_uppercase())).into();
        }
        let annotations = json!({"checksum": format!("{}{port}", &password[1..])});
        vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "annotations": {}}, "data": data}),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "annotations": annotations}}),
        ]
    }

    fn upgrade(port: u16, hash: bool) -> Vec<Value> {
        let mut rendered = chart("firstone", port, hash);
        keep_stored(&mut rendered, chart("2nd2nd2n", port, hash), &chart("original", 1, hash));
        rendered
    }

    #[test]
    fn a_new_random_password_and_its_checksum_change_nothing() {
        assert_eq!(upgrade(1, false), chart("original", 1, false));
    }

    #[test]
    fn a_real_change_beside_it_goes_through_and_restarts_the_pods() {
        assert_eq!(upgrade(2, false), [chart("original", 2, false)[0].clone(), chart("firstone", 2, false)[1].clone()]);
    }

    #[test]
    fn a_password_is_not_kept_without_its_hash() {
        assert_eq!(upgrade(1, true), chart("firstone", 1, true));
    }
}
