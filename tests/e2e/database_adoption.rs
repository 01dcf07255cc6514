//! A database and its user, named as VSHN's broker names them, are taken over while in use.

use serde_json::json;
use sutler_tests::{
    Broker, Store,
    sql::{Session, SqlServer},
};

const DATABASE: &str = "6f1c0e52-8a41-4c55-9a0e-0c1d5a7b9e10";
const USER: &str = "2d9e7a10-55c1-4f0b-8c3e-7b1a9d4e6f22";

#[tokio::test]
async fn a_database_keeps_its_data_and_its_login() {
    let server = SqlServer::mariadb().await;
    let setup = format!(
        "CREATE DATABASE `{DATABASE}`; CREATE USER '{USER}' IDENTIFIED BY 'old-password'; GRANT ALL ON `{DATABASE}`.* TO '{USER}'"
    );
    server.admin().await.run(&setup).await;
    let uri = server.uri(USER, "old-password", DATABASE);
    let mut application = Session::open(&uri).await;
    application.run("CREATE TABLE t (word TEXT); INSERT INTO t VALUES ('kept')").await;

    let password = "{{binding.resources.password.value}}";
    let user = json!({"name": "{{binding.slug}}", "password": password, "database": "{{resources.database.name}}"});
    let composition = json!({
        "resources": {"database": {"mysql": {"server": server.spec(), "database": {"name": "{{instance.slug}}"}}}},
        "binding": {
            "resources": {"password": {"password": {}}, "user": {"mysql": {"server": server.spec(), "user": user}}},
            "credentials": {"username": "{{binding.resources.user.name}}", "password": password},
        },
    });
    let service =
        json!({"description": "A database", "composition": "db", "plans": [{"name": "one", "description": "One"}]});
    let document =
        |kind, spec| json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": "db"}, "spec": spec});
    let catalog = format!("{}\n---\n{}", document("Service", service), document("Composition", composition));
    let adoption = json!({
        "id": DATABASE, "slug": DATABASE, "platform": "default", "organization": "org", "service": "db", "plan": "one",
        "bindings": [{"id": USER, "slug": USER, "resources": {"password": {"value": "old-password"}}}],
    });
    let broker = Broker::on(Store::Sqlite).file("catalog.yaml", &catalog).side_file("db.json", &adoption.to_string());
    let broker = broker.start().await;
    let preview = broker.cli(["adopt", "db.json"]).await.ok();
    assert!(preview.contains(&format!("update binding/{USER}/user (mysql)")), "{preview}");
    broker.cli(["adopt", "db.json", "--yes"]).await.ok();

    let instance = broker.osb().instance(DATABASE, "db", "one");
    let credentials = instance.fetch_binding(USER).await.expect(200).body["credentials"].take();
    assert_eq!(credentials, json!({"username": USER, "password": "old-password"}));
    assert_eq!(application.run("SELECT word FROM t").await, ["kept"]);
    assert_eq!(Session::open(&uri).await.run("SELECT word FROM t").await, ["kept"]);
    instance.unbind(USER).await.succeeded();
    assert!(Session::try_open(&uri).await.is_err());
    instance.deprovision().await.succeeded();
    assert!(server.admin().await.run(&format!("SHOW DATABASES LIKE '{DATABASE}'")).await.is_empty());
}
