//! Changing an instance's plan, parameters, context, revision, name or owner.

use std::sync::Arc;

use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Plan};

use super::{Operations, holder::OWNER_IN_CONTEXT, validate, validate::new_spec};
use crate::planner::{ChangePlan, PreviewOptions, check_plan_change, check_revision_change};
use crate::queries::Receipt;
use crate::records::{
    About, AuditOutcome, Caller, Instance, InstanceRef, Phase, Request, Role, Spec, Stage, Subject, Task, Update,
    allowing,
};
use crate::repository::{LoadedRevision, Room};
use crate::support::{Error, Result};

#[derive(Clone, Default)]
pub struct UpdateRequest {
    /// If given, the id or name of the instance's service.
    pub service: Option<String>,
    pub plan: Option<String>,
    /// Merged into the instance's own, at every depth. Null removes one.
    pub parameters: Map<String, Value>,
    /// Its keys replace those of the instance's context.
    pub context: Option<Map<String, Value>>,
    /// The catalog's version of the plan. A new one moves the instance to the current revision.
    pub version: Option<String>,
    pub name: Option<String>,
    /// It passes to this team, with its children. A platform names another organization or space in `context`.
    pub team: Option<String>,
    /// What it may destroy, by name. For the operator only.
    pub allow: Vec<String>,
}

/// An update that has passed all checks that need no look outside.
pub(crate) struct Target {
    pub spec: Spec,
    pub loaded: Arc<LoadedRevision>,
}

impl Operations {
    pub async fn update(&self, caller: &Caller, reference: &InstanceRef, request: UpdateRequest) -> Result<Receipt> {
        let mut before = None;
        let answer = async {
            if !request.allow.is_empty() {
                caller.must_be_operator("allow a destructive change")?;
            }
            self.request_update(caller, before.insert(self.repository.owned(caller, reference).await?), &request).await
        };
        let (answer, subject) = (answer.await, Subject::Instance(reference.clone()));
        let owner = before.as_ref().and_then(|it| Some(request.owner_of(it)).filter(|owner| *owner != it.common.owner));
        let team = owner.iter().map(|owner| format!(" --team {}", owner.organization));
        let flags: String = request.name.iter().map(|name| format!(" --name {name}")).chain(team).collect();
        let action = allowing(&format!("update{flags}"), &request.allow);
        let Some(before) = before.filter(|_| !flags.is_empty()) else {
            return self.receipted(caller, action, subject, answer).await;
        };
        // It is found under the old name and owner.
        let (audit, about) = (&self.repository.audit, About::of(&before));
        match &answer {
            Ok(Receipt { begun: Some(begun), .. }) => {
                audit.record_request(caller, action, &subject, begun, Some(about)).await;
            }
            _ => audit.record_about(caller, action, &subject, about, AuditOutcome::of(&answer)).await,
        }
        answer
    }

    /// Tries a failed order again, under its plan as the catalog has it now. For its owner or the operator.
    pub async fn retry(&self, caller: &Caller, reference: &InstanceRef) -> Result<Receipt> {
        let answer = async {
            let instance = self.repository.managed(caller, reference).await?;
            instance.must_take(Request::Retry)?;
            self.request_update(caller, &instance, &UpdateRequest::default()).await
        };
        self.receipted(caller, "retry", Subject::Instance(reference.clone()), answer.await).await
    }

    /// Moves one instance to the served revision of its plan, whether it is ready or has failed. Unlike a rollout it
    /// waits for no window. For the operator.
    pub async fn follow_catalog(&self, caller: &Caller, reference: &InstanceRef) -> Result<Receipt> {
        let answer = async {
            caller.must_be_operator("move an instance to the catalog's revision")?;
            let instance = self.repository.managed(caller, reference).await?;
            let (catalog, request) = (self.repository.catalog(), UpdateRequest::default());
            let retired = || Error::VersionConflict(format!("plan {} is no longer in the catalog", instance.spec.plan));
            let plan = instance.requested_spec().plan_in(&catalog).ok_or_else(retired)?;
            let target = self.target_in(&catalog, Some(plan), &instance, &request).await?;
            self.repository.revisions.put(&catalog, plan).await?;
            self.begin_update(caller, &instance, target, &[]).await
        };
        self.receipted(caller, "update", Subject::Instance(reference.clone()), answer.await).await
    }

    async fn request_update(&self, caller: &Caller, instance: &Instance, request: &UpdateRequest) -> Result<Receipt> {
        let catalog = self.repository.catalog();
        let moved = self.moved(caller, instance, request).await?;
        let (target, plan) = self.target(&catalog, moved.as_ref().unwrap_or(instance), request).await?;
        if let Some(plan) = plan {
            self.repository.revisions.put(&catalog, plan).await?;
        }
        let Some(moved) = moved else { return self.begin_update(caller, instance, target, &request.allow).await };
        instance.must_take(Request::Update)?;
        let all = self.check_move((instance, &moved), &target, &request.allow).await?;
        let answer = async {
            self.reserve_move(&all, &target.spec).await?;
            self.store_update(caller, instance, target, &request.allow, Some(&moved)).await
        };
        let answer = answer.await;
        self.settle_move(&all, &answer).await;
        answer
    }

