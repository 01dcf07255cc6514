use sutler_tests::{Broker, Store, wait::eventually};

use super::*;

fn document(kind: &str, name: &str, spec: Value) -> String {
    format!("{}\n---\n", json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

fn write_case(shell: &Shell, mut spec: Value) {
    json_patch::merge(&mut spec, &json!({"service": "redis", "plan": "standard"}));
    shell.write("catalog/tests.yaml", &document("Test", "it", spec));
}

#[tokio::test]
async fn a_case_fails_for_each_thing_that_does_not_hold() {
    let shell = from_chart().await;
    edit(
        &shell,
        "catalog/catalog.yaml",
        "persistence: {",
        "persistence: {enabled: '{{ne params.logLevel \"warning\"}}', ",
    );
    edit(&shell, "catalog/catalog.yaml", "port: 6379", "port: '{{add 6378 params.replicaCount}}'");
    edit(
        &shell,
        "catalog/catalog.yaml",
        "secrets.redis.redis-password}}",
        "secrets.redis.redis-password}}{{#unless params.replicaCount}}!{{/unless}}",
    );
    let update = |parameters: Value| json!({"update": {"parameters": parameters}});
    for (spec, words) in [
        (json!({"expect": {"credentials": {"port": 1}}}), "expect.credentials.port is 6379, not 1"),
        (json!({"expect": {"credential": {}}}), "did you mean `credentials`?"),
        (json!({"refused": "anything"}), "but is accepted"),
        (json!({"parameters": {"replicaCount": 9}, "refused": "logLevel"}), "but not with `logLevel`"),
        (json!({"parameters": {"replicaCount": 9}}), "replicaCount"),
        (json!({"update": {"plan": "large"}, "refused": "large"}), "there is no plan `large`"),
        (update(json!({"persistenceSize": "1Gi"})), "a disk cannot shrink"),
        (update(json!({"logLevel": "warning"})), "volumeClaimTemplates"),
        (update(json!({"replicaCount": 2})), "credentials that were handed out would change (port)"),
        (update(json!({"replicaCount": 0})), "would change (password"),
        (json!({"parameters": {"replicaCont": 9}, "refused": "replicaCount"}), "if this is the refusal"),
        (json!({"expects": {}}), "tests.yaml:1:"),
        (json!({"snapshot": "../catalog.yaml"}), "snapshot"),
    ] {
        write_case(&shell, spec);
        assert_holds(&failure(&shell, "sutler test catalog").await, &[words]);
    }
    for spec in [
        update(json!({"persistenceSize": "3Gi"})),
        json!({"parameters": {"replicaCount": 9}, "refused": "replicaCount"}),
    ] {
        write_case(&shell, spec);
        shell.run("sutler test catalog").await;
    }
    assert_holds(&failure(&shell, "sutler test catalog other").await, &["there is only `it`"]);
}

#[tokio::test]
async fn a_stored_rendering_is_the_same_each_time_until_the_chart_changes() {
    let shell = from_chart().await;
    edit(
        &shell,
        "catalog/chart/templates/redis.yaml",
        "      labels:",
        "      annotations: {roll: {{ randAlpha 9 }}}\n      labels:",
    );
    write_case(&shell, json!({"snapshot": "it.snap"}));
    assert_holds(&failure(&shell, "sutler test catalog").await, &["--update writes it"]);
    shell.run("sutler test catalog --update").await;
    shell.write("catalog/it.snap", &format!("\u{feff}{}", shell.read("catalog/it.snap").replace('\n', "\r\n")));
    shell.run("sutler test catalog").await;
    edit(&shell, "catalog/chart/values.yaml", "localhost/redis", "localhost/valkey");
    assert_holds(&failure(&shell, "sutler test catalog").await, &["localhost/redis", "localhost/valkey"]);
}

/// A service whose one process runs this script, and may never become ready.
fn worker(script: &str, ready: bool) -> String {
    let plans = json!([{"name": "only", "description": "Only"}]);
    let mut server = json!({"process": {"command": ["sh", "-c", script]}});
    if !ready {
        server["readyWhen"] = false.into();
    }
    let binding =
        json!({"resources": {"key": {"password": {}}}, "credentials": {"key": "{{binding.resources.key.value}}"}});
    document("Service", "worker", json!({"description": "Works", "composition": "worker", "plans": plans}))
        + &document("Composition", "worker", json!({"resources": {"server": server}, "binding": binding}))
}

#[tokio::test]
async fn a_live_case_that_fails_shows_no_secret_and_leaves_nothing() {
    let run = ["sh", "-c", "echo it was $CREDENTIAL_KEY; exit 3"];
    let case = document("Test", "it", json!({"service": "worker", "plan": "only", "live": {"run": run}}));
    let broker =
        Broker::on(Store::Sqlite).flag("--allow-processes").file("all.yaml", &(worker("sleep 600", true) + &case));
    let broker = broker.start().await;
    let (shell, live) = (Shell::at(&broker), format!("sutler test --live {}", broker.catalog_dir().display()));
    assert_holds(&failure(&shell, &live).await, &["FAIL it (live)", "the step `ready`", "it was (secret)"]);
    shell.write("other/all.yaml", &(worker("sleep 601", true) + &case));
    assert_holds(&failure(&shell, "sutler test --live other").await, &["the broker serves another revision"]);
    let ends_the_test = case.replace("exit 3", "kill $PPID; sleep 600");
    shell.write("other/all.yaml", &(worker("sleep 600", true) + &ends_the_test.replace("sleep 600", "exec sleep 600")));
    assert_holds(&failure(&shell, "sutler test --live other").await, &["interrupted"]);
    assert_eq!(broker.cli(["list", "-o=json"]).await.json(), json!([]));
    assert_holds(&failure(&shell, &format!("{live} --keep")).await, &["is left"]);
    assert_holds(&shell.run("sutler list").await, &["test-"]);
}

#[tokio::test]
async fn under_dev_waiting_failed_and_ready_instances_follow_each_save() {
    let broker = Broker::on(Store::Sqlite).flag("--allow-processes").flag("--dev");
    let broker = broker.file("all.yaml", &worker("sleep 600", false)).start().await;
    let reaches = async |standing: &str, not: &Value| {
        let listed = || async {
            let it = broker.cli(["status", "it", "-o=json"]).await.json()["instance"].take();
            if it["standing"] == standing && it["revision"] != *not { Ok(it) } else { Err(it) }
        };
        eventually(standing, listed).await["revision"].take()
    };
    broker.cli(["create", "worker", "only", "it", "--no-wait"]).await.ok();
    broker.edit_catalog("all.yaml", &worker("exit 1", true).replace("\"sh\"", "\"no-such-program\"")).await;
    reaches("failed", &Value::Null).await;
    broker.edit_catalog("all.yaml", &worker("sleep 600", true)).await;
    let first = reaches("ready", &Value::Null).await;
    // An update that would wait for long is given up when the edit is taken back.
    broker.edit_catalog("all.yaml", &worker("sleep 601", false)).await;
    reaches("updating", &Value::Null).await;
    broker.edit_catalog("all.yaml", &worker("sleep 600", true)).await;
    assert_eq!(reaches("ready", &Value::Null).await, first);
    broker.edit_catalog("all.yaml", &worker("sleep 602", true)).await;
    reaches("ready", &first).await;

    // A restart gives up no update that is on its way to the served revision.
    broker.edit_catalog("all.yaml", &worker("sleep 603", false)).await;
    reaches("updating", &Value::Null).await;
    broker.cli(["create", "worker", "only", "other", "--no-wait"]).await.ok();
    let aborts = async |broker: &Broker| broker.cli(["audit", "--action=abort", "-o=json"]).await.json();
    let (before, mut broker) = (aborts(&broker).await, broker);
    broker.restart().await;
    broker.cli(["delete", "other", "--yes"]).await.ok();
    assert_eq!(aborts(&broker).await, before);
}

const TWO_PLANS: &str = r#"
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  description: A cache
  plans:
    - {name: old, description: Old, composition: old, updatesTo: [new]}
    - {name: new, description: New, composition: new}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: old}
spec:
  resources:
    admin: {password: {}}
    port: {port: {}}
    note: {onDelete: keep, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: notes}}}
    home: {disposable: true, object: {apiVersion: v1, kind: Namespace, metadata: {name: "a-{{instance.slug}}"}}}
    disk: {object: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: "a-{{instance.slug}}"}}}
  binding: {credentials: {uri: "redis://h:{{resources.port.value}}", uid: "{{resources.note.object.metadata.uid}}", password: "{{resources.admin.value}}"}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: new}
