//! The leader's part. A batch is recorded before its updates begin, so the next leader can take it up.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use backon::Retryable;
use futures::{StreamExt, future};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::Rollouts;
use crate::previews::hindrance;
use crate::records::{
    AuditOutcome, Caller, History, Instance, InstanceRef, Named, OperationState, Phase, Remark, Role, Rollout,
    RolloutState, Run, Stage, Start, allowing,
};
use crate::repository::Listed;
use crate::support::{Error, Result, backoff, later};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const SKIPPED_LISTED: usize = 100;

enum Ending {
    Moved,
    Failed(Remark),
    /// It is gone, or something came in between. If it still has to move, it gets another turn.
    Passed,
}

impl Rollouts {
    /// Never returns. Dropping it stops all of it.
    pub(crate) async fn drive(&self) {
        let (written, led_since) = (Notify::new(), self.repository.clock.now());
        let follow = async {
            // By service id and number: the task, and what tells it of a cancellation.
            let mut drivers: HashMap<(String, u64), (AbortOnDropHandle<()>, Arc<Notify>)> = HashMap::new();
            let mut histories = self.repository.rollouts.watch();
            while let Some(Listed { value: History { service_id, runs }, .. }) = histories.next().await {
                drivers.retain(|_, (task, _)| !task.is_finished());
                for Run { rollout, .. } in runs.iter().filter(|run| run.is_active()) {
                    let (_, cancelled) = drivers.entry((service_id.clone(), rollout.number)).or_insert_with(|| {
                        let (rollouts, service_id, cancelled) =
                            (self.clone(), service_id.clone(), Arc::<Notify>::default());
                        let driver = Driver {
                            rollouts,
                            service_id,
                            number: rollout.number,
                            cancelled: cancelled.clone(),
                            led_since,
                        };
                        (AbortOnDropHandle::new(tokio::spawn(driver.run())), cancelled)
                    });
                    if rollout.state == RolloutState::Cancelled {
                        cancelled.notify_waiters();
                    }
                }
                written.notify_one();
            }
        };
        tokio::join!(follow, self.start_automatic_rollouts(&written));
    }
}

pub(super) struct Driver {
    pub rollouts: Rollouts,
    pub service_id: String,
    number: u64,
    pub cancelled: Arc<Notify>,
    /// When this replica took the lead.
    pub led_since: Timestamp,
}

impl Driver {
    async fn run(self) {
        let warn = |error: &Error, _| tracing::warn!(%error, "the rollout will go on shortly");
        let _ = (|| self.drive()).retry(backoff(LONGEST_PAUSE)).notify(warn).await;
    }

    async fn drive(&self) -> Result<()> {
        // The keys of the instances whose turn comes next. It is filled anew when it runs out.
        let mut queue = VecDeque::new();
        while let Some(run) = self.read().await? {
            self.step(&run, &mut queue).await?;
        }
        Ok(())
    }

    /// `None` once it is over.
    pub(super) async fn read(&self) -> Result<Option<Run>> {
        let history = self.rollouts.history(&self.service_id).await?;
        Ok(history.runs.into_iter().find(|run| run.rollout.number == self.number && run.is_active()))
    }

    async fn step(&self, run: &Run, queue: &mut VecDeque<String>) -> Result<()> {
        if !run.rollout.moving.is_empty() {
            let moves = run.rollout.moving.iter().zip(&run.starts).map(|(named, start)| self.carry(named, start));
            return future::join_all(moves).await.into_iter().collect();
        }
        if !run.soaking.is_empty() {
            return self.soak(run).await;
        }
        let batch = self.next_batch(run, queue);
        if !batch.is_empty() {
            let start = |it: &Arc<Instance>| Start {
                revision: it.spec.revision.clone(),
                generation: it.common.operation.generation,
                was_ready: it.phase() == Phase::Ready,
            };
            let begin = |run: &mut Run| {
                run.rollout.message.clear();
                run.rollout.moving = batch.iter().map(|instance| instance.named()).collect();
                run.starts = batch.iter().map(start).collect();
            };
            return self.edit_unchanged(run, begin).await;
        }
        let mut instances = self.rollouts.repository.instances.all();
        instances.retain(|instance| run.rollout.destination_of(instance).is_some());
        let (skipped, mut left): (Vec<_>, Vec<_>) = instances.into_iter().partition(|it| hindrance(it).is_some());
        if left.is_empty() {
            return self.finish(run, &skipped).await;
        }
        let first = left.iter().map(|it| (self.turn_of(run, it), it)).min_by_key(|(turn, _)| *turn);
        if let Some((turn, instance)) = first.filter(|(turn, _)| *turn > self.rollouts.repository.clock.now()) {
            return self.wait_for_window(run, instance, turn).await;
        }
        left.retain(|instance| self.is_open(run, instance));
        if left.is_empty() {
            return Ok(());
        }
        if left.iter().all(|instance| instance.common.operation.is_running()) {
            return self.wait_for(run, &left[0]).await;
        }
        // A sound instance goes first, so that a failure is the revision's doing.
        left.sort_by_cached_key(|it| (it.phase() != Phase::Ready, it.spec.revision.clone(), it.common.created_at));
        *queue = left.iter().map(|instance| instance.key()).collect();
        Ok(())
    }

