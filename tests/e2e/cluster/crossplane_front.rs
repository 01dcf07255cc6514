//! `examples/crossplane-front`. The test plays Crossplane.

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    cluster::{Namespace, apply, kubectl, open_crd, try_kubectl},
    wait::eventually,
};

const CRD: &str = "xpostgresqlinstances.database.example.org";

#[tokio::test]
async fn an_order_makes_an_xr_waits_for_it_and_binds_its_connection_secret() {
    let secrets = Namespace::new().await;
    apply(&open_crd("database.example.org", "v1alpha1", "XPostgreSQLInstance").to_string()).await;
    kubectl(["wait", "crd", CRD, "--for=condition=Established"]).await;
    let spec = json!({"values": {"secretNamespace": secrets.name()}});
    let site =
        json!({"apiVersion": "sutler.dev/v1", "kind": "Environment", "metadata": {"name": "test"}, "spec": spec});
    let broker = Broker::on(Store::Sqlite).with_cluster().catalog("examples/crossplane-front").flag("--sync-wait=0s");
    let broker = broker.side_file("site.yaml", &site.to_string()).flag("--environment=site.yaml").start().await;
    let instance = broker.osb().instance("db", "postgres", "small");
    let started = instance.start_provision(json!({"version": "16"})).await.expect(202);
    let name = broker.cli(["list", "-o=json"]).await.json()[0]["slug"].as_str().unwrap().to_owned();
    let read = || try_kubectl(["get", CRD, &name, "-o=json"]);
    let composite: Value = serde_json::from_str(&eventually("the XR is made", read).await).unwrap();
    assert_eq!(composite["spec"]["parameters"], json!({"storageGB": 20, "version": "16"}));

    let waits_for = async |cause: &str| {
        let description = || async { Some(instance.poll(None).await).filter(|it| it.description().contains(cause)) };
        assert_eq!(eventually(cause, description).await.body["state"], "in progress");
    };
    let report = async |status: &str, message: &str| {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status, "message": message}]}});
        kubectl(["patch", CRD, &name, "--type=merge", "-p", &patch.to_string()]).await;
    };
    let publish = async |data: Value| {
        let metadata = &composite["spec"]["writeConnectionSecretToRef"];
        apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}).to_string())
            .await;
    };
    report("False", "Unready resources: rds").await;
    waits_for("Unready resources: rds").await;
    report("True", "").await;
    waits_for("connection").await;
    publish(json!({"endpoint": "db.example.org", "port": "5432", "username": "admin"})).await;
    waits_for("password").await;
    publish(json!({"endpoint": "db.example.org", "port": "5432", "username": "admin", "password": "p@ss word"})).await;
    instance.follow(started).await.succeeded();
    let credentials = instance.bind("app", json!({})).await.credentials();
    assert_eq!(credentials["uri"], "postgres://admin:p%40ss%20word@db.example.org:5432");
    assert_eq!(credentials["port"], 5432);

    instance.deprovision().await.succeeded();
    assert!(read().await.unwrap_err().contains("NotFound"));
    kubectl(["get", "secret", &name, "-n", &secrets]).await;
}
