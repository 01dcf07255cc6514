//! The catalog changes while the broker runs.

use std::{fs, net::TcpStream, process::Stdio};

use reqwest::Method;
use serde_json::json;
use sutler_tests::{Broker, Proxy, Store, broker::Reply, free_port, wait::eventually};

use super::{CATALOG, assert_has, patient, vault};

async fn problem(broker: &Broker) -> Option<String> {
    broker.get("/readyz").await.expect(200).body["catalog"]["problem"].as_str().map(str::to_owned)
}

async fn serves(broker: &Broker, description: &str) -> bool {
    broker.osb().catalog().await.to_string().contains(description)
}

#[tokio::test]
async fn an_edit_is_served_and_a_faulty_one_is_reported() {
    let broker = patient(Store::Sqlite).start().await;
    let before = broker.osb().get("/v2/catalog").await;
    let if_changed =
        || Reply::of(broker.osb().request(Method::GET, "/v2/catalog").header("If-None-Match", &before.headers["etag"]));
    let file = broker.catalog_dir().join("catalog.yaml");
    fs::write(&file, CATALOG.replace("description: Passwords", "descripton: Passwords")).unwrap();
    assert_has(eventually("the fault is reported", || problem(&broker)).await, "catalog.yaml:");
    assert_has(broker.log(), "descripton");
    assert_eq!(broker.metric("sutler_catalog_stale").await, 1.0);
    if_changed().await.expect(304);
    vault(&broker, "db").provision(json!({})).await.succeeded();

    fs::write(&file, CATALOG).unwrap();
    eventually("the report ends", || async { problem(&broker).await.is_none() }).await;
    assert_eq!(broker.metric("sutler_catalog_stale").await, 0.0);
    broker.edit_catalog("catalog.yaml", &CATALOG.replace("description: Passwords", "description: Edited")).await;
    assert_has(if_changed().await.expect(200).text, "Edited");
}

#[tokio::test]
async fn a_package_is_followed_or_pinned_and_outlasts_its_registry() {
    let mut broker = patient(Store::Sqlite).prepare().await;
    let (port, dir) = (free_port(), broker.dir());
    let config = json!({
        "version": "0.1",
        "http": {"addr": format!("127.0.0.1:{port}")},
        "storage": {"filesystem": {"rootdirectory": dir.join("registry")}},
    });
    fs::write(dir.join("registry.yaml"), config.to_string()).unwrap();
    let mut registry = tokio::process::Command::new("docker-registry");
    registry.arg("serve").arg(dir.join("registry.yaml")).stdout(Stdio::null()).stderr(Stdio::null());
    let _registry = registry.kill_on_drop(true).spawn().expect("docker-registry");
    let connection = eventually("the registry listens", || async { TcpStream::connect(("127.0.0.1", port)) }).await;
    let way = Proxy::to(connection.peer_addr().unwrap());
    let name = format!("oci://127.0.0.1:{}/catalog", way.port);
    let tag = format!("{name}:stable");
    let push = async |broker: &Broker, description: &str| {
        let text = CATALOG.replace("description: Passwords", &format!("description: {description}"));
        fs::write(broker.catalog_dir().join("catalog.yaml"), text).unwrap();
        broker.cli(["package", "push", "catalog", &tag]).await.ok().trim().to_owned()
    };

    let digest = push(&broker, "First").await;
    broker.settings.variables.insert("SUTLER_CATALOG".into(), tag.clone().into());
    broker.restart().await;
    assert!(serves(&broker, "First").await);
    push(&broker, "Second").await;
    eventually("the tag is followed", || serves(&broker, "Second")).await;

    way.cut_off();
    assert_has(eventually("the outage is reported", || problem(&broker)).await, "cannot be fetched");
    broker.restart().await;
    assert!(serves(&broker, "Second").await && problem(&broker).await.is_some());
    way.reconnect();
    eventually("the report ends", || async { problem(&broker).await.is_none() }).await;

    let pinned = format!("{name}@{digest}");
    broker.settings.variables.insert("SUTLER_CATALOG".into(), pinned.clone().into());
    broker.restart().await;
    assert!(serves(&broker, "First").await);
    assert_eq!(broker.cli(["package", "pull", &pinned, "pulled", "-o", "json"]).await.json()["digest"], digest);
    assert_has(fs::read_to_string(dir.join("pulled/catalog.yaml")).unwrap(), "First");
}
