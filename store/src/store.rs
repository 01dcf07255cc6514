//! The one interface to both stores.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Event, Row, Table};
use crate::kubernetes::Election;
use crate::vault::{SEAL, Vault};
use crate::{BlobInfo, Change, Draft, Error, KeyRing, Kind, Leadership, Record, Result, kubernetes, sqlite};

const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const MAX_SUMMARY_CHARS: usize = 256;
const KEY_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    lease_duration: Duration,
}

struct Shared {
    vault: Arc<Vault>,
    /// None for SQLite, whose one process always leads.
    election: Option<Election>,
    leadership: Mutex<Option<Leadership>>,
    unreadable: Mutex<BTreeMap<Kind, BTreeSet<String>>>,
    _upkeep: AbortOnDropHandle<()>,
}

impl Store {
    /// Opens or makes a database, which no other process may have open. Without `keys`, the key is in `PATH.key`.
    pub async fn sqlite(path: &Path, keys: Option<KeyRing>) -> Result<Store> {
        let (backend, home) = sqlite::open(path).await?;
        Ok(Store::new(Vault::open(Arc::new(backend), Box::new(home), keys).await?, None))
    }

    /// Opens the state in a namespace, making it and the CRDs if they are missing. Without `keys`, the key is in the
    /// Secret `sutler-sealing-key`.
    pub async fn kubernetes(client: kube::Client, namespace: &str, keys: Option<KeyRing>) -> Result<Store> {
        let (backend, home) = kubernetes::open(&client, namespace).await?;
        let vault = Vault::open(Arc::new(backend), Box::new(home), keys).await?;
        Ok(Store::new(vault, Some(Election::new(client, namespace))))
    }

    fn new(vault: Vault, election: Option<Election>) -> Store {
        let vault = Arc::new(vault);
        let kept = vault.clone();
        let upkeep = tokio::spawn(async move {
            tokio::join!(kept.follow_seal(), kept.keep_sweeping());
        });
        let shared = Shared {
            vault,
            election,
            leadership: Mutex::default(),
            unreadable: Mutex::default(),
            _upkeep: AbortOnDropHandle::new(upkeep),
        };
        Store { shared: Arc::new(shared), lease_duration: DEFAULT_LEASE }
    }

    /// Sets how long a silent leader is waited for (15 s by default, at least 1 s); the election's other times scale
    /// with it. Call it before [`Store::leadership`].
    #[must_use]
    pub fn with_lease_duration(self, duration: Duration) -> Store {
        Store { lease_duration: duration.clamp(Duration::from_secs(1), Duration::from_secs(3600)), ..self }
    }

    fn vault(&self) -> &Vault {
        &self.shared.vault
    }

    /// Never answered from a cache.
    pub async fn get(&self, kind: Kind, key: &str) -> Result<Option<Record>> {
        let table = Table::Records(kind);
        table.check_key(key)?;
        match self.vault().backend.get(table, key).await? {
            Some(row) => self.open(kind, &row).await.map(Some),
            None => Ok(None),
        }
    }

    /// The readable records, by key. The others are logged, and named by [`Store::unreadable`].
    pub async fn list(&self, kind: Kind) -> Result<Vec<Record>> {
        self.open_all(kind, &self.vault().backend.list(Table::Records(kind)).await?).await
    }

    /// The keys of all records, readable or not.
    pub async fn keys(&self, kind: Kind) -> Result<Vec<String>> {
        Ok(self.vault().backend.entries(Table::Records(kind)).await?.into_iter().map(|entry| entry.key).collect())
    }

    /// The records that the latest list or watch had to leave out. They exist: whoever collects unused things or
    /// copies the state must not go on as if they did not.
    pub fn unreadable(&self, kind: Kind) -> Vec<String> {
        self.shared.unreadable.lock().get(&kind).into_iter().flatten().cloned().collect()
    }

    pub async fn create(&self, kind: Kind, draft: Draft) -> Result<u64> {
        self.put(kind, draft, None).await
    }

    pub async fn replace(&self, kind: Kind, draft: Draft, version: u64) -> Result<u64> {
        self.put(kind, draft, Some(version)).await
    }

    async fn put(&self, kind: Kind, draft: Draft, replaces: Option<u64>) -> Result<u64> {
        let table = Table::Records(kind);
        table.check_key(&draft.key)?;
        let shorten = |(column, text): (&str, String)| (column.into(), text.chars().take(MAX_SUMMARY_CHARS).collect());
        let summary = draft.summary.into_iter().map(shorten).collect();
        self.vault().put(table, &draft.key, summary, &draft.body, replaces).await
    }

