//! Rules that span records. A new record is created first, then swaps a hold into each record that must know of
//! it, and only then counts as admitted. Deletion closes the held record, so one of the two always loses.

use std::{sync::Arc, time::Duration};

use crate::{
    Engine, Error, Result,
    record::{Binding, Hold, Instance},
    table::{Row, Table},
};

const MOST_BINDINGS: usize = 1000;
const MOST_CHILDREN: usize = 2000;

/// How long a request has to get its record admitted. After that it counts as having died unanswered.
pub(crate) const ADMISSION_TIME: Duration = Duration::from_secs(30);

impl Engine {
    pub(crate) async fn admit_instance(&self, instance: Arc<Instance>) -> Result<Arc<Instance>> {
        if instance.work.admitted {
            return Ok(instance);
        }
        let held = async {
            self.hold_parent(&instance).await?;
            self.hold_quotas(&instance, &instance.spec, instance.work.operation.generation).await
        };
        let admitted = conclude(&self.instances, &instance, held.await).await;
        let remains = self.instances.cached(&instance.key()).is_some_and(|it| it.work.slug == instance.work.slug);
        if admitted.is_err() && !remains {
            self.release_instance(&instance).await;
        }
        admitted
    }

    pub(crate) async fn admit_binding(&self, binding: Arc<Binding>) -> Result<Arc<Binding>> {
        if binding.work.admitted {
            return Ok(binding);
        }
        let key = binding.instance.key();
        let held = self.instances.update(&key, |instance| {
            instance.work.must_be(&binding.instance_slug)?;
            place(instance, |instance| &mut instance.bindings, (binding.key(), binding.hold()), MOST_BINDINGS)
        });
        let held = held.await.and_then(|found| found.map(drop).ok_or_else(|| binding.instance.not_found()));
        conclude(&self.bindings, &binding, held).await
    }

    async fn hold_parent(&self, child: &Instance) -> Result<()> {
        let Some(parent) = &child.parent else { return Ok(()) };
        let key = parent.key();
        let catalog = self.catalog();
        let mut shared = catalog.environment.shared_parents.iter();
        let is_shared = shared.any(|shared| shared.platform == parent.platform && shared.id == parent.id);
        let held = self.instances.update(&key, |parent| {
            // The id may have passed to a stranger since the order was checked.
            if !parent.work.admitted || !(is_shared || parent.work.owner == child.work.owner) {
                return Err(parent.busy());
            }
            place(parent, |parent| &mut parent.children, (child.key(), child.hold()), MOST_CHILDREN)
        });
        match held.await {
            Ok(Some(_)) => Ok(()),
            Ok(None) | Err(Error::Busy(_)) => {
                Err(Error::Invalid(format!("parent_reference: instance '{}' is being deleted", parent.id)))
            }
            Err(error) => Err(error),
        }
    }

    /// Takes back the holds of a record that is gone. One that stays behind is noticed when it is in the way.
    pub(crate) async fn release_instance(&self, gone: &Instance) {
        if let Some(parent) = &gone.parent {
            let (key, hold) = (gone.key(), gone.hold());
            let _ = self
                .instances
                .update(&parent.key(), |parent| {
                    lift(&mut parent.children, &key, &hold);
                    Ok(())
                })
                .await;
        }
        self.release_quotas(gone).await;
    }

    pub(crate) async fn release_binding(&self, instance_key: &str, key: &str, hold: &Hold) -> Result<()> {
        let lifted = self.instances.update(instance_key, |instance| {
            lift(&mut instance.bindings, key, hold);
            Ok(())
        });
        lifted.await.map(drop)
    }

    /// The children's holds whose records no longer exist.
    pub(crate) async fn stale_children(&self, parent: &Instance) -> Result<Vec<(String, Hold)>> {
        let mut stale = Vec::new();
        for (key, hold) in &parent.children {
            if self.instances.fresh(key).await?.is_none_or(|child| child.work.slug != hold.slug) {
                stale.push((key.clone(), hold.clone()));
            }
        }
        Ok(stale)
    }

    /// The admitted bindings of an instance.
    pub(crate) async fn bindings_of(&self, instance: &Instance) -> Result<Vec<Arc<Binding>>> {
        let mut bindings = Vec::new();
        for (key, hold) in &instance.bindings {
            let found = self.bindings.find(key).await?;
            bindings.extend(found.filter(|binding| binding.work.slug == hold.slug && binding.work.admitted));
        }
        Ok(bindings)
    }
}

type Holds = std::collections::BTreeMap<String, Hold>;

fn place(
    held: &mut Instance,
    holds: fn(&mut Instance) -> &mut Holds,
    (key, hold): (String, Hold),
    most: usize,
) -> Result<()> {
    if holds(held).get(&key) == Some(&hold) {
        return Ok(());
    }
    if held.work.is_closed() {
        return Err(held.busy());
    }
    if holds(held).len() >= most {
        return Err(Error::QuotaExceeded(format!("instance '{}' has reached its limit of {most}", held.id)));
    }
    holds(held).insert(key, hold);
    Ok(())
}

pub(crate) fn lift(holds: &mut Holds, key: &str, hold: &Hold) {
    if holds.get(key) == Some(hold) {
        holds.remove(key);
    }
}

/// Admits or withdraws a record. Identical requests may race here; the swap on the record decides for all.
async fn conclude<T: Row>(table: &Table<T>, row: &T, held: Result<()>) -> Result<Arc<T>> {
    let (key, slug) = (row.key(), &row.work().slug);
    let Err(refusal) = held else {
        let admitted = table.update(&key, |row| {
            row.work().must_be(slug)?;
            row.work_mut().admitted = true;
            Ok(())
        });
        let withdrawn = || Error::Busy("another request for this id came in between".into());
        // A delete may have closed it since its hold was placed, and that is not the operation to tell of.
        return admitted.await?.map(|(row, ())| row).filter(|row| !row.work().is_closed()).ok_or_else(withdrawn);
    };
    match table.delete_if(&key, |row| row.work().slug == *slug && !row.work().admitted).await? {
        Some(admitted) if admitted.work().slug == *slug => Ok(admitted),
        _ => Err(refusal),
    }
}
