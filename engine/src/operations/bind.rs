//! Binding and unbinding.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Amendment, Receipt, vet};
use crate::{
    BindingRef, Caller, Engine, Error, OperationKind, OperationState, Result, Subject,
    record::{Binding, Instance, Operation, Work},
    shelf::Pinned,
};

/// How long a bind waits for the update that takes the place of a refused delete.
const REOPENING: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct BindOrder {
    /// If given, the id or name of the instance's service.
    pub service: Option<String>,
    /// If given, the id or name of one of that service's plans.
    pub plan: Option<String>,
    pub parameters: Map<String, Value>,
    pub app: Option<String>,
    pub route: Option<String>,
    /// Rotation: the id of the binding whose parameters, app and route this one takes over.
    pub predecessor: Option<String>,
    /// Whatever else must be the same for a request to count as a repeat.
    pub attributes: Value,
    /// The caller will poll, so the bind may wait for an instance that is still being created or updated.
    pub can_wait: bool,
}

impl BindOrder {
    fn is_for(&self, binding: &Binding) -> bool {
        let is_alike = self.parameters == binding.params && self.app == binding.app && self.route == binding.route;
        self.predecessor == binding.predecessor
            && self.attributes == binding.attributes
            && (is_alike || self.predecessor.is_some())
    }
}

impl Engine {
    pub async fn bind(&self, caller: &Caller, reference: &BindingRef, order: BindOrder) -> Result<Receipt> {
        let answer = async {
            let instance = self.reopened(caller, self.owned(caller, &reference.instance).await?).await?;
            self.place_binding(caller, &instance, reference, &order, |_| Ok(())).await
        };
        let answer = answer.await;
        self.receipted(caller, "bind", Subject::Binding(reference.clone()), answer).await
    }

    /// A delete that was refused before it removed anything gives way to a bind, such as one to empty a bucket.
    async fn reopened(&self, caller: &Caller, instance: Arc<Instance>) -> Result<Arc<Instance>> {
        if !instance.work.is_closed() || !instance.work.progress().usable {
            return Ok(instance);
        }
        let pinned = self.shelf.get(&instance.spec.revision).await?;
        if !self.replay_instance(&instance, &pinned).await.is_ok_and(|(walk, _)| walk.outcome().complete) {
            return Ok(instance);
        }
        let receipt = self.update(caller, &instance.reference(), Amendment::default()).await?;
        self.wait(&receipt, REOPENING).await;
        self.owned(caller, &instance.reference()).await
    }

    /// `finish` gets the last word on a new record.
    pub(crate) async fn place_binding(
        &self,
        caller: &Caller,
        instance: &Instance,
        reference: &BindingRef,
        order: &BindOrder,
        finish: impl FnOnce(&mut Binding) -> Result<()>,
    ) -> Result<Receipt> {
        let key = reference.key();
        let (binding, repeat) = match self.bindings.fresh(&key).await? {
            Some(existing) => (existing, true),
            None => {
                let pinned = self.shelf.get(&instance.spec.revision).await?;
                let mut draft = self.draft_binding(caller, instance, &pinned, reference, order).await?;
                finish(&mut draft)?;
                match self.bindings.create(draft).await? {
                    Some(created) => (created, false),
                    None => (self.bindings.fresh(&key).await?.ok_or_else(|| instance.busy())?, true),
                }
            }
        };
        if repeat {
            check_repeat(&binding, instance, order)?;
        }
        let binding = self.admit_binding(binding).await?;
        Ok(Receipt::new(Subject::Binding(reference.clone()), &binding.work, repeat))
    }

