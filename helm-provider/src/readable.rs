//! What others can read of a release's objects.

use serde_json::{Map, Value, json};
use sutler_kube_provider::{Ref, fields::map_at, masking};

/// The short name of the Secret that is named as the release is.
const RELEASE: &str = "release";

/// A Secret's key in `secrets`, besides its own name: the same in every instance.
pub fn short_name<'a>(release: &str, name: &'a str) -> &'a str {
    match name.strip_prefix(release) {
        Some("") => RELEASE,
        rest => rest.and_then(|rest| rest.strip_prefix('-')).unwrap_or(name),
    }
}

/// `objects` by kind and name, and in `secrets` the text of each Secret's keys.
pub fn readable(release: &str, objects: impl IntoIterator<Item = Value>) -> Value {
    let (mut all, mut secrets) = (json!({"objects": {}}), Map::new());
    for object in objects {
        let at = Ref::of(&object);
        if at.is("Secret") {
            let data = object["data"].as_object().into_iter().flatten();
            let texts: Value = data.filter_map(|(key, value)| Some((key.clone(), masking::decode(value)?))).collect();
            secrets.entry(short_name(release, &at.name)).or_insert_with(|| texts.clone());
            secrets.insert(at.name.clone(), texts);
        }
        map_at(&mut all, &["objects", &at.kind]).insert(at.name, object);
    }
    all["secrets"] = secrets.into();
    all
}

#[test]
fn a_secret_is_read_as_text_under_its_name_and_a_short_one() {
    let secret = |name: &str, value: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"k": value, "raw": "/w=="}});
    let objects = [secret("db", "YQ=="), secret("r-db", "Yg=="), secret("r-tls", "Yw=="), secret("r", "ZA==")];
    let expected = json!({"db": {"k": "a"}, "r-db": {"k": "b"}, "r-tls": {"k": "c"}, "tls": {"k": "c"},
        "r": {"k": "d"}, "release": {"k": "d"}});
    assert_eq!(readable("r", objects.clone())["secrets"], expected);
    assert_eq!(readable("r", objects.into_iter().rev())["secrets"], expected);
}
