//! The commands that need no broker.

use std::fs;

use serde_json::json;
use sutler_tests::broker::sutler;

#[tokio::test]
async fn check_passes_the_shipped_catalogs_and_points_at_a_fault() {
    assert!(sutler(["check", "examples/local"]).await.ok().ends_with("No faults in 1 service with 2 plans.\n"));
    let shipped = sutler(["check", "services", "-o", "json"]).await.json();
    assert_eq!((&shipped["faults"], &shipped["notes"]), (&json!([]), &json!([])));
    let dir = tempfile::tempdir().unwrap();
    let text = fs::read_to_string(sutler_tests::repo_root().join("examples/local/redis.yaml")).unwrap();
    fs::write(
        dir.path().join("redis.yaml"),
        text.replace("password: \"{{binding.resources.password", "password: \"{{resources.admin"),
    )
    .unwrap();
    let noted = sutler(["check", dir.path().to_str().unwrap()]).await.ok();
    assert!(noted.contains("all bindings get the same secret in") && noted.contains("No faults"), "{noted}");
    fs::write(dir.path().join("redis.yaml"), text.replace("params.eviction", "params.evicton")).unwrap();
    let ran = sutler(["check", dir.path().to_str().unwrap(), "--output=json"]).await;
    assert_eq!((ran.code, &ran.json()["faults"][0]["file"]), (Some(1), &json!("redis.yaml")));
}

#[tokio::test]
async fn render_shows_an_order_or_why_it_would_be_refused() {
    let render = |parameters| sutler(["render", "examples/local", "redis", "large", "-c", parameters]);
    let shown = render(r#"{"eviction": "allkeys-lru"}"#).await.ok();
    assert!(shown.contains("allkeys-lru") && shown.contains("known later"), "{shown}");
    let refused = render(r#"{"eviction": "sometimes"}"#).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("eviction"), "{refused:?}");
    assert!(render("eviction=allkeys-lru").await.stderr.contains("or -c @FILE"));
    assert!(render("@absent.json").await.stderr.contains("cannot read absent.json"));
}

#[tokio::test]
async fn an_address_without_a_scheme_is_refused_with_the_right_form() {
    for url in ["127.0.0.1:8080", "localhost:8080"] {
        assert!(sutler(["list", "--url", url]).await.stderr.contains("https://HOST"));
    }
}

#[tokio::test]
async fn crds_schema_and_completions_are_printed() {
    assert!(sutler(["crds"]).await.ok().contains("kind: CustomResourceDefinition"));
    assert_eq!(sutler(["crds", "-o", "json"]).await.json()["items"][0]["kind"], "CustomResourceDefinition");
    jsonschema::validator_for(&sutler(["schema"]).await.json()).unwrap();
    assert!(sutler(["completions", "bash"]).await.ok().contains("--sync-wait"));
    assert_eq!(sutler(["check", "--no-such-flag"]).await.code, Some(1));
}
