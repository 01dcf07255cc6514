//! A pass over an instance that is to go: its bindings first, then its resources unless they are kept, then its record.

use std::time::Duration;

use sutler_compositions::{
    model::USES,
    provider::{Deletion, Permits},
};

use super::{Reconciler, converge::Pass, result::PassResult};
use crate::records::{
    Audited, Binding, Common, Condition, Failure, Instance, Managed, Operation, Outcome, Provenance, Removal, Task,
};
use crate::repository::{Collection, Room};
use crate::support::{Next, Result};

/// How often a removal is tried again after a safeguard has refused it.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);
const UNREVOKED: &str = "its data is kept only once every login is revoked; a delete with --purge, or after \
                         keep_deleted is 0s, keeps nothing";

impl Pass<'_, Instance> {
    pub(super) async fn delete_instance(&self) -> Result<Next> {
        let Reconciler { repository, planner, .. } = self.reconciler;
        let is_abandoned = self.operation().removal() == Some(Removal::Abandon);
        let action = self.await_action(|kind| kind.changes_instance() && !is_abandoned).await?;
        if !action.is_ready() {
            return self.conclude_removal(&repository.instances, &action).await;
        }
        let mut result = self.revoke_bindings().await?;
        if result.is_ready() && self.instance.is_being_purged() && !is_abandoned {
            result = self.back_up_before_purge().await?;
        }
        if let Some(keep_for) = self.operation().keep_for {
            result = Some(self.delist_bindings().await?).filter(|own| !own.is_ready()).unwrap_or(result);
            if result.is_ready() {
                result = self.revoke_uses().await;
            }
            if result.is_ready() {
                return self.keep_resources(keep_for).await;
            }
        } else if result.is_ready() {
            let replayed = planner.replay_instance(self.instance, self.loaded).await;
            let mut replayed = replayed.map(|it| it.logins.noted_in(it.entries)).unwrap_or_default();
            // After a failed retry, the stored entries are newer than the instance's spec. Those of format 1 do not
            // say where their logins came from.
            replayed.retain(|entry| self.instance.common.is_provisioned() || entry.provenance == Provenance::Unknown);
            result = self.tear_down(|_| true, &replayed).await;
        }
        if result.is_ready() {
            self.close_log().await?;
        }
        let next = self.conclude_removal(&repository.instances, &result).await?;
        if result.is_ready() {
            repository.release_instance(self.instance).await;
        }
        Ok(next)
    }

    /// The entries stay, since the resources that are kept read them.
    async fn revoke_uses(&self) -> PassResult {
        let mut result = PassResult::default();
        for (serial, entry) in self.instance.common.status.resources.iter().filter(|(_, entry)| entry.kind == USES) {
            let context = self.context(*serial, entry.clone());
            let revoked = async {
                self.writer.intend(Room::Ending).await?;
                context.provider()?.delete(&context.request(Permits::default(), true).await?, &context).await
            };
            match revoked.await {
                Ok(Deletion::Waiting(cause)) => result.waiting.push(format!("{}: {cause}", entry.address)),
                Ok(Deletion::Gone | Deletion::Kept(_)) => {}
                Err(error) => result.add_error(false, format!("{}: {error}", entry.address)),
            }
        }
        result
    }

    /// Unbinds what the platform forgot to.
    async fn revoke_bindings(&self) -> Result<PassResult> {
        let (repository, delete) = (&self.reconciler.repository, self.operation());
        let mut result = PassResult::default();
        for (key, noted) in &self.instance.bindings {
            let is_noted = |binding: &Binding| binding.common.slug == noted.slug;
            let is_asked = |it: &std::sync::Arc<Binding>| is_noted(it) && unbind_for(delete, &it.common).is_none();
            let mut binding = repository.bindings.cached(key).filter(is_asked);
            if binding.is_none() {
                // A refused delete may have given way to an update since this pass began.
                self.writer.intend(Room::Ending).await?;
                let asked = repository.bindings.update(key, Room::Ending, |binding| {
                    if let Some(unbind) = unbind_for(delete, &binding.common).filter(|_| is_noted(binding)) {
                        binding.withdraw();
                        binding.common.begin(unbind, repository.clock.now());
                    }
                    Ok(())
                });
                binding = asked.await?.map(|(binding, ())| binding).filter(|binding| is_noted(binding));
            }
            match binding {
                Some(it) => {
                    result.waiting.push(format!("revoking binding '{}' {}", it.id, it.common.operation.description))
                }
                None => repository.release_binding(&self.instance.key(), key, noted).await?,
            }
        }
        Ok(result)
    }
}

impl<T: Managed> Pass<'_, T> {
    /// Deletes the record if nothing is left of what it made. Otherwise reports, and goes on trying.
    pub(super) async fn conclude_removal(&self, collection: &Collection<T>, result: &PassResult) -> Result<Next> {
        let (common, now) = (self.record.common(), self.reconciler.repository.clock.now());
        if result.is_ready() {
            let is_this = |latest: &T| latest.common().uid() == common.uid() && latest.common().is_removing();
            let done = common.operation.as_succeeded(now);
            if self.reconciler.repository.retire(collection, self.record, Some(&done), is_this).await? {
                self.writer.report_ending(&done);
            }
            return Ok(Next::NEVER);
        }
        let (mut failure, mut cause) = (result.failure(self.operation(), now), result.cause());
        let is_in_trouble =
            failure.is_some() || !common.operation.is_running() || common.status.condition != Condition::Ready;
        if common.operation.keep_for.is_some() && is_in_trouble {
            // Nothing of the instance is gone, so the delete may give way to an update.
            failure = failure.map(|failure| Failure { refused: true, ..failure }.and(UNREVOKED));
            cause = format!("{cause}; {UNREVOKED}");
        }
        let concluded = self.writer.conclude_within(Room::Ending, |record| match (record.common_mut(), &failure) {
            (common, Some(failure)) if common.operation.is_running() => common.finish(Err(failure.clone()), now),
            (common, _) => common.operation.description.clone_from(&cause),
        });
        let next = self.reconciler.next(result, &concluded.await?.common().operation);
        Ok(if result.refused { Next::NEVER.within(AFTER_REFUSAL) } else { next })
    }
}

/// The unbind that an instance's delete still has to ask of one of its bindings.
fn unbind_for(delete: &Operation, binding: &Common) -> Option<Operation> {
    let has_failed = binding.is_removing() && !binding.operation.is_running();
    let removal = match delete.removal()? {
        Removal::Abandon => Removal::Abandon,
        // A login that is given up would work again after an undelete.
        Removal::Force if has_failed && delete.keep_for.is_none() => Removal::Force,
        Removal::Normal | Removal::Force => Removal::Normal,
    };
    let unbind = || Operation {
        task: Task::Unbind(removal),
        outcome: Outcome::Running,
        description: String::new(),
        finished_at: None,
        keep_for: None,
        audited: Audited { request: false, end: true },
        ..delete.clone()
    };
    (binding.operation.removal() < Some(removal)).then(unbind)
}
