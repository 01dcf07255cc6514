//! Crossplane lets an XR choose any field. Here, free text from a tenant is taken out of those that pick a namespace,
//! name, kind, chart, module or server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    super::{
        Note,
        definition::sort,
        input::Item,
        path::{self, keys},
        tree::{
            Tree::{self, Call, Map, Missing, Read},
            map,
        },
    },
    Builder, Built, Resource, slug,
};

/// Stands in an `enum` until the operator lists the real values.
const PLACEHOLDER: &str = "replace-me";

/// What is read in place of a source of free text.
#[derive(Default)]
pub(super) struct Pins(BTreeMap<Vec<String>, (Tree, Note)>);

impl Pins {
    pub fn find(&self, path: &[String]) -> Option<Tree> {
        let (source, (value, ..)) = self.0.iter().find(|(source, _)| path.starts_with(source))?;
        Some(value.get(&keys(&path[source.len()..])))
    }

    /// False if none is new.
    pub fn add(&mut self, mut found: Pins) -> bool {
        let before = self.0.len();
        found.0.append(&mut self.0);
        *self = found;
        self.0.len() > before
    }

    pub fn notes(self) -> impl Iterator<Item = Note> {
        self.0.into_values().map(|(_, note)| note)
    }
}

/// A value that can reach such a field.
#[derive(Clone)]
pub(super) struct Choice {
    source: Vec<String>,
    /// What the field is without it.
    fallback: Option<Value>,
    /// Such as `chart` or `namespace`.
    field: String,
}

impl<'a> Builder<'a> {
    /// Finishes the Composition. If there are new pins, it has to be built again with them.
    pub(super) fn guard(mut self) -> (Built, Pins) {
        let mut pins = Pins::default();
        for index in 0..self.resources.len() {
            let origin = self.resources[index].origin;
            for choice in self.choices(index) {
                self.restrain(choice, origin, &mut pins);
            }
        }
        self.built.needs_namespace |= self.pins.0.values().any(|(value, _)| *value == slug());
        self.set_order();
        let resources = map(self.resources.iter().map(Resource::entry));
        self.built.spec =
            map([("resources".to_owned(), resources)].into_iter().chain(self.built.spec.entries().to_vec()));
        (self.built, pins)
    }

    fn choices(&self, index: usize) -> Vec<Choice> {
        let resource = &self.resources[index];
        let mut found = Vec::new();
        for pointer in self.world.kinds.get(resource.kind).into_iter().flat_map(|kind| kind.choosers) {
            let path = sutler_compositions::json::segments(pointer);
            let is_namespace = *pointer == "/metadata/name" && resource.spec.at("kind").text() == Some("Namespace");
            let field = if is_namespace { "namespace" } else { path.last().map_or("", String::as_str) };
            self.trace(&nearest(&resource.spec, &path), None, field, &mut found);
        }
        self.trace(&resource.cluster, None, "cluster", &mut found);
        // A provider would read or write a Secret there with its own rights.
        for (key, reference) in
            resource.spec.all().into_iter().flat_map(Tree::entries).filter(|_| resource.kind == "object")
        {
            if key.ends_with("Ref") || key.ends_with("SecretReference") {
                let namespace = reference.at("namespace");
                let may_have = |path: &[String]| path[0] != "params" || self.definition.parameter(&path[1..]).is_some();
                if namespace.reads().all(may_have) {
                    self.trace(&nearest(reference, &["namespace".into()]), None, "namespace", &mut found);
                }
            }
        }
        let part = self.part_behind(resource);
        for choice in part.iter().flat_map(|part| &part.choices) {
            self.trace(&nearest(&resource.spec, &choice.source), choice.fallback.clone(), &choice.field, &mut found);
        }
        found
    }

    /// Collects the inputs whose text can reach the value.
    fn trace(&self, tree: &Tree, fallback: Option<Value>, field: &str, found: &mut Vec<Choice>) {
        match tree {
            Read(path, _) if path[0] == "resources" => {
                let Some(resource) = self.resources.iter().find(|resource| Some(&resource.name) == path.get(1)) else {
                    return;
                };
                let source = match (resource.kind, &path::words(path)[2..]) {
                    ("object", ["object", ..]) => nearest(&resource.spec, &path[3..]),
                    ("mysql" | "postgres", _) => resource.spec.at("database.name").or(resource.spec.at("user.name")),
                    ("compose", _) => {
                        let part = self.part_behind(resource);
                        let output = part.map_or(Missing, |part| nearest(&part.spec, &path[2..]));
                        super::list(
                            output.reads().filter(|path| path[0] == "params").map(|path| nearest(&resource.spec, path)),
                        )
                    }
                    _ => Missing,
                };
                self.trace(&source, fallback, field, found);
            }
            Read(path, _) => found.push(Choice { source: path.clone(), fallback, field: field.into() }),
            Call("default", options) => {
                let last = options.last().and_then(Tree::constant).filter(|last| last != "").or(fallback);
                options.iter().for_each(|option| self.trace(option, last.clone(), field, found));
            }
            Call("required" | "optional", arguments) => self.trace(&arguments[0], fallback, field, found),
            Call("sha1" | "sha256" | "sha512" | "adler32" | "contains" | "not", _) => {}
            Call("choose" | "match" | "ternary", arguments) => {
                arguments[1..].iter().for_each(|it| self.trace(it, None, field, found))
            }
            _ => tree.children().into_iter().for_each(|child| self.trace(child, None, field, found)),
        }
    }

