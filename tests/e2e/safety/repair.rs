//! Lost data, changes that are held back, and trouble that outlasts a pause.

use sutler_tests::sql::{Session, SqlServer};

use super::{cache::*, portal::Portal, *};

#[tokio::test]
async fn a_paused_instance_stays_among_the_lost_or_failed_with_its_cause() {
    let cache = Cache::new();
    let broker = serving(&cache.catalog(1)).flag("--resync=200ms").start().await;
    let credentials = cache.order(&broker, "gone").await.bind("app", json!({})).await.credentials();
    write(&credentials, "gone").await;
    lose_data(&credentials);
    cache.let_fail("broken", 1);
    error_of(&broker, "create cache small --id broken").await;
    let portal = Portal::log_in(&broker).await;

    for (id, platform, trouble, cause) in
        [("gone", "default", "lost", "folder"), ("broken", "sutler", "failed", "the disk is full")]
    {
        until_state(&broker, id, trouble).await;
        run(&broker, &format!("pause {id}")).await.ok();
        for line in [format!("list --state {trouble}"), "list --state paused".into(), format!("explain {id}")] {
            assert_has(&run(&broker, &line).await.ok(), &[id, &format!("paused ({trouble})"), cause]);
        }
        for path in [format!("/instances?state={trouble}"), format!("/instances/{platform}/{id}")] {
            assert_has(
                &portal.page(&path).await,
                &[r#"data-state="paused""#, &format!(r#"data-state="{trouble}""#), cause],
            );
        }
    }

    run(&broker, "resume gone").await.ok();
    assert_eq!(run(&broker, "repair gone").await.ok(), "Repaired gone.\n");
    assert_eq!(view(&broker, "gone").await["standing"], "ready");
    assert_eq!(read(&credentials).await, None);
}

#[tokio::test]
async fn the_portal_repairs_a_binding_that_alone_is_lost() {
    const PAGE: &str = "/instances/default/it";
    let binding = json!({
        "resources": {"worker": {"process": {"command": ["sleep", "600"]}}},
        "credentials": {"dir": "{{binding.resources.worker.dir}}"},
    });
    let catalog = service("app", json!({}), json!({"resources": {"key": {"password": {}}}, "binding": binding}));
    let broker = serving(&catalog).flag("--resync=200ms").start().await;
    let credentials = order(&broker, "app", "it", json!({})).await.bind("web", json!({})).await.credentials();
    let portal = Portal::log_in(&broker).await;
    assert!(!portal.page(PAGE).await.contains(">Repair<"));

    lose_data(&credentials);
    until_prints(&broker, "bindings it", " lost ").await;
    assert_has(&portal.page(PAGE).await, &[">Repair<"]);
    assert_has(&portal.page(&format!("{PAGE}/repair")).await, &["Binding web"]);
    let once = super::portal::value_of(&portal.page(&format!("{PAGE}/repair")).await, "once").to_owned();
    portal.submit(&format!("{PAGE}/switch"), &[("switch", "repair"), ("once", &once)]).await.expect(303);
    until_prints(&broker, "bindings it", " ready ").await;
    assert!(std::fs::exists(credentials["dir"].as_str().unwrap()).unwrap());
}

#[tokio::test]
async fn a_repair_changes_credentials_only_if_allowed() {
    // Each new binding would change the credentials of those before it.
    let composition = json!({
        "resources": {"key": {"password": {}}},
        "outputs": {"members": "{{length bindings}}"},
        "binding": {"credentials": {"members": "{{outputs.members}}"}},
    });
    let broker = serving(&service("group", json!({}), composition)).flag("--resync=200ms").start().await;
    let instance = order(&broker, "group", "it", json!({})).await;
    let before = instance.bind("first", json!({})).await.credentials();
    instance.bind("second", json!({})).await.succeeded();
    until_prints(&broker, "bindings it", "sutler repair --allow credentials").await;
    assert_has(&error_of(&broker, "repair it").await, &["has lost nothing"]);
    let held_back = error_of(&broker, "repair it --allow key --timeout 1s").await;
    assert_has(&held_back, &["after 1s, binding first is degraded", "--allow credentials"]);
    assert_eq!(credentials_of(&instance, "first").await, before);

    assert_eq!(run(&broker, "repair it --allow credentials").await.ok(), "Repaired it.\n");
    assert_eq!(credentials_of(&instance, "first").await, json!({"members": 2}));
}

#[tokio::test]
async fn an_instance_is_deleted_although_its_logins_are_on_a_lost_server() {
    let mut broker = Broker::on(Store::Sqlite).catalog("examples/local").flag("--allow-processes").start().await;
    run(&broker, "create redis small --id it").await.ok();
    run(&broker, "bind it").await.ok();
    broker.terminate().await;
    for folder in std::fs::read_dir(broker.dir().join("state.db.processes")).unwrap() {
        let folder = folder.unwrap().path();
        if folder.is_dir() {
            std::fs::remove_dir_all(folder).unwrap();
        }
    }
    broker.restart().await;
    until_state(&broker, "it", "lost").await;
    run(&broker, "delete it --no-wait").await.ok();
    until_prints(&broker, "explain it", "a delete with --purge").await;
    run(&broker, "delete it --purge").await.ok();
    assert_has(&run(&broker, "list").await.ok(), &["No instances"]);
    until_prints(&broker, "audit", "it goes with server").await;
}

#[tokio::test]
async fn a_login_on_another_server_is_not_given_up_for_a_lost_one() {
    let (cache, sql) = (Cache::new(), SqlServer::postgres().await);
    let login = json!({"name": "app", "password": "the-apps-password", "database": "{{resources.db.name}}"});
    let user = json!({"user": {"postgres": {"server": "{{secrets.sql}}", "user": login}}});
    let mut catalog = cache.catalog(1).replace(r#""credentials""#, &format!(r#""resources":{user},"credentials""#));
    let database = json!({"onDelete": "keep", "postgres": {"server": sql.spec(), "database": {"name": "app"}}});
    catalog = catalog.replace(r#""admin":{"password""#, &format!(r#""db":{database},"admin":{{"password""#));
    let (folder, mut server) = (tempfile::TempDir::new().unwrap(), sql.spec());
    let password = std::mem::replace(&mut server["password"], "{{secrets.sql.password}}".into());
    catalog = catalog.replace(r#""{{secrets.sql}}""#, &server.to_string());
    catalog += &document("Environment", "test", &json!({"secrets": {"sql": {"file": folder.path()}}}));
    let set_password = |password: &str| std::fs::write(folder.path().join("password"), password).unwrap();
    set_password(password.as_str().unwrap());
    let broker = serving(&catalog).flag("--resync=200ms").start().await;
    let instance = cache.order(&broker, "it").await;
    let credentials = instance.bind("app", json!({})).await.credentials();
    write(&credentials, "data").await;
    lose_data(&credentials);
    until_state(&broker, "it", "lost").await;

    set_password("a-wrong-password");
    let (uri, deleting) = (sql.uri("app", "the-apps-password", "app"), instance.start_deprovision().await.expect(202));
    let is_held_up = || async { instance.poll(None).await.text.contains("revoking binding 'app' user") };
    eventually("the delete waits for the login", is_held_up).await;
    set_password(password.as_str().unwrap());
    instance.unbind("app").await.succeeded();
    instance.follow(deleting).await.succeeded();
    assert!(Session::try_open(&uri).await.is_err());
}

#[tokio::test]
async fn a_delete_that_has_given_up_a_login_gives_way_to_no_update() {
    let (sql, port, folder) = (SqlServer::postgres().await, sutler_tests::free_port(), tempfile::tempdir().unwrap());
    let settings = folder.path().join("redis.conf");
    std::fs::write(&settings, format!("bind 127.0.0.1\nport {port}\nrequirepass the-admins-password\n")).unwrap();
    let server = json!({"host": "127.0.0.1", "port": port, "password": "the-admins-password"});
    let composition = json!({
        "resources": {
            "server": {"process": {"command": ["redis-server", settings], "port": port}},
            "db": {"after": ["server"], "postgres": {"server": sql.spec(), "database": {"name": "app"}}},
        },
        "binding": {
            "resources": {"login": {"redis": {"server": server, "user": "app", "passwords": ["the-apps-password"]}}},
            "credentials": {"user": "app"},
        },
    });
    let mut broker = serving(&service("both", json!({"timeout": "20s"}), composition)).start().await;
    let instance = order(&broker, "both", "it", json!({})).await;
    instance.bind("app", json!({})).await.succeeded();
    broker.terminate().await;
    std::fs::write(&settings, "nonsense\n").unwrap();
    broker.restart().await;
    // It is degraded already while the server is starting, and no login is given up for that.
    until_prints(&broker, "explain it -o json", r#""state": "failed""#).await;

    sql.superuser("postgres").await.run(&format!("ALTER ROLE {} NOLOGIN", SqlServer::ADMIN)).await;
    instance.deprovision().await.failed();
    until_prints(&broker, "audit", "it goes with server").await;
    assert_has(&instance.update(json!({})).await.refused(422), &["busy with a request to delete"]);
}
