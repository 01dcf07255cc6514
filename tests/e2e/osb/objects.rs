//! What OSB's rules do to things outside, seen on a real API server.

mod cluster {
    use serde_json::json;
    use sutler_tests::{
        Broker, Store,
        cluster::{Namespace, kubectl},
        wait::eventually,
    };

    use super::super::assert_has;

    const CATALOG: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: gated}
spec:
  description: Ready once there is a gate
  composition: gated
  plans: [{name: only, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: gated}
spec:
  resources:
    card:
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{instance.slug}}", namespace: HERE}
        data: {name: '{{default instance.context.instance_name "none"}}'}
    gate:
      observe: true
      object: {apiVersion: v1, kind: ConfigMap, metadata: {name: gate, namespace: HERE}}
  binding:
    expiresAfter: 1h
    resources:
      key:
        object: {apiVersion: v1, kind: Secret, metadata: {name: "{{binding.slug}}", namespace: HERE}}
    credentials: {secret: "{{binding.slug}}"}
"#;

    async fn owned(namespace: &str) -> String {
        kubectl(["get", "configmaps,secrets", "-n", namespace, "-l", "sutler.dev/owner", "-o", "name"]).await
    }

    async fn start(namespace: &str, lifetime: &str) -> Broker {
        let catalog = CATALOG.replace("HERE", namespace).replace("1h", lifetime);
        Broker::on(Store::Kubernetes).file("catalog.yaml", &catalog).flag("--sync-wait=0s").start().await
    }

    #[tokio::test]
    async fn deletes_clean_up_after_unfinished_orders_and_forgotten_bindings() {
        let namespace = Namespace::new().await;
        let broker = start(&namespace, "1h").await;
        let instance = broker.osb().instance("db", "gated", "only");
        instance.start_provision(json!({})).await.expect(202);
        eventually("a part is made", || async { !owned(&namespace).await.is_empty() }).await;
        let cause = format!("gate does not exist yet in namespace {}; it has `observe: true`, so Sutler", &*namespace);
        eventually("the poll says what is missing", || async {
            let text = broker.osb().poll("/v2/service_instances/db", None).await.text;
            if text.contains(&cause) { Ok(()) } else { Err(text) }
        })
        .await;
        instance.deprovision().await.succeeded();
        assert_eq!(owned(&namespace).await, "");

        let order = instance.start_provision(json!({})).await.expect(202);
        let bind = instance.start_bind("early", json!({})).await.expect(202);
        kubectl(["create", "configmap", "gate", "-n", &namespace]).await;
        instance.follow(order).await.succeeded();
        let credentials = instance.follow_bind("early", bind).await.credentials();
        assert_has(owned(&namespace).await, credentials["secret"].as_str().unwrap());

        instance.update(json!({"context": {"instance_name": "x\nkind: Secret"}})).await.succeeded();
        let cards = ["get", "configmaps", "-n", &namespace, "-l", "sutler.dev/owner", "-o", "jsonpath={..data.name}"];
        assert_eq!(kubectl(cards).await, "x\nkind: Secret");

        instance.deprovision().await.succeeded();
        assert_eq!(owned(&namespace).await, "");
        let records = ["get", "composites.sutler.dev,bindings.sutler.dev", "-n", broker.namespace(), "-o", "name"];
        assert_eq!(kubectl(records).await, "");
    }

    #[tokio::test]
    async fn an_expired_binding_is_revoked_and_hands_out_nothing() {
        let namespace = Namespace::new().await;
        kubectl(["create", "configmap", "gate", "-n", &namespace]).await;
        let broker = start(&namespace, "2s").await;
        let instance = broker.osb().instance("db", "gated", "only");
        instance.provision(json!({})).await.succeeded();
        let first = instance.start_bind("app", json!({})).await;
        instance.osb.follow(&instance.binding_path("app"), first).await.succeeded();
        eventually("its Secret is gone", || async { !owned(&namespace).await.contains("secret/") }).await;
        assert_has(instance.fetch_binding("app").await.expect(404).description(), "expired");
        assert_has(instance.bind("app", json!({})).await.refused(409), "expired");
        instance.unbind("app").await.succeeded();
    }
}
