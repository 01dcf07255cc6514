//! What Cloud Controller and Korifi demand of a catalog and of a bind's answer. `sutler check` refuses what it can
//! foresee, and the rest fails the bind, so that no platform is sent it.

use std::fs;

use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::{ADMIN_TOKEN, Builder, Ran, Reply, sutler},
    repo_root,
    wait::eventually,
};
use tempfile::TempDir;

use super::{assert_has, cloud_controller::length_in_rails, shapes::checked};

/// The service `gate`, with the plan `small`.
fn catalog(fields: Value, composition: Value) -> String {
    let mut spec = json!({
        "description": "A gate", "composition": "gate", "requires": ["syslog_drain", "route_forwarding", "volume_mount"],
        "plans": [{"name": "small", "description": "Small", "values": {"scheme": "http", "mode": "ro"}}],
    });
    json_patch::merge(&mut spec, &fields);
    let document =
        |kind, spec| json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": "gate"}, "spec": spec});
    format!("{}\n---\n{}\n", document("Service", spec), document("Composition", composition))
}

fn serving(catalog: &str) -> Builder {
    Broker::on(Store::Sqlite).file("catalog.yaml", catalog).flag("--sync-wait=55s")
}

async fn offline(command: &str, catalog: &str, arguments: &[&str]) -> Ran {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("catalog.yaml"), catalog).unwrap();
    sutler([command, dir.path().to_str().unwrap()].iter().chain(arguments)).await
}

/// Each catalog has the one fault that goes with it, or none.
async fn assert_checked(cases: impl IntoIterator<Item = (String, Option<&str>)>) {
    let mut wrong = Vec::new();
    for (catalog, fault) in cases {
        let Ran { code, stdout, stderr } = offline("check", &catalog, &[]).await;
        let told = stdout + &stderr;
        if !fault.map_or(code == Some(0), |fault| told.contains(fault) && told.contains("has 1 fault")) {
            wrong.push(format!("expected {fault:?}, got {told:.600}"));
        }
    }
    assert!(wrong.is_empty(), "{} cases:\n{}", wrong.len(), wrong.join("\n"));
}

fn mount(change: Value) -> Value {
    let mut mount = json!({
        "driver": "nfs", "container_dir": "/data", "mode": "rw", "device_type": "shared", "device": {"volume_id": "v"},
    });
    json_patch::merge(&mut mount, &change);
    json!([mount])
}

#[tokio::test]
async fn check_refuses_a_catalog_that_a_platform_would() {
    let titled = |title: String| json!({"parameters": {"title": title}});
    let patterned = |pattern: &str| json!({"parameters": {"patternProperties": {pattern: {}}}});
    let plans = |names: [&str; 2]| json!({"plans": names.map(|name| json!({"name": name, "description": "A"}))});
    let cases = [
        (json!({"metadata": {"shareable": "true"}}), Some("`shareable` must be true or false")),
        (json!({"metadata": {"shareable": 1}}), Some("`shareable` must be true or false")),
        (json!({"metadata": {"shareable": true, "documentationUrl": "https://docs.example", "other": [1]}}), None),
        (json!({"metadata": {"shareable": "true"}, "shareable": true}), None),
        (json!({"metadata": {"documentationUrl": 1}}), Some("`documentationUrl` must be text")),
        (json!({"metadata": {"documentationUrl": {"en": "https://docs.example"}}}), Some("must be text")),
        (titled("<>&".repeat(3700)), Some("longer than 65536")),
        (titled("é".repeat(20_000) + &"&".repeat(7000)), None),
        (patterned("^(?P<key>a)$"), Some("Ruby cannot read")),
        (patterned("^(?<key>a)(?:b)[(?P]$"), None),
        (plans(["small", "Small"]), Some("`small` is used twice")),
        (plans(["small", "small "]), Some("`small` is used twice")),
        (json!({"description": "A\0"}), Some("NUL")),
        (json!({"dashboardUrl": "x".repeat(16_001)}), Some("16000")),
    ];
    let empty = catalog(json!({"metadata": {"documentationUrl": "none"}}), json!({})).replace("\"none\"", "null");
    let cases = cases.map(|(fields, fault)| (catalog(fields, json!({})), fault));
    assert_checked(cases.into_iter().chain([(empty, Some("`documentationUrl` must be text"))])).await;
}

#[tokio::test]
async fn a_schema_may_be_exactly_as_long_as_cloud_controller_takes() {
    let with = |padding| {
        let title = "<a> & é ".repeat(2000) + &"x".repeat(padding);
        catalog(json!({}), json!({"binding": {"parameters": {"title": title}}}))
    };
    let published = serving(&with(0)).start().await.osb().catalog().await;
    let schema = &published["services"][0]["plans"][0]["schemas"]["service_binding"]["create"]["parameters"];
    let room = 65_536 - length_in_rails(schema);
    assert_checked([(with(room), None), (with(room + 1), Some("longer than 65536"))]).await;
}

