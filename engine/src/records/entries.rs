//! The resources of one record.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Index,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::entry::Entry;

/// By serial number, since an address holds two entries while one replaces the other. Copies share each entry until
/// it is changed. That also keeps the map's nodes small, which have room for eleven.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entries(BTreeMap<u32, Arc<Entry>>);

impl Entries {
    pub fn contains_key(&self, serial: &u32) -> bool {
        self.0.contains_key(serial)
    }

    pub fn get(&self, serial: &u32) -> Option<&Entry> {
        self.0.get(serial).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, serial: &u32) -> Option<&mut Entry> {
        self.0.get_mut(serial).map(Arc::make_mut)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&u32, &Entry)> + Clone {
        self.0.iter().map(|(serial, entry)| (serial, &**entry))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (u32, Entry)> {
        self.0.into_iter().map(|(serial, entry)| (serial, Arc::unwrap_or_clone(entry)))
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Entry> + Clone {
        self.0.values().map(Arc::as_ref)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.0.values_mut().map(Arc::make_mut)
    }

    pub fn next_serial(&self) -> u32 {
        self.0.last_key_value().map_or(0, |(serial, _)| serial + 1)
    }

    pub fn insert(&mut self, serial: u32, entry: Entry) {
        self.0.insert(serial, Arc::new(entry));
    }

    pub fn remove(&mut self, serial: &u32) {
        self.0.remove(serial);
    }

    pub fn retain(&mut self, keeps: impl Fn(&Entry) -> bool) {
        self.0.retain(|_, entry| keeps(entry));
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        let mut pairs = self.0.values().zip(other.0.values());
        self.0.keys().eq(other.0.keys()) && pairs.all(|(own, other)| Arc::ptr_eq(own, other) || own == other)
    }
}

impl Index<&u32> for Entries {
    type Output = Entry;

    fn index(&self, serial: &u32) -> &Entry {
        &self.0[serial]
    }
}

impl FromIterator<(u32, Entry)> for Entries {
    fn from_iter<I: IntoIterator<Item = (u32, Entry)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(serial, entry)| (serial, Arc::new(entry))).collect())
    }
}

/// Adds the secrets that a write takes out of the entries, and drops the oldest.
pub(crate) fn remember_secrets(former: &mut Vec<String>, before: &Entries, after: &Entries) {
    const MOST_BYTES: usize = 16 << 10;
    if before == after {
        return;
    }
    let held: HashSet<_> = after.values().flat_map(|entry| &entry.secrets).collect();
    for secret in
        before.values().flat_map(|entry| &entry.secrets).filter(|it| !held.contains(it) && it.len() <= MOST_BYTES / 2)
    {
        former.retain(|known| known != secret);
        former.push(secret.clone());
    }
    while former.iter().map(String::len).sum::<usize>() > MOST_BYTES {
        former.remove(0);
    }
}
