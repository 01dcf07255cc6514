//! What holds for both kinds.

use serde_json::json;
use sutler_compositions::provider::{Deletion, State};
use sutler_tests::{
    free_port,
    provider::{apply, observe},
    sql::SqlServer,
    wait::eventually,
};

use super::{Bench, assert_says};

pub async fn check(bench: &Bench) {
    odd_names_stay_names(bench).await;
    a_user_reaches_one_database(bench).await;
    access_and_connections_are_limited(bench).await;
    strangers_are_left_alone(bench).await;
    a_vanished_database_is_lost(bench).await;
    a_dropped_user_comes_back(bench).await;
    an_unreachable_server_is_not_gone(bench).await;
    certificates_are_checked(bench).await;
    settled_things_cost_no_connection(bench).await;
    observed_things_are_only_read(bench).await;
    bad_wishes_are_refused(bench).await;

    let log = bench.server.log();
    assert_says(&log, "CREATE DATABASE");
    assert!(!log.contains("$$word"), "the server's log holds a password");
}

async fn odd_names_stay_names(bench: &Bench) {
    let name = r#"Ä'"`\;--x"#;
    let database = bench.database(name).await;
    let (user, mut session) = bench.user(name, name).await;
    session.run("CREATE TABLE t (i INT)").await;
    user.destroy().await;
    assert!(session.try_run("SELECT 1").await.is_err(), "the connection is still open");
    database.destroy().await;
    assert!(!bench.has("user", name).await && !bench.has("database", name).await);
    user.destroy().await;
    database.destroy().await;
}

async fn a_user_reaches_one_database(bench: &Bench) {
    for name in ["a_c%", "abc%", "a_cd"] {
        bench.database(name).await;
    }
    let (_, mut session) = bench.user("confined", "a_c%").await;
    for other in ["abc%", "a_cd"] {
        assert_says(&bench.login("confined", other).await.err().unwrap(), "denied");
    }
    assert_says(&session.refusal("CREATE DATABASE abcd").await, "denied");
    assert_says(&session.refusal("CREATE USER accomplice").await, "denied");
}

async fn access_and_connections_are_limited(bench: &Bench) {
    bench.database("limits").await;
    let (_, mut owner) = bench.user("maker", "limits").await;
    owner.run("CREATE TABLE early (i SERIAL)").await;
    let mut user = bench.user_wish("limited", "limits").made().await;

    user.request.spec["user"]["access"] = json!("write");
    user.converge().await;
    owner.run("CREATE TABLE late (i SERIAL)").await;
    let mut session = bench.login("limited", "limits").await.unwrap();
    session.run("INSERT INTO early VALUES (DEFAULT); INSERT INTO late VALUES (DEFAULT)").await;
    assert!(session.try_run("DROP TABLE early").await.is_err());
    drop(session);

    user.request.spec["user"]["access"] = json!("read");
    user.request.spec["user"]["maxConnections"] = json!(1);
    user.converge().await;
    let mut session = eventually("the connection is free", || bench.login("limited", "limits")).await;
    assert_eq!(session.run("SELECT i FROM early UNION ALL SELECT i FROM late").await, ["1", "1"]);
    assert_says(&session.refusal("DELETE FROM late").await, "denied");
    assert_says(&bench.login("limited", "limits").await.err().unwrap(), "connections");
    user.destroy().await;
    assert!(!bench.has("user", "limited").await);
}

async fn strangers_are_left_alone(bench: &Bench) {
    bench.database("taken").await;
    let mut admin = bench.server.admin().await;
    let database = bench.wish(json!({"database": {"name": "theirs"}}));
    let mut user = bench.user_wish("stranger", "taken");
    assert_eq!((database.state().await, user.state().await), (State::Absent, State::Absent));
    admin.run("CREATE DATABASE theirs").await;
    admin.run("CREATE USER stranger").await;

    for wish in [&database, &user, &bench.wish(json!({"database": {"name": "taken"}}))] {
        let error = apply(&*wish.provider, &wish.request, &wish.host).await.err().unwrap();
        assert!(error.permanent);
        assert_says(&wish.refusal().await, "already exists and does not belong");
        wish.destroy().await;
    }
    assert!(bench.has("database", "theirs").await && bench.has("database", "taken").await);
    assert!(bench.has("user", "stranger").await && bench.login("stranger", "taken").await.is_err());

    user.request.permits.adopt = true;
    user.converge().await;
    user.request.permits.adopt = false;
    assert_eq!(user.state().await, State::Current);
    bench.login("stranger", "taken").await.unwrap();

    let mut admin = bench.user_wish(SqlServer::ADMIN, "taken");
    admin.request.permits.adopt = true;
    assert_says(&admin.refusal().await, "is the administrator");
}

