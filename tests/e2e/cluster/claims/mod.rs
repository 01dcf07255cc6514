//! Claims, as a tenant with kubectl sees them.

mod changes;
mod ownership;
mod recovery;
mod redis;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    cluster::{self, Namespace, kubectl},
    random_name,
    wait::eventually,
};

fn catalog(group: &str, home: &str) -> String {
    include_str!("catalog.yaml").replace("GROUP", group).replace("HOME", home)
}

/// A broker with an API group of its own, and two tenants.
struct Fixture {
    broker: Broker,
    group: String,
    home: Namespace,
    other: Namespace,
    client: kube::Client,
}

impl Fixture {
    async fn start(store: Store) -> Self {
        let (group, home, other) =
            (format!("{}.test", random_name("g")), Namespace::new().await, Namespace::new().await);
        let broker = Broker::on(store).with_cluster().file("catalog.yaml", &catalog(&group, &home));
        let broker = broker.env("SUTLER_CLAIM_NAMESPACES", format!("{home},{other}"));
        let broker = broker.env("SUTLER_PUBLIC_URL", "https://sutler.test").start().await;
        let fixture = Self { broker, group, home, other, client: cluster::client().await };
        for kind in ["Note", "Page"] {
            eventually("the CRD is served", || async {
                fixture.api(&fixture.home, kind).list(&Default::default()).await
            })
            .await;
        }
        fixture
    }

    fn api(&self, namespace: &str, kind: &str) -> Api<DynamicObject> {
        let group = if ["Note", "Page"].contains(&kind) { &self.group } else { "" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Api::namespaced_with(self.client.clone(), namespace, &resource)
    }

    async fn try_apply(&self, namespace: &str, kind: &str, name: &str, spec: Value) -> kube::Result<DynamicObject> {
        let claim =
            json!({"apiVersion": format!("{}/v1", self.group), "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.api(namespace, kind).patch(name, &PatchParams::apply("tenant"), &Patch::Apply(claim)).await
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) {
        eventually("the claim is accepted", || self.try_apply(&self.home, kind, name, spec.clone())).await;
    }

    async fn merge(&self, kind: &str, name: &str, patch: Value) {
        self.api(&self.home, kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    async fn delete(&self, kind: &str, name: &str) {
        self.api(&self.home, kind).delete(name, &Default::default()).await.unwrap();
    }

    async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(&self.home, kind).get_opt(name).await.unwrap())
    }

    /// Waits until the condition has this reason for the claim's present generation. Gives the claim and the message.
    async fn reaches(&self, kind: &str, name: &str, condition: &str, reason: &str) -> (Value, String) {
        self.reaches_in(&self.home, kind, name, condition, reason).await
    }

    async fn reaches_in(
        &self,
        namespace: &str,
        kind: &str,
        name: &str,
        condition: &str,
        reason: &str,
    ) -> (Value, String) {
        eventually(&format!("{condition} of {name} is {reason}"), || async {
            let claim = json!(self.api(namespace, kind).get(name).await.unwrap());
            let found = claim["status"]["conditions"].as_array().into_iter().flatten().find(|it| {
                it["type"] == condition
                    && it["reason"] == reason
                    && it["observedGeneration"] == claim["metadata"]["generation"]
            });
            let message = found.map(|it| it["message"].as_str().unwrap().to_owned());
            message.map(|message| (claim.clone(), message)).ok_or(claim["status"].to_string())
        })
        .await
    }

    async fn ready(&self, kind: &str, name: &str) -> Value {
        self.reaches(kind, name, "Synced", "Synced").await;
        self.reaches(kind, name, "Ready", "Ready").await.0
    }

    async fn secret(&self, name: &str) -> Value {
        decoded(&self.get("Secret", name).await)
    }

    /// What the Composition made of a Note.
    async fn contents(&self, claim: &str) -> Value {
        self.get("ConfigMap", self.secret(&format!("{claim}-note")).await["slug"].as_str().unwrap()).await["data"]
            .take()
    }

    async fn instances(&self, flags: &[&str]) -> Vec<Value> {
        self.broker.cli([&["list", "-o", "json"], flags].concat()).await.json().as_array().unwrap().clone()
    }

    /// How many entries of the audit trail have this action.
    async fn audited(&self, action: &str) -> usize {
        let trail = self.broker.cli(["audit", "-o", "json"]).await.json();
        trail.as_array().unwrap().iter().filter(|entry| entry["action"] == action).count()
    }

    async fn finish(mut self) {
        self.broker.kill();
        let names = ["notes", "pages"].map(|plural| format!("{plural}.{}", self.group));
        kubectl(["delete", "crd", "--wait=false", "--ignore-not-found", &names[0], &names[1]]).await;
    }
}

fn secret(fixture: &Fixture, name: &str, value: &str) -> String {
    let metadata = json!({"name": name, "namespace": fixture.home.name()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value}}).to_string()
}

fn decoded(secret: &Value) -> Value {
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
    secret["data"].as_object().into_iter().flatten().map(|(key, value)| (key, decode(value))).collect()
}
