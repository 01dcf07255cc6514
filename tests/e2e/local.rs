//! `examples/local`, which needs no cluster.

use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use sutler_tests::{Broker, Store, connect_redis, wait::eventually};

pub async fn write(credentials: &Value) -> redis::RedisResult<()> {
    let address = credentials["uri"].as_str().unwrap();
    connect_redis(address).await?.set("key", "value").await
}

/// The server answers, and says no.
pub async fn assert_refused(credentials: &Value) {
    let error = write(credentials).await.unwrap_err();
    assert!(error.kind() == redis::ErrorKind::AuthenticationFailed || error.code() == Some("NOAUTH"), "{error}");
}

#[tokio::test]
async fn a_local_redis_is_ordered_used_kept_across_a_restart_and_deleted() {
    let mut broker = Broker::on(Store::Sqlite).catalog("examples/local").flag("--allow-processes").start().await;
    let instance = broker.osb().instance("cache", "redis", "redis-small");
    instance.provision(json!({"eviction": "allkeys-lru"})).await.succeeded();
    let credentials = instance.bind("app", json!({})).await.credentials();
    let address = credentials["uri"].as_str().unwrap();
    let connect = || connect_redis(address);
    connect().await.unwrap().set("greeting", "hello").await.unwrap();
    let revoked = instance.bind("revoked", json!({})).await.credentials();
    assert_ne!(revoked["password"], credentials["password"]);
    write(&revoked).await.unwrap();
    instance.unbind("revoked").await.succeeded();
    assert_refused(&revoked).await;

    instance.update(json!({"plan_id": "redis-large"})).await.succeeded();
    // The update restarted the server, which must know the user without Sutler's help.
    write(&credentials).await.unwrap();
    assert!(broker.terminate().await.success());
    broker.restart().await;
    let kept = eventually("Redis is back", || async { connect().await?.get("greeting").await }).await;
    assert_eq!(kept.as_deref(), Some("hello"));
    assert_eq!(instance.fetch_binding("app").await.expect(200).body["credentials"], credentials);
    assert_refused(&revoked).await;
    assert_refused(&json!({"uri": format!("redis://127.0.0.1:{}", credentials["port"])})).await;

    instance.deprovision().await.succeeded();
    assert_refused(&credentials).await;
    broker.purge_deleted("cache").await;
    assert!(connect().await.unwrap_err().is_connection_refusal());
    instance.start_deprovision().await.expect(410);
    assert!(!broker.log().contains(credentials["password"].as_str().unwrap()));
}
