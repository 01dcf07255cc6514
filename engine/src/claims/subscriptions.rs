//! Which change wakes which claim.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::ClaimKey;
use crate::support::Error;

/// Something whose change calls for a claim's pass.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Catalog,
    Instance(String),
    Claim(ClaimKey),
    Secret {
        namespace: String,
        name: String,
    },
    /// An instance has gone, which may have freed some.
    Quota,
}

/// Claims are given out sorted, so that a simulation repeats itself.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<State>);

#[derive(Default)]
struct State {
    subscribers: HashMap<ClaimKey, Subscriber>,
    by_topic: HashMap<Topic, BTreeSet<ClaimKey>>,
}

#[derive(Default)]
struct Subscriber {
    topics: Vec<Topic>,
    /// The ids of the instances that have been seen to be claimed under this name.
    instances: BTreeSet<String>,
    /// The id of a request that was refused, and why. It stands until one of the topics changes.
    refusal: Option<(String, Error)>,
}

impl Subscriptions {
    fn with<T>(&self, key: &ClaimKey, access: impl FnOnce(&mut Subscriber) -> T) -> T {
        access(self.0.lock().subscribers.entry(key.clone()).or_default())
    }

    /// Drops the claim's subscriptions, since each pass makes its own.
    pub fn begin_pass(&self, key: &ClaimKey) {
        let State { subscribers, by_topic } = &mut *self.0.lock();
        for topic in subscribers.entry(key.clone()).or_default().topics.drain(..) {
            if by_topic.get_mut(&topic).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                by_topic.remove(&topic);
            }
        }
    }

    /// Forgets a claim that is gone and has no instance left.
    pub fn end_pass(&self, key: &ClaimKey) {
        let subscribers = &mut self.0.lock().subscribers;
        if subscribers.get(key).is_some_and(|it| it.topics.is_empty() && it.instances.is_empty()) {
            subscribers.remove(key);
        }
    }

    /// Call it before reading the thing, so that no change is missed.
    pub fn subscribe(&self, key: &ClaimKey, topic: Topic) {
        let State { subscribers, by_topic } = &mut *self.0.lock();
        by_topic.entry(topic.clone()).or_default().insert(key.clone());
        subscribers.entry(key.clone()).or_default().topics.push(topic);
    }

    /// Gives the claims to wake.
    pub fn publish(&self, topic: &Topic) -> BTreeSet<ClaimKey> {
        let State { subscribers, by_topic } = &mut *self.0.lock();
        let keys = by_topic.get(topic).cloned().unwrap_or_default();
        for key in &keys {
            subscribers.entry(key.clone()).and_modify(|subscriber| subscriber.refusal = None);
        }
        keys
    }

    pub fn all(&self) -> BTreeSet<ClaimKey> {
        self.0.lock().subscribers.keys().cloned().collect()
    }

    pub fn add_instance(&self, key: &ClaimKey, id: &str) {
        self.with(key, |subscriber| subscriber.instances.insert(id.to_owned()));
    }

    /// Gives the ids that remain.
    pub fn retain_instances(&self, key: &ClaimKey, keep: impl Fn(&str) -> bool) -> BTreeSet<String> {
        self.with(key, |subscriber| {
            subscriber.instances.retain(|id| keep(id));
            subscriber.instances.clone()
        })
    }

    pub fn refusal(&self, key: &ClaimKey, request_id: &str) -> Option<Error> {
        self.with(key, |it| it.refusal.clone()).filter(|(refused, _)| refused == request_id).map(|(_, cause)| cause)
    }

    pub fn set_refusal(&self, key: &ClaimKey, request_id: &str, cause: &Error) {
        self.with(key, |subscriber| subscriber.refusal = Some((request_id.to_owned(), cause.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_its_subscribers_and_lifts_their_refusal() {
        let (subscriptions, key) = (Subscriptions::default(), ClaimKey::default());
        subscriptions.subscribe(&key, Topic::Quota);
        subscriptions.set_refusal(&key, "first", &Error::QuotaExceeded("full".into()));
        assert!(subscriptions.publish(&Topic::Catalog).is_empty());
        assert!(subscriptions.refusal(&key, "first").is_some() && subscriptions.refusal(&key, "second").is_none());
        assert_eq!(subscriptions.publish(&Topic::Quota), [key.clone()].into());
        assert!(subscriptions.refusal(&key, "first").is_none());
        subscriptions.begin_pass(&key);
        subscriptions.end_pass(&key);
        assert!(subscriptions.all().is_empty() && subscriptions.0.lock().by_topic.is_empty());
    }
}
