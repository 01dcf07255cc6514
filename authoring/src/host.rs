//! What a provider is given where there is no store: folders on disk, and pins in memory.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use sutler_catalog::Folder;
use sutler_compositions::{
    host::{Host, Waker},
    provider::{Error, Result},
};
use tempfile::TempDir;

/// Shared by all plans, so that each download happens once.
pub struct Scratch {
    dir: Mutex<TempDir>,
    pins: Mutex<HashMap<String, Vec<u8>>>,
}

impl Scratch {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { dir: Mutex::new(TempDir::new()?), pins: Mutex::default() })
    }
}

pub struct LocalHost<'a> {
    pub scratch: &'a Scratch,
    /// With their digests, by the path that a spec names.
    pub folders: HashMap<&'a str, (&'a str, &'a Folder)>,
}

#[async_trait]
impl Host for LocalHost<'_> {
    async fn checkpoint(&self, _: Value) -> Result<()> {
        Ok(())
    }

    async fn attach(&self, _: Vec<u8>, _: Value) -> Result<()> {
        Ok(())
    }

    async fn attachment(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn pinned(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.scratch.pins.lock().get(key).cloned())
    }

    async fn pin(&self, key: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.scratch.pins.lock().entry(key.into()).or_insert(bytes).clone())
    }

    fn revision(&self) -> &str {
        ""
    }

    fn folder_digest(&self, path: &str) -> Option<String> {
        self.folders.get(path).map(|(digest, _)| (*digest).into())
    }

    async fn folder(&self, path: &str) -> Result<PathBuf> {
        let absent = || Error::permanent(format!("{path} is not in the catalog"));
        let (digest, folder) = self.folders.get(path).ok_or_else(absent)?;
        let dir = self.scratch.dir.lock();
        let target = dir.path().join(digest);
        if !target.exists() {
            folder.unpack(&target).map_err(Error::transient_from)?;
        }
        Ok(target)
    }

    fn waker(&self) -> Waker {
        Arc::new(|| ())
    }
}
