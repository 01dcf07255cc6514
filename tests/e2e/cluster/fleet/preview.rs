use std::fs;

use serde_json::json;

use super::*;

const PREVIEW_TOKEN: &str = "preview-token-for-tests-0123456789";

const EXTRA: &str = r#"
    extra:
      disposable: true
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{instance.slug}}-extra", namespace: "{{env.namespace}}"}
        data: {owner: "{{instance.name}}"}
"#;

/// Previews files that the broker does not serve, with the token that a pull request would get.
async fn preview(broker: &Broker, catalog: &str, template: &str, flags: &[&str]) -> Ran {
    let dir = broker.dir().join("candidate");
    fs::create_dir_all(dir.join("chart/templates")).unwrap();
    for (path, content) in [(CATALOG, catalog), ("chart/Chart.yaml", CHART), (TEMPLATE, template)] {
        fs::write(dir.join(path), content).unwrap();
    }
    Ran::of(broker.cli_command().env("SUTLER_TOKEN", PREVIEW_TOKEN).args(["preview", "candidate"]).args(flags)).await
}

/// The `data` of each ConfigMap.
async fn contents(namespace: &str) -> BTreeMap<String, Value> {
    objects(namespace, "configmaps").await.into_iter().map(|(name, map)| (name, map["data"].clone())).collect()
}

/// Does to `contents` what a preview says that a rollout will.
fn act_out(contents: &mut BTreeMap<String, Value>, preview: &Value, slugs: &BTreeMap<&str, String>) {
    for group in items(&preview["services"][0]["groups"]) {
        for name in items(&group["instances"]).iter().map(|instance| text(&instance["name"])) {
            let slug = &slugs[name.as_str()];
            let own =
                group["change"].to_string().replace("{{instance.slug}}", slug).replace("{{instance.name}}", &name);
            for change in items(&serde_json::from_str::<Value>(&own).unwrap()["changes"]) {
                if change["kind"] == "object" {
                    act_on(contents, format!("{slug}-{}", text(&change["address"])), change);
                } else {
                    for inner in items(&change["inside"]) {
                        act_on(contents, text(&inner["name"]).replace("ConfigMap/", ""), inner);
                    }
                }
            }
        }
    }
}

