//! What a parent's changes and troubles do to its children.

use sutler_tests::sql::SqlServer;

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

#[tokio::test]
async fn a_child_is_degraded_but_takes_requests_while_its_parents_update_hangs() {
    let cache = Cache::new();
    let composition = json!({"resources": {"key": {"password": {}}}, "binding": {"credentials": {"db": 1}}});
    let keyspace = service("keyspace", json!({"parent": {"service": "cache"}}), composition);
    let broker = serving(&(cache.catalog(1) + &keyspace)).start().await;
    let parent = cache.order(&broker, "parent").await;
    let child = order(&broker, "keyspace", "child", json!({"parent_reference": "parent"})).await;

    parent.start_update(json!({"parameters": {"version": 2}})).await.expect(202);
    until_state(&broker, "child", "degraded").await;
    assert_eq!(child.bind("app", json!({})).await.credentials(), json!({"db": 1}));
    cache.let_start("parent", 2);
    until_state(&broker, "child", "ready").await;
}

#[tokio::test]
async fn a_disposable_server_stays_while_a_childs_database_may_be_on_it() {
    let sql = SqlServer::postgres().await;
    let idle = json!({"command": ["sleep", "600"]});
    let server = json!({"when": "{{params.runs}}", "disposable": true, "after": ["helper"], "process": idle});
    let parameters = json!({"parameters": {"properties": {"runs": {"type": "boolean", "default": true}}}});
    let database = json!({"postgres": {"server": sql.spec(), "database": {"name": "child"}}});
    let catalog = service("server", parameters, json!({"resources": {"helper": {"process": idle}, "server": server}}))
        + &service("database", json!({"parent": {"service": "server"}}), json!({"resources": {"db": database}}));
    let broker = serving(&catalog).start().await;
    let parent = order(&broker, "server", "parent", json!({})).await;
    order(&broker, "database", "child", json!({"parent_reference": "parent"})).await;
    let refusal = parent.update(json!({"parameters": {"runs": false}})).await.refused(422);
    assert_has(&refusal, &["server would be deleted, and it would take child/db along"]);
}

/// A `cache` that names a server by its version, and a `keyspace` whose file is on the server that its parent names.
fn moving_family(cache: &Cache) -> String {
    let outputs = r#""outputs":{"server":"v{{params.version}}"},"resources""#;
    let key = json!({"forEach": {"in": ["{{parent.outputs.server}}"], "key": "{{item}}"}, "password": {}});
    cache.catalog(1).replace(r#""resources""#, outputs)
        + &service("keyspace", json!({"parent": {"service": "cache"}}), json!({"resources": {"key": key}}))
}

#[tokio::test]
async fn a_child_that_comes_during_its_parents_update_is_protected_from_it() {
    let cache = Cache::new();
    let broker = serving(&moving_family(&cache)).start().await;
    let parent = cache.order(&broker, "parent").await;
    parent.start_update(json!({"parameters": {"version": 2}})).await.expect(202);
    until_prints(&broker, "explain parent", "waiting for it to listen").await;
    order(&broker, "keyspace", "child", json!({"parent_reference": "parent"})).await;
    cache.let_start("parent", 2);
    assert_has(&until_prints(&broker, "explain parent", "rolled back").await, &["--allow child/key"]);
    until_state(&broker, "child", "ready").await;
}

#[tokio::test]
async fn a_new_child_waits_for_an_update_that_may_destroy() {
    let cache = Cache::new();
    let broker = serving(&moving_family(&cache)).start().await;
    cache.order(&broker, "parent").await;
    broker.edit_catalog(CATALOG, &moving_family(&cache).replace(r#""default":1"#, r#""default":2"#)).await;
    run(&broker, "rollout cache --allow server --no-wait").await.ok();
    until_prints(&broker, "explain parent", "waiting for it to listen").await;
    let child = broker.osb().instance("child", "keyspace", "small");
    let accepted = child.start_provision(json!({"parent_reference": "parent"})).await.expect(202);
    until_prints(&broker, "explain child", "waiting for its parent").await;
    cache.let_start("parent", 2);
    child.follow(accepted).await.succeeded();
    assert_has(&run(&broker, "explain child").await.ok(), &["key[v2]"]);
}
