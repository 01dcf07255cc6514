//! Requests to one cluster.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::{
    Client, Config,
    client::Body,
    core::{ApiResource, Status},
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sutler_compositions::provider::{Error, Result};
use tokio::sync::OnceCell;

use crate::{
    Manager, Ref,
    dependents::CONCURRENT_REQUESTS,
    discovery::Documents,
    failure::Failure,
    fields::{self, items, map_at, text},
    managers::{self, Managers},
    watch::Watches,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// After a request has hung, others fail at once for this long, so that they do not all hang too.
const FAIL_FAST: Duration = Duration::from_secs(2);
/// The namespace controller waits five seconds before it empties a namespace, so none is replaced within this time.
const NAMESPACE_LASTS: Duration = Duration::from_secs(2);
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) type ApiResult<T> = std::result::Result<T, Failure>;

pub struct Connection {
    pub(crate) client: Client,
    pub(crate) documents: Documents,
    pub(crate) watches: Watches,
    /// Such as `cluster "east"`.
    pub(crate) title: String,
    /// Forgotten whenever contact is lost, since another cluster may answer next.
    pub(crate) identity: Arc<Mutex<Option<String>>>,
    served: Mutex<HashMap<(String, String), Arc<ServedKind>>>,
    /// Lets one caller of many ask for the identity or for discovery.
    asking: tokio::sync::Mutex<()>,
    fail_fast_until: Mutex<Option<Instant>>,
    requests: AtomicU64,
    namespaces: Mutex<HashMap<String, NamespaceLookup>>,
}

/// When it was first asked, and its answer.
type NamespaceLookup = (Instant, Arc<OnceCell<Live>>);

/// What discovery tells of a kind.
pub(crate) struct ServedKind {
    pub resource: ApiResource,
    pub namespaced: bool,
    pub has_status: bool,
    /// From its definition, once that has been needed.
    pub promises_status: OnceCell<bool>,
    pub crossplane: bool,
    /// Its objects are stored, unlike reviews or metrics.
    is_stored: bool,
}

/// An object as the cluster has it.
#[derive(Clone)]
pub struct Live {
    /// Without bookkeeping that changes on every write.
    pub body: Value,
    pub(crate) version: u64,
    /// See `fields::fingerprint`.
    pub(crate) fingerprint: u64,
    pub(crate) managers: Managers,
}

impl Live {
    pub fn new(mut body: Value) -> Self {
        let sets = Manager::NAMES.iter().filter_map(|manager| fields::applied_by(&body, manager));
        let applied = sets.map(|set| fields::project(&body, set));
        let fingerprint = fields::fingerprint(applied.chain(managers::scaled_by_hand(&body)));
        let managers = Managers::of(&body);
        let version = text(&body, "/metadata/resourceVersion").parse().unwrap_or_default();
        let metadata = map_at(&mut body, &["metadata"]);
        metadata.retain(|key, _| key != "managedFields" && key != "resourceVersion");
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        Self { body, version, fingerprint, managers }
    }

    /// Whether all that is applied to it is just what this object says.
    pub fn matches(&self, object: &Value) -> bool {
        self.fingerprint == fields::fingerprint([object.clone()])
    }

    pub fn is_written_by_helm(&self) -> bool {
        self.managers.helm_applied || self.managers.helm_updated
    }

    pub fn uid(&self) -> &str {
        text(&self.body, "/metadata/uid")
    }

    pub fn is_terminating(&self) -> bool {
        !self.body["metadata"]["deletionTimestamp"].is_null()
    }
}

fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

