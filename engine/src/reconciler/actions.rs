//! Where a pass waits for a run: a backup before data is destroyed, the load of a copy, or what someone else began.

use std::time::Duration;

use super::{Reconciler, converge::Pass, result::PassResult};
use crate::planner::load_steps;
use crate::records::{
    ActionKind, ActionLog, ActionRun, BINDING_PREFIX, BackupReason, BackupSource, CREDENTIALS, Caller, Consent,
    DataInDoubt, Instance, NO_BACKUP, OperationState, Phase, Removal, Step, Trigger, short_id,
};
use crate::repository::{LoadedRevision, Room};
use crate::support::{Result, later};

/// After a backup that nobody is told to ask for again has failed.
const RETRY: Duration = Duration::from_secs(600);

impl Reconciler {
    /// Begins the run unless its trigger has had it, and tells how it stands. With `retries`, a failure is not final.
    pub(super) async fn await_run(&self, instance: &Instance, run: ActionRun, retries: bool) -> Result<PassResult> {
        let clock = &self.repository.clock;
        let pause = |run: &ActionRun| {
            let failed_at = run.finished_at.filter(|_| retries && run.state() == OperationState::Failed);
            failed_at.map(|at| clock.until(later(at, RETRY)))
        };
        let is_due = |log: &ActionLog| {
            log.running().is_none() && log.run_for(&run.trigger).is_none_or(|it| pause(it) == Some(Duration::ZERO))
        };
        let log = self.repository.begin_run(instance, |log| Ok(is_due(log).then(|| run.clone()))).await?;
        let title = match &run.kind {
            ActionKind::Backup => "taking a backup first".to_owned(),
            ActionKind::Restore(source) => format!("loading the backup {}", short_id(&source.backup)),
            kind => format!("running {}", kind.name()),
        };
        let mut result = PassResult::default();
        match log.as_ref().and_then(|log| log.run_for(&run.trigger)).filter(|own| !own.is_running()) {
            None => result.waiting.push(title),
            Some(own) if own.state() == OperationState::Succeeded => {}
            Some(own) => {
                result.failed.push(format!("{title}: {}", own.description));
                result.next = pause(own).map_or(result.next, |pause| result.next.within(pause));
            }
        }
        Ok(result)
    }

    /// Ready at once for an instance that has no backups, or no data to put in one.
    async fn back_up_first(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        (trigger, reason): (Trigger, BackupReason),
        retries: bool,
    ) -> Result<PassResult> {
        let (catalog, common) = (self.repository.catalog(), &instance.common);
        let has_data = common.is_provisioned()
            && common.status.condition.phase() != Phase::Lost
            && instance.loading.is_none()
            && !instance.spec.deleted;
        let Some(backups) = instance.backed_up(&catalog, &loaded.revision).ok().filter(|_| has_data) else {
            return Ok(PassResult::default());
        };
        let (steps, now) = (vec![Step::Dump(reason)], self.repository.clock.now());
        let run = ActionRun::new(ActionKind::Backup, steps, trigger, &Caller::sutler(), backups.timeout, now);
        self.await_run(instance, run, retries).await
    }

    /// Leaves out those that let something be destroyed, until a backup has been taken for each.
    pub(super) async fn backed_consents(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        consents: Vec<Consent>,
    ) -> Result<Vec<Consent>> {
        let mut backed = Vec::new();
        for consent in consents {
            let needs_backup = !instance.common.status.consents_used.contains(&consent.id)
                && consent.allow.iter().any(|name| may_hold_data(name))
                && !consent.allow.iter().any(|name| name == NO_BACKUP);
            let occasion = (Trigger::Consent(consent.id), BackupReason::BeforeChange);
            let is_at_rest = matches!(instance.phase(), Phase::Ready | Phase::Degraded | Phase::Lost);
            if !needs_backup || !is_at_rest || self.back_up_first(instance, loaded, occasion, true).await?.is_ready() {
                backed.push(consent);
            }
        }
        Ok(backed)
    }
}

/// Of a name that `--allow` takes.
pub(super) fn may_hold_data(address: &str) -> bool {
    address != CREDENTIALS && !address.starts_with(BINDING_PREFIX)
}

