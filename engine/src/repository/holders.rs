//! A transfer spans records. The instance changes first and notes its former owner; its dependants follow.

use std::sync::Arc;

use super::{Repository, Room};
use crate::records::{Instance, InstanceRef, Owner};
use crate::support::{Error, Result};

impl Repository {
    /// Its children at any depth that have this owner, deleted ones too, each after its parent.
    pub async fn descendants(&self, instance: &Instance, owner: &Owner) -> Result<Vec<Arc<Instance>>> {
        let (mut found, mut pending) = (Vec::new(), vec![instance.children.clone()]);
        while let Some(children) = pending.pop() {
            for (key, noted) in children.iter().filter(|(_, noted)| noted.owner.as_ref().is_none_or(|it| it == owner)) {
                let child = self.instances.fresh(key).await?.filter(|it| it.common.uid() == noted.slug);
                pending.extend(child.iter().map(|child| child.children.clone()));
                found.extend(child.filter(|child| child.common.owner == *owner));
            }
        }
        Ok(found)
    }

    /// One of its ancestors has a new owner, whom it may be about to follow.
    pub(super) async fn is_being_transferred(&self, instance: Option<&Instance>) -> Result<bool> {
        let mut next = instance.and_then(|instance| instance.parent.clone());
        while let Some(reference) = next {
            let Some(parent) = self.instances.fresh(&reference.key()).await? else { break };
            if parent.former_owner.is_some() {
                return Ok(true);
            }
            next = parent.parent.clone();
        }
        Ok(false)
    }

    /// Called for each side of a new binding for `uses`. It raises `uses_below` in every ancestor, so that an ancestor's
    /// transfer, which compares that count as it is stored, fails. If the transfer was stored first, this fails.
    pub(super) async fn must_stay_with(&self, reference: &InstanceRef, owner: &Owner) -> Result<()> {
        let moves = || Error::Busy("one of the two instances is being transferred".into());
        let read = async || {
            self.instances.fresh(&reference.key()).await?.filter(|it| it.common.owner == *owner).ok_or_else(moves)
        };
        let mut next = read().await?.parent.clone();
        let has_parent = next.is_some();
        while let Some(parent) = next {
            let key = parent.key();
            let noted = self.instances.update(&key, Room::Ending, |parent| {
                if parent.former_owner.as_ref() == Some(owner) {
                    return Err(moves());
                } else if parent.common.owner == *owner {
                    parent.uses_below = parent.uses_below.wrapping_add(1);
                }
                Ok(())
            });
            next = noted.await?.and_then(|(parent, ())| parent.parent.clone());
        }
        // A transfer may have ended meanwhile.
        if has_parent { read().await.map(drop) } else { Ok(()) }
    }

    /// Gives its bindings its owner, and tells its parent.
    pub async fn spread_owner(&self, instance: &Instance) -> Result<()> {
        let owner = &instance.common.owner;
        for key in instance.bindings.keys() {
            let followed = self.bindings.update(key, Room::Ending, |binding| {
                if binding.instance_slug == instance.common.slug {
                    binding.common.owner.clone_from(owner);
                }
                Ok(())
            });
            followed.await?;
        }
        let Some(parent) = instance.parent.as_ref().map(|parent| parent.key()) else { return Ok(()) };
        let noted = self.instances.update(&parent, Room::Ending, |parent| {
            let noted = parent.children.get_mut(&instance.key()).filter(|it| it.slug == instance.common.uid());
            noted.into_iter().for_each(|noted| noted.owner = Some(owner.clone()));
            Ok(())
        });
        noted.await.map(drop)
    }
}
