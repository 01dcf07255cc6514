//! Shared watches: one for each kind, with a cache of compact JSON.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api,
    core::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use serde_json::Value;
use smallvec::SmallVec;
use sutler_compositions::{
    host::Waker,
    provider::{OWNER_LABEL, Result},
};
use tokio::{sync::watch, task::AbortHandle};

use crate::{Connection, Live, Ref, api::ServedKind, fields, managers::Managers};

const FIRST_LIST_WAIT: Duration = Duration::from_secs(10);
/// After a start, all kinds are listed at once, and a parsed page takes many times the room of its text.
const PAGE: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Objects with the owner label.
    Owned,
    /// Any object. Only those that someone asked for are cached, and volume claims, which are small and are asked
    /// for by the thousand after a restart.
    Any,
}

#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<Subject, (Arc<Watch>, AbortHandle)>>);

/// An API version, a kind, and which objects of it.
type Subject = (String, String, Scope);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Following,
    Broken,
}

pub(crate) struct Watch {
    resource: ApiResource,
    scope: Scope,
    phase: watch::Sender<Phase>,
    cache: Mutex<Cache>,
}

type Key = Box<str>;
type Subscriber = (Arc<str>, Waker);

#[derive(Default)]
struct Cache {
    entries: HashMap<Key, Entry>,
    /// Nearly every object has one.
    subscribers: HashMap<Key, SmallVec<[Subscriber; 1]>>,
    /// Who is writing which object. They are woken afterwards, unless all that happened was their own write.
    writers: Vec<(Key, Arc<str>)>,
    /// Counts removals, so that an answer that one of them overtook cannot bring an object back.
    epoch: u64,
}

#[derive(Clone)]
pub(crate) struct Entry {
    version: u64,
    fingerprint: u64,
    json: Arc<str>,
    managers: Managers,
}

fn key(namespace: &str, name: &str) -> Key {
    format!("{namespace}/{name}").into()
}

impl Entry {
    fn new(live: &Live) -> Self {
        let json = if live.body["type"] == "helm.sh/release.v1" {
            serde_json::json!({"metadata": live.body["metadata"]}).to_string()
        } else {
            live.body.to_string()
        };
        Self {
            version: live.version,
            fingerprint: live.fingerprint,
            json: json.into(),
            managers: live.managers.clone(),
        }
    }

    fn content(&self) -> (u64, &str) {
        (self.fingerprint, &self.json)
    }
}

impl Cache {
    fn wakers(&self, key: &str, except: &str) -> Vec<Waker> {
        let subscribers = self.subscribers.get(key).into_iter().flatten();
        let is_writing = |id: &Arc<str>| self.writers.iter().any(|(written, by)| **written == *key && by == id);
        subscribers.filter(|(id, _)| **id != *except && !is_writing(id)).map(|(_, waker)| waker.clone()).collect()
    }

    fn put(&mut self, key: Key, entry: Entry, by: &str) -> Vec<Waker> {
        let old = self.entries.get(&key);
        if old.is_some_and(|old| old.version > entry.version) {
            return Vec::new();
        }
        let wakers = if old.map(Entry::content) == Some(entry.content()) { Vec::new() } else { self.wakers(&key, by) };
        self.entries.insert(key, entry);
        wakers
    }

    fn remove(&mut self, key: &str, version: u64) -> Vec<Waker> {
        if self.entries.get(key).is_some_and(|entry| entry.version > version) {
            return Vec::new();
        }
        self.epoch += 1;
        self.entries.remove(key);
        self.wakers(key, "")
    }

    fn replace(&mut self, entries: HashMap<Key, Entry>) -> Vec<Waker> {
        self.epoch += 1;
        let old = std::mem::replace(&mut self.entries, entries);
        let changed = |key: &&Key| old.get(*key).map(Entry::content) != self.entries.get(*key).map(Entry::content);
        self.subscribers.keys().filter(changed).flat_map(|key| self.wakers(key, "")).collect()
    }
}

/// A write under way. The watch often tells of it before the API server has answered.
pub(crate) struct Writing<'a> {
    watch: &'a Watch,
    writer: (Key, Arc<str>),
    epoch: u64,
    /// The object as the writer knows it.
    known: Option<Entry>,
}

