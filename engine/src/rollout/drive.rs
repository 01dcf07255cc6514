//! The leader's part. A batch is recorded before its updates begin, so the next leader can take it up.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future};
use sutler_compositions::provider::Depth;
use sutler_store::{Change, Kind, Record};
use tokio_util::task::AbortOnDropHandle;

use super::{History, Rollout, RolloutState, Run, record::Start};
use crate::{
    AuditEntry, Caller, Engine, Error, InstanceRef, Named, OperationKind, OperationState, Remark, Result, Role,
    Standing, codec, fleet::Destination, record::Instance, table::Row,
};

const AFTER_ERROR: Duration = Duration::from_secs(2);
const SKIPPED_LISTED: usize = 100;

/// By record key: the rollout's number, and its task.
type Drivers = HashMap<String, (u64, AbortOnDropHandle<()>)>;

enum Outcome {
    /// From this revision.
    Moved(String),
    Failed(Remark),
    /// It is gone, or something came in between. If it still has to move, it gets another turn.
    Passed,
}

impl Engine {
    /// Never returns. Dropping it stops all of it.
    pub(crate) async fn drive_rollouts(self: &Arc<Self>) {
        let follow = async {
            let mut drivers = Drivers::new();
            let mut feed = self.store.watch(Kind::Rollout);
            while let Some(change) = feed.next().await {
                match change {
                    Change::Reset(records) => {
                        records.iter().for_each(|record| self.assign_driver(&mut drivers, record))
                    }
                    Change::Put(record) => self.assign_driver(&mut drivers, &record),
                    Change::Delete { key, .. } => drop(drivers.remove(&key)),
                }
                self.rollouts_due.notify_one();
            }
        };
        tokio::join!(follow, self.start_automatic_rollouts());
    }

    fn assign_driver(self: &Arc<Self>, drivers: &mut Drivers, record: &Record) {
        let mut history: History = match codec::decode(record) {
            Ok(history) => history,
            Err(error) => return tracing::error!(%error, "a rollout is left alone"),
        };
        let Some(number) = history.running().map(|run| run.rollout.number) else {
            return drop(drivers.remove(&record.key));
        };
        if drivers.get(&record.key).is_none_or(|(driven, _)| *driven != number) {
            let driver =
                Driver { engine: self.clone(), service_id: history.service_id, number, queue: VecDeque::new() };
            drivers.insert(record.key.clone(), (number, AbortOnDropHandle::new(tokio::spawn(driver.run()))));
        }
    }
}

struct Driver {
    engine: Arc<Engine>,
    service_id: String,
    number: u64,
    /// The keys of the instances whose turn comes next. It is filled anew when it runs out.
    queue: VecDeque<String>,
}

