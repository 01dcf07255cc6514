//! The update that a rollout has for one instance, whether its turn has come or its owner takes it early.

use sutler_compositions::provider::Depth;

use super::Rollouts;
use crate::previews::Destination;
use crate::queries::Receipt;
use crate::records::{Caller, Instance, InstanceRef, Run, Subject};
use crate::support::{Error, Result};

fn nothing_due(instance: &Instance) -> Error {
    Error::Unsupported(format!("no rollout is waiting for instance '{}'", instance.display_name()))
}

impl Rollouts {
    /// For its owner or the operator. It may do what the operator has allowed the rollout.
    pub async fn take_early(&self, caller: &Caller, reference: &InstanceRef) -> Result<Receipt> {
        let answer = async {
            let instance = self.repository.managed(caller, reference).await?;
            let mut history = self.history(&instance.spec.service_id).await?;
            let run = history.running().ok_or_else(|| nothing_due(&instance))?;
            self.begin_move(run, caller, &instance).await
        };
        self.operations.receipted(caller, "upgrade", Subject::Instance(reference.clone()), answer.await).await
    }

    pub(super) async fn begin_move(&self, run: &Run, caller: &Caller, instance: &Instance) -> Result<Receipt> {
        let to = run.rollout.destination_of(instance).ok_or_else(|| nothing_due(instance))?;
        let updates_to = run.updates_to.get(&instance.spec.plan_id).cloned();
        let destination = Destination { loaded: self.repository.revisions.get(to).await?, updates_to };
        let target = self.previews.target_at(instance, &destination, Depth::Live).await?;
        self.operations.begin_update(caller, instance, target, &run.rollout.allow).await
    }
}
