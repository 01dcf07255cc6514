//! What callers can see. Nothing here changes an instance or a binding.

mod actions;
mod backups;
mod deleted;
mod explain;
mod list;
mod logs;
mod overview;
mod poll;
mod read;
mod references;
mod usage;
mod view;

use std::sync::Arc;

pub(crate) use self::backups::{listing, pick};
pub use self::{
    actions::{ActionView, ActionsView, RunView},
    backups::{BackupStatus, BackupView, BackupsView},
    explain::{BindingExplanation, DueUpdate, Event, Explanation, PartView, ResourceState, ResourceView},
    list::{DEFAULT_PAGE, InstancePage, InstanceViews, LARGEST_PAGE, Subset},
    logs::{DEFAULT_TAIL, LONGEST_TAIL, LogReader},
    overview::{Choices, Cohort, Drift, QuotaUsage},
    poll::Polled,
    references::{KindPattern, ObjectPattern, References},
    usage::{Usage, UsageFilter, UsageRow},
    view::{BindingView, Credentials, DeletedView, InstanceView, Progress, Receipt},
};
use crate::planner::Planner;
use crate::repository::Repository;

#[derive(Clone)]
pub struct Queries {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
    log_readers: logs::Readers,
}

impl Queries {
    pub(crate) fn new(planner: Arc<Planner>) -> Self {
        Self { repository: planner.repository.clone(), planner, log_readers: Default::default() }
    }
}
