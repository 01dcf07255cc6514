//! What happens around every request: metrics, and the echo of its identity.

use std::time::Instant;

use actix_web::{
    HttpRequest,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    http::header::HeaderName,
    middleware::Next,
    web::Data,
};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, exponential_buckets};

use crate::app::register;

const REQUEST_IDENTITY: HeaderName = HeaderName::from_static("x-broker-api-request-identity");
const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
const LONGEST_IDENTITY: usize = 256;

pub struct Requests {
    count: IntCounterVec,
    duration: HistogramVec,
}

impl Requests {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let count = Opts::new("sutler_http_requests_total", "Requests that were answered");
        let duration = HistogramOpts::new("sutler_http_request_duration_seconds", "How long an answer took")
            .buckets(exponential_buckets(0.001, 4.0, 9)?);
        Ok(Self {
            count: register(registry, IntCounterVec::new(count, &["route", "method", "status"])?)?,
            duration: register(registry, HistogramVec::new(duration, &["route", "method"])?)?,
        })
    }
}

/// The caller's name for the request, or else a new one.
pub fn request_identity(request: &HttpRequest) -> String {
    let given = request.headers().get(REQUEST_IDENTITY).and_then(|value| value.to_str().ok());
    given.map_or_else(|| uuid::Uuid::new_v4().to_string(), |given| given.chars().take(LONGEST_IDENTITY).collect())
}

pub async fn observe(
    requests: Data<Requests>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let started = Instant::now();
    let mut response = next.call(request).await?;
    let (request, status) = (response.request(), response.status());
    // Labels come from fixed sets: a route's pattern, never its path.
    let route = request.match_pattern();
    let route = route.as_deref().unwrap_or("other");
    let method = METHODS.into_iter().find(|method| request.method() == method).unwrap_or("other");
    requests.count.with_label_values(&[route, method, status.as_str()]).inc();
    requests.duration.with_label_values(&[route, method]).observe(started.elapsed().as_secs_f64());
    let identity = request.headers().get(REQUEST_IDENTITY).cloned();
    let request_id = identity.as_ref().and_then(|identity| identity.to_str().ok());
    match response.response().error().filter(|_| status.is_server_error()) {
        Some(error) => tracing::warn!(method, path = request.path(), status = status.as_u16(), request_id, "{error}"),
        None => tracing::debug!(method, path = request.path(), status = status.as_u16(), request_id, "answered"),
    }
    if let Some(identity) = identity {
        response.headers_mut().insert(REQUEST_IDENTITY, identity);
    }
    Ok(response)
}
