//! Deleting an instance.

use super::Operations;
use crate::queries::Receipt;
use crate::records::{AuditAction, Caller, Control, Instance, InstanceRef, Removal, Request, Role, Subject, Task};
use crate::repository::{Room, remove_dependant};
use crate::support::{Error, Result};

impl Operations {
    pub async fn delete(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        match self.begin_delete(caller, reference, removal).await {
            Err(unknown @ Error::NotFound(_)) => Err(unknown),
            answer => {
                self.receipted(caller, AuditAction::Delete(removal), Subject::Instance(reference.clone()), answer).await
            }
        }
    }

    async fn begin_delete(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        if removal != Removal::Normal {
            caller.must_be_operator("force a delete or abandon an instance")?;
        }
        let repository = &self.repository;
        let read = repository.visible(caller, reference).await?;
        let stale = repository.stale_children(&read).await?;
        let operation =
            self.operation(Task::Delete(removal), caller, &*repository.revisions.get(&read.spec.revision).await?);
        let begun = repository.amend(&read, Room::Ending, |instance| {
            // No platform would ever delete these, so the operator may.
            let is_ownerless = instance.is_unclaimed() || instance.common.is_being_adopted();
            if removal == Removal::Normal && !(is_ownerless && caller.role == Role::Operator) {
                caller.must_own(&instance.common.owner)?;
            }
            stale.iter().for_each(|(key, gone)| remove_dependant(&mut instance.children, key, gone));
            let current = &instance.common.operation;
            if current.is_running() && current.removal() >= Some(removal) {
                return Ok(true);
            }
            instance.must_take(Request::Delete(removal))?;
            must_be_childless(instance, caller)?;
            instance.control = Control::Active;
            instance.common.begin(operation.clone(), operation.started_at);
            Ok(false)
        });
        let (instance, repeat) = begun.await?;
        Ok(Receipt::for_instance(&instance, repeat))
    }
}

fn must_be_childless(instance: &Instance, caller: &Caller) -> Result<()> {
    if instance.children.is_empty() {
        return Ok(());
    }
    // The children of a shared parent may be strangers to its owner.
    let (named, strangers): (Vec<_>, Vec<_>) = instance.children.values().partition(|child| {
        child.owner.as_ref().is_none_or(|owner| *owner == instance.common.owner) || caller.role == Role::Operator
    });
    let mut names: Vec<_> = named.into_iter().map(|child| child.id.clone()).collect();
    names.sort();
    if !strangers.is_empty() {
        names.push(format!("{} of other tenants", strangers.len()));
    }
    Err(Error::InUse(names))
}
