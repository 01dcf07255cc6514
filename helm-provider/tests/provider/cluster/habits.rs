//! What real charts do, and plain Helm lets them.

use serde_json::{Value, json};
use sutler_compositions::provider::State;
use sutler_tests::{cluster, wait::eventually};

use super::{Fixture, config_map, database, definition, hook};

fn deployment(replicas: u32, container: Value) -> Value {
    let mut main =
        json!({"name": "main", "image": "localhost/redis", "imagePullPolicy": "Never", "command": ["sleep", "600"]});
    json_patch::merge(&mut main, &container);
    let labels = json!({"app": "app"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": {"replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [main]}}}})
}

#[tokio::test]
async fn an_autoscaler_sets_the_replicas_until_it_goes_and_a_person_does_not() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "app"},
        "spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3}});
    let mut rig = Fixture::new(json!({"objects": [deployment(1, json!({})), autoscaler]})).await;
    rig.converge().await.unwrap();
    let scaled = "get deployment app -o jsonpath={.spec.replicas}/{.metadata.generation}";
    eventually("the autoscaler acts", || async { rig.kubectl(scaled).await == "2/2" }).await;
    rig.settled().await;
    rig.values()["objects"][0]["spec"]["minReadySeconds"] = 1.into();
    rig.converge().await.unwrap();
    assert_eq!(rig.kubectl(scaled).await, "2/3");

    // At zero, an autoscaler stops for good.
    rig.kubectl("scale deployment app --replicas=0").await;
    eventually("it is scaled up again", || async { rig.kubectl(scaled).await.starts_with("2/") }).await;
    rig.values()["objects"].as_array_mut().unwrap().pop();
    assert_eq!(rig.converge().await.unwrap().readable["objects"]["Deployment"]["app"]["spec"]["replicas"], 1);
}

#[tokio::test]
async fn placeholders_stay_as_controllers_fill_them_in() {
    let mut rig = Fixture::new(json!({})).await;
    let name = rig.namespace.name().to_owned();
    let tls = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "type": "kubernetes.io/tls",
        "data": {"tls.crt": "", "tls.key": "", "note": "YQ=="}});
    let webhook = json!({"name": "check.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore", "clientConfig": {"url": "https://127.0.0.1:1/", "caBundle": "Cg=="}});
    let webhooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name}, "webhooks": [webhook]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": [],
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]}});
    rig.values()["objects"] = json!([tls, webhooks, role]);
    rig.converge().await.unwrap();
    let bundle =
        r#"{"webhooks":[{"name":"check.example.org","failurePolicy":"Fail","clientConfig":{"caBundle":"Y2E="}}]}"#;
    rig.kubectl(&format!("patch validatingwebhookconfiguration {name} --field-manager=injector -p {bundle}")).await;
    rig.kubectl(r#"patch secret tls --field-manager=operator -p {"data":{"tls.crt":"Y3J0","tls.key":"a2V5"}}"#).await;
    rig.kubectl(r#"patch secret tls -p {"data":{"note":"Yg=="}}"#).await;
    assert!(matches!(rig.next_state().await, State::Drifted(what) if what.ends_with("changed at /data/note")));

    for object in rig.values()["objects"].as_array_mut().unwrap() {
        object["metadata"]["labels"] = json!({"upgraded": "yes"});
    }
    let objects = rig.converge().await.unwrap().readable["objects"].take();
    assert_eq!(objects["Secret"]["tls"]["data"], json!({"tls.crt": "Y3J0", "tls.key": "a2V5", "note": "YQ=="}));
    let webhook = &objects["ValidatingWebhookConfiguration"][&name]["webhooks"][0];
    assert_eq!((&webhook["clientConfig"]["caBundle"], &webhook["failurePolicy"]), (&json!("Y2E="), &json!("Fail")));
    assert!(objects["ClusterRole"][&name]["rules"].as_array().is_some_and(|rules| !rules.is_empty()));
    assert_eq!(rig.observe().await.unwrap().state, State::Current);
    rig.destroy().await.unwrap();
}

#[tokio::test]
async fn repeated_list_keys_have_the_effect_that_they_have_under_helm_3() {
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "1"}, {"name": "A", "value": "$(A):2"}, {"name": "B", "value": "2"}]);
    let ports = json!([{"name": "http", "containerPort": 80}, {"name": "metrics", "containerPort": 80}]);
    let mut app = deployment(1, json!({"env": env, "ports": ports}));
    let pod = &mut app["spec"]["template"]["spec"];
    pod["imagePullSecrets"] = json!([{"name": "a"}, {"name": "a"}, {"name": null}]);
    pod["hostAliases"] = json!([{"ip": "192.0.2.1", "hostnames": ["one"]}, {"ip": "192.0.2.1", "hostnames": ["two"]}]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"},
        "spec": {"selector": {"app": "app"}, "ports": [{"port": 9000, "targetPort": "metrics"}]}});
    let mut rig = Fixture::new(json!({"objects": [app, service]})).await;
    rig.converge().await.unwrap();
    assert_eq!(rig.kubectl("exec deployment/app -- printenv A B").await, "1:2\n2\n");
    assert!(rig.kubectl("exec deployment/app -- cat /etc/hosts").await.contains("192.0.2.1\tone\ttwo"));
    let port = "get endpointslice -l kubernetes.io/service-name=app -o jsonpath={..ports..port}";
    eventually("the Service has the port", || async { rig.kubectl(port).await == "80" }).await;
    assert_eq!(rig.observe().await.unwrap().state, State::Current);
}

