//! A pass over a binding: made, kept in step with its instance, expired or revoked.

use serde_json::Value;
use sutler_compositions::provider::{Error as Fault, Permits};

use super::{
    Next,
    converge::Pass,
    instance::withdraw_unanswered,
    journal::Journal,
    verdict::{Verdict, time_until},
};
use crate::{
    BindingRef, Condition, Engine, OperationState, Result, Standing, Subject,
    preview::BINDING_PREFIX,
    record::{Binding, Instance},
    replay::replay,
    table::Row,
};

impl Engine {
    pub(super) async fn reconcile_binding(&self, reference: &BindingRef) -> Result<Next> {
        let subject = Subject::Binding(reference.clone());
        let Some(binding) = self.bindings.cached(&reference.key()) else {
            self.throttle.clear(&subject);
            return Ok(Next::NEVER);
        };
        let work = &binding.work;
        if !work.admitted && !work.is_closed() {
            return withdraw_unanswered(&self.bindings, &binding).await;
        }
        let is_its_own = |instance: &std::sync::Arc<Instance>| instance.work.slug == binding.instance_slug;
        let instance = match self.instances.cached(&reference.instance.key()).filter(is_its_own) {
            Some(instance) => Some(instance),
            None => self.instances.fresh(&reference.instance.key()).await?.filter(is_its_own),
        };
        // An import stores bindings before their instance, and nothing can be done for one without it.
        let Some(instance) = instance else { return Ok(Next::NEVER) };
        let pinned = self.shelf.get(&instance.spec.revision).await?;
        if instance.paused {
            self.let_go(&instance, &subject, work, &pinned).await;
            return Ok(Next::NEVER);
        }
        let journal = Journal::new(self, subject, &*binding);
        let update = Some(&instance.work.operation).filter(|operation| operation.state == OperationState::Succeeded);
        let allowed = update.into_iter().flat_map(|operation| &operation.allow);
        let pass = Pass {
            journal: &journal,
            site: self.site(&instance, &work.slug, &pinned),
            pinned: &pinned,
            operation: &work.operation,
            permits: Permits {
                repair: instance.repair_until.is_some(),
                adopt: work.operation.adopt && work.operation.is_running(),
                ..Permits::default()
            },
            allow: allowed.filter_map(|name| name.strip_prefix(BINDING_PREFIX)).collect(),
        };
        if work.is_closed() {
            let verdict = self.revoke(&pass, &instance, &binding).await;
            let next = self.conclude_removal(&pass, &self.bindings, &*binding, &verdict).await?;
            if verdict.is_ready() {
                self.release_binding(&instance.key(), &binding.key(), &binding.hold()).await?;
            }
            return Ok(next);
        }
        match work.operation.is_running() {
            // A failed adoption leaves the login as it found it.
            false if work.is_being_adopted() => Ok(Next::NEVER),
            false if binding.is_expired() || !work.established => self.wind_down(&pass, &instance, &binding).await,
            // The instance wakes its bindings when its operation ends.
            false if instance.work.operation.is_running() || instance.work.is_closed() => Ok(Next::NEVER),
            _ => self.converge_binding(&pass, &instance, &binding).await,
        }
    }

    async fn converge_binding(&self, pass: &Pass<'_>, instance: &Instance, binding: &Binding) -> Result<Next> {
        let (mut verdict, answer) = self.build_binding(pass, instance, binding).await;
        let is_made = verdict.is_ready();
        if is_made {
            pass.journal.status(|status| status.resources.values_mut().for_each(|entry| entry.provisional = false));
            let pruning = pass.prune().await;
            verdict.warnings.extend((!pruning.is_ready()).then(|| pruning.cause()));
            verdict.next.back_off |= !pruning.is_ready();
        }
        if is_made && !binding.work.established && pass.pinned.uses.bindings && !instance.lists(binding) {
            verdict.waiting.push("waiting for the instance to take up the binding".into());
        }
        let failure = verdict.failure(pass.operation);
        let concluded = pass.journal.conclude(&self.bindings, |binding| {
            if is_made {
                (binding.listed, binding.answer) = (true, Some(answer.clone()));
            }
            let work = &mut binding.work;
            if work.operation.is_running() {
                work.operation.description = verdict.cause();
                work.established = verdict.is_ready();
                if work.established || failure.is_some() {
                    work.finish(failure.clone().map_or(Ok(()), Err));
                }
            }
            work.settle_condition(&verdict);
        });
        let work = &concluded.await?.work;
        let next = verdict.next(&work.operation, self.settings.resync);
        let has_failed = !work.established && !work.operation.is_running();
        let end = if has_failed { Some(work.created_at) } else { binding.expires_at };
        Ok(end.filter(|_| !work.operation.is_running()).map_or(next, |end| next.within(time_until(end))))
    }

    /// Makes its resources, and gives the answer to the bind.
    async fn build_binding(&self, pass: &Pass<'_>, instance: &Instance, binding: &Binding) -> (Verdict, Value) {
        let hindrance = match instance.standing() {
            Standing::Failed => Some(Verdict::of_error(Fault::permanent(instance.never_ready()))),
            Standing::Lost if !binding.work.established => Some(Verdict::of_error(Fault::permanent(format!(
                "its instance: {}",
                instance.work.status.condition.message
            )))),
            Standing::Creating | Standing::Updating | Standing::Deleting => {
                Some(Verdict::waiting_for(format!("waiting for its instance, which is {}", instance.standing().name())))
            }
            _ => None,
        };
        if let Some(verdict) = hindrance {
            return (verdict, Value::Null);
        }
        let mut walk = match self.replay_instance(instance, pass.pinned).await {
            Ok((replayed, _)) => binding.walk(&replayed, pass.pinned),
            Err(error) => return (Verdict::of_error(error), Value::Null),
        };
        let converged = pass.converge(&mut walk).await;
        pass.doom(&converged.left_over);
        (converged.verdict, converged.outcome.outputs)
    }

    /// Revokes a binding that has expired or failed. Its record stays until it is unbound.
    async fn wind_down(&self, pass: &Pass<'_>, instance: &Instance, binding: &Binding) -> Result<Next> {
        pass.journal.conclude(&self.bindings, |binding| (binding.listed, binding.answer) = (false, None)).await?;
        let verdict = self.revoke(pass, instance, binding).await;
        if binding.work.established {
            let condition = Condition { standing: Standing::Expired, message: verdict.cause() };
            pass.journal.status(|status| status.condition = condition);
        }
        pass.journal.conclude(&self.bindings, |_| {}).await?;
        Ok(if verdict.is_ready() { Next::NEVER } else { Next::retry() })
    }

    async fn revoke(&self, pass: &Pass<'_>, instance: &Instance, binding: &Binding) -> Verdict {
        let can_delist = !instance.work.is_closed() && instance.standing() != Standing::Lost;
        if instance.lists(binding) && can_delist {
            return Verdict::waiting_for("waiting for the instance to let go of the binding".into());
        }
        let replayed = self
            .replay_instance(instance, pass.pinned)
            .await
            .map(|(walk, _)| replay(&mut binding.walk(&walk, pass.pinned), pass.site, &binding.work.status.resources));
        pass.tear_down(|_| true, &replayed.unwrap_or_default()).await
    }
}

impl Instance {
    fn lists(&self, binding: &Binding) -> bool {
        self.work.status.listed.contains(&binding.work.slug)
    }
}
