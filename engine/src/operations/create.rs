//! Ordering an instance.

use std::sync::Arc;

use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Plan};

use super::{Receipt, vet};
use crate::{
    Caller, Engine, Error, InstanceRef, NATIVE_PLATFORM, OperationKind, Owner, Result, Subject,
    record::{Instance, Operation, Spec, Work},
    shelf::Pinned,
};

#[derive(Clone, Default)]
pub struct Order {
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

impl Order {
    pub fn reference(&self) -> InstanceRef {
        InstanceRef::new(&self.owner.platform, &self.id)
    }

    /// Names and context may change between repeats, so they do not count.
    pub(super) fn is_for(&self, instance: &Instance) -> bool {
        let spec = &instance.spec;
        self.owner == instance.work.owner
            && [&spec.service_id, &spec.service].contains(&&self.service)
            && [&spec.plan_id, &spec.plan].contains(&&self.plan)
            && self.parameters == spec.params
    }
}

impl Engine {
    pub async fn create(&self, caller: &Caller, order: Order) -> Result<Receipt> {
        let answer = match caller.must_own(&order.owner) {
            Ok(()) => self.place(caller, &order, |instance, _| self.check_name(instance)).await,
            Err(refusal) => Err(refusal),
        };
        self.receipted(caller, "create", Subject::Instance(order.reference()), answer).await
    }

    /// People address native instances by name, so an order that is run twice must not make a twin. Other platforms
    /// have their own rules for names.
    fn check_name(&self, new: &Instance) -> Result<()> {
        if new.work.owner.platform != NATIVE_PLATFORM || new.name == new.id {
            return Ok(());
        }
        let is_twin = |it: &Arc<Instance>| it.name == new.name && it.work.owner == new.work.owner && it.id != new.id;
        if self.instances.all().iter().any(is_twin) {
            let (team, name) = (&new.work.owner.organization, &new.name);
            return Err(Error::Conflict(format!("team {team} has an instance named '{name}' already")));
        }
        Ok(())
    }

    /// `finish` gets the last word on a new record.
    pub(crate) async fn place(
        &self,
        caller: &Caller,
        order: &Order,
        finish: impl FnOnce(&mut Instance, &Pinned) -> Result<()>,
    ) -> Result<Receipt> {
        let key = order.reference().key();
        if self.instances.cached(&key).is_some()
            && let Some(existing) = self.instances.fresh(&key).await?
        {
            return self.repeat(order, existing).await;
        }
        let created = async { self.instances.create(self.draft(caller, order, finish).await?).await };
        let refusal = match created.await {
            Ok(Some(instance)) => return Ok(Receipt::for_instance(&*self.admit_instance(instance).await?, false)),
            Ok(None) => Error::Busy("another request for this id came in between".into()),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(refusal) => refusal,
        };
        // Another replica may have accepted it, perhaps under an older catalog.
        self.repeat(order, self.instances.fresh(&key).await?.ok_or(refusal)?).await
    }

    async fn repeat(&self, order: &Order, existing: Arc<Instance>) -> Result<Receipt> {
        if !order.is_for(&existing) {
            return Err(Error::Conflict(format!("instance '{}' exists already, with other attributes", order.id)));
        }
        let instance = self.admit_instance(existing).await?;
        let work = &instance.work;
        let mut receipt = Receipt::for_instance(&instance, true);
        if work.operation.kind != OperationKind::Create {
            if work.operation.is_running() || work.is_closed() {
                return Err(instance.busy());
            }
            if work.established {
                // A later update may have failed, but what was ordered is there.
                receipt.progress.state = crate::OperationState::Succeeded;
                receipt.progress.description.clear();
            }
        }
        Ok(receipt)
    }

    async fn draft(
        &self,
        caller: &Caller,
        order: &Order,
        finish: impl FnOnce(&mut Instance, &Pinned) -> Result<()>,
    ) -> Result<Instance> {
        let catalog = self.catalog();
        let (mut instance, pinned) = self.sketch(caller, order, &catalog).await?;
        finish(&mut instance, &pinned)?;
        self.shelf.put(&catalog, offered_plan(&catalog, caller, order)?).await?;
        Ok(instance)
    }

    /// The record that an order would make. It writes nothing.
    pub(super) async fn sketch(
        &self,
        caller: &Caller,
        order: &Order,
        catalog: &Arc<Catalog>,
    ) -> Result<(Instance, Arc<Pinned>)> {
        let name = order.name.clone().unwrap_or_else(|| order.id.clone());
        vet::check_id("the instance's id", &order.id)?;
        vet::check_id("the instance's name", &name)?;
        vet::check_id("the owner", &format!("{}/{}", order.owner.organization, order.owner.space))?;
        let plan = offered_plan(catalog, caller, order)?;
        vet::check_version(plan, order.version.as_deref())?;
        let pinned = self.shelf.peek(catalog, plan)?;
        let parent = self.parent_for(catalog, order, &pinned).await?;
        let spec = Spec::new(&pinned, &plan.updates_to, order.parameters.clone(), order.context.clone());
        let operation = Operation::new(OperationKind::Create, caller, self.timeout(&pinned));
        let mut instance = Instance {
            id: order.id.clone(),
            name,
            cluster: pinned.revision.cluster.clone().or(parent.as_ref().and_then(|parent| parent.cluster.clone())),
            parent: parent.map(|parent| parent.reference()),
            spec: spec.clone(),
            paused: false,
            retired: false,
            hand_overs: 0,
            repair_until: None,
            bindings: Default::default(),
            children: Default::default(),
            claim: None,
            work: Work::new("si", order.owner.clone(), operation),
        };
        instance.spec = self.vet(&instance, spec, &pinned)?;
        instance.work.admitted = instance.parent.is_none() && !self.has_quota(&instance);
        Ok((instance, pinned))
    }

    async fn parent_for(&self, catalog: &Catalog, order: &Order, pinned: &Pinned) -> Result<Option<Arc<Instance>>> {
        let Some(service) = &pinned.revision.parent else { return Ok(None) };
        let params = pinned.schema.resolve(&order.parameters).map_err(Error::Parameters)?;
        let id = params.get("parent_reference").and_then(Value::as_str).unwrap_or_default();
        let shared = catalog.environment.shared_parents.iter().filter(|shared| shared.id == id);
        let candidates = std::iter::once((&order.owner.platform, false)).chain(shared.map(|it| (&it.platform, true)));
        for (platform, is_shared) in candidates.collect::<Vec<_>>() {
            let Some(parent) = self.instances.fresh(&InstanceRef::new(platform, id).key()).await? else { continue };
            if parent.work.admitted
                && parent.spec.service == *service
                && (is_shared || parent.work.owner == order.owner)
            {
                return Ok(Some(parent));
            }
        }
        // One answer for all cases, so that it tells nothing of other tenants' instances.
        Err(Error::Invalid(format!("parent_reference: you have no {service} instance with the id '{id}'")))
    }
}

fn offered_plan<'a>(catalog: &'a Catalog, caller: &Caller, order: &Order) -> Result<&'a Plan> {
    let service = catalog.service(&order.service).filter(|service| caller.is_offered(service));
    let service = service.ok_or_else(|| Error::Invalid(format!("there is no service '{}'", order.service)))?;
    service.plan(&order.plan).ok_or_else(|| {
        let plans: Vec<_> = service.plans.iter().map(|plan| plan.name.as_str()).collect();
        Error::Invalid(format!("service {} has no plan '{}'; it has {}", service.name, order.plan, plans.join(", ")))
    })
}
