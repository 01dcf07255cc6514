//! The stored trail of changes and credential reads.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{collection::Collection, storage::Storage};
use crate::records::{AuditAction, AuditBatch, AuditEntry, AuditOutcome, Caller, Operation, Subject};
use crate::support::{Clock, Error, Random, Result};

const BATCH: usize = 200;
const BACKLOG: usize = 20_000;
const RETRY: Duration = Duration::from_secs(1);
const READS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditFilter {
    pub platform: Option<String>,
    pub instance: Option<String>,
    pub since: Option<Timestamp>,
    /// Only earlier entries, for the next page.
    pub before: Option<Timestamp>,
    /// The newest so many; 200 unless given.
    pub limit: Option<usize>,
}

type Pending = (AuditEntry, oneshot::Sender<()>);

pub(crate) struct AuditLog {
    pub batches: Arc<Collection<AuditBatch>>,
    pending: mpsc::Sender<Pending>,
    clock: Clock,
    _writer: AbortOnDropHandle<()>,
}

impl AuditLog {
    pub fn start(storage: Arc<dyn Storage>, clock: Clock, random: Random) -> Self {
        let (batches, (pending, receiver)) = (Arc::new(Collection::new(storage)), mpsc::channel(BACKLOG));
        let writer = tokio::spawn(write_batches(batches.clone(), receiver, clock.clone(), random));
        Self { batches, pending, clock, _writer: AbortOnDropHandle::new(writer) }
    }

    /// Returns once the entry is stored. After an error it is still written when the store is back.
    pub async fn record(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: Option<&Subject>,
        outcome: AuditOutcome,
    ) -> Result<()> {
        self.store(AuditEntry::new(self.clock.now(), caller, action.into(), subject, outcome)).await
    }

    /// For what has happened already: a store that is away must not hold up or undo the answer.
    pub async fn record_soon(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: Option<&Subject>,
        outcome: AuditOutcome,
    ) {
        soon(self.record(caller, action, subject, outcome)).await;
    }

    pub async fn record_ending(&self, subject: &Subject, operation: &Operation) {
        soon(self.store(AuditEntry::ending(self.clock.now(), subject, operation))).await;
    }

    /// Records how a request was answered, and passes the answer on.
    pub async fn answered<T>(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: Option<&Subject>,
        answer: Result<T>,
    ) -> Result<T> {
        self.record_soon(caller, action, subject, AuditOutcome::of(&answer)).await;
        answer
    }

    async fn store(&self, entry: AuditEntry) -> Result<()> {
        tracing::info!(
            who = entry.who,
            request_id = entry.request_id,
            action = entry.action.to_string(),
            platform = entry.platform,
            instance = entry.instance,
            binding = entry.binding,
            outcome = entry.outcome.to_string(),
            "audit"
        );
        let unavailable = || Error::unavailable("the audit trail cannot be written");
        let (done, stored) = oneshot::channel();
        self.pending.try_send((entry, done)).map_err(|_| unavailable())?;
        stored.await.map_err(|_| unavailable())
    }

    /// Newest first.
    pub async fn read(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let limit = filter.limit.unwrap_or(200);
        let oldest = filter.since.map(key_prefix).unwrap_or_default();
        let mut keys = self.batches.keys().await?;
        keys.retain(|key| *key >= oldest);
        keys.sort_unstable_by(|a, b| b.cmp(a));
        let read = |key: String| async move { self.batches.fresh(&key).await };
        let mut batches = stream::iter(keys).map(read).buffered(READS_AT_ONCE);
        let mut found = Vec::new();
        while found.len() < limit
            && let Some(batch) = batches.try_next().await?
        {
            let entries = batch.map(Arc::unwrap_or_clone).unwrap_or_default().0;
            found.extend(entries.into_iter().rev().filter(|entry| {
                (filter.platform.is_none() || entry.platform == filter.platform)
                    && (filter.instance.is_none() || entry.instance == filter.instance)
                    && filter.since.is_none_or(|since| entry.at >= since)
                    && filter.before.is_none_or(|before| entry.at < before)
            }));
        }
        found.truncate(limit);
        Ok(found)
    }

    pub async fn expire(&self, retention: Duration) -> Result<()> {
        let oldest = key_prefix(self.clock.now().saturating_sub(retention).unwrap_or(Timestamp::MIN));
        for key in self.batches.keys().await?.iter().filter(|key| **key < oldest) {
            self.batches.delete(key, None).await?;
        }
        Ok(())
    }
}

async fn soon(write: impl Future<Output = Result<()>>) {
    let _ = tokio::time::timeout(Duration::from_secs(2), write).await;
}

/// Keys sort by time.
fn key_prefix(time: Timestamp) -> String {
    format!("{:018}", time.as_microsecond().max(0))
}

/// While the store fails, entries are kept for later, but nobody is kept waiting.
async fn write_batches(
    batches: Arc<Collection<AuditBatch>>,
    mut receiver: mpsc::Receiver<Pending>,
    clock: Clock,
    random: Random,
) {
    let mut unwritten: VecDeque<(AuditEntry, Option<oneshot::Sender<()>>)> = VecDeque::new();
    // The key and size of a batch that may have been stored, so that trying it again doubles nothing.
    let mut attempt = None;
    loop {
        let mut arrived = Vec::new();
        if attempt.is_some() {
            let _ = tokio::time::timeout(RETRY, receiver.recv_many(&mut arrived, BACKLOG)).await;
        } else if unwritten.is_empty() && receiver.recv_many(&mut arrived, BATCH).await == 0 {
            return;
        }
        let room = BACKLOG - unwritten.len();
        unwritten.extend(arrived.into_iter().take(room).map(|(entry, waiter)| (entry, Some(waiter))));
        let (key, size) = attempt.take().unwrap_or_else(|| {
            (format!("{}-{:08x}", key_prefix(clock.now()), random.value::<u32>()), unwritten.len().min(BATCH))
        });
        let entries = unwritten.iter().take(size).map(|(entry, _)| entry.clone()).collect();
        match batches.create(&key, AuditBatch(entries)).await {
            Ok(_) => unwritten.drain(..size).filter_map(|(_, waiter)| waiter).for_each(|waiter| {
                let _ = waiter.send(());
            }),
            Err(error) => {
                tracing::warn!(%error, "the audit trail cannot be written yet");
                unwritten.iter_mut().rev().map_while(|(_, waiter)| waiter.take()).for_each(drop);
                attempt = Some((key, size));
            }
        }
    }
}
