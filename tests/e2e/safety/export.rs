//! Exports of a fleet that is in use, and what the old broker refuses after a hand-over.

use super::{parents::family, *};

const PASSPHRASE: &str = "a-passphrase-for-tests";

pub async fn transfer(broker: &Broker, command: &str, file: &std::path::Path, flags: &[&str]) -> String {
    Ran::of(broker.cli_command().env("SUTLER_PASSPHRASE", PASSPHRASE).arg(command).arg(file).args(flags)).await.ok()
}

/// SQLite is read too quickly for a write to come in between.
mod cluster {
    use std::cell::Cell;

    use futures::{StreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn an_instance_that_is_bound_all_the_time_does_not_stop_an_export() {
        const FLEET: usize = 600;
        let composition = json!({"resources": {"key": {"password": {}}}, "binding": {"credentials": {"a": "b"}}});
        let catalog = service("vault", json!({}), composition);
        let (old, new) =
            tokio::join!(Broker::on(Store::Kubernetes).file(CATALOG, &catalog).start(), serving(&catalog).start());
        let ids: Vec<_> = (0..FLEET).map(|number| format!("vault-{number}")).collect();
        let fleet: Vec<_> =
            stream::iter(&ids).map(|id| order(&old, "vault", id, json!({}))).buffered(8).collect().await;

        let (pairs, file) = (Cell::new(0), old.dir().join("export"));
        let churn = async {
            for number in 0..100_000 {
                fleet[0].bind(&format!("app-{number}"), json!({})).await.succeeded();
                fleet[0].unbind(&format!("app-{number}")).await.succeeded();
                pairs.set(number + 1);
            }
        };
        tokio::select! {
            _ = transfer(&old, "export", &file, &[]) => assert!(pairs.get() > 0, "no bind overlapped the export"),
            () = churn => panic!("the export did not end"),
        }
        transfer(&new, "import", &file, &[]).await;
        assert_eq!(run(&new, "list -o json").await.json().as_array().unwrap().len(), FLEET);
    }
}

#[tokio::test]
async fn a_parent_that_was_handed_over_takes_no_children() {
    let catalog = family("db.example");
    let (old, new) = tokio::join!(serving(&catalog).start(), serving(&catalog).start());
    order(&old, "server", "parent", json!({})).await;
    let file = old.dir().join("export");
    transfer(&old, "export", &file, &["--hand-over"]).await;
    transfer(&new, "import", &file, &[]).await;
    run(&new, "resume --all").await.ok();

    let (child, parameters) = (old.osb().instance("child", "database", "small"), json!({"parent_reference": "parent"}));
    assert_has(&child.provision(parameters.clone()).await.refused(400), &["handed over"]);
    child.fetch().await.expect(404);
    order(&new, "database", "child", parameters).await;
}

#[tokio::test]
async fn one_teams_copy_has_all_of_its_audit_entries_and_no_others() {
    let composition = json!({"resources": {"key": {"password": {}}}});
    let catalog = service("thing", json!({"keepDeleted": "1h"}), composition);
    let (source, mut target) = (serving(&catalog).start().await, serving(&catalog).start().await);
    for (name, team) in [("back", "blue"), ("purged", "blue"), ("moved", "red"), ("foreign", "red")] {
        run(&source, &format!("create thing small {name} --team {team}")).await.ok();
    }
    for line in ["delete back --yes", "delete purged --yes --purge", "undelete back", "update moved --team blue"] {
        run(&source, line).await.ok();
    }
    let trail = async |broker: &Broker, line: &str| {
        let mut entries = run(broker, line).await.json().as_array().unwrap().clone();
        entries.retain(|entry| entry["instance"].is_string());
        entries
    };
    let own = eventually("the transfer's end is told", || async {
        Some(trail(&source, "audit --team blue -o json").await).filter(|it| it[0]["action"] == "update")
    })
    .await;
    let file = source.dir().join("blue");
    for (broker, words) in [(&source, &["export", "--team=blue"][..]), (&target, &["import"])] {
        Ran::of(broker.cli_command().env("SUTLER_PASSPHRASE", "a long passphrase").args(words).arg(&file)).await.ok();
    }
    target.restart().await;
    // A delete waits for all that its record calls for.
    run(&target, "delete moved --abandon --yes").await.ok();
    let mut copied = trail(&target, "audit -o json").await;
    copied.retain(|entry| entry["action"] != "delete --abandon");
    assert!(own.len() >= 10 && own.len() == copied.len() && own.iter().all(|it| copied.contains(it)), "{copied:?}");
}
