//! Finding the instances that an order's or an update's `uses` parameters name.

use std::collections::BTreeMap;

use super::Operations;
use crate::records::{Instance, InstanceRef, Spec};
use crate::repository::LoadedRevision;
use crate::support::{Error, Result};

impl Operations {
    /// A name is looked up once, so a later rename changes nothing.
    pub(super) async fn resolve_uses(
        &self,
        instance: &Instance,
        spec: &Spec,
        loaded: &LoadedRevision,
    ) -> Result<BTreeMap<String, String>> {
        let (owner, before, mut ids) = (&instance.common.owner, instance.requested_spec(), BTreeMap::new());
        let catalog = self.repository.catalog();
        for (name, used) in &loaded.revision.uses {
            let given = spec.params.get(name).or(loaded.revision.parameters["properties"][name].get("default"));
            let Some(text) = given.and_then(|given| given.as_str()) else { continue };
            let known = before.uses.get(name).filter(|_| before.params.get(name) == spec.params.get(name));
            let is_candidate = |it: &Instance| {
                let is_live = it.common.is_admitted() && it.deletion.is_none() && !it.is_being_purged();
                // An old revision may have a name that the catalog has since given to another service.
                let stays = known.is_some() && it.spec.service == used.service;
                is_live && it.common.owner == *owner && (stays || it.spec.is_of_service(&used.service, &catalog))
            };
            let resolve = async {
                let id = InstanceRef::new(&owner.platform, known.map_or(text, String::as_str));
                let found = self.repository.instances.fresh(&id.key()).await?.filter(|it| is_candidate(it));
                if known.is_some() && found.is_none() && self.is_changing_hands(instance).await? {
                    return Err(shares_none(instance));
                }
                // Its name may be another's by now.
                if known.is_some() && found.is_none() {
                    let cause =
                        format!("the instance that it used, {}, is gone; bring that back, or give another's id", id.id);
                    return Err(Error::Invalid(cause));
                }
                // One answer for all cases, so that it tells nothing of other tenants' instances.
                let unknown = || Error::Invalid(format!("you have no {} instance '{text}'", used.service));
                let found = match found {
                    Some(found) => found,
                    None => self.repository.named(text, is_candidate)?.ok_or_else(unknown)?,
                };
                self.repository.must_not_need(&found.reference(), &instance.reference()).await?;
                Ok(found.id.clone())
            };
            match resolve.await {
                Err(Error::Invalid(cause)) => return Err(Error::Invalid(format!("{name}: {cause}"))),
                id => ids.insert(name.clone(), id?),
            };
        }
        Ok(ids)
    }

    async fn is_changing_hands(&self, wanted: &Instance) -> Result<bool> {
        let stored = self.repository.instances.fresh(&wanted.reference().key()).await?;
        Ok(stored.is_some_and(|it| it.deletion.is_none() && it.common.owner != wanted.common.owner))
    }
}

pub(super) fn shares_none(instance: &Instance) -> Error {
    let name = instance.display_name();
    Error::Unsupported(format!("'{name}' uses or is used by another instance, and teams share none"))
}
