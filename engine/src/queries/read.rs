//! Looking at instances and bindings.

use serde_json::{Map, Value};

use super::{
    Queries,
    view::{BindingView, Credentials, InstanceView},
};
use crate::records::{
    AuditEntry, AuditOutcome, BindingRef, Caller, Instance, InstanceFilter, InstanceRef, PhaseName, Subject,
};
use crate::repository::AuditFilter;
use crate::support::{Cause, Error, Result};

impl Queries {
    pub async fn instance(&self, caller: &Caller, reference: &InstanceRef) -> Result<InstanceView> {
        Ok(InstanceView::from(&*self.repository.visible(caller, reference).await?))
    }

    /// The instance with its parameters: as given, without the secret ones.
    pub async fn instance_with_parameters(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
    ) -> Result<(InstanceView, Map<String, Value>)> {
        let instance = self.repository.visible(caller, reference).await?;
        Ok((InstanceView::from(&*instance), self.shown_parameters(&instance).await?))
    }

    pub(super) async fn shown_parameters(&self, instance: &Instance) -> Result<Map<String, Value>> {
        let spec = instance.requested_spec();
        let own = self.repository.revisions.get(&spec.revision).await?.schema.without_secrets(&spec.params);
        Ok(own.into_iter().chain(spec.reserved.clone()).collect())
    }

    /// The instances that have failed, or neither have the served revision of their plan nor are on their way to it.
    pub fn behind_catalog(&self, caller: &Caller) -> Vec<InstanceView> {
        let (catalog, mut instances) = (self.repository.catalog(), self.select(caller, &InstanceFilter::default()));
        instances.retain(|it| {
            let (spec, standing) = (it.desired_spec(), it.standing());
            let is_behind = spec.plan_in(&catalog).is_some_and(|plan| plan.digest != spec.revision);
            let is_due = standing == PhaseName::Failed || (is_behind && standing != PhaseName::Paused);
            is_due && !it.common.is_removing() && !it.is_internal()
        });
        instances.iter().map(|it| InstanceView::from(&**it)).collect()
    }

    /// Oldest first.
    pub async fn bindings(&self, caller: &Caller, reference: &InstanceRef) -> Result<Vec<BindingView>> {
        let bindings = self.repository.bindings_of(&*self.repository.visible(caller, reference).await?).await?;
        Ok(bindings.iter().map(|binding| BindingView::from(&**binding)).collect())
    }

    /// Hands out the credentials of a finished binding, once the read is in the audit trail.
    pub async fn credentials(&self, caller: &Caller, reference: &BindingRef) -> Result<Credentials> {
        let instance = self.repository.owned(caller, &reference.instance).await?;
        let found = self.repository.bindings.fresh(&reference.key()).await?;
        let binding =
            found.filter(|binding| binding.instance_slug == instance.common.slug && binding.common.is_provisioned());
        let binding = binding.ok_or_else(|| reference.not_found())?;
        if binding.is_expired(self.repository.clock.now()) {
            return Err(Error::NotFound(format!("binding '{}' has expired", binding.id)));
        }
        let mut answer =
            binding.answer.as_ref().and_then(Value::as_object).cloned().ok_or_else(|| reference.not_found())?;
        answer.retain(|_, value| !value.is_null());
        let parameters = self
            .repository
            .revisions
            .get(&instance.spec.revision)
            .await?
            .binding_schema
            .without_secrets(&binding.params);
        let subject = Subject::Binding(reference.clone());
        self.repository.audit.record(caller, "read credentials", Some(&subject), AuditOutcome::Succeeded).await?;
        Ok(Credentials { binding: BindingView::from(&*binding), answer, parameters })
    }

    /// The keys of its bindings' credentials that hold a secret which all of them share, and no unbind revokes.
    pub async fn shared_credentials(&self, caller: &Caller, reference: &InstanceRef) -> Result<Vec<String>> {
        let loaded =
            self.repository.revisions.get(&self.repository.visible(caller, reference).await?.spec.revision).await?;
        Ok(sutler_catalog::shared_credentials(&loaded.revision, &self.planner.kinds))
    }

    /// Newest first.
    pub async fn audit_trail(&self, caller: &Caller, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        caller.must_be_operator("read the audit trail")?;
        self.repository.audit.read(filter).await
    }

    /// Where a ready instance can be reached: its bindings' `endpoints`, or else its output of that name.
    pub async fn endpoints(&self, caller: &Caller, reference: &InstanceRef) -> Result<Value> {
        let instance = self.repository.visible(caller, reference).await?;
        if !instance.is_established() || instance.deletion.is_some() || instance.common.is_removing() {
            return Err(Error::Busy(format!("instance '{}' is not ready", instance.display_name())));
        }
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        let walk = self
            .planner
            .replay_instance(&instance, &loaded)
            .await
            .map_err(|error| Error::Unavailable(Cause::of(error)))?
            .walk;
        let of_binding = loaded.revision.binding().map(|_| {
            let mut anonymous =
                walk.binding(serde_json::json!({"params": loaded.binding_params(&Map::new())}), &Default::default());
            anonymous.advance();
            anonymous.outcome().outputs["endpoints"].take()
        });
        let endpoints =
            of_binding.filter(Value::is_array).unwrap_or_else(|| walk.outcome().outputs["endpoints"].take());
        Ok(if endpoints.is_array() { endpoints } else { Value::Array(Vec::new()) })
    }
}
