//! One endpoint. The types of its handler's query, body and answer are what it reads, and what it is said to read.

use std::{any::TypeId, rc::Rc};

use actix_web::{
    HttpRequest, HttpResponse, Route,
    http::{Method, StatusCode, header},
    web::{self, Bytes, Data, Payload},
};
use futures::{StreamExt, future::LocalBoxFuture, stream::LocalBoxStream};
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sutler_engine::{Caller, Role};

use super::{ROOT, Refusal};
use crate::{app::App, server};

const USUAL_BODY: usize = 1024 * 1024;

pub type Answer<T> = Result<T, Refusal>;

/// For a handler that takes no query, or no body.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// A request from someone who has logged in.
pub struct Call {
    pub app: Data<App>,
    pub caller: Caller,
    pub request: HttpRequest,
    pattern: &'static str,
}

impl Call {
    /// From the path as it was sent, since the router's own decoding would turn different ids into one.
    pub fn segment(&self, placeholder: &str) -> Answer<String> {
        let names = ROOT.split('/').chain(self.pattern.split('/').skip(1));
        let found = names.zip(self.request.uri().path().split('/')).find(|(name, _)| *name == placeholder);
        let decoded = percent_decode_str(found.map_or("", |(_, encoded)| encoded)).decode_utf8();
        decoded.map(String::from).map_err(|_| Refusal::invalid("a name or id must be UTF-8 text"))
    }
}

pub trait Reply: 'static {
    const STATUS: StatusCode = StatusCode::OK;
    const MEDIA_TYPE: &'static str = "application/json";
    type Item: JsonSchema;
    fn body(self) -> actix_web::body::BoxBody;
}

pub struct Json<T>(pub T);

/// The work goes on after the answer.
pub struct Accepted<T>(pub T);

/// One JSON value on each line, sent as it comes.
pub struct Lines<T>(pub LocalBoxStream<'static, T>);

pub struct Csv(pub String);

impl Reply for Csv {
    const MEDIA_TYPE: &'static str = "text/csv; charset=utf-8";
    type Item = String;

    fn body(self) -> actix_web::body::BoxBody {
        actix_web::body::BoxBody::new(self.0)
    }
}

pub fn line(value: &impl Serialize) -> Bytes {
    let mut json = serde_json::to_vec(value).expect("answers have only text keys");
    json.push(b'\n');
    json.into()
}

impl<T: Serialize + JsonSchema + 'static> Reply for Json<T> {
    type Item = T;
    fn body(self) -> actix_web::body::BoxBody {
        actix_web::body::BoxBody::new(line(&self.0))
    }
}

impl<T: Serialize + JsonSchema + 'static> Reply for Accepted<T> {
    const STATUS: StatusCode = StatusCode::ACCEPTED;
    type Item = T;
    fn body(self) -> actix_web::body::BoxBody {
        Json(self.0).body()
    }
}

impl<T: Serialize + JsonSchema + 'static> Reply for Lines<T> {
    const MEDIA_TYPE: &'static str = "application/x-ndjson";
    type Item = T;
    fn body(self) -> actix_web::body::BoxBody {
        let lines = self.0.map(|item| Ok::<_, std::convert::Infallible>(line(&item)));
        actix_web::body::BoxBody::new(actix_web::body::BodyStream::new(lines))
    }
}

type Describe = fn(&mut SchemaGenerator) -> Schema;
type Handle = dyn Fn(Call, Payload, usize) -> LocalBoxFuture<'static, Answer<HttpResponse>>;

#[derive(Clone)]
pub struct Endpoint {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The handler's.
    pub name: &'static str,
    pub query: Describe,
    pub body: Option<Describe>,
    pub answer: (StatusCode, &'static str, Describe),
    pub needs_login: bool,
    admits_previewers: bool,
    pub largest_body: usize,
    handle: Rc<Handle>,
}

impl Endpoint {
    pub fn new<Q, B, R, H, F>(method: Method, path: &'static str, summary: &'static str, handler: H) -> Self
    where
        Q: DeserializeOwned + JsonSchema + 'static,
        B: DeserializeOwned + JsonSchema + 'static,
        R: Reply,
        H: Fn(Call, Q, B) -> F + Copy + 'static,
        F: Future<Output = Answer<R>> + 'static,
    {
        let has_body = TypeId::of::<B>() != TypeId::of::<Nothing>();
        let handle = move |call: Call, payload: Payload, limit: usize| -> LocalBoxFuture<'static, _> {
            Box::pin(async move {
                let query = web::Query::<Q>::from_query(call.request.query_string());
                let query = query.map_err(|error| Refusal::invalid(format!("the query is not valid: {error}")))?;
                let body = match has_body {
                    true => server::read_json(&call.app, payload, limit)
                        .await
                        .map_err(|(status, cause)| Refusal::new(status, cause))?,
                    false => serde_json::from_str("{}").map_err(Refusal::invalid)?,
                };
                let reply = handler(call, query.into_inner(), body).await?;
                let mut response = HttpResponse::build(R::STATUS);
                Ok(response
                    .content_type(R::MEDIA_TYPE)
                    .insert_header((header::CACHE_CONTROL, "no-store"))
                    .body(reply.body()))
            })
        };
        Self {
            method,
            path,
            summary,
            name: std::any::type_name::<H>().rsplit("::").next().unwrap_or_default(),
            query: Q::json_schema,
            body: has_body.then_some(SchemaGenerator::subschema_for::<B>),
            answer: (R::STATUS, R::MEDIA_TYPE, SchemaGenerator::subschema_for::<R::Item>),
            needs_login: true,
            admits_previewers: false,
            largest_body: USUAL_BODY,
            handle: Rc::new(handle),
        }
    }

    /// For a handler that does not look at its caller.
    pub fn open_to_all(self) -> Self {
        Self { needs_login: false, ..self }
    }

    pub fn open_to_previewers(self) -> Self {
        Self { admits_previewers: true, ..self }
    }

    /// A body of so many bytes, from anyone but a team's member.
    pub fn taking(self, largest_body: usize) -> Self {
        Self { largest_body, ..self }
    }

    pub fn route(self) -> Route {
        web::method(self.method.clone()).to(move |app, request, payload| self.clone().serve(app, request, payload))
    }

    async fn serve(self, app: Data<App>, request: HttpRequest, payload: Payload) -> Answer<HttpResponse> {
        let nobody = || Caller::new("anonymous", Role::Member(Vec::new()));
        let mut caller = if self.needs_login { app.auth.caller(&request).await? } else { nobody() };
        let limit = match caller.role {
            Role::Platform(_) => {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "a platform's login is for the OSB API only"));
            }
            Role::Previewer if !self.admits_previewers => {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "this token is for previews only"));
            }
            Role::Member(_) => USUAL_BODY,
            Role::Operator | Role::Previewer => self.largest_body,
        };
        caller.request_id = Some(server::request_identity(&request));
        (self.handle)(Call { app, caller, request, pattern: self.path }, payload, limit).await
    }
}
