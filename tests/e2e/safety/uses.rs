//! An instance that uses others.

use sutler_tests::sql::{SqlServer, installed};

use super::{export::transfer, *};

#[tokio::test]
async fn the_example_logs_in_to_its_database_and_cache_until_it_is_deleted() {
    let sql = SqlServer::postgres().await;
    let site = document(
        "Environment",
        "default",
        &json!({"values": {"postgres": {"port": sql.port, "user": SqlServer::ADMIN}}}),
    );
    let path = format!("{}:{}", installed("postgresql-17", ""), std::env::var("PATH").unwrap());
    let broker =
        Broker::on(Store::Sqlite).catalog("examples/app").side_file("site.yaml", &site).flag("--environment=site.yaml");
    let broker =
        broker.flag("--allow-processes").env("POSTGRES_PASSWORD", SqlServer::PASSWORD).env("PATH", path).start().await;
    for line in ["create database small data", "create cache small fast", "create cache small theirs --team others"] {
        run(&broker, line).await.ok();
    }
    let foreign = error_of(&broker, r#"create app small web -c {"database":"data","cache":"theirs"}"#).await;
    assert_has(&foreign, &["cache: you have no cache instance 'theirs'"]);
    run(&broker, r#"create app small web -c {"database":"data","cache":"fast"}"#).await.ok();
    until_prints(&broker, "logs web", "start number 1").await;
    assert_has(&run(&broker, "explain web").await.ok(), &["fast, data", "uses.database"]);

    let binding = run(&broker, "bindings data -o json").await.json()[0]["id"].as_str().unwrap().to_owned();
    assert_has(
        &error_of(&broker, "delete data").await,
        &["other instances use this one; change or delete them first: web"],
    );
    assert_has(&error_of(&broker, &format!("unbind data {binding}")).await, &["'web' uses this binding"]);
    assert_has(&error_of(&broker, "update data --team others").await, &["uses or is used by"]);
    assert_has(&run(&broker, "update data --name renamed --dry-run").await.stdout, &["Used by: web"]);
    run(&broker, "update data --name renamed").await.ok();

    run(&broker, r#"update web -c {"cache":null}"#).await.ok();
    until_prints(&broker, "logs web", "start number 2").await;
    run(&broker, "delete fast").await.ok();
    let logins = async || sql.admin().await.run("select count(*)::text from pg_roles where rolname like 'sb%'").await;
    assert_eq!(logins().await, ["1"]);
    run(&broker, "delete web").await.ok();
    assert_eq!(logins().await, ["0"]);
    run(&broker, "delete renamed").await.ok();
}

#[tokio::test]
async fn a_cycle_is_refused_and_an_undelete_binds_anew() {
    let fields = json!({"keepDeleted": "1h", "uses": {"next": {"service": "link", "optional": true}}});
    let binding =
        json!({"resources": {"key": {"password": {}}}, "credentials": {"own": "{{binding.resources.key.value}}"}});
    let env = json!({"KEY": "{{default uses.next.credentials.own \"none\"}}"});
    let process = json!({"command": ["sh", "-c", "echo key $KEY; exec sleep 600"], "env": env});
    let broker =
        serving(&service("link", fields, json!({"resources": {"main": {"process": process}}, "binding": binding})))
            .start()
            .await;
    run(&broker, "create link small a").await.ok();
    run(&broker, r#"create link small b -c {"next":"a"}"#).await.ok();
    run(&broker, r#"create link small c -c {"next":"b"}"#).await.ok();
    for other in ["a", "c"] {
        assert_has(&error_of(&broker, &format!(r#"update a -c {{"next":"{other}"}}"#)).await, &["would be a cycle"]);
    }
    assert_has(&run(&broker, "logs c").await.ok(), &["key (secret)"]);

    let bindings = async || run(&broker, "bindings b -o json").await.json().as_array().unwrap().len();
    run(&broker, "delete c").await.ok();
    assert_eq!(bindings().await, 0);
    run(&broker, "delete b").await.ok();
    run(&broker, "update a --name b").await.ok();
    assert_has(&error_of(&broker, "undelete c").await, &["the instance that it used", "is gone"]);
    run(&broker, "update b --name a").await.ok();
    run(&broker, "undelete b").await.ok();
    run(&broker, "undelete c").await.ok();
    assert_eq!(bindings().await, 1);
    run(&broker, "delete c --abandon").await.ok();
    run(&broker, "delete b").await.ok();
}

#[tokio::test]
async fn nothing_of_an_instance_is_kept_inside_one_that_it_uses() {
    let binding =
        json!({"resources": {"key": {"password": {}}}, "credentials": {"own": "{{binding.resources.key.value}}"}});
    let (fields, login) = (json!({"uses": {"db": {"service": "db"}}}), json!({"login": "{{uses.db.credentials.own}}"}));
    let backup = json!({"env": {"LOGIN": "{{let.login}}"}, "dump": ["env"], "load": ["cat"]});
    let user = json!({"redis": {"server": {"host": "127.0.0.1", "port": 1, "password": "{{let.login}}"}, "passwords": ["some-password"]}});
    let folder = tempfile::tempdir().unwrap();
    let site = json!({"secrets": {"b": {"env": {"RESTIC_PASSWORD": "PHRASE"}}}, "backups": {"repository": folder.path(), "secret": "b"}});
    let catalog = service("db", json!({}), json!({"binding": binding}))
        + &service("dumps", fields.clone(), json!({"let": login, "backup": backup}))
        + &service(
            "hashes",
            fields.clone(),
            json!({"outputs": {"hash": "{{sha256 uses.db.credentials.own}}"}, "backup": {"dump": ["echo"], "load": ["cat"], "env": {"LOGIN": "{{outputs.hash}}"}}}),
        )
        + &service("inside", fields, json!({"let": login, "resources": {"user": user}}))
        + &document("Environment", "default", &site);
    let broker = serving(&catalog).env("PHRASE", "a long enough passphrase").start().await;
    run(&broker, "create db small data").await.ok();
    for service in ["dumps", "hashes"] {
        run(&broker, &format!(r#"create {service} small {service} -c {{"db":"data"}}"#)).await.ok();
        assert_has(
            &error_of(&broker, &format!("backup {service}")).await,
            &["logs in to an instance that this one uses"],
        );
    }
    assert_has(&error_of(&broker, r#"create inside small two -c {"db":"data"}"#).await, &["that takes a `parent`"]);
}

#[tokio::test]
async fn a_preview_tells_that_using_another_instance_changes_the_credentials() {
    let key = json!({"resources": {"key": {"password": {}}}, "credentials": {"own": "{{binding.resources.key.value}}", "user": "app"}});
    let passed_on =
        |key: &str| json!({"binding": {"credentials": {"passed": format!("{{{{uses.db.credentials.{key}}}}}")}}});
    let fields = json!({"uses": {"db": {"service": "db"}}});
    let catalog = service("db", json!({}), json!({"binding": key}))
        + &service("secret", fields.clone(), passed_on("own"))
        + &service("plain", fields, passed_on("user"));
    let broker = serving(&catalog).start().await;
    for line in ["create db small a", "create db small b"] {
        run(&broker, line).await.ok();
    }
    for service in ["secret", "plain"] {
        run(&broker, &format!(r#"create {service} small {service} -c {{"db":"a"}}"#)).await.ok();
        run(&broker, &format!("bind {service} app")).await.ok();
    }
    assert_has(&run(&broker, r#"update secret -c {"db":"b"} --dry-run"#).await.stdout, &["credentials", "/passed"]);
    assert_has(&error_of(&broker, r#"update secret -c {"db":"b"}"#).await, &["credentials", "nothing was changed"]);
    run(&broker, r#"update secret -c {"db":"b"} --allow credentials"#).await.ok();
    assert_has(&run(&broker, r#"update plain -c {"db":"b"} --dry-run"#).await.stdout, &["/passed", "known later"]);
    run(&broker, r#"update plain -c {"db":"b"}"#).await.ok();
}

#[tokio::test]
async fn an_import_finds_the_bindings_of_instances_that_use_others() {
    let fields = json!({"uses": {"next": {"service": "link", "optional": true}}});
    let catalog = service("link", fields, json!({"binding": {"credentials": {"a": "b"}}}));
    let (old, new) = tokio::join!(serving(&catalog).start(), serving(&catalog).start());
    run(&old, "create link small 0").await.ok();
    for number in 1..6 {
        run(&old, &format!(r#"create link small {number} -c {{"next":"{}"}}"#, number - 1)).await.ok();
    }
    assert_has(&run(&old, "audit 0").await.ok(), &["(binding for 1)"]);
    let file = old.dir().join("export");
    transfer(&old, "export", &file, &[]).await;
    let report = transfer(&new, "import", &file, &["-o=json"]).await;
    assert_eq!(report.matches(r#""differences": []"#).count(), 6, "{report}");
}
