use serde_json::json;
use sutler_compositions::provider::{Action, Depth, Health, State};
use sutler_tests::{cluster, provider::MAIN, wait::eventually};

use super::Fixture;

#[tokio::test]
async fn data_goes_only_with_a_permit_and_its_loss_waits_for_a_repair() {
    let mut rig = Fixture::new(json!({"store": {"enabled": true, "replicas": 1, "size": "2Mi"}})).await;
    rig.converge().await.unwrap();
    let good = rig.spec().clone();
    for (key, value, cause) in [
        ("serviceName", json!("other"), "immutable field"),
        ("size", json!("1Mi"), "cannot shrink"),
        ("size", json!("3Mi"), "cannot grow"),
        ("enabled", json!(false), "would remove StatefulSet/store"),
    ] {
        *rig.spec() = good.clone();
        rig.values()["greeting"] = "changed".into();
        rig.values()["store"][key] = value;
        assert!(rig.refusal().await.contains("StatefulSet/store"));
        let refusal = rig.refusal_by_apply().await.message;
        assert!(refusal.contains(cause), "{refusal}");
    }
    let removal = rig.preview(Depth::Live).await.unwrap().inner.pop().unwrap();
    assert!(removal.name == "StatefulSet/store" && removal.action == Action::Delete && removal.destructive);
    assert_eq!(rig.history().await, ["deployed"]);

    *rig.spec() = good.clone();
    rig.values()["store"]["serviceName"] = "other".into();
    let replacement = rig.preview(Depth::Guarded).await.unwrap().inner.pop().unwrap();
    assert!(replacement.action == Action::Replace && replacement.destructive);

    *rig.spec() = good.clone();
    // The engine would install it again at once.
    rig.kill();
    rig.helm("uninstall", &[]).await;
    rig.kubectl("delete pvc data-store-0").await;
    rig.restart().await;
    assert!(matches!(rig.next_state().await, State::Lost(what) if what.contains("data-store-0")));
    rig.repair().await;

    rig.values()["store"]["enabled"] = false.into();
    rig.converge_allowing(&[MAIN]).await.unwrap();
    assert_eq!(rig.kubectl("get statefulset,pvc -o name").await.trim(), "persistentvolumeclaim/data-store-0");
    rig.destroy().await.unwrap();
    assert_eq!(rig.leftovers().await, [""; 0]);
}

/// Plays the storage driver, once the release waits for it.
async fn finish_growing(rig: &Fixture, size: &str) {
    let waiting = Health::Waiting("its volume has not grown yet".into());
    eventually("the claim is waited for", || async {
        rig.observation(MAIN).parts.iter().any(|part| part.name.ends_with("data-store-0") && part.health == waiting)
    })
    .await;
    let status = json!({"status": {"capacity": {"storage": size}}});
    rig.kubectl(&format!("patch pvc data-store-0 --subresource=status -p {status}")).await;
}

#[tokio::test]
async fn disks_grow_around_running_pods_and_stay_grown_after_a_rollback() {
    let mut rig = Fixture::new(json!({"store": {"enabled": true, "replicas": 1}})).await;
    let name = rig.namespace.name().to_owned();
    // The namespace owns these two, so that they go with it.
    let uid = rig.kubectl(&format!("get namespace {name} -o jsonpath={{.metadata.uid}}")).await;
    let metadata =
        json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}]});
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata,
        "provisioner": "example.org/none", "allowVolumeExpansion": true});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": {"storageClassName": name,
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": rig.dir.path()}}});
    cluster::apply(&json!({"apiVersion": "v1", "kind": "List", "items": [class, volume]}).to_string()).await;
    rig.values()["store"]["class"] = name.into();
    rig.converge().await.unwrap();
    let pod = rig.kubectl("get pod store-0 -o jsonpath={.metadata.uid}").await;

    rig.values()["store"]["size"] = "2Mi".into();
    rig.begin(&[]).await.unwrap();
    finish_growing(&rig, "2Mi").await;
    rig.finish().await.unwrap();

    // This one fails between deleting the StatefulSet and making it again.
    rig.resource(MAIN)["ignoreChanges"] = json!(["/StatefulSet/store/spec/replicas"]);
    rig.values()["store"]["replicas"] = 0.into();
    rig.converge().await.unwrap();
    let good = rig.values().clone();
    rig.values()["store"]["size"] = "3Mi".into();
    rig.values()["image"] = "localhost/refused".into();
    let rule = json!({"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["statefulsets", "configmaps"]});
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": metadata["name"]}}});
    let allows = "object.kind == 'ConfigMap' ? object.metadata.name != 'probe' : object.spec.template.spec.containers[0].image != 'localhost/refused'";
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": constraints, "validations": [{"expression": allows}]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": metadata["name"], "validationActions": ["Deny"]})),
    ] {
        let object =
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
        cluster::apply(&object.to_string()).await;
    }
    let probe = || cluster::try_kubectl(["create", "cm", "probe", "-n", &rig.namespace, "--dry-run=server"]);
    eventually("the policy holds", || async { probe().await.is_err() }).await;
    rig.begin(&[]).await.unwrap();
    finish_growing(&rig, "3Mi").await;
    let failure = rig.finish().await.err().unwrap();
    assert!(failure.contains("ValidatingAdmissionPolicy") && failure.contains("rolled back"), "{failure}");

    *rig.values() = good.clone();
    rig.values()["store"]["size"] = "4Mi".into();
    rig.values()["hook"] = "false".into();
    rig.begin(&[]).await.unwrap();
    finish_growing(&rig, "4Mi").await;
    assert!(rig.finish().await.err().unwrap().contains("rolled back"));
    *rig.values() = good;
    rig.values()["greeting"] = "later".into();
    let set = rig.converge().await.unwrap().readable["objects"]["StatefulSet"]["store"].clone();
    assert_eq!(set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"], "4Mi");
    assert_eq!(rig.kubectl("get pod store-0 -o jsonpath={.metadata.uid}").await, pod);
}
