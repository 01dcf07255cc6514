//! `sutler convert`

use serde_json::Value;
use sutler_tests::broker::sutler;

#[tokio::test]
async fn crossplanes_files_become_a_catalog_that_renders_and_is_not_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().to_str().unwrap();
    let convert = ["convert", "catalog/tests/catalog/convert/shop.yaml", "--out", out];
    let printed = sutler(convert).await.ok();
    assert!(printed.contains("shop.yaml:50: `spec.forProvider.skipCRDs` is left out"), "{printed}");
    sutler(["check", out]).await.ok();

    let rendered = sutler(["render", out, "shop", "default", "-c", r#"{"id": "mine"}"#, "-o", "json"]).await.ok();
    let rendered: Value = serde_json::from_str(&rendered).unwrap();
    let release = rendered["resources"].as_array().unwrap().iter().find(|it| it["kind"] == "helm").unwrap();
    assert_eq!(release["spec"]["version"], "1.0.0");

    let again = sutler(convert).await;
    assert!(again.code == Some(1) && again.stderr.contains("--force"), "{again:?}");
    sutler([&convert[..], &["--force"]].concat()).await.ok();
}
