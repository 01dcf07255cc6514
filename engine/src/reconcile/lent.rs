//! What a provider is lent, and the request that goes with it.

use std::path::PathBuf;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use sutler_compositions::{
    host::{Host, Waker},
    provider::{Error, Permits, Provider, Request, Result},
};

use super::journal::Journal;
use crate::{
    Engine, Subject,
    record::{Entry, Packed},
    shelf::{Pinned, pin_blob},
};

pub(crate) struct Lent<'a> {
    engine: &'a Engine,
    subject: &'a Subject,
    slug: &'a str,
    pinned: &'a Pinned,
    entry: Mutex<Entry>,
    /// Where the entry is kept, and under which serial. Absent in a preview.
    journal: Option<(&'a Journal<'a>, u32)>,
    /// Checkpoints are dropped, where a preview refuses them.
    is_forgetful: bool,
}

impl<'a> Lent<'a> {
    pub fn read_only(
        engine: &'a Engine,
        subject: &'a Subject,
        slug: &'a str,
        pinned: &'a Pinned,
        entry: Entry,
    ) -> Self {
        Self { engine, subject, slug, pinned, entry: Mutex::new(entry), journal: None, is_forgetful: false }
    }

    pub(super) fn forgetful(self) -> Self {
        Self { is_forgetful: true, ..self }
    }

    pub(super) fn entry(&self) -> Entry {
        self.entry.lock().clone()
    }

    pub(super) fn new(journal: &'a Journal<'a>, slug: &'a str, pinned: &'a Pinned, serial: u32, entry: Entry) -> Self {
        Self {
            journal: Some((journal, serial)),
            ..Self::read_only(journal.engine, &journal.subject, slug, pinned, entry)
        }
    }

    pub fn provider(&self) -> Result<&'a dyn Provider> {
        let kind = self.entry.lock().kind.clone();
        let provider = self.engine.providers.get(kind.as_str());
        provider.map(|provider| &**provider).ok_or_else(|| Error::permanent(format!("there is no kind '{kind}'")))
    }

    pub async fn request(&self, permits: Permits, operating: bool) -> Result<Request> {
        let entry = self.entry();
        Ok(Request {
            owner: self.slug.to_owned(),
            cluster: self.engine.cluster(&entry.cluster).await?,
            name: entry.name,
            spec: entry.spec,
            later: Vec::new(),
            memo: entry.memo.unpack().map_err(|_| Error::permanent("what is stored of it cannot be read"))?,
            policy: entry.policy,
            labels: self.pinned.revision.blueprint.labels.clone(),
            permits,
            urgent: operating && matches!(self.subject, Subject::Binding(_)),
            operating,
        })
    }

    /// Edits the entry, and puts it in the journal for the next write.
    pub(super) fn keep(&self, edit: impl FnOnce(&mut Entry)) {
        let mut entry = self.entry.lock();
        edit(&mut entry);
        if let Some((journal, serial)) = self.journal {
            journal.status(|status| status.resources.insert(serial, entry.clone()));
        }
    }

    pub(super) fn attachment_name(&self) -> Option<String> {
        self.entry.lock().attachment.clone()
    }

    fn journal(&self) -> Result<&'a Journal<'a>> {
        self.journal.map(|(journal, _)| journal).ok_or_else(|| Error::permanent("a preview writes nothing"))
    }

    async fn blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.engine.store.get_blob(name).await.map_err(Error::transient)
    }
}

#[async_trait]
impl Host for Lent<'_> {
    async fn checkpoint(&self, memo: Value) -> Result<()> {
        if self.is_forgetful {
            return Ok(());
        }
        let journal = self.journal()?;
        self.keep(|entry| entry.memo = Packed::of(&memo));
        Ok(journal.save().await.map(drop)?)
    }

    async fn attach(&self, bytes: Vec<u8>, memo: Value) -> Result<()> {
        let journal = self.journal()?;
        let name = format!("attachment-{}-{:016x}", self.slug, rand::random::<u64>());
        self.engine.store.put_blob(&name, &bytes).await.map_err(Error::transient)?;
        let replaced = self.attachment_name();
        self.keep(|entry| (entry.attachment, entry.memo) = (Some(name), Packed::of(&memo)));
        journal.save().await?;
        if let Some(replaced) = replaced {
            // One that stays behind is collected later.
            let _ = self.engine.store.delete_blob(&replaced).await;
        }
        Ok(())
    }

    async fn attachment(&self) -> Result<Option<Vec<u8>>> {
        let Some(name) = self.attachment_name() else { return Ok(None) };
        self.blob(&name).await?.map(Some).ok_or_else(|| Error::transient("its stored state is missing from the store"))
    }

    async fn pinned(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.blob(&pin_blob(&self.pinned.digest, key)).await
    }

    async fn pin(&self, key: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let name = pin_blob(&self.pinned.digest, key);
        if self.journal.is_some() && self.engine.store.put_blob(&name, &bytes).await.map_err(Error::transient)? {
            return Ok(bytes);
        }
        Ok(self.blob(&name).await?.unwrap_or(bytes))
    }

    fn revision(&self) -> &str {
        &self.pinned.digest
    }

    fn folder_digest(&self, path: &str) -> Option<String> {
        self.pinned.revision.folders.get(path).cloned()
    }

    async fn folder(&self, path: &str) -> Result<PathBuf> {
        let digest =
            self.folder_digest(path).ok_or_else(|| Error::permanent(format!("the catalog has no folder {path}")))?;
        Ok(self.engine.shelf.unpack(self.pinned, &digest).await?)
    }

    fn waker(&self) -> Waker {
        self.engine.waker(self.subject.clone())
    }
}