impl Writing<'_> {
    pub fn answered(mut self, at: &Ref, live: &Live) {
        self.known = Some(self.watch.learn(at, live, self.epoch, &self.writer.1));
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        let ((key, by), mut cache) = (&self.writer, self.watch.cache.lock());
        if let Some(place) = cache.writers.iter().position(|it| *it == self.writer) {
            cache.writers.swap_remove(place);
        }
        let has_news = cache.entries.get(key).map(Entry::content) != self.known.as_ref().map(Entry::content);
        let waker = cache
            .subscribers
            .get(key)
            .into_iter()
            .flatten()
            .find(|(id, _)| has_news && id == by)
            .map(|it| it.1.clone());
        drop(cache);
        wake(waker.into_iter().collect());
    }
}

fn wake(wakers: Vec<Waker>) {
    wakers.iter().for_each(|waker| waker());
}

impl Watches {
    /// Wakes the subscriber from now on whenever the object changes.
    pub fn subscribe(
        &self,
        api: &Connection,
        served: &ServedKind,
        scope: Scope,
        at: &Ref,
        subscriber: (&Arc<str>, &Waker),
    ) -> Arc<Watch> {
        let mut watches = self.0.lock();
        // A watch that fails with nobody waiting is for a kind or a cluster that is gone.
        watches.retain(|_, (watch, task)| {
            let useless = *watch.phase.borrow() == Phase::Broken && watch.cache.lock().subscribers.is_empty();
            if useless {
                task.abort();
            }
            !useless
        });
        let (watch, _) = watches.entry((at.api_version.clone(), at.kind.clone(), scope)).or_insert_with(|| {
            let (resource, phase) = (served.resource.clone(), watch::Sender::new(Phase::Starting));
            let watch = Arc::new(Watch { resource, scope, phase, cache: Mutex::default() });
            let objects = Api::all_with(api.client.clone(), &watch.resource);
            let task = tokio::spawn(watch.clone().run(objects, Arc::downgrade(&api.identity)));
            (watch, task.abort_handle())
        });
        let mut cache = watch.cache.lock();
        let subscribers = cache.subscribers.entry(key(&at.namespace, &at.name)).or_default();
        subscribers.retain(|(id, _)| id != subscriber.0);
        subscribers.push((subscriber.0.clone(), subscriber.1.clone()));
        watch.clone()
    }

    pub fn unsubscribe(&self, subscriber: &str, objects: &[Ref]) {
        for (watch, _) in self.0.lock().values() {
            let mut cache = watch.cache.lock();
            for at in objects.iter().filter(|at| at.kind == watch.resource.kind) {
                let key = key(&at.namespace, &at.name);
                let Some(subscribers) = cache.subscribers.get_mut(&key) else { continue };
                subscribers.retain(|(id, _)| **id != *subscriber);
                if subscribers.is_empty() {
                    cache.subscribers.remove(&key);
                    if !watch.keeps_all() {
                        cache.entries.remove(&key);
                    }
                }
            }
        }
    }

    /// What is cached of an owned object, if its kind happens to be watched.
    pub fn peek(&self, at: &Ref) -> Option<Live> {
        let watch = self.0.lock().get(&(at.api_version.clone(), at.kind.clone(), Scope::Owned))?.0.clone();
        let following = *watch.phase.borrow() == Phase::Following;
        watch.cached(at).filter(|_| following)
    }

    pub fn are_used(&self) -> bool {
        self.0.lock().values().any(|(watch, _)| !watch.cache.lock().subscribers.is_empty())
    }

    pub fn dismiss(&self) {
        let watches: Vec<_> = self.0.lock().values().map(|(watch, _)| watch.clone()).collect();
        watches.iter().for_each(|watch| watch.dismiss());
    }
}

impl Connection {
    /// Yields whenever an object of `like`'s kind in its namespace changes, if it matches a label selector. It is for
    /// a short wait, shares nothing, and stays silent while it cannot watch.
    pub async fn changes(&self, like: &Ref, labels: &str) -> Result<BoxStream<'static, ()>> {
        let Some(served) = self.served(like).await? else { return Ok(stream::pending().boxed()) };
        let objects = Api::<DynamicObject>::namespaced_with(self.client.clone(), &like.namespace, &served.resource);
        let events = watcher::watcher(objects, watcher::Config::default().labels(labels)).default_backoff();
        Ok(events.filter_map(async |event| event.ok().map(drop)).boxed())
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.0.get_mut().values().for_each(|(_, task)| task.abort());
    }
}

