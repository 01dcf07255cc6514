//! Which Kubernetes claim has an instance. That is kept here, because tenants can write to a claim.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_catalog::Revision;
use sutler_compositions::digest;

use super::{Order, Receipt};
use crate::{BindingView, Caller, Engine, Error, InstanceRef, InstanceView, Result, Subject, record::Instance};

/// The platform of claims. An owner's organization is a namespace's name, and its space that namespace's UID.
pub const CLAIM_PLATFORM: &str = "kubernetes";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claimant {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The UID of `kube-system`, so that the claim's absence from another cluster means nothing.
    pub cluster: String,
    /// The `type` of its Secret.
    pub binding_type: String,
}

/// All that a declared wish is compared with. It holds secrets.
pub struct Holding {
    pub instance: InstanceView,
    pub revision: Arc<Revision>,
    /// As given.
    pub parameters: Map<String, Value>,
    /// Of the latest operation.
    pub request_id: Option<String>,
    /// Oldest first, each with a digest of its credentials once it has any.
    pub bindings: Vec<(BindingView, Option<String>)>,
}

impl Instance {
    pub(crate) fn is_unclaimed(&self) -> bool {
        self.work.owner.platform == CLAIM_PLATFORM && self.claim.is_none()
    }
}

impl Engine {
    /// `create`, for an instance that is claimed from its first moment.
    pub async fn create_claimed(&self, caller: &Caller, order: Order, claimant: Claimant) -> Result<Receipt> {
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
        let read = self.owned(caller, reference).await?;
        let claimed = self.amend(&read, |instance| {
            if instance.claim.is_some() || instance.work.is_closed() {
                return Err(Error::Busy(format!("instance '{}' is not free to be claimed", instance.id)));
            }
            instance.claim = Some(claimant.clone());
            instance.work.note(format!("claimed by {} {}", claimant.kind, claimant.name));
            Ok(())
        });
        let answer = claimed.await.map(drop);
        self.audited(caller, "claim", Some(&Subject::Instance(reference.clone())), answer).await
    }

    /// Takes an instance from the claim with this UID, and keeps it.
    pub async fn unclaim(&self, caller: &Caller, reference: &InstanceRef, uid: &str) -> Result<()> {
        let read = self.owned(caller, reference).await?;
        let released = self.amend(&read, |instance| {
            if let Some(gone) = instance.claim.take_if(|claimant| claimant.uid == uid) {
                instance.work.note(format!("kept, although {} {} is gone", gone.kind, gone.name));
            }
            Ok(())
        });
        let answer = released.await.map(drop);
        self.audited(caller, "unclaim", Some(&Subject::Instance(reference.clone())), answer).await
    }

    /// From memory.
    pub fn is_known(&self, reference: &InstanceRef) -> bool {
        self.instances.cached(&reference.key()).is_some()
    }

    /// From memory.
    pub fn claimant(&self, reference: &InstanceRef) -> Option<Claimant> {
        self.instances.cached(&reference.key())?.claim.clone()
    }

    pub async fn holding(&self, caller: &Caller, reference: &InstanceRef) -> Result<Option<Holding>> {
        let instance = match self.owned(caller, reference).await {
            Err(Error::NotFound(_)) => return Ok(None),
            found => found?,
        };
        let mut bindings = self.bindings_of(&instance).await?;
        bindings.sort_by_key(|binding| binding.work.created_at);
        let bindings = bindings.iter().map(|binding| {
            let answer = binding.answer.as_ref().filter(|_| binding.work.established);
            (BindingView::from(&**binding), answer.map(digest::of_json))
        });
        Ok(Some(Holding {
            instance: InstanceView::from(&*instance),
            revision: self.shelf.get(&instance.spec.revision).await?.revision.clone(),
            parameters: instance.spec.params.clone(),
            request_id: instance.work.operation.request_id.clone(),
            bindings: bindings.collect(),
        }))
    }
}