#[tokio::test]
async fn check_refuses_an_answer_that_cloud_controller_would() {
    let url = |url: &str| json!({"routeServiceUrl": url});
    let mounts = |change| json!({"volumeMounts": mount(change)});
    let not_https = Some("`binding.routeServiceUrl` must be an https:// URL");
    let cases = [
        (url("http://gate.example"), not_https),
        (url("http://{{binding.route}}/gate"), not_https),
        (url("{{plan.scheme}}://gate.example"), not_https),
        (url("{{ternary binding.route 'http://gate.example' null}}"), not_https),
        (url("https://"), not_https),
        (url("https://.example"), not_https),
        (url("https://gate.example/a b"), not_https),
        (url("https://gate.example/?a=%zz"), not_https),
        (url("HTTPS://user:pin@gate_1.example:8443/a%20b?c=[1]|2#d"), None),
        (url("https://{{binding.route}}/gate"), None),
        (url("{{plan.scheme}}s://{{instance.name}}"), None),
        (url("{{instance.name}}"), None),
        (url("{{#if binding.route}}https://gate.example{{/if}}"), None),
        (json!({"credentials": "{{plan.scheme}}"}), Some("`binding.credentials` must be a map")),
        (json!({"syslogDrainUrl": "x".repeat(10_001)}), Some("at most 10000 characters")),
        (json!({"volumeMounts": "{{plan}}"}), Some("`binding.volumeMounts` must be a list")),
        (json!({"volumeMounts": ["{{plan.mode}}"]}), Some("`binding.volumeMounts.0` must be a map")),
        (mounts(json!({"driver": null})), Some("0.driver` must be text")),
        (mounts(json!({"container_dir": ""})), Some("0.container_dir` must be text")),
        (mounts(json!({"device_type": 1})), Some("0.device_type` must be text")),
        (mounts(json!({"mode": "{{plan.mode}}"})), Some("0.mode` must be `r` or `rw`")),
        (mounts(json!({"device": "v"})), Some("0.device` must be a map")),
        (mounts(json!({"device": {"volume_id": 7}})), Some("0.device.volume_id` must be text")),
        (mounts(json!({"device": {"mount_config": "uid=1"}})), Some("0.device.mount_config` must be a map")),
        (mounts(json!({"mode": "{{binding.app}}", "note": 1, "device": {"mount_config": {"uid": 1}}})), None),
        (mounts(json!({"device": "{{instance.context.device}}"})), None),
    ];
    assert_checked(cases.map(|(binding, fault)| (catalog(json!({}), json!({"binding": binding})), fault))).await;
}

#[tokio::test]
async fn a_computed_answer_that_would_be_refused_fails_the_bind() {
    let any = |default| json!({"default": default});
    let binding = json!({
        "parameters": {"properties": {
            "credentials": any(json!({"pin": "pin-0451"})), "url": any(json!("https://gate.example")),
            "drain": any(json!("syslog://logs.example")), "mounts": any(mount(json!({}))),
        }},
        "resources": {"key": {"password": {}}},
        "credentials": "{{binding.params.credentials}}", "routeServiceUrl": "{{binding.params.url}}",
        "syslogDrainUrl": "{{binding.params.drain}}", "volumeMounts": "{{binding.params.mounts}}",
    });
    let broker = serving(&catalog(json!({}), json!({"binding": binding}))).start().await;
    let gate = broker.osb().instance("gate", "gate", "small");
    gate.provision(json!({})).await.succeeded();
    checked(gate.bind_request("good", json!({}))).await.expect(201);
    for (id, value, cause) in [
        ("url", json!("http://user:pin-0451@gate.example"), "`binding.routeServiceUrl` must be an https:// URL"),
        ("credentials", json!("pin-0451"), "`binding.credentials` must be a map"),
        ("drain", json!(["pin-0451"]), "`binding.syslogDrainUrl` must be text"),
        ("mounts", mount(json!({"mode": "pin-0451"})), "`binding.volumeMounts.0.mode` must be `r` or `rw`"),
    ] {
        let told = gate.bind(id, json!({id: value})).await.failed();
        assert!(told.contains(cause) && !told.contains("pin-0451"), "{told}");
        gate.fetch_binding(id).await.expect(404);
    }
    eventually("only the good binding has its resource", || async {
        let explained = broker.cli(["explain", "gate", "-o", "json"]).await.json();
        let held = explained["bindings"].as_array().unwrap().iter().map(|it| it["resources"].as_array().unwrap().len());
        held.collect::<Vec<_>>() == [1, 0, 0, 0, 0]
    })
    .await;
}

