use serde_json::json;
use sutler_catalog::render;

use crate::{CACHE, kinds, load, params};

#[test]
fn an_order_is_shown_offline_without_its_secrets() {
    let given = params(json!({"token": "hunter2hunter2"}));
    let rendered = render(&load(CACHE).unwrap(), &kinds(), "cache", "small", &given).unwrap();
    assert!(!json!(rendered).to_string().contains("hunter2"));
    insta::assert_json_snapshot!(rendered);
}

#[test]
fn a_bad_order_says_why() {
    let catalog = load(&CACHE.replace("{{plan.memory}}", "{{add plan.memory 1}}")).unwrap();
    let error =
        |service, plan, given| render(&catalog, &kinds(), service, plan, &params(given)).err().unwrap().to_string();
    assert_eq!(error("cash", "small", json!({})), "there is no service `cash`; did you mean `cache`?");
    assert_eq!(error("cache", "tiny", json!({})), "there is no plan `tiny`; there are `small`, `large`");
    assert!(error("cache", "small", json!({"eviction": 1})).contains("eviction: must be one of"));
    assert!(error("cache", "small", json!({})).starts_with("such an order would fail:\n  server: "));
}
