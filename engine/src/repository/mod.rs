//! Typed access to the state: compare-and-swap, cache and change feed for any kind of record, and the rules that
//! span records.

mod action_logs;
mod audit;
mod cache;
mod collection;
mod dependants;
mod holders;
mod limits;
mod outbox;
mod references;
mod revisions;
mod storage;

use std::sync::Arc;

use sutler_catalog::Catalog;
use tokio::sync::{broadcast, watch};

use self::outbox::Observer;
pub use self::{
    audit::AuditFilter,
    storage::{Election, Storage},
};
use self::{audit::AuditLog, revisions::RevisionStore};
pub(crate) use self::{
    collection::{Collection, Listed, Room, Write},
    dependants::{ADMISSION_TIME, may_be_parent, overtaken, remove_dependant},
    limits::{account, counted_for},
    revisions::{LoadedRevision, folder_blob, pin_blob, pin_owner, revision_key},
};
use crate::records::{
    ActionLog, Binding, Caller, Common, History, Instance, InstanceRef, Managed, Milestone, Notification, Periods,
    Reservations, Subject, Sweep, remember_secrets,
};
use crate::support::{Clock, Random, Result, Settings};

/// For a receiver that is behind.
const CHANGES_KEPT: usize = 4096;

pub(crate) struct Repository {
    pub instances: Arc<Collection<Instance>>,
    pub bindings: Collection<Binding>,
    pub action_logs: Collection<ActionLog>,
    pub rollouts: Collection<History>,
    pub sweeps: Collection<Sweep>,
    pub usage: Collection<Periods>,
    pub notifications: Collection<Notification>,
    reservations: Collection<Reservations>,
    pub revisions: RevisionStore,
    pub audit: AuditLog,
    /// For blobs.
    pub storage: Arc<dyn Storage>,
    /// The one that is served.
    pub catalog: watch::Sender<Arc<Catalog>>,
    /// Names each instance and binding whose record changes or goes.
    pub changes: broadcast::Sender<Subject>,
    pub clock: Clock,
    pub random: Random,
}

impl Repository {
    pub fn new(
        storage: Arc<dyn Storage>,
        catalog: Arc<Catalog>,
        settings: &Settings,
        clock: Clock,
        random: Random,
    ) -> Self {
        let changes = broadcast::channel(CHANGES_KEPT).0;
        let catalog = watch::Sender::new(catalog);
        let (of_instances, of_bindings) = (Observer::new(&catalog, &clock), Observer::new(&catalog, &clock));
        let instances = announced(storage.clone(), changes.clone()).before_write(move |before: &Instance, after| {
            of_instances.instance(before, after);
            remember_secrets(
                &mut after.former_secrets,
                &before.common.status.resources,
                &after.common.status.resources,
            );
        });
        let instances = Arc::new(instances);
        Self {
            audit: AuditLog::start(storage.clone(), instances.clone(), clock.clone(), random.clone()),
            instances,
            bindings: announced(storage.clone(), changes.clone())
                .before_write(move |before, after| of_bindings.any(before, after)),
            usage: Collection::new(storage.clone()),
            notifications: Collection::new(storage.clone()),
            action_logs: Collection::with_cache(storage.clone(), |_| Milestone::Provisioned),
            changes,
            rollouts: Collection::new(storage.clone()),
            sweeps: Collection::new(storage.clone()),
            reservations: Collection::new(storage.clone()),
            revisions: RevisionStore::new(storage.clone(), settings.clone()),
            catalog,
            storage,
            clock,
            random,
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// The latest record of an instance that the caller may see.
    pub async fn visible(&self, caller: &Caller, reference: &InstanceRef) -> Result<Arc<Instance>> {
        let found = self.instances.fresh(&reference.key()).await?;
        if let Some(strangers) = found.as_ref().filter(|instance| !caller.sees(&instance.common.owner)) {
            self.audit.record_trespass(caller, strangers);
        }
        found.filter(|instance| instance.common.is_visible_to(caller)).ok_or_else(|| reference.not_found())
    }

    pub async fn owned(&self, caller: &Caller, reference: &InstanceRef) -> Result<Arc<Instance>> {
        let instance = self.visible(caller, reference).await?;
        caller.must_own(&instance.common.owner)?;
        Ok(instance)
    }

    /// For its owner or the operator.
    pub async fn managed(&self, caller: &Caller, reference: &InstanceRef) -> Result<Arc<Instance>> {
        let instance = self.visible(caller, reference).await?;
        if !caller.manages(&instance.common.owner) {
            caller.must_own(&instance.common.owner)?;
        }
        Ok(instance)
    }

    /// Edits the very instance that was read, in its latest version.
    pub async fn amend<R>(
        &self,
        read: &Instance,
        room: Room,
        mut edit: impl FnMut(&mut Instance) -> Result<R>,
    ) -> Result<(Arc<Instance>, R)> {
        let key = read.key();
        let edited = self.instances.update(&key, room, |instance| {
            instance.common.must_be(&read.common.uid())?;
            edit(instance)
        });
        edited.await?.ok_or_else(|| read.reference().not_found())
    }

    /// From memory.
    pub fn with_common<T>(&self, subject: &Subject, read: impl FnOnce(&Common) -> T) -> Option<T> {
        match subject {
            Subject::Instance(instance) => self.instances.cached(&instance.key()).map(|it| read(&it.common)),
            Subject::Binding(binding) => self.bindings.cached(&binding.key()).map(|it| read(&it.common)),
        }
    }
}

fn announced<T: Managed>(storage: Arc<dyn Storage>, changes: broadcast::Sender<Subject>) -> Collection<T> {
    let collection = Collection::with_cache(storage, |record: &T| record.common().milestone);
    collection.listen(move |before, after| drop(after.or(before).map(|record| changes.send(record.subject()))));
    collection
}