async fn a_vanished_database_is_lost(bench: &Bench) {
    let mut database = bench.database("vanishing").await;
    let kept = database.provider.delete(&database.host.current(&database.request), &database.host).await;
    assert_says(&kept.unwrap_err().message, "holds data");

    let mut admin = bench.server.admin().await;
    admin.run("DROP DATABASE vanishing").await;
    assert!(matches!(database.state().await, State::Lost(_)));
    assert!(apply(&*database.provider, &database.request, &database.host).await.is_err());
    assert!(!bench.has("database", "vanishing").await);
    database.request.permits.repair = true;
    database.converge().await;
    database.request.permits.repair = false;

    admin.run("DROP DATABASE vanishing").await;
    admin.run("CREATE DATABASE vanishing").await;
    assert_says(&database.refusal().await, "was replaced");
    database.destroy().await;
    assert!(bench.has("database", "vanishing").await);
}

async fn a_dropped_user_comes_back(bench: &Bench) {
    bench.database("drift").await;
    let user = bench.user_wish("drifter", "drift").made().await;
    let lock = if bench.kind == "mysql" { "ALTER USER drifter ACCOUNT LOCK" } else { "ALTER USER drifter NOLOGIN" };
    let mut admin = bench.server.admin().await;
    for change in [lock, "DROP USER drifter"] {
        admin.run(change).await;
        assert!(matches!(user.state().await, State::Drifted(_)), "{change}");
        user.converge().await;
        bench.login("drifter", "drift").await.unwrap();
    }

    admin.run("DROP USER drifter; CREATE USER drifter").await;
    assert_says(&user.refusal().await, "does not belong");
    user.destroy().await;
    assert!(bench.has("user", "drifter").await);
}

async fn an_unreachable_server_is_not_gone(bench: &Bench) {
    let mut database = bench.database("far").await;
    database.request.spec["server"]["port"] = json!(free_port());
    database.request.permits.destroy = true;
    let (provider, request) = (&database.provider, database.host.current(&database.request));
    let looked = provider.observe(&request, &database.host).await.err().unwrap();
    let deleted = provider.delete(&request, &database.host).await.unwrap_err();
    assert!(!looked.permanent && !deleted.permanent);
    assert_says(&looked.message, "cannot reach localhost");

    let mut never_made = bench.wish(json!({"database": {}}));
    never_made.request.spec["server"]["password"] = json!("not-the-password");
    let message = never_made.refusal().await;
    assert!(message.contains(SqlServer::ADMIN) && !message.contains("not-the-password"), "{message}");
    assert_eq!(never_made.provider.delete(&never_made.request, &never_made.host).await, Ok(Deletion::Gone));
}

async fn certificates_are_checked(bench: &Bench) {
    for (field, value) in [("host", "127.0.0.1"), ("ca", "")] {
        let mut database = bench.wish(json!({"database": {}}));
        database.request.spec["server"]["tls"] = json!(true);
        database.request.spec["server"][field] = json!(value);
        assert_says(&database.refusal().await, "certificate");
    }
}

async fn settled_things_cost_no_connection(bench: &Bench) {
    let mut database = bench.wish(json!({"database": {}})).made().await;
    assert!(bench.has("database", &database.request.name).await);
    database.request.operating = false;
    database.request.spec["server"]["port"] = json!(free_port());
    let memo = database.host.memo();
    for provider in [database.provider.clone(), bench.provider()] {
        let seen = observe(&*provider, &database.request, &database.host).await.unwrap();
        assert_eq!((seen.state, &seen.memo), (State::Current, &memo));
        assert_eq!(seen.readable, json!({"name": database.request.name}));
        assert!(seen.recheck.is_some());
    }
}

async fn observed_things_are_only_read(bench: &Bench) {
    let mut database = bench.wish(json!({"database": {"name": "awaited"}}));
    database.request.policy.observe = true;
    assert_eq!(database.state().await, State::Absent);
    bench.server.admin().await.run("CREATE DATABASE awaited").await;
    assert_eq!(database.state().await, State::Current);
}

async fn bad_wishes_are_refused(bench: &Bench) {
    let wishes = [
        (json!({}), "either `database` or `user`"),
        (json!({"database": {"name": "a\0b"}}), "cannot be a name"),
        (json!({"database": {"name": "n".repeat(70)}}), "nnnnnnnn"),
        (json!({"database": {"encoding": "odd'; --"}}), "odd'; --"),
        (json!({"user": {"database": "limits"}}), "needs a password"),
        (json!({"user": {"database": "nowhere", "password": "p"}}), "does not exist"),
    ];
    for (spec, cause) in wishes {
        let wish = bench.wish(spec);
        assert_says(&wish.refusal().await, cause);
        wish.destroy().await;
        assert!(!bench.has("user", &format!("{}_owner", wish.request.name)).await);
    }
}
