//! Ways for people to get a login.

use actix_web::http::StatusCode;

use super::{
    Refusal,
    endpoint::{Answer, Call, Json, Nothing},
};
use crate::{
    auth::DeviceLogin,
    portal::{LoginLink, mint_link},
};

pub async fn login_link(call: Call, _: Nothing, _: Nothing) -> Answer<Json<LoginLink>> {
    Ok(Json(mint_link(&call.app, &call.request, &call.caller).await?))
}

pub async fn device_login(call: Call, _: Nothing, _: Nothing) -> Answer<Json<DeviceLogin>> {
    let missing = "`sutler login` needs a broker with --oidc-cli-client-id, and a provider with the device grant";
    let found = match &call.app.auth.oidc {
        Some(oidc) => oidc.device_login().await.map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, error))?,
        None => None,
    };
    found.map(Json).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, missing))
}
