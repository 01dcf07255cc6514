//! Edits of a claim, of its Secret and of the catalog.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sutler_tests::{
    Store,
    cluster::{apply, kubectl},
    wait::eventually,
};

use super::{Site, catalog};

async fn merge(site: &Site, kind: &str, name: &str, patch: Value) {
    site.api(&site.home, kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
}

fn secret(site: &Site, name: &str, value: &str) -> String {
    let metadata = json!({"name": name, "namespace": site.home.name()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value}}).to_string()
}

#[tokio::test]
async fn changes_are_carried_out_and_a_bad_one_is_tried_once() {
    let mut site = Site::start(Store::Kubernetes).await;
    site.apply("Note", "a", json!({"plan": "small", "parameters": {"colour": "blue"}})).await;
    site.ready("Note", "a").await;
    assert_eq!(site.contents("a").await["colour"], "blue");
    site.apply("Note", "a", json!({"plan": "large"})).await;
    assert_eq!(site.ready("Note", "a").await["status"]["plan"], "large");
    let contents = site.contents("a").await;
    assert_eq!((&contents["colour"], &contents["size"]), (&json!("red"), &json!("l")));

    site.apply("Note", "a", json!({"plan": "small"})).await;
    assert!(site.reaches("Note", "a", "Synced", "Refused").await.1.contains("cannot change to small"));
    site.apply("Note", "a", json!({"plan": "large", "parameters": {"label": "not a label"}})).await;
    assert!(site.reaches("Note", "a", "Synced", "Refused").await.1.contains("nothing was changed"));
    let before = site.reaches("Note", "a", "Ready", "Ready").await.0;
    let events = kubectl(["get", "events", "-n", &site.home, "--field-selector=type=Warning"]).await;
    assert!(events.contains("cannot change to small"), "{events}");

    // A new leader looks at every claim, and finds nothing to write or to try again.
    eventually("the refusal is in the trail", || async { site.audited("update").await == 5 }).await;
    let written = site.get("Secret", "a-note").await;
    site.broker.terminate().await;
    site.broker.restart().await;
    site.apply("Note", "later", json!({"plan": "small"})).await;
    site.ready("Note", "later").await;
    assert_eq!((site.get("Note", "a").await, site.get("Secret", "a-note").await), (before, written));
    assert_eq!((site.audited("update").await, site.audited("read credentials").await), (5, 2));
    merge(&site, "Note", "a", json!({"metadata": {"annotations": {"sutler.dev/retry": "1"}}})).await;
    eventually("it is tried once more", || async { site.audited("update").await == 7 }).await;

    let in_clear = json!({"plan": "large", "parameters": {"token": "in-clear"}});
    assert!(site.try_apply(&site.home, "Note", "a", in_clear).await.is_err());
    let token = json!({"secretKeyRef": {"name": "token", "key": "value"}});
    site.apply("Note", "a", json!({"plan": "large", "parameters": {"token": token}})).await;
    site.reaches("Note", "a", "Synced", "WaitingForSecret").await;
    let mut digest = contents["token"].clone();
    for value in ["first-token", "second-token"] {
        apply(&secret(&site, "token", value)).await;
        let changed = || async { Some(site.contents("a").await["token"].take()).filter(|new| *new != digest) };
        digest = eventually("the token arrives", changed).await;
    }
    assert!(!site.ready("Note", "a").await.to_string().contains("second-token"));
    assert!(!site.broker.log().contains("second-token"));
    site.finish().await;
}

#[tokio::test]
async fn the_secret_is_repaired_and_renewed_and_never_takes_a_foreign_one() {
    let site = Site::start(Store::Sqlite).await;
    apply(&secret(&site, "a-note", "mine")).await;
    site.apply("Page", "p", json!({"parent": "a"})).await;
    site.reaches("Page", "p", "Ready", "WaitingForParent").await;
    site.apply("Note", "a", json!({"plan": "small"})).await;
    let claim = site.reaches("Note", "a", "Ready", "SecretConflict").await.0;
    assert_eq!((site.secret("a-note").await, &claim["status"]["binding"]), (json!({"value": "mine"}), &Value::Null));
    site.delete("Secret", "a-note").await;
    assert_eq!(site.ready("Note", "a").await["status"]["binding"]["name"], "a-note");
    let right = site.secret("a-note").await;
    assert_eq!([&right["type"], &right["provider"], &right["ports"]], ["note", "sutler", "[1,2]"]);

    merge(&site, "Secret", "a-note", json!({"stringData": {"password": "wrong", "extra": "x"}})).await;
    eventually("the edit is undone", || async { site.secret("a-note").await == right }).await;
    site.delete("Secret", "a-note").await;
    eventually("it is made again", || async { site.secret("a-note").await == right }).await;
    site.apply("Note", "a", json!({"plan": "small", "secretName": "moved"})).await;
    site.ready("Note", "a").await;
    assert_eq!((site.secret("moved").await, site.get("Secret", "a-note").await), (right.clone(), Value::Null));

    site.ready("Page", "p").await;
    let first = site.secret("p-page").await;
    assert_eq!(first["note"], right["slug"]);
    assert_eq!(site.get("Secret", "p-page").await["type"], "servicebinding.io/paper");
    eventually("the binding is renewed", || async { site.secret("p-page").await["password"] != first["password"] })
        .await;
    site.finish().await;
}

#[tokio::test]
async fn no_catalog_edit_breaks_a_live_claim() {
    let mut site = Site::start(Store::Sqlite).await;
    let explained = || cluster_explain(&site.group);
    assert!(eventually("it is explained", explained).await.contains("The colour of its ink. Default: \"red\"."));
    site.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north"}})).await;
    site.ready("Note", "a").await;

    let edited = catalog(&site.group, &site.home).replace("region:", "zone:").replace("name: small", "name: tiny");
    site.broker.edit_catalog("catalog.yaml", &edited).await;
    site.apply("Note", "b", json!({"plan": "tiny", "parameters": {"zone": "south"}})).await;
    site.ready("Note", "b").await;
    site.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north", "colour": "green"}})).await;
    assert_eq!(site.ready("Note", "a").await["spec"]["parameters"]["region"], "north");

    let without_notes = "{apiVersion: sutler.dev/v1, kind: Service, metadata: {name: x}, spec: {description: x, \
        composition: x, plans: [{name: x, description: x}]}}\n---\n\
        {apiVersion: sutler.dev/v1, kind: Composition, metadata: {name: x}, spec: {}}";
    site.broker.edit_catalog("catalog.yaml", without_notes).await;
    site.broker.restart().await;
    site.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north"}})).await;
    site.ready("Note", "a").await;
    assert_eq!(site.contents("a").await["colour"], "red");
    site.apply("Note", "c", json!({"plan": "small"})).await;
    assert!(site.reaches("Note", "c", "Ready", "Refused").await.1.contains("no longer offered"));
    site.finish().await;
}

async fn cluster_explain(group: &str) -> Result<String, String> {
    sutler_tests::cluster::try_kubectl([
        "explain",
        "notes.spec.parameters.colour",
        &format!("--api-version={group}/v1"),
    ])
    .await
}
