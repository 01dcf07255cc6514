mod credentials;
mod data;
mod definitions;
mod deletion;
mod destruction;
mod habits;
mod hooks;
mod lifecycle;
mod overlap;
mod previews;
mod remote;
mod scale;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sutler_compositions::{
    host::{Output, Program, Runner},
    provider::{Depth, Error, Provider, Request, Result},
};
use sutler_kube_provider::Clusters;
use sutler_tests::{
    cluster::{self, Namespace},
    provider::{DirectRunner, MAIN, MemoryHost, Rig},
};
use tempfile::TempDir;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chart");

/// Notes each command line.
#[derive(Default)]
struct Recorder(Mutex<Vec<Vec<String>>>);

#[async_trait]
impl Runner for Recorder {
    async fn run(&self, program: Program) -> Result<Output> {
        self.0.lock().push(program.command.clone());
        DirectRunner.run(program).await
    }
}

type Started = (Arc<Clusters>, std::path::PathBuf);

/// A rig for one resource in a namespace of its own: a release of the sample chart, or an `object` to compare it with.
struct Fixture {
    rig: Rig,
    runner: Arc<Recorder>,
    /// Those of the providers that were started last, and their cache.
    started: Arc<Mutex<Option<Started>>>,
    namespace: Namespace,
    dir: TempDir,
}

impl Deref for Fixture {
    type Target = Rig;
    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}

fn host() -> MemoryHost {
    MemoryHost::new().with_folder("./chart", CHART)
}

fn claim(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}})
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// Without policies, it has Helm's default.
fn hook(object: Value, events: &str, weight: i32, policies: &str) -> Value {
    let hook = annotated(annotated(object, "helm.sh/hook", events), "helm.sh/hook-weight", &weight.to_string());
    if policies.is_empty() { hook } else { annotated(hook, "helm.sh/hook-delete-policy", policies) }
}

fn kept(object: Value) -> Value {
    annotated(object, "helm.sh/resource-policy", "keep")
}

