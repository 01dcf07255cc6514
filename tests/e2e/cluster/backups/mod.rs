//! The backups of the shipped services, in real pods and a real S3 server.

mod lost_cluster;
mod mariadb;
mod postgres;
pub mod redis;

use serde_json::{Value, json};
use sutler_tests::{
    broker::{Broker, Builder, Instance, Store},
    cluster::Namespace,
    s3::S3,
};

use super::redis_kit::{OPENSHIFT_IDS, Pods, environment};

/// The shipped catalog with backups, whose pods run as a user without a passwd entry. `more` goes into the Environment's
/// `spec`.
fn broker(store: Store, s3: &S3, more: &Value) -> Builder {
    let mut site: Value = serde_saphyr::from_str(&environment(&format!("pod: {{{OPENSHIFT_IDS}}}"))).unwrap();
    json_patch::merge(&mut site["spec"], &s3.environment());
    json_patch::merge(&mut site["spec"], more);
    let broker = Broker::on(store).catalog("services").side_file("site.yaml", &site.to_string());
    s3.give_login(broker.flag("--environment=site.yaml"))
}

async fn order(broker: &Broker, id: &str, service: &str, plan: &str, parameters: Value) -> Instance {
    let instance = broker.osb().instance(id, service, plan);
    instance.provision(parameters).await.succeeded();
    instance
}

/// Orders an instance that has a namespace.
async fn order_server(broker: &Broker, id: &str, service: &str, plan: &str, parameters: Value) -> (Instance, Pods) {
    let instance = broker.osb().instance(id, service, plan);
    let accepted = instance.start_provision(parameters).await.expect(202);
    let slug = describe(broker, id).await["slug"].as_str().unwrap().to_owned();
    let pods = Pods(Namespace { name: slug });
    instance.follow(accepted).await.succeeded();
    (instance, pods)
}

async fn describe(broker: &Broker, id: &str) -> Value {
    broker.cli(["explain", id, "-o", "json"]).await.json()["instance"].take()
}

/// Gives the backup's id.
async fn back_up(broker: &Broker, id: &str) -> String {
    broker.cli(["backup", id]).await.ok();
    let listed = broker.cli(["backups", id, "-o", "json"]).await.json();
    listed["backups"][0]["id"].as_str().unwrap_or_else(|| panic!("{listed}")).to_owned()
}

async fn restore(broker: &Broker, id: &str, backup: &str) {
    broker.cli(["restore", id, "--backup", backup, "--yes"]).await.ok();
}

fn copy_of(id: &str, backup: &str) -> Value {
    json!({"restore_from": id, "restore_backup": backup})
}

/// A preview looks at the instance's resources as they are now.
async fn assert_no_drift(broker: &Broker, id: &str) {
    let preview = broker.cli(["update", id, "--dry-run", "-c", "{}"]).await.ok();
    assert!(preview.contains("No resource changes"), "{preview}");
}

#[tokio::test]
async fn the_shipped_services_pass_their_live_tests() {
    let s3 = S3::start_for_pods().await;
    let broker = broker(Store::Sqlite, &s3, &json!({})).with_cluster().start().await;
    let (catalog, site) = (sutler_tests::repo_root().join("services"), broker.dir().join("site.yaml"));
    let test = async |case| {
        broker
            .cli(["test", "--live", catalog.to_str().unwrap(), case, "--environment", site.to_str().unwrap()])
            .await
            .ok()
    };
    let (redis, mariadb) = tokio::join!(test("redis-keeps-its-keys"), test("mariadb-database-keeps-its-rows"));
    assert!(redis.contains("ordered, bound, backed up, restored, updated, deleted"), "{redis}");
    assert!(mariadb.contains("ordered, bound, backed up, restored, deleted"), "{mariadb}");
}
