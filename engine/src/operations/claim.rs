//! Which Kubernetes claim has an instance. That is kept here, because tenants can write to a claim.

use super::{Operations, create::CreateRequest};
use crate::queries::Receipt;
use crate::records::{Caller, Claimant, InstanceRef, Request, Subject};
use crate::repository::Room;
use crate::support::{Error, Result};

impl Operations {
    /// `create`, for an instance that is claimed from its first moment.
    pub(crate) async fn create_claimed(
        &self,
        caller: &Caller,
        order: CreateRequest,
        claimant: Claimant,
    ) -> Result<Receipt> {
        caller.must_own(&order.owner)?;
        let placed = self.place(caller, &order, |instance, _| {
            instance.claim = Some(claimant);
            Ok(())
        });
        let answer = placed.await;
        self.ordered(caller, &order, answer).await
    }

    /// Gives an unclaimed instance to a claim.
    pub(crate) async fn claim(&self, caller: &Caller, reference: &InstanceRef, claimant: &Claimant) -> Result<()> {
        let read = self.repository.owned(caller, reference).await?;
        let claimed = self.repository.amend(&read, Room::Request, |instance| {
            if instance.claim.is_some() || !instance.phase().takes(Request::Claim) {
                return Err(Error::Busy(format!("instance '{}' is not free to be claimed", instance.display_name())));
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
    pub(crate) async fn unclaim(&self, caller: &Caller, reference: &InstanceRef, uid: &str) -> Result<()> {
        let read = self.repository.owned(caller, reference).await?;
        let released = self.repository.amend(&read, Room::Ending, |instance| {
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
}
