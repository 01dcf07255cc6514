//! One call's view of one release.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_compositions::{
    digest,
    host::Host,
    provider::{Health, Observation, Request, Result, State},
};
use sutler_kube_provider::{
    Inventory, Manager, Ref, ResourceClient, Scope, Snapshot,
    fields::{self, map_at},
};

use crate::{
    charts::Chart,
    manifest,
    program::{Command, Lane},
    provider::Releases,
    records::{History, Record, record_ref},
    spec::Spec,
};

/// By this Helm knows which template an object came from. It never reaches the cluster.
pub const SOURCE_ANNOTATION: &str = "postrenderer.helm.sh/postrender-filename";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Memo {
    /// See `Release::tracking`. Empty while a change is under way.
    pub tracking: String,
    /// The revision that was last deployed.
    pub revision: u64,
    pub chart: String,
    /// A digest of the Environment's labels.
    pub labels: String,
    pub inventory: Inventory,
    pub has_been_ready: bool,
    /// Hook objects, noted before Helm's records are deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Ref>,
}

pub struct Release<'a> {
    pub provider: &'a Releases,
    pub client: ResourceClient<'a>,
    pub request: &'a Request,
    pub host: &'a dyn Host,
    pub spec: Spec,
    pub name: String,
    pub memo: Memo,
}

pub enum Mode {
    Install,
    Upgrade,
    /// Renders with `lookup`.
    ServerDryRun,
    /// Renders with no cluster at all.
    Offline,
}

impl<'a> Release<'a> {
    pub async fn open(provider: &'a Releases, request: &'a Request, host: &'a dyn Host) -> Result<Self> {
        let (spec, mut memo) = (Spec::of(request)?, request.memo::<Memo>()?);
        let name = spec.name(request).to_owned();
        let manager = Manager::Helm { release: name.clone(), namespace: spec.namespace.clone() };
        let client = ResourceClient::open(&provider.clusters, request, host, manager, &mut memo.inventory).await?;
        Ok(Self { provider, client, request, host, spec, name, memo })
    }

    /// Of all that would make Helm do something else.
    pub fn digest(&self, chart: &str) -> String {
        digest::of_json(&json!([chart, self.spec.values.clone().unwrap_or_default(), self.request.labels]))
    }

    /// Of all that the inventory was made from.
    pub fn tracking(&self, chart: &str) -> String {
        digest::of_json(&json!([self.digest(chart), self.request.policy.ignore_changes]))[..32].to_owned()
    }

    pub fn labels_digest(&self) -> String {
        digest::of_json(&json!(self.request.labels))[..8].to_owned()
    }

    /// The record of the deployed revision, and that of a next one, which only someone else would write.
    pub fn watched_records(&self) -> [Ref; 2] {
        [0, 1].map(|next| record_ref(&self.spec.namespace, &self.name, self.memo.revision + next))
    }

    /// Subscribes to the records, and tells whether the cache shows them as they were left.
    pub async fn records_are_untouched(&self, chart: &str) -> Result<bool> {
        let [deployed, next] = self.watched_records();
        let deployed = self.client.cached(&deployed, Scope::Owned).await?;
        let next = self.client.cached(&next, Scope::Owned).await?;
        Ok(next.is_none() && deployed.is_some_and(|live| Record(live.body).is_deployed_from(&self.digest(chart))))
    }

    /// Reads the records, and fails if they are someone else's.
    pub async fn history(&self) -> Result<History> {
        let history = History::read(&self.client, &self.spec.namespace, &self.name).await?;
        match history.foreign(&self.client).filter(|_| !self.request.permits.adopt) {
            Some(record) => {
                Err(self.client.foreign(&Ref::new("", "Release", &self.spec.namespace, &self.name), &record.0))
            }
            None => Ok(history),
        }
    }

    /// Notes that this revision, with these objects, is the deployed one.
    pub fn note_deployed(&mut self, chart: &str, revision: u64, objects: &[Value]) {
        if revision != self.memo.revision {
            self.client.unsubscribe(&self.watched_records());
        }
        self.memo.inventory.track(&self.client, objects);
        (self.memo.tracking, self.memo.labels) = (self.tracking(chart), self.labels_digest());
        (self.memo.revision, self.memo.chart) = (revision, chart.to_owned());
    }

    /// Makes an object of the chart into what is applied.
    pub async fn decorate(&self, object: &mut Value) -> Result<()> {
        fields::normalize(object)?;
        self.client.api.place(object, &self.spec.namespace).await?;
        self.client.label(object);
        if manifest::hook_events(object).is_none() {
            map_at(object, &["metadata", "labels"]).insert("app.kubernetes.io/managed-by".into(), "Helm".into());
            for (key, value) in self.client.manager.annotations() {
                map_at(object, &["metadata", "annotations"]).insert(key.into(), value.into());
            }
        }
        Ok(())
    }

