//! Releases on a second control plane, which may be cut off without harm to anything.

use serde_json::json;
use sutler_tests::{
    Store,
    cluster::{self, ControlPlane, Namespace},
    wait::eventually,
};

use super::workbench::{self, Ordered, explain, slug};

const FAR: &str = r#"
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  secrets: {east: {file: LOGINS}}
  clusters: {east: {secret: east, key: kubeconfig}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: far}
spec:
  description: A test
  composition: far
  plans:
    - {name: east, description: On the named cluster, cluster: east, updatesTo: [home]}
    - {name: home, description: On Sutler's own}
    - {name: produced, description: On the cluster whose login a Secret holds, composition: produced}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: far}
spec:
  resources:
    home: {object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}}
    server:
      helm:
        chart: ./chart
        name: notes
        namespace: "{{resources.home.object.metadata.name}}"
        values: {note: far, title: "", token: ""}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: produced}
spec:
  resources:
    login:
      observe: true
      object: {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: NAMESPACE}}
    there:
      cluster: {kubeconfig: "{{b64dec resources.login.object.data.kubeconfig}}"}
      compose: {composition: far}
"#;

#[tokio::test]
async fn a_cluster_that_is_cut_off_delays_only_its_own_instances_and_is_never_taken_for_gone() {
    let (plane, namespace) = tokio::join!(ControlPlane::start(), Namespace::new());
    let logins = tempfile::tempdir().unwrap();
    let login = logins.path().join("kubeconfig");
    std::fs::write(&login, plane.kubeconfig_text()).unwrap();
    let catalog = FAR.replace("LOGINS", logins.path().to_str().unwrap()).replace("NAMESPACE", &namespace);
    let broker = workbench::broker(Store::Sqlite).file("far.yaml", &catalog).flag("--sync-wait=0s").start().await;
    let releases = || async { plane.helm(["list", "--all-namespaces", "--short"]).await.lines().count() };

    let east = broker.osb().instance("east", "far", "east");
    east.provision(json!({})).await.succeeded();
    assert_eq!(releases().await, 1);
    assert!(cluster::try_kubectl(["get", "namespace", &slug(&broker, "east").await]).await.is_err());
    assert!(east.update(json!({"plan_id": "home"})).await.refused(422).contains("another cluster"));

    let produced = broker.osb().instance("produced", "far", "produced");
    let waiting = produced.start_provision(json!({})).await.expect(202);
    cluster::kubectl([
        "-n",
        &namespace,
        "create",
        "secret",
        "generic",
        "login",
        &format!("--from-file={}", login.display()),
    ])
    .await;
    produced.follow(waiting).await.succeeded();
    assert_eq!(releases().await, 2);

    plane.freeze().await;
    let deleting = east.start_deprovision().await.expect(202);
    let burst: Vec<_> = (0..20).map(|number| broker.osb().instance(&format!("late-{number}"), "far", "east")).collect();
    for late in &burst {
        late.start_provision(json!({})).await.expect(202);
    }
    let near = Ordered::ready(&broker, json!({})).await;
    plane.cut_off();
    plane.thaw().await;
    near.instance.bind("app", json!({})).await.succeeded();
    near.kubectl("delete service notes").await;
    near.shows("service/notes", ".spec.ports[0].port", "80").await;
    for late in &burst {
        assert!(matches!(late.start_deprovision().await.status, 200 | 202));
    }
    let blames = |words: &'static str| {
        let (east, token) = (&east, deleting.operation());
        eventually(words, move || async move {
            let poll = east.poll(token).await.expect(200);
            if poll.description().contains(words) { Ok(()) } else { Err(poll.text) }
        })
    };
    blames("east").await;
    assert_ne!(explain(&broker, "produced").await["instance"]["standing"], "lost");

    // The name now leads to a cluster that has nothing of the instance, which must not count as deleted.
    std::fs::copy(cluster::kubeconfig(), &login).unwrap();
    blames("not the one that this was made in").await;

    plane.reconnect();
    std::fs::write(&login, plane.kubeconfig_text()).unwrap();
    east.deprovision().await.succeeded();
    produced.deprovision().await.succeeded();
    for late in &burst {
        eventually("a late order is gone", || async { late.start_deprovision().await.status == 410 }).await;
    }
    assert_eq!(releases().await, 0);
    cluster::kubectl(["-n", &namespace, "get", "secret", "login"]).await;
}
