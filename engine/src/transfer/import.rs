//! Taking in a copy. It adds instances, paused, and replaces only those that were retired here. One that is cut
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
use sutler_compositions::{
    provider::{Permits, State},
    secrets::Secrets,
};
use sutler_store::{Kind, Record};

use super::{AT_ONCE, Archive, Household, envelope};
use crate::{
    AuditEntry, AuditFilter, Caller, Engine, Error, InstanceRef, Named, Result, RolloutState, Subject, codec,
    reconcile::Lent,
    record::{Binding, Entry, Instance, Work},
    rollout::History,
    shelf::Pinned,
    table::Row,
};

const LOOK_LIMIT: Duration = Duration::from_secs(30);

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
    /// It is here now, paused.
    Imported,
    /// It was here already, and stays as it is.
    Kept,
    Refused,
}

struct Intake<'a> {
    engine: &'a Engine,
    caller: &'a Caller,
    reclaim: bool,
    /// Instances that were deleted here after the copy was made.
    deleted: HashSet<InstanceRef>,
}

impl Engine {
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
            let open = move || {
                codec::decode(&Record { key: "export".into(), version: 0, body: envelope::open(file, &passphrase)? })
            };
            let archive: Archive =
                tokio::task::spawn_blocking(open).await.map_err(|error| Error::Internal(error.to_string()))??;
            let intake =
                Intake { engine: self, caller, reclaim, deleted: self.deleted_since(caller, archive.made_at).await? };
            intake.take(archive).await
        };
        let answer = answer.await;
        self.audited(caller, if reclaim { "import --reclaim" } else { "import" }, None, answer).await
    }

    async fn deleted_since(&self, caller: &Caller, time: Timestamp) -> Result<HashSet<InstanceRef>> {
        let filter = AuditFilter { since: Some(time), limit: Some(usize::MAX), ..AuditFilter::default() };
        let mut trail = self.audit_trail(caller, &filter).await?;
        trail.retain(|entry| {
            entry.outcome == "accepted" && ["delete", "delete --force"].contains(&entry.action.as_str())
        });
        Ok(trail.into_iter().filter_map(|entry| Some(InstanceRef::new(entry.platform?, entry.instance?))).collect())
    }
}

