//! Rendering a chart with no cluster, for a catalog's author.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, LazyLock},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex::bytes::Regex;
use serde_json::{Value, json};
use sutler_compositions::{
    digest,
    host::{Host, Runner},
    later,
    provider::{Error, Request, Result},
};
use sutler_kube_provider::{Ref, fields, offline::place};
use tokio::sync::{Mutex, OnceCell};

use crate::{
    charts::{Chart, Charts, Fetch, unpack},
    manifest,
    program::{Command, Helm, Lane},
    readable::readable,
    spec::Spec,
};

/// What a chart gets for a value that is known later. It passes as a name, a password or unquoted YAML.
const STAND_IN: &str = "valueknownlater0";
const RANDOM: &str = "(random)";
/// Helm's words for what no value and no cluster cures.
const IN_THE_TEXT: [&str; 2] = ["parse error at", "no template"];
/// And for what may work on a real cluster: a `lookup` that found nothing, or its version.
const NEEDS_CLUSTER: [&str; 3] = ["nil pointer", "untyped nil", "kubeVersion"];
/// Every cluster serves these, but offline Helm knows only their groups.
const BUILT_IN: &str = "v1/ConfigMap,v1/Namespace,v1/PersistentVolumeClaim,v1/Pod,v1/Secret,v1/Service,v1/ServiceAccount,\
    apps/v1/DaemonSet,apps/v1/Deployment,apps/v1/StatefulSet,autoscaling/v2/HorizontalPodAutoscaler,batch/v1/CronJob,\
    batch/v1/Job,networking.k8s.io/v1/Ingress,networking.k8s.io/v1/IngressClass,networking.k8s.io/v1/NetworkPolicy,\
    policy/v1/PodDisruptionBudget,rbac.authorization.k8s.io/v1/ClusterRole,rbac.authorization.k8s.io/v1/Role,\
    rbac.authorization.k8s.io/v1/ClusterRoleBinding,rbac.authorization.k8s.io/v1/RoleBinding";

/// A condition on the cluster, and the kind of the next object.
static CONDITIONAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s-u)\{\{-?\s*(?:if|with)\b[^}]*\b(?:lookup|APIVersions)\b.*?(?:\n|\{|, )kind:\s*(\w+)";
    Regex::new(pattern).expect("a valid pattern")
});

/// What a chart is told of the cluster, as with `helm template`.
#[derive(Clone, Default)]
pub struct Capabilities {
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

pub struct Renderer {
    helm: Helm,
    charts: Charts,
    capabilities: Capabilities,
    may_download: bool,
    /// By source, so that each plan does not wait for the same failure.
    failed_downloads: Mutex<HashMap<String, Error>>,
    /// By all that a render depends on.
    done: parking_lot::Mutex<HashMap<String, Arc<OnceCell<Result<Manifests>>>>>,
}

/// Unmasked, but the same each time: a value that the chart makes up reads `(random)`.
#[derive(Clone)]
pub struct Manifests {
    pub release: String,
    pub objects: Vec<Value>,
    /// Without tests.
    pub hooks: Vec<Value>,
    /// Those of both whose names hold a value that is known only later.
    pub unnamed: Vec<Ref>,
    /// The kinds of which a real cluster may get other objects too.
    uncertain: Vec<String>,
}

impl Manifests {
    /// As `Known::Inspected` takes it. `None` if the objects' names are not known yet.
    pub fn readable(&self) -> Option<Value> {
        let mut readable = readable(&self.release, self.objects.clone());
        for secret in fields::map_at(&mut readable, &["secrets"]).values_mut() {
            // Something else is to fill it in.
            if secret.as_object().is_some_and(|keys| keys.is_empty()) {
                *secret = Value::Null;
            }
        }
        for kind in &self.uncertain {
            readable["objects"][kind] = Value::Null;
            if kind == "Secret" {
                readable["secrets"] = Value::Null;
            }
        }
        self.objects.iter().all(|object| !self.unnamed.contains(&Ref::of(object))).then_some(readable)
    }
}

/// What a chart says of itself.
pub struct Description {
    /// `Chart.yaml`
    pub metadata: Value,
    pub values: Value,
    pub schema: Value,
}

impl Renderer {
    pub fn new(runner: Arc<dyn Runner>, cache_dir: &Path, capabilities: Capabilities, may_download: bool) -> Self {
        let dir = cache_dir.join("helm");
        let helm = Helm::new(runner, dir.clone());
        let charts = Charts::new(dir.join("charts"), helm.clone());
        Self { helm, charts, capabilities, may_download, failed_downloads: Mutex::default(), done: Default::default() }
    }