impl Driver {
    async fn run(mut self) {
        loop {
            match self.step().await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!(%error, "the rollout will go on shortly");
                    tokio::time::sleep(AFTER_ERROR).await;
                }
            }
        }
    }

    /// False once it is over.
    async fn step(&mut self) -> Result<bool> {
        let (mut history, _) = self.engine.history(&self.service_id).await?;
        let Some(run) = history.running().filter(|run| run.rollout.number == self.number) else { return Ok(false) };
        if !run.rollout.moving.is_empty() {
            self.carry_batch(run).await?;
            return Ok(true);
        }
        let batch = self.next_batch(run);
        if !batch.is_empty() {
            let begin = |run: &mut Run| {
                run.rollout.message.clear();
                run.rollout.moving = batch.iter().map(|instance| instance.named()).collect();
                run.starts = batch
                    .iter()
                    .map(|it| Start { revision: it.spec.revision.clone(), generation: it.work.operation.generation })
                    .collect();
            };
            return self.edit(run, begin).await.map(|()| true);
        }
        let (skipped, mut left): (Vec<_>, Vec<_>) =
            self.left(&run.rollout).into_iter().partition(|it| it.hindrance().is_some());
        if left.is_empty() {
            return self.finish(run, &skipped).await.map(|()| false);
        }
        if left.iter().all(|instance| instance.work.operation.is_running()) {
            return self.wait_for(run, &left[0]).await.map(|()| true);
        }
        // A sound instance goes first, so that a failure is the revision's doing.
        left.sort_by_cached_key(|it| (it.standing() != Standing::Ready, it.spec.revision.clone(), it.work.created_at));
        self.queue = left.iter().map(|instance| instance.key()).collect();
        Ok(true)
    }

    fn left(&self, rollout: &Rollout) -> Vec<Arc<Instance>> {
        let mut instances = self.engine.instances.all();
        instances.retain(|instance| rollout.destination_of(instance).is_some());
        instances
    }

    fn next_batch(&mut self, run: &Run) -> Vec<Arc<Instance>> {
        let is_due = |it: &Arc<Instance>| {
            run.rollout.destination_of(it).is_some() && it.hindrance().is_none() && !it.work.operation.is_running()
        };
        let mut batch = Vec::new();
        while batch.len() < run.rollout.batch_size
            && let Some(key) = self.queue.pop_front()
        {
            let Some(instance) = self.engine.instances.cached(&key).filter(is_due) else { continue };
            if run.proven.contains(&instance.spec.revision) {
                batch.push(instance);
            } else if batch.is_empty() {
                return vec![instance];
            } else {
                self.queue.push_front(key);
                break;
            }
        }
        batch
    }

    async fn wait_for(&self, run: &Run, busy: &Instance) -> Result<()> {
        self.edit(run, |run| run.rollout.message = format!("waiting: {}", busy.busy())).await?;
        let is_free =
            |now: Option<&Instance>| now.is_none_or(|it| !it.work.operation.is_running() || it.hindrance().is_some());
        // Another of the busy ones may be free sooner.
        let _ = tokio::time::timeout(Duration::from_secs(5), self.engine.instances.until(&busy.key(), is_free)).await;
        Ok(())
    }

    async fn carry_batch(&self, run: &Run) -> Result<()> {
        let steps = run.rollout.moving.iter().zip(&run.starts);
        let outcomes = future::join_all(steps.map(|(named, start)| self.carry(run, named, start))).await;
        let mut next = run.clone();
        for outcome in outcomes {
            match outcome? {
                Outcome::Moved(from) => {
                    next.rollout.moved += 1;
                    next.proven.insert(from);
                }
                Outcome::Failed(remark) => next.rollout.failed.push(remark),
                Outcome::Passed => {}
            }
        }
        (next.rollout.moving, next.starts) = Default::default();
        if let Some(Remark { instance, reason }) = next.rollout.failed.first() {
            next.end(RolloutState::Failed, format!("stopped at '{}': {reason}", instance.name));
            self.report(&next.rollout, &format!("failed: {}", next.rollout.message)).await;
        }
        self.edit(run, |run| *run = next.clone()).await
    }

    /// Begins one instance's update, unless that has happened, and waits for its end.
    async fn carry(&self, run: &Run, named: &Named, start: &Start) -> Result<Outcome> {
        let (engine, caller) = (&self.engine, run.rollout.caller());
        let key = InstanceRef::new(&named.platform, &named.id).key();
        loop {
            let Some(instance) = engine.instances.fresh(&key).await? else { return Ok(Outcome::Passed) };
            let work = &instance.work;
            let ours = work.past.iter().chain([&work.operation]).find(|operation| {
                operation.kind == OperationKind::Update
                    && operation.generation > start.generation
                    && operation.request_id == caller.request_id
            });
            match ours.map(|operation| (operation.state, operation)) {
                Some((OperationState::Succeeded, _)) => return Ok(Outcome::Moved(start.revision.clone())),
                _ if instance.paused || work.is_closed() => return Ok(Outcome::Passed),
                Some((OperationState::Failed, operation)) => {
                    return Ok(Outcome::Failed(instance.remark(&operation.description)));
                }
                Some((OperationState::InProgress, _)) => {
                    let has_ended = |now: Option<&Instance>| {
                        now.is_none_or(|it| {
                            it.paused || it.work.token() != work.token() || !it.work.operation.is_running()
                        })
                    };
                    engine.instances.until(&key, has_ended).await;
                }
                None => match self.begin(run, &caller, &instance).await {
                    Ok(true) => {}
                    Ok(false) | Err(Error::Busy(_) | Error::NotFound(_)) => return Ok(Outcome::Passed),
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    Err(refusal) => {
                        return Ok(Outcome::Failed(instance.remark(format!("{refusal}; nothing was changed"))));
                    }
                },
            }
        }
    }

    async fn begin(&self, run: &Run, caller: &Caller, instance: &Instance) -> Result<bool> {
        let Some(to) = run.rollout.destination_of(instance).filter(|_| instance.hindrance().is_none()) else {
            return Ok(false);
        };
        let updates_to = run.updates_to.get(&instance.spec.plan_id).cloned();
        let destination = Destination { pinned: self.engine.shelf.get(to).await?, updates_to };
        let target = self.engine.target_at(instance, &destination, Depth::Live).await?;
        Ok(!self.engine.begin_update(caller, instance, target, &run.rollout.allow).await?.repeat)
    }

    async fn finish(&self, run: &Run, skipped: &[Arc<Instance>]) -> Result<()> {
        let mut remarks: Vec<_> = skipped.iter().map(|it| it.remark(it.hindrance().unwrap_or_default())).collect();
        remarks.sort();
        remarks.truncate(SKIPPED_LISTED);
        self.report(&run.rollout, "succeeded").await;
        let succeed = |run: &mut Run| {
            (run.rollout.skipped, run.rollout.skipped_count) = (remarks.clone(), skipped.len());
            run.end(RolloutState::Succeeded, String::new());
        };
        self.edit(run, succeed).await
    }

    /// Before the last write, which ends this task.
    async fn report(&self, rollout: &Rollout, outcome: &str) {
        let entry = AuditEntry::new(&rollout.caller(), &format!("rollout {}", rollout.service), None, outcome);
        self.engine.audit_soon(entry).await;
    }

    /// Does nothing if the run is no longer as it was read.
    async fn edit(&self, read: &Run, edit: impl Fn(&mut Run)) -> Result<()> {
        let edit = |history: &mut History| {
            if !self.engine.leadership.is_held() {
                return Err(Error::Busy("another replica leads now".into()));
            }
            history.running().filter(|run| **run == *read).into_iter().for_each(&edit);
            Ok(())
        };
        self.engine.edit_history(&self.service_id, edit).await
    }
}

impl Rollout {
    /// An instance that was ordered after the rollout began was no part of its preview.
    fn destination_of(&self, instance: &Instance) -> Option<&String> {
        let route = self.routes.iter().find(|route| route.from == instance.spec.revision)?;
        (instance.work.admitted && !instance.retired && instance.work.created_at <= self.started_at)
            .then_some(&route.to)
    }

    fn caller(&self) -> Caller {
        let mut caller = Caller::new(format!("rollout {} ({})", self.number, self.requested_by), Role::Operator);
        caller.request_id = Some(format!("rollout-{}-{}", self.service, self.started_at.as_microsecond()));
        caller
    }
}
