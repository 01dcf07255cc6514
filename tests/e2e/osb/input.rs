//! Odd ids, bad requests and the stated limits.

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::{
    Store,
    broker::{PASSWORD, Reply, USERNAME},
};

use super::{assert_has, patient, shapes::checked, vault};

on_both_stores!(ids_are_any_text);

async fn ids_are_any_text(store: Store) {
    let broker = patient(store).start().await;
    let long = "x".repeat(1024);
    let ids = [
        "a/b",
        "a%2Fb",
        "a b",
        "a+b",
        "A.b",
        "a.b",
        "...",
        "größe-日本-🦀",
        "a\nb\0",
        "{{x}}",
        "?#&",
        "last_operation",
        &long,
    ];
    let lifecycles = ids.map(|id| {
        let instance = vault(&broker, id);
        async move {
            instance.start_provision(json!({"realm": id})).await.expect(201);
            assert_eq!(instance.start_bind(id, json!({})).await.expect(201).body["credentials"]["realm"], id);
            instance
        }
    });
    for instance in join_all(lifecycles).await {
        assert_eq!(instance.poll(None).await.body["state"], "succeeded");
        instance.start_unbind(&instance.id).await.expect(200);
        instance.start_deprovision().await.expect(200);
    }
    let too_long = vault(&broker, &format!("{long}x"));
    assert_has(too_long.provision(json!({})).await.refused(400), "1024 bytes");
    too_long.start_deprovision().await.expect(410);
    broker.osb().get("/v2/service_instances/%FF").await.expect(400);
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause_and_leave_nothing() {
    let broker = patient(Store::Sqlite).start().await;
    let (osb, db) = (broker.osb(), vault(&broker, "db"));
    let put = || osb.request(Method::PUT, "/v2/service_instances/db?accepts_incomplete=true");
    let with = |key: &str, value: Value| {
        let mut body = db.provision_body(json!({}));
        body[key] = value;
        body.to_string()
    };
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({"notes": inner}));
    for (body, status, cause) in [
        (String::new(), 400, "JSON object"),
        ("[]".into(), 400, "JSON object"),
        ("{".into(), 400, "not valid"),
        (with("service_id", Value::Null), 400, "service_id is required"),
        (with("plan_id", json!("")), 400, "plan_id is required"),
        (with("space_guid", Value::Null), 400, "space_guid is required"),
        (with("service_id", json!("nothing")), 400, "no service"),
        (with("plan_id", json!("nothing")), 400, "no plan"),
        (with("parameters", json!("pin-0451")), 400, "expected a map"),
        (with("parameters", json!({"pin": ["pin-0451"]})), 400, "pin"),
        (with("parameters", json!({"format": "fancy"})), 400, "format"),
        (with("parameters", nested(33)), 400, "32 levels"),
        (with("context", nested(120)), 400, "32 levels"),
        (format!(r#"{{"parameters": {{"a": {}"#, "[".repeat(100_000)), 400, "recursion limit"),
        (with("parameters", json!({"realm": "x".repeat(300_000)})), 400, "256 KiB"),
        (with("maintenance_info", json!({"version": "2.0.0"})), 422, "MaintenanceInfoConflict"),
    ] {
        let reply = checked(put().body(body)).await.expect(status);
        assert_has(&reply.text, cause);
        assert!(!reply.text.contains("pin-0451"));
    }
    assert_has(Reply::of(put().body(" ".repeat(1024 * 1024 + 1))).await.expect(413).description(), "1024 KiB");
    checked(db.provision_request(json!({})).header("X-Broker-API-Originating-Identity", "cloudfoundry !"))
        .await
        .expect(400);
    checked(osb.request(Method::PUT, "/v2/service_instances/db?accepts_incomplete=maybe").body(with("a", json!(1))))
        .await
        .expect(400);
    checked(osb.request(Method::DELETE, "/v2/service_instances/db?accepts_incomplete=true")).await.expect(400);
    assert_has(Reply::of(osb.request(Method::POST, &db.path())).await.expect(405).description(), "method");
    assert_has(osb.get("/v2/nothing").await.expect(404).description(), "endpoint");
    db.start_deprovision().await.expect(410);

    // A byte-order mark, unknown fields, no content type, the owner in the context, and the deepest nesting.
    let body = json!({
        "service_id": "vault", "plan_id": "small", "vendor_extension": [1], "parameters": nested(32),
        "context": {"platform": "other", "organization_guid": "org", "space_guid": "space"},
    });
    checked(put().body(format!("\u{feff}{body}\r\n"))).await.expect(201);
    db.start_provision(nested(32)).await.expect(200);
}

#[tokio::test]
async fn versions_other_than_two_are_refused() {
    let broker = patient(Store::Sqlite).start().await;
    let request = || broker.osb().bare(Method::GET, "/v2/catalog").basic_auth(USERNAME, Some(PASSWORD));
    assert_has(checked(request()).await.expect(412).description(), "2.17");
    for (version, status) in [("2.11", 200), ("2.18", 200), ("1.0", 412), ("3.0", 412), ("2", 412), ("2.x", 412)] {
        checked(request().header("X-Broker-API-Version", version)).await.expect(status);
    }
}

#[tokio::test]
async fn the_rate_limit_spares_what_is_answered_from_memory() {
    let broker = super::hasty(Store::Sqlite).flag("--rate-limit=1").start().await;
    let db = vault(&broker, "db");
    let first = db.start_provision(json!({"ready": false})).await.expect(202);
    let replies = join_all((0..100).map(|_| db.fetch())).await;
    let refused = replies.iter().find(|reply| reply.status == 429).expect("a refusal");
    assert_eq!(refused.headers["retry-after"], "1");
    for _ in 0..20 {
        db.poll(first.operation()).await.expect(200);
        broker.osb().catalog().await;
    }
}

#[tokio::test]
async fn request_metrics_have_bounded_labels() {
    let broker = patient(Store::Sqlite).start().await;
    vault(&broker, "tenant-text").provision(json!({})).await.succeeded();
    broker.get("/tenant-text").await.expect(404);
    broker.get("/v2/tenant-text").await.expect(404);
    Reply::of(broker.osb().bare(Method::from_bytes(b"tenant-text").unwrap(), "/healthz")).await;
    let provisions =
        r#"sutler_http_requests_total{method="PUT",route="/v2/service_instances/{instance}",status="201"}"#;
    assert_eq!(broker.metric(provisions).await, 1.0);
    assert_eq!(broker.metric("sutler_instances{").await, 1.0);
    assert!(!broker.get("/metrics").await.text.contains("tenant-text"));
    assert_eq!(broker.get("/healthz").await.expect(200).body, json!({"status": "ok"}));
}
