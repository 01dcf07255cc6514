//! Ordering an instance.

use std::sync::Arc;

use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Plan, RESTORE_FROM};

use super::{Operations, restore_from::Source, validate, validate::new_spec};
use crate::queries::Receipt;
use crate::records::{
    About, AuditOutcome, Caller, Common, Identity, Instance, InstanceRef, Milestone, OperationKind, OperationState,
    Owner, Subject, Task,
};
use crate::repository::{LoadedRevision, may_be_parent, overtaken};
use crate::support::{Error, Result};

#[derive(Clone, Default)]
pub struct CreateRequest {
    pub id: String,
    /// The id, unless given.
    pub name: Option<String>,
    pub owner: Owner,
    /// Ids or names.
    pub service: String,
    pub plan: String,
    pub parameters: Map<String, Value>,
    pub context: Value,
    /// The version that the caller believes the plan to have.
    pub version: Option<String>,
}

impl CreateRequest {
    pub fn reference(&self) -> InstanceRef {
        InstanceRef::new(&self.owner.platform, &self.id)
    }

    /// Names and context may change between repeats, so they do not count.
    pub(super) fn is_for(&self, instance: &Instance) -> bool {
        let spec = instance.requested_spec();
        let given = Value::from(spec.given_params());
        // A restore's parameters are laid over those that the deleted instance had.
        let is_restore = self.parameters.contains_key(RESTORE_FROM) && spec.reserved.contains_key(RESTORE_FROM);
        let mut ordered = Value::from(self.parameters.clone());
        if is_restore {
            let patch = std::mem::replace(&mut ordered, given.clone());
            json_patch::merge(&mut ordered, &patch);
        }
        instance.deletion.is_none()
            && self.owner == instance.common.owner
            && [&spec.service_id, &spec.service].contains(&&self.service)
            && [&spec.plan_id, &spec.plan].contains(&&self.plan)
            && ordered == given
    }
}

impl Operations {
    pub async fn create(&self, caller: &Caller, order: CreateRequest) -> Result<Receipt> {
        let answer = match caller.must_own(&order.owner) {
            Ok(()) => self.place(caller, &order, |_, _| Ok(())).await,
            Err(refusal) => Err(refusal),
        };
        self.ordered(caller, &order, answer).await
    }

    pub(super) async fn ordered(
        &self,
        caller: &Caller,
        order: &CreateRequest,
        answer: Result<Receipt>,
    ) -> Result<Receipt> {
        let subject = Subject::Instance(order.reference());
        if answer.is_ok() {
            return self.receipted(caller, "create", subject, answer).await;
        }
        let catalog = self.repository.catalog();
        let service = catalog.service(&order.service);
        let plan = service.and_then(|service| service.plan(&order.plan)).map_or(&order.plan, |plan| &plan.name);
        let (name, service) = (order.name.as_ref().unwrap_or(&order.id), service.map_or(&order.service, |it| &it.name));
        let about = About::new(name, &order.owner, service, plan);
        self.repository.audit.record_about(caller, "create", &subject, about, AuditOutcome::of(&answer)).await;
        answer
    }

    /// `finish` gets the last word on a new record.
    pub(crate) async fn place(
        &self,
        caller: &Caller,
        order: &CreateRequest,
        finish: impl FnOnce(&mut Instance, &LoadedRevision) -> Result<()>,
    ) -> Result<Receipt> {
        let key = order.reference().key();
        if self.repository.instances.cached(&key).is_some()
            && let Some(existing) = self.repository.instances.fresh(&key).await?
        {
            let may_lose_spare = existing.takes_spare() && !existing.common.is_admitted();
            match self.repeat(order, existing).await {
                // The first request was cut off, and its spare has gone to another order since.
                Err(Error::Busy(_)) if may_lose_spare => {}
                answer => return answer,
            }
        }
        let created = async {
            let draft = self.draft(caller, order, finish).await?;
            match self.take_spare(&draft).await? {
                None => self.repository.instances.create(&key, draft).await,
                admitted => Ok(admitted),
            }
        };
        let refusal = match created.await {
            Ok(Some(instance)) => {
                return Ok(Receipt::for_instance(&*self.repository.admit_instance(instance).await?, false));
            }
            Ok(None) => overtaken(),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(refusal) => refusal,
        };
        // Another replica may have accepted it, perhaps under an older catalog.
        self.repeat(order, self.repository.instances.fresh(&key).await?.ok_or(refusal)?).await
    }

    async fn repeat(&self, order: &CreateRequest, existing: Arc<Instance>) -> Result<Receipt> {
        if !order.is_for(&existing) {
            return Err(Error::Conflict(format!("instance '{}' exists already, with other attributes", order.id)));
        }
        let catalog = self.repository.catalog();
        if let Some(plan) = existing.spec.plan_in(&catalog).filter(|_| order.version != existing.spec.version) {
            validate::check_version(plan, order.version.as_deref())?;
        }
        let instance = self.repository.admit_instance(existing).await?;
        let common = &instance.common;
        let mut receipt = Receipt::for_instance(&instance, true);
        if common.operation.kind() != OperationKind::Create {
            if common.operation.is_running() || common.is_removing() {
                return Err(instance.busy());
            }
            if instance.is_established() {
                // A later update may have failed, but what was ordered is there.
                receipt.progress.state = OperationState::Succeeded;
                receipt.progress.description.clear();
            }
        }
        Ok(receipt)
    }

