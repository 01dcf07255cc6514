//! Volume claims: those that StatefulSets make, and their sizes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::Range,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    provider::{Error, Result},
    quantity::{self, Quantity},
};

use crate::{
    Ref, ResourceClient,
    fields::{self, items, map_at, number, text},
};

const TEMPLATES: &str = "/spec/volumeClaimTemplates";
const SIZE: &str = "/spec/resources/requests/storage";
/// On an object whose disks stayed larger than asked, the sizes that were asked. Asking again is no attempt to shrink.
const ASKED: &str = "sutler.dev/asked-sizes";
/// Bounds the names that are listed for one StatefulSet.
const MOST_REPLICAS: i64 = 1000;

/// The claims that one StatefulSet makes: `PREFIX-ORDINAL`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimSet {
    namespace: String,
    name: String,
    prefixes: Vec<String>,
    first: i64,
    /// Absent if something else scales it.
    replicas: Option<i64>,
}

impl ClaimSet {
    pub fn of(object: &Value, scaled_by_others: bool) -> Option<Self> {
        let at = Ref::of(object);
        let prefixes: Vec<_> = items(object, TEMPLATES).iter().map(|template| prefix(template, &at)).collect();
        (at.is("StatefulSet") && !prefixes.is_empty()).then(|| Self {
            namespace: at.namespace,
            name: at.name,
            prefixes,
            first: number(object, "/spec/ordinals/start").unwrap_or(0),
            replicas: number(object, "/spec/replicas").filter(|_| !scaled_by_others),
        })
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.namespace == other.namespace && other.prefixes.iter().all(|prefix| self.prefixes.contains(prefix))
    }

    pub(crate) fn maker(&self) -> Ref {
        Ref::new("apps/v1", "StatefulSet", &self.namespace, &self.name)
    }

    pub(crate) fn is_scaled_by_others(&self) -> bool {
        self.replicas.is_none()
    }

    pub(crate) fn pod(&self, ordinal: impl Display) -> Ref {
        Ref::new("v1", "Pod", &self.namespace, &format!("{}-{ordinal}", self.name))
    }

    pub(crate) fn ordinals(&self, live: Option<&Value>) -> Range<i64> {
        let count = self.replicas.or(live.and_then(|live| number(live, "/spec/replicas"))).unwrap_or(0);
        self.first..self.first.saturating_add(count.min(MOST_REPLICAS))
    }

    /// The claims in use. Scaling down by hand is drift, so it frees none.
    pub(crate) fn names(&self, live: Option<&Value>) -> BTreeSet<String> {
        let ordinals = self.ordinals(live);
        ordinals.flat_map(|ordinal| self.prefixes.iter().map(move |prefix| format!("{prefix}-{ordinal}"))).collect()
    }
}

fn prefix(template: &Value, set: &Ref) -> String {
    format!("{}-{}", text(template, "/metadata/name"), set.name)
}

fn is_numbered(claim: &Value, prefix: &str) -> bool {
    let ordinal = text(claim, "/metadata/name").strip_prefix(prefix).and_then(|rest| rest.strip_prefix('-'));
    ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
}

/// The names of the claims that one form of a StatefulSet uses and the other does not, if there are any.
fn claims_only_in(one: &Value, other: &Value) -> Option<(ClaimSet, BTreeSet<String>)> {
    let set = ClaimSet::of(one, false)?;
    let names = &set.names(None) - &ClaimSet::of(other, false).map(|other| other.names(None)).unwrap_or_default();
    (!names.is_empty()).then_some((set, names))
}

pub(crate) fn size(object: &Value, pointer: &str) -> Option<Quantity> {
    let value = object.pointer(pointer)?;
    quantity::parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).ok()
}

/// Whether a claim has less room than it asks for.
pub(crate) fn is_growing(claim: &Value) -> bool {
    matches!((size(claim, "/status/capacity/storage"), size(claim, SIZE)), (Some(has), Some(asks)) if has < asks)
}

