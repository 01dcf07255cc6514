//! The stored trail of changes and credential reads. Entries that arrive together share one record.

use std::{collections::VecDeque, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_store::{Kind, Store};
use tokio::sync::{mpsc, oneshot};

use crate::{Caller, Engine, Error, Result, Subject, codec, record::Work};

const BATCH: usize = 200;
const BACKLOG: usize = 20_000;
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_TEXT: usize = 1024;
const READS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub at: Timestamp,
    pub who: String,
    pub on_behalf_of: Option<String>,
    pub request_id: Option<String>,
    /// Such as `create`, `unbind` or `read credentials`.
    pub action: String,
    pub platform: Option<String>,
    pub instance: Option<String>,
    pub binding: Option<String>,
    /// `accepted`, `succeeded`, `refused: …` or `failed: …`.
    pub outcome: String,
}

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

impl AuditEntry {
    pub(crate) fn new(caller: &Caller, action: &str, subject: Option<&Subject>, outcome: &str) -> Self {
        let short = |text: &str| text.chars().take(LONGEST_TEXT).collect::<String>();
        Self {
            at: Timestamp::now(),
            who: short(&caller.name),
            on_behalf_of: caller.on_behalf_of.as_deref().map(short),
            request_id: caller.request_id.as_deref().map(short),
            action: short(action),
            platform: subject.map(|subject| subject.instance().platform.clone()),
            instance: subject.map(|subject| short(&subject.instance().id)),
            binding: match subject {
                Some(Subject::Binding(binding)) => Some(short(&binding.id)),
                _ => None,
            },
            outcome: short(outcome),
        }
    }

    /// How an accepted operation ended.
    pub(crate) fn ending(subject: &Subject, work: &Work, outcome: &str) -> Self {
        let operation = &work.operation;
        let mut caller = Caller::new(&operation.requested_by, crate::Role::Previewer);
        caller.request_id.clone_from(&operation.request_id);
        Self::new(&caller, operation.kind.verb(), Some(subject), outcome)
    }
}

type Pending = (AuditEntry, oneshot::Sender<()>);

pub(crate) struct Audit(mpsc::Sender<Pending>);

impl Audit {
    pub fn start(store: Store) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        tokio::spawn(write_batches(store, receiver));
        Self(sender)
    }

    /// Returns once the entry is stored. After an error it is still written when the store is back.
    pub async fn record(&self, entry: AuditEntry) -> Result<()> {
        tracing::info!(
            who = entry.who,
            request_id = entry.request_id,
            action = entry.action,
            platform = entry.platform,
            instance = entry.instance,
            binding = entry.binding,
            outcome = entry.outcome,
            "audit"
        );
        let unavailable = || Error::Unavailable("the audit trail cannot be written".into());
        let (done, stored) = oneshot::channel();
        self.0.try_send((entry, done)).map_err(|_| unavailable())?;
        stored.await.map_err(|_| unavailable())
    }
}

/// Keys sort by time.
fn key_prefix(time: Timestamp) -> String {
    format!("{:018}", time.as_microsecond().max(0))
}

pub(crate) async fn write_entries(store: &Store, key: String, entries: &[AuditEntry]) -> Result<()> {
    match store.create(Kind::Audit, codec::encode(key, Default::default(), &entries)).await {
        Ok(_) | Err(sutler_store::Error::Conflict) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// While the store fails, entries are kept for later, but nobody is kept waiting.
async fn write_batches(store: Store, mut receiver: mpsc::Receiver<Pending>) {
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
            (format!("{}-{:08x}", key_prefix(Timestamp::now()), rand::random::<u32>()), unwritten.len().min(BATCH))
        });
        let entries: Vec<_> = unwritten.iter().take(size).map(|(entry, _)| entry.clone()).collect();
        match write_entries(&store, key.clone(), &entries).await {
            Ok(()) => unwritten.drain(..size).filter_map(|(_, waiter)| waiter).for_each(|waiter| {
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

impl Engine {
    /// Newest first.
    pub async fn audit_trail(&self, caller: &Caller, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        caller.must_be_operator("read the audit trail")?;
        let limit = filter.limit.unwrap_or(200);
        let oldest = filter.since.map(key_prefix).unwrap_or_default();
        let mut keys = self.store.keys(Kind::Audit).await?;
        keys.retain(|key| *key >= oldest);
        keys.sort_unstable_by(|a, b| b.cmp(a));
        let read = |key: String| async move { self.store.get(Kind::Audit, &key).await };
        let mut records = stream::iter(keys).map(read).buffered(READS_AT_ONCE);
        let mut found = Vec::new();
        while found.len() < limit
            && let Some(record) = records.try_next().await?
        {
            let entries: Vec<AuditEntry> = record.as_ref().map(codec::decode).transpose()?.unwrap_or_default();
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

    /// For a way in to tell of a login that it has granted.
    pub async fn record_access(&self, caller: &Caller, action: &str) {
        self.audit_soon(AuditEntry::new(caller, action, None, "succeeded")).await;
    }

    /// Records how a request was answered, and passes the answer on.
    pub(crate) async fn audited<T>(
        &self,
        caller: &Caller,
        action: &str,
        subject: Option<&Subject>,
        answer: Result<T>,
    ) -> Result<T> {
        let outcome = match &answer {
            Ok(_) => "accepted".to_owned(),
            Err(error @ (Error::Unavailable(_) | Error::Internal(_))) => format!("failed: {error}"),
            Err(error) => format!("refused: {error}"),
        };
        self.audit_soon(AuditEntry::new(caller, action, subject, &outcome)).await;
        answer
    }

    /// For what has happened already: a store that is away must not hold up or undo the answer.
    pub(crate) async fn audit_soon(&self, entry: AuditEntry) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.audit.record(entry)).await;
    }

    pub(crate) async fn expire_audit_trail(&self) -> Result<()> {
        let start = Timestamp::now().saturating_sub(self.settings.audit_retention).unwrap_or(Timestamp::MIN);
        let oldest = key_prefix(start);
        for key in self.store.keys(Kind::Audit).await?.iter().filter(|key| **key < oldest) {
            self.store.delete(Kind::Audit, key, None).await?;
        }
        Ok(())
    }
}
