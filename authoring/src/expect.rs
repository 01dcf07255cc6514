//! Holds a rendering to what a test expects of it.

use serde_json::{Map, Value, json};
use sutler_catalog::{Rendered, RenderedPart};
use sutler_compositions::suggest::choices;
use sutler_kube_provider::{Ref, fields::map_at};

/// One line for each expectation that does not hold.
pub fn mismatches(rendered: &Rendered, expected: &Map<String, Value>) -> Vec<String> {
    let mut view = json!({"params": rendered.params, "outputs": rendered.instance.outputs});
    view["resources"] = by_address(&rendered.instance);
    if let Some(binding) = &rendered.binding {
        view["credentials"] = binding.outputs["credentials"].clone();
        view["binding"] = json!({"resources": by_address(binding)});
    }
    let mut found = Vec::new();
    compare(Some(&view), &expected.clone().into(), "expect", &mut found);
    found
}

/// A release's objects go by kind, and by their names both with and without the release's in front.
fn by_address(part: &RenderedPart) -> Value {
    let entry = |resource: &sutler_catalog::RenderedResource| {
        let mut shown = json!(resource);
        map_at(&mut shown, &[]).remove("objects");
        for object in &resource.objects {
            let (at, release) = (Ref::of(object), resource.release.as_deref().unwrap_or_default());
            for name in [sutler_helm_provider::short_name(release, &at.name), &at.name] {
                map_at(&mut shown, &["objects", &at.kind]).insert(name.into(), object.clone());
            }
        }
        (resource.address.clone(), shown)
    };
    part.resources.iter().map(entry).collect()
}

/// A map may have more keys, and a list more items. Null expects that there is nothing.
fn compare(actual: Option<&Value>, expected: &Value, path: &str, found: &mut Vec<String>) {
    match (actual.unwrap_or(&Value::Null), expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                match actual.get(key) {
                    None if !expected.is_null() => {
                        found.push(format!(
                            "{path} has no `{key}`; {}",
                            choices(key, actual.keys().map(String::as_str))
                        ));
                    }
                    inner => compare(inner, expected, &format!("{path}.{key}"), found),
                }
            }
        }
        (Value::Array(actual), Value::Array(expected)) if !expected.is_empty() => {
            let fits = |item: &Value, expected| {
                let mut found = Vec::new();
                compare(Some(item), expected, path, &mut found);
                found.is_empty()
            };
            let missing = expected.iter().filter(|expected| !actual.iter().any(|item| fits(item, expected)));
            found.extend(
                missing.map(|expected| format!("{path} has no item like {expected}: it is {}", brief(&json!(actual)))),
            );
        }
        (actual, expected) if actual == expected => {}
        (actual, expected) => found.push(format!("{path} is {}, not {expected}", brief(actual))),
    }
}

fn brief(value: &Value) -> String {
    const MOST: usize = 300;
    let text = value.to_string();
    if text.len() > MOST { format!("{}…", &text[..text.floor_char_boundary(MOST)]) } else { text }
}

#[test]
fn only_what_is_expected_is_compared() {
    let actual = json!({"a": {"b": 1, "c": [{"d": 2, "e": 3}, {"d": 4}]}, "f": "1"});
    let found = |expected: Value| {
        let mut found = Vec::new();
        compare(Some(&actual), &expected, "x", &mut found);
        found
    };
    assert_eq!(found(json!({"a": {"c": [{"d": 4}, {"e": 3}], "z": null}})), [""; 0]);
    assert_eq!(found(json!({"f": 1})), [r#"x.f is "1", not 1"#]);
    assert_eq!(found(json!({"a": {"b": null}})), ["x.a.b is 1, not null"]);
    assert_eq!(found(json!({"a": {"bb": {}}})), ["x.a has no `bb`; did you mean `b`?"]);
    assert_eq!(found(json!({"a": {"c": [{"d": 4, "e": 3}]}})).len(), 1);
    assert_eq!(found(json!({"a": {"c": []}})).len(), 1);
}
