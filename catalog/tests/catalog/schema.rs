use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use sutler_catalog::Schema;

use crate::params;

fn violations(schema: &Value, given: Value) -> Vec<String> {
    let refused = Schema::new(schema).unwrap().resolve(&params(given)).err().unwrap_or_default();
    refused.iter().map(ToString::to_string).collect()
}

#[test]
fn defaults_are_filled_in_through_references_and_lists() {
    let schema = json!({
        "$defs": {"user": {"properties": {"role": {"default": "reader"}}}},
        "allOf": [{"properties": {"size": {"type": "integer", "default": 1}}}],
        "properties": {
            "owner": {"$ref": "#/$defs/user", "default": {}},
            "deputy": {"$ref": "#/$defs/user"},
            "users": {"items": {"$ref": "#/$defs/user"}},
        },
    });
    let resolved = Schema::new(&schema).unwrap().resolve(&params(json!({"users": [{}], "size": 3.0}))).unwrap();
    assert_eq!(json!(resolved), json!({"size": 3, "owner": {"role": "reader"}, "users": [{"role": "reader"}]}));
}

#[test]
fn unknown_parameters_are_refused_unless_the_schema_says_otherwise() {
    assert_eq!(violations(&Value::Null, json!({"a": 1})), ["a: is not a known parameter"]);
    let schema = json!({"properties": {"backup": {"properties": {"hour": {}}}, "labels": {"type": "object"}}});
    assert_eq!(
        violations(&schema, json!({"backup": {"huor": 1}, "labels": {"any": 1}})),
        ["backup.huor: is not a known parameter; did you mean `hour`?"]
    );
    assert!(violations(&json!({"additionalProperties": true}), json!({"a": 1})).is_empty());
    let draft7 = json!({
        "$schema": "https://json-schema.org/draft-07/schema",
        "$ref": "#/definitions/all",
        "definitions": {"all": {"properties": {"a": {"type": "integer"}}}},
    });
    assert_eq!(
        violations(&draft7, json!({"a": "x", "other": 1})),
        ["a: is not of type \"integer\"", "other: is not a known parameter"]
    );
}

#[test]
fn secret_parameters_are_found_and_never_echoed() {
    let value = json!({
        "$defs": {"secret": {"writeOnly": true, "type": "string", "pattern": "^x", "maxLength": 3, "default": "xyz"}},
        "properties": {"logins": {"items": {"properties": {"name": {}, "password": {"$ref": "#/$defs/secret"}}}}},
    });
    let given = json!({"logins": [{"name": "app", "password": "hunter2"}]});
    let messages = violations(&value, given.clone());
    assert!(messages.len() == 2 && !messages.concat().contains("hunter2"), "{messages:?}");
    let schema = Schema::new(&value).unwrap();
    assert_eq!(schema.secrets(&params(given.clone())).within(&given), ["hunter2"]);
    assert_eq!(json!(schema.without_secrets(&params(given))), json!({"logins": [{"name": "app"}]}));
    assert!(!schema.draft4().to_string().contains("xyz"));
}

#[test]
fn an_immutable_parameter_is_neither_changed_nor_added_nor_removed() {
    let schema =
        Schema::new(&json!({"properties": {"disk": {"properties": {"class": {"immutable": true}, "size": {}}}}}));
    let change = |before, after| schema.as_ref().unwrap().check_change(&params(before), &params(after));
    let fast = json!({"disk": {"class": "fast", "size": 1}});
    assert!(change(fast.clone(), json!({"disk": {"class": "fast", "size": 2}})).is_ok());
    assert_eq!(change(fast.clone(), json!({"disk": {"class": "slow"}})).unwrap_err()[0].field, "disk.class");
    assert!(change(fast.clone(), json!({})).is_err() && change(json!({}), fast).is_err());
}

#[test]
fn draft4_keeps_what_it_can_say() {
    let schema = json!({
        "$defs": {"size": {"type": "integer", "exclusiveMinimum": 0, "default": 1}},
        "required": ["size"],
        "properties": {"size": {"$ref": "#/$defs/size"}, "mode": {"const": "a"}},
    });
    let schema = Schema::new(&schema).unwrap();
    let size = json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true, "default": 1});
    assert_eq!(schema.draft4()["properties"], json!({"size": size, "mode": {"enum": ["a"]}}));
    let update = jsonschema::validator_for(&schema.draft4_for_update()).unwrap();
    assert!(update.is_valid(&json!({"mode": null})) && !update.is_valid(&json!({"size": 0})));
}

#[test]
fn a_recursive_schema_comes_to_an_end() {
    let endless = json!({"allOf": [{"$ref": "#"}], "properties": {"tree": {"$ref": "#", "default": {}}}});
    let schema = Schema::new(&endless).unwrap();
    assert!(schema.resolve(&params(json!({}))).unwrap()["tree"]["tree"].is_object());
    assert!(jsonschema::draft4::meta::is_valid(&schema.draft4()));
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = select(vec![json!(null), json!(true), json!(0), json!(1), json!(2.5), json!("a"), json!("abc")]);
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(select(vec!["a", "b"]), inner, 0..3).prop_map(|map| json!(map)),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = json!([
        true, false, {}, {"type": "string"}, {"const": 1}, {"enum": [0, "a"], "const": "a"}, {"required": []},
        {"required": ["a"]}, {"exclusiveMinimum": 0}, {"exclusiveMaximum": 1, "maximum": 2}, {"minLength": 2},
        {"minimum": 1, "exclusiveMinimum": true}, {"dependentRequired": {"a": ["b"], "b": []}},
        {"dependencies": {"a": ["b"]}}, {"$ref": "#/definitions/text", "maxLength": 1},
    ]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(3, 12, 2, |inner| {
        (0..14usize, inner.clone(), inner).prop_map(|(form, a, b)| {
            let mut forms = json!([
                {"not": a}, {"oneOf": [a, b]}, {"anyOf": [a, b]}, {"allOf": [a, b]}, {"if": a, "then": b},
                {"items": a}, {"items": [a], "additionalItems": b}, {"prefixItems": [a], "items": b}, {"contains": a},
                {"properties": {"a": a}, "additionalProperties": b}, {"propertyNames": a}, {"dependentSchemas": {"a": a}},
                {"allOf": [a], "unevaluatedProperties": b}, {"oneOf": [a, b], "anyOf": [b]},
            ]);
            forms[form].take()
        })
    })
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn draft4_is_valid_and_never_stricter(
        draft in select(vec!["draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"]),
        part in schemas(),
        samples in prop::collection::vec(values(), 12),
    ) {
        let original = json!({
            "$schema": format!("http://json-schema.org/{draft}/schema#"),
            "definitions": {"text": {"type": "string"}},
            "properties": {"x": part},
        });
        // Not every form belongs to every draft.
        if let Ok(schema) = Schema::new(&original) {
            for published in [schema.draft4(), schema.draft4_for_update()] {
                prop_assert!(jsonschema::draft4::meta::is_valid(&published), "{published}");
                let validator = jsonschema::draft4::new(&published).unwrap();
                for given in samples.iter().map(|sample| json!({"x": sample})) {
                    let accepted = schema.resolve(&params(given.clone())).is_ok();
                    prop_assert!(!accepted || validator.is_valid(&given), "{original} accepts {given}, but not {published}");
                }
            }
        }
    }
}
