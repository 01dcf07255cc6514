use futures::future::join_all;
use futures::{StreamExt, stream};
use sutler_store::{Change, Error, Kind, Record};

use crate::storage::{KIND, Storage, body, draft, next, noise};

pub async fn writes_are_compare_and_swap(storage: &Storage) {
    let store = storage.open().await;
    store.ping().await.unwrap();
    for kind in Kind::ALL {
        assert_eq!(store.get(kind, "a").await, Ok(None));
        let first = store.create(kind, draft("a", "one")).await.unwrap();
        assert_eq!(store.create(kind, draft("a", "other")).await, Err(Error::Conflict));
        let second = store.replace(kind, draft("a", kind.name()), first).await.unwrap();
        for wrong in [first, 0] {
            assert_eq!(store.replace(kind, draft("a", "stale"), wrong).await, Err(Error::Conflict));
            assert_eq!(store.delete(kind, "a", Some(wrong)).await, Err(Error::Conflict));
        }
        let expected = Record { key: "a".into(), version: second, body: kind.name().into() };
        assert_eq!(store.list(kind).await, Ok(vec![expected]));
    }
    drop(store);
    assert_eq!(body(&storage.open().await, "a").await, KIND.name());
}

pub async fn versions_grow_across_delete_and_create(storage: &Storage) {
    let store = storage.open().await;
    let first = store.create(KIND, draft("a", "")).await.unwrap();
    for version in [Some(first), Some(first), None] {
        store.delete(KIND, "a", version).await.unwrap();
    }
    assert_eq!(store.replace(KIND, draft("a", "late"), first).await, Err(Error::Conflict));
    drop(store);
    let store = storage.open().await;
    assert!(store.create(KIND, draft("a", "")).await.unwrap() > first);
    assert_eq!(store.replace(KIND, draft("a", "late"), first).await, Err(Error::Conflict));
}

pub async fn one_of_racing_writers_wins(storage: &Storage) {
    let store = storage.open().await;
    let created = join_all((0..8).map(|_| store.create(KIND, draft("a", "")))).await;
    assert_eq!(created.iter().filter(|result| **result == Err(Error::Conflict)).count(), 7);
    let version = created.into_iter().flatten().next().unwrap();
    let replaced = join_all((0..8).map(|n| store.replace(KIND, draft("a", n.to_string()), version))).await;
    assert_eq!(replaced.iter().filter(|result| **result == Err(Error::Conflict)).count(), 7);
    assert_eq!(body(&store, "a").await, replaced.iter().position(Result::is_ok).unwrap().to_string());
}

pub async fn the_feed_is_a_reset_then_every_change_in_order(storage: &Storage) {
    let store = storage.open().await;
    store.create(KIND, draft("before", "")).await.unwrap();
    let mut feed = store.watch(KIND);
    assert_eq!(next(&mut feed).await, Change::Reset(store.list(KIND).await.unwrap()));

    store.create(Kind::Binding, draft("other-kind", "")).await.unwrap();
    let create = async |key: String| {
        let version = store.create(KIND, draft(&key, &key)).await.unwrap();
        Record { body: key.clone().into(), key, version }
    };
    let mut written = join_all((0..20).map(|n| create(format!("r{n}")))).await;
    written.sort_by_key(|record| record.version);
    store.delete(KIND, "before", None).await.unwrap();

    let last = written[19].version;
    for record in written {
        assert_eq!(next(&mut feed).await, Change::Put(record));
    }
    assert!(matches!(next(&mut feed).await, Change::Delete { key, version } if key == "before" && version > last));
}

pub async fn long_lists_are_complete(storage: &Storage) {
    let store = storage.open().await;
    let keys: Vec<_> = (0..520).map(|n| format!("r{n:03}")).collect();
    stream::iter(&keys).for_each_concurrent(8, async |key| _ = store.create(KIND, draft(key, "")).await.unwrap()).await;
    assert_eq!(store.keys(KIND).await.unwrap(), keys);
    assert!(store.list(KIND).await.unwrap().iter().map(|record| &record.key).eq(&keys));
}

pub async fn bad_keys_and_huge_records_are_refused(storage: &Storage) {
    let store = storage.open().await;
    for key in ["", "A", "a/b", "..", "-a", "a-", "a?x=1", &"a".repeat(64)] {
        assert!(matches!(store.create(KIND, draft(key, "")).await, Err(Error::Unreadable(_))), "{key}");
        assert!(matches!(store.delete(KIND, key, None).await, Err(Error::Unreadable(_))), "{key}");
    }
    assert_eq!(store.create(KIND, draft("a", noise((1 << 20) + 1))).await, Err(Error::TooLarge));
    let mut largest = draft(&"a".repeat(63), noise(1 << 20));
    largest.summary.insert("name", "é".repeat(1 << 20));
    store.create(KIND, largest.clone()).await.unwrap();
    assert!(store.get(KIND, &largest.key).await.unwrap().unwrap().body == largest.body);
}

pub async fn an_unreadable_record_is_neither_absent_nor_in_the_way(storage: &Storage) {
    let store = storage.open().await;
    for key in ["bad", "good"] {
        store.create(KIND, draft(key, key)).await.unwrap();
    }
    drop(store);
    storage.damage("bad").await;

    let store = storage.open().await;
    let error = store.get(KIND, "bad").await.unwrap_err();
    assert!(matches!(&error, Error::Unreadable(why) if why.starts_with("Composite bad cannot be read")), "{error}");
    let good = store.get(KIND, "good").await.unwrap().unwrap();
    let mut feed = store.watch(KIND);
    assert_eq!(next(&mut feed).await, Change::Reset(vec![good]));
    assert_eq!(store.unreadable(KIND), ["bad"]);
    assert_eq!(store.keys(KIND).await.unwrap(), ["bad", "good"]);
    assert_eq!(store.create(KIND, draft("bad", "")).await, Err(Error::Conflict));

    store.delete(KIND, "bad", None).await.unwrap();
    assert!(matches!(next(&mut feed).await, Change::Delete { .. }));
    assert!(store.unreadable(KIND).is_empty());
}
