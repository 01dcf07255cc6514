mod objects;
mod operators;
mod outages;
mod workloads;

use std::sync::Arc;

use serde_json::Value;
use sutler_compositions::provider::{Observation, Provider, Request, Result, State};
use sutler_kube_provider::{Clusters, providers};
use sutler_tests::{
    cluster::{self, Namespace},
    provider::{self, MemoryHost},
};

/// One `object` resource in a namespace of its own.
struct Rig {
    clusters: Arc<Clusters>,
    provider: Arc<dyn Provider>,
    request: Request,
    host: MemoryHost,
    namespace: Namespace,
}

impl Rig {
    async fn new(mut spec: Value) -> Self {
        let namespace = Namespace::new().await;
        spec["metadata"]["name"] = "it".into();
        spec["metadata"]["namespace"] = namespace.name().into();
        let clusters = Clusters::new(Some(cluster::config().await), namespace.name.clone(), false);
        let provider = providers(clusters.clone()).remove(0);
        Self { clusters, provider, request: provider::request(spec), host: MemoryHost::new(), namespace }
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

    async fn destroy(&self) {
        provider::destroy(&*self.provider, &self.request, &self.host).await.unwrap();
    }

    async fn kubectl(&self, words: &str) -> String {
        cluster::kubectl(["-n", &self.namespace].into_iter().chain(words.split(' '))).await
    }
}