    /// A permanent error is one that an order would meet too. Any other says why that cannot be told here.
    pub async fn render(&self, request: &Request, host: &dyn Host) -> Result<Manifests> {
        let (spec, chart) = self.open(request, host).await?;
        let (name, values) = (spec.name(request), Value::from(spec.values.clone().unwrap_or_default()));
        let key = digest::of_json(&json!([chart.digest, name, spec.namespace, values]));
        let done = self.done.lock().entry(key).or_default().clone();
        let render = || self.render_anew(request, host, (&spec, &chart), &values);
        done.get_or_try_init(render).await?.clone()
    }

    /// The outer error is of this machine, and is not remembered.
    async fn render_anew(
        &self,
        request: &Request,
        host: &dyn Host,
        (spec, chart): (&Spec, &Chart),
        values: &Value,
    ) -> Result<Result<Manifests>> {
        let name = spec.name(request);
        let (path, traits) = (chart.path(host).await?, chart.traits.with(values.to_string().as_bytes()));
        let files = if traits.reads_cluster { unpack(&path)?.0 } else { Default::default() };
        let conditional = files.values().flat_map(|text| CONDITIONAL.captures_iter(text));
        let uncertain = conditional.map(|found| String::from_utf8_lossy(&found[1]).into_owned()).collect();
        let render = async {
            let mut checks_schema = true;
            let mut all = match self.run(spec, name, &path, values, checks_schema).await {
                Err(error) if breaks_schema(&error, request) == Some(false) => {
                    checks_schema = false;
                    self.run(spec, name, &path, values, checks_schema).await?
                }
                all => all?,
            };
            if traits.makes_up_values {
                let again = self.run(spec, name, &path, values, checks_schema).await?;
                all.iter_mut().zip(&again).for_each(|(object, again)| hide_random(object, again));
            }
            let mut unnamed = Vec::new();
            for object in &mut all {
                let with_stand_ins = Ref::of(object);
                name_stand_ins(object);
                unnamed.extend(Some(Ref::of(object)).filter(|at| *at != with_stand_ins));
            }
            let (hooks, objects) = all.into_iter().partition(|object| manifest::hook_events(object).is_some());
            Result::Ok(Manifests { release: name.into(), objects, hooks, unnamed, uncertain })
        };
        Ok(match render.await {
            Err(error) => {
                let asks =
                    |text: &[u8]| ["lookup", "APIVersions"].iter().any(|it| String::from_utf8_lossy(text).contains(it));
                let is_where_it_asks = files.iter().any(|(path, text)| error.message.contains(path) && asks(text));
                let has_such_words = traits.reads_cluster && NEEDS_CLUSTER.iter().any(|it| error.message.contains(it));
                Err(self.judge(error, request, is_where_it_asks || has_such_words).await)
            }
            rendered => rendered,
        })
    }

    pub async fn describe(&self, request: &Request, host: &dyn Host) -> Result<Description> {
        let files = unpack(&self.open(request, host).await?.1.path(host).await?)?;
        let read = |name: &str| {
            let Some(bytes) = files.0.get(name) else { return Ok(Value::Null) };
            let text = String::from_utf8_lossy(bytes);
            let document = match name.ends_with(".json") {
                true => serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(Error::permanent_from),
                false => manifest::parse(&text).map(|mut documents| documents.pop().unwrap_or_default()),
            };
            document.map_err(|error| error.within(name))
        };
        Ok(Description {
            metadata: read("Chart.yaml")?,
            values: read("values.yaml")?,
            schema: read("values.schema.json")?,
        })
    }

    async fn open(&self, request: &Request, host: &dyn Host) -> Result<(Spec, Chart)> {
        let is_later = |field: &str| request.later.iter().any(|at| at.split('/').nth(1) == Some(field));
        let is_whole = request.later.iter().any(|at| ["", "/values"].contains(&at.as_str()));
        if is_whole || ["chart", "repo", "version"].into_iter().any(is_later) {
            return Err(Error::transient("the chart or all its values are known only later"));
        }
        let mut plain = request.clone();
        for pointer in &request.later {
            plain.spec.pointer_mut(pointer).into_iter().for_each(|value| *value = STAND_IN.into());
        }
        let needs_secret = is_later("login") || is_later("caCert");
        if needs_secret {
            fields::map_at(&mut plain.spec, &[]).remove("login");
        }
        let spec = Spec::of(&plain)?;
        let chart = match self.charts.find(&spec, host, Fetch::Never).await? {
            Some(chart) => chart,
            None if needs_secret => return Err(Error::transient("downloading the chart needs a secret")),
            None if !self.may_download => {
                return Err(Error::transient("the chart or a dependency is not at hand offline"));
            }
            None => self.download(&spec, host).await?,
        };
        Ok((spec, chart))
    }

