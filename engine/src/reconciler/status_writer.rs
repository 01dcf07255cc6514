//! One pass's working copy of a status, and the one way by which the reconciler writes to a record.

use std::{
    mem::{Discriminant, discriminant},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Reconciler;
use crate::planner::EntryWriter;
use crate::records::{Dependants, Entry, EventKind, Managed, Operation, Stage, Status, Subject, TimelineEntry, Token};
use crate::repository::{Collection, Room};
use crate::support::{Error, Result};

/// How long an intent waits for the resources that are still being observed, so that they share one write.
const GATHERING: Duration = Duration::from_millis(20);

/// Which request a record is at, and how far. A pass acts only while that is as it found or left it.
#[derive(Clone, PartialEq)]
pub(super) struct Position {
    token: Token,
    stage: Option<Discriminant<Stage>>,
    is_suspended: bool,
}

impl Position {
    pub fn of(record: &impl Managed) -> Self {
        let common = record.common();
        let stage = common.operation.running_stage().map(discriminant);
        Self { token: common.token(), stage, is_suspended: record.phase().is_suspended() }
    }

    /// The same request, stopped by someone else.
    pub fn is_aborted_in(&self, record: &impl Managed) -> bool {
        let now = Self::of(record);
        now.token == self.token && now.stage != self.stage
    }
}

pub(super) struct StatusWriter<'a, T> {
    pub subject: Subject,
    reconciler: &'a Reconciler,
    collection: &'a Collection<T>,
    key: String,
    id: u32,
    pub term: u64,
    draft: Mutex<Draft>,
    /// Held during a write. The number of the last call for one that a write has served.
    served: tokio::sync::Mutex<u64>,
    all_observed: Notify,
}

struct Draft {
    status: Status,
    events: Vec<TimelineEntry>,
    position: Position,
    /// Whether the position was still the record's at the last write.
    is_current: bool,
    /// Once a status has been too large, no later one of this pass is stored: it would lack an intent.
    overflow: Option<Error>,
    /// The keys and slugs of the bindings that this pass is the first to take up.
    offered: Vec<(String, String)>,
    calls: u64,
    observing: usize,
}

impl<'a, T: Managed> StatusWriter<'a, T> {
    pub fn new(reconciler: &'a Reconciler, collection: &'a Collection<T>, record: &T, term: u64) -> Self {
        let mut status = record.common().status.clone();
        status.take_over(term, reconciler.end_of_late_effects());
        let position = Position::of(record);
        let draft = Draft {
            status,
            events: Vec::new(),
            position,
            is_current: true,
            overflow: None,
            offered: Vec::new(),
            calls: 0,
            observing: 0,
        };
        Self {
            subject: record.subject(),
            reconciler,
            collection,
            key: record.key(),
            id: reconciler.repository.random.value(),
            term,
            draft: Mutex::new(draft),
            served: Default::default(),
            all_observed: Notify::new(),
        }
    }

    /// What is put here is stored even if a newer request has come. So it is for facts, never for decisions.
    pub fn status<R>(&self, access: impl FnOnce(&mut Status) -> R) -> R {
        access(&mut self.draft.lock().status)
    }

    /// Adds to the timeline.
    pub fn note(&self, kind: EventKind, message: String) {
        let event = TimelineEntry { at: self.reconciler.repository.clock.now(), kind, message };
        tracing::info!("{}", event.text());
        self.draft.lock().events.push(event);
    }

    pub async fn observing<R>(&self, observation: impl Future<Output = R>) -> R {
        self.draft.lock().observing += 1;
        let result = observation.await;
        self.draft.lock().observing -= 1;
        self.all_observed.notify_waiters();
        result
    }

    /// Stores the status, or has the store confirm it. Fails unless the request behind this pass still stands, so
    /// no effect rests on a cache.
    pub async fn intend(&self, room: Room) -> Result<()> {
        let call = self.count_call();
        // Lets the other resources of this pass begin their observations.
        tokio::task::yield_now().await;
        let gathered = async {
            while let (changed, 1..) = (self.all_observed.notified(), self.observers()) {
                changed.await;
            }
        };
        let _ = tokio::time::timeout(GATHERING, gathered).await;
        self.serve(call, room).await?;
        // The answer may have been long on its way, or this process frozen.
        if self.draft.lock().is_current && self.reconciler.election.is_held() { Ok(()) } else { Err(superseded()) }
    }

    /// `intend`, before an effect that makes something. Should this term end first, the next one knows to sweep.
    pub async fn intend_to_make(&self) -> Result<()> {
        self.status(|status| status.effects_of = Some(self.term));
        self.intend(Room::Request).await?;
        // An unbind that came before that write has not waited for it.
        let bindings = &self.reconciler.repository.bindings;
        let stands = |(key, slug): &(String, String)| {
            bindings.cached(key).is_some_and(|it| it.listed && it.common.slug == *slug)
        };
        if self.draft.lock().offered.iter().all(stands) { Ok(()) } else { Err(superseded()) }
    }

