//! Edits of a claim, of its Secret and of the catalog.

use serde_json::{Value, json};
use sutler_tests::{
    Store,
    cluster::{apply, kubectl},
    wait::eventually,
};

use super::{Fixture, catalog, secret};

#[tokio::test]
async fn changes_are_carried_out_and_a_bad_one_is_tried_once() {
    let mut fixture = Fixture::start(Store::Kubernetes).await;
    fixture.apply("Note", "a", json!({"plan": "small", "parameters": {"colour": "blue"}})).await;
    let dashboard = fixture.ready("Note", "a").await["status"]["dashboardUrl"].take();
    assert!(dashboard.as_str().unwrap().starts_with("https://sutler.test/portal/instances/kubernetes/"), "{dashboard}");
    assert_eq!(fixture.contents("a").await["colour"], "blue");
    fixture.apply("Note", "a", json!({"plan": "large"})).await;
    assert_eq!(fixture.ready("Note", "a").await["status"]["plan"], "large");
    let contents = fixture.contents("a").await;
    assert_eq!((&contents["colour"], &contents["size"]), (&json!("red"), &json!("l")));

    fixture.apply("Note", "a", json!({"plan": "small"})).await;
    assert!(fixture.reaches("Note", "a", "Synced", "Refused").await.1.contains("cannot change to small"));
    fixture.apply("Note", "a", json!({"plan": "large", "parameters": {"label": "not a label"}})).await;
    assert!(fixture.reaches("Note", "a", "Synced", "Refused").await.1.contains("nothing was changed"));
    let before = fixture.reaches("Note", "a", "Ready", "Ready").await.0;
    let events = kubectl(["get", "events", "-n", &fixture.home, "--field-selector=type=Warning"]).await;
    assert!(events.contains("cannot change to small"), "{events}");

    // A new leader looks at every claim, and finds nothing to write or to try again.
    eventually("the refusal is in the trail", || async { fixture.audited("update").await == 5 }).await;
    let written = fixture.get("Secret", "a-note").await;
    fixture.broker.terminate().await;
    fixture.broker.restart().await;
    fixture.apply("Note", "later", json!({"plan": "small"})).await;
    fixture.ready("Note", "later").await;
    assert_eq!((fixture.get("Note", "a").await, fixture.get("Secret", "a-note").await), (before, written));
    assert_eq!((fixture.audited("update").await, fixture.audited("read credentials").await), (5, 2));
    fixture.merge("Note", "a", json!({"metadata": {"annotations": {"sutler.dev/retry": "1"}}})).await;
    eventually("it is tried once more", || async { fixture.audited("update").await == 7 }).await;

    let in_clear = json!({"plan": "large", "parameters": {"token": "in-clear"}});
    assert!(fixture.try_apply(&fixture.home, "Note", "a", in_clear).await.is_err());
    let token = json!({"secretKeyRef": {"name": "token", "key": "value"}});
    fixture.apply("Note", "a", json!({"plan": "large", "parameters": {"token": token}})).await;
    fixture.reaches("Note", "a", "Synced", "WaitingForSecret").await;
    let mut digest = contents["token"].clone();
    for value in ["first-token", "second-token"] {
        apply(&secret(&fixture, "token", value)).await;
        let changed = || async { Some(fixture.contents("a").await["token"].take()).filter(|new| *new != digest) };
        digest = eventually("the token arrives", changed).await;
    }
    assert!(!fixture.ready("Note", "a").await.to_string().contains("second-token"));
    assert!(!fixture.broker.log().contains("second-token"));
    fixture.finish().await;
}

#[tokio::test]
async fn the_secret_is_repaired_and_renewed_and_never_takes_a_foreign_one() {
    let fixture = Fixture::start(Store::Sqlite).await;
    apply(&secret(&fixture, "a-note", "mine")).await;
    fixture.apply("Page", "p", json!({"parent": "a"})).await;
    fixture.reaches("Page", "p", "Ready", "WaitingForParent").await;
    fixture.apply("Note", "a", json!({"plan": "small"})).await;
    let claim = fixture.reaches("Note", "a", "Ready", "SecretConflict").await.0;
    assert_eq!((fixture.secret("a-note").await, &claim["status"]["binding"]), (json!({"value": "mine"}), &Value::Null));
    fixture.delete("Secret", "a-note").await;
    assert_eq!(fixture.ready("Note", "a").await["status"]["binding"]["name"], "a-note");
    let right = fixture.secret("a-note").await;
    assert_eq!([&right["type"], &right["provider"], &right["ports"]], ["note", "sutler", "[1,2]"]);

    fixture.merge("Secret", "a-note", json!({"stringData": {"password": "wrong", "extra": "x"}})).await;
    eventually("the edit is undone", || async { fixture.secret("a-note").await == right }).await;
    fixture.delete("Secret", "a-note").await;
    eventually("it is made again", || async { fixture.secret("a-note").await == right }).await;
    fixture.apply("Note", "a", json!({"plan": "small", "secretName": "moved"})).await;
    fixture.ready("Note", "a").await;
    assert_eq!((fixture.secret("moved").await, fixture.get("Secret", "a-note").await), (right.clone(), Value::Null));

    fixture.ready("Page", "p").await;
    let first = fixture.secret("p-page").await;
    assert_eq!(first["note"], right["slug"]);
    assert_eq!(fixture.get("Secret", "p-page").await["type"], "servicebinding.io/paper");
    eventually("the binding is renewed", || async { fixture.secret("p-page").await["password"] != first["password"] })
        .await;
    fixture.finish().await;
}

#[tokio::test]
async fn no_catalog_edit_breaks_a_live_claim() {
    let mut fixture = Fixture::start(Store::Sqlite).await;
    let explained = || cluster_explain(&fixture.group);
    assert!(eventually("it is explained", explained).await.contains("The colour of its ink. Default: \"red\"."));
    fixture.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north"}})).await;
    fixture.ready("Note", "a").await;

    let edited =
        catalog(&fixture.group, &fixture.home).replace("region:", "zone:").replace("name: small", "name: tiny");
    fixture.broker.edit_catalog("catalog.yaml", &edited).await;
    fixture.apply("Note", "b", json!({"plan": "tiny", "parameters": {"zone": "south"}})).await;
    fixture.ready("Note", "b").await;
    fixture.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north", "colour": "green"}})).await;
    assert_eq!(fixture.ready("Note", "a").await["spec"]["parameters"]["region"], "north");

    let without_notes = "{apiVersion: sutler.dev/v1, kind: Service, metadata: {name: x}, spec: {description: x, \
        composition: x, plans: [{name: x, description: x}]}}\n---\n\
        {apiVersion: sutler.dev/v1, kind: Composition, metadata: {name: x}, spec: {}}";
    fixture.broker.edit_catalog("catalog.yaml", without_notes).await;
    fixture.broker.restart().await;
    fixture.apply("Note", "a", json!({"plan": "small", "parameters": {"region": "north"}})).await;
    fixture.ready("Note", "a").await;
    assert_eq!(fixture.contents("a").await["colour"], "red");
    fixture.apply("Note", "c", json!({"plan": "small"})).await;
    assert!(fixture.reaches("Note", "c", "Ready", "Refused").await.1.contains("no longer offered"));
    fixture.finish().await;
}

async fn cluster_explain(group: &str) -> Result<String, String> {
    sutler_tests::cluster::try_kubectl([
        "explain",
        "notes.spec.parameters.colour",
        &format!("--api-version={group}/v1"),
    ])
    .await
}
