//! Deleted instances: what is kept, for whom and how long, and how it comes back.

use redis::AsyncTypedCommands;
use sutler_tests::sql::{Session, SqlServer};

use super::{cache::*, portal::Portal, *};

async fn local() -> Broker {
    Broker::on(Store::Sqlite).catalog("examples/local").flag("--allow-processes").start().await
}

/// Each instance has a folder, which a binding names.
fn folders(name: &str, mut fields: Value, more: Value) -> String {
    let mut composition = json!({
        "resources": {"worker": {"process": {"command": ["sleep", "600"]}}},
        "binding": {"credentials": {"dir": "{{resources.worker.dir}}"}},
    });
    json_patch::merge(&mut composition, &more);
    fields["keepDeleted"] = fields.get("keepDeleted").cloned().unwrap_or("1h".into());
    service(name, fields, composition)
}

async fn folder_of(instance: &Instance) -> std::path::PathBuf {
    instance.bind("app", json!({})).await.credentials()["dir"].as_str().unwrap().into()
}

async fn deleted(broker: &Broker) -> Vec<String> {
    let list = run(broker, "list --deleted -o json").await.json();
    let mut ids: Vec<_> =
        list.as_array().unwrap().iter().map(|it| it["deleted"]["formerId"].as_str().unwrap().to_owned()).collect();
    ids.sort();
    ids
}

#[tokio::test]
async fn a_platforms_user_gets_the_data_back_and_no_old_login_does() {
    let mut broker = local().await;
    let osb = broker.osb();
    let old = osb.instance("old", "redis", "redis-small");
    old.provision(json!({"eviction": "allkeys-lru"})).await.succeeded();
    let revoked = old.bind("app", json!({})).await.credentials();
    write(&revoked, "precious").await;
    old.deprovision().await.succeeded();
    old.fetch().await.expect(404);
    old.start_deprovision().await.expect(410);
    crate::local::assert_refused(&revoked).await;
    assert_has(&run(&broker, "list").await.ok(), &["No instances"]);
    broker.restart().await;

    let (osb, restore) = (broker.osb(), json!({"restore_from": "old"}));
    for (organization, space) in [("theirs", "space"), ("org", "theirs")] {
        let stranger = osb.instance("stolen", "redis", "redis-small").owned_by(organization, space);
        let refusal = stranger.provision(restore.clone()).await.refused(400);
        assert_eq!(refusal, "restore_from: there is no deleted instance 'old'");
    }
    assert_has(&error_of(&broker, "undelete old").await, &["belongs to the platform"]);
    let new = osb.instance("new", "redis", "redis-large");
    assert_has(&new.provision(json!({"restore_from": "odl"})).await.refused(400), &["there is old.deleted-"]);
    new.provision(restore.clone()).await.succeeded();
    new.start_provision(restore.clone()).await.expect(200);
    new.start_provision(json!({})).await.expect(409);
    let fetched = new.fetch().await.expect(200).body;
    assert_eq!(fetched["plan_id"], "redis-large");
    assert_eq!(fetched["parameters"], json!({"eviction": "allkeys-lru", "restore_from": "old"}));
    assert_eq!(read(&new.bind("app", json!({})).await.credentials()).await.as_deref(), Some("precious"));
    crate::local::assert_refused(&revoked).await;
    osb.instance("twin", "redis", "redis-small").provision(restore).await.refused(400);
    assert_has(&new.update(json!({"parameters": {"restore_from": "x"}})).await.refused(400), &["when ordering"]);
}

#[tokio::test]
async fn a_delete_frees_id_name_and_quota_which_an_undelete_needs_again() {
    let quota = document("Environment", "site", &json!({"quotas": [{"per": "team", "limit": 2}]}));
    let broker = serving(&(folders("app", json!({}), json!({})) + &quota)).start().await;
    run(&broker, "create app small shop --id first").await.ok();
    let slug = view(&broker, "first").await["slug"].take();
    assert_has(&run(&broker, "delete shop").await.ok(), &["kept for up to 1 hour"]);
    assert_has(&error_of(&broker, "delete shop").await, &["there is no instance"]);

    run(&broker, "create app small other --id first").await.ok();
    assert_has(&error_of(&broker, "undelete shop").await, &["the id 'first' is in use", "restore_from"]);
    run(&broker, "delete other --purge").await.ok();
    run(&broker, "create app small shop").await.ok();
    assert_has(&error_of(&broker, "undelete shop").await, &["named 'shop' already"]);
    run(&broker, "create app small filler").await.ok();
    assert_has(&error_of(&broker, "undelete shop --name old-shop").await, &["quota"]);
    run(&broker, "delete shop").await.ok();
    assert_has(&error_of(&broker, "undelete shop").await, &["several deleted instances", "first.deleted-"]);
    assert_has(&run(&broker, "undelete first --name old-shop").await.ok(), &["Brought back old-shop", "the id first"]);
    assert_eq!(view(&broker, "old-shop").await["slug"], slug);
    assert_has(&run(&broker, "audit first").await.ok(), &["undelete", "delete --purge"]);
}

