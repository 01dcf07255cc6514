//! Where audit entries are kept. Any replica moves batches into segments: it writes the segment, then its index, and
//! only then deletes the batches. A reader looks in the opposite order, so it misses none, and merges what it sees twice.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::filter::AuditFilter;
use crate::records::{
    AuditBatch, AuditBatches, AuditEntry, AuditSegment, InstanceRef, Mark, Milestone, SegmentIndex, encode,
};
use crate::repository::{
    collection::{Collection, Listed, Room, Write},
    storage::Storage,
};
use crate::support::{Error, Result};

pub(super) const BATCHES_TO_GATHER: usize = 32;
/// Before compression, so a segment fits into any store. That is about 1,500 entries.
const SEGMENT_BYTES: usize = 512 << 10;
const REQUESTS_AT_ONCE: usize = 8;
const DEFAULT_LIMIT: usize = 200;

pub(crate) struct Trail {
    pub(super) batches: Collection<AuditBatch>,
    segments: Collection<AuditSegment>,
    pub indexes: Collection<SegmentIndex>,
}

impl Trail {
    pub(super) fn new(storage: Arc<dyn Storage>) -> Self {
        Self {
            batches: Collection::new(storage.clone()),
            segments: Collection::new(storage.clone()),
            indexes: Collection::with_cache(storage, |_| Milestone::Provisioned),
        }
    }

    /// Newest first. `named` has the instances that have the filter's name now.
    pub(super) async fn read(&self, filter: &AuditFilter, named: &[InstanceRef]) -> Result<Vec<AuditEntry>> {
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
        let found = self.find(filter.of_segments(named), |entry| filter.admits(entry, named), limit).await?;
        let mut entries: Vec<_> = found.0.into_values().flat_map(|batch| batch.0).rev().collect();
        let key = |entry: &AuditEntry| Some((entry.mark()?, entry.at));
        let originals: HashSet<_> = entries.iter().filter(|entry| !entry.backfilled).filter_map(key).collect();
        let mut seen = HashSet::new();
        entries.retain(|it| key(it).is_none_or(|key| !(it.backfilled && originals.contains(&key)) && seen.insert(key)));
        entries.sort_by_key(|entry| Reverse(entry.at));
        let last = entries.iter().take(limit).next_back().map(|entry| entry.at);
        entries.retain(|entry| last.is_some_and(|last| entry.at >= last));
        Ok(entries)
    }

    /// Of the entries about these instances' operations from `since` on, and perhaps of more.
    pub(super) async fn marks(&self, instances: &HashSet<&str>, since: Timestamp) -> Result<HashSet<Mark>> {
        let hashes: Vec<_> = instances.iter().map(|id| SegmentIndex::hash(id)).collect();
        let may_have = |index: &SegmentIndex| index.until >= since && hashes.iter().any(|hash| index.may_have(*hash));
        let marks = parking_lot::Mutex::new(HashSet::new());
        let note = |entry: &AuditEntry| {
            marks.lock().extend(entry.mark());
            false
        };
        self.find(may_have, note, usize::MAX).await?;
        Ok(marks.into_inner())
    }

    /// The whole trail, a segment's worth at a time.
    pub async fn pieces(&self) -> Result<impl Stream<Item = Result<AuditBatches>>> {
        let loose = AuditBatches(self.batches.list().await?.into_iter().map(|it| (it.key, it.value)).collect());
        let numbers: Vec<_> = self.current_indexes().await?.iter().map(|index| index.number).collect();
        Ok(stream::iter([Ok(loose)]).chain(stream::iter(numbers).then(|number| self.segment(number))))
    }

    async fn segment(&self, number: u64) -> Result<AuditBatches> {
        Ok(Arc::unwrap_or_clone(self.segments.fresh(&SegmentIndex::key(number)).await?.unwrap_or_default()).batches)
    }

    /// The newest `limit` of the wanted entries, and perhaps more.
    async fn find(
        &self,
        may_have: impl Fn(&SegmentIndex) -> bool,
        is_wanted: impl Fn(&AuditEntry) -> bool,
        limit: usize,
    ) -> Result<AuditBatches> {
        let mut found = AuditBatches::default();
        let add = |found: &mut AuditBatches, key, mut batch: AuditBatch| {
            batch.0.retain(&is_wanted);
            found.add(key, batch);
        };
        self.batches.list().await?.into_iter().for_each(|batch| add(&mut found, batch.key, batch.value));
        let mut indexes = self.current_indexes().await?;
        indexes.retain(|index| may_have(index));
        indexes.sort_by_key(|index| Reverse(index.until));
        for index in indexes {
            // A batch may have waited, so segments overlap in time. A backfilled entry may be a second copy.
            let is_newer = |entry: &&AuditEntry| entry.at > index.until && !entry.backfilled;
            if limit < usize::MAX && found.entries().filter(is_newer).count() >= limit {
                break;
            }
            self.segment(index.number).await?.0.into_iter().for_each(|(key, batch)| add(&mut found, key, batch));
        }
        Ok(found)
    }

