//! Copies of the state, for backup and for handing instances over to another broker.

mod envelope;
mod export;
mod import;

use std::{collections::BTreeMap, sync::Arc};

pub use envelope::LARGEST_EXPORT;
pub use export::{ExportOrder, Exported};
pub use import::{Arrival, ImportOutcome, ImportReport};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_catalog::Revision;

use crate::{
    AuditEntry,
    record::{Binding, Instance},
    rollout::History,
};

const AT_ONCE: usize = 16;

/// Quota records are left out: they follow from the instances.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    made_at: Timestamp,
    households: Vec<Household>,
    /// By digest.
    revisions: BTreeMap<String, Arc<Revision>>,
    /// Folders, pins and attachments by name, in base64.
    blobs: BTreeMap<String, String>,
    rollouts: Vec<History>,
    /// By record key.
    audit: BTreeMap<String, Vec<AuditEntry>>,
}

/// An instance and its bindings, as they were at one moment.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Household {
    instance: Instance,
    bindings: Vec<Binding>,
    /// Tells its parent from another instance with the same id.
    parent_slug: Option<String>,
}

impl Household {
    fn attachments(&self) -> impl Iterator<Item = &String> {
        self.instance.work.attachments().chain(self.bindings.iter().flat_map(|binding| binding.work.attachments()))
    }
}
