//! A pass over a binding: made, kept in step with its instance, expired or revoked.

use std::sync::Arc;

use serde_json::Value;
use sutler_compositions::provider;

use super::{
    Reconciler,
    converge::{Converged, Pass},
    instance::mandate,
    result::PassResult,
    status_writer::StatusWriter,
};
use crate::planner::{
    Gate, Mandate, Replayed, binding_walk, credentials_harm, new_flaws, refusal_by_platforms, replay,
};
use crate::records::{Binding, CREDENTIALS, Condition, Consent, Instance, Milestone, Phase, PhaseName, Removal};
use crate::support::{Next, Result};

/// What a binding needs now.
enum Need {
    Nothing,
    /// Its instance is changing, and wakes it afterwards.
    Wait,
    Converge,
    /// It has expired or failed. Its record stays until it is unbound.
    Revoke,
    Unbind,
}

/// What `build` leaves to be decided.
#[derive(Default)]
struct Built {
    result: PassResult,
    answer: Value,
    secrets: Vec<String>,
    left_over: Vec<u32>,
}

impl Reconciler {
    pub(super) async fn reconcile_binding(
        &self,
        binding: &Binding,
        writer: &StatusWriter<'_, Binding>,
    ) -> Result<Next> {
        let (instances, key) = (&self.repository.instances, binding.instance.key());
        let is_its_own = |instance: &Arc<Instance>| instance.common.slug == binding.instance_slug;
        let instance = match instances.cached(&key).filter(is_its_own) {
            Some(instance) => Some(instance),
            None => instances.fresh(&key).await?.filter(is_its_own),
        };
        // An import stores bindings before their instance, and nothing can be done for one without it.
        let Some(instance) = instance.as_deref() else { return Ok(Next::NEVER) };
        let loaded = &*self.repository.revisions.get(&instance.spec.revision).await?;
        if instance.phase().is_suspended() {
            self.let_go(instance, binding, loaded).await;
            return Ok(Next::NEVER);
        }
        let consents: Vec<_> = instance.consents.iter().filter_map(Consent::for_bindings).collect();
        let (mandate, allow) = mandate(&binding.common, &consents, self.repository.clock.now());
        let gate = Gate::new(&self.planner, None, &binding.common.status.resources, mandate, allow);
        let pass = Pass { reconciler: self, record: binding, instance, loaded, writer, gate };
        match self.need(binding, instance) {
            Need::Nothing => Ok(Next::NEVER),
            Need::Wait => Ok(pass.until_expiry(self.next(&PassResult::default(), &binding.common.operation))),
            Need::Converge => pass.converge_binding(&consents).await,
            Need::Revoke => pass.wind_down().await,
            Need::Unbind => pass.unbind().await,
        }
    }

    fn need(&self, binding: &Binding, instance: &Instance) -> Need {
        match binding.common.phase() {
            Phase::Deleting | Phase::DeleteRefused => Need::Unbind,
            Phase::Creating | Phase::Adopting => Need::Converge,
            // It leaves the login as it found it.
            Phase::AdoptionFailed => Need::Nothing,
            Phase::Failed => Need::Revoke,
            _ if binding.is_expired(self.repository.clock.now()) => Need::Revoke,
            _ if instance.common.is_removing() || instance.common.operation.is_running() => Need::Wait,
            _ => Need::Converge,
        }
    }
}