    /// What `update` would do. It writes nothing.
    pub async fn preview_update(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        request: UpdateRequest,
    ) -> Result<ChangePlan> {
        let instance = self.repository.managed(caller, reference).await?;
        let moved = self.moved(caller, &instance, &request).await?;
        let changed = moved.as_ref().unwrap_or(&instance);
        let (target, _) = self.target(&self.repository.catalog(), changed, &request).await?;
        let options = PreviewOptions::live(&request.allow);
        let mut plan = self.planner.plan_change(changed, &target.spec, &target.loaded, options).await?;
        if let Some(moved) = &moved {
            plan.add_move(&instance.holder(), &moved.holder());
            let checked = self.check_move((&instance, moved), &target, &request.allow).await;
            match checked.and_then(|all| self.repository.foresee_limits(&all)) {
                Err(Error::Conflict(cause) | Error::QuotaExceeded(cause)) => plan.problems.push(cause),
                Err(Error::Unsupported(cause)) if plan.objections(&request.allow).is_empty() => {
                    plan.problems.push(cause)
                }
                Ok(()) | Err(Error::Unsupported(_)) => {}
                Err(error) => return Err(error),
            }
        }
        plan.dependants = self.repository.users_of(&instance).await?.iter().map(|user| user.named()).collect();
        Ok(plan)
    }

    /// Also gives the catalog's plan, if the instance moves to that plan's revision.
    pub(super) async fn target<'a>(
        &self,
        catalog: &'a Arc<Catalog>,
        instance: &Instance,
        request: &UpdateRequest,
    ) -> Result<(Target, Option<&'a Plan>)> {
        let plan =
            destination(catalog, instance.requested_spec(), request)?.or_else(|| instance.plan_to_retry(catalog));
        Ok((self.target_in(catalog, plan, instance, request).await?, plan))
    }

    /// Without a plan, it stays on its revision.
    async fn target_in(
        &self,
        catalog: &Arc<Catalog>,
        plan: Option<&Plan>,
        instance: &Instance,
        request: &UpdateRequest,
    ) -> Result<Target> {
        let base = instance.requested_spec();
        let loaded = match plan {
            Some(plan) => self.repository.revisions.peek(catalog, plan)?,
            None => self.repository.revisions.get(&base.revision).await?,
        };
        let mut params = Value::from(base.given_params());
        json_patch::merge(&mut params, &request.parameters.clone().into());
        let mut context = base.context.clone();
        if let Some(news) = request.context.clone().filter(|news| !news.is_empty()) {
            let mut merged = context.as_object().cloned().unwrap_or_default();
            merged.extend(news);
            context = merged.into();
        }
        let updates_to = plan.map_or(&base.updates_to, |plan| &plan.updates_to);
        let mut spec = new_spec(&loaded, updates_to, params.as_object().cloned().unwrap_or_default(), context);
        validate::take_reserved(catalog, &mut spec, &loaded, Some(base), instance.awaits_resources())?;
        self.check_target(instance, spec, loaded).await
    }

    /// The rules for any move of an instance to another spec, whether a tenant or a rollout asks for it.
    pub(crate) async fn check_target(
        &self,
        instance: &Instance,
        spec: Spec,
        loaded: Arc<LoadedRevision>,
    ) -> Result<Target> {
        let current = self.repository.revisions.get(&instance.spec.revision).await?;
        check_revision_change(&current.revision, &loaded.revision)?;
        self.check_parameters(&instance.spec, &spec, &current, &loaded).await?;
        Ok(Target { spec: self.validate(instance, spec, &loaded).await?, loaded })
    }

    /// Refuses a change to one that is immutable.
    pub(super) async fn check_parameters(
        &self,
        before: &Spec,
        spec: &Spec,
        current: &Arc<LoadedRevision>,
        target: &Arc<LoadedRevision>,
    ) -> Result<()> {
        let (old, new, current, target) = (before.params.clone(), spec.params.clone(), current.clone(), target.clone());
        let size = validate::check_size(&new, &spec.context)? + validate::check_size(&old, &Value::Null)?;
        let check_change = move || {
            let (before, after) = (current.schema.resolve(&old), target.schema.resolve(&new));
            before.and_then(|before| current.schema.check_change(&before, &after?)).map_err(Error::Parameters)
        };
        validate::compute(size, check_change).await
    }

    /// Stores the update. Its revision must be stored already.
    pub(crate) async fn begin_update(
        &self,
        caller: &Caller,
        read: &Instance,
        target: Target,
        allow: &[String],
    ) -> Result<Receipt> {
        self.store_update(caller, read, target, allow, None).await
    }

    /// `moved` is `read` with the name and owner that it gets in the same write.
    async fn store_update(
        &self,
        caller: &Caller,
        read: &Instance,
        target: Target,
        allow: &[String],
        moved: Option<&Instance>,
    ) -> Result<Receipt> {
        let Target { spec, loaded } = target;
        if moved.is_none() && !is_repeat(read, &spec)? {
            self.repository.reserve(read, &spec, read.common.operation.generation + 1).await?;
        }
        let update = Update {
            target: Some(spec.clone()),
            allow: allow.to_vec(),
            by_operator: caller.role == Role::Operator,
            repairs: read.restoring.is_some(),
            ..Update::default()
        };
        let operation = self.operation(Task::Update(Box::new(update)), caller, &loaded);
        let begun = self.repository.amend(read, Room::Request, |instance| {
            if is_repeat(instance, &spec)? {
                return if moved.is_none_or(|it| it.holder() == instance.holder()) {
                    Ok(true)
                } else {
                    Err(instance.busy())
                };
            }
            // Its place under a quota was reserved for the operation after the one that was read.
            let is_overtaken = instance.common.token() != read.common.token()
                && (spec.plan_id != read.spec.plan_id || moved.is_some());
            if instance.spec != read.spec || instance.holder() != read.holder() || is_overtaken {
                return Err(instance.busy());
            }
            let is_transferred = moved.is_some_and(|moved| moved.common.owner != read.common.owner);
            if let Some(moved) = moved {
                // What was checked and reserved is for the dependants that there were.
                let is_same_family = instance.children == read.children
                    && instance.bindings == read.bindings
                    && instance.uses_below == read.uses_below;
                if instance.former_owner.is_some() || (is_transferred && !is_same_family) {
                    return Err(instance.busy());
                }
                instance.pass_to(&moved.holder(), moved.spec.former_holder.is_some(), operation.started_at);
                instance.former_owner = is_transferred.then(|| read.common.owner.clone());
            }
            if is_transferred || spec.context != read.spec.context {
                let named = OWNER_IN_CONTEXT.into_iter().filter_map(|key| Some((key, spec.context.get(key)?.clone())));
                instance.owner_in_context = named.collect();
            }
            let unused_context = if loaded.uses.context { &spec.context } else { &instance.spec.context };
            let builds_the_same =
                Spec { context: unused_context.clone(), reserved: instance.spec.reserved.clone(), ..spec.clone() }
                    == instance.spec;
            let is_done =
                builds_the_same && allow.is_empty() && instance.common.is_provisioned() && !instance.is_being_purged();
            // Asking again for what a lost instance should be is no change of context, and cannot succeed.
            let is_done = is_done && (instance.phase() != Phase::Lost || spec != instance.spec);
            // An unfinished upgrade is tried again at once.
            let is_done = is_done && !instance.is_upgrading;
            if instance.common.phase() == Phase::Failed && loaded.revision.cluster.is_some() {
                instance.cluster.clone_from(&loaded.revision.cluster);
            }
            instance.common.begin(operation.clone(), operation.started_at);
            if is_done {
                instance.spec = spec.clone();
                match is_transferred {
                    // It ends once its dependants have followed, and its resources have their new labels.
                    true => instance.common.operation.stage = Stage::Pruning,
                    false => instance.common.finish_at_once(),
                }
            }
            Ok(false)
        });
        let (instance, repeat) = begun.await?;
        Ok(Receipt::for_instance(&instance, repeat))
    }
}

