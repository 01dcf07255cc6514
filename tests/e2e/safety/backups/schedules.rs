//! What happens by itself, and what is said when it does not.

use super::{super::portal::Portal, *};

#[tokio::test]
async fn a_failing_dump_is_never_a_backup_and_never_pushes_out_the_last_good_one() {
    let notes = Notes::new().await;
    let broker = notes.serve_plainly().await;
    let (_instance, _data) = order_with(&broker, "it", "precious").await;
    let often = json!({"schedule": "2s", "drill": "3s", "keep": {"last": 1}});
    broker.edit_catalog(CATALOG, &notes.catalog(json!({}), json!({}), often)).await;
    let mut seen = std::collections::BTreeSet::new();
    while seen.len() < 2 {
        let news = eventually("another backup is made", || async {
            listed(&broker, "it", "id").await.into_iter().find(|id| !seen.contains(id))
        });
        seen.insert(news.await);
    }
    until_prints(&broker, "backups it -o json", "\"restoredAt\": \"").await;

    notes.hook("dump", "printf prec; echo the server has gone away >&2; exit 2");
    until_prints(&broker, "backups it", "the server has gone away").await;
    let good = listed(&broker, "it", "id").await;
    eventually("it is late", || async {
        broker.metric(r#"sutler_backups{service="notes",state="late"}"#).await == 1.0
    })
    .await;
    notes.hook("dump", "exit 0");
    until_prints(&broker, "backups it", "printed nothing").await;
    assert_eq!((good.len(), &listed(&broker, "it", "id").await), (1, &good));
    assert_eq!(notes.count(&slug_of(&broker, "it").await, "snapshots").await, 1);
    assert_has(&run(&broker, "backups it").await.ok(), &["late", "Retention:", "the last 1", "8 B", "scheduled"]);
}

#[tokio::test]
async fn without_a_store_or_on_an_older_revision_it_says_not_backed_up() {
    let notes = Notes::new().await;
    let with = |more: Value| notes.catalog(json!({}), more, json!({}));
    let broker = notes.serve(&with(json!({"backup": null}))).await;
    order_with(&broker, "it", "precious").await;
    assert_has(&run(&broker, "explain it").await.ok(), &["not backed up: its service has no `backup`"]);

    broker.edit_catalog(CATALOG, with(json!({})).rsplit_once("---").unwrap().0).await;
    let no_store = "not backed up: the Environment has no repository";
    assert_has(&run(&broker, "explain it").await.ok(), &[no_store]);
    assert_has(
        &Portal::log_in(&broker).await.page("/instances/default/it").await.to_lowercase(),
        &[&no_store.to_lowercase()],
    );
    assert_has(&error_of(&broker, "backup it").await, &[no_store]);

    broker.edit_catalog(CATALOG, &with(json!({}))).await;
    assert_has(&run(&broker, "explain it").await.ok(), &["not backed up: its revision has no `backup`"]);
    assert_eq!(broker.metric(r#"sutler_backups{service="notes",state="none"}"#).await, 1.0);
    run(&broker, "rollout notes").await.ok();
    back_up(&broker, "it").await;
}
