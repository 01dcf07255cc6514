use std::fs;

use serde_json::json;
use sutler_compositions::provider::State;
use sutler_tests::wait::eventually;

use crate::Fixture;

async fn settled() -> Fixture {
    let mut it = Fixture::new("note");
    it.rig.spec()["checkEvery"] = "1s".into();
    it.converge().await.unwrap();
    it
}

#[tokio::test]
async fn a_vanished_resource_waits_for_a_repair() {
    let mut it = settled().await;
    let (runs, writes) = (it.runs(), it.rig.memo_changes());
    eventually("a check has run", || async { it.runs() > runs }).await;
    assert_eq!(it.rig.observe().await.unwrap().state, State::Current);
    assert_eq!(it.rig.memo_changes(), writes);

    fs::remove_file(it.file("note")).unwrap();
    assert_eq!(it.rig.next_state().await, State::Lost("local_file.note no longer exists".into()));
    it.set("content", "another");
    assert!(it.converge().await.unwrap_err().contains("sutler repair"));
    assert!(!it.file("note").exists());

    it.rig.repair().await;
    assert!(it.file("note").exists());
}

#[tokio::test]
async fn what_holds_no_data_is_put_back() {
    let mut it = settled().await;
    it.rig.spec()["disposable"] = json!(["local_file.note"]);
    it.converge().await.unwrap();
    fs::write(it.file("note"), "edited").unwrap();
    assert!(matches!(it.rig.next_state().await, State::Drifted(drift) if drift.contains("create local_file.note")));
    it.rig.settled().await;
    assert_eq!(fs::read_to_string(it.file("note")).unwrap(), "fixed");
}
