//! Which claims are due for a pass, and what each is waiting for.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use sutler_engine::Error;
use tokio::sync::Notify;

use super::Key;

/// Something whose change calls for a claim's pass.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Interest {
    Catalog,
    Instance(String),
    Claim(Key),
    Secret {
        namespace: String,
        name: String,
    },
    /// An instance has gone, which may have freed some quota.
    Room,
}

#[derive(Default)]
pub struct Agenda {
    state: Mutex<State>,
    stirred: Notify,
}

#[derive(Default)]
struct State {
    /// Namespaces take turns, so that one with many claims holds up no other.
    turns: VecDeque<String>,
    due: HashMap<String, VecDeque<Key>>,
    notes: HashMap<Key, Notes>,
    interested: HashMap<Interest, HashSet<Key>>,
}

#[derive(Default)]
struct Notes {
    is_due: bool,
    is_running: bool,
    failures: u32,
    interests: Vec<Interest>,
    /// The ids of the instances that have been seen to be claimed under this name.
    held: HashSet<String>,
    /// The attempt that the engine refused, and why. It is not made again until something else changes.
    refusal: Option<(String, Error)>,
}

impl State {
    fn wake(&mut self, key: &Key) {
        let notes = self.notes.entry(key.clone()).or_default();
        if !std::mem::replace(&mut notes.is_due, true) && !notes.is_running {
            self.enqueue(key);
        }
    }

    fn enqueue(&mut self, key: &Key) {
        let queue = self.due.entry(key.namespace.clone()).or_default();
        if queue.is_empty() {
            self.turns.push_back(key.namespace.clone());
        }
        queue.push_back(key.clone());
    }

    fn start_next(&mut self) -> Option<Key> {
        let namespace = self.turns.pop_front()?;
        let queue = self.due.get_mut(&namespace)?;
        let key = queue.pop_front()?;
        if queue.is_empty() {
            self.due.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        let notes = self.notes.entry(key.clone()).or_default();
        (notes.is_due, notes.is_running) = (false, true);
        for interest in notes.interests.drain(..) {
            if self.interested.get_mut(&interest).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                self.interested.remove(&interest);
            }
        }
        Some(key)
    }
}

impl Agenda {
    fn notes<T>(&self, key: &Key, access: impl FnOnce(&mut Notes) -> T) -> T {
        access(self.state.lock().notes.entry(key.clone()).or_default())
    }

    pub fn wake(&self, key: &Key) {
        self.state.lock().wake(key);
        self.stirred.notify_one();
    }

    /// After a gap in a watch, during which anything may have gone.
    pub fn wake_all(&self, is_chosen: impl Fn(&Key) -> bool) {
        let keys: Vec<_> = self.state.lock().notes.keys().filter(|key| is_chosen(key)).cloned().collect();
        keys.iter().for_each(|key| self.wake(key));
    }

    pub fn announce(&self, interest: &Interest) {
        let keys = self.state.lock().interested.get(interest).cloned();
        for key in keys.iter().flatten() {
            self.notes(key, |notes| notes.refusal = None);
            self.wake(key);
        }
    }

    /// Call it before reading the thing, so that no change is missed. It holds until the next pass begins.
    pub fn await_change(&self, key: &Key, interest: Interest) {
        let mut state = self.state.lock();
        state.interested.entry(interest.clone()).or_default().insert(key.clone());
        state.notes.entry(key.clone()).or_default().interests.push(interest);
    }

    pub fn hold(&self, key: &Key, id: &str) {
        self.notes(key, |notes| notes.held.insert(id.to_owned()));
    }

    /// Forgets those that are no longer held.
    pub fn held(&self, key: &Key, is_held: impl Fn(&String) -> bool) -> Vec<String> {
        self.notes(key, |notes| {
            notes.held.retain(is_held);
            notes.held.iter().cloned().collect()
        })
    }

    pub fn refusal(&self, key: &Key, attempt: &str) -> Option<Error> {
        self.notes(key, |notes| notes.refusal.clone()).filter(|(refused, _)| refused == attempt).map(|(_, cause)| cause)
    }

    pub fn note_refusal(&self, key: &Key, attempt: &str, cause: &Error) {
        self.notes(key, |notes| notes.refusal = Some((attempt.to_owned(), cause.clone())));
    }

    pub async fn next(&self) -> Key {
        loop {
            if let Some(key) = self.state.lock().start_next() {
                return key;
            }
            self.stirred.notified().await;
        }
    }

    /// Ends a pass. After a failure, tells how long to wait before the next.
    pub fn finish(&self, key: &Key, has_failed: bool) -> Option<Duration> {
        let mut state = self.state.lock();
        let notes = state.notes.entry(key.clone()).or_default();
        notes.is_running = false;
        notes.failures = if has_failed { notes.failures + 1 } else { 0 };
        let pause = has_failed.then(|| Duration::from_millis(100 << notes.failures.min(11)));
        if notes.is_due {
            state.enqueue(key);
            self.stirred.notify_one();
        } else if !has_failed && notes.interests.is_empty() && notes.held.is_empty() {
            state.notes.remove(key);
        }
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Kind, *};

    #[test]
    fn namespaces_take_turns_and_passes_over_one_claim_never_overlap() {
        let kind = Kind { group: "g".into(), kind: "K".into(), plural: "ks".into() };
        let key =
            |namespace: &str, name: &str| Key { kind: kind.clone(), namespace: namespace.into(), name: name.into() };
        let (first, second, other) = (key("a", "1"), key("a", "2"), key("b", "1"));
        let agenda = Agenda::default();
        [&first, &second, &first, &other].into_iter().for_each(|key| agenda.wake(key));
        let drain = || std::iter::from_fn(|| agenda.state.lock().start_next()).collect::<Vec<_>>();
        assert_eq!(drain(), [first.clone(), other, second]);
        agenda.await_change(&first, Interest::Room);
        agenda.announce(&Interest::Room);
        assert_eq!(drain(), []);
        agenda.finish(&first, false);
        assert_eq!(drain(), std::slice::from_ref(&first));
        assert!(agenda.state.lock().interested.is_empty());
    }
}
