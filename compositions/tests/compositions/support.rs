use serde_json::{Value, json};
use sutler_compositions::{
    kind::{Kind, Kinds, Placement, Supports},
    model::Blueprint,
    walk::{DesiredResource, Inputs, Outcome, Walk, predict},
};

pub const SLUG: &str = "abcdefghij01234567";

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Takes Compositions by name, in their stored form. The root is `main`.
pub fn blueprint(compositions: &str) -> Blueprint {
    serde_json::from_value(json!({"root": "main", "compositions": yaml(compositions)})).unwrap()
}

pub fn kinds() -> Kinds {
    let thing = Kind {
        name: "thing",
        schema: || json!({}),
        readable: &["name", "loud", "status"],
        listed: &[],
        choosers: &[],
        folders: &[],
        templated: &["/values"],
        generated: false,
        renews: false,
        may_host: |_| false,
        endpoint: |_| None,
        supports: Supports::default(),
        identity: |spec, name| spec.get("name").cloned().unwrap_or(name.into()),
        predict: |spec, name| match spec["say"].as_str() {
            Some(text) => json!({"name": name, "loud": text.to_uppercase(), "same": text}),
            None => json!({"name": name}),
        },
        placement: |spec| match (spec["is"].as_str(), spec["in"].as_str()) {
            (Some(name), _) => Placement::Namespace(name.into()),
            (_, Some(name)) => Placement::Inside(name.into()),
            _ => Placement::Elsewhere,
        },
    };
    let password = Kind { name: "password", generated: true, predict: |_, _| json!({}), ..thing.clone() };
    [thing, password].into_iter().collect()
}

pub fn inputs(params: Value) -> Inputs {
    Inputs { instance: json!({"slug": SLUG}), params, ..Inputs::default() }
}

pub fn plan(blueprint: &Blueprint, inputs: Inputs) -> (Vec<DesiredResource>, Outcome) {
    let kinds = kinds();
    let mut walk = Walk::instance(blueprint, &kinds, inputs);
    (predict(&mut walk, &kinds, SLUG), walk.outcome())
}

pub fn errors(compositions: &str, params: Value) -> Vec<String> {
    let (_, outcome) = plan(&blueprint(compositions), inputs(params));
    assert_eq!(outcome.complete, outcome.errors.is_empty());
    outcome.errors.iter().map(ToString::to_string).collect()
}

pub fn addresses(desired: &[DesiredResource]) -> Vec<&str> {
    desired.iter().map(|desired| desired.address.as_str()).collect()
}
