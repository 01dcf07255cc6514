//! The cluster as Helm sees it while it renders: a read-only API server on loopback, for the length of one run.
//!
//! It gives Helm the real version and kinds, the release's revision, and the answers to `lookup`. Helm gets no login.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::Ipv4Addr,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Method, Response, Uri, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sutler_compositions::{
    digest,
    provider::{Error, Result},
    secrets::Placeholders,
};
use sutler_kube_provider::{
    Connection, Document, Ref,
    definitions::defined_kinds,
    fields::{items, text},
};
use tokio::net::TcpListener;

use crate::{
    manifest,
    records::{Content, RECORD_TYPE},
    release::Release,
};

#[derive(Clone, Copy)]
pub enum Lookups {
    Live,
    /// Only the release's own objects are found, with a placeholder for every text.
    Redacted,
}

/// What a render was told, by path: the digests of the answers.
#[derive(Clone, Default)]
pub struct Reads(BTreeMap<String, String>);

pub struct View<'a> {
    release: &'a Release<'a>,
    lookups: Lookups,
    /// The revision that an upgrade makes. Absent for an install.
    pub revision: Option<u64>,
    /// The release's present objects and hooks.
    objects: &'a [Value],
    /// Definitions that will be there by the time the objects are applied.
    crds: &'a [Value],
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    documents: BTreeMap<String, Document>,
    reads: Reads,
    withheld: BTreeSet<String>,
    /// Trouble with the cluster, which is then why Helm failed.
    fault: Option<Error>,
}

fn redact(value: &Value, text: &str) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, inner)| (key.clone(), redact(inner, text))).collect(),
        Value::Array(list) => list.iter().map(|inner| redact(inner, text)).collect(),
        Value::String(_) => text.into(),
        other => other.clone(),
    }
}

fn identity(at: &Ref) -> Value {
    json!({"apiVersion": at.api_version, "kind": at.kind, "metadata": {"name": at.name, "namespace": at.namespace}})
}

/// A chart may have put a secret into any object, in any shape.
fn redacted(object: &Value) -> Value {
    let (at, mut redacted) = (Ref::of(object), redact(object, &Placeholders::any()));
    if at.is("Secret") {
        redacted["data"] = redact(&object["data"], &STANDARD.encode(Placeholders::any()));
    }
    json_patch::merge(&mut redacted, &identity(&at));
    redacted
}

fn answer(code: u16, json: String) -> Response<String> {
    let response = Response::builder().status(code).header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.body(json).unwrap_or_default()
}

fn refusal(code: u16, reason: &str, message: &str) -> Response<String> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason,
        "message": message});
    answer(code, status.to_string())
}

/// Whether it is the path at which one version of a group lists its kinds.
fn lists_kinds(path: &str) -> bool {
    matches!(path.split('/').collect::<Vec<_>>()[..], ["", "api", _] | ["", "apis", _, _])
}

/// Without a list's own version, which changes with every write to the cluster.
fn digest_of(answer: &str) -> String {
    let answer: Value = serde_json::from_str(answer).unwrap_or_default();
    digest::of_json(answer.get("items").unwrap_or(&answer))
}

