//! The stored audit trail.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sutler_store::Kind;
use sutler_tests::{
    Broker, Store,
    broker::{Reply, USERNAME},
    wait::eventually,
};

use super::{patient, vault};

/// Stops the broker, and reads its database.
async fn stored(broker: &mut Broker) -> Vec<Value> {
    assert!(broker.terminate().await.success());
    let store = sutler_store::Store::sqlite(&broker.dir().join("state.db"), None).await.unwrap();
    let records = store.list(Kind::Audit).await.unwrap();
    let batch = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["value"].as_array().unwrap().clone();
    records.iter().flat_map(|record| batch(&record.body)).collect()
}

#[tokio::test]
async fn changes_refusals_and_credential_reads_outlive_the_instance_until_their_time_is_up() {
    let mut broker = patient(Store::Sqlite).start().await;
    let db = vault(&broker, "db");
    db.provision(json!({"pin": "pin-0451"})).await.succeeded();
    db.update(json!({"parameters": {"region": "south"}})).await.refused(400);
    let user = format!("kubernetes {}", BASE64_STANDARD.encode(r#"{"username": "deployer", "groups": []}"#));
    let bind = db.bind_request("app", json!({})).header("X-Broker-API-Originating-Identity", user);
    let bound = Reply::of(bind.header("X-Broker-API-Request-Identity", "request-1")).await.expect(201);
    db.deprovision().await.succeeded();

    let trail = stored(&mut broker).await;
    let find = |action: &str, outcome: &str| {
        let is_it =
            |entry: &&Value| entry["action"] == action && entry["outcome"].as_str().unwrap().starts_with(outcome);
        trail.iter().find(is_it).unwrap_or_else(|| panic!("no {action} {outcome} in {trail:#?}"))
    };
    for action in ["create", "bind", "delete"] {
        assert_eq!(find(action, "accepted")["who"], USERNAME);
        assert_eq!(find(action, "succeeded")["instance"], "db");
    }
    find("update", "refused: region");
    let read = find("read credentials", "succeeded");
    assert_eq!(
        [&read["onBehalfOf"], &read["requestId"], &read["binding"]],
        ["kubernetes:deployer", "request-1", "app"]
    );
    let text = json!(trail).to_string();
    assert!(!text.contains("pin-0451") && !text.contains(bound.body["credentials"]["key"].as_str().unwrap()));

    broker.settings.flags.push("--audit-retention=1ms".into());
    let broker = tokio::sync::Mutex::new(broker);
    eventually("old entries are removed", || async {
        let mut broker = broker.lock().await;
        broker.try_restart().await.is_ok() && stored(&mut broker).await.is_empty()
    })
    .await;
}
