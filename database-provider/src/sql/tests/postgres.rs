use serde_json::json;
use sutler_compositions::provider::State;
use sutler_tests::sql::{Session, SqlServer};

use super::{Bench, assert_says, shared};

#[tokio::test]
async fn postgres() {
    let bench = Bench { kind: "postgres", server: SqlServer::postgres().await };
    shared::check(&bench).await;
    what_a_user_made_passes_to_the_next(&bench).await;
    an_opened_database_is_closed_again(&bench).await;
    a_database_is_adopted_with_its_data(&bench).await;
    a_superuser_also_restores_passwords(&bench).await;
}

async fn what_a_user_made_passes_to_the_next(bench: &Bench) {
    let database = bench.database("app").await;
    let (first, mut session) = bench.user("first", "app").await;
    session.run("CREATE TABLE shared (i SERIAL); CREATE SCHEMA s; CREATE VIEW s.v AS SELECT i FROM shared").await;
    let (second, mut next) = bench.user("second", "app").await;
    next.run("ALTER TABLE shared ADD j INT; INSERT INTO shared DEFAULT VALUES").await;

    // Nothing that a user can do keeps it from being removed.
    session.run("SET ROLE NONE; CREATE TABLE own (i INT); CREATE TEMP TABLE scratch (i INT)").await;
    session
        .run("ALTER DATABASE app SET default_transaction_read_only = on; ALTER DATABASE app SET role = app_owner")
        .await;
    let mut elsewhere = bench.login("first", "postgres").await.unwrap();
    elsewhere.run("SELECT lo_create(0); SET ROLE app_owner; SELECT lo_create(0)").await;
    session.run("BEGIN; LOCK own").await;
    first.destroy().await;
    assert!(session.try_run("SELECT 1").await.is_err() && !bench.has("user", "first").await);

    assert_eq!(next.run("DROP TABLE own; SELECT i FROM s.v").await, ["1"]);
    database.destroy().await;
    second.destroy().await;
    assert!(!bench.has("user", "app_owner").await && !bench.has("user", "second").await);
}

async fn an_opened_database_is_closed_again(bench: &Bench) {
    let mut database = bench.database("opened").await;
    let (_, mut session) = bench.user("opener", "opened").await;
    session.run("GRANT CONNECT ON DATABASE opened TO PUBLIC").await;
    assert!(matches!(database.state().await, State::Drifted(_)));
    database.converge().await;
    assert_says(&bench.login("confined", "opened").await.err().unwrap(), "denied");

    database.request.spec["database"]["encoding"] = json!("LATIN1");
    assert_says(&database.refusal().await, "cannot change the encoding");
}

async fn a_database_is_adopted_with_its_data(bench: &Bench) {
    let mut admin = bench.server.admin().await;
    admin.run("CREATE USER legacy PASSWORD 'legacy' ROLE CURRENT_USER").await;
    admin.run("CREATE DATABASE old OWNER legacy").await;
    let uri = bench.server.uri("legacy", "legacy", "old");
    Session::open(&uri).await.run("CREATE TABLE t AS SELECT 1 AS i").await;
    assert_says(&bench.user_wish("heir", "old").refusal().await, "not made or adopted");

    let adoption = |name: &str| {
        let mut database = bench.wish(json!({"database": {"name": name}}));
        database.request.permits.adopt = true;
        database
    };
    assert_says(&adoption("theirs").refusal().await, "first give it");
    adoption("old").converge().await;
    let (_, mut session) = bench.user("heir", "old").await;
    session.run("ALTER TABLE t ADD j INT").await;
    assert_eq!(Session::open(&uri).await.run("SELECT i FROM t").await, ["1"]);
}

async fn a_superuser_also_restores_passwords(bench: &Bench) {
    let mut user = bench.user_wish("forgetful", "drift");
    user.request.spec["server"]["user"] = json!("postgres");
    user.converge().await;
    bench.login("forgetful", "drift").await.unwrap().run("SET ROLE NONE; ALTER USER forgetful PASSWORD 'other'").await;
    assert!(matches!(user.state().await, State::Drifted(_)));
    user.converge().await;
    bench.login("forgetful", "drift").await.unwrap();
    user.destroy().await;
}
