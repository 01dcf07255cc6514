//! The steps of a rotation that are not jobs: storing the next password, and switching to it.

use std::time::Duration;

use sutler_compositions::provider;

use super::run::Attendant;
use crate::planner::next_password;
use crate::records::{Changeover, Common, Instance};
use crate::repository::{LoadedRevision, Repository, Room};
use crate::support::{Error, Result};

/// One that is paused or broken must not keep the old password alive.
const FOR_DEPENDANTS: Duration = Duration::from_secs(60);
/// Between two reports of what a step waits for.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

impl Attendant<'_> {
    /// Returns once the resources have taken the stage up. The outer error is the store's.
    pub(super) async fn change_over(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        address: &str,
        switches: bool,
    ) -> Result<provider::Result<()>> {
        let (repository, run) = (&self.actions.repository, self.run());
        let Some(entry) = instance.rotating_password(address) else {
            return Ok(Err(provider::Error::permanent(format!("{address} is no longer a password with `onRotate`"))));
        };
        let mut next = None;
        if instance.changeover(entry).is_none() {
            if switches {
                return Ok(Err(provider::Error::permanent(format!("{address} was made anew meanwhile"))));
            }
            let next = next.insert(next_password(entry, &repository.random)?);
            if let Err(refusal) = self.actions.planner.check_rotation(instance, loaded, entry, next).await {
                // Otherwise it would be due again at once.
                let drop_request = |instance: &mut Instance| {
                    self.actions.election.must_be_held()?;
                    Ok(instance
                        .rotations
                        .get_mut(&entry.name)
                        .and_then(|it| it.requested_by.take_if(|_| refusal.permanent)))
                };
                repository.amend(instance, Room::Ending, drop_request).await?;
                return Ok(Err(refusal));
            }
        }
        let (until, changed) =
            (repository.clock.after(loaded.timeout), || Error::Busy(format!("{address} has changed meanwhile")));
        let stored = repository.amend(instance, Room::Ending, |instance| {
            self.actions.election.must_be_held()?;
            let latest = instance.rotating_password(address).ok_or_else(changed)?;
            let begin = || {
                let old = latest.password().unwrap_or_default().into();
                Some(Changeover { old, next: next.clone()?, has_switched: false, awaited_until: Some(until) })
            };
            let mut stage = instance.changeover(latest).cloned().or_else(begin).ok_or_else(changed)?;
            // The time may have run out in an earlier run.
            if (switches && !stage.has_switched) || stage.awaited_until.is_some_and(|end| end <= run.started_at) {
                (stage.has_switched, stage.awaited_until) = (stage.has_switched || switches, Some(until));
            }
            let rotation = instance.rotations.entry(entry.name.clone()).or_default();
            rotation.requested_by.take_if(|_| !switches);
            rotation.unfinished = Some(stage.clone());
            Ok(stage)
        });
        let (key, (_, stage)) = (instance.key(), stored.await?);
        let is_applied = |it: Option<&Instance>| it.is_none_or(|it| !it.awaits_changeover());
        if tokio::time::timeout(LOOK_AGAIN, repository.instances.until(&key, is_applied)).await.is_err() {
            let latest = repository.instances.cached(&key);
            let cause = match latest.as_ref().map_or("", |it| it.common.status.condition.message()) {
                "" => "waiting for its resources to be ready".to_owned(),
                cause => format!("waiting for its resources to be ready: {cause}"),
            };
            let permanent = stage.awaited_until.is_some_and(|end| repository.clock.now() >= end);
            return Ok(Err(provider::Error::new(cause, permanent)));
        }
        if stage.has_switched {
            let _ = tokio::time::timeout(FOR_DEPENDANTS, dependants_drop(repository, instance, &stage.old)).await;
        }
        Ok(Ok(()))
    }

    /// Once the server accepts only the new password.
    pub(super) async fn end_rotation(&self, address: &str) -> Result<()> {
        let repository = &self.actions.repository;
        let Some(instance) = repository.instance_of(&self.log) else { return Ok(()) };
        let Some(entry) = instance.rotating_password(address) else { return Ok(()) };
        let end = |instance: &mut Instance| {
            self.actions.election.must_be_held()?;
            let rotation = instance.rotations.get_mut(&entry.name);
            if let Some(rotation) = rotation.filter(|it| it.unfinished.as_ref().is_some_and(|it| it.has_switched)) {
                (rotation.unfinished, rotation.finished_at) = (None, Some(repository.clock.now()));
                instance.common.note(repository.clock.now(), format!("{address} was rotated"));
            }
            Ok(())
        };
        repository.amend(&instance, Room::Ending, end).await.map(drop)
    }
}

/// Returns once no binding or child, at any depth, has the password in its resources.
async fn dependants_drop(repository: &Repository, instance: &Instance, password: &str) {
    let has_dropped = |common: &Common| {
        let mut entries = common.status.resources.values().filter(|entry| !entry.pending_deletion);
        !common.is_provisioned() || entries.all(|entry| !entry.secrets.iter().any(|it| it == password))
    };
    for key in instance.bindings.keys() {
        repository.bindings.until(key, |it| it.is_none_or(|it| has_dropped(&it.common))).await;
    }
    for key in instance.children.keys() {
        repository.instances.until(key, |it| it.is_none_or(|it| has_dropped(&it.common))).await;
        if let Some(child) = repository.instances.cached(key) {
            Box::pin(dependants_drop(repository, &child, password)).await;
        }
    }
}
