//! Kubernetes objects as resources, and the parts of that which Helm releases share: connections, watches, drift,
//! readiness and safe changes.

mod api;
mod attempt;
mod change;
mod client;
mod clusters;
pub mod definitions;
mod dependents;
mod diagnosis;
mod discovery;
mod disks;
mod duplicates;
mod failure;
pub mod fields;
mod inventory;
pub mod kubeconfig;
mod logs;
mod loss;
mod managers;
pub mod masking;
mod object;
pub mod offline;
mod operators;
mod pulls;
mod readiness;
mod reference;
mod removal;
mod replicas;
mod report;
mod restart;
mod router;
mod watch;

use std::sync::Arc;

use sutler_compositions::{kind::Kind, provider::Provider};

pub use crate::{
    api::{Connection, Live},
    change::{Intent, Step, Strategy},
    client::{Manager, ResourceClient},
    clusters::Clusters,
    dependents::{ACTION_LABEL, CONCURRENT_REQUESTS},
    discovery::Document,
    disks::ClaimSet,
    duplicates::retarget_services,
    inventory::{Inventory, Snapshot},
    loss::{Cause, Loss, has_keep_annotation, is_stateful},
    readiness::holds,
    reference::Ref,
    restart::needs_restart,
    watch::Scope,
};

pub fn kinds() -> Vec<Kind> {
    vec![object::kind()]
}

pub fn providers(clusters: Arc<Clusters>) -> Vec<Arc<dyn Provider>> {
    vec![Arc::new(object::Objects { clusters })]
}
