//! Making a copy. A hand-over retires its instances first and keeps their records, so it never holds the only copy.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use data_encoding::BASE64;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_store::Kind;

use super::{AT_ONCE, Archive, Household, envelope};
use crate::{
    AuditEntry, Caller, Engine, Error, InstanceFilter, Result, codec,
    record::{Binding, Instance},
    rollout::History,
    shelf::{folder_blob, pin_owner, revision_key},
    table::Row,
};

const ROUNDS: usize = 20;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

/// Without an owner, it takes everything.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportOrder {
    /// At least 12 characters.
    pub passphrase: String,
    pub platform: Option<String>,
    /// The team, or a platform's organization.
    pub team: Option<String>,
    pub space: Option<String>,
    /// Retire the instances here, for another broker to manage.
    #[serde(default)]
    pub hand_over: bool,
}

pub struct Exported {
    pub file: Vec<u8>,
    pub instances: usize,
    pub bindings: usize,
}

/// The instances that one hand-over has retired, by key, with whether each was paused before.
type Retired = HashMap<String, bool>;

impl Engine {
    pub async fn export(&self, caller: &Caller, order: ExportOrder) -> Result<Exported> {
        let owner = [("platform", &order.platform), ("team", &order.team), ("space", &order.space)];
        let flags: String =
            owner.iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", value.as_ref()?))).collect();
        let action = format!("export{flags}{}", if order.hand_over { " --hand-over" } else { "" });
        let allowed =
            caller.must_be_operator("export the state").and_then(|()| envelope::check_passphrase(&order.passphrase));
        if let Err(refusal) = allowed {
            return self.audited(caller, &action, None, Err(refusal)).await;
        }
        // Every secret leaves with it, so the trail must have it first.
        self.audit.record(AuditEntry::new(caller, &action, None, "accepted")).await?;
        let mut retired = Retired::new();
        match self.make_copy(caller, order, &mut retired).await {
            Ok(exported) => Ok(exported),
            Err(error) => {
                self.reinstate(&retired).await;
                self.audited(caller, &action, None, Err(error)).await
            }
        }
    }

    async fn make_copy(&self, caller: &Caller, order: ExportOrder, retired: &mut Retired) -> Result<Exported> {
        let ExportOrder { passphrase, platform, team, space, hand_over } = order;
        let filter = InstanceFilter { platform, team, space, ..InstanceFilter::default() };
        let is_whole = filter == InstanceFilter::default();
        let all: Vec<Instance> =
            self.read_all(Kind::Composite).await?.into_iter().map(|(_, instance)| instance).collect();
        let (chosen, staying): (Vec<_>, Vec<_>) =
            all.into_iter().filter(|it| it.work.admitted).partition(|it| filter.admits(it));
        if chosen.is_empty() && !is_whole {
            return Err(Error::NotFound("that owner has no instances".into()));
        }
        let made_at = Timestamp::now();
        if hand_over {
            check_families(&chosen, &staying)?;
            self.retire(caller, &chosen, retired).await?;
        }
        let mut blobs = BTreeMap::new();
        let mut households = self.households(chosen.iter().map(Row::key).collect(), &mut blobs).await?;
        for Household { instance, .. } in &mut households {
            if let Some(was_paused) = retired.get(&instance.key()) {
                (instance.retired, instance.paused) = (false, *was_paused);
            }
        }
        let rollouts = if is_whole { self.read_all::<History>(Kind::Rollout).await? } else { Vec::new() };
        let rollouts = rollouts.into_iter().map(|(_, history)| history).collect();
        let audit = self.trail_of((!is_whole).then_some(&households)).await?;
        let mut archive = Archive { made_at, households, revisions: BTreeMap::new(), blobs, rollouts, audit };
        self.add_revisions(&mut archive).await?;
        let (instances, bindings) =
            (archive.households.len(), archive.households.iter().map(|it| it.bindings.len()).sum());
        let seal =
            move || envelope::seal(&codec::encode(String::new(), Default::default(), &archive).body, &passphrase);
        let file = tokio::task::spawn_blocking(seal).await.map_err(|error| Error::Internal(error.to_string()))??;
        Ok(Exported { file, instances, bindings })
    }