impl Intake<'_> {
    async fn take(&self, archive: Archive) -> Result<ImportReport> {
        let Archive { made_at, mut households, revisions, blobs, rollouts, audit } = archive;
        let store = &self.engine.store;
        let put = |(name, text): (String, String)| async move {
            let bytes =
                BASE64.decode(text.as_bytes()).map_err(|_| Error::Invalid(format!("the blob {name} is damaged")))?;
            Ok::<_, Error>(store.put_blob(&name, &bytes).await.map(drop)?)
        };
        stream::iter(blobs).map(put).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        for (digest, revision) in &revisions {
            self.engine.shelf.renew(digest, revision).await?;
        }
        place_holds(&mut households);
        let mut instances = Vec::new();
        while !households.is_empty() {
            let waiting: HashSet<_> = households.iter().map(|household| household.instance.reference()).collect();
            let awaits_parent =
                |it: &Household| it.instance.parent.as_ref().is_some_and(|parent| waiting.contains(parent));
            let (later, now): (Vec<_>, Vec<_>) = households.into_iter().partition(awaits_parent);
            if now.is_empty() {
                return Err(Error::Invalid("the export has instances that are each other's parents".into()));
            }
            let arrivals = stream::iter(now).map(|household| self.receive(household)).buffer_unordered(AT_ONCE);
            instances.extend(arrivals.try_collect::<Vec<_>>().await?);
            households = later;
        }
        for history in rollouts {
            self.add_history(history).await?;
        }
        let add = |(key, entries)| self.add_trail(key, entries);
        stream::iter(audit).map(add).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        instances.sort_by(|a: &Arrival, b| a.instance.cmp(&b.instance));
        Ok(ImportReport { exported_at: made_at, instances })
    }

    async fn receive(&self, household: Household) -> Result<Arrival> {
        let (engine, copy) = (self.engine, &household.instance);
        let here = engine.instances.fresh(&copy.key()).await?;
        let arrival = |outcome, differences| Ok(Arrival { instance: copy.named(), outcome, differences });
        let refused = |reason: &str| arrival(ImportOutcome::Refused, vec![reason.to_owned()]);
        match &here {
            Some(here) if here.work.slug != copy.work.slug => return refused("another instance has its id here"),
            Some(here) if !here.retired || copy.hand_overs < here.hand_overs => {
                return arrival(ImportOutcome::Kept, newer_work(here, copy));
            }
            _ if self.reclaim => {}
            _ if copy.retired => {
                return refused("it had been handed over to another broker before; --reclaim takes it all the same");
            }
            None if self.deleted.contains(&copy.reference()) => {
                return refused("it was deleted here after the copy was made; --reclaim takes it all the same");
            }
            _ => {}
        }
        let mut differences = self.compare(&household).await?;
        if here.is_some_and(|here| here.hand_overs == copy.hand_overs) {
            differences.push(
                "the broker that it was handed to has not handed it back; see that it no longer manages it".into(),
            );
        }
        let stored = async {
            self.hold_parent(&household).await?;
            self.store(&household).await?;
            // A delete of the parent may have taken the first hold for a stale one.
            self.hold_parent(&household).await
        };
        match stored.await {
            Ok(()) => arrival(ImportOutcome::Imported, differences),
            Err(Error::Conflict(reason)) => refused(&reason),
            Err(error) => Err(error),
        }
    }

    async fn hold_parent(&self, household: &Household) -> Result<()> {
        let Some(reference) = &household.instance.parent else { return Ok(()) };
        let missing = || Error::Conflict(format!("its parent '{}' is not here; import that first", reference.id));
        let hold = |parent: &mut Instance| {
            if Some(&parent.work.slug) != household.parent_slug.as_ref() || parent.work.is_closed() || parent.retired {
                return Err(missing());
            }
            parent.children.insert(household.instance.key(), household.instance.hold());
            Ok(())
        };
        self.engine.instances.update(&reference.key(), hold).await?.map(drop).ok_or_else(missing)
    }

    /// Bindings first: nothing is done for one while its instance is missing or retired.
    async fn store(&self, household: &Household) -> Result<()> {
        let (instances, bindings) = (&self.engine.instances, &self.engine.bindings);
        let mut copy = household.instance.clone();
        (copy.paused, copy.retired, copy.repair_until) = (true, false, None);
        copy.work.note(format!("imported by {}", self.caller.name));
        let (key, slug) = (copy.key(), copy.work.slug.clone());
        let overtaken = || Error::Conflict("another request for its id came in between".into());
        let here = instances.fresh(&key).await?;
        if here.as_ref().is_some_and(|here| !here.retired || here.work.slug != slug) {
            return Err(overtaken());
        }
        for revoked in here.iter().flat_map(|here| here.bindings.keys()).filter(|key| !copy.bindings.contains_key(*key))
        {
            bindings.delete_if(revoked, |binding| binding.instance_slug == slug).await?;
        }
        for binding in &household.bindings {
            let replace =
                |old: &mut Binding| (old.instance_slug == slug).then(|| old.clone_from(binding)).ok_or_else(overtaken);
            if bindings.create(binding.clone()).await?.is_none() {
                bindings.update(&binding.key(), replace).await?.ok_or_else(overtaken)?;
            }
        }
        if here.is_none() {
            return instances.create(copy).await?.map(drop).ok_or_else(overtaken);
        }
        let replace = |old: &mut Instance| {
            if !old.retired || old.work.slug != slug {
                return Err(overtaken());
            }
            let children = std::mem::replace(old, copy.clone()).children;
            old.children = children.into_iter().chain(copy.children.clone()).collect();
            Ok(())
        };
        instances.update(&key, replace).await?.map(drop).ok_or_else(overtaken)
    }

    /// What resuming it would run into.
    async fn compare(&self, household: &Household) -> Result<Vec<String>> {
        let (instance, catalog) = (&household.instance, self.engine.catalog());
        let (spec, operation) = (&instance.spec, &instance.work.operation);
        let mut differences = Vec::new();
        match catalog.service(&spec.service_id).and_then(|service| service.plan(&spec.plan_id)) {
            None => differences.push(format!("plan {} of {} is not in this catalog", spec.plan, spec.service)),
            Some(plan) if plan.digest != spec.revision => {
                differences.push("this catalog has another revision of its plan".into())
            }
            Some(_) => {}
        }
        differences
            .extend((instance.paused && !instance.retired).then(|| "it was paused when the copy was made".into()));
        let unfinished = operation.is_running() || instance.work.is_closed();
        differences.extend(
            unfinished.then(|| format!("its {} was under way, and goes on when it is resumed", operation.kind.verb())),
        );
        let pinned = self.engine.shelf.get(&instance.wish().revision).await?;
        let own = (Subject::Instance(instance.reference()), &instance.work, String::new());
        let bindings = household
            .bindings
            .iter()
            .map(|it| (Subject::Binding(it.reference()), &it.work, format!("binding {}: ", it.id)));
        for (subject, work, prefix) in [own].into_iter().chain(bindings).collect::<Vec<_>>() {
            for entry in work.status.resources.values() {
                let Some(difference) = self.look_at(&subject, work, &pinned, entry).await else { continue };
                differences.push(format!("{prefix}{difference}"));
            }
        }
        Ok(differences)
    }

    async fn look_at(&self, subject: &Subject, work: &Work, pinned: &Pinned, entry: &Entry) -> Option<String> {
        let lent = Lent::read_only(self.engine, subject, &work.slug, pinned, entry.clone());
        let observe = async {
            let (provider, request) = (lent.provider()?, lent.request(Permits::default(), false).await?);
            let seen = provider.observe(&request, &lent).await;
            provider.forget(&request).await;
            seen
        };
        let mut secrets = Secrets::default();
        entry.secrets.iter().for_each(|secret| secrets.add(secret));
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
        copy.running()
            .into_iter()
            .for_each(|run| run.end(RolloutState::Cancelled, "it was under way when the state was exported".into()));
        let fill = |history: &mut History| {
            if history.runs.is_empty() {
                history.clone_from(&copy);
            }
            Ok(())
        };
        self.engine.edit_history(&copy.service_id, fill).await
    }

    /// Another owner's export may have brought other entries of the same record.
    async fn add_trail(&self, key: String, entries: Vec<AuditEntry>) -> Result<()> {
        let store = &self.engine.store;
        let draft = |entries: &[AuditEntry]| codec::encode(key.clone(), Default::default(), &entries);
        match store.create(Kind::Audit, draft(&entries)).await {
            Err(sutler_store::Error::Conflict) => {}
            created => return Ok(created.map(drop)?),
        }
        let Some(record) = store.get(Kind::Audit, &key).await? else { return Ok(()) };
        let mut known: Vec<AuditEntry> = codec::decode(&record)?;
        let news: Vec<_> = entries.into_iter().filter(|entry| !known.contains(entry)).collect();
        if !news.is_empty() {
            known.extend(news);
            known.sort_by_key(|entry| entry.at);
            store.replace(Kind::Audit, draft(&known), record.version).await?;
        }
        Ok(())
    }
}

