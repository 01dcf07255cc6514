//! One request becomes a real Redis, on each store, also when the broker is killed in the middle.

use std::{io::Read, pin::pin};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use sutler_tests::broker::Ran;
use sutler_tests::{
    Broker, Store,
    broker::{Instance, Reply},
    cluster::{self, Namespace, kubectl},
    connect_redis, random_name, repo_root,
    wait::{PATIENCE, eventually},
};
use tokio::process::Command;

use super::workbench::slug;

async fn shipped_catalog(store: Store) -> Broker {
    let broker = Broker::on(store).with_cluster().catalog("services").flag("--sync-wait=0s");
    broker.env("SUTLER_ENVIRONMENT", repo_root().join("tests/environment.yaml")).start().await
}

async fn order(broker: &Broker) -> (Instance, Reply, Namespace) {
    let instance = broker.osb().instance(&random_name("cache"), "redis", "small-standard");
    let accepted = instance.start_provision(json!({"keep_deleted": "0s"})).await.expect(202);
    let name = slug(broker, &instance.id).await;
    (instance, accepted, Namespace { name })
}

async fn use_and_delete(broker: &Broker, store: Store, instance: &Instance, namespace: &Namespace) {
    let credentials = instance.bind("app", json!({})).await.credentials();
    let (host, port, password) = (&credentials["host"], &credentials["port"], &credentials["password"]);
    let from_parts = format!("redis://default:{}@{}:{port}", password.as_str().unwrap(), host.as_str().unwrap());
    assert_eq!(credentials["uri"], from_parts);
    let address = from_parts.as_str();
    let mut connection = eventually("Redis takes the login", || connect_redis(address)).await;
    connection.set("greeting", "hello").await.unwrap();
    assert_eq!(connection.get("greeting").await.unwrap().as_deref(), Some("hello"));
    let read = Ran::of(Command::new("redis-cli").args(["-u", &from_parts, "get", "greeting"])).await;
    assert!(read.stdout == "hello\n" && !read.stderr.contains("AUTH failed"), "{read:?}");
    let volume = kubectl(["-n", namespace, "get", "pvc", "-o", "jsonpath={.items[0].spec.volumeName}"]).await;

    instance.unbind("app").await.succeeded();
    instance.deprovision().await.succeeded();
    assert_eq!(kubectl(["get", "namespace", namespace, "--ignore-not-found", "-o", "name"]).await, "");
    let volumes = || kubectl(["get", "pv", &volume, "--ignore-not-found", "-o", "name"]);
    eventually("the volume is reclaimed", || async { volumes().await.is_empty() }).await;
    instance.start_deprovision().await.expect(410);
    assert_eq!(broker.metric("sutler_instances").await, 0.0);
    if store == Store::Kubernetes {
        let records = ["-n", broker.namespace(), "get", "composites.sutler.dev,bindings.sutler.dev", "-o", "name"];
        assert_eq!(kubectl(records).await, "");
    }
}

async fn lifecycle(store: Store) {
    let broker = shipped_catalog(store).await;
    let (instance, accepted, namespace) = order(&broker).await;
    instance.follow(accepted).await.succeeded();
    use_and_delete(&broker, store, &instance, &namespace).await;
}

async fn lifecycle_with_a_kill(store: Store) {
    let mut broker = shipped_catalog(store).await;
    // The install takes a fraction of a second, so a busy machine may be too late for it now and then.
    for _ in 0..8 {
        let (instance, accepted, namespace) = order(&broker).await;
        let releases = Api::<Secret>::namespaced(cluster::client().await, &namespace);
        let records = watcher(releases.clone(), watcher::Config::default().labels("owner=helm")).default_backoff();
        let mut records = pin!(records.applied_objects().filter_map(|record| async { record.ok() }));
        let first = tokio::time::timeout(PATIENCE, records.next()).await.expect("a release is begun").unwrap();
        broker.kill();
        let history = || async {
            let records = releases.list(&ListParams::default().labels("owner=helm")).await.unwrap();
            records.iter().map(|record| record.labels()["status"].clone()).collect::<Vec<_>>()
        };
        let was_cut_off = history().await == ["pending-install"];
        broker.restart().await;
        instance.follow(accepted).await.succeeded();
        assert_eq!(history().await, ["deployed"]);
        let in_use = releases.get("redis").await.unwrap().data.unwrap().remove("admin-password").unwrap().0;
        assert_eq!(values_of(&first)["adminPassword"], String::from_utf8(in_use).unwrap());
        use_and_delete(&broker, store, &instance, &namespace).await;
        if was_cut_off {
            return;
        }
    }
    panic!("the kill never came during the install");
}

fn values_of(record: &Secret) -> Value {
    let packed = BASE64_STANDARD.decode(&record.data.as_ref().unwrap()["release"].0).unwrap();
    let mut release = String::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut release).unwrap();
    serde_json::from_str::<Value>(&release).unwrap()["config"].take()
}

#[tokio::test]
async fn redis_is_ordered_used_and_deleted_on_sqlite() {
    lifecycle(Store::Sqlite).await;
}

#[tokio::test]
async fn redis_is_ordered_used_and_deleted_on_kubernetes() {
    lifecycle(Store::Kubernetes).await;
}

#[tokio::test]
async fn a_kill_during_the_install_is_survived_on_sqlite() {
    lifecycle_with_a_kill(Store::Sqlite).await;
}

#[tokio::test]
async fn a_kill_during_the_install_is_survived_on_kubernetes() {
    lifecycle_with_a_kill(Store::Kubernetes).await;
}
