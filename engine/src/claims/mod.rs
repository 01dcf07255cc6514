//! The rules for claims: Kubernetes objects that order an instance and get its credentials in a Secret.
//!
//! A pass reads its claim through a `ClaimApi` and its instance from the store, names their state, and acts on it.
//! Changes only say when a pass is due.

mod api;
mod binding;
mod condition;
mod controller;
mod desired;
#[cfg(test)]
mod fixtures;
mod instance;
mod pass;
mod resource;
mod state;
mod subscriptions;

use std::sync::Arc;

pub use self::{
    api::{ClaimApi, ClaimWriter, DesiredSecret, Salt, SecretOutcome},
    condition::{ClaimCondition, ClaimReason},
    controller::ClaimController,
    resource::{ClaimKey, ClaimKind, ClaimResource, ClaimSpec, ClaimStatus},
};
use crate::operations::Operations;
use crate::queries::Queries;
use crate::repository::Repository;

#[derive(Clone)]
pub struct Claims {
    repository: Arc<Repository>,
    operations: Operations,
    queries: Queries,
}

impl Claims {
    pub(crate) fn new(repository: Arc<Repository>, operations: Operations, queries: Queries) -> Self {
        Self { repository, operations, queries }
    }

    /// Make one for each term of leadership.
    pub fn controller(&self, api: Arc<dyn ClaimApi>, salt: Salt) -> Arc<ClaimController> {
        ClaimController::new(self.clone(), api, salt)
    }
}
