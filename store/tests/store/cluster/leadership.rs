use std::time::{Duration, Instant};

use sutler_store::{Leadership, Store};
use sutler_tests::wait::eventually;

use super::link::Link;
use crate::storage::{Storage, soon};

const SHORT: Duration = Duration::from_secs(3);
/// Longer than any test waits, so a hand-over cannot be an expiry.
const ENDLESS: Duration = Duration::from_secs(3600);

async fn candidate(storage: &Storage, lease: Duration) -> Leadership {
    storage.open().await.with_lease_duration(lease).leadership()
}

#[tokio::test]
async fn one_leads_and_each_resignation_hands_over() {
    let storage = Storage::kubernetes();
    let stores = futures::future::join_all((0..3).map(|_| storage.open())).await;
    let stores: Vec<_> = stores.into_iter().map(|store| store.with_lease_duration(ENDLESS)).collect();
    let mut standing: Vec<_> = stores.iter().map(Store::leadership).collect();
    while !standing.is_empty() {
        let index = eventually("someone leads", || async { standing.iter().position(Leadership::is_held) }).await;
        let leader = standing.remove(index);
        assert!(!standing.iter().any(Leadership::is_held));
        leader.resign().await;
        assert!(!leader.is_held());
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_long_before_its_successor_starts() {
    let storage = Storage::kubernetes();
    let link = Link::new().await;
    let store = Store::kubernetes(link.client.clone(), storage.namespace(), None).await.unwrap();
    let first = store.with_lease_duration(SHORT).leadership();
    soon(first.acquired()).await;
    let renewed = || storage.kubectl("get lease sutler -o jsonpath={.spec.renewTime}");
    let at_first = renewed().await;
    eventually("the Lease is renewed", || async { renewed().await != at_first }).await;

    let second = storage.open().await.with_lease_duration(SHORT);
    soon(first.acquired()).await;
    let last_held = Instant::now();
    link.set_up(false);
    let second = second.leadership();
    soon(first.lost()).await;
    soon(second.acquired()).await;
    assert!(!first.is_held());
    assert!(last_held.elapsed() >= SHORT);

    link.set_up(true);
    second.resign().await;
    soon(first.acquired()).await;
}

#[tokio::test]
async fn a_frozen_leader_knows_at_once_that_it_has_lost() {
    let storage = Storage::kubernetes();
    let leader = candidate(&storage, SHORT).await;
    soon(leader.acquired()).await;
    // Blocks this test's only thread, and the campaign with it, for half of the Lease.
    std::thread::sleep(SHORT / 2);
    assert!(!leader.is_held());
    soon(leader.acquired()).await;
}

#[tokio::test]
async fn a_killed_leader_is_succeeded() {
    let storage = Storage::kubernetes();
    let killed = candidate(&storage, SHORT).await;
    soon(killed.acquired()).await;
    drop(killed);
    let successor = candidate(&storage, ENDLESS).await;
    soon(successor.acquired()).await;
    assert_eq!(storage.kubectl("get lease sutler -o jsonpath={.spec.leaseTransitions}").await, "1");
}
