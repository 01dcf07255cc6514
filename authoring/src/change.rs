//! Why an update would be refused, as far as two renderings show it. The engine's gate also sees the live instance.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Order, Plan, Schema, Update};
use sutler_kube_provider::offline::objections;

use crate::{
    Inspector,
    inspect::{Depth, Inspected, Inspection},
};

impl Inspector {
    /// The outer error says that it cannot be told. The inner one is the refusal.
    pub(crate) fn try_update(&self, catalog: &Catalog, order: Order, update: &Update) -> Result<Result<()>> {
        let from = catalog.plan(order.service, order.plan)?;
        let to = catalog.plan(order.service, update.plan.as_deref().unwrap_or(order.plan))?;
        let mut params = Value::from(order.params.clone());
        json_patch::merge(&mut params, &update.parameters.clone().into());
        let params = params.as_object().cloned().unwrap_or_default();
        let before = self.inspect(catalog, order, Depth::Charts);
        let after = self.inspect(catalog, Order { plan: &to.id, params: &params, ..order }, Depth::Charts);
        let unchecked = match after.judge() {
            Ok(unchecked) => [before.judge()?, unchecked].concat(),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let outcome = allowed(from, to, [order.params, &params]).and_then(|()| harmless(to, &before, &after));
        ensure!(outcome.is_err() || unchecked.is_empty(), "the update cannot be judged: {}", unchecked.join("; "));
        Ok(outcome)
    }
}

fn allowed(from: &Plan, to: &Plan, [before, after]: [&Map<String, Value>; 2]) -> Result<()> {
    ensure!(from.id == to.id || from.updates_to.contains(&to.id), "plan {} cannot change to {}", from.name, to.name);
    let [old, new] = [from, to].map(|plan| Schema::new(&plan.revision.parameters).map_err(anyhow::Error::msg));
    let (old, new) = (old?, new?);
    let filled = |schema: &Schema, params| schema.with_defaults(params).as_object().cloned().unwrap_or_default();
    match old.check_change(&filled(&old, before), &filled(&new, after)) {
        Err(violations) => bail!(violations.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        Ok(()) => Ok(()),
    }
}

fn harmless(to: &Plan, before: &Inspection, after: &Inspection) -> Result<()> {
    let mut harms = Vec::new();
    let is_protected = |it: &&Inspected| !it.desired.policy.disposable && !it.desired.policy.observe;
    for old in before.resources.iter().filter(is_protected) {
        let is_it = |new: &&Inspected| {
            let mut addresses = new.desired.moved_from.iter().chain([&new.desired.address]);
            new.in_binding == old.in_binding && addresses.any(|address| *address == old.desired.address)
        };
        let found = match after.resources.iter().find(is_it) {
            None => vec!["it would be deleted".into()],
            Some(new) if is_replaced(old, new) => vec!["it would be replaced".into()],
            Some(new) if new.desired.policy.disposable || (old.desired.policy.keep && !new.desired.policy.keep) => {
                vec!["it would lose its protection".into()]
            }
            Some(new) => objections(&old.objects, &new.objects),
        };
        harms.extend(found.into_iter().map(|harm| format!("{}: {harm}", old.address())));
    }
    let credentials = |it: &Inspection| Some(it.rendered.as_ref().ok()?.binding.as_ref()?.credential_digests.clone());
    let (old, new) = (credentials(before).unwrap_or_default(), credentials(after).unwrap_or_default());
    let may_change = to.revision.binding().map_or(&[][..], |binding| &binding.may_change);
    let changed = old.iter().filter(|(key, digest)| new.get(*key) != Some(digest) && !may_change.contains(key));
    harms.extend(changed.map(|(key, _)| format!("credentials: `{key}` would change")));
    ensure!(harms.is_empty(), "the update is destructive:\n  {}", harms.join("\n  "));
    Ok(())
}

fn is_replaced(old: &Inspected, new: &Inspected) -> bool {
    // What is moved keeps its name.
    let is_comparable = old.desired.address == new.desired.address && old.identity.is_some() && new.identity.is_some();
    old.desired.kind != new.desired.kind || (is_comparable && old.identity != new.identity)
}