fn routed_to(url: &str) -> String {
    let parameters =
        json!({"properties": {"url": {"type": "string"}, "note": {"type": "string"}}, "required": ["url"]});
    let composition = json!({"resources": {"key": {"password": {}}}, "binding": {"routeServiceUrl": url}});
    catalog(
        json!({"parameters": parameters, "dashboardUrl": "https://gate.example/{{json instance.context}}"}),
        composition,
    )
}

#[tokio::test]
async fn previews_show_an_answer_that_would_be_refused() {
    let (cause, plain) = ("`binding.routeServiceUrl` must be an https:// URL", r#"{"url": "http://gate.example"}"#);
    let served = routed_to("{{params.url}}");
    assert_has(offline("render", &served, &["gate", "small", "-c", plain]).await.stderr, cause);

    let broker = serving(&served).start().await;
    let gate = broker.osb().instance("gate", "gate", "small");
    gate.provision(json!({"url": "https://gate.example"})).await.succeeded();
    let answer = gate.bind("app", json!({})).await.succeeded().last.body;
    assert_has(broker.cli(["update", "gate", "-c", plain, "--dry-run"]).await.stdout, cause);
    let update = gate.update(json!({"parameters": {"url": "http://gate.example"}})).await;
    assert!(!update.is_success);
    assert_has(update.last.description(), cause);
    assert_eq!(gate.fetch_binding("app").await.body["route_service_url"], answer["route_service_url"]);

    let preview = async |catalog: String, flags: &[&str]| {
        fs::create_dir_all(broker.dir().join("next")).unwrap();
        fs::write(broker.dir().join("next/catalog.yaml"), catalog).unwrap();
        broker.cli(["preview", "next"].iter().chain(flags)).await
    };
    assert_has(preview(routed_to("{{params.url}}/a b"), &[]).await.stdout, cause);
    // A guarded preview cannot know a secret's form.
    let secret = routed_to("{{resources.key.value}}");
    assert_has(preview(secret.clone(), &["--live"]).await.stdout, cause);
    let guarded = preview(secret, &[]).await;
    assert!(matches!(guarded.code, Some(0 | 2)) && !guarded.stdout.contains(cause), "{guarded:?}");

    let adoption = json!({
        "id": "old", "organization": "team", "service": "gate", "plan": "small", "bindings": [{"id": "app"}],
        "parameters": {"url": "http://gate.example"}, "resources": {"key": {"new": true}},
    });
    let request = broker.osb().bare(reqwest::Method::POST, "/api/v1/adoptions/dry-run").json(&adoption);
    assert_has(Reply::of(request.bearer_auth(ADMIN_TOKEN)).await.text, cause);

    let long = gate.start_update(json!({"context": {"note": "x".repeat(16_000)}})).await;
    assert_has(long.expect(400).description(), "dashboardUrl: it would be longer than 16000");
}

#[tokio::test]
async fn a_binding_keeps_its_answer_when_the_next_turns_out_to_be_refused() {
    let composition = json!({
        "resources": {"key": {"when": "{{params.late}}", "password": {}}},
        "binding": {"routeServiceUrl": "{{#if params.late}}{{resources.key.value}}{{else}}https://gate.example{{/if}}"},
    });
    let parameters = json!({"properties": {"late": {"type": "boolean", "default": false}}});
    let broker = serving(&catalog(json!({"parameters": parameters}), composition)).start().await;
    let gate = broker.osb().instance("gate", "gate", "small");
    gate.provision(json!({})).await.succeeded();
    gate.bind("app", json!({})).await.succeeded();
    let cause = gate.update(json!({"parameters": {"late": true}})).await.failed();
    assert_has(cause, "must be an https:// URL with a host; the change was rolled back");
    assert_eq!(gate.fetch_binding("app").await.body["route_service_url"], "https://gate.example");
}

#[tokio::test]
async fn an_answer_that_the_release_handed_out_goes_on_working() {
    let broker = serving(&routed_to("{{params.url}}")).start().await;
    let mut import = broker.cli_command();
    import.env("SUTLER_PASSPHRASE", "format-1 fixture").arg("import");
    Ran::of(import.arg(repo_root().join("tests/fixtures/format-1/plain-http.sutler"))).await.ok();
    broker.cli(["resume", "gate"]).await.ok();

    let gate = broker.osb().instance("gate", "gate", "small");
    let old = gate.start_bind("app", json!({})).await.expect(200).body;
    assert_eq!(old["route_service_url"], "http://gate.example/a");
    gate.update(json!({"parameters": {"path": "b"}})).await.succeeded();
    eventually("the binding follows its instance", || async {
        gate.fetch_binding("app").await.expect(200).body["route_service_url"] == "http://gate.example/b"
    })
    .await;
    assert_eq!(gate.fetch_binding("app").await.body["credentials"], old["credentials"]);
    assert_has(gate.bind("new", json!({})).await.failed(), "must be an https:// URL");
    gate.unbind("app").await.succeeded();
}
