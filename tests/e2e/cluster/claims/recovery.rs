//! What a claim does when its order fails, or its credentials are at stake.

use serde_json::json;
use sutler_tests::{Store, cluster::apply, wait::eventually};

use super::{Fixture, catalog, secret};

#[tokio::test]
async fn a_failed_order_is_retried_on_request_under_the_fixed_catalog() {
    let fixture = Fixture::start(Store::Sqlite).await;
    let original = catalog(&fixture.group, &fixture.home);
    fixture.broker.edit_catalog("catalog.yaml", &original.replace("default: plain", "default: not a label")).await;
    for name in ["a", "b"] {
        fixture.apply("Note", name, json!({"plan": "small"})).await;
        fixture.reaches("Note", name, "Ready", "Failed").await;
    }

    let fixed = original.replace("region: {type: string, immutable: true}", "pin: {type: string, writeOnly: true}");
    let fixed = fixed.replace("data: {colour:", "data: {pin: \"{{default params.pin ''}}\", colour:");
    fixture.broker.edit_catalog("catalog.yaml", &fixed).await;
    fixture.apply("Note", "later", json!({"plan": "small"})).await;
    fixture.ready("Note", "later").await;
    fixture.reaches("Note", "a", "Ready", "Failed").await;
    assert_eq!(fixture.audited("update").await, 0);

    fixture.merge("Note", "a", json!({"metadata": {"annotations": {"sutler.dev/retry": "1"}}})).await;
    fixture.ready("Note", "a").await;

    // Only the fixed revision knows that this parameter is a secret.
    let pin = json!({"secretKeyRef": {"name": "pin", "key": "value"}});
    fixture.apply("Note", "b", json!({"plan": "small", "parameters": {"pin": pin}})).await;
    fixture.reaches("Note", "b", "Synced", "WaitingForSecret").await;
    apply(&secret(&fixture, "pin", "four-digits")).await;
    fixture.ready("Note", "b").await;
    assert_eq!(fixture.contents("b").await["pin"], "four-digits");
    fixture.finish().await;
}

#[tokio::test]
async fn credentials_that_are_held_back_are_reported_and_the_secret_stays() {
    let fixture = Fixture::start(Store::Sqlite).await;
    let with_uid = "ports: [1, 2]\n      uid: \"{{resources.map.object.metadata.uid}}\"";
    let edited = catalog(&fixture.group, &fixture.home).replace("ports: [1, 2]", with_uid);
    fixture.broker.edit_catalog("catalog.yaml", &edited).await;
    fixture.apply("Note", "a", json!({"plan": "small"})).await;
    fixture.ready("Note", "a").await;
    let written = fixture.get("Secret", "a-note").await;

    // Drift repair makes it anew, with another UID.
    fixture.delete("ConfigMap", fixture.secret("a-note").await["slug"].as_str().unwrap()).await;
    let claim = eventually("the cause is told", || async {
        let (claim, cause) = fixture.reaches("Note", "a", "Ready", "Degraded").await;
        cause.contains("credentials that were handed out would change (uid)").then_some(claim).ok_or(cause)
    })
    .await;
    assert_eq!(claim["status"]["binding"]["name"], "a-note");
    fixture.reaches("Note", "a", "Synced", "Synced").await;
    assert_eq!(fixture.get("Secret", "a-note").await, written);

    let credentials = fixture.secret("a-note").await;
    fixture.delete("Secret", "a-note").await;
    eventually("it is put back", || async { fixture.secret("a-note").await == credentials }).await;
    fixture.finish().await;
}

#[tokio::test]
async fn a_rollout_does_not_bring_back_an_update_that_failed() {
    let fixture = Fixture::start(Store::Sqlite).await;
    fixture.apply("Note", "a", json!({"plan": "small"})).await;
    fixture.ready("Note", "a").await;
    fixture.apply("Note", "a", json!({"plan": "small", "parameters": {"label": "not a label"}})).await;
    let cause = fixture.reaches("Note", "a", "Synced", "Refused").await.1;

    let edited = catalog(&fixture.group, &fixture.home).replace("size: s}", "size: xs}");
    fixture.broker.edit_catalog("catalog.yaml", &edited).await;
    fixture.broker.cli(["rollout", "note", "--yes"]).await.ok();
    assert_eq!(fixture.contents("a").await["size"], "xs");
    // A pass decides on an update before it puts the Secret back.
    fixture.delete("Secret", "a-note").await;
    eventually("it is put back", || async { !fixture.get("Secret", "a-note").await.is_null() }).await;
    assert_eq!(fixture.instances(&[]).await[0]["lastOperation"]["state"], "succeeded");
    assert_eq!(fixture.reaches("Note", "a", "Synced", "Refused").await.1, cause);
    fixture.finish().await;
}