    pub(super) async fn draft_binding(
        &self,
        caller: &Caller,
        instance: &Instance,
        pinned: &Pinned,
        reference: &BindingRef,
        order: &BindOrder,
    ) -> Result<Binding> {
        vet::check_id("the binding's id", &reference.id)?;
        vet::check_size(&order.parameters, &json!([order.app, order.route, order.attributes]))?;
        let (spec, work) = (&instance.spec, &instance.work);
        vet::check_service(spec, order.service.as_ref())?;
        vet::check_plan(&self.catalog(), spec, order.plan.as_ref())?;
        let Some(template) = pinned.revision.binding() else { return Err(self.not_bindable(instance)) };
        instance.must_be_active()?;
        if work.is_closed() || (work.operation.is_running() && !order.can_wait) {
            return Err(instance.busy());
        }
        if !work.established && !work.operation.is_running() {
            return Err(Error::Unsupported(instance.never_ready()));
        }
        let predecessor = self.predecessor(reference, order).await?;
        let (params, app, route) = match &predecessor {
            Some(old) => (&old.params, &old.app, &old.route),
            None => (&order.parameters, &order.app, &order.route),
        };
        pinned.binding_schema.resolve(params).map_err(Error::Parameters)?;
        let lifetime = template.lifetime_seconds.map(Duration::from_secs);
        Ok(Binding {
            id: reference.id.clone(),
            instance: reference.instance.clone(),
            instance_slug: work.slug.clone(),
            params: params.clone(),
            app: app.clone(),
            route: route.clone(),
            predecessor: order.predecessor.clone(),
            attributes: order.attributes.clone(),
            expires_at: lifetime.and_then(|lifetime| Timestamp::now().checked_add(lifetime).ok()),
            listed: false,
            answer: None,
            work: Work::new(
                "sb",
                work.owner.clone(),
                Operation::new(OperationKind::Bind, caller, self.timeout(pinned)),
            ),
        })
    }

    async fn predecessor(&self, reference: &BindingRef, order: &BindOrder) -> Result<Option<Arc<Binding>>> {
        let Some(id) = &order.predecessor else { return Ok(None) };
        let found = self.bindings.fresh(&reference.instance.binding(id).key()).await?;
        match found.filter(|old| old.work.established && !old.work.is_closed() && !old.is_expired()) {
            Some(old) => Ok(Some(old)),
            None => Err(Error::Invalid(format!("the predecessor '{id}' is not a live binding of this instance"))),
        }
    }

    fn not_bindable(&self, instance: &Instance) -> Error {
        let catalog = self.catalog();
        let mut plans = catalog.services.iter().flat_map(|service| &service.plans);
        let child = plans.find(|plan| plan.revision.parent.as_ref() == Some(&instance.spec.service));
        let hint = child.map(|plan| {
            let parameters = json!({"parent_reference": instance.id});
            format!("; order {} (plan {}) with {parameters} and bind that", plan.revision.service, plan.name)
        });
        Error::NotBindable(format!("service {} cannot be bound{}", instance.spec.service, hint.unwrap_or_default()))
    }

    pub async fn unbind(&self, caller: &Caller, reference: &BindingRef) -> Result<Receipt> {
        let subject = Subject::Binding(reference.clone());
        let answer = async {
            let instance = self.owned(caller, &reference.instance).await?;
            instance.must_be_active()?;
            let timeout = self.timeout(&*self.shelf.get(&instance.spec.revision).await?);
            let operation = Operation::new(OperationKind::Unbind, caller, timeout);
            let key = reference.key();
            let closed = self.bindings.update(&key, |binding| {
                let work = &mut binding.work;
                if !work.admitted {
                    return Err(reference.not_found());
                }
                let repeat = work.is_closed() && work.operation.state != OperationState::Failed;
                if !repeat {
                    binding.close(operation.clone());
                }
                Ok(repeat)
            });
            let (binding, repeat) = closed.await?.ok_or_else(|| reference.not_found())?;
            Ok(Receipt::new(subject.clone(), &binding.work, repeat))
        };
        match answer.await {
            Err(unknown @ Error::NotFound(_)) => Err(unknown),
            answer => self.receipted(caller, "unbind", subject, answer).await,
        }
    }
}

impl Binding {
    pub(crate) fn close(&mut self, unbind: Operation) {
        self.listed = false;
        self.answer = None;
        self.work.begin(unbind);
    }
}

impl Instance {
    pub(crate) fn never_ready(&self) -> String {
        format!("instance '{}' could not be created: {}", self.id, self.work.status.condition.message)
    }
}

fn check_repeat(binding: &Binding, instance: &Instance, order: &BindOrder) -> Result<()> {
    if binding.instance_slug != instance.work.slug || binding.work.is_closed() {
        return Err(Error::Busy(format!("binding '{}' is being deleted", binding.id)));
    }
    if !order.is_for(binding) {
        return Err(Error::Conflict(format!("binding '{}' exists already, with other attributes", binding.id)));
    }
    if binding.is_expired() {
        return Err(Error::Conflict(format!("binding '{}' has expired; make one with a new id", binding.id)));
    }
    Ok(())
}
