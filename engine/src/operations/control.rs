//! Stepping in: pausing, resuming, repairing and aborting.

use std::sync::Arc;

use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operations, Target};
use crate::queries::{InstanceView, Receipt};
use crate::records::{
    Binding, Caller, Consent, Control, Failure, Instance, InstanceFilter, InstanceRef, Phase, Remark, Request, Stage,
    Subject, allowing,
};
use crate::repository::Room;
use crate::support::{Error, Result};

const WRITES_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Switch {
    /// Nothing of a paused instance or its bindings is touched, and it takes no requests.
    Pause,
    Resume,
    /// Accepts that what was lost is gone, and lets it be made anew, empty.
    Repair,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Switched {
    pub done: Vec<InstanceView>,
    pub failed: Vec<Remark>,
}

impl Operations {
    /// `allow` is for a repair: what the instance and its bindings may destroy to become ready again.
    pub async fn switch(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        switch: Switch,
        allow: &[String],
    ) -> Result<InstanceView> {
        let repository = &self.repository;
        let answer = async {
            caller.must_be_operator(&format!("{switch} an instance"))?;
            if switch != Switch::Repair && !allow.is_empty() {
                return Err(Error::Invalid("only a repair can allow something".into()));
            }
            let read = repository.visible(caller, reference).await?;
            let deadline = repository.clock.after(repository.revisions.get(&read.spec.revision).await?.timeout);
            let (bindings, id) = (repository.bindings_of(&read).await?, repository.random.value());
            let edited = repository.amend(&read, Room::Ending, |instance| {
                match switch {
                    Switch::Pause => pause(instance)?,
                    Switch::Resume => resume(instance, deadline)?,
                    Switch::Repair => {
                        repair(instance, &bindings, Consent { id, allow: allow.into(), repair_until: Some(deadline) })?
                    }
                }
                instance.common.note(repository.clock.now(), format!("{switch} requested by {}", caller.name));
                Ok(())
            });
            let mut instance = edited.await?.0;
            if switch == Switch::Repair && instance.phase() == Phase::RestoreFailed {
                // On the revision that it was ordered with, which is not why it has failed.
                let spec = instance.requested_spec().clone();
                let loaded = repository.revisions.get(&spec.revision).await?;
                let receipt = self.begin_update(caller, &instance, Target { spec, loaded }, allow).await?;
                self.record_request(caller, "retry", &receipt).await;
                instance = repository.visible(caller, reference).await?;
            }
            Ok(InstanceView::from(&*instance))
        };
        let subject = Subject::Instance(reference.clone());
        repository.audit.answered(caller, allowing(&switch.to_string(), allow), Some(&subject), answer.await).await
    }

    /// Switches those of the filter's instances that it applies to: running, paused or lost ones.
    pub async fn switch_all(
        &self,
        caller: &Caller,
        filter: &InstanceFilter,
        switch: Switch,
        allow: &[String],
    ) -> Result<Switched> {
        caller.must_be_operator("pause, resume or repair instances")?;
        let mut instances = self.queries.select_with_deleted(caller, filter);
        instances.retain(|instance| {
            let bindings =
                || instance.bindings.keys().filter_map(|key| self.repository.bindings.cached(key)).collect::<Vec<_>>();
            match switch {
                Switch::Pause => instance.control == Control::Active,
                Switch::Resume => instance.control == Control::Paused,
                Switch::Repair => {
                    let needs = |phase| is_in(phase, instance, &bindings());
                    instance.phase().takes(Request::Repair)
                        && (needs(Phase::Lost) || (!allow.is_empty() && needs(Phase::Degraded)))
                }
            }
        });
        let switch_one = |it: Arc<Instance>| async move { self.switch(caller, &it.reference(), switch, allow).await };
        Ok(for_each(instances, switch_one).await)
    }

    /// Stops waiting for an order or update. An update is rolled back, and an order fails. For its owner or the
    /// operator. The receipt is that of the aborted operation. With `operation`, no other is aborted.
    pub async fn abort(&self, caller: &Caller, reference: &InstanceRef, operation: Option<&str>) -> Result<Receipt> {
        let repository = &self.repository;
        let answer = async {
            let read = repository.managed(caller, reference).await?;
            let rollback_time = repository.revisions.get(&read.spec.revision).await?.timeout;
            let aborted = repository.amend(&read, Room::Ending, |instance| {
                instance.must_take(Request::Abort)?;
                let common = &mut instance.common;
                if operation.is_some_and(|meant| meant != common.token().to_string()) {
                    return Err(Error::VersionConflict("that operation has ended, and another is under way".into()));
                }
                if common.operation.update().is_some_and(|update| update.by_operator) {
                    caller.must_be_operator("abort a rollout's or the operator's update")?;
                }
                match common.operation.stage {
                    Stage::Checking | Stage::Applying => {}
                    Stage::RollingBack(_) => return Ok(true),
                    Stage::Pruning => {
                        return Err(Error::Unsupported("the change has taken hold, and cannot be undone".into()));
                    }
                }
                let cause = match common.operation.description.as_str() {
                    "" => format!("aborted by {}", caller.name),
                    awaited => format!("aborted by {} ({awaited})", caller.name),
                };
                common.fail(Failure::new(cause), rollback_time, repository.clock.now());
                Ok(false)
            });
            let (instance, repeat) = aborted.await?;
            if !instance.common.operation.is_running() {
                repository.audit.record_ending(&*instance).await;
            }
            Ok(Receipt::for_instance(&instance, repeat))
        };
        match answer.await {
            Ok(receipt) if receipt.repeat => Ok(receipt),
            answer => {
                repository.audit.answered(caller, "abort", Some(&Subject::Instance(reference.clone())), answer).await
            }
        }
    }
}

/// Oldest first.
pub(super) async fn for_each<F>(mut instances: Vec<Arc<Instance>>, ask: impl Fn(Arc<Instance>) -> F) -> Switched
where
    F: Future<Output = Result<InstanceView>>,
{
    instances.sort_by_key(|instance| instance.common.created_at);
    let asked: Vec<_> = instances.iter().cloned().map(ask).collect();
    let outcomes: Vec<_> = stream::iter(asked).buffered(WRITES_AT_ONCE).collect().await;
    let mut switched = Switched::default();
    for (instance, outcome) in instances.iter().zip(outcomes) {
        match outcome {
            Ok(view) => switched.done.push(view),
            Err(error) => switched.failed.push(instance.remark(error)),
        }
    }
    switched
}

fn pause(instance: &mut Instance) -> Result<()> {
    instance.must_take(Request::Pause)?;
    if instance.control == Control::Active {
        instance.control = Control::Paused;
    }
    Ok(())
}

/// An operation that was held up gets its full time again.
fn resume(instance: &mut Instance, deadline: jiff::Timestamp) -> Result<()> {
    instance.must_take(Request::Resume)?;
    instance.control = Control::Active;
    if instance.common.operation.is_running() {
        instance.common.operation.deadline = deadline;
    }
    Ok(())
}

fn repair(instance: &mut Instance, bindings: &[Arc<Binding>], mut consent: Consent) -> Result<()> {
    instance.must_take(Request::Repair)?;
    consent.repair_until.take_if(|_| !is_in(Phase::Lost, instance, bindings));
    if consent.repair_until.is_none() && consent.allow.is_empty() {
        let (name, standing) = (instance.display_name(), instance.standing());
        return Err(Error::Unsupported(format!("instance '{name}' has lost nothing: it is {standing}")));
    }
    instance.add_consent(consent);
    Ok(())
}

/// The instance, or one of its bindings.
fn is_in(phase: Phase, instance: &Instance, bindings: &[Arc<Binding>]) -> bool {
    instance.common.phase() == phase || bindings.iter().any(|binding| binding.common.phase() == phase)
}
