//! What is remembered of a resource's objects, and how the cluster compares with it.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sutler_compositions::provider::{Error, Result, State};

use crate::{
    ClaimSet, Live, Ref, ResourceClient, Scope, Step, Strategy, attempt::Attempt, fields, is_stateful,
    loss::holds_data, managers::autoscales, readiness,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// See `Connection::identity`.
    pub(crate) cluster: String,
    /// The name and UID of the namespace that the objects were put in.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<(String, String)>,
    pub(crate) objects: Vec<Tracked>,
    /// StatefulSets that were dropped. Their claims stay until the resource is deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) retired: Vec<ClaimSet>,
    #[serde(skip_serializing_if = "Attempt::is_empty")]
    pub(crate) attempt: Attempt,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tracked {
    pub at: Ref,
    /// Empty until it has been seen.
    pub uid: String,
    /// The `fields::fingerprint` under which it is known not to have drifted.
    #[serde(rename = "mark")]
    pub fingerprint: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub data: bool,
    /// A Job that has done its work, and need not be there any more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<ClaimSet>,
    /// The UIDs of a StatefulSet's claims, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, String>,
    /// The values of ignored fields, by pointer, while the object is away to be made anew.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<String, Value>,
}

/// How the cluster compares with an inventory.
#[derive(Default)]
pub struct Snapshot {
    /// In the inventory's order.
    pub(crate) live: Vec<Option<Live>>,
    /// The StatefulSets' claims that are in use.
    pub(crate) claims: Vec<Live>,
    /// The objects that are missing or may have drifted, each with its index in `live`.
    pub(crate) maybe_drifted: Vec<(Ref, usize)>,
    lost: Option<String>,
    foreign: Option<Error>,
}

impl Snapshot {
    pub(crate) fn of(live: Option<Live>) -> Self {
        Self { live: vec![live], ..Self::default() }
    }

    pub fn is_clean(&self) -> bool {
        self.maybe_drifted.is_empty() && self.foreign.is_none()
    }

    /// The state to report if data is gone.
    pub fn loss(&self, client: &ResourceClient) -> Option<State> {
        self.lost.clone().map(|what| if client.request.permits.repair { State::Outdated } else { State::Lost(what) })
    }

    pub fn refuse_foreign(&self) -> Result<()> {
        self.foreign.clone().map_or(Ok(()), Err)
    }
}

impl Inventory {
    /// Replaces the list of objects, keeping what is known of those that stay.
    pub fn track(&mut self, client: &ResourceClient, desired: &[Value]) {
        let mut old: HashMap<Ref, Tracked> = self.objects.drain(..).map(|it| (it.at.clone(), it)).collect();
        for object in desired {
            let at = Ref::of(object);
            let mut tracked = old.remove(&at).unwrap_or_default();
            let scaled_by_others = client.ignored(&at).iter().any(|pointer| pointer == "/spec/replicas")
                || (at.is("StatefulSet") && desired.iter().any(|other| autoscales(other, &at)));
            let claims = ClaimSet::of(object, scaled_by_others);
            self.retired.extend(std::mem::replace(&mut tracked.claims, claims));
            tracked.done |= readiness::is_expendable_job(object);
            self.objects.push(Tracked { at, fingerprint: fields::fingerprint([object.clone()]), ..tracked });
        }
        client.unsubscribe(&old.values().flat_map(Tracked::watched).collect::<Vec<_>>());
        self.retired.extend(old.into_values().filter_map(|tracked| tracked.claims));
        let current: Vec<_> = self.objects.iter().filter_map(|tracked| tracked.claims.as_ref()).collect();
        self.retired.retain(|old| !current.iter().any(|new| new.covers(old)));
        self.retired.sort();
        self.retired.dedup();
    }

    /// Notes the claims of StatefulSets that may have been made without being tracked.
    pub fn retire(&mut self, objects: &[Value]) {
        self.retired.extend(objects.iter().filter_map(|object| ClaimSet::of(object, false)));
    }

    /// Notes what a step is about to do. Tells whether the inventory has to be stored before that.
    pub fn expect(&mut self, client: &ResourceClient, step: &Step) -> bool {
        let adds = self.expect_additions(client, &step.made, step.adds_protection.then_some(&step.at));
        self.expect_remake(client, step) || adds
    }

    /// Notes what the operation under way found absent and is about to make, and what it is about to protect.
    pub fn expect_additions(&mut self, client: &ResourceClient, made: &[Ref], protected: Option<&Ref>) -> bool {
        if !client.request.operating || client.request.permits.rollback || (made.is_empty() && protected.is_none()) {
            return false;
        }
        let attempt = &mut self.attempt;
        attempt.id = Attempt::id_of(client.request, &client.revision);
        attempt.made.retain(|at| !made.contains(at));
        attempt.made.extend_from_slice(made);
        attempt.protected.retain(|at| Some(at) != protected);
        attempt.protected.extend(protected.cloned());
        true
    }

    /// An object that is deleted on purpose must not be taken for lost. Tells whether the step deletes it.
    pub fn expect_remake(&mut self, client: &ResourceClient, step: &Step) -> bool {
        let is_remade = matches!(step.strategy, Strategy::Grow(_) | Strategy::Replace(_));
        for tracked in self.objects.iter_mut().filter(|tracked| is_remade && tracked.at == step.at) {
            let with_value = |pointer: String| step.object.pointer(&pointer).map(|value| (pointer, value.clone()));
            tracked.held = client.ignored(&step.at).into_iter().filter_map(with_value).collect();
            if matches!(step.strategy, Strategy::Replace(_)) {
                tracked.uid.clear();
                tracked.volumes.clear();
                tracked.data = false;
            }
        }
        is_remade
    }

    /// Gives back the ignored fields of an object whose remaking was cut off.
    pub fn restore_held(&self, object: &mut Value) {
        let at = Ref::of(object);
        for (pointer, value) in
            self.objects.iter().filter(|it| !it.held.is_empty() && it.at == at).flat_map(|it| &it.held)
        {
            object.pointer_mut(pointer).into_iter().for_each(|field| *field = value.clone());
        }
    }

    /// Notes an object that was just written, or found as it should be, as free of drift.
    pub fn note_applied(&mut self, live: &Live) {
        let at = Ref::of(&live.body);
        for tracked in self.objects.iter_mut().filter(|tracked| tracked.at == at) {
            (tracked.uid, tracked.fingerprint) = (live.uid().to_owned(), live.fingerprint);
        }
    }

    pub fn has_seen(&self, at: &Ref, uid: &str) -> bool {
        self.objects.iter().any(|tracked| tracked.uid == uid && tracked.at == *at)
    }

    pub(crate) fn has_uid(&self, uid: &str) -> bool {
        self.objects.iter().any(|tracked| tracked.uid == uid)
    }

    pub fn claim_sets(&self) -> impl Iterator<Item = &ClaimSet> {
        self.objects.iter().filter_map(|tracked| tracked.claims.as_ref()).chain(&self.retired)
    }

    pub fn watched(&self) -> Vec<Ref> {
        self.objects.iter().flat_map(Tracked::watched).collect()
    }
}

impl Tracked {
    fn watched(&self) -> Vec<Ref> {
        let expected = self.claims.iter().flat_map(|set| set.names(None));
        let claims = self.volumes.keys().cloned().chain(expected).map(|name| Ref::claim(&self.at.namespace, &name));
        claims.chain([self.at.clone()]).collect()
    }
}

/// What became of the object that had this UID, if it is no longer there.
fn fate(live: Option<&Live>, uid: &str) -> Option<&'static str> {
    match live {
        _ if uid.is_empty() => None,
        None => Some("is gone"),
        Some(live) if live.uid() != uid => Some("was replaced by another of the same name"),
        Some(live) => live.is_terminating().then_some("is being deleted"),
    }
}

