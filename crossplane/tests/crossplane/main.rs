//! Converts Crossplane's files, and carries out orders from the result with the real kinds.

mod inputs;
mod patches;
mod providers;
mod transforms;

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};
use sutler_catalog::{Catalog, Schema, Source};
use sutler_compositions::{
    kind::{Kind, Kinds},
    walk::{DesiredResource, Inputs, Known, Walk, default_name},
};
use sutler_crossplane::{Conversion, convert};

const SLUG: &str = "slug";

fn kinds() -> Kinds {
    let real = [
        sutler_kube_provider::kinds(),
        sutler_helm_provider::kinds(),
        sutler_database_provider::kinds(),
        sutler_tofu_provider::kinds(),
    ];
    real.into_iter().flatten().chain([Kind::generated("password", || json!({"type": "object"}))]).collect()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// The result must pass `sutler check`.
fn converted(text: &str) -> Conversion {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("in.yaml"), text).unwrap();
    let mut conversion = convert(&[dir.path().into()], &kinds()).unwrap();
    assert!(conversion.faults.is_none(), "{}\n{}", conversion.faults.unwrap(), shown(&conversion.files));
    let folder = format!("{}/", dir.path().display());
    conversion.notes.iter_mut().for_each(|note| note.file = note.file.replace(&folder, ""));
    conversion
}

fn shown(files: &BTreeMap<String, String>) -> String {
    let code = |text: &str| text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    files.iter().map(|(path, text)| format!("==> {path}\n{}\n", code(text))).collect()
}

fn notes(conversion: &Conversion) -> String {
    conversion.notes.iter().map(|note| format!("{note}\n")).collect()
}

/// An XRD with these properties in its `spec`, and a Composition with these fields in its own.
fn documents(properties: &str, spec: &str) -> String {
    format!(
        "apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {{name: xthings.example.org}}
spec:
  group: example.org
  names: {{kind: XThing, plural: xthings}}
  claimNames: {{kind: Thing, plural: things}}
  versions: [{{name: v1, referenceable: true, schema: {{openAPIV3Schema: {{properties: {{spec: {{properties: {{{properties}}}}}}}}}}}}}]
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {{name: thing}}
spec: {{compositeTypeRef: {{apiVersion: example.org/v1, kind: XThing}},
  {spec}}}
"
    )
}

fn pipeline(input: &str) -> String {
    let input = format!("{{apiVersion: pt.fn.crossplane.io/v1beta1, kind: Resources, {input}}}");
    format!("mode: Pipeline, pipeline: [{{step: one, functionRef: {{name: any}}, input: {input}}}]")
}

struct Made {
    resources: BTreeMap<String, DesiredResource>,
    ready: BTreeMap<String, bool>,
    outputs: Value,
    /// Errors, and what is still waited for.
    problems: String,
}

/// `live` has, by address, what resources show beyond what their specs tell.
fn order(conversion: &Conversion, service: &str, plan: &str, params: Value, live: &Value) -> Made {
    fn overlay(base: &mut Value, over: &Value) {
        match over {
            Value::Null => {}
            Value::Object(map) => map.iter().for_each(|(key, value)| overlay(&mut base[key], value)),
            _ => *base = over.clone(),
        }
    }
    let kinds = kinds();
    let catalog = Catalog::load(&Source::from_files(&conversion.files).unwrap(), &kinds).unwrap();
    let revision = &catalog.service(service).unwrap().plan(plan).unwrap().revision;
    let mut made =
        Made { resources: BTreeMap::new(), ready: BTreeMap::new(), outputs: Value::Null, problems: String::new() };
    let params = match Schema::new(&revision.parameters).unwrap().resolve(params.as_object().unwrap()) {
        Ok(params) => Value::Object(params),
        Err(violations) => return Made { problems: violations[0].to_string(), ..made },
    };
    let instance = json!({"slug": SLUG, "name": "mine", "context": {"namespace": "team"}});
    let inputs = Inputs { instance, params, secrets: live["secrets"].clone(), ..Inputs::default() };
    let mut walk = Walk::instance(&revision.blueprint, &kinds, inputs);
    while let Some(batch) = Some(walk.advance()).filter(|batch| !batch.is_empty()) {
        for wanted in batch {
            let address = wanted.address.clone();
            let mut readable = (kinds.get(&wanted.kind).unwrap().predict)(&wanted.spec, &default_name(SLUG, &address));
            overlay(&mut readable, &live[&address]);
            made.ready.extend(walk.ready_when(&address, &readable).map(|ready| (address.clone(), ready.unwrap())));
            walk.settle(&address, Known::Live(readable));
            made.resources.insert(address, wanted);
        }
    }
    let outcome = walk.outcome();
    let problems = outcome.errors.iter().chain(&outcome.waiting).map(|problem| problem.message.clone()).collect();
    Made { outputs: outcome.outputs, problems, ..made }
}

fn order_thing(conversion: &Conversion, params: &str, live: &str) -> Made {
    order(conversion, "thing", "default", yaml(params), &yaml(live))
}

/// `expected` is YAML, or `!` and part of the problem.
#[track_caller]
fn assert_gives(conversion: &Conversion, made: &Made, pointer: &str, expected: &str) {
    let context = format!("{}{}{}", shown(&conversion.files), notes(conversion), made.problems);
    match expected.strip_prefix('!') {
        Some(problem) => assert!(made.problems.contains(problem), "no `{problem}` in {context}"),
        None => {
            let found = made.resources.get("b").and_then(|wanted| wanted.spec.pointer(pointer));
            assert_eq!(found, Some(&yaml(expected)), "{context}");
        }
    }
}
