//! Revisions and their files: stored before an instance points to them, and loaded once.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Folder, Plan, Revision, Schema};
use sutler_compositions::{digest, walk};
use sutler_store::{Kind, Store};

use crate::{Engine, Error, Result, codec};

/// A revision, ready for use.
pub(crate) struct Pinned {
    pub digest: String,
    pub revision: Arc<Revision>,
    pub schema: Schema,
    pub binding_schema: Schema,
    pub uses: walk::Uses,
    /// Where its folders are, for a revision that is only previewed and so never stored.
    candidate: Option<Arc<Catalog>>,
    /// A candidate's unpacked folders, which go when it does.
    scratch: OnceLock<tempfile::TempDir>,
}

impl Pinned {
    fn new(digest: &str, revision: Arc<Revision>, candidate: Option<Arc<Catalog>>) -> Result<Self> {
        let binding = revision.binding().and_then(|binding| binding.parameters.as_ref()).unwrap_or(&Value::Null);
        Ok(Self {
            digest: digest.to_owned(),
            schema: Schema::new(&revision.parameters).map_err(Error::Internal)?,
            binding_schema: Schema::new(binding).map_err(Error::Internal)?,
            uses: walk::uses(&revision.blueprint),
            revision,
            candidate,
            scratch: OnceLock::new(),
        })
    }

    /// A binding follows its instance to revisions whose schema it may not meet, and must go on working.
    pub fn binding_params(&self, given: &Map<String, Value>) -> Map<String, Value> {
        self.binding_schema.resolve(given).unwrap_or_else(|_| given.clone())
    }
}

pub(crate) struct Shelf {
    store: Store,
    unpacked: PathBuf,
    loaded: RwLock<HashMap<String, Arc<Pinned>>>,
    /// When this replica last wrote each revision. It is trusted to be there for `trust`, which is well within the
    /// time that the leader waits before it collects one.
    stored: RwLock<HashMap<String, Instant>>,
    trust: Duration,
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

impl Shelf {
    pub fn new(store: Store, unpacked: PathBuf, collection_grace: Duration) -> Self {
        let (loaded, stored, storing) = Default::default();
        Self { store, unpacked, loaded, stored, trust: collection_grace / 4, storing }
    }

    fn is_stored(&self, digest: &str) -> bool {
        self.stored.read().get(digest).is_some_and(|written| written.elapsed() < self.trust)
    }

    /// Frees the memory of a revision that was collected.
    pub fn forget(&self, key: &str) {
        self.stored.write().retain(|digest, _| !digest.starts_with(key));
        self.loaded.write().retain(|digest, _| !digest.starts_with(key));
    }

    pub fn cached(&self, digest: &str) -> Option<Arc<Pinned>> {
        self.loaded.read().get(digest).cloned()
    }

    pub async fn get(&self, digest: &str) -> Result<Arc<Pinned>> {
        if let Some(pinned) = self.cached(digest) {
            return Ok(pinned);
        }
        let record = self.store.get(Kind::Revision, &revision_key(digest)).await?;
        let record = record.ok_or_else(|| Error::Internal(format!("revision {digest} is missing from the store")))?;
        self.keep(digest, Arc::new(codec::decode(&record)?))
    }

    /// A plan's revision, without storing anything.
    pub fn peek(&self, catalog: &Arc<Catalog>, plan: &Plan) -> Result<Arc<Pinned>> {
        match self.cached(&plan.digest).filter(|_| self.is_stored(&plan.digest)) {
            Some(pinned) => Ok(pinned),
            None => Ok(Arc::new(Pinned::new(&plan.digest, plan.revision.clone(), Some(catalog.clone()))?)),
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
            self.store.put_blob(&folder_blob(digest), &folder.to_bytes()).await?;
        }
        Ok(())
    }

    /// Writes a revision's record even if it is there, which keeps it from being collected for a while.
    pub async fn renew(&self, digest: &str, revision: &Arc<Revision>) -> Result<()> {
        loop {
            let summary = [("service", revision.service.clone()), ("plan", revision.plan.clone())].into();
            let draft = codec::encode(revision_key(digest), summary, revision);
            let written = match self.store.get(Kind::Revision, &draft.key).await? {
                Some(record) => self.store.replace(Kind::Revision, draft, record.version).await,
                None => self.store.create(Kind::Revision, draft).await,
            };
            match written {
                Ok(_) => return self.keep(digest, revision.clone()).map(drop),
                Err(sutler_store::Error::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub async fn unpack(&self, pinned: &Pinned, digest: &str) -> Result<PathBuf> {
        let failed = |error| Error::Unavailable(format!("cannot unpack the revision's files: {error}"));
        let mut parent = self.unpacked.clone();
        if pinned.candidate.is_some() && !parent.join(digest).is_dir() {
            let scratch =
                std::fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(&parent)).map_err(failed)?;
            parent = pinned.scratch.get_or_init(|| scratch).path().to_owned();
        }
        let place = parent.join(digest);
        if place.is_dir() {
            return Ok(place);
        }
        let bytes = match pinned.candidate.as_ref().and_then(|catalog| catalog.folder(digest)) {
            Some(folder) => folder.to_bytes(),
            None => self.store.get_blob(&folder_blob(digest)).await?.ok_or_else(|| missing_folder(digest))?,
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

    fn keep(&self, digest: &str, revision: Arc<Revision>) -> Result<Arc<Pinned>> {
        let pinned = Arc::new(Pinned::new(digest, revision, None)?);
        self.loaded.write().insert(digest.to_owned(), pinned.clone());
        Ok(pinned)
    }
}

fn missing_folder(digest: &str) -> Error {
    Error::Internal(format!("the revision's folder {digest} is missing"))
}

impl Engine {
    pub(crate) fn timeout(&self, pinned: &Pinned) -> Duration {
        pinned.revision.timeout_seconds.map_or(self.settings.operation_timeout, Duration::from_secs)
    }
}
