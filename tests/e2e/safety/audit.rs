//! The audit trail answers questions about what is gone, and about who has tried what.

use super::{parents::family, *};
use crate::teams::Teams;

#[tokio::test]
async fn entries_are_found_by_name_person_and_action() {
    let teams = Teams::start().await;
    let broker = teams.trusted_by(serving(&family("host"))).start().await;
    teams.run(&broker, "ours", "create server small draft").await.ok();
    teams.run(&broker, "ours", "update draft --name prod").await.ok();
    assert_has(&run(&broker, "audit prod").await.ok(), &["create", "update --name prod"]);
    for _ in 0..3 {
        assert_has(&teams.error_of(&broker, "theirs", "delete prod").await, &["there is no instance 'prod'"]);
    }
    teams.error_of(&broker, "ours", "create server huge typo").await;
    teams.run(&broker, "ours", "delete prod").await.ok();

    let entries = async |filter: &str| -> Vec<String> {
        let all = run(&broker, &format!("audit -o json {filter}")).await.json();
        let text = |it: &Value| ["who", "action", "outcome"].map(|field| it[field].as_str().unwrap()).join(" ");
        all.as_array().unwrap().iter().map(text).collect()
    };
    eventually("the end is noted", || async { entries("prod --action delete").await.len() == 2 }).await;
    assert_eq!(entries("--who theirs").await, ["theirs access refused: the instance is another tenant's"]);
    assert_eq!(entries("draft --action create --team ours --service server").await.len(), 2);
    assert_eq!(entries("--action del").await, [""; 0]);
    assert_has(&entries("typo").await[0], &["ours create refused: service server has no plan 'huge'"]);
    assert_has(&run(&broker, "audit prod").await.ok(), &["prod (server small, of ours)"]);
}

#[tokio::test]
async fn a_burst_of_long_entries_holds_up_no_later_one() {
    let broker = serving(&family("host")).start().await;
    let noise = || -> String { (0..1000).map(|_| rand::random_range('\u{20000}'..'\u{2a000}')).collect() };
    let refuse = async |number: usize| {
        let instance =
            broker.osb().instance(&format!("long-{number}"), &noise(), &noise()).owned_by(&noise(), &noise());
        instance.provision(json!({})).await.refused(400);
    };
    futures::future::join_all((0..200).map(&refuse)).await;
    order(&broker, "server", "it", json!({})).await;
    eventually("all are stored", || async {
        run(&broker, "audit --action create --limit 500 -o json").await.json().as_array().unwrap().len() == 202
    })
    .await;
}

#[tokio::test]
async fn a_damaged_record_of_the_trail_holds_up_no_delete() {
    use sqlx::Connection;

    let mut broker = serving(&family("host")).start().await;
    let instance = order(&broker, "server", "it", json!({})).await;
    broker.kill();
    let url = format!("sqlite://{}", broker.dir().join("state.db").display());
    let mut database = sqlx::SqliteConnection::connect(&url).await.unwrap();
    let damage = sqlx::query("UPDATE records SET sealed = substr(sealed, 1, 40) WHERE kind = 'Audit'");
    assert_eq!(damage.execute(&mut database).await.unwrap().rows_affected(), 1);
    database.close().await.unwrap();
    broker.restart().await;
    instance.deprovision().await.succeeded();
}

#[tokio::test]
async fn a_quick_delete_is_logged_once() {
    let broker = serving(&family("host")).start().await;
    for id in ["a", "b", "c", "d"] {
        order(&broker, "server", id, json!({})).await.deprovision().await.succeeded();
    }
    let log = broker.log();
    let entries = log.lines().filter(|line| line.contains(r#""message":"audit""#) && line.contains(r#""delete""#));
    assert_eq!(entries.count(), 8, "{log}");
}
