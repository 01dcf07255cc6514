//! Why an update would be refused, as far as two renderings show it. A broker also sees the live instance.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use sutler_catalog::{Catalog, Order, Rendered, Revision, Schema, Update};
use sutler_engine::{Baseline, Error, check_plan_change, check_revision_change, credentials_objections};
use sutler_kube_provider::offline::objections;

use crate::{
    Inspector,
    inspect::{Depth, Inspection},
};

impl Inspector {
    /// `before` is of `order`. The outer error says that it cannot be told. The inner one is the refusal.
    pub(crate) fn try_update(
        &self,
        catalog: &Catalog,
        (order, before): (Order, &Inspection),
        update: &Update,
    ) -> Result<Result<()>> {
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
        let harms = [of_resources(&baselines, before, &after), of_credentials(revisions, [old, new])].concat();
        ensure!(!harms.is_empty() || unchecked.is_empty(), "the update cannot be judged: {}", unchecked.join("; "));
        let refusal = || anyhow!("the update is destructive:\n  {}", harms.join("\n  "));
        Ok(if harms.is_empty() { Ok(()) } else { Err(refusal()) })
    }
}

fn of_resources(baselines: &[Baseline; 2], before: &Inspection, after: &Inspection) -> Vec<String> {
    let of_part = |(baseline, in_binding): (&Baseline, bool)| {
        baseline.objections(after.desired(in_binding), |old, new| {
            let sides = before.find(in_binding, old).zip(after.find(in_binding, new));
            sides.map(|(old, new)| objections(&old.objects, &new.objects)).unwrap_or_default()
        })
    };
    let harms = baselines.iter().zip([false, true]).flat_map(of_part);
    harms.map(|harm| after.scrub(&before.scrub(&harm))).collect()
}

fn of_credentials(revisions: [&Revision; 2], sides: [&Rendered; 2]) -> Vec<String> {
    let answers = sides.map(|it| it.binding.as_ref().map_or(&Value::Null, |binding| &binding.unmasked_outputs));
    credentials_objections(revisions, answers)
}
