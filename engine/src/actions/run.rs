//! Takes one run through its steps. Each job is stored before it starts, and cleared before the next.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use sutler_catalog::EventType;
use sutler_compositions::{job::Snapshot, provider};

use super::{Actions, ending};
use crate::records::{
    ActionKind, ActionLog, ActionRun, AuditOutcome, Caller, DRILL_PLATFORM, Instance, Managed, Notice, Placed,
    StartedJob, Subject, Trigger,
};
use crate::repository::Room;
use crate::support::{Error, Result, later, pause_after};

/// For a job that cannot be cleared, after its run's deadline.
const CLEARING_GRACE: Duration = Duration::from_mins(5);
const LISTING_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A run, as the log had it when it was last read or written.
pub(super) struct Attendant<'a> {
    pub actions: &'a Actions,
    pub log: Arc<ActionLog>,
}

impl Actions {
    /// Returns once the log has no run under way.
    pub(super) async fn attend(self: Arc<Self>, slug: String) {
        let mut failures = 0;
        while let Some(log) = self.repository.action_logs.cached(&slug).filter(|log| log.running().is_some()) {
            match (Attendant { actions: &self, log }).advance().await {
                Ok(()) => failures = 0,
                Err(error) => {
                    tracing::info!(slug, %error, "the run will go on later");
                    self.pause(&mut failures).await;
                }
            }
        }
    }
}

