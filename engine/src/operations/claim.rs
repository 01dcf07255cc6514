//! Which Kubernetes claim has an instance. That is kept here, because tenants can write to a claim.

use std::sync::Arc;

use serde_json::{Map, Value};
use sutler_catalog::Revision;
use sutler_compositions::digest;

use super::{Operations, create::CreateRequest};
use crate::queries::{BindingView, InstanceView, Receipt};
use crate::records::{Caller, Claimant, InstanceRef, Request, Subject};
use crate::repository::Room;
use crate::support::{Error, Result};

/// All that a claim is compared with. It holds secrets.
pub struct ClaimedInstance {
    pub instance: InstanceView,
    pub revision: Arc<Revision>,
    /// As given.
    pub parameters: Map<String, Value>,
    /// Of the latest operation.
    pub request_id: Option<String>,
    /// Oldest first, each with a digest of its credentials once it has any.
    pub bindings: Vec<(BindingView, Option<String>)>,
}

impl Operations {
    /// `create`, for an instance that is claimed from its first moment.
    pub async fn create_claimed(&self, caller: &Caller, order: CreateRequest, claimant: Claimant) -> Result<Receipt> {
        caller.must_own(&order.owner)?;
        let placed = self.place(caller, &order, |instance, _| {
            instance.claim = Some(claimant);
            Ok(())
        });
        let answer = placed.await;
        self.receipted(caller, "create", Subject::Instance(order.reference()), answer).await
    }

    /// Gives an unclaimed instance to a claim.
    pub async fn claim(&self, caller: &Caller, reference: &InstanceRef, claimant: &Claimant) -> Result<()> {
        let read = self.repository.owned(caller, reference).await?;
        let claimed = self.repository.amend(&read, Room::ToBegin, |instance| {
            if instance.claim.is_some() || !instance.phase().takes(Request::Claim) {
                return Err(Error::Busy(format!("instance '{}' is not free to be claimed", instance.id)));
            }
            instance.claim = Some(claimant.clone());
            instance
                .common
                .note(self.repository.clock.now(), format!("claimed by {} {}", claimant.kind, claimant.name));
            Ok(())
        });
        let answer = claimed.await.map(drop);
        self.repository.audit.answered(caller, "claim", Some(&Subject::Instance(reference.clone())), answer).await
    }

    /// Takes an instance from the claim with this UID, and keeps it.
    pub async fn unclaim(&self, caller: &Caller, reference: &InstanceRef, uid: &str) -> Result<()> {
        let read = self.repository.owned(caller, reference).await?;
        let released = self.repository.amend(&read, Room::ToEnd, |instance| {
            if let Some(gone) = instance.claim.take_if(|claimant| claimant.uid == uid) {
                instance
                    .common
                    .note(self.repository.clock.now(), format!("kept, although {} {} is gone", gone.kind, gone.name));
            }
            Ok(())
        });
        let answer = released.await.map(drop);
        self.repository.audit.answered(caller, "unclaim", Some(&Subject::Instance(reference.clone())), answer).await
    }

    /// From memory.
    pub fn is_known(&self, reference: &InstanceRef) -> bool {
        self.repository.instances.cached(&reference.key()).is_some()
    }

    /// From memory.
    pub fn claimant(&self, reference: &InstanceRef) -> Option<Claimant> {
        self.repository.instances.cached(&reference.key())?.claim.clone()
    }

    pub async fn holding(&self, caller: &Caller, reference: &InstanceRef) -> Result<Option<ClaimedInstance>> {
        let instance = match self.repository.owned(caller, reference).await {
            Err(Error::NotFound(_)) => return Ok(None),
            found => found?,
        };
        let bindings = self.repository.bindings_of(&instance).await?;
        let bindings = bindings.iter().map(|binding| {
            let answer = binding.handed_out();
            (BindingView::from(&**binding), answer.map(digest::of_json))
        });
        Ok(Some(ClaimedInstance {
            instance: InstanceView::from(&*instance),
            revision: self.repository.revisions.get(&instance.spec.revision).await?.revision.clone(),
            parameters: instance.spec.params.clone(),
            request_id: instance.common.operation.request_id.clone(),
            bindings: bindings.collect(),
        }))
    }
}
