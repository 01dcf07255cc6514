//! A pass over an instance that is to go: its bindings first, then its resources, then its record.

use std::time::Duration;

use super::{Next, converge::Pass, verdict::Verdict};
use crate::{
    Engine, OperationKind, OperationState, Result,
    record::{Binding, Instance, Operation, Work},
    table::{Row, Table},
};

/// How often a removal is tried again after a safeguard has refused it.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);

impl Engine {
    pub(super) async fn dismantle_instance(&self, pass: &Pass<'_>, instance: &Instance) -> Result<Next> {
        let mut verdict = self.revoke_bindings(instance).await?;
        if verdict.is_ready() {
            let replayed = self.replay_instance(instance, pass.pinned).await.map(|(_, entries)| entries);
            verdict = pass.tear_down(|_| true, &replayed.unwrap_or_default()).await;
        }
        let next = self.conclude_removal(pass, &self.instances, instance, &verdict).await?;
        if verdict.is_ready() {
            self.release_instance(instance).await;
        }
        Ok(next)
    }

    /// Unbinds what the platform forgot to.
    async fn revoke_bindings(&self, instance: &Instance) -> Result<Verdict> {
        let delete = &instance.work.operation;
        let mut verdict = Verdict::default();
        for (key, hold) in &instance.bindings {
            let is_held = |binding: &Binding| binding.work.slug == hold.slug;
            let closing = self.bindings.cached(key).filter(|it| is_held(it) && unbind_for(delete, &it.work).is_none());
            let binding = match closing {
                Some(binding) => Some(binding),
                None => {
                    let closed = self.bindings.update(key, |binding| {
                        if let Some(unbind) = unbind_for(delete, &binding.work).filter(|_| is_held(binding)) {
                            binding.close(unbind);
                        }
                        Ok(())
                    });
                    closed.await?.map(|(binding, ())| binding).filter(|binding| is_held(binding))
                }
            };
            match binding {
                Some(binding) => verdict
                    .waiting
                    .push(format!("revoking binding '{}' {}", binding.id, binding.work.operation.description)),
                None => self.release_binding(&instance.key(), key, hold).await?,
            }
        }
        Ok(verdict)
    }

    /// Deletes the record if nothing is left of what it made. Otherwise reports, and goes on trying.
    pub(super) async fn conclude_removal<T: Row>(
        &self,
        pass: &Pass<'_>,
        table: &Table<T>,
        row: &T,
        verdict: &Verdict,
    ) -> Result<Next> {
        if verdict.is_ready() {
            let is_this = |latest: &T| latest.work().slug == row.work().slug && latest.work().is_closed();
            if table.delete_if(&row.key(), is_this).await?.is_none() {
                let mut work = row.work().clone();
                work.finish(Ok(()));
                pass.journal.report_ending(&work).await;
            }
            return Ok(Next::NEVER);
        }
        let failure = verdict.failure(pass.operation);
        let concluded = pass.journal.conclude(table, |row| {
            let work = row.work_mut();
            match &failure {
                Some(cause) if work.operation.is_running() => {
                    work.operation.refused = verdict.refused;
                    work.finish(Err(cause.clone()));
                }
                _ => work.operation.description = verdict.cause(),
            }
        });
        let row = concluded.await?;
        Ok(if verdict.refused {
            Next::NEVER.within(AFTER_REFUSAL)
        } else {
            verdict.next(&row.work().operation, self.settings.resync)
        })
    }
}

/// The unbind that an instance's delete still has to ask of one of its bindings.
fn unbind_for(delete: &Operation, binding: &Work) -> Option<Operation> {
    let has_failed = binding.is_closed() && binding.operation.state == OperationState::Failed;
    let abandon = delete.abandon || (delete.force && has_failed);
    let is_asked = binding.is_closed() && (binding.operation.abandon || !abandon);
    let unbind = || Operation {
        kind: OperationKind::Unbind,
        state: OperationState::InProgress,
        description: String::new(),
        finished_at: None,
        refused: false,
        abandon,
        ..delete.clone()
    };
    (!is_asked).then(unbind)
}
