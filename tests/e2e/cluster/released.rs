//! A Kubernetes store that a release wrote, with its objects and Helm records. See tests/fixtures/format-1.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
    core::GroupVersionKind,
};
use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use sutler_store::{Draft, Kind};
use sutler_tests::{
    Store,
    cluster::{Namespace, client, helm, kubectl},
    connect_redis,
    wait::eventually,
};

use crate::released::{fixture::Fixture, scenario};

/// What the cluster assigns, and would refuse or misread in a new object.
const ASSIGNED: [(&str, &[&str]); 2] = [
    ("metadata", &["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]),
    ("spec", &["clusterIP", "clusterIPs", "volumeName", "nodeName"]),
];

fn api_for(client: &Client, object: &DynamicObject) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap());
    match &object.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Makes an object as it was saved, with its field managers. Gives its new UID.
async fn restore(client: &Client, mut saved: Value) -> String {
    for (part, fields) in ASSIGNED {
        if let Some(part) = saved.get_mut(part).and_then(Value::as_object_mut) {
            part.retain(|field, _| !fields.contains(&field.as_str()));
        }
    }
    let mut object: DynamicObject = serde_json::from_value(saved).unwrap();
    object.metadata.finalizers = None;
    if let Some(annotations) = &mut object.metadata.annotations {
        annotations.retain(|key, _| !key.starts_with("pv.kubernetes.io/"));
    }
    let (api, name) = (api_for(client, &object), object.metadata.name.clone().unwrap());
    if name == "kube-system" {
        return api.get(&name).await.unwrap().metadata.uid.unwrap();
    }
    let managers = object.metadata.managed_fields.take();
    // A namespace of an earlier run may still be terminating, and a new one has no service account yet.
    let params = Default::default();
    let made = eventually(&format!("{name} is restored"), || api.create(&params, &object)).await;
    if managers.is_some() {
        let patch = Patch::Merge(json!({"metadata": {"managedFields": managers}}));
        api.patch(&name, &Default::default(), &patch).await.unwrap();
    }
    made.metadata.uid.unwrap()
}

/// Restores the objects and the store. No object can be given its old UID, so the instances' records get the new ones
/// in their place. Every other byte of them stays as the release wrote it.
async fn restore_all(fixture: &Fixture, namespace: &str) {
    let client = client().await;
    let mut uids = Vec::new();
    for object in fixture.list("objects.json") {
        uids.push((object["metadata"]["uid"].as_str().unwrap().to_owned(), restore(&client, object).await));
    }
    // Opening any store installs the CRDs.
    sutler_store::Store::kubernetes(client.clone(), &Namespace::uncreated(), None).await.unwrap();
    for mut record in fixture.list("store.json") {
        record["metadata"]["namespace"] = namespace.into();
        restore(&client, record).await;
    }
    let store = sutler_store::Store::kubernetes(client, namespace, None).await.unwrap();
    for record in store.list(Kind::Composite).await.unwrap() {
        let body = uids.iter().fold(String::from_utf8(record.body).unwrap(), |body, (old, new)| body.replace(old, new));
        let draft = Draft { key: record.key, summary: Default::default(), body: body.into_bytes() };
        store.replace(Kind::Composite, draft, record.version).await.unwrap();
    }
}

#[tokio::test]
async fn a_released_kubernetes_store_carries_on_without_a_restart_or_a_new_helm_revision() {
    let fixture = Fixture::open("kubernetes");
    let shared = Namespace { name: "format-1".into() };
    let home = Namespace { name: format!("format-1-{}", fixture.slug("redis")) };
    kubectl(["delete", "namespace", &shared, &home, "--ignore-not-found"]).await;
    let environment =
        "{apiVersion: sutler.dev/v1, kind: Environment, metadata: {name: test}, spec: {values: {cluster: true}}}";
    let builder = fixture.broker(Store::Kubernetes).side_file("environment.yaml", environment);
    let mut broker = builder.flag("--environment=environment.yaml").prepare().await;
    restore_all(&fixture, broker.namespace()).await;

    // This Redis saves nothing, so the key is there only as long as its process lives.
    let address = fixture.redis_uri();
    let connect = || connect_redis(address);
    eventually("Redis runs", || async { connect().await?.set("greeting", "hello").await }).await;
    let field = async |object: &str, path: &str| {
        kubectl(["get", object, "-n", &home, "-o", &format!("jsonpath={{{path}}}")]).await
    };
    let workload = async || {
        let greeting = connect().await.unwrap().get("greeting").await.unwrap();
        (
            field("pod/redis-0", ".metadata.uid").await,
            field("statefulset/redis", ".metadata.generation").await,
            greeting,
        )
    };
    let release = format!("{}-server", fixture.slug("redis"));
    let history = async || -> Vec<Value> {
        serde_json::from_str(&helm(["history", &release, "-n", &home, "-o", "json"]).await).unwrap()
    };
    let (old_workload, old_history) = (workload().await, history().await);
    assert_eq!(old_history.len(), 2);

    broker.restart().await;
    scenario::all_is_as_the_release_left_it(&fixture, &broker).await;
    scenario::a_handed_over_instance_stays_retired(&broker).await;
    scenario::operations_in_flight_end(&fixture, &mut broker).await;

    // The repair shows that the broker has taken the release up.
    kubectl(["patch", "configmap", "notes", "-n", &home, "-p", r#"{"data": {"motto": "edited"}}"#]).await;
    eventually("the drift is repaired", || async { field("configmap/notes", ".data.motto").await == "second" }).await;
    assert_eq!(history().await, old_history);
    assert_eq!(workload().await, old_workload);

    let instance = broker.osb().instance("redis", "redis", "helm");
    instance.update(json!({"parameters": {"motto": "third"}})).await.succeeded();
    assert_eq!(field("configmap/notes", ".data.motto").await, "third");
    assert_eq!(history().await.len(), 3);
    assert_eq!(workload().await, old_workload);
    assert_eq!(instance.bind("second", json!({})).await.credentials(), *fixture.credentials("redis"));

    scenario::new_requests_work(&fixture, &broker).await;
    scenario::everything_can_be_deleted(&broker).await;
    let left = kubectl(["get", "configmaps,persistentvolumeclaims,pods", "-n", &shared, "-o", "name"]).await;
    let kept = fixture.slug("handed-over");
    let expected =
        ["configmap/kube-root-ca.crt".into(), format!("configmap/{kept}"), format!("persistentvolumeclaim/{kept}")];
    assert_eq!(left.lines().collect::<Vec<_>>(), expected);
    assert_eq!(kubectl(["get", "namespace", &home, "--ignore-not-found"]).await, "");
}