    /// The named objects of these records, each once. An earlier record's form wins.
    pub async fn objects_of(&self, records: Vec<&Record>) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for record in records {
            for mut object in record.manifest()? {
                self.decorate(&mut object).await?;
                objects.push(object);
            }
        }
        Ok(tracked(objects))
    }

    pub async fn hooks_of(&self, history: &History) -> Result<Vec<Value>> {
        self.hooks_in(history.0.iter().collect()).await
    }

    /// The named hooks of these records, each once. A later record's form wins.
    pub async fn hooks_in(&self, records: Vec<&Record>) -> Result<Vec<Value>> {
        let mut hooks = Vec::new();
        for record in records.into_iter().rev() {
            for mut hook in record.hooks()? {
                self.client.api.place(&mut hook, &self.spec.namespace).await?;
                hooks.push(hook);
            }
        }
        Ok(named_once(hooks))
    }

    pub fn command(&self, mode: Mode, history: &History, chart: &Chart, values: &Value, flags: Vec<String>) -> Command {
        let is_upgrade = history.base().is_some();
        let can_upgrade = is_upgrade && !history.0.iter().any(Record::is_unfinished);
        let words: &[&str] = match mode {
            Mode::Install => &["install", "--server-side=true", "--replace"],
            Mode::Upgrade => &["upgrade", "--server-side=true", "--reset-values"],
            Mode::ServerDryRun if can_upgrade => &["upgrade", "--dry-run=server", "--reset-values"],
            Mode::ServerDryRun if is_upgrade => &["template", "--dry-run=server", "--is-upgrade"],
            Mode::ServerDryRun => &["template", "--dry-run=server"],
            Mode::Offline if is_upgrade => &["template", "--is-upgrade"],
            Mode::Offline => &["template"],
        };
        // Helm would list the records once more for `--replace`.
        let words = words.iter().filter(|word| **word != "--replace" || !history.0.is_empty());
        let mut args: Vec<String> = words.map(|word| (*word).to_owned()).chain(flags).collect();
        // Server-side apply finds the same faults as the client's validation, at a fraction of the cost.
        args.extend(["--disable-openapi-validation", "--values=-"].map(String::from));
        args.extend([format!("--namespace={}", self.spec.namespace), "--".into(), self.name.clone()]);
        args.push(chart.path.to_string_lossy().into_owned());
        Command {
            args,
            values: manifest::json(values),
            read_only: matches!(mode, Mode::ServerDryRun | Mode::Offline),
            cluster: (!matches!(mode, Mode::Offline)).then(|| self.client.api.clone()),
        }
    }

    pub fn lane(&self) -> Lane {
        if self.request.urgent { Lane::Urgent } else { Lane::Ordinary }
    }

    pub fn values(&self) -> Value {
        self.spec.values.clone().unwrap_or_default().into()
    }

    /// What the chart renders, hooks included, decorated. Helm goes no further.
    pub async fn dry_run(&self, mode: Mode, history: &History, chart: &Chart, values: &Value) -> Result<Vec<Value>> {
        let (mut objects, _) =
            self.provider.helm.render(self.command(mode, history, chart, values, Vec::new()), Lane::Dry).await?;
        for object in &mut objects {
            self.decorate(object).await?;
        }
        Ok(objects)
    }

    /// Adds what the records list to the inventory and the hooks, which then name all that the release may have.
    pub async fn track_recorded(&mut self, history: &History) -> Result<()> {
        if !history.0.is_empty() {
            let objects = self.objects_of(history.in_effect().collect()).await?;
            self.memo.inventory.track(&self.client, &objects);
            self.memo.hooks = self.hooks_of(history).await?.iter().map(Ref::of).collect();
        }
        Ok(())
    }

    pub async fn report(&self, snapshot: Snapshot, state: Option<State>) -> Observation {
        let mut observation = self.client.report(&snapshot).await;
        let mut objects: BTreeMap<String, Map<String, Value>> = BTreeMap::new();
        for object in snapshot.into_objects() {
            let at = Ref::of(&object);
            objects.entry(at.kind).or_default().insert(at.name, object);
        }
        observation.state = state.unwrap_or(observation.state);
        observation.readable = json!({"name": self.name, "namespace": self.spec.namespace});
        observation.readable["objects"] = objects.into_iter().collect();
        let is_ready =
            observation.state == State::Current && observation.health == Health::Ready && self.memo.revision > 0;
        observation.memo = json!(self.memo);
        observation.memo["has_been_ready"] = (self.memo.has_been_ready || is_ready).into();
        observation
    }
}

fn named_once(mut objects: Vec<Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    objects.retain(|object| !Ref::of(object).name.is_empty() && seen.insert(Ref::of(object)));
    objects
}

/// The objects that stay in the cluster as part of the release, as the cluster gets them.
pub fn tracked(mut objects: Vec<Value>) -> Vec<Value> {
    objects.retain(|object| manifest::hook_events(object).is_none());
    for object in &mut objects {
        map_at(object, &["metadata", "annotations"]).remove(SOURCE_ANNOTATION);
    }
    named_once(objects)
}
