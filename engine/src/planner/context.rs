//! What a provider is given for one resource: its request, and the engine's side of `Host`.

use std::{collections::BTreeMap, path::PathBuf};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use sutler_compositions::{
    digest,
    host::{Host, Waker},
    provider::{Error, Observation, Permits, Provider, Request, Result, USAGE_LABELS},
};

use super::Planner;
use crate::records::{Entry, Owner, Packed, Subject};
use crate::repository::{LoadedRevision, pin_blob};

/// Where the reconciler keeps the entries of a pass.
#[async_trait]
pub(crate) trait EntryWriter: Sync {
    /// Holds the entry for the next write.
    fn put(&self, serial: u32, entry: Entry);
    async fn save(&self) -> crate::support::Result<()>;
}

/// What becomes of a provider's checkpoints.
#[derive(Clone, Copy)]
pub(crate) enum Checkpoints<'a> {
    /// In a preview.
    Refused,
    /// For a resource that has no entry any more.
    Dropped,
    /// Under this serial number.
    Stored(&'a dyn EntryWriter, u32),
}

pub(crate) struct ProviderContext<'a> {
    pub planner: &'a Planner,
    subject: &'a Subject,
    slug: &'a str,
    loaded: &'a LoadedRevision,
    entry: Mutex<Entry>,
    checkpoints: Checkpoints<'a>,
    /// Of a record that is not stored here.
    owner: Option<&'a Owner>,
}

impl Planner {
    pub fn context<'a>(
        &'a self,
        subject: &'a Subject,
        slug: &'a str,
        loaded: &'a LoadedRevision,
        entry: Entry,
        checkpoints: Checkpoints<'a>,
    ) -> ProviderContext<'a> {
        ProviderContext { planner: self, subject, slug, loaded, entry: Mutex::new(entry), checkpoints, owner: None }
    }
}

impl<'a> ProviderContext<'a> {
    /// Of another resource of the same record. A failure with a login that is out of date is not final.
    pub(super) async fn uids_of(&self, entry: &Entry) -> Result<Vec<String>> {
        let entry = self.planner.with_current_logins(entry, self.subject).await;
        let sibling = Self { entry: Mutex::new(entry.clone()), checkpoints: Checkpoints::Refused, ..*self };
        match sibling.uids().await {
            Err(error) if error.permanent && self.planner.may_have_stale_login(&entry, self.subject).await => {
                Err(Error::transient_from(error))
            }
            uids => uids,
        }
    }

    /// For a look at the same resource's files in another revision.
    pub(super) fn under(&self, loaded: &'a LoadedRevision) -> Self {
        Self { entry: Mutex::new(self.entry()), loaded, checkpoints: Checkpoints::Refused, ..*self }
    }

    pub fn owned_by(self, owner: &'a Owner) -> Self {
        Self { owner: Some(owner), ..self }
    }

    pub fn entry(&self) -> Entry {
        self.entry.lock().clone()
    }

    pub fn provider(&self) -> Result<&'a dyn Provider> {
        let kind = self.entry.lock().kind.clone();
        let provider = self.planner.providers.get(kind.as_str());
        provider.map(|provider| &**provider).ok_or_else(|| Error::permanent(format!("there is no kind '{kind}'")))
    }

    /// Stops watching it. Nothing outside changes, so a cluster that is no longer known is no obstacle.
    pub async fn release(&self) {
        if let (Ok(provider), Ok(request)) = (self.provider(), self.request(Permits::default(), false).await) {
            provider.forget(&request).await;
        }
    }

    /// Observes, and leaves no watch behind.
    pub async fn glance(&self, mut request: Request) -> Result<Observation> {
        let seen = self.provider()?.observe(&request, self).await;
        if let Ok(seen) = &seen {
            request.memo = seen.memo.clone();
        }
        self.provider()?.forget(&request).await;
        seen
    }

    pub async fn request(&self, permits: Permits, operating: bool) -> Result<Request> {
        let entry = self.entry();
        Ok(Request {
            owner: self.slug.to_owned(),
            cluster: self.planner.cluster(&entry.cluster).await?,
            secrets: entry.secrets,
            name: entry.name,
            spec: entry.spec,
            later: Vec::new(),
            memo: entry.memo.unpack().map_err(|_| Error::permanent("what is stored of it cannot be read"))?,
            policy: entry.policy,
            labels: self.loaded.revision.blueprint.labels.clone(),
            usage_labels: self.usage_labels(),
            permits,
            urgent: operating && matches!(self.subject, Subject::Binding(_)),
            operating,
            is_new: false,
        })
    }

    /// Of the record as it is now, and of the plan that is being applied.
    fn usage_labels(&self) -> BTreeMap<String, String> {
        let (revision, instance) = (&self.loaded.revision, self.subject.instance());
        let owner = self.planner.repository.instances.cached(&instance.key()).map(|it| it.common.owner.clone());
        let Owner { organization, space, .. } = self.owner.cloned().or(owner).unwrap_or_default();
        let values = [&revision.service, &revision.plan, &instance.platform, &organization, &space];
        let labels = USAGE_LABELS.into_iter().zip(values).filter(|(_, value)| !value.is_empty());
        labels.map(|(key, value)| (key.to_owned(), label_value(value))).collect()
    }

    /// Edits the entry, and holds it for the next write.
    pub fn keep(&self, edit: impl FnOnce(&mut Entry)) {
        let mut entry = self.entry.lock();
        edit(&mut entry);
        if let Checkpoints::Stored(writer, serial) = self.checkpoints {
            writer.put(serial, entry.clone());
        }
    }

    /// Edits the entry without storing it yet.
    pub fn note(&self, edit: impl FnOnce(&mut Entry)) {
        edit(&mut self.entry.lock());
    }

    pub fn attachment_name(&self) -> Option<String> {
        self.entry.lock().attachment.clone()
    }

    fn writer(&self) -> Result<&'a dyn EntryWriter> {
        match self.checkpoints {
            Checkpoints::Stored(writer, _) => Ok(writer),
            _ => Err(Error::permanent("a preview writes nothing")),
        }
    }

    async fn blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.planner.repository.storage.get_blob(name).await.map_err(Error::transient_from)
    }
}

