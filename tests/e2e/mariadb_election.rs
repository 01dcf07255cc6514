//! Which Galera node founds the cluster, for states that are hard to stage with pods.

use std::process::Command;

use sutler_tests::repo_root;

/// Takes what the three nodes publish.
fn decision(states: [&str; 3]) -> String {
    let survey: Vec<_> = states.iter().enumerate().map(|(index, state)| format!("mariadb-{index} {state}")).collect();
    let script = r#"set -eu; PODS=(mariadb-0); source data.sh; source election.sh; decide <<<"$1""#;
    let folder = repo_root().join("services/mariadb/chart/files");
    let output =
        Command::new("bash").args(["-c", script, "-", &survey.join("\n")]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

const EMPTY: &str = "waiting empty 00000000-0000-0000-0000-000000000000 -1 7";
const PARTIAL: &str = "waiting partial 00000000-0000-0000-0000-000000000000 -1 7";
const UNUSED: &str = "waiting data 00000000-0000-0000-0000-000000000000 -1 7";

#[test]
fn the_most_advanced_node_founds_the_cluster() {
    assert_eq!(decision(["waiting data a 9 7", "waiting data a 10 7", "waiting data a 10 7"]), "found mariadb-1");
    assert_eq!(decision([EMPTY, PARTIAL, "waiting data a 0 7"]), "found mariadb-2");
    assert_eq!(decision([EMPTY, UNUSED, EMPTY]), "found mariadb-1");
    assert_eq!(decision([UNUSED, EMPTY, "waiting data a 3 7"]), "found mariadb-2");
    assert_eq!(decision([EMPTY, EMPTY, EMPTY]), "found mariadb-0");
}

#[test]
fn a_running_cluster_is_joined() {
    assert_eq!(decision(["waiting data a 99 7", "unreachable", "ready"]), "join mariadb-2");
    assert_eq!(decision([EMPTY, "member", "stopping"]), "join mariadb-1");
}

#[test]
fn nothing_is_founded_while_newer_data_may_exist() {
    for state in ["unreachable", "recovering", "starting", "stopping", "silent"] {
        assert_eq!(decision(["waiting data a 9 7", EMPTY, state]), format!("wait mariadb-2 is {state}"));
    }
    assert!(decision([EMPTY, PARTIAL, EMPTY]).starts_with("wait mariadb-1 holds part"));
    assert!(decision(["waiting data a 9 7", "waiting data b 5 7", EMPTY]).contains("different clusters"));
}
