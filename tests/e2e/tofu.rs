//! The `tofu` kind through the broker, with the small providers.

use std::fs;

use serde_json::json;
use sutler_tests::{
    Broker,
    broker::{ADMIN_TOKEN, Instance, PASSWORD},
    tofu,
    wait::eventually,
};

const LOGIN: &str = "first-cloud-login";

const CATALOG: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: thing}
spec:
  description: A thing
  composition: thing
  parameters:
    required: [folder]
    properties:
      folder: {type: string}
      length: {type: integer, default: 20}
  plans: [{name: only, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: thing}
spec:
  resources:
    thing:
      tofu:
        module: ./module
        env: "{{lookup secrets (concat 'cloud-' instance.owner.organization)}}"
        vars: {folder: "{{params.folder}}", length: "{{params.length}}"}
        deleteFirst: {terraform_data.store: Empty it first.}
  binding:
    credentials: {key: "{{resources.thing.outputs.key}}"}
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  secrets:
    cloud-org: {env: {LOGIN: CLOUD_LOGIN}}
    cloud-another: {env: {LOGIN: UNSET}}
"#;

/// The folder plays the cloud. It accepts the login in `login`, holds up a creation while `slow` exists, and refuses
/// a deletion while `full` does.
const MODULE: &str = r#"
variable "folder" { type = string }
variable "length" { type = number }

resource "random_password" "key" {
  length  = var.length
  special = false
}

resource "terraform_data" "store" {
  input = var.folder

  provisioner "local-exec" {
    working_dir = var.folder
    command     = "env >env; echo ${random_password.key.result} >>keys; while [ -e slow ]; do sleep 0.1; done; touch store"
  }

  provisioner "local-exec" {
    when        = destroy
    working_dir = self.input
    command     = "[ $LOGIN = $(cat login) ] && [ ! -e full ] && rm store"
  }
}

output "key" {
  value     = random_password.key.result
  sensitive = true
}
"#;

async fn start() -> (Broker, Instance) {
    let broker = tofu::broker().file("catalog.yaml", CATALOG).file("module/main.tf", MODULE);
    let broker = broker.flag("--sync-wait=0s").env("CLOUD_LOGIN", LOGIN).side_file("cloud/login", LOGIN).start().await;
    let instance = broker.osb().instance("one", "thing", "only");
    (broker, instance)
}

/// Stops the broker in the middle of an apply. The next one must finish the order with the key that was made by then.
async fn interrupted_order(stop: impl AsyncFnOnce(&mut Broker)) -> (Broker, String) {
    let (mut broker, instance) = start().await;
    let cloud = broker.dir().join("cloud");
    fs::write(cloud.join("slow"), "").unwrap();
    let (first, key) = tokio::join!(
        instance.start_provision(json!({"folder": cloud})),
        eventually("the module is half applied", || async {
            fs::read_to_string(cloud.join("keys")).ok()?.strip_suffix('\n').map(str::to_owned)
        })
    );

    stop(&mut broker).await;
    broker.restart().await;
    eventually("the interrupted creation is tried again", || async {
        fs::read_to_string(cloud.join("keys")).unwrap().lines().count() == 2
    })
    .await;
    fs::remove_file(cloud.join("slow")).unwrap();
    instance.follow(first.expect(202)).await.succeeded();
    assert_eq!(instance.bind("app", json!({})).await.credentials(), json!({"key": key}));
    (broker, key)
}

#[tokio::test]
async fn a_broker_that_is_told_to_stop_leaves_no_state_on_its_own_disk() {
    interrupted_order(async |broker| {
        assert!(broker.terminate().await.success());
        broker.settings.variables.insert("SUTLER_CACHE_DIR".into(), "another-disk".into());
    })
    .await;
}

#[tokio::test]
async fn killing_the_broker_during_an_apply_needs_no_manual_step() {
    let (broker, key) = interrupted_order(async |broker| broker.kill()).await;
    let cloud = broker.dir().join("cloud");
    let env = fs::read_to_string(cloud.join("env")).unwrap();
    assert!(env.contains(LOGIN) && !env.contains(PASSWORD) && !env.contains(ADMIN_TOKEN));
    let files = walkdir::WalkDir::new(broker.dir()).into_iter().filter_entry(|entry| entry.path() != cloud);
    for file in files.flatten().filter(|entry| entry.file_type().is_file()) {
        let text = String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned();
        assert!(!text.contains(&key) && !text.contains(LOGIN), "{} holds a secret", file.path().display());
    }
}

#[tokio::test]
async fn an_instance_outlasts_refused_changes_and_a_rotated_login() {
    let (mut broker, instance) = start().await;
    let cloud = broker.dir().join("cloud");
    instance.provision(json!({"folder": cloud})).await.succeeded();
    let key = fs::read_to_string(cloud.join("keys")).unwrap();

    let refusal = instance.update(json!({"parameters": {"length": 30}})).await;
    assert!(!refusal.is_success && refusal.last.description().contains("random_password.key would be replaced"));

    fs::write(cloud.join("full"), "").unwrap();
    let refusal = instance.deprovision().await;
    assert!(!refusal.is_success && refusal.last.description().contains("Empty it first."), "{}", refusal.last.text);
    assert_eq!(instance.bind("cleaner", json!({})).await.credentials()["key"], key.trim());
    fs::remove_file(cloud.join("full")).unwrap();
    instance.unbind("cleaner").await.succeeded();

    fs::write(cloud.join("login"), "second-cloud-login").unwrap();
    broker.settings.variables.insert("CLOUD_LOGIN".into(), "second-cloud-login".into());
    broker.restart().await;
    instance.deprovision().await.succeeded();
    assert!(!cloud.join("store").exists());
}

#[tokio::test]
async fn its_state_is_handed_over_with_the_instance_and_is_not_collected() {
    let ((old, instance), (mut new, arrived)) = tokio::join!(start(), start());
    let cloud = old.dir().join("cloud");
    instance.provision(json!({"folder": cloud})).await.succeeded();
    let credentials = instance.bind("app", json!({})).await.credentials();

    let (file, phrase) = (old.dir().join("state.sutler"), old.dir().join("phrase"));
    fs::write(&phrase, "a passphrase for tests").unwrap();
    let common = [file.to_str().unwrap(), "--passphrase-file", phrase.to_str().unwrap()];
    old.cli(["export", "--hand-over"].iter().chain(&common)).await.ok();
    new.cli(["import"].iter().chain(&common)).await.ok();
    new.cli(["resume", "--all"]).await.ok();

    // Once an unused revision has been collected, the collector has been over the state too.
    let unused = new.osb().instance("unused", "thing", "only").owned_by("another", "space");
    new.edit_catalog("catalog.yaml", &CATALOG.replace("Empty it first.", "Empty it.")).await;
    unused.provision(json!({"folder": cloud})).await.failed();
    unused.deprovision().await.succeeded();
    fs::write(new.catalog_dir().join("catalog.yaml"), CATALOG).unwrap();
    new.settings.variables.insert("SUTLER_COLLECT_AFTER".into(), "200ms".into());
    new.restart().await;
    eventually("a revision is collected", || async { new.log().contains("collected") }).await;

    assert_eq!(arrived.bind("later", json!({})).await.credentials(), credentials);
    arrived.deprovision().await.succeeded();
    assert!(!cloud.join("store").exists());
    assert_eq!(fs::read_to_string(cloud.join("keys")).unwrap().lines().count(), 1);
}

#[tokio::test]
async fn without_a_cloud_login_the_shipped_catalog_is_served_and_a_bucket_says_what_it_lacks() {
    let broker = tofu::broker().catalog("services").start().await;
    let order = broker.osb().instance("one", "bucket", "standard").provision(json!({})).await;
    assert!(!order.is_success && order.last.description().contains("`secrets.aws`"), "{}", order.last.text);
}
