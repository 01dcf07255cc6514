//! Helm's own records of a release: one Secret for each revision.

use std::{io::Read, sync::OnceLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use sutler_compositions::provider::{Error, OWNER_LABEL, Result};
use sutler_kube_provider::{
    Inventory, Ref, ResourceClient, Scope,
    fields::{annotation, label, map_at, text},
};

use crate::{hooks::Progress, packing};

/// Says which spec a revision was made from. It names the revision too, since Helm copies labels to the next one.
const STAMP_LABEL: &str = "sutler.dev/spec";
/// Says how far Sutler is with an unfinished revision, or with deleting the release.
const PROGRESS_ANNOTATION: &str = "sutler.dev/progress";
pub const RECORD_TYPE: &str = "helm.sh/release.v1";
const LARGEST_RELEASE: u64 = 64 << 20;
/// As for `helm upgrade`.
const MOST_RECORDS: usize = 10;

fn stamp(digest: &str, revision: u64) -> String {
    format!("{}-{revision}", &digest[..digest.len().min(32)])
}

pub fn record_ref(namespace: &str, release: &str, revision: u64) -> Ref {
    Ref::new("v1", "Secret", namespace, &format!("sh.helm.release.v1.{release}.v{revision}"))
}

/// One revision, as Helm prints and stores it. The rest is the values and the release's name.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Content {
    /// Large, and only passed on. `pack` writes it, before all else.
    #[serde(skip_serializing)]
    pub chart: Box<RawValue>,
    pub version: u64,
    pub info: Map<String, Value>,
    pub manifest: String,
    pub hooks: Vec<StoredHook>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct StoredHook {
    pub name: String,
    pub manifest: String,
    pub events: Vec<String>,
    pub weight: i64,
    pub delete_policies: Vec<String>,
    pub last_run: Map<String, Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Content {
    /// Those that it was rendered with, without the chart's defaults.
    pub fn values(&self) -> &Value {
        self.rest.get("config").unwrap_or(&Value::Null)
    }

    pub fn set_status(&mut self, status: &str, description: &str) {
        self.info.insert("status".into(), status.into());
        self.info.insert("description".into(), description.into());
    }

    pub fn pack(&self) -> Result<Vec<u8>> {
        let packed = || {
            let (mut start, mut rest) = (Vec::from(r#"{"chart":"#), serde_json::to_vec(self)?);
            serde_json::to_writer(&mut start, &self.chart)?;
            rest[0] = b',';
            packing::gzip(&start, &rest)
        };
        packed().map_err(Error::transient_from)
    }

    pub fn unpack(packed: &[u8]) -> Option<Self> {
        let mut json = Vec::new();
        GzDecoder::new(packed).take(LARGEST_RELEASE).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// The part of its Secret that changes with it.
    pub fn as_secret(&self, progress: Option<Progress>) -> Result<Value> {
        let labels = json!({"status": self.info.get("status"), "version": self.version.to_string()});
        let annotations = json!({PROGRESS_ANNOTATION: progress.map(|progress| json!(progress).to_string())});
        let data = json!({"release": STANDARD.encode(STANDARD.encode(self.pack()?))});
        Ok(json!({"metadata": {"labels": labels, "annotations": annotations}, "data": data}))
    }
}

pub struct Record {
    pub secret: Value,
    content: OnceLock<Option<Content>>,
}

impl Record {
    pub fn new(secret: Value) -> Self {
        Self { secret, content: OnceLock::new() }
    }

    pub fn revision(&self) -> u64 {
        label(&self.secret, "version").and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    pub fn status(&self) -> &str {
        label(&self.secret, "status").unwrap_or_default()
    }

    pub fn is_deployed(&self) -> bool {
        self.status() == "deployed"
    }

    pub fn was_deployed(&self) -> bool {
        self.is_deployed() || self.status() == "superseded"
    }

    pub fn is_unfinished(&self) -> bool {
        self.status().starts_with("pending") || self.status() == "uninstalling"
    }

    pub fn is_by_sutler(&self) -> bool {
        label(&self.secret, STAMP_LABEL).is_some_and(|stamp| stamp.ends_with(&format!("-{}", self.revision())))
    }

    /// Whether Sutler made it from the spec with this digest.
    pub fn is_from(&self, digest: &str) -> bool {
        label(&self.secret, STAMP_LABEL) == Some(&stamp(digest, self.revision()))
    }

    pub fn is_deployed_from(&self, digest: &str) -> bool {
        self.is_deployed() && self.is_from(digest)
    }

    pub fn progress(&self) -> Option<Progress> {
        serde_json::from_str(annotation(&self.secret, PROGRESS_ANNOTATION)?).ok()
    }

    /// Whether someone else's Helm is probably still at work on it.
    pub fn is_busy(&self) -> bool {
        let touched =
            ["modifiedAt", "createdAt"].iter().filter_map(|key| label(&self.secret, key)?.parse::<i64>().ok()).max();
        let is_recent = Timestamp::now().as_second() - touched.unwrap_or(0) < 30;
        is_recent && (self.status() == "uninstalling" || (self.is_unfinished() && !self.is_by_sutler()))
    }

    pub fn content(&self) -> Result<&Content> {
        let decode =
            || Content::unpack(&STANDARD.decode(STANDARD.decode(text(&self.secret, "/data/release")).ok()?).ok()?);
        let content = self.content.get_or_init(decode).as_ref();
        content.ok_or_else(|| Error::permanent(format!("Helm's record {} is damaged", Ref::of(&self.secret))))
    }

    /// Fails for now if someone else has written it since it was read.
    pub async fn update(
        &mut self,
        client: &ResourceClient<'_>,
        progress: Option<Progress>,
        edit: impl FnOnce(&mut Content),
    ) -> Result<()> {
        let mut content = self.content()?.clone();
        edit(&mut content);
        let mut patch = content.as_secret(progress)?;
        patch["metadata"]["labels"]["modifiedAt"] = Timestamp::now().as_second().to_string().into();
        patch["metadata"]["resourceVersion"] = self.secret["metadata"]["resourceVersion"].clone();
        let secret = client.api.merge(&Ref::of(&self.secret), &patch, false).await?;
        *self = Self { secret, content: Some(content).into() };
        Ok(())
    }

    /// Gives it a status in which nobody is at work on it.
    pub async fn conclude(&mut self, client: &ResourceClient<'_>, status: &str, description: &str) -> Result<()> {
        self.update(client, None, |content| content.set_status(status, description)).await
    }
}

/// Oldest first.
#[derive(Default)]
pub struct History(pub Vec<Record>);

impl History {
    pub async fn read(client: &ResourceClient<'_>, namespace: &str, release: &str) -> Result<Self> {
        let selector = format!("owner=helm,name={release}");
        let secrets = client.api.list(&record_ref(namespace, release, 0), ("labelSelector", &selector)).await?;
        let mut records: Vec<_> = secrets.into_iter().map(Record::new).collect();
        records.sort_by_key(Record::revision);
        Ok(Self(records))
    }

    pub fn latest(&self) -> Option<&Record> {
        self.0.last()
    }

    /// The record that work is under way on.
    pub fn current(&mut self) -> Result<&mut Record> {
        self.0.last_mut().ok_or_else(|| Error::transient("Helm's record of the release is gone"))
    }

    pub fn next_revision(&self) -> u64 {
        self.latest().map_or(0, Record::revision) + 1
    }

    /// The revision that Helm would upgrade from.
    pub fn base(&self) -> Option<&Record> {
        let since_uninstall = || self.0.iter().rev().take_while(|record| record.status() != "uninstalled");
        // A kill between the last two writes leaves the old revision superseded, and the new one pending.
        since_uninstall().find(|it| it.is_deployed()).or_else(|| since_uninstall().find(|it| it.was_deployed()))
    }

    /// The revisions whose objects may exist: the base, and the attempts after it.
    pub fn in_effect(&self) -> Vec<&Record> {
        let from = self.base().map_or(0, Record::revision);
        self.0.iter().filter(|record| record.revision() >= from).collect()
    }

    /// The record that shows the release to be someone else's.
    pub fn foreign(&self, client: &ResourceClient) -> Option<&Record> {
        let marked = self.0.iter().rfind(|record| label(&record.secret, OWNER_LABEL).is_some());
        marked.or(self.latest()).filter(|record| !client.owns(&record.secret, false))
    }

    /// A pending status is Helm's lock, and never expires by itself.
    pub async fn unlock(&mut self, client: &ResourceClient<'_>) -> Result<()> {
        for record in self.0.iter_mut().filter(|record| record.is_unfinished()) {
            record.conclude(client, "failed", "Interrupted").await?;
        }
        Ok(())
    }

    /// Stores the next revision, made from the spec with this digest.
    pub async fn add(
        &mut self,
        client: &ResourceClient<'_>,
        mut content: Content,
        digest: &str,
        progress: Progress,
    ) -> Result<()> {
        let (now, revision) = (Timestamp::now(), self.next_revision());
        let base = self.base().map(Record::content).transpose()?;
        let first_deployed = base.and_then(|base| base.info.get("first_deployed").cloned());
        content.info.insert("first_deployed".into(), first_deployed.unwrap_or(json!(now)));
        content.info.insert("last_deployed".into(), json!(now));
        content.rest.insert("apply_method".into(), "ssa".into());
        content.hooks.iter_mut().for_each(|hook| hook.last_run.clear());
        content.version = revision;

        let [name, namespace] = ["name", "namespace"].map(|key| content.rest.get(key).map_or("", |it| text(it, "")));
        let at = record_ref(namespace, name, revision);
        let mut secret = content.as_secret(Some(progress))?;
        let labels = json!({"name": name, "owner": "helm", "createdAt": now.as_second().to_string(),
            STAMP_LABEL: stamp(digest, revision)});
        let metadata = json!({"name": at.name, "namespace": at.namespace, "labels": labels});
        json_patch::merge(&mut secret, &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}));
        map_at(&mut secret, &[]).insert("type".into(), RECORD_TYPE.into());
        client.label(&mut secret);
        let stored = client.api.create(&secret).await;
        let named = |error: Error| error.within("Helm's record cannot be stored");
        self.0.push(Record { secret: stored.map_err(named)?, content: Some(content).into() });
        Ok(())
    }

    /// Deletes the oldest records, but never the base.
    pub async fn trim(&mut self, client: &ResourceClient<'_>) -> Result<()> {
        while self.0.len() > MOST_RECORDS {
            let is_base = self.base().is_some_and(|base| base.revision() == self.0[0].revision());
            let oldest = self.0.remove(usize::from(is_base));
            client.remove(&Ref::of(&oldest.secret), Scope::Owned, |_| true, &Inventory::default()).await?;
        }
        Ok(())
    }
}