#[tokio::test]
async fn the_time_comes_from_the_served_catalog_and_a_parameter_shortens_it() {
    let broker = serving(&folders("app", json!({"keepDeleted": null}), json!({}))).start().await;
    let mut all = Vec::new();
    for id in ["brief", "none", "whole"] {
        let instance = order(&broker, "app", id, json!({})).await;
        all.push((folder_of(&instance).await, instance));
    }
    let keep = |time: Value| json!({"parameters": {"keep_deleted": time}});
    all[0].1.update(keep("1s".into())).await.refused(400);
    broker.edit_catalog(CATALOG, &folders("app", json!({}), json!({}))).await;
    for (time, cause) in [(json!("2h"), "at most 1h"), (json!(0), "in quotes"), (json!("soon"), "such as")] {
        assert_has(&all[0].1.update(keep(time)).await.refused(400), &["keep_deleted", cause]);
    }
    all[0].1.update(keep("1s".into())).await.succeeded();
    all[1].1.update(keep("0s".into())).await.succeeded();
    for (_, instance) in &all {
        instance.deprovision().await.succeeded();
    }
    assert!(!all[1].0.exists());
    eventually("only one is kept", || async { deleted(&broker).await == ["whole"] && !all[0].0.exists() }).await;
    assert!(all[2].0.exists());
    assert_has(&error_of(&broker, "delete whole --purge").await, &["give its own id: whole.deleted-"]);
    broker.purge_deleted("whole").await;
    assert!(!all[2].0.exists());
}

#[tokio::test]
async fn what_never_became_ready_goes_at_once_and_a_loop_pushes_out_only_its_own() {
    let fields = json!({"keepDeleted": "1h", "parameters": {"properties": {"fails": {"default": false}}}});
    let key = json!({"when": "{{params.fails}}", "process": {"command": ["false"]}});
    let composition = json!({"resources": {"key": {"password": {}}, "broken": key}});
    let broker = serving(&service("app", fields, composition)).start().await;
    let precious = order(&broker, "app", "precious", json!({})).await;
    let neighbour = broker.osb().instance("neighbour", "app", "small").owned_by("org", "another");
    neighbour.provision(json!({})).await.succeeded();
    neighbour.deprovision().await.succeeded();
    let failed = broker.osb().instance("failed", "app", "small");
    failed.provision(json!({"fails": true})).await.failed();
    failed.deprovision().await.succeeded();
    assert_eq!(deleted(&broker).await, ["neighbour"]);

    // It lives for longer than any one round of the loop, by lasting for the whole of the first.
    for round in 0..24 {
        order(&broker, "app", &format!("loop-{round}"), json!({})).await.deprovision().await.succeeded();
        if round == 11 {
            precious.deprovision().await.succeeded();
        }
    }
    let left = eventually("ten of the tenant's are left", || async {
        Some(deleted(&broker).await).filter(|left| left.len() == 11)
    });
    assert!(left.await.ends_with(&["neighbour".into(), "precious".into()]));
}

