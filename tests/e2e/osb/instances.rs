//! The rules for instances.

use reqwest::Method;
use serde_json::json;
use sutler_tests::{Store, wait::eventually};

use super::{assert_has, drawer, hasty, patient, shapes::checked, vault};

on_both_stores!(
    work_that_ends_in_time_is_answered_at_once,
    an_unfinished_instance_repeats_conflicts_and_can_be_deleted,
    a_failed_update_leaves_the_instance_as_it_was,
    parents_are_checked_read_and_protected,
    quotas_count_orders_and_plan_changes,
);

async fn work_that_ends_in_time_is_answered_at_once(store: Store) {
    let broker = patient(store).flag("--public-url=https://broker.example/").start().await;
    let db = vault(&broker, "a/b");
    let given = json!({"color": "blue", "weight": 2, "notes": {"a": 1, "b": 2}});
    let created = checked(db.provision_request(given.clone())).await.expect(201);
    assert_eq!(created.body["dashboard_url"], "https://broker.example/portal/instances/default/a%2Fb");
    assert_eq!(checked(db.provision_request(given.clone())).await.expect(200).body, created.body);
    checked(db.provision_request(json!({}))).await.expect(409);
    checked(db.clone().owned_by("org", "elsewhere").provision_request(given)).await.expect(409);

    let change = json!({"parameters": {"weight": null, "notes": {"a": null, "c": 3}}});
    checked(db.update_request(change)).await.expect(200);
    assert_eq!(db.fetch().await.body["parameters"], json!({"color": "blue", "notes": {"b": 2, "c": 3}}));
    checked(db.update_request(json!({"plan_id": "large"}))).await.expect(200);
    for (change, status, cause) in [
        (json!({"plan_id": "small"}), 422, "cannot change to small"),
        (json!({"plan_id": "drawer-small"}), 400, "has no plan"),
        (json!({"parameters": {"region": "south"}}), 400, "region"),
        (json!({"parameters": {"weight": 0}}), 400, "weight"),
        (json!({"maintenance_info": {"version": "0.9.0"}}), 422, "MaintenanceInfoConflict"),
    ] {
        assert_has(checked(db.update_request(change)).await.expect(status).text, cause);
    }

    let credentials = db.bind("app", json!({})).await.credentials();
    let refused = checked(db.update_request(json!({"parameters": {"realm": "other"}}))).await.expect(422);
    assert_has(refused.description(), "credentials");
    assert_eq!(refused.body["instance_usable"], true);
    assert_eq!(db.fetch_binding("app").await.body["credentials"], credentials);

    let endpoints = broker.osb().get("/custom/service_instances/a%2Fb/endpoint").await.expect(200).body;
    let rule = |ports| json!({"destination": "vault.example", "ports": ports, "protocol": "tcp"});
    assert_eq!(endpoints, json!([rule("8200"), rule("9000-9010")]));

    checked(db.deprovision_request()).await.expect(200);
    checked(db.deprovision_request()).await.expect(410);
    checked(db.update_request(json!({}))).await.expect(404);
    checked(db.unbind_request("app")).await.expect(410);
    vault(&broker, "never").poll(None).await.expect(404);

    let monument = broker.osb().instance("monument", "monument", "monument-small");
    let own = monument.start_provision(json!({})).await.expect(201).body;
    assert_has(own["dashboard_url"].as_str().unwrap(), "https://monuments.example/si");
}

async fn an_unfinished_instance_repeats_conflicts_and_can_be_deleted(store: Store) {
    let broker = hasty(store).start().await;
    let (db, stuck) = (vault(&broker, "db"), json!({"ready": false}));
    let first = checked(db.provision_request(stuck.clone())).await.expect(202);
    let waiting = eventually("the poll names what it waits for", || async {
        Some(db.poll(first.operation()).await).filter(|reply| reply.description().contains("admin"))
    });
    assert_eq!(waiting.await.body["state"], "in progress");
    assert_eq!(checked(db.provision_request(stuck)).await.expect(202).body, first.body);
    checked(db.provision_request(json!({}))).await.expect(409);
    db.fetch().await.expect(404);
    assert_eq!(checked(db.update_request(json!({}))).await.expect(422).body["error"], "ConcurrencyError");
    let bind = db.start_bind("app", json!({})).await.expect(202);

    // Nobody polls this delete.
    db.start_deprovision().await;
    eventually("the instance is gone", || async { db.poll(None).await.status == 410 }).await;
    db.follow(first).await.failed();
    db.follow_bind("app", bind).await.failed();

    db.provision(json!({})).await.succeeded();
    db.fetch_binding("app").await.expect(404);
    let change = json!({"parameters": {"ready": false}});
    let update = checked(db.update_request(change.clone())).await.expect(202);
    assert_eq!(checked(db.update_request(change)).await.expect(202).body, update.body);
    let fetch = db.osb.request(Method::GET, &db.path());
    for request in [fetch, db.update_request(json!({"plan_id": "large"})), db.deprovision_request()] {
        assert_eq!(checked(request).await.expect(422).body["error"], "ConcurrencyError");
    }
}

