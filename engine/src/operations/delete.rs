//! Deleting an instance.

use super::Receipt;
use crate::{
    Caller, Engine, Error, InstanceRef, OperationKind, OperationState, Result, Subject, holds,
    record::{Instance, Operation},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Removal {
    #[default]
    Normal,
    /// The operator deletes it whoever owns it and whatever it is doing, and gives up on bindings whose revocation
    /// has failed.
    Force,
    /// The operator drops the records, and leaves all that was made for them where it is.
    Abandon,
}

impl Engine {
    pub async fn delete(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        let action = match removal {
            Removal::Normal => "delete",
            Removal::Force => "delete --force",
            Removal::Abandon => "delete --abandon",
        };
        match self.close(caller, reference, removal).await {
            Err(unknown @ Error::NotFound(_)) => Err(unknown),
            answer => self.receipted(caller, action, Subject::Instance(reference.clone()), answer).await,
        }
    }

    async fn close(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        if removal != Removal::Normal {
            caller.must_be_operator("force a delete or abandon an instance")?;
        }
        let read = self.visible(caller, reference).await?;
        let stale = self.stale_children(&read).await?;
        let timeout = self.timeout(&*self.shelf.get(&read.spec.revision).await?);
        let mut operation = Operation::new(OperationKind::Delete, caller, timeout);
        operation.force = removal == Removal::Force;
        operation.abandon = removal == Removal::Abandon;
        let (instance, repeat) = self
            .amend(&read, |instance| {
                // No platform would ever delete these, so the operator may.
                let is_ownerless = instance.is_unclaimed() || instance.work.is_being_adopted();
                if removal == Removal::Normal && !(is_ownerless && caller.role == crate::Role::Operator) {
                    caller.must_own(&instance.work.owner)?;
                }
                for (key, hold) in &stale {
                    holds::lift(&mut instance.children, key, hold);
                }
                let current = &instance.work.operation;
                let asks_more = (operation.force && !current.force) || (operation.abandon && !current.abandon);
                if instance.work.is_closed() && current.state != OperationState::Failed && !asks_more {
                    return Ok(true);
                }
                check_deletable(instance, caller, removal)?;
                instance.paused = false;
                instance.work.begin(operation.clone());
                Ok(false)
            })
            .await?;
        Ok(Receipt::for_instance(&instance, repeat))
    }
}

fn check_deletable(instance: &Instance, caller: &Caller, removal: Removal) -> Result<()> {
    // What a retired instance made is another broker's now.
    if (removal == Removal::Normal && !instance.work.is_being_adopted())
        || (instance.retired && removal != Removal::Abandon)
    {
        instance.must_be_active()?;
    }
    let operation = &instance.work.operation;
    if removal == Removal::Normal && operation.kind == OperationKind::Update && operation.is_running() {
        return Err(instance.busy());
    }
    if instance.children.is_empty() {
        return Ok(());
    }
    // The children of a shared parent may be strangers to its owner.
    let (mut names, strangers): (Vec<_>, Vec<_>) = instance.children.values().partition(|hold| {
        hold.owner.as_ref().is_none_or(|owner| *owner == instance.work.owner) || caller.role == crate::Role::Operator
    });
    names.sort_by_key(|hold| &hold.id);
    let mut names: Vec<_> = names.into_iter().map(|hold| hold.id.clone()).collect();
    if !strangers.is_empty() {
        names.push(format!("{} of other tenants", strangers.len()));
    }
    Err(Error::InUse(names))
}
