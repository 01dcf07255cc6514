//! What a resource consists of, by which the engine tells that two of them overlap.

use serde_json::{Value, json};
use sutler_compositions::provider::{Cluster, Request, State};
use sutler_tests::{cluster, provider::MAIN};

use super::{Fixture, annotated, claim, config_map, host, kept, stateful_set};

async fn uids(rig: &Fixture, request: &Request) -> Vec<String> {
    rig.provider(request).uids(request, &host()).await.unwrap()
}

async fn uids_of(rig: &Fixture, objects: &str) -> Vec<String> {
    let uids = rig.kubectl(&format!("get {objects} -o jsonpath={{.items[*].metadata.uid}}")).await;
    let mut uids: Vec<_> = uids.split(' ').map(str::to_owned).collect();
    uids.sort();
    uids
}

#[tokio::test]
async fn a_release_consists_of_its_objects_hooks_records_and_claims_under_any_cluster_name() {
    let hook = annotated(config_map("hook"), "helm.sh/hook", "pre-install");
    let mut rig = Fixture::new(json!({"objects": [stateful_set(1, json!({})), hook]})).await;
    rig.converge().await.unwrap();
    let expected =
        uids_of(&rig, "cm,secret,service,deployment,statefulset,pvc --field-selector=metadata.name!=kube-root-ca.crt")
            .await;
    assert_eq!(expected.len(), 8);
    let request = rig.request(MAIN);
    assert_eq!(uids(&rig, &request).await, expected);

    let kubeconfig = cluster::kubectl(["config", "view", "--raw", "--flatten"]).await.into();
    let alias = Request { cluster: Cluster::Other { name: "alias".into(), kubeconfig }, memo: Value::Null, ..request };
    assert_eq!(uids(&rig, &alias).await, expected);
    assert_eq!(uids(&rig, &Request { owner: "another".into(), ..alias.clone() }).await, [""; 0]);

    let mut object = Request { spec: stateful_set(1, json!({})), ..alias };
    object.spec["metadata"]["namespace"] = rig.namespace.name().into();
    assert_eq!(uids(&rig, &object).await, uids_of(&rig, "statefulset,pvc").await);
    assert_eq!(uids(&rig, &Request { owner: "another".into(), ..object }).await, [""; 0]);
}

#[tokio::test]
async fn a_chart_cannot_take_an_object_of_its_instance_even_as_a_hook() {
    for theirs in [claim("data"), annotated(claim("data"), "helm.sh/hook", "pre-install")] {
        let mut rig = Fixture::new(json!({"objects": [theirs]})).await;
        rig.add("disk", claim("data"));
        rig.resource(MAIN)["after"] = json!(["disk"]);
        let refusal = rig.refusal().await;
        assert!(refusal.contains("PersistentVolumeClaim/data already exists"), "{refusal}");
    }
}

#[tokio::test]
async fn a_claim_that_another_resource_provides_is_no_part_of_the_stateful_set() {
    let mut rig = Fixture::new(json!({"objects": [stateful_set(1, json!({}))]})).await;
    rig.add("disk", claim("data-db-0"));
    rig.resource(MAIN)["after"] = json!(["disk"]);
    rig.converge().await.unwrap();
    let (request, uid) = (rig.request(MAIN), rig.uid("pvc/data-db-0").await);
    assert!(!uids(&rig, &request).await.contains(&uid));
    rig.remove(MAIN);
    rig.converge_allowing(&[MAIN]).await.unwrap();
    assert_eq!((rig.uid("statefulset/db").await, rig.uid("pvc/data-db-0").await), (String::new(), uid));
}

#[tokio::test]
async fn a_resource_is_not_absent_while_a_claim_of_it_is_left() {
    let mut rig = Fixture::new(json!({"objects": [kept(claim("data"))]})).await;
    rig.converge().await.unwrap();
    let request = Request { memo: Value::Null, ..rig.request(MAIN) };
    rig.destroy().await.unwrap();
    let state = async |rig: &Fixture, request| rig.provider(request).observe(request, &host()).await.unwrap().state;
    assert_eq!(state(&rig, &request).await, State::Outdated);
    rig.kubectl("delete pvc data").await;
    assert_eq!(state(&rig, &request).await, State::Absent);

    let [mut rig, _] = Fixture::both(|_| stateful_set(1, json!({}))).await;
    rig.converge().await.unwrap();
    rig.kill();
    rig.kubectl("delete statefulset db").await;
    let mut request = rig.request(MAIN);
    request.spec["spec"]["minReadySeconds"] = 1.into();
    assert_eq!(state(&rig, &request).await, State::Outdated);
}
