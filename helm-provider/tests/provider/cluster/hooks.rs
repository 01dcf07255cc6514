//! Hooks and records, beside those of the real Helm.

use serde_json::{Value, json};
use sutler_tests::{
    cluster::{self, Namespace},
    wait::eventually,
};

use super::{Fixture, config_map, hook};

fn job(name: &str, command: &str) -> Value {
    let container =
        json!({"name": "main", "image": "localhost/redis", "imagePullPolicy": "Never", "command": [command]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}})
}

fn chart() -> String {
    let mut main = config_map("main");
    main["data"] = json!({"step": "{{ .Values.step }}"});
    let objects = [
        main,
        hook(config_map("b-same-weight"), "pre-install, pre-upgrade", 1, ""),
        hook(config_map("a-same-weight"), "pre-install,pre-upgrade", 1, "hook-succeeded,before-hook-creation"),
        hook(config_map("z-negative"), "pre-install,post-install,pre-delete", -5, "hook-succeeded"),
        hook(job("migrate", "{{ .Values.migrate }}"), "pre-install,pre-upgrade", 2, "hook-failed,hook-succeeded"),
        hook(config_map("ten-after-two"), "pre-upgrade", 10, "hook-failed,before-hook-creation"),
        hook(job("announce", "true"), "post-upgrade,post-delete", 0, ""),
        hook(config_map("undo"), "pre-rollback,post-rollback", 0, ""),
        hook(config_map("only-for-tests"), "test", 0, ""),
        hook(config_map("unknown-event"), "crd-install", 0, ""),
    ];
    objects.map(|object| format!("---\n{object}\n")).concat()
}

/// What has happened to the chart's objects since the last call, in the order of the cluster's own revisions.
async fn events(namespace: &str, since: &mut u64) -> Vec<String> {
    let mut events = Vec::new();
    let watch = async |group: &str, kind: &str| {
        let url = format!("{group}/namespaces/{namespace}/{kind}?watch=1&timeoutSeconds=1&resourceVersion={since}");
        cluster::kubectl(["get", "--raw", &url]).await
    };
    let (maps, jobs) = tokio::join!(watch("/api/v1", "configmaps"), watch("/apis/batch/v1", "jobs"));
    for event in maps.lines().chain(jobs.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (metadata, what) = (&event["object"]["metadata"], event["type"].as_str().unwrap());
        let (name, version) = (metadata["name"].as_str().unwrap(), metadata["resourceVersion"].as_str().unwrap());
        if name == "main" || (what != "MODIFIED" && name != "kube-root-ca.crt") {
            events.push((version.parse::<u64>().unwrap(), format!("{what} {name}")));
        }
    }
    events.sort();
    *since = events.last().map_or(*since, |(version, _)| *version);
    events.into_iter().map(|(_, event)| event).collect()
}

async fn phases(namespace: &str, release: &str, revision: u64) -> Vec<(Value, Value)> {
    let status =
        cluster::helm(["status", release, "-n", namespace, "-o", "json", &format!("--revision={revision}")]).await;
    let status: Value = serde_json::from_str(&status).unwrap();
    let hooks = status["hooks"].as_array().unwrap().iter();
    let hooks = hooks.map(|hook| (hook["name"].clone(), hook["last_run"]["phase"].as_str().unwrap_or_default().into()));
    hooks.chain([("release".into(), status["info"]["status"].clone())]).collect()
}

#[tokio::test]
async fn hooks_run_as_they_do_under_helm() {
    let (mut rig, plain) = (Fixture::new(json!({})).await, Namespace::new().await);
    let chart = rig.chart(&[("templates/all.yaml", &chart())]);
    let now = rig.kubectl("get namespace -o jsonpath={.items[*].metadata.resourceVersion}").await;
    let now = now.split(' ').map(|version| version.parse::<u64>().unwrap()).max().unwrap();
    let (mut our_mark, mut their_mark) = (now, now);
    let helm = async |words: &[&str]| cluster::try_helm([words, &["-n", &plain]].concat()).await;

    for (step, migrate) in [(1, "true"), (2, "true"), (3, "false")] {
        *rig.values() = json!({"step": step, "migrate": migrate});
        let set = format!("--set-string=step={step},migrate={migrate}");
        let upgrade = ["upgrade", "--install", "plain", &chart, &set];
        let (ours, theirs) = tokio::join!(rig.converge(), helm(&upgrade));
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{:?} {theirs:?}", ours.err());
        if let Err(failure) = ours {
            assert!(failure.contains("hook Job/migrate") && failure.contains("rolled back"), "{failure}");
            helm(&["rollback", "plain", "2"]).await.unwrap();
        }
        let (ours, theirs) = tokio::join!(events(&rig.namespace, &mut our_mark), events(&plain, &mut their_mark));
        assert!(ours.len() > 8, "{ours:?}");
        assert_eq!(ours, theirs, "step {step}");
        if step < 3 {
            assert_eq!(phases(&rig.namespace, &rig.name(), step).await, phases(&plain, "plain", step).await);
        }
    }
    assert_eq!(rig.history().await, ["superseded", "superseded", "failed", "deployed"]);
    assert_eq!(rig.renders(), 3);

    let (ours, theirs) = tokio::join!(rig.destroy(), helm(&["uninstall", "plain"]));
    ours.and(theirs).unwrap();
    let (ours, theirs) = tokio::join!(events(&rig.namespace, &mut our_mark), events(&plain, &mut their_mark));
    // Then Sutler removes the hooks that Helm leaves behind.
    assert_eq!(ours[..theirs.len()], theirs);
    assert_eq!(rig.leftovers().await, [""; 0]);
}

