//! Objects to and from the YAML that Helm reads and stores.

use std::fmt::Write;

use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use sutler_compositions::provider::{Error, Result};
use sutler_kube_provider::fields::{annotation, items, text};

/// Reads YAML 1.1, as Kubernetes does.
pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        ignore_binary_tag_for_string: true,
        // Schemas in custom resource definitions nest deeply.
        budget: serde_saphyr::budget! { max_depth: 100, max_documents: 10_000 },
        // An excerpt could show a secret.
        with_snippet: false,
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(yaml, options)
        .map_err(|error| Error::permanent("the chart's output is not valid YAML").because(error))?;
    documents.iter_mut().for_each(make_whole);
    let unwrap_list = |document: Value| match text(&document, "/kind").ends_with("List") && document["items"].is_array()
    {
        true => items(&document, "/items").to_vec(),
        false => vec![document],
    };
    Ok(documents.into_iter().filter(|document| !document.is_null()).flat_map(unwrap_list).collect())
}

/// Helm prints a large number from the values as `1e+06`, and Kubernetes takes that for an integer.
fn make_whole(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(make_whole),
        Value::Array(list) => list.iter_mut().for_each(make_whole),
        Value::Number(number) if number.is_f64() => {
            if let Some(float) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e18) {
                *value = (float as i64).into();
            }
        }
        _ => {}
    }
}

/// JSON that means the same when read as YAML, which refuses or folds some characters that JSON leaves bare.
pub fn json(value: &Value) -> String {
    let mut escaped = String::new();
    for character in value.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// One line for each top-level field. Every string is quoted, so that none can turn into another type.
pub fn write<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    let mut yaml = String::new();
    for fields in objects.into_iter().filter_map(Value::as_object) {
        yaml.push_str("---\n");
        for (key, value) in fields {
            let is_plain = key.len() > 3 && key.bytes().all(|it| it.is_ascii_alphabetic());
            let key = if is_plain { key.clone() } else { json(&key.as_str().into()) };
            let _ = writeln!(yaml, "{key}: {}", json(value));
        }
    }
    yaml
}

pub fn hook_events(object: &Value) -> Option<&str> {
    annotation(object, "helm.sh/hook")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_is_read_as_kubernetes_reads_it() {
        let yaml = "---\n# empty\n---\nmode: 0644\nflag: yes\nport: \"0644\"\n1883: a\nb: 1\nb: 2\nday: 2024-01-01\n\
                    count: 1e+06\nblank:\nlist: [\n  a\n]\n";
        let expected = json!({"mode": 420, "flag": true, "port": "0644", "1883": "a", "b": 2, "day": "2024-01-01",
            "count": 1_000_000, "blank": null, "list": ["a"]});
        assert_eq!(parse(yaml).unwrap(), [expected]);
    }

    #[test]
    fn any_text_survives_the_round_trip() {
        let texts = ["no", "007", "null", "x\nkind: Secret\n---\n", "\u{85}\u{2028}\u{7f}\u{0}😀", " # ", "1e3"];
        let object = json!({"kind": "ConfigMap", "data": texts});
        assert_eq!(parse(&write([&object])).unwrap(), [object]);
    }
}
