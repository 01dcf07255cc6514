use std::sync::Arc;

use serde_json::json;
use sutler_compositions::{host::Router, provider::State};
use sutler_tests::{provider::DirectRouter, sql::SqlServer, wait::eventually};
use tokio::time::Instant;

use super::{Bench, assert_says, shared};
use crate::sql::{Mysql, Sql};

#[tokio::test]
async fn mariadb() {
    let bench = Bench { kind: "mysql", server: SqlServer::mariadb().await };
    shared::check(&bench).await;
    what_a_user_defined_outlives_it(&bench).await;
    extra_rights_and_other_passwords_are_undone(&bench).await;
    a_user_may_recreate_its_database(&bench).await;
    a_database_is_adopted_with_its_data(&bench).await;
    a_check_that_is_due_looks_and_a_loss_is_remembered(&bench).await;
}

async fn what_a_user_defined_outlives_it(bench: &Bench) {
    let database = bench.database("app_db").await;
    let (first, mut session) = bench.user("first", "app_db").await;
    session
        .run(
            "CREATE TABLE t (i INT); CREATE TABLE copies (i INT); CREATE VIEW v AS SELECT i FROM copies;
             CREATE TRIGGER copy AFTER INSERT ON t FOR EACH ROW INSERT INTO copies VALUES (NEW.i);
             CREATE PROCEDURE put(n INT) INSERT INTO t VALUES (n);
             CREATE EVENT e ON SCHEDULE EVERY 1 SECOND DO UPDATE copies SET i = 8",
        )
        .await;
    assert_eq!(first.state().await, State::Current);
    first.destroy().await;
    first.destroy().await;
    assert!(session.try_run("SELECT 1").await.is_err() && bench.login("first", "app_db").await.is_err());

    let (second, mut session) = bench.user("second", "app_db").await;
    session.run("CALL put(7)").await;
    eventually("the event has run", || async {
        bench.login("second", "app_db").await.unwrap().run("SELECT i FROM v").await == ["8"]
    })
    .await;
    second.destroy().await;
    assert!(bench.has("user", "first").await && !bench.has("user", "second").await);
    database.destroy().await;
    assert!(!bench.has("user", "first").await);
}

async fn extra_rights_and_other_passwords_are_undone(bench: &Bench) {
    let user = bench.user_wish("greedy", "drift").made().await;
    let changes = [
        "GRANT SELECT ON mysql.* TO greedy",
        "GRANT SELECT ON *.* TO greedy",
        "REVOKE ALL ON drift.* FROM greedy",
        "ALTER USER greedy IDENTIFIED BY 'other'",
    ];
    for change in changes {
        bench.server.admin().await.run(change).await;
        assert!(matches!(user.state().await, State::Drifted(_)), "{change}");
        user.converge().await;
        let mut session = bench.login("greedy", "drift").await.unwrap();
        assert_says(&session.refusal("SELECT 1 FROM mysql.db").await, "denied");
    }
}

async fn a_user_may_recreate_its_database(bench: &Bench) {
    let database = bench.wish(json!({"database": {}})).made().await;
    let name = &database.request.name;
    let (_, mut session) = bench.user("resetter", name).await;
    session.run(&format!("DROP DATABASE `{name}`; CREATE DATABASE `{name}`")).await;
    assert!(matches!(database.state().await, State::Drifted(_)));
    database.destroy().await;
    assert!(!bench.has("database", name).await);
}

async fn a_database_is_adopted_with_its_data(bench: &Bench) {
    bench.server.admin().await.run("CREATE DATABASE old; CREATE TABLE old.t AS SELECT 1 AS i").await;
    let mut database = bench.wish(json!({"database": {"name": "old", "collation": "utf8mb4_bin"}}));
    database.request.permits.adopt = true;
    database.converge().await;
    database.request.permits.adopt = false;
    assert_eq!(database.state().await, State::Current);
    let (_, mut session) = bench.user("heir", "old").await;
    assert_eq!(session.run("SELECT i FROM t; SELECT @@collation_database").await, ["1", "utf8mb4_bin"]);
}

async fn a_check_that_is_due_looks_and_a_loss_is_remembered(bench: &Bench) {
    let mut database = bench.database("idle").await;
    let provider = Arc::new(Sql::<Mysql>::new(&(Arc::new(DirectRouter) as Arc<dyn Router>)));
    (database.provider, database.request.operating) = (provider.clone(), false);
    bench.server.admin().await.run("DROP DATABASE idle").await;
    assert_eq!(database.state().await, State::Current);

    provider.checks.lock().insert(database.request.name.clone(), Instant::now());
    assert!(matches!(database.state().await, State::Lost(_)));
    database.provider = bench.provider();
    assert!(matches!(database.state().await, State::Lost(_)));
}
