//! All records of one kind. Every change to any record goes through `Collection::swap`.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, future, stream};
use parking_lot::Mutex;
use sutler_store::{Change, Draft, Record, stored_size};
use tokio::sync::{Notify, watch};

use super::{
    cache::{Cache, Contents, Versions},
    storage::Storage,
};
use crate::records::{Milestone, Stored, Term, decode, encode};
use crate::support::{Error, Result};

const SWAP_ATTEMPTS: usize = 64;
/// A change feed that is further behind than this is not waited for.
const LONGEST_LAG: Duration = Duration::from_secs(1);
/// A counter or a mark that a write adds does not count as growth.
const NEGLIGIBLE_GROWTH: usize = 64;

/// How large a write may make a record. The stores take 1 MiB when compressed, and the steps below that see to it
/// that whatever was begun can also be recorded and ended.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    /// For asking or intending something new.
    Request,
    /// For what an effect has shown.
    Result,
    /// For failing, pausing and deleting: all that the store takes.
    Ending,
}

pub(crate) enum Write<T> {
    Nothing,
    Put(T),
    Delete,
}

/// A record as a list gave it.
pub(crate) struct Listed<T> {
    pub key: String,
    pub version: u64,
    pub value: T,
}

type Amendment<T> = Box<dyn Fn(&T, &mut T) + Send + Sync>;

pub(crate) struct Collection<T> {
    storage: Arc<dyn Storage>,
    cache: Option<Cache<T>>,
    locks: Mutex<HashMap<String, Arc<KeyLock<T>>>>,
    /// The cache has every change up to this version. `None` until it is loaded.
    followed: watch::Sender<Option<u64>>,
    before_write: Option<Amendment<T>>,
}

/// Exists while someone writes or awaits one key.
struct KeyLock<T> {
    /// This replica's writers take turns, so that they do not defeat each other's swaps.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
    /// The change feed often tells of a write before the store has answered it, and need not decode it then.
    last_put: Mutex<Option<(Vec<u8>, Arc<T>)>>,
}

impl<T> Default for KeyLock<T> {
    fn default() -> Self {
        Self { turn: Default::default(), changed: Notify::new(), last_put: Mutex::new(None) }
    }
}

struct KeyLockUse<'a, T> {
    locks: &'a Mutex<HashMap<String, Arc<KeyLock<T>>>>,
    key: &'a str,
    lock: Option<Arc<KeyLock<T>>>,
}

impl<T> std::ops::Deref for KeyLockUse<'_, T> {
    type Target = KeyLock<T>;

    fn deref(&self) -> &KeyLock<T> {
        self.lock.as_ref().expect("taken only on drop")
    }
}

impl<T> Drop for KeyLockUse<'_, T> {
    fn drop(&mut self) {
        let mut locks = self.locks.lock();
        self.lock = None;
        if locks.get(self.key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            locks.remove(self.key);
        }
    }
}