    fn restrain(&mut self, choice: Choice, origin: Item, pins: &mut Pins) {
        let Choice { source, field, .. } = &choice;
        let mut pin =
            |value: Tree, message: String| _ = pins.0.entry(source.clone()).or_insert((value, origin.note(message)));
        let name = format!("the parameter `{}`", source[1..].join("."));
        let replaced = |what: &str| {
            format!("{what} chose a {field} here, which a tenant may not; `instance.slug` takes its place throughout")
        };
        let parameter = match path::words(source)[..] {
            ["instance", "name"] => return pin(slug(), replaced("the claim's name")),
            ["instance", "context", ..] => {
                return pin(
                    slug(),
                    replaced("the claim's namespace") + ". What lay there must be in the instance's own namespace",
                );
            }
            ["params", ..] if self.is_part => return self.built.choices.push(choice),
            ["params", ..] => self.definition.parameter(&source[1..]),
            _ => None,
        };
        let Some(schema) = parameter.map(|parameter| parameter.schema).filter(|schema| schema.get("enum").is_none())
        else {
            return;
        };
        let is_name = ["name", "namespace", "database"].contains(&field.as_str());
        match (sort(schema), schema.get("default").or(choice.fallback.as_ref())) {
            ("integer" | "number" | "boolean", _) => {}
            ("object" | "array", _) => {
                pin(Missing, format!("{name} could choose a {field} here, which a tenant may not, so it is ignored"))
            }
            (_, Some(value)) => self.limit(&source[1..], value.clone(), origin, field),
            _ if is_name => pin(slug(), replaced(&name)),
            _ => self.limit(&source[1..], PLACEHOLDER.into(), origin, field),
        }
    }

    fn limit(&mut self, parameter: &[String], value: Value, origin: Item, field: &str) {
        if !self.built.limits.iter().any(|(known, _)| known == parameter) {
            let name = parameter.join(".");
            let advice = if field.ends_with("Policy") || field.contains("Ref") {
                "offer other values as plans"
            } else {
                "add those that you offer to its `enum`"
            };
            let mut values = if field == "version" { self.ordered_values(parameter) } else { Vec::new() };
            if !values.contains(&value) && (values.is_empty() || value != PLACEHOLDER) {
                values.insert(0, value);
            }
            let shown = values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
            self.note(
                origin,
                format!("the parameter `{name}` chooses the {field}, so it is limited to {shown}; {advice}"),
            );
            self.built.limits.extend(values.into_iter().map(|value| (parameter.to_vec(), value)));
        }
    }

    /// What the XRs and claims of the input give for a parameter.
    fn ordered_values(&self, parameter: &[String]) -> Vec<Value> {
        let kinds = [Some(self.definition.kind), self.definition.claim_kind()];
        let orders = self
            .world
            .objects
            .iter()
            .filter(|it| it.group() == self.definition.group && kinds.contains(&Some(it.kind())));
        let holders = orders.flat_map(|order| [order.at("spec.parameters"), order.key("spec")]);
        let texts = holders.filter_map(|holder| parameter.iter().fold(holder, |item, key| item.key(key)).as_text());
        BTreeSet::from_iter(texts).into_iter().map(Value::from).collect()
    }

    /// The values of a parameter that has an `enum`, and is always there.
    pub(super) fn options(&self, tree: &Tree) -> Option<Vec<String>> {
        let Read(path, super::Sure) = tree else { return None };
        let schema = self.definition.parameter(path.strip_prefix(&["params".to_owned()])?)?.schema;
        schema["enum"].as_array()?.iter().map(|option| option.as_str().map(String::from)).collect()
    }

    /// For what Sutler must know before any order. A parameter that gives it is limited to its default.
    pub(super) fn fixed(&mut self, tree: &Tree, origin: Item, field: &str) -> Option<Value> {
        let (path, fallback) = match tree {
            Read(path, _) => (path, None),
            Call("required", arguments) => return self.fixed(&arguments[0], origin, field),
            Call("default", options) => match &options[..] {
                [Read(path, _), fallback] => (path, fallback.constant()),
                _ => return None,
            },
            constant => return constant.constant(),
        };
        let parameter = path.strip_prefix(&["params".to_owned()]).filter(|_| !self.is_part)?;
        let schema = self.definition.parameter(parameter)?.schema;
        let only = schema["enum"].as_array().filter(|options| options.len() == 1).map(|options| options[0].clone());
        let implied = (field == "deletionPolicy" && tree.may_be_missing()).then(|| "Delete".into());
        let value = schema.get("default").cloned().or(fallback).or(only).or(implied)?;
        self.limit(parameter, value.clone(), origin, field);
        Some(value)
    }
}

/// What is at the path, or the expression on the way there.
fn nearest(tree: &Tree, path: &[String]) -> Tree {
    match (tree, path.split_first()) {
        (Map(..), Some((key, rest))) => nearest(&tree.get(&keys([key])), rest),
        (Tree::List(items, _), Some((key, rest))) => {
            key.parse().ok().and_then(|index: usize| items.get(index)).map_or(Missing, |item| nearest(item, rest))
        }
        (Read(_, super::Sure), Some(_)) => tree.get(&keys(path)),
        (Tree::Scalar(_), Some(_)) => Missing,
        _ => tree.clone(),
    }
}
