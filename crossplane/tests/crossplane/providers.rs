use serde_json::json;

use super::{converted, documents, notes, order, order_thing, pipeline, shown, yaml};

const SHOP: &str = include_str!("shop.yaml");
const LIVE: &str = r#"
secrets: {mysql-default: {endpoint: db, port: "3306", username: root, password: admin}}
site/cluster: {object: {status: {atProvider: {domain: shop.example.org}}}}
site/secret: {object: {data: {kubeconfig: Y29uZmln}}}
defaults-config-map: {object: {data: {theme: dark, values.yaml: "{debug: true, color: red}"}}}
user-password: {value: secret}
web-app: {objects: {Service: {web: {spec: {clusterIP: 10.0.0.1}}}}}
queue: {outputs: {url: amqp://queue}}
settings: {object: {status: {conditions: [{status: "True"}, {status: "True"}]}}}
"#;

#[test]
fn the_files_are_tidy() {
    let conversion = converted(SHOP);
    insta::assert_snapshot!(notes(&conversion) + &shown(&conversion.files));
}

#[test]
fn resources_become_our_kinds() {
    let made = order(&converted(SHOP), "shop", "default", json!({"id": "mine"}), &yaml(LIVE));
    assert_eq!(made.problems, "");
    let release = &made.resources["web-app"];
    let expected = r#"{chart: shop, repo: "oci://charts.example.org", version: 1.0.0, namespace: slug, values: {
        color: red, debug: false, greeting: "{{ .Release.Name }}", podLabels: {from: team}, domain: shop.example.org,
        a: {b.c: "007"}, tls: true, list: [1, x], replicas: 2, password: secret}}"#;
    assert_eq!(release.spec, yaml(expected));
    assert_eq!(release.cluster, Some(json!({"kubeconfig": "config"})));
    assert!(release.depends_on.contains(&"queue".to_owned()) && release.depends_on.contains(&"home".to_owned()));

    let settings = &made.resources["settings"];
    assert_eq!(
        settings.spec,
        yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: slug, namespace: system}, data: {theme: dark}}")
    );
    assert!(settings.policy.keep && made.ready["settings"]);
    let user = "{server: {host: db, port: 3306, user: root, password: admin, tls: true},
        user: {password: secret, database: slug-database, access: read, maxConnections: 5}}";
    assert_eq!(made.resources["user"].spec, yaml(user));
    assert_eq!(
        made.resources["queue"].spec,
        yaml("{module: ./shop/modules/shop-queue, vars: {name: slug}, env: {MODE: fast}}")
    );
    let connection = "{url: 10.0.0.1, username: slug-user, password: secret, queue: 'amqp://queue'}";
    assert_eq!(made.outputs["connection"], yaml(connection));
}

#[test]
fn an_index_in_set_reaches_into_a_list_from_values_from() {
    let text = SHOP.replace("{name: replicas}", "{name: 'sizes[1]'}");
    let live = yaml(&LIVE.replace("color: red", "sizes: [7, 8, 9]"));
    let made = order(&converted(&text), "shop", "default", json!({"id": "mine", "version": "1.1.0"}), &live);
    assert_eq!(made.resources["web-app"].spec["values"]["sizes"], json!([7, 2, 9]));
}

#[test]
fn a_nested_xr_has_its_defaults_and_selects_only_its_own_resources() {
    let made = order(&converted(SHOP), "shop", "default", json!({"id": "mine"}), &yaml(LIVE));
    let expected = "{region: north, networkSelector: {matchLabels: {sutler.dev/composite: slug-site}}}";
    assert_eq!(made.resources["site/cluster"].spec["spec"]["forProvider"], yaml(expected));
    let labels = "{crossplane.io/composite: slug, sutler.dev/composite: slug-site}";
    assert_eq!(made.resources["site/network"].spec["metadata"]["labels"], yaml(labels));
}

