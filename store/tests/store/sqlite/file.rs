use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use futures::FutureExt;
use futures::future::join_all;
use sutler_store::{Change, Store};

use crate::storage::{KIND, Storage, body, draft, next, refusal, soon};

#[tokio::test]
async fn files_are_private_and_hold_nothing_in_clear() {
    let storage = Storage::sqlite();
    let store = storage.open().await;
    let version = store.create(KIND, draft("a", "planted-secret")).await.unwrap();
    store.replace(KIND, draft("a", "planted-secret again"), version).await.unwrap();
    store.put_blob("b", b"planted-secret").await.unwrap();

    let mut names = Vec::new();
    for file in fs::read_dir(storage.file("")).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("planted"), "{file:?}");
        names.push(file.file_name());
    }
    names.sort();
    assert_eq!(names, ["state.db", "state.db-shm", "state.db-wal", "state.db.key", "state.db.lock"]);
}

#[tokio::test]
async fn a_second_opener_is_refused_also_through_a_link() {
    let storage = Storage::sqlite();
    let store = storage.open().await;
    symlink(storage.file("state.db"), storage.file("link.db")).unwrap();
    assert!(refusal(Store::sqlite(&storage.file("link.db"), None).await).contains("in use by another Sutler"));
    store.create(KIND, draft("a", "kept")).await.unwrap();
    drop(store);
    assert_eq!(body(&Store::sqlite(&storage.file("link.db"), None).await.unwrap(), "a").await, "kept");
}

#[tokio::test]
async fn newer_and_foreign_files_are_refused() {
    let storage = Storage::sqlite();
    drop(storage.open().await);
    storage.sql("PRAGMA user_version = 2").await;
    assert!(refusal(storage.open_with(&[]).await).contains("format 2, which a newer Sutler wrote"));
    storage.sql("PRAGMA application_id = 0").await;
    assert!(refusal(storage.open_with(&[]).await).contains("database of another program"));

    let notes = storage.file("notes.txt");
    fs::write(&notes, "my notes\n".repeat(100)).unwrap();
    assert!(refusal(Store::sqlite(&notes, None).await).contains("not a database"));
    assert_eq!(fs::read_to_string(&notes).unwrap(), "my notes\n".repeat(100));
}

#[tokio::test]
async fn a_cancelled_write_reaches_the_feed() {
    let storage = Storage::sqlite();
    let store = storage.open().await;
    let mut feed = store.watch(KIND);
    next(&mut feed).await;
    assert_eq!(store.create(KIND, draft("a", "")).now_or_never(), None);
    assert!(matches!(next(&mut feed).await, Change::Put(record) if record.key == "a"));
}

#[tokio::test]
async fn a_watcher_that_falls_behind_gets_a_reset() {
    let storage = Storage::sqlite();
    let store = storage.open().await;
    let mut feed = store.watch(KIND);
    next(&mut feed).await;
    join_all((0..5000).map(|n| store.create(KIND, draft(&format!("r{n}"), "")))).await;
    assert!(matches!(next(&mut feed).await, Change::Reset(records) if records.len() == 5000));
    store.delete(KIND, "r0", None).await.unwrap();
    assert!(matches!(next(&mut feed).await, Change::Delete { .. }));
}

#[tokio::test]
async fn it_leads_at_once_until_it_resigns() {
    let storage = Storage::sqlite();
    let leadership = storage.open().await.leadership();
    assert_eq!(leadership.acquired().now_or_never(), Some(()));
    assert_eq!(leadership.lost().now_or_never(), None);
    soon(async { tokio::join!(leadership.lost(), leadership.resign()) }).await;
    assert!(!leadership.is_held());
}
