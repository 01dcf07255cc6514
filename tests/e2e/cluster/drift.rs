//! What is changed by hand is put back, unless it is ignored or paused. What held data is never remade silently.

use serde_json::json;
use sutler_tests::{
    Store,
    cluster::{self, helm, kubectl},
    wait::eventually,
};

use super::workbench::{self, IMAGE, Ordered, passes};

fn edit(config_map: &str, key: &str) -> String {
    format!(r#"patch configmap {config_map} -p {{"data":{{"{key}":"edited"}}}}"#)
}

#[tokio::test]
async fn drift_is_undone_by_watch_without_running_helm() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    let notes = Ordered::ready(&broker, json!({})).await;
    notes.kubectl("delete service notes").await;
    notes.shows("service/notes", ".spec.ports[0].port", "80").await;
    for config_map in ["notes", "settings"] {
        notes.kubectl(&edit(config_map, "scratch")).await;
        notes.kubectl(&edit(config_map, "added")).await;
        notes.kubectl(&edit(config_map, "note")).await;
        notes.shows(&format!("configmap/{config_map}"), ".data['note','scratch','added']", "hello edited edited").await;
    }
    assert_eq!(notes.kubectl("get secrets -l owner=helm -o name").await.lines().count(), 1);
    let timeline = || async { notes.explain().await["timeline"].to_string() };
    eventually("the repairs are in the timeline", || async { timeline().await.matches("drift repaired").count() == 3 })
        .await;

    helm(["-n", &notes.namespace, "uninstall", "notes"]).await;
    notes.shows("secret/sh.helm.release.v1.notes.v1", ".metadata.labels.status", "deployed").await;
    notes.shows("configmap/notes", ".data.note", "hello").await;
    notes.stands("ready").await;
}

#[tokio::test]
async fn a_paused_instance_is_left_alone_until_it_is_resumed() {
    let broker = workbench::broker(Store::Sqlite).flag("--resync=100ms").start().await;
    let (paused, other) = tokio::join!(Ordered::ready(&broker, json!({})), Ordered::ready(&broker, json!({})));
    paused.command("pause").await;
    for notes in [&paused, &other] {
        notes.kubectl(&edit("notes", "note")).await;
    }
    other.shows("configmap/notes", ".data.note", "hello").await;
    passes(&broker, 10).await;
    paused.shows("configmap/notes", ".data.note", "edited").await;
    assert!(paused.instance.deprovision().await.refused(422).contains("paused"));

    paused.command("resume").await;
    paused.shows("configmap/notes", ".data.note", "hello").await;
}

#[tokio::test]
async fn idle_resyncs_and_a_restart_write_nothing() {
    let mut broker = workbench::broker(Store::Kubernetes).flag("--resync=100ms").start().await;
    let (own, namespace) = (broker.namespace().to_owned(), {
        let notes = Ordered::ready(&broker, json!({"image": IMAGE})).await;
        notes.instance.bind("app", json!({})).await.succeeded();
        notes.namespace
    });
    let versions = || async {
        let listing = "jsonpath={range .items[*]}{.kind}/{.metadata.name}@{.metadata.resourceVersion}{'\\n'}{end}";
        let made =
            kubectl(["-n", &namespace, "get", "configmaps,secrets,services,statefulsets,pvc", "-o", listing]).await;
        made + &kubectl(["-n", &own, "get", "sutler", "-o", listing]).await
    };
    // Each resync is a pass over the instance and one over its binding.
    passes(&broker, 4).await;
    let before = versions().await;
    assert!(before.contains("Composite/") && before.contains("StatefulSet/notes"), "{before}");
    passes(&broker, 30).await;
    assert_eq!(versions().await, before);
    assert!(broker.terminate().await.success());
    broker.restart().await;
    passes(&broker, 30).await;
    assert_eq!(versions().await, before);
}

