use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Map, json};
use sutler_compositions::{
    expr,
    model::Blueprint,
    walk::{Known, Walk, default_name},
};

use crate::support::*;

/// For each resource, the earlier ones that it needs, and in which way.
fn tangle(edges: &[Vec<(usize, u8)>]) -> (Blueprint, Vec<BTreeSet<String>>) {
    let (mut resources, mut lets, mut outputs, mut needs) = (Map::new(), Map::new(), Map::new(), Vec::new());
    for (index, edges) in edges.iter().enumerate() {
        let (mut spec, mut after, mut needed) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (other, way) in edges.iter().filter(|_| index > 0) {
            let name = format!("r{}", other % index);
            match way % 4 {
                0 => spec.push(format!("{{{{resources.{name}.name}}}}")),
                1 => spec.push(format!("{{{{let.{name}}}}}")),
                2 => spec.push(format!("{{{{outputs.{name}}}}}")),
                _ => after.push(name.clone()),
            }
            needed.insert(name);
        }
        let name = format!("r{index}");
        lets.insert(name.clone(), format!("{{{{resources.{name}.name}}}}").into());
        outputs.insert(name.clone(), format!("{{{{let.{name}}}}}").into());
        resources.insert(name, json!({"kind": "thing", "spec": {"list": spec}, "after": after}));
        needs.push(needed);
    }
    let main = json!({"let": lets, "resources": resources, "outputs": outputs});
    (serde_json::from_value(json!({"root": "main", "compositions": {"main": main}})).unwrap(), needs)
}

fn tenant_text() -> impl Strategy<Value = String> {
    let pieces = ["{", "}", "{{", "}}", "\n", "kind: Secret", "\"", "'", "\\", "params.x", "é", " ", "- ", "#", "1"];
    vec(prop::sample::select(pieces.to_vec()), 0..8).prop_map(|pieces| pieces.concat())
}

fn template_soup() -> impl Strategy<Value = String> {
    let mut pieces =
        vec!["{{", "{{", "}}", "}}", " ", " ", "(", ")", "[", "]", "#if ", "#each ", "/if", "/each", "else", "^"];
    pieces.extend([
        "~", "../", "this", "@key", "@root.", "params.x", "'é'", "\"", "-1", "1.5", "\\", "!", "a=", " as |a|", ".",
    ]);
    vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| format!("{{{{{}}}}}", pieces.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_settling_respects_references_and_gives_the_same_plan(
        edges in vec(vec(any::<(usize, u8)>(), 0..4), 1..14),
        picks in vec(any::<usize>(), 14),
    ) {
        let (kinds, (blueprint, needs)) = (kinds(), tangle(&edges));
        let (planned, outcome) = plan(&blueprint, inputs(json!({})));
        prop_assert!(planned == plan(&blueprint, inputs(json!({}))).0, "a second plan differs");
        let mut walk = Walk::instance(&blueprint, &kinds, inputs(json!({})));
        let (mut open, mut settled) = (Vec::new(), BTreeSet::new());
        for pick in &picks[..edges.len()] {
            open.extend(walk.advance());
            let due = (0..needs.len()).filter(|&index| needs[index].is_subset(&settled)).count();
            prop_assert_eq!(open.len() + settled.len(), due);
            let desired = open.swap_remove(pick % open.len());
            let needed = &needs[desired.address[1..].parse::<usize>().unwrap()];
            prop_assert!(needed.is_subset(&settled) && needed.iter().eq(&desired.depends_on) && planned.contains(&desired));
            walk.settle(&desired.address, Known::Live(json!({"name": default_name(SLUG, &desired.address)})));
            settled.insert(desired.address);
        }
        prop_assert!(walk.outcome().complete);
        prop_assert_eq!(walk.outcome().outputs, outcome.outputs);
    }

    #[test]
    fn tenant_text_stays_text(text in tenant_text()) {
        let blueprint = blueprint("
          main:
            let: {x: '{{params.x}}'}
            resources: {a: {kind: compose, spec: {composition: inner, params: {x: '{{let.x}}'}}}}
          inner:
            resources:
              free: {kind: thing, spec: {whole: '{{params.x}}', 'k{{params.x}}': ['<{{params.x}}>']}}
              chart: {kind: thing, spec: {values: '{{params.x}}'}}");
        let (desired, outcome) = plan(&blueprint, inputs(json!({"x": text})));
        prop_assert_eq!(&desired.last().unwrap().spec, &json!({"whole": text, format!("k{text}"): [format!("<{text}>")]}));
        prop_assert_eq!(outcome.complete, !text.contains("{{") && !text.ends_with('{'));
    }

    #[test]
    fn names_are_distinct_dns_labels(addresses in prop::collection::btree_set(r"[aA1/\[\]é_-]{1,4}a{0,30}", 20)) {
        let names: BTreeSet<_> = addresses.iter().map(|address| default_name(SLUG, address)).collect();
        prop_assert_eq!(names.len(), addresses.len());
        for name in names {
            let plain = name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
            prop_assert!(plain && name.len() <= 40 && !name.ends_with('-'), "{}", name);
        }
    }

    #[test]
    fn check_and_evaluation_refuse_the_same_syntax(templates in vec(template_soup(), 40)) {
        for template in templates {
            let result = expr::evaluate(&json!(template), &json!({"params": {"x": [1]}}));
            if let Err(error) = expr::references(&template) {
                prop_assert_eq!(result, Err(error));
            }
        }
    }

    #[test]
    fn helpers_answer_any_arguments_the_same_way_twice(arguments in vec(prop::sample::select(vec![
        "null", "true", "0", "-1", "1.5", "9223372036854775807", "-9223372036854775808", "''", "'é%'", "'%09.3d'",
        "'(a)|'", "'8Ei'", "(list)", "(list 1 'a' null)", "(dict a=1)", "params.absent",
    ]), 0..4)) {
        for name in expr::helper_names() {
            let template = json!(format!("{{{{{name} {}}}}}", arguments.join(" ")));
            prop_assert_eq!(expr::evaluate(&template, &json!({})), expr::evaluate(&template, &json!({})));
        }
    }
}
