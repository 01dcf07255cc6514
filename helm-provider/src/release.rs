//! One call's view of one release.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    digest,
    host::Host,
    provider::{Health, Observation, Request, Result, State},
};
use sutler_kube_provider::{
    Inventory, Manager, Ref, ResourceClient, Scope, Snapshot,
    fields::{self, map_at},
    retarget_services,
};

use crate::{
    charts::Chart,
    manifest,
    program::Lane,
    provider::Releases,
    readable::readable,
    records::{Content, History, Record, record_ref},
    render::Input,
    secrets::SeenSecrets,
    spec::Spec,
};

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
    /// A digest of the usage labels. They are applied with no new revision.
    pub usage: String,
    pub inventory: Inventory,
    pub has_been_ready: bool,
    /// The hook objects, while the release is being deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Ref>,
    /// Part of the digest of the spec whose revision the attachment is a copy of.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub copy: String,
}

impl Memo {
    pub fn has_copy_of(&self, digest: &str) -> bool {
        self.copy == digest[..16]
    }

    pub fn note_copy(&mut self, digest: &str) {
        self.copy = digest[..16].to_owned();
    }
}

pub struct Release<'a> {
    pub provider: &'a Releases,
    pub client: ResourceClient<'a>,
    pub request: &'a Request,
    pub host: &'a dyn Host,
    pub spec: Spec,
    pub name: String,
    pub memo: Memo,
    pub is_preview: bool,
    /// The Secrets that this call has stored, rendered or looked up so far.
    pub secrets: SeenSecrets,
}

impl<'a> Release<'a> {
    pub async fn open(provider: &'a Releases, request: &'a Request, host: &'a dyn Host) -> Result<Self> {
        let (spec, mut memo) = (Spec::of(request)?, request.memo::<Memo>()?);
        let name = spec.name(request).to_owned();
        let manager = Manager::Helm { release: name.clone(), namespace: spec.namespace.clone() };
        let client = ResourceClient::open(&provider.clusters, request, host, manager, &mut memo.inventory).await?;
        Ok(Self {
            provider,
            client,
            request,
            host,
            spec,
            name,
            memo,
            is_preview: false,
            secrets: SeenSecrets::default(),
        })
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

    fn usage_digest(&self) -> String {
        digest::of_json(&json!(self.request.usage_labels))[..8].to_owned()
    }

    pub fn is_relabelled(&self) -> bool {
        self.memo.usage != self.usage_digest()
    }

    /// The record of the deployed revision, and that of a next one, which only someone else would write.
    pub fn watched_records(&self) -> [Ref; 2] {
        [0, 1].map(|next| record_ref(&self.spec.namespace, &self.name, self.memo.revision + next))
    }

    /// Subscribes to the records, and tells whether the cache shows them as they were left.
    pub async fn records_are_untouched(&self, chart: &str) -> Result<bool> {
        Ok(self.cached_record().await?.is_some_and(|record| record.is_deployed_from(&self.digest(chart))))
    }

    /// Whether the cache shows that the revision which Sutler deployed last is in force, and is from another spec.
    pub async fn is_merely_outdated(&self, chart: &str) -> Result<bool> {
        let record = self.cached_record().await?;
        Ok(record.is_some_and(|it| it.is_deployed() && it.is_by_sutler() && !it.is_from(&self.digest(chart))))
    }

    /// The record of the revision that was deployed last, unless there is a next one.
    async fn cached_record(&self) -> Result<Option<Record>> {
        let [deployed, next] = self.watched_records();
        let deployed = self.client.cached(&deployed, Scope::Owned).await?;
        let next = self.client.cached(&next, Scope::Owned).await?;
        Ok(deployed.filter(|_| next.is_none()).map(|live| Record::new(live.body)))
    }

    pub fn is_new(&self) -> bool {
        self.request.is_new && self.spec.name.is_none()
    }

    /// Reads the records, and fails if they are someone else's.
    pub async fn history(&self) -> Result<History> {
        if self.is_new() {
            return Ok(History::default());
        }
        let history = History::read(&self.client, &self.spec.namespace, &self.name).await?;
        match history.foreign(&self.client).filter(|_| !self.request.permits.adopt) {
            Some(record) => {
                Err(self.client.foreign(&Ref::new("", "Release", &self.spec.namespace, &self.name), &record.secret))
            }
            None => Ok(history),
        }
    }

    /// Notes that this revision, whose objects the inventory tracks, is the deployed one.
    pub fn note_deployed(&mut self, chart: &str, revision: u64) {
        if revision != self.memo.revision {
            self.client.unsubscribe(&self.watched_records());
        }
        (self.memo.tracking, self.memo.labels) = (self.tracking(chart), self.labels_digest());
        (self.memo.revision, self.memo.chart, self.memo.usage) = (revision, chart.to_owned(), self.usage_digest());
    }

    /// The objects that stay in the cluster as part of the release, as the cluster gets them.
    pub async fn objects(&self, content: &Content) -> Result<Vec<Value>> {
        let mut objects = manifest::parse(&content.manifest)?;
        retarget_services(&mut objects);
        for object in &mut objects {
            fields::normalize(object)?;
            self.client.api.place(object, &self.spec.namespace).await?;
            self.client.label(object);
            map_at(object, &["metadata", "labels"]).insert("app.kubernetes.io/managed-by".into(), "Helm".into());
            for (key, value) in self.client.manager.annotations() {
                map_at(object, &["metadata", "annotations"]).insert(key.into(), value.into());
            }
        }
        objects.iter().for_each(|object| self.secrets.note(object));
        // Of two with one name, Helm applies the later one last.
        objects.reverse();
        Ok(named_once(objects).into_iter().rev().collect())
    }

    pub async fn objects_and_hooks(&self, content: &Content) -> Result<Vec<Value>> {
        let hooks = self.hooks(content).await?.into_iter().map(|hook| hook.object);
        Ok(self.objects(content).await?.into_iter().chain(hooks).collect())
    }

    /// The objects of these records, once for each record that has them.
    pub async fn objects_in(&self, records: Vec<&Record>) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for record in records {
            objects.extend(self.objects(record.content()?).await?);
        }
        Ok(objects)
    }

