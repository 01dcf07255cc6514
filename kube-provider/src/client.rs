//! A cluster client that acts for one resource, during one provider call.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use serde_json::Value;
use sutler_compositions::{
    host::{Host, Waker},
    provider::{Error, OWNER_LABEL, Request, Result},
};

use crate::{Clusters, Connection, Inventory, Live, Ref, Scope, fields, watch::Watch};

/// Who applies the objects.
#[derive(Clone)]
pub enum Manager {
    Sutler,
    Helm { release: String, namespace: String },
}

impl Manager {
    pub(crate) const HELM: &str = "helm";
    pub(crate) const NAMES: [&str; 2] = ["sutler", Self::HELM];

    pub(crate) fn name(&self) -> &'static str {
        Self::NAMES[usize::from(matches!(self, Self::Helm { .. }))]
    }

    /// The annotations by which Helm knows its objects.
    pub fn annotations(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::Sutler => Vec::new(),
            Self::Helm { release, namespace } => {
                vec![("meta.helm.sh/release-name", release), ("meta.helm.sh/release-namespace", namespace)]
            }
        }
    }

    pub fn has_marked(&self, object: &Value) -> bool {
        let marks = self.annotations();
        !marks.is_empty() && marks.iter().all(|(key, value)| fields::annotation(object, key) == Some(value))
    }
}

pub struct ResourceClient<'a> {
    pub api: Arc<Connection>,
    pub request: &'a Request,
    pub manager: Manager,
    /// The objects that the change under way removes.
    pub leaving: Vec<Ref>,
    pub(crate) waker: Waker,
    subscriber: Arc<str>,
    /// Something was read that no watch follows.
    pub(crate) unwatched: AtomicBool,
    /// The plan's revision.
    pub(crate) revision: String,
    /// The metadata of StatefulSets and claims, by namespace, once it has been listed.
    pub(crate) storage: Mutex<HashMap<String, Arc<Vec<Value>>>>,
}

pub(crate) fn subscriber(request: &Request) -> String {
    format!("{}/{}", request.owner, request.name)
}

impl<'a> ResourceClient<'a> {
    /// Connects, and ties the inventory to the cluster. Any other cluster is refused from then on.
    pub async fn open(
        clusters: &Clusters,
        request: &'a Request,
        host: &dyn Host,
        manager: Manager,
        inventory: &mut Inventory,
    ) -> Result<Self> {
        let api = clusters.connect(&request.cluster).await?;
        let identity = api.identity().await?;
        if !inventory.cluster.is_empty() && inventory.cluster != identity {
            return Err(Error::permanent(format!(
                "{} is not the one that this was made in (its kube-system has UID {identity}, not {}): \
                 point the kubeconfig back at the old one",
                api.title, inventory.cluster
            )));
        }
        inventory.cluster = identity;
        inventory.attempt.expire(request, host);
        Ok(Self {
            api,
            request,
            manager,
            leaving: Vec::new(),
            waker: host.waker(),
            subscriber: subscriber(request).into(),
            unwatched: AtomicBool::new(false),
            revision: host.revision().to_owned(),
            storage: Mutex::default(),
        })
    }

    /// Subscribes to an object. Gives nothing if the cluster lacks its kind.
    pub(crate) async fn watch(&self, at: &Ref, scope: Scope) -> Result<Option<Arc<Watch>>> {
        let watch =
            self.api.served(at).await?.map(|served| {
                self.api.watches.subscribe(&self.api, &served, scope, at, (&self.subscriber, &self.waker))
            });
        if watch.is_none() {
            self.unwatched.store(true, Ordering::Relaxed);
        }
        Ok(watch)
    }

    async fn read_cache(&self, watch: &Watch, at: &Ref) -> Option<Live> {
        if watch.is_following().await {
            return watch.cached(at);
        }
        self.unwatched.store(true, Ordering::Relaxed);
        None
    }

    /// Subscribes to an object, and gives what the cache has. Nothing does not mean that it is absent.
    pub async fn cached(&self, at: &Ref, scope: Scope) -> Result<Option<Live>> {
        let Some(watch) = self.watch(at, scope).await? else { return Ok(None) };
        Ok(self.read_cache(&watch, at).await)
    }

