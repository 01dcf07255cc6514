//! Validation is bounded, and tells nothing of a secret.

use serde_json::{Value, json};
use sutler_catalog::Schema;

use crate::params;

fn violations(schema: Value, value: Value) -> Vec<String> {
    let schema = Schema::new(&json!({"properties": {"x": schema}})).unwrap();
    schema.resolve(&params(json!({"x": value}))).err().into_iter().flatten().map(|it| it.to_string()).collect()
}

#[test]
fn costly_parameters_are_refused() {
    let nested = |depth| (0..depth).fold(json!([]), |inner, _| json!([inner]));
    let recursive = json!({"items": {"$ref": "#/properties/x"}});
    let alike: Vec<_> =
        (0..12 * 12 * 12).map(|n| json!([nested(n % 12), nested(n / 12 % 12), nested(n / 144)])).collect();
    for (schema, value) in [
        (json!({"allOf": [recursive, recursive]}), nested(30)),
        (json!({"uniqueItems": true}), json!(alike)),
        (json!({"uniqueItems": true}), json!(Vec::from_iter((0..12_000).map(|n| u64::MAX - n)))),
        (json!({"items": {"properties": {"a": {"default": "a".repeat(50_000)}}}}), json!(vec![json!({}); 80_000])),
        (json!({"items": {"enum": Vec::from_iter(0..5000)}}), json!(vec![-1; 80_000])),
        (json!({"items": {"pattern": "^(?:(a|aa)(?=a|!))*b"}}), json!(vec!["a".repeat(22) + "!"; 9000])),
    ] {
        let found = violations(schema.clone(), value);
        assert!(matches!(&found[..], [only] if only.contains("too much work")), "{schema:.80}: {found:?}");
    }
}

#[test]
fn large_ordinary_parameters_are_checked() {
    let names = json!({"uniqueItems": true, "items": {"type": "string", "pattern": "^(?!-)[a-z0-9-]+$"}});
    let mut list = Vec::from_iter((0..20_000).map(|n| format!("user-{n}")));
    assert_eq!(violations(names.clone(), json!(list)), [""; 0]);
    list.push("-bad".into());
    assert!(violations(names, json!(list))[0].starts_with("x.20000: does not match"));
}

#[test]
fn a_violation_quotes_no_key_or_value_of_a_secret() {
    let value = json!({"hunter2": "swordfish", "port": "swordfish"});
    for mut schema in [
        json!({"properties": {"port": {"type": "integer"}}}),
        json!({"additionalProperties": {"maxLength": 2}}),
        json!({"propertyNames": {"pattern": "^port$"}}),
        json!({"anyOf": [{"type": "string"}, {"maxProperties": 1}]}),
    ] {
        schema["writeOnly"] = true.into();
        let told = violations(schema, value.clone()).join("\n");
        assert!(told.starts_with('x') && !told.contains("hunter") && !told.contains("sword"), "{told}");
    }
    let keyed = json!({"properties": {"x": {"writeOnly": true, "additionalProperties": {"immutable": true}}}});
    let changed =
        Schema::new(&keyed).unwrap().check_change(&params(json!({"x": {"hunter2": 1}})), &params(json!({"x": {}})));
    assert_eq!(changed.unwrap_err()[0].field, "x.(secret)");
}
