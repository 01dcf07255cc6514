//! The tutorial, the recipes and the page on writing a service.

use super::{
    pages::{example, read},
    shell::{Shell, assert_holds},
};

#[tokio::test]
async fn the_test_cases_pass_on_the_cache_example() {
    let shell = Shell::new().link("examples", "examples");
    shell.run("cp -r examples/cache/ catalog").await;
    shell.write("catalog/tests.yaml", &example("docs/authoring.md", "kind: Test"));
    let shown = shell.run("sutler test catalog --update && sutler test catalog").await;
    assert_holds(&shown, &["ok   small-grows", "ok   large-does-not-shrink"]);
}

#[tokio::test]
async fn each_recipe_renders_beside_a_chart() {
    let shell = Shell::new().link("tests", "tests");
    shell.run("sutler init catalog --from-chart tests/e2e/authoring/chart").await;
    shell.write("catalog/queue/main.tf", "variable \"name\" {}\nvariable \"retention\" {}\n");
    shell.write("catalog/site.yaml", &read("examples/bucket-app/environment.yaml"));
    let written = shell.read("catalog/catalog.yaml").replace("auth-password", "admin");
    let mut documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(&written).unwrap();
    for recipe in [
        example("docs/recipes.md", "secrets.redis"),
        example("docs/recipes.md", "kind: Job"),
        example("docs/recipes.md", "tofu:"),
        example("docs/recipes.md", "mongodump"),
    ] {
        json_patch::merge(&mut documents[1]["spec"], &serde_saphyr::from_str(&recipe).unwrap());
    }
    shell.write("catalog/catalog.yaml", &format!("{}\n---\n{}", documents[0], documents[1]));
    let shown = shell.run("sutler check catalog && sutler render catalog redis standard").await;
    assert_holds(&shown, &["No faults", "migrations:1.4", "eu-north-1"]);
}

mod cluster {
    use sutler_tests::{Registry, cluster::kubeconfig, free_port, wait::eventually};

    use super::*;

    /// The public chart is out of reach, so one of the same shape is in a registry on loopback.
    #[tokio::test]
    async fn the_tutorial_reaches_a_login() {
        let (registry, address) = (Registry::start(false), format!("127.0.0.1:{}", free_port()));
        let shell = Shell::new().link("tests", "tests").env("SUTLER_OFFLINE", "false").env("KUBECONFIG", kubeconfig());
        let shell = shell.env("SUTLER_LISTEN", &address).env("SUTLER_URL", format!("http://{address}"));
        let remote = format!("oci://{}/charts", registry.address);
        shell
            .run(&format!("helm package tests/e2e/authoring/chart && helm push redis-*.tgz {remote} --plain-http"))
            .await;
        let init = example("docs/tutorial.md", "sutler init").fill("oci://registry-1.docker.io/cloudpirates", &remote);
        shell.run(&init.fill("0.34.18", "1.2.3 --plain-http")).await;
        assert_holds(
            &shell.run(&example("docs/tutorial.md", "sutler check")).await,
            &["No faults", "ok   redis", "StatefulSet"],
        );

        let serve = example("docs/tutorial.md", "sutler serve").fill("127.0.0.1:8080", &address);
        let _broker = shell
            .start(&format!("{}\necho \"$SUTLER_TOKEN\" >token; echo $! >pid; echo started; wait", &*serve), "started")
            .await;
        let token = shell.read("token");
        let shell = shell.env("SUTLER_TOKEN", token.trim());
        let bound = shell.run(&example("docs/tutorial.md", "sutler bind")).await;
        let field = |name: &str| {
            bound.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap_or_else(|| panic!("{bound}"))
        };
        let given = format!("HOST={} PASSWORD={}", field("host: "), field("password: "));
        let login = example("docs/tutorial.md", "redis-cli").fill("HOST=… PASSWORD=…", given);
        eventually("Redis answers", || async { shell.try_run(&login).await.stdout.contains("PONG") }).await;

        let catalog = shell.read("my-redis/catalog.yaml");
        shell.write(
            "my-redis/catalog.yaml",
            &catalog.replace(" values:\n", " values:\n          podLabels: {tier: cache}\n"),
        );
        eventually("the instance follows", || async { shell.read("serve.log").contains("it follows the catalog") })
            .await;
        let namespace = field("host: ").split('.').nth(1).unwrap();
        assert_holds(&shell.run(&format!("kubectl get pods -n {namespace} -l tier=cache")).await, &["Running"]);
        shell.run(&example("docs/tutorial.md", "sutler delete").fill("$!", shell.read("pid"))).await;
    }
}