    /// Oldest first. The index of a full segment is final, so only the last few are read from the store.
    async fn current_indexes(&self) -> Result<Vec<Arc<SegmentIndex>>> {
        self.indexes.loaded().await;
        let known = self.indexes.all();
        for open in known.iter().filter(|index| !index.is_full) {
            self.indexes.fresh(&SegmentIndex::key(open.number)).await?;
        }
        let mut next = known.last().map_or(0, |last| last.number + 1);
        while self.indexes.fresh(&SegmentIndex::key(next)).await?.is_some() {
            next += 1;
        }
        Ok(self.indexes.all())
    }

    /// Moves the batches into segments, if there are enough of them.
    pub(super) async fn gather(&self) -> Result<()> {
        self.gather_listed(self.batches.list().await?).await
    }

    async fn gather_listed(&self, listed: Vec<Listed<AuditBatch>>) -> Result<()> {
        if listed.len() < BATCHES_TO_GATHER {
            return Ok(());
        }
        let (versions, batches): (Vec<_>, Vec<_>) =
            listed.into_iter().map(|it| ((it.key.clone(), it.version), (it.key, it.value))).unzip();
        self.add(AuditBatches(batches.into_iter().collect())).await?;
        let delete =
            |(key, version): (String, u64)| async move { self.batches.delete(&key, Some(version)).await.map(drop) };
        stream::iter(versions).map(delete).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// Adds those of another broker's batches that tell something new.
    pub async fn import(&self, mut batches: AuditBatches) -> Result<()> {
        let times = || batches.entries().map(|entry| entry.at);
        let Some((from, until)) = times().min().zip(times().max()) else { return Ok(()) };
        let known = self.find(|index| index.until >= from && index.from <= until, |_| true, usize::MAX).await?;
        batches.0.retain(|key, batch| {
            let mut merged = known.0.get(key).cloned().unwrap_or_default();
            let before = merged.0.len();
            merged.merge(batch.clone());
            merged.0.len() > before
        });
        self.add(batches).await
    }

    /// Adding the same again changes nothing for readers.
    async fn add(&self, batches: AuditBatches) -> Result<()> {
        let batches: Vec<_> = batches.0.into_iter().collect();
        let last = self.current_indexes().await?.pop();
        let (mut left, mut number) = (&batches[..], last.map_or(0, |last| last.number + u64::from(last.is_full)));
        while !left.is_empty() {
            let key = SegmentIndex::key(number);
            let filled = self.segments.swap(&key, Room::Ending, |stored| {
                let mut segment = stored.cloned().unwrap_or_default();
                let taken = fill(&mut segment, left);
                Ok((if stored == Some(&segment) { Write::Nothing } else { Write::Put(segment) }, taken))
            });
            let (segment, taken) = filled.await?;
            let segment = segment.ok_or_else(|| Error::internal("a segment of the audit trail was not stored"))?;
            let indexed = self.indexes.swap(&key, Room::Ending, |stored| {
                let mut index = stored.cloned().unwrap_or_else(|| SegmentIndex::empty(number));
                index.add(&segment);
                Ok((if stored == Some(&index) { Write::Nothing } else { Write::Put(index) }, ()))
            });
            indexed.await?;
            (left, number) = (&left[taken..], number + 1);
        }
        Ok(())
    }

    /// Removes the batches that have no entry since `oldest`.
    pub(super) async fn expire(&self, oldest: Timestamp) -> Result<()> {
        let is_kept = |batch: &AuditBatch| batch.0.iter().any(|entry| entry.at >= oldest);
        let (kept, old): (Vec<_>, Vec<_>) = self.batches.list().await?.into_iter().partition(|it| is_kept(&it.value));
        for Listed { key, version, .. } in old {
            self.batches.delete(&key, Some(version)).await?;
        }
        let indexes = self.current_indexes().await?;
        for (place, index) in indexes.iter().enumerate().filter(|(_, index)| index.from < oldest) {
            let key = SegmentIndex::key(index.number);
            // The last one stays, so that no number is used twice.
            if index.until < oldest && index.is_full && place + 1 < indexes.len() {
                self.segments.delete(&key, None).await?;
                self.indexes.delete_if(&key, |_| true).await?;
            } else {
                let trim = |segment: &mut AuditSegment| {
                    segment.batches.0.retain(|_, batch| is_kept(batch));
                    Ok(())
                };
                self.segments.update(&key, Room::Ending, trim).await?;
            }
        }
        self.gather_listed(kept).await
    }
}

/// Gives how many of the batches it has taken.
fn fill(segment: &mut AuditSegment, batches: &[(String, AuditBatch)]) -> usize {
    let mut size = encode(segment).len();
    for (taken, (key, batch)) in batches.iter().enumerate() {
        size += key.len() + encode(batch).len();
        segment.is_full |= size > SEGMENT_BYTES && !segment.batches.0.is_empty();
        if segment.is_full {
            return taken;
        }
        segment.batches.add(key.clone(), batch.clone());
    }
    batches.len()
}
