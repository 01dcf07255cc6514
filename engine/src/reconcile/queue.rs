//! Decides whose pass comes next: binds first, then other operations, then checks, and tenants by turns.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sutler_compositions::host::Waker;
use tokio::{sync::Notify, task::AbortHandle, time::Instant};

use crate::Subject;

const SLOTS: usize = 64;
const SLOTS_PER_LANE: usize = 16;
/// A pass that takes longer waits for something outside, so it goes on without its slot and holds up nobody.
const SLOT_TIME: Duration = Duration::from_secs(2);
/// While other slow passes keep ending well, it is more likely in a line that moves, such as Helm's. Letting more in
/// would only lengthen that line, in which tenants do not take turns.
const SLOT_TIME_IN_A_LINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Class {
    Bind,
    Operation,
    Check,
}

const CLASSES: [(Class, &str); 3] = [(Class::Bind, "bind"), (Class::Operation, "operation"), (Class::Check, "check")];

/// A class and a tenant.
type Lane = (Class, Arc<str>);

/// When a subject needs its next pass, if nothing wakes it sooner.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Next {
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

pub(crate) fn back_off(failures: u32, most: Duration) -> Duration {
    (Duration::from_millis(200) * 2u32.pow(failures.min(16))).min(most).mul_f64(rand::random_range(0.8..1.0))
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    stirred: Notify,
}

#[derive(Default)]
struct State {
    is_open: bool,
    jobs: HashMap<Subject, Job>,
    lanes: HashMap<Lane, LaneState>,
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
    timer: Option<AbortHandle>,
}

#[derive(Default)]
struct LaneState {
    waiting: VecDeque<Subject>,
    slots_taken: usize,
}

impl Queue {
    pub fn open(&self) {
        self.state.lock().is_open = true;
    }

    /// Wake-ups are dropped from now on: the next leader looks at everything.
    pub fn close(&self) {
        self.state.lock().is_open = false;
    }

    pub fn push(&self, subject: &Subject, class: Class, tenant: &str) {
        let mut state = self.state.lock();
        if !state.is_open {
            return;
        }
        let job = state.jobs.entry(subject.clone()).or_default();
        if job.due.as_ref().is_some_and(|(due, _)| *due <= class) {
            return;
        }
        let lane = (class, Arc::from(tenant));
        job.due = Some(lane.clone());
        if !job.is_running {
            state.line_up(subject.clone(), lane);
            self.stirred.notify_one();
        }
    }

    pub async fn next(self: &Arc<Self>) -> Turn {
        loop {
            let taken = self.state.lock().take();
            if let Some((subject, lane)) = taken {
                return Turn { queue: self.clone(), subject, class: lane.0, slot: Some(lane), began: Instant::now() };
            }
            self.stirred.notified().await;
        }
    }

    pub fn depths(&self) -> [(&'static str, usize); 3] {
        let state = self.state.lock();
        let depth =
            |class| state.jobs.values().filter(|job| job.due.as_ref().is_some_and(|due| due.0 == class)).count();
        CLASSES.map(|(class, name)| (name, depth(class)))
    }
}

impl State {
    fn line_up(&mut self, subject: Subject, lane: Lane) {
        let waiting = &mut self.lanes.entry(lane.clone()).or_default().waiting;
        waiting.push_back(subject);
        if waiting.len() == 1 {
            self.turns.push_back(lane);
        }
    }