impl Pass<'_, Instance> {
    /// For a run that has begun, and that the operation must not cut across.
    pub(super) async fn await_action(&self, is_in_the_way: impl Fn(&ActionKind) -> bool) -> Result<PassResult> {
        let log = self.reconciler.repository.log_of(self.instance);
        let running = log.as_ref().and_then(|log| log.running()).filter(|run| is_in_the_way(&run.kind));
        let waiting = running.map(|run| PassResult::waiting_for(format!("waiting for {}", run.kind.title())));
        let mut result = waiting.unwrap_or_default();
        if !result.is_ready() {
            result.next = self.serve_rotation().await?.next;
        }
        self.with_time_for(result).await
    }

    pub(super) async fn back_up_before_change(&self, allow: &[String]) -> Result<PassResult> {
        if allow.iter().any(|name| name == NO_BACKUP) {
            return Ok(PassResult::default());
        }
        let loaded = self.reconciler.repository.revisions.get(&self.instance.spec.revision).await?;
        let occasion = (Trigger::operation_of(self.instance), BackupReason::BeforeChange);
        let result = self.reconciler.back_up_first(self.instance, &loaded, occasion, false).await?;
        self.with_time_for(refusing(result, &format!("--allow {NO_BACKUP} goes on without"))).await
    }

    /// Of a deleted instance, while it still runs.
    pub(super) async fn back_up_deleted(&self, retries: bool) -> Result<PassResult> {
        let occasion = (Trigger::Deletion { uid: self.instance.common.uid() }, BackupReason::Final);
        self.reconciler.back_up_first(self.instance, self.loaded, occasion, retries).await
    }

    /// A backup that fails stops the first request. It does not stop a second one, or the end of a deleted instance's
    /// time: otherwise a tenant whose dump always fails could never delete, or could fill the cluster.
    pub(super) async fn back_up_before_purge(&self) -> Result<PassResult> {
        let common = &self.instance.common;
        let log = self.reconciler.repository.log_of(self.instance);
        let earlier = common.past.iter().rev().take_while(|it| it.removal().is_some()).find_map(|it| {
            let trigger = Trigger::Operation { uid: common.uid(), generation: it.generation };
            log.as_ref()?.run_for(&trigger).filter(|run| !run.is_running()).map(ActionRun::state)
        });
        let occasion = (Trigger::operation_of(self.instance), BackupReason::Final);
        let own = self.reconciler.back_up_first(self.instance, self.loaded, occasion, earlier.is_none());
        let regardless = |result| PassResult { failed: Vec::new(), ..result };
        let result = match earlier {
            _ if self.operation().removal() != Some(Removal::Normal) => PassResult::default(),
            _ if self.instance.deletion.is_some() => regardless(self.back_up_deleted(false).await?),
            Some(OperationState::Succeeded) => PassResult::default(),
            Some(_) => regardless(own.await?),
            None => {
                refusing(own.await?, "its bindings are revoked but its data stays, and a second delete goes on without")
            }
        };
        if result.is_ready() { self.await_action(|_| true).await } else { self.with_time_for(result).await }
    }

    /// Call it once the resources are ready.
    pub(super) async fn load(&self, source: &BackupSource) -> Result<PassResult> {
        let (repository, instance) = (&self.reconciler.repository, self.instance);
        // The load reads what the resources have shown.
        self.writer.conclude(|_| {}).await?;
        let checks = instance.is_scratch() && self.loaded.revision.backup().is_some_and(|it| it.get("check").is_some());
        let (load, for_upgrade) = load_steps(&self.loaded.revision, source);
        let steps = load.into_iter().chain(checks.then_some(Step::Check)).collect();
        let trigger =
            if instance.common.is_provisioned() { Trigger::Recovery } else { Trigger::operation_of(instance) };
        let timeout = repository.catalog().environment.backups.as_ref().map_or(self.loaded.timeout, |it| it.timeout);
        let (kind, by) = (ActionKind::Restore(source.clone()), self.operation().requester());
        let run = ActionRun::new(kind, steps, trigger, &by, timeout + for_upgrade, repository.clock.now());
        self.with_time_for(self.reconciler.await_run(instance, run, false).await?).await
    }

    /// Before a repair: backups of the empty instance must not pass for the lost data.
    pub(super) async fn mark_data_in_doubt(&self) -> Result<()> {
        let repository = &self.reconciler.repository;
        let is_lost = self.instance.common.status.condition.phase() == Phase::Lost;
        if is_lost && repository.log_of(self.instance).is_some_and(|log| !log.backups.all.is_empty()) {
            let doubt = |log: &mut ActionLog| {
                log.backups.cast_doubt("its data was lost, and it was made anew".into(), false);
                Ok(())
            };
            repository.action_logs.update(&self.instance.common.slug, Room::Ending, doubt).await?;
        }
        Ok(())
    }

    pub(super) fn fault_in_data(&self) -> Option<String> {
        let log = self.reconciler.repository.log_of(self.instance)?;
        log.backups.doubt.as_ref().filter(|doubt| doubt.is_fault).map(DataInDoubt::message)
    }

    /// The backups of an abandoned instance may be another broker's now, so they are left alone.
    pub(super) async fn close_log(&self) -> Result<()> {
        let (repository, instance) = (&self.reconciler.repository, self.instance);
        let (logs, slug, now) = (&repository.action_logs, &instance.common.slug, repository.clock.now());
        if repository.log_of(instance).is_none() {
            return Ok(());
        }
        self.writer.intend(Room::Ending).await?;
        let is_abandoned = self.operation().removal() == Some(Removal::Abandon);
        logs.delete_if(slug, |log| is_abandoned || log.backups.key.is_none()).await?;
        let close = |log: &mut ActionLog| {
            *log = ActionLog { purged_at: log.purged_at.or(Some(now)), ..ActionLog::of(instance, Some(log)) };
            Ok(())
        };
        logs.update(slug, Room::Ending, close).await.map(drop)
    }

    /// A run has a deadline of its own, so the time spent on it does not count against the operation's.
    pub(super) async fn with_time_for(&self, mut result: PassResult) -> Result<PassResult> {
        let (clock, timeout) = (&self.reconciler.repository.clock, self.loaded.timeout);
        if !result.waiting.is_empty() && self.operation().is_running() {
            result.next = result.next.within(timeout / 4);
            if clock.until(self.operation().deadline) < timeout * 3 / 4 {
                let deadline = clock.after(timeout);
                self.writer.conclude(|instance| instance.common.operation.deadline = deadline).await?;
            }
        }
        Ok(result)
    }
}

fn refusing(mut result: PassResult, way_out: &str) -> PassResult {
    std::mem::take(&mut result.failed).into_iter().for_each(|cause| result.refuse(format!("{cause}; {way_out}")));
    result
}
