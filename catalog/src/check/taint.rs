//! Keeps text that tenants choose freely out of the fields that pick a kind, namespace, chart, module, cluster or
//! program. It searches backwards from each such field.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Range},
    ops::Bound,
    rc::Rc,
};

use serde_json::Value;
use sutler_compositions::expr;

use super::{Frame, World};
use crate::{
    Schema,
    limits::DEPTH,
    load::composition::Member,
    read::{node::Node, report::Report},
    schema::{segments, shape::Shape},
};

pub(super) fn check<'a>(world: World<'a>, frame: &Rc<Frame<'a>>, report: &mut Report) {
    for member in frame.loaded.members(frame.has_binding()) {
        let kind = &member.resource.kind;
        let choosers = world.context.kinds.get(kind).into_iter().flat_map(|kind| kind.choosers);
        let fields = choosers.map(|pointer| [vec![kind.clone()], segments(pointer)].concat());
        for field in fields.chain([vec!["cluster".to_owned()]]) {
            let mut found = member.node.matches(&field);
            // A computed key could be the field's.
            found.extend(has_computed_key(member.node, &field).then_some((Vec::new(), member.node)));
            for (path, node) in found {
                let mut search = Search { world, pending: Vec::new(), seen: HashSet::new() };
                search.template(
                    &Place { frame: frame.clone(), member: Some(member) },
                    &node.to_value(),
                    &field[path.len()..],
                );
                if let Some((source, hint)) = search.run() {
                    let name = [&path, &field[path.len()..]].concat().join(".");
                    let message = format!("a tenant could choose `{name}` through `{source}`, which is free text");
                    let spot = if path.is_empty() { node.key_spot } else { node.spot };
                    report.fault(spot, message, hint);
                    break;
                }
            }
        }
    }
}

fn has_computed_key(node: &Node, field: &[String]) -> bool {
    let above = (0..field.len()).flat_map(|length| node.matches(&field[..length]));
    above.flat_map(|(_, node)| node.children()).any(|(key, _)| expr::is_template(&key))
}

/// Where an expression stands.
#[derive(Clone)]
struct Place<'a> {
    frame: Rc<Frame<'a>>,
    member: Option<Member<'a>>,
}

