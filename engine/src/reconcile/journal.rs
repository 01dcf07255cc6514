//! One pass's working copy of a status, and the one way by which the reconciler writes to a record.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    AuditEntry, Engine, Error, OperationState, Result, Subject,
    record::{Status, Work},
    table::{Row, Table},
};

/// How long an intent waits for the resources that are still being observed, so that they share one write.
const GATHERING: Duration = Duration::from_millis(20);

pub(crate) struct Journal<'a> {
    pub engine: &'a Engine,
    pub subject: Subject,
    key: String,
    slug: String,
    generation: u64,
    writer: u32,
    term: u64,
    notes: Mutex<Notes>,
    /// The last request that a write has covered, and whether the operation was still current then.
    covered: tokio::sync::Mutex<(u64, bool)>,
    observing: watch::Sender<usize>,
}

struct Notes {
    status: Status,
    events: Vec<String>,
    requests: u64,
}

impl<'a> Journal<'a> {
    pub fn new(engine: &'a Engine, subject: Subject, row: &impl Row) -> Self {
        let work = row.work();
        let (term, mut status) = (engine.term.load(Ordering::Relaxed), work.status.clone());
        status.take_over(term, engine.end_of_doubt());
        Self {
            engine,
            subject,
            key: row.key(),
            slug: work.slug.clone(),
            generation: work.operation.generation,
            writer: rand::random(),
            term,
            notes: Mutex::new(Notes { status, events: Vec::new(), requests: 0 }),
            covered: Default::default(),
            observing: watch::channel(0).0,
        }
    }

    pub fn status<T>(&self, access: impl FnOnce(&mut Status) -> T) -> T {
        access(&mut self.notes.lock().status)
    }

    /// Adds to the timeline.
    pub fn note(&self, event: String) {
        tracing::info!("{event}");
        self.notes.lock().events.push(event);
    }

    pub async fn observing<T>(&self, observation: impl Future<Output = T>) -> T {
        self.observing.send_modify(|count| *count += 1);
        let result = observation.await;
        self.observing.send_modify(|count| *count -= 1);
        result
    }

    /// Stores the status, or has the store confirm it. Fails unless the wish behind this pass still stands, so
    /// no effect rests on a cache.
    pub async fn intend(&self) -> Result<()> {
        let request = self.count_request();
        // Lets the other resources of this pass begin their observations.
        tokio::task::yield_now().await;
        let _ = tokio::time::timeout(GATHERING, self.observing.subscribe().wait_for(|count| *count == 0)).await;
        // The answer may have been long on its way, or this process frozen.
        if self.cover(request).await? && self.engine.leadership.is_held() { Ok(()) } else { Err(superseded()) }
    }

    /// `intend`, before an effect that makes something. Should this term end first, the next one knows to sweep.
    pub async fn intend_to_make(&self) -> Result<()> {
        self.status(|status| status.acting = Some(self.term));
        self.intend().await
    }

    /// Stores the status, and tells whether the wish behind this pass still stands.
    pub async fn save(&self) -> Result<bool> {
        self.cover(self.count_request()).await
    }

    /// Any write that began after the request will do.
    async fn cover(&self, request: u64) -> Result<bool> {
        let mut covered = self.covered.lock().await;
        if covered.0 < request {
            let latest = self.count_request();
            let is_current = match self.subject {
                Subject::Instance(_) => self.write(&self.engine.instances, |_| {}).await?.1,
                Subject::Binding(_) => self.write(&self.engine.bindings, |_| {}).await?.1,
            };
            *covered = (latest, is_current);
        }
        Ok(covered.1)
    }

    /// Stores the status and, if the wish still stands, `edit`. Costs no request if neither changes anything.
    pub async fn conclude<T: Row>(&self, table: &Table<T>, edit: impl Fn(&mut T)) -> Result<Arc<T>> {
        let _turn = self.covered.lock().await;
        let cached = table.cached(&self.key).ok_or_else(superseded)?;
        let mut trial = T::clone(&cached);
        edit(&mut trial);
        let is_clean = {
            let notes = self.notes.lock();
            notes.events.is_empty() && notes.status == cached.work().status
        };
        if is_clean && trial == *cached {
            return Ok(cached);
        }
        let (row, is_current) = self.write(table, edit).await?;
        if !is_current {
            return Err(superseded());
        }
        let (before, after) = (&cached.work().operation, &row.work().operation);
        if before.is_running() && !after.is_running() {
            self.report_ending(row.work()).await;
        }
        Ok(row)
    }

    pub async fn report_ending(&self, work: &Work) {
        let operation = &work.operation;
        let (label, outcome) = match operation.state {
            OperationState::Failed if operation.refused => ("refused", format!("refused: {}", operation.description)),
            OperationState::Failed => ("failed", format!("failed: {}", operation.description)),
            _ => ("succeeded", "succeeded".to_owned()),
        };
        tracing::info!(operation = operation.kind.verb(), outcome = label, cause = operation.description, "ended");
        self.engine.metrics.operation_ended(operation, label);
        self.engine.audit_soon(AuditEntry::ending(&self.subject, work, &outcome)).await;
    }

    fn count_request(&self) -> u64 {
        let mut notes = self.notes.lock();
        notes.requests += 1;
        notes.requests
    }

    async fn write<T: Row>(&self, table: &Table<T>, edit: impl Fn(&mut T)) -> Result<(Arc<T>, bool)> {
        let (status, events) = {
            let notes = self.notes.lock();
            (notes.status.clone(), notes.events.clone())
        };
        let written = table.update(&self.key, |row| {
            let stored = &row.work().status;
            let is_ours = stored.sequence == status.sequence || stored.writer == self.writer;
            if !self.engine.leadership.is_held() || row.work().slug != self.slug || !is_ours {
                return Err(superseded());
            }
            let is_current = row.work().operation.generation == self.generation && !row.is_paused();
            let before = std::mem::replace(&mut row.work_mut().status, status.clone());
            events.iter().for_each(|event| row.work_mut().note(event.clone()));
            if is_current {
                edit(row);
            }
            let after = &mut row.work_mut().status;
            (after.sequence, after.writer) = (before.sequence, before.writer);
            if *after != before {
                (after.sequence, after.writer) = (before.sequence + 1, self.writer);
            }
            Ok(is_current)
        });
        let (row, is_current) = written.await?.ok_or_else(superseded)?;
        let mut notes = self.notes.lock();
        (notes.status.sequence, notes.status.writer) = (row.work().status.sequence, row.work().status.writer);
        notes.events.drain(..events.len());
        Ok((row, is_current))
    }
}

fn superseded() -> Error {
    Error::Busy("a newer request or another replica has taken over".into())
}
