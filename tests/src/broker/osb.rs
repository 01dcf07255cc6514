//! A small client of the OSB API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{PASSWORD, USERNAME};
use crate::wait::{PATIENCE, eventually};

/// It keeps no idle connection, which a restart would break.
pub(super) fn http() -> Client {
    let builder = Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    builder.timeout(PATIENCE).build().expect("an HTTP client")
}

/// An id as a segment of a path.
pub fn escape(id: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    utf8_percent_encode(id, ESCAPED).to_string()
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).await.expect("an answer")
    }

    pub async fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    pub fn description(&self) -> &str {
        self.body["description"].as_str().unwrap_or_default()
    }

    pub fn operation(&self) -> Option<&str> {
        self.body["operation"].as_str()
    }
}

/// A request, followed to its end.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub first: Reply,
    /// The last poll, or a fetched binding, or else the first answer again.
    pub last: Reply,
    pub is_success: bool,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.is_success, "it did not succeed: {} {}", self.last.status, self.last.text);
        self
    }

    /// The description of an operation that was accepted, and then failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_eq!(self.last.body["state"], "failed", "{} {}", self.last.status, self.last.text);
        self.last.description().to_owned()
    }

    /// The description of a request that was refused with this status.
    #[track_caller]
    pub fn refused(self, status: u16) -> String {
        self.first.expect(status).description().to_owned()
    }

    /// Of a bind, which must have succeeded.
    #[track_caller]
    pub fn credentials(self) -> Value {
        self.succeeded().last.body["credentials"].take()
    }
}

#[derive(Clone)]
pub struct Osb {
    pub url: String,
    client: Client,
    login: (String, String),
}

impl Osb {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), client: http(), login: (USERNAME.into(), PASSWORD.into()) }
    }

    pub fn with_login(self, username: &str, password: &str) -> Self {
        Self { login: (username.into(), password.into()), ..self }
    }

    /// Such as one that keeps its connections, or trusts a certificate.
    pub fn with_client(self, client: Client) -> Self {
        Self { client, ..self }
    }

    /// Without any header.
    pub fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// With the login and the version. Pass it to `Reply::of`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, path).basic_auth(&self.login.0, Some(&self.login.1)).header("X-Broker-API-Version", "2.17")
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn catalog(&self) -> Value {
        self.get("/v2/catalog").await.expect(200).body
    }

    /// Sends nothing yet. The broker takes names as well as ids for the service and the plan.
    pub fn instance(&self, id: &str, service: &str, plan: &str) -> Instance {
        let [id, service, plan, organization, space] = [id, service, plan, "org", "space"].map(str::to_owned);
        Instance { osb: self.clone(), id, service, plan, organization, space }
    }

    /// `path` is an instance's or a binding's.
    pub async fn poll(&self, path: &str, operation: Option<&str>) -> Reply {
        Reply::of(self.request(Method::GET, &format!("{path}/last_operation")).query(&[("operation", operation)])).await
    }

    /// Polls a 202 to its end.
    pub async fn follow(&self, path: &str, first: Reply) -> Outcome {
        if first.status != 202 {
            return Outcome { is_success: matches!(first.status, 200 | 201), last: first.clone(), first };
        }
        let last = eventually(&format!("the operation on {path} ends"), || async {
            let reply = self.poll(path, first.operation()).await;
            if reply.body["state"] == "in progress" || reply.status == 503 { Err(reply.text) } else { Ok(reply) }
        })
        .await;
        Outcome { is_success: last.status == 410 || last.body["state"] == "succeeded", first, last }
    }
}

/// The `*_request` methods build a request that accepts a 202, and `start_*` send it. The others also follow it.
#[derive(Clone)]
pub struct Instance {
    pub osb: Osb,
    pub id: String,
    pub service: String,
    pub plan: String,
    pub organization: String,
    pub space: String,
}

impl Instance {
    pub fn owned_by(self, organization: &str, space: &str) -> Self {
        Self { organization: organization.into(), space: space.into(), ..self }
    }

