//! What a parent's changes and troubles do to its children.

use super::{cache::*, *};

/// A `database` hands out the host of its `server`.
pub fn family(host: &str) -> String {
    let resources = json!({"key": {"password": {}}});
    let binding = json!({"credentials": {"host": "{{parent.outputs.host}}"}});
    service("server", json!({}), json!({"resources": resources, "outputs": {"host": host}}))
        + &service(
            "database",
            json!({"parent": {"service": "server"}}),
            json!({"resources": resources, "binding": binding}),
        )
}

#[tokio::test]
async fn a_parents_rollout_changes_its_childrens_credentials_only_if_allowed() {
    let broker = serving(&family("old.example")).start().await;
    order(&broker, "server", "parent", json!({})).await;
    let child = order(&broker, "database", "child", json!({"parent_reference": "parent"})).await;
    let before = child.bind("app", json!({})).await.credentials();

    broker.edit_catalog(CATALOG, &family("new.example")).await;
    for format in ["text", "markdown"] {
        let preview = run(&broker, &format!("preview -o {format}")).await;
        assert_eq!(preview.code, Some(3), "{preview:?}");
        assert_has(&preview.stdout, &["--allow credentials", "credentials that were handed out would change (host)"]);
    }
    assert_has(&error_of(&broker, "rollout server").await, &["nothing was changed"]);
    assert_eq!(credentials_of(&child, "app").await, before);

    run(&broker, "rollout server --allow credentials").await.ok();
    let after = json!({"host": "new.example"});
    eventually("the child's binding follows", || async { credentials_of(&child, "app").await == after }).await;
}

#[tokio::test]
async fn a_child_is_degraded_while_its_parent_is_down() {
    let cache = Cache::new();
    let keyspace =
        service("keyspace", json!({"parent": {"service": "cache"}}), json!({"resources": {"key": {"password": {}}}}));
    let broker = serving(&(cache.catalog(1) + &keyspace)).start().await;
    let credentials = cache.order(&broker, "parent").await.bind("app", json!({})).await.credentials();
    order(&broker, "keyspace", "child", json!({"parent_reference": "parent"})).await;

    cache.let_fail("parent", 1);
    redis::cmd("SHUTDOWN").exec_async(&mut connect(&credentials).await.unwrap()).await.unwrap_err();
    let degraded = until_state(&broker, "child", "degraded").await;
    assert_has(degraded["message"].as_str().unwrap(), &["its parent 'parent' is degraded"]);
    cache.let_start("parent", 1);
    assert_eq!(until_state(&broker, "child", "ready").await["message"], "");
}
