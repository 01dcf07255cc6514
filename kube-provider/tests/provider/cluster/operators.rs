use serde_json::json;
use sutler_compositions::provider::{Health, State};
use sutler_tests::{cluster, provider::MAIN, wait::eventually};

use super::{Fixture, rig_for};

#[tokio::test]
async fn a_composite_is_ready_when_its_operator_says_so_and_is_not_remade_empty() {
    let mut rig = Fixture::new(json!({"kind": "Database", "spec": {"size": 1}})).await;
    let group = format!("{}.example.org", rig.namespace);
    rig.spec()["apiVersion"] = format!("{group}/v1").into();
    assert!(rig.refusal().await.contains("has no kind Database"));
    rig.destroy().await.unwrap();

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut definition = rig_for(
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("databases.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Database", "plural": "databases", "categories": ["composite"]},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]}}),
        cluster::config().await,
    );
    definition.converge().await.unwrap();

    rig.begin(&[]).await.unwrap();
    let made =
        eventually("it is made", || async { Some(rig.observation(MAIN)).filter(|it| it.state == State::Current) });
    assert!(matches!(made.await.health, Health::Waiting(_)));
    let status = r#"{"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#;
    rig.kubectl(&format!("patch databases.{group} it --type=merge --subresource=status -p {status}")).await;
    rig.finish().await.unwrap();
    rig.kubectl(&format!("delete databases.{group} it")).await;
    assert_eq!(rig.next_state().await, State::Lost("Database/it is gone".into()));
    definition.destroy().await.unwrap();
    rig.destroy().await.unwrap();
}
