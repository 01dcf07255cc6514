use std::fs;

use sutler_tests::wait::eventually;

use super::*;

const CHILD: &str = r#"
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: table}
spec: {description: A table, composition: table, parent: {service: app}, plans: [{name: only, description: The only one}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: table}
spec:
  resources:
    key: {password: {length: 24}}
  binding:
    credentials: {key: "{{resources.key.value}}"}
"#;

/// It keeps its exports in `files`, and reads the passphrase from `phrase`.
async fn start(store: Store, namespace: &Namespace, catalog: &str, template: &str) -> Broker {
    builder(store, namespace, catalog, template).side_file("phrase", "a passphrase for tests\r\n").start().await
}

async fn export(broker: &Broker, file: &str, flags: &str) -> String {
    run(broker, format!("export {file} --passphrase-file phrase {flags}").trim_end()).await.ok();
    broker.dir().join(file).display().to_string()
}

async fn import(broker: &Broker, file: &str) -> Value {
    run(broker, &format!("import {file} --passphrase-file phrase -o json")).await.json()["instances"].clone()
}

fn outcomes(arrivals: &Value) -> Vec<String> {
    items(arrivals).iter().map(|it| format!("{} {}", text(&it["instance"]["name"]), text(&it["outcome"]))).collect()
}

#[tokio::test]
async fn state_moves_to_kubernetes_and_back_without_a_restart() {
    let namespace = Namespace::new().await;
    let (catalog, template) = (format!("{SERVICE}{RELEASE}{CHILD}"), format!("{CHART_SETTINGS}---{REDIS}"));
    let sqlite = start(Store::Sqlite, &namespace, &catalog, &template).await;
    // Its catalog has another chart, so the instance's own must come with the export.
    let kubernetes = start(Store::Kubernetes, &namespace, &catalog, CHART_SETTINGS).await;
    let slug = create(&sqlite, "app small shop --id shop-id").await;
    create(&sqlite, r#"table only orders -c {"parent_reference":"shop-id"}"#).await;
    for line in ["bind shop web", "bind shop old", "bind orders web"] {
        run(&sqlite, line).await.ok();
    }
    let credentials = async |broker: &Broker| {
        [json(broker, "credentials shop web").await, json(broker, "credentials orders web").await]
            .map(|it| it["credentials"].clone())
    };
    let pod = async || {
        let pod = objects(&namespace, "pods").await.remove(&format!("{slug}-0")).unwrap();
        (pod["metadata"]["uid"].clone(), pod["status"]["containerStatuses"][0]["restartCount"].clone())
    };
    let (first_credentials, first_pod) = (credentials(&sqlite).await, pod().await);

    let there = export(&sqlite, "there", "--hand-over").await;
    assert_says(&refusal(&sqlite, "resume shop").await, "handed over");
    assert_says(&refusal(&sqlite, "delete orders --force").await, "handed over");
    let arrivals = import(&kubernetes, &there).await;
    assert_eq!(outcomes(&arrivals), ["orders imported", "shop imported"]);
    assert_eq!(arrivals[1]["differences"], serde_json::json!(["this catalog has another revision of its plan"]));
    assert_eq!(items(&json(&kubernetes, "list --state paused").await).len(), 2);
    run(&kubernetes, "resume --all").await.ok();
    assert_eq!(credentials(&kubernetes).await, first_credentials);
    assert_says(&refusal(&kubernetes, "delete shop").await, "parent of others");
    assert_says(&run(&kubernetes, "audit shop").await.ok(), "create");
    for line in ["unbind shop old", "bind shop new", r#"update shop -c {"color":"blue"}"#] {
        run(&kubernetes, line).await.ok();
    }

    let back = export(&kubernetes, "back", "--hand-over").await;
    assert_eq!(outcomes(&import(&kubernetes, &there).await), ["orders kept", "shop kept"]);
    assert_eq!(outcomes(&import(&sqlite, &back).await), ["orders imported", "shop imported"]);
    run(&sqlite, "resume --all").await.ok();
    assert_eq!(credentials(&sqlite).await, first_credentials);
    let bindings = json(&sqlite, "bindings shop").await;
    assert_eq!(items(&bindings).iter().map(|binding| text(&binding["id"])).collect::<Vec<_>>(), ["web", "new"]);
    assert_says(&refusal(&sqlite, "credentials shop old").await, "no binding");
    assert_says(&refusal(&sqlite, "delete shop").await, "parent of others");
    kubectl(["delete", "configmap", "-n", &namespace, &format!("{slug}-inner")]).await;
    eventually("drift is repaired again", || async { objects(&namespace, "configmaps").await.len() == 2 }).await;
    assert_eq!(pod().await, first_pod);
}

#[tokio::test]
async fn an_old_copy_undoes_nothing() {
    let namespace = Namespace::new().await;
    let mut broker = start(Store::Sqlite, &namespace, SERVICE, "").await;
    create_many(&broker, 2).await;
    let password = text(&json(&broker, "bind app-0 leaked").await["credentials"]["password"]);
    let old = export(&broker, "old", "").await;
    assert!(!String::from_utf8_lossy(&fs::read(&old).unwrap()).contains(&password));
    assert_says(&refusal(&broker, "export old --passphrase-file phrase").await, "never overwrites");
    assert_says(&refusal(&broker, "import old --passphrase-file site.yaml").await, "passphrase is wrong");
    for line in ["update app-0 --plan large", "unbind app-0 leaked", "delete app-1"] {
        run(&broker, line).await.ok();
    }
    let arrivals = import(&broker, &old).await;
    assert_eq!(outcomes(&arrivals), ["app-0 kept", "app-1 refused"]);
    assert_says(&arrivals[0].to_string(), "its plan is large here, and small in the copy");
    assert_says(&refusal(&broker, "credentials app-0 leaked").await, "no binding");

    broker.kill();
    let restored = start(Store::Sqlite, &namespace, SERVICE, "").await;
    let before = objects(&namespace, "configmaps").await;
    let arrivals = import(&restored, &old).await;
    assert_eq!(outcomes(&arrivals), ["app-0 imported", "app-1 imported"]);
    items(&arrivals).iter().for_each(|arrival| assert_says(&text(&arrival["differences"][0]), "settings: "));
    assert_eq!(items(&json(&restored, "list --state paused").await).len(), 2);
    assert_eq!(objects(&namespace, "configmaps").await, before);
}

#[tokio::test]
async fn one_team_is_handed_over_and_a_lost_file_loses_nothing() {
    let namespace = Namespace::new().await;
    let source = start(Store::Sqlite, &namespace, SERVICE, "").await;
    let target = start(Store::Sqlite, &namespace, SERVICE, "").await;
    create(&source, "app small ours --team blue").await;
    create(&source, "app small theirs --team green --id their-id").await;
    assert_says(&refusal(&source, "export no/where --hand-over --passphrase-file phrase").await, "cannot write");
    assert_says(&refusal(&source, "export none --team typo --passphrase-file phrase").await, "no instances");
    fs::remove_file(export(&source, "lost", "--team blue --hand-over").await).unwrap();
    assert_eq!(items(&json(&source, "list --state ready").await).len(), 1);

    let again = export(&source, "again", "--team blue").await;
    assert_eq!(outcomes(&import(&target, &again).await), ["ours refused"]);
    run(&target, &format!("import {again} --reclaim --passphrase-file phrase")).await.ok();
    assert_eq!(items(&json(&target, "list").await).len(), 1);
    assert!(!run(&target, "audit").await.ok().contains("their-id"));
    run(&source, "delete ours --abandon").await.ok();
    assert_eq!(greetings(&namespace).await.len(), 2);
    run(&target, "resume ours").await.ok();
    run(&target, "delete ours").await.ok();
    assert_eq!(greetings(&namespace).await.len(), 1);
}

#[tokio::test]
async fn after_a_rotation_the_old_key_can_go() {
    let namespace = Namespace::new().await;
    let [old, new] = ["A", "B"].map(|letter| format!("{}A=", letter.repeat(42)));
    let mut broker = builder(Store::Kubernetes, &namespace, SERVICE, "").env("SUTLER_SEALING_KEY", &old).start().await;
    create(&broker, "app small shop").await;
    let credentials = json(&broker, "bind shop web").await["credentials"].clone();
    broker.terminate().await;
    broker.settings.variables.insert("SUTLER_SEALING_KEY".into(), format!("{new},{old}").into());
    broker.restart().await;
    assert!(json(&broker, "rotate-key").await["resealed"].as_u64() > Some(2));
    broker.terminate().await;
    broker.settings.variables.insert("SUTLER_SEALING_KEY".into(), new.into());
    broker.restart().await;
    assert_eq!(json(&broker, "credentials shop web").await["credentials"], credentials);
}