impl ResourceClient<'_> {
    /// Looks at every object, and notes in the inventory what is new, unless data is gone: the inventory is the only
    /// evidence of that.
    pub async fn snapshot(&self, inventory: &mut Inventory) -> Result<Snapshot> {
        let mut updated = inventory.clone();
        let snapshot = self.inspect(&mut updated, false).await?;
        if snapshot.lost.is_none() {
            *inventory = updated;
        }
        Ok(snapshot)
    }

    async fn inspect(&self, inventory: &mut Inventory, is_for_change: bool) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let mut vanished = false;
        for (index, tracked) in inventory.objects.iter_mut().enumerate() {
            let expected = |live: &Live| {
                let is_clean = live.fingerprint == tracked.fingerprint && fate(Some(live), &tracked.uid).is_none();
                let is_shared = tracked.uid.is_empty() && self.shares(live, false);
                (is_clean || is_shared) && (!is_for_change || self.may_plan_from_cache(live))
            };
            let live = self.look(&tracked.at, Scope::Owned, expected).await?;
            if let Some(fate) = fate(live.as_ref(), &tracked.uid) {
                vanished = true;
                if tracked.data {
                    // An operator's object only might have held data, so a permit to replace it covers this too.
                    if !(tracked.at.is_custom() && self.request.permits.destroy) {
                        snapshot.lost.get_or_insert(format!("{} {fate}", tracked.at));
                    }
                    (tracked.data, tracked.fingerprint) = (false, 0);
                }
            }
            match &live {
                Some(live) if self.shares(live, live.uid() == tracked.uid) => tracked.uid.clear(),
                Some(live) if !self.may_manage(tracked, live) => {
                    snapshot.foreign.get_or_insert(self.foreign(&tracked.at, &live.body));
                }
                Some(live) if live.is_terminating() => {}
                Some(live) => {
                    tracked.uid = live.uid().to_owned();
                    tracked.held.clear();
                    tracked.data |= holds_data(&live.body);
                    tracked.done = readiness::is_expendable_job(&live.body);
                    snapshot
                        .maybe_drifted
                        .extend((live.fingerprint != tracked.fingerprint).then(|| (tracked.at.clone(), index)));
                }
                None => snapshot.maybe_drifted.extend((!tracked.done).then(|| (tracked.at.clone(), index))),
            }
            self.inspect_claims(tracked, live.as_ref(), &mut snapshot).await?;
            snapshot.live.push(live);
        }
        if vanished && let Some((name, uid)) = &inventory.namespace {
            let at = Ref::namespace(name);
            if let Some(fate) = fate(self.api.get(&at).await?.as_ref(), uid) {
                snapshot.lost = Some(format!("{at} {fate}"));
                inventory.namespace = None;
            }
        }
        Ok(snapshot)
    }

    /// Where data or an ignored value is at stake, a change is planned only on what the cluster says now.
    pub(crate) fn may_plan_from_cache(&self, live: &Live) -> bool {
        !is_stateful(&live.body) && self.ignored(&Ref::of(&live.body)).is_empty()
    }

    fn may_manage(&self, tracked: &Tracked, live: &Live) -> bool {
        let permits = self.request.permits;
        let stand_in = permits.repair && !tracked.uid.is_empty();
        permits.adopt
            || self.owns(&live.body, live.uid() == tracked.uid || stand_in || self.manager.has_marked(&live.body))
    }

    async fn inspect_claims(&self, tracked: &mut Tracked, set: Option<&Live>, snapshot: &mut Snapshot) -> Result<()> {
        let Some(claims) = &tracked.claims else { return Ok(()) };
        let mut needed = claims.names(set.map(|set| &set.body));
        if set.is_none() && claims.is_scaled_by_others() {
            needed.extend(tracked.volumes.keys().cloned());
        }
        for name in needed.iter().chain(tracked.volumes.clone().keys().filter(|name| !needed.contains(*name))) {
            let at = Ref::claim(&tracked.at.namespace, name);
            let uid = tracked.volumes.remove(name).unwrap_or_default();
            let live = self.look(&at, Scope::Any, |live| fate(Some(live), &uid).is_none()).await?;
            // The garbage collector takes the claims that a deleted StatefulSet owned.
            let owners = live.iter().flat_map(|live| fields::items(&live.body, "/metadata/ownerReferences"));
            let is_garbage =
                set.is_none() && !uid.is_empty() && owners.into_iter().any(|it| it["kind"] == "StatefulSet");
            let fate = fate(live.as_ref(), &uid).or(is_garbage.then_some("is being deleted"));
            if let Some(fate) = fate.filter(|_| needed.contains(name)) {
                snapshot.lost.get_or_insert(format!("{at} of {} {fate}", tracked.at));
            }
            match live.filter(|live| !live.is_terminating() && !is_garbage) {
                Some(live) => {
                    tracked.volumes.insert(name.clone(), live.uid().to_owned());
                    snapshot.claims.extend(needed.contains(name).then_some(live));
                }
                None if !needed.contains(name) => self.unsubscribe(&[at]),
                None => {}
            }
        }
        Ok(())
    }

    /// A snapshot before a change: fails if data is gone and nobody has accepted that.
    pub async fn snapshot_for_change(&self, inventory: &mut Inventory) -> Result<Snapshot> {
        let snapshot = self.inspect(inventory, true).await?;
        match snapshot.loss(self) {
            Some(State::Lost(what)) => Err(Error::permanent(format!("{what}; `sutler repair` accepts the loss"))),
            _ => Ok(snapshot),
        }
    }

    /// Notes which namespace of this name the objects go into. Tells whether there is one.
    pub async fn note_namespace(&self, inventory: &mut Inventory, name: &str) -> Result<bool> {
        if inventory.namespace.is_none() && !name.is_empty() {
            let at = Ref::namespace(name);
            let live = match self.api.watches.peek(&at) {
                _ if self.request.permits.repair => self.api.get(&at).await?,
                Some(live) => Some(live),
                None => self.api.recent_namespace(&at).await?,
            };
            let Some(live) = live else { return Ok(false) };
            if live.is_terminating() {
                return Err(Error::transient(format!("{at} is still being deleted")));
            }
            inventory.namespace = Some((name.to_owned(), live.uid().to_owned()));
        }
        Ok(true)
    }
}