    /// A record that is already gone is no error.
    pub async fn delete(&self, kind: Kind, key: &str, version: Option<u64>) -> Result<()> {
        let table = Table::Records(kind);
        table.check_key(key)?;
        self.vault().backend.delete(table, key, version).await
    }

    /// A reset, then every change in order. Never ends, and retries by itself. Like the store, it keeps a SQLite
    /// database locked until it is dropped.
    pub fn watch(&self, kind: Kind) -> BoxStream<'static, Change> {
        let store = self.clone();
        let changes = self.vault().backend.watch(Table::Records(kind)).filter_map(move |event| {
            let store = store.clone();
            async move {
                // Fails only while a newly rotated key cannot be fetched.
                let change = (|| store.change(kind, &event)).retry(KEY_RETRIES);
                let change = change.notify(|error, _| tracing::warn!(%error, "waiting for the sealing key"));
                change.await.expect("the retries have no limit")
            }
        });
        changes.boxed()
    }

    async fn change(&self, kind: Kind, event: &Event) -> Result<Option<Change>> {
        Ok(match event {
            Event::Reset(rows) => Some(Change::Reset(self.open_all(kind, rows).await?)),
            Event::Put(row) => {
                let record = self.open_or_log(kind, row).await?;
                self.mark(kind, &row.key, record.is_none());
                record.map(Change::Put)
            }
            Event::Delete { key, version } => {
                self.mark(kind, key, false);
                Some(Change::Delete { key: key.clone(), version: *version })
            }
        })
    }

    fn mark(&self, kind: Kind, key: &str, is_unreadable: bool) {
        let mut unreadable = self.shared.unreadable.lock();
        let keys = unreadable.entry(kind).or_default();
        if is_unreadable {
            keys.insert(key.to_owned());
        } else {
            keys.remove(key);
        }
    }

    async fn open(&self, kind: Kind, row: &Row) -> Result<Record> {
        let body = self.vault().unseal(Table::Records(kind), row).await?;
        Ok(Record { key: row.key.clone(), version: row.version, body })
    }

    async fn open_or_log(&self, kind: Kind, row: &Row) -> Result<Option<Record>> {
        match self.open(kind, row).await {
            Err(Error::Unreadable(error)) => {
                tracing::error!(%kind, key = row.key, error, "leaving out an unreadable record");
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    async fn open_all(&self, kind: Kind, rows: &[Row]) -> Result<Vec<Record>> {
        let mut records = Vec::with_capacity(rows.len());
        let mut unreadable = BTreeSet::new();
        for row in rows {
            if let Some(record) = self.open_or_log(kind, row).await? {
                records.push(record);
            } else {
                unreadable.insert(row.key.clone());
            }
        }
        self.shared.unreadable.lock().insert(kind, unreadable);
        Ok(records)
    }

    /// Stores an immutable blob, whole or not at all. False if the name was taken. Names are like keys, up to 160 long.
    pub async fn put_blob(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        self.vault().put_blob(name, bytes).await
    }

    pub async fn get_blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.vault().get_blob(name).await
    }

    pub async fn delete_blob(&self, name: &str) -> Result<()> {
        self.vault().delete_blob(name).await
    }

    /// All blobs, by name. Times are in whole seconds.
    pub async fn blobs(&self) -> Result<Vec<BlobInfo>> {
        let entries = self.vault().backend.entries(Table::Blob).await?;
        Ok(entries.into_iter().map(|entry| BlobInfo { name: entry.key, created: entry.created }).collect())
    }

    /// Seals everything under the newest key, making one if the store made its own, and counts the rows rewritten.
    /// Watchers see each record again, with the same body and a new version.
    pub async fn rotate_key(&self) -> Result<usize> {
        self.vault().rotate().await
    }

    /// A secret for one purpose, the same on all replicas and after a rotation.
    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        self.vault().derive_key(purpose)
    }

    /// Starts campaigning, or joins this store's campaign if one is under way. SQLite leads at once.
    pub fn leadership(&self) -> Leadership {
        let mut slot = self.shared.leadership.lock();
        slot.take_if(|leadership| leadership.has_resigned());
        let start = || match &self.shared.election {
            Some(election) => election.campaign(self.lease_duration),
            None => Leadership::sole(),
        };
        slot.get_or_insert_with(start).clone()
    }

    /// Whether the store answers.
    pub async fn ping(&self) -> Result<()> {
        self.vault().backend.get(Table::Seal, SEAL).await.map(drop)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
