//! Requests that arrive together. On the Kubernetes store they go to two replicas in turn.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::json;
use sutler_tests::{Broker, Store, broker::Builder};

use super::{drawer, hasty, patient, vault};

on_both_stores!(
    parallel_requests_make_one_of_each_thing,
    a_delete_and_what_depends_on_it_never_both_win,
    a_quota_is_never_overdrawn,
    a_poll_never_tells_of_an_earlier_operation,
);

struct Replicas(Vec<Broker>);

impl Replicas {
    async fn start(store: Store, settings: fn(Store) -> Builder) -> Self {
        let mut brokers = vec![settings(store).start().await];
        if store == Store::Kubernetes {
            brokers.push(brokers[0].replica().await);
        }
        Self(brokers)
    }

    fn at(&self, turn: usize) -> &Broker {
        &self.0[turn % self.0.len()]
    }
}

async fn parallel_requests_make_one_of_each_thing(store: Store) {
    let replicas = Replicas::start(store, patient).await;
    let db = |turn| vault(replicas.at(turn), "db");
    let orders = join_all((0..20).map(|turn| async move { db(turn).provision(json!({})).await.succeeded() })).await;
    assert_eq!(orders.iter().filter(|order| order.first.status == 201).count(), 1);

    let binds = join_all((0..20).map(|turn| async move { db(turn).bind("same", json!({})).await })).await;
    assert_eq!(binds.iter().filter(|bind| bind.first.status == 201).count(), 1);
    assert_eq!(binds.into_iter().map(|bind| bind.credentials()).collect::<HashSet<_>>().len(), 1);

    let binds = (0..50).map(|turn| async move { db(turn).bind(&format!("b{turn}"), json!({})).await.credentials() });
    assert_eq!(join_all(binds).await.into_iter().collect::<HashSet<_>>().len(), 50);

    let rivals = (0..10).map(|turn| {
        let rival = vault(replicas.at(turn), "contested");
        async move { rival.provision(json!({"weight": turn + 1})).await.first.status }
    });
    let mut statuses = join_all(rivals).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [[201].as_slice(), &[409; 9]].concat());

    for delete in join_all((0..10).map(|turn| async move { db(turn).deprovision().await })).await {
        assert!(delete.is_success || delete.first.status == 410, "{delete:?}");
    }
    db(0).provision(json!({})).await.succeeded();
    db(1).start_bind("b7", json!({"role": "writer"})).await.expect(201);
}

async fn a_delete_and_what_depends_on_it_never_both_win(store: Store) {
    let replicas = &Replicas::start(store, hasty).await;
    let round = |turn: usize| async move {
        let id = format!("parent-{turn}");
        let (parent, same) = (vault(replicas.at(turn), &id), vault(replicas.at(turn + 1), &id));
        let child = drawer(replicas.at(turn + 1), &format!("child-{turn}"));
        // The delete starts later each round, so that it meets each step of the other request.
        let delete = || async {
            tokio::time::sleep(std::time::Duration::from_millis(turn as u64 * 2)).await;
            parent.deprovision().await
        };
        parent.provision(json!({})).await.succeeded();
        let (created, deleted) = tokio::join!(child.provision(json!({"parent_reference": id})), delete());
        if deleted.is_success {
            created.refused(400);
            child.start_deprovision().await.expect(410);
            parent.provision(json!({})).await.succeeded();
        } else {
            deleted.refused(422);
            created.succeeded();
            child.deprovision().await.succeeded();
        }

        let (bind, deleted) = tokio::join!(same.start_bind("app", json!({})), delete());
        deleted.succeeded();
        assert!([201, 202, 404, 422].contains(&bind.status), "{bind:?}");
        assert!(bind.operation().is_none_or(|token| token.starts_with("bind")), "{bind:?}");
        parent.provision(json!({})).await.succeeded();
        same.fetch_binding("app").await.expect(404);
        same.bind("app", json!({"role": "writer"})).await.succeeded();
    };
    for turn in 0..12 {
        round(turn).await;
    }
}

async fn a_quota_is_never_overdrawn(store: Store) {
    let replicas = Replicas::start(store, patient).await;
    for round in 0..3 {
        let order = |turn| vault(replicas.at(turn), &format!("{round}-{turn}")).owned_by("thrifty", "space");
        let orders: Vec<_> = (0..12).map(order).collect();
        let outcomes = join_all(orders.iter().map(|order| order.provision(json!({})))).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_success).count(), 3);
        let made = orders.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_success);
        let changes = join_all(made.map(|(order, _)| order.update(json!({"plan_id": "large"})))).await;
        assert_eq!(changes.iter().filter(|change| change.is_success).count(), 1);
        for (order, outcome) in orders.iter().zip(outcomes) {
            assert_eq!(outcome.first.status, if outcome.is_success { 201 } else { 400 }, "{outcome:?}");
            order.start_deprovision().await.expect(if outcome.is_success { 200 } else { 410 });
        }
    }
}

async fn a_poll_never_tells_of_an_earlier_operation(store: Store) {
    let replicas = Replicas::start(store, hasty).await;
    for turn in 0..10 {
        let id = format!("db-{turn}");
        let (here, there) = (vault(replicas.at(turn), &id), vault(replicas.at(turn + 1), &id));
        let created = there.follow(here.start_provision(json!({})).await).await.succeeded();
        let update = here.start_update(json!({"parameters": {"ready": false}})).await.expect(202);
        let (with_token, without) = tokio::join!(there.poll(update.operation()), there.poll(None));
        assert_eq!([&with_token.body["state"], &without.body["state"]], ["in progress"; 2]);
        if let Some(earlier) = created.first.operation() {
            assert_eq!(there.poll(Some(earlier)).await.body["state"], "succeeded");
        }
    }
}
