//! Data flow: searches backwards from a template for the inputs and resources whose text can reach it.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Range},
    ops::Bound,
    rc::Rc,
};

use serde_json::Value;
use sutler_compositions::{
    expr,
    kind::Kinds,
    model::{COMPOSE, Composition, Resource},
};

use crate::{
    Revision,
    limits::{COMPOSE_DEPTH, DEPTH},
};

/// Only a cycle, which has its own fault, could make a search longer.
const STEPS: usize = 20_000;

/// Where an expression stands: in one use of a Composition, and perhaps in one of its resources.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    pub revision: &'a Revision,
    composition: &'a Composition,
    /// The `compose` that uses the Composition.
    caller: Option<Rc<Place<'a>>>,
    /// Whether it is the binding's, its name, and itself.
    resource: Option<(bool, &'a str, &'a Resource)>,
}

impl<'a> Place<'a> {
    pub fn root(revision: &'a Revision) -> Option<Self> {
        let composition = revision.blueprint.compositions.get(&revision.blueprint.root)?;
        Some(Self { revision, composition, caller: None, resource: None })
    }

    /// In one of this Composition's resources.
    pub fn resource(&self, in_binding: bool, name: &str) -> Option<Self> {
        let (name, resource) = self.resources(in_binding)?.get_key_value(name)?;
        Some(Self { resource: Some((in_binding, name, resource)), ..self.clone() })
    }

    /// In the Composition that this `compose` uses, unless that would be a recursion or too deep.
    pub fn inside(&self) -> Option<Self> {
        let (.., resource) = self.resource.filter(|(.., resource)| resource.kind == COMPOSE)?;
        let composition = self.revision.blueprint.compositions.get(resource.spec["composition"].as_str()?)?;
        let recurs = self.chain().any(|place| std::ptr::eq(place.composition, composition));
        let caller = (!recurs && self.chain().count() <= COMPOSE_DEPTH).then(|| Rc::new(self.clone()))?;
        Some(Self { revision: self.revision, composition, caller: Some(caller), resource: None })
    }

    /// Whether each binding has its own, directly or through `compose`.
    pub fn is_in_binding(&self) -> bool {
        self.chain().any(|place| matches!(place.resource, Some((true, ..))))
    }

    fn resources(&self, in_binding: bool) -> Option<&'a BTreeMap<String, Resource>> {
        Some(if in_binding { &self.composition.binding.as_ref()?.resources } else { &self.composition.resources })
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |place| place.caller.as_deref())
    }
}

/// Where text comes from.
pub(crate) enum Origin<'a> {
    /// Such as `params.size` or `instance.id`, as that plan reads it.
    Input { revision: &'a Revision, path: Vec<String> },
    /// A path into a resource's readable values.
    Resource { place: Place<'a>, resource: &'a Resource, path: Vec<String> },
}

/// The plan, the resources that lead to a place, and the path that is read there.
type Key<'a> = (&'a str, Vec<(bool, &'a str)>, Vec<String>);

pub(crate) struct Search<'a> {
    kinds: &'a Kinds,
    /// The plans among which parents are found. The outputs of any other parent are an input.
    revisions: &'a [&'a Revision],
    pending: Vec<(Place<'a>, Vec<String>)>,
    seen: HashSet<Key<'a>>,
    found: Vec<Origin<'a>>,
    steps: usize,
}

impl<'a> Iterator for Search<'a> {
    type Item = Origin<'a>;

    fn next(&mut self) -> Option<Origin<'a>> {
        while self.found.is_empty() && self.steps < STEPS {
            let (place, path) = self.pending.pop()?;
            self.steps += 1;
            self.follow(&place, &path);
        }
        self.found.pop()
    }
}

