//! What a person needs to see before acting: the fleet in numbers, its drift, and what one instance can be given.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use sutler_catalog::{Field, Plan};

use crate::{Caller, Engine, InstanceRef, InstanceView, Result, Standing};

/// Starts the timeline's note of a repair.
pub(crate) const DRIFT_REPAIRED: &str = "drift repaired in ";

/// The instances of one revision of one plan.
#[derive(Clone, Debug)]
pub struct Cohort {
    pub service: String,
    pub plan: String,
    pub revision: String,
    pub version: Option<String>,
    /// The catalog has this revision of the plan.
    pub is_current: bool,
    pub counts: BTreeMap<Standing, usize>,
}

/// An instance whose timeline, or that of a binding, tells of repaired drift.
#[derive(Clone, Debug)]
pub struct Drift {
    pub instance: InstanceView,
    pub repairs: usize,
    pub last_at: Timestamp,
    /// The resource, and what had changed in it.
    pub last: String,
}

/// What an update or a bind of one instance may ask for.
#[derive(Clone, Debug)]
pub struct Choices {
    /// The plans that it can change to.
    pub plans: Vec<Plan>,
    /// Of its pinned revision.
    pub parameters: Vec<Field>,
    /// Absent if it cannot be bound.
    pub binding_parameters: Option<Vec<Field>>,
}

impl Engine {
    /// Sorted by service and plan. From memory.
    pub fn cohorts(&self, caller: &Caller) -> Vec<Cohort> {
        let (catalog, instances) = (self.catalog(), self.instances.all());
        let mut cohorts = BTreeMap::new();
        for instance in instances.iter().filter(|instance| instance.work.is_visible_to(caller)) {
            let spec = &instance.spec;
            let cohort = cohorts.entry((&spec.service, &spec.plan, &spec.revision)).or_insert_with(|| {
                let plan = catalog.service(&spec.service_id).and_then(|service| service.plan(&spec.plan_id));
                Cohort {
                    service: spec.service.clone(),
                    plan: spec.plan.clone(),
                    revision: spec.revision.clone(),
                    version: spec.version.clone(),
                    is_current: plan.is_some_and(|plan| plan.digest == spec.revision),
                    counts: BTreeMap::new(),
                }
            });
            *cohort.counts.entry(instance.standing()).or_default() += 1;
        }
        cohorts.into_values().collect()
    }

    /// The `limit` instances that were repaired last, and how many there are in all. From memory.
    pub fn drift(&self, caller: &Caller, limit: usize) -> (Vec<Drift>, usize) {
        let instances = self.instances.all();
        let mut found = Vec::new();
        for instance in instances.iter().filter(|instance| instance.work.is_visible_to(caller)) {
            let bindings: Vec<_> = instance.bindings.keys().filter_map(|key| self.bindings.cached(key)).collect();
            let events = bindings.iter().flat_map(|binding| &binding.work.timeline).chain(&instance.work.timeline);
            let repairs = events.filter_map(|event| Some((event.at, event.message.strip_prefix(DRIFT_REPAIRED)?)));
            if let Some((at, last)) = repairs.clone().max() {
                found.push((at, last.to_owned(), repairs.count(), instance));
            }
        }
        found.sort_unstable_by_key(|(at, ..)| Reverse(*at));
        let total = found.len();
        let newest = found.into_iter().take(limit).map(|(last_at, last, repairs, instance)| Drift {
            instance: InstanceView::from(&**instance),
            repairs,
            last_at,
            last,
        });
        (newest.collect(), total)
    }

    pub async fn choices(&self, caller: &Caller, reference: &InstanceRef) -> Result<Choices> {
        let instance = self.visible(caller, reference).await?;
        let pinned = self.shelf.get(&instance.spec.revision).await?;
        Ok(Choices {
            plans: instance.spec.next_plans(&self.catalog()).into_iter().cloned().collect(),
            parameters: pinned.schema.fields(),
            binding_parameters: pinned.revision.binding().map(|_| pinned.binding_schema.fields()),
        })
    }
}
