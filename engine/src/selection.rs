//! Finding instances by name or by filter, in pages, and switching many at once.

use std::{cmp::Reverse, sync::Arc};

use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Caller, Engine, Error, InstanceRef, InstanceView, NATIVE_PLATFORM, Owner, Result, Role, Standing, record::Instance,
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 10_000;
const WRITES_AT_ONCE: usize = 16;
const OPERATORS_TEAM: &str = "default";

/// An instance must meet all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InstanceFilter {
    pub platform: Option<String>,
    /// The team, or a platform's organization.
    pub team: Option<String>,
    pub space: Option<String>,
    /// A name or an id.
    pub service: Option<String>,
    /// A name or an id.
    pub plan: Option<String>,
    pub standing: Option<Standing>,
    /// The start of a revision's digest.
    pub revision: Option<String>,
    /// A part of its name, id or team, in either case.
    pub search: Option<String>,
    pub claim: Option<ClaimState>,
}

/// Of an instance of the platform `kubernetes`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ClaimState {
    Claimed,
    Unclaimed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstancePage {
    /// Newest first.
    pub instances: Vec<InstanceView>,
    /// How many meet the filter, on all pages.
    pub total: usize,
    /// Pass it as `after` to get the next page. Absent on the last.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Switch {
    Pause,
    Resume,
    Repair,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Switched {
    pub done: Vec<InstanceView>,
    pub failed: Vec<Remark>,
}

/// Names an instance in a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub name: String,
    pub platform: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    pub instance: Named,
    pub reason: String,
}

impl Instance {
    pub(crate) fn named(&self) -> Named {
        Named { name: self.display_name().to_owned(), platform: self.work.owner.platform.clone(), id: self.id.clone() }
    }

    pub(crate) fn remark(&self, reason: impl ToString) -> Remark {
        Remark { instance: self.named(), reason: reason.to_string() }
    }

    fn position(&self) -> (i128, &str) {
        (self.work.created_at.as_nanosecond(), &self.work.slug)
    }
}

impl InstanceFilter {
    pub(crate) fn admits(&self, instance: &Instance) -> bool {
        let (owner, spec) = (&instance.work.owner, &instance.spec);
        let is = |wanted: &Option<String>, names: &[&String]| wanted.as_ref().is_none_or(|it| names.contains(&it));
        is(&self.platform, &[&owner.platform])
            && is(&self.team, &[&owner.organization])
            && is(&self.space, &[&owner.space])
            && is(&self.service, &[&spec.service, &spec.service_id])
            && is(&self.plan, &[&spec.plan, &spec.plan_id])
            && self.standing.is_none_or(|standing| standing == instance.standing())
            && self.claim.is_none_or(|state| match state {
                ClaimState::Claimed => instance.claim.is_some(),
                ClaimState::Unclaimed => instance.is_unclaimed(),
            })
            && self.revision.as_ref().is_none_or(|start| spec.revision.starts_with(start))
            && self.search.as_deref().map(str::to_lowercase).is_none_or(|part| {
                [instance.display_name(), &instance.id, &owner.organization]
                    .iter()
                    .any(|it| it.to_lowercase().contains(&part))
            })
    }
}

impl Caller {
    /// The owner of a native order. The team may be left out by the operator, and by a member of only one.
    pub fn team(&self, team: Option<String>) -> Result<Owner> {
        let organization = match (team, &self.role) {
            (Some(team), _) if team.is_empty() => return Err(Error::Invalid("the team's name is empty".into())),
            (Some(team), _) => team,
            (None, Role::Member(teams)) => match teams.as_slice() {
                [only] => only.clone(),
                [] => return Err(Error::Forbidden(format!("{} is in no team", self.name))),
                _ => return Err(Error::Invalid(format!("name one of your teams: {}", teams.join(", ")))),
            },
            (None, _) => OPERATORS_TEAM.to_owned(),
        };
        Ok(Owner { platform: NATIVE_PLATFORM.to_owned(), organization, space: String::new() })
    }
}

impl Engine {
    fn select(&self, caller: &Caller, filter: &InstanceFilter) -> Vec<Arc<Instance>> {
        let mut instances = self.instances.all();
        instances.retain(|instance| instance.work.is_visible_to(caller) && filter.admits(instance));
        instances
    }

