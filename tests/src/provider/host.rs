//! For a test that calls one method of a provider: a request, and a host that stores in memory.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use sutler_compositions::{
    digest,
    host::{Host, Waker},
    provider::{Applied, Comparison, Depth, Error, InnerChange, Provider, Request, Result},
    secrets::Secrets,
};
use tokio::{sync::Notify, time::timeout};

use crate::{random_name, wait::PATIENCE};

/// A request for a new resource with a random owner, as during an order.
pub fn request(spec: Value) -> Request {
    let owner = random_name("testuser").replace('-', "");
    Request { name: format!("{owner}-main"), owner, spec, operating: true, ..Request::default() }
}

/// What a live preview finds inside a resource that goes from the spec `before` to that of the request.
pub async fn preview(
    provider: &dyn Provider,
    request: &Request,
    before: &Value,
    host: &dyn Host,
) -> Result<Vec<InnerChange>> {
    let comparison =
        Comparison { before: Some(Applied { spec: before, host }), depth: Depth::Live, secrets: &Secrets::default() };
    Ok(provider.preview(request, comparison, host).await?.changes)
}

/// The host of one resource. Clones share everything.
#[derive(Clone)]
pub struct MemoryHost {
    stored: Arc<Mutex<Stored>>,
    wake: Arc<Notify>,
    pins: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    folders: BTreeMap<String, PathBuf>,
    revision: String,
}

#[derive(Default)]
struct Stored {
    memo: Value,
    attachment: Option<Vec<u8>>,
    writes: usize,
}

impl Default for MemoryHost {
    fn default() -> Self {
        Self {
            stored: Arc::default(),
            wake: Arc::default(),
            pins: Arc::default(),
            folders: BTreeMap::new(),
            revision: digest::of_bytes(random_name("revision").as_bytes()),
        }
    }
}

impl MemoryHost {
    pub fn new() -> Self {
        Self::default()
    }

    /// Lends a folder on disk under a catalog path such as `./chart`. Its digest follows its contents.
    pub fn with_folder(mut self, path: &str, on_disk: impl Into<PathBuf>) -> Self {
        self.folders.insert(path.to_owned(), on_disk.into());
        self
    }

    /// The host of another resource of the same revision: it shares pins and folders.
    pub fn sibling(&self) -> Self {
        Self { stored: Arc::default(), wake: Arc::default(), ..self.clone() }
    }

    pub fn memo(&self) -> Value {
        self.stored.lock().memo.clone()
    }

    pub fn set_memo(&self, memo: Value) {
        let mut stored = self.stored.lock();
        stored.writes += usize::from(stored.memo != memo);
        stored.memo = memo;
    }

    /// How many times the memo or the attachment has changed.
    pub fn writes(&self) -> usize {
        self.stored.lock().writes
    }

    pub fn pins(&self) -> BTreeMap<String, Vec<u8>> {
        self.pins.lock().clone()
    }

    /// The request, with the memo as it is stored now.
    pub fn current(&self, request: &Request) -> Request {
        Request { memo: self.memo(), ..request.clone() }
    }

    /// Returns once the waker has been called since this last returned. Panics if it never is.
    pub async fn woken(&self) {
        timeout(PATIENCE, self.wake_up()).await.expect("the provider never asked for another pass");
    }

    pub(super) async fn wake_up(&self) {
        self.wake.notified().await;
    }
}

#[async_trait]
impl Host for MemoryHost {
    async fn checkpoint(&self, memo: Value) -> Result<()> {
        self.set_memo(memo);
        Ok(())
    }

    async fn attach(&self, bytes: Vec<u8>, memo: Value) -> Result<()> {
        let mut stored = self.stored.lock();
        *stored = Stored { memo, attachment: Some(bytes), writes: stored.writes + 1 };
        Ok(())
    }

    async fn attachment(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.stored.lock().attachment.clone())
    }

    async fn pinned(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.pins.lock().get(key).cloned())
    }

    async fn pin(&self, key: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.pins.lock().entry(key.to_owned()).or_insert(bytes).clone())
    }

    fn revision(&self) -> &str {
        &self.revision
    }

    fn folder_digest(&self, path: &str) -> Option<String> {
        self.folders.get(path).map(|folder| digest_of(folder))
    }

    async fn folder(&self, path: &str) -> Result<PathBuf> {
        self.folders.get(path).cloned().ok_or_else(|| Error::permanent(format!("the revision has no folder {path}")))
    }

    fn waker(&self) -> Waker {
        let wake = self.wake.clone();
        Arc::new(move || wake.notify_one())
    }
}

fn digest_of(path: &Path) -> String {
    if path.is_file() {
        return digest::of_bytes(&fs::read(path).expect("a readable file"));
    }
    let entries = fs::read_dir(path).expect("a readable folder").map(|entry| entry.expect("a folder entry"));
    let digests: Map<_, _> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), digest_of(&entry.path()).into())).collect();
    digest::of_json(&digests.into())
}
