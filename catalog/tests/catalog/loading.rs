use std::fs;

use serde_json::json;
use sutler_catalog::{Catalog, QuotaScope, Schema, SecretSource, Source, file_schema};
use sutler_compositions::kind::Kind;

use crate::{CACHE, kinds, load, params, source};

fn digest(text: &str) -> String {
    load(text).unwrap().services[0].plans[0].digest.clone()
}

#[test]
fn a_plan_has_all_that_an_instance_needs() {
    let catalog = load(CACHE).unwrap();
    let service = catalog.service("cache").unwrap();
    let (small, large) = (service.plan("small").unwrap(), service.plan("large").unwrap());
    assert_eq!(small.updates_to, [large.id.as_str()]);
    assert_eq!(catalog.service(&service.id).unwrap().plan(&large.id).unwrap().name, "large");
    let chart = catalog.folder(&small.revision.folders["./chart"]).unwrap();
    assert_eq!(chart.files().collect::<Vec<_>>(), [("Chart.yaml", &b"name: redis"[..])]);
    // Platforms store the ids, and the state stores the rest.
    insta::assert_json_snapshot!(small.revision);
}

#[test]
fn only_what_a_plan_uses_changes_its_digest() {
    let unused = "---\napiVersion: sutler.dev/v1\nkind: Composition\nmetadata: {name: other}\nspec: {}\n";
    for same in [
        format!("\u{feff}{}", CACHE.replace('\n', "\r\n")),
        format!("---\n# A comment\n---\n{CACHE}\n---\n"),
        format!("{CACHE}{unused}"),
        CACHE.replace("region: north", "region: south"),
        CACHE.replace("2Gi}", "4Gi}").replace("A private Redis", "Redis"),
        CACHE.replace("cloud-login", "other-login"),
        CACHE
            .replace("{memory: 256Mi}", "{<<: [&base {memory: 256Mi}, {memory: 1Mi}]}")
            .replace("{memory: 2Gi}", "*base"),
    ] {
        assert_eq!(digest(&same), digest(CACHE));
    }
    for (before, after) in [("redis:7", "redis:8"), ("256Mi}", "512Mi}"), ("save 60", "save 30"), ("4711", "4712")] {
        assert_ne!(digest(&CACHE.replace(before, after)), digest(CACHE));
    }
    let other_chart = Source::from_files([("catalog.yaml", CACHE), ("chart/Chart.yaml", "name: other")]).unwrap();
    assert_ne!(Catalog::load(&other_chart, &kinds()).unwrap().services[0].plans[0].digest, digest(CACHE));
}

#[test]
fn an_unquoted_scalar_is_read_as_its_field_expects() {
    let text = CACHE.replace("chart: ./chart", "chart: ./chart\n        version: 1.10\n        hooks: no");
    let catalog = load(&text.replace("port: 6379", "port: [0o644, 1.5, -3, '007', !!str 1, y]")).unwrap();
    let revision = &catalog.services[0].plans[0].revision;
    let spec = &revision.blueprint.compositions["cache"].resources["server"].spec;
    assert_eq!((&spec["version"], &spec["hooks"]), (&json!("1.10"), &json!(false)));
    assert_eq!(revision.binding().unwrap().answer["credentials"]["port"], json!([420, 1.5, -3, "007", "1", "y"]));
}

#[test]
fn folders_are_named_from_the_file_and_pinned_from_the_root() {
    let text = CACHE.replace("./chart", "../charts/./redis/");
    let files = [("cache/all.yml", text.as_str()), ("charts/redis/Chart.yaml", ""), ("charts/redis/a/b.yaml", "{{")];
    let catalog = Catalog::load(&Source::from_files(files).unwrap(), &kinds()).unwrap();
    let revision = &catalog.services[0].plans[0].revision;
    assert_eq!(revision.blueprint.compositions["cache"].resources["server"].spec["chart"], "./charts/redis");
    assert_eq!(catalog.folder(&revision.folders["./charts/redis"]).unwrap().files().count(), 2);
}

#[test]
fn a_charts_file_dependencies_become_part_of_it() {
    let needs = |name: &str| format!("\u{feff}dependencies:\r\n- {{name: {name}, repository: 'file://../{name}'}}\r\n");
    let files_with = |common: &str| {
        let files = [
            ("catalog.yaml", CACHE),
            ("chart/Chart.yaml", &needs("common")),
            ("common/Chart.yaml", common),
            ("base/Chart.yaml", ""),
        ];
        let catalog = Catalog::load(&Source::from_files(files).unwrap(), &kinds()).map_err(|it| it.to_string())?;
        let chart = catalog.folder(&catalog.services[0].plans[0].revision.folders["./chart"]).unwrap();
        Ok::<_, String>(chart.files().map(|(path, _)| path).collect::<Vec<_>>().join(" "))
    };
    let expected = "Chart.yaml charts/common/Chart.yaml charts/common/charts/base/Chart.yaml";
    assert_eq!(files_with(&needs("base")).unwrap(), expected);
    assert!(files_with(&needs("chart")).unwrap_err().contains("circular"));
    assert!(files_with(&needs("absent")).unwrap_err().contains("not in this catalog"));
}

