//! `last_operation`, of instances and of bindings.

use actix_web::{HttpRequest, http::StatusCode, web::Data};
use serde_json::json;
use sutler_engine::{OperationKind, OperationState, Polled, Subject};

use super::{Answer, reply, request::Call, shortened};
use crate::app::App;

pub async fn of_instance(app: Data<App>, request: HttpRequest) -> Answer {
    let call = Call::unmetered(&app, &request).await?;
    poll(&app, &call, Subject::Instance(call.instance()?)).await
}

pub async fn of_binding(app: Data<App>, request: HttpRequest) -> Answer {
    let call = Call::unmetered(&app, &request).await?;
    poll(&app, &call, Subject::Binding(call.binding()?)).await
}

/// It sends no `Retry-After`: that can only slow Cloud Controller down, and breaks its binds from a manifest.
async fn poll(app: &App, call: &Call<'_>, subject: Subject) -> Answer {
    let token = call.query()?.operation;
    let polled = match app.engine.queries.poll_memory(&call.caller, &subject, token.as_deref()) {
        Some(progress) => Polled::Is(progress),
        None => {
            call.charge()?;
            app.engine.queries.poll(&call.caller, &subject, token.as_deref()).await?
        }
    };
    let Polled::Is(progress) = polled else { return reply(StatusCode::GONE, json!({})) };
    let failed = |kind| progress.state == OperationState::Failed && progress.kind == kind;
    let body = json!({
        "state": progress.state,
        "instance_usable": (failed(OperationKind::Update) || failed(OperationKind::Delete)).then_some(progress.usable),
        "update_repeatable": failed(OperationKind::Update).then_some(!progress.refused),
        "description": Some(shortened(progress.description)).filter(|text| !text.is_empty()),
    });
    reply(StatusCode::OK, body)
}
