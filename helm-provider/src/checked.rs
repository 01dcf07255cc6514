//! What the check before an update has rendered, kept until the update applies it. It is only a cache.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sutler_compositions::provider::{Request, Result};

use crate::{records::Content, view::Reads};

const MOST_BYTES: usize = 32 << 20;
/// Longer than an update waits for its turn.
const LASTS: Duration = Duration::from_secs(600);

/// The digest of the spec, and the revision that was rendered.
pub type Key = (String, u64);

#[derive(Default)]
pub struct Checked(Mutex<HashMap<String, Entry>>);

struct Entry {
    key: Key,
    packed: Vec<u8>,
    reads: Reads,
    at: Instant,
}

impl Checked {
    pub fn put(&self, request: &Request, key: Key, content: &Content, reads: Reads) -> Result<()> {
        let entry = Entry { key, packed: content.pack()?, reads, at: Instant::now() };
        let mut entries = self.0.lock();
        entries.retain(|name, entry| *name != request.name && entry.at.elapsed() < LASTS);
        if entries.values().chain([&entry]).map(|entry| entry.packed.len()).sum::<usize>() <= MOST_BYTES {
            entries.insert(request.name.clone(), entry);
        }
        Ok(())
    }

    pub fn take(&self, request: &Request, key: &Key) -> Option<(Content, Reads)> {
        let entry = self.0.lock().remove(&request.name).filter(|it| it.key == *key && it.at.elapsed() < LASTS)?;
        Some((Content::unpack(&entry.packed)?, entry.reads))
    }
}
