//! Admission. A new record is created first, then is noted in each record that must know of it, and only then counts
//! as admitted. A delete changes that same record, so one of two racing requests always loses.

use std::{sync::Arc, time::Duration};

use super::{
    Repository,
    collection::{Collection, Room},
};
use crate::records::{Binding, Dependant, Dependants, Instance, InstanceRef, Managed, Milestone, Owner, Request};
use crate::support::{Error, Result};

const MOST_BINDINGS: usize = 1000;
const MOST_CHILDREN: usize = 2000;

/// How long a request has to get its record admitted. After that it counts as having died unanswered.
pub(crate) const ADMISSION_TIME: Duration = Duration::from_secs(30);

impl Repository {
    pub async fn admit_instance(&self, instance: Arc<Instance>) -> Result<Arc<Instance>> {
        if instance.common.is_admitted() {
            return Ok(instance);
        }
        let noted = async {
            self.join_parent(&instance).await?;
            // A restore counts under both plans, as a plan change does.
            for spec in [&instance.spec].into_iter().chain(&instance.restoring) {
                self.reserve(&instance, spec, instance.common.operation.generation).await?;
            }
            self.join_predecessor(&instance).await
        };
        let admitted = conclude(&self.instances, &instance, noted.await).await;
        let remains = self.instances.cached(&instance.key()).is_some_and(|it| it.common.uid() == instance.common.uid());
        if admitted.is_err() && !remains {
            self.release_instance(&instance).await;
        }
        admitted
    }

    pub async fn admit_binding(&self, binding: Arc<Binding>) -> Result<Arc<Binding>> {
        if binding.common.is_admitted() {
            return Ok(binding);
        }
        let key = binding.instance.key();
        let noted = self.instances.update(&key, Room::Request, |instance| {
            // A transfer takes along only the bindings that are noted.
            let is_noted = instance.bindings.get(&binding.key()) == Some(&binding.as_dependant());
            if instance.common.slug != binding.instance_slug
                || (instance.common.owner != binding.common.owner && !is_noted)
            {
                return Err(overtaken());
            }
            add(instance, |instance| &mut instance.bindings, (binding.key(), binding.as_dependant()), MOST_BINDINGS)
        });
        let noted = async {
            noted.await?.ok_or_else(|| binding.instance.not_found())?;
            let user = binding.user.as_ref().map(|id| InstanceRef::new(&binding.instance.platform, id));
            for side in user.iter().flat_map(|user| [user, &binding.instance]) {
                self.must_stay_with(side, &binding.common.owner).await?;
            }
            Ok(())
        };
        let admitted = conclude(&self.bindings, &binding, noted.await).await;
        if binding.user.is_some() && admitted.as_ref().is_err_and(|error| !error.is_fault()) {
            let stays =
                self.bindings.fresh(&binding.key()).await?.is_some_and(|it| it.common.slug == binding.common.slug);
            if !stays {
                self.release_binding(&key, &binding.key(), &binding.as_dependant()).await?;
            }
        }
        admitted
    }