/// The plan, the resources that lead to a place, and the path that is read there.
type Visit<'a> = (&'a str, Vec<(bool, &'a str)>, Vec<String>);

struct Search<'a> {
    world: World<'a>,
    pending: Vec<(Place<'a>, Vec<String>)>,
    seen: HashSet<Visit<'a>>,
}

/// Only a cycle, which has its own fault, could make a search longer.
const STEPS: usize = 20_000;

impl<'a> Search<'a> {
    /// A source of free text, and how to do without it.
    fn run(&mut self) -> Option<(String, &'static str)> {
        for _ in 0..STEPS {
            let (place, path) = self.pending.pop()?;
            if let Some(hint) = self.follow(&place, &path) {
                return Some((path.join("."), hint));
            }
        }
        None
    }

    /// Queues what can reach the part of the template at `rest`.
    fn template(&mut self, place: &Place<'a>, template: &Value, rest: &[String]) {
        let (wanted, below) = rest.split_first().map_or(("*", rest), |(first, below)| (first, below));
        match template {
            Value::Object(map) => {
                for (key, value) in map {
                    self.text(place, key, &[]);
                    if wanted == "*" || wanted == key || expr::is_template(key) {
                        self.template(place, value, below);
                    }
                }
            }
            Value::Array(items) => {
                let picked = items.iter().enumerate().filter(|(index, _)| wanted == "*" || wanted == index.to_string());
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
            let members = place.frame.callers().chain(place.member.iter().filter(|_| step(&path).0 == "item"));
            let chain = members.map(|member| (member.in_binding, member.name)).collect();
            if self.seen.insert((&place.frame.offer.revision.plan_id, chain, path.clone())) {
                self.pending.push((place.clone(), path));
            }
        }
    }

    /// Goes one step back. Gives a hint if the path is itself free text.
    fn follow(&mut self, place: &Place<'a>, path: &[String]) -> Option<&'static str> {
        const USE_SLUG: &str = "make names from `instance.slug` or `binding.slug`";
        const USE_ENUM: &str = "give the parameter an `enum`, or take the value from the plan";
        let frame = &place.frame;
        let (root, rest) = path.split_first()?;
        let here = Place { frame: frame.clone(), member: None };
        match (root.as_str(), step(rest)) {
            ("instance", ("owner", [key, ..])) if key == "platform" => {}
            ("instance", ("*" | "id" | "name" | "owner" | "context", _)) => return Some(USE_SLUG),
            ("params", _) => match &frame.caller {
                Some((caller, member)) => {
                    let caller = Place { frame: caller.clone(), member: Some(*member) };
                    self.template(&caller, &member.resource.spec["params"], rest);
                }
                None => return is_free(frame.offer.schema.as_ref()?, rest).then_some(USE_ENUM),
            },
            ("let" | "outputs", (name, below)) => {
                let values = if root == "let" { &frame.loaded.model.lets } else { &frame.loaded.model.outputs };
                pick(values, name).for_each(|(_, value)| self.template(&here, value, below));
            }
            ("item", _) => {
                let items = &place.member?.resource.for_each.as_ref()?.items;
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
            ("resources", _) => self.resources(frame, false, rest),
            ("parent", ("outputs", _)) => {
                for parent in self.world.parents(frame.offer) {
                    self.pending_outputs(Frame::root(parent), &rest[1..]);
                }
            }
            ("parent", _) => return Some(USE_SLUG),
            ("binding" | "bindings", (_, below)) => {
                let root_frame = Frame::root(frame.offer);
                match step(if root == "binding" { rest } else { below }) {
                    ("slug", _) => {}
                    ("resources", below) => self.resources(&root_frame, true, below),
                    ("params", below) => {
                        return is_free(root_frame.loaded.binding_schema.as_ref()?, below).then_some(USE_ENUM);
                    }
                    _ => return Some(USE_SLUG),
                }
            }
            _ => {}
        }
        None
    }

    fn pending_outputs(&mut self, frame: Rc<Frame<'a>>, rest: &[String]) {
        self.text(&Place { frame, member: None }, "{{outputs}}", rest);
    }

    fn resources(&mut self, frame: &Rc<Frame<'a>>, in_binding: bool, path: &[String]) {
        let (name, below) = step(path);
        for member in
            pick(frame.loaded.resources(in_binding), name).filter_map(|(name, _)| frame.loaded.member(in_binding, name))
        {
            let place = Place { frame: frame.clone(), member: Some(member) };
            let mut rest = below;
            if let Some(each) = &member.resource.for_each {
                if below.is_empty() {
                    self.template(&place, if each.key.is_null() { &each.items } else { &each.key }, &[]);
                }
                rest = step(rest).1;
            }
            if let Some(inner) = frame.enter(member, self.world) {
                self.pending_outputs(inner, step(rest).1);
            } else if let Some(kind) = self.world.context.kinds.get(&member.resource.kind) {
                // Given templates for a spec, a prediction shows which of them others can read back.
                self.template(&place, &(kind.predict)(&member.resource.spec, "name"), rest);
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
fn step(path: &[String]) -> (&str, &[String]) {
    path.split_first().map_or(("*", path), |(first, rest)| (first, rest))
}

/// Whether a key of the result can only come from the same key of what the expression reads.
fn keeps_shape(text: &str) -> bool {
    let inner = text.trim_matches(['{', '}', '~', ' ']);
    let selects = inner.split_once(' ').is_none_or(|(helper, _)| matches!(helper, "default" | "merge" | "ternary"));
    expr::keeps_type(text) && selects && !inner.contains('(')
}

fn is_free(schema: &Schema, path: &[String]) -> bool {
    holds_free_text(&schema.shape(), path, 0)
}

fn holds_free_text(shape: &Shape, path: &[String], depth: usize) -> bool {
    if shape.is_enumerated() {
        return false;
    }
    // What is this deep is recursive, and beyond what this check can vouch for.
    if depth > DEPTH / 8 || shape.is_blank() || shape.may_be("string") {
        return true;
    }
    let (key, rest) = step(path);
    let below = |inner: Shape| holds_free_text(&inner, rest, depth + 1);
    let in_items = || {
        let tuple = ["prefixItems", "items"].into_iter().flat_map(|keyword| shape.possible(keyword));
        (0..=tuple.filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0)).any(|index| below(shape.item(index)))
    };
    let in_properties = || {
        let names = shape.names();
        let closed = shape.certain("additionalProperties").any(|allowed| *allowed == false)
            && shape.possible("patternProperties").next().is_none();
        match key {
            "*" if !closed && (path.is_empty() || below(shape.property(key))) => true,
            "*" => names.into_iter().any(|name| below(shape.property(name))),
            _ => (names.contains(key) || !closed) && below(shape.property(key)),
        }
    };
    (shape.may_be("array") && in_items()) || (shape.may_be("object") && in_properties())
}