impl<T: Stored> Collection<T> {
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, cache: None, locks: Mutex::default(), followed: watch::channel(None).0, before_write: None }
    }

    /// `amend` is given a record as it was and as it is about to be, and adds what follows from that to the same write.
    pub fn before_write(self, amend: impl Fn(&T, &mut T) + Send + Sync + 'static) -> Self {
        Self { before_write: Some(Box::new(amend)), ..self }
    }

    pub async fn fresh(&self, key: &str) -> Result<Option<Arc<T>>> {
        Ok(self.fresh_version(key).await?.map(|(_, record)| record))
    }

    /// From the store. Fails rather than leave out a record that cannot be read.
    pub async fn list(&self) -> Result<Vec<Listed<T>>> {
        let records = self.storage.list(T::KIND).await?;
        if let Some(key) = self.storage.unreadable(T::KIND).first() {
            let kind = T::KIND;
            return Err(Error::internal(format!("the {kind} record {key} cannot be read; restore or delete it first")));
        }
        let read = |Record { key, version, body }| Ok(Listed { value: decode(&key, &body)?, key, version });
        records.into_iter().map(read).collect()
    }

    pub async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.storage.keys(T::KIND).await?)
    }

    /// Every record, and then each one again as it is written. Never ends.
    pub fn watch(&self) -> impl Stream<Item = Listed<T>> + Send + Unpin + use<T> {
        let written = self.storage.watch(T::KIND).flat_map(|change| {
            stream::iter(match change {
                Change::Reset(records) => records,
                Change::Put(record) => vec![record],
                Change::Delete { .. } => Vec::new(),
            })
        });
        written.filter_map(|Record { key, version, body }| {
            future::ready(or_leave_alone(decode(&key, &body)).map(|value| Listed { key, version, value }))
        })
    }

    /// `None` if the key is taken.
    pub async fn create(&self, key: &str, record: T) -> Result<Option<Arc<T>>> {
        self.put(key, record, None, Room::Ending).await
    }

    /// Writes over the given version without reading it, or creates the record. `None` if another writer came first.
    pub async fn overwrite(&self, key: &str, record: &T, version: Option<u64>) -> Result<Option<u64>> {
        self.store(Draft { key: key.to_owned(), summary: record.summary(), body: encode(record) }, version).await
    }

    /// False if the record has another version by now.
    pub async fn delete(&self, key: &str, version: Option<u64>) -> Result<bool> {
        match self.storage.delete(T::KIND, key, version).await {
            Ok(()) => version.into_iter().for_each(|version| self.forget(key, version)),
            Err(sutler_store::Error::Conflict) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Compare-and-swap. `decide` sees the latest version, and may run several times. If it refuses or writes
    /// nothing, that counts only once the store has confirmed what it saw. Gives the record as it is afterwards.
    pub async fn swap<R>(
        &self,
        key: &str,
        room: Room,
        mut decide: impl FnMut(Option<&T>) -> Result<(Write<T>, R)>,
    ) -> Result<(Option<Arc<T>>, R)> {
        let lock = self.lock(key);
        let _turn = lock.turn.lock().await;
        let mut guess = self.cached_version(key);
        for _ in 0..SWAP_ATTEMPTS {
            let is_confirmed = guess.is_none();
            let current = if is_confirmed { self.fresh_version(key).await? } else { guess.take() };
            match (decide(current.as_ref().map(|(_, record)| &**record)), current) {
                (Ok((Write::Put(next), result)), current) => {
                    if let Some(written) = self.put(key, next, current, room).await? {
                        return Ok((Some(written), result));
                    }
                }
                (Ok((Write::Delete, result)), Some((version, _))) => {
                    let is_deleted = self.delete(key, Some(version)).await?;
                    if is_deleted {
                        return Ok((None, result));
                    }
                }
                (decision, current) if is_confirmed => return Ok((current.map(|(_, record)| record), decision?.1)),
                _ => {}
            }
        }
        Err(Error::unavailable("too many changes to one record at once; try again"))
    }

    /// Gives `None` if there is no such record.
    pub async fn update<R>(
        &self,
        key: &str,
        room: Room,
        mut edit: impl FnMut(&mut T) -> Result<R>,
    ) -> Result<Option<(Arc<T>, R)>> {
        let swapped = self.swap(key, room, |current| {
            let Some(current) = current else { return Ok((Write::Nothing, None)) };
            let mut next = current.clone();
            let result = edit(&mut next)?;
            Ok((if next == *current { Write::Nothing } else { Write::Put(next) }, Some(result)))
        });
        let (record, result) = swapped.await?;
        Ok(record.zip(result))
    }

    /// `update`, for a kind whose default value stands for no record.
    pub async fn upsert<R>(&self, key: &str, mut edit: impl FnMut(&mut T) -> Result<R>) -> Result<R>
    where
        T: Default,
    {
        let swapped = self.swap(key, Room::Ending, |current| {
            let mut next = current.cloned().unwrap_or_default();
            let result = edit(&mut next)?;
            let write = match current {
                _ if next == T::default() => Write::Delete,
                Some(current) if next == *current => Write::Nothing,
                _ => Write::Put(next),
            };
            Ok((write, result))
        });
        Ok(swapped.await?.1)
    }

    /// Gives the record if it stays.
    pub async fn delete_if(&self, key: &str, condition: impl Fn(&T) -> bool) -> Result<Option<Arc<T>>> {
        let write = |current: Option<&T>| if current.is_some_and(&condition) { Write::Delete } else { Write::Nothing };
        Ok(self.swap(key, Room::Ending, |current| Ok((write(current), ()))).await?.0)
    }

    /// `None` if another writer came first.
    async fn put(&self, key: &str, mut record: T, replaces: Option<Versions<T>>, room: Room) -> Result<Option<Arc<T>>> {
        if let Some((amend, (_, before))) = self.before_write.as_ref().zip(replaces.as_ref()) {
            amend(before, &mut record);
        }
        let draft = Draft { key: key.to_owned(), summary: record.summary(), body: encode(&record) };
        room.check(&draft.body, || replaces.as_ref().map_or(0, |(_, old)| encode(&**old).len()))?;
        let (lock, record) = (self.lock(key), Arc::new(record));
        *lock.last_put.lock() = Some((draft.body.clone(), record.clone()));
        let version = self.store(draft, replaces.map(|(version, _)| version)).await?;
        Ok(version.map(|version| self.remember(key, version, record)))
    }

    async fn store(&self, draft: Draft, replaces: Option<u64>) -> Result<Option<u64>> {
        match self.storage.put(T::KIND, draft, replaces).await {
            Ok(version) => Ok(Some(version)),
            Err(sutler_store::Error::Conflict) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn fresh_version(&self, key: &str) -> Result<Option<Versions<T>>> {
        let known = self.cached_version(key);
        let record = self.storage.get(T::KIND, key).await?;
        if let (None, Some((version, _))) = (&record, known) {
            self.forget(key, version);
        }
        record.map(|record| self.read(&record)).transpose()
    }

    fn read(&self, Record { key, version, body }: &Record) -> Result<Versions<T>> {
        match self.cached_version(key) {
            Some(known) if known.0 >= *version => Ok(known),
            _ => Ok((*version, self.remember(key, *version, self.decode(key, body)?))),
        }
    }

    fn decode(&self, key: &str, body: &[u8]) -> Result<Arc<T>> {
        let lock = self.lock(key);
        let own = lock.last_put.lock().as_ref().filter(|(put, _)| put == body).map(|(_, record)| record.clone());
        own.map_or_else(|| decode(key, body).map(Arc::new), Ok)
    }

    fn cached_version(&self, key: &str) -> Option<Versions<T>> {
        self.cache.as_ref()?.get(key)
    }

    fn remember(&self, key: &str, version: u64, record: Arc<T>) -> Arc<T> {
        self.change_cache(key, |cache| cache.put(key, version, &record));
        record
    }

    fn forget(&self, key: &str, version: u64) {
        self.change_cache(key, |cache| cache.remove(key, version));
    }

    fn change_cache(&self, key: &str, change: impl FnOnce(&Cache<T>)) {
        self.cache.as_ref().map(change);
        self.locks.lock().get(key).inspect(|lock| lock.changed.notify_waiters());
    }

    fn lock<'a>(&'a self, key: &'a str) -> KeyLockUse<'a, T> {
        let lock = self.locks.lock().entry(key.to_owned()).or_default().clone();
        KeyLockUse { locks: &self.locks, key, lock: Some(lock) }
    }
}

/// For the kinds that are all kept in memory.
impl<T: Stored> Collection<T> {
    /// `milestone` is what a record's tombstone tells of it.
    pub fn with_cache(storage: Arc<dyn Storage>, milestone: fn(&T) -> Milestone) -> Self {
        Self { cache: Some(Cache::new(milestone)), ..Self::new(storage) }
    }

    /// `listener` is given the record before and after each change.
    pub fn listen(&self, listener: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static) {
        self.cache.as_ref().map(|cache| cache.listen(Box::new(listener))).unwrap_or_default();
    }

    pub fn cached(&self, key: &str) -> Option<Arc<T>> {
        self.cached_version(key).map(|(_, record)| record)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.cache.as_ref().map(Cache::all).unwrap_or_default()
    }

    pub fn with(&self, term: &Term) -> Vec<Arc<T>> {
        self.view(|contents| contents.with(term).cloned().collect())
    }

    /// All records as of one moment. Writers wait meanwhile.
    pub(super) fn view<R>(&self, read: impl FnOnce(&Contents<T>) -> R) -> R {
        read(&self.cache.as_ref().expect("this kind is kept in memory").contents())
    }

    /// How far a record had come that this replica lately saw go.
    pub fn tombstone(&self, key: &str) -> Option<Milestone> {
        self.cache.as_ref()?.tombstone(key)
    }

    /// The cache may say that a record is there, but only the store may say that it is not.
    pub async fn find(&self, key: &str) -> Result<Option<Arc<T>>> {
        match self.cached(key) {
            Some(record) => Ok(Some(record)),
            None => self.fresh(key).await,
        }
    }

    /// Waits until the cached record, or its absence, meets the condition.
    pub async fn until(&self, key: &str, condition: impl Fn(Option<&T>) -> bool) {
        let lock = self.lock(key);
        loop {
            let changed = lock.changed.notified();
            if condition(self.cached(key).as_deref()) {
                return;
            }
            changed.await;
        }
    }

    pub async fn loaded(&self) {
        let _ = self.followed.subscribe().wait_for(Option::is_some).await;
    }

    /// The cache has every change up to this version.
    pub(super) fn followed(&self) -> u64 {
        self.followed.borrow().unwrap_or_default()
    }

    /// Brings the cache up to a version that the store has given out. Gives a version up to which it has every change,
    /// which is lower only if no record has a higher one.
    pub(super) async fn catch_up(&self, version: u64) -> Result<u64> {
        let mut followed = self.followed.subscribe();
        if tokio::time::timeout(LONGEST_LAG, followed.wait_for(|it| *it >= Some(version))).await.is_ok() {
            return Ok(self.followed());
        }
        Ok(self.reset(self.storage.list(T::KIND).await?).await)
    }

    /// Keeps the cache current. Never returns.
    pub async fn follow(&self) {
        let mut feed = self.storage.watch(T::KIND);
        while let Some(change) = feed.next().await {
            let version = match change {
                Change::Put(record) => {
                    or_leave_alone(self.read(&record));
                    record.version
                }
                Change::Delete { key, version } => {
                    self.forget(&key, version);
                    version
                }
                Change::Reset(records) => self.reset(records).await,
            };
            self.followed.send_replace(Some(version));
        }
    }

    /// Gives the highest version among them.
    async fn reset(&self, records: Vec<Record>) -> u64 {
        let latest = records.iter().map(|record| record.version).max().unwrap_or_default();
        let mut unlisted: BTreeSet<String> = self.cache.iter().flat_map(Cache::keys).collect();
        for record in records {
            unlisted.remove(&record.key);
            or_leave_alone(self.read(&record));
        }
        // The list may be older than this replica's own writes, so ask about each.
        for key in unlisted {
            if let Err(error) = self.fresh(&key).await {
                tracing::warn!(key, %error, "cannot tell whether a record is gone");
            }
        }
        latest
    }
}

impl Room {
    /// A record that is past the limit already may still be written, as long as it does not grow.
    fn check(self, body: &[u8], length_before: impl FnOnce() -> usize) -> Result<()> {
        let kib = match self {
            Self::Request => 768,
            Self::Result => 896,
            Self::Ending => return Ok(()),
        };
        if body.len() <= kib << 10
            || body.len() <= length_before() + NEGLIGIBLE_GROWTH
            || stored_size(body) <= kib << 10
        {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "its record would be larger than {kib} KiB when compressed; it holds the parameters, and the settings of \
             each resource"
        )))
    }
}

fn or_leave_alone<T>(read: Result<T>) -> Option<T> {
    read.inspect_err(|error| tracing::error!(%error, "a record is left alone")).ok()
}
