//! Services, instances and bindings.

use std::time::Duration;

use serde_json::json;
use sutler_catalog::{Plan, Service};
use sutler_engine::{
    BindRequest, BindingRef, BindingView, ChangePlan, CreateRequest, Credentials, Explanation, InstancePage,
    InstanceRef, InstanceView, OperationState, Polled, Progress, Receipt, Removal, Subject, UpdateRequest,
};

use super::{
    Refusal,
    chunked::Chunked,
    endpoint::{Accepted, Answer, Call, Json, Nothing},
    wire::{
        AbortQuery, DeleteQuery, InstanceUpdate, ListQuery, Locator, NewBinding, NewInstance, Offer, OfferedPlan,
        OperationStatus, PollQuery, SharedCredentials, Started, SwitchOne, Undelete,
    },
};

pub const LONGEST_WAIT: Duration = Duration::from_secs(30);

impl Call {
    pub async fn instance(&self, platform: &Option<String>) -> Answer<InstanceRef> {
        Ok(self.app.engine.queries.resolve(&self.caller, platform.as_deref(), &self.segment("{instance}")?).await?)
    }

    fn deleted(&self, platform: &Option<String>) -> Answer<InstanceRef> {
        Ok(self.app.engine.queries.resolve_deleted(&self.caller, platform.as_deref(), &self.segment("{instance}")?)?)
    }

    async fn binding(&self, platform: &Option<String>) -> Answer<BindingRef> {
        Ok(self.instance(platform).await?.binding(self.segment("{binding}")?))
    }
}

fn started(Receipt { subject, progress, .. }: Receipt) -> Answer<Accepted<Started>> {
    let binding = if let Subject::Binding(binding) = &subject { Some(binding.id.clone()) } else { None };
    Ok(Accepted(Started { instance: subject.instance().clone(), binding, progress }))
}

fn or_new_id(id: Option<String>) -> String {
    id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string())
}

pub async fn marketplace(call: Call, _: Nothing, _: Nothing) -> Answer<Json<Vec<Offer>>> {
    let offered_plan = |service: &Service, plan: &Plan| OfferedPlan {
        id: plan.id.clone(),
        name: plan.name.clone(),
        description: plan.description.clone(),
        free: plan.free,
        metadata: plan.metadata.clone(),
        version: plan.revision.version.clone(),
        updates_to: plan.updates_to.iter().filter_map(|id| Some(service.plan(id)?.name.clone())).collect(),
        bindable: plan.revision.binding().is_some(),
        parameters: plan.parameters.clone(),
        binding_parameters: plan.revision.binding().and_then(|binding| binding.parameters.clone()).unwrap_or_default(),
    };
    let offer = |service: &Service| Offer {
        id: service.id.clone(),
        name: service.name.clone(),
        description: service.description.clone(),
        tags: service.tags.clone(),
        metadata: service.metadata.clone(),
        plans: service.plans.iter().map(|plan| offered_plan(service, plan)).collect(),
    };
    Ok(Json(
        call.app
            .engine
            .catalog()
            .services
            .iter()
            .filter(|service| call.caller.is_offered(service))
            .map(offer)
            .collect(),
    ))
}

pub async fn list(call: Call, query: ListQuery, _: Nothing) -> Answer<Chunked<InstancePage>> {
    let (page, views) =
        call.app.engine.queries.list(&call.caller, &query.filter, query.after.as_deref(), query.limit)?.split();
    Ok(Chunked::with_items(page, views))
}

pub async fn create(call: Call, _: Nothing, body: NewInstance) -> Answer<Accepted<Started>> {
    let NewInstance { service, plan, name, id, team, parameters } = body;
    let owner = call.caller.team(team)?;
    let order =
        CreateRequest { id: or_new_id(id), name, owner, service, plan, parameters, context: json!({}), version: None };
    started(call.app.engine.operations.create(&call.caller, order).await?)
}

pub async fn show(call: Call, at: Locator, _: Nothing) -> Answer<Json<InstanceView>> {
    Ok(Json(call.app.engine.queries.instance(&call.caller, &call.instance(&at.platform).await?).await?))
}

pub async fn explain(call: Call, at: Locator, _: Nothing) -> Answer<Json<Explanation>> {
    Ok(Json(call.app.engine.queries.explain(&call.caller, &call.instance(&at.platform).await?).await?))
}

impl From<InstanceUpdate> for UpdateRequest {
    fn from(InstanceUpdate { plan, parameters, version, name, team, allow }: InstanceUpdate) -> Self {
        Self { plan, parameters, version, name, team, allow, ..Self::default() }
    }
}

pub async fn update(call: Call, at: Locator, body: InstanceUpdate) -> Answer<Accepted<Started>> {
    started(call.app.engine.operations.update(&call.caller, &call.instance(&at.platform).await?, body.into()).await?)
}

pub async fn dry_run(call: Call, at: Locator, body: InstanceUpdate) -> Answer<Json<ChangePlan>> {
    Ok(Json(
        call.app
            .engine
            .operations
            .preview_update(&call.caller, &call.instance(&at.platform).await?, body.into())
            .await?,
    ))
}

