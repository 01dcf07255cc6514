//! Binding and unbinding.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use sutler_catalog::Catalog;

use super::{Operations, update::UpdateRequest, validate};
use crate::queries::{Progress, Receipt};
use crate::records::{
    Binding, BindingRef, Caller, Common, Instance, InstanceRef, Phase, Removal, Request, Spec, Subject, Task,
};
use crate::repository::{LoadedRevision, Room};
use crate::support::{Error, Result};

/// How long a bind waits for the update that takes the place of a refused delete.
const REOPENING: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct BindRequest {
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
    /// The id of the instance whose `uses` it serves. Only the engine gives it.
    pub user: Option<String>,
}

impl BindRequest {
    fn is_for(&self, binding: &Binding, spec: &Spec, catalog: &Catalog) -> bool {
        let is_its_plan = self.plan == binding.plan || validate::check_plan(catalog, spec, self.plan.as_ref()).is_ok();
        let is_alike = self.parameters == binding.params && self.app == binding.app && self.route == binding.route;
        validate::check_service(spec, self.service.as_ref()).is_ok()
            && is_its_plan
            && self.predecessor == binding.predecessor
            && self.user == binding.user
            && self.attributes == binding.attributes
            && (is_alike || self.predecessor.is_some())
    }
}

impl Operations {
    pub async fn bind(&self, caller: &Caller, reference: &BindingRef, order: BindRequest) -> Result<Receipt> {
        let answer = async {
            let instance = self.reopened(caller, self.repository.owned(caller, &reference.instance).await?).await?;
            let request = if order.can_wait { Request::QueueBind } else { Request::Bind };
            let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
            let draft = self.draft_binding(caller, (&instance, &loaded), request, reference, &order);
            self.place_binding(&instance, reference, &order, draft).await
        };
        let answer = answer.await;
        self.receipted(caller, "bind", Subject::Binding(reference.clone()), answer).await
    }

    /// A delete that was refused before it removed anything gives way to a bind, such as one to empty a bucket.
    async fn reopened(&self, caller: &Caller, instance: Arc<Instance>) -> Result<Arc<Instance>> {
        if instance.phase() != Phase::DeleteRefused || !Progress::of(&instance.common).usable {
            return Ok(instance);
        }
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        if !self.planner.replay_instance(&instance, &loaded).await.is_ok_and(|it| it.walk.outcome().complete) {
            return Ok(instance);
        }
        let receipt = self.update(caller, &instance.reference(), UpdateRequest::default()).await?;
        self.queries.wait(&receipt, REOPENING).await;
        self.repository.owned(caller, &instance.reference()).await
    }

    /// `draft` gives the record, if there is none yet.
    pub(super) async fn place_binding(
        &self,
        instance: &Instance,
        reference: &BindingRef,
        order: &BindRequest,
        draft: impl Future<Output = Result<Binding>>,
    ) -> Result<Receipt> {
        let key = reference.key();
        let (binding, repeat) = match self.repository.bindings.fresh(&key).await? {
            Some(existing) => (existing, true),
            None => match self.repository.bindings.create(&key, draft.await?).await? {
                Some(created) => (created, false),
                None => (self.repository.bindings.fresh(&key).await?.ok_or_else(|| instance.busy())?, true),
            },
        };
        if repeat {
            self.check_repeat(&binding, instance, order)?;
        }
        let binding = self.repository.admit_binding(binding).await?;
        Ok(Receipt::new(Subject::Binding(reference.clone()), &binding.common, repeat))
    }

    fn check_repeat(&self, binding: &Binding, instance: &Instance, order: &BindRequest) -> Result<()> {
        if binding.instance_slug != instance.common.slug || binding.common.is_removing() {
            return Err(Error::Busy(format!("binding '{}' is being deleted", binding.id)));
        }
        if !order.is_for(binding, &instance.spec, &self.repository.catalog()) {
            return Err(Error::Conflict(format!("binding '{}' exists already, with other attributes", binding.id)));
        }
        if binding.is_expired(self.repository.clock.now()) {
            return Err(Error::Conflict(format!("binding '{}' has expired; make one with a new id", binding.id)));
        }
        Ok(())
    }

