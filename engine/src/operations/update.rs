//! Changing an instance's plan, parameters, context or revision.

use std::sync::Arc;

use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Plan};
use sutler_compositions::provider::Depth;

use super::{Receipt, vet};
use crate::{
    Caller, ChangePlan, Engine, Error, InstanceRef, OperationKind, OperationState, Result, Subject,
    preview::Scrutiny,
    record::{Instance, Operation, Spec},
    shelf::Pinned,
};

#[derive(Clone, Default)]
pub struct Amendment {
    /// If given, the id or name of the instance's service.
    pub service: Option<String>,
    pub plan: Option<String>,
    /// Merged into the instance's own, at every depth. Null removes one.
    pub parameters: Map<String, Value>,
    /// Its keys replace those of the instance's context.
    pub context: Option<Map<String, Value>>,
    /// The catalog's version of the plan. A new one moves the instance to the current revision.
    pub version: Option<String>,
    /// What it may destroy, by name. For the operator only.
    pub allow: Vec<String>,
}

/// An update that has passed all checks that need no look outside.
pub(crate) struct Target {
    pub spec: Spec,
    pub pinned: Arc<Pinned>,
}

impl Engine {
    pub async fn update(&self, caller: &Caller, reference: &InstanceRef, amendment: Amendment) -> Result<Receipt> {
        let answer = async {
            if !amendment.allow.is_empty() {
                caller.must_be_operator("allow a destructive change")?;
            }
            let instance = self.owned(caller, reference).await?;
            let catalog = self.catalog();
            let (target, plan) = self.target(&catalog, &instance, &amendment).await?;
            if let Some(plan) = plan {
                self.shelf.put(&catalog, plan).await?;
            }
            self.begin_update(caller, &instance, target, &amendment.allow).await
        };
        let answer = answer.await;
        let action = match amendment.allow.as_slice() {
            [] => "update".to_owned(),
            allowed => format!("update, allowing {}", allowed.join(", ")),
        };
        self.receipted(caller, &action, Subject::Instance(reference.clone()), answer).await
    }

    /// What `update` would do. It writes nothing.
    pub async fn preview_update(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        amendment: Amendment,
    ) -> Result<ChangePlan> {
        let instance = self.visible(caller, reference).await?;
        let (target, _) = self.target(&self.catalog(), &instance, &amendment).await?;
        self.plan_change(&instance, &target.spec, &target.pinned, Scrutiny::inside(Depth::Live)).await
    }

    /// Also gives the catalog's plan, if the instance moves to that plan's revision.
    async fn target<'a>(
        &self,
        catalog: &'a Arc<Catalog>,
        instance: &Instance,
        amendment: &Amendment,
    ) -> Result<(Target, Option<&'a Plan>)> {
        let plan = destination(catalog, &instance.spec, amendment)?;
        let pinned = match plan {
            Some(plan) => self.shelf.peek(catalog, plan)?,
            None => self.shelf.get(&instance.spec.revision).await?,
        };
        let mut params = Value::from(instance.spec.params.clone());
        json_patch::merge(&mut params, &amendment.parameters.clone().into());
        let mut context = instance.spec.context.clone();
        if let Some(news) = amendment.context.clone().filter(|news| !news.is_empty()) {
            let mut merged = context.as_object().cloned().unwrap_or_default();
            merged.extend(news);
            context = merged.into();
        }
        let updates_to = plan.map_or(&instance.spec.updates_to, |plan| &plan.updates_to);
        let spec = Spec::new(&pinned, updates_to, params.as_object().cloned().unwrap_or_default(), context);
        Ok((self.check_target(instance, spec, pinned).await?, plan))
    }

    /// The rules for any move of an instance to another spec, whether a tenant or a rollout asks for it.
    pub(crate) async fn check_target(&self, instance: &Instance, spec: Spec, pinned: Arc<Pinned>) -> Result<Target> {
        let current = self.shelf.get(&instance.spec.revision).await?;
        if pinned.revision.parent != current.revision.parent {
            return Err(Error::Unsupported("an instance's parent cannot change".into()));
        }
        if spec.plan_id != instance.spec.plan_id && pinned.revision.cluster != current.revision.cluster {
            return Err(Error::Unsupported(format!(
                "plan {} is on another cluster, and instances do not move",
                spec.plan
            )));
        }
        let before = current.schema.resolve(&instance.spec.params).map_err(Error::Parameters)?;
        let after = pinned.schema.resolve(&spec.params).map_err(Error::Parameters)?;
        current.schema.check_change(&before, &after).map_err(Error::Parameters)?;
        Ok(Target { spec: self.vet(instance, spec, &pinned)?, pinned })
    }

    /// Stores the update. Its revision must be stored already.
    pub(crate) async fn begin_update(
        &self,
        caller: &Caller,
        read: &Instance,
        target: Target,
        allow: &[String],
    ) -> Result<Receipt> {
        let Target { spec, pinned } = target;
        let generation = read.work.operation.generation;
        if !is_repeat(read, &spec)? {
            self.hold_quotas(read, &spec, generation + 1).await?;
        }
        let mut operation = Operation::new(OperationKind::Update, caller, self.timeout(&pinned));
        operation.target = Some(spec.clone());
        operation.allow = allow.to_vec();
        let (instance, repeat) = self
            .amend(read, |instance| {
                if is_repeat(instance, &spec)? {
                    return Ok(true);
                }
                if instance.spec != read.spec {
                    return Err(instance.busy());
                }
                let unused_context = if pinned.uses.context { &spec.context } else { &instance.spec.context };
                let builds_the_same = Spec { context: unused_context.clone(), ..spec.clone() } == instance.spec;
                let is_done = builds_the_same && instance.work.established && !instance.work.is_closed();
                instance.work.begin(operation.clone());
                if is_done {
                    instance.spec = spec.clone();
                    instance.work.operation.target = None;
                    instance.work.finish(Ok(()));
                }
                Ok(false)
            })
            .await?;
        Ok(Receipt::for_instance(&instance, repeat))
    }
}

