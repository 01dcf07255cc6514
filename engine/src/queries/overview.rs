//! What a person needs to see before acting: the fleet in numbers, its drift, and what one instance can be given.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_catalog::{Plan, Schema};

use super::{Queries, view::InstanceView};
use crate::records::{Caller, EventKind, Instance, InstanceFilter, InstanceRef, Owner, Phase, PhaseName, Request};
use crate::repository::{account, counted_for, may_be_parent};
use crate::support::Result;

/// The instances of one revision of one plan.
#[derive(Clone, Debug)]
pub struct Cohort {
    pub service: String,
    pub plan: String,
    pub revision: String,
    pub version: Option<String>,
    /// The catalog has this revision of the plan.
    pub is_current: bool,
    /// Without the deleted ones.
    pub size: usize,
    /// How many a list finds by each. One that is paused and lost is found by both.
    pub counts: BTreeMap<PhaseName, usize>,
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
pub struct Choices {
    /// The plans that it can change to.
    pub plans: Vec<Plan>,
    /// Of its pinned revision.
    pub schema: Schema,
    /// As given, with the secret ones, which must not be shown.
    pub parameters: Map<String, Value>,
    /// Those of Sutler's own that were given.
    pub reserved: Map<String, Value>,
    /// Absent if it cannot be bound.
    pub binding_schema: Option<Schema>,
}

/// How much of one rule one organization or space has used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUsage {
    /// Its `space` is empty where the rule counts whole organizations.
    pub owner: Owner,
    /// The same with the names that its platform has given, in the place of ids.
    #[serde(default, rename = "namedOwner", skip_serializing_if = "Option::is_none")]
    pub named_owner: Option<Owner>,
    /// The rule's place in the Environment's `quotas`, from 0.
    #[serde(default)]
    pub rule: usize,
    pub service: Option<String>,
    pub plan: Option<String>,
    pub used: usize,
    pub limit: u32,
}

impl Queries {
    /// One row for each rule and each organization or space that has an instance under it.
    pub fn quota_usage(&self, caller: &Caller) -> Vec<QuotaUsage> {
        let instances = self.select(caller, &InstanceFilter::default());
        let (catalog, mut rows) = (self.repository.catalog(), Vec::new());
        for (place, rule) in catalog.environment.quotas.iter().enumerate() {
            let mut used: BTreeMap<Owner, (usize, &Instance)> = BTreeMap::new();
            for instance in &instances {
                counted_for(rule, instance, &catalog)
                    .into_iter()
                    .for_each(|it| used.entry(it).or_insert((0, instance)).0 += 1);
            }
            rows.extend(used.into_iter().map(|(owner, (used, example))| QuotaUsage {
                named_owner: example.named_owner().map(|named| account(rule, &named)),
                rule: place,
                owner,
                service: rule.service.clone(),
                plan: rule.plan.clone(),
                used,
                limit: rule.limit,
            }));
        }
        rows
    }

    /// Sorted by service and plan. From memory.
    pub fn cohorts(&self, caller: &Caller) -> Vec<Cohort> {
        let instances = self.select_with_deleted(caller, &InstanceFilter::default());
        let (catalog, mut cohorts) = (self.repository.catalog(), BTreeMap::new());
        for instance in instances.iter().filter(|it| it.deletion.is_none() || !it.awaits_resources()) {
            let spec = &instance.spec;
            let cohort = cohorts.entry((&spec.service, &spec.plan, &spec.revision)).or_insert_with(|| Cohort {
                service: spec.service.clone(),
                plan: spec.plan.clone(),
                revision: spec.revision.clone(),
                version: spec.version.clone(),
                is_current: !instance.is_outdated(&catalog),
                size: 0,
                counts: BTreeMap::new(),
            });
            cohort.size += usize::from(instance.deletion.is_none());
            instance.standings().into_iter().for_each(|it| *cohort.counts.entry(it).or_default() += 1);
        }
        cohorts.into_values().collect()
    }

    /// Some of the instances that were repaired, latest first, and how many there are in all. From memory.
    pub fn drift(&self, caller: &Caller, offset: usize, limit: usize) -> (Vec<Drift>, usize) {
        let instances = self.select(caller, &InstanceFilter::default());
        let mut found = Vec::new();
        for instance in &instances {
            let bindings: Vec<_> =
                instance.bindings.keys().filter_map(|key| self.repository.bindings.cached(key)).collect();
            let events = bindings.iter().flat_map(|binding| &binding.common.timeline).chain(&instance.common.timeline);
            let repairs = events.filter(|it| it.kind == EventKind::DriftRepaired).map(|it| (it.at, &it.message));
            if let Some((at, last)) = repairs.clone().max() {
                found.push((at, last.to_owned(), repairs.count(), instance));
            }
        }
        found.sort_unstable_by_key(|(at, ..)| Reverse(*at));
        let total = found.len();
        let newest = found.into_iter().skip(offset).take(limit).map(|(last_at, last, repairs, instance)| Drift {
            instance: InstanceView::from(&**instance),
            repairs,
            last_at,
            last,
        });
        (newest.collect(), total)
    }

    pub async fn choices(&self, caller: &Caller, reference: &InstanceRef) -> Result<Choices> {
        let instance = self.repository.visible(caller, reference).await?;
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        Ok(Choices {
            plans: instance.spec.next_plans(&self.repository.catalog()).into_iter().cloned().collect(),
            schema: loaded.schema.clone(),
            parameters: instance.requested_spec().params.clone(),
            reserved: instance.requested_spec().reserved.clone(),
            binding_schema: loaded.revision.binding().map(|_| loaded.binding_schema.clone()),
        })
    }

    /// The instances of a service that would take a child of this owner now: each one's id, and its name unless it is
    /// a stranger's. From memory.
    pub fn possible_parents(&self, caller: &Caller, owner: &Owner, service: &str) -> Vec<(String, Option<String>)> {
        let (catalog, mut all) = (self.repository.catalog(), self.repository.instances.all());
        all.retain(|it| {
            it.spec.is_of_service(service, &catalog) && caller.owns(owner) && may_be_parent(&catalog, it, owner)
        });
        all.retain(|it| it.phase().takes(Request::QueueBind) && it.phase() != Phase::Lost);
        all.sort_by(|a, b| a.display_name().cmp(b.display_name()));
        all.iter().map(|it| (it.id.clone(), (it.common.owner == *owner).then(|| it.display_name().into()))).collect()
    }
}
