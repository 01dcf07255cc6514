//! What is around every page: its frame, its headers, and its look when it fails.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method, StatusCode,
        header::{ALLOW, CACHE_CONTROL, ContentType, HeaderName, HeaderValue, LOCATION},
    },
    middleware::Next,
};
use askama::Template;
use sutler_engine::Error;

use super::{assets, links, session::Visitor, words};

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
];

/// Each with its address, and whether it is for operators only.
const SECTIONS: [(&str, &str, bool); 9] = [
    ("Marketplace", links::HOME, false),
    ("Instances", links::INSTANCES, false),
    ("Usage", "/portal/usage", false),
    ("Fleet", "/portal/fleet", true),
    ("Drift", "/portal/drift", true),
    ("Backups", "/portal/backups", true),
    ("Quotas", "/portal/quotas", true),
    ("Rollouts", "/portal/rollouts", true),
    ("Audit", "/portal/audit", true),
];

pub type Answer = Result<HttpResponse, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub cause: String,
}

impl Failure {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub fn not_found(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl ResponseError for Failure {
    fn status_code(&self) -> StatusCode {
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let refusal = crate::api::Refusal::from(error);
        Self::new(refusal.status_code(), refusal.to_string())
    }
}

pub fn redirect(to: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header((LOCATION, to)).finish()
}

pub struct Page<'a> {
    visitor: Option<&'a Visitor>,
    section: &'a str,
    title: &'a str,
    status: StatusCode,
    /// Something on it is under way, so it reloads itself where no script keeps it current.
    is_busy: bool,
    /// It may show a secret that was typed, so no browser may keep a copy.
    has_secret: bool,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    page: &'a Page<'a>,
    sections: Vec<(&'a str, &'a str)>,
    body: &'a str,
}

impl Visitor {
    pub fn page<'a>(&'a self, section: &'a str, title: &'a str) -> Page<'a> {
        Page { visitor: Some(self), section, ..Page::outside(title) }
    }
}

impl<'a> Page<'a> {
    /// For someone who is not logged in.
    pub fn outside(title: &'a str) -> Self {
        Self { visitor: None, section: "", title, status: StatusCode::OK, is_busy: false, has_secret: false }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn form(self, form: &super::form::Form) -> Self {
        Self { status: form.status, has_secret: form.may_show_secret(), ..self }
    }

    pub fn busy(self, is_busy: bool) -> Self {
        Self { is_busy, ..self }
    }

    pub fn show(&self, body: &impl Template) -> Answer {
        let is_operator = self.visitor.is_some_and(|visitor| visitor.person().is_operator);
        let sections = SECTIONS.iter().filter(|section| is_operator || !section.2).map(|it| (it.0, it.1)).collect();
        let html = body.render().and_then(|body| Frame { page: self, sections, body: &body }.render());
        let html = html.map_err(|error| Error::internal(error.to_string()))?;
        let mut response = HttpResponse::build(self.status);
        if self.has_secret {
            response.insert_header((CACHE_CONTROL, "no-store"));
        }
        Ok(response.insert_header(ContentType::html()).body(html))
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage<'a> {
    status: u16,
    heading: &'a str,
    cause: &'a str,
    advice: &'a str,
}

async fn explain(request: &HttpRequest, Failure { status, cause }: Failure) -> Answer {
    let (heading, advice) = match status {
        StatusCode::UNAUTHORIZED => {
            let here = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
            let next = here.map(|here| links::inside(here.as_str())).filter(|next| *next != links::HOME);
            return Ok(redirect(&links::with_query("/portal/login", &[("next", next.unwrap_or_default())])));
        }
        StatusCode::NOT_FOUND => ("Nothing here", "It may have been deleted, or belong to a team that you are not in."),
        StatusCode::FORBIDDEN => ("Not allowed", "Nothing was changed."),
        _ if status.is_server_error() => ("Something went wrong", "Try again shortly. If it lasts, tell the operator."),
        _ => ("That did not work", "Nothing was changed. Go back to try again."),
    };
    let visitor = Visitor::of(request).await.ok();
    let page = Page { visitor: visitor.as_ref(), ..Page::outside(heading) };
    page.status(status).show(&FailurePage { status: status.as_u16(), heading, cause: &cause, advice })
}

/// Turns each error into a page, and gives each answer its headers.
pub async fn finish(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse> {
    let mut response = next.call(request).await?.map_into_boxed_body();
    if let Some(failure) = response.response().error().map(|error| Failure::new(response.status(), error.to_string())) {
        if failure.status.is_server_error() {
            tracing::warn!(path = response.request().path(), "{failure}");
        }
        let mut page = explain(response.request(), failure).await?;
        if let Some(allow) = response.headers().get(ALLOW) {
            page.headers_mut().insert(ALLOW, allow.clone());
        }
        response = response.into_response(page);
    }
    // Without a copy, a browser's Back button would find only an error. A page with a secret has said so itself.
    let is_form = response.request().method() == Method::POST && !response.status().is_redirection();
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    if !headers.contains_key(CACHE_CONTROL) {
        headers.insert(CACHE_CONTROL, HeaderValue::from_static(if is_form { "private, no-cache" } else { "no-store" }));
    }
    Ok(response)
}
