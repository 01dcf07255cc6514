//! Carries out wishes, and keeps what was made the way it should be. Only the leader runs it.

mod binding;
mod converge;
mod dismantle;
mod instance;
mod journal;
mod lent;
mod queue;
mod step;
mod sweep;
mod teardown;
mod throttle;
mod triggers;
mod verdict;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub(crate) use converge::is_allowed;
pub(crate) use lent::Lent;
pub(crate) use queue::Queue;
use queue::{Class, Next, Turn};
pub(crate) use throttle::Throttle;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::{Engine, Subject, upkeep::Suspects};

const HOUSEKEEPING: Duration = Duration::from_secs(3600);

impl Engine {
    /// Starts no more passes, gives the running ones `grace` to end, and hands leadership on once
    /// `programs_ended` says that their child programs have too.
    pub async fn stop(&self, grace: Duration, programs_ended: impl Future<Output = ()>) {
        self.stopping.send_replace(Some(grace));
        self.stopped.cancelled().await;
        programs_ended.await;
        self.leadership.resign().await;
    }

    pub(crate) async fn lead(self: Arc<Self>) {
        let _stopped = self.stopped.clone().drop_guard();
        while self.stopping.borrow().is_none() {
            tokio::select! {
                () = self.leadership.acquired() => self.act().await,
                _ = self.told_to_stop() => {}
            }
        }
    }

    async fn told_to_stop(&self) -> Duration {
        self.stopping.subscribe().wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
    }

    async fn act(self: &Arc<Self>) {
        tracing::info!("this replica leads");
        self.term.store(rand::random(), Ordering::Relaxed);
        self.queue.open();
        self.instances.all().iter().for_each(|instance| self.wake(&Subject::Instance(instance.reference())));
        self.bindings.all().iter().for_each(|binding| self.wake(&Subject::Binding(binding.reference())));
        let mut passes = JoinSet::new();
        let dispatch = async {
            loop {
                tokio::select! {
                    turn = self.queue.next() => drop(passes.spawn(self.clone().pass(turn))),
                    Some(_) = passes.join_next() => {}
                }
            }
        };
        let grace = tokio::select! {
            () = dispatch => Duration::ZERO,
            () = self.sweep() => Duration::ZERO,
            () = self.keep_house() => Duration::ZERO,
            () = self.drive_rollouts() => Duration::ZERO,
            () = self.leadership.lost() => Duration::ZERO,
            grace = self.told_to_stop() => grace,
        };
        self.queue.close();
        let _ = tokio::time::timeout(grace, async { while passes.join_next().await.is_some() {} }).await;
        if self.stopping.borrow().is_some() {
            futures::future::join_all(self.providers.values().map(|provider| provider.wind_down())).await;
        }
        passes.shutdown().await;
        if self.stopping.borrow().is_none() {
            tokio::spawn(self.clone().renew_sweeps());
        }
        tracing::info!("this replica no longer leads");
    }

    async fn pass(self: Arc<Self>, mut turn: Turn) {
        let subject = turn.subject().clone();
        let request_id =
            self.with_work(&subject, |work| work.operation.request_id.clone().filter(|_| work.operation.is_running()));
        let span = tracing::info_span!(
            "pass",
            platform = subject.instance().platform,
            instance = subject.instance().id,
            binding = if let Subject::Binding(binding) = &subject { Some(binding.id.as_str()) } else { None },
            request_id = request_id.flatten(),
        );
        let work = async {
            let next = match &subject {
                Subject::Instance(instance) => Box::pin(self.reconcile_instance(instance)).await,
                Subject::Binding(binding) => Box::pin(self.reconcile_binding(binding)).await,
            };
            self.metrics.passes.with_label_values(&[if next.is_ok() { "done" } else { "error" }]).inc();
            next.unwrap_or_else(|error| {
                tracing::warn!(%error, "the pass will be tried again");
                Next::retry()
            })
        };
        let next = turn.run(work.instrument(span)).await;
        turn.end(next, self.waker(subject));
    }

    async fn keep_house(&self) {
        let mut suspects = Suspects::default();
        loop {
            if let Err(error) = self.expire_audit_trail().await {
                tracing::warn!(%error, "old audit entries could not be removed");
            }
            tokio::time::sleep(HOUSEKEEPING.min(self.settings.collection_grace / 2)).await;
            if let Err(error) = self.collect(&mut suspects).await {
                tracing::warn!(%error, "nothing more is collected in this round");
            }
        }
    }
}
