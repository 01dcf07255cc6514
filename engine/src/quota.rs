//! Quotas. Each rule has one record for each organization or space, into which instances swap their holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_catalog::{Quota, QuotaScope};
use sutler_store::Kind;

use crate::{
    Caller, Engine, Error, Owner, Result, codec,
    holds::ADMISSION_TIME,
    record::{Instance, Spec, key_of},
    table::Row,
};

type Uses = BTreeMap<String, Use>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Use {
    slug: String,
    /// The operation that needs it. A plan change places its hold before that operation is stored.
    generation: u64,
    at: Timestamp,
}

/// How much of one rule one organization or space has used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUsage {
    /// Its `space` is empty where the rule counts whole organizations.
    pub owner: Owner,
    pub service: Option<String>,
    pub plan: Option<String>,
    pub used: usize,
    pub limit: u32,
}

fn admits(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}

fn binds(rule: &Quota, owner: &Owner) -> bool {
    admits(&rule.platform, &owner.platform)
        && admits(&rule.organization, &owner.organization)
        && admits(&rule.space, &owner.space)
}

fn covers(rule: &Quota, spec: &Spec) -> bool {
    admits(&rule.service, &spec.service) && admits(&rule.plan, &spec.plan)
}

/// An instance counts under both plans while it changes from one to the other.
fn counts(rule: &Quota, instance: &Instance) -> bool {
    binds(rule, &instance.work.owner) && (covers(rule, &instance.spec) || covers(rule, instance.wish()))
}

fn account(rule: &Quota, owner: &Owner) -> Owner {
    match rule.per {
        QuotaScope::Organization => Owner { space: String::new(), ..owner.clone() },
        QuotaScope::Space => owner.clone(),
    }
}

fn record_key(rule: &Quota, owner: &Owner) -> String {
    key_of(&json!([account(rule, owner), rule.space, rule.service, rule.plan]))
}

fn exceeded(rule: &Quota) -> Error {
    let service = rule.service.as_deref().unwrap_or("any service");
    let plan = rule.plan.as_ref().map(|plan| format!(", plan {plan},")).unwrap_or_default();
    let per = match rule.per {
        QuotaScope::Organization => "organization or team",
        QuotaScope::Space => "space",
    };
    Error::QuotaExceeded(format!("the quota of {} instances of {service}{plan} for each {per} is used up", rule.limit))
}

impl Engine {
    pub(crate) fn has_quota(&self, instance: &Instance) -> bool {
        self.catalog().environment.quotas.iter().any(|rule| counts(rule, instance))
    }

    /// Holds a place under each rule that covers `spec` and does not count the instance yet.
    pub(crate) async fn hold_quotas(&self, instance: &Instance, spec: &Spec, generation: u64) -> Result<()> {
        for rule in &self.catalog().environment.quotas {
            let counted = instance.work.admitted && counts(rule, instance);
            if binds(rule, &instance.work.owner) && covers(rule, spec) && !counted {
                let wanted = Use { slug: instance.work.slug.clone(), generation, at: Timestamp::now() };
                // In turn, or a burst of orders would defeat each other's swaps over and over.
                let key = record_key(rule, &instance.work.owner);
                while !self.instances.in_turn(&key, self.try_hold(rule, instance, &wanted)).await? {}
            }
        }
        Ok(())
    }

    /// False if another writer came first.
    async fn try_hold(&self, rule: &Quota, instance: &Instance, wanted: &Use) -> Result<bool> {
        let (key, ours) = (record_key(rule, &instance.work.owner), account(rule, &instance.work.owner));
        let (mut uses, version) = self.read_uses(&key).await?;
        // Instances that are older than the rule have placed no hold.
        for other in self.instances.all() {
            if other.work.admitted && counts(rule, &other) && account(rule, &other.work.owner) == ours {
                let implied = Use { slug: other.work.slug.clone(), generation: 0, at: other.work.created_at };
                uses.entry(other.key()).or_insert(implied);
            }
        }
        uses.remove(&instance.key());
        if uses.len() >= rule.limit as usize {
            uses = self.without_stale(rule, uses).await?;
        }
        if uses.len() >= rule.limit as usize {
            return Err(exceeded(rule));
        }
        uses.insert(instance.key(), wanted.clone());
        self.write_uses(key, &uses, version).await
    }

    async fn without_stale(&self, rule: &Quota, uses: Uses) -> Result<Uses> {
        let mut live = Uses::new();
        for (key, held) in uses {
            let Some(holder) = self.instances.fresh(&key).await? else { continue };
            let is_coming = holder.work.operation.generation < held.generation
                && Timestamp::now().duration_since(held.at).unsigned_abs() < ADMISSION_TIME;
            let is_same = holder.work.slug == held.slug;
            if (counts(rule, &holder) && (is_same || holder.work.admitted)) || (is_same && is_coming) {
                live.insert(key, held);
            }
        }
        Ok(live)
    }

    pub(crate) async fn release_quotas(&self, gone: &Instance) {
        for rule in self.catalog().environment.quotas.iter().filter(|rule| binds(rule, &gone.work.owner)) {
            let key = record_key(rule, &gone.work.owner);
            while let Ok(false) = self.instances.in_turn(&key, self.try_release(key.clone(), gone)).await {}
        }
    }

    async fn try_release(&self, key: String, gone: &Instance) -> Result<bool> {
        let (mut uses, version) = self.read_uses(&key).await?;
        match uses.remove(&gone.key()) {
            Some(held) if held.slug == gone.work.slug => self.write_uses(key, &uses, version).await,
            _ => Ok(true),
        }
    }

    async fn read_uses(&self, key: &str) -> Result<(Uses, Option<u64>)> {
        match self.store.get(Kind::Quota, key).await? {
            Some(record) => Ok((codec::decode(&record)?, Some(record.version))),
            None => Ok((Uses::new(), None)),
        }
    }

    async fn write_uses(&self, key: String, uses: &Uses, version: Option<u64>) -> Result<bool> {
        let draft = codec::encode(key, Default::default(), uses);
        let written = match version {
            Some(_) if uses.is_empty() => self.store.delete(Kind::Quota, &draft.key, version).await,
            Some(version) => self.store.replace(Kind::Quota, draft, version).await.map(drop),
            None => self.store.create(Kind::Quota, draft).await.map(drop),
        };
        match written {
            Ok(()) => Ok(true),
            Err(sutler_store::Error::Conflict) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// One row for each rule and each organization or space that has an instance under it.
    pub fn quota_usage(&self, caller: &Caller) -> Vec<QuotaUsage> {
        let instances = self.instances.all();
        let mut rows = Vec::new();
        for rule in &self.catalog().environment.quotas {
            let mut used: BTreeMap<Owner, usize> = BTreeMap::new();
            for instance in instances.iter().filter(|it| caller.sees(&it.work.owner) && counts(rule, it)) {
                *used.entry(account(rule, &instance.work.owner)).or_default() += 1;
            }
            rows.extend(used.into_iter().map(|(owner, used)| QuotaUsage {
                owner,
                service: rule.service.clone(),
                plan: rule.plan.clone(),
                used,
                limit: rule.limit,
            }));
        }
        rows
    }
}
