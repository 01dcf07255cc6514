//! Cancelling a rollout while updates are under way.

use super::{cache::*, portal::Portal, *};

/// `first` has moved, and the updates of `second` and `third` hang.
async fn stuck_rollout(cache: &Cache) -> Broker {
    let broker = serving(&cache.catalog(1)).start().await;
    for id in ["first", "second", "third"] {
        cache.order(&broker, id).await;
    }
    cache.let_start("first", 2);
    broker.edit_catalog(CATALOG, &cache.catalog(2)).await;
    run(&broker, "rollout cache --no-wait").await.ok();
    for id in ["second", "third"] {
        until_state(&broker, id, "updating").await;
    }
    broker
}

#[tokio::test]
async fn a_cancelled_rollout_counts_the_updates_that_end_later() {
    let cache = Cache::new();
    let broker = stuck_rollout(&cache).await;
    let cancelled = run(&broker, "rollout cache --cancel").await.ok();
    assert_has(&cancelled, &["1 of 3 instances moved", "Still moving: second, third", "--cancel --abort"]);
    let portal = Portal::log_in(&broker).await;
    assert_has(&portal.page("/rollouts").await, &["Still moving", "Abort updates"]);

    cache.let_start("second", 2);
    cache.let_fail("third", 2);
    let watched = error_of(&broker, "rollout cache --watch").await;
    assert_has(&watched, &["cancelled. 2 of 3 instances moved", "Failed for third", "the disk is full"]);
    assert_has(&run(&broker, "rollouts").await.ok(), &["2/3", "Failed for third", "the disk is full"]);
    assert_has(&portal.page("/rollouts").await, &["2 of 3 moved, 1 failed", "the disk is full"]);
}

#[tokio::test]
async fn a_cancel_with_abort_rolls_the_moving_updates_back() {
    let cache = Cache::new();
    let broker = stuck_rollout(&cache).await;
    let rollout = run(&broker, "rollout cache --cancel --abort -o json").await.json();
    assert_eq!(
        [&rollout["state"], &rollout["moved"], &rollout["moving"]],
        [&json!("cancelled"), &json!(1), &json!([])]
    );
    assert_eq!(rollout["failed"].as_array().unwrap().len(), 2);
    for (id, side) in [("first", "to"), ("second", "from"), ("third", "from")] {
        let view = view(&broker, id).await;
        assert_eq!([&view["standing"], &view["revision"]], [&json!("ready"), &rollout["routes"][0][side]], "{id}");
    }
}
