//! Revisions and their files: stored before an instance points to them, and loaded once.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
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
    stored: RwLock<HashSet<String>>,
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

impl Shelf {
    pub fn new(store: Store, unpacked: PathBuf) -> Self {
        Self { store, unpacked, loaded: RwLock::default(), stored: RwLock::default(), storing: Default::default() }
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
        match self.cached(&plan.digest) {
            Some(pinned) => Ok(pinned),
            None => Ok(Arc::new(Pinned::new(&plan.digest, plan.revision.clone(), Some(catalog.clone()))?)),
        }
    }

    /// Stores a plan's revision, files first.
    pub async fn put(&self, catalog: &Catalog, plan: &Plan) -> Result<()> {
        let is_stored = || self.stored.read().contains(&plan.digest);
        if is_stored() {
            return Ok(());
        }
        let _turn = self.storing.lock().await;
        if is_stored() {
            return Ok(());
        }
        for digest in plan.revision.folders.values() {
            let folder = catalog.folder(digest).ok_or_else(|| missing_folder(digest))?;
            self.store.put_blob(&folder_blob(digest), &folder.to_bytes()).await?;
        }
        let summary = [("service", plan.revision.service.clone()), ("plan", plan.name.clone())].into();
        match self
            .store
            .create(Kind::Revision, codec::encode(revision_key(&plan.digest), summary, &plan.revision))
            .await
        {
            Ok(_) | Err(sutler_store::Error::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
        self.keep(&plan.digest, plan.revision.clone())?;
        self.stored.write().insert(plan.digest.clone());
        Ok(())
    }

    pub async fn unpack(&self, pinned: &Pinned, digest: &str) -> Result<PathBuf> {
        let place = self.unpacked.join(digest);
        if place.is_dir() {
            return Ok(place);
        }
        let bytes = match pinned.candidate.as_ref().and_then(|catalog| catalog.folder(digest)) {
            Some(folder) => folder.to_bytes(),
            None => self.store.get_blob(&folder_blob(digest)).await?.ok_or_else(|| missing_folder(digest))?,
        };
        let parent = self.unpacked.clone();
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
        unpacked.map_err(|error| Error::Unavailable(format!("cannot unpack the revision's files: {error}")))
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