/// Makes each instance's holds match the records that come with it.
fn place_holds(households: &mut [Household]) {
    let mut children: HashMap<String, BTreeMap<_, _>> = HashMap::new();
    for Household { instance, parent_slug, .. } in &*households {
        if let Some(slug) = parent_slug {
            children.entry(slug.clone()).or_default().insert(instance.key(), instance.hold());
        }
    }
    for Household { instance, bindings, .. } in households {
        instance.children = children.remove(&instance.work.slug).unwrap_or_default();
        instance.bindings = bindings.iter().map(|binding| (binding.key(), binding.hold())).collect();
    }
}

fn newer_work(here: &Instance, copy: &Instance) -> Vec<String> {
    let (now, then) = (&here.spec, &copy.spec);
    let only_in = |one: &Instance, other: &Instance, place: &str| -> Vec<String> {
        let lone = one.bindings.iter().filter(|(key, hold)| other.bindings.get(*key) != Some(hold));
        lone.map(|(_, hold)| format!("binding {} is only {place}", hold.id)).collect()
    };
    let differences = [
        (here.retired, "it was handed over after the copy was made".to_owned()),
        (now.plan_id != then.plan_id, format!("its plan is {} here, and {} in the copy", now.plan, then.plan)),
        (now.plan_id == then.plan_id && now.revision != then.revision, "it is on another revision here".to_owned()),
        (now.params != then.params, "it has other parameters here".to_owned()),
        (
            copy.work.operation.generation > here.work.operation.generation,
            "the copy has later operations than the record here".to_owned(),
        ),
    ];
    let differences = differences.into_iter().filter(|(differs, _)| *differs).map(|(_, text)| text);
    differences.chain(only_in(here, copy, "here")).chain(only_in(copy, here, "in the copy")).collect()
}