#[tokio::test]
async fn a_fight_with_another_controller_backs_off_and_is_reported() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    let notes = Ordered::ready(&broker, json!({})).await;
    let rival = async {
        for _ in 0..2000 {
            notes.kubectl(&edit("settings", "note")).await;
        }
    };
    let explanation = tokio::select! {
        explanation = notes.blames("keeps changing") => explanation,
        () = rival => panic!("the fight was not noticed"),
    };
    assert_eq!(explanation["instance"]["standing"], "degraded");
    assert!(broker.metric("sutler_drift_total{kind=\"object\",outcome=\"repaired\"").await <= 10.0);
    notes.instance.bind("app", json!({})).await.succeeded();
}

#[tokio::test]
async fn a_claim_that_kubernetes_remade_waits_for_a_repair() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    let notes = Ordered::ready(&broker, json!({"image": IMAGE})).await;
    notes.kubectl("delete pvc data-notes-0 --wait=false").await;
    notes.kubectl("delete pod notes-0").await;
    notes.blames("data-notes-0").await;
    notes.shows("statefulset/notes", ".status.readyReplicas", "1").await;
    notes.stands("lost").await;
    assert!(notes.instance.bind("app", json!({})).await.failed().contains("sutler repair"));

    notes.command("repair").await;
    notes.stands("ready").await;
    notes.instance.bind("later", json!({})).await.succeeded();
}

#[tokio::test]
async fn a_vanished_namespace_is_not_remade_before_a_repair() {
    let broker = workbench::broker(Store::Sqlite).flag("--resync=100ms").start().await;
    let notes = Ordered::ready(&broker, json!({})).await;
    let get = format!("get namespace {}", notes.namespace);
    notes.kubectl(&get.replace("get", "delete")).await;
    notes.stands("lost").await;
    passes(&broker, 10).await;
    assert!(notes.try_kubectl(&get).await.is_err());
    assert!(
        notes
            .instance
            .update(json!({"parameters": {"note": "new"}}))
            .await
            .last
            .description()
            .contains("sutler repair")
    );
    assert!(notes.try_kubectl(&get).await.is_err());

    broker.cli(["repair", "--all", "--yes"]).await.ok();
    notes.stands("ready").await;
    notes.shows("configmap/notes", ".data.note", "hello").await;
    notes.instance.deprovision().await.succeeded();
}

#[tokio::test]
async fn disks_grow_where_the_class_allows_it_and_never_shrink() {
    let broker = workbench::broker(Store::Sqlite).flag("--sync-wait=0s").start().await;
    // The broker's namespace owns these two, so that they go with it.
    let class = broker.namespace();
    let uid = kubectl(["get", "namespace", class, "-o", "jsonpath={.metadata.uid}"]).await;
    let metadata = json!({"name": class, "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": class, "uid": uid}]});
    let items = json!([
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata,
         "provisioner": "example.org/none", "allowVolumeExpansion": true},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": {"storageClassName": class,
         "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": broker.dir()}}},
    ]);
    cluster::apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;
    let (growing, fixed) = tokio::join!(
        Ordered::ready(&broker, json!({"image": IMAGE, "class": class})),
        Ordered::ready(&broker, json!({"image": IMAGE}))
    );
    let resize = |disk| json!({"parameters": {"disk": disk, "note": disk}});
    let refusal = fixed.instance.update(resize("2Mi")).await.failed();
    assert!(refusal.contains("cannot grow") && refusal.contains("nothing was changed"), "{refusal}");

    let pod = growing.kubectl("get pod notes-0 -o jsonpath={.metadata.uid}").await;
    let accepted = growing.instance.start_update(resize("2Mi")).await.expect(202);
    growing.shows("pvc/data-notes-0", ".spec.resources.requests.storage", "2Mi").await;
    assert_eq!(growing.instance.poll(accepted.operation()).await.body["state"], "in progress");
    growing
        .kubectl(r#"patch pvc data-notes-0 --subresource=status -p {"status":{"capacity":{"storage":"2Mi"}}}"#)
        .await;
    growing.instance.follow(accepted).await.succeeded();
    growing.shows("pod/notes-0", ".metadata.uid", &pod).await;

    assert!(growing.instance.update(resize("1Mi")).await.failed().contains("cannot shrink"));
    growing.shows("configmap/settings", ".data.note", "2Mi").await;
}