#[test]
fn the_overlay_is_merged_deeply() {
    let dir = tempfile::tempdir().unwrap();
    let site = dir.path().join("site.yaml");
    let overlay = |spec: &str| {
        let head = "apiVersion: sutler.dev/v1\nkind: Environment\nmetadata: {name: site}";
        fs::write(&site, format!("{head}\nspec: {spec}")).unwrap();
        Catalog::load(&source(CACHE).with_environment(Some(&site)).unwrap(), &kinds())
    };
    let catalog = overlay(
        "{values: {images: {other: x}}, labels: {cost-center: null}, secrets: {cloud: {file: /run/cloud}}, \
         quotas: [{per: team, limit: 2}]}",
    );
    let catalog = catalog.unwrap();
    let blueprint = &catalog.services[0].plans[0].revision.blueprint;
    assert_eq!(json!(blueprint.env), json!({"images": {"redis": "redis:7", "other": "x"}}));
    assert!(blueprint.labels.is_empty());
    assert_eq!(catalog.environment.secrets["cloud"], SecretSource::File("/run/cloud".into()));
    assert_eq!(catalog.environment.quotas[0].per, QuotaScope::Organization);
    for silent in ["", "\n  labels:\n    # team: a"] {
        assert_eq!(overlay(silent).unwrap().services[0].plans[0].digest, digest(CACHE));
    }

    let fault = &overlay("{valuse: {}}").unwrap_err().0[0];
    assert_eq!((fault.file.as_str(), fault.line, fault.column), (site.to_str().unwrap(), 4, 8));
}

#[test]
fn service_and_plan_options_carry_over() {
    let child = "---\napiVersion: sutler.dev/v1\nkind: Service\nmetadata: {name: child}\nspec:
  description: A child
  composition: cache
  parent: {service: cache}
  shareable: true
  bindable: false
  rollout: automatic
  timeout: 20m
  claim: {kind: Policy}
  dashboardUrl: https://{{env.region}}.example.com/{{instance.slug}}
  parameters: {properties: {eviction: {enum: [a, b], default: a}}}
  plans:
    - name: paid
      description: Paid
      version: 2.0.0
      values: {memory: 1Gi}
      costs: [{amount: {usd: 9.90}, unit: MONTHLY}]
      parameters: {properties: {eviction: {default: b}}}\n";
    let catalog = load(&format!("{CACHE}{child}")).unwrap();
    let service = catalog.service("child").unwrap();
    let (plan, revision) = (&service.plans[0], &service.plans[0].revision);
    assert!(service.automatic_rollout && !plan.free && revision.binding().is_none());
    assert_eq!(service.metadata["shareable"], true);
    assert_eq!(service.claim.as_ref().unwrap().plural, "policies");
    assert_eq!(plan.metadata["costs"], json!([{"amount": {"usd": 9.9}, "unit": "MONTHLY"}]));
    assert_eq!((revision.timeout_seconds, revision.version.as_deref()), (Some(1200), Some("2.0.0")));
    assert_eq!(revision.blueprint.env["region"], "north");

    let schema = Schema::new(&revision.parameters).unwrap();
    assert_eq!(schema.resolve(&params(json!({}))).unwrap_err()[0].to_string(), "parent_reference: is required");
    let resolved = schema.resolve(&params(json!({"parent_reference": "a"}))).unwrap();
    assert_eq!(resolved["eviction"], "b");
    assert!(schema.check_change(&resolved, &params(json!({"parent_reference": "b"}))).is_err());
}

#[test]
fn editors_accept_expressions_and_refuse_unknown_keys() {
    let editor = jsonschema::validator_for(&file_schema(&kinds())).unwrap();
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(&CACHE.replace("4711", "'4711'")).unwrap();
    assert!(documents.iter().all(|document| editor.is_valid(document)));
    let accepts = |resource| {
        let mut composition = documents[1].clone();
        composition["spec"]["resources"]["admin"] = resource;
        editor.is_valid(&composition)
    };
    assert!(accepts(json!({"password": {"length": "{{plan.length}}"}, "when": "{{plan.login}}"})));
    assert!(!accepts(json!({"password": {"length": "long"}})));
    assert!(!accepts(json!({"password": {"lenght": 32}})));
    assert!(!accepts(json!({"pasword": {}})));
}

#[test]
fn the_manuals_example_is_free_of_faults() {
    let manual = include_str!("../../../docs/catalog.md");
    let example = manual.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let generated = Kind::generated("redis", || json!({"type": "object"}));
    let redis = Kind { readable: &["user"], generated: false, ..generated };
    let kinds = kinds().iter().cloned().chain([redis]).collect();
    assert_eq!(Catalog::load(&source(example), &kinds).unwrap().services[0].plans.len(), 2);
}
