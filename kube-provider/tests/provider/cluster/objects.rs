use serde_json::{Value, json};
use sutler_compositions::{
    host::SecretReader,
    provider::{Action, Depth, Request, State},
};
use sutler_tests::{
    cluster,
    provider::{MAIN, MemoryHost, request},
    wait::eventually,
};

use super::{Fixture, clusters, provider, rig_for};

fn config_map() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "1", "b": "1"}})
}

#[tokio::test]
async fn an_object_is_made_repaired_changed_and_deleted() {
    let mut rig = Fixture::new(config_map()).await;
    rig.labels.insert("team".into(), "data".into());
    rig.resource(MAIN)["ignoreChanges"] = json!(["/data/b"]);
    let made = rig.converge().await.unwrap();
    assert_eq!(made.readable["object"]["metadata"]["labels"], json!({"team": "data", "sutler.dev/owner": rig.slug()}));

    rig.kubectl(r#"patch cm it -p {"data":{"a":"2","b":"2","theirs":"2"}}"#).await;
    assert_eq!(rig.next_state().await, State::Drifted("ConfigMap/it was changed at /data/a".into()));
    assert_eq!(rig.settled().await.readable["object"]["data"], json!({"a": "1", "b": "2", "theirs": "2"}));

    rig.spec()["data"] = json!({"b": "1", "c": "x\nkind: Secret"});
    assert_eq!(
        rig.converge().await.unwrap().readable["object"]["data"],
        json!({"b": "2", "c": "x\nkind: Secret", "theirs": "2"})
    );

    for damage in ["label cm it sutler.dev/owner-", "delete cm it"] {
        rig.kubectl(damage).await;
        assert!(matches!(rig.next_state().await, State::Drifted(_)));
        rig.settled().await;
    }
    rig.destroy().await.unwrap();
    assert_eq!(rig.kubectl("get cm it --ignore-not-found").await, "");
}

#[tokio::test]
async fn what_the_server_rewrites_is_not_drift() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "hunter2hunter2"}});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"memory": "1024Mi", "cpu": 0.5}}});
    for spec in [secret, quota] {
        let mut rig = Fixture::new(spec).await;
        let made = rig.converge().await.unwrap();
        let (changes, kind) = (rig.memo_changes(), rig.spec()["kind"].as_str().unwrap().to_owned());
        rig.kubectl(&format!("annotate {kind} it theirs=1")).await;
        eventually("the annotation is seen", || async {
            rig.observation(MAIN).readable["object"]["metadata"]["annotations"]["theirs"] == "1"
        })
        .await;
        assert_eq!(rig.observe().await.unwrap().state, State::Current);
        assert_eq!(rig.memo_changes(), changes);
        if kind == "Secret" {
            assert!(made.secrets.contains(&"hunter2hunter2".to_owned()));
            assert_eq!(clusters(&rig.namespace).await.read(None, "it").await.unwrap()["password"], "hunter2hunter2");
        }
    }
}

#[tokio::test]
async fn a_foreign_object_is_untouched_even_in_a_race_until_it_is_adopted() {
    let mut rig = Fixture::new(config_map()).await;
    let (provider, request, host) = (provider().await, request(rig.spec().clone()), MemoryHost::new());
    let seen = provider.observe(&request, &host).await.unwrap();
    assert_eq!(seen.state, State::Absent);
    rig.kubectl("create cm it --from-literal=a=theirs").await;
    let raced = provider.apply(&Request { memo: seen.memo, ..request }, &host).await.err().unwrap();
    assert!(raced.permanent && raced.message.contains("Sutler did not make it"), "{raced}");
    rig.kubectl("label cm it sutler.dev/owner=another").await;
    assert!(rig.refusal().await.contains("belongs to another instance"));
    rig.destroy().await.unwrap();
    assert_eq!(rig.kubectl("get cm it -o jsonpath={.data.a}").await, "theirs");

    assert_eq!(rig.adopt(None, &[]).await.unwrap().readable["object"]["data"]["a"], "1");
}

