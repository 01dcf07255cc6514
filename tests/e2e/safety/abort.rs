//! Aborting an order or update, and retrying an order.

use super::{cache::*, *};

#[tokio::test]
async fn an_aborted_update_leaves_data_and_credentials_as_before() {
    let cache = Cache::new();
    let broker = serving(&cache.catalog(1)).start().await;
    let instance = cache.order(&broker, "it").await;
    let credentials = instance.bind("app", json!({})).await.credentials();
    write(&credentials, "kept").await;
    assert_has(&error_of(&broker, "abort it").await, &["no order or update under way"]);

    let update = instance.start_update(json!({"parameters": {"version": 2}})).await.expect(202);
    eventually("the old server has stopped", || async { connect(&credentials).await.is_err() }).await;
    assert_has(&run(&broker, "abort it").await.ok(), &["aborted by", "the change was rolled back"]);

    assert_eq!(view(&broker, "it").await["standing"], "ready");
    assert_has(&instance.follow(update).await.failed(), &["aborted by"]);
    assert_eq!(instance.fetch().await.body["parameters"].get("version"), None);
    assert_eq!(credentials_of(&instance, "app").await, credentials);
    assert_eq!(read(&credentials).await.as_deref(), Some("kept"));
}

#[tokio::test]
async fn an_abort_whose_rollback_fails_says_so() {
    let cache = Cache::new();
    let broker = serving(&cache.catalog(1)).start().await;
    let instance = cache.order(&broker, "it").await;
    let credentials = instance.bind("app", json!({})).await.credentials();
    instance.start_update(json!({"parameters": {"version": 2}})).await.expect(202);
    eventually("the old server has stopped", || async { connect(&credentials).await.is_err() }).await;
    cache.let_fail("it", 1);
    assert_has(&error_of(&broker, "abort it").await, &["not ready", "the disk is full"]);
}

#[tokio::test]
async fn an_aborted_order_fails_and_is_retried_under_a_fixed_catalog() {
    let cache = Cache::new();
    let broker = serving(&cache.catalog(1)).start().await;
    run(&broker, "create cache small --id it --no-wait").await.ok();
    assert_has(&run(&broker, "abort it").await.ok(), &["aborted by"]);
    let failed = view(&broker, "it").await;
    assert_eq!(failed["standing"], "failed");

    cache.let_fail("it", 1);
    assert_has(&error_of(&broker, "retry it").await, &["the disk is full"]);
    cache.let_start("it", 2);
    broker.edit_catalog(CATALOG, &cache.catalog(2)).await;
    let ready = run(&broker, "retry it -o json").await.json();
    assert_eq!(ready["standing"], "ready");
    assert_ne!(ready["revision"], failed["revision"]);
    write(&run(&broker, "bind it -o json").await.json()["credentials"], "works").await;
    assert_has(&error_of(&broker, "retry it").await, &["has not failed"]);
}
