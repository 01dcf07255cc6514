//! Helm's own records of a release: one Secret for each revision.

use std::io::{Read, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};
use sutler_compositions::provider::{Error, OWNER_LABEL, Result};
use sutler_kube_provider::{
    Ref, ResourceClient,
    fields::{items, label, text},
};

use crate::manifest;

/// Says which spec a revision was made from. It names the revision too, since Helm copies labels to the next one.
pub const STAMP_LABEL: &str = "sutler.dev/spec";
const LARGEST_RELEASE: u64 = 64 << 20;

pub fn stamp(digest: &str, revision: u64) -> String {
    format!("{}-{revision}", &digest[..digest.len().min(32)])
}

pub fn record_ref(namespace: &str, release: &str, revision: u64) -> Ref {
    Ref::new("v1", "Secret", namespace, &format!("sh.helm.release.v1.{release}.v{revision}"))
}

pub struct Record(pub Value);

impl Record {
    pub fn revision(&self) -> u64 {
        label(&self.0, "version").and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    pub fn status(&self) -> &str {
        label(&self.0, "status").unwrap_or_default()
    }

    pub fn is_deployed(&self) -> bool {
        self.status() == "deployed"
    }

    pub fn is_unfinished(&self) -> bool {
        self.status().starts_with("pending") || self.status() == "uninstalling"
    }

    pub fn is_by_sutler(&self) -> bool {
        label(&self.0, STAMP_LABEL).is_some_and(|stamp| stamp.ends_with(&format!("-{}", self.revision())))
    }

    pub fn is_deployed_from(&self, digest: &str) -> bool {
        self.is_deployed() && label(&self.0, STAMP_LABEL) == Some(&stamp(digest, self.revision()))
    }

    /// Whether someone else's Helm is probably still at work on it.
    pub fn is_busy(&self) -> bool {
        let touched =
            ["modifiedAt", "createdAt"].iter().filter_map(|key| label(&self.0, key)?.parse::<u64>().ok()).max();
        let age = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(touched.unwrap_or(0));
        match self.status() {
            "uninstalling" => age < 30,
            _ => self.is_unfinished() && !self.is_by_sutler() && age < 30,
        }
    }

    pub fn release(&self) -> Result<Value> {
        let decode = || {
            let packed = STANDARD.decode(STANDARD.decode(text(&self.0, "/data/release")).ok()?).ok()?;
            let mut json = Vec::new();
            GzDecoder::new(packed.as_slice()).take(LARGEST_RELEASE).read_to_end(&mut json).ok()?;
            serde_json::from_slice(&json).ok()
        };
        decode().ok_or_else(|| Error::permanent(format!("Helm's record {} is damaged", Ref::of(&self.0))))
    }

    pub fn manifest(&self) -> Result<Vec<Value>> {
        manifest::parse(text(&self.release()?, "/manifest"))
    }

    pub fn hooks(&self) -> Result<Vec<Value>> {
        let release = self.release()?;
        let hooks = items(&release, "/hooks").iter().map(|hook| manifest::parse(text(hook, "/manifest")));
        Ok(hooks.collect::<Result<Vec<_>>>()?.concat())
    }

    /// A pending status is Helm's lock, and never expires by itself.
    async fn mark_failed(&mut self, client: &ResourceClient<'_>) -> Result<()> {
        let mut release = self.release()?;
        let info = sutler_kube_provider::fields::map_at(&mut release, &["info"]);
        info.insert("status".into(), "failed".into());
        info.insert("description".into(), "Interrupted".into());
        self.store(client, &release, "failed").await?;
        self.0["metadata"]["labels"]["status"] = "failed".into();
        Ok(())
    }

    pub async fn set_manifest(&self, client: &ResourceClient<'_>, objects: &[Value]) -> Result<()> {
        let mut release = self.release()?;
        release["manifest"] = manifest::write(objects).into();
        self.store(client, &release, self.status()).await
    }

    async fn store(&self, client: &ResourceClient<'_>, release: &Value, status: &str) -> Result<()> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        let packed = packer.write_all(release.to_string().as_bytes()).and_then(|()| packer.finish());
        let data = STANDARD.encode(STANDARD.encode(packed.map_err(Error::transient)?));
        let metadata = json!({"resourceVersion": self.0["metadata"]["resourceVersion"], "labels": {"status": status}});
        client.api.merge(&Ref::of(&self.0), &json!({"metadata": metadata, "data": {"release": data}}), false).await
    }
}

/// Oldest first.
pub struct History(pub Vec<Record>);

impl History {
    pub async fn read(client: &ResourceClient<'_>, namespace: &str, release: &str) -> Result<Self> {
        let selector = format!("owner=helm,name={release}");
        let secrets = client.api.list(&record_ref(namespace, release, 0), ("labelSelector", &selector)).await?;
        let mut records: Vec<_> = secrets.into_iter().map(Record).collect();
        records.sort_by_key(Record::revision);
        Ok(Self(records))
    }

    pub fn latest(&self) -> Option<&Record> {
        self.0.last()
    }

    /// The revision that Helm would upgrade from.
    pub fn base(&self) -> Option<&Record> {
        let since_uninstall = || self.0.iter().rev().take_while(|record| record.status() != "uninstalled");
        // A kill between Helm's last two writes leaves the old revision superseded, and the new one pending.
        since_uninstall()
            .find(|it| it.is_deployed())
            .or_else(|| since_uninstall().find(|it| it.status() == "superseded"))
    }

    /// The revisions whose objects may exist: the base, and the failed attempts after it.
    pub fn in_effect(&self) -> impl Iterator<Item = &Record> {
        let from = self.base().map_or(0, Record::revision);
        self.0.iter().filter(move |record| record.revision() >= from)
    }

    /// The record that shows the release to be someone else's.
    pub fn foreign(&self, client: &ResourceClient) -> Option<&Record> {
        let marked = self.0.iter().rfind(|record| label(&record.0, OWNER_LABEL).is_some());
        marked.or(self.latest()).filter(|record| !client.owns(&record.0, false))
    }

    pub async fn unlock(&mut self, client: &ResourceClient<'_>) -> Result<()> {
        for record in self.0.iter_mut().filter(|record| record.is_unfinished()) {
            record.mark_failed(client).await?;
        }
        Ok(())
    }
}
