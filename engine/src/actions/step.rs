//! One step of a run: whether it may start, its job, and waiting for that job's end.

use std::{sync::Arc, time::Duration};

use sutler_compositions::{
    job::{Ending, Job, JobRef, Stream},
    provider::{self, Health, Permits},
    secrets::Secrets,
};

use super::{Actions, ending, run::Attendant};
use crate::planner::{Checkpoints, Effect, is_lower, own_data_version};
use crate::records::{ActionKind, BackupReason, Entry, Instance, Managed, Phase, Request, Step, Trigger};
use crate::repository::LoadedRevision;
use crate::support::{Error, Result};

/// A listing finds what could not be removed, and what someone else has removed.
const BETWEEN_LISTINGS: u32 = 10;

impl Attendant<'_> {
    /// The outer error is the store's, and the inner one the step's.
    pub(super) async fn take(&mut self, step: Step) -> Result<provider::Result<Ending>> {
        let (repository, run) = (&self.actions.repository, self.run());
        let known = repository.instance_of(&self.log).map_or(self.log.instance.key(), |it| it.key());
        // From the store: an operation that is not there yet will see this run, and wait for it.
        let instance = repository.instances.fresh(&known).await?.filter(|it| it.common.slug == self.log.slug);
        let mut instance = Arc::unwrap_or_clone(instance.ok_or_else(|| Error::Busy("its record has moved".into()))?);
        let is_asked = matches!(run.trigger, Trigger::Request | Trigger::Schedule);
        let is_unbegun = run.done == 0 && run.attempts == 0;
        match instance.must_take(Request::Act) {
            Err(_) if instance.phase().is_suspended() && run.job.is_none() && !is_asked => {
                return Ok(Err(provider::Error::transient("the instance is paused")));
            }
            Err(busy) if is_asked && is_unbegun && run.kind.changes_instance() => {
                return Ok(Err(provider::Error::permanent(busy)));
            }
            Err(busy)
                if is_asked && run.job.is_none() && matches!(instance.phase(), Phase::Paused | Phase::HandedOver) =>
            {
                return Ok(Err(provider::Error::permanent(busy)));
            }
            _ => {}
        }
        if !instance.common.is_provisioned() || matches!(run.trigger, Trigger::Upgrade { .. }) {
            instance.spec = instance.desired_spec().clone();
        }
        let loaded = repository.revisions.get(&instance.spec.revision).await?;
        if let (Step::Drill, Some(source)) = (step, run.kind.source()) {
            return self.drill(&instance, &loaded, source).await.map(Ok);
        }
        if let (Step::Prepare | Step::Switch, ActionKind::Rotate { address, .. }) = (step, &run.kind) {
            let taken = self.change_over(&instance, &loaded, address, step == Step::Switch).await?;
            return Ok(taken.map(|()| Ending::Done(String::new())));
        }
        let (effect, mut secrets) = match self.actions.planner.effect_of(&instance, &loaded, &run.kind, step).await {
            Ok(planned) => planned,
            Err(error) => return Ok(Err(error)),
        };
        if let Some(wait) = self.relative_in_the_way(&instance).filter(|_| run.job.is_none()) {
            return Ok(Err(wait));
        }
        let ending = match &effect {
            Effect::Restart(entries) => self.restart(&instance, &loaded, entries).await,
            Effect::Command { .. } => match self.job(&instance, &loaded, effect, &mut secrets).await {
                Ok((job, intent)) => self.execute(&instance, job, intent, &secrets).await?,
                Err(error) => Err(error),
            },
        };
        let masked = |error: provider::Error| error.masked(|message| secrets.scrub(message));
        Ok(ending.map(|ending| ending::masked(ending, &secrets)).map_err(masked))
    }

    /// A child's data may be in its parent, so neither is backed up while the other is being changed. A parent waits only
    /// for jobs that have begun, and so never for a child that waits for it.
    fn relative_in_the_way(&self, instance: &Instance) -> Option<provider::Error> {
        let (repository, own) = (&self.actions.repository, &self.run().kind);
        let conflicts = |relative: Arc<Instance>, is_parent: bool| {
            repository.log_of(&relative).as_ref().and_then(|log| log.running()).is_some_and(|run| {
                let is_at_work = (is_parent && !matches!(run.kind, ActionKind::Drill(_))) || run.job.is_some();
                is_at_work && (own.changes_instance() || run.kind.changes_instance())
            })
        };
        let mut children = instance.children.keys().filter_map(|key| repository.instances.cached(key));
        let whose = match repository.parent_of(instance).is_some_and(|parent| conflicts(parent, true)) {
            true => Some("its parent"),
            false => children.any(|child| conflicts(child, false)).then_some("a child"),
        };
        whose.map(|whose| provider::Error::transient(format!("waiting for an action of {whose}")))
    }

    /// With the digest of the place that a load writes to, for a dump. Adds the store's secrets.
    async fn job(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        effect: Effect,
        secrets: &mut Secrets,
    ) -> provider::Result<(Job, Option<String>)> {
        let (Actions { planner, repository, .. }, log, run) = (self.actions, &*self.log, self.run());
        let (mut target, version) = (effect.target(), own_data_version(&loaded.revision));
        let Effect::Command { command, runtime } = effect else { unreachable!("a restart has no job") };
        let stream = match (run.step(), run.kind.source()) {
            (Some(Step::Dump(reason)), source) => {
                target = planner.effect_of(instance, loaded, &run.kind, Step::Load).await?.0.target();
                let store = planner.backup_store().await?;
                secrets.extend(&store.secrets());
                let key = log.backups.key.clone().unwrap_or_else(|| store.first_key(&log.slug));
                let is_unknown = log.backups.listed_at.as_ref() != Some(&store.settings.repository)
                    || log.backups.since_listing >= BETWEEN_LISTINGS;
                let mut forget = log.backups.expiring(&store.settings, reason, repository.clock.now());
                // Until an upgrade has finished, later backups may hold data that is half converted.
                let from_before = log
                    .backups
                    .all
                    .iter()
                    .filter(|it| instance.is_upgrading && it.reason == BackupReason::BeforeChange);
                from_before.for_each(|backup| forget.retain(|id| *id != backup.id));
                let awaited = self.actions.awaited.lock();
                forget.retain(|id| {
                    !is_unknown && !awaited.values().chain(source.map(|it| &it.backup)).any(|it| it == id)
                });
                // That is another version, so a load of it runs `after` again.
                let version = if instance.is_upgrading { format!("{version}-unfinished") } else { version };
                Stream::ToBackup {
                    repository: store.repository(&log.slug, &key),
                    tag: reason.tag(&version),
                    is_unknown,
                    forget,
                }
            }
            (Some(Step::Load), Some(source)) if source.slug != log.slug && source.target == target => {
                return Err(provider::Error::permanent("its `load` would write to the instance that the backup is of"));
            }
            (Some(Step::Load), Some(source)) if is_lower(given(&source.data_version), given(&version)) => {
                let (of_backup, way_out) = (&source.data_version, "roll that out first, or name an older backup");
                let version = given(&version).unwrap_or("none");
                return Err(provider::Error::permanent(format!(
                    "the backup has the dataVersion {of_backup}, and the instance {version}; {way_out}"
                )));
            }
            (Some(Step::Load), Some(source)) => {
                let store = planner.backup_store().await?;
                secrets.extend(&store.secrets());
                Stream::FromBackup {
                    repository: store.repository(&source.slug, &source.key),
                    backup: source.backup.clone(),
                }
            }
            _ => Stream::Kept,
        };
        let name = format!("{}-{}-{}-{}", log.slug, run.number, run.done + 1, run.attempts + 1);
        let job = Job {
            at: JobRef { name, namespace: runtime.image.as_ref().map(|_| runtime.namespace.clone()) },
            cluster: planner.cluster(&self.placed()).await?,
            owner: log.slug.clone(),
            labels: loaded.revision.blueprint.labels.clone(),
            runtime,
            command,
            stream,
            timeout: repository.clock.until(run.deadline).max(Duration::from_secs(1)),
        };
        Ok((job, target))
    }

    async fn execute(
        &mut self,
        instance: &Instance,
        mut job: Job,
        target: Option<String>,
        secrets: &Secrets,
    ) -> Result<provider::Result<Ending>> {
        let earlier = self.run().job.clone();
        match (&earlier, &mut job.stream) {
            (None, _) => {
                let before = self.log.clone();
                self.store(|log| ending::intend(log, &job, &target)).await?;
                // Of two that have stored their jobs at the same moment, at least one sees the other's now.
                if let Some(wait) = self.relative_in_the_way(instance) {
                    self.store(|log| (log.runs, log.backups) = (before.runs.clone(), before.backups.clone())).await?;
                    return Ok(Err(wait));
                }
            }
            (Some(started), Stream::ToBackup { is_unknown, forget, .. }) => {
                (*is_unknown, *forget) = (started.lists, started.forget.clone());
            }
            (Some(_), _) => {}
        }
        job.at = earlier.as_ref().map_or(job.at, |started| started.at.clone());
        let mut failures = 0;
        loop {
            match self.actions.jobs.run(&job, earlier.is_some()).await {
                Err(error) if !error.permanent => {
                    self.store_run(|run| run.description = secrets.scrub(&error.message)).await?;
                    self.actions.pause(&mut failures).await;
                }
                ending => return Ok(ending),
            }
        }
    }

    async fn restart(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        entries: &[Entry],
    ) -> provider::Result<Ending> {
        let (subject, run) = (instance.subject(), self.run());
        let token = format!("{}-{}-{}", run.started_at.as_second(), run.number, run.done + 1);
        for entry in entries {
            let context =
                self.actions.planner.context(&subject, &self.log.slug, loaded, entry.clone(), Checkpoints::Refused);
            let request = context.request(Permits::default(), true).await?;
            let named = |cause| format!("{}: {cause}", entry.address);
            match context.provider()?.restart(&request, &token, &context).await? {
                Health::Ready => {}
                Health::Waiting(cause) => return Err(provider::Error::transient(named(cause))),
                Health::Failed(cause) => return Err(provider::Error::permanent(named(cause))),
            }
        }
        Ok(Ending::Done(String::new()))
    }
}

fn given(data_version: &str) -> Option<&str> {
    Some(data_version).filter(|it| !it.is_empty())
}