    fn take(&mut self) -> Option<(Subject, Lane)> {
        loop {
            let has_room = |lane: &Lane| {
                self.lanes[lane].slots_taken < SLOTS_PER_LANE && (lane.0 == Class::Bind || self.slots_taken < SLOTS)
            };
            let first_of = |class| self.turns.iter().position(|lane| lane.0 == class && has_room(lane));
            let position = CLASSES.iter().find_map(|(class, _)| first_of(*class))?;
            let lane = self.turns.remove(position)?;
            let line = self.lanes.get_mut(&lane)?;
            let subject = line.waiting.pop_front()?;
            if !line.waiting.is_empty() {
                self.turns.push_back(lane.clone());
            }
            // A subject that moved up to a faster lane leaves its old place behind.
            match self.jobs.get_mut(&subject).filter(|job| !job.is_running && job.due.as_ref() == Some(&lane)) {
                Some(job) => {
                    (job.due, job.is_running) = (None, true);
                    job.timer.take().inspect(AbortHandle::abort);
                    line.slots_taken += 1;
                    self.slots_taken += 1;
                    return Some((subject, lane));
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

/// The right to make one pass over a subject. No other begins until it is dropped.
pub(crate) struct Turn {
    queue: Arc<Queue>,
    subject: Subject,
    class: Class,
    slot: Option<Lane>,
    began: Instant,
}

impl Turn {
    pub fn subject(&self) -> &Subject {
        &self.subject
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

    pub fn end(self, next: Next, wake: Waker) {
        let mut state = self.queue.state.lock();
        if !next.back_off && self.began.elapsed() > SLOT_TIME {
            state.line_moved = Some(Instant::now());
        }
        let Some(job) = state.jobs.get_mut(&self.subject) else { return };
        job.failures = if next.back_off { job.failures + 1 } else { 0 };
        let most = Duration::from_secs(if self.class == Class::Check { 60 } else { 10 });
        let next = if next.back_off { next.within(back_off(job.failures - 1, most)) } else { next };
        job.timer = next.after.map(|delay| {
            let timer = tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                wake();
            });
            timer.abort_handle()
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
        self.queue.stirred.notify_one();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.free_slot();
        let mut state = self.queue.state.lock();
        let Some(job) = state.jobs.get_mut(&self.subject) else { return };
        job.is_running = false;
        match job.due.clone() {
            Some(lane) => state.line_up(self.subject.clone(), lane),
            None if job.timer.is_none() => drop(state.jobs.remove(&self.subject)),
            None => {}
        }
        self.queue.stirred.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::InstanceRef;

    fn queue_of(jobs: impl IntoIterator<Item = (String, Class, &'static str)>) -> Arc<Queue> {
        let queue = Arc::new(Queue::default());
        queue.open();
        for (id, class, tenant) in jobs {
            queue.push(&Subject::Instance(InstanceRef::new("cf", id)), class, tenant);
        }
        queue
    }

    fn take_all(queue: &Arc<Queue>) -> Vec<Turn> {
        std::iter::from_fn(|| queue.next().now_or_never()).collect()
    }

    fn ids(turns: &[Turn]) -> Vec<&str> {
        turns.iter().map(|turn| turn.subject.instance().id.as_str()).collect()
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
        let outwait = async |turn: &mut Turn| {
            turn.run(tokio::task::yield_now()).await;
            turn.slot.is_some()
        };
        ahead.began -= SLOT_TIME;
        assert!(!outwait(&mut ahead).await);
        ahead.end(Next::NEVER, Arc::new(|| {}));
        behind.began -= SLOT_TIME;
        assert!(outwait(&mut behind).await);
        stuck.began -= SLOT_TIME_IN_A_LINE;
        assert!(!outwait(&mut stuck).await);
    }

    #[test]
    fn passes_over_one_subject_never_overlap_and_no_wake_up_is_lost() {
        let queue = queue_of([Class::Check, Class::Bind, Class::Check].map(|class| ("x".to_owned(), class, "a")));
        let running = take_all(&queue);
        assert_eq!(ids(&running), ["x"]);
        queue.push(running[0].subject(), Class::Check, "a");
        assert!(take_all(&queue).is_empty());
        drop(running);
        assert_eq!(ids(&take_all(&queue)), ["x"]);
        let state = queue.state.lock();
        assert!(state.jobs.is_empty() && state.lanes.is_empty() && state.slots_taken == 0);
    }
}