    /// The objects and hooks that may exist, each once. An earlier revision's form wins.
    pub async fn all_in_effect(&self, history: &History) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for record in history.in_effect() {
            all.extend(self.objects_and_hooks(record.content()?).await?);
        }
        Ok(named_once(all))
    }

    pub fn lane(&self) -> Lane {
        match self.request {
            Request { urgent: true, .. } => Lane::Urgent,
            Request { operating: false, .. } if self.is_preview => Lane::Background,
            _ => Lane::Ordinary,
        }
    }

    pub fn values(&self) -> Value {
        self.spec.values.clone().unwrap_or_default().into()
    }

    pub fn makes_up_values(&self, chart: &Chart) -> bool {
        Input { chart, host: self.host, values: &self.values() }.traits().makes_up_values
    }

    /// Adds what the records list to the inventory and the hooks, which then name all that the release may have.
    pub async fn track_recorded(&mut self, history: &History) -> Result<()> {
        if !history.0.is_empty() {
            let objects = named_once(self.objects_in(history.in_effect()).await?);
            self.memo.inventory.track(&self.client, &objects);
            self.memo.hooks =
                self.hooks_in(history.0.iter().collect()).await?.into_iter().map(|hook| hook.at).collect();
        }
        Ok(())
    }

    pub async fn report(&self, snapshot: Snapshot, state: Option<State>) -> Observation {
        let mut observation = self.client.report(&snapshot).await;
        observation.state = state.unwrap_or(observation.state);
        observation.readable = readable(&self.name, snapshot.into_objects());
        observation.readable["name"] = self.name.as_str().into();
        observation.readable["namespace"] = self.spec.namespace.as_str().into();
        let is_ready =
            observation.state == State::Current && observation.health == Health::Ready && self.memo.revision > 0;
        observation.memo = json!(self.memo);
        observation.memo["has_been_ready"] = (self.memo.has_been_ready || is_ready).into();
        observation
    }
}

/// The first of each name.
pub fn named_once(mut objects: Vec<Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    objects.retain(|object| !Ref::of(object).name.is_empty() && seen.insert(Ref::of(object)));
    objects
}