#[tokio::test]
async fn a_data_source_is_waited_for_and_followed() {
    let mut rig = Fixture::new(json!({"apiVersion": "v1", "kind": "ConfigMap"})).await;
    rig.resource(MAIN)["observe"] = true.into();
    rig.begin(&[]).await.unwrap();
    assert_eq!(rig.observe().await.unwrap().state, State::Absent);
    rig.kubectl("create cm it --from-literal=a=1").await;
    assert_eq!(rig.finish().await.unwrap().readable["object"]["data"]["a"], "1");
    rig.kubectl(r#"patch cm it -p {"data":{"a":"2"}}"#).await;
    eventually("the change is followed", || async { rig.observation(MAIN).readable["object"]["data"]["a"] == "2" })
        .await;
}

#[tokio::test]
async fn an_immutable_change_is_found_beforehand_and_replaces_only_a_disposable_object() {
    let mut rig = Fixture::new(
        json!({"apiVersion": "v1", "kind": "Secret", "type": "a/b", "stringData": {"k": "planted-secret"}}),
    )
    .await;
    let uid = rig.converge().await.unwrap().readable["object"]["metadata"]["uid"].clone();
    rig.spec()["type"] = "c/d".into();
    assert!(rig.preview(Depth::Guarded).await.unwrap().problems.concat().contains("immutable field (type)"));
    assert!(rig.refusal().await.contains("immutable field (type)"));

    rig.resource(MAIN)["disposable"] = true.into();
    rig.spec()["type"] = "a/b".into();
    rig.converge_allowing(&[MAIN]).await.unwrap();
    rig.spec()["type"] = "c/d".into();
    assert_eq!(rig.preview(Depth::Guarded).await.unwrap().inner[0].action, Action::Replace);
    let object = rig.converge().await.unwrap().readable["object"].clone();
    assert!(object["type"] == "c/d" && object["metadata"]["uid"] != uid);
}

#[tokio::test]
async fn mistakes_are_named_and_can_be_deleted() {
    for (pointer, value, cause) in [
        ("/kind", json!("ConfigMop"), "has no kind ConfigMop"),
        ("/metadata/namespace", json!(null), "needs a metadata.namespace"),
        ("/metadata/namespace", json!("no-such-namespace"), "does not exist"),
        ("/metadata/name", json!("../secrets/x"), "not a valid name"),
        ("/data/a", json!(1), "expected string"),
    ] {
        let mut rig = Fixture::new(config_map()).await;
        *rig.spec().pointer_mut(pointer).unwrap() = value;
        let refusal = rig.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
        rig.destroy().await.unwrap();
    }
}

#[tokio::test]
async fn a_repointed_cluster_is_refused() {
    let mut rig = Fixture::new(config_map()).await;
    rig.converge().await.unwrap();
    let (provider, mut request, host) = (provider().await, rig.request(MAIN), MemoryHost::new());
    request.memo["inventory"]["cluster"] = "another".into();
    let error = provider.observe(&request, &host).await.err().unwrap();
    assert!(error.permanent && error.message.contains("not the one that this was made in"), "{error}");
    assert!(provider.delete(&request, &host).await.unwrap_err().permanent);
}

#[tokio::test]
async fn a_namespace_that_came_back_empty_is_not_refilled_until_repaired() {
    let mut inner = Fixture::new(config_map()).await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": inner.namespace.name()}});
    let mut outer = rig_for(namespace, cluster::config().await);
    outer.adopt(None, &[]).await.unwrap();
    inner.converge().await.unwrap();

    inner.kubectl(&format!("delete namespace {}", inner.namespace)).await;
    inner.kubectl(&format!("create namespace {}", inner.namespace)).await;
    let lost = State::Lost(format!("Namespace/{} was replaced by another of the same name", inner.namespace));
    for rig in [&outer, &inner.rig] {
        eventually("the replacement is noticed", || async { rig.observation(MAIN).state == lost }).await;
        assert!(provider().await.apply(&rig.request(MAIN), &MemoryHost::new()).await.is_err());
        rig.repair().await;
        assert_eq!(rig.observe().await.unwrap().state, State::Current);
    }
}

#[tokio::test]
async fn only_the_request_says_what_is_known_later() {
    let mut rig =
        Fixture::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "immutable": true, "data": {"a": "1"}})).await;
    rig.converge().await.unwrap();
    let (provider, mut request, host) = (provider().await, rig.request(MAIN), MemoryHost::new());
    let before = request.spec.clone();
    request.spec["data"]["a"] = "(known later: text)".into();
    let error = sutler_tests::provider::preview(&*provider, &request, &before, &host).await.unwrap_err();
    assert!(error.message.contains("immutable field"), "{error}");
    request.later = vec!["/data/a".into()];
    assert_eq!(sutler_tests::provider::preview(&*provider, &request, &before, &host).await.unwrap(), []);
}