impl Watch {
    fn keeps_all(&self) -> bool {
        self.scope == Scope::Owned || self.resource.kind == "PersistentVolumeClaim"
    }

    /// Whether the cache follows the cluster. Waits for the first list.
    pub async fn is_following(&self) -> bool {
        let mut phase = self.phase.subscribe();
        let _ = tokio::time::timeout(FIRST_LIST_WAIT, phase.wait_for(|phase| *phase != Phase::Starting)).await;
        *self.phase.borrow() == Phase::Following
    }

    pub fn cached(&self, at: &Ref) -> Option<Live> {
        let cache = self.cache.lock();
        let entry = cache.entries.get(&key(&at.namespace, &at.name))?;
        let Entry { version, fingerprint, json, managers } = entry.clone();
        drop(cache);
        Some(Live { body: serde_json::from_str(&json).ok()?, version, fingerprint, managers })
    }

    pub fn epoch(&self) -> u64 {
        self.cache.lock().epoch
    }

    pub fn begin_write(&self, at: &Ref, by: &Arc<str>) -> Writing<'_> {
        let (writer, mut cache) = ((key(&at.namespace, &at.name), by.clone()), self.cache.lock());
        cache.writers.push(writer.clone());
        Writing { watch: self, epoch: cache.epoch, known: cache.entries.get(&writer.0).cloned(), writer }
    }

    /// Caches the answer to a request that began at `epoch`, so that the cache is never older than what was seen.
    pub fn learn(&self, at: &Ref, live: &Live, epoch: u64, by: &str) -> Entry {
        let in_scope = self.scope == Scope::Any || fields::label(&live.body, OWNER_LABEL).is_some();
        let (key, entry) = (key(&at.namespace, &at.name), Entry::new(live));
        let mut cache = self.cache.lock();
        if in_scope && (cache.epoch == epoch || cache.entries.contains_key(&key)) {
            let wakers = cache.put(key, entry.clone(), by);
            drop(cache);
            wake(wakers);
        }
        entry
    }

    /// Wakes and drops every subscriber. Those that still care subscribe again.
    fn dismiss(&self) {
        let subscribers = std::mem::take(&mut self.cache.lock().subscribers);
        wake(subscribers.into_values().flatten().map(|(_, waker)| waker).collect());
    }

    async fn run(self: Arc<Self>, objects: Api<DynamicObject>, identity: Weak<Mutex<Option<String>>>) {
        let mut pause = Duration::ZERO;
        loop {
            let code = match self.follow(objects.clone(), &mut pause).await {
                Err(watcher::Error::WatchError(status))
                | Err(
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
                ) => status.code,
                _ => 0,
            };
            tracing::debug!(kind = self.resource.kind, code, "a watch ended");
            // An expired watch is listed anew at once, and its cache is no staler than usual meanwhile.
            let expired = code == 410 && pause.is_zero();
            if !expired {
                self.phase.send_replace(Phase::Broken);
            }
            if let (0 | 401, Some(identity)) = (code, identity.upgrade()) {
                *identity.lock() = None;
            }
            if code == 401 && pause.is_zero() {
                self.dismiss();
            }
            pause = (pause * 2).clamp(Duration::from_millis(250), LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
        }
    }

    async fn follow(&self, objects: Api<DynamicObject>, pause: &mut Duration) -> watcher::Result<()> {
        let mut config = watcher::Config::default().page_size(PAGE);
        if self.scope == Scope::Owned {
            config = config.labels(OWNER_LABEL);
        }
        let mut events = watcher::watcher(objects, config).boxed();
        let mut listed = HashMap::new();
        let started = tokio::time::Instant::now();
        while let Some(event) = events.try_next().await.inspect_err(|_| {
            if started.elapsed() > LONGEST_PAUSE {
                *pause = Duration::ZERO;
            }
        })? {
            let wakers = match event {
                Event::Init => Vec::new(),
                Event::InitApply(object) => {
                    listed.extend(self.entry(object));
                    Vec::new()
                }
                Event::InitDone => {
                    let wakers = self.cache.lock().replace(std::mem::take(&mut listed));
                    self.phase.send_replace(Phase::Following);
                    wakers
                }
                Event::Apply(object) => {
                    self.entry(object).map(|(key, entry)| self.cache.lock().put(key, entry, "")).unwrap_or_default()
                }
                Event::Delete(object) => self
                    .entry(object)
                    .map(|(key, last)| self.cache.lock().remove(&key, last.version))
                    .unwrap_or_default(),
            };
            wake(wakers);
        }
        Ok(())
    }

    fn entry(&self, object: DynamicObject) -> Option<(Key, Entry)> {
        let key = key(object.metadata.namespace.as_deref().unwrap_or_default(), object.metadata.name.as_deref()?);
        if !self.keeps_all() && !self.cache.lock().subscribers.contains_key(&key) {
            return None;
        }
        let Value::Object(mut body) = object.data else { return None };
        body.insert("apiVersion".into(), self.resource.api_version.as_str().into());
        body.insert("kind".into(), self.resource.kind.as_str().into());
        body.insert("metadata".into(), serde_json::to_value(object.metadata).ok()?);
        Some((key, Entry::new(&Live::new(body.into()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(version: u64, json: &str) -> Entry {
        Entry { version, fingerprint: 0, json: json.into(), managers: Managers::default() }
    }

    fn subscribed() -> Cache {
        let mut cache = Cache::default();
        cache.subscribers.entry("n/a".into()).or_default().push(("me".into(), Arc::new(|| {})));
        cache
    }

    #[test]
    fn only_news_from_others_wakes() {
        let mut cache = subscribed();
        assert_eq!(cache.put("n/a".into(), entry(5, "1"), "me").len(), 0);
        assert_eq!(cache.put("n/a".into(), entry(6, "1"), "").len(), 0);
        assert_eq!(cache.put("n/a".into(), entry(4, "late"), "").len(), 0);
        assert_eq!(cache.remove("n/a", 3).len(), 0);
        assert_eq!(&*cache.entries["n/a"].json, "1");
        assert_eq!(cache.put("n/a".into(), entry(7, "2"), "").len(), 1);
    }

    #[test]
    fn a_writer_is_woken_only_by_what_its_answer_did_not_tell() {
        let at = Ref::new("v1", "Secret", "n", "a");
        let live = |version: u64| {
            Live::new(serde_json::json!({"metadata": {"resourceVersion": version.to_string()}, "data": version}))
        };
        // The versions that the watch tells of during the write, the one that is answered, and the wake-ups.
        let cases: [(&[u64], _, _); 6] = [
            (&[6], Some(6), 0),
            (&[], Some(6), 0),
            (&[6, 7], Some(7), 0),
            (&[6, 7], Some(6), 1),
            (&[6], None, 1),
            (&[], None, 0),
        ];
        for (events, answer, expected) in cases {
            let (resource, phase) =
                (ApiResource::erase::<k8s_openapi::api::core::v1::Secret>(&()), watch::Sender::new(Phase::Following));
            let watch = Watch { resource, scope: Scope::Any, phase, cache: Mutex::default() };
            let tell = |version| wake(watch.cache.lock().put("n/a".into(), Entry::new(&live(version)), ""));
            tell(5);
            let wake_ups = Arc::new(Mutex::new(0));
            let counter = wake_ups.clone();
            let waker: Waker = Arc::new(move || *counter.lock() += 1);
            watch.cache.lock().subscribers.entry("n/a".into()).or_default().push(("me".into(), waker));
            let writing = watch.begin_write(&at, &"me".into());
            events.iter().copied().for_each(tell);
            match answer {
                Some(version) => writing.answered(&at, &live(version)),
                None => drop(writing),
            }
            assert_eq!(*wake_ups.lock(), expected, "{events:?} {answer:?}");
            tell(9);
            assert_eq!(*wake_ups.lock(), expected + 1);
        }
    }

    #[test]
    fn a_new_list_wakes_for_what_happened_in_the_gap() {
        let mut cache = subscribed();
        cache.put("n/a".into(), entry(5, "1"), "me");
        assert_eq!(cache.replace([("n/a".into(), entry(9, "1")), ("n/b".into(), entry(9, "1"))].into()).len(), 0);
        assert_eq!(cache.replace(HashMap::new()).len(), 1);
    }
}
