//! Revisions and their files: stored before an instance points to them, and loaded once.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::RwLock;
use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Folder, Plan, Revision, Schema};
use sutler_compositions::{digest, walk};
use tokio::time::Instant;

use super::{
    collection::{Collection, Room, Write},
    storage::Storage,
};
use crate::support::{Cause, Error, Result, Settings};

/// A revision, ready for use.
pub(crate) struct LoadedRevision {
    pub digest: String,
    pub revision: Arc<Revision>,
    pub schema: Schema,
    pub binding_schema: Schema,
    pub uses: walk::Uses,
    /// How long an operation may take.
    pub timeout: Duration,
    /// Where its folders are, for a revision that is only previewed and so never stored.
    candidate: Option<Arc<Catalog>>,
    /// A candidate's unpacked folders, which go when it does.
    scratch: OnceLock<tempfile::TempDir>,
}

impl LoadedRevision {
    /// A binding follows its instance to revisions whose schema it may not meet, and must go on working.
    pub fn binding_params(&self, given: &Map<String, Value>) -> Map<String, Value> {
        self.binding_schema.resolve(given).unwrap_or_else(|_| given.clone())
    }
}

pub(crate) struct RevisionStore {
    pub records: Collection<Revision>,
    storage: Arc<dyn Storage>,
    settings: Settings,
    loaded: RwLock<HashMap<String, Arc<LoadedRevision>>>,
    /// When this replica last wrote each revision.
    stored: RwLock<HashMap<String, Instant>>,
    /// So that a burst reads or writes a revision once.
    loading: tokio::sync::Mutex<()>,
    storing: tokio::sync::Mutex<()>,
}

pub(crate) fn revision_key(digest: &str) -> String {
    digest.chars().take(48).collect()
}

pub(crate) fn folder_blob(digest: &str) -> String {
    format!("folder-{digest}")
}

pub(crate) fn pin_blob(revision: &str, key: &str) -> String {
    format!("pin-{}-{}", revision_key(revision), digest::of_bytes(key.as_bytes()))
}

/// The key of the revision that a blob is pinned to.
pub(crate) fn pin_owner(blob: &str) -> Option<&str> {
    Some(blob.strip_prefix("pin-")?.split_once('-')?.0)
}

impl RevisionStore {
    pub fn new(storage: Arc<dyn Storage>, settings: Settings) -> Self {
        let (loaded, stored, loading, storing) = Default::default();
        Self { records: Collection::new(storage.clone()), storage, settings, loaded, stored, loading, storing }
    }

    /// A write is trusted for well under the time that the leader waits before it collects a revision.
    fn is_stored(&self, digest: &str) -> bool {
        self.stored.read().get(digest).is_some_and(|written| written.elapsed() < self.settings.collection_grace / 4)
    }

    /// Frees the memory of a revision that was collected.
    pub fn forget(&self, key: &str) {
        self.stored.write().retain(|digest, _| !digest.starts_with(key));
        self.loaded.write().retain(|digest, _| !digest.starts_with(key));
    }

    pub fn cached(&self, digest: &str) -> Option<Arc<LoadedRevision>> {
        self.loaded.read().get(digest).cloned()
    }

    pub async fn get(&self, digest: &str) -> Result<Arc<LoadedRevision>> {
        if let Some(loaded) = self.cached(digest) {
            return Ok(loaded);
        }
        let _turn = self.loading.lock().await;
        if let Some(loaded) = self.cached(digest) {
            return Ok(loaded);
        }
        let revision = self.records.fresh(&revision_key(digest)).await?;
        self.keep(
            digest,
            revision.ok_or_else(|| Error::internal(format!("revision {digest} is missing from the store")))?,
        )
    }

    /// A plan's revision, without storing anything.
    pub fn peek(&self, catalog: &Arc<Catalog>, plan: &Plan) -> Result<Arc<LoadedRevision>> {
        match self.cached(&plan.digest).filter(|_| self.is_stored(&plan.digest)) {
            Some(loaded) => Ok(loaded),
            None => self.load(&plan.digest, plan.revision.clone(), Some(catalog.clone())),
        }
    }

