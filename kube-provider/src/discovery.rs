//! What a cluster tells a client about itself, for a program that asks through Sutler.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, StatusCode, header};
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use sutler_compositions::provider::Result;

use crate::{Connection, api::unsendable};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
/// For what changes only when the cluster is upgraded.
const LASTS: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Document {
    pub content_type: HeaderValue,
    pub json: Arc<str>,
    etag: Option<HeaderValue>,
    read_at: Instant,
}

#[derive(Default)]
pub(crate) struct Documents(Mutex<HashMap<&'static str, Document>>);

impl Connection {
    /// The answer at `/version`, `/api` or `/apis`, and nothing for any other path.
    pub async fn discovery(&self, path: &str) -> Result<Option<Document>> {
        let Some(path) = ["/version", "/api", "/apis"].into_iter().find(|known| *known == path) else {
            return Ok(None);
        };
        let known = self.documents.0.lock().get(path).cloned();
        if known.as_ref().is_some_and(|known| path != "/apis" && known.read_at.elapsed() < LASTS) {
            return Ok(known);
        }
        let mut request = http::Request::get(path).header(header::ACCEPT, AGGREGATED);
        if let Some(etag) = known.as_ref().and_then(|known| known.etag.clone()) {
            request = request.header(header::IF_NONE_MATCH, etag);
        }
        let request = request.body(Body::empty()).map_err(unsendable)?;
        let read = self.call(async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let json = String::from_utf8_lossy(&body.collect_bytes().await?).into();
            match known.filter(|_| head.status == StatusCode::NOT_MODIFIED) {
                Some(known) => Ok(Document { read_at: Instant::now(), ..known }),
                None if head.status.is_success() => {
                    let content_type = head.headers.get(header::CONTENT_TYPE).cloned();
                    let content_type = content_type.unwrap_or(HeaderValue::from_static("application/json"));
                    let etag = head.headers.get(header::ETAG).cloned();
                    Ok(Document { content_type, json, etag, read_at: Instant::now() })
                }
                None => {
                    let message = format!("{} answers {} at {path}", self.title, head.status);
                    Err(kube::Error::Api(Status::failure(&message, "").with_code(head.status.as_u16()).boxed()))
                }
            }
        });
        let document = read.await?;
        self.documents.0.lock().insert(path, document.clone());
        Ok(Some(document))
    }
}
