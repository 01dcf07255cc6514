//! A fair work queue: binds first, then other operations, then checks, and tenants by turns.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use strum::{IntoStaticStr, VariantArray};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{backoff::pause_after, random::Random};

const SLOTS: usize = 64;
const SLOTS_PER_LANE: usize = 16;
/// A pass that takes longer waits for something outside, so it goes on without its slot and holds up nobody.
const SLOT_TIME: Duration = Duration::from_secs(2);
/// While other slow passes keep ending well, it is more likely in a line that moves, such as Helm's. Letting more in
/// would only lengthen that line, in which tenants do not take turns.
const SLOT_TIME_IN_A_LINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    Bind,
    Operation,
    Check,
}

/// A class and a tenant.
type Lane = (Class, Arc<str>);

/// When a key needs its next pass, if nothing wakes it sooner.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    pub after: Option<Duration>,
    /// Something went wrong that may pass: try again, later each time.
    pub back_off: bool,
}

impl Next {
    pub const NEVER: Self = Self { after: None, back_off: false };

    pub fn retry() -> Self {
        Self { after: None, back_off: true }
    }

    pub fn within(self, limit: Duration) -> Self {
        Self { after: Some(self.after.map_or(limit, |after| after.min(limit))), ..self }
    }
}

/// Holds each key at most once, and hands it to one pass at a time.
pub struct FairQueue<K> {
    state: Mutex<State<K>>,
    has_work: Notify,
    random: Random,
}

struct State<K> {
    is_open: bool,
    jobs: HashMap<K, Job>,
    lanes: HashMap<Lane, LaneState<K>>,
    /// The lanes in which something waits, in the order of their turns.
    turns: VecDeque<Lane>,
    slots_taken: usize,
    /// When a pass that took longer than `SLOT_TIME` last ended well.
    line_moved: Option<Instant>,
}

#[derive(Default)]
struct Job {
    /// Where it waits, or will wait once its running pass has ended.
    due: Option<Lane>,
    is_running: bool,
    failures: u32,
    timer: Option<AbortOnDropHandle<()>>,
}

struct LaneState<K> {
    waiting: VecDeque<K>,
    slots_taken: usize,
}

impl<K: Clone + Eq + Hash> FairQueue<K> {
    /// It takes nothing until it is opened.
    pub fn new(random: Random) -> Arc<Self> {
        let (jobs, lanes, turns) = Default::default();
        let state = State { is_open: false, jobs, lanes, turns, slots_taken: 0, line_moved: None };
        Arc::new(Self { state: Mutex::new(state), has_work: Notify::new(), random })
    }

    pub fn open(&self) {
        self.state.lock().is_open = true;
    }

    /// Wake-ups are dropped from now on: the next leader looks at everything.
    pub fn close(&self) {
        self.state.lock().is_open = false;
    }

    pub fn push(&self, key: &K, class: Class, tenant: &str) {
        let mut state = self.state.lock();
        if !state.is_open {
            return;
        }
        let job = state.jobs.entry(key.clone()).or_default();
        if job.due.as_ref().is_some_and(|(due, _)| *due <= class) {
            return;
        }
        let lane = (class, Arc::from(tenant));
        job.due = Some(lane.clone());
        if !job.is_running {
            state.line_up(key.clone(), lane);
            self.has_work.notify_one();
        }
    }

    pub async fn next(self: &Arc<Self>) -> Turn<K> {
        loop {
            let taken = self.state.lock().take();
            if let Some((key, lane)) = taken {
                return Turn { queue: self.clone(), key, class: lane.0, slot: Some(lane), began: Instant::now() };
            }
            self.has_work.notified().await;
        }
    }

    pub fn depths(&self) -> Vec<(&'static str, usize)> {
        let state = self.state.lock();
        let depth =
            |class| state.jobs.values().filter(|job| job.due.as_ref().is_some_and(|due| due.0 == class)).count();
        Class::VARIANTS.iter().map(|class| (class.into(), depth(*class))).collect()
    }
}

impl<K: Clone + Eq + Hash> State<K> {
    fn line_up(&mut self, key: K, lane: Lane) {
        let empty = || LaneState { waiting: VecDeque::new(), slots_taken: 0 };
        let waiting = &mut self.lanes.entry(lane.clone()).or_insert_with(empty).waiting;
        waiting.push_back(key);
        if waiting.len() == 1 {
            self.turns.push_back(lane);
        }
    }

    fn take(&mut self) -> Option<(K, Lane)> {
        loop {
            let has_room = |lane: &Lane| {
                self.lanes[lane].slots_taken < SLOTS_PER_LANE && (lane.0 == Class::Bind || self.slots_taken < SLOTS)
            };
            let first_of = |class| self.turns.iter().position(|lane| lane.0 == class && has_room(lane));
            let position = Class::VARIANTS.iter().find_map(|class| first_of(*class))?;
            let lane = self.turns.remove(position)?;
            let line = self.lanes.get_mut(&lane)?;
            let key = line.waiting.pop_front()?;
            if !line.waiting.is_empty() {
                self.turns.push_back(lane.clone());
            }
            // A key that moved up to a faster lane leaves its old place behind.
            match self.jobs.get_mut(&key).filter(|job| !job.is_running && job.due.as_ref() == Some(&lane)) {
                Some(job) => {
                    (job.due, job.is_running, job.timer) = (None, true, None);
                    line.slots_taken += 1;
                    self.slots_taken += 1;
                    return Some((key, lane));
                }
                None => self.tidy(&lane),
            }
        }
    }

