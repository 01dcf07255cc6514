//! Clusters that are missing, away or not to be trusted.

use serde_json::json;
use sutler_compositions::provider::{Cluster, Error, Request};
use sutler_kube_provider::{Clusters, providers};
use sutler_tests::provider::{MemoryHost, request};

async fn failure(cluster: Cluster) -> Error {
    let provider = providers(Clusters::new(None, "default".into(), false)).remove(0);
    let request = Request { cluster, ..request(json!({"apiVersion": "v1", "kind": "Namespace"})) };
    provider.observe(&request, &MemoryHost::new()).await.err().expect("an error")
}

/// A cluster whose server hangs up on everyone.
async fn dead_cluster(name: &str, user: serde_json::Value) -> Cluster {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "a", "user": user}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    });
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    Cluster::Other { name: name.into(), kubeconfig: kubeconfig.to_string().into() }
}

#[tokio::test]
async fn no_cluster_is_a_permanent_error_with_a_hint() {
    let error = failure(Cluster::Home).await;
    assert!(error.permanent && error.message.contains("--kubeconfig"), "{error}");
}

#[tokio::test]
async fn a_cluster_that_is_away_is_a_transient_error() {
    let error = failure(dead_cluster("east", json!({"token": "t"})).await).await;
    assert!(!error.permanent && error.message.contains("cluster \"east\" cannot be reached"), "{error}");
}

#[tokio::test]
async fn a_produced_kubeconfig_may_not_run_programs_or_read_files() {
    for (setting, value) in
        [("exec", json!({"command": "true"})), ("tokenFile", json!("token")), ("client-key", json!("key"))]
    {
        let error = failure(dead_cluster("", json!({setting: value})).await).await;
        assert!(error.permanent && error.message.contains(setting), "{error}");
    }
}
