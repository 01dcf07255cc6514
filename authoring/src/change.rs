//! Why an update would be refused, as far as two renderings show it. A broker also sees the live instance.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use sutler_catalog::{Catalog, Order, Rendered, Revision, Schema, Update};
use sutler_compositions::walk::Outcome;
use sutler_engine::{Baseline, Error, check_plan_change, check_revision_change, revision_objections};
use sutler_kube_provider::offline::objections;

use crate::{
    Inspector,
    inspect::{Depth, Inspection},
};

impl Inspector {
    /// `before` is of `order`. The outer error says that it cannot be told. The inner one is the refusal.
    /// An update that passes gives what only a broker can judge.
    pub(crate) fn try_update(
        &self,
        catalog: &Catalog,
        (order, before): (Order, &Inspection),
        update: &Update,
    ) -> Result<Result<Vec<String>>> {
        let from = catalog.plan(order.service, order.plan)?;
        let to = catalog.plan(order.service, update.plan.as_deref().unwrap_or(order.plan))?;
        let revisions = [&*from.revision, &*to.revision];
        let allowed: Vec<_> = from.updates_to.iter().filter_map(|id| catalog.plan(order.service, id).ok()).collect();
        let may_move = if from.id == to.id { Ok(()) } else { check_plan_change(&from.name, to, &allowed) };
        if let Err(refusal) = may_move.and_then(|()| check_revision_change(revisions[0], revisions[1])) {
            return Ok(Err(refusal.into()));
        }
        let baseline = |slug, in_binding| {
            Baseline::new(&self.kinds, (slug, in_binding), revisions, before.desired(in_binding))
                .map_err(|it| anyhow!(it))
        };
        let baselines = [baseline(order.example.slug(), false)?, baseline(order.example.binding_slug(), true)?];
        let mut params = Value::from(order.params.clone());
        json_patch::merge(&mut params, &update.parameters.clone().into());
        let params = &params.as_object().cloned().unwrap_or_default();
        let after = self.inspect_after(catalog, Order { plan: &to.id, params, ..order }, Depth::Charts, &baselines);
        let (old, mut unchecked) = before.judge()?;
        let new = match after.judge() {
            Ok((new, more)) => {
                unchecked.extend(more);
                new
            }
            Err(refusal) => return Ok(Err(refusal)),
        };
        let schema = Schema::new(&from.revision.parameters).map_err(|it| anyhow!(it))?;
        if let Err(violations) = schema.check_change(&old.unmasked_params, &new.unmasked_params) {
            return Ok(Err(Error::Parameters(violations).into()));
        }
        let unbound = Outcome::default();
        let answers =
            old.binding.as_ref().map(|it| [&it.outcome, new.binding.as_ref().map_or(&unbound, |it| &it.outcome)]);
        let harms = [of_resources(&baselines, before, (&after, new)), revision_objections(revisions, answers)].concat();
        ensure!(!harms.is_empty() || unchecked.is_empty(), "the update cannot be judged: {}", unchecked.join("; "));
        let refusal = || anyhow!("the update is destructive:\n  {}", harms.join("\n  "));
        Ok(if harms.is_empty() { Ok(unknowns([old, new], &to.revision)) } else { Err(refusal()) })
    }
}

fn of_resources(baselines: &[Baseline; 2], before: &Inspection, (after, new): (&Inspection, &Rendered)) -> Vec<String> {
    let of_part = |in_binding: bool| {
        let part = if in_binding { new.binding.as_ref() } else { Some(&new.instance) };
        let wanted = (after.desired(in_binding), part.map_or(&[][..], |it| &it.undecided));
        baselines[usize::from(in_binding)].objections((!in_binding).then_some(&baselines[1]), wanted, |old, new| {
            let sides = before.find(in_binding, old).zip(after.find(in_binding, new));
            sides.map(|(old, new)| objections(&old.objects, &new.objects)).unwrap_or_default()
        })
    };
    [false, true].into_iter().flat_map(of_part).map(|harm| after.scrub(&before.scrub(&harm))).collect()
}

fn unknowns(sides: [&Rendered; 2], target: &Revision) -> Vec<String> {
    let parts = || sides.iter().flat_map(|it| it.binding.iter().chain([&it.instance]));
    let answers = sides.iter().flat_map(|it| &it.binding).filter(|_| sides[0].binding.is_some());
    let later =
        answers.flat_map(|it| &it.outcome.later).filter_map(|at| at.strip_prefix("/credentials/")?.split('/').next());
    let keys: BTreeSet<_> = later.filter(|key| !target.may_change().iter().any(|it| it == key)).collect();
    let undecided: BTreeSet<_> = parts().flat_map(|it| &it.undecided).map(String::as_str).collect();
    let note = |(names, what): (BTreeSet<&str>, &str)| {
        (!names.is_empty())
            .then(|| format!("what the update does to {what} known only later: {}", Vec::from_iter(names).join(", ")))
    };
    [(keys, "credentials that are"), (undecided, "resources whose `when` or `forEach` is")]
        .into_iter()
        .filter_map(note)
        .collect()
}
