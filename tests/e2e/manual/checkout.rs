//! Commands that work on the checkout. A test cannot build or start the tests, so `cargo` is a stand-in.

use sutler_tests::free_port;

use super::{
    cf::with_cf,
    pages::{example, read},
    shell::{Shell, assert_holds},
};

#[tokio::test]
async fn dev_serve_prints_commands_that_order_and_reach_a_redis() {
    let [serve, test] = example("README.md", "./dev serve").steps();
    assert_holds(&read(".ci/run"), &[test.split('#').next().unwrap().trim()]);

    let shell =
        ["dev", "scripts", "tests", "examples", "Cargo.toml"].iter().fold(Shell::new(), |it, name| it.link(name, name));
    let cargo = r#"if [[ $1 == run ]]; then while [[ $1 != -- ]]; do shift; done; exec sutler "${@:2}"; fi"#;
    let shell = with_cf(shell).stand_in("cargo", cargo).stand_in("rustc", "echo rustc 99.0.0");
    let shell = shell.env("SUTLER_LISTEN", format!("127.0.0.1:{}", free_port()));
    let _broker = shell.start(&serve, "/portal/link").await;
    let printed = shell.read("printed");
    let is_command = |line: &&str| line.starts_with("  ") && !line.starts_with("  http");
    let pasted: Vec<_> = printed.lines().filter(is_command).chain(["sutler list"]).collect();
    assert_holds(&shell.run(&pasted.join("\n")).await, &["PONG", "ready"]);
}

#[tokio::test]
async fn each_image_for_kind_is_built_and_loaded() {
    let shell = Shell::new().link("tests", "tests").stand_in("docker", "cat").stand_in("kind", "");
    assert_holds(&shell.run(&example("docs/testing.md", "kind load")).await, &["FROM debian", "redis-server"]);
    let calls: Vec<_> = shell.calls().iter().map(|call| call.join(" ")).collect();
    assert_holds(&calls.join("\n"), &["docker build -t localhost/redis -", "kind load docker-image localhost/mariadb"]);
}
