//! Who gets an instance, and what ends it.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sutler_tests::{Store, cluster::kubectl, wait::eventually};

use super::Fixture;

#[tokio::test]
async fn an_instance_outlives_its_claim_and_only_its_namespace_gets_it_back() {
    let mut fixture = Fixture::start(Store::Sqlite).await;
    fixture.apply("Note", "old", json!({"plan": "small"})).await;
    let id = fixture.ready("Note", "old").await["status"]["instance"].as_str().unwrap().to_owned();
    let first = fixture.secret("old-note").await;
    assert!(fixture.broker.cli(["delete", &id]).await.stderr.contains("belongs to the platform 'kubernetes'"));

    // A rename, in the order in which a GitOps tool makes it.
    fixture.apply("Note", "new", json!({"plan": "small", "instance": "old"})).await;
    fixture.reaches("Note", "new", "Ready", "InUse").await;
    fixture.delete("Note", "old").await;
    assert_eq!(fixture.ready("Note", "new").await["status"]["instance"], *id);
    let second = fixture.secret("new-note").await;
    assert!(second["key"] == first["key"] && second["password"] != first["password"]);
    assert_eq!(fixture.get("Secret", "old-note").await, Value::Null);
    assert!(fixture.try_apply(&fixture.home, "Note", "new", json!({"plan": "small", "instance": "x"})).await.is_err());

    // It goes while no broker is looking.
    fixture.broker.kill();
    fixture.delete("Note", "new").await;
    fixture
        .try_apply(&fixture.other, "Note", "old", json!({"plan": "small", "deletionPolicy": "Delete"}))
        .await
        .unwrap();
    let forged = Patch::Merge(json!({"status": {"instance": id}}));
    fixture.api(&fixture.other, "Note").patch_status("old", &PatchParams::default(), &forged).await.unwrap();
    fixture.broker.restart().await;
    let is_let_go = |all: Vec<Value>| all.len() == 1 && all[0]["id"] == *id && all[0]["bindings"] == 0;
    eventually("it is unclaimed and unbound", || async { is_let_go(fixture.instances(&["--unclaimed"]).await) }).await;
    fixture.reaches_in(&fixture.other, "Note", "old", "Ready", "InstanceGone").await;
    fixture.try_apply(&fixture.other, "Note", "thief", json!({"plan": "small", "instance": id})).await.unwrap();
    fixture.reaches_in(&fixture.other, "Note", "thief", "Ready", "InstanceNotFound").await;
    kubectl(["delete", &format!("notes.{}", fixture.group), "--all", "-n", &fixture.other]).await;

    fixture.apply("Note", "by-id", json!({"plan": "small", "instance": id})).await;
    fixture.ready("Note", "by-id").await;
    assert_eq!(fixture.secret("by-id-note").await["key"], first["key"]);
    assert_eq!(fixture.instances(&["--unclaimed"]).await, Vec::<Value>::new());
    fixture.delete("Note", "by-id").await;
    eventually("it is unclaimed", || async { is_let_go(fixture.instances(&["--unclaimed"]).await) }).await;
    fixture.broker.cli(["delete", &id]).await.ok();
    assert_eq!(fixture.get("ConfigMap", first["slug"].as_str().unwrap()).await, Value::Null);
    fixture.finish().await;
}

#[tokio::test]
async fn only_a_claim_that_says_so_deletes_its_instance() {
    let fixture = Fixture::start(Store::Sqlite).await;
    for name in ["a", "b"] {
        fixture.apply("Note", name, json!({"plan": "small", "deletionPolicy": "Delete"})).await;
    }
    fixture.apply("Page", "p", json!({"parent": "a", "deletionPolicy": "Delete"})).await;
    for (kind, name) in [("Page", "p"), ("Note", "a"), ("Note", "b")] {
        fixture.ready(kind, name).await;
    }
    let slug = fixture.secret("a-note").await["slug"].as_str().unwrap().to_owned();
    fixture.delete("Note", "a").await;
    assert!(fixture.reaches("Note", "a", "Synced", "Refused").await.1.contains("delete them first"));
    fixture.delete("Page", "p").await;
    eventually("the claim is gone", || async { fixture.get("Note", "a").await.is_null() }).await;
    assert_eq!((fixture.get("ConfigMap", &slug).await, fixture.instances(&[]).await.len()), (Value::Null, 1));

    // Removing the CRD deletes its claims, which is no order to delete their data.
    kubectl(["delete", "crd", &format!("notes.{}", fixture.group), "--wait=false"]).await;
    eventually("it is kept", || async { fixture.instances(&["--unclaimed"]).await.len() == 1 }).await;
    fixture.apply("Note", "b", json!({"plan": "small"})).await;
    fixture.ready("Note", "b").await;
    assert_eq!(fixture.instances(&[]).await.len(), 1);
    fixture.finish().await;
}