impl ServedKind {
    fn collection(&self, namespace: &str) -> String {
        let is_scoped = self.namespaced && !namespace.is_empty();
        let scope = if is_scoped { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
        format!("{}{scope}/{}", root(&self.resource.api_version), self.resource.plural)
    }
}

pub(crate) fn found<T>(answer: ApiResult<T>) -> ApiResult<Option<T>> {
    match answer {
        Err(failure) if failure.code() == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// The items of a list, which come without their kind.
fn items_of(mut list: Value, like: &Ref) -> Vec<Value> {
    let Some(Value::Array(mut list)) = list.get_mut("items").map(Value::take) else { return Vec::new() };
    for object in &mut list {
        let object = map_at(object, &[]);
        object.insert("apiVersion".into(), like.api_version.as_str().into());
        object.insert("kind".into(), like.kind.as_str().into());
    }
    list
}

impl Connection {
    pub(crate) fn new(mut config: Config, title: String) -> Result<Self> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let client = Client::try_from(config)
            .map_err(|error| Error::permanent(format!("the login for {title} cannot be used")).because(error))?;
        Ok(Self {
            client,
            title,
            documents: Documents::default(),
            watches: Watches::default(),
            identity: Arc::default(),
            served: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            fail_fast_until: Mutex::default(),
            requests: AtomicU64::default(),
            namespaces: Mutex::default(),
        })
    }

    /// How many requests have been made, not counting watches.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Bounds a call, and tells a refusal from a cluster that is away.
    pub(crate) async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> ApiResult<T> {
        let away = |cause: &str| Error::transient(format!("{} cannot be reached: {cause}", self.title));
        let started = Instant::now();
        if let Some(until) = self.fail_fast_until.lock().as_mut() {
            if started < *until {
                return Err(away("it does not answer").into());
            }
            *until = started + CONNECT_TIMEOUT;
        }
        self.requests.fetch_add(1, Ordering::Relaxed);
        let answer = match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                Err(away("it does not accept the login").with_source(status).into())
            }
            Ok(Err(kube::Error::Api(status))) => Err(Failure::Refused(status)),
            Ok(Err(error)) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Err(away(&causes.last().map(ToString::to_string).unwrap_or_default()).with_source(error).into())
            }
            Err(_) => Err(away("it does not answer").into()),
        };
        let lost = matches!(answer, Err(Failure::Other(_)));
        if lost {
            *self.identity.lock() = None;
        }
        *self.fail_fast_until.lock() =
            (lost && started.elapsed() >= CONNECT_TIMEOUT).then(|| Instant::now() + FAIL_FAST);
        answer
    }

    async fn send(&self, method: Method, url: &str, body: Option<(&str, &Value)>) -> ApiResult<String> {
        let request = http::Request::builder().method(method).uri(url);
        let request = match body {
            Some((format, body)) => request.header("content-type", format).body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        self.call(self.client.request_text(request.map_err(unsendable)?)).await
    }

    async fn json(&self, method: Method, url: &str, body: Option<(&str, &Value)>) -> ApiResult<Value> {
        serde_json::from_str(&self.send(method, url, body).await?)
            .map_err(|_| Error::transient(format!("{} gave an answer that is not JSON", self.title)).into())
    }

    /// The UID of `kube-system`, which lasts as long as the cluster.
    pub(crate) async fn identity(&self) -> Result<String> {
        if let Some(known) = self.identity.lock().clone() {
            return Ok(known);
        }
        let _asking = self.asking.lock().await;
        if let Some(known) = self.identity.lock().clone() {
            return Ok(known);
        }
        let namespace = self.json(Method::GET, "/api/v1/namespaces/kube-system", None).await?;
        Ok(self.identity.lock().insert(text(&namespace, "/metadata/uid").to_owned()).clone())
    }

    pub(crate) async fn served(&self, at: &Ref) -> Result<Option<Arc<ServedKind>>> {
        let key = (at.api_version.clone(), at.kind.clone());
        let known = || self.served.lock().get(&key).cloned();
        if let Some(served) = known() {
            return Ok(Some(served));
        }
        let _asking = self.asking.lock().await;
        if known().is_none() {
            self.discover(&at.api_version).await?;
        }
        Ok(known())
    }

    /// Asks which kinds there are in one version of a group, and remembers them.
    async fn discover(&self, api_version: &str) -> ApiResult<Vec<Arc<ServedKind>>> {
        let list = found(self.json(Method::GET, &root(api_version), None).await)?.unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resources = items(&list, "/resources");
        let mut kinds = Vec::new();
        for entry in resources.iter().filter(|entry| !text(entry, "/name").contains('/')) {
            let (kind, plural) = (text(entry, "/kind").to_owned(), text(entry, "/name").to_owned());
            let status = format!("{plural}/status");
            let served = Arc::new(ServedKind {
                namespaced: entry["namespaced"] == true,
                has_status: resources.iter().any(|other| other["name"] == status),
                promises_status: OnceCell::new(),
                crossplane: items(entry, "/categories")
                    .iter()
                    .any(|name| matches!(name.as_str(), Some("claim" | "composite" | "managed"))),
                is_stored: ["list", "delete"].iter().all(|verb| items(entry, "/verbs").iter().any(|it| it == verb)),
                resource: ApiResource {
                    group: group.to_owned(),
                    version: version.to_owned(),
                    api_version: api_version.to_owned(),
                    kind: kind.clone(),
                    plural,
                },
            });
            self.served.lock().insert((api_version.to_owned(), kind), served.clone());
            kinds.push(served);
        }
        Ok(kinds)
    }

    /// A nameless reference for each kind that a namespace can contain right now.
    pub(crate) async fn namespaced_kinds(&self, namespace: &str) -> Result<Vec<Ref>> {
        let groups = self.json(Method::GET, "/apis", None).await?;
        let versions = items(&groups, "/groups").iter().flat_map(|group| items(group, "/versions"));
        let versions: Vec<String> =
            versions.map(|version| text(version, "/groupVersion").to_owned()).chain(["v1".to_owned()]).collect();
        let discoveries = stream::iter(versions).map(|version| async move {
            let named = |error: Error| error.within(format!("the kinds of {version} cannot be listed"));
            self.discover(&version).await.map_err(|failure| named(failure.into()))
        });
        let served = discoveries.buffered(CONCURRENT_REQUESTS).try_concat().await?;
        let mut kinds = Vec::new();
        for ServedKind { resource, .. } in served.iter().filter(|it| it.namespaced && it.is_stored).map(|it| &**it) {
            let kind = Ref::new(&resource.api_version, &resource.kind, namespace, "");
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        Ok(kinds)
    }

    pub(crate) async fn url(&self, at: &Ref) -> ApiResult<String> {
        let Some(served) = self.served(at).await? else {
            let message = format!("{} has no kind {} in {}", self.title, at.kind, at.api_version);
            return Err(Failure::Refused(Status::failure(&message, "NotFound").with_code(404).boxed()));
        };
        if matches!(at.name.as_str(), "" | "." | "..") || at.name.contains(['/', '%']) {
            return Err(Error::permanent(format!("{:?} is not a valid name for a {}", at.name, at.kind)).into());
        }
        if served.namespaced && at.namespace.is_empty() {
            return Err(Error::permanent(format!("{at} needs a metadata.namespace")).into());
        }
        Ok(format!("{}/{}", served.collection(&at.namespace), escape(&at.name)))
    }

    /// Nothing if its kind is not served, or it has no valid name.
    pub async fn path_of(&self, at: &Ref) -> Option<String> {
        self.url(at).await.ok()
    }

    /// Gives an object a namespace if, and only if, its kind has one.
    pub async fn place(&self, object: &mut Value, default_namespace: &str) -> Result<()> {
        let at = Ref::of(object);
        let namespaced = self.served(&at).await?.is_none_or(|served| served.namespaced);
        let metadata = map_at(object, &["metadata"]);
        if !namespaced {
            metadata.remove("namespace");
        } else if at.namespace.is_empty() {
            metadata.insert("namespace".into(), default_namespace.into());
        }
        Ok(())
    }

    pub async fn serves(&self, at: &Ref) -> Result<bool> {
        Ok(self.served(at).await?.is_some())
    }

    pub async fn get(&self, at: &Ref) -> Result<Option<Live>> {
        Ok(found(self.get_whole(at).await)?.map(Live::new))
    }

    pub(crate) async fn get_whole(&self, at: &Ref) -> ApiResult<Value> {
        self.json(Method::GET, &self.url(at).await?, None).await
    }

    /// The status code and body of a GET, for a program that asks through Sutler. Fails on trouble that passes.
    pub async fn read(&self, path: &str) -> Result<(u16, String)> {
        match self.send(Method::GET, path, None).await {
            Ok(json) => Ok((200, json)),
            Err(Failure::Refused(status)) if matches!(status.code, 400..=405) => {
                let mut json = json!(status);
                (json["apiVersion"], json["kind"]) = ("v1".into(), "Status".into());
                Ok((status.code, json.to_string()))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// A burst of creations in one namespace shares one request. Only a namespace that is alive is remembered, and
    /// should it be deleted meanwhile, the API server refuses the creation.
    pub(crate) async fn recent_namespace(&self, at: &Ref) -> Result<Option<Live>> {
        let cell = {
            let mut namespaces = self.namespaces.lock();
            namespaces.retain(|_, (asked, _)| asked.elapsed() < NAMESPACE_LASTS);
            namespaces.entry(at.name.clone()).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
        };
        let alive = cell.get_or_try_init(async || match self.get(at).await {
            Ok(Some(live)) if !live.is_terminating() => Ok(live),
            other => Err(other),
        });
        alive.await.map_or_else(|other| other, |live| Ok(Some(live.clone())))
    }

    /// The objects of `like`'s kind in its namespace. `selector` is `labelSelector` or `fieldSelector`, and its text.
    pub async fn list(&self, like: &Ref, selector: (&str, &str)) -> Result<Vec<Value>> {
        let Some(served) = self.served(like).await? else { return Ok(Vec::new()) };
        let url = format!("{}?{}={}", served.collection(&like.namespace), selector.0, escape(selector.1));
        Ok(items_of(self.json(Method::GET, &url, None).await?, like))
    }

    /// The metadata of the objects of `like`'s kind, in its namespace or else in all, that match a label selector.
    /// A kind that Sutler may not list has none.
    pub async fn list_metadata(&self, like: &Ref, labels: &str) -> Result<Vec<Value>> {
        let Some(served) = self.served(like).await? else { return Ok(Vec::new()) };
        let url = format!("{}?labelSelector={}", served.collection(&like.namespace), escape(labels));
        let request = http::Request::get(url).header("accept", METADATA_ONLY);
        match self.call(self.client.request(request.body(Vec::new()).map_err(unsendable)?)).await {
            Ok(list) => Ok(items_of(list, like)),
            Err(failure) if matches!(failure.code(), 403..=405) => Ok(Vec::new()),
            Err(failure) => Err(failure.into()),
        }
    }

    /// Server-side apply to exactly the object with this UID or, without one, to an object that does not exist.
    pub(crate) async fn apply(&self, object: &Value, uid: Option<&str>, manager: &str, dry: bool) -> ApiResult<Value> {
        let url = self.url(&Ref::of(object)).await?;
        // An apply refuses unknown fields anyway. Validation would parse it again, only to find repeated keys.
        let url = format!("{url}?fieldManager={manager}&force=true&fieldValidation=Ignore{}", dry_run(dry));
        let mut object = object.clone();
        // Creation ignores the version, and no existing object has this one.
        let (key, value) = uid.map_or(("resourceVersion", "1"), |uid| ("uid", uid));
        map_at(&mut object, &["metadata"]).insert(key.into(), value.into());
        loop {
            match self.json(Method::PATCH, &url, Some(("application/apply-patch+yaml", &object))).await {
                // The server drops such nulls by itself, except in a server-side apply. Only it knows where one is
                // a value.
                Err(failure)
                    if failure.code() == 422 && fields::drop_nulls(&mut object, "", &failure.invalid_fields()) => {}
                answer => return answer,
            }
        }
    }

    /// Fails for now if the object exists.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let url = self.url(&Ref::of(object)).await?;
        let url = format!("{}?fieldManager={}", &url[..url.rfind('/').unwrap_or(0)], Manager::Sutler.name());
        Ok(self.json(Method::POST, &url, Some(("application/json", object))).await?)
    }

    /// Creates an object that nobody manages afterwards. One that is already there is left as it is.
    pub async fn ensure(&self, object: &Value) -> Result<()> {
        match self.apply(object, None, Manager::Sutler.name(), false).await {
            Err(failure) if failure.code() != 409 => Err(failure.into()),
            _ => Ok(()),
        }
    }

    pub async fn merge(&self, at: &Ref, patch: &Value, dry: bool) -> Result<Value> {
        self.merge_as(Manager::Sutler.name(), at, patch, dry).await
    }

    pub(crate) async fn merge_as(&self, manager: &str, at: &Ref, patch: &Value, dry: bool) -> Result<Value> {
        let url = format!("{}?fieldManager={manager}{}", self.url(at).await?, dry_run(dry));
        Ok(self.json(Method::PATCH, &url, Some(("application/merge-patch+json", patch))).await?)
    }

    /// Deletes exactly the object with this UID. Tells whether it is gone already.
    pub async fn delete(&self, at: &Ref, uid: &str, propagation: &str) -> Result<bool> {
        self.delete_if(at, json!({"uid": uid}), propagation).await
    }

    /// Deletes an object unless it has changed since it was seen. Tells whether it is gone already.
    pub(crate) async fn delete_unchanged(&self, at: &Ref, seen: &Live) -> Result<bool> {
        self.delete_if(at, json!({"uid": seen.uid(), "resourceVersion": seen.version.to_string()}), "Background").await
    }

    async fn delete_if(&self, at: &Ref, preconditions: Value, propagation: &str) -> Result<bool> {
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        let answer =
            async { self.json(Method::DELETE, &self.url(at).await?, Some(("application/json", &options))).await };
        match answer.await {
            Ok(answer) => Ok(answer["kind"] == "Status"),
            Err(failure) if matches!(failure.code(), 404 | 409) => Ok(failure.code() == 404),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The last lines that a container has printed, which need not be text.
    pub async fn log(&self, pod: &Ref, container: &str, lines: usize) -> Result<Vec<u8>> {
        self.log_with(pod, container, &format!("tailLines={lines}")).await
    }

    pub(crate) async fn log_with(&self, pod: &Ref, container: &str, options: &str) -> Result<Vec<u8>> {
        let url = format!("{}/log?container={}&{options}", self.url(pod).await?, escape(container));
        let request = http::Request::get(url).body(Body::empty()).map_err(unsendable)?;
        let read = self.call(async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            if head.status.is_success() {
                return Ok(bytes.to_vec());
            }
            let status: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let message = status["message"].as_str().unwrap_or(head.status.as_str());
            Err(kube::Error::Api(Status::failure(message, "").with_code(head.status.as_u16()).boxed()))
        });
        Ok(read.await?)
    }

    pub(crate) async fn last_log_line(&self, pod: &Ref, container: &str, previous: bool) -> Option<String> {
        let url = self.url(pod).await.ok()?;
        let url = format!("{url}/log?container={}&previous={previous}&tailLines=3", escape(container));
        let log = self.send(Method::GET, &url, None).await.ok()?;
        log.lines().map(str::trim).rfind(|line| !line.is_empty()).map(str::to_owned)
    }
}

pub(crate) fn unsendable(error: http::Error) -> Error {
    Error::permanent("the request cannot be made").because(error)
}

fn dry_run(dry: bool) -> &'static str {
    if dry { "&dryRun=All" } else { "" }
}
