//! Gentle stops need the real supervisor, so the end-to-end tests have them. Here, OpenTofu is killed outright.

use std::fs;

use serde_json::json;
use sutler_tests::wait::eventually;

use crate::{FOREIGN_RUN_WAIT, Fixture};

const SECRET: &str = "planted-in-a-variable";

/// Gives the id of `random_id.first`, which no state has recorded.
async fn killed_during_apply(it: &mut Fixture) -> String {
    it.set("secret", SECRET);
    it.rig.begin(&[]).await.unwrap();
    let started = || async { fs::read_to_string(it.file("started")).ok().filter(|text| text.ends_with('\n')) };
    let first = eventually("the module is half applied", started).await;
    it.rig.kill();
    first.trim().to_owned()
}

#[tokio::test]
async fn a_lost_state_names_what_may_be_left_and_imports_adopt_it() {
    let mut it = Fixture::new("slow");
    let first = killed_during_apply(&mut it).await;
    fs::remove_dir_all(it.cache.path().join("tofu/runs")).unwrap();
    fs::write(it.file("go"), "").unwrap();

    let runs = it.runs();
    it.rig.restart().await;
    assert!(tokio::time::timeout(FOREIGN_RUN_WAIT / 2, it.rig.finish()).await.is_err());
    assert_eq!(it.runs(), runs, "a run on another disk is outwaited");

    let error = it.rig.finish().await.err().unwrap();
    assert!(error.contains("random_id.first, terraform_data.second") && error.contains("`imports`"), "{error}");
    it.rig.spec()["imports"] = json!({"random_id.first": first});
    assert_eq!(it.converge().await.unwrap()["first"], first);
}

#[tokio::test]
async fn a_killed_run_leaves_no_lock_and_nothing_in_clear() {
    let mut it = Fixture::new("slow");
    it.rig.spec()["env"] = json!({"LOGIN": SECRET});
    killed_during_apply(&mut it).await;

    let files = walkdir::WalkDir::new(it.cache.path()).into_iter().map(Result::unwrap);
    let files: Vec<_> = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect();
    let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    assert!(files.iter().any(|file| file.ends_with("plan") && text(file).contains("encrypted_data")));
    assert_eq!(files.iter().find(|file| text(file).contains(SECRET)), None);
    let env = fs::read_to_string(it.file("env")).unwrap();
    assert!(env.contains(&format!("LOGIN={SECRET}")) && !env.contains("CARGO"));

    fs::write(it.file("go"), "").unwrap();
    it.rig.restart().await;
    assert!(it.rig.finish().await.err().unwrap().contains("may have left"));
    it.rig.destroy().await.unwrap();
    assert_eq!(it.work_folders(), 0);
}