#[tokio::test]
async fn a_null_is_dropped_only_where_the_schema_refuses_it() {
    let mut rig = Fixture::new(json!({})).await;
    let (mut definition, mut object) = (definition(&rig.namespace), database(&rig.namespace, "db"));
    let settings = json!({"type": "object", "properties": {"more": {"type": "object"}}});
    let fields = json!({"settings": settings, "nested": settings, "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = &mut definition["spec"]["versions"][0];
    version["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    version["subresources"] = json!({});
    rig.define(&definition).await;
    object["spec"] = json!({"settings": null, "nested": {"more": null}, "values": {"removed": null}});
    rig.chart(&[("templates/db.yaml", &object.to_string())]);
    let made = rig.converge().await.unwrap().readable["objects"]["Database"]["db"]["spec"].take();
    assert_eq!(made, json!({"nested": {}, "values": {"removed": null}}));
    rig.restart().await;
    assert_eq!(rig.observe().await.unwrap().state, State::Current);
    rig.destroy().await.unwrap();
    rig.undefine(&definition).await;
}

const SIGHT: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: sight}
data:
  release: "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Release.Service }}"
  version: {{ .Capabilities.KubeVersion.Version }}
  kinds: "{{ range list "policy/v1beta1" "policy/v1" "apps/v1/Deployment" "apps/v1/Scale" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  own: {{ dig "data" "release" "none" (lookup "v1" "ConfigMap" .Release.Namespace "sight") | quote }}
  listed: "{{ len (lookup "v1" "ServiceAccount" "kube-node-lease" "").items }}"
  unknown: "{{ len (lookup "v1" "Secret" "kube-node-lease" "absent") }}"
  script: |
    step {{ .Values.step }}
"#;

#[tokio::test]
async fn a_chart_sees_what_it_sees_under_helm() {
    let (mut rig, plain) = (Fixture::new(json!({})).await, cluster::Namespace::new().await);
    let chart = rig.chart(&[("templates/sight.yaml", SIGHT), ("templates/z.yaml", &config_map("last").to_string())]);
    for step in 1..=3 {
        rig.values()["step"] = step.into();
        let ours = rig.converge().await.unwrap().readable["objects"]["ConfigMap"]["sight"]["data"].take();
        cluster::helm(["upgrade", "--install", "plain", &chart, "-n", &plain, &format!("--set=step={step}")]).await;
        let helms = cluster::kubectl(["get", "cm/sight", "-n", &plain, "-o", "jsonpath={.data}"]).await;
        assert_eq!(ours, serde_json::from_str::<Value>(&helms).unwrap());
        assert_eq!(ours["script"], format!("step {step}\n"));
    }
}

#[tokio::test]
async fn an_upgrade_writes_only_what_changed_and_ten_revisions_are_kept() {
    let mut rig = Fixture::new(json!({})).await;
    rig.converge().await.unwrap();
    let (clusters, _) = rig.started.lock().clone().unwrap();
    let api = clusters.connect(&Default::default()).await.unwrap();
    let mut costs = Vec::new();
    for count in [1, 1, 20, 20, 1, 1, 1, 1, 1, 1, 1] {
        rig.values()["objects"] = (0..count).map(|index| config_map(&format!("more-{index}"))).collect();
        rig.values()["greeting"] = format!("number {}", costs.len()).into();
        let before = api.requests();
        rig.converge().await.unwrap();
        costs.push(api.requests() - before);
    }
    assert!(costs[3] < costs[1] + 5, "nineteen more objects that stay the same cost no request: {costs:?}");
    assert_eq!(rig.history().await, [&["superseded"; 9][..], &["deployed"]].concat());
}

#[tokio::test]
async fn an_order_outlasts_a_webhook_that_is_away() {
    let mut rig = Fixture::new(json!({"objects": [hook(config_map("first"), "pre-install", 0, "")]})).await;
    let name = rig.namespace.name().to_owned();
    let mute = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let webhook = json!({"name": "away.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 1,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "clientConfig": {"url": format!("https://{}/", mute.local_addr().unwrap())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]});
    let webhooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name}, "webhooks": [webhook]});
    cluster::apply(&webhooks.to_string()).await;
    let probe = || cluster::try_kubectl(["create", "cm", "probe", "-n", &name, "--dry-run=server"]);
    eventually("the webhook is asked", || async { probe().await.is_err() }).await;
    rig.begin(&[]).await.unwrap();
    eventually("the order has met it", || async { rig.status().await.cause.contains("away.example.org") }).await;
    rig.kubectl(&format!("delete validatingwebhookconfiguration {name}")).await;
    rig.finish().await.unwrap();
    assert_eq!((rig.history().await, rig.renders()), (vec!["deployed".to_owned()], 1));
}

#[tokio::test]
async fn a_field_that_helm_3_wrote_can_be_removed_after_an_adoption() {
    let mut rig = Fixture::new(json!({"data": {"a": "1", "b": "2"}})).await;
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {{ toJson .Values.data }}";
    let chart = rig.chart(&[("templates/a.yaml", template)]);
    rig.spec()["name"] = "theirs".into();
    cluster::helm([
        "install",
        "theirs",
        &chart,
        "-n",
        &rig.namespace,
        "--server-side=false",
        "--set-string=data.a=1,data.b=2",
    ])
    .await;
    rig.adopt(None, &[]).await.unwrap();
    rig.values()["data"] = json!({"a": "1"});
    assert_eq!(rig.converge().await.unwrap().readable["objects"]["ConfigMap"]["a"]["data"], json!({"a": "1"}));
}
