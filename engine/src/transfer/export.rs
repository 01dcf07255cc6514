//! Making a copy. A hand-over gives its instances up first and keeps their records, so it never holds the only copy.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    pin::pin,
    sync::Arc,
};

use data_encoding::BASE64;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{AT_ONCE, Archive, InstanceBundle, Transfers, envelope::Packer};
use crate::records::{
    About, AuditBatches, AuditEntry, AuditOutcome, AuditSegment, Binding, Caller, Control, History, Instance,
    InstanceFilter, InstanceRef, Managed, Phase, Request, matches,
};
use crate::repository::{Collection, Listed, Repository, Room, folder_blob, pin_owner, revision_key};
use crate::support::{Error, Result, SHORTEST_PASSPHRASE, check_passphrase};

/// How often a record is read again because a provider has just replaced its attachment.
const ATTEMPTS: usize = 20;

/// Without an owner, it takes everything.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportOrder {
    #[schemars(length(min = SHORTEST_PASSPHRASE))]
    pub passphrase: String,
    pub platform: Option<String>,
    /// The team, or a platform's organization.
    pub team: Option<String>,
    pub space: Option<String>,
    /// Give the instances up here, for another broker to manage.
    #[serde(default)]
    pub hand_over: bool,
}

pub struct Exported {
    pub file: Vec<u8>,
    pub instances: usize,
    pub bindings: usize,
}

/// The instances that one hand-over has given up, by key, each with its switch as it was before.
type GivenUp = BTreeMap<String, Control>;

impl Transfers {
    pub async fn export(&self, caller: &Caller, order: ExportOrder) -> Result<Exported> {
        let owner = [("platform", &order.platform), ("team", &order.team), ("space", &order.space)];
        let flags: String =
            owner.iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", value.as_ref()?))).collect();
        let action = format!("export{flags}{}", if order.hand_over { " --hand-over" } else { "" });
        let allowed = caller.must_be_operator("export the state").and_then(|()| check_passphrase(&order.passphrase));
        if let Err(refusal) = allowed {
            return self.repository.audit.answered(caller, action.as_str(), None, Err(refusal)).await;
        }
        // Every secret leaves with it, so the trail must have it first.
        self.repository.audit.record(caller, action.as_str(), None, AuditOutcome::Accepted).await?;
        let mut given_up = GivenUp::new();
        match self.make_copy(caller, order, &mut given_up).await {
            Ok(exported) => Ok(exported),
            Err(error) => {
                self.reinstate(&given_up).await;
                self.repository.audit.answered(caller, action.as_str(), None, Err(error)).await
            }
        }
    }

    pub(super) async fn make_copy(
        &self,
        caller: &Caller,
        order: ExportOrder,
        given_up: &mut GivenUp,
    ) -> Result<Exported> {
        let ExportOrder { passphrase, platform, team, space, hand_over } = order;
        let filter = InstanceFilter { platform, team, space, ..InstanceFilter::default() };
        let is_whole = filter == InstanceFilter::default();
        let made_at = self.repository.clock.now();
        let (mut chosen, staying) = self.choose(&filter).await?;
        if chosen.is_empty() && !is_whole {
            return Err(Error::NotFound("that owner has no instances".into()));
        }
        if hand_over {
            check_families(&chosen, &staying)?;
            chosen = self.give_up(caller, chosen, given_up).await?;
        }
        let mut blobs = BTreeMap::new();
        let mut bundles = self.bundles(chosen, &staying, &mut blobs).await?;
        for InstanceBundle { instance, bindings, .. } in &mut bundles {
            instance.formerly.clear();
            instance.common.leave_entries_behind();
            bindings.iter_mut().for_each(|binding| binding.common.leave_entries_behind());
            instance.control = given_up.get(&instance.key()).copied().unwrap_or(instance.control);
            // Usage stays with the broker that has the rest of it.
            instance.common.outbox.retain(|_| is_whole);
        }
        let rollouts = if is_whole { self.repository.rollouts.list().await? } else { Vec::new() };
        let rollouts = rollouts.into_iter().map(|history| history.value).collect();
        let (audit, starts) = (AuditBatches::default(), starts_of(&bundles));
        let slugs: HashSet<_> = bundles.iter().map(|it| &it.instance.common.slug).collect();
        let logs = self.repository.action_logs.list().await?.into_iter();
        let logs = logs.filter(|it| slugs.contains(&it.key) || (is_whole && it.value.purged_at.is_some()));
        let action_logs = logs.map(|it| (it.key, it.value)).collect();
        let usage = if is_whole { self.repository.usage.list().await? } else { Vec::new() };
        let usage = usage.into_iter().map(|it| (it.key, it.value)).collect();
        let mut archive =
            Archive { made_at, bundles, revisions: BTreeMap::new(), blobs, rollouts, audit, action_logs, usage };
        self.add_revisions(&mut archive).await?;
        let (instances, bindings) = (archive.bundles.len(), archive.bundles.iter().map(|it| it.bindings.len()).sum());
        let packer = spawn_blocking(move || Packer::new().with_line(&archive)).await??;
        let packer = self.add_trail(packer, |entry| is_whole || is_owners(entry, &filter, &starts)).await?;
        let file = spawn_blocking(move || packer.seal(&passphrase)).await??;
        Ok(Exported { file, instances, bindings })
    }

