//! A claim's binding: made, renewed before it expires, and revoked when the claim goes. Its id starts with the claim's
//! UID.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    ClaimCondition, ClaimController, ClaimKey, ClaimReason as Reason, DesiredSecret, SecretOutcome,
    instance::{BindingSnapshot, InstanceSnapshot, reference},
    pass::Pass,
};
use crate::operations::BindRequest;
use crate::queries::BindingView;
use crate::records::{Claimant, OperationState, PhaseName};
use crate::support::{Error, Result, later};

/// A tenant can do nothing about a failed bind, so another is tried when it is this old.
const REBIND_AFTER: Duration = Duration::from_secs(300);
/// No watch tells when the quota or policy that refused a Secret gives way.
const REWRITE_AFTER: Duration = Duration::from_secs(60);

/// The state of a claim's bindings, and what is due.
#[derive(Debug, PartialEq)]
struct BindingState<'a> {
    /// The ids of expired or failed ones that have a successor.
    to_unbind: Vec<&'a str>,
    is_bind_due: bool,
    /// When the next bind will be due.
    renew_at: Option<Timestamp>,
    /// The binding whose credentials belong in the Secret, and their digest.
    current: Option<(&'a str, &'a str)>,
    /// What Ready says, if the instance and the Secret are fine.
    condition: ClaimCondition,
}

/// Those of the claim with this UID that are not being unbound, oldest first.
fn own_bindings<'a>(instance: &'a InstanceSnapshot, uid: &str) -> Vec<&'a BindingSnapshot> {
    let is_own = |view: &BindingView| view.id.starts_with(uid) && view.standing != PhaseName::Deleting;
    instance.bindings.iter().filter(|binding| is_own(&binding.view)).collect()
}

impl<'a> BindingState<'a> {
    fn of(instance: &'a InstanceSnapshot, uid: &str, now: Timestamp) -> Self {
        let own = own_bindings(instance, uid);
        let newest = own.last().map(|binding| &binding.view);
        let renewal = newest.map_or(Some(now), |newest| match newest.last_operation.state {
            OperationState::InProgress => None,
            OperationState::Succeeded => newest.renew_before,
            OperationState::Failed => Some(later(newest.created_at, REBIND_AFTER)),
        });
        let can_bind = matches!(instance.view.standing, PhaseName::Ready | PhaseName::Degraded);
        let is_spent =
            |view: &&BindingView| can_bind && matches!(view.standing, PhaseName::Expired | PhaseName::Failed);
        let older = own.iter().rev().skip(1).map(|binding| &binding.view);
        let current = own.iter().rev().find_map(|binding| Some((&binding.view, binding.digest.as_deref()?)));
        let condition = match (current, newest) {
            (Some((view, _)), _) if view.standing == PhaseName::Degraded => Reason::Degraded.because(&view.message),
            (Some((view, _)), _) if view.standing == PhaseName::Lost => Reason::Lost.because(&view.message),
            (Some(_), _) => Reason::Ready.into(),
            (None, Some(view)) if view.standing == PhaseName::Failed => Reason::BindFailed.because(&view.message),
            (None, _) => Reason::Binding.because(newest.map_or("", |view| &view.message)),
        };
        Self {
            to_unbind: older.filter(is_spent).map(|view| view.id.as_str()).collect(),
            is_bind_due: can_bind && renewal.is_some_and(|moment| moment <= now),
            renew_at: renewal.filter(|moment| *moment > now),
            current: current.map(|(view, digest)| (view.id.as_str(), digest)),
            condition,
        }
    }
}

impl ClaimController {
    /// Revokes what a claim that is gone was given, and keeps its instance.
    pub(super) async fn release(&self, id: &str, gone: &Claimant) -> Result<()> {
        let (operations, caller, reference) = (&self.claims.operations, ClaimKey::of(gone).caller(), reference(id));
        let instance = self.claims.snapshot(&caller, id).await?;
        // Resuming it brings another pass.
        let Some(instance) = instance.filter(|it| it.view.standing != PhaseName::Paused) else { return Ok(()) };
        for binding in own_bindings(&instance, &gone.uid) {
            operations.unbind(&caller, &reference.binding(&binding.view.id)).await?;
        }
        self.api.delete_secrets(&gone.namespace, &gone.uid, None).await?;
        operations.unclaim(&caller, &reference, &gone.uid).await
    }
}

