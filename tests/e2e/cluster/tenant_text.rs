//! What tenants write stays text, in objects and in charts that run their values as templates.

use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::{Store, broker::Reply};

use super::workbench::{self, Ordered};

const TEMPLATE: &str = r#"{{ lookup "v1" "Secret" "kube-system" "" }}"#;

#[tokio::test]
async fn text_that_looks_like_yaml_arrives_as_that_text() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    let note = "x\nkind: Secret\n---\n\"quoted\" $HOME `id` ${x} %s \\n é, a=b }}";
    let notes = Ordered::ready(&broker, json!({"note": note})).await;
    for object in ["settings", "notes"] {
        let live: Value =
            serde_json::from_str(&notes.kubectl(&format!("get configmap {object} -o json")).await).unwrap();
        assert_eq!(live["data"]["note"], note);
    }
}

#[tokio::test]
async fn a_template_never_reaches_helm_from_parameters_names_or_context() {
    let broker = workbench::broker(Store::Sqlite).start().await;
    for (id, parameters, context) in [
        ("by-parameter", json!({"note": TEMPLATE}), json!({})),
        ("by-name", json!({}), json!({"instance_name": TEMPLATE})),
        ("by-context", json!({}), json!({"space_name": TEMPLATE})),
        (TEMPLATE, json!({}), json!({})),
    ] {
        let instance = broker.osb().instance(id, "notes", "plain");
        let mut body = instance.provision_body(parameters);
        body["context"] = context;
        let request = instance.osb.request(Method::PUT, &instance.path()).query(&[("accepts_incomplete", true)]);
        let refusal = Reply::of(request.json(&body)).await.expect(400);
        assert!(refusal.description().contains("{{"), "{}", refusal.text);
        instance.poll(None).await.expect(404);
    }

    let notes = Ordered::ready(&broker, json!({})).await;
    notes.instance.update(json!({"parameters": {"note": TEMPLATE}})).await.refused(400);
    notes.instance.update(json!({"context": {"space_name": TEMPLATE}})).await.refused(400);
    assert_eq!(notes.kubectl("get secrets -l owner=helm -o name").await.lines().count(), 1);
}
