use serde_json::json;
use sutler_compositions::provider::{Health, State};
use sutler_tests::provider::{self, MemoryHost};

use super::Rig;

#[tokio::test]
async fn a_composite_is_ready_when_its_operator_says_so_and_is_not_remade_empty() {
    let mut rig = Rig::new(json!({"kind": "Database", "spec": {"size": 1}})).await;
    let group = format!("{}.example.org", rig.namespace);
    rig.request.spec["apiVersion"] = format!("{group}/v1").into();
    assert!(rig.refusal().await.contains("has no kind Database"));

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = provider::request(
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("databases.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Database", "plural": "databases", "categories": ["composite"]},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]}}),
    );
    let host = MemoryHost::new();
    provider::converge(&*rig.provider, &definition, &host).await.unwrap();

    let made = provider::apply(&*rig.provider, &rig.request, &rig.host).await.unwrap();
    assert!(matches!(made.health, Health::Waiting(_)));
    let status = r#"{"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#;
    rig.kubectl(&format!("patch databases.{group} it --type=merge --subresource=status -p {status}")).await;
    rig.converge().await.unwrap();
    rig.kubectl(&format!("delete databases.{group} it")).await;
    assert_eq!(rig.next_state().await, State::Lost("Database/it is gone".into()));
    provider::destroy(&*rig.provider, &definition, &host).await.unwrap();
    rig.destroy().await;
}
