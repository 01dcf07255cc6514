use futures::future::join_all;

use crate::storage::{Storage, noise};

pub async fn blobs_of_any_size_are_immutable(storage: &Storage) {
    let store = storage.open().await;
    for (name, len) in [("empty", 0), ("one-part", 512 * 1024), (&*"x".repeat(160), 2 * 1024 * 1024 + 1)] {
        let bytes = noise(len);
        assert_eq!(store.get_blob(name).await, Ok(None));
        assert_eq!(store.put_blob(name, &bytes).await, Ok(true));
        assert_eq!(store.put_blob(name, b"other").await, Ok(false));
        assert!(store.get_blob(name).await.unwrap() == Some(bytes));

        let [listed] = &store.blobs().await.unwrap()[..] else { panic!("expected one blob") };
        assert_eq!(listed.name, name);
        assert!(jiff::Timestamp::now().duration_since(listed.created).as_mins().abs() < 10);
        for _ in 0..2 {
            store.delete_blob(name).await.unwrap();
        }
        assert_eq!(store.get_blob(name).await, Ok(None));
    }
    assert_eq!(storage.chunks().await, 0);
}

pub async fn racing_writers_leave_one_whole_blob(storage: &Storage) {
    let store = storage.open().await;
    let contents: Vec<_> = (0..3).map(|byte| vec![byte; 1_200_000]).collect();
    let results = join_all(contents.iter().map(|bytes| store.put_blob("raced", bytes))).await;
    assert_eq!(results.iter().filter(|result| **result == Ok(false)).count(), 2);
    let winner = results.iter().position(|result| *result == Ok(true)).unwrap();
    assert!(store.get_blob("raced").await.unwrap().unwrap() == contents[winner]);
    assert_eq!(storage.chunks().await, 2);
}