pub async fn delete(call: Call, query: DeleteQuery, _: Nothing) -> Answer<Accepted<Started>> {
    let removal = match (query.force, query.abandon) {
        (_, true) if query.force || query.purge => {
            return Err(Refusal::invalid("force and purge delete what was made, and abandon leaves it: pick one"));
        }
        (true, false) => Removal::Force,
        (_, true) => Removal::Abandon,
        (false, false) => Removal::Normal,
    };
    let (operations, instance) = (&call.app.engine.operations, call.instance(&query.platform).await?);
    started(match query.purge {
        true => operations.purge(&call.caller, &instance, removal).await?,
        false => operations.delete(&call.caller, &instance, removal).await?,
    })
}

pub async fn show_deleted(call: Call, at: Locator, _: Nothing) -> Answer<Json<InstanceView>> {
    Ok(Json(call.app.engine.queries.instance(&call.caller, &call.deleted(&at.platform)?).await?))
}

pub async fn undelete(call: Call, at: Locator, body: Undelete) -> Answer<Accepted<Started>> {
    started(call.app.engine.operations.undelete(&call.caller, &call.deleted(&at.platform)?, body.name).await?)
}

pub async fn switch(call: Call, at: Locator, body: SwitchOne) -> Answer<Json<InstanceView>> {
    let instance = call.instance(&at.platform).await?;
    Ok(Json(call.app.engine.operations.switch(&call.caller, &instance, body.action, &body.allow).await?))
}

pub async fn abort(call: Call, query: AbortQuery, _: Nothing) -> Answer<Accepted<Started>> {
    let instance = call.instance(&query.platform).await?;
    started(call.app.engine.operations.abort(&call.caller, &instance, query.operation.as_deref()).await?)
}

pub async fn retry(call: Call, at: Locator, _: Nothing) -> Answer<Accepted<Started>> {
    started(call.app.engine.operations.retry(&call.caller, &call.instance(&at.platform).await?).await?)
}

pub async fn upgrade(call: Call, at: Locator, _: Nothing) -> Answer<Accepted<Started>> {
    started(call.app.engine.rollouts.take_early(&call.caller, &call.instance(&at.platform).await?).await?)
}

pub async fn shared_credentials(call: Call, at: Locator, _: Nothing) -> Answer<Json<SharedCredentials>> {
    let keys = call.app.engine.queries.shared_credentials(&call.caller, &call.instance(&at.platform).await?).await?;
    Ok(Json(SharedCredentials { keys }))
}

pub async fn bindings(call: Call, at: Locator, _: Nothing) -> Answer<Json<Vec<BindingView>>> {
    Ok(Json(call.app.engine.queries.bindings(&call.caller, &call.instance(&at.platform).await?).await?))
}

pub async fn bind(call: Call, at: Locator, body: NewBinding) -> Answer<Accepted<Started>> {
    let binding = call.instance(&at.platform).await?.binding(or_new_id(body.id));
    let order = BindRequest {
        parameters: body.parameters,
        predecessor: body.predecessor,
        can_wait: true,
        ..BindRequest::default()
    };
    started(call.app.engine.operations.bind(&call.caller, &binding, order).await?)
}

pub async fn unbind(call: Call, at: Locator, _: Nothing) -> Answer<Accepted<Started>> {
    started(call.app.engine.operations.unbind(&call.caller, &call.binding(&at.platform).await?).await?)
}

pub async fn credentials(call: Call, at: Locator, _: Nothing) -> Answer<Json<Credentials>> {
    Ok(Json(call.app.engine.queries.credentials(&call.caller, &call.binding(&at.platform).await?).await?))
}

pub async fn poll(call: Call, query: PollQuery, _: Nothing) -> Answer<Json<OperationStatus>> {
    status(&call, Subject::Instance(call.instance(&query.platform).await?), &query).await
}

pub async fn poll_binding(call: Call, query: PollQuery, _: Nothing) -> Answer<Json<OperationStatus>> {
    status(&call, Subject::Binding(call.binding(&query.platform).await?), &query).await
}

async fn status(call: &Call, subject: Subject, query: &PollQuery) -> Answer<Json<OperationStatus>> {
    let mut polled = call.app.engine.queries.poll(&call.caller, &subject, query.operation.as_deref()).await?;
    if let (Polled::Is(progress), Some(seconds)) = (&polled, query.wait) {
        let receipt = Receipt::of_poll(subject, progress.clone());
        polled = call.app.wait(&receipt, Duration::from_secs(seconds).min(LONGEST_WAIT)).await;
    }
    Ok(Json(match polled {
        Polled::Is(Progress { state, description, refused, usable, .. }) => {
            OperationStatus { state, description, refused, usable }
        }
        Polled::Gone => OperationStatus {
            state: OperationState::Succeeded,
            description: String::new(),
            refused: false,
            usable: false,
        },
    }))
}
