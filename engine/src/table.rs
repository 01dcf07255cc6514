//! All records of one kind: cached in memory, kept current by the store's feed, changed by compare-and-swap.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
};

use futures::StreamExt;
use parking_lot::{Mutex, RwLock};
use serde::{Serialize, de::DeserializeOwned};
use sutler_store::{Change, Record, Store, Summary};
use tokio::sync::{Notify, watch};

use crate::{Engine, Error, Result, codec, record::Work};

const TOMBSTONES: usize = 10_000;
const SWAP_ATTEMPTS: usize = 64;

pub(crate) trait Row: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: sutler_store::Kind;
    fn key(&self) -> String;
    fn summary(&self) -> Summary;
    fn work(&self) -> &Work;
    fn work_mut(&mut self) -> &mut Work;

    fn is_paused(&self) -> bool {
        false
    }
}

/// Is told of each change, with the record before and after it.
type Listener<T> = fn(&Engine, Option<&T>, Option<&T>);

pub(crate) struct Table<T> {
    store: Store,
    cache: RwLock<Cache<T>>,
    gates: Mutex<HashMap<String, Arc<Gate>>>,
    loaded: watch::Sender<bool>,
    engine: Weak<Engine>,
    listener: Listener<T>,
}

struct Cache<T> {
    rows: HashMap<String, Versioned<T>>,
    /// Keeps a late event from bringing a deleted record back.
    tombstones: HashMap<String, Tombstone>,
    burial_order: VecDeque<String>,
}

type Versioned<T> = (u64, Arc<T>);

#[derive(Clone, Copy)]
pub(crate) struct Tombstone {
    version: u64,
    pub admitted: bool,
    pub established: bool,
}

/// Exists while someone writes or awaits one key.
#[derive(Default)]
struct Gate {
    /// This replica's writers take turns, so that they do not defeat each other's swaps.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

struct GateLease<'a> {
    gates: &'a Mutex<HashMap<String, Arc<Gate>>>,
    key: &'a str,
    gate: Option<Arc<Gate>>,
}

impl std::ops::Deref for GateLease<'_> {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        self.gate.as_ref().expect("taken only on drop")
    }
}

impl Drop for GateLease<'_> {
    fn drop(&mut self) {
        let mut gates = self.gates.lock();
        self.gate = None;
        if gates.get(self.key).is_some_and(|gate| Arc::strong_count(gate) == 1) {
            gates.remove(self.key);
        }
    }
}

impl<T: Row> Table<T> {
    pub fn new(store: Store, engine: Weak<Engine>, listener: Listener<T>) -> Self {
        let cache = Cache { rows: HashMap::new(), tombstones: HashMap::new(), burial_order: VecDeque::new() };
        Self {
            store,
            cache: RwLock::new(cache),
            gates: Mutex::default(),
            loaded: watch::channel(false).0,
            engine,
            listener,
        }
    }

    pub fn cached(&self, key: &str) -> Option<Arc<T>> {
        self.cached_version(key).map(|(_, row)| row)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.cache.read().rows.values().map(|(_, row)| row.clone()).collect()
    }

    /// Present if this replica saw the record go, lately.
    pub fn tombstone(&self, key: &str) -> Option<Tombstone> {
        self.cache.read().tombstones.get(key).copied()
    }

    pub async fn fresh(&self, key: &str) -> Result<Option<Arc<T>>> {
        Ok(self.fresh_version(key).await?.map(|(_, row)| row))
    }

    /// The cache may say that a record is there, but only the store may say that it is not.
    pub async fn find(&self, key: &str) -> Result<Option<Arc<T>>> {
        match self.cached(key) {
            Some(row) => Ok(Some(row)),
            None => self.fresh(key).await,
        }
    }

