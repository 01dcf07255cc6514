use super::*;

#[tokio::test]
async fn init_offers_only_harmless_settings_and_hands_out_the_login() {
    let shell = from_chart().await;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&shell.read("catalog/catalog.yaml")).unwrap();
    let parameters = json!({
        "logLevel": {"enum": ["notice", "warning"], "description": "How much it logs", "default": "notice"},
        "replicaCount": {"type": "integer", "maximum": 3, "default": 1},
        "persistenceSize": {"type": "string", "pattern": "^[0-9]{1,3}Gi$", "default": "2Gi"},
    });
    assert_eq!(documents[0]["spec"]["parameters"]["properties"], parameters);
    let credentials = json!({
        "host": "{{resources.server.name}}-redis.{{resources.server.namespace}}.svc",
        "port": 6379,
        "username": "default",
        "password": "{{resources.server.secrets.redis.redis-password}}",
    });
    assert_eq!(documents[1]["spec"]["binding"]["credentials"], credentials);
    let values = &documents[1]["spec"]["resources"]["server"]["helm"]["values"];
    assert_eq!(
        (&values["auth"], &values["metrics"]),
        (&json!({"password": "{{resources.auth-password.value}}"}), &Value::Null)
    );
    let shown = shell.run("sutler check catalog && sutler test catalog").await;
    assert_holds(&shown, &["same secret in `password`", "No faults", "ok   redis"]);
}

#[tokio::test]
async fn check_finds_what_only_the_rendered_chart_shows() {
    let shell = from_chart().await;
    let values = " values:\n";
    for (from, to, words) in [
        ("\"{{params.replicaCount}}\"", "many", &["catalog.yaml:", "/replicaCount", "want integer"][..]),
        (values, " values:\n          clusterRole: reader\n", &["a second order would collide on ClusterRole/reader"]),
        ("name: \"{{instance.slug}}\"", "name: shared", &["home: a second order would collide on Namespace/shared"]),
        ("secrets.redis.", "secrets.auth.", &["credentials:", "there is no `auth`", "`redis`"]),
        ("redis-password}}", "secret}}", &["there are `cookie`, `redis-password`"]),
        ("secrets.redis.redis-password", "objects.Ingress.web.spec", &["there are `Secret`, `Service`, `StatefulSet`"]),
        (
            "  binding:\n",
            "  binding:\n    resources: {note: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: note, namespace: '{{instance.slug}}'}}}}\n",
            &["a second binding would collide on ConfigMap/note"],
        ),
    ] {
        assert_holds(&fault(&shell, from, to).await, words);
    }
    edit(&shell, "catalog/chart/Chart.yaml", "version:", "dependencies: [{name: common, version: 1.0.0}]\nversion:");
    assert_holds(&failure(&shell, "sutler check catalog").await, &["dependency common is not in charts/"]);
}

#[tokio::test]
async fn check_says_what_it_could_not_try_and_passes() {
    let shell = from_chart().await;
    let without_helm = shell.run("PATH=~/bin sutler check catalog").await;
    assert_holds(&without_helm, &["Not checked: redis, plan standard: server: Helm cannot be run", "No faults"]);
    edit(&shell, "catalog/catalog.yaml", "{{params.replicaCount}}", "{{resources.home.object.status.count}}");
    assert!(!shell.run("sutler check catalog").await.contains("Not checked"));
    shell.write("catalog/chart/templates/extra.yaml", "{{ if gt .Values.replicaCount 1.0 }}{{ end }}");
    assert_holds(&shell.run("sutler check catalog").await, &["known only later", "No faults"]);
    edit(&shell, "catalog/catalog.yaml", "./chart", &format!("oci://127.0.0.1:{}/redis", free_port()));
    assert_holds(&shell.run("sutler check catalog").await, &["not at hand offline", "No faults"]);
    assert_holds(&shell.run("SUTLER_OFFLINE=false sutler check catalog").await, &["cannot download", "No faults"]);
    assert_holds(&failure(&shell, "sutler test catalog").await, &["FAIL redis", "not checked: server"]);
}

