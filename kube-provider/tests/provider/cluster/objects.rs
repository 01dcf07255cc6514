use serde_json::{Value, json};
use sutler_compositions::{
    host::SecretReader,
    provider::{Action, Depth, State},
};
use sutler_tests::provider;

use super::Rig;

fn config_map() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "1", "b": "1"}})
}

#[tokio::test]
async fn an_object_is_made_repaired_changed_and_deleted() {
    let mut rig = Rig::new(config_map()).await;
    rig.request.labels.insert("team".into(), "data".into());
    rig.request.policy.ignore_changes = vec!["/data/b".into()];
    let made = rig.converge().await.unwrap();
    assert_eq!(
        made.readable["object"]["metadata"]["labels"],
        json!({"team": "data", "sutler.dev/owner": rig.request.owner})
    );

    rig.kubectl(r#"patch cm it -p {"data":{"a":"2","b":"2","theirs":"2"}}"#).await;
    assert_eq!(rig.next_state().await, State::Drifted("ConfigMap/it was changed at /data/a".into()));
    assert_eq!(rig.converge().await.unwrap().readable["object"]["data"], json!({"a": "1", "b": "2", "theirs": "2"}));

    rig.request.spec["data"] = json!({"b": "1", "c": "x\nkind: Secret"});
    assert_eq!(
        rig.converge().await.unwrap().readable["object"]["data"],
        json!({"b": "2", "c": "x\nkind: Secret", "theirs": "2"})
    );

    for damage in ["label cm it sutler.dev/owner-", "delete cm it"] {
        rig.kubectl(damage).await;
        assert!(matches!(rig.next_state().await, State::Drifted(_)));
        rig.converge().await.unwrap();
    }
    rig.destroy().await;
    assert_eq!(rig.kubectl("get cm it --ignore-not-found").await, "");
}

#[tokio::test]
async fn what_the_server_rewrites_is_not_drift() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "hunter2hunter2"}});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"memory": "1024Mi", "cpu": 0.5}}});
    for spec in [secret, quota] {
        let rig = Rig::new(spec).await;
        let made = rig.converge().await.unwrap();
        let writes = rig.host.writes();
        rig.kubectl(&format!("annotate {} it theirs=1", rig.request.spec["kind"].as_str().unwrap())).await;
        rig.host.woken().await;
        assert_eq!(rig.observe().await.state, State::Current);
        assert_eq!(rig.host.writes(), writes);
        if rig.request.spec["kind"] == "Secret" {
            assert!(made.secrets.contains(&"hunter2hunter2".to_owned()));
            assert_eq!(rig.clusters.read(None, "it").await.unwrap()["password"], "hunter2hunter2");
        }
    }
}

#[tokio::test]
async fn a_foreign_object_is_untouched_even_in_a_race_until_it_is_adopted() {
    let mut rig = Rig::new(config_map()).await;
    assert_eq!(rig.observe().await.state, State::Absent);
    rig.kubectl("create cm it --from-literal=a=theirs").await;
    let raced = provider::apply(&*rig.provider, &rig.request, &rig.host).await.err().unwrap();
    assert!(raced.permanent && raced.message.contains("Sutler did not make it"), "{raced}");
    rig.kubectl("label cm it sutler.dev/owner=another").await;
    assert!(rig.refusal().await.contains("belongs to another instance"));
    rig.destroy().await;
    assert_eq!(rig.kubectl("get cm it -o jsonpath={.data.a}").await, "theirs");

    rig.request.permits.adopt = true;
    assert_eq!(rig.converge().await.unwrap().readable["object"]["data"]["a"], "1");
}

#[tokio::test]
async fn a_data_source_is_waited_for_and_followed() {
    let mut rig = Rig::new(json!({"apiVersion": "v1", "kind": "ConfigMap"})).await;
    rig.request.policy.observe = true;
    assert_eq!(rig.observe().await.state, State::Absent);
    rig.kubectl("create cm it --from-literal=a=1").await;
    rig.host.woken().await;
    assert_eq!(rig.observe().await.readable["object"]["data"]["a"], "1");
    rig.kubectl(r#"patch cm it -p {"data":{"a":"2"}}"#).await;
    while rig.observe().await.readable["object"]["data"]["a"] != "2" {
        rig.host.woken().await;
    }
}

#[tokio::test]
async fn an_immutable_change_is_found_beforehand_and_replaces_only_a_disposable_object() {
    let mut rig =
        Rig::new(json!({"apiVersion": "v1", "kind": "Secret", "type": "a/b", "stringData": {"k": "planted-secret"}}))
            .await;
    let uid = rig.converge().await.unwrap().readable["object"]["metadata"]["uid"].clone();
    let before = rig.request.spec.clone();
    rig.request.spec["type"] = "c/d".into();
    let preview = async |rig: &Rig| {
        rig.provider.preview(&rig.host.current(&rig.request), Some(&before), Depth::Guarded, &rig.host).await
    };
    assert!(preview(&rig).await.unwrap_err().message.contains("immutable field (type)"));
    assert!(rig.refusal().await.contains("immutable field (type)"));

    rig.request.policy.disposable = true;
    assert_eq!(preview(&rig).await.unwrap()[0].action, Action::Replace);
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
        let mut rig = Rig::new(config_map()).await;
        *rig.request.spec.pointer_mut(pointer).unwrap() = value;
        let refusal = rig.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
        rig.destroy().await;
    }
}

#[tokio::test]
async fn a_repointed_cluster_is_refused() {
    let rig = Rig::new(config_map()).await;
    let mut memo = rig.converge().await.unwrap().memo;
    memo["inventory"]["cluster"] = "another".into();
    rig.host.set_memo(memo);
    assert!(rig.refusal().await.contains("not the one that this was made in"));
    assert!(provider::destroy(&*rig.provider, &rig.request, &rig.host).await.is_err());
}

#[tokio::test]
async fn a_namespace_that_came_back_empty_is_not_refilled_until_repaired() {
    let mut inner = Rig::new(config_map()).await;
    let mut outer = Rig::new(json!({"apiVersion": "v1", "kind": "Namespace"})).await;
    outer.request.spec["metadata"] = json!({"name": inner.namespace.name()});
    outer.request.permits.adopt = true;
    outer.converge().await.unwrap();
    outer.request.permits.adopt = false;
    inner.converge().await.unwrap();

    inner.kubectl(&format!("delete namespace {}", inner.namespace)).await;
    inner.kubectl(&format!("create namespace {}", inner.namespace)).await;
    let lost = State::Lost(format!("Namespace/{} was replaced by another of the same name", inner.namespace));
    for rig in [&mut outer, &mut inner] {
        assert_eq!(rig.next_state().await, lost);
        assert!(provider::apply(&*rig.provider, &rig.request, &rig.host).await.is_err());
        rig.request.permits.repair = true;
        rig.converge().await.unwrap();
        rig.request.permits.repair = false;
        assert_eq!(rig.observe().await.state, State::Current);
    }
}
