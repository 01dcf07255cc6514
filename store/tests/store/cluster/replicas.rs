use futures::future::join_all;
use sutler_store::{Change, Error, KeyRing};
use sutler_tests::wait::eventually;

use crate::storage::{KIND, Storage, body, draft, next};

#[tokio::test]
async fn replicas_that_start_together_share_one_key() {
    let storage = Storage::kubernetes();
    let stores = join_all((0..4).map(|_| storage.open())).await;
    stores[0].create(KIND, draft("a", "shared")).await.unwrap();
    for store in &stores {
        assert_eq!(body(store, "a").await, "shared");
        assert_eq!(store.derive_key("cookies"), stores[0].derive_key("cookies"));
    }
}

#[tokio::test]
async fn another_replica_takes_up_a_rotated_key() {
    let storage = Storage::kubernetes();
    let (rotating, other) = (storage.open().await, storage.open().await);
    other.create(KIND, draft("before", "same")).await.unwrap();
    let mut feed = other.watch(KIND);
    next(&mut feed).await;

    assert_eq!(rotating.rotate_key().await, Ok(1));
    assert!(matches!(next(&mut feed).await, Change::Put(record) if record.body == b"same"));

    let ring = storage.own_keys().await.unwrap();
    let newest = KeyRing::parse(ring.split(',').next().unwrap()).unwrap();
    let newest_only = storage.open_with_ring(Some(newest)).await.unwrap();
    eventually("the other replica seals under the new key", || async {
        other.delete(KIND, "after", None).await?;
        other.create(KIND, draft("after", "")).await?;
        newest_only.get(KIND, "after").await
    })
    .await;
}

#[tokio::test]
async fn a_replica_without_the_new_key_stops_writing() {
    let storage = Storage::kubernetes();
    let behind = storage.open_with(&[1]).await.unwrap();
    storage.open_with(&[2, 1]).await.unwrap().rotate_key().await.unwrap();
    eventually("it refuses to write", || async {
        matches!(behind.create(KIND, draft("a", "")).await, Err(Error::Unavailable { reason, .. }) if reason.contains("rotated"))
    })
    .await;
}
