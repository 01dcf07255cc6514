//! A small catalog with a Helm release, and what an operator would look at beside it.

use std::fs;

use serde_json::Value;
use sutler_tests::{
    Broker, Store,
    broker::{Builder, Instance},
    cluster::{Namespace, try_kubectl},
    random_name, repo_root,
    wait::eventually,
};

pub const IMAGE: &str = "localhost/redis";

/// The catalog is inline, so a test may add files to it.
pub fn broker(store: Store) -> Builder {
    let folder = repo_root().join("tests/e2e/cluster/workbench/catalog");
    let files = ["notes.yaml", "chart/Chart.yaml", "chart/templates/notes.yaml"];
    let read = |path| fs::read_to_string(folder.join(path)).unwrap();
    files.into_iter().fold(Broker::on(store).with_cluster(), |broker, path| broker.file(path, &read(path)))
}

/// An instance whose namespace is named after its slug, and is removed when the test ends.
pub struct Ordered<'a> {
    pub broker: &'a Broker,
    pub instance: Instance,
    pub namespace: Namespace,
    operation: sutler_tests::broker::Reply,
}

impl<'a> Ordered<'a> {
    pub async fn start(broker: &'a Broker, parameters: Value) -> Self {
        let instance = broker.osb().instance(&random_name("notes"), "notes", "plain");
        let operation = instance.start_provision(parameters).await;
        assert!(matches!(operation.status, 201 | 202), "{}", operation.text);
        let namespace = Namespace { name: slug(broker, &instance.id).await };
        Self { broker, instance, namespace, operation }
    }

    pub async fn ready(broker: &'a Broker, parameters: Value) -> Self {
        let ordered = Self::start(broker, parameters).await;
        ordered.outcome().await.succeeded();
        ordered
    }

    pub async fn outcome(&self) -> sutler_tests::broker::Outcome {
        self.instance.follow(self.operation.clone()).await
    }

    /// The arguments are split at spaces.
    pub async fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        try_kubectl(["-n", self.namespace.name()].into_iter().chain(arguments.split(' '))).await
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).await.unwrap()
    }

    /// Waits until a field of an object, such as `("configmap/notes", ".data.note")`, has a value.
    pub async fn shows(&self, object: &str, field: &str, value: &str) {
        eventually(&format!("{object} has {field} = {value}"), || async {
            let seen = self.try_kubectl(&format!("get {object} -o jsonpath={{{field}}}")).await?;
            if seen == value { Ok(()) } else { Err(seen) }
        })
        .await;
    }

    pub async fn explain(&self) -> Value {
        explain(self.broker, &self.instance.id).await
    }

    /// Waits until the root cause has these words, and gives the explanation.
    pub async fn blames(&self, words: &str) -> Value {
        eventually(&format!("the root cause has '{words}'"), || async {
            let explanation = self.explain().await;
            let cause = explanation["rootCause"].as_str().unwrap().to_owned();
            if cause.contains(words) { Ok(explanation) } else { Err(cause) }
        })
        .await
    }

    pub async fn stands(&self, standing: &str) {
        eventually(&format!("the instance is {standing}"), || async {
            let instance = self.explain().await["instance"].take();
            if instance["standing"] == standing { Ok(()) } else { Err(instance) }
        })
        .await;
    }

    pub async fn command(&self, verb: &str) {
        self.broker.cli([verb, &self.instance.id]).await.ok();
    }
}

pub async fn explain(broker: &Broker, id: &str) -> Value {
    let ran = broker.cli(["explain", id, "-o", "json"]).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.json()
}

pub async fn slug(broker: &Broker, id: &str) -> String {
    explain(broker, id).await["instance"]["slug"].as_str().unwrap().to_owned()
}

/// Returns once the broker has made so many more passes, which needs a short `--resync`.
pub async fn passes(broker: &Broker, count: u32) {
    let made = || broker.metric("sutler_reconcile_passes_total");
    let goal = made().await + f64::from(count);
    eventually(&format!("{count} more passes are made"), || async { made().await >= goal }).await;
}
