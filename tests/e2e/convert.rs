//! `sutler convert`

use serde_json::Value;
use sutler_tests::broker::sutler;

#[tokio::test]
async fn if_every_composition_is_left_out_it_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let input = dir.path().join("input.yaml");
    let text =
        include_str!("manual/crossplane.yaml").replace("  group:", "  enforcedCompositionRef: {name: other}\n  group:");
    std::fs::write(&input, text).unwrap();
    let ran = sutler(["convert", input.to_str().unwrap(), "--out", dir.path().to_str().unwrap()]).await;
    assert!(ran.stderr.contains("its XRD enforces another"), "{ran:?}");
}

#[tokio::test]
async fn crossplanes_files_become_a_catalog_that_renders_and_is_not_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().to_str().unwrap();
    let convert = ["convert", "crossplane/tests/crossplane/shop.yaml", "--out", out];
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
