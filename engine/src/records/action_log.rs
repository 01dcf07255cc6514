//! The record of an instance's runs and backups. It goes by the slug, so it follows the resources through a delete and
//! an undelete, and it outlives them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_catalog::{Backups, Catalog, Revision};
use sutler_store::{Kind, Summary};

use super::{
    action_run::{ActionKind, ActionRun, Trigger},
    backup::BackupList,
    caller::{Caller, Role},
    codec::{Stored, Versioned},
    common::keep_last,
    ids::{InstanceRef, Named, Owner},
    instance::{Dependant, Instance},
};
use crate::support::{Error, Result};

const PAST_RUNS: usize = 10;
/// The platform of the scratch instances that drills make.
pub const DRILL_PLATFORM: &str = "sutler-drill";
/// With `--allow`, it lets a destructive change go ahead without a backup.
pub(crate) const NO_BACKUP: &str = "no-backup";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ActionLog {
    pub slug: String,
    /// As of the last run.
    pub instance: InstanceRef,
    /// As its owner last knew it.
    pub named: Named,
    pub owner: Owner,
    pub service_id: String,
    pub service: String,
    pub cluster: Option<String>,
    /// Oldest first. Only the last may be running.
    pub runs: Vec<ActionRun>,
    /// By the name of each action: when it was last started.
    pub started: BTreeMap<String, Timestamp>,
    pub backups: BackupList,
    /// When the instance's resources were first ordered, and when they were deleted.
    pub ordered_at: Timestamp,
    pub purged_at: Option<Timestamp>,
}

impl ActionLog {
    /// With what `earlier` has of runs and backups.
    pub fn of(instance: &Instance, earlier: Option<&Self>) -> Self {
        let (runs, started, backups) =
            earlier.map(|it| (it.runs.clone(), it.started.clone(), it.backups.clone())).unwrap_or_default();
        Self {
            slug: instance.common.slug.clone(),
            instance: instance.reference(),
            named: Named { id: instance.identity(instance.requested_spec()).id, ..instance.named() },
            owner: instance.common.owner.clone(),
            service_id: instance.spec.service_id.clone(),
            service: instance.spec.service.clone(),
            cluster: instance.cluster.clone(),
            runs,
            started,
            backups,
            ordered_at: instance.first_ordered_at.unwrap_or(instance.common.created_at),
            purged_at: None,
        }
    }

    /// Its instance is deleted and kept, and so has an id of its own.
    pub fn is_of_deleted(&self) -> bool {
        self.purged_at.is_none() && self.instance.id != self.named.id
    }

    pub fn running(&self) -> Option<&ActionRun> {
        self.runs.last().filter(|run| run.is_running())
    }

    /// Those that the caller may see, newest first.
    pub fn runs_for(&self, caller: &Caller) -> impl Iterator<Item = &ActionRun> {
        self.runs.iter().rev().filter(|run| caller.role == Role::Operator || !run.kind.is_operators())
    }

    pub fn run_for(&self, trigger: &Trigger) -> Option<&ActionRun> {
        self.runs.iter().rfind(|run| run.trigger == *trigger)
    }

    /// One runs at a time.
    pub fn begin(&mut self, mut run: ActionRun) -> Result<&ActionRun> {
        if let Some(other) = self.running() {
            let (name, action) = (&self.named.name, other.kind.title());
            return Err(Error::Busy(format!("instance '{name}' is busy with {action}")));
        }
        run.number = self.runs.last().map_or(1, |last| last.number + 1);
        self.started.insert(run.kind.name().to_owned(), run.started_at);
        self.runs.push(run);
        keep_last(&mut self.runs, PAST_RUNS);
        Ok(&self.runs[self.runs.len() - 1])
    }

    /// For a copy: what was running is another broker's, and the repository may have changed since.
    pub fn detach(&mut self, now: Timestamp) {
        self.backups.listed_at = None;
        if let Some(run) = self.runs.last_mut().filter(|run| run.is_running()) {
            run.description = "it was under way when the state was copied".into();
            (run.has_succeeded, run.job) = (Some(false), None);
            self.finish(now);
        }
    }

    /// Ends the last run, whose outcome is known.
    pub fn finish(&mut self, now: Timestamp) {
        let Some(run) = self.runs.last_mut() else { return };
        run.finished_at = Some(now);
        if let ActionKind::Action { params, .. } = &mut run.kind {
            params.clear();
        }
    }
}

impl InstanceRef {
    pub(crate) fn no_run(&self, number: u64) -> Error {
        Error::NotFound(format!("instance '{}' has no run {number} among its last ten", self.id))
    }
}

impl Instance {
    pub fn is_scratch(&self) -> bool {
        self.common.owner.platform == DRILL_PLATFORM
    }

    /// The one that it is a copy of.
    pub fn is_scratch_of(&self, other: &Dependant) -> bool {
        self.loading.as_ref().is_some_and(|loading| other.slug.starts_with(&loading.slug))
    }

    /// The settings that its backups follow, or why it has none. `revision` is its own.
    pub fn backed_up<'a>(&self, catalog: &'a Catalog, revision: &Revision) -> Result<&'a Backups, &'static str> {
        let served = || self.spec.plan_in(catalog).and_then(|plan| plan.revision.backup());
        match (&catalog.environment.backups, revision.backup()) {
            _ if self.is_scratch() => Err("it is a drill's scratch instance"),
            _ if self.is_spare() => Err("it is a spare"),
            (_, None) if served().is_none() => Err("its service has no `backup`"),
            (None, _) => Err("the Environment has no repository for backups"),
            (_, None) => Err("its revision has no `backup`; a rollout or an upgrade gives it one"),
            (Some(backups), Some(_)) => Ok(backups),
        }
    }
}

impl Versioned for ActionLog {}

impl Stored for ActionLog {
    const KIND: Kind = Kind::ActionLog;

    fn summary(&self) -> Summary {
        [("id", self.named.id.clone()), ("service", self.service.clone())].into()
    }
}
