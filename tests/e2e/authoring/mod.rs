//! `sutler init`, `check`, `render`, `test` and `serve --dev`, as a catalog's author uses them.

mod cases;
mod charts;
mod cluster;
mod modules;

use serde_json::{Value, json};
use sutler_tests::free_port;

use crate::manual::shell::{Shell, assert_holds};

/// With a folder `catalog` that `init` has made of the chart.
async fn from_chart() -> Shell {
    let shell = Shell::new().link("chart", "tests/e2e/authoring/chart");
    shell.run("sutler init catalog --from-chart chart").await;
    shell
}

fn edit(shell: &Shell, file: &str, from: &str, to: &str) {
    let text = shell.read(file);
    assert!(text.contains(from), "`{from}` is not in\n{text}");
    shell.write(file, &text.replacen(from, to, 1));
}

/// What a command that must fail prints.
async fn failure(shell: &Shell, script: &str) -> String {
    let ran = shell.try_run(script).await;
    assert_eq!(ran.code, Some(1), "{ran:?}");
    ran.stdout + &ran.stderr
}

/// What `check` says of the catalog with this one edit.
async fn fault(shell: &Shell, from: &str, to: &str) -> String {
    let before = shell.read("catalog/catalog.yaml");
    edit(shell, "catalog/catalog.yaml", from, to);
    let told = failure(shell, "sutler check catalog").await;
    shell.write("catalog/catalog.yaml", &before);
    told
}

#[tokio::test]
async fn a_first_catalog_passes_and_overwrites_nothing() {
    let shell = Shell::new();
    assert_holds(&shell.run("sutler init 'My Shop'").await, &["the service my-shop", "My Shop/catalog.yaml:"]);
    assert_holds(&shell.run("sutler check 'My Shop' && sutler test 'My Shop'").await, &["No faults", "ok   my-shop"]);
    assert_holds(&failure(&shell, "sutler init 'My Shop'").await, &["is not empty"]);
    assert_holds(&failure(&shell, "sutler init other --from-chart absent").await, &["Chart.yaml", "--repo"]);
    assert_holds(&failure(&shell, "sutler init other --from-module $(mktemp -dp .)").await, &["no .tf"]);
    assert!(!shell.path("other").exists());
}

#[tokio::test]
async fn slips_of_the_hand_are_named() {
    let shell = from_chart().await;
    for (from, to, words) in [
        ("apiVersion", "```yaml\napiVersion", "catalog.yaml:1:1: this is a Markdown fence"),
        ("composition: ", "composition:\u{a0}", "this is a no-break space"),
        ("chart: ", "chart:\u{a0}", "this is a no-break space"),
        ("{{params.logLevel}}", "{{toYaml params}}", "`json` writes them"),
    ] {
        assert_holds(&fault(&shell, from, to).await, &[words]);
    }
    edit(&shell, "catalog/catalog.yaml", "  composition:", "  tags: [prix\u{a0}fixe]\n  composition:");
    shell.run("sutler check catalog").await;
}

#[tokio::test]
async fn help_groups_the_commands_and_status_is_explain() {
    let shell = Shell::new();
    assert_holds(&shell.run("sutler --help").await, &["Writing a catalog:\n  init", "(also: status, get, show)"]);
    assert_holds(&shell.run("sutler status --help").await, &["root cause"]);
}

#[tokio::test]
async fn the_shipped_services_and_examples_pass_their_own_tests() {
    let shell = Shell::new().link("services", "services").link("examples", "examples");
    let passed = shell.run("sutler test services && sutler test examples/cloudnative-pg").await;
    assert_holds(&passed, &["ok   redis-", "ok   mariadb-", "ok   bucket-", "ok   postgres-", "ok   replicas-"]);
    shell.run("for example in examples/*; do sutler check $example; done").await;
}