    /// Effects for the bindings with these slugs follow.
    pub fn offer(&self, slugs: &[String], bindings: &Dependants) {
        let mut draft = self.draft.lock();
        let news = draft.status.offer(slugs);
        let new = bindings.iter().filter(|(_, noted)| news.contains(&noted.slug));
        draft.offered = new.map(|(key, noted)| (key.clone(), noted.slug.clone())).collect();
    }

    /// Stores the status and `edit` in one write, unless a newer request has come: then only the status is stored,
    /// and this fails. Costs no request if neither changes anything.
    pub async fn conclude(&self, edit: impl Fn(&mut T)) -> Result<Arc<T>> {
        self.conclude_within(Room::Result, edit).await
    }

    pub async fn conclude_within(&self, room: Room, edit: impl Fn(&mut T)) -> Result<Arc<T>> {
        let _turn = self.served.lock().await;
        let cached = self.collection.cached(&self.key).ok_or_else(superseded)?;
        if self.is_stored_in(&cached) {
            let mut trial = T::clone(&cached);
            edit(&mut trial);
            if trial == *cached {
                return Ok(cached);
            }
        }
        let record = self.write(room, edit).await?;
        if !self.draft.lock().is_current {
            return Err(superseded());
        }
        self.status(|status| status.clone_from(&record.common().status));
        let (before, after) = (&cached.common().operation, &record.common().operation);
        if before.is_running() && !after.is_running() {
            self.report_ending(after);
            self.reconciler.repository.audit.record_ending(&*record).await;
        }
        Ok(record)
    }

    pub fn report_ending(&self, operation: &Operation) {
        let (kind, outcome): (&str, &str) = (operation.kind().into(), operation.outcome.into());
        tracing::info!(operation = kind, outcome, cause = operation.description, "ended");
        self.reconciler.metrics.operation_ended(operation);
    }

    fn is_stored_in(&self, record: &T) -> bool {
        let draft = self.draft.lock();
        draft.events.is_empty() && draft.status == record.common().status && draft.position == Position::of(record)
    }

    fn observers(&self) -> usize {
        self.draft.lock().observing
    }

    fn count_call(&self) -> u64 {
        let mut draft = self.draft.lock();
        draft.calls += 1;
        draft.calls
    }

    /// Any write that began after the call will do.
    async fn serve(&self, call: u64, room: Room) -> Result<()> {
        let mut served = self.served.lock().await;
        if *served < call {
            let latest = self.count_call();
            self.write(room, |_| {}).await?;
            *served = latest;
        }
        Ok(())
    }

    async fn write(&self, room: Room, edit: impl Fn(&mut T)) -> Result<Arc<T>> {
        let (status, events, position) = {
            let draft = self.draft.lock();
            draft.overflow.clone().map_or(Ok(()), Err)?;
            (draft.status.clone(), draft.events.clone(), draft.position.clone())
        };
        let written = self.collection.update(&self.key, room, |record| {
            let stored = &record.common().status;
            let is_ours = stored.sequence == status.sequence || stored.writer == self.id;
            if !self.reconciler.election.is_held() || record.common().slug != position.token.slug || !is_ours {
                return Err(superseded());
            }
            let is_current = !position.is_suspended && Position::of(record) == position;
            let before = std::mem::replace(&mut record.common_mut().status, status.clone());
            events.iter().for_each(|event| record.common_mut().add_event(event.clone()));
            if is_current {
                edit(record);
            }
            let after = &mut record.common_mut().status;
            (after.sequence, after.writer) = (before.sequence, before.writer);
            if *after != before {
                (after.sequence, after.writer) = (before.sequence + 1, self.id);
            }
            Ok(is_current)
        });
        let written = written.await;
        let mut draft = self.draft.lock();
        if let Err(too_large @ Error::Invalid(_)) = &written {
            draft.overflow = Some(too_large.clone());
        }
        let (record, is_current) = written?.ok_or_else(superseded)?;
        let stored = &record.common().status;
        (draft.status.sequence, draft.status.writer, draft.is_current) = (stored.sequence, stored.writer, is_current);
        draft.events.drain(..events.len());
        if is_current {
            draft.position = Position::of(&*record);
        }
        Ok(record)
    }
}

#[async_trait]
impl<T: Managed> EntryWriter for StatusWriter<'_, T> {
    fn put(&self, serial: u32, entry: Entry) {
        self.status(|status| status.put(serial, entry));
    }

    async fn save(&self) -> Result<()> {
        self.serve(self.count_call(), Room::Result).await
    }
}

fn superseded() -> Error {
    Error::Busy("a newer request or another replica has taken over".into())
}
