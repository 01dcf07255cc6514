//! The record of a deleted resource that a late effect may bring back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_store::Kind;

use super::{
    codec::{Migration, Stored, Versioned},
    entry::Entry,
    ids::InstanceRef,
    migration::sweep_to_2,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sweep {
    pub instance: InstanceRef,
    pub binding: Option<String>,
    pub slug: String,
    pub revision: String,
    pub entry: Entry,
    pub until: Timestamp,
}

impl Versioned for Sweep {
    const MIGRATIONS: &[Migration] = &[sweep_to_2];
}

impl Stored for Sweep {
    const KIND: Kind = Kind::Sweep;
}
