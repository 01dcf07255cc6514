//! Catalogs in a real registry on loopback.

use std::{fs, path::Path};

use serde_json::json;
use sutler_tests::{Broker, Proxy, Registry, Store, broker::sutler, repo_root, wait::eventually};

fn catalog(description: &str) -> String {
    let plans = json!([{"name": "only", "description": "The only one"}]);
    let document =
        |kind, spec| json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": "key"}, "spec": spec});
    let service = document("Service", json!({"description": description, "composition": "key", "plans": plans}));
    format!("{service}\n---\n{}", document("Composition", json!({"resources": {"key": {"password": {}}}})))
}

async fn push(dir: &Path, reference: &str) -> String {
    sutler(["package", "push", dir.to_str().unwrap(), reference]).await.ok().trim().to_owned()
}

async fn description(broker: &Broker) -> String {
    broker.osb().catalog().await["services"][0]["description"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_shipped_catalog_makes_the_round_trip() {
    let (registry, scratch) = (Registry::start(false), tempfile::tempdir().unwrap());
    let (name, pulled) = (format!("oci://{}/team/services", registry.address), scratch.path().join("pulled"));
    let digest = push(&repo_root().join("services"), &format!("{name}:1")).await;
    let pinned = format!("{name}@{digest}");
    assert_eq!(sutler(["package", "pull", &pinned, pulled.to_str().unwrap()]).await.ok().trim(), digest);
    let script = "redis/chart/scripts/keeper.sh";
    assert_eq!(fs::read(pulled.join(script)).unwrap(), fs::read(repo_root().join("services").join(script)).unwrap());
    assert_eq!(push(&pulled, &format!("{name}:2")).await, digest);
    let packaged = Broker::on(Store::Sqlite).env("SUTLER_CATALOG", &pinned).start().await;
    let plain = Broker::on(Store::Sqlite).catalog("services").start().await;
    assert_eq!(packaged.osb().catalog().await, plain.osb().catalog().await);
}

#[tokio::test]
async fn a_digest_stays_a_tag_is_followed_and_both_ride_out_an_outage() {
    let (registry, dir) = (Registry::start(false), tempfile::tempdir().unwrap());
    let proxy = Proxy::to(registry.address.parse().unwrap());
    let publish = async |description: &str| {
        fs::write(dir.path().join("catalog.yaml"), catalog(description)).unwrap();
        push(dir.path(), &format!("oci://{}/catalog:stable", registry.address)).await
    };
    let serve = |suffix: String| {
        let reference = format!("oci://127.0.0.1:{}/catalog{suffix}", proxy.port);
        Broker::on(Store::Sqlite).env("SUTLER_CATALOG", reference).env("SUTLER_CATALOG_INTERVAL", "100ms")
    };
    let mut pinned = serve(format!("@{}", publish("first").await)).start().await;
    let mut following = serve(":stable".into()).start().await;
    publish("second").await;
    eventually("the tag is followed", || async { description(&following).await == "second" }).await;
    assert_eq!(description(&pinned).await, "first");

    proxy.cut_off();
    eventually("the outage is noticed", || async { following.metric("sutler_catalog_stale").await == 1.0 }).await;
    for (broker, expected) in [(&mut pinned, "first"), (&mut following, "second")] {
        broker.restart().await;
        broker.get("/readyz").await.expect(200);
        assert_eq!(description(broker).await, expected);
        broker.osb().instance("ordered-meanwhile", "key", "only").provision(json!({})).await.succeeded();
    }
    assert!(serve(":stable".into()).refusal().await.contains("the registry cannot be reached"));

    publish("third").await;
    proxy.reconnect();
    eventually("it catches up", || async { description(&following).await == "third" }).await;
    eventually("all is well again", || async { following.metric("sutler_catalog_stale").await == 0.0 }).await;
}