/// Refuses an instance that cannot take an update now.
fn is_repeat(instance: &Instance, target: &Spec) -> Result<bool> {
    let operation = &instance.work.operation;
    if operation.is_running() && operation.target.as_ref() == Some(target) {
        return Ok(true);
    }
    instance.must_be_active()?;
    if instance.work.is_being_adopted() {
        return Err(Error::Busy(format!("instance '{}' waits for the operator to finish adopting it", instance.id)));
    }
    // A delete that a safeguard refused gives way to the update that lifts the safeguard.
    let was_refused = operation.state == OperationState::Failed && operation.refused;
    if operation.is_running() || (instance.work.is_closed() && !was_refused) {
        return Err(instance.busy());
    }
    Ok(false)
}

impl Spec {
    /// The plans that it can change to.
    pub(crate) fn next_plans<'a>(&self, catalog: &'a Catalog) -> Vec<&'a Plan> {
        let Some(service) = catalog.service(&self.service_id) else { return Vec::new() };
        let ids = service.plan(&self.plan_id).map_or(&self.updates_to, |own| &own.updates_to);
        ids.iter().filter(|id| **id != self.plan_id).filter_map(|id| service.plan(id)).collect()
    }
}

/// The plan whose current revision the instance moves to, if it moves.
fn destination<'a>(catalog: &'a Catalog, spec: &Spec, amendment: &Amendment) -> Result<Option<&'a Plan>> {
    vet::check_service(spec, amendment.service.as_ref())?;
    let service = catalog.service(&spec.service_id);
    let own = service.and_then(|service| service.plan(&spec.plan_id));
    let Some(asked) = amendment.plan.as_ref().filter(|it| ![&spec.plan_id, &spec.plan].contains(it)) else {
        let Some(version) = amendment.version.as_deref() else { return Ok(None) };
        let retired = || Error::VersionConflict(format!("plan {} is no longer in the catalog", spec.plan));
        let own = own.ok_or_else(retired)?;
        vet::check_version(own, Some(version))?;
        return Ok(Some(own).filter(|_| amendment.version != spec.version));
    };
    let plan = service.and_then(|service| service.plan(asked));
    let plan = plan.ok_or_else(|| Error::Invalid(format!("service {} has no plan '{asked}'", spec.service)))?;
    vet::check_version(plan, amendment.version.as_deref())?;
    if plan.id == spec.plan_id {
        return Ok(Some(plan).filter(|_| amendment.version.is_some() && amendment.version != spec.version));
    }
    let allowed = spec.next_plans(catalog);
    if allowed.iter().any(|allowed| allowed.id == plan.id) {
        return Ok(Some(plan));
    }
    let names: Vec<_> = allowed.iter().map(|plan| plan.name.as_str()).collect();
    let choice = if names.is_empty() { "no other plan".to_owned() } else { format!("only {}", names.join(", ")) };
    Err(Error::Unsupported(format!("plan {} cannot change to {}: it can change to {choice}", spec.plan, plan.name)))
}
