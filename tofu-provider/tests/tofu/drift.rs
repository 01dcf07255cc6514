use std::fs;

use serde_json::json;
use sutler_compositions::provider::State;
use sutler_tests::wait::eventually;

use crate::Site;

async fn settled() -> Site {
    let mut site = Site::new("note");
    site.request.spec["checkEvery"] = "1s".into();
    site.converge().await.unwrap();
    site.request.operating = false;
    site
}

async fn finding(site: &Site) -> State {
    eventually("a check finds something", || async {
        Some(site.observe().await.state).filter(|it| *it != State::Current)
    })
    .await
}

#[tokio::test]
async fn a_vanished_resource_waits_for_a_repair() {
    let mut site = settled().await;
    let (runs, writes) = (site.runs(), site.host.writes());
    eventually("a check has run", || async { site.observe().await.state == State::Current && site.runs() > runs })
        .await;
    assert_eq!(site.host.writes(), writes);

    fs::remove_file(site.file("note")).unwrap();
    assert_eq!(finding(&site).await, State::Lost("local_file.note no longer exists".into()));
    site.set("content", "another");
    assert!(site.converge().await.unwrap_err().message.contains("sutler repair"));
    assert!(!site.file("note").exists());

    site.request.permits.repair = true;
    site.converge().await.unwrap();
    assert!(site.file("note").exists());
}

#[tokio::test]
async fn what_holds_no_data_is_put_back() {
    let mut site = settled().await;
    site.request.spec["disposable"] = json!(["local_file.note"]);
    fs::write(site.file("note"), "edited").unwrap();
    assert!(matches!(finding(&site).await, State::Drifted(drift) if drift.contains("create local_file.note")));
    site.converge().await.unwrap();
    assert_eq!(fs::read_to_string(site.file("note")).unwrap(), "fixed");
}