#[tokio::test]
async fn render_shows_the_objects_without_their_secrets() {
    let shell = from_chart().await;
    edit(
        &shell,
        "catalog/catalog.yaml",
        " values:\n",
        " values:\n          podLabels: {key: 'a-{{resources.auth-password.value}}'}\n",
    );
    let rendered: Value =
        serde_json::from_str(&shell.run("sutler render catalog redis standard -o json").await).unwrap();
    let objects = rendered["resources"].as_array().unwrap().last().unwrap()["objects"].as_array().unwrap();
    let of = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of("Secret")["data"], json!({"cookie": "(secret)", "redis-password": "(secret)"}));
    assert!(of("StatefulSet")["spec"]["template"]["metadata"]["labels"]["key"].as_str().unwrap().contains("(secret)"));
}

#[tokio::test]
async fn given_values_are_kept_as_they_are_but_for_a_password() {
    let shell = Shell::new().link("chart", "tests/e2e/authoring/chart");
    shell.write(
        "given.yaml",
        "\u{feff}motd: '{{ .Release.Name }}'\r\nreplicaCount: 2\r\nauth: {password: hunter2}\r\n---\r\n",
    );
    let shown =
        shell.run("sutler init catalog --from-chart chart -f given.yaml && sutler render catalog redis standard").await;
    assert_holds(&shown, &["{{ .Release.Name }}", "replicas: 2"]);
    assert!(!shell.read("catalog/catalog.yaml").contains("hunter2"));
}

#[tokio::test]
async fn what_depends_on_the_cluster_is_no_fault_and_a_broken_template_always_is() {
    let shell = from_chart().await;
    let check = async |template: &str| {
        shell.write("catalog/chart/templates/extra.yaml", template);
        shell.try_run("sutler check catalog").await
    };
    let needs_secret = r#"{{ if not (lookup "v1" "Secret" "site" "licence") }}{{ fail "no licence" }}{{ end }}"#;
    assert_holds(&check(needs_secret).await.ok(), &["it may need a cluster"]);
    let needs_kind =
        r#"{{ if not (.Capabilities.APIVersions.Has "apps/v1/Deployment") }}{{ fail "too old" }}{{ end }}"#;
    assert!(!check(needs_kind).await.ok().contains("Not checked"));
    let issuer = check("{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: own}}").await;
    assert_holds(&issuer.stdout, &["collide on ClusterIssuer/own"]);

    edit(&shell, "catalog/catalog.yaml", "secrets.redis.redis-password", "objects.ConfigMap.site.data.key");
    check("{{ if lookup \"v1\" \"Namespace\" \"\" \"site\" }}\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: site}\n{{ end }}").await.ok();
    edit(&shell, "catalog/catalog.yaml", "{{params.logLevel}}", "{{resources.home.object.status.phase}}");
    assert_eq!(check("{{ if }}").await.code, Some(1));
}

#[tokio::test]
async fn init_leaves_out_what_the_chart_does_not_use() {
    let shell = Shell::new().link("original", "tests/e2e/authoring/chart");
    shell.run("cp -rL original chart").await;
    edit(&shell, "chart/values.yaml", "  username: default", "  database: shop");
    edit(&shell, "chart/values.yaml", "  enabled: true", "  enabled: false");
    let template = shell.read("chart/templates/redis.yaml").replace("redis-password", "root-password");
    let template = template.replace("  cookie:", "  app-password:").replace("{{ .Values.replicaCount }}", "1");
    shell.write("chart/templates/redis.yaml", &template);
    assert_holds(&shell.run("sutler init catalog --from-chart chart").await, &["claims no disk"]);
    let documents: Vec<Value> = serde_saphyr::from_multiple(&shell.read("catalog/catalog.yaml")).unwrap();
    assert_eq!(
        Vec::from_iter(documents[0]["spec"]["parameters"]["properties"].as_object().unwrap().keys()),
        ["logLevel"]
    );
    let credentials = &documents[1]["spec"]["binding"]["credentials"];
    assert_eq!(
        ["username", "password", "database"].map(|key| &credentials[key]),
        ["root", "{{resources.server.secrets.redis.root-password}}", "shop"]
    );

    let whole = "          envFrom: [{secretRef: {name: {{ $name }}}}]\n          env:";
    edit(&shell, "chart/templates/redis.yaml", "          env:", whole);
    shell.run("sutler init whole --from-chart chart").await;
    assert_holds(&shell.read("whole/catalog.yaml"), &["app_password: ", "root_password: "]);
}