impl Attendant<'_> {
    pub fn run(&self) -> &ActionRun {
        self.log.runs.last().expect("only a log with a run is attended")
    }

    /// Fails unless the run is as this attendant knows it, and this replica leads.
    pub(super) async fn store(&mut self, edit: impl Fn(&mut ActionLog)) -> Result<()> {
        let superseded = || Error::Busy("the run has changed meanwhile".into());
        let written = self.actions.repository.action_logs.update(&self.log.slug, Room::Ending, |log| {
            self.actions.election.must_be_held()?;
            if log.runs.last() != Some(self.run()) {
                return Err(superseded());
            }
            edit(log);
            Ok(())
        });
        self.log = written.await?.ok_or_else(superseded)?.0;
        self.actions.election.must_be_held()
    }

    pub(super) async fn store_run(&mut self, edit: impl Fn(&mut ActionRun)) -> Result<()> {
        self.store(|log| log.runs.last_mut().into_iter().for_each(&edit)).await
    }

    /// Does the next thing, and stores that it is done.
    async fn advance(&mut self) -> Result<()> {
        let (actions, run) = (self.actions, self.run().clone());
        if let Some(job) = run.job.as_ref().filter(|job| job.is_over) {
            return self.clear(job).await;
        }
        let Some(step) = run.step().filter(|_| run.has_succeeded.is_none()) else { return self.finish().await };
        if run.is_aborted {
            return self.store(|log| ending::stop(log, "it was aborted")).await;
        }
        let log = self.log.clone();
        let late = match run.description.as_str() {
            "" => "it did not finish in time".to_owned(),
            cause => format!("it did not finish in time: {cause}"),
        };
        let is_aborted = |log: Option<&ActionLog>| {
            log.and_then(ActionLog::running).is_some_and(|it| it.is_aborted && it.number == run.number)
        };
        let outcome = tokio::select! {
            biased;
            why = actions.cancellation(&log, &run) => return self.store(|log| ending::stop(log, why)).await,
            _ = actions.repository.action_logs.until(&log.slug, is_aborted) => return Ok(()),
            () = actions.repository.clock.reach(run.deadline) => Ok(Err(provider::Error::permanent(late))),
            outcome = self.take(step) => outcome,
        };
        let now = actions.repository.clock.now();
        match outcome? {
            Ok(ending) => self.store(|log| ending::take_in(log, &ending, now)).await,
            Err(error) if error.permanent => self.store(|log| ending::fail(log, &error.message, now)).await,
            Err(error) => {
                self.store_run(|run| run.description.clone_from(&error.message)).await?;
                Err(Error::unavailable(error.message))
            }
        }
    }

    pub(super) fn placed(&self) -> Placed {
        self.log.cluster.clone().map_or(Placed::Home, Placed::Named)
    }

    async fn clear(&mut self, job: &StartedJob) -> Result<()> {
        let Actions { planner, jobs, repository, .. } = self.actions;
        let cleared = async { jobs.clear(&planner.cluster(&self.placed()).await?, &job.at).await };
        match cleared.await {
            // By its deadline, a Job has ended by itself.
            Err(error) if !error.permanent && repository.clock.now() < later(self.run().deadline, CLEARING_GRACE) => {
                return Err(Error::unavailable(error.message));
            }
            Err(error) => tracing::warn!(job = job.at.name, %error, "a job may be left behind"),
            Ok(()) => {}
        }
        // A dump that was cut off may have stored its backup, and removed others.
        let found = if job.store.is_some() && !job.has_reported { self.list().await } else { None };
        self.store(|log| ending::clear(log, found.as_deref())).await
    }

    /// One try, since a delete may be waiting. The next backup lists the repository in any case.
    async fn list(&self) -> Option<Vec<Snapshot>> {
        let store = self.actions.planner.backup_store().await.ok()?;
        let repository = store.repository(&self.log.slug, self.log.backups.key.as_ref()?);
        tokio::time::timeout(LISTING_LIMIT, self.actions.jobs.list(&repository)).await.ok()?.ok()
    }

    async fn finish(&mut self) -> Result<()> {
        let (Actions { repository, metrics, .. }, run) = (self.actions, self.run().clone());
        let failure = Some(&run.description).filter(|_| run.has_succeeded != Some(true));
        let has_upgraded = failure.is_none() && matches!(run.trigger, Trigger::Upgrade { is_after: true, .. });
        // Another request may have taken the place of the one that waited for it.
        if let Some(instance) = repository.instance_of(&self.log).filter(|it| has_upgraded && it.is_upgrading) {
            repository.amend(&instance, Room::Ending, |it| Ok(std::mem::take(&mut it.is_upgrading))).await?;
        }
        match (&run.kind, repository.instance_of(&self.log).filter(|it| it.loading.is_some())) {
            (ActionKind::Drill(_), _) => self.actions.remove_scratch(&self.scratch()).await?,
            (ActionKind::Rotate { address, .. }, _) if failure.is_none() => self.end_rotation(address).await?,
            // A copy waits until its order is committed, since a retry may make its resources anew.
            (_, Some(instance)) if run.trigger == Trigger::Recovery => {
                repository.amend(&instance, Room::Ending, |instance| Ok(instance.loading.take())).await?;
            }
            _ => {}
        }
        let (now, instance) = (repository.clock.now(), repository.instance_of(&self.log));
        let is_stopped = run.is_aborted || run.cancellation(instance.as_deref()).is_some();
        let is_news = !is_stopped && self.log.owner.platform != DRILL_PLATFORM;
        if let Some(cause) = failure.filter(|_| is_news) {
            let is_backup = matches!(run.kind, ActionKind::Backup | ActionKind::Drill(_));
            let kind = if is_backup { EventType::BackupFailed } else { EventType::ActionFailed };
            let data = json!({"action": run.kind.name(), "requestedBy": run.requested_by, "cause": cause});
            let notice = Notice::new(kind, json!([self.log.slug, run.number, run.started_at]), now, data);
            repository.publish(notice, instance.map(|it| it.subject()).as_ref()).await?;
        }
        self.store(|log| log.finish(now)).await?;
        metrics.run_ended(self.run());
        let outcome = failure.cloned().map_or(AuditOutcome::Succeeded, AuditOutcome::Failed);
        tracing::info!(instance = self.log.instance.id, action = run.kind.name(), cause = run.description, "ended");
        let (caller, subject) = (Caller::named(&run.requested_by), Subject::Instance(self.log.instance.clone()));
        repository.audit.record_soon(&caller, format!("run {}", run.kind.name()), Some(&subject), outcome).await;
        Ok(())
    }
}

impl Actions {
    pub(super) async fn pause(&self, failures: &mut u32) {
        tokio::time::sleep(pause_after(*failures, LONGEST_PAUSE, &self.repository.random)).await;
        *failures += 1;
    }

    /// Returns when the run must stop, and tells why.
    async fn cancellation(&self, log: &ActionLog, run: &ActionRun) -> &'static str {
        let repository = &self.repository;
        loop {
            let instance = repository.instance_of(log);
            let key = instance.as_ref().map_or(log.instance.key(), |it| it.key());
            // The cache may be behind the request that began the run.
            if run.cancellation(instance.as_deref()).is_some() {
                let is_confirmed = repository.instances.fresh(&key).await.is_ok();
                match run.cancellation(repository.instance_of(log).as_deref()) {
                    Some(why) if is_confirmed => return why,
                    Some(_) => tokio::time::sleep(LONGEST_PAUSE).await,
                    None => {}
                }
                continue;
            }
            let is_over =
                |it: Option<&Instance>| run.cancellation(it.filter(|it| it.common.slug == log.slug)).is_some();
            repository.instances.until(&key, is_over).await;
        }
    }
}
