//! What is known later is told by position, never by text.

use serde_json::{Value, json};
use sutler_compositions::{
    kind::{Kind, Kinds},
    later::stand_in,
    walk::{Known, Walk},
};

use crate::support::*;

#[test]
fn a_tenants_text_is_never_a_hole() {
    let text = stand_in("resources.key.value");
    let source = "main:
      resources:
        key: {kind: password}
        a: {kind: thing, spec: {name: '{{params.x}}', say: '{{params.x}}', other: '{{resources.key.value}}'}}
      outputs: {same: '{{resources.a.same}}'}";
    let (desired, outcome) = plan(&blueprint(source), inputs(json!({"x": text})));
    assert_eq!((outcome.outputs, outcome.later), (json!({"same": text}), vec![]));
    assert_eq!(desired[1].identity(kinds().get("thing").unwrap(), "n"), Some(json!(text)));
    let twins = "main: {resources: {
      a: {kind: thing, cluster: '{{params.x}}', spec: {name: '{{params.x}}'}},
      b: {kind: thing, cluster: '{{params.x}}', spec: {name: '{{params.x}}'}}}}";
    assert!(errors(twins, json!({"x": text}))[0].contains("the same thing as `a`"));
}

#[test]
fn what_is_predicted_from_a_hole_is_a_hole_unless_a_real_value_covers_it() {
    let blueprint = blueprint(
        "main:
          resources: {key: {kind: password}, a: {kind: thing, spec: {say: '{{resources.key.value}}'}}}
          outputs: {loud: '{{resources.a.loud}}', same: '{{resources.a.same}}', name: '{{resources.a.name}}'}",
    );
    let kinds = kinds();
    for (real, later) in [(None, vec!["/loud", "/same"]), (Some("real"), vec!["/loud"])] {
        let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
        walk.settle("key", Known::Predicted(json!({})));
        let mut predicted = (kinds.get("thing").unwrap().predict)(&walk.advance()[1].spec, "stored-name");
        real.into_iter().for_each(|real| predicted["same"] = real.into());
        walk.settle("a", Known::Predicted(predicted));
        let outcome = walk.outcome();
        assert_eq!(outcome.later, later);
        assert_eq!(outcome.outputs["name"], "stored-name");
        assert_eq!(outcome.outputs["loud"], stand_in("resources.key.value"));
    }
}

#[test]
fn an_identity_is_unknown_only_if_it_depends_on_a_hole() {
    let user = Kind {
        name: "user",
        schema: || json!({"properties": {"server": {"properties": {"port": {"type": "integer"}, "password": {}}}}}),
        identity: |spec, name| json!([spec["server"]["port"].as_u64(), spec["absent"], name]),
        ..kinds().get("thing").unwrap().clone()
    };
    let kinds: Kinds = kinds().iter().cloned().chain([user.clone()]).collect();
    let identity = |spec: &str| -> Option<Value> {
        let spec = spec.replace("HOLE", "'{{resources.key.value}}'");
        let blueprint =
            blueprint(&format!("main: {{resources: {{key: {{kind: password}}, a: {{kind: user, spec: {spec}}}}}}}"));
        let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
        walk.settle("key", Known::Predicted(json!({})));
        walk.advance()[1].identity(&user, "n")
    };
    assert_eq!(identity("{server: {port: 5, password: HOLE}}"), Some(json!([5, null, "n"])));
    for spec in ["{server: {port: HOLE}}", "{server: HOLE}", "HOLE"] {
        assert_eq!(identity(spec), None, "{spec}");
    }
}

#[test]
fn a_cluster_that_is_known_later_is_marked_also_inside_a_compose() {
    let source = "
      main:
        resources:
          key: {kind: password}
          far: {kind: compose, cluster: {kubeconfig: '{{resources.key.value}}'}, spec: {composition: inner}}
      inner: {resources: {a: {kind: thing, spec: {name: x}}, b: {kind: thing, cluster: east, spec: {name: x}}}}";
    let (desired, _) = plan(&blueprint(source), inputs(json!({})));
    let marks: Vec<_> = desired.iter().map(|it| (it.address.as_str(), it.cluster_is_later)).collect();
    assert_eq!(marks, [("key", false), ("far/a", true), ("far/b", false)]);
}
