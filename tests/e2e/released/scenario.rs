//! What must hold on every fixture. Each instance is named for the state that the release left it in.

use serde_json::{Value, json};
use sutler_tests::{Broker, broker::Instance, wait::eventually};

use super::fixture::{Fixture, get};

/// Nothing holds these up, so they move on as soon as a broker starts.
const MOVING: [&str; 3] = ["overdue", "deleting", "delete-refused"];
/// These move on once the gate opens.
const GATED: [&str; 8] = ["degraded", "creating", "updating", "rolling-back", "parent", "child", "fleet-2", "fleet-3"];

fn app(broker: &Broker, id: &str) -> Instance {
    broker.osb().instance(id, "app", "small")
}

async fn view(broker: &Broker, id: &str) -> Value {
    get(broker, &format!("/api/v1/instances/{id}")).await.expect(200).body
}

async fn list(broker: &Broker) -> Vec<Value> {
    get(broker, "/api/v1/instances").await.expect(200).body["instances"].as_array().unwrap().clone()
}

async fn until_ready(broker: &Broker, id: &str) -> Value {
    eventually(&format!("{id} is ready"), || async {
        let view = view(broker, id).await;
        if view["standing"] == "ready" { Ok(view) } else { Err(view) }
    })
    .await
}

/// Polls with the token that the release gave out. Gives the state, or `gone`.
async fn end_of(broker: &Broker, path: &str, view: &Value) -> String {
    let path = format!("/v2/service_instances/{path}");
    eventually(&format!("the operation on {path} ends"), || async {
        let reply = broker.osb().poll(&path, view["lastOperation"]["operation"].as_str()).await;
        match (reply.status, reply.body["state"].as_str()) {
            (410, _) => Ok("gone".to_owned()),
            (200, Some(state @ ("succeeded" | "failed"))) => Ok(state.to_owned()),
            _ => Err(reply.text),
        }
    })
    .await
}

pub async fn all_is_as_the_release_left_it(fixture: &Fixture, broker: &Broker) {
    fixture.assert_same_answers(broker, |_, instance| !MOVING.contains(&instance)).await;
    for view in list(broker).await {
        assert!(fixture.instances().contains(&view["id"].as_str().unwrap()), "{view}");
    }
}

pub async fn a_handed_over_instance_stays_retired(broker: &Broker) {
    assert_eq!(broker.cli(["resume", "handed-over"]).await.code, Some(1));
    app(broker, "handed-over").bind("second", json!({})).await.refused(422);
}

/// The gate is opened by a restart, so the broker also reads back what it has written so far.
pub async fn operations_in_flight_end(fixture: &Fixture, broker: &mut Broker) {
    let then = |id: &str| &fixture.explanation(id)["instance"];
    assert_eq!(end_of(broker, "overdue", then("overdue")).await, "failed");
    assert_eq!(end_of(broker, "deleting", then("deleting")).await, "gone");

    assert!(broker.terminate().await.success());
    broker.settings.variables.insert("HELD".into(), "nobody".into());
    broker.restart().await;
    for (id, end, plan) in
        [("creating", "succeeded", "small"), ("updating", "succeeded", "large"), ("rolling-back", "failed", "small")]
    {
        assert_eq!(end_of(broker, id, then(id)).await, end, "{id}");
        assert_eq!(until_ready(broker, id).await["plan"], plan, "{id}");
    }
    let bindings = fixture.explanation("parent")["bindings"].as_array().unwrap();
    let binding = bindings.iter().map(|entry| &entry["binding"]).find(|view| view["id"] == "binding").unwrap();
    assert_eq!(end_of(broker, "parent/service_bindings/binding", binding).await, "succeeded");
    until_ready(broker, "degraded").await;

    let rollout = eventually("the rollout ends", || async {
        let rollout = get(broker, "/api/v1/rollouts").await.body[0].take();
        if rollout["state"] == "running" { Err(rollout) } else { Ok(rollout) }
    })
    .await;
    assert_eq!(rollout["number"], 2);
    assert_eq!(end_of(broker, "fleet-2", then("fleet-2")).await, "succeeded");
    if fixture.is_imported() {
        broker.cli(["rollout", "fleet", "--yes"]).await.ok();
    } else {
        assert_eq!([&rollout["state"], &rollout["moved"]], [&json!("succeeded"), &json!(3)]);
    }
    for id in ["fleet-1", "fleet-2", "fleet-3"] {
        assert_eq!(view(broker, id).await["revision"], fixture.explanation(id)["catalogRevision"]);
    }

    let is_unchanged = |path: &str, instance: &str| match instance {
        "" => path.contains("/audit") || path.contains("/quotas"),
        _ if MOVING.contains(&instance) => false,
        _ => path.ends_with("/service_bindings/first") || !GATED.contains(&instance),
    };
    fixture.assert_same_answers(broker, is_unchanged).await;
}

pub async fn new_requests_work(fixture: &Fixture, broker: &Broker) {
    let third = app(broker, "capped-3").owned_by("capped", "space");
    assert!(third.provision(json!({})).await.refused(400).contains("quota"));
    app(broker, "capped-1").deprovision().await.succeeded();
    third.provision(json!({})).await.succeeded();

    assert!(!app(broker, "parent").deprovision().await.is_success, "it has a child");
    assert!(!app(broker, "refused").update(json!({"parameters": {"data": false}})).await.is_success, "it holds data");
    app(broker, "paused").update(json!({"plan_id": "large"})).await.refused(422);
    broker.cli(["resume", "paused"]).await.ok();
    broker.cli(["repair", "lost", "--yes"]).await.ok();

    for id in ["parent", "paused", "lost", "adopted", "rolling-back"] {
        until_ready(broker, id).await;
        let (instance, first) = (app(broker, id), fixture.credentials(id));
        instance.update(json!({"plan_id": "large"})).await.succeeded();
        assert_eq!(instance.fetch_binding("first").await.expect(200).body["credentials"], *first, "{id}");

        let instance = Instance { plan: "large".into(), ..instance };
        let second = instance.bind("second", json!({})).await.credentials();
        assert_eq!([&second["admin"], &second["token"]], [&first["admin"], &first["token"]], "{id}");
        assert_ne!(second["password"], first["password"]);
        instance.unbind("first").await.succeeded();
        instance.fetch_binding("first").await.expect(404);
    }
    let child = broker.osb().instance("child", "child", "small");
    assert_eq!(child.bind("second", json!({})).await.credentials(), *fixture.credentials("child"));
}

/// But for the instance that was handed over.
pub async fn everything_can_be_deleted(broker: &Broker) {
    broker.cli(["delete", "native", "--yes"]).await.ok();
    broker.osb().instance("child", "child", "small").deprovision().await.succeeded();
    let views = list(broker).await.into_iter().filter(|view| view["id"] != "handed-over");
    let deletes = views.map(|view| async move {
        let [id, service, plan] = ["id", "service", "plan"].map(|field| view[field].as_str().unwrap());
        broker.osb().instance(id, service, plan).deprovision().await.succeeded();
    });
    futures::future::join_all(deletes).await;
    assert!(list(broker).await.iter().all(|view| view["id"] == "handed-over"));
}
