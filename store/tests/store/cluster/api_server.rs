use sutler_store::{Change, Error, Store};
use sutler_tests::cluster;
use sutler_tests::wait::eventually;

use super::link::Link;
use crate::storage::{KIND, Storage, draft, next, soon};

#[tokio::test]
async fn kubectl_shows_the_summary_and_no_secret() {
    let storage = Storage::kubernetes();
    let store = storage.open().await;
    let mut record = draft("a", "planted-secret");
    record.summary.extend([("id", "order-1".into()), ("service", "redis".into()), ("plan", "small".into())]);
    store.create(KIND, record).await.unwrap();
    store.rotate_key().await.unwrap();

    let table = storage.kubectl("get sutler").await;
    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(cells[..6], ["NAME", "ID", "SERVICE", "PLAN", "STATE", "AGE"]);
    assert_eq!(cells[7..11], ["order-1", "redis", "small", "ready"]);
    let sealed = storage.kubectl("get composites.sutler.dev a -o jsonpath={.spec.sealed}").await;
    let sealed = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, sealed).unwrap();
    assert!(!String::from_utf8_lossy(&sealed).contains("planted"));
}

#[tokio::test]
async fn an_outage_gives_errors_and_the_feed_catches_up() {
    let storage = Storage::kubernetes();
    let direct = storage.open().await;
    let link = Link::new().await;
    let store = Store::kubernetes(link.client.clone(), storage.namespace(), None).await.unwrap();
    let mut feed = store.watch(KIND);
    assert_eq!(next(&mut feed).await, Change::Reset(vec![]));
    store.create(KIND, draft("old", "")).await.unwrap();
    assert!(matches!(next(&mut feed).await, Change::Put(_)));

    link.set_up(false);
    let outage = store.ping().await.unwrap_err();
    assert!(matches!(outage, Error::Unavailable { .. }) && std::error::Error::source(&outage).is_some(), "{outage:?}");
    assert!(matches!(store.get(KIND, "old").await, Err(Error::Unavailable { .. })));
    assert!(matches!(store.delete(KIND, "old", None).await, Err(Error::Unavailable { .. })));
    direct.delete(KIND, "old", None).await.unwrap();
    direct.create(KIND, draft("new", "")).await.unwrap();

    link.set_up(true);
    match next(&mut feed).await {
        Change::Reset(records) => assert_eq!(Ok(records), direct.list(KIND).await),
        resumed => {
            assert!(matches!(resumed, Change::Delete { key, .. } if key == "old"));
            assert!(matches!(next(&mut feed).await, Change::Put(record) if record.key == "new"));
        }
    }
}

#[tokio::test]
async fn rights_within_the_namespace_are_enough() {
    // Another store has the CRDs installed, so that this one starts with no state.
    Storage::kubernetes().open().await;
    let namespace = cluster::Namespace::new().await;
    cluster::apply(&format!(
        "apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: sutler, namespace: {namespace}}}
rules:
- {{apiGroups: [sutler.dev], resources: ['*'], verbs: [get, list, watch, create, update, delete]}}
- {{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, watch, create, update]}}
- {{apiGroups: [''], resources: [secrets], verbs: [get, create, update]}}"
    ))
    .await;
    cluster::kubectl(["-n", &namespace, "create", "rolebinding", "sutler", "--role=sutler", "--user=limited"]).await;
    let mut config = cluster::config().await;
    config.auth_info.impersonate = Some("limited".into());
    let client = kube::Client::try_from(config).unwrap();

    let store = eventually("the role takes effect", || Store::kubernetes(client.clone(), &namespace, None)).await;
    store.create(KIND, draft("a", "")).await.unwrap();
    assert_eq!(store.rotate_key().await, Ok(1));
    soon(store.leadership().acquired()).await;
}
