//! The part of an update that renames an instance, or transfers it with its children.

use std::sync::Arc;

use super::{Operations, UpdateRequest, update::Target, validate};
use crate::planner::PreviewOptions;
use crate::records::{Caller, Holder, Instance, Owner, Spec};
use crate::repository::may_be_parent;
use crate::support::{Error, Result};

pub(super) const OWNER_IN_CONTEXT: [&str; 2] = ["organization_guid", "space_guid"];

impl UpdateRequest {
    /// A platform sends its context with each update, so only a change in that counts.
    pub(super) fn owner_of(&self, instance: &Instance) -> Owner {
        let changed = |key: &str| {
            let last = instance.owner_in_context.get(key).unwrap_or(&instance.requested_spec().context[key]);
            let given = self.context.as_ref()?.get(key).filter(|it| *it != last)?;
            given.as_str().filter(|text| !text.is_empty()).map(String::from)
        };
        let Owner { platform, organization, space } = instance.common.owner.clone();
        let [new_organization, new_space] = OWNER_IN_CONTEXT.map(changed);
        let organization = self.team.clone().or(new_organization).unwrap_or(organization);
        Owner { platform, organization, space: new_space.unwrap_or(space) }
    }
}

impl Operations {
    /// The instance with the name and owner that the request gives it, if they are new.
    pub(super) async fn moved(
        &self,
        caller: &Caller,
        instance: &Instance,
        request: &UpdateRequest,
    ) -> Result<Option<Instance>> {
        let name = request.name.clone().unwrap_or_else(|| instance.name.clone());
        let holder = Holder { name, owner: request.owner_of(instance) };
        if holder == instance.holder() {
            return Ok(None);
        }
        caller.must_own(&holder.owner)?;
        validate::check_id("the instance's name", &holder.name)?;
        validate::check_id("the team's name", &holder.owner.organization)?;
        validate::check_id("the owner", &format!("{}/{}", holder.owner.organization, holder.owner.space))?;
        if let Some(parent) = instance.parent.as_ref().filter(|_| holder.owner != instance.common.owner) {
            let found = self.repository.instances.fresh(&parent.key()).await?;
            if !found.is_some_and(|parent| may_be_parent(&self.repository.catalog(), &parent, &holder.owner)) {
                return Err(Error::Unsupported(
                    "it has the owner of its parent; transfer that, and it goes along".into(),
                ));
            }
        }
        self.passed_to(instance, &holder).await.map(Some)
    }

    async fn passed_to(&self, instance: &Instance, holder: &Holder) -> Result<Instance> {
        let (loaded, mut moved) = (self.repository.revisions.get(&instance.spec.revision).await?, instance.clone());
        moved.pass_to(holder, loaded.uses.holder, self.repository.clock.now());
        Ok(moved)
    }

    /// A name or an owner is not rolled back, so all that could refuse it does so now. Gives each instance that moves,
    /// as it is and as it will be.
    pub(super) async fn check_move(
        &self,
        (instance, moved): (&Instance, &Instance),
        target: &Target,
        allow: &[String],
    ) -> Result<Vec<(Arc<Instance>, Instance)>> {
        let mut all = vec![(Arc::new(instance.clone()), moved.clone())];
        if moved.common.owner != instance.common.owner {
            for child in self.repository.descendants(instance, &instance.common.owner).await? {
                let holder = Holder { owner: moved.common.owner.clone(), ..child.holder() };
                all.push((child.clone(), self.passed_to(&child, &holder).await?));
            }
            for (stored, _) in &all {
                let is_user = !stored.spec.uses.is_empty() || !stored.desired_spec().uses.is_empty();
                if (is_user && stored.deletion.is_none())
                    || !target.spec.uses.is_empty()
                    || !self.repository.users_of(stored).await?.is_empty()
                {
                    return Err(super::references::shares_none(stored));
                }
            }
        }
        for (place, (_, moved)) in all
            .iter()
            .enumerate()
            .filter(|(place, (_, it))| *place == 0 || (it.spec.former_holder.is_some() && it.deletion.is_none()))
        {
            let (spec, loaded, allow) = match place {
                0 => (target.spec.clone(), target.loaded.clone(), allow),
                _ => (
                    Spec { former_holder: None, ..moved.spec.clone() },
                    self.repository.revisions.get(&moved.spec.revision).await?,
                    &[][..],
                ),
            };
            if (Spec { context: moved.spec.context.clone(), ..spec.clone() }) == moved.spec && !loaded.uses.context {
                continue;
            }
            let plan = self.planner.plan_change(moved, &spec, &loaded, PreviewOptions::live(allow)).await?;
            if let objections @ [_, ..] = plan.objections(allow).as_slice() {
                let (name, objections) = (all[place].0.display_name(), objections.join("; "));
                return Err(Error::Unsupported(format!("for '{name}', {objections}; nothing was changed")));
            }
        }
        Ok(all)
    }

    /// Under the new owner's quotas and names, for all of them or for none.
    pub(super) async fn reserve_move(&self, all: &[(Arc<Instance>, Instance)], target: &Spec) -> Result<()> {
        for (place, (stored, moved)) in all.iter().enumerate() {
            for spec in [&moved.spec, if place == 0 { target } else { moved.desired_spec() }] {
                self.repository.reserve_as(stored, moved, spec, stored.common.operation.generation + 1).await?;
            }
        }
        Ok(())
    }

    /// Frees the places that each turns out not to need.
    pub(super) async fn settle_move(&self, all: &[(Arc<Instance>, Instance)], answer: &Result<impl Sized>) {
        match answer {
            Ok(_) => self.repository.unreserve(&all[0].0, Some(&all[0].1)).await,
            // It may have been stored, by this request or by one like it.
            Err(error) if error.is_fault() || matches!(error, Error::Busy(_)) => {}
            Err(_) => {
                for (stored, moved) in all {
                    self.repository.unreserve(moved, Some(stored)).await;
                }
            }
        }
    }
}
