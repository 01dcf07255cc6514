mod data;
mod lifecycle;
mod previews;
mod remote;
mod scale;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sutler_compositions::{
    host::{Output, Program, Runner},
    provider::{Depth, InnerChange, Observation, Provider, Request, Result, State},
};
use sutler_kube_provider::{Clusters, Connection};
use sutler_tests::{
    cluster::{self, Namespace},
    provider::{self, DirectRunner, MemoryHost},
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

/// One release of the sample chart in a namespace of its own.
struct Rig {
    provider: Arc<dyn Provider>,
    api: Arc<Connection>,
    runner: Arc<Recorder>,
    request: Request,
    host: MemoryHost,
    namespace: Namespace,
    cache: TempDir,
}

async fn start(runner: &Arc<Recorder>, cache: &TempDir) -> (Arc<dyn Provider>, Arc<Connection>) {
    let clusters = Clusters::new(Some(cluster::config().await), "default".into(), false);
    let api = clusters.connect(&Default::default()).await.unwrap();
    (sutler_helm_provider::providers(clusters, runner.clone(), cache.path().into()).remove(0), api)
}

impl Rig {
    async fn new(values: Value) -> Self {
        let (namespace, runner, cache) = (Namespace::new().await, Arc::default(), TempDir::new().unwrap());
        let request = provider::request(json!({"chart": "./chart", "namespace": namespace.name(), "values": values}));
        let host = MemoryHost::new().with_folder("./chart", CHART);
        let (provider, api) = start(&runner, &cache).await;
        Self { provider, api, runner, request, host, namespace, cache }
    }

    async fn restart(&mut self) {
        self.cache = TempDir::new().unwrap();
        (self.provider, self.api) = start(&self.runner, &self.cache).await;
    }

    fn values(&mut self) -> &mut Value {
        &mut self.request.spec["values"]
    }

    /// The Helm commands since this was last asked.
    fn runs(&self) -> Vec<String> {
        self.runner.0.lock().drain(..).map(|command| command[1].clone()).collect()
    }

    async fn converge(&self) -> Result<Observation> {
        provider::converge(&*self.provider, &self.request, &self.host).await
    }

    async fn refusal(&self) -> String {
        self.converge().await.err().expect("a refusal").message
    }

    async fn observe(&self) -> Observation {
        provider::observe(&*self.provider, &self.request, &self.host).await.unwrap()
    }

    /// Follows wake-ups until the state is no longer current.
    async fn next_state(&self) -> State {
        loop {
            self.host.woken().await;
            match self.observe().await.state {
                State::Current => {}
                state => return state,
            }
        }
    }

    async fn preview(&self, before: &Value, depth: Depth) -> Result<Vec<InnerChange>> {
        self.provider.preview(&self.host.current(&self.request), Some(before), depth, &self.host).await
    }

    async fn destroy(&self) {
        provider::destroy(&*self.provider, &self.request, &self.host).await.unwrap();
    }

    async fn kubectl(&self, words: &str) -> String {
        cluster::kubectl(["-n", &self.namespace].into_iter().chain(words.split(' '))).await
    }

    async fn helm(&self, verb: &str, rest: &[&str]) -> String {
        cluster::helm([verb, &self.request.name, "-n", &self.namespace].iter().chain(rest)).await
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