    pub fn path(&self) -> String {
        format!("/v2/service_instances/{}", escape(&self.id))
    }

    pub fn binding_path(&self, binding: &str) -> String {
        format!("{}/service_bindings/{}", self.path(), escape(binding))
    }

    fn change(&self, method: Method, path: &str) -> RequestBuilder {
        self.osb.request(method, path).query(&[("accepts_incomplete", "true")])
    }

    fn removal(&self, path: &str) -> RequestBuilder {
        self.change(Method::DELETE, path).query(&[("service_id", &self.service), ("plan_id", &self.plan)])
    }

    pub fn provision_body(&self, parameters: Value) -> Value {
        json!({
            "service_id": self.service,
            "plan_id": self.plan,
            "organization_guid": self.organization,
            "space_guid": self.space,
            "parameters": parameters,
        })
    }

    pub fn provision_request(&self, parameters: Value) -> RequestBuilder {
        self.change(Method::PUT, &self.path()).json(&self.provision_body(parameters))
    }

    /// `body` holds any of `plan_id`, `parameters`, `context` and `maintenance_info`.
    pub fn update_request(&self, mut body: Value) -> RequestBuilder {
        body["service_id"] = self.service.clone().into();
        self.change(Method::PATCH, &self.path()).json(&body)
    }

    pub fn deprovision_request(&self) -> RequestBuilder {
        self.removal(&self.path())
    }

    pub fn bind_request(&self, binding: &str, parameters: Value) -> RequestBuilder {
        let body = json!({"service_id": self.service, "plan_id": self.plan, "parameters": parameters});
        self.change(Method::PUT, &self.binding_path(binding)).json(&body)
    }

    pub fn unbind_request(&self, binding: &str) -> RequestBuilder {
        self.removal(&self.binding_path(binding))
    }

    pub async fn start_provision(&self, parameters: Value) -> Reply {
        Reply::of(self.provision_request(parameters)).await
    }

    pub async fn start_update(&self, body: Value) -> Reply {
        Reply::of(self.update_request(body)).await
    }

    pub async fn start_deprovision(&self) -> Reply {
        Reply::of(self.deprovision_request()).await
    }

    pub async fn start_bind(&self, binding: &str, parameters: Value) -> Reply {
        Reply::of(self.bind_request(binding, parameters)).await
    }

    pub async fn start_unbind(&self, binding: &str) -> Reply {
        Reply::of(self.unbind_request(binding)).await
    }

    /// Follows the answer to a provision, update or deprovision.
    pub async fn follow(&self, first: Reply) -> Outcome {
        self.osb.follow(&self.path(), first).await
    }

    /// Follows the answer to a bind, and fetches the credentials if it had none.
    pub async fn follow_bind(&self, binding: &str, first: Reply) -> Outcome {
        let mut outcome = self.osb.follow(&self.binding_path(binding), first).await;
        if outcome.is_success && outcome.first.status == 202 {
            outcome.last = self.fetch_binding(binding).await.expect(200);
        }
        outcome
    }

    pub async fn provision(&self, parameters: Value) -> Outcome {
        self.follow(self.start_provision(parameters).await).await
    }

    pub async fn update(&self, body: Value) -> Outcome {
        self.follow(self.start_update(body).await).await
    }

    pub async fn deprovision(&self) -> Outcome {
        self.follow(self.start_deprovision().await).await
    }

    pub async fn bind(&self, binding: &str, parameters: Value) -> Outcome {
        self.follow_bind(binding, self.start_bind(binding, parameters).await).await
    }

    pub async fn unbind(&self, binding: &str) -> Outcome {
        self.osb.follow(&self.binding_path(binding), self.start_unbind(binding).await).await
    }

    pub async fn poll(&self, operation: Option<&str>) -> Reply {
        self.osb.poll(&self.path(), operation).await
    }

    pub async fn fetch(&self) -> Reply {
        self.osb.get(&self.path()).await
    }

    pub async fn fetch_binding(&self, binding: &str) -> Reply {
        self.osb.get(&self.binding_path(binding)).await
    }
}
