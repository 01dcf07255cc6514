//! One term of leadership: installs the CRDs, and tells the engine's controller of each change in the cluster.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use sutler_catalog::Catalog;
use sutler_engine::{ClaimController, ClaimKey, ClaimKind, Engine};
use tokio::{
    sync::{Notify, watch},
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use super::{Cluster, crd_name, definition, has_code};

/// Between attempts to install the CRDs.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(300)).without_max_times();
/// The watches of a deleted CRD fail together, and one installation answers them all.
const DEBOUNCE: Duration = Duration::from_millis(200);

struct Watches {
    cluster: Arc<Cluster>,
    controller: Arc<ClaimController>,
    catalog: watch::Receiver<Arc<Catalog>>,
    crd_missing: Notify,
}

pub async fn serve(engine: &Engine, cluster: &Arc<Cluster>) {
    let controller = engine.claims.controller(cluster.clone(), cluster.salt);
    let catalog = engine.catalog_changes();
    let watches = Arc::new(Watches { cluster: cluster.clone(), controller, catalog, crd_missing: Notify::new() });
    tokio::join!(watches.controller.run(), watches.follow_catalog());
}

impl Watches {
    async fn follow_catalog(self: &Arc<Self>) {
        let (mut catalogs, mut pauses) = (self.catalog.clone(), BACKOFF.build());
        let (mut tasks, mut watched) = (JoinSet::new(), HashMap::<ClaimKind, AbortHandle>::new());
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let (kinds, is_complete) = self.install(&catalog).await;
            watched.retain(|_, task| !task.is_finished());
            for kind in kinds {
                if tasks.is_empty() {
                    tasks.spawn(self.clone().follow_secrets());
                }
                watched.entry(kind.clone()).or_insert_with(|| tasks.spawn(self.clone().follow_claims(kind)));
            }
            if is_complete {
                pauses = BACKOFF.build();
            }
            let pause = if is_complete { None } else { pauses.next() };
            tokio::select! {
                _ = catalogs.changed() => {}
                () = self.crd_missing.notified() => sleep(DEBOUNCE).await,
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }

    /// Gives the kinds that can be served, and whether those are all.
    async fn install(&self, catalog: &Catalog) -> (HashSet<ClaimKind>, bool) {
        let (mut kinds, mut is_complete) = (HashSet::new(), true);
        for (service, claim) in definition::offered(catalog) {
            match self.cluster.install(service, claim).await {
                Ok(()) => drop(kinds.insert(ClaimKind::of(claim))),
                Err(error) => {
                    is_complete = false;
                    tracing::error!(service = service.name, "its claims' CRD cannot be installed: {error}");
                }
            }
        }
        match self.cluster.installed().await {
            Ok(installed) => kinds.extend(installed),
            Err(error) => {
                is_complete = false;
                tracing::warn!("the claims' CRDs cannot be listed: {error}");
            }
        }
        (kinds, is_complete)
    }

    /// Ends when the kind is neither served by the cluster nor offered by the catalog.
    async fn follow_claims(self: Arc<Self>, kind: ClaimKind) {
        let follow = |scope: &Option<String>| {
            watcher(self.cluster.api(&kind, scope.as_deref()), Config::default()).default_backoff().boxed()
        };
        let mut events = futures::stream::select_all(self.cluster.scopes.iter().map(follow));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(claim) | Event::InitApply(claim) | Event::Delete(claim)) => {
                    let namespace = claim.namespace().unwrap_or_default();
                    self.controller.claim_changed(ClaimKey { kind: kind.clone(), namespace, name: claim.name_any() });
                }
                Ok(Event::InitDone) => self.controller.resync(|key| key.kind == kind),
                Ok(Event::Init) => {}
                Err(error) => {
                    tracing::warn!(crd = crd_name(&kind), "claims cannot be watched yet: {error}");
                    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
                    if cause.is_some_and(|cause| has_code(cause, 404)) {
                        if kind.service_in(&self.catalog.borrow()).is_none() {
                            return;
                        }
                        self.crd_missing.notify_one();
                    }
                }
            }
        }
    }

    async fn follow_secrets(self: Arc<Self>) {
        join_all(self.cluster.scopes.iter().map(|scope| self.follow_secrets_in(scope.as_deref()))).await;
    }

    /// Only their names are used, and nothing is kept.
    async fn follow_secrets_in(&self, scope: Option<&str>) {
        let api: Api<PartialObjectMeta<Secret>> = match scope {
            Some(namespace) => Api::namespaced(self.cluster.client.clone(), namespace),
            None => Api::all(self.cluster.client.clone()),
        };
        let mut events = watcher(api, Config::default().fields("type!=helm.sh/release.v1")).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(secret) | Event::Delete(secret)) => {
                    self.controller.secret_changed(secret.namespace().unwrap_or_default(), secret.name_any());
                }
                Ok(Event::InitDone) => self.controller.resync(|key| scope.is_none_or(|it| it == key.namespace)),
                Ok(_) => {}
                Err(error) => tracing::warn!("Secrets cannot be watched yet: {error}"),
            }
        }
    }
}