    /// `None` if the key is taken.
    pub async fn create(&self, row: T) -> Result<Option<Arc<T>>> {
        match self.store.create(T::KIND, codec::encode(row.key(), row.summary(), &row)).await {
            Ok(version) => Ok(Some(self.remember(version, Arc::new(row)))),
            Err(sutler_store::Error::Conflict) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Edits the latest version, and gives `None` if there is none. `edit` may run several times. An edit that
    /// refuses or changes nothing counts only once the store has confirmed what it looked at.
    pub async fn update<R>(&self, key: &str, mut edit: impl FnMut(&mut T) -> Result<R>) -> Result<Option<(Arc<T>, R)>> {
        let gate = self.gate(key);
        let _turn = gate.turn.lock().await;
        let mut guess = self.cached_version(key);
        for _ in 0..SWAP_ATTEMPTS {
            let confirmed = guess.is_none();
            let latest = if confirmed { self.fresh_version(key).await? } else { guess.take() };
            let Some((version, current)) = latest else { return Ok(None) };
            let mut next = T::clone(&current);
            match edit(&mut next) {
                Ok(result) if next != *current => {
                    let draft = codec::encode(key.to_owned(), next.summary(), &next);
                    match self.store.replace(T::KIND, draft, version).await {
                        Ok(version) => return Ok(Some((self.remember(version, Arc::new(next)), result))),
                        Err(sutler_store::Error::Conflict) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                outcome if confirmed => return outcome.map(|result| Some((current, result))),
                _ => {}
            }
        }
        Err(contended())
    }

    /// Deletes the record if its latest version meets the condition. Gives the record if it stays.
    pub async fn delete_if(&self, key: &str, condition: impl Fn(&T) -> bool) -> Result<Option<Arc<T>>> {
        let gate = self.gate(key);
        let _turn = gate.turn.lock().await;
        let mut guess = self.cached_version(key).filter(|(_, row)| condition(row));
        for _ in 0..SWAP_ATTEMPTS {
            let latest = if guess.is_none() { self.fresh_version(key).await? } else { guess.take() };
            let Some((version, current)) = latest else { return Ok(None) };
            if !condition(&current) {
                return Ok(Some(current));
            }
            match self.store.delete(T::KIND, key, Some(version)).await {
                Ok(()) => {
                    self.bury(key, version);
                    return Ok(None);
                }
                Err(sutler_store::Error::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(contended())
    }

    /// Runs one at a time for each key, on this replica. The key need not be one of this table's.
    pub async fn in_turn<R>(&self, key: &str, work: impl Future<Output = R>) -> R {
        let gate = self.gate(key);
        let _turn = gate.turn.lock().await;
        work.await
    }

    /// Waits until the cached record, or its absence, meets the condition.
    pub async fn until(&self, key: &str, condition: impl Fn(Option<&T>) -> bool) {
        let gate = self.gate(key);
        loop {
            let changed = gate.changed.notified();
            if condition(self.cached(key).as_deref()) {
                return;
            }
            changed.await;
        }
    }

    pub async fn loaded(&self) {
        let _ = self.loaded.subscribe().wait_for(|loaded| *loaded).await;
    }

    pub async fn follow(&self) {
        let mut feed = self.store.watch(T::KIND);
        while let Some(change) = feed.next().await {
            match change {
                Change::Put(record) => self.take_in(&record),
                Change::Delete { key, version } => self.bury(&key, version),
                Change::Reset(records) => self.reset(records).await,
            }
        }
    }

    async fn reset(&self, records: Vec<Record>) {
        let mut unlisted: HashSet<String> = self.cache.read().rows.keys().cloned().collect();
        for record in records {
            unlisted.remove(&record.key);
            self.take_in(&record);
        }
        // The list may be older than this replica's own writes, so ask about each.
        for key in unlisted {
            if let Err(error) = self.fresh(&key).await {
                tracing::warn!(key, %error, "cannot tell whether a record is gone");
            }
        }
        self.loaded.send_replace(true);
    }

    fn take_in(&self, record: &Record) {
        if let Err(error) = self.read(record) {
            tracing::error!(%error, "a record is left alone");
        }
    }

    fn read(&self, record: &Record) -> Result<Versioned<T>> {
        match self.cached_version(&record.key) {
            Some(known) if known.0 >= record.version => Ok(known),
            _ => Ok((record.version, self.remember(record.version, Arc::new(codec::decode(record)?)))),
        }
    }

    fn cached_version(&self, key: &str) -> Option<Versioned<T>> {
        self.cache.read().rows.get(key).cloned()
    }

    async fn fresh_version(&self, key: &str) -> Result<Option<Versioned<T>>> {
        let known = self.cached_version(key);
        let record = self.store.get(T::KIND, key).await?;
        if let (None, Some((version, _))) = (&record, known) {
            self.bury(key, version);
        }
        record.map(|record| self.read(&record)).transpose()
    }

    fn remember(&self, version: u64, row: Arc<T>) -> Arc<T> {
        let key = row.key();
        let mut cache = self.cache.write();
        let known = cache.rows.get(&key).map(|known| known.0).or(cache.tombstones.get(&key).map(|gone| gone.version));
        if known.is_none_or(|known| known < version) {
            let before = cache.rows.insert(key.clone(), (version, row.clone()));
            drop(cache);
            self.announce(&key, before.as_ref().map(|(_, row)| &**row), Some(&row));
        }
        row
    }

    fn bury(&self, key: &str, version: u64) {
        let mut cache = self.cache.write();
        if cache.rows.get(key).is_none_or(|known| known.0 > version) {
            return;
        }
        let Some((_, before)) = cache.rows.remove(key) else { return };
        let tombstone = Tombstone { version, admitted: before.work().admitted, established: before.work().established };
        if cache.tombstones.insert(key.to_owned(), tombstone).is_none() {
            cache.burial_order.push_back(key.to_owned());
        }
        if cache.burial_order.len() > TOMBSTONES
            && let Some(oldest) = cache.burial_order.pop_front()
        {
            cache.tombstones.remove(&oldest);
        }
        drop(cache);
        self.announce(key, Some(&before), None);
    }

    fn announce(&self, key: &str, before: Option<&T>, after: Option<&T>) {
        if let Some(gate) = self.gates.lock().get(key) {
            gate.changed.notify_waiters();
        }
        if let Some(engine) = self.engine.upgrade() {
            (self.listener)(&engine, before, after);
        }
    }

    fn gate<'a>(&'a self, key: &'a str) -> GateLease<'a> {
        let gate = self.gates.lock().entry(key.to_owned()).or_default().clone();
        GateLease { gates: &self.gates, key, gate: Some(gate) }
    }
}

fn contended() -> Error {
    Error::Unavailable("too many changes to one record at once; try again".into())
}
