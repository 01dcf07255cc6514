use serde_json::json;
use sutler_compositions::provider::{Action, Depth, Health, State};
use sutler_tests::{cluster, provider};

use super::Rig;

#[tokio::test]
async fn data_goes_only_with_a_permit_and_its_loss_waits_for_a_repair() {
    let mut rig = Rig::new(json!({"store": {"enabled": true, "replicas": 1, "size": "2Mi"}})).await;
    rig.converge().await.unwrap();
    let good = rig.request.spec.clone();
    for (key, value, cause) in [
        ("serviceName", json!("other"), "immutable field"),
        ("size", json!("1Mi"), "cannot shrink"),
        ("size", json!("3Mi"), "cannot grow"),
        ("enabled", json!(false), "would remove StatefulSet/store"),
    ] {
        rig.request.spec = good.clone();
        rig.values()["greeting"] = "changed".into();
        rig.values()["store"][key] = value;
        let refusal = rig.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    let removal = rig.preview(&good, Depth::Live).await.unwrap().pop().unwrap();
    assert!(removal.name == "StatefulSet/store" && removal.action == Action::Delete && removal.destructive);
    assert_eq!(rig.history().await, ["deployed"]);

    rig.request.spec = good.clone();
    rig.values()["store"]["serviceName"] = "other".into();
    let replacement = rig.preview(&good, Depth::Guarded).await.unwrap().pop().unwrap();
    assert!(replacement.action == Action::Replace && replacement.destructive);

    rig.request.spec = good.clone();
    rig.helm("uninstall", &[]).await;
    rig.kubectl("delete pvc data-store-0").await;
    assert!(matches!(rig.next_state().await, State::Lost(what) if what.contains("data-store-0")));
    rig.request.permits.repair = true;
    rig.converge().await.unwrap();

    rig.request.permits.repair = false;
    rig.request.permits.destroy = true;
    rig.values()["store"]["enabled"] = false.into();
    rig.converge().await.unwrap();
    assert_eq!(rig.kubectl("get statefulset,pvc -o name").await.trim(), "persistentvolumeclaim/data-store-0");
    rig.destroy().await;
    assert_eq!(rig.leftovers().await, [""; 0]);
}

#[tokio::test]
async fn disks_grow_around_running_pods_and_stay_grown_after_a_rollback() {
    let mut rig = Rig::new(json!({"store": {"enabled": true, "replicas": 1}})).await;
    let name = rig.namespace.name().to_owned();
    // The namespace owns these two, so that they go with it.
    let uid = rig.kubectl(&format!("get namespace {name} -o jsonpath={{.metadata.uid}}")).await;
    let metadata =
        json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}]});
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata,
        "provisioner": "example.org/none", "allowVolumeExpansion": true});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": {"storageClassName": name,
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": rig.cache.path()}}});
    cluster::apply(&json!({"apiVersion": "v1", "kind": "List", "items": [class, volume]}).to_string()).await;
    rig.values()["store"]["class"] = name.into();
    rig.converge().await.unwrap();
    let pod = rig.kubectl("get pod store-0 -o jsonpath={.metadata.uid}").await;

    rig.values()["store"]["size"] = "2Mi".into();
    let growing = provider::apply(&*rig.provider, &rig.request, &rig.host).await.unwrap();
    let waiting = Health::Waiting("its volume has not grown yet".into());
    assert!(growing.parts.iter().any(|part| part.name.ends_with("data-store-0") && part.health == waiting));
    rig.kubectl(r#"patch pvc data-store-0 --subresource=status -p {"status":{"capacity":{"storage":"2Mi"}}}"#).await;
    rig.converge().await.unwrap();

    // This one fails between deleting the StatefulSet and making it again.
    rig.request.policy.ignore_changes = vec!["/StatefulSet/store/spec/replicas".into()];
    let good = rig.values().clone();
    rig.values()["store"]["size"] = "3Mi".into();
    rig.values()["store"]["replicas"] = 0.into();
    rig.values()["hook"] = "false".into();
    rig.values()["hookEvents"] = "pre-upgrade".into();
    assert!(rig.refusal().await.contains("pre-upgrade"));
    assert_eq!(rig.kubectl("get statefulset -o name").await, "");
    rig.kubectl(r#"patch pvc data-store-0 --subresource=status -p {"status":{"capacity":{"storage":"3Mi"}}}"#).await;
    *rig.values() = good;
    rig.values()["store"]["replicas"] = 0.into();
    rig.converge().await.unwrap();

    rig.values()["store"]["size"] = "1Mi".into();
    rig.request.permits.rollback = true;
    rig.converge().await.unwrap();
    rig.request.permits.rollback = false;
    rig.values()["greeting"] = "later".into();
    let set = rig.converge().await.unwrap().readable["objects"]["StatefulSet"]["store"].clone();
    assert_eq!(set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"], "2Mi");
    assert_eq!(rig.kubectl("get pod store-0 -o jsonpath={.metadata.uid}").await, pod);
}
