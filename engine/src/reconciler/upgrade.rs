//! The actions of a Composition's `upgrade`, which run before and after an update's resources change.

use super::{converge::Pass, result::PassResult};
use crate::planner::default_params;
use crate::records::{ActionKind, ActionRun, Consent, Instance, NO_BACKUP, Stage, Step, Trigger, action_timeout};
use crate::support::Result;

impl Pass<'_, Instance> {
    /// After a one-way update it is tried until it has succeeded. An undelete leaves that to the passes that follow it.
    pub(super) fn is_after_upgrade_due(&self) -> bool {
        let (instance, operation) = (self.instance, self.operation());
        let is_due = match operation.running_stage() {
            Some(Stage::Applying) => instance.is_upgrading || operation.update().is_some_and(|it| it.has_upgrade),
            Some(_) => false,
            None => instance.is_upgrading,
        };
        is_due && instance.deletion.is_none() && instance.restoring.is_none()
    }

    pub(super) async fn run_upgrade(&self, is_after: bool) -> Result<PassResult> {
        let revision = &self.loaded.revision;
        let name = revision.upgrade().and_then(|it| if is_after { it.after.as_ref() } else { it.before.as_ref() });
        let Some((name, action)) = name.and_then(|name| Some((name.clone(), revision.action(name)?))) else {
            return Ok(PassResult::default());
        };
        let params = default_params(action)?;
        let kind = ActionKind::Action { name, params, by_tenant: action.by_tenant, repeatable: action.repeatable };
        let (trigger, by) = (Trigger::upgrade_of(self.instance, is_after), self.operation().requester());
        let now = self.reconciler.repository.clock.now();
        let run = ActionRun::new(kind, Step::all_of(action).collect(), trigger, &by, action_timeout(action), now);
        self.with_time_for(self.reconciler.await_run(self.instance, run, !self.operation().is_running()).await?).await
    }
}

/// The old revision must never meet the changed data, so the target is in force from here on, whatever happens.
pub(super) fn begin_one_way(instance: &mut Instance, consent_id: u32) {
    let Some(update) = instance.common.operation.update().filter(|update| update.is_one_way).cloned() else { return };
    (instance.spec, instance.is_upgrading) = (instance.desired_spec().clone(), true);
    // For the passes after a failure. Its backup has been taken.
    if !update.allow.is_empty() {
        let allow = update.allow.into_iter().chain([NO_BACKUP.into()]).collect();
        instance.add_consent(Consent { id: consent_id, allow, repair_until: None });
    }
}
