//! The audit trail's lasting form: batches are gathered into numbered segments, and each segment has an index.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_compositions::digest;
use sutler_store::Kind;

use super::{
    audit::{AuditBatch, AuditEntry},
    codec::{Stored, Versioned},
};

/// By the key that each was first stored under. One batch may be in several places.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AuditBatches(pub BTreeMap<String, AuditBatch>);

impl AuditBatches {
    pub fn add(&mut self, key: String, batch: AuditBatch) {
        if !batch.0.is_empty() {
            self.0.entry(key).or_default().merge(batch);
        }
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&AuditEntry) -> bool) {
        self.0.values_mut().for_each(|batch| batch.0.retain(&is_wanted));
        self.0.retain(|_, batch| !batch.0.is_empty());
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &AuditEntry> {
        self.0.values().flat_map(|batch| &batch.0)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AuditSegment {
    pub batches: AuditBatches,
    /// Nothing is added any more.
    pub is_full: bool,
}

/// Tells without reading a segment that it lacks an entry. It only ever admits more, so writers need no order.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SegmentIndex {
    pub number: u64,
    pub from: Timestamp,
    pub until: Timestamp,
    /// Sorted hashes of all that the entries can be filtered by.
    words: Vec<u32>,
    pub is_full: bool,
}

impl SegmentIndex {
    pub fn key(number: u64) -> String {
        format!("{number:010}")
    }

    pub fn empty(number: u64) -> Self {
        Self { number, from: Timestamp::MAX, until: Timestamp::MIN, words: Vec::new(), is_full: false }
    }

    pub fn add(&mut self, segment: &AuditSegment) {
        let mut words = BTreeSet::new();
        for entry in segment.batches.entries() {
            (self.from, self.until) = (self.from.min(entry.at), self.until.max(entry.at));
            let about = entry.about.iter().flat_map(|it| [&it.name, &it.team, &it.service]);
            words.extend(entry.platform.iter().chain(&entry.instance).chain(about).map(String::as_str));
            words.extend(entry.people().chain([Self::verb(entry.action.text())]));
        }
        self.words.extend(words.into_iter().map(Self::hash));
        self.words.sort_unstable();
        self.words.dedup();
        self.is_full |= segment.is_full;
    }

    /// The part of an action that is indexed.
    pub fn verb(action: &str) -> &str {
        action.split([' ', ',']).next().unwrap_or_default()
    }

    pub fn hash(word: &str) -> u32 {
        u32::from_str_radix(&digest::of_bytes(word.as_bytes())[..8], 16).expect("a digest is hexadecimal")
    }

    pub fn may_have(&self, hash: u32) -> bool {
        self.words.binary_search(&hash).is_ok()
    }
}

impl Versioned for AuditSegment {}

impl Stored for AuditSegment {
    const KIND: Kind = Kind::AuditSegment;
}

impl Versioned for SegmentIndex {}

impl Stored for SegmentIndex {
    const KIND: Kind = Kind::SegmentIndex;
}