    fn next_batch(&self, run: &Run, queue: &mut VecDeque<String>) -> Vec<Arc<Instance>> {
        let is_due = |it: &Arc<Instance>| {
            run.rollout.destination_of(it).is_some()
                && hindrance(it).is_none()
                && !it.common.operation.is_running()
                && self.is_open(run, it)
        };
        let mut batch = Vec::new();
        while batch.len() < run.rollout.batch_size
            && let Some(key) = queue.pop_front()
        {
            let Some(instance) = self.rollouts.repository.instances.cached(&key).filter(is_due) else { continue };
            if run.proven.contains(&instance.spec.revision) {
                batch.push(instance);
            } else if batch.is_empty() {
                return vec![instance];
            } else {
                queue.push_front(key);
                break;
            }
        }
        batch
    }

    async fn wait_for(&self, run: &Run, busy: &Instance) -> Result<()> {
        self.edit_unchanged(run, |run| run.rollout.message = format!("waiting: {}", busy.busy())).await?;
        let is_free =
            |now: Option<&Instance>| now.is_none_or(|it| !it.common.operation.is_running() || hindrance(it).is_some());
        // Another of the busy ones may be free sooner.
        let _ =
            tokio::time::timeout(LONGEST_PAUSE, self.rollouts.repository.instances.until(&busy.key(), is_free)).await;
        Ok(())
    }

    /// Takes one instance of the batch to its end, and records that at once.
    async fn carry(&self, named: &Named, start: &Start) -> Result<()> {
        let ending = self.follow(InstanceRef::new(&named.platform, &named.id), start).await?;
        if let (Ending::Failed(Remark { instance, reason }), Some(run)) = (&ending, self.read().await?)
            && run.rollout.state == RolloutState::Running
            && run.rollout.failed.is_empty()
        {
            self.rollouts.announce_stop(&run.rollout, &format!("stopped at '{}': {reason}", instance.name)).await?;
        }
        let now = self.rollouts.repository.clock.now();
        let stopped = self.edit(|run| {
            let place = run.rollout.moving.iter().position(|moving| moving == named)?;
            run.rollout.moving.remove(place);
            run.starts.remove(place);
            match &ending {
                Ending::Moved => {
                    run.rollout.moved += 1;
                    run.proven.insert(start.revision.clone());
                    if run.rollout.soak_seconds > 0 && start.was_ready {
                        run.soaking.push(named.clone());
                        run.soak_until = Some(later(now, Duration::from_secs(run.rollout.soak_seconds)));
                    }
                }
                Ending::Failed(remark) => run.rollout.failed.push(remark.clone()),
                Ending::Passed => {}
            }
            let is_last = run.rollout.moving.is_empty() && run.rollout.state == RolloutState::Running;
            let Remark { instance, reason } = run.rollout.failed.first().filter(|_| is_last)?;
            run.end(RolloutState::Failed, format!("stopped at '{}': {reason}", instance.name), now);
            Some(run.rollout.clone())
        });
        if let Some(rollout) = stopped.await? {
            self.report(&rollout, AuditOutcome::failed(&rollout.message)).await;
        }
        Ok(())
    }

