//! Custom resource definitions, which the releases of many tenants share.

use serde_json::{Value, json};
use sutler_compositions::provider::{Depth, State};
use sutler_tests::{cluster, wait::eventually};

use super::{Fixture, database, definition, kept};

/// `Database`, in the group of this namespace, with these fields in its spec.
fn with_fields(namespace: &str, fields: &[&str]) -> Value {
    let mut definition = definition(namespace);
    let fields: Value = fields.iter().map(|field| (*field, json!({"type": "string"}))).collect();
    let version = &mut definition["spec"]["versions"][0];
    version["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    version["subresources"] = json!({});
    definition
}

async fn fields_of(namespace: &str) -> Vec<String> {
    let name = format!("crd/databases.{namespace}.example.org");
    let fields = cluster::kubectl(["get", &name, "-o", "jsonpath={..properties.spec.properties}"]).await;
    serde_json::from_str::<serde_json::Map<_, _>>(&fields).unwrap().keys().cloned().collect()
}

#[tokio::test]
async fn a_crds_folder_adds_to_a_definition_and_never_takes_away() {
    let first = Fixture::new(json!({})).await;
    let group = first.namespace.name();
    for (fields, expected) in [
        (&["b", "c"][..], &["b", "c"][..]),
        (&["b"], &["b", "c"]),
        (&["a", "b"], &["b", "c"]),
        (&["b", "c", "d"], &["b", "c", "d"]),
    ] {
        let (mut rig, mut object) = (Fixture::new(json!({})).await, database(group, "db"));
        object["spec"] =
            json!({"b": format!("{{{{ .Capabilities.APIVersions.Has `{group}.example.org/v1/Database` }}}}")});
        rig.chart(&[
            ("crds/db.yaml", &with_fields(group, fields).to_string()),
            ("templates/db.yaml", &object.to_string()),
        ]);
        assert_eq!(rig.converge().await.unwrap().readable["objects"]["Database"]["db"]["spec"]["b"], "true");
        rig.destroy().await.unwrap();
        assert_eq!(fields_of(group).await, expected, "after {fields:?}");
    }
    first.undefine(&definition(group)).await;
}

#[tokio::test]
async fn a_subcharts_crds_come_when_it_is_switched_on_and_not_in_a_preview() {
    let mut rig = Fixture::new(json!({"sub": {"enabled": false}})).await;
    let (definition, mut object) = (with_fields(&rig.namespace, &["a"]), database(&rig.namespace, "db"));
    object["spec"] = json!({"a": format!("{{{{ len (lookup `{}` `Database` .Release.Namespace `db`) }}}}", object["apiVersion"].as_str().unwrap())});
    rig.chart(&[
        ("Chart.yaml", "{apiVersion: v2, name: own, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0, condition: sub.enabled}]}"),
        ("charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}"),
        ("charts/sub/crds/db.yaml", &definition.to_string()),
        ("charts/sub/templates/db.yaml", &object.to_string()),
    ]);
    rig.converge().await.unwrap();
    rig.values()["sub"]["enabled"] = true.into();
    let name = format!("CustomResourceDefinition/{}", definition["metadata"]["name"].as_str().unwrap());
    for depth in [Depth::Guarded, Depth::Live] {
        let preview = rig.preview(depth).await.unwrap();
        assert_eq!(preview.inner.iter().map(|it| &it.name).collect::<Vec<_>>(), [&name, "Database/db"], "{preview:?}");
    }
    assert_eq!(rig.uid(&name).await, "");
    assert_eq!(rig.converge().await.unwrap().readable["objects"]["Database"]["db"]["spec"]["a"], "0");
    rig.destroy().await.unwrap();
    rig.undefine(&definition).await;
}

#[tokio::test]
async fn a_definition_among_the_templates_is_shared_and_can_be_ordered_again() {
    let (mut first, mut second) = (Fixture::new(json!({})).await, Fixture::new(json!({})).await);
    let group = first.namespace.name().to_owned();
    let name = format!("crd/databases.{group}.example.org");
    first.values()["objects"] = json!([with_fields(&group, &["a", "b"])]);
    second.values()["objects"] = json!([kept(with_fields(&group, &["a"]))]);
    first.converge().await.unwrap();
    second.converge().await.unwrap();
    assert_eq!(fields_of(&group).await, ["a", "b"]);
    assert_eq!(
        (first.observe().await.unwrap().state, second.observe().await.unwrap().state),
        (State::Current, State::Current)
    );

    let shared = first.uid(&name).await;
    first.destroy().await.unwrap();
    eventually("the other release makes it", || async { !["", &shared].contains(&first.uid(&name).await.as_str()) })
        .await;
    second.settled().await;
    second.destroy().await.unwrap();

    let left_over = first.uid(&name).await;
    first.values()["objects"] = json!([kept(with_fields(&group, &["a", "b"]))]);
    first.converge().await.unwrap();
    assert_eq!((fields_of(&group).await, first.uid(&name).await), (vec!["a".to_owned(), "b".to_owned()], left_over));
    first.destroy().await.unwrap();
    first.undefine(&definition(&group)).await;
}

#[tokio::test]
async fn dropping_a_field_that_is_in_use_is_destructive() {
    let mut rig = Fixture::new(json!({})).await;
    let group = rig.namespace.name().to_owned();
    rig.values()["objects"] = json!([with_fields(&group, &["unused", "used"])]);
    rig.converge().await.unwrap();
    let mut object = database(&group, "theirs");
    object["spec"] = json!({"used": "yes"});
    rig.create(object).await;
    rig.values()["objects"] = json!([with_fields(&group, &["used"])]);
    rig.converge().await.unwrap();
    rig.values()["objects"] = json!([with_fields(&group, &["other"])]);
    assert_eq!(rig.losses().await, [format!("Update CustomResourceDefinition/databases.{group}.example.org")]);
    assert_eq!(fields_of(&group).await, ["used"]);
    rig.kill();
    rig.undefine(&definition(&group)).await;
}
