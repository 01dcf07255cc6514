//! Instances and bindings: operations, access rules, reconciler, preview and rollout.
//!
//! Every way in calls the methods of [`Engine`], which authorize, validate and record a wish. The reconciler, on
//! the one replica that leads, carries wishes out.

mod audit;
mod caller;
mod codec;
mod error;
mod explain;
mod fleet;
mod holds;
mod inputs;
mod matching;
mod metrics;
mod operations;
mod overview;
mod password;
mod preview;
mod quota;
mod reconcile;
mod record;
mod replay;
mod rollout;
mod selection;
mod shelf;
mod table;
mod transfer;
mod upkeep;
mod view;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak, atomic::AtomicU64},
    time::Duration,
};

pub use audit::{AuditEntry, AuditFilter};
pub use caller::{Caller, NATIVE_PLATFORM, Role};
pub use error::{Error, Result};
pub use explain::{BindingExplanation, Explanation, PartView, ResourceState, ResourceView};
pub use fleet::{ChangeGroup, FleetPreview, PreviewRequest, ServicePreview, Survey};
pub use operations::{
    AdoptedBinding, Adoption, AdoptionPreview, AdoptionProgress, Amendment, BindOrder, CLAIM_PLATFORM, Claimant,
    Holding, Order, Polled, Receipt, Removal, SecretKey, Seed,
};
pub use overview::{Choices, Cohort, Drift};
pub use preview::{ChangePlan, InnerDiff, ResourceChange};
pub use quota::QuotaUsage;
pub use record::{BindingRef, Condition, Event, InstanceRef, OperationKind, OperationState, Owner, Standing, Subject};
pub use rollout::{RevisionView, Rollout, RolloutOrder, RolloutRoute, RolloutState};
pub use selection::{ClaimState, InstanceFilter, InstancePage, Named, Remark, Switch, Switched};
use sutler_catalog::Catalog;
use sutler_compositions::{
    host::SecretReader,
    kind::{Kind, Kinds},
    provider::Provider,
};
use sutler_store::{Leadership, Store};
use tokio::sync::{Notify, broadcast, watch};
use tokio_util::sync::CancellationToken;
pub use transfer::{Arrival, ExportOrder, Exported, ImportOutcome, ImportReport, LARGEST_EXPORT};
pub use view::{BindingView, Credentials, InstanceView, Progress};

use crate::{
    audit::Audit,
    metrics::Metrics,
    reconcile::{Queue, Throttle},
    record::{Binding, Instance},
    shelf::Shelf,
    table::Table,
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where charts and modules are unpacked. Nothing in it is state.
    pub cache_dir: PathBuf,
    /// How long an operation may take, unless its Service says otherwise.
    pub operation_timeout: Duration,
    /// How often a settled instance is looked at without cause, which picks up rotated secrets.
    pub resync: Duration,
    pub audit_retention: Duration,
    /// How long a revision or a blob must have been unused before it is collected, and how long a late effect is
    /// swept for.
    pub collection_grace: Duration,
}

/// What the engine is wired to.
pub struct Parts {
    pub store: Store,
    pub leadership: Leadership,
    pub catalog: Catalog,
    pub providers: Vec<Arc<dyn Provider>>,
    pub secret_reader: Arc<dyn SecretReader>,
    pub registry: prometheus::Registry,
    pub settings: Settings,
}

pub struct Engine {
    me: Weak<Engine>,
    store: Store,
    leadership: Leadership,
    /// Random, and new each time that this replica begins to lead.
    term: AtomicU64,
    catalog: watch::Sender<Arc<Catalog>>,
    kinds: Kinds,
    providers: HashMap<&'static str, Arc<dyn Provider>>,
    secret_reader: Arc<dyn SecretReader>,
    settings: Settings,
    instances: Table<Instance>,
    bindings: Table<Binding>,
    shelf: Shelf,
    audit: Audit,
    queue: Arc<Queue>,
    throttle: Throttle,
    metrics: Metrics,
    changes: broadcast::Sender<Subject>,
    /// The catalog or a rollout has changed, so an automatic rollout may be due.
    rollouts_due: Notify,
    runtime: tokio::runtime::Handle,
    /// How long running passes may still take, once the engine has been told to stop.
    stopping: watch::Sender<Option<Duration>>,
    stopped: CancellationToken,
}

/// The kinds that the engine provides itself.
pub fn kinds() -> Vec<Kind> {
    vec![password::Passwords.kind()]
}

impl Engine {
    /// Returns once all records are loaded. The reconciler runs from then on, whenever this replica leads.
    pub async fn start(parts: Parts) -> Arc<Self> {
        let Parts { store, leadership, catalog, mut providers, secret_reader, registry, settings } = parts;
        providers.push(Arc::new(password::Passwords));
        let engine = Arc::new_cyclic(|engine: &Weak<Self>| Self {
            me: engine.clone(),
            leadership,
            term: AtomicU64::new(0),
            catalog: watch::Sender::new(Arc::new(catalog)),
            kinds: providers.iter().map(|provider| provider.kind()).collect(),
            providers: providers.into_iter().map(|provider| (provider.kind().name, provider)).collect(),
            secret_reader,
            instances: Table::new(store.clone(), engine.clone(), Self::instance_changed),
            bindings: Table::new(store.clone(), engine.clone(), Self::binding_changed),
            shelf: Shelf::new(store.clone(), settings.cache_dir.join("folders"), settings.collection_grace),
            audit: Audit::start(store.clone()),
            queue: Arc::default(),
            throttle: Throttle::default(),
            metrics: Metrics::new(&registry),
            changes: broadcast::channel(4096).0,
            rollouts_due: Notify::new(),
            runtime: tokio::runtime::Handle::current(),
            stopping: watch::channel(None).0,
            stopped: CancellationToken::new(),
            settings,
            store,
        });
        let follower = engine.clone();
        tokio::spawn(async move { tokio::join!(follower.instances.follow(), follower.bindings.follow()) });
        tokio::join!(engine.instances.loaded(), engine.bindings.loaded());
        tokio::spawn(engine.clone().lead());
        engine
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn catalog_changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// New orders use it. Instances stay on their revisions.
    pub fn set_catalog(&self, catalog: Catalog) {
        self.catalog.send_replace(Arc::new(catalog));
        self.rollouts_due.notify_one();
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    /// Names each instance and binding whose record changes or goes. A receiver that lags must look at all again.
    pub fn changes(&self) -> broadcast::Receiver<Subject> {
        self.changes.subscribe()
    }
}