    /// Begins the instance's update, unless that has happened, and waits for its end.
    async fn follow(&self, reference: InstanceRef, start: &Start) -> Result<Ending> {
        let (instances, key) = (&self.rollouts.repository.instances, reference.key());
        loop {
            let cancelled = self.cancelled.notified();
            let Some((run, instance)) = self.read().await?.zip(instances.fresh(&key).await?) else {
                return Ok(Ending::Passed);
            };
            let (common, caller) = (&instance.common, caller_of(&run.rollout));
            let ours = common.past.iter().chain([&common.operation]).find(|operation| {
                operation.update().is_some()
                    && operation.generation > start.generation
                    && operation.request_id == caller.request_id
            });
            let is_out_of_reach = instance.phase().is_suspended() || common.is_removing();
            match ours.map(|operation| (operation.state(), operation)) {
                Some((OperationState::Succeeded, _)) => return Ok(Ending::Moved),
                _ if is_out_of_reach => return Ok(Ending::Passed),
                Some((OperationState::Failed, it)) => return Ok(Ending::Failed(instance.remark(&it.description))),
                Some((OperationState::InProgress, _)) => {
                    self.abort_if_asked(&run, &instance).await?;
                    let has_ended = |now: Option<&Instance>| {
                        now.is_none_or(|it| it.phase() != Phase::Updating || it.common.token() != common.token())
                    };
                    future::select(std::pin::pin!(instances.until(&key, has_ended)), std::pin::pin!(cancelled)).await;
                }
                None if run.rollout.state != RolloutState::Running => return Ok(Ending::Passed),
                None => match self.begin(&run, &caller, &instance).await {
                    Ok(true) => {}
                    Ok(false) | Err(Error::Busy(_) | Error::NotFound(_)) => return Ok(Ending::Passed),
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    Err(refusal) => {
                        return Ok(Ending::Failed(instance.remark(format!("{refusal}; nothing was changed"))));
                    }
                },
            }
        }
    }

    async fn begin(&self, run: &Run, caller: &Caller, instance: &Instance) -> Result<bool> {
        let is_due = run.rollout.destination_of(instance).is_some() && hindrance(instance).is_none();
        // A new leader may take the batch up after the window has closed.
        if !is_due || !self.is_open(run, instance) {
            return Ok(false);
        }
        let receipt = self.rollouts.begin_move(run, caller, instance).await?;
        self.rollouts.operations.record_request(caller, allowing("update", &run.rollout.allow), &receipt).await;
        Ok(!receipt.repeat)
    }

    async fn abort_if_asked(&self, run: &Run, instance: &Instance) -> Result<()> {
        let can_stop = matches!(instance.common.operation.stage, Stage::Checking | Stage::Applying);
        let Some(name) = run.aborted_by.as_ref().filter(|_| can_stop) else { return Ok(()) };
        let (caller, token) = (Caller::new(name, Role::Operator), instance.common.token().to_string());
        match self.rollouts.operations.abort(&caller, &instance.reference(), Some(&token)).await {
            Err(error) if error.is_fault() => Err(error),
            // It may have ended meanwhile.
            _ => Ok(()),
        }
    }

    async fn finish(&self, run: &Run, skipped: &[Arc<Instance>]) -> Result<()> {
        let mut remarks: Vec<_> = skipped.iter().map(|it| it.remark(hindrance(it).unwrap_or_default())).collect();
        remarks.sort();
        remarks.truncate(SKIPPED_LISTED);
        self.report(&run.rollout, AuditOutcome::Succeeded).await;
        let succeed = |run: &mut Run| {
            (run.rollout.skipped, run.rollout.skipped_count) = (remarks.clone(), skipped.len());
            run.end(RolloutState::Succeeded, String::new(), self.rollouts.repository.clock.now());
        };
        self.edit_unchanged(run, succeed).await
    }

    pub(super) async fn report(&self, rollout: &Rollout, outcome: AuditOutcome) {
        let action = format!("rollout {}", rollout.service);
        self.rollouts.repository.audit.record_soon(&caller_of(rollout), action, None, outcome).await;
    }

    /// Does nothing if the run is no longer as it was read.
    pub(super) async fn edit_unchanged(&self, read: &Run, edit: impl Fn(&mut Run)) -> Result<()> {
        self.edit(|run| (*run == *read).then(|| edit(run))).await.map(drop)
    }

    async fn edit<R>(&self, edit: impl Fn(&mut Run) -> Option<R>) -> Result<Option<R>> {
        let edit = |history: &mut History| {
            self.rollouts.election.must_be_held()?;
            Ok(history.runs.iter_mut().find(|run| run.rollout.number == self.number).and_then(&edit))
        };
        self.rollouts.repository.rollouts.upsert(&History::key(&self.service_id), edit).await
    }
}

fn caller_of(rollout: &Rollout) -> Caller {
    let mut caller = Caller::new(format!("rollout {} ({})", rollout.number, rollout.requested_by), Role::Operator);
    caller.request_id = Some(format!("rollout-{}-{}", rollout.service, rollout.started_at.as_microsecond()));
    caller
}
