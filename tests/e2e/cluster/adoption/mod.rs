//! Taking over what someone else has made.

mod retire;
mod vshn;

use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::Ran,
    cluster::{Namespace, helm, kubectl},
    connect_redis, repo_root,
    wait::eventually,
};

const CATALOG: &str = "tests/e2e/cluster/adoption/catalog";

async fn adopt(broker: &Broker, adoption: &Value, flags: &[&str]) -> Ran {
    std::fs::write(broker.dir().join("adopt.yaml"), adoption.to_string()).unwrap();
    broker.cli([&["adopt", "adopt.yaml"], flags].concat()).await
}

#[track_caller]
fn assert_fails(ran: Ran, cause: &str) {
    assert!(ran.code == Some(1) && ran.stdout.contains(cause), "{ran:?}");
}

#[tokio::test]
async fn a_redis_from_helm_install_is_adopted_with_no_pod_restarted() {
    let (home, broker) = tokio::join!(Namespace::new(), Broker::on(Store::Kubernetes).catalog(CATALOG).start());
    let chart = repo_root().join(CATALOG).join("chart");
    let values = "--set=password=the-old-password,memory=32mb";
    helm(["install", "legacy", chart.to_str().unwrap(), "-n", &home, "--wait", values]).await;
    let connect = async |uri: &str| connect_redis(uri).await;
    let uri = format!("redis://:the-old-password@redis.{home}.svc");
    eventually("Redis answers", || async { connect(&uri).await?.set("greeting", "hello").await }).await;
    let pod = "-o=jsonpath={.metadata.uid} {.status.containerStatuses[0].containerID}";
    let versions = "-o=jsonpath={.items[*].metadata.resourceVersion}";
    let pod = || kubectl(["get", "pod/redis-0", "-n", &home, pod]);
    let versions = || kubectl(["get", "secrets,services,statefulsets", "-n", &home, versions]);
    let (pod_before, versions_before) = (pod().await, versions().await);

    let adoption = json!({
        "id": "cache-1", "platform": "default", "organization": "org", "space": "space",
        "service": "redis", "plan": "small", "slug": home.name(), "bindings": [{"id": "app"}],
        "resources": {"server": {"name": "legacy"}, "admin": {"secretRef": {"namespace": home.name(), "name": "redis", "key": "password"}}},
    });
    for (mistake, cause) in [
        (json!({"plan": "large"}), "would restart its pods"),
        (json!({"resources": {"server": {"name": "misspelt"}}}), "nothing is there to take over"),
        (json!({"resources": {"admin": null}}), "its present value is not given"),
        (json!({"resources": {"admin": {"secretRef": null, "value": "another-password"}}}), "would change"),
        (json!({"resources": {"sever": {"new": true}}}), "sever: the plan has no such resource"),
    ] {
        let mut wrong = adoption.clone();
        json_patch::merge(&mut wrong, &mistake);
        assert_fails(adopt(&broker, &wrong, &["--yes"]).await, cause);
    }
    let preview = adopt(&broker, &adoption, &[]).await.ok();
    assert!(preview.contains("update server (helm)") && !preview.contains("the-old-password"), "{preview}");
    assert_eq!(versions().await, versions_before);
    assert_eq!(
        kubectl(["get", "composites.sutler.dev,revisions.sutler.dev", "-n", broker.namespace(), "-o=name"]).await,
        ""
    );

    assert_eq!(adopt(&broker, &adoption, &["--yes", "-o=json"]).await.json()[0]["outcome"], "adopted");
    assert_eq!(adopt(&broker, &adoption, &["--yes", "-o=json"]).await.json()[0]["outcome"], "alreadyAdopted");
    let instance = broker.osb().instance("cache-1", "redis", "small");
    assert_eq!(instance.fetch_binding("app").await.expect(200).body["credentials"]["uri"], uri);
    assert_eq!(connect(&uri).await.unwrap().get("greeting").await.unwrap().as_deref(), Some("hello"));
    assert_eq!(pod().await, pod_before);
    assert!(broker.cli(["audit", "cache-1"]).await.ok().contains("adopt"));
    assert!(!broker.log().contains("the-old-password"));
    let mut twice = adoption.clone();
    twice["id"] = "cache-2".into();
    assert_fails(adopt(&broker, &twice, &["--yes"]).await, "belongs to another instance");

    instance.deprovision().await.succeeded();
    assert_eq!(kubectl(["get", "statefulsets,secrets", "-n", &home, "-o=name"]).await, "");
}

#[tokio::test]
async fn a_failed_adoption_destroys_nothing_and_can_be_dropped_or_tried_again() {
    let (home, broker) =
        tokio::join!(Namespace::new(), Broker::on(Store::Sqlite).with_cluster().catalog(CATALOG).start());
    kubectl(["create", "secret", "generic", "list", "-n", &home, "--from-literal=all=first-password;second-password;"])
        .await;
    let list = || {
        kubectl(["get", "secret/list", "-n", &home, "-o=go-template={{.metadata.uid}} {{.data.all | base64decode}}"])
    };
    let before = list().await;
    std::fs::write(broker.dir().join("first"), "first-password\n").unwrap();
    let adoption = json!({
        "id": "shared", "platform": "default", "organization": "org", "service": "list", "plan": "default",
        "slug": home.name(),
        "bindings": [
            {"id": "a", "resources": {"login": {"file": "first"}}},
            {"id": "b", "resources": {"login": {"value": "second-password"}}},
        ],
    });
    let instance = broker.osb().instance("shared", "list", "default");
    assert_fails(adopt(&broker, &adoption, &["--yes"]).await, "did not finish in time");
    instance.start_update(json!({})).await.expect(422);
    broker.cli(["delete", "shared"]).await.ok();
    assert_eq!((list().await, broker.cli(["list", "-o=json"]).await.json()), (before.clone(), json!([])));

    assert_fails(adopt(&broker, &adoption, &["--yes"]).await, "did not finish in time");
    assert_eq!(list().await, before);
    kubectl(["create", "configmap", "gate", "-n", &home]).await;
    eventually("a retry succeeds", || async { adopt(&broker, &adoption, &["--yes"]).await.code == Some(0) }).await;
    assert_eq!(list().await, before);
    assert_eq!(instance.fetch_binding("a").await.expect(200).body["credentials"]["password"], "first-password");
    eventually("a binding is revoked", || async { instance.unbind("a").await.is_success }).await;
    assert!(list().await.ends_with(" second-password;"));
}