    /// The instances that the filter takes, and the others.
    async fn choose(&self, filter: &InstanceFilter) -> Result<(Vec<Instance>, Vec<Instance>)> {
        let all = self.repository.instances.list().await?.into_iter().map(|it| it.value);
        let catalog = self.repository.catalog();
        // A spare may be a tenant's by the time the copy is used.
        Ok(without_successions(all.filter(|it| it.common.is_admitted() && !it.is_internal()).collect())
            .partition(|it| filter.admits(it, &catalog)))
    }

    /// Gives the records as they are afterwards.
    async fn give_up(&self, caller: &Caller, chosen: Vec<Instance>, given_up: &mut GivenUp) -> Result<Vec<Instance>> {
        let (active, mut records): (Vec<_>, Vec<_>) = chosen.into_iter().partition(is_managed_here);
        active.iter().try_for_each(|instance| self.must_be_at_rest(instance))?;
        // Noted beforehand, because a write that fails may still have happened.
        given_up.extend(active.iter().map(|instance| (instance.key(), instance.control)));
        let give_up = async |read: &Instance| {
            let edit = |instance: &mut Instance| {
                self.must_be_at_rest(instance)?;
                // A child that has come since would stay behind without its parent.
                if instance.children.keys().any(|key| !read.children.contains_key(key)) {
                    return Err(Error::Busy(format!(
                        "instance '{}' has just got a child; try again",
                        instance.display_name()
                    )));
                }
                instance.control = Control::HandedOver;
                instance.hand_overs += 1;
                instance.common.note(self.repository.clock.now(), format!("handed over by {}", caller.name));
                Ok(())
            };
            self.repository.amend(read, Room::Ending, edit).await.map(|(instance, ())| Instance::clone(&instance))
        };
        let writes: Vec<_> = active.iter().map(give_up).collect();
        for written in stream::iter(writes).buffered(AT_ONCE).collect::<Vec<_>>().await {
            records.push(written?);
        }
        Ok(records)
    }

    /// What an operation did after the copy would be unknown to the next broker.
    fn must_be_at_rest(&self, instance: &Instance) -> Result<()> {
        let Repository { instances, bindings, .. } = &*self.repository;
        let is_busy = |key: &String| bindings.cached(key).is_some_and(|binding| binding.common.operation.is_running());
        let is_coming = |key: &String| instances.cached(key).is_some_and(|child| !child.common.is_admitted());
        let has_busy_binding = instance.control == Control::Active && instance.bindings.keys().any(is_busy);
        let is_deleted_and_busy = instance.phase() == Phase::Deleted && instance.common.operation.is_running();
        let is_settled =
            instance.phase().takes(Request::HandOver) && instance.predecessor.is_none() && !is_deleted_and_busy;
        let is_acting = self.repository.log_of(instance).is_some_and(|log| log.running().is_some());
        if is_settled && !is_acting && !has_busy_binding && !instance.children.keys().any(is_coming) {
            return Ok(());
        }
        let name = instance.display_name();
        Err(Error::Busy(format!("instance '{name}' has an operation under way; wait for it, or pause it")))
    }