spec:
  resources:
    root: {movedFrom: admin, password: {length: 40}}
    door: {movedFrom: port, port: {}}
    card: {movedFrom: note, onDelete: keep, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: notes}}}
    space: {movedFrom: home, disposable: true, object: {apiVersion: v1, kind: Namespace, metadata: {name: "a-{{instance.slug}}"}}}
    data: {movedFrom: disk, object: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: "a-{{instance.slug}}"}}}
  binding: {credentials: {uri: "redis://h:{{resources.door.value}}", uid: "{{resources.card.object.metadata.uid}}", password: "{{resources.root.value}}"}}
---
apiVersion: sutler.dev/v1
kind: Test
metadata: {name: it}
spec: {service: cache, plan: old, update: {plan: new}}
"#;

#[tokio::test]
async fn an_update_passes_the_gate_that_a_brokers_would() {
    let shell = from_chart().await;
    shell.write("plans/catalog.yaml", TWO_PLANS);
    assert_holds(&shell.run("sutler test plans").await, &["credentials that are known only later: uid"]);
    for (old, new, words) in [
        ("movedFrom: admin, ", "", "admin would be deleted, and it is not disposable"),
        ("movedFrom: note, onDelete: keep", "movedFrom: note", "`onDelete: keep` is dropped"),
        ("    space: {", "    #", "home would be deleted, but data is still wanted in it"),
        ("root.value}}\"}", "root.value}}\"}, mayChange: [password]", "`mayChange` gains password"),
        ("redis://h:{{resources.door", "rediss://h:{{resources.door", "would change (uri)"),
        ("{name: new}\nspec:", "{name: new}\nspec:\n  upgrade: {dataVersion: '2'}", "takes a backup first"),
        (", updatesTo: [new]", "", "it can change to no other plan"),
    ] {
        shell.write("plans/catalog.yaml", &TWO_PLANS.replace(old, new));
        assert_holds(&failure(&shell, "sutler test plans").await, &[words]);
    }
}