    async fn download(&self, spec: &Spec, host: &dyn Host) -> Result<Chart> {
        let (mut failed, source) = (self.failed_downloads.lock().await, json!([spec.chart, spec.repo, spec.version]));
        if let Some(error) = failed.get(&source.to_string()) {
            return Err(error.clone());
        }
        let mut error = match self.charts.find(spec, host, Fetch::Unpinned).await {
            Ok(chart) => return chart.ok_or_else(|| Error::transient("the chart was not downloaded")),
            Err(error) => error,
        };
        // Any other refusal may be due to this machine's network.
        error.permanent &= error.message.contains("not found") && self.is_installed().await;
        failed.insert(source.to_string(), error.clone());
        Err(error)
    }

    async fn run(
        &self,
        spec: &Spec,
        name: &str,
        chart: &Path,
        values: &Value,
        checks_schema: bool,
    ) -> Result<Vec<Value>> {
        let Capabilities { kube_version, api_versions } = &self.capabilities;
        let mut args = ["template", "--skip-tests", "--values=-"].map(String::from).to_vec();
        args.extend((!checks_schema).then(|| "--skip-schema-validation".into()));
        args.extend(kube_version.iter().map(|version| format!("--kube-version={version}")));
        let api_versions = api_versions.iter().map(String::as_str).chain([BUILT_IN]);
        args.extend(api_versions.map(|version| format!("--api-versions={version}")));
        args.push(format!("--namespace={}", spec.namespace));
        args.extend(["--", name, &chart.to_string_lossy()].map(String::from));
        let command = Command { args, stdin: manifest::json(values), ..Command::default() };
        let printed = self.helm.run(command, Lane::Ordinary).await?;
        let mut objects = manifest::parse(&String::from_utf8_lossy(&printed))?;
        for object in &mut objects {
            fields::normalize(object)?;
            place(object, &spec.namespace);
        }
        Ok(objects)
    }

    /// Keeps an error permanent only if it is sure to come up in an order.
    async fn judge(&self, error: Error, request: &Request, may_need_cluster: bool) -> Error {
        let breaks_schema = breaks_schema(&error, request) == Some(true);
        match () {
            _ if breaks_schema || IN_THE_TEXT.iter().any(|words| error.message.contains(words)) => error,
            _ if !self.is_installed().await => Error::transient("Helm cannot be run").because(error),
            _ if !request.later.is_empty() => {
                Error::transient("it may need values that are known only later").because(error)
            }
            _ if may_need_cluster => Error::transient("it may need a cluster").because(error),
            _ => error,
        }
    }

    async fn is_installed(&self) -> bool {
        self.helm.run(Command { args: vec!["version".into()], ..Command::default() }, Lane::Ordinary).await.is_ok()
    }
}

/// For a refusal by the chart's schema: whether it is of more than the stand-ins.
fn breaks_schema(error: &Error, request: &Request) -> Option<bool> {
    let later: Vec<_> = request.later.iter().filter_map(|at| at.strip_prefix("/values")).collect();
    let violations = error.message.lines().filter_map(|line| line.trim().strip_prefix("- at '")?.split_once('\''));
    violations.map(|(at, _)| !later.iter().any(|later| is_within(at, later))).reduce(|one, other| one || other)
}

fn is_within(pointer: &str, outer: &str) -> bool {
    pointer.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn name_stand_ins(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(name_stand_ins),
        Value::Array(items) => items.iter_mut().for_each(name_stand_ins),
        Value::String(text) if text.contains(STAND_IN) => *text = text.replace(STAND_IN, later::UNNAMED),
        _ => {}
    }
}

fn hide_random(object: &mut Value, again: &Value) {
    fn hide(value: &mut Value, again: &Value, word: &str) {
        match value {
            _ if value == again => {}
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| hide(item, &again[key], word)),
            Value::Array(items) => items.iter_mut().zip(0..).for_each(|(item, at)| hide(item, &again[at], word)),
            _ => *value = word.into(),
        }
    }
    let mut again = again.clone();
    if Ref::of(object).is("Secret") && object["data"].is_object() {
        hide(&mut object["data"], &again["data"], &STANDARD.encode(RANDOM));
        again["data"] = object["data"].clone();
    }
    hide(object, &again, RANDOM);
}