impl Pass<'_> {
    /// Tells whether the claim has working credentials.
    pub async fn bind(&mut self, instance: &InstanceSnapshot) -> Result<ClaimCondition> {
        if instance.revision.binding().is_none() {
            self.set_secret_name(None).await?;
            return Ok(Reason::Ready.into());
        }
        let (claims, reference) = (&self.controller.claims, reference(&instance.view.id));
        let (clock, random) = (&claims.repository.clock, &claims.repository.random);
        let state = BindingState::of(instance, &self.claim.uid, clock.now());
        self.next.after = state.renew_at.map(|moment| clock.until(moment));
        for id in state.to_unbind {
            claims.operations.unbind(&self.caller, &reference.binding(id)).await?;
        }
        if state.is_bind_due {
            let id = format!("{}-{:08x}", self.claim.uid, random.value::<u32>());
            let request = BindRequest { can_wait: true, ..BindRequest::default() };
            match claims.operations.bind(&self.caller, &reference.binding(id), request).await {
                Err(refusal @ Error::Parameters(_)) => return Ok(Reason::BindFailed.because(refusal)),
                bound => drop(bound?),
            }
        }
        let Some((id, digest)) = state.current else { return Ok(state.condition) };
        Ok(self.apply_secret(instance, id, digest).await?.unwrap_or(state.condition))
    }

    /// Gives what is wrong with the Secret, if anything is.
    async fn apply_secret(
        &mut self,
        instance: &InstanceSnapshot,
        binding: &str,
        digest: &str,
    ) -> Result<Option<ClaimCondition>> {
        let name = self.claim.secret_name();
        self.subscribe_to_secret(&name);
        let credentials = Box::pin(async {
            let binding = reference(&instance.view.id).binding(binding);
            let mut read = self.controller.claims.queries.credentials(&self.caller, &binding).await?;
            Ok(read.answer.remove("credentials").unwrap_or_default())
        });
        let binding_type = instance.view.claim.as_ref().map_or("", |claimant| &claimant.binding_type);
        let outcome =
            self.writer.apply_secret(DesiredSecret { name: &name, binding_type, digest, credentials }).await?;
        match outcome {
            SecretOutcome::Current => self.set_secret_name(Some(name)).await.map(|()| None),
            SecretOutcome::Foreign => {
                self.claim.status.secret_name.take_if(|own| *own == name);
                let cause = format!("Secret {name} exists and is not this claim's; delete it, or set spec.secretName");
                Ok(Some(Reason::SecretConflict.because(cause)))
            }
            SecretOutcome::Refused(cause) => {
                self.next = self.next.within(REWRITE_AFTER);
                Ok(Some(Reason::SecretRefused.because(format!("Secret {name}: {cause}"))))
            }
        }
    }

    /// Deletes the Secret that the claim had under another name.
    pub async fn set_secret_name(&mut self, name: Option<String>) -> Result<()> {
        let claim = &mut self.claim;
        if claim.status.secret_name.is_some() && claim.status.secret_name != name {
            let old = claim.status.secret_name.as_deref();
            self.controller.api.delete_secrets(&claim.key.namespace, &claim.uid, old).await?;
        }
        claim.status.secret_name = name;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::fixtures::{NOW, binding, instance};

    fn with(bindings: impl IntoIterator<Item = BindingSnapshot>) -> InstanceSnapshot {
        InstanceSnapshot { bindings: bindings.into_iter().collect(), ..instance() }
    }

    #[test]
    fn a_claim_binds_once_and_never_uses_the_binding_of_another() {
        let mut instance = with([binding("other-1", PhaseName::Ready), binding("uid-1", PhaseName::Deleting)]);
        let state = BindingState::of(&instance, "uid", NOW);
        assert_eq!((state.is_bind_due, state.current, state.condition.reason), (true, None, Reason::Binding));
        instance.view.standing = PhaseName::Paused;
        assert!(!BindingState::of(&instance, "uid", NOW).is_bind_due);
        assert!(!BindingState::of(&with([binding("uid-1", PhaseName::Creating)]), "uid", NOW).is_bind_due);
    }

    #[test]
    fn a_binding_is_renewed_in_time_and_serves_until_its_successor_is_ready() {
        let (mut instance, due) = (with([binding("uid-1", PhaseName::Ready)]), later(NOW, Duration::from_secs(1)));
        instance.bindings[0].view.renew_before = Some(due);
        let early = BindingState::of(&instance, "uid", NOW);
        assert_eq!((early.is_bind_due, early.renew_at), (false, Some(due)));
        assert!(BindingState::of(&instance, "uid", due).is_bind_due);
        instance.bindings.push(binding("uid-2", PhaseName::Creating));
        let renewing = BindingState::of(&instance, "uid", due);
        assert_eq!((renewing.is_bind_due, renewing.current), (false, Some(("uid-1", "digest"))));
        let instance = with([binding("uid-1", PhaseName::Expired), binding("uid-2", PhaseName::Ready)]);
        let renewed = BindingState::of(&instance, "uid", due);
        assert_eq!((renewed.to_unbind, renewed.current), (vec!["uid-1"], Some(("uid-2", "digest"))));
    }

    #[test]
    fn a_failed_bind_is_tried_again_after_a_pause() {
        let instance = with([binding("uid-1", PhaseName::Failed)]);
        let state = BindingState::of(&instance, "uid", NOW);
        assert_eq!((state.is_bind_due, state.condition), (false, Reason::BindFailed.because("cause")));
        assert!(BindingState::of(&instance, "uid", later(NOW, REBIND_AFTER)).is_bind_due);
    }

    #[test]
    fn a_binding_in_trouble_tells_its_cause_and_is_not_replaced() {
        for (standing, reason) in [(PhaseName::Degraded, Reason::Degraded), (PhaseName::Lost, Reason::Lost)] {
            let (current, condition) = (Some(("uid-1", "digest")), reason.because("cause"));
            let expected = BindingState { to_unbind: vec![], is_bind_due: false, renew_at: None, current, condition };
            assert_eq!(BindingState::of(&with([binding("uid-1", standing)]), "uid", NOW), expected);
        }
    }
}
