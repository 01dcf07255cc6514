//! Keeps text that tenants choose freely out of the fields that pick a kind, namespace, chart, module, cluster or
//! program.

use serde_json::Value;
use sutler_compositions::expr;

use super::{Frame, World};
use crate::{
    Schema,
    flow::{Origin, Place, Search, step},
    limits::DEPTH,
    load::actions::steps,
    read::{node::Node, report::Report},
    schema::{segments, shape::Shape},
};

pub(super) fn check<'a>(world: World<'a>, frame: &Frame<'a>, report: &mut Report) {
    let revisions: Vec<_> = world.offers.iter().map(|offer| &*offer.revision).collect();
    let Some(outer) = place_of(frame) else { return };
    for member in frame.loaded.members(frame.has_binding()) {
        let Some(place) = outer.resource(member.in_binding, member.name) else { continue };
        let kind = &member.resource.kind;
        let choosers = world.context.kinds.get(kind).into_iter().flat_map(|kind| kind.choosers);
        let fields = choosers.map(|pointer| [vec![kind.clone()], segments(pointer)].concat());
        for field in fields.chain([vec!["cluster".to_owned()]]) {
            let mut found = member.node.matches(&field);
            // A computed key could be the field's.
            found.extend(has_computed_key(member.node, &field).then_some((Vec::new(), member.node)));
            for (path, node) in found {
                let mut search = Search::new(world.context.kinds, &revisions);
                search.template(&place, &node.to_value(), &field[path.len()..]);
                if let Some((source, hint)) = search.find_map(|origin| free_text(world, origin, None)) {
                    let name = [&path, &field[path.len()..]].concat().join(".");
                    let message = format!("a tenant could choose `{name}` through `{source}`, which is free text");
                    let spot = if path.is_empty() { node.key_spot } else { node.spot };
                    report.fault(spot, message, hint);
                    break;
                }
            }
        }
    }
    if frame.caller.is_none() {
        let node = frame.loaded.node;
        let actions = node.get("actions").map(|actions| actions.children()).unwrap_or_default();
        let steps = actions.iter().flat_map(|(name, action)| steps(action).into_iter().map(move |it| (Some(name), it)));
        for (action, step) in steps.chain(node.get("backup").map(|backup| (None, backup))) {
            let schema = action.and_then(|name| frame.loaded.action_schemas.get(name));
            // Of the environment, only the names choose anything.
            let mut fields = step.children();
            fields.retain(|(name, node)| {
                name != "env" || !node.to_value().is_object() || has_computed_key(node, &["*".into()])
            });
            for (name, node) in fields {
                let mut search = Search::new(world.context.kinds, &revisions);
                search.template(&outer, &node.to_value(), &[]);
                if let Some((source, _)) = search.find_map(|origin| free_text(world, origin, schema)) {
                    let message = format!("a tenant could choose `{name}` through `{source}`, which is free text");
                    report.fault(node.spot, message, "pass it as the value of a variable in `env`");
                }
            }
        }
    }
}

fn has_computed_key(node: &Node, field: &[String]) -> bool {
    let above = (0..field.len()).flat_map(|length| node.matches(&field[..length]));
    above.flat_map(|(_, node)| node.children()).any(|(key, _)| expr::is_template(&key))
}

fn place_of<'a>(frame: &Frame<'a>) -> Option<Place<'a>> {
    match &frame.caller {
        Some((caller, member)) => place_of(caller)?.resource(member.in_binding, member.name)?.inside(),
        None => Place::root(&frame.offer.revision),
    }
}

/// If a tenant chooses this text freely: its name, and how to do without it.
fn free_text(world: World, origin: Origin, of_action: Option<&Schema>) -> Option<(String, &'static str)> {
    const USE_SLUG: &str = "make names from `instance.slug` or `binding.slug`";
    const USE_ENUM: &str = "give the parameter an `enum`, or take the value from the plan";
    let Origin::Input { revision, path } = origin else { return None };
    let offer = world.offers.iter().find(|offer| std::ptr::eq(&*offer.revision, revision))?;
    let (root, rest) = path.split_first()?;
    let hint = match (root.as_str(), step(rest)) {
        ("instance", ("owner", [key, ..])) if key == "platform" => None,
        ("instance", ("*" | "id" | "name" | "owner" | "context", _)) => Some(USE_SLUG),
        ("params", _) => is_free(offer.schema.as_ref()?, rest).then_some(USE_ENUM),
        ("action", (_, below)) => is_free(of_action?, below).then_some(USE_ENUM),
        ("uses", _) => Some(USE_SLUG),
        ("parent", (key, _)) if key != "outputs" => Some(USE_SLUG),
        ("binding" | "bindings", (_, below)) => match step(if root == "binding" { rest } else { below }) {
            ("slug", _) => None,
            ("params", below) => is_free(offer.root.binding_schema.as_ref()?, below).then_some(USE_ENUM),
            _ => Some(USE_SLUG),
        },
        _ => None,
    };
    hint.map(|hint| (path.join("."), hint))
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
