//! Taking in a copy. It adds instances, paused, and replaces only those that were handed over from here. One that is cut
//! short can be run again.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use data_encoding::BASE64;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_compositions::provider::{Permits, State};

use super::{AT_ONCE, Archive, InstanceBundle, Transfers, envelope};
use crate::planner::{Checkpoints, Planner};
use crate::records::{
    ActionLog, AuditAction, AuditOutcome, Binding, Caller, Common, Control, Entry, History, Instance, InstanceRef,
    Named, Removal, RolloutState, Subject, secrets_of,
};
use crate::repository::{AuditFilter, LoadedRevision, Repository, Room, Write};
use crate::support::{Error, Result};

pub(super) const LOOK_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportReport {
    pub exported_at: Timestamp,
    pub instances: Vec<Arrival>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Arrival {
    pub instance: Named,
    pub outcome: ImportOutcome,
    /// For an imported instance, how the world differs from its record. For a kept one, how the record here differs
    /// from the copy. For a refused one, why.
    pub differences: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ImportOutcome {
    /// It is here now. Unless it was recovered, it is paused.
    Imported,
    /// It was here already, and stays as it is.
    Kept,
    Refused,
    /// Of a recovery: it was deleted, and only its backups are left.
    LeftOut,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// Also take what was handed over before the copy, or was deleted here after it.
    pub reclaim: bool,
    /// The copy's broker is gone, so its instances are not paused.
    pub is_recovery: bool,
}

struct Intake<'a> {
    repository: &'a Repository,
    planner: &'a Planner,
    caller: &'a Caller,
    terms: Terms,
    /// By slug.
    logs: BTreeMap<String, ActionLog>,
    /// Instances that were deleted here after the copy was made.
    deleted: HashSet<InstanceRef>,
    /// By slug, the records that manage resources here.
    holders: HashMap<String, InstanceRef>,
}

impl Transfers {
    /// `reclaim` also takes instances that had been handed over before the copy, or were deleted here after it.
    pub async fn import(
        &self,
        caller: &Caller,
        file: Vec<u8>,
        passphrase: String,
        reclaim: bool,
    ) -> Result<ImportReport> {
        let answer = async {
            caller.must_be_operator("import state")?;
            let open = move || envelope::unpack(file, &passphrase);
            let mut archive: Archive = tokio::task::spawn_blocking(open).await??;
            self.take_files(&mut archive).await?;
            self.take_in(caller, archive, Terms { reclaim, is_recovery: false }).await
        };
        let answer = answer.await;
        self.repository.audit.answered(caller, if reclaim { "import --reclaim" } else { "import" }, None, answer).await
    }

    /// Blobs and revisions, which must be there before any record that points to them.
    pub(super) async fn take_files(&self, archive: &mut Archive) -> Result<()> {
        let store = &self.repository.storage;
        let put = |(name, text): (String, String)| async move {
            let bytes =
                BASE64.decode(text.as_bytes()).map_err(|_| Error::Invalid(format!("the blob {name} is damaged")))?;
            Ok::<_, Error>(store.put_blob(&name, &bytes).await.map(drop)?)
        };
        stream::iter(std::mem::take(&mut archive.blobs)).map(put).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        for (digest, revision) in &archive.revisions {
            self.repository.revisions.renew(digest, revision).await?;
        }
        Ok(())
    }

    pub(super) async fn take_in(&self, caller: &Caller, mut archive: Archive, terms: Terms) -> Result<ImportReport> {
        let mut logs = std::mem::take(&mut archive.action_logs);
        logs.values_mut().for_each(|log| log.detach(self.repository.clock.now()));
        let (deleted, holders) = (self.deleted_since(archive.made_at).await?, self.holders().await?);
        let intake =
            Intake { repository: &self.repository, planner: &self.planner, caller, terms, logs, deleted, holders };
        intake.take(archive).await
    }

    async fn holders(&self) -> Result<HashMap<String, InstanceRef>> {
        let all = self.repository.instances.list().await?.into_iter().map(|it| it.value);
        Ok(all
            .filter(|it| it.control != Control::HandedOver)
            .map(|it| (it.common.slug.clone(), it.reference()))
            .collect())
    }

    async fn deleted_since(&self, time: Timestamp) -> Result<HashSet<InstanceRef>> {
        let filter = AuditFilter { since: Some(time), limit: Some(usize::MAX), ..AuditFilter::default() };
        let mut trail = self.repository.audit.read(&filter).await?;
        trail.retain(|entry| {
            // An operation's end counts too, since its request may have been on its way at that time.
            (entry.outcome == AuditOutcome::Accepted || (entry.outcome == AuditOutcome::Succeeded && entry.operation.is_some()))
                && matches!(entry.action, AuditAction::Delete(removal) | AuditAction::Purge(removal) if removal != Removal::Abandon)
        });
        Ok(trail.into_iter().filter_map(|entry| Some(InstanceRef::new(entry.platform?, entry.instance?))).collect())
    }
}

impl Intake<'_> {
    async fn take(&self, archive: Archive) -> Result<ImportReport> {
        let Archive { made_at, mut bundles, rollouts, audit, usage, .. } = archive;
        note_dependants(&mut bundles);
        let mut instances = Vec::new();
        while !bundles.is_empty() {
            let waiting: HashSet<_> = bundles.iter().map(|bundle| bundle.instance.reference()).collect();
            // One that is being revoked may be of an instance that its own has come to use since.
            let bindings = bundles
                .iter()
                .flat_map(|it| &it.bindings)
                .filter(|it| it.handed_out().is_some() && !it.common.is_removing());
            let users: HashSet<_> =
                bindings.filter_map(|it| Some(InstanceRef::new(&it.instance.platform, it.user.as_ref()?))).collect();
            let must_wait = |it: &InstanceBundle| {
                let awaits_parent = it.instance.parent.as_ref().is_some_and(|parent| waiting.contains(parent));
                awaits_parent || users.contains(&it.instance.reference())
            };
            let (later, now): (Vec<_>, Vec<_>) = bundles.into_iter().partition(must_wait);
            if now.is_empty() {
                return Err(Error::Invalid("the export has instances that need each other".into()));
            }
            let arrivals = stream::iter(now).map(|bundle| self.receive(bundle)).buffer_unordered(AT_ONCE);
            instances.extend(arrivals.try_collect::<Vec<_>>().await?);
            bundles = later;
        }
        for log in self.logs.values().filter(|log| log.purged_at.is_some()) {
            self.repository.action_logs.create(&log.slug, log.clone()).await?;
        }
        for history in rollouts {
            self.add_history(history).await?;
        }
        for (key, periods) in usage {
            self.repository.usage.create(&key, periods).await?;
        }
        self.repository.audit.trail.import(audit).await?;
        instances.sort_by(|a: &Arrival, b| a.instance.cmp(&b.instance));
        Ok(ImportReport { exported_at: made_at, instances })
    }

    async fn receive(&self, bundle: InstanceBundle) -> Result<Arrival> {
        let copy = &bundle.instance;
        let here = self.repository.instances.fresh(&copy.key()).await?;
        let arrival = |outcome, differences| Ok(Arrival { instance: copy.named(), outcome, differences });
        let refused = |reason: &str| arrival(ImportOutcome::Refused, vec![reason.to_owned()]);
        // With two records for one set of resources, the purge of either would destroy the other's data.
        if let Some(holder) = self.holders.get(&copy.common.slug).filter(|holder| **holder != copy.reference()) {
            return refused(&format!(
                "it was deleted or brought back since, and its resources belong to '{}' here",
                holder.id
            ));
        }
        match &here {
            Some(here) if here.common.slug != copy.common.slug => return refused("another instance has its id here"),
            Some(here) if here.control != Control::HandedOver || copy.hand_overs < here.hand_overs => {
                return arrival(ImportOutcome::Kept, newer_work(here, copy));
            }
            _ if self.terms.reclaim => {}
            _ if copy.control == Control::HandedOver => {
                return refused("it had been handed over to another broker before; --reclaim takes it all the same");
            }
            None if self.deleted.contains(&copy.reference()) => {
                return refused("it was deleted here after the copy was made; --reclaim takes it all the same");
            }
            _ => {}
        }
        let mut differences = if self.terms.is_recovery { Vec::new() } else { self.compare(&bundle).await? };
        if here.is_some_and(|here| here.hand_overs == copy.hand_overs) {
            differences.push(
                "the broker that it was handed to has not handed it back; see that it no longer manages it".into(),
            );
        }
        let stored = async {
            self.join_parent(&bundle).await?;
            self.store(&bundle).await?;
            // A delete of the parent may have taken the child for a stale one, before its record was there.
            self.join_parent(&bundle).await
        };
        match stored.await {
            Ok(()) => arrival(ImportOutcome::Imported, differences),
            Err(Error::Conflict(reason)) => refused(&reason),
            Err(error) => Err(error),
        }
    }

    async fn join_parent(&self, bundle: &InstanceBundle) -> Result<()> {
        let is_meant = |parent: &Instance| Some(&parent.common.slug) == bundle.parent_slug.as_ref();
        match (self.repository.add_child(&bundle.instance, is_meant).await, &bundle.instance.parent) {
            (Ok(true), _) | (_, None) => Ok(()),
            (Ok(false) | Err(Error::Busy(_)), Some(parent)) => {
                Err(Error::Conflict(format!("its parent '{}' is not here; import that first", parent.id)))
            }
            (Err(error @ (Error::QuotaExceeded(_) | Error::Invalid(_))), _) => Err(Error::Conflict(error.to_string())),
            (Err(error), _) => Err(error),
        }
    }

    /// Bindings first: nothing is done for one while its instance is missing or handed over.
    async fn store(&self, bundle: &InstanceBundle) -> Result<()> {
        let (instances, bindings) = (&self.repository.instances, &self.repository.bindings);
        let mut copy = bundle.instance.clone();
        if !self.terms.is_recovery {
            copy.control = Control::Paused;
        }
        // It may have been brought back since the copy was made, and then its purge would destroy live data.
        copy.hold();
        // The operator accepted the losses that were known then.
        copy.consents.iter_mut().for_each(|consent| consent.repair_until = None);
        copy.common.note(self.repository.clock.now(), format!("imported by {}", self.caller.name));
        let (key, slug) = (copy.key(), copy.common.slug.clone());
        let conflict = || Error::Conflict("another request for its id came in between".into());
        let here = instances.fresh(&key).await?;
        if here.as_ref().is_some_and(|here| here.control != Control::HandedOver || here.common.slug != slug) {
            return Err(conflict());
        }
        for revoked in here.iter().flat_map(|here| here.bindings.keys()).filter(|key| !copy.bindings.contains_key(*key))
        {
            bindings.delete_if(revoked, |binding| binding.instance_slug == slug).await?;
        }
        for binding in &bundle.bindings {
            let replace =
                |old: &mut Binding| (old.instance_slug == slug).then(|| old.clone_from(binding)).ok_or_else(conflict);
            if bindings.create(&binding.key(), binding.clone()).await?.is_none() {
                bindings.update(&binding.key(), Room::Ending, replace).await?.ok_or_else(conflict)?;
            }
        }
        if let Some(log) = self.logs.get(&slug) {
            self.repository.action_logs.swap(&slug, Room::Ending, |_| Ok((Write::Put(log.clone()), ()))).await?;
        }
        if here.is_none() {
            return instances.create(&key, copy).await?.map(drop).ok_or_else(conflict);
        }
        let replace = |old: &mut Instance| {
            if old.control != Control::HandedOver || old.common.slug != slug {
                return Err(conflict());
            }
            let children = std::mem::replace(old, copy.clone()).children;
            old.children = children.into_iter().chain(copy.children.clone()).collect();
            Ok(())
        };
        instances.update(&key, Room::Ending, replace).await?.map(drop).ok_or_else(conflict)
    }

    /// What resuming it would run into.
    async fn compare(&self, bundle: &InstanceBundle) -> Result<Vec<String>> {
        let (instance, catalog) = (&bundle.instance, self.repository.catalog());
        let (spec, operation) = (&instance.spec, &instance.common.operation);
        let mut differences = Vec::new();
        match spec.plan_in(&catalog) {
            None => differences.push(format!("plan {} of {} is not in this catalog", spec.plan, spec.service)),
            Some(plan) if plan.digest != spec.revision => {
                differences.push("this catalog has another revision of its plan".into())
            }
            Some(_) => {}
        }
        differences
            .extend((instance.control == Control::Paused).then(|| "it was paused when the copy was made".into()));
        let is_held = instance.clone().hold();
        differences.extend(
            is_held.then(|| "it was deleted, and its data now stays until it is purged or brought back".into()),
        );
        let unfinished = operation.is_running() || instance.common.is_removing();
        differences.extend(
            unfinished.then(|| format!("its {} was under way, and goes on when it is resumed", operation.kind())),
        );
        let loaded = self.repository.revisions.get(&instance.desired_spec().revision).await?;
        let own = (Subject::Instance(instance.reference()), &instance.common, String::new());
        let bindings = bundle
            .bindings
            .iter()
            .map(|it| (Subject::Binding(it.reference()), &it.common, format!("binding {}: ", it.id)));
        for (subject, common, prefix) in [own].into_iter().chain(bindings).collect::<Vec<_>>() {
            for entry in common.status.resources.values() {
                let Some(difference) = self.look_at(&subject, common, &loaded, entry).await else { continue };
                differences.push(format!("{prefix}{difference}"));
            }
        }
        Ok(differences)
    }

    async fn look_at(
        &self,
        subject: &Subject,
        common: &Common,
        loaded: &LoadedRevision,
        entry: &Entry,
    ) -> Option<String> {
        let context = self.planner.context(subject, &common.slug, loaded, entry.clone(), Checkpoints::Refused);
        let context = context.owned_by(&common.owner);
        let observe = async { context.glance(context.request(Permits::default(), false).await?).await };
        let mut secrets = secrets_of([entry]);
        let difference = match tokio::time::timeout(LOOK_LIMIT, observe).await {
            Err(_) => "it could not be looked at in time".to_owned(),
            Ok(Err(error)) => format!("it cannot be looked at: {error}"),
            Ok(Ok(seen)) => {
                seen.secrets.iter().for_each(|secret| secrets.add(secret));
                match seen.state {
                    State::Current => return None,
                    State::Absent => "it is not there, and would be made".to_owned(),
                    State::Outdated => "it was made from other settings, and would be set to the copy's".to_owned(),
                    State::Drifted(what) => format!("{what}; that would be undone"),
                    State::Lost(what) => format!("{what}; it would wait for a repair"),
                }
            }
        };
        Some(secrets.scrub(&format!("{}: {difference}", entry.address)))
    }

    /// For its ways back, and only where the service has had no rollout here.
    async fn add_history(&self, mut copy: History) -> Result<()> {
        for run in &mut copy.runs {
            if run.rollout.state == RolloutState::Running {
                let why = "it was under way when the state was exported";
                run.end(RolloutState::Cancelled, why.into(), self.repository.clock.now());
            }
            (run.rollout.moving, run.starts) = Default::default();
        }
        let fill = |history: &mut History| {
            if history.runs.is_empty() {
                history.clone_from(&copy);
            }
            Ok(())
        };
        self.repository.rollouts.upsert(&History::key(&copy.service_id), fill).await
    }
}

