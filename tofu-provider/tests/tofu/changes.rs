use std::fs;

use serde_json::json;
use sutler_compositions::{
    provider::{Action, Depth, OWNER_LABEL, State},
    secrets::MASK,
};

use crate::Site;

#[tokio::test]
async fn a_module_is_applied_left_alone_and_destroyed() {
    let mut site = Site::new("note");
    let content = json!({"text": "${file(\"/etc/hostname\")} %{ if } \"\\\n é", "number": 7, "list": [true, "007"]});
    site.set("content", content.clone());
    site.request.spec["providers"] = json!({"local": {}, "random": {}});
    site.request.spec["env"] = json!({"LOGIN": "old"});
    site.request.labels.insert("team".into(), "${a}".into());
    let outputs = site.converge().await.unwrap();
    assert_eq!(outputs["content"], content);
    assert_eq!(outputs["labels"], json!({"team": "${a}", OWNER_LABEL: site.request.owner}));
    assert!(site.file("note").exists());

    let before = (site.runs(), site.host.writes());
    site.restart();
    site.request.operating = false;
    site.request.spec["env"] = json!({"LOGIN": "rotated"});
    site.request.spec["checkEvery"] = "never".into();
    let seen = site.observe().await;
    assert_eq!((seen.state, &seen.readable["outputs"]), (State::Current, &outputs));
    assert_eq!(seen.secrets, [outputs["key"].as_str().unwrap()]);
    assert_eq!((site.runs(), site.host.writes()), before);

    site.destroy().await.unwrap();
    assert!(!site.file("note").exists());
    assert_eq!(site.work_folders(), 0);
}

#[tokio::test]
async fn a_replacement_is_previewed_and_needs_a_permit() {
    let mut site = Site::new("note");
    let key = site.converge().await.unwrap()["key"].take();
    site.set("length", 24);
    let (runs, writes, request) = (site.runs(), site.host.writes(), site.host.current(&site.request));
    assert_eq!(site.provider.preview(&request, None, Depth::Guarded, &site.host).await.unwrap(), []);
    assert_eq!(site.runs(), runs);

    let mut changes = site.provider.preview(&request, None, Depth::Live, &site.host).await.unwrap();
    changes.sort_by_key(|change| change.name.clone());
    let summary: Vec<_> = changes.iter().map(|it| (it.name.as_str(), it.action, it.destructive)).collect();
    assert_eq!(
        summary,
        [("random_password.key", Action::Replace, true), ("terraform_data.copy", Action::Update, false)]
    );
    assert_eq!((&changes[0].before["result"], &changes[0].after["length"]), (&json!(MASK), &json!(24)));
    assert!(!format!("{changes:?}").contains(key.as_str().unwrap()));
    assert_eq!(site.host.writes(), writes);

    let refusal = site.converge().await.unwrap_err().message;
    assert!(refusal.contains("would replace random_password.key"), "{refusal}");
    site.request.permits.destroy = true;
    assert_eq!(site.converge().await.unwrap()["key"].as_str().unwrap().len(), 24);
}

#[tokio::test]
async fn a_rollback_removes_only_what_the_failed_change_added() {
    let mut site = Site::new("note");
    site.set("extras", 1);
    site.converge().await.unwrap();
    site.set("extras", 2);
    site.converge().await.unwrap();

    site.request.permits.rollback = true;
    site.set("extras", 0);
    let refusal = site.converge().await.unwrap_err().message;
    assert!(refusal.contains("would delete terraform_data.extra[0], which"), "{refusal}");
    site.set("extras", 1);
    site.converge().await.unwrap();
}

#[tokio::test]
async fn mistakes_are_named_before_anything_is_made() {
    let mut site = Site::new("note");
    site.set("lenght", 3);
    assert_eq!(site.converge().await.unwrap_err().message, "`vars` has `lenght`, which the module does not declare");
    site.request.spec["vars"] = json!({"file": [1]});
    let error = site.converge().await.unwrap_err().message;
    assert!(error.contains("var.file") && error.contains("string required"), "{error}");

    let runs = site.runs();
    site.destroy().await.unwrap();
    assert_eq!((site.runs(), site.work_folders()), (runs, 0));
}

#[tokio::test]
async fn a_refused_delete_leaves_everything_in_place() {
    let mut site = Site::new("guarded");
    site.request.spec["deleteFirst"] = json!({"terraform_data.store": "Empty it first."});
    site.converge().await.unwrap();
    fs::write(site.file("full"), "").unwrap();

    let refusal = site.destroy().await.unwrap_err().message;
    assert!(refusal.starts_with("Empty it first. (`tofu destroy` failed"), "{refusal}");
    assert!(site.file("lock").exists());
    assert_eq!(site.observe().await.state, State::Current);

    fs::remove_file(site.file("full")).unwrap();
    site.destroy().await.unwrap();
    assert!(!site.file("lock").exists());
}
