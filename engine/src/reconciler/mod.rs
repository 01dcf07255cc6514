//! Carries requests out, and keeps what was made the way it should be. Only the leader runs it.

mod actions;
mod binding;
mod converge;
mod deleted;
mod earlier_secrets;
mod holder;
mod instance;
mod metrics;
mod removal;
mod result;
mod rotation;
mod scheduler;
mod status_writer;
mod step;
mod succession;
mod sweep;
mod teardown;
mod throttle;
mod upgrade;

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;
use tracing::Instrument;

pub(crate) use self::scheduler::Scheduler;
use self::{
    metrics::Metrics,
    result::PassResult,
    status_writer::{Position, StatusWriter},
    throttle::Throttle,
};
use crate::planner::{Checkpoints, Planner};
use crate::records::{Common, Condition, Failure, Instance, Managed, Operation, Phase, Subject};
use crate::repository::{ADMISSION_TIME, Collection, Election, LoadedRevision, Repository, Room};
use crate::support::{Error, Next, Result, Settings, Turn, later};

pub(crate) struct Reconciler {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
    election: Arc<dyn Election>,
    scheduler: Arc<Scheduler>,
    settings: Settings,
    throttle: Throttle,
    metrics: Metrics,
}

impl Reconciler {
    pub fn new(
        planner: Arc<Planner>,
        election: Arc<dyn Election>,
        scheduler: Arc<Scheduler>,
        settings: Settings,
        registry: &prometheus::Registry,
    ) -> Self {
        let repository = planner.repository.clone();
        let (throttle, metrics) = (Throttle::new(repository.random.clone()), Metrics::new(registry));
        Self { repository, planner, election, scheduler, settings, throttle, metrics }
    }

    /// One term of leadership. `end` gives how long running passes may still take, if the process is stopping.
    pub async fn lead(self: &Arc<Self>, end: impl Future<Output = Option<Duration>>) {
        let (term, queue) = (self.repository.random.value(), &self.scheduler.queue);
        self.scheduler.begin_term();
        let mut passes = JoinSet::new();
        let dispatch = async {
            loop {
                tokio::select! {
                    biased;
                    Some(_) = passes.join_next() => {}
                    turn = queue.next() => drop(passes.spawn(self.clone().pass(turn, term))),
                }
            }
        };
        let grace = tokio::select! {
            biased;
            grace = end => grace,
            () = dispatch => None,
            () = self.sweep() => None,
        };
        queue.close();
        if let Some(grace) = grace {
            let _ = tokio::time::timeout(grace, async { while passes.join_next().await.is_some() {} }).await;
            futures::future::join_all(self.planner.providers.values().map(|provider| provider.wind_down())).await;
        }
        passes.shutdown().await;
    }

    async fn pass(self: Arc<Self>, mut turn: Turn<Subject>, term: u64) {
        let subject = turn.key().clone();
        let request_id = |it: &Common| it.operation.request_id.clone().filter(|_| it.operation.is_running());
        let span = tracing::info_span!(
            "pass",
            platform = subject.instance().platform,
            instance = subject.instance().id,
            binding = subject.binding_id(),
            request_id = self.repository.with_common(&subject, request_id).flatten(),
        );
        let (instances, bindings) = (&self.repository.instances, &self.repository.bindings);
        let pass = async {
            match &subject {
                Subject::Instance(it) => self.visit(instances, &it.key(), term, Self::reconcile_instance).await,
                Subject::Binding(it) => self.visit(bindings, &it.key(), term, Self::reconcile_binding).await,
            }
        };
        let next = turn.run(Box::pin(pass).instrument(span)).await;
        if next.is_none() {
            self.throttle.clear(&subject);
        }
        let scheduler = Arc::downgrade(&self.scheduler);
        turn.end(next.unwrap_or(Next::NEVER), move || drop(scheduler.upgrade().inspect(|it| it.wake(&subject))));
    }

    /// `None` if the record is gone.
    async fn visit<T: Managed>(
        &self,
        collection: &Collection<T>,
        key: &str,
        term: u64,
        reconcile: impl AsyncFnOnce(&Self, &T, &StatusWriter<'_, T>) -> Result<Next>,
    ) -> Option<Next> {
        let record = collection.cached(key)?;
        let next = match record.common().phase() {
            Phase::Admitting => self.withdraw_unanswered(collection, &record).await,
            _ => reconcile(self, &record, &StatusWriter::new(self, collection, &record, term)).await,
        };
        let next = self.repository.empty_outbox(collection, key).await.and(next);
        self.metrics.passes.with_label_values(&[if next.is_ok() { "done" } else { "error" }]).inc();
        Some(match next {
            Ok(next) => next,
            Err(error) => {
                tracing::warn!(%error, "the pass will be tried again");
                let _ = self.report_error(collection, &record, term, &error).await;
                Next::retry()
            }
        })
    }

    /// Every operation ends, even one whose passes cannot get as far as recording what they found.
    async fn report_error<T: Managed>(
        &self,
        collection: &Collection<T>,
        began: &T,
        term: u64,
        error: &Error,
    ) -> Result<()> {
        let now = self.repository.clock.now();
        let is_same = |latest: &Arc<T>| Position::of(&**latest) == Position::of(began);
        let Some(latest) = collection.cached(&began.key()).filter(is_same) else { return Ok(()) };
        let operation = &latest.common().operation;
        if error.is_transient() && !operation.is_overdue(now) {
            return Ok(());
        }
        let rollback_time = self.settings.operation_timeout;
        let report = |record: &mut T| match record.common_mut() {
            common if common.operation.is_running() => common.fail(Failure::new(error.to_string()), rollback_time, now),
            common => common.set_condition(Condition::Degraded(error.to_string()), now),
        };
        StatusWriter::new(self, collection, &latest, term).conclude_within(Room::Ending, report).await.map(drop)
    }

    /// Removes a record whose request died before it was admitted. Nothing was made for it, and nobody was told of it.
    async fn withdraw_unanswered<T: Managed>(&self, collection: &Collection<T>, record: &T) -> Result<Next> {
        let common = record.common();
        let left = self.repository.clock.until(later(common.created_at, ADMISSION_TIME));
        if !left.is_zero() {
            return Ok(Next::NEVER.within(left));
        }
        let is_unanswered = |latest: &T| latest.common().uid() == common.uid() && !latest.common().is_admitted();
        collection.delete_if(&record.key(), is_unanswered).await?;
        Ok(Next::NEVER)
    }

    /// When to look again. `operation` is as the pass left it.
    fn next(&self, result: &PassResult, operation: &Operation) -> Next {
        if operation.is_running() {
            return result.next.within(LOOK_AGAIN).within(self.repository.clock.until(operation.deadline));
        }
        let period = if result.is_ready() { self.settings.resync } else { self.settings.resync.min(4 * LOOK_AGAIN) };
        result.next.within(period.mul_f64(self.repository.random.jitter(0.5)))
    }

    /// Stops watching what another broker manages now.
    async fn let_go(&self, instance: &Instance, record: &impl Managed, loaded: &LoadedRevision) {
        let (subject, common) = (record.subject(), record.common());
        for entry in common.status.resources.values().filter(|_| instance.phase() == Phase::HandedOver) {
            self.planner.context(&subject, &common.slug, loaded, entry.clone(), Checkpoints::Refused).release().await;
        }
    }
}

/// In case a wake-up never comes for something that an operation waits for.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