impl Pass<'_, Binding> {
    async fn converge_binding(&self, consents: &[Consent]) -> Result<Next> {
        let (binding, clock) = (self.record, &self.reconciler.repository.clock);
        let Built { mut result, answer, secrets, left_over } = self.build().await;
        let is_made = result.is_ready();
        // Until its instance is done with a consent, more may follow from it.
        let used = consents.iter().map(|it| it.id).filter(|id| self.instance.common.status.consents_used.contains(id));
        let commit = |binding: &mut Binding, left_over: &[u32]| {
            (binding.listed, binding.answer, binding.secrets) = (true, Some(answer.clone()), secrets.clone());
            let status = &mut binding.common.status;
            status.commit(left_over);
            status.consents_used = used.clone().collect();
        };
        if !left_over.is_empty() {
            self.writer.conclude(|binding| commit(binding, &left_over)).await?;
        }
        result.add_pruning(&self.prune().await);
        if is_made && !binding.common.is_provisioned() && self.loaded.uses.bindings && !self.instance.lists(binding) {
            result.waiting.push(self.waiting_for_instance("take up"));
        }
        let now = clock.now();
        let failure = result.failure(self.operation(), now);
        let concluded = self.writer.conclude(|binding| {
            if is_made && left_over.is_empty() {
                commit(binding, &[]);
            }
            let common = &mut binding.common;
            match (common.operation.is_running(), &failure) {
                (false, _) => {}
                (true, Some(failure)) => common.finish(Err(failure.clone()), now),
                (true, None) if result.is_ready() => {
                    common.milestone = Milestone::Provisioned;
                    common.finish(Ok(()), now);
                }
                (true, None) => common.operation.description = result.cause(),
            }
            common.set_condition(result.condition(), now);
        });
        let common = &concluded.await?.common;
        let next = self.reconciler.next(&result, &common.operation);
        Ok(match common.phase() {
            Phase::Failed => next.within(std::time::Duration::ZERO),
            Phase::Creating | Phase::Adopting => next,
            _ => self.until_expiry(next),
        })
    }

    fn waiting_for_instance(&self, verb: &str) -> String {
        let (awaited, common) = (format!("waiting for the instance to {verb} the binding"), &self.instance.common);
        // A delete's description would quote this binding's.
        match if common.is_removing() { common.status.condition.message() } else { common.root_cause() } {
            "" => awaited,
            cause => format!("{awaited}: {cause}"),
        }
    }

    fn until_expiry(&self, next: Next) -> Next {
        self.record.expires_at.map_or(next, |end| next.within(self.reconciler.repository.clock.until(end)))
    }

    /// Makes its resources, and gives the answer to the bind.
    async fn build(&self) -> Built {
        let (planner, binding) = (&self.reconciler.planner, self.record);
        let replayed = match self.obstacle() {
            Some(result) => Err(result),
            None => planner.replay_for_binding(self.instance, self.loaded).await.map_err(PassResult::of_error),
        };
        let Replayed { walk, logins, mut rotating, .. } = match replayed {
            Ok(replayed) => replayed,
            Err(result) => return Built { result, ..Built::default() },
        };
        let mut walk = binding_walk(binding, &walk, self.loaded);
        let Converged { mut result, outcome, mut left_over, .. } = self.converge(&mut walk, logins).await;
        let secrets = if binding.user.is_some() { walk.secrets().within(&outcome.outputs) } else { Vec::new() };
        self.writer.status(|status| rotating.add_readings(planner, &status.resources));
        let flaws = new_flaws(self.loaded, &outcome, &[binding.handed_out()]);
        result.failed.extend(flaws.iter().map(refusal_by_platforms));
        let harm = binding
            .handed_out()
            .and_then(|old| credentials_harm(old, &outcome.outputs, &self.loaded.revision, &rotating));
        if let (true, Err(refusal)) = (result.is_ready(), self.gate.check(CREDENTIALS, harm)) {
            result.refuse(refusal);
        }
        if !result.is_ready() {
            left_over.clear();
        }
        Built { result, answer: outcome.outputs, secrets, left_over }
    }

    /// What about its instance keeps it from being made.
    fn obstacle(&self) -> Option<PassResult> {
        let failed = |cause| Some(PassResult::of_error(provider::Error::permanent(cause)));
        match self.instance.standing() {
            PhaseName::Failed => failed(self.instance.never_ready()),
            PhaseName::Lost if !self.record.common.is_provisioned() => {
                failed(format!("its instance: {}", self.instance.common.root_cause()))
            }
            busy @ (PhaseName::Creating | PhaseName::Updating | PhaseName::Deleting) => {
                Some(PassResult::waiting_for(format!("waiting for its instance, which is {busy}")))
            }
            _ => None,
        }
    }

    async fn wind_down(&self) -> Result<Next> {
        self.writer.conclude(Binding::withdraw).await?;
        let result = self.revoke().await;
        let expire = |Binding { common, .. }: &mut Binding| {
            if common.is_provisioned() {
                common.status.condition = Condition::Expired(result.cause());
            }
        };
        self.writer.conclude(expire).await?;
        Ok(if result.is_ready() { Next::NEVER } else { Next::retry() })
    }

    async fn unbind(&self) -> Result<Next> {
        let (repository, binding) = (&self.reconciler.repository, self.record);
        let mut result = self.revoke().await;
        if self.operation().removal() == Some(Removal::Force) && (result.next.back_off || result.refused) {
            self.audit(format!("give up revoking: {}", result.cause())).await;
            let (entries, abandon) = (&binding.common.status.resources, Mandate::Removal(Removal::Abandon));
            let gate = Gate::new(&self.reconciler.planner, None, entries, abandon, Vec::new());
            result = Pass { gate, ..*self }.revoke().await;
        }
        let next = self.conclude_removal(&repository.bindings, &result).await?;
        if result.is_ready() {
            repository.release_binding(&self.instance.key(), &binding.key(), &binding.as_dependant()).await?;
        }
        Ok(next)
    }

    async fn revoke(&self) -> PassResult {
        let (instance, binding) = (self.instance, self.record);
        if instance.common.status.holds(&binding.common.slug) && !instance.is_being_purged() {
            return PassResult::waiting_for(self.waiting_for_instance("let go of"));
        }
        let replayed = self.reconciler.planner.replay_for_binding(instance, self.loaded).await.map(|it| {
            let mut walk = binding_walk(binding, &it.walk, self.loaded);
            it.logins.noted_in(replay(&mut walk, self.scope(), &binding.common.status.resources))
        });
        self.tear_down(|_| true, &replayed.unwrap_or_default()).await
    }
}