    /// Stores a plan's revision, files first.
    pub async fn put(&self, catalog: &Catalog, plan: &Plan) -> Result<()> {
        if self.is_stored(&plan.digest) {
            return Ok(());
        }
        let _turn = self.storing.lock().await;
        if self.is_stored(&plan.digest) {
            return Ok(());
        }
        let started = Instant::now();
        self.put_folders(catalog, plan).await?;
        self.renew(&plan.digest, &plan.revision).await?;
        // Until the revision was there, its folders could still be collected.
        self.put_folders(catalog, plan).await?;
        self.stored.write().insert(plan.digest.clone(), started);
        Ok(())
    }

    async fn put_folders(&self, catalog: &Catalog, plan: &Plan) -> Result<()> {
        for digest in plan.revision.folders.values() {
            let folder = catalog.folder(digest).ok_or_else(|| missing_folder(digest))?;
            self.storage.put_blob(&folder_blob(digest), &folder.to_bytes()).await?;
        }
        Ok(())
    }

    /// Writes a revision's record even if it is there, which keeps it from being collected for a while.
    pub async fn renew(&self, digest: &str, revision: &Arc<Revision>) -> Result<()> {
        let rewrite = |_: Option<&Revision>| Ok((Write::Put(Revision::clone(revision)), ()));
        self.records.swap(&revision_key(digest), Room::Ending, rewrite).await?;
        if self.cached(digest).is_none() {
            self.keep(digest, revision.clone())?;
        }
        Ok(())
    }

    pub async fn unpack(&self, loaded: &LoadedRevision, digest: &str) -> Result<PathBuf> {
        let failed =
            |error: std::io::Error| Error::Unavailable(Cause::within("cannot unpack the revision's files", error));
        let mut parent = self.settings.cache_dir.join("folders");
        if loaded.candidate.is_some() && !parent.join(digest).is_dir() {
            let scratch =
                std::fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(&parent)).map_err(failed)?;
            parent = loaded.scratch.get_or_init(|| scratch).path().to_owned();
        }
        let place = parent.join(digest);
        if place.is_dir() {
            return Ok(place);
        }
        let bytes = match loaded.candidate.as_ref().and_then(|catalog| catalog.folder(digest)) {
            Some(folder) => folder.to_bytes(),
            None => self.storage.get_blob(&folder_blob(digest)).await?.ok_or_else(|| missing_folder(digest))?,
        };
        let unpack = move || -> std::io::Result<PathBuf> {
            std::fs::create_dir_all(&parent)?;
            let draft = tempfile::tempdir_in(&parent)?;
            Folder::from_bytes(&bytes)?.unpack(draft.path())?;
            match std::fs::rename(draft.path(), &place) {
                Err(error) if !place.is_dir() => Err(error),
                _ => Ok(place),
            }
        };
        let unpacked = tokio::task::spawn_blocking(unpack).await.map_err(std::io::Error::other).flatten();
        unpacked.map_err(failed)
    }

    fn load(
        &self,
        digest: &str,
        revision: Arc<Revision>,
        candidate: Option<Arc<Catalog>>,
    ) -> Result<Arc<LoadedRevision>> {
        let binding = revision.binding().and_then(|binding| binding.parameters.as_ref()).unwrap_or(&Value::Null);
        Ok(Arc::new(LoadedRevision {
            digest: digest.to_owned(),
            schema: Schema::new(&revision.parameters).map_err(Error::internal)?,
            binding_schema: Schema::new(binding).map_err(Error::internal)?,
            uses: walk::uses(&revision.blueprint),
            timeout: revision.timeout_seconds.map_or(self.settings.operation_timeout, Duration::from_secs),
            revision,
            candidate,
            scratch: OnceLock::new(),
        }))
    }

    fn keep(&self, digest: &str, revision: Arc<Revision>) -> Result<Arc<LoadedRevision>> {
        let loaded = self.load(digest, revision, None)?;
        self.loaded.write().insert(digest.to_owned(), loaded.clone());
        Ok(loaded)
    }
}

fn missing_folder(digest: &str) -> Error {
    Error::internal(format!("the revision's folder {digest} is missing"))
}