fn stateful_set(replicas: u32, retention: Value) -> Value {
    let labels = json!({"app": "db"});
    let container =
        json!({"name": "main", "image": "localhost/redis", "imagePullPolicy": "Never", "command": ["sleep", "600"]});
    let template = json!({"metadata": {"name": "data"}, "spec": claim("")["spec"]});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"replicas": replicas,
        "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
        "persistentVolumeClaimRetentionPolicy": retention, "volumeClaimTemplates": [template],
        "template": {"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}}}})
}

/// Defines the kind `Database`, which has a status, in a group of the namespace's name.
fn definition(namespace: &str) -> Value {
    let mut definition = cluster::open_crd(&format!("{namespace}.example.org"), "v1", "Database");
    definition["spec"]["scope"] = "Namespaced".into();
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    definition
}

fn database(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": format!("{namespace}.example.org/v1"), "kind": "Database", "metadata": {"name": name}})
}

impl Fixture {
    async fn new(values: Value) -> Self {
        Self::of("helm", |namespace| json!({"chart": "./chart", "namespace": namespace, "values": values})).await
    }

    async fn of(kind: &str, spec: impl FnOnce(&str) -> Value) -> Self {
        let (namespace, dir, config) = (Namespace::new().await, TempDir::new().unwrap(), cluster::config().await);
        let (runner, started) = (Arc::new(Recorder::default()), Arc::new(Mutex::new(None)));
        let (recorder, latest, caches) = (runner.clone(), started.clone(), dir.path().to_owned());
        let mut rig = Rig::new(kind, spec(&namespace), move || {
            let clusters = Clusters::new(Some(config.clone()), "default".into(), false);
            let cache = caches.join(sutler_tests::random_name("cache"));
            *latest.lock() = Some((clusters.clone(), cache.clone()));
            let releases = sutler_helm_provider::providers(clusters.clone(), recorder.clone(), cache);
            [releases, sutler_kube_provider::providers(clusters)].concat()
        });
        rig.folders.insert("./chart".into(), CHART.into());
        Self { rig, runner, started, namespace, dir }
    }

    /// One fixture has the object as a resource, and the other in its chart.
    async fn both(object: impl Fn(&str) -> Value) -> [Self; 2] {
        let placed = |namespace: &str| {
            let mut object = object(namespace);
            object["metadata"]["namespace"] = namespace.into();
            object
        };
        let mut release = Self::new(json!({})).await;
        release.values()["objects"] = json!([placed(&release.namespace)]);
        [Self::of("object", placed).await, release]
    }

    /// Puts a chart of these files in the place of the sample chart, and gives its folder.
    fn chart(&mut self, files: &[(&str, &str)]) -> String {
        let folder = self.dir.path().join(sutler_tests::random_name("chart"));
        for (path, text) in [("Chart.yaml", "{apiVersion: v2, name: own, version: 1.0.0}")].iter().chain(files) {
            std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            std::fs::write(folder.join(path), text).unwrap();
        }
        self.folders.insert("./chart".into(), folder.clone());
        folder.to_str().unwrap().to_owned()
    }

    async fn define(&self, definition: &Value) {
        cluster::apply(&definition.to_string()).await;
        self.kubectl(&format!(
            "wait --for=condition=Established crd/{}",
            definition["metadata"]["name"].as_str().unwrap()
        ))
        .await;
    }

    async fn undefine(&self, definition: &Value) {
        self.kubectl(&format!("delete crd/{}", definition["metadata"]["name"].as_str().unwrap())).await;
    }

    /// The object that `both` was given.
    fn object(&mut self) -> &mut Value {
        if self.spec()["chart"].is_null() { self.spec() } else { &mut self.values()["objects"][0] }
    }

    fn values(&mut self) -> &mut Value {
        &mut self.spec()["values"]
    }

    /// Adds an `object` resource in the namespace.
    fn add(&mut self, address: &str, mut object: Value) {
        object["metadata"]["namespace"] = self.namespace.name().into();
        *self.resource(address) = json!({"object": object});
    }

    /// Makes an object in the namespace, as someone else would.
    async fn create(&self, mut object: Value) {
        object["metadata"]["namespace"] = self.namespace.name().into();
        cluster::apply(&object.to_string()).await;
    }

    /// The provider of a request, for single calls beside the engine's.
    fn provider(&self, request: &Request) -> Arc<dyn Provider> {
        (self.providers)().remove(usize::from(request.spec["chart"].is_null()))
    }

    /// How `apply` refuses the present spec, should the engine's check ever let it through.
    async fn refusal_by_apply(&mut self) -> Error {
        let request = Request { spec: self.spec().clone(), permits: Default::default(), ..self.request(MAIN) };
        self.provider(&request).apply(&request, &host()).await.err().expect("a refusal")
    }

    /// What a preview flags as destructive. Checks that the engine and the provider each refuse that.
    async fn losses(&mut self) -> Vec<String> {
        let preview = self.preview(Depth::Live).await.unwrap();
        assert_eq!(preview.destructive, [MAIN], "{preview:?}");
        let error = self.refusal_by_apply().await;
        assert!(error.permanent && error.message.contains("destructive"), "{error}");
        self.refusal().await;
        let losses = preview.inner.iter().filter(|change| change.destructive);
        losses.map(|change| format!("{:?} {}", change.action, change.name)).collect()
    }

    /// How often Helm has rendered a chart since this was last asked.
    fn renders(&self) -> usize {
        self.runner.0.lock().drain(..).filter(|command| ["install", "upgrade"].contains(&command[1].as_str())).count()
    }

    /// Empty if the object is gone or going.
    async fn uid(&self, object: &str) -> String {
        let live = self.kubectl(&format!("get {object} --ignore-not-found -o json")).await;
        let metadata = &serde_json::from_str::<Value>(&live).unwrap_or_default()["metadata"];
        metadata["uid"].as_str().filter(|_| metadata["deletionTimestamp"].is_null()).unwrap_or_default().to_owned()
    }

    async fn kubectl(&self, words: &str) -> String {
        cluster::kubectl(["-n", &self.namespace].into_iter().chain(words.split(' '))).await
    }

    async fn helm(&self, verb: &str, rest: &[&str]) -> String {
        cluster::helm([verb, &self.name(), "-n", &self.namespace].iter().chain(rest)).await
    }

    /// The status of each revision, as Helm tells it.
    async fn history(&self) -> Vec<String> {
        let history: Vec<Value> = serde_json::from_str(&self.helm("history", &["-o", "json"]).await).unwrap();
        history.iter().map(|revision| revision["status"].as_str().unwrap().to_owned()).collect()
    }

    async fn leftovers(&self) -> Vec<String> {
        let names = self.kubectl("get cm,secret,service,deployment,statefulset,job,pvc -o name").await;
        names.lines().filter(|name| !name.contains("kube-root-ca")).map(str::to_owned).collect()
    }
}
