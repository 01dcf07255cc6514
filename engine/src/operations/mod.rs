//! What callers can ask for. Each operation authorizes, validates and stores a wish; the reconciler does the rest.

mod adopt;
mod bind;
mod claim;
mod control;
mod create;
mod delete;
mod poll;
mod read;
mod update;
mod vet;

use std::sync::Arc;

pub(crate) use adopt::check_label;
pub use adopt::{AdoptedBinding, Adoption, AdoptionPreview, AdoptionProgress, SecretKey, Seed};
pub use bind::BindOrder;
pub use claim::{CLAIM_PLATFORM, Claimant, Holding};
pub use create::Order;
pub use delete::Removal;
pub use poll::Polled;
pub use update::Amendment;
pub(crate) use update::Target;

use crate::{
    Caller, Engine, InstanceRef, Progress, Result, Subject,
    record::{Instance, Work},
};

/// An accepted request. Pass it to `Engine::wait`, or poll with its token.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub subject: Subject,
    /// It had been asked for before, and this request changed nothing.
    pub repeat: bool,
    pub progress: Progress,
    pub dashboard_url: Option<String>,
}

impl Receipt {
    fn new(subject: Subject, work: &Work, repeat: bool) -> Self {
        Self { subject, repeat, progress: work.progress(), dashboard_url: None }
    }

    fn for_instance(instance: &Instance, repeat: bool) -> Self {
        let receipt = Self::new(Subject::Instance(instance.reference()), &instance.work, repeat);
        Self { dashboard_url: instance.wish().dashboard_url.clone(), ..receipt }
    }
}

impl Engine {
    /// The latest record of an instance that the caller may see.
    pub(crate) async fn visible(&self, caller: &Caller, reference: &InstanceRef) -> Result<Arc<Instance>> {
        let found = self.instances.fresh(&reference.key()).await?;
        found.filter(|instance| instance.work.is_visible_to(caller)).ok_or_else(|| reference.not_found())
    }

    pub(crate) async fn owned(&self, caller: &Caller, reference: &InstanceRef) -> Result<Arc<Instance>> {
        let instance = self.visible(caller, reference).await?;
        caller.must_own(&instance.work.owner)?;
        Ok(instance)
    }

    /// Edits the very instance that was read, in its latest version.
    pub(crate) async fn amend<R>(
        &self,
        read: &Instance,
        mut edit: impl FnMut(&mut Instance) -> Result<R>,
    ) -> Result<(Arc<Instance>, R)> {
        let reference = read.reference();
        let key = reference.key();
        let edited = self.instances.update(&key, |instance| {
            instance.work.must_be(&read.work.slug)?;
            edit(instance)
        });
        edited.await?.ok_or_else(|| reference.not_found())
    }

    /// Repeats change nothing, and one platform sends them before every poll, so they leave no trail.
    async fn receipted(
        &self,
        caller: &Caller,
        action: &str,
        subject: Subject,
        answer: Result<Receipt>,
    ) -> Result<Receipt> {
        match answer {
            Ok(receipt) if receipt.repeat => Ok(receipt),
            answer => self.audited(caller, action, Some(&subject), answer).await,
        }
    }
}

impl Work {
    pub(crate) fn is_visible_to(&self, caller: &Caller) -> bool {
        self.admitted && caller.sees(&self.owner)
    }
}