    /// Whether a working watch shows no owned object here. The place is then valid too, and may be read.
    pub(crate) async fn is_unseen(&self, at: &Ref) -> Result<bool> {
        let Some(watch) = self.watch(at, Scope::Owned).await? else { return Ok(false) };
        Ok(watch.is_following().await && watch.cached(at).is_none() && self.api.url(at).await.is_ok())
    }

    /// Subscribes to an object and reads it: from the cache if that shows what is `expected`, else from the cluster.
    pub async fn look(&self, at: &Ref, scope: Scope, expected: impl Fn(&Live) -> bool) -> Result<Option<Live>> {
        let Some(watch) = self.watch(at, scope).await? else { return Ok(None) };
        if let Some(live) = self.read_cache(&watch, at).await.filter(expected) {
            return Ok(Some(live));
        }
        let epoch = watch.epoch();
        let live = self.api.get(at).await?;
        Ok(live.inspect(|live| drop(watch.learn(at, live, epoch, &self.subscriber))))
    }

    /// An object to plan a change on, from the cache where that will do. Subscribes to nothing.
    pub async fn current(&self, at: &Ref) -> Result<Option<Live>> {
        match self.api.watches.peek(at).filter(|live| self.may_plan_from_cache(live) && self.owns(&live.body, false)) {
            Some(live) => Ok(Some(live)),
            None => self.api.get(at).await,
        }
    }

    /// Runs a write to an owned object, and caches the result.
    pub async fn writing(&self, at: &Ref, write: impl Future<Output = Result<Live>>) -> Result<Live> {
        let watch = self.watch(at, Scope::Owned).await?;
        let writing = watch.as_ref().map(|watch| watch.begin_write(at, &self.subscriber));
        let live = write.await?;
        if let Some(writing) = writing {
            writing.answered(at, &live);
        }
        Ok(live)
    }

    pub fn unsubscribe(&self, objects: &[Ref]) {
        self.api.watches.unsubscribe(&self.subscriber, objects);
    }

    /// Puts Sutler's and the Environment's labels on an object.
    pub fn label(&self, object: &mut Value) {
        fields::add_labels(object, &self.request.labels);
        // An operator may pass a change on to its pods, and a changed Job that is gone would run again.
        let at = Ref::of(object);
        // Nothing would keep those of Helm's records current.
        if !at.is_custom() && !at.is("Job") && object["type"] != "helm.sh/release.v1" {
            fields::add_labels(object, &self.request.usage_labels);
        }
        fields::map_at(object, &["metadata", "labels"]).insert(OWNER_LABEL.into(), self.request.owner.as_str().into());
    }

    /// The owner label decides. Where it is missing, only other evidence (`known`) makes the object ours.
    pub fn owns(&self, object: &Value, known: bool) -> bool {
        fields::label(object, OWNER_LABEL).map_or(known, |owner| owner == self.request.owner)
    }

    pub fn foreign(&self, what: &Ref, object: &Value) -> Error {
        let place = if what.namespace.is_empty() { String::new() } else { format!(" in namespace {}", what.namespace) };
        let whose = match fields::label(object, OWNER_LABEL) {
            Some(_) => "belongs to another instance or resource",
            None => "Sutler did not make it",
        };
        Error::permanent(format!("{what} already exists{place} and {whose}, so it was left untouched"))
    }

    /// The ignored fields of one object. For a release they start with a kind and a name, each of which may be `*`.
    pub(crate) fn ignored(&self, at: &Ref) -> Vec<String> {
        let pointers = &self.request.policy.ignore_changes;
        let inside = |pointer: &String| {
            let mut parts = pointer.splitn(4, '/').skip(1);
            let mut is = |actual: &str| parts.next().is_some_and(|part| part == "*" || part == actual);
            (is(&at.kind) && is(&at.name)).then(|| parts.next().map(|rest| format!("/{rest}")))?
        };
        match self.manager {
            Manager::Sutler => pointers.clone(),
            Manager::Helm { .. } => pointers.iter().filter_map(inside).collect(),
        }
    }
}
