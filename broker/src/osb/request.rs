//! What every OSB request carries: a login, a version, identities, ids and a query.

use actix_web::{
    HttpRequest,
    http::StatusCode,
    web::{self, Payload},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use sutler_engine::{BindingRef, Caller, InstanceRef, Role};

use super::Refusal;
use crate::{app::App, auth::Denied, server};

const LARGEST_BODY: usize = 1024 * 1024;
const LONGEST_USER: usize = 256;

/// A request from a platform that has logged in.
pub struct Call<'a> {
    app: &'a App,
    request: &'a HttpRequest,
    pub platform: String,
    pub caller: Caller,
}

#[derive(Deserialize)]
pub struct Query {
    #[serde(default)]
    pub accepts_incomplete: bool,
    pub operation: Option<String>,
    service_id: Option<String>,
    plan_id: Option<String>,
}

impl<'a> Call<'a> {
    pub async fn of_any_version(app: &'a App, request: &'a HttpRequest) -> Result<Self, Refusal> {
        let caller = app.auth.caller(request).await?;
        let Role::Platform(platform) = caller.role.clone() else { return Err(Denied::WrongLogin.into()) };
        Ok(Self { app, request, platform, caller })
    }

    /// For what is answered from memory, and so is neither limited nor audited.
    pub async fn unmetered(app: &'a App, request: &'a HttpRequest) -> Result<Self, Refusal> {
        let call = Self::of_any_version(app, request).await?;
        let minor = call.header("x-broker-api-version").and_then(|version| version.strip_prefix("2."));
        if minor.is_none_or(|minor| minor.parse::<u16>().is_err()) {
            let description = "send the header X-Broker-API-Version with a version 2.x; this broker speaks 2.17";
            return Err(Refusal::new(StatusCode::PRECONDITION_FAILED, description));
        }
        Ok(call)
    }

    pub async fn new(app: &'a App, request: &'a HttpRequest) -> Result<Self, Refusal> {
        let mut call = Self::unmetered(app, request).await?;
        call.charge()?;
        call.caller.request_id = Some(server::request_identity(request));
        if let Some(header) = call.header("x-broker-api-originating-identity").filter(|header| !header.is_empty()) {
            let malformed = "X-Broker-API-Originating-Identity must be a platform's name and a JSON object in base64";
            call.caller.on_behalf_of = Some(originator(header).ok_or_else(|| Refusal::invalid(malformed))?);
        }
        Ok(call)
    }

    pub fn charge(&self) -> Result<(), Denied> {
        self.app.auth.charge(&self.platform)
    }

    pub fn instance(&self) -> Result<InstanceRef, Refusal> {
        Ok(InstanceRef::new(&self.platform, self.segment(3)?))
    }

    pub fn binding(&self) -> Result<BindingRef, Refusal> {
        Ok(self.instance()?.binding(self.segment(5)?))
    }

    pub fn query(&self) -> Result<Query, Refusal> {
        let query = web::Query::from_query(self.request.query_string());
        query.map(web::Query::into_inner).map_err(|error| Refusal::invalid(format!("the query is not valid: {error}")))
    }

    /// The spec asks for both ids on a delete. Their values do not matter: the plan may have left the catalog.
    pub fn query_of_removal(&self) -> Result<Query, Refusal> {
        let query = self.query()?;
        required("service_id", query.service_id.clone())?;
        required("plan_id", query.plan_id.clone())?;
        Ok(query)
    }

    pub async fn body<T: DeserializeOwned>(&self, payload: Payload) -> Result<T, Refusal> {
        server::read_json(self.app, payload, LARGEST_BODY).await.map_err(|(status, cause)| Refusal::new(status, cause))
    }

    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.request.headers().get(name)?.to_str().ok()
    }

    /// From the path as it was sent, since the router's own decoding would turn different ids into one.
    fn segment(&self, index: usize) -> Result<String, Refusal> {
        let encoded = self.request.uri().path().split('/').nth(index).unwrap_or_default();
        let decoded = percent_decode_str(encoded).decode_utf8();
        decoded.map(String::from).map_err(|_| Refusal::invalid("an id must be UTF-8 text"))
    }
}

pub fn required(name: &str, value: Option<String>) -> Result<String, Refusal> {
    value.filter(|value| !value.is_empty()).ok_or_else(|| Refusal::invalid(format!("{name} is required")))
}

/// The user on whose behalf a platform asks.
fn originator(header: &str) -> Option<String> {
    let (platform, encoded) = header.split_once(' ')?;
    let json = BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
    let identity: Map<String, Value> = serde_json::from_slice(&json).ok()?;
    let user = ["user_id", "username", "uid"].into_iter().find_map(|key| identity.get(key)?.as_str());
    let user = user.map_or_else(|| Value::from(identity.clone()).to_string(), str::to_owned);
    Some(format!("{platform}:{user}").chars().take(LONGEST_USER).collect())
}
