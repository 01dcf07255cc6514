//! What follows from a blueprint alone: its graphs, what it reads and which strings it has.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, OnceLock},
};

use serde_json::{Map, Value};

use crate::{
    expr::{self, Reference, data::Gap},
    graph::{self, Graph, Node, Section, Source},
    json,
    model::{Blueprint, COMPOSE},
    suggest,
};

pub struct Outlines<'a> {
    blueprint: &'a Blueprint,
    by_name: BTreeMap<&'a str, Arc<Outline<'a>>>,
    strings: OnceLock<HashSet<String>>,
}

/// One Composition. The lists go by node.
pub struct Outline<'a> {
    pub graph: Graph<'a>,
    pub cycles: Vec<Vec<usize>>,
    pub reads: Vec<Vec<Vec<String>>>,
    /// Its own expressions read `bindings`, perhaps through other values.
    pub reads_bindings: Vec<bool>,
    /// It is a `compose` with something inside that reads `bindings`.
    pub composes_bindings: Vec<bool>,
}

impl<'a> Outlines<'a> {
    pub fn new(blueprint: &'a Blueprint) -> Self {
        let graphs: BTreeMap<_, _> =
            blueprint.compositions.iter().map(|(name, composition)| (name.as_str(), Graph::new(composition))).collect();
        let of_bindings: Vec<_> =
            graphs.values().flat_map(|graph| &graph.nodes).flat_map(bindings_references).cloned().collect();
        let readers = bindings_readers(&graphs);
        let outline = |(name, graph): (&'a str, Graph<'a>)| {
            let composes_bindings: Vec<_> = graph.nodes.iter().map(|node| composes_any(node, &readers)).collect();
            let reads_bindings = reads_bindings(&graph, &composes_bindings);
            let reads = reads(&graph, &of_bindings);
            (name, Arc::new(Outline { cycles: graph.cycles(), graph, reads, reads_bindings, composes_bindings }))
        };
        Self { blueprint, by_name: graphs.into_iter().map(outline).collect(), strings: OnceLock::new() }
    }

    pub fn get(&self, name: &str) -> Result<Arc<Outline<'a>>, Gap> {
        let missing = || format!("there is no Composition `{name}`{}", suggest::hint(name, self.by_name.keys())).into();
        self.by_name.get(name).cloned().ok_or_else(missing)
    }

    /// Whether the catalog's author wrote exactly this.
    pub fn has_string(&self, text: &str) -> bool {
        let collect = || {
            let mut strings = HashSet::new();
            for node in self.by_name.values().flat_map(|outline| &outline.graph.nodes) {
                let mut add =
                    |template| json::each_scalar(template, true, &mut |text| strings.extend(expr::literal(text)));
                match node.source {
                    Source::Value(template) => add(template),
                    Source::Resource(resource) => graph::templates(resource).for_each(add),
                }
            }
            for (key, value) in self.blueprint.plan.iter().chain(&self.blueprint.env) {
                strings.insert(key.clone());
                json::each_scalar(value, true, &mut |text| _ = strings.insert(text.to_owned()));
            }
            strings
        };
        self.strings.get_or_init(collect).contains(text)
    }
}

impl Outline<'_> {
    pub fn needed_by_binding(&self) -> BTreeSet<usize> {
        let nodes = &self.graph.nodes;
        let mut next: Vec<_> = (0..nodes.len()).filter(|&node| nodes[node].section.in_binding()).collect();
        let mut needed = BTreeSet::new();
        while let Some(node) = next.pop() {
            next.extend(nodes[node].needs.iter().filter(|&&other| needed.insert(other)));
        }
        needed
    }

    fn binding_needs_bindings(&self) -> bool {
        let own = (0..self.graph.nodes.len()).filter(|&node| self.graph.nodes[node].section.in_binding());
        own.chain(self.needed_by_binding()).any(|node| self.reads_bindings[node] || self.composes_bindings[node])
    }
}

fn bindings_references<'n>(node: &'n Node) -> impl Iterator<Item = &'n Reference> {
    node.references.iter().filter(|reference| reference.path[0] == "bindings")
}

fn is_compose(node: &Node) -> bool {
    matches!(node.source, Source::Resource(resource) if resource.kind == COMPOSE)
}

/// A computed name may be any of them.
fn composes_any(node: &Node, names: &BTreeSet<&str>) -> bool {
    let Source::Resource(resource) = node.source else { return false };
    let name = resource.spec["composition"].as_str().filter(|_| is_compose(node));
    name.is_some_and(|name| names.contains(name) || (expr::is_template(name) && !names.is_empty()))
}

/// The Compositions that read `bindings`, themselves or through `compose`.
fn bindings_readers<'a>(graphs: &BTreeMap<&'a str, Graph>) -> BTreeSet<&'a str> {
    let mut readers = BTreeSet::new();
    loop {
        let reads = |node: &Node| bindings_references(node).next().is_some() || composes_any(node, &readers);
        let found: BTreeSet<_> =
            graphs.iter().filter(|(_, graph)| graph.nodes.iter().any(reads)).map(|(name, _)| *name).collect();
        if found.len() == readers.len() {
            return readers;
        }
        readers = found;
    }
}