/// The claim itself or each claim template, as its pointer in `desired`, with its live counterpart.
fn disks<'a>(desired: &Value, live: &'a Value) -> Vec<(String, &'a Value)> {
    let at = Ref::of(desired);
    if at.is("PersistentVolumeClaim") {
        return vec![(String::new(), live)];
    }
    let templates = items(desired, TEMPLATES).iter().enumerate().filter(|_| at.is("StatefulSet"));
    let counterpart = |(index, template): (usize, &Value)| {
        let same = |it: &&Value| it["metadata"]["name"] == template["metadata"]["name"];
        Some((format!("{TEMPLATES}/{index}"), items(live, TEMPLATES).iter().find(same)?))
    };
    templates.filter_map(counterpart).collect()
}

/// Templates cannot change, so they get the Environment's labels at creation and keep those.
pub(crate) fn label_templates(desired: &mut Value, live: Option<&Value>, labels: &BTreeMap<String, String>) {
    let Some(live) = live else {
        let is_set = Ref::of(desired).is("StatefulSet");
        let templates = desired.pointer_mut(TEMPLATES).and_then(Value::as_array_mut).filter(|_| is_set);
        return templates.into_iter().flatten().for_each(|template| fields::add_labels(template, labels));
    };
    for (pointer, present) in disks(desired, live).into_iter().filter(|(pointer, _)| !pointer.is_empty()) {
        let labels = BTreeMap::deserialize(&present["metadata"]["labels"]).unwrap_or_default();
        desired.pointer_mut(&pointer).into_iter().for_each(|template| fields::add_labels(template, &labels));
    }
}

