//! Looking at instances and bindings.

use serde_json::{Map, Value};

use crate::{
    AuditEntry, BindingRef, BindingView, Caller, Credentials, Engine, Error, InstanceRef, InstanceView, Result, Subject,
};

impl Engine {
    /// All that the caller may see, newest first, from memory.
    pub fn instances(&self, caller: &Caller) -> Vec<InstanceView> {
        let mut instances = self.instances.all();
        instances.retain(|instance| instance.work.is_visible_to(caller));
        instances.sort_unstable_by(|a, b| (b.work.created_at, &b.id).cmp(&(a.work.created_at, &a.id)));
        instances.iter().map(|instance| InstanceView::from(&**instance)).collect()
    }

    pub async fn instance(&self, caller: &Caller, reference: &InstanceRef) -> Result<InstanceView> {
        Ok(InstanceView::from(&*self.visible(caller, reference).await?))
    }

    /// The instance with its parameters: as given, without the secret ones.
    pub async fn instance_with_parameters(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
    ) -> Result<(InstanceView, Map<String, Value>)> {
        let instance = self.visible(caller, reference).await?;
        let pinned = self.shelf.get(&instance.spec.revision).await?;
        Ok((InstanceView::from(&*instance), pinned.schema.without_secrets(&instance.spec.params)))
    }

    /// Oldest first.
    pub async fn bindings(&self, caller: &Caller, reference: &InstanceRef) -> Result<Vec<BindingView>> {
        let mut bindings = self.bindings_of(&*self.visible(caller, reference).await?).await?;
        bindings.sort_by_key(|binding| binding.work.created_at);
        Ok(bindings.iter().map(|binding| BindingView::from(&**binding)).collect())
    }

    /// Hands out the credentials of a finished binding, once the read is in the audit trail.
    pub async fn credentials(&self, caller: &Caller, reference: &BindingRef) -> Result<Credentials> {
        let instance = self.owned(caller, &reference.instance).await?;
        let found = self.bindings.fresh(&reference.key()).await?;
        let binding = found.filter(|binding| binding.instance_slug == instance.work.slug && binding.work.established);
        let binding = binding.ok_or_else(|| reference.not_found())?;
        if binding.is_expired() {
            return Err(Error::NotFound(format!("binding '{}' has expired", binding.id)));
        }
        let mut answer =
            binding.answer.as_ref().and_then(Value::as_object).cloned().ok_or_else(|| reference.not_found())?;
        answer.retain(|_, value| !value.is_null());
        let parameters = self.shelf.get(&instance.spec.revision).await?.binding_schema.without_secrets(&binding.params);
        let subject = Subject::Binding(reference.clone());
        self.audit.record(AuditEntry::new(caller, "read credentials", Some(&subject), "succeeded")).await?;
        Ok(Credentials { binding: BindingView::from(&*binding), answer, parameters })
    }

    /// Where a ready instance can be reached: its bindings' `endpoints`, or else its output of that name.
    pub async fn endpoints(&self, caller: &Caller, reference: &InstanceRef) -> Result<Value> {
        let instance = self.visible(caller, reference).await?;
        if !instance.work.established || instance.work.is_closed() {
            return Err(Error::Busy(format!("instance '{}' is not ready", instance.id)));
        }
        let pinned = self.shelf.get(&instance.spec.revision).await?;
        let walk = self.replay_instance(&instance, &pinned).await.map_err(|error| Error::Unavailable(error.message))?.0;
        let of_binding = pinned.revision.binding().map(|_| {
            let mut anonymous =
                walk.binding(serde_json::json!({"params": pinned.binding_params(&Map::new())}), &Default::default());
            anonymous.advance();
            anonymous.outcome().outputs["endpoints"].take()
        });
        let endpoints =
            of_binding.filter(Value::is_array).unwrap_or_else(|| walk.outcome().outputs["endpoints"].take());
        Ok(if endpoints.is_array() { endpoints } else { Value::Array(Vec::new()) })
    }
}