    async fn draft(
        &self,
        caller: &Caller,
        order: &CreateRequest,
        finish: impl FnOnce(&mut Instance, &LoadedRevision) -> Result<()>,
    ) -> Result<Instance> {
        let catalog = self.repository.catalog();
        let (identity, plan) = check_order(&catalog, caller, order)?;
        let loading = match self.source_of(&catalog, order, plan)? {
            Some(Source::Deleted(deleted)) => {
                let mut instance =
                    self.draft_ordered_restore(caller, &catalog, (order, identity), plan, &deleted).await?;
                let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
                return finish(&mut instance, &loaded).map(|()| instance);
            }
            Some(Source::Backup(source)) => Some(source),
            None => None,
        };
        let (mut instance, loaded) = self.sketch(caller, order, &catalog).await?;
        instance.loading = loading;
        finish(&mut instance, &loaded)?;
        if instance.parent.is_none() && !self.repository.is_limited(&instance) {
            instance.common.milestone = Milestone::Admitted;
        }
        self.repository.revisions.put(&catalog, plan).await?;
        Ok(instance)
    }

    /// The record that an order would make. It writes nothing.
    pub(super) async fn sketch(
        &self,
        caller: &Caller,
        order: &CreateRequest,
        catalog: &Arc<Catalog>,
    ) -> Result<(Instance, Arc<LoadedRevision>)> {
        let (identity, plan) = check_order(catalog, caller, order)?;
        let loaded = self.repository.revisions.peek(catalog, plan)?;
        let mut spec = new_spec(&loaded, &plan.updates_to, order.parameters.clone(), order.context.clone());
        validate::take_reserved(catalog, &mut spec, &loaded, None, true)?;
        let parent = self.parent_for(catalog, order, &spec.params, &loaded).await?;
        let operation = self.operation(Task::Create, caller, &loaded);
        let common = Common::new("si", self.repository.random.value(), order.owner.clone(), operation);
        let mut instance = Instance {
            cluster: loaded.revision.cluster.clone().or(parent.as_ref().and_then(|parent| parent.cluster.clone())),
            parent: parent.map(|parent| parent.reference()),
            ..Instance::new(identity, spec.clone(), common)
        };
        instance.spec = self.validate(&instance, spec, &loaded).await?;
        Ok((instance, loaded))
    }

    async fn parent_for(
        &self,
        catalog: &Catalog,
        order: &CreateRequest,
        params: &Map<String, Value>,
        loaded: &Arc<LoadedRevision>,
    ) -> Result<Option<Arc<Instance>>> {
        let Some(service) = &loaded.revision.parent else { return Ok(None) };
        let (schema, given) = (loaded.clone(), params.clone());
        let resolve = move || schema.schema.resolve(&given).map_err(Error::Parameters);
        let params = validate::compute(validate::check_size(&order.parameters, &order.context)?, resolve).await?;
        let id = params.get(sutler_catalog::PARENT_REFERENCE).and_then(Value::as_str).unwrap_or_default();
        let shared = catalog.environment.shared_parents.iter().filter(|shared| shared.id == id);
        let is_meant = |it: &Instance| {
            it.common.is_admitted()
                && it.spec.is_of_service(service, catalog)
                && may_be_parent(catalog, it, &order.owner)
        };
        for platform in std::iter::once(&order.owner.platform).chain(shared.map(|it| &it.platform)).collect::<Vec<_>>()
        {
            let parent = self.repository.instances.fresh(&InstanceRef::new(platform, id).key()).await?;
            if let Some(parent) = parent.filter(|it| is_meant(it)) {
                return Ok(Some(parent));
            }
        }
        // Its own first, so that another tenant's naming of a shared parent cannot take the place.
        let own = self.repository.named(id, |it| is_meant(it) && it.common.owner == order.owner);
        let named = own.and_then(|own| own.map_or_else(|| self.repository.named(id, is_meant), |own| Ok(Some(own))));
        if let Some(parent) = named.map_err(|error| Error::Invalid(format!("parent_reference: {error}")))? {
            return Ok(Some(parent));
        }
        // One answer for all cases, so that it tells nothing of other tenants' instances.
        Err(Error::Invalid(format!("parent_reference: you have no {service} instance with the name or id '{id}'")))
    }
}

fn check_order<'a>(catalog: &'a Catalog, caller: &Caller, order: &CreateRequest) -> Result<(Identity, &'a Plan)> {
    let name = order.name.clone().unwrap_or_else(|| order.id.clone());
    validate::check_id("the instance's id", &order.id)?;
    validate::check_id("the instance's name", &name)?;
    validate::check_id("the owner", &format!("{}/{}", order.owner.organization, order.owner.space))?;
    let plan = offered_plan(catalog, caller, order)?;
    validate::check_version(plan, order.version.as_deref())?;
    Ok((Identity { id: order.id.clone(), name }, plan))
}

fn offered_plan<'a>(catalog: &'a Catalog, caller: &Caller, order: &CreateRequest) -> Result<&'a Plan> {
    let service = catalog.service(&order.service).filter(|service| caller.is_offered(service));
    let service = service.ok_or_else(|| Error::Invalid(format!("there is no service '{}'", order.service)))?;
    service.plan(&order.plan).ok_or_else(|| {
        let plans: Vec<_> = service.plans.iter().map(|plan| plan.name.as_str()).collect();
        Error::Invalid(format!("service {} has no plan '{}'; it has {}", service.name, order.plan, plans.join(", ")))
    })
}
