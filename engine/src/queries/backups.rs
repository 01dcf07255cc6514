//! What callers are shown of backups, and finding those that they mean.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_catalog::{Backups, Catalog, Retention, Revision};

use super::{InstanceView, Queries};
use crate::records::{
    ActionLog, Backup, BackupList, BackupReason, Caller, DataInDoubt, Instance, InstanceFilter, Named, Owner,
    retention_span, short_id,
};
use crate::support::{Error, Result, later};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupsView {
    pub instance: Named,
    /// It also names the repository.
    pub slug: String,
    pub status: BackupStatus,
    pub keep: Option<Retention>,
    /// Of an instance that is gone: when its backups are removed.
    pub kept_until: Option<Timestamp>,
    /// The one that a restore takes unless it is given another.
    pub default_backup: Option<String>,
    /// Newest first.
    pub backups: Vec<BackupView>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// Why it is not backed up, if it is not.
    pub not_backed_up: Option<String>,
    pub latest: Option<BackupView>,
    pub next_at: Option<Timestamp>,
    /// A scheduled backup is overdue.
    pub late: bool,
    /// Why the last backup failed, if it did.
    pub failure: Option<String>,
    /// Why its data may not be what its owner wants, and what to do.
    pub doubt: Option<String>,
    /// When one of its backups was last restored, by a drill or in place.
    pub restored_at: Option<Timestamp>,
    /// Why the last drill failed, if it did.
    pub drill_failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackupView {
    pub id: String,
    pub at: Timestamp,
    /// Of the dump, before compression.
    pub bytes: u64,
    pub reason: BackupReason,
    /// It has the data from before a restore that failed, and stays until one succeeds.
    pub held: bool,
    /// The `dataVersion` of the revision that it was taken under.
    #[serde(default, rename = "dataVersion", skip_serializing_if = "String::is_empty")]
    pub data_version: String,
}

fn view(list: &BackupList, Backup { id, at, bytes, reason, data_version }: &Backup) -> BackupView {
    let (held, data_version) = (list.held.contains(id), data_version.clone());
    BackupView { id: short_id(id).into(), at: *at, bytes: *bytes, reason: *reason, held, data_version }
}

impl BackupStatus {
    fn of_list(list: &BackupList) -> Self {
        Self {
            latest: list.all.last().map(|backup| view(list, backup)),
            failure: list.failure.as_ref().map(|(_, cause)| cause.clone()),
            doubt: list.doubt.as_ref().map(DataInDoubt::message),
            restored_at: list.restored_at,
            drill_failure: list.drill_failure.clone(),
            ..Self::default()
        }
    }
}

impl Queries {
    /// From memory. `revision` is the instance's own.
    pub(crate) fn backup_status(&self, catalog: &Catalog, instance: &Instance, revision: &Revision) -> BackupStatus {
        let (now, slug) = (self.repository.clock.now(), &instance.common.slug);
        let mut status =
            self.repository.log_of(instance).map(|log| BackupStatus::of_list(&log.backups)).unwrap_or_default();
        match instance.backed_up(catalog, revision) {
            Err(why) => status.not_backed_up = Some(why.into()),
            Ok(_) if instance.deletion.is_some() => status.late = status.failure.is_some() && !instance.spec.deleted,
            Ok(Backups { schedule, timeout, .. }) if instance.is_established() => {
                let since = status.latest.iter().map(|it| it.at).fold(instance.common.created_at, Timestamp::max);
                status.late = now > later(schedule.next(since, slug), schedule.period(now).min(*timeout));
                status.next_at = Some(schedule.next(now, slug));
            }
            Ok(_) => {}
        }
        status
    }

    /// The live instances whose backup is late or has failed, and then those that are not backed up at all. Among
    /// each, the one with the oldest backup comes first. Gives `limit` of them, and how many there are.
    pub async fn without_recent_backup(
        &self,
        caller: &Caller,
        offset: usize,
        limit: usize,
    ) -> Result<(Vec<(InstanceView, BackupStatus)>, usize)> {
        let (catalog, mut found) = (self.repository.catalog(), Vec::new());
        let instances = self.select(caller, &InstanceFilter::default());
        for instance in instances.iter().filter(|it| it.is_established() && !it.is_internal()) {
            let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
            let status = self.backup_status(&catalog, instance, &loaded.revision);
            if status.late || status.failure.is_some() || status.not_backed_up.is_some() {
                let rank = (status.not_backed_up.is_some(), status.latest.as_ref().map(|it| it.at));
                found.push(((rank, instance.common.created_at), instance, status));
            }
        }
        found.sort_unstable_by_key(|(rank, ..)| *rank);
        let total = found.len();
        let shown = found.into_iter().skip(offset).take(limit);
        Ok((shown.map(|(_, instance, status)| (InstanceView::from(&**instance), status)).collect(), total))
    }

    /// Of the live instance that has this name or id, or else of a deleted or purged one.
    pub async fn backups(&self, caller: &Caller, platform: Option<&str>, text: &str) -> Result<BackupsView> {
        let (repository, catalog) = (&self.repository, self.repository.catalog());
        let settings = catalog.environment.backups.as_ref();
        let (log, status) = match repository.visible(caller, &self.resolve(caller, platform, text).await?).await {
            Ok(instance) => {
                let log =
                    ActionLog::of(&instance, repository.action_logs.fresh(&instance.common.slug).await?.as_deref());
                let loaded = repository.revisions.get(&instance.spec.revision).await?;
                (Arc::new(log), self.backup_status(&catalog, &instance, &loaded.revision))
            }
            Err(unknown @ Error::NotFound(_)) => {
                let is_candidate =
                    |owner: &Owner, _: &str| caller.sees(owner) && platform.is_none_or(|it| owner.platform == it);
                let log = pick(text, &self.restorable(is_candidate))?.ok_or(unknown)?;
                (log.clone(), BackupStatus::of_list(&log.backups))
            }
            Err(error) => return Err(error),
        };
        Ok(BackupsView {
            instance: log.named.clone(),
            slug: log.slug.clone(),
            status,
            keep: settings.map(|it| it.keep),
            kept_until: log.purged_at.zip(settings).map(|(at, it)| later(at, retention_span(it, at))),
            default_backup: log.backups.default_choice().ok().map(|it| short_id(&it.id).into()),
            backups: log.backups.all.iter().rev().map(|backup| view(&log.backups, backup)).collect(),
        })
    }

    /// The logs of live and deleted instances, and of purged ones that have backups. `is_candidate` is given an owner and
    /// a service's id. From memory.
    pub(crate) fn restorable(&self, is_candidate: impl Fn(&Owner, &str) -> bool) -> Vec<Arc<ActionLog>> {
        let mut instances = self.repository.instances.all();
        instances.retain(|it| {
            it.common.is_admitted() && !it.awaits_resources() && is_candidate(&it.common.owner, &it.spec.service_id)
        });
        let slugs: HashSet<_> = instances.iter().map(|it| &it.common.slug).collect();
        let mut logs = self.repository.action_logs.all();
        logs.retain(|log| {
            let is_gone = log.purged_at.is_some() && !slugs.contains(&log.slug);
            is_gone && !log.backups.all.is_empty() && is_candidate(&log.owner, &log.service_id)
        });
        logs.extend(instances.iter().map(|it| Arc::new(ActionLog::of(it, self.repository.log_of(it).as_deref()))));
        logs
    }
}

/// The one that has, or last had, this name, id or slug. Pipelines use a name again and again, so one that is still there
/// comes before those that are purged.
pub(crate) fn pick(text: &str, logs: &[Arc<ActionLog>]) -> Result<Option<Arc<ActionLog>>> {
    let is_meant = |it: &&Arc<ActionLog>| {
        [&it.slug, &it.instance.id, &it.named.id, &it.named.name].iter().any(|known| *known == text)
    };
    let mut found: Vec<_> = logs.iter().filter(is_meant).collect();
    if found.iter().any(|log| log.purged_at.is_none()) {
        found.retain(|log| log.purged_at.is_none());
    }
    match found.as_slice() {
        [] | [_] => Ok(found.pop().cloned()),
        _ => Err(Error::Conflict(format!("'{text}' names several instances; pick one: {}", listing(found)))),
    }
}

/// For a message: some of them, by what no two have in common.
pub(crate) fn listing(mut logs: Vec<&Arc<ActionLog>>) -> String {
    logs.sort_by_key(|log| Reverse(log.purged_at.unwrap_or(Timestamp::MAX)));
    let describe = |it: &&Arc<ActionLog>| match it.purged_at {
        Some(at) => format!("{} ({}, purged {at:.0})", it.slug, it.named.name),
        None if it.is_of_deleted() => format!("{} ({}, deleted)", it.instance.id, it.named.name),
        None => format!("{} ({})", it.slug, it.named.name),
    };
    logs.iter().take(10).map(describe).collect::<Vec<_>>().join(", ")
}
