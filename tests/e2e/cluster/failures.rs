//! Orders that cannot work fail with their cause, touch nothing that is not theirs, and can be deleted.

use serde_json::json;
use sutler_tests::{
    Store,
    cluster::{Namespace, helm, kubectl},
    free_port,
};

use super::workbench::{self, IMAGE, Ordered};

fn service(name: &str, resources: &str) -> String {
    format!(
        "apiVersion: sutler.dev/v1\nkind: Service\nmetadata: {{name: {name}}}\n\
         spec: {{description: A test, composition: {name}, plans: [{{name: plain, description: Plain}}]}}\n---\n\
         apiVersion: sutler.dev/v1\nkind: Composition\nmetadata: {{name: {name}}}\nspec:\n  resources: {resources}\n"
    )
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

#[tokio::test]
async fn a_bad_image_fails_the_order_with_the_pods_reason() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    let notes = Ordered::start(&broker, json!({"image": "localhost/no-such-image"})).await;
    let description = notes.outcome().await.failed();
    assert_says(&description, &["server", "StatefulSet/notes", "no-such-image"]);
    assert_eq!(notes.explain().await["rootCause"], description);
    notes.instance.deprovision().await.succeeded();
    assert!(notes.try_kubectl(&format!("get namespace {}", notes.namespace)).await.is_err());
}

#[tokio::test]
async fn a_missing_chart_fails_the_order_and_is_named() {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
    let repo = format!("http://{}", listener.local_addr().unwrap());
    let repository = tokio::spawn(async move {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let index = "apiVersion: v1\nentries: {}\n";
        while let Ok((mut client, _)) = listener.accept().await {
            let _ = client.read(&mut [0; 4096]).await;
            let answer =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{index}", index.len());
            let _ = client.write_all(answer.as_bytes()).await;
        }
    });
    let namespace = Namespace::new().await;
    let resources = json!({"server": {"helm": {"chart": "ghost", "repo": repo, "version": "1.0.0", "namespace": namespace.name()}}});
    let broker =
        workbench::broker(Store::Sqlite).file("ghost.yaml", &service("ghost", &resources.to_string())).start().await;
    let instance = broker.osb().instance("ghost", "ghost", "plain");
    assert_says(&instance.provision(json!({})).await.failed(), &["server", "ghost", "not found"]);
    instance.deprovision().await.succeeded();
    repository.abort();
}

#[tokio::test]
async fn what_sutler_did_not_make_is_neither_changed_nor_deleted() {
    let namespace = Namespace::new().await;
    let values = json!({"note": "ours", "title": "", "token": ""});
    let object = json!({"settings": {"object": {"apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "theirs", "namespace": namespace.name()}, "data": {"note": "ours"}}}});
    let release = |name| json!({"server": {"helm": {"chart": "./chart", "name": name, "namespace": namespace.name(), "values": values}}});
    let broker = workbench::broker(Store::Sqlite)
        .file("object.yaml", &service("object", &object.to_string()))
        .file("release.yaml", &service("release", &release("theirs").to_string()))
        .file("inside.yaml", &service("inside", &release("ours").to_string()))
        .start()
        .await;
    kubectl(["-n", &namespace, "create", "configmap", "theirs", "--from-literal=note=theirs"]).await;
    let chart = broker.catalog_dir().join("chart");
    helm(["-n", &namespace, "install", "theirs", chart.to_str().unwrap(), "--set=note=theirs,title=,token="]).await;
    let versions = || async {
        let listing = "jsonpath={range .items[*]}{.kind}/{.metadata.name}@{.metadata.resourceVersion} {end}";
        let all = kubectl(["-n", &namespace, "get", "configmaps,secrets,services", "-o", listing]).await;
        all.split(' ').filter(|item| !item.contains("kube-root-ca")).collect::<Vec<_>>().join(" ")
    };
    let before = versions().await;

    for (service, words) in
        [("object", ["settings", "theirs"]), ("release", ["server", "theirs"]), ("inside", ["server", "notes"])]
    {
        let instance = broker.osb().instance(service, service, "plain");
        let description = instance.provision(json!({})).await.failed();
        assert_says(&description, &words);
        assert_says(&description, &["exists"]);
        instance.deprovision().await.succeeded();
        assert_eq!(versions().await, before, "after the order of {service}");
    }
}

#[tokio::test]
async fn the_root_cause_goes_down_to_the_scheduler_the_quota_and_the_crash() {
    let broker = workbench::broker(Store::Sqlite).flag("--sync-wait=0s").start().await;
    let cases = [
        (json!({"image": IMAGE, "cpu": "4096"}), "Insufficient cpu"),
        (json!({"image": IMAGE, "pods": "0"}), "exceeded quota"),
        (json!({"image": IMAGE, "script": "echo the disk is on fire; exit 3"}), "the disk is on fire"),
    ];
    futures::future::join_all(cases.map(|(parameters, cause)| {
        let broker = &broker;
        async move {
            let notes = Ordered::start(broker, parameters).await;
            let explanation = notes.blames(cause).await;
            let server =
                explanation["resources"].as_array().unwrap().iter().find(|it| it["address"] == "server").unwrap();
            assert!(server["parts"].to_string().contains(cause), "{server}");
            sutler_tests::wait::eventually("the poll has the same words", || async {
                notes.instance.poll(None).await.description().contains(cause)
            })
            .await;
            notes.instance.deprovision().await.succeeded();
        }
    }))
    .await;
}

#[tokio::test]
async fn a_failed_upgrade_is_rolled_back_once_and_the_instance_takes_another() {
    let broker = workbench::broker(Store::Sqlite).flag("--resync=200ms").start().await;
    let notes = Ordered::ready(&broker, json!({"image": IMAGE})).await;
    notes.kubectl("exec notes-0 -- touch /data/kept").await;
    let broken = json!({"parameters": {"image": "localhost/no-such-image", "note": "changed"}});
    let outcome = notes.instance.update(broken).await;
    assert_eq!(outcome.last.body["instance_usable"], true);
    assert_says(&outcome.failed(), &["no-such-image", "rolled back"]);
    notes.shows("configmap/settings", ".data.note", "hello").await;
    notes.kubectl("exec notes-0 -- test -e /data/kept").await;
    assert_eq!(notes.instance.fetch().await.body["parameters"], json!({"image": IMAGE}));
    workbench::passes(&broker, 5).await;
    assert_eq!(notes.kubectl("get secrets -l owner=helm -o name").await.lines().count(), 3);

    notes.instance.update(json!({"parameters": {"note": "changed"}})).await.succeeded();
    notes.shows("configmap/notes", ".data.note", "changed").await;
}
