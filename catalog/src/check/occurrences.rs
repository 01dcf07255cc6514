//! Finds what expressions read, and where each stands.

use sutler_compositions::expr::{self, Reference};

use crate::{
    answer::ANSWER,
    read::{
        node::{Body, Node, Spot},
        report::Report,
    },
};

/// One reference in one string.
#[derive(Clone)]
pub(crate) struct Occurrence<'a> {
    /// It is also guarded if its resource has a `when`.
    pub reference: Reference,
    pub scope: Scope<'a>,
    node: &'a Node,
    /// It is in the key that holds the node.
    in_key: bool,
}

/// What may be read at a place, beyond what may be read everywhere.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'a> {
    pub in_binding: bool,
    /// In an action or in `backup`.
    pub is_on_demand: bool,
    /// The action that it belongs to.
    pub action: Option<&'a str>,
    pub has_item: bool,
    pub has_self: bool,
    /// The spot of the resource that it belongs to.
    pub resource: Option<Spot>,
    conditional: bool,
}

impl Occurrence<'_> {
    /// The key that it reads below that root, or `*` for any.
    pub fn first_key_of(&self, root: &str) -> Option<&str> {
        let (first, rest) = self.reference.path.split_first()?;
        (first == root).then(|| rest.first().map_or("*", String::as_str))
    }

    /// The path up to and including that index, as people write it.
    pub fn name(&self, index: usize) -> String {
        let path = &self.reference.path;
        path[..path.len().min(index + 1)].join(".")
    }

    /// Where its string starts.
    pub fn origin(&self) -> Spot {
        if self.in_key { self.node.key_spot } else { self.node.spot }
    }

    pub fn spot(&self, report: &Report) -> Spot {
        let written: Vec<_> = self.reference.path.iter().map(String::as_str).take_while(|key| *key != "*").collect();
        if self.in_key { self.node.key_spot } else { report.find(self.node, &written.join(".")) }
    }
}

pub(crate) fn of_composition<'a>(spec: &'a Node, report: &mut Report) -> Vec<Occurrence<'a>> {
    let mut finder = Finder { occurrences: Vec::new(), report };
    for (_, value) in ["let", "outputs"].into_iter().filter_map(|section| spec.get(section)).flat_map(Node::children) {
        finder.template(value, Scope::default());
    }
    finder.resources(spec, Scope::default());
    if let Some(binding) = spec.get("binding") {
        let scope = Scope { in_binding: true, ..Scope::default() };
        finder.resources(binding, scope);
        ANSWER.iter().filter_map(|(field, ..)| binding.get(field)).for_each(|node| finder.template(node, scope));
    }
    let on_demand = Scope { is_on_demand: true, ..Scope::default() };
    spec.get("backup").into_iter().for_each(|backup| finder.template(backup, on_demand));
    let version = spec.get("upgrade").and_then(|upgrade| upgrade.get("dataVersion"));
    version.into_iter().for_each(|version| finder.template(version, on_demand));
    if let Some(Body::Map(actions)) = spec.get("actions").map(|actions| &actions.body) {
        for (name, run) in actions.iter().filter_map(|(name, action)| Some((name, action.get("run")?))) {
            finder.template(run, Scope { action: Some(name), ..on_demand });
        }
    }
    finder.occurrences
}

pub(crate) fn of_dashboard<'a>(service: &'a Node, report: &mut Report) -> Vec<Occurrence<'a>> {
    let mut finder = Finder { occurrences: Vec::new(), report };
    service.get("dashboardUrl").into_iter().for_each(|node| finder.template(node, Scope::default()));
    finder.occurrences
}

struct Finder<'a, 'b> {
    occurrences: Vec<Occurrence<'a>>,
    report: &'b mut Report,
}

impl<'a> Finder<'a, '_> {
    fn resources(&mut self, section: &'a Node, scope: Scope<'a>) {
        for (_, resource) in section.get("resources").into_iter().flat_map(Node::children) {
            let has = |option| resource.get(option).is_some();
            let scope = Scope {
                has_item: has("forEach"),
                conditional: has("when"),
                resource: Some(resource.key_spot),
                ..scope
            };
            for (key, node) in resource.children() {
                match key.as_str() {
                    "after" | "movedFrom" | "ignoreChanges" => {}
                    "readyWhen" => self.template(node, Scope { has_self: true, ..scope }),
                    "forEach" => {
                        for (key, node) in node.children() {
                            self.template(node, Scope { has_item: key == "key", ..scope });
                        }
                    }
                    _ => self.template(node, scope),
                }
            }
        }
    }

    fn template(&mut self, node: &'a Node, scope: Scope<'a>) {
        match &node.body {
            Body::Map(map) => map.iter().for_each(|(key, node)| {
                self.text(key, node, true, scope);
                self.template(node, scope);
            }),
            Body::List(items) => items.iter().for_each(|node| self.template(node, scope)),
            _ => self.text(node.text().unwrap_or_default(), node, false, scope),
        }
    }

    fn text(&mut self, text: &str, node: &'a Node, in_key: bool, scope: Scope<'a>) {
        match expr::references(text) {
            Ok(references) => self.occurrences.extend(references.into_iter().map(|reference| {
                let reference = Reference { guarded: reference.guarded || scope.conditional, ..reference };
                Occurrence { reference, scope, node, in_key }
            })),
            Err(error) => {
                let (message, hint) = error.rsplit_once("; ").unwrap_or((&error, "write `\\{{` for a literal `{{`"));
                let spot = if in_key { node.key_spot } else { self.report.find(node, culprit(text)) };
                self.report.fault(spot, format!("this expression is not valid: {message}"), hint);
            }
        }
    }
}

/// The first expression of a faulty string that is faulty on its own too, so that a long text is marked at the right
/// line. The parts of blocks cannot be judged alone.
fn culprit(text: &str) -> &str {
    let pieces = text.split_inclusive("}}").filter(|piece| !piece.contains("\\{{"));
    let expressions = pieces.filter_map(|piece| Some(&piece[piece.rfind("{{")?..]));
    let is_of_block = |it: &str| ["#", "/", "else"].iter().any(|mark| it[2..].trim_start().starts_with(mark));
    expressions.filter(|it| !is_of_block(it)).find(|it| expr::references(it).is_err()).unwrap_or("{{")
}
