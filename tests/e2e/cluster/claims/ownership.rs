//! Who gets an instance, and what ends it.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sutler_tests::{Store, cluster::kubectl, wait::eventually};

use super::Site;

#[tokio::test]
async fn an_instance_outlives_its_claim_and_only_its_namespace_gets_it_back() {
    let mut site = Site::start(Store::Sqlite).await;
    site.apply("Note", "old", json!({"plan": "small"})).await;
    let id = site.ready("Note", "old").await["status"]["instance"].as_str().unwrap().to_owned();
    let first = site.secret("old-note").await;
    assert!(site.broker.cli(["delete", &id]).await.stderr.contains("belongs to the platform 'kubernetes'"));

    // A rename, in the order in which a GitOps tool makes it.
    site.apply("Note", "new", json!({"plan": "small", "instance": "old"})).await;
    site.reaches("Note", "new", "Ready", "InUse").await;
    site.delete("Note", "old").await;
    assert_eq!(site.ready("Note", "new").await["status"]["instance"], *id);
    let second = site.secret("new-note").await;
    assert!(second["key"] == first["key"] && second["password"] != first["password"]);
    assert_eq!(site.get("Secret", "old-note").await, Value::Null);
    assert!(site.try_apply(&site.home, "Note", "new", json!({"plan": "small", "instance": "x"})).await.is_err());

    // It goes while no broker is looking.
    site.broker.kill();
    site.delete("Note", "new").await;
    site.try_apply(&site.other, "Note", "old", json!({"plan": "small", "deletionPolicy": "Delete"})).await.unwrap();
    let forged = Patch::Merge(json!({"status": {"instance": id}}));
    site.api(&site.other, "Note").patch_status("old", &PatchParams::default(), &forged).await.unwrap();
    site.broker.restart().await;
    let is_let_go = |all: Vec<Value>| all.len() == 1 && all[0]["id"] == *id && all[0]["bindings"] == 0;
    eventually("it is unclaimed and unbound", || async { is_let_go(site.instances(&["--unclaimed"]).await) }).await;
    site.reaches_in(&site.other, "Note", "old", "Ready", "InstanceGone").await;
    site.try_apply(&site.other, "Note", "thief", json!({"plan": "small", "instance": id})).await.unwrap();
    site.reaches_in(&site.other, "Note", "thief", "Ready", "InstanceNotFound").await;
    kubectl(["delete", &format!("notes.{}", site.group), "--all", "-n", &site.other]).await;

    site.apply("Note", "by-id", json!({"plan": "small", "instance": id})).await;
    site.ready("Note", "by-id").await;
    assert_eq!(site.secret("by-id-note").await["key"], first["key"]);
    assert_eq!(site.instances(&["--unclaimed"]).await, Vec::<Value>::new());
    site.delete("Note", "by-id").await;
    eventually("it is unclaimed", || async { is_let_go(site.instances(&["--unclaimed"]).await) }).await;
    site.broker.cli(["delete", &id]).await.ok();
    assert_eq!(site.get("ConfigMap", first["slug"].as_str().unwrap()).await, Value::Null);
    site.finish().await;
}

#[tokio::test]
async fn only_a_claim_that_says_so_deletes_its_instance() {
    let site = Site::start(Store::Sqlite).await;
    for name in ["a", "b"] {
        site.apply("Note", name, json!({"plan": "small", "deletionPolicy": "Delete"})).await;
    }
    site.apply("Page", "p", json!({"parent": "a", "deletionPolicy": "Delete"})).await;
    for (kind, name) in [("Page", "p"), ("Note", "a"), ("Note", "b")] {
        site.ready(kind, name).await;
    }
    let slug = site.secret("a-note").await["slug"].as_str().unwrap().to_owned();
    site.delete("Note", "a").await;
    assert!(site.reaches("Note", "a", "Synced", "Refused").await.1.contains("delete them first"));
    site.delete("Page", "p").await;
    eventually("the claim is gone", || async { site.get("Note", "a").await.is_null() }).await;
    assert_eq!((site.get("ConfigMap", &slug).await, site.instances(&[]).await.len()), (Value::Null, 1));

    // Removing the CRD deletes its claims, which is no order to delete their data.
    kubectl(["delete", "crd", &format!("notes.{}", site.group), "--wait=false"]).await;
    eventually("it is kept", || async { site.instances(&["--unclaimed"]).await.len() == 1 }).await;
    site.apply("Note", "b", json!({"plan": "small"})).await;
    site.ready("Note", "b").await;
    assert_eq!(site.instances(&[]).await.len(), 1);
    site.finish().await;
}
