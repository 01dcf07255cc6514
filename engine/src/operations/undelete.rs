//! Bringing a deleted instance back: as it was, or as a new order with `restore_from`.

use std::sync::Arc;

use serde_json::Value;
use sutler_catalog::{Catalog, PARENT_REFERENCE, Plan, RESTORE_FROM};

use super::{CreateRequest, Operations, UpdateRequest, validate};
use crate::queries::Receipt;
use crate::records::{Caller, Identity, Instance, InstanceRef, Request, Subject, Task, Update};
use crate::support::{Error, Result};

impl Operations {
    /// `deleted` is the deleted instance's own id. It gets its old id back, and its old name unless given another.
    pub async fn undelete(&self, caller: &Caller, deleted: &InstanceRef, name: Option<String>) -> Result<Receipt> {
        let mut subject = deleted.clone();
        let answer = async {
            let deleted = self.repository.owned(caller, deleted).await?;
            let former = deleted.identity(&deleted.spec);
            subject.id.clone_from(&former.id);
            let identity = Identity { name: name.unwrap_or(former.name), ..former };
            validate::check_id("the instance's name", &identity.name)?;
            let catalog = self.repository.catalog();
            let draft = self.draft_restore(caller, &catalog, &deleted, identity, UpdateRequest::default()).await?;
            let (instances, key) = (&self.repository.instances, subject.key());
            // An earlier request may have been cut off before its record was admitted.
            let is_same = |it: &Arc<Instance>| it.predecessor == draft.predecessor && it.name == draft.name;
            let created = match instances.create(&key, draft.clone()).await? {
                None => instances.fresh(&key).await?.filter(is_same),
                created => created,
            };
            let Some(created) = created else {
                return Err(Error::Conflict(format!(
                    "the id '{}' is in use; order a new instance with the parameter {RESTORE_FROM} set to '{}'",
                    subject.id, deleted.id
                )));
            };
            Ok(Receipt::for_instance(&*self.repository.admit_instance(created).await?, false))
        };
        let answer = answer.await;
        self.receipted(caller, "undelete", Subject::Instance(subject), answer).await
    }

    /// The record that an order with `restore_from` makes. On its old plan it keeps its revision, which is known to
    /// fit its data.
    pub(super) async fn draft_ordered_restore(
        &self,
        caller: &Caller,
        catalog: &Arc<Catalog>,
        (order, identity): (&CreateRequest, Identity),
        plan: &Plan,
        deleted: &InstanceRef,
    ) -> Result<Instance> {
        let deleted = self.repository.managed(caller, deleted).await?;
        let old = deleted.spec.reserved.keys().map(|name| (name.clone(), Value::Null));
        let parameters = old.chain(order.parameters.clone()).collect();
        let request = UpdateRequest {
            plan: Some(plan.id.clone()),
            parameters,
            context: order.context.as_object().cloned(),
            ..UpdateRequest::default()
        };
        self.draft_restore(caller, catalog, &deleted, identity, request).await
    }

    async fn draft_restore(
        &self,
        caller: &Caller,
        catalog: &Arc<Catalog>,
        deleted: &Instance,
        identity: Identity,
        request: UpdateRequest,
    ) -> Result<Instance> {
        deleted.must_take(Request::Undelete)?;
        let loaded = self.repository.revisions.get(&deleted.spec.revision).await?;
        let task = Task::Update(Box::default());
        let nonce = self.repository.random.value();
        let mut draft = deleted.draft_successor(identity, self.operation(task, caller, &loaded), nonce);
        if let Some(parent) = &deleted.parent {
            let found = self.repository.instances.fresh(&parent.key()).await?;
            if let Some(parent) = found.as_ref().filter(|parent| parent.deletion.is_some()) {
                let name = parent.name_for(&deleted.common.owner);
                return Err(Error::Unsupported(format!(
                    "its parent '{name}' is deleted too, and must come back first"
                )));
            }
            // The parent may have come back under another id.
            if found.is_none_or(|parent| {
                draft.spec.params.get(PARENT_REFERENCE).is_none_or(|given| given != parent.display_name())
            }) {
                draft.spec.params.insert(PARENT_REFERENCE.into(), parent.id.as_str().into());
            }
        }
        let (target, plan) = self.target(catalog, &draft, &request).await?;
        if let Some(plan) = plan {
            self.repository.revisions.put(catalog, plan).await?;
        }
        let update = Update { target: Some(target.spec.clone()), is_order: true, ..Update::default() };
        let operation = self.operation(Task::Update(Box::new(update)), caller, &target.loaded);
        let mut restored = deleted.draft_successor(draft.identity(&target.spec), operation, nonce);
        (restored.spec, restored.restoring) = (draft.spec, Some(target.spec));
        Ok(restored)
    }
}
