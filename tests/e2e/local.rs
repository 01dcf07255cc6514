//! `examples/local`, which needs no cluster.

use redis::AsyncTypedCommands;
use serde_json::json;
use sutler_tests::{Broker, Store, wait::eventually};

#[tokio::test]
async fn a_local_redis_is_ordered_used_kept_across_a_restart_and_deleted() {
    let mut broker = Broker::on(Store::Sqlite).catalog("examples/local").flag("--allow-processes").start().await;
    let instance = broker.osb().instance("cache", "redis", "redis-small");
    instance.provision(json!({"eviction": "allkeys-lru"})).await.succeeded();
    let credentials = instance.bind("app", json!({})).await.credentials();
    let client = redis::Client::open(credentials["uri"].as_str().unwrap()).unwrap();
    let connect = || client.get_multiplexed_async_connection();
    connect().await.unwrap().set("greeting", "hello").await.unwrap();

    instance.update(json!({"plan_id": "redis-large"})).await.succeeded();
    assert!(broker.terminate().await.success());
    broker.restart().await;
    let kept = eventually("Redis is back", || async { connect().await?.get("greeting").await }).await;
    assert_eq!(kept.as_deref(), Some("hello"));
    assert_eq!(instance.fetch_binding("app").await.expect(200).body["credentials"], credentials);

    instance.unbind("app").await.succeeded();
    instance.deprovision().await.succeeded();
    assert!(connect().await.is_err());
    instance.start_deprovision().await.expect(410);
    assert!(!broker.log().contains(credentials["password"].as_str().unwrap()));
}