#[tokio::test]
async fn a_hook_that_expires_at_once_or_has_no_name_still_decides_the_outcome() {
    let expiring = |command: &str| {
        let mut job = hook(job("", command), "pre-install,pre-upgrade", 0, "");
        job["metadata"]["generateName"] = "check-".into();
        job["metadata"].as_object_mut().unwrap().remove("name");
        job["spec"]["ttlSecondsAfterFinished"] = 0.into();
        json!([job])
    };
    let mut rig = Fixture::new(json!({"objects": expiring("true")})).await;
    rig.converge().await.unwrap();
    rig.values()["objects"] = expiring("false");
    assert!(rig.refusal().await.contains("hook Job/check-"));
    eventually("both expire", || async { rig.kubectl("get job -o name").await.is_empty() }).await;
}

#[tokio::test]
async fn a_failed_delete_hook_leaves_the_release_as_it_is() {
    let mut check = hook(job("check", "sh"), "pre-delete", 0, "");
    let container = &mut check["spec"]["template"]["spec"]["containers"][0];
    container["args"] = json!(["-c", "[ -n \"$GO\" ]"]);
    container["envFrom"] = json!([{"configMapRef": {"name": "go", "optional": true}}]);
    let mut rig = Fixture::new(json!({"objects": [check]})).await;
    rig.converge().await.unwrap();
    assert!(rig.destroy().await.unwrap_err().contains("hook Job/check"));
    assert_eq!(rig.history().await, ["deployed"]);
    assert_ne!(rig.uid("deployment/web").await, "");
    rig.kubectl("create cm go --from-literal=GO=yes").await;
    rig.destroy().await.unwrap();
    assert_eq!(rig.leftovers().await, ["configmap/go"]);
}

#[tokio::test]
async fn helm_works_on_a_release_that_sutler_wrote() {
    let (mut rig, plain) = (Fixture::new(json!({})).await, Namespace::new().await);
    let template = "# A comment\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {{ toJson .Values }}\n";
    let files = [
        ("templates/a.yaml", template),
        ("templates/test.yaml", &hook(job("test", "true"), "test", 0, "").to_string()),
        ("templates/NOTES.txt", "Step {{ .Values.step }}"),
        ("values.yaml", "kept: default"),
    ];
    let chart = rig.chart(&files);
    for step in ["one", "two"] {
        rig.values()["step"] = step.into();
        rig.converge().await.unwrap();
        cluster::helm(["upgrade", "--install", &rig.name(), &chart, "-n", &plain, &format!("--set=step={step}")]).await;
    }
    rig.kill();
    let name = rig.name();
    for words in ["get manifest", "get values", "get values --all", "get notes", "get hooks", "get values --revision=1"]
    {
        let get = |namespace| cluster::helm(words.split(' ').chain([&name, "-n", namespace]));
        assert_eq!(get(&rig.namespace).await, get(&plain).await, "{words}");
    }
    assert!(cluster::helm(["list", "-n", &rig.namespace]).await.contains("deployed\town-1.0.0"));
    assert!(rig.helm("test", &[]).await.contains("Succeeded"));
    let data = "get cm a -o jsonpath={.data}";
    rig.helm("upgrade", &[&chart, "--reuse-values", "--set=more=x"]).await;
    assert_eq!(rig.kubectl(data).await, r#"{"kept":"default","more":"x","step":"two"}"#);
    rig.helm("rollback", &["1"]).await;
    assert_eq!(rig.kubectl(data).await, r#"{"kept":"default","step":"one"}"#);
    assert_eq!(rig.history().await, ["superseded", "superseded", "superseded", "deployed"]);
    rig.helm("uninstall", &[]).await;
    assert_eq!(rig.leftovers().await, ["job.batch/test"]);
}