    async fn reinstate(&self, given_up: &GivenUp) {
        for (key, control) in given_up {
            let undo = |instance: &mut Instance| {
                if instance.control == Control::HandedOver {
                    instance.control = *control;
                    instance.common.note(self.repository.clock.now(), "the hand-over failed, so it stays here".into());
                }
                Ok(())
            };
            if let Err(error) = self.repository.instances.update(key, Room::Ending, undo).await {
                tracing::error!(key, %error, "an instance stays handed over; export it, and import that with --reclaim");
            }
        }
    }

    /// Each record is whole, and an instance's bindings are no older than it. That is all that a crash would leave
    /// too, so the reconciler can go on from it, and a busy instance holds nothing up.
    async fn bundles(
        &self,
        chosen: Vec<Instance>,
        staying: &[Instance],
        blobs: &mut BTreeMap<String, String>,
    ) -> Result<Vec<InstanceBundle>> {
        let Repository { instances, bindings, .. } = &*self.repository;
        let slugs: HashMap<_, _> = chosen.iter().chain(staying).map(|it| (it.key(), it.common.slug.clone())).collect();
        let mut by_instance: HashMap<String, Vec<Binding>> = HashMap::new();
        for Listed { value: binding, .. } in bindings.list().await? {
            by_instance.entry(binding.instance_slug.clone()).or_default().push(binding);
        }
        let mut bundles = Vec::new();
        for instance in chosen {
            let Some(mut instance) = self.with_attachments(instances, instance, blobs).await? else { continue };
            (instance.predecessor, instance.successor) = (None, None);
            let mut own = Vec::new();
            for binding in by_instance.remove(&instance.common.slug).unwrap_or_default() {
                own.extend(self.with_attachments(bindings, binding, blobs).await?.filter(|it| it.common.is_admitted()));
            }
            let parent_slug = instance.parent.as_ref().and_then(|parent| slugs.get(&parent.key()).cloned());
            // They may name other tenants. The import notes them anew.
            instance.children.clear();
            bundles.push(InstanceBundle { instance, bindings: own, parent_slug });
        }
        Ok(bundles)
    }

    /// Gives the version of the record that the attachments belong to, or `None` if it has been deleted.
    async fn with_attachments<T: Managed>(
        &self,
        collection: &Collection<T>,
        mut record: T,
        blobs: &mut BTreeMap<String, String>,
    ) -> Result<Option<T>> {
        for _ in 0..ATTEMPTS {
            let names: BTreeSet<_> = record.common().attachments().cloned().collect();
            let found = self.read_blobs(names.clone()).await?;
            if found.len() == names.len() {
                blobs.extend(found);
                return Ok(Some(record));
            }
            let is_same = |latest: &Arc<T>| latest.common().slug == record.common().slug;
            let Some(latest) = collection.fresh(&record.key()).await?.filter(is_same) else { return Ok(None) };
            record = Arc::unwrap_or_clone(latest);
        }
        Err(Error::internal(format!(
            "the stored state of '{}' is missing from the store",
            record.subject().instance().id
        )))
    }

    async fn add_revisions(&self, archive: &mut Archive) -> Result<()> {
        let used: BTreeSet<_> = archive.bundles.iter().flat_map(|it| it.instance.revisions()).cloned().collect();
        let ways_back: BTreeSet<_> = archive.rollouts.iter().flat_map(History::revisions).cloned().collect();
        let stored: HashSet<_> = self.repository.revisions.records.keys().await?.into_iter().collect();
        for digest in used.iter().chain(ways_back.iter().filter(|digest| stored.contains(&revision_key(digest)))) {
            archive
                .revisions
                .insert(digest.clone(), Arc::clone(&self.repository.revisions.get(digest).await?.revision));
        }
        let keys: HashSet<_> = archive.revisions.keys().map(|digest| revision_key(digest)).collect();
        let mut names: BTreeSet<_> =
            archive.revisions.values().flat_map(|it| it.folders.values()).map(|it| folder_blob(it)).collect();
        let blobs = self.repository.storage.blob_names().await?.into_iter();
        names.extend(blobs.filter(|name| pin_owner(name).is_some_and(|key| keys.contains(key))));
        let found = self.read_blobs(names.clone()).await?;
        if let Some(name) = names.iter().find(|name| !found.contains_key(*name)) {
            return Err(Error::internal(format!("the blob {name} is missing from the store")));
        }
        archive.blobs.extend(found);
        Ok(())
    }