fn act_on(contents: &mut BTreeMap<String, Value>, name: String, change: &Value) {
    assert_eq!(contents.contains_key(&name), change["action"] != "create", "{change}");
    if change["action"] == "delete" {
        return drop(contents.remove(&name));
    }
    let data = contents.entry(name).or_default();
    for field in items(&change["fields"]) {
        let path = text(&field["path"]);
        if path == "/data" {
            *data = field["after"].clone();
        } else if let Some(key) = path.strip_prefix("/data/") {
            assert_eq!(data[key], field["before"], "{field}");
            data[key] = field["after"].clone();
            data.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
    }
}

#[tokio::test]
async fn a_rollout_does_what_its_preview_showed() {
    let namespace = Namespace::new().await;
    let (mut catalog, mut template) = (format!("{SERVICE}{RELEASE}"), CHART_SETTINGS.to_owned());
    let broker = builder(Store::Sqlite, &namespace, &catalog, &template)
        .env("SUTLER_PREVIEW_TOKEN", PREVIEW_TOKEN)
        .start()
        .await;
    let orders = [("shop", "small shop"), ("blog", r#"small blog -c {"color":"blue"}"#), ("wiki", "large wiki")];
    let mut slugs = BTreeMap::new();
    for (name, order) in orders {
        slugs.insert(name, create(&broker, &format!("app {order}")).await);
    }
    assert_says(&preview(&broker, &catalog, &template, &[]).await.ok(), "No changes.");

    let with_extra = format!("{EXTRA}\n    settings:");
    let by_color = r#"level: "{{ if eq .Values.color "blue" }}high{{ else }}middle{{ end }}""#;
    let second_object = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: \"{{ .Values.name }}-more\"}, data: {a: b}}\n---\napiVersion: v1\nkind";
    // What to replace in the catalog or else in the chart, with what, and the sizes of the groups.
    let edits = [
        ("greeting: hello", "greeting: hi, added: \"{{instance.name}}\"", vec![3]),
        ("size: two", "size: three", vec![1]),
        ("motto: first", "motto: second", vec![3]),
        ("\n    settings:", &with_extra, vec![3]),
        ("level: low", by_color, vec![2, 1]),
        ("apiVersion: v1\nkind", second_object, vec![3]),
        (EXTRA, "", vec![3]),
    ];
    for (old, new, sizes) in edits {
        let (path, file) = if catalog.contains(old) { (CATALOG, &mut catalog) } else { (TEMPLATE, &mut template) };
        *file = file.replacen(old, new, 1);
        let edited = file.clone();
        let mut expected = contents(&namespace).await;
        let ran = preview(&broker, &catalog, &template, &["-o", "json"]).await;
        assert_eq!(ran.code, Some(2), "{ran:?}");
        let shown = ran.json();
        let service = &shown["services"][0];
        assert_eq!(
            items(&service["groups"]).iter().map(|group| items(&group["instances"]).len()).collect::<Vec<_>>(),
            sizes,
            "{shown}"
        );
        assert_eq!(contents(&namespace).await, expected, "a preview writes nothing");
        act_out(&mut expected, &shown, &slugs);

        broker.edit_catalog(path, &edited).await;
        run(&broker, &format!("rollout app --fingerprint {}", text(&service["fingerprint"]))).await.ok();
        assert_eq!(contents(&namespace).await, expected, "{shown}");
        let again = preview(&broker, &catalog, &template, &["-o", "json"]).await;
        assert_eq!((again.code, &again.json()["services"][0]["groups"]), (Some(0), &json!([])));
    }

    let retired = catalog.replace(", updatesTo: [large]", "").replace("- {name: large", "# ");
    assert_says(&preview(&broker, &retired, &template, &[]).await.ok(), "plan large is not in the catalog: wiki");
    let invalid = preview(&broker, &catalog, &template.replace("-inner", "_Inner"), &["-o", "markdown"]).await;
    assert_eq!(invalid.code, Some(1), "{invalid:?}");
    assert_says(&invalid.stdout, "! would fail: server:");
    assert_says(&preview(&broker, "kind: [", &template, &[]).await.stderr, "app.yaml:1");
    assert_says(&preview(&broker, &catalog, &template, &["--live"]).await.stderr, "only the operator");
}

#[tokio::test]
async fn an_unreviewed_catalog_gets_no_secret_and_picks_no_cluster() {
    let namespace = Namespace::new().await;
    let with_secret = |variable: &str, pin: &str| {
        let secrets = format!("spec:\n  secrets: {{site: {{env: {{key: {variable}}}}}}}\n  values:");
        format!("{SERVICE}{RELEASE}")
            .replace("spec:\n  values:", &secrets)
            .replace("      color: {", &format!("      pin: {pin}\n      color: {{"))
    };
    let served = with_secret("KNOWN", "{type: string, writeOnly: true, maxLength: 12}");
    let builder = builder(Store::Sqlite, &namespace, &served, CHART_SETTINGS)
        .env("KNOWN", "site-secret-one")
        .env("OTHER", "site-secret-two");
    let broker = builder.env("SUTLER_PREVIEW_TOKEN", PREVIEW_TOKEN).start().await;
    create(&broker, r#"app small shop -c {"pin":"tenants-pin"}"#).await;
    let password = text(&json(&broker, "bind shop").await["credentials"]["password"]);

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}});
    let kubeconfig = json!({"clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}], "current-context": "c"});
    let elsewhere = format!("cluster: {{kubeconfig: {}}}", json!(serde_json::to_string_pretty(&kubeconfig).unwrap()));
    let catalog = with_secret("OTHER", "{type: string, pattern: ^guess}")
        .replace("motto: first", "motto: \"{{secrets.site.key}}\"")
        + &EXTRA.replace("disposable: true", &elsewhere);
    let template = CHART_SETTINGS
        .replace("level: low", r#"level: "{{ splitList "" (cat .Values.password .Values.motto) | join "." }}""#);
    let ran = preview(&broker, &catalog, &template, &[]).await;
    assert_eq!(ran.code, Some(2), "{ran:?}");
    assert_says(&ran.stdout, "The Environment's secrets change");
    assert_says(&ran.stdout, "+ create extra");
    for secret in [&password, "site-secret-one", "site-secret-two", "tenants-pin"] {
        assert!(!ran.stdout.replace('.', "").contains(secret), "{}", ran.stdout);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "the broker called the candidate's cluster");

    let swapped = served.replacen("{{resources.admin.value}}", "{{secrets.site.key}}", 1);
    let ran = preview(&broker, &swapped, CHART_SETTINGS, &[]).await;
    assert_eq!(ran.code, Some(3), "one secret in the place of another is a change: {ran:?}");
}

#[tokio::test]
async fn data_and_credentials_are_protected() {
    let namespace = Namespace::new().await;
    let (catalog, template) = (format!("{SERVICE}{RELEASE}"), format!("{CHART_SETTINGS}---{REDIS}"));
    let broker = builder(Store::Sqlite, &namespace, &catalog, &template).start().await;
    let slug = create(&broker, "app small shop").await;
    let credentials = json(&broker, "bind shop web").await["credentials"].clone();
    assert_eq!(redis(&namespace, &slug, "set order 42").await, "OK");
    let is_refused = async |name: &str, harm: &str| {
        let ran = run(&broker, "preview").await;
        assert_eq!(ran.code, Some(3), "{ran:?}");
        assert_says(&ran.stdout, &format!("needs --allow {name}"));
        let said = refusal(&broker, "rollout app").await;
        assert_says(&said, harm);
        assert_says(&said, "nothing was changed");
    };

    broker.edit_catalog(CATALOG, &catalog.replace("    server:", "    database:")).await;
    is_refused("server", "server would be deleted").await;
    assert_says(&refusal(&broker, "rollout app").await, "`movedFrom: server`");
    let moved = catalog.replace("    server:", "    database:\n      movedFrom: server");
    broker.edit_catalog(CATALOG, &moved).await;
    let done = run(&broker, "rollout app").await;
    assert_says(&done.stderr, "moved from server");
    let way_back = done.ok().split("To go back: sutler ").nth(1).unwrap().trim().to_owned();
    assert_says(&run(&broker, "explain shop").await.ok(), "database");
    run(&broker, &way_back).await.ok();
    run(&broker, "rollout app").await.ok();

    broker.edit_catalog(TEMPLATE, CHART_SETTINGS).await;
    is_refused("database", "StatefulSet/{{instance.slug}} would be deleted").await;
    broker.edit_catalog(TEMPLATE, &template).await;

    broker.edit_catalog(CATALOG, &moved.replace("{host: \"", "{host: \"new-")).await;
    is_refused("credentials", "credentials that were handed out would change (host)").await;
    assert_eq!(json(&broker, "credentials shop web").await["credentials"], credentials);
    run(&broker, "rollout app --allow credentials").await.ok();
    let has_followed =
        || async { json(&broker, "credentials shop web").await["credentials"]["host"] == format!("new-{slug}") };
    sutler_tests::wait::eventually("the binding follows", has_followed).await;
    assert_eq!(redis(&namespace, &slug, "get order").await, "42");
}
