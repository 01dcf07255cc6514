//! Finding instances by name or by filter, in pages.

use std::{cmp::Reverse, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_catalog::Catalog;

use super::{Queries, view::InstanceView};
use crate::records::{Caller, Instance, InstanceFilter, InstanceRef, NATIVE_PLATFORM, Owner, Term};
use crate::repository::counted_for;
use crate::support::{Error, Result};

pub const DEFAULT_PAGE: usize = 100;
pub const LARGEST_PAGE: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstancePage<Views = Vec<InstanceView>> {
    /// Newest first.
    pub instances: Views,
    /// How many meet the filter, on all pages.
    pub total: usize,
    /// Pass it as `after` to get the next page. Absent on the last.
    pub next: Option<String>,
    /// How many are on earlier pages.
    #[serde(default)]
    pub offset: usize,
    /// Pass it as `after` to get the page before. Absent if that is the first, or there is none.
    #[serde(default)]
    pub previous: Option<String>,
}

impl InstancePage<InstanceViews> {
    /// The page with no instances, and those.
    pub fn split(self) -> (InstancePage, InstanceViews) {
        let Self { instances, total, next, offset, previous } = self;
        (InstancePage { instances: Vec::new(), total, next, offset, previous }, instances)
    }

    pub fn whole(self) -> InstancePage {
        let (page, views) = self.split();
        InstancePage { instances: views.collect(), ..page }
    }
}

/// Each view is made when it is asked for, so that a long page need never be in memory at once.
pub struct InstanceViews(std::vec::IntoIter<Arc<Instance>>);

impl Iterator for InstanceViews {
    type Item = InstanceView;

    fn next(&mut self) -> Option<InstanceView> {
        self.0.next().map(|instance| InstanceView::from(&*instance))
    }
}

/// Instances that another query counts, and that no filter describes.
#[derive(Clone, Debug)]
pub enum Subset {
    Outdated,
    /// Those of one row of `Queries::quota_usage`.
    Quota {
        rule: usize,
        owner: Owner,
    },
    ChildrenOf(InstanceRef),
}

impl Subset {
    fn admits(&self, instance: &Instance, catalog: &Catalog) -> bool {
        match self {
            Self::Outdated => instance.deletion.is_none() && instance.is_outdated(catalog),
            Self::Quota { rule, owner } => {
                let rule = catalog.environment.quotas.get(*rule);
                rule.and_then(|rule| counted_for(rule, instance, catalog)).as_ref() == Some(owner)
            }
            Self::ChildrenOf(parent) => instance.parent.as_ref() == Some(parent),
        }
    }
}

type Position<'a> = (i128, &'a str);

fn position(instance: &Instance) -> Position<'_> {
    (instance.common.created_at.as_nanosecond(), &instance.common.slug)
}

fn page(selected: &[Arc<Instance>], last: Option<Position>, limit: usize) -> InstancePage<InstanceViews> {
    // Side by side in memory, so that sorting does not have to visit the records.
    let rows = selected.iter().map(|instance| (position(instance), instance));
    let (mut rows, mut earlier): (Vec<_>, Vec<_>) =
        rows.partition(|(position, _)| last.is_none_or(|last| *position < last));
    let has_more = rows.len() > limit;
    if has_more {
        rows.select_nth_unstable_by_key(limit, |(position, _)| Reverse(*position));
        rows.truncate(limit);
    }
    rows.sort_unstable_by_key(|(position, _)| Reverse(*position));
    let cursor = |((time, slug), _): &(Position, &Arc<Instance>)| format!("{time}.{slug}");
    InstancePage {
        next: rows.last().filter(|_| has_more).map(cursor),
        previous: (earlier.len() > limit).then(|| cursor(earlier.select_nth_unstable_by_key(limit, |it| it.0).1)),
        offset: earlier.len(),
        instances: InstanceViews(Vec::from_iter(rows.into_iter().map(|(_, instance)| instance.clone())).into_iter()),
        total: selected.len(),
    }
}

impl Queries {
    /// A deleted instance is among them only if the filter asks for its standing.
    pub(crate) fn select(&self, caller: &Caller, filter: &InstanceFilter) -> Vec<Arc<Instance>> {
        let mut instances = self.select_with_deleted(caller, filter);
        instances.retain(|it| it.deletion.is_none() || (filter.standing.is_some() && !it.awaits_resources()));
        instances
    }

    pub(crate) fn select_with_deleted(&self, caller: &Caller, filter: &InstanceFilter) -> Vec<Arc<Instance>> {
        let (mut instances, catalog) = (self.repository.instances.all(), self.repository.catalog());
        instances.retain(|instance| instance.common.is_visible_to(caller) && filter.admits(instance, &catalog));
        instances
    }

    /// All that the caller may see, newest first, from memory.
    pub fn instances(&self, caller: &Caller) -> Vec<InstanceView> {
        page(&self.select(caller, &InstanceFilter::default()), None, usize::MAX).instances.collect()
    }

    /// From memory. A page goes on where the last ended, whatever was made or deleted meanwhile.
    pub fn list(
        &self,
        caller: &Caller,
        filter: &InstanceFilter,
        after: Option<&str>,
        limit: Option<usize>,
    ) -> Result<InstancePage<InstanceViews>> {
        self.list_within(caller, None, filter, after, limit)
    }

    pub fn list_within(
        &self,
        caller: &Caller,
        subset: Option<&Subset>,
        filter: &InstanceFilter,
        after: Option<&str>,
        limit: Option<usize>,
    ) -> Result<InstancePage<InstanceViews>> {
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("limit must be from 1 to {LARGEST_PAGE}")));
        }
        let last = after.map(|after| {
            let last = after.split_once('.').and_then(|(time, slug)| Some((time.parse().ok()?, slug)));
            last.ok_or_else(|| Error::Invalid("after must be the `next` of an earlier page".into()))
        });
        let (catalog, mut selected) = (self.repository.catalog(), self.select(caller, filter));
        selected.retain(|instance| subset.is_none_or(|subset| subset.admits(instance, &catalog)));
        Ok(page(&selected, last.transpose()?, limit))
    }

    /// The instance that a person means by a name or an id. A platform and an id together are never ambiguous.
    /// Text that matches nothing is taken for an id, so that the operation on it gives the answer.
    pub async fn resolve(&self, caller: &Caller, platform: Option<&str>, text: &str) -> Result<InstanceRef> {
        let as_id = InstanceRef::new(platform.unwrap_or(NATIVE_PLATFORM), text);
        if platform.is_some() {
            let key = as_id.key();
            let is_there =
                self.repository.instances.find(&key).await?.is_some_and(|it| it.common.is_visible_to(caller));
            if is_there {
                return Ok(as_id);
            }
        }
        let mut meant = self.repository.instances.with(&Term::Name(text.into()));
        meant.retain(|it| it.id == text || (it.deletion.is_none() && it.display_name() == text));
        let is_on_platform = |it: &Instance| platform.is_none_or(|platform| it.common.owner.platform == platform);
        let mut found = meant.clone();
        found.retain(|it| it.common.is_visible_to(caller) && is_on_platform(it));
        found.sort_by_key(|instance| instance.common.created_at);
        match found.as_slice() {
            [] => {
                let strangers = meant.iter().find(|it| !caller.sees(&it.common.owner));
                strangers.inspect(|it| self.repository.audit.record_trespass(caller, it));
                Ok(as_id)
            }
            [only] => Ok(only.reference()),
            several => {
                let describe = |it: &Arc<Instance>| {
                    let owner = &it.common.owner;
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
}