async fn a_failed_update_leaves_the_instance_as_it_was(store: Store) {
    let broker = patient(store).start().await;
    let db = vault(&broker, "db");
    db.provision(json!({"color": "blue"})).await.succeeded();
    let credentials = db.bind("app", json!({})).await.credentials();
    let before = db.fetch().await.body;
    let doomed = json!({"plan_id": "large", "parameters": {"spare": 4}});
    let outcome = db.update(doomed.clone()).await;
    assert_eq!(outcome.first.status, 202, "{outcome:?}");
    assert_eq!([&outcome.last.body["instance_usable"], &outcome.last.body["update_repeatable"]], [true, true]);
    assert_has(outcome.failed(), "spare: length must be");
    assert_eq!(db.fetch().await.body, before);
    assert_eq!(db.fetch_binding("app").await.body["credentials"], credentials);
    assert_eq!(db.bind("other", json!({})).await.credentials()["admin"], credentials["admin"]);
    db.start_provision(json!({"color": "blue"})).await.expect(200);
    db.update(json!({"parameters": {"spare": 16}})).await.succeeded();

    let other = vault(&broker, "other");
    other.provision(json!({})).await.succeeded();
    other.update(doomed).await.failed();
    other.deprovision().await.succeeded();

    // An update also mends an order that failed.
    other.provision(json!({"spare": 4})).await.failed();
    other.update(json!({"parameters": {"spare": null}})).await.succeeded();
    other.bind("app", json!({})).await.succeeded();
}

async fn parents_are_checked_read_and_protected(store: Store) {
    let broker = patient(store).start().await;
    let inside = |parent: &str| json!({"parent_reference": parent});
    let (parent, commons, child) = (vault(&broker, "parent"), vault(&broker, "commons"), drawer(&broker, "child"));
    let stranger = drawer(&broker, "secret-name").owned_by("other", "space");
    parent.provision(json!({})).await.succeeded();
    commons.provision(json!({})).await.succeeded();

    assert_has(child.provision(json!({})).await.refused(400), "parent_reference");
    let unknown = stranger.provision(inside("nothing")).await.refused(400);
    assert_eq!(stranger.provision(inside("parent")).await.refused(400), unknown.replace("nothing", "parent"));
    stranger.provision(inside("commons")).await.succeeded();
    child.provision(inside("parent")).await.succeeded();
    drawer(&broker, "grandchild").provision(inside("child")).await.refused(400);
    child.update(json!({"parameters": inside("commons")})).await.refused(400);
    let admin = parent.bind("app", json!({})).await.credentials()["admin"].take();
    assert_eq!(child.bind("app", json!({})).await.credentials()["admin"], admin);

    let refusal = checked(parent.deprovision_request()).await.expect(422);
    assert_eq!(refusal.body["error"], "InUseError");
    assert!(refusal.description().ends_with(": child"), "{refusal:?}");
    assert!(commons.deprovision().await.refused(422).ends_with(": 1 of other tenants"));
    child.deprovision().await.succeeded();
    parent.deprovision().await.succeeded();
}

async fn quotas_count_orders_and_plan_changes(store: Store) {
    let broker = patient(store).start().await;
    let order = |id, plan, space| broker.osb().instance(id, "vault", plan).owned_by("thrifty", space);
    let (big, little) = (order("big", "large", "a"), order("little", "small", "a"));
    big.provision(json!({})).await.succeeded();
    little.provision(json!({})).await.succeeded();
    assert_has(little.update(json!({"plan_id": "large"})).await.refused(422), "for each space");
    order("second", "large", "a").provision(json!({})).await.refused(400);
    order("second", "large", "b").provision(json!({})).await.succeeded();
    let fourth = order("fourth", "small", "c");
    assert_has(fourth.provision(json!({})).await.refused(400), "quota of 3");
    fourth.start_deprovision().await.expect(410);
    big.start_provision(json!({})).await.expect(200);
    let barred = order("barred", "large", "a").owned_by("barred", "a").provision(json!({})).await;
    assert_has(barred.refused(400), "allows this organization or team no instances of vault, plan large");

    big.deprovision().await.succeeded();
    little.update(json!({"plan_id": "large", "parameters": {"spare": 4}})).await.failed();
    order("fourth", "large", "a").provision(json!({})).await.succeeded();
}

#[tokio::test]
async fn a_platform_that_cannot_poll_is_refused_before_any_effect() {
    let broker = patient(Store::Sqlite).start().await;
    let db = vault(&broker, "db");
    let path = format!("{}?service_id=vault&plan_id=small", db.path());
    let send = |method| checked(db.osb.request(method, &path).json(&db.provision_body(json!({"color": "blue"}))));
    assert_eq!(send(Method::PUT).await.expect(422).body["error"], "AsyncRequired");
    send(Method::DELETE).await.expect(410);
    db.start_provision(json!({})).await.expect(201);
    for method in [Method::PATCH, Method::DELETE] {
        assert_eq!(send(method).await.expect(422).body["error"], "AsyncRequired");
    }
    assert_eq!(db.fetch().await.expect(200).body["parameters"], json!({}));
}

#[tokio::test]
async fn an_operation_fails_at_its_deadline_and_says_what_it_waited_for() {
    let broker = hasty(Store::Sqlite).flag("--operation-timeout=300ms").start().await;
    let db = vault(&broker, "db");
    eventually("the order fails while it waits", || async {
        db.deprovision().await;
        db.provision(json!({"ready": false})).await.failed().contains("admin")
    })
    .await;
}

#[tokio::test]
async fn a_request_that_is_waiting_is_answered_when_the_broker_stops() {
    let mut broker = patient(Store::Sqlite).start().await;
    let db = vault(&broker, "db");
    let stop = async {
        eventually("the order is stored", || async { db.poll(None).await.status == 200 }).await;
        broker.terminate().await
    };
    let (first, status) = tokio::join!(db.start_provision(json!({"ready": false})), stop);
    assert!(status.success());
    broker.restart().await;
    assert_eq!(db.poll(first.expect(202).operation()).await.body["state"], "in progress");
}
