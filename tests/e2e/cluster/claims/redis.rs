//! The shipped catalog, used by someone who may do nothing outside one namespace.

use redis::AsyncTypedCommands;
use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::sutler,
    cluster::{Namespace, apply, kubectl, try_kubectl},
    connect_redis, repo_root,
    wait::eventually,
};

use super::decoded;

async fn connect(secret: &Value) -> redis::RedisResult<redis::aio::MultiplexedConnection> {
    connect_redis(secret["uri"].as_str().unwrap()).await
}

#[tokio::test]
async fn a_tenants_claim_logs_in_to_redis_and_finds_its_data_after_a_prune() {
    let home = Namespace::new().await;
    let manifests = sutler(["crds", "--catalog", "services", "-o", "json"]).await.json();
    let is_for_claims = |it: &&Value| it["metadata"]["name"].as_str().unwrap().contains(".services.sutler.dev");
    let items: Vec<_> = manifests["items"].as_array().unwrap().iter().filter(is_for_claims).collect();
    assert_eq!(items.len(), 4 * 3);
    // Another broker may be installing the same definitions.
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
    kubectl(["apply", "--server-side", "--force-conflicts", "-f", path]).await;
    let broker = Broker::on(Store::Kubernetes).catalog("services").env("SUTLER_CLAIM_NAMESPACES", home.name());
    let broker = broker.env("SUTLER_ENVIRONMENT", repo_root().join("tests/environment.yaml")).start().await;
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "tenant", "namespace": home.name()},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "User", "name": "tenant"}],
    });
    apply(&role.to_string()).await;
    let tenant = async |args: &[&str]| try_kubectl([&["--as=tenant", "-n", &home], args].concat()).await;
    assert!(tenant(&["get", "redises", "--all-namespaces"]).await.is_err());

    let order = async |policy: &str| {
        let spec = json!({"plan": "small-standard", "deletionPolicy": policy});
        let claim = json!({"apiVersion": "services.sutler.dev/v1", "kind": "Redis", "metadata": {"name": "cache"}, "spec": spec});
        std::fs::write(path, claim.to_string()).unwrap();
        eventually("the role has been aggregated", || async { tenant(&["apply", "-f", path]).await }).await;
        tenant(&["wait", "redis/cache", "--for=condition=Ready", "--timeout=120s"]).await.unwrap();
        decoded(&serde_json::from_str(&tenant(&["get", "secret/cache-redis", "-o", "json"]).await.unwrap()).unwrap())
    };
    let first = order("Keep").await;
    let _instance_namespace = Namespace { name: first["host"].as_str().unwrap().split('.').nth(1).unwrap().into() };
    assert_eq!(first["type"], "redis");
    eventually("the Secret logs in", || async { connect(&first).await?.set("greeting", "hello").await }).await;
    let table = tenant(&["get", "redis"]).await.unwrap();
    assert_eq!(
        table.split_whitespace().skip(7).take(4).collect::<Vec<_>>(),
        ["small-standard", "True", "True", "cache-redis"]
    );

    tenant(&["delete", "redis/cache"]).await.unwrap();
    let is_refused = |error: redis::RedisError| error.kind() == redis::ErrorKind::AuthenticationFailed;
    eventually("the old password is revoked", || async { connect(&first).await.is_err_and(is_refused) }).await;
    let second = order("Delete").await;
    let kept = eventually("the new Secret logs in", || async { connect(&second).await?.get("greeting").await }).await;
    assert_eq!(kept.as_deref(), Some("hello"));

    tenant(&["delete", "redis/cache", "--timeout=120s"]).await.unwrap();
    assert_eq!(broker.cli(["list", "-o", "json"]).await.json(), json!([]));
}
