//! What callers can ask for. Each operation authorizes, validates and stores a request; the reconciler does the rest.

mod actions;
mod adopt;
mod bind;
mod claim;
mod control;
mod create;
mod delete;
mod holder;
mod references;
mod restore_from;
mod rotate;
mod spare;
mod undelete;
mod update;
mod validate;

use std::sync::Arc;

pub use self::{
    actions::ActionRequest,
    adopt::{AdoptedBinding, Adoption, AdoptionPreview, AdoptionProgress},
    bind::BindRequest,
    control::{Switch, Switched},
    create::CreateRequest,
    update::UpdateRequest,
    validate::{DEEPEST_INPUT, LARGEST_INPUT, LONGEST_ID, LONGEST_OWNER_PART},
};
pub(crate) use self::{update::Target, validate::new_spec};
use crate::planner::Planner;
use crate::queries::{Queries, Receipt};
use crate::records::{AuditAction, AuditOutcome, Caller, Operation, Subject, Task};
use crate::repository::{LoadedRevision, Repository};
use crate::support::Result;

#[derive(Clone)]
pub struct Operations {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
    queries: Queries,
    held_spares: spare::Held,
}

impl Operations {
    pub(crate) fn new(planner: Arc<Planner>) -> Self {
        Self {
            repository: planner.repository.clone(),
            queries: Queries::new(planner.clone()),
            planner,
            held_spares: Default::default(),
        }
    }

    /// For a way in to tell of a login that it has granted or ended.
    pub async fn record_access(&self, caller: &Caller, action: &str) {
        self.repository.audit.record_soon(caller, action, None, AuditOutcome::Succeeded).await;
    }

    /// Seals everything under the newest key, and counts what it rewrote.
    pub async fn rotate_key(&self, caller: &Caller) -> Result<usize> {
        let answer = async {
            caller.must_be_operator("rotate the sealing key")?;
            Ok(self.repository.storage.rotate_key().await?)
        };
        self.repository.audit.answered(caller, "rotate-key", None, answer.await).await
    }

    fn operation(&self, task: Task, caller: &Caller, loaded: &LoadedRevision) -> Operation {
        Operation::new(task, caller, loaded.timeout, self.repository.clock.now()).requested()
    }

    /// Tells the audit trail how a request for an operation was answered, and passes the answer on.
    pub(crate) async fn receipted(
        &self,
        caller: &Caller,
        action: impl Into<AuditAction>,
        subject: Subject,
        answer: Result<Receipt>,
    ) -> Result<Receipt> {
        match &answer {
            Ok(receipt) => self.record_request(caller, action, receipt).await,
            Err(_) => return self.repository.audit.answered(caller, action, Some(&subject), answer).await,
        }
        answer
    }

    /// Repeats change nothing, and one platform sends them before every poll, so they leave no trail.
    pub(crate) async fn record_request(&self, caller: &Caller, action: impl Into<AuditAction>, receipt: &Receipt) {
        if let Some(begun) = &receipt.begun {
            self.repository.audit.record_request(caller, action, &receipt.subject, begun, None).await;
        }
    }
}