fn reads_bindings(graph: &Graph, composes_bindings: &[bool]) -> Vec<bool> {
    let mut reads: Vec<_> = graph.nodes.iter().map(|node| bindings_references(node).next().is_some()).collect();
    let mut next: Vec<_> = (0..reads.len()).filter(|&node| reads[node] || composes_bindings[node]).collect();
    while let Some(node) = next.pop() {
        let node = &graph.nodes[node];
        if is_compose(node) || matches!(node.source, Source::Value(_)) {
            next.extend(node.needed_by.iter().filter(|&&reader| !std::mem::replace(&mut reads[reader], true)));
        }
    }
    reads
}

fn reads(graph: &Graph, of_bindings: &[Reference]) -> Vec<Vec<Vec<String>>> {
    let mut reads = vec![BTreeSet::new(); graph.nodes.len()];
    let mut add = |node: usize, path: &[String], reference: &Reference| {
        // Asking whether a resource is there reads nothing of it.
        if !(reference.shallow && path.is_empty()) {
            reads[node].insert(path.iter().take_while(|key| *key != "*").cloned().collect::<Vec<_>>());
        }
    };
    let references = graph.nodes.iter().flat_map(|node| &node.references);
    let direct = references.map(|reference| (reference, graph.targets(&reference.path)));
    let listed = of_bindings.iter().filter_map(|reference| match reference.path.get(2).map(String::as_str) {
        None | Some("resources" | "*") => {
            Some((reference, graph.named(Section::BindingResources, reference.path.get(3..).unwrap_or_default())))
        }
        Some(_) => None,
    });
    for (reference, (nodes, path)) in direct.chain(listed) {
        for node in nodes {
            if let Source::Resource(resource) = graph.nodes[node].source {
                add(node, path.get(usize::from(resource.for_each.is_some())..).unwrap_or_default(), reference);
            }
        }
    }
    for (node, details) in graph.nodes.iter().enumerate() {
        let own = details.references.iter().filter(|reference| reference.path[0] == "self");
        own.for_each(|reference| add(node, &reference.path[1..], reference));
    }
    let outermost = |paths: BTreeSet<Vec<String>>| {
        let mut paths = Vec::from_iter(paths);
        paths.dedup_by(|path, earlier| path.starts_with(earlier));
        paths
    };
    reads.into_iter().map(outermost).collect()
}

/// Just what is read. Lists are kept whole. In the maps of `Kind::listed`, the other keys stay, with null.
pub fn project(readable: &Value, reads: &[Vec<String>], listed: &[(&str, usize)]) -> Value {
    fn keep(value: &Value, paths: &[&[String]], depth: usize, listed: &[(&str, usize)]) -> Value {
        let Some(map) = value.as_object().filter(|_| paths.iter().all(|path| !path.is_empty())) else {
            return value.clone();
        };
        let mut below = BTreeMap::<_, Vec<_>>::new();
        paths.iter().for_each(|path| below.entry(&path[0]).or_default().push(&path[1..]));
        let depth_at = |key: &str| listed.iter().find(|it| it.0 == key).map_or(depth.saturating_sub(1), |it| it.1);
        let kept = below
            .into_iter()
            .filter_map(|(key, paths)| Some((key.clone(), keep(map.get(key)?, &paths, depth_at(key), &[]))));
        let unread = map.keys().take_while(|_| depth > 0).map(|key| (key.clone(), Value::Null));
        unread.chain(kept).collect::<Map<_, _>>().into()
    }
    keep(readable, &reads.iter().map(Vec::as_slice).collect::<Vec<_>>(), 0, listed)
}

/// Which of the inputs that can change by themselves a blueprint reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uses {
    pub bindings: bool,
    /// One binding cannot be evaluated without the list of all.
    pub binding_needs_bindings: bool,
    /// `instance.context`.
    pub context: bool,
    /// `instance.deleted`, by that name.
    pub deleted: bool,
    /// `instance.name` or `instance.owner`.
    pub holder: bool,
    /// The names in its Service's `uses`.
    pub instances: Vec<String>,
    /// `None`: any of them.
    pub secrets: Option<BTreeSet<String>>,
}

pub fn uses(blueprint: &Blueprint) -> Uses {
    let instances = blueprint.compositions.values().flat_map(|it| it.uses.keys().cloned()).collect();
    let mut uses = Uses {
        instances,
        bindings: false,
        binding_needs_bindings: Outlines::new(blueprint)
            .get(&blueprint.root)
            .is_ok_and(|root| root.binding_needs_bindings()),
        context: false,
        deleted: false,
        holder: false,
        secrets: Some(BTreeSet::new()),
    };
    let nodes = blueprint.compositions.values().flat_map(|composition| Graph::new(composition).nodes);
    for Reference { path, .. } in nodes.flat_map(|node| node.references) {
        match (path[0].as_str(), path.get(1).map_or("*", String::as_str)) {
            ("bindings", _) => uses.bindings = true,
            ("instance", "*") => (uses.context, uses.holder) = (true, true),
            ("instance", "context") => uses.context = true,
            ("instance", "name" | "owner") => uses.holder = true,
            ("instance", "deleted") => uses.deleted = true,
            ("secrets", "*") => uses.secrets = None,
            ("secrets", name) => uses.secrets.iter_mut().for_each(|names| _ = names.insert(name.to_owned())),
            _ => {}
        }
    }
    uses
}
