//! Copies of the state, for backup and for handing instances over to another broker.

mod envelope;
mod export;
mod import;
mod recover;
mod state_backup;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use jiff::Timestamp;
use prometheus::{IntGauge, Registry};
use serde::{Deserialize, Serialize};
use sutler_catalog::Revision;
use sutler_compositions::job::Jobs;

pub use self::{
    envelope::LARGEST_EXPORT,
    export::{ExportOrder, Exported},
    import::{Arrival, ImportOutcome, ImportReport},
    state_backup::StateBackup,
};
use crate::planner::Planner;
use crate::records::{
    ActionLog, AuditBatches, Binding, History, Instance, Migration, Periods, Stored, Versioned, binding_to_2,
    instance_to_2,
};
use crate::repository::{Collection, Repository};
use crate::support::register;

const AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Transfers {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
    jobs: Arc<dyn Jobs>,
    state_backup_failing: IntGauge,
    /// Counts the records that have been loaded, changed or removed.
    changes: Arc<AtomicU64>,
}

impl Transfers {
    /// Call it before the records are loaded.
    pub(crate) fn new(planner: Arc<Planner>, jobs: Arc<dyn Jobs>, registry: &Registry) -> Self {
        let failing = IntGauge::new("sutler_state_backup_failing", "Whether the last backup of Sutler's state failed");
        let (repository, changes) = (planner.repository.clone(), Arc::<AtomicU64>::default());
        count_changes(&repository.instances, changes.clone());
        count_changes(&repository.bindings, changes.clone());
        count_changes(&repository.action_logs, changes.clone());
        Self { repository, planner, jobs, state_backup_failing: register(registry, failing), changes }
    }
}

fn count_changes<T: Stored>(collection: &Collection<T>, changes: Arc<AtomicU64>) {
    collection.listen(move |_, _| _ = changes.fetch_add(1, Ordering::Relaxed));
}

/// Quota records are left out: they follow from the instances.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    made_at: Timestamp,
    #[serde(rename = "households")]
    bundles: Vec<InstanceBundle>,
    /// By digest.
    revisions: BTreeMap<String, Arc<Revision>>,
    /// Folders, pins and attachments by name, in base64.
    blobs: BTreeMap<String, String>,
    rollouts: Vec<History>,
    /// By record key. When it is written, the trail follows the archive instead.
    audit: AuditBatches,
    /// By slug.
    #[serde(default)]
    action_logs: BTreeMap<String, ActionLog>,
    /// By record key.
    #[serde(default)]
    usage: BTreeMap<String, Periods>,
}

/// An instance and its bindings, each as it was at some moment of the export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceBundle {
    instance: Instance,
    bindings: Vec<Binding>,
    /// Tells its parent from another instance with the same id.
    parent_slug: Option<String>,
}

impl Versioned for Archive {
    const MIGRATIONS: &[Migration] = &[|archive| {
        archive.get_mut("households")?.as_array_mut()?.iter_mut().try_for_each(|bundle| {
            instance_to_2(bundle.get_mut("instance")?)?;
            bundle.get_mut("bindings")?.as_array_mut()?.iter_mut().try_for_each(binding_to_2)
        })
    }];
}
