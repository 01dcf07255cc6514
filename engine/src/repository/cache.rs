//! The latest known version of each record of one kind, and who is told when it changes.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::RwLock;

use crate::records::Milestone;

const TOMBSTONES: usize = 10_000;

/// A record's version in the store, and its value.
pub(super) type Versions<T> = (u64, Arc<T>);

/// Is given the record before and after each change.
type Listener<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send + Sync>;

pub(super) struct Cache<T> {
    contents: RwLock<Contents<T>>,
    listeners: RwLock<Vec<Listener<T>>>,
    milestone: fn(&T) -> Milestone,
}

struct Contents<T> {
    records: BTreeMap<String, Versions<T>>,
    /// Keep a late event from bringing a deleted record back, and answer polls that come after the end.
    tombstones: HashMap<String, (u64, Milestone)>,
    oldest_tombstones: VecDeque<String>,
}

impl<T> Cache<T> {
    pub fn new(milestone: fn(&T) -> Milestone) -> Self {
        let (records, tombstones, oldest_tombstones) = Default::default();
        let contents = RwLock::new(Contents { records, tombstones, oldest_tombstones });
        Self { contents, listeners: RwLock::default(), milestone }
    }

    pub fn listen(&self, listener: Listener<T>) {
        self.listeners.write().push(listener);
    }

    pub fn get(&self, key: &str) -> Option<Versions<T>> {
        self.contents.read().records.get(key).cloned()
    }

    pub fn keys(&self) -> Vec<String> {
        self.contents.read().records.keys().cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.contents.read().records.values().map(|(_, record)| record.clone()).collect()
    }

    pub fn tombstone(&self, key: &str) -> Option<Milestone> {
        self.contents.read().tombstones.get(key).map(|(_, milestone)| *milestone)
    }

    /// Does nothing if a later version is known.
    pub fn put(&self, key: &str, version: u64, record: &Arc<T>) {
        let mut contents = self.contents.write();
        let known = contents.records.get(key).map(|it| it.0).or(contents.tombstones.get(key).map(|it| it.0));
        if known.is_none_or(|known| known < version) {
            let before = contents.records.insert(key.to_owned(), (version, record.clone()));
            drop(contents);
            self.announce(before.as_ref().map(|(_, record)| &**record), Some(record));
        }
    }

    /// Does nothing if a later version is known.
    pub fn remove(&self, key: &str, version: u64) {
        let mut contents = self.contents.write();
        if contents.records.get(key).is_none_or(|known| known.0 > version) {
            return;
        }
        let Some((_, before)) = contents.records.remove(key) else { return };
        if contents.tombstones.insert(key.to_owned(), (version, (self.milestone)(&before))).is_none() {
            contents.oldest_tombstones.push_back(key.to_owned());
        }
        if contents.oldest_tombstones.len() > TOMBSTONES
            && let Some(oldest) = contents.oldest_tombstones.pop_front()
        {
            contents.tombstones.remove(&oldest);
        }
        drop(contents);
        self.announce(Some(&before), None);
    }

    fn announce(&self, before: Option<&T>, after: Option<&T>) {
        self.listeners.read().iter().for_each(|listener| listener(before, after));
    }
}
