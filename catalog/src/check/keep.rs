//! `onDelete: keep` is an empty promise inside a namespace that is deleted.

use sutler_compositions::walk::{self, KeepConflict, Walk};

use super::{Offer, World};
use crate::{
    Example,
    load::composition::{Loaded, Member},
    read::report::Report,
};

pub(super) fn check(world: World, offer: &Offer, report: &mut Report) {
    let mut compositions = offer.revision.blueprint.compositions.keys().map(|name| &world.compositions[name.as_str()]);
    if !compositions.any(|loaded| loaded.members(true).any(|member| member.resource.policy.keep)) {
        return;
    }
    // Without conditions, the walk also shows the resources that only some orders make.
    let mut blueprint = offer.revision.blueprint.clone();
    for composition in blueprint.compositions.values_mut() {
        let of_binding = composition.binding.iter_mut().flat_map(|binding| binding.resources.values_mut());
        composition.resources.values_mut().chain(of_binding).for_each(|resource| resource.when = None);
    }
    let kinds = world.context.kinds;
    let mut inputs = Example::First
        .inputs(&offer.revision, offer.schema.as_ref().map(|schema| schema.defaults()).unwrap_or_default());
    inputs.predicted.extend(["params", "plan", "env", "binding"]);
    let mut instance = Walk::instance(&blueprint, kinds, inputs);
    walk::predict(&mut instance, kinds, Example::First.slug());
    let mut binding = instance.binding(Example::First.binding(serde_json::json!({})), &Default::default());
    walk::predict(&mut binding, kinds, Example::First.binding_slug());
    // The walk has the rule. Its other errors may come from the dropped conditions or the made-up order.
    for (in_binding, walk) in [(false, instance), (true, binding)] {
        for conflict in walk.outcome().keep_conflicts {
            if let Some(member) = member_at(world, offer.root, in_binding, &conflict.at) {
                report.fault(member.node.at(["onDelete"]).key_spot, conflict.to_string(), KeepConflict::HINT);
            }
        }
    }
}

/// The resource as it is written, for an address such as `names[key]/bucket`.
fn member_at<'a>(world: World<'a>, loaded: &'a Loaded<'a>, in_binding: bool, address: &str) -> Option<Member<'a>> {
    let (name, rest) = address.split_at(address.find(['[', '/']).unwrap_or(address.len()));
    let member = loaded.member(in_binding, name)?;
    let Some(composed) = member.composed() else { return Some(member) };
    let (_, inner) = rest.split_once(if rest.starts_with('[') { "]/" } else { "/" })?;
    member_at(world, world.compositions.get(composed)?, false, inner)
}