/// Makes each instance's dependants match the records that come with it.
fn note_dependants(bundles: &mut [InstanceBundle]) {
    let mut children: HashMap<String, BTreeMap<_, _>> = HashMap::new();
    for InstanceBundle { instance, parent_slug, .. } in &*bundles {
        if let Some(slug) = parent_slug {
            children.entry(slug.clone()).or_default().insert(instance.key(), instance.as_dependant());
        }
    }
    for InstanceBundle { instance, bindings, .. } in bundles {
        instance.children = children.remove(&instance.common.slug).unwrap_or_default();
        instance.bindings = bindings.iter().map(|binding| (binding.key(), binding.as_dependant())).collect();
    }
}

fn newer_work(here: &Instance, copy: &Instance) -> Vec<String> {
    let (now, then) = (&here.spec, &copy.spec);
    let only_in = |one: &Instance, other: &Instance, place: &str| -> Vec<String> {
        let lone = one.bindings.iter().filter(|(key, noted)| other.bindings.get(*key) != Some(noted));
        lone.map(|(_, noted)| format!("binding {} is only {place}", noted.id)).collect()
    };
    let differences = [
        (here.control == Control::HandedOver, "it was handed over after the copy was made".to_owned()),
        (now.plan_id != then.plan_id, format!("its plan is {} here, and {} in the copy", now.plan, then.plan)),
        (now.plan_id == then.plan_id && now.revision != then.revision, "it is on another revision here".to_owned()),
        (now.params != then.params, "it has other parameters here".to_owned()),
        (
            copy.common.operation.generation > here.common.operation.generation,
            "the copy has later operations than the record here".to_owned(),
        ),
    ];
    let differences = differences.into_iter().filter(|(differs, _)| *differs).map(|(_, text)| text);
    differences.chain(only_in(here, copy, "here")).chain(only_in(copy, here, "in the copy")).collect()
}