impl Reads {
    /// Whether the cluster would give the same answers now.
    pub async fn still_hold(&self, api: &Connection) -> Result<bool> {
        for (path, known) in &self.0 {
            let digest = match api.discovery(path).await? {
                Some(document) => digest::of_bytes(document.json.as_bytes()),
                None => digest_of(&api.read(path).await?.1),
            };
            if digest != *known {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<'a> View<'a> {
    pub fn new(
        release: &'a Release<'a>,
        lookups: Lookups,
        revision: Option<u64>,
        objects: &'a [Value],
        crds: &'a [Value],
    ) -> Self {
        Self { release, lookups, revision, objects, crds, log: Mutex::default() }
    }

    pub fn reads(&self) -> Reads {
        self.log.lock().reads.clone()
    }

    /// The paths at which a redacted view may have hidden something.
    pub fn withheld(&self) -> BTreeSet<String> {
        self.log.lock().withheld.clone()
    }

    /// Answers at a URL for as long as `run` takes with it.
    pub async fn serve<T, F: Future<Output = Result<T>>>(&self, run: impl FnOnce(String) -> F) -> Result<T> {
        let unusable = |error| Error::transient("Helm cannot be answered on loopback").because(error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(unusable)?;
        // Helm sends a token only over TLS, so the secret is in the path.
        let prefix = &format!("/{}", uuid::Uuid::new_v4().simple());
        let run = run(format!("http://{}{prefix}", listener.local_addr().map_err(unusable)?));
        let (mut run, mut connections) = (std::pin::pin!(run), FuturesUnordered::new());
        loop {
            tokio::select! {
                outcome = &mut run => return self.log.lock().fault.take().map_or(outcome, Err),
                accepted = listener.accept() => {
                    connections.push(self.attend(accepted.map_err(unusable)?.0, prefix));
                }
                Some(()) = connections.next() => {}
            }
        }
    }

    async fn attend(&self, stream: tokio::net::TcpStream, prefix: &str) {
        let _ = stream.set_nodelay(true);
        let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            async move { Ok::<_, Infallible>(self.respond(method, uri, prefix).await) }
        });
        // If Helm hangs up, its own outcome says why.
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn respond(&self, method: Method, uri: Uri, prefix: &str) -> Response<String> {
        let Some(path) = uri.path().strip_prefix(prefix).filter(|_| method == Method::GET) else {
            return refusal(403, "Forbidden", "this is a read-only view for one run of Helm");
        };
        // A `lookup` cannot select by label.
        let is_for_records = uri.query().is_some_and(|query| query.contains("labelSelector"));
        let answer = if is_for_records { self.records().await } else { self.get(path).await };
        answer.unwrap_or_else(|error| {
            let response = refusal(400, "BadRequest", &error.message);
            self.log.lock().fault = Some(error);
            response
        })
    }

    /// One deployed revision, so that Helm renders the next. It names the objects, or Helm would ask for each.
    async fn records(&self) -> Result<Response<String>> {
        let Release { name, spec, client, .. } = self.release;
        let mut objects = Vec::new();
        for at in self.objects.iter().map(Ref::of).collect::<Vec<_>>() {
            objects.extend(client.api.serves(&at).await?.then(|| identity(&at)));
        }
        let version = self.revision.unwrap_or(1) - 1;
        let mut content = Content { version, manifest: manifest::write(&objects), ..Content::default() };
        content.set_status("deployed", "");
        content.rest.extend([("name".into(), json!(name)), ("namespace".into(), json!(spec.namespace))]);
        let mut secret = content.as_secret(None)?;
        secret["type"] = RECORD_TYPE.into();
        Ok(answer(200, json!({"apiVersion": "v1", "kind": "SecretList", "items": [secret]}).to_string()))
    }

    async fn get(&self, path: &str) -> Result<Response<String>> {
        if let Some(document) = self.document(path).await? {
            let mut response = answer(200, document.json.to_string());
            response.headers_mut().insert(CONTENT_TYPE, document.content_type);
            return Ok(response);
        }
        if matches!(self.lookups, Lookups::Redacted) && !lists_kinds(path) {
            return self.get_redacted(path).await;
        }
        let (code, json) = self.release.client.api.read(path).await?;
        self.log.lock().reads.0.insert(path.to_owned(), digest_of(&json));
        let found: Value = serde_json::from_str(&json).unwrap_or_default();
        self.release.secrets.note(&found);
        for item in items(&found, "/items").iter().filter(|_| found["kind"] == "SecretList") {
            self.release.secrets.note(&json!({"apiVersion": "v1", "kind": "Secret", "data": item["data"]}));
        }
        Ok(self.with_coming_kinds(path, code, json))
    }

    /// Helm asks for each several times.
    async fn document(&self, path: &str) -> Result<Option<Document>> {
        if let Some(known) = self.log.lock().documents.get(path) {
            return Ok(Some(known.clone()));
        }
        let Some(mut document) = self.release.client.api.discovery(path).await? else { return Ok(None) };
        let mut log = self.log.lock();
        log.reads.0.insert(path.to_owned(), digest::of_bytes(document.json.as_bytes()));
        if path == "/apis" && !self.crds.is_empty() {
            let mut groups = serde_json::from_str(&document.json).map_err(Error::transient_from)?;
            self.crds.iter().for_each(|crd| add_to_groups(&mut groups, crd));
            document.json = groups.to_string().into();
        }
        log.documents.insert(path.to_owned(), document.clone());
        Ok(Some(document))
    }

    fn with_coming_kinds(&self, path: &str, code: u16, json: String) -> Response<String> {
        let api_version = path.trim_start_matches("/apis/");
        let coming = self.crds.iter().filter(|crd| defined_kinds(crd).any(|kind| kind.api_version == api_version));
        let describe = |crd: &Value| {
            let names = &crd["spec"]["names"];
            json!({"name": names["plural"], "kind": names["kind"], "namespaced": crd["spec"]["scope"] == "Namespaced"})
        };
        let mut resources: Vec<_> = coming.map(describe).collect();
        if resources.is_empty() {
            return answer(code, json);
        }
        resources.extend_from_slice(items(&serde_json::from_str(&json).unwrap_or_default(), "/resources"));
        answer(200, json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}).to_string())
    }

    async fn get_redacted(&self, path: &str) -> Result<Response<String>> {
        let (asked, mut listed) = (percent_decode_str(path).decode_utf8_lossy(), Vec::new());
        for object in self.objects {
            let Some(own) = self.release.client.api.path_of(&Ref::of(object)).await else { continue };
            let own = percent_decode_str(&own).decode_utf8_lossy();
            if own == asked {
                return Ok(answer(200, redacted(object).to_string()));
            }
            listed.extend(own.rsplit_once('/').filter(|(all, _)| *all == asked).map(|_| redacted(object)));
        }
        self.log.lock().withheld.insert(path.to_owned());
        Ok(match listed.is_empty() {
            true => refusal(404, "NotFound", "not found"),
            false => answer(200, json!({"apiVersion": "v1", "kind": "List", "items": listed}).to_string()),
        })
    }
}

/// The item of a list that is like `new` at a pointer, or else `new`, added to the list.
fn item<'a>(parent: &'a mut Value, key: &str, pointer: &str, new: Value) -> &'a mut Value {
    let mut list = if let Value::Array(list) = parent[key].take() { list } else { Vec::new() };
    let index = list.iter().position(|it| it.pointer(pointer) == new.pointer(pointer)).unwrap_or(list.len());
    list.extend((index == list.len()).then_some(new));
    parent[key] = list.into();
    &mut parent[key][index]
}

/// Adds a definition's kinds to the answer at `/apis`, which is aggregated from Kubernetes 1.30 on.
fn add_to_groups(groups: &mut Value, crd: &Value) {
    let (group, names) = (text(crd, "/spec/group"), &crd["spec"]["names"]);
    for kind in defined_kinds(crd) {
        let version = kind.api_version.rsplit('/').next().unwrap_or_default();
        if groups["kind"] == "APIGroupList" {
            let group = item(groups, "groups", "/name", json!({"name": group}));
            item(group, "versions", "/version", json!({"version": version, "groupVersion": kind.api_version}));
            continue;
        }
        let response = json!({"group": group, "version": version, "kind": kind.kind});
        let resource = json!({"resource": names["plural"], "responseKind": response, "scope": crd["spec"]["scope"]});
        let group = item(groups, "items", "/metadata/name", json!({"metadata": {"name": group}}));
        item(item(group, "versions", "/version", json!({"version": version})), "resources", "/resource", resource);
    }
}
