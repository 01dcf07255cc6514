//! A fresh control plane, bare requests to it, and its own count of everyone's requests.

use std::{collections::BTreeMap, fmt, path::Path, time::Duration};

use http::Method;
use kube::Client;
use serde_json::{Value, json};
use sutler_tests::cluster::{self, ControlPlane};
use tokio::time::Instant;

/// The namespaces `zone-0` and so on, over which orders are spread.
pub const ZONES: usize = 20;
/// The API server holds back each creation of a kind that is younger than this, and its controllers are still starting.
pub const SETTLING: Duration = Duration::from_secs(5);

pub struct Plane {
    pub client: Client,
    control_plane: ControlPlane,
    started: Instant,
}

impl Plane {
    pub async fn start() -> Self {
        let control_plane = ControlPlane::start().await;
        let config = cluster::config_from(control_plane.direct_kubeconfig()).await;
        let plane =
            Self { client: Client::try_from(config).expect("a client"), control_plane, started: Instant::now() };
        for zone in 0..ZONES {
            let metadata = json!({"name": format!("zone-{zone}")});
            plane.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
        }
        plane
    }

    pub fn kubeconfig(&self) -> &Path {
        self.control_plane.direct_kubeconfig()
    }

    /// The controller manager looks for new kinds every 30 s, and then lists each. That would count as Sutler's.
    pub async fn outwait_discovery(&self) {
        tokio::time::sleep_until(self.started + Duration::from_secs(35)).await;
    }

    /// Server-side.
    pub async fn apply(&self, object: &Value) {
        let path = format!("{}?fieldManager=bench&force=true", path_of(object));
        self.send(Method::PATCH, &path, "application/apply-patch+yaml", object.to_string()).await;
    }

    pub async fn merge(&self, path: &str, patch: &Value) {
        self.send(Method::PATCH, path, "application/merge-patch+json", patch.to_string()).await;
    }

    pub async fn get(&self, path: &str) -> String {
        self.send(Method::GET, path, "application/json", String::new()).await
    }

    pub async fn requests(&self) -> Requests {
        let mut counts = BTreeMap::new();
        for line in self.get("/metrics").await.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
            let label = |name| line.split(&format!(",{name}=\"")).nth(1).and_then(|rest| rest.split('"').next());
            let [verb, group, resource] = ["verb", "group", "resource"].map(|name| label(name).expect("a label"));
            let count: f64 = line.rsplit(' ').next().and_then(|count| count.parse().ok()).expect("a count");
            let kind = Kind { verb: verb.into(), group: group.into(), resource: resource.into() };
            *counts.entry(kind).or_default() += count as u64;
        }
        assert!(!counts.is_empty(), "the API server counts no requests");
        Requests(counts)
    }

    async fn send(&self, method: Method, path: &str, format: &str, body: String) -> String {
        let request = http::Request::builder().method(method).uri(path).header("content-type", format);
        let answer = self.client.request_text(request.body(body.into_bytes()).expect("a request")).await;
        answer.unwrap_or_else(|error| panic!("{path}: {error}"))
    }
}

/// For kinds whose plural just adds an s.
fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let [version, kind, name] = ["/apiVersion", "/kind", "/metadata/name"].map(|it| text(it).expect("an object"));
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = text("/metadata/namespace").map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    format!("/{root}/{version}{scope}/{}s/{name}", kind.to_lowercase())
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    verb: String,
    group: String,
    resource: String,
}

impl Kind {
    pub fn is_write(&self) -> bool {
        !["GET", "LIST", "WATCH"].contains(&self.verb.as_str()) && self.resource != "leases"
    }

    /// A watch is counted when it ends, which it does every few minutes.
    pub fn is_to_store(&self) -> bool {
        self.group == "sutler.dev" && self.verb != "WATCH"
    }
}

pub struct Requests(BTreeMap<Kind, u64>);

impl Requests {
    pub fn since(mut self, earlier: &Self) -> Self {
        self.0.iter_mut().for_each(|(kind, count)| *count -= earlier.0.get(kind).unwrap_or(&0));
        self.only(|_| true)
    }

    pub fn only(mut self, counts: impl Fn(&Kind) -> bool) -> Self {
        self.0.retain(|kind, count| *count > 0 && counts(kind));
        self
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut counts: Vec<_> = self.0.iter().collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let most = counts.iter().take(20).map(|(kind, count)| format!("{count} {} {}", kind.verb, kind.resource));
        write!(formatter, "{} requests ({})", self.total(), most.collect::<Vec<_>>().join(", "))
    }
}