/// Refuses an instance that cannot take an update now.
fn is_repeat(instance: &Instance, target: &Spec) -> Result<bool> {
    let operation = &instance.common.operation;
    if operation.is_running() && operation.target() == Some(target) {
        return Ok(true);
    }
    instance.must_take(Request::Update).map(|()| false)
}

/// The plan whose current revision the instance moves to, if it moves.
fn destination<'a>(catalog: &'a Catalog, spec: &Spec, request: &UpdateRequest) -> Result<Option<&'a Plan>> {
    validate::check_service(spec, request.service.as_ref())?;
    let service = catalog.service(&spec.service_id);
    let own = service.and_then(|service| service.plan(&spec.plan_id));
    let Some(asked) = request.plan.as_ref().filter(|it| ![&spec.plan_id, &spec.plan].contains(it)) else {
        let Some(version) = request.version.as_deref() else { return Ok(None) };
        let retired = || Error::VersionConflict(format!("plan {} is no longer in the catalog", spec.plan));
        let own = own.ok_or_else(retired)?;
        validate::check_version(own, Some(version))?;
        return Ok(Some(own).filter(|_| request.version != spec.version));
    };
    let plan = service.and_then(|service| service.plan(asked));
    let plan = plan.ok_or_else(|| Error::Invalid(format!("service {} has no plan '{asked}'", spec.service)))?;
    validate::check_version(plan, request.version.as_deref())?;
    if plan.id == spec.plan_id {
        return Ok(Some(plan).filter(|_| request.version.is_some() && request.version != spec.version));
    }
    check_plan_change(&spec.plan, plan, &spec.next_plans(catalog)).map(|()| Some(plan))
}