#[async_trait]
impl Host for ProviderContext<'_> {
    async fn checkpoint(&self, memo: Value) -> Result<()> {
        if matches!(self.checkpoints, Checkpoints::Dropped) {
            return Ok(());
        }
        let writer = self.writer()?;
        self.keep(|entry| entry.memo = Packed::of(&memo));
        Ok(writer.save().await?)
    }

    async fn attach(&self, bytes: Vec<u8>, memo: Value) -> Result<()> {
        let writer = self.writer()?;
        let name = format!("attachment-{}-{:016x}", self.slug, self.planner.repository.random.value::<u64>());
        self.planner.repository.storage.put_blob(&name, &bytes).await.map_err(Error::transient_from)?;
        let replaced = self.attachment_name();
        self.keep(|entry| (entry.attachment, entry.memo) = (Some(name), Packed::of(&memo)));
        writer.save().await?;
        if let Some(replaced) = replaced {
            // One that stays behind is collected later.
            let _ = self.planner.repository.storage.delete_blob(&replaced).await;
        }
        Ok(())
    }

    async fn attachment(&self) -> Result<Option<Vec<u8>>> {
        let Some(name) = self.attachment_name() else { return Ok(None) };
        self.blob(&name).await?.map(Some).ok_or_else(|| Error::transient("its stored state is missing from the store"))
    }

    async fn pinned(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.blob(&pin_blob(&self.loaded.digest, key)).await
    }

    async fn pin(&self, key: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let name = pin_blob(&self.loaded.digest, key);
        if self.writer().is_ok()
            && self.planner.repository.storage.put_blob(&name, &bytes).await.map_err(Error::transient_from)?
        {
            return Ok(bytes);
        }
        Ok(self.blob(&name).await?.unwrap_or(bytes))
    }

    fn revision(&self) -> &str {
        &self.loaded.digest
    }

    fn folder_digest(&self, path: &str) -> Option<String> {
        self.loaded.revision.folders.get(path).cloned()
    }

    async fn folder(&self, path: &str) -> Result<PathBuf> {
        let digest =
            self.folder_digest(path).ok_or_else(|| Error::permanent(format!("the catalog has no folder {path}")))?;
        Ok(self.planner.repository.revisions.unpack(self.loaded, &digest).await?)
    }

    fn waker(&self) -> Waker {
        (self.planner.wakers)(self.subject.clone(), self.slug.to_owned())
    }
}

/// Text that no label could hold is cut down, and a digest keeps it apart from other text.
fn label_value(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    let kept: String = text.chars().filter(|letter| is_plain(*letter) || "-_.".contains(*letter)).take(63).collect();
    let kept = kept.trim_matches(|letter| !is_plain(letter));
    if kept == text {
        return text.to_owned();
    }
    let digest = digest::of_bytes(text.as_bytes());
    format!("{}-{}", &kept[..kept.len().min(50)], &digest[..12]).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::label_value;

    #[test]
    fn any_text_becomes_a_label_of_its_own() {
        assert_eq!(label_value("team-a.1"), "team-a.1");
        let (long, longer) = ("a".repeat(64), "a".repeat(65));
        let labels = ["team a", "team/a", "-teama", "团队", &long, &longer].map(label_value);
        assert_eq!(std::collections::HashSet::from(labels.clone()).len(), labels.len());
        for label in labels {
            assert!(label.len() <= 63 && label.is_ascii() && !label.starts_with('-') && !label.contains([' ', '/']));
        }
    }
}