    /// From memory. A page goes on where the last ended, whatever was made or deleted meanwhile.
    pub fn list(
        &self,
        caller: &Caller,
        filter: &InstanceFilter,
        after: Option<&str>,
        limit: Option<usize>,
    ) -> Result<InstancePage> {
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("limit must be from 1 to {LARGEST_PAGE}")));
        }
        let selected = self.select(caller, filter);
        // Side by side in memory, so that sorting does not have to visit the records.
        let mut rows: Vec<_> = selected.iter().map(|instance| (instance.position(), &**instance)).collect();
        if let Some(after) = after {
            let last = after.split_once('.').and_then(|(time, slug)| Some((time.parse().ok()?, slug)));
            let last = last.ok_or_else(|| Error::Invalid("after must be the `next` of an earlier page".into()))?;
            rows.retain(|(position, _)| *position < last);
        }
        let has_more = rows.len() > limit;
        if has_more {
            rows.select_nth_unstable_by_key(limit, |(position, _)| Reverse(*position));
            rows.truncate(limit);
        }
        rows.sort_unstable_by_key(|(position, _)| Reverse(*position));
        Ok(InstancePage {
            next: rows.last().filter(|_| has_more).map(|((time, slug), _)| format!("{time}.{slug}")),
            instances: rows.into_iter().map(|(_, instance)| InstanceView::from(instance)).collect(),
            total: selected.len(),
        })
    }

    /// The instance that a person means by a name or an id. A platform and an id together are never ambiguous.
    /// Text that matches nothing is taken for an id, so that the operation on it gives the answer.
    pub async fn resolve(&self, caller: &Caller, platform: Option<&str>, text: &str) -> Result<InstanceRef> {
        let as_id = InstanceRef::new(platform.unwrap_or(NATIVE_PLATFORM), text);
        if platform.is_some() {
            let key = as_id.key();
            let is_there = self.instances.find(&key).await?.is_some_and(|it| it.work.is_visible_to(caller));
            if is_there {
                return Ok(as_id);
            }
        }
        let mut found =
            self.select(caller, &InstanceFilter { platform: platform.map(Into::into), ..Default::default() });
        found.retain(|instance| instance.id == text || instance.display_name() == text);
        found.sort_by_key(|instance| instance.work.created_at);
        match found.as_slice() {
            [] => Ok(as_id),
            [only] => Ok(only.reference()),
            several => {
                let describe = |it: &Arc<Instance>| {
                    let owner = &it.work.owner;
                    format!("{} --platform {} ({} of {})", it.id, owner.platform, it.spec.service, owner.organization)
                };
                let choices: Vec<_> = several.iter().take(10).map(describe).collect();
                Err(Error::Conflict(format!(
                    "'{text}' names {} instances; pick one: {}",
                    several.len(),
                    choices.join(", ")
                )))
            }
        }
    }

    pub async fn switch(&self, caller: &Caller, reference: &InstanceRef, switch: Switch) -> Result<InstanceView> {
        match switch {
            Switch::Pause => self.pause(caller, reference).await,
            Switch::Resume => self.resume(caller, reference).await,
            Switch::Repair => self.repair(caller, reference).await,
        }
    }

    /// Switches those of the filter's instances that it applies to: running, paused or lost ones.
    pub async fn switch_all(&self, caller: &Caller, filter: &InstanceFilter, switch: Switch) -> Result<Switched> {
        caller.must_be_operator("pause, resume or repair instances")?;
        let mut instances = self.select(caller, filter);
        instances.retain(|instance| match switch {
            Switch::Pause => !instance.paused,
            Switch::Resume => instance.paused && !instance.retired,
            Switch::Repair => instance.standing() == Standing::Lost,
        });
        instances.sort_by_key(|instance| instance.work.created_at);
        let switch_one = |instance: Arc<Instance>| async move {
            self.switch(caller, &instance.reference(), switch).await.map_err(|error| instance.remark(error))
        };
        let mut outcomes = stream::iter(instances).map(switch_one).buffered(WRITES_AT_ONCE);
        let mut switched = Switched::default();
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(view) => switched.done.push(view),
                Err(remark) => switched.failed.push(remark),
            }
        }
        Ok(switched)
    }
}