    fn tidy(&mut self, lane: &Lane) {
        if self.lanes.get(lane).is_some_and(|line| line.waiting.is_empty() && line.slots_taken == 0) {
            self.lanes.remove(lane);
        }
    }
}

/// The right to make one pass over a key. No other begins until it is dropped.
pub struct Turn<K: Clone + Eq + Hash> {
    queue: Arc<FairQueue<K>>,
    key: K,
    class: Class,
    slot: Option<Lane>,
    began: Instant,
}

impl<K: Clone + Eq + Hash> Turn<K> {
    pub fn key(&self) -> &K {
        &self.key
    }

    pub async fn run<T>(&mut self, pass: impl Future<Output = T>) -> T {
        let mut pass = std::pin::pin!(pass);
        while let Some(until) = Some(self.slot_lasts_until()).filter(|until| Instant::now() < *until) {
            if let Ok(result) = tokio::time::timeout_at(until, &mut pass).await {
                return result;
            }
        }
        self.free_slot();
        pass.await
    }

    /// Calls `wake` when the next pass is due, unless one has begun by then.
    pub fn end(self, next: Next, wake: impl FnOnce() + Send + 'static) {
        let mut state = self.queue.state.lock();
        if !next.back_off && self.began.elapsed() > SLOT_TIME {
            state.line_moved = Some(Instant::now());
        }
        let Some(job) = state.jobs.get_mut(&self.key) else { return };
        job.failures = if next.back_off { job.failures + 1 } else { 0 };
        let most = Duration::from_secs(if self.class == Class::Check { 60 } else { 10 });
        let next =
            if next.back_off { next.within(pause_after(job.failures - 1, most, &self.queue.random)) } else { next };
        job.timer = next.after.map(|delay| {
            let timer = tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                wake();
            });
            AbortOnDropHandle::new(timer)
        });
    }

    fn slot_lasts_until(&self) -> Instant {
        let moved = self.queue.state.lock().line_moved.map_or(self.began, |moved| moved.max(self.began));
        (moved + SLOT_TIME).min(self.began + SLOT_TIME_IN_A_LINE)
    }

    fn free_slot(&mut self) {
        let Some(lane) = self.slot.take() else { return };
        let mut state = self.queue.state.lock();
        state.slots_taken -= 1;
        state.lanes.entry(lane.clone()).and_modify(|line| line.slots_taken -= 1);
        state.tidy(&lane);
        self.queue.has_work.notify_one();
    }
}

impl<K: Clone + Eq + Hash> Drop for Turn<K> {
    fn drop(&mut self) {
        self.free_slot();
        let mut state = self.queue.state.lock();
        let Some(job) = state.jobs.get_mut(&self.key) else { return };
        job.is_running = false;
        match job.due.clone() {
            Some(lane) => state.line_up(self.key.clone(), lane),
            None if job.timer.is_none() => drop(state.jobs.remove(&self.key)),
            None => {}
        }
        self.queue.has_work.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn queue_of(jobs: impl IntoIterator<Item = (String, Class, &'static str)>) -> Arc<FairQueue<String>> {
        let queue = FairQueue::new(Random::seeded(0));
        queue.open();
        for (id, class, tenant) in jobs {
            queue.push(&id, class, tenant);
        }
        queue
    }

    fn take_all(queue: &Arc<FairQueue<String>>) -> Vec<Turn<String>> {
        std::iter::from_fn(|| queue.next().now_or_never()).collect()
    }

    fn ids(turns: &[Turn<String>]) -> Vec<&str> {
        turns.iter().map(|turn| turn.key.as_str()).collect()
    }

    #[test]
    fn a_burst_holds_up_neither_other_tenants_nor_binds() {
        let burst = (0..100).map(|number| (format!("a{number}"), Class::Operation, "a"));
        let others = [("check", Class::Check, "b"), ("b", Class::Operation, "b"), ("bind", Class::Bind, "a")];
        let queue = queue_of(burst.chain(others.map(|(id, class, tenant)| (id.to_owned(), class, tenant))));
        let turns = take_all(&queue);
        assert_eq!(ids(&turns)[..4], ["bind", "a0", "b", "a1"]);
        assert_eq!(turns.len(), SLOTS_PER_LANE + 3);
    }

    #[tokio::test]
    async fn a_slow_pass_keeps_its_slot_only_while_a_line_moves() {
        let queue = queue_of(["ahead", "behind", "stuck"].map(|id| (id.to_owned(), Class::Operation, "a")));
        let [mut ahead, mut behind, mut stuck] = take_all(&queue).try_into().ok().unwrap();
        let outwait = async |turn: &mut Turn<String>| {
            turn.run(tokio::task::yield_now()).await;
            turn.slot.is_some()
        };
        ahead.began -= SLOT_TIME;
        assert!(!outwait(&mut ahead).await);
        ahead.end(Next::NEVER, || {});
        behind.began -= SLOT_TIME;
        assert!(outwait(&mut behind).await);
        stuck.began -= SLOT_TIME_IN_A_LINE;
        assert!(!outwait(&mut stuck).await);
    }

    #[test]
    fn passes_over_one_key_never_overlap_and_no_wake_up_is_lost() {
        let queue = queue_of([Class::Check, Class::Bind, Class::Check].map(|class| ("x".to_owned(), class, "a")));
        let running = take_all(&queue);
        assert_eq!(ids(&running), ["x"]);
        queue.push(running[0].key(), Class::Check, "a");
        assert!(take_all(&queue).is_empty());
        drop(running);
        assert_eq!(ids(&take_all(&queue)), ["x"]);
        let state = queue.state.lock();
        assert!(state.jobs.is_empty() && state.lanes.is_empty() && state.slots_taken == 0);
    }
}