    async fn join_parent(&self, child: &Instance) -> Result<()> {
        let Some(reference) = &child.parent else { return Ok(()) };
        let catalog = self.catalog();
        // The id may have passed to a stranger since the order was checked.
        let joined = self.add_child(child, |parent| match &child.predecessor {
            Some(predecessor) => parent.children.contains_key(&predecessor.instance.key()),
            None if child.is_scratch() => parent.children.values().any(|it| child.is_scratch_of(it)),
            None => may_be_parent(&catalog, parent, &child.common.owner),
        });
        match joined.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::Invalid(format!("parent_reference: instance '{}' has been deleted", reference.id))),
            Err(Error::Busy(cause)) => Err(Error::Invalid(format!("parent_reference: {cause}"))),
            Err(error) => Err(error),
        }
    }

    /// Of two records that want the same resources, one loses here.
    async fn join_predecessor(&self, instance: &Instance) -> Result<()> {
        let Some(predecessor) = &instance.predecessor else { return Ok(()) };
        let (key, own) = (predecessor.instance.key(), Some(instance.as_successor()));
        let noted = self.instances.update(&key, Room::Ending, |before| {
            if before.successor == own {
                return Ok(());
            } else if before.common.slug != instance.common.slug {
                return Err(overtaken());
            } else if before.is_spare() {
                before.is_ready_spare(&instance.spec.revision).then_some(()).ok_or_else(overtaken)?;
            } else if before.common.owner != instance.common.owner {
                return Err(overtaken());
            } else if instance.deletion.is_none() {
                before.must_take(Request::Undelete)?;
            } else if !before.is_ready_to_keep(instance) {
                return Err(overtaken());
            }
            before.successor.clone_from(&own);
            Ok(())
        });
        noted.await?.map(drop).ok_or_else(overtaken)
    }

    /// False if its parent is missing, or is not the one that is meant.
    pub async fn add_child(&self, child: &Instance, is_meant: impl Fn(&Instance) -> bool) -> Result<bool> {
        let Some(key) = child.parent.as_ref().map(InstanceRef::key) else { return Ok(true) };
        let added = self.instances.update(&key, Room::Request, |parent| {
            if is_meant(parent) {
                // A successor takes a place that is about to be free.
                let most = if child.predecessor.is_some() { usize::MAX } else { MOST_CHILDREN };
                add(parent, |parent| &mut parent.children, (child.key(), child.as_dependant()), most)?;
            }
            Ok(())
        });
        Ok(added.await?.is_some_and(|(parent, ())| is_meant(&parent)))
    }

    /// Takes a record that is gone out of the others. A trace that stays behind is noticed when it is in the way.
    pub async fn release_instance(&self, gone: &Instance) {
        if let Some(parent) = gone.parent.as_ref().map(InstanceRef::key) {
            let leave = |parent: &mut Instance| {
                remove_dependant(&mut parent.children, &gone.key(), &gone.as_dependant());
                Ok(())
            };
            let _ = self.instances.update(&parent, Room::Ending, leave).await;
        }
        self.unreserve(gone, None).await;
    }

    pub async fn release_binding(&self, instance_key: &str, key: &str, gone: &Dependant) -> Result<()> {
        let removed = self.instances.update(instance_key, Room::Ending, |instance| {
            remove_dependant(&mut instance.bindings, key, gone);
            Ok(())
        });
        removed.await.map(drop)
    }

    /// The children that it has noted, and whose records no longer exist.
    pub async fn stale_children(&self, parent: &Instance) -> Result<Dependants> {
        let mut stale = Dependants::new();
        for (key, noted) in &parent.children {
            if self.instances.fresh(key).await?.is_none_or(|child| child.common.uid() != noted.slug) {
                stale.insert(key.clone(), noted.clone());
            }
        }
        Ok(stale)
    }

    pub async fn bindings_of(&self, instance: &Instance) -> Result<Vec<Arc<Binding>>> {
        admitted(&self.bindings, &instance.bindings).await
    }

    pub async fn children_of(&self, instance: &Instance) -> Result<Vec<Arc<Instance>>> {
        admitted(&self.instances, &instance.children).await
    }

    /// From memory.
    pub fn parent_of(&self, child: &Instance) -> Option<Arc<Instance>> {
        self.instances.cached(&child.parent.as_ref()?.key())
    }
}

pub(crate) fn may_be_parent(catalog: &sutler_catalog::Catalog, parent: &Instance, owner: &Owner) -> bool {
    let own = &parent.common.owner;
    let mut shared = catalog.environment.shared_parents.iter();
    own == owner || shared.any(|shared| shared.platform == own.platform && shared.id == parent.id)
}

/// Oldest first.
async fn admitted<T: Managed>(collection: &Collection<T>, dependants: &Dependants) -> Result<Vec<Arc<T>>> {
    let mut records = Vec::new();
    for (key, noted) in dependants {
        let found = collection.find(key).await?;
        records.extend(found.filter(|it| it.common().uid() == noted.slug && it.common().is_admitted()));
    }
    records.sort_by_key(|record| record.common().created_at);
    Ok(records)
}

fn add(
    instance: &mut Instance,
    list: fn(&mut Instance) -> &mut Dependants,
    (key, dependant): (String, Dependant),
    most: usize,
) -> Result<()> {
    if list(instance).get(&key) == Some(&dependant) {
        return Ok(());
    }
    instance.must_take(Request::AddDependant)?;
    // A pause hides a delete from the table of requests, and the delete goes on at the resume.
    if instance.common.is_removing() || (instance.deletion.is_some() && !dependant.is_deleted) {
        return Err(Error::Busy(format!("instance '{}' is being deleted", instance.display_name())));
    }
    if list(instance).len() >= most {
        return Err(Error::QuotaExceeded(format!(
            "instance '{}' has reached its limit of {most}",
            instance.display_name()
        )));
    }
    list(instance).insert(key, dependant);
    Ok(())
}

pub(crate) fn remove_dependant(dependants: &mut Dependants, key: &str, gone: &Dependant) {
    if dependants.get(key).is_some_and(|noted| noted.slug == gone.slug) {
        dependants.remove(key);
    }
}

/// Admits or withdraws a record. Identical requests may race here; the swap on the record decides for all.
async fn conclude<T: Managed>(collection: &Collection<T>, record: &T, noted: Result<()>) -> Result<Arc<T>> {
    let (key, uid) = (record.key(), &record.common().uid());
    let Err(refusal) = noted else {
        let admitted = collection.update(&key, Room::Ending, |record| {
            record.common().must_be(uid)?;
            if !record.common().is_admitted() {
                record.common_mut().milestone = Milestone::Admitted;
            }
            Ok(())
        });
        // A delete may have come since it was noted, and that is not the operation to tell of.
        let admitted = admitted.await?.map(|(record, ())| record).filter(|record| !record.common().is_removing());
        return admitted.ok_or_else(overtaken);
    };
    match collection.delete_if(&key, |record| record.common().uid() == *uid && !record.common().is_admitted()).await? {
        Some(admitted) if admitted.common().uid() == *uid => Ok(admitted),
        _ => Err(refusal),
    }
}

pub(crate) fn overtaken() -> Error {
    Error::Busy("another request for this id came in between".into())
}