    pub(super) async fn draft_binding(
        &self,
        caller: &Caller,
        (instance, loaded): (&Instance, &Arc<LoadedRevision>),
        request: Request,
        reference: &BindingRef,
        order: &BindRequest,
    ) -> Result<Binding> {
        validate::check_id("the binding's id", &reference.id)?;
        let size = validate::check_size(&order.parameters, &json!([order.app, order.route, order.attributes]))?;
        let (spec, common) = (&instance.spec, &instance.common);
        validate::check_service(spec, order.service.as_ref())?;
        validate::check_plan(&self.repository.catalog(), spec, order.plan.as_ref())?;
        let Some(template) = loaded.revision.binding() else { return Err(self.not_bindable(instance)) };
        // The binding gets this owner, and is admitted only while its instance has it too.
        if let Some(user) = &order.user {
            let user = self.repository.instances.fresh(&InstanceRef::new(&common.owner.platform, user).key()).await?;
            if user.is_none_or(|user| user.common.owner != common.owner) {
                return Err(Error::Invalid(format!(
                    "its owner has no instance '{}' any more",
                    instance.display_name()
                )));
            }
        }
        instance.must_take(request)?;
        let predecessor = self.predecessor(reference, order).await?;
        let (params, app, route) = match &predecessor {
            Some(old) => (&old.params, &old.app, &old.route),
            None => (&order.parameters, &order.app, &order.route),
        };
        let (schema, given) = (loaded.clone(), params.clone());
        validate::compute(size, move || schema.binding_schema.resolve(&given).map_err(Error::Parameters)).await?;
        let lifetime = template.lifetime_seconds.filter(|_| order.user.is_none()).map(Duration::from_secs);
        Ok(Binding {
            id: reference.id.clone(),
            instance: reference.instance.clone(),
            instance_slug: common.slug.clone(),
            params: params.clone(),
            app: app.clone(),
            route: route.clone(),
            predecessor: order.predecessor.clone(),
            plan: order.plan.clone(),
            attributes: order.attributes.clone(),
            expires_at: lifetime.map(|lifetime| self.repository.clock.after(lifetime)),
            listed: false,
            answer: None,
            user: order.user.clone(),
            secrets: Vec::new(),
            common: Common::new(
                "sb",
                self.repository.random.value(),
                common.owner.clone(),
                self.operation(Task::Bind, caller, loaded),
            ),
        })
    }

    async fn predecessor(&self, reference: &BindingRef, order: &BindRequest) -> Result<Option<Arc<Binding>>> {
        let Some(id) = &order.predecessor else { return Ok(None) };
        let found = self.repository.bindings.fresh(&reference.instance.binding(id).key()).await?;
        match found.filter(|old| {
            old.common.is_provisioned() && !old.common.is_removing() && !old.is_expired(self.repository.clock.now())
        }) {
            Some(old) => Ok(Some(old)),
            None => Err(Error::Invalid(format!("the predecessor '{id}' is not a live binding of this instance"))),
        }
    }

    fn not_bindable(&self, instance: &Instance) -> Error {
        let catalog = self.repository.catalog();
        let mut plans = catalog.services.iter().flat_map(|service| &service.plans);
        let child = plans.find(|plan| plan.revision.parent.as_ref() == Some(instance.spec.names_in(&catalog).0));
        let hint = child.map(|plan| {
            let parameters = json!({"parent_reference": instance.id});
            format!("; order {} (plan {}) with {parameters} and bind that", plan.revision.service, plan.name)
        });
        Error::NotBindable(format!("service {} cannot be bound{}", instance.spec.service, hint.unwrap_or_default()))
    }

    pub async fn unbind(&self, caller: &Caller, reference: &BindingRef) -> Result<Receipt> {
        self.unbind_for(caller, reference, None).await
    }

    /// A binding that serves an instance's `uses` is that `user`'s to remove.
    pub(crate) async fn unbind_for(
        &self,
        caller: &Caller,
        reference: &BindingRef,
        user: Option<&str>,
    ) -> Result<Receipt> {
        let subject = Subject::Binding(reference.clone());
        let answer = async {
            let instance = self.repository.owned(caller, &reference.instance).await?;
            instance.must_take(Request::Unbind)?;
            let noted = instance.bindings.get(&reference.key()).filter(|_| user.is_none());
            if let Some(noted) = noted
                && let Some(user) = self.repository.user_of(&instance, noted).await?
            {
                return Err(Error::InUse(format!(
                    "'{}' uses this binding; change or delete that instance",
                    user.display_name()
                )));
            }
            let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
            let operation = self.operation(Task::Unbind(Removal::Normal), caller, &loaded);
            let key = reference.key();
            let asked = self.repository.bindings.update(&key, Room::Ending, |binding| {
                let common = &mut binding.common;
                if !common.is_admitted() {
                    return Err(reference.not_found());
                }
                let repeat = common.is_removing() && common.operation.is_running();
                if !repeat {
                    binding.withdraw();
                    binding.common.begin(operation.clone(), operation.started_at);
                }
                Ok(repeat)
            });
            let (binding, repeat) = asked.await?.ok_or_else(|| reference.not_found())?;
            Ok(Receipt::new(subject.clone(), &binding.common, repeat))
        };
        match answer.await {
            Err(unknown @ Error::NotFound(_)) => Err(unknown),
            answer => self.receipted(caller, "unbind", subject, answer).await,
        }
    }
}