#[test]
fn a_tenant_cannot_choose_a_namespace_a_chart_or_a_cluster() {
    let text = |to: &str| {
        let spec = format!(
            "resources: [{{name: b, patches: [{{fromFieldPath: spec.in, toFieldPath: spec.{to}}}], base:
              {{apiVersion: helm.crossplane.io/v1beta1, kind: Release, spec: {{forProvider: {{chart: {{name: a}}}}}}}}}}]"
        );
        converted(&documents("in: {type: string}", &spec))
    };
    let made = |to| {
        let conversion = text(to);
        assert_eq!(conversion.notes.len(), 1, "{}", notes(&conversion));
        order_thing(&conversion, "in: kube-system", "{}")
    };
    assert_eq!(made("forProvider.namespace").resources["b"].spec["namespace"], "slug");
    assert_eq!(made("providerConfigRef.name").resources["b"].cluster, Some(json!("thing-target")));
    for field in ["forProvider.chart.name", "forProvider.chart.repository", "forProvider.chart.version"] {
        let made = made(field);
        assert!(made.resources.is_empty() && made.problems.starts_with("in: must be one of"), "{}", made.problems);
    }
}

#[test]
fn what_our_kinds_cannot_do_stays_with_its_provider() {
    for (base, note) in [
        ("apiVersion: postgresql.sql.crossplane.io/v1alpha1, kind: Extension", "Sutler has no Extension"),
        ("apiVersion: mysql.sql.crossplane.io/v1alpha1, kind: User", "exactly one database"),
        (
            "apiVersion: helm.crossplane.io/v1beta1, kind: Release, spec: {forProvider: {patchesFrom: [{}]}}",
            "patchesFrom",
        ),
        ("apiVersion: example.org/v1, kind: XThing", "no Composition of the input can build it"),
    ] {
        let conversion = converted(&documents("", &format!("resources: [{{name: b, base: {{{base}}}}}]")));
        assert!(notes(&conversion).contains(note), "{}", notes(&conversion));
        assert!(order_thing(&conversion, "{}", "{}").resources.values().all(|wanted| wanted.kind == "object"));
    }
}

#[test]
fn a_namespaced_xr_gets_a_namespace_of_its_own() {
    let text = documents("", &pipeline("resources: [{name: b, base: {apiVersion: v1, kind: ConfigMap}}]"));
    let text = text.replacen("io/v1", "io/v2", 1).replace("  claimNames: {kind: Thing, plural: things}\n", "");
    let conversion = converted(&text);
    assert!(conversion.files["thing/service.yaml"].contains("kind: XThing"));
    let made = order_thing(&conversion, "{}", "{}");
    assert_eq!(made.resources["b"].spec["metadata"]["namespace"], "slug");
    assert_eq!(made.resources["b"].depends_on, ["home"]);
}

#[test]
fn the_labels_of_vshns_broker_give_services_plans_and_ids() {
    let mut text = "apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata:
  labels: {service.syn.tools/id: id-1, service.syn.tools/name: cache-k8s, service.syn.tools/updatable: 'true'}
  annotations: {service.syn.tools/description: A cache, service.syn.tools/tags: '[\"fast\"]'}
spec: {group: syn.tools, names: {kind: CompositeCache}}
"
    .to_owned();
    for (id, plan, replicas) in [("1f", "small-standard", 1), ("2f", "small-premium", 3)] {
        text += &format!(
            "---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {{name: {id}, labels: {{service.syn.tools/id: id-1, service.syn.tools/plan: {plan}}}}}
spec:
  compositeTypeRef: {{apiVersion: syn.tools/v1, kind: CompositeCache}}
  resources:
    - base: {{apiVersion: a.org/v1, kind: B, spec: {{replicas: {replicas}}}}}
      patches:
        - {{fromFieldPath: 'metadata.labels[service.syn.tools/plan]', toFieldPath: spec.plan}}
        - {{fromFieldPath: spec.parameters.tls, toFieldPath: spec.tls}}
"
        );
    }
    let conversion = converted(&text);
    insta::assert_snapshot!(shown(&conversion.files));
    let made = order(&conversion, "id-1", "2f", json!({"tls": true}), &json!({}));
    assert_eq!(made.resources["b"].spec["spec"], yaml("{replicas: 3, plan: small-premium, tls: true}"));
}
