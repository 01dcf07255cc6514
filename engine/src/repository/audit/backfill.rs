//! A process may die between storing an operation and storing its entry. So the leader compares the trail with the
//! records' recent operations, and no record goes before the trail has all of its own.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::AuditLog;
use crate::records::{AuditEntry, Binding, Common, Managed, Mark, Operation};
use crate::repository::Collection;
use crate::support::{Result, later};

/// Between two comparisons. It is also the longest time from an operation's start to its admission.
const PERIOD: Duration = Duration::from_secs(60);
/// Longer than a leader lags with its comparisons, and than the election of the next one takes.
const LOOK_BACK: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 256;

pub(super) struct Progress {
    term_began: Timestamp,
    /// The trail has all earlier entries.
    unchecked_since: Timestamp,
    /// What this replica has told the trail since then, which saves it from reading that.
    told: HashMap<Mark, Told>,
}

#[derive(Clone, Copy)]
struct Told {
    at: Timestamp,
    /// Otherwise it is in the queue.
    is_stored: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { term_began: Timestamp::MAX, unchecked_since: Timestamp::MIN, told: HashMap::new() }
    }
}

impl Progress {
    pub fn note(&mut self, mark: Option<Mark>, at: Timestamp, is_stored: bool) {
        // A replica that has stopped comparing would never drop them.
        if self.term_began < Timestamp::MAX && at < later(self.unchecked_since.max(self.term_began), LOOK_BACK) {
            self.told.extend(mark.map(|mark| (mark, Told { at, is_stored })));
        }
    }

    fn told(&self, entry: &AuditEntry) -> Option<Told> {
        self.told.get(&entry.mark()?).copied()
    }

    fn advance(&mut self, to: Timestamp) {
        self.unchecked_since = self.unchecked_since.max(to);
        self.told.retain(|_, told| told.at >= to);
        self.told.shrink_to_fit();
    }
}

fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_sub(by).unwrap_or(Timestamp::MIN)
}

impl AuditLog {
    /// For one term of leadership. Never returns.
    pub async fn backfill(&self, bindings: &Collection<Binding>, retention: Duration) {
        let began = self.clock.now();
        // The last leader's comparisons stopped when it did, however long ago that was.
        let last = {
            let (instances, bindings) = (self.instances.all(), bindings.all());
            let commons = instances.iter().map(|it| &it.common).chain(bindings.iter().map(|it| &it.common));
            commons.flat_map(times).filter(|at| *at < earlier(began, LOOK_BACK)).max()
        };
        let unchecked_since = earlier(last.unwrap_or(earlier(began, LOOK_BACK)), LOOK_BACK);
        *self.backfill.lock() = Progress { term_began: began, unchecked_since, ..Progress::default() };
        loop {
            let now = self.clock.now();
            self.backfill.lock().advance(earlier(now, retention));
            let since = self.backfill.lock().unchecked_since;
            let mut due: Vec<_> = self.instances.all().iter().flat_map(|it| self.unconfirmed(&**it, since)).collect();
            due.extend(bindings.all().iter().flat_map(|it| self.unconfirmed(&**it, since)));
            match self.add_missing(due, since).await {
                Ok(()) => self.backfill.lock().advance(earlier(now, PERIOD)),
                Err(error) => tracing::warn!(%error, "the audit trail will be compared with the records later"),
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    /// Call it before the record is deleted. `last` is the operation that ends with that.
    pub async fn complete(&self, record: &impl Managed, last: Option<&Operation>) -> Result<()> {
        let (term_began, since) = {
            let progress = self.backfill.lock();
            (progress.term_began, progress.unchecked_since)
        };
        let mut due = self.unconfirmed(record, since);
        let ending = last.and_then(|last| AuditEntry::ending(record, last));
        if let Some(mut ending) = ending {
            let progress = self.backfill.lock();
            let tried = progress.told(&ending);
            if tried.is_none_or(|tried| !tried.is_stored) {
                // Each try makes the same entry. Once that is stored, so are those before it in the queue.
                ending.at = tried.map_or(ending.at, |tried| tried.at);
                due.retain(|entry| progress.told(entry).is_none());
                due.push(ending);
            }
        }
        // Only an earlier leader can have told of the end already. A second copy of any other entry does no harm.
        match due.iter().map(|it| it.at).chain(last.map(|it| it.started_at)).min() {
            Some(first) if first < term_began => self.add_missing(due, first).await,
            _ => self.add(due).await,
        }
    }

    fn unconfirmed(&self, record: &impl Managed, since: Timestamp) -> Vec<AuditEntry> {
        let mut due = AuditEntry::due(record, since);
        due.retain(|entry| self.backfill.lock().told(entry).is_none_or(|told| !told.is_stored));
        due
    }

    /// No copy of any of them is older than `since`.
    async fn add_missing(&self, mut due: Vec<AuditEntry>, since: Timestamp) -> Result<()> {
        if !due.is_empty() {
            let instances: HashSet<_> = due.iter().filter_map(|entry| entry.instance.as_deref()).collect();
            let found = match self.trail.marks(&instances, since).await {
                // A damaged record of the trail must hold nothing up.
                Err(error) if !error.is_transient() => HashSet::new(),
                found => found?,
            };
            due.retain(|entry| entry.mark().is_some_and(|mark| !found.contains(&mark)));
        }
        self.add(due).await
    }

    async fn add(&self, entries: Vec<AuditEntry>) -> Result<()> {
        stream::iter(entries).map(|entry| self.store(entry)).buffered(AT_ONCE).try_collect().await
    }
}

fn times(common: &Common) -> [Timestamp; 2] {
    [common.operation.started_at, common.operation.finished_at.unwrap_or(common.operation.started_at)]
}
