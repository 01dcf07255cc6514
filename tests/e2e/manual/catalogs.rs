//! Catalogs, and fragments of them, go through `sutler check` and `sutler render`.

use super::{
    pages::{Example, example, read},
    shell::{Shell, assert_holds},
};

const MODULE: &str = r#"
variable "name" { default = null }
variable "retention" { default = null }
output "url" { value = var.name }
"#;

/// Renders the Composition that has this `spec`, and looks for the words in the result.
async fn renders(spec: &str, words: &[&str]) {
    let shell = Shell::new();
    let head = "apiVersion: sutler.dev/v1\nkind: Composition\nmetadata: {name: example}\nspec:\n";
    shell.write("catalog/composition.yaml", &format!("{head}{spec}"));
    shell.write("catalog/surroundings.yaml", include_str!("surroundings.yaml"));
    shell.write("catalog/queue/main.tf", MODULE);
    assert_holds(&shell.run("sutler check catalog && sutler render catalog example only").await, words);
}

#[tokio::test]
async fn the_whole_catalogs_render_with_the_chart_that_they_link_to() {
    assert_eq!(*example("README.md", "kind: Service"), read("examples/cache/catalog.yaml"));
    let shell = Shell::new().link("examples", "examples");
    shell.write("catalog/cache.yaml", &example("docs/catalog.md", "kind: Service"));
    shell.run("cp -r examples/cache/chart catalog").await;
    for folder in ["examples/cache", "catalog"] {
        let shown = shell.run(&format!("sutler check {folder} && sutler render {folder} cache small")).await;
        assert_holds(&shown, &["No faults", "memory: 256Mi", "uri:"]);
    }
}

#[tokio::test]
async fn the_example_of_each_kind_renders() {
    let others = "resources:\n  admin: {password: {}}\n  \
        home: {object: {apiVersion: v1, kind: Namespace, metadata: {name: '{{instance.slug}}'}}}\n";
    let bound = |fragment: Example| fragment.fill("binding:\n", "binding:\n  credentials: {id: '{{binding.slug}}'}\n");
    for (fragment, words) in [
        (example("docs/actions.md", "flushdb"), "admin"),
        (example("docs/rotation.md", "onRotate"), "admin"),
        (example("docs/backups.md", "pg_dump"), "owner"),
        (example("docs/kinds/certificate.md", "certificate:"), "192.0.2.7"),
        (example("docs/kinds/helm.md", "helm:").fill("resources:\n", others), "clusterIP"),
        (bound(example("docs/kinds/mysql.md", "mysql:")), "mysql.example.org"),
        (example("docs/kinds/object.md", "object:"), "noeviction"),
        (example("docs/kinds/process.md", "process:"), "redis.conf"),
        (bound(example("docs/kinds/redis.md", "redis:")), "-@dangerous"),
        (example("docs/kinds/tofu.md", "tofu:"), "eu-north-1"),
    ] {
        renders(&fragment.indented(2), &[words]).await;
    }
}

#[tokio::test]
async fn the_settings_of_a_module_render() {
    let module = "  resources:\n    queue:\n      tofu:\n        module: ./queue\n";
    for (settings, words) in [
        (example("docs/kinds/tofu.md", "lookup secrets"), "env:"),
        (example("docs/kinds/tofu.md", "deleteFirst:"), "Empty the bucket"),
        (example("docs/kinds/tofu.md", "imports:"), "aws_s3_bucket.this"),
    ] {
        renders(&format!("{module}{}", settings.indented(8)), &[words]).await;
    }
}

#[tokio::test]
async fn the_expressions_give_what_their_comments_say() {
    let values = example("docs/expressions.md", "chartsOwn").indented(4);
    let words = ["replicas: 3\n", "192Mi", "tier: basic", "site: north", "team: shop", "{{ .Release.Name }}"];
    renders(&format!("  outputs:\n{values}"), &words).await;

    let optional = example("docs/expressions.md", "optional").indented(4);
    renders(&format!("  outputs:\n    kept: 1\n{optional}"), &["outputs:\n  kept: 1\n"]).await;

    let binding = "  binding: {resources: {password: {password: {}}}, credentials: {id: '{{binding.slug}}'}}\n";
    let blocks = example("docs/expressions.md", "#each bindings").indented(10);
    let object = "  resources:\n    settings:\n      object:\n        apiVersion: v1\n        kind: ConfigMap\n        \
        metadata: {namespace: example}\n        data:\n";
    renders(&format!("{binding}{object}{blocks}"), &["config:"]).await;
}

#[tokio::test]
async fn the_spares_of_a_plan_and_of_the_shipped_services_pass_the_check() {
    let shell = Shell::new().link("examples", "examples").link("services", "services");
    let plan = example("docs/spares.md", "spares: 2").fill("spares: 2", "spares: 2, values: {memory: 256Mi}");
    let cache = read("examples/cache/catalog.yaml");
    let (start, end) = (cache.find("  plans:").unwrap(), cache.find("---").unwrap());
    shell.write("catalog/cache.yaml", &[&cache[..start], &plan, &cache[end..]].concat());
    let head = "apiVersion: sutler.dev/v1\nkind: Environment\nmetadata: {name: site}\n";
    shell.write("site.yaml", &format!("{head}{}", &*example("docs/spares.md", "small-standard")));
    shell.run("cp -r examples/cache/chart catalog").await;
    for line in ["sutler check catalog", "sutler check services/ --environment site.yaml"] {
        assert_holds(&shell.run(line).await, &["No faults"]);
    }
}
