//! The stored trail of changes and credential reads.

mod backfill;
mod filter;
mod trail;
mod writer;

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub use self::filter::AuditFilter;
use self::{
    backfill::Progress,
    trail::Trail,
    writer::{BACKLOG, Pending},
};
use super::{collection::Collection, storage::Storage};
use crate::records::{
    About, AuditAction, AuditEntry, AuditOutcome, Begun, Caller, Instance, InstanceRef, Managed, Subject, Term,
};
use crate::support::{Clock, Error, Random, Result, later};

/// How many instances that are gone are remembered, for the entries that tell of their ends.
const GONE: usize = 1000;
/// One caller's attempts on one stranger's instance are noted once in so long, so that they cannot flood the trail.
const BETWEEN_TRESPASSES: Duration = Duration::from_secs(60);

pub(crate) struct AuditLog {
    pub trail: Arc<Trail>,
    pending: mpsc::Sender<Pending>,
    instances: Arc<Collection<Instance>>,
    gone: Arc<Mutex<VecDeque<(InstanceRef, About)>>>,
    /// Who has tried which instance, and since when that is kept.
    trespasses: Mutex<(HashSet<(String, InstanceRef)>, Timestamp)>,
    backfill: Mutex<Progress>,
    clock: Clock,
    _writer: AbortOnDropHandle<()>,
}

impl AuditLog {
    pub fn start(
        storage: Arc<dyn Storage>,
        instances: Arc<Collection<Instance>>,
        clock: Clock,
        random: Random,
    ) -> Self {
        let (trail, (pending, receiver)) = (Arc::new(Trail::new(storage)), mpsc::channel(BACKLOG));
        let writer = tokio::spawn(writer::run(trail.clone(), receiver, clock.clone(), random));
        let gone = Arc::<Mutex<VecDeque<_>>>::default();
        let remembered = gone.clone();
        instances.listen(move |before, after| {
            if let (Some(before), None) = (before, after) {
                let mut gone = remembered.lock();
                gone.truncate(GONE - 1);
                gone.push_front((before.reference(), About::of(before)));
            }
        });
        let trespasses = Mutex::new((HashSet::new(), clock.now()));
        Self {
            trail,
            pending,
            instances,
            gone,
            trespasses,
            backfill: Mutex::default(),
            clock,
            _writer: AbortOnDropHandle::new(writer),
        }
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

    /// `about` is for a request that has changed what the instance is known by.
    pub async fn record_request(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: &Subject,
        begun: &Begun,
        about: Option<About>,
    ) {
        soon(self.store(AuditEntry { about, ..AuditEntry::request(caller, action.into(), subject, begun) })).await;
    }

    /// Of its latest operation.
    pub async fn record_ending(&self, record: &impl Managed) {
        if let Some(entry) = AuditEntry::ending(record, &record.common().operation) {
            soon(self.store(entry)).await;
        }
    }

    /// `record_soon`, where no record tells what the instance was: a refused order, or a transfer.
    pub async fn record_about(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: &Subject,
        about: About,
        outcome: AuditOutcome,
    ) {
        let entry = AuditEntry::new(self.clock.now(), caller, action.into(), Some(subject), outcome);
        soon(self.store(AuditEntry { about: Some(about), ..entry })).await;
    }

    /// It does not wait, since a slower answer would tell that the instance exists.
    pub fn record_trespass(&self, caller: &Caller, instance: &Instance) {
        let (now, (tried, since)) = (self.clock.now(), &mut *self.trespasses.lock());
        if now >= later(*since, BETWEEN_TRESPASSES) {
            (*tried, *since) = (HashSet::new(), now);
        }
        if tried.insert((caller.title(), instance.reference())) {
            let outcome = AuditOutcome::Refused("the instance is another tenant's".into());
            let _ = self.enqueue(AuditEntry::new(now, caller, "access".into(), Some(&instance.subject()), outcome));
        }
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
        let (mark, at) = (entry.mark(), entry.at);
        let stored = self.enqueue(entry)?;
        self.backfill.lock().note(mark.clone(), at, false);
        stored.await.map_err(|_| unwritable())?;
        self.backfill.lock().note(mark, at, true);
        Ok(())
    }

    fn about(&self, entry: &AuditEntry) -> Option<About> {
        let reference = InstanceRef::new(entry.platform.as_ref()?, entry.instance.as_ref()?);
        let remembered =
            || self.gone.lock().iter().find(|(gone, _)| *gone == reference).map(|(_, about)| about.clone());
        let then = |instance: Arc<Instance>| {
            let former = instance.formerly.iter().find(|former| entry.backfilled && entry.at <= former.until);
            former.map_or_else(|| About::of(&instance), |former| former.about.clone())
        };
        self.instances.cached(&reference.key()).map(then).or_else(remembered)
    }

    fn user(&self, entry: &AuditEntry) -> Option<String> {
        let (platform, binding) = (entry.platform.as_ref()?, entry.binding.as_ref()?);
        let used = InstanceRef::new(platform, entry.instance.as_ref()?);
        let id = self.instances.cached(&used.key())?.bindings.get(&used.binding(binding).key())?.user.clone()?;
        Some(self.instances.cached(&InstanceRef::new(platform, &id).key())?.display_name().into())
    }

    fn enqueue(&self, mut entry: AuditEntry) -> Result<oneshot::Receiver<()>> {
        entry.about = entry.about.take().or_else(|| self.about(&entry));
        entry.used_by = self.user(&entry);
        tracing::info!(
            who = entry.who,
            request_id = entry.request_id,
            action = entry.action.to_string(),
            platform = entry.platform,
            instance = entry.instance,
            name = entry.about.as_ref().map(|about| &about.name),
            binding = entry.binding,
            outcome = entry.outcome.to_string(),
            operation = entry.operation,
            backfilled = entry.backfilled.then_some(true),
            "audit"
        );
        let (done, stored) = oneshot::channel();
        self.pending.try_send((entry, done)).map_err(|_| unwritable())?;
        Ok(stored)
    }

    /// Newest first.
    pub async fn read(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let mut named = filter.instance.clone().map(|name| self.instances.with(&Term::Name(name))).unwrap_or_default();
        named.retain(|it| Some(it.display_name()) == filter.instance.as_deref());
        self.trail.read(filter, &named.iter().map(|it| it.reference()).collect::<Vec<_>>()).await
    }

    pub async fn expire(&self, retention: Duration) -> Result<()> {
        self.trail.expire(self.clock.now().saturating_sub(retention).unwrap_or(Timestamp::MIN)).await
    }
}

async fn soon(write: impl Future<Output = Result<()>>) {
    let _ = tokio::time::timeout(Duration::from_secs(2), write).await;
}

fn unwritable() -> Error {
    Error::unavailable("the audit trail cannot be written")
}
