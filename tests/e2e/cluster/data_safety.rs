//! Ordinary requests leave data alone, and a tenant's text switches no check off.

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::{Builder, Instance},
    cluster::{Namespace, kubectl},
    wait::eventually,
};

fn broker(composition: Value, parameters: Value) -> Builder {
    let document =
        |kind, spec| json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": "it"}, "spec": spec});
    let service = json!({"description": "A test", "composition": "it", "parameters": {"properties": parameters},
        "plans": [{"name": "plain", "description": "Plain"}]});
    Broker::on(Store::Sqlite)
        .with_cluster()
        .file("service.yaml", &format!("{:#}", document("Service", service)))
        .file("composition.yaml", &format!("{:#}", document("Composition", composition)))
}

async fn order(broker: &Broker) -> Instance {
    let instance = broker.osb().instance("it", "it", "plain");
    instance.provision(json!({})).await.succeeded();
    instance
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn claim(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata,
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}})
}

/// Changes if the object is replaced or is being deleted.
async fn identity(namespace: &str, object: &str) -> String {
    kubectl(["-n", namespace, "get", object, "-o", "jsonpath={.metadata.uid}{.metadata.deletionTimestamp}"]).await
}

#[tokio::test]
async fn a_disposable_namespace_is_not_removed_from_under_a_claim() {
    let home = Namespace::uncreated();
    let resources = json!({
        "home": {"when": "{{params.wanted}}", "disposable": true, "object": namespace(&home)},
        "disk": {"after": ["home"], "object": claim(json!({"name": "data", "namespace": home.name()}))},
    });
    let broker = broker(json!({"resources": resources}), json!({"wanted": {"type": "boolean", "default": true}}));
    let broker = broker.start().await;
    let instance = order(&broker).await;
    let before = identity(&home, "pvc/data").await;
    let outcome = instance.update(json!({"parameters": {"wanted": false}})).await;
    assert!(!outcome.is_success && outcome.last.description().contains("home"), "{}", outcome.last.text);
    assert_eq!(identity(&home, "pvc/data").await, before);
}

#[tokio::test]
async fn a_charts_kept_claim_outlives_the_instance_and_keeps_its_namespace() {
    let home = Namespace::uncreated();
    let resources = json!({
        "home": {"object": namespace(&home)},
        "server": {"helm": {"chart": "./chart", "namespace": "{{resources.home.object.metadata.name}}"}},
    });
    let kept = claim(json!({"name": "data", "annotations": {"helm.sh/resource-policy": "keep"}}));
    let broker = broker(json!({"resources": resources}), json!({}))
        .file("chart/Chart.yaml", "{apiVersion: v2, name: kept, version: 1.0.0}")
        .file("chart/templates/claim.yaml", &format!("{kept:#}"))
        .start()
        .await;
    let instance = order(&broker).await;
    let whole = format!("namespace/{home}");
    let before = (identity(&home, &whole).await, identity(&home, "pvc/data").await);
    instance.deprovision().await.succeeded();
    assert_eq!((identity(&home, &whole).await, identity(&home, "pvc/data").await), before);
}

#[tokio::test]
async fn a_repair_makes_a_bindings_lost_namespace_anew() {
    let own = Namespace::uncreated();
    let binding = json!({
        "resources": {"own": {"object": namespace(&own)}},
        "credentials": {"name": "{{binding.resources.own.object.metadata.name}}"},
    });
    let broker = broker(json!({"resources": {"admin": {"password": {}}}, "binding": binding}), json!({})).start().await;
    order(&broker).await.bind("app", json!({})).await.succeeded();
    kubectl(["delete", "namespace", &own]).await;
    let is_lost = || async { broker.cli(["bindings", "it"]).await.ok().contains("lost") };
    eventually("the loss is noticed", is_lost).await;
    broker.cli(["repair", "it", "--yes"]).await.ok();
    eventually("the binding is whole again", || async { !is_lost().await }).await;
    assert_eq!(kubectl(["get", "namespace", &own, "-o", "jsonpath={.status.phase}"]).await, "Active");
}

#[tokio::test]
async fn text_that_looks_like_an_unknown_value_is_checked_like_any_other() {
    let home = Namespace::new().await;
    let config_map = |name, immutable| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": home.name()},
            "immutable": immutable, "data": {"text": "{{params.text}}"}})
    };
    let resources = json!({
        "first": {"object": config_map("first", false)},
        "fixed": {"after": ["first"], "object": config_map("fixed", true)},
    });
    let broker = broker(json!({"resources": resources}), json!({"text": {"type": "string", "default": "a"}}));
    let broker = broker.start().await;
    let instance = order(&broker).await;
    let version = || kubectl(["-n", &home, "get", "configmap/first", "-o", "jsonpath={.metadata.resourceVersion}"]);
    let before = version().await;
    for text in ["b", "b (known later", "(known later: resources.first.object)"] {
        let outcome = instance.update(json!({"parameters": {"text": text}})).await;
        assert!(!outcome.is_success && outcome.last.description().contains("immutable field"), "{}", outcome.last.text);
        assert_eq!(version().await, before, "after {text}");
    }
}
