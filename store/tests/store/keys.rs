use futures::future::join_all;
use sutler_store::{Error, KeyRing};

use crate::storage::{KIND, Storage, body, draft, refusal};

#[test]
fn keys_are_read_as_people_save_them() {
    let key = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
    let ids = |text: &str| KeyRing::parse(text).map(|ring| format!("{ring:?}"));
    assert_eq!(ids(&format!("\u{feff}{key}, {key}\r\n")).unwrap(), ids(&format!("{key},{key}")).unwrap());
    for bad in ["", "c2hvcnQ=", "not base64"] {
        let error = ids(&format!("{key},{bad}")).unwrap_err().to_string();
        assert!(error.starts_with("sealing key number 2 is not 32 bytes") && !error.contains(key), "{error}");
    }
}

pub async fn a_wrong_or_missing_key_stops_the_open(storage: &Storage) {
    storage.open_with(&[1]).await.unwrap().create(KIND, draft("a", "kept")).await.unwrap();
    for seal_deleted in [false, true] {
        if seal_deleted {
            storage.delete_seal().await;
        }
        assert!(refusal(storage.open_with(&[2]).await).starts_with("wrong sealing key"));
        assert!(refusal(storage.open_with(&[]).await).starts_with("missing sealing key"));
        assert_eq!(storage.own_keys().await, None);
        assert_eq!(body(&storage.open_with(&[1]).await.unwrap(), "a").await, "kept");
    }
}

pub async fn a_lost_key_is_not_replaced(storage: &Storage) {
    storage.open().await.create(KIND, draft("a", "kept")).await.unwrap();
    let backup = KeyRing::parse(&storage.own_keys().await.unwrap()).unwrap();
    storage.delete_own_keys().await;
    assert!(refusal(storage.open_with(&[]).await).starts_with("missing sealing key"));
    assert_eq!(storage.own_keys().await, None);
    assert_eq!(body(&storage.open_with_ring(Some(backup)).await.unwrap(), "a").await, "kept");
}

pub async fn given_keys_rotate(storage: &Storage) {
    let blob = vec![3; 600_000];
    let store = storage.open_with(&[1]).await.unwrap();
    store.put_blob("chart", &blob).await.unwrap();
    let cookies = store.derive_key("cookies");
    assert_ne!(cookies, store.derive_key("forms"));
    drop(store);

    // Until the rotation, a replica that has only the old key reads everything.
    storage.open_with(&[2, 1]).await.unwrap().create(KIND, draft("a", "kept")).await.unwrap();
    assert_eq!(body(&storage.open_with(&[1]).await.unwrap(), "a").await, "kept");

    let store = storage.open_with(&[2, 1]).await.unwrap();
    assert_eq!(store.rotate_key().await, Ok(3));
    assert_eq!(store.rotate_key().await, Ok(0));
    drop(store);

    assert!(refusal(storage.open_with(&[1]).await).starts_with("wrong sealing key"));
    let store = storage.open_with(&[2]).await.unwrap();
    assert_eq!(body(&store, "a").await, "kept");
    assert!(store.get_blob("chart").await.unwrap() == Some(blob));
    assert_eq!(store.derive_key("cookies"), cookies);
}

pub async fn own_keys_rotate_while_records_change(storage: &Storage) {
    let store = storage.open().await;
    let old = storage.own_keys().await.unwrap();
    let keys = ["a", "b", "c"];
    for key in keys {
        store.create(KIND, draft(key, "0")).await.unwrap();
    }
    let rotated = std::cell::Cell::new(false);
    let count_up = async |key: &str| {
        let mut count = 0;
        while !rotated.get() {
            let record = store.get(KIND, key).await.unwrap().unwrap();
            assert_eq!(record.body, count.to_string().as_bytes());
            match store.replace(KIND, draft(key, (count + 1).to_string()), record.version).await {
                Ok(_) => count += 1,
                Err(error) => assert_eq!(error, Error::Conflict),
            }
        }
        count
    };
    let rotate = async { rotated.set(store.rotate_key().await.map(|_| true).unwrap()) };
    let (counts, ()) = tokio::join!(join_all(keys.map(&count_up)), rotate);
    drop(store);

    let ring = storage.own_keys().await.unwrap();
    let (new, kept) = ring.split_once(',').unwrap();
    assert_eq!(kept, old);
    let store = storage.open_with_ring(Some(KeyRing::parse(new).unwrap())).await.unwrap();
    for (key, count) in keys.iter().zip(counts) {
        assert_eq!(body(&store, key).await, count.to_string());
    }
}

pub async fn an_unfinished_rotation_needs_both_keys(storage: &Storage) {
    let store = storage.open_with(&[1]).await.unwrap();
    for key in ["bad", "good"] {
        store.create(KIND, draft(key, key)).await.unwrap();
    }
    drop(store);
    storage.damage("bad").await;
    let error = storage.open_with(&[2, 1]).await.unwrap().rotate_key().await.unwrap_err();
    assert!(error.to_string().starts_with("Composite bad"), "{error}");
    for alone in [1, 2] {
        assert!(refusal(storage.open_with(&[alone]).await).starts_with("wrong sealing key"));
    }

    let store = storage.open_with(&[2, 1]).await.unwrap();
    store.delete(KIND, "bad", None).await.unwrap();
    assert_eq!(store.rotate_key().await, Ok(0));
    drop(store);
    assert_eq!(body(&storage.open_with(&[2]).await.unwrap(), "good").await, "good");
}