    async fn read_blobs(&self, names: BTreeSet<String>) -> Result<HashMap<String, String>> {
        let read = |name: String| async move {
            Ok::<_, Error>(self.repository.storage.get_blob(&name).await?.map(|bytes| (name, BASE64.encode(&bytes))))
        };
        let found: Vec<_> = stream::iter(names).map(read).buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn add_trail(&self, mut packer: Packer, is_wanted: impl Fn(&AuditEntry) -> bool) -> Result<Packer> {
        let mut pieces = pin!(self.repository.audit.trail.pieces().await?);
        while let Some(mut batches) = pieces.try_next().await? {
            batches.retain(&is_wanted);
            packer = spawn_blocking(move || packer.with_line(&AuditSegment { batches, is_full: false })).await??;
        }
        Ok(packer)
    }
}

/// Entries of format 1 do not name the owner, and an id may have been another tenant's before.
fn is_owners(entry: &AuditEntry, owner: &InstanceFilter, starts: &HashMap<InstanceRef, Timestamp>) -> bool {
    let Some((platform, id)) = entry.platform.as_ref().zip(entry.instance.as_ref()) else { return false };
    match &entry.about {
        Some(About { team, space, .. }) => {
            matches(&owner.platform, [platform]) && matches(&owner.team, [team]) && matches(&owner.space, [space])
        }
        None => starts.get(&InstanceRef::new(platform, id)).is_some_and(|start| entry.at >= *start),
    }
}

fn starts_of(bundles: &[InstanceBundle]) -> HashMap<InstanceRef, Timestamp> {
    bundles.iter().map(|it| (it.instance.reference(), it.instance.common.created_at)).collect()
}

/// Of two records between which resources are passing, leaves the one that has them.
fn without_successions(all: Vec<Instance>) -> impl Iterator<Item = Instance> {
    let given = all.iter().filter(|it| !it.awaits_resources());
    let heirs: HashMap<_, _> =
        given.filter_map(|it| Some((it.predecessor.clone()?.instance, it.as_successor()))).collect();
    let gone = all.iter().filter(|it| it.successor.is_some() && it.successor.as_ref() == heirs.get(&it.reference()));
    let moved: HashMap<_, _> = gone.map(|it| (it.reference(), heirs[&it.reference()].instance.clone())).collect();
    all.into_iter().filter_map(move |mut instance| {
        instance.parent = instance.parent.take().map(|parent| moved.get(&parent).cloned().unwrap_or(parent));
        (!instance.awaits_resources() && !moved.contains_key(&instance.reference())).then_some(instance)
    })
}

/// A child reads its parent's record, so the two must be managed by the same broker.
fn check_families(chosen: &[Instance], staying: &[Instance]) -> Result<()> {
    let active = |instances: &'_ [Instance]| -> HashSet<String> {
        instances.iter().filter(|it| is_managed_here(it)).map(Instance::key).collect()
    };
    for (children, parents) in [(chosen, active(staying)), (staying, active(chosen))] {
        for child in children.iter().filter(|child| is_managed_here(child)) {
            if let Some(parent) = child.parent.as_ref().filter(|parent| parents.contains(&parent.key())) {
                return Err(Error::Unsupported(format!(
                    "the hand-over would part '{}' from its parent '{}', which has another owner; hand over both",
                    child.display_name(),
                    parent.id
                )));
            }
        }
    }
    Ok(())
}

fn is_managed_here(instance: &Instance) -> bool {
    instance.control != Control::HandedOver
}