impl<'a> Search<'a> {
    pub fn new(kinds: &'a Kinds, revisions: &'a [&'a Revision]) -> Self {
        Self { kinds, revisions, pending: Vec::new(), seen: HashSet::new(), found: Vec::new(), steps: 0 }
    }

    /// Queues what can reach the part of the template at `rest`.
    pub fn template(&mut self, place: &Place<'a>, template: &Value, rest: &[String]) {
        let (first_key, below) = rest.split_first().map_or(("*", rest), |(first, below)| (first, below));
        match template {
            Value::Object(map) => {
                for (key, value) in map {
                    self.text(place, key, &[]);
                    if first_key == "*" || first_key == key || expr::is_template(key) {
                        self.template(place, value, below);
                    }
                }
            }
            Value::Array(items) => {
                let picked =
                    items.iter().enumerate().filter(|(index, _)| first_key == "*" || first_key == index.to_string());
                picked.for_each(|(_, item)| self.template(place, item, below));
            }
            Value::String(text) => self.text(place, text, rest),
            _ => {}
        }
    }

    fn text(&mut self, place: &Place<'a>, text: &str, rest: &[String]) {
        let rest = if keeps_shape(text) { rest } else { &[] };
        for reference in expr::references(text).into_iter().flatten().filter(|reference| reference.flows) {
            let mut path = [&reference.path, rest].concat();
            path.truncate(DEPTH);
            // Only `item` differs between the resources of one Composition.
            let resources = place.chain().skip(usize::from(step(&path).0 != "item")).filter_map(|it| it.resource);
            let chain = resources.map(|(in_binding, name, _)| (in_binding, name)).collect();
            if self.seen.insert((&place.revision.plan_id, chain, path.clone())) {
                self.pending.push((place.clone(), path));
            }
        }
    }

    /// Goes one step back.
    fn follow(&mut self, place: &Place<'a>, path: &[String]) -> Option<()> {
        let (root, rest) = path.split_first()?;
        let here = Place { resource: None, ..place.clone() };
        let input = Origin::Input { revision: place.revision, path: path.to_vec() };
        match (root.as_str(), step(rest)) {
            ("params", _) => match &place.caller {
                Some(caller) => self.template(caller, &caller.resource?.2.spec["params"], rest),
                None => self.found.push(input),
            },
            ("let" | "outputs", (name, below)) => {
                let values = if root == "let" { &place.composition.lets } else { &place.composition.outputs };
                pick(values, name).for_each(|(_, value)| self.template(&here, value, below));
            }
            ("item", _) => {
                let items = &place.resource?.2.for_each.as_ref()?.items;
                let each = |inside: &[String]| [&["*".to_owned()], inside].concat();
                self.template(&here, items, &each(rest));
                // The item of a map holds its key and its value.
                match (step(rest), items) {
                    (("value", inside), Value::Object(_) | Value::String(_)) => {
                        self.template(&here, items, &each(inside))
                    }
                    (("key", _), Value::String(_)) => self.template(&here, items, &[]),
                    _ => {}
                }
            }
            ("resources", _) => self.resources(&here, false, rest),
            ("parent", (key, below)) => {
                let is_parent = |other: &&&Revision| place.revision.parent.as_ref() == Some(&other.service);
                let parents: Vec<_> =
                    self.revisions.iter().filter(is_parent).filter_map(|it| Place::root(it)).collect();
                if key != "outputs" || parents.is_empty() {
                    self.found.push(input);
                }
                if matches!(key, "outputs" | "*") {
                    parents.iter().for_each(|parent| self.text(parent, "{{outputs}}", below));
                }
            }
            ("binding" | "bindings", (_, below)) => match step(if root == "binding" { rest } else { below }) {
                ("resources", below) => self.resources(&Place::root(place.revision)?, true, below),
                _ => self.found.push(input),
            },
            _ => self.found.push(input),
        }
        Some(())
    }

    fn resources(&mut self, outer: &Place<'a>, in_binding: bool, path: &[String]) {
        let (name, below) = step(path);
        for (name, resource) in outer.resources(in_binding).into_iter().flat_map(|all| pick(all, name)) {
            let place = Place { resource: Some((in_binding, name, resource)), ..outer.clone() };
            let mut rest = below;
            if let Some(each) = &resource.for_each {
                if below.is_empty() {
                    self.template(&place, if each.key.is_null() { &each.items } else { &each.key }, &[]);
                }
                rest = step(rest).1;
            }
            if let Some(inside) = place.inside() {
                self.text(&inside, "{{outputs}}", step(rest).1);
            } else if let Some(kind) = self.kinds.get(&resource.kind) {
                // Given templates for a spec, a prediction shows which of them others can read back.
                self.template(&place, &(kind.predict)(&resource.spec, "name"), rest);
                self.found.push(Origin::Resource { place, resource, path: rest.to_vec() });
            }
        }
    }
}

/// The entry of that name, or all for `*`.
fn pick<'m, T>(map: &'m BTreeMap<String, T>, name: &str) -> Range<'m, String, T> {
    let bound = if name == "*" { Bound::Unbounded } else { Bound::Included(name) };
    map.range::<str, _>((bound, bound))
}

/// The first key and the rest. An empty path reads every key.
pub(crate) fn step(path: &[String]) -> (&str, &[String]) {
    path.split_first().map_or(("*", path), |(first, rest)| (first, rest))
}

/// Whether a key of the result can only come from the same key of what the expression reads.
fn keeps_shape(text: &str) -> bool {
    let inner = text.trim_matches(['{', '}', '~', ' ']);
    let selects = inner.split_once(' ').is_none_or(|(helper, _)| matches!(helper, "default" | "merge" | "ternary"));
    expr::keeps_type(text) && selects && !inner.contains('(')
}
