//! Deleting an instance.

use super::Operations;
use crate::queries::Receipt;
use crate::records::{
    AuditAction, Caller, Control, Dependant, Instance, InstanceRef, Operation, Removal, Request, Role, Subject, Task,
};
use crate::repository::{Repository, Room, remove_dependant};
use crate::support::{Error, Result};

impl Operations {
    /// The resources stay for as long as the Service's `keepDeleted` says.
    pub async fn delete(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        let answer = self.begin_delete(caller, reference, removal, removal == Removal::Abandon).await;
        self.deleted(caller, AuditAction::Delete(removal), reference, answer).await
    }

    /// Deletes a live or a deleted instance, and keeps nothing.
    pub async fn purge(&self, caller: &Caller, reference: &InstanceRef, removal: Removal) -> Result<Receipt> {
        let answer = self.begin_delete(caller, reference, removal, true).await;
        self.deleted(caller, AuditAction::Purge(removal), reference, answer).await
    }

    async fn deleted(
        &self,
        caller: &Caller,
        action: AuditAction,
        reference: &InstanceRef,
        answer: Result<Receipt>,
    ) -> Result<Receipt> {
        match answer {
            Err(unknown @ Error::NotFound(_)) => Err(unknown),
            answer => self.receipted(caller, action, Subject::Instance(reference.clone()), answer).await,
        }
    }

    async fn begin_delete(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        removal: Removal,
        purges: bool,
    ) -> Result<Receipt> {
        if removal != Removal::Normal {
            caller.must_be_operator("force a delete or abandon an instance")?;
        }
        let repository = &self.repository;
        let read = repository.visible(caller, reference).await?;
        let stale = repository.stale_children(&read).await?;
        let users = repository.users_of(&read).await?;
        let operation =
            self.operation(Task::Delete(removal), caller, &*repository.revisions.get(&read.spec.revision).await?);
        let catalog = repository.catalog();
        let begun = repository.amend(&read, Room::Ending, |instance| {
            // No platform would ever delete these, so the operator may.
            let is_ownerless = instance.is_unclaimed()
                || instance.is_spare()
                || instance.common.is_being_adopted()
                || instance.deletion.is_some();
            if removal == Removal::Normal && !(is_ownerless && caller.role == Role::Operator) {
                caller.must_own(&instance.common.owner)?;
            }
            stale.iter().for_each(|(key, gone)| remove_dependant(&mut instance.children, key, gone));
            let (current, purges) = (&instance.common.operation, purges || instance.is_being_purged());
            if current.is_running() && current.removal() >= Some(removal) && purges == instance.is_being_purged() {
                return Ok(true);
            }
            instance.must_take(Request::Delete(removal))?;
            if instance.deletion.is_some() && !purges {
                return Err(Error::Unsupported(format!(
                    "instance '{}' is deleted already; only a purge is left",
                    instance.display_name()
                )));
            }
            must_be_childless(repository, instance, caller, purges)?;
            if !users.is_empty() {
                let names: Vec<_> = users.iter().map(|user| user.display_name()).collect();
                return Err(Error::InUse(format!(
                    "other instances use this one; change or delete them first: {}",
                    names.join(", ")
                )));
            } else if instance
                .bindings
                .iter()
                .any(|(key, noted)| noted.user.is_some() && read.bindings.get(key) != Some(noted))
            {
                return Err(Error::Busy("another instance has just begun to use this one".into()));
            }
            // A parent stays as long as its deleted children.
            let keep_for = Some(instance.keep_deleted(&catalog))
                .filter(|time| !purges && (!time.is_zero() || !instance.children.is_empty()));
            instance.control = Control::Active;
            instance.common.begin(Operation { keep_for, ..operation.clone() }, operation.started_at);
            Ok(false)
        });
        let (instance, repeat) = begun.await?;
        Ok(Receipt::for_instance(&instance, repeat))
    }
}

fn must_be_childless(
    repository: &Repository,
    instance: &Instance,
    caller: &Caller,
    counts_deleted: bool,
) -> Result<()> {
    let children = || instance.children.iter().filter(|(_, child)| counts_deleted || !child.is_deleted);
    if children().next().is_none() {
        return Ok(());
    }
    // The children of a shared parent may be strangers to its owner.
    let (named, strangers): (Vec<_>, Vec<_>) = children().partition(|(_, child)| {
        child.owner.as_ref().is_none_or(|owner| *owner == instance.common.owner) || caller.role == Role::Operator
    });
    let name = |(key, child): (&String, &Dependant)| {
        let name = repository.instances.cached(key).map_or(child.id.clone(), |it| it.display_name().to_owned());
        // A deleted one no longer answers to its name.
        if child.is_deleted { format!("{name} (deleted; purge {})", child.id) } else { name }
    };
    let mut names: Vec<_> = named.into_iter().map(name).collect();
    names.sort();
    if !strangers.is_empty() {
        names.push(format!("{} of other tenants", strangers.len()));
    }
    Err(Error::InUse(format!("this instance is the parent of others; delete them first: {}", names.join(", "))))
}