#[tokio::test]
async fn a_parent_stays_as_long_as_its_deleted_children_and_comes_back_first() {
    let parent = folders("server", json!({"keepDeleted": null}), json!({}));
    let child = folders("db", json!({"parent": {"service": "server"}}), json!({}));
    let broker = serving(&(parent + &child)).start().await;
    run(&broker, "create server small --id server").await.ok();
    run(&broker, r#"create db small --id db -c {"parent_reference":"server"}"#).await.ok();
    for _ in 0..2 {
        run(&broker, "delete db").await.ok();
        assert_has(&error_of(&broker, "delete server --purge").await, &["db.deleted-"]);
        run(&broker, "delete server").await.ok();
        assert_eq!(deleted(&broker).await, ["db", "server"]);
        assert_has(&error_of(&broker, "undelete db").await, &["'server' is deleted too"]);
        run(&broker, "undelete server").await.ok();
        run(&broker, "undelete db").await.ok();
        assert_has(&error_of(&broker, "delete server").await, &["delete them first: db"]);
    }
    for line in
        ["delete db", "delete server", r#"create server small --id new -c {"restore_from":"server"}"#, "delete new"]
    {
        run(&broker, line).await.ok();
    }
    assert_has(&run(&broker, "marketplace server").await.ok(), &["restore_from"]);
    broker.purge_deleted("db").await;
    until_prints(&broker, "list --deleted", "No instances").await;
}

#[tokio::test]
async fn a_restore_that_would_destroy_data_fails_and_loses_nothing() {
    let by_id = json!({"forEach": {"in": ["{{instance.id}}"]}, "process": {"command": ["sleep", "600"]}});
    let broker = serving(&folders("app", json!({}), json!({"resources": {"named": by_id}}))).start().await;
    let old = order(&broker, "app", "old", json!({})).await;
    let folder = folder_of(&old).await;
    old.deprovision().await.succeeded();

    let (new, restore) = (broker.osb().instance("new", "app", "small"), json!({"restore_from": "old"}));
    assert_has(&new.provision(restore.clone()).await.failed(), &["named[old] would be deleted", "nothing was changed"]);
    assert_has(&new.provision(restore.clone()).await.failed(), &["named"]);
    new.fetch().await.expect(404);
    assert_has(&new.bind("app", json!({})).await.refused(400), &["could not be created", "named"]);
    // As a platform does with an order that has failed.
    new.deprovision().await.succeeded();
    old.provision(restore).await.succeeded();
    assert_eq!(folder_of(&old).await, folder);
}

#[tokio::test]
async fn what_is_kept_comes_back_after_the_setting_is_gone_and_a_retry_takes_the_served_revision() {
    let cache = Cache::new();
    let keeping = cache.catalog(1).replace(r#""composition":"#, r#""keepDeleted":"1h","composition":"#);
    let mut broker = serving(&keeping).start().await;
    let old = cache.order(&broker, "old").await;
    write(&old.bind("app", json!({})).await.credentials(), "precious").await;
    old.deprovision().await.succeeded();
    broker.edit_catalog(CATALOG, &cache.catalog(2)).await;
    broker.restart().await;

    cache.let_fail("new", 1);
    cache.let_start("new", 2);
    let new = broker.osb().instance("new", "cache", "small");
    assert_has(&new.provision(json!({"restore_from": "old"})).await.failed(), &["the disk is full"]);
    run(&broker, "retry new").await.ok();
    assert_eq!(read(&new.bind("app", json!({})).await.credentials()).await.as_deref(), Some("precious"));
}

#[tokio::test]
async fn a_partly_lost_instance_revokes_its_logins_and_comes_back_with_a_repair() {
    let sql = SqlServer::postgres().await;
    let user = json!({"name": "{{item.slug}}", "password": "the-apps-password", "database": "{{resources.db.name}}"});
    let more = json!({
        "resources": {
            "db": {"postgres": {"server": sql.spec(), "database": {"name": "app"}}},
            "users": {
                "forEach": {"in": "{{bindings}}", "key": "{{item.slug}}"},
                "disposable": true,
                "postgres": {"server": sql.spec(), "user": user},
            },
        },
        "binding": {"credentials": {"user": "{{binding.slug}}"}},
    });
    let broker = serving(&folders("app", json!({}), more)).flag("--resync=200ms").start().await;
    let old = order(&broker, "app", "old", json!({})).await;
    let uri = |credentials: &Value| sql.uri(credentials["user"].as_str().unwrap(), "the-apps-password", "app");
    let revoked = old.bind("app", json!({})).await.credentials();
    Session::open(&uri(&revoked)).await.run("CREATE TABLE t (i INT); INSERT INTO t VALUES (7)").await;
    let unbound = old.bind("other", json!({})).await.credentials();
    lose_data(&revoked);
    until_state(&broker, "old", "lost").await;
    old.unbind("other").await.succeeded();
    assert!(Session::try_open(&uri(&unbound)).await.is_err());
    old.deprovision().await.succeeded();
    assert!(Session::try_open(&uri(&revoked)).await.is_err());

    let new = broker.osb().instance("new", "app", "small");
    assert_has(&new.provision(json!({"restore_from": "old"})).await.failed(), &["sutler repair"]);
    run(&broker, "repair new").await.ok();
    let credentials = new.bind("app", json!({})).await.credentials();
    assert_eq!(Session::open(&uri(&credentials)).await.run("SELECT i FROM t").await, ["7"]);
}

#[tokio::test]
async fn inside_a_compose_an_unbind_waits_for_its_own_resources_and_a_repair_lets_a_delete_go_on() {
    let sleeper = json!({"command": ["sleep", "600"]});
    let each = json!({"forEach": {"in": "{{bindings}}", "key": "{{item.slug}}"}, "process": sleeper});
    let inner = json!({"resources": {"other": {"process": sleeper}, "each": each}, "outputs": {"dir": "{{resources.other.dir}}"}});
    let more = json!({
        "resources": {"inner": {"compose": {"composition": "inner"}}},
        "binding": {"credentials": {"dir": "{{resources.inner.outputs.dir}}"}},
    });
    let catalog = folders("app", json!({}), more) + &document("Composition", "inner", &inner);
    let broker = serving(&catalog).flag("--resync=200ms").start().await;
    let instance = order(&broker, "app", "it", json!({})).await;
    let credentials = instance.bind("app", json!({})).await.credentials();
    assert_has(&instance.deprovision().await.failed(), &["sutler repair --allow inner/each"]);
    lose_data(&credentials);
    run(&broker, "repair it --allow inner/each").await.ok();
    eventually("it is deleted", || async { deleted(&broker).await == ["it"] }).await;
    let id = run(&broker, "list --deleted -o json").await.json()[0]["id"].take();
    let left = run(&broker, &format!("explain {} -o json", id.as_str().unwrap())).await.json()["resources"].to_string();
    assert!(left.contains("inner/other") && !left.contains("inner/each"), "{left}");
}

#[tokio::test]
async fn a_process_that_dies_wakes_the_record_that_has_it_now() {
    let broker = local().await;
    for line in
        ["create redis small --id old", "delete old", r#"create redis small --id new -c {"restore_from":"old"}"#]
    {
        run(&broker, line).await.ok();
    }
    let credentials = run(&broker, "bind new -o json").await.json()["credentials"].take();
    let info: String =
        redis::cmd("INFO").arg("server").query_async(&mut connect(&credentials).await.unwrap()).await.unwrap();
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
    connect(&credentials).await.unwrap().set("key", "value").await.unwrap();
    std::fs::remove_dir_all(std::path::Path::new(&field("config_file:")).parent().unwrap()).unwrap();
    assert!(std::process::Command::new("kill").args(["-KILL", &field("process_id:")]).status().unwrap().success());
    until_state(&broker, "new", "lost").await;
}

#[tokio::test]
async fn an_export_has_deleted_instances_and_an_import_never_doubles_their_resources() {
    let catalog = service("app", json!({"keepDeleted": "1h"}), json!({"resources": {"key": {"password": {}}}}));
    let [here, there] = [serving(&catalog).start().await, serving(&catalog).start().await];
    let passphrase = here.dir().join("passphrase");
    std::fs::write(&passphrase, "a passphrase of some length").unwrap();
    let file = |name: &str| format!("{} --passphrase-file {}", here.dir().join(name).display(), passphrase.display());
    run(&here, "create app small --id it").await.ok();
    run(&here, &format!("export {}", file("live"))).await.ok();
    run(&here, "delete it").await.ok();
    run(&here, &format!("export {}", file("deleted"))).await.ok();
    let refused = run(&here, &format!("import {} --reclaim", file("live"))).await;
    assert_has(&(refused.stdout + &refused.stderr), &["its resources belong to 'it.deleted-"]);

    run(&there, &format!("import {}", file("deleted"))).await.ok();
    assert_eq!(deleted(&there).await, ["it"]);
    run(&there, "resume --all").await.ok();
    assert_has(&run(&there, "list --deleted").await.ok(), &["kept until it is purged"]);
    run(&there, "undelete it").await.ok();
}

#[tokio::test]
async fn the_portal_says_what_is_kept_and_undeletes_and_purges() {
    let broker = local().await;
    let portal = Portal::log_in(&broker).await;
    run(&broker, "create redis small --id it").await.ok();
    assert_has(&portal.page("/instances/sutler/it/delete").await, &["kept for up to 3 days"]);
    for last in ["undelete", "delete"] {
        portal.delete("/instances/sutler/it", &[("name", "it")]).await.expect(303);
        let id = until_prints(&broker, "list --deleted -o json", "it.deleted-").await;
        let page =
            format!("/instances/sutler/{}", serde_json::from_str::<Value>(&id).unwrap()[0]["id"].as_str().unwrap());
        assert_has(&portal.page("/instances?state=deleted").await, &[&page]);
        assert_has(&portal.page(&page).await, &[">Undelete<", "Its data is kept until"]);
        assert_has(&portal.page(&format!("{page}/delete")).await, &["cannot be undone"]);
        if last == "undelete" {
            portal.submit(&format!("{page}/undelete"), &[]).await.expect(303);
            until_state(&broker, "it", "ready").await;
        } else {
            portal.delete(&page, &[("name", "it"), ("purge", "true")]).await.expect(303);
        }
    }
    until_prints(&broker, "list --deleted", "No instances").await;
}
