//! The shipped Redis on real pods, through two replicas.

use super::{browser::ENTER, *};
use crate::cluster::redis_kit::{self, Login};

#[tokio::test]
async fn a_helm_release_is_ordered_by_keyboard_on_one_replica_and_used_on_another() {
    let (first, browser) = tokio::join!(redis_kit::broker(Store::Kubernetes, "").start(), Browser::start(true));
    let second = first.replica().await;
    let link = first.cli(["login-link"]).await.ok();
    browser.open(&link.trim().replace(&first.url, &second.url)).await;
    browser.see("This link works once").await;
    browser.press(ENTER).await;
    browser.see("Pick a service").await;
    browser.open(link.trim()).await;
    browser.see("has expired or has been used").await;

    // Cookies ignore the port, so the browser is like one behind a load balancer.
    browser.open(&first.url).await;
    browser.tab_to("redis").await;
    browser.see("Order small-standard").await;
    browser.tab_to("Customize").await;
    browser.see("A field that you leave empty").await;
    browser.tab_and_type("Name", "sessions").await;
    browser.tab_and_type("Eviction", "allkeys-lru").await;
    browser.tab_to("Order").await;
    browser.see_in("h1", "sessions").await;
    let page = browser.url().await.replace(&first.url, &second.url);
    browser.open(&page).await;
    let is_ready = || async { browser.see_in("#summary .badge", "").await == "Ready" };
    sutler_tests::wait::within(std::time::Duration::from_secs(240), "it is ready", is_ready).await;
    browser.tab_to("List of").await;
    browser.see_in("#resource-list", "StatefulSet/").await;
    browser.review("instance-helm").await;
    browser.tab_to("New binding").await;
    browser.see("Make one for each application").await;
    browser.tab_to("Create binding").await;
    browser.see("Reveal credentials").await;
    browser.tab_to("Reveal credentials").await;
    browser.see_in(".credentials", "redis://").await;
    let rows = "return Object.fromEntries([...document.querySelectorAll('.credentials div')].map(row =>
        [row.querySelector('dt').innerText, row.querySelector('code').innerText]))";
    let shown = browser.run(rows).await;
    let mut credentials = first.cli(["credentials", "sessions", "app", "-o", "json"]).await.json();
    assert_eq!(shown["uri"], credentials["credentials"]["uri"]);
    let login = Login::of(credentials["credentials"].take());
    assert!(login.run::<String>("INFO memory").await.contains("allkeys-lru"));

    browser.open(&format!("{page}/logs")).await;
    let log = browser.see_in(".log", "Ready to accept connections").await;
    assert!(!log.contains(shown["password"].as_str().unwrap()));
    browser.open(&format!("{page}/change")).await;
    browser.choose("Eviction", "allkeys-lfu").await;
    browser.click("Preview change").await;
    assert!(browser.see("allkeys-lfu").await.contains("This restarts the service"));
    browser.review("preview-helm").await;

    browser.click("Sign out").await;
    browser.open(&first.url).await;
    browser.see("Sign in to Sutler").await;
    first.cli(["delete", "sessions", "--purge", "--yes"]).await.ok();
}
