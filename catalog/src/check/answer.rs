//! A bind's answer, as far as the plan and the Environment settle it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sutler_compositions::walk::{self, Inputs, Walk};

use super::{Offer, World};
use crate::{Example, Flaw, answer_flaws, read::report::Report};

pub(super) fn check(world: World, offers: &[&Offer], report: &mut Report) {
    let mut told = BTreeSet::new();
    for offer in offers {
        for flaw in [false, true].into_iter().flat_map(|has_route| flaws(world, offer, has_route)) {
            let (node, message) = (offer.root.node.at(["binding"]).at(flaw.path()), flaw.to_string());
            if !node.is_broken() && told.insert((offer.root.name, flaw)) {
                let (service, plan) = (&offer.revision.service, &offer.revision.plan);
                let hint = format!("Cloud Foundry would fail every bind to `{service}` with the plan `{plan}`");
                report.fault(node.key_spot, message, hint);
            }
        }
    }
}

fn flaws(world: World, offer: &Offer, has_route: bool) -> Vec<Flaw> {
    let (revision, kinds) = (&offer.revision, world.context.kinds);
    let Some(template) = revision.binding() else { return Vec::new() };
    // Of what differs between orders and binds, only the slugs and a route have a known form.
    let inputs = Inputs {
        instance: json!({"service": revision.service, "plan": revision.plan, "slug": Example::First.slug()}),
        params: json!({}),
        secrets: json!({}),
        parent: if revision.parent.is_some() { json!({}) } else { Value::Null },
        predicted: vec!["instance", "params", "secrets", "parent", "bindings", "binding"],
        ..Inputs::default()
    };
    let mut instance = Walk::instance(&revision.blueprint, kinds, inputs);
    walk::predict(&mut instance, kinds, Example::First.slug());
    let mut known = json!({"slug": Example::First.binding_slug()});
    if has_route {
        known["route"] = Example::First.binding(Value::Null)["route"].take();
    }
    let mut binding = instance.binding(known, &Default::default());
    walk::predict(&mut binding, kinds, Example::First.binding_slug());
    let outcome = binding.outcome();
    answer_flaws(template, &outcome.outputs, &outcome.later)
}
