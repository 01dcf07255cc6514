//! Gentle stops need the real supervisor, so the end-to-end tests have them. Here, OpenTofu is killed outright.

use std::fs;

use serde_json::json;
use sutler_tests::wait::eventually;

use crate::{FOREIGN_RUN_WAIT, Site};

const SECRET: &str = "planted-in-a-variable";

/// Gives the id of `random_id.first`, which no state has recorded.
async fn killed_during_apply(site: &mut Site) -> String {
    site.set("secret", SECRET);
    let started = || async { fs::read_to_string(site.file("started")).ok().filter(|text| text.ends_with('\n')) };
    let first = tokio::select! {
        _ = site.converge() => panic!("the module waits"),
        first = eventually("the module is half applied", started) => first,
    };
    site.restart();
    first.trim().to_owned()
}

#[tokio::test]
async fn a_lost_state_names_what_may_be_left_and_imports_adopt_it() {
    let mut site = Site::new("slow");
    let first = killed_during_apply(&mut site).await;
    fs::remove_dir_all(site.cache.path().join("tofu/runs")).unwrap();
    fs::write(site.file("go"), "").unwrap();

    let runs = site.runs();
    assert!(tokio::time::timeout(FOREIGN_RUN_WAIT / 2, site.converge()).await.is_err());
    assert_eq!(site.runs(), runs, "a run on another disk is outwaited");

    let error = site.converge().await.unwrap_err().message;
    assert!(error.contains("random_id.first, terraform_data.second") && error.contains("`imports`"), "{error}");
    site.request.spec["imports"] = json!({"random_id.first": first});
    assert_eq!(site.converge().await.unwrap()["first"], first);
}

#[tokio::test]
async fn a_killed_run_leaves_no_lock_and_nothing_in_clear() {
    let mut site = Site::new("slow");
    site.request.spec["env"] = json!({"LOGIN": SECRET});
    killed_during_apply(&mut site).await;

    let files = walkdir::WalkDir::new(site.cache.path()).into_iter().map(Result::unwrap);
    let files: Vec<_> = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect();
    let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    assert!(files.iter().any(|file| file.ends_with("plan") && text(file).contains("encrypted_data")));
    assert_eq!(files.iter().find(|file| text(file).contains(SECRET)), None);
    let env = fs::read_to_string(site.file("env")).unwrap();
    assert!(env.contains(&format!("LOGIN={SECRET}")) && !env.contains("CARGO"));

    fs::write(site.file("go"), "").unwrap();
    assert!(site.destroy().await.unwrap_err().message.contains("may have left"));
    site.destroy().await.unwrap();
    assert_eq!(site.work_folders(), 0);
}