    async fn retire(&self, caller: &Caller, chosen: &[Instance], retired: &mut Retired) -> Result<()> {
        let active: Vec<_> = chosen.iter().filter(|instance| !instance.retired).collect();
        active.iter().try_for_each(|instance| self.must_be_at_rest(instance))?;
        // Noted beforehand, because a write that fails may still have happened.
        retired.extend(active.iter().map(|instance| (instance.key(), instance.paused)));
        let retire = |instance: &mut Instance| {
            self.must_be_at_rest(instance)?;
            (instance.paused, instance.retired) = (true, true);
            instance.hand_overs += 1;
            instance.work.note(format!("handed over by {}", caller.name));
            Ok(())
        };
        let writes: Vec<_> = active.into_iter().map(|read| self.amend(read, retire)).collect();
        let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(AT_ONCE).collect().await;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// What an operation did after the copy would be unknown to the next broker.
    fn must_be_at_rest(&self, instance: &Instance) -> Result<()> {
        let is_busy =
            |key: &String| self.bindings.cached(key).is_some_and(|binding| binding.work.operation.is_running());
        if instance.paused || !(instance.work.operation.is_running() || instance.bindings.keys().any(is_busy)) {
            return Ok(());
        }
        Err(Error::Busy(format!(
            "instance '{}' has an operation under way; wait for it, or pause it",
            instance.display_name()
        )))
    }

    async fn reinstate(&self, retired: &Retired) {
        for (key, was_paused) in retired {
            let undo = |instance: &mut Instance| {
                if instance.retired {
                    (instance.retired, instance.paused) = (false, *was_paused);
                    instance.work.note("the hand-over failed, so it stays here".into());
                }
                Ok(())
            };
            if let Err(error) = self.instances.update(key, undo).await {
                tracing::error!(key, %error, "an instance stays retired; export it, and import that with --reclaim");
            }
        }
    }

    /// Lists the bindings between two lists of the instances. An instance that is the same in both was so all along,
    /// and any other is taken in the next round.
    async fn households(
        &self,
        mut wanted: HashSet<String>,
        blobs: &mut BTreeMap<String, String>,
    ) -> Result<Vec<Household>> {
        let mut households = Vec::new();
        for _ in 0..ROUNDS {
            let before: HashMap<_, _> =
                self.store.list(Kind::Composite).await?.into_iter().map(|it| (it.key, it.version)).collect();
            let mut bindings: HashMap<String, Vec<Binding>> = HashMap::new();
            for (_, binding) in
                self.read_all::<Binding>(Kind::Binding).await?.into_iter().filter(|(_, it)| it.work.admitted)
            {
                bindings.entry(binding.instance_slug.clone()).or_default().push(binding);
            }
            let after = self.read_all::<Instance>(Kind::Composite).await?;
            let slugs: HashMap<_, _> =
                after.iter().map(|(stamp, it)| (stamp.key.clone(), it.work.slug.clone())).collect();
            wanted.retain(|key| slugs.contains_key(key));
            let mut steady = Vec::new();
            for (stamp, mut instance) in after {
                if wanted.contains(&stamp.key) && before.get(&stamp.key) == Some(&stamp.version) {
                    let bindings = bindings.remove(&instance.work.slug).unwrap_or_default();
                    let parent_slug = instance.parent.as_ref().and_then(|parent| slugs.get(&parent.key()).cloned());
                    // They may name other tenants. The import places them anew.
                    instance.children.clear();
                    steady.push(Household { instance, bindings, parent_slug });
                }
            }
            let mut found = self.read_blobs(steady.iter().flat_map(Household::attachments).cloned().collect()).await?;
            // A missing attachment has been replaced since the list.
            steady.retain(|household| household.attachments().all(|name| found.contains_key(name)));
            for household in steady {
                blobs.extend(household.attachments().filter_map(|name| found.remove_entry(name)));
                wanted.remove(&household.instance.key());
                households.push(household);
            }
            if wanted.is_empty() {
                return Ok(households);
            }
            tokio::time::sleep(BETWEEN_ROUNDS).await;
        }
        let names: Vec<_> = wanted
            .iter()
            .take(5)
            .filter_map(|key| Some(self.instances.cached(key)?.display_name().to_owned()))
            .collect();
        Err(Error::Busy(format!(
            "no consistent copy can be made of {}: it keeps changing, or its stored state is missing",
            names.join(", ")
        )))
    }

    async fn add_revisions(&self, archive: &mut Archive) -> Result<()> {
        let used: BTreeSet<_> = archive.households.iter().flat_map(|it| it.instance.revisions()).cloned().collect();
        let ways_back: BTreeSet<_> = archive.rollouts.iter().flat_map(History::revisions).cloned().collect();
        let stored: HashSet<_> = self.store.keys(Kind::Revision).await?.into_iter().collect();
        for digest in used.iter().chain(ways_back.iter().filter(|digest| stored.contains(&revision_key(digest)))) {
            archive.revisions.insert(digest.clone(), Arc::clone(&self.shelf.get(digest).await?.revision));
        }
        let keys: HashSet<_> = archive.revisions.keys().map(|digest| revision_key(digest)).collect();
        let mut names: BTreeSet<_> =
            archive.revisions.values().flat_map(|it| it.folders.values()).map(|it| folder_blob(it)).collect();
        let blobs = self.store.blobs().await?.into_iter().map(|blob| blob.name);
        names.extend(blobs.filter(|name| pin_owner(name).is_some_and(|key| keys.contains(key))));
        let found = self.read_blobs(names.clone()).await?;
        if let Some(name) = names.iter().find(|name| !found.contains_key(*name)) {
            return Err(Error::Internal(format!("the blob {name} is missing from the store")));
        }
        archive.blobs.extend(found);
        Ok(())
    }

    async fn read_blobs(&self, names: BTreeSet<String>) -> Result<HashMap<String, String>> {
        let read = |name: String| async move {
            Ok::<_, Error>(self.store.get_blob(&name).await?.map(|bytes| (name, BASE64.encode(&bytes))))
        };
        let found: Vec<_> = stream::iter(names).map(read).buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// All of the audit trail, or what concerns these instances. An id may have been another tenant's before.
    async fn trail_of(&self, households: Option<&Vec<Household>>) -> Result<BTreeMap<String, Vec<AuditEntry>>> {
        let instances = households.into_iter().flatten().map(|household| &household.instance);
        let since: HashMap<_, _> =
            instances.map(|it| ((&it.work.owner.platform, &it.id), it.work.created_at)).collect();
        let concerns = |entry: &AuditEntry| {
            let start =
                entry.platform.as_ref().zip(entry.instance.as_ref()).and_then(|named| since.get(&named).copied());
            households.is_none() || start.is_some_and(|start| entry.at >= start)
        };
        let records = self.read_all::<Vec<AuditEntry>>(Kind::Audit).await?;
        let kept = records
            .into_iter()
            .map(|(stamp, entries)| (stamp.key, entries.into_iter().filter(concerns).collect::<Vec<_>>()));
        Ok(kept.filter(|(_, entries)| !entries.is_empty()).collect())
    }
}

/// A child reads its parent's record, so the two must be managed by the same broker.
fn check_families(chosen: &[Instance], staying: &[Instance]) -> Result<()> {
    let active = |instances: &'_ [Instance]| -> HashSet<String> {
        instances.iter().filter(|it| !it.retired).map(Row::key).collect()
    };
    for (children, parents) in [(chosen, active(staying)), (staying, active(chosen))] {
        for child in children.iter().filter(|child| !child.retired) {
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
