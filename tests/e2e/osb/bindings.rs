//! The rules for bindings.

use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::{Store, broker::Instance};

use super::{assert_has, hasty, patient, shapes::checked, vault};

on_both_stores!(bindings_repeat_conflict_and_rotate, an_unfinished_binding_hands_out_nothing_and_can_be_deleted);

/// Without `accepts_incomplete`.
async fn put(instance: &Instance, id: &str, body: Value) -> sutler_tests::broker::Reply {
    checked(instance.osb.request(Method::PUT, &instance.binding_path(id)).json(&body)).await
}

fn with(key: &str, value: Value) -> Value {
    let mut body = json!({"service_id": "vault", "plan_id": "small"});
    body[key] = value;
    body
}

async fn bindings_repeat_conflict_and_rotate(store: Store) {
    let broker = patient(store).start().await;
    let db = vault(&broker, "db");
    checked(db.bind_request("old", json!({}))).await.expect(404);
    db.provision(json!({})).await.succeeded();
    let given = json!({"role": "writer", "pin": "pin-0451"});
    let old = put(&db, "old", with("parameters", given.clone())).await.expect(201);
    assert_eq!(old.headers["cache-control"], "no-store");
    assert_eq!(old.body["endpoints"], json!([{"host": "vault.example", "ports": ["8200", "9000-9010"]}]));
    assert_eq!(checked(db.bind_request("old", given.clone())).await.expect(200).body, old.body);
    assert_eq!(db.fetch_binding("old").await.body["parameters"], json!({"role": "writer"}));
    let mut of_an_app = with("parameters", given);
    of_an_app["app_guid"] = "app".into();
    put(&db, "old", of_an_app).await.expect(409);
    put(&db, "old", with("parameters", json!({}))).await.expect(409);
    for (key, value, cause) in [
        ("parameters", json!({"role": "owner"}), "role"),
        ("service_id", json!("drawer"), "is of service vault"),
        ("plan_id", json!("tiny"), "has no plan"),
        ("plan_id", Value::Null, "plan_id is required"),
        ("predecessor_binding_id", json!("nothing"), "not a live binding"),
    ] {
        assert_has(put(&db, "new", with(key, value)).await.expect(400).description(), cause);
    }

    let rotation = json!({"predecessor_binding_id": "old"});
    let new = put(&db, "new", rotation.clone()).await.expect(201).body;
    assert_eq!(new["credentials"]["role"], "writer");
    assert_ne!(new["credentials"]["key"], old.body["credentials"]["key"]);
    assert_eq!(db.fetch_binding("old").await.body["credentials"], old.body["credentials"]);
    let unbind = format!("{}?service_id=vault&plan_id=small", db.binding_path("old"));
    checked(db.osb.request(Method::DELETE, &unbind)).await.expect(200);
    checked(db.osb.request(Method::DELETE, &unbind)).await.expect(410);
    db.fetch_binding("old").await.expect(404);
    assert_eq!(put(&db, "new", rotation).await.expect(200).body, new);

    // A failure is an error only where it cannot be polled for.
    assert_has(put(&db, "bad", with("parameters", json!({"length": 4}))).await.expect(500).description(), "length");
    db.start_unbind("bad").await.expect(200);
    assert_has(db.bind("bad", json!({"length": 4})).await.failed(), "key: length must be");
    db.fetch_binding("bad").await.expect(404);
}

async fn an_unfinished_binding_hands_out_nothing_and_can_be_deleted(store: Store) {
    let broker = hasty(store).flag("--bind-wait=100ms").start().await;
    let (db, stuck) = (vault(&broker, "db"), json!({"ready": false}));
    db.provision(json!({})).await.succeeded();
    let first = checked(db.bind_request("app", stuck.clone())).await.expect(202);
    assert_eq!(checked(db.bind_request("app", stuck.clone())).await.expect(202).body, first.body);
    checked(db.bind_request("app", json!({}))).await.expect(409);
    db.fetch_binding("app").await.expect(404);
    db.unbind("app").await.succeeded();
    db.follow_bind("app", first).await.failed();

    assert_has(put(&db, "slow", with("parameters", stuck)).await.expect(503).description(), "did not finish in time");
    db.unbind("slow").await.succeeded();

    db.start_update(json!({"parameters": {"ready": false}})).await.expect(202);
    assert_eq!(put(&db, "app", with("parameters", json!({}))).await.expect(422).body["error"], "ConcurrencyError");
}
