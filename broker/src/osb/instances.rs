//! Provision, update, deprovision and fetch.

use std::time::Duration;

use actix_web::{
    HttpRequest,
    http::StatusCode,
    web::{Data, Payload},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_engine::{
    CreateRequest, Error, InstanceRef, OperationKind, OperationState, Owner, Polled, Receipt, Removal, UpdateRequest,
};

use super::{
    Answer, Refusal, reply,
    request::{Call, Query, required},
};
use crate::{app::App, portal::links};

/// Of a provision or an update. A null counts as absent.
#[derive(Deserialize)]
struct Body {
    service_id: Option<String>,
    plan_id: Option<String>,
    organization_guid: Option<String>,
    space_guid: Option<String>,
    parameters: Option<Map<String, Value>>,
    context: Option<Map<String, Value>>,
    maintenance_info: Option<MaintenanceInfo>,
}

#[derive(Deserialize)]
struct MaintenanceInfo {
    version: Option<String>,
}

pub async fn provision(app: Data<App>, request: HttpRequest, payload: Payload) -> Answer {
    let call = Call::new(&app, &request).await?;
    let (reference, body) = (call.instance()?, call.body::<Body>(payload).await?);
    let context = Value::from(body.context.unwrap_or_default());
    let in_context = |key: &str| context[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    // The spec means to move these two into the context.
    let tenant = |key, given: Option<String>| required(key, given.filter(|it| !it.is_empty()).or(in_context(key)));
    let order = CreateRequest {
        id: reference.id.clone(),
        name: in_context("instance_name"),
        service: required("service_id", body.service_id)?,
        plan: required("plan_id", body.plan_id)?,
        owner: Owner {
            platform: call.platform.clone(),
            organization: tenant("organization_guid", body.organization_guid)?,
            space: tenant("space_guid", body.space_guid)?,
        },
        parameters: body.parameters.unwrap_or_default(),
        version: body.maintenance_info.and_then(|info| info.version),
        context,
    };
    must_poll(&call.query()?)?;
    let receipt = app.engine.operations.create(&call.caller, order).await.map_err(Refusal::of_creation)?;
    let done = if receipt.repeat { StatusCode::OK } else { StatusCode::CREATED };
    answer(&receipt, &wait(&app, &receipt).await, done, dashboard(&app, &reference, receipt.dashboard_url.clone()))
}

pub async fn update(app: Data<App>, request: HttpRequest, payload: Payload) -> Answer {
    let call = Call::new(&app, &request).await?;
    let (reference, body) = (call.instance()?, call.body::<Body>(payload).await?);
    let request = UpdateRequest {
        service: Some(required("service_id", body.service_id)?),
        plan: body.plan_id.filter(|id| !id.is_empty()),
        parameters: body.parameters.unwrap_or_default(),
        context: body.context,
        version: body.maintenance_info.and_then(|info| info.version),
        ..UpdateRequest::default()
    };
    must_poll(&call.query()?)?;
    let receipt = app.engine.operations.update(&call.caller, &reference, request).await?;
    match wait(&app, &receipt).await {
        Polled::Is(progress) if progress.refused && progress.state == OperationState::Failed => {
            Err(Refusal::by_safeguard(&progress.description, progress.usable))
        }
        polled => answer(&receipt, &polled, StatusCode::OK, dashboard(&app, &reference, receipt.dashboard_url.clone())),
    }
}

pub async fn deprovision(app: Data<App>, request: HttpRequest) -> Answer {
    let call = Call::new(&app, &request).await?;
    let reference = call.instance()?;
    if let Err(refusal) = must_poll(&call.query_of_removal()?) {
        app.engine.queries.instance(&call.caller, &reference).await.map_err(Refusal::of_removal)?;
        return Err(refusal);
    }
    let receipt =
        app.engine.operations.delete(&call.caller, &reference, Removal::Normal).await.map_err(Refusal::of_removal)?;
    answer(&receipt, &wait(&app, &receipt).await, StatusCode::OK, None)
}

pub async fn fetch(app: Data<App>, request: HttpRequest) -> Answer {
    let call = Call::new(&app, &request).await?;
    let reference = call.instance()?;
    let (instance, parameters) = app.engine.queries.instance_with_parameters(&call.caller, &reference).await?;
    let last = &instance.last_operation;
    if last.kind == OperationKind::Update && last.state == OperationState::InProgress {
        return Err(Error::Busy(format!("instance '{}' is being updated", instance.id)).into());
    }
    if !instance.established {
        return Err(Error::NotFound(format!("instance '{}' has not been provisioned yet", instance.id)).into());
    }
    let body = json!({
        "service_id": instance.service_id,
        "plan_id": instance.plan_id,
        "dashboard_url": dashboard(&app, &reference, instance.dashboard_url),
        "parameters": parameters,
        "maintenance_info": instance.version.map(|version| json!({"version": version})),
    });
    reply(StatusCode::OK, body)
}

/// Swisscom's addition, from which that platform opens its firewall.
pub async fn endpoints(app: Data<App>, request: HttpRequest) -> Answer {
    let call = Call::of_any_version(&app, &request).await?;
    call.charge()?;
    let endpoints = app.engine.queries.endpoints(&call.caller, &call.instance()?).await?;
    let rules = endpoints.as_array().into_iter().flatten().flat_map(|endpoint| {
        endpoint["ports"].as_array().into_iter().flatten().map(|ports| {
            json!({
                "destination": endpoint["host"],
                "ports": super::bindings::port_text(ports),
                "protocol": endpoint["protocol"].as_str().unwrap_or("tcp"),
            })
        })
    });
    reply(StatusCode::OK, rules.collect())
}

fn must_poll(query: &Query) -> Result<(), Refusal> {
    if query.accepts_incomplete { Ok(()) } else { Err(Refusal::async_required()) }
}

/// Korifi repeats a request before every poll, so a repeat does not wait.
async fn wait(app: &App, receipt: &Receipt) -> Polled {
    app.wait(receipt, if receipt.repeat { Duration::ZERO } else { app.osb.options.sync_wait }).await
}

/// A failure is left for the poll to tell: an error now would make the platform delete the evidence, or hide the cause.
fn answer(receipt: &Receipt, polled: &Polled, done: StatusCode, dashboard_url: Option<String>) -> Answer {
    match polled.state() {
        OperationState::Succeeded => reply(done, json!({"dashboard_url": dashboard_url})),
        _ => reply(
            StatusCode::ACCEPTED,
            json!({"dashboard_url": dashboard_url, "operation": receipt.progress.operation}),
        ),
    }
}

fn dashboard(app: &App, instance: &InstanceRef, own: Option<String>) -> Option<String> {
    own.or_else(|| links::dashboard(app.public_url.as_deref(), instance))
}
