//! Copies of the state, for backup and for handing instances over to another broker.

mod envelope;
mod export;
mod import;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_catalog::Revision;

pub use self::{
    envelope::LARGEST_EXPORT,
    export::{ExportOrder, Exported},
    import::{Arrival, ImportOutcome, ImportReport},
};
use crate::planner::Planner;
use crate::records::{AuditBatch, Binding, History, Instance, Migration, Versioned, binding_to_2, instance_to_2};
use crate::repository::Repository;

const AT_ONCE: usize = 16;

pub struct Transfers {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
}

impl Transfers {
    pub(crate) fn new(planner: Arc<Planner>) -> Self {
        Self { repository: planner.repository.clone(), planner }
    }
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
    /// By record key.
    audit: BTreeMap<String, AuditBatch>,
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
