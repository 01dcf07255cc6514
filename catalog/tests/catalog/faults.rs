//! Each file under faults/ is one catalog with many mistakes. The snapshots are what its author reads.

use sutler_catalog::{Catalog, Source, limits};

use crate::{CACHE, kinds, load};

#[test]
fn every_fault_is_told_at_once() {
    for (name, text) in [
        ("structure", include_str!("faults/structure.yaml")),
        ("yaml", include_str!("faults/yaml.yaml")),
        ("references", include_str!("faults/references.yaml")),
        ("tenants", include_str!("faults/tenants.yaml")),
        ("actions", include_str!("faults/actions.yaml")),
        ("schemas", include_str!("faults/schemas.yaml")),
        ("spares", include_str!("faults/spares.yaml")),
        ("day_two", include_str!("faults/day_two.yaml")),
    ] {
        insta::assert_snapshot!(name, load(text).unwrap_err());
    }
}

#[track_caller]
fn assert_only_fault(text: &str, expected: &str) {
    let faults = load(text).unwrap_err();
    assert!(faults.0.len() == 1 && faults.to_string().contains(expected), "{faults}");
}

#[test]
fn one_mistake_is_one_fault() {
    for (right, wrong, expected) in [
        ("  resources:", "  resorces:", "did you mean `resources`?"),
        ("\"{{let.host}}\"", "{{let.host}}.svc", "put the whole value in quotes"),
        ("    admin:", "\tadmin:", "not tabs"),
        ("\"{{let.host}}\"", "“{{let.host}}”", "curly quotes"),
        ("A private Redis", "Redis: private", "holds `: ` in quotes"),
        ("  composition: cache", "\tcomposition: cache", "not tabs"),
        ("kind: Composition", "kind: Compositon", "did you mean `Composition`?"),
        ("composition: cache", "composition: [cache]", "must be text"),
        ("{length: 32}", "&own {length: *own}", "alias"),
        ("{secretRef: {name: cloud-login}}", "{secretref: {name: cloud-login}}", "did you mean `secretRef`?"),
    ] {
        assert_only_fault(&CACHE.replace(right, wrong), expected);
    }
    assert_only_fault("# nothing yet\n", "the catalog has no Service");
}

#[test]
fn slips_of_typing_get_the_advice_that_mends_them() {
    let faults = |text: &str| load(text).unwrap_err().to_string();
    assert!(faults(&CACHE.replace("---\n", "")).contains("put a line `---` between documents"));
    let document =
        |kind, spec| format!("apiVersion: sutler.dev/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec:\n{spec}\n");
    let plans = "  description: A\n  composition: a\n  plans: [{name: b, description: 1 GiB, no disk}]";
    assert!(faults(&document("Service", plans)).contains("text that holds a comma in quotes"));
    let long = "  let:\n    text: |\n      {{#if instance.id}}{{instance.slug}}{{/if}}\n      {{ .Values.size }}";
    let told = faults(&document("Composition", long));
    assert!(told.contains("catalog.yaml:8:7: this expression is not valid"), "{told}");
}

#[test]
fn what_cloud_foundry_would_refuse_is_a_fault() {
    let with = |field: String| CACHE.replace("  version: 1.0.0", &field);
    assert_only_fault(&with(format!("  tags: [{}]", "x".repeat(2049))), "2048");
    assert_only_fault(&with("  requires: [everything]".into()), "syslog_drain");
    assert_only_fault(&CACHE.replace("A private Redis", &"x".repeat(10_001)), "10000");
    assert_only_fault(&CACHE.replace("writeOnly: true", &format!("title: {}", "x".repeat(66_000))), "65536");
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_only_fault(&format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "nested at most 64");
    assert_only_fault(&"#".repeat(limits::FILE_BYTES + 1), "at most 1 MiB");
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert_only_fault(&format!("a0: &a0 x\n{}", doubling.collect::<String>()), "at most 500000 values");
    let deepening = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    assert_only_fault(&format!("a0: &a0 x\n{}", deepening.collect::<String>()), "nested at most 64");

    let level = |n: usize| {
        let next = format!("{{compose: {{composition: c{}}}}}", n + 1);
        let spec = if n < 15 { format!("{{resources: {{a: {next}, b: {next}}}}}") } else { "{}".into() };
        format!("---\n{{apiVersion: sutler.dev/v1, kind: Composition, metadata: {{name: c{n}}}, spec: {spec}}}\n")
    };
    let levels: String = (0..16).map(level).collect();
    assert_only_fault(&(CACHE.replace("composition: cache", "composition: c0") + &levels), "1000 times");

    let binary = Source::from_files([("catalog.yaml", [0xff, 0xfe, b'a', 0])]).unwrap();
    assert!(Catalog::load(&binary, &kinds()).unwrap_err().to_string().contains("save the file as UTF-8"));
}

#[test]
fn no_missing_or_mistyped_line_causes_a_panic() {
    for text in [CACHE, include_str!("faults/references.yaml")] {
        let lines: Vec<_> = text.lines().collect();
        for (index, line) in lines.iter().enumerate() {
            let key = line.split(':').next().unwrap();
            for stand_in in [String::new(), format!("{key}: [é, ~]")] {
                let edited = [&lines[..index], &[stand_in.as_str()], &lines[index + 1..]].concat().join("\n");
                if let Err(faults) = load(&edited) {
                    assert!(faults.to_string().contains("The catalog has"));
                }
            }
        }
    }
}

#[test]
fn keep_deleted_adds_parameters_but_no_revision() {
    let kept = |time: &str| CACHE.replace("  version: 1.0.0", &format!("  version: 1.0.0\n  keepDeleted: {time}"));
    let [before, after] = [CACHE, &kept("3d")].map(|text| load(text).unwrap().services[0].plans[0].clone());
    assert_eq!(before.digest, after.digest);
    assert!(before.parameters["properties"]["restore_from"].is_null());
    assert_eq!(after.parameters["properties"]["restore_from"]["type"], "string");

    assert_only_fault(&kept("soon"), "not a duration");
    assert_only_fault(
        &kept("3d").replace("eviction: {type", "restore_from: {}\n      eviction: {type"),
        "Sutler's own",
    );
    load(&CACHE.replace("eviction: {type", "restore_from: {}\n      eviction: {type")).unwrap();
}

#[test]
fn a_resource_may_be_named_like_a_part_of_an_action() {
    let catalog = r#"
{apiVersion: sutler.dev/v1, kind: Service, metadata: {name: a}, spec: {description: A, composition: a,
 parameters: {properties: {note: {type: string, default: ""}}}, plans: [{name: p, description: P}]}}
---
{apiVersion: sutler.dev/v1, kind: Composition, metadata: {name: a}, spec: {resources: {
 run: {object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a}, data: {note: "{{params.note}}"}}}}}}
"#;
    assert_eq!(load(catalog).unwrap().services.len(), 1);
}