/// The claims that the controller deletes if a StatefulSet changes like this, if they exist.
pub(crate) fn scaled_away(before: &Value, after: &Value) -> Option<(ClaimSet, BTreeSet<String>)> {
    let deletes = after["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
    claims_only_in(before, after).filter(|_| deletes)
}

/// Refuses to shrink a disk or, where that is not what anyone asks for (`tolerate`), keeps its size.
pub(crate) fn keep_sizes(desired: &mut Value, live: &Value, tolerate: bool) -> Result<()> {
    let (at, disks) = (Ref::of(desired), disks(desired, live));
    let sizes = disks.iter().filter_map(|(disk, _)| desired.pointer(&format!("{disk}{SIZE}")).cloned());
    let asked = sizes.collect::<Value>().to_string();
    for (disk, present) in disks {
        let pointer = format!("{disk}{SIZE}");
        if !matches!((size(desired, &pointer), size(present, SIZE)), (Some(new), Some(old)) if new < old) {
            continue;
        }
        let (old, new) = (text(present, SIZE), text(desired, &pointer));
        if !tolerate && fields::annotation(live, ASKED) != Some(&asked) {
            return Err(Error::permanent(format!("{at}: a disk cannot shrink, as from {old} to {new}")));
        }
        desired.pointer_mut(&pointer).into_iter().for_each(|size| *size = old.into());
        map_at(desired, &["metadata", "annotations"]).insert(ASKED.into(), asked.as_str().into());
    }
    Ok(())
}

/// A StatefulSet whose templates ask for more room.
pub(crate) struct Growth {
    /// The StatefulSet with its old sizes, to check the rest of the change.
    pub otherwise: Value,
    /// Each claim that is too small, with the patch that enlarges it.
    pub patches: Vec<(Ref, Value)>,
}

impl ResourceClient<'_> {
    /// Every claim that the StatefulSet has made, also for replicas that it no longer has.
    pub async fn claims_of(&self, set: &ClaimSet) -> Result<Vec<Value>> {
        let mut claims = self.api.list(&Ref::claim(&set.namespace, ""), ("labelSelector", "")).await?;
        claims.retain(|claim| set.prefixes.iter().any(|prefix| is_numbered(claim, prefix)));
        Ok(claims)
    }

    /// The claims that go when the resource is deleted: not those that were put there for the StatefulSet to use.
    pub(crate) async fn own_claims(&self, set: &ClaimSet) -> Result<Vec<Value>> {
        let mut claims = self.claims_of(set).await?;
        claims.retain(|claim| self.owns(claim, true) && !self.is_siblings(claim));
        Ok(claims)
    }

    /// Whether any claim is left of these StatefulSets.
    pub async fn has_claims(&self, sets: Vec<&ClaimSet>) -> Result<bool> {
        for set in sets {
            if !self.own_claims(set).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A new StatefulSet would use claims that are already there, and deleting it would take them along. Tells whether
    /// it finds some of its own.
    pub async fn check_leftover_claims(&self, object: &Value, ours: &[&ClaimSet]) -> Result<bool> {
        let Some(set) = ClaimSet::of(object, false) else { return Ok(false) };
        let is_ours = |claim: &Value| {
            let sets = ours.iter().filter(|known| known.namespace == set.namespace);
            sets.flat_map(|known| &known.prefixes).any(|prefix| is_numbered(claim, prefix))
        };
        let claims = self.claims_of(&set).await?;
        match claims.iter().find(|claim| !self.owns(claim, is_ours(claim)) && !self.request.permits.adopt) {
            Some(claim) => Err(self.foreign(&Ref::of(claim), claim)),
            None => Ok(claims.iter().any(|claim| !self.is_siblings(claim))),
        }
    }

    /// The claims that the controller deletes if a StatefulSet changes like this.
    pub(crate) async fn claims_scaled_away(&self, before: &Value, after: &Value) -> Result<Vec<Value>> {
        let Some((set, names)) = scaled_away(before, after) else { return Ok(Vec::new()) };
        let mut claims = self.claims_of(&set).await?;
        claims.retain(|claim| names.contains(text(claim, "/metadata/name")));
        Ok(claims)
    }

    /// The claims that the controller makes if a StatefulSet changes like this.
    pub(crate) async fn claims_to_come(&self, before: &Value, after: &Value) -> Result<Vec<Ref>> {
        let Some((set, mut names)) = claims_only_in(after, before) else { return Ok(Vec::new()) };
        for claim in self.claims_of(&set).await? {
            names.remove(text(&claim, "/metadata/name"));
        }
        Ok(names.iter().map(|name| Ref::claim(&set.namespace, name)).collect())
    }

    /// Finds what has to grow, and checks that it can.
    pub(crate) async fn growth(&self, desired: &Value, live: &Value) -> Result<Option<Growth>> {
        let Some(set) = ClaimSet::of(desired, false) else { return Ok(None) };
        let at = Ref::of(desired);
        let mut growth = None;
        for (disk, present) in disks(desired, live) {
            let pointer = format!("{disk}{SIZE}");
            let wanted = size(desired, &pointer);
            if wanted <= size(present, SIZE) {
                continue;
            }
            let growth = growth.get_or_insert_with(|| Growth { otherwise: desired.clone(), patches: Vec::new() });
            growth.otherwise.pointer_mut(&pointer).into_iter().for_each(|size| *size = text(present, SIZE).into());
            let patch = json!({"spec": {"resources": {"requests": {"storage": desired.pointer(&pointer)}}}});
            let prefix = prefix(present, &at);
            for claim in self.claims_of(&set).await? {
                if is_numbered(&claim, &prefix) && size(&claim, SIZE) < wanted {
                    let class = text(&claim, "/spec/storageClassName");
                    let refused = |error: Error| {
                        error.within(format!("the disks of {at} cannot grow in storage class {class:?}"))
                    };
                    self.api.merge(&Ref::of(&claim), &patch, true).await.map_err(refused)?;
                    growth.patches.push((Ref::of(&claim), patch.clone()));
                }
            }
        }
        Ok(growth)
    }
}
