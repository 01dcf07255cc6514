//! The record of an instance.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_catalog::{Catalog, Plan};
use sutler_compositions::{provider::Health, walk::Uses};
use sutler_store::{Kind, Summary};

use super::{
    audit::Formerly,
    backup::BackupSource,
    binding::Binding,
    codec::{Migration, Stored, Versioned},
    common::{Common, Managed},
    consent::Consent,
    deletion::Deletion,
    entry::Entry,
    holder::Holder,
    ids::{InstanceRef, Named, Owner, Remark, Subject},
    migration::instance_to_2,
    operation::Stage,
    phase::{Phase, PhaseName},
    rotation::Rotation,
    succession::{Identity, Predecessor, Successor},
    term::Term,
    usage::Period,
};

/// The platform of claims. An owner's organization is a namespace's name, and its space that namespace's UID.
pub const CLAIM_PLATFORM: &str = "kubernetes";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub id: String,
    /// As at creation.
    pub name: String,
    pub cluster: Option<String>,
    pub parent: Option<InstanceRef>,
    /// What it is. An update's target stays in its operation until it is committed.
    pub spec: Spec,
    pub control: Control,
    /// How often it has been handed over, by any broker. Of two copies, the one with more is the newer.
    pub hand_overs: u32,
    /// Its delete has left a binding's login on a failed server, so it must never come back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unrevoked_logins: bool,
    /// Oldest first.
    pub consents: Vec<Consent>,
    pub bindings: Dependants,
    pub children: Dependants,
    /// The Kubernetes claim that has it.
    pub claim: Option<Claimant>,
    /// It holds the resources of an instance that was deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
    /// Until the record that its resources come from is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<Predecessor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
    /// What it was brought back to be, until an update has committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<Spec>,
    /// If an earlier record had its resources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_ordered_at: Option<Timestamp>,
    /// Until the backup that it is a copy of, or is recovered from, is in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loading: Option<BackupSource>,
    /// By the generated name of each password.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rotations: BTreeMap<String, Rotation>,
    /// A one-way update has begun, and has not got to the end of its `after`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_upgrading: bool,
    /// When its owner or plan last changed, or it came into use. Absent in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account_since: Option<Timestamp>,
    /// Until its bindings and children have followed it to its new owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_owner: Option<Owner>,
    /// Counts the times that one of its descendants has begun to use an instance, or to be used.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uses_below: u32,
    /// What its platform's context last said of its owner. A rollback takes the context back, but not the owner.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub owner_in_context: Value,
    /// It has followed its parent to a new owner, and its resources have yet to.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_update: bool,
    /// Those that its resources have lately held, oldest first. Logs and servers may still show them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_secrets: Vec<String>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub formerly: Vec<Formerly>,
    pub common: Common,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// The operator's switch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Control {
    Active,
    Paused,
    HandedOver,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    pub service_id: String,
    pub service: String,
    pub plan_id: String,
    pub plan: String,
    /// For when the plan has left the catalog.
    pub updates_to: Vec<String>,
    pub revision: String,
    pub version: Option<String>,
    /// As given: defaults come from the revision.
    pub params: Map<String, Value>,
    pub context: Value,
    pub dashboard_url: Option<String>,
    /// Sutler's own parameters, as given. No expression reads them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub reserved: Map<String, Value>,
    /// `instance.deleted` in expressions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// The resources are set up for the id and name of an earlier record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<Identity>,
    /// They are set up for the name and owner that it had before a rename or a transfer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_holder: Option<Holder>,
    /// The ids of the instances that it uses, by their parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uses: BTreeMap<String, String>,
}

/// By the key of each one's record.
pub(crate) type Dependants = BTreeMap<String, Dependant>;

/// A binding or child, as its instance knows it. Its record is always created first, so one without is stale.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependant {
    pub id: String,
    /// `Common::uid`, which for a binding is its slug.
    pub slug: String,
    /// Given by children, since those of a shared parent are not its owner's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
    /// As in `Binding`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claimant {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The UID of `kube-system`, so that the claim's absence from another cluster means nothing.
    pub cluster: String,
    /// The `type` of its Secret.
    pub binding_type: String,
}

impl Spec {
    /// Its own and the reserved ones.
    pub fn given_params(&self) -> Map<String, Value> {
        self.params.clone().into_iter().chain(self.reserved.clone()).collect()
    }

    /// Its plan as the catalog has it now.
    pub fn plan_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Plan> {
        catalog.service(&self.service_id)?.plan(&self.plan_id)
    }

    /// The names of its service and plan in the catalog as it is now. Either may have been renamed since it was pinned.
    pub fn names_in<'a>(&'a self, catalog: &'a Catalog) -> (&'a String, &'a String) {
        let service = catalog.service(&self.service_id);
        let plan = service.and_then(|service| service.plan(&self.plan_id));
        (service.map_or(&self.service, |it| &it.name), plan.map_or(&self.plan, |it| &it.name))
    }

    /// By an id or a name. The name that it was pinned under counts only while the catalog gives it to no service.
    pub fn is_of_service(&self, name: &str, catalog: &Catalog) -> bool {
        catalog.service(name).map_or(self.service == name || self.service_id == name, |it| it.id == self.service_id)
    }

    /// The same among the plans of its service.
    pub fn is_of_plan(&self, name: &str, catalog: &Catalog) -> bool {
        let plan = catalog.service(&self.service_id).and_then(|service| service.plan(name));
        plan.map_or(self.plan == name || self.plan_id == name, |it| it.id == self.plan_id)
    }

    /// The plans that it can change to.
    pub fn next_plans<'a>(&self, catalog: &'a Catalog) -> Vec<&'a Plan> {
        let Some(service) = catalog.service(&self.service_id) else { return Vec::new() };
        let ids = service.plan(&self.plan_id).map_or(&self.updates_to, |own| &own.updates_to);
        ids.iter().filter(|id| **id != self.plan_id).filter_map(|id| service.plan(id)).collect()
    }
}

impl Instance {
    /// With no parent or cluster.
    pub fn new(Identity { id, name }: Identity, spec: Spec, common: Common) -> Self {
        Self {
            id,
            name,
            cluster: None,
            parent: None,
            spec,
            control: Control::Active,
            hand_overs: 0,
            has_unrevoked_logins: false,
            consents: Vec::new(),
            bindings: Dependants::new(),
            children: Dependants::new(),
            claim: None,
            deletion: None,
            predecessor: None,
            successor: None,
            restoring: None,
            first_ordered_at: None,
            loading: None,
            rotations: BTreeMap::new(),
            is_upgrading: false,
            account_since: None,
            former_owner: None,
            uses_below: 0,
            needs_update: false,
            former_secrets: Vec::new(),
            formerly: Vec::new(),
            owner_in_context: Value::Null,
            common,
        }
    }

    pub fn reference(&self) -> InstanceRef {
        InstanceRef::new(&self.common.owner.platform, &self.id)
    }

    pub fn key(&self) -> String {
        self.reference().key()
    }

    pub fn as_dependant(&self) -> Dependant {
        let (owner, is_deleted) = (Some(self.common.owner.clone()), self.deletion.is_some());
        Dependant { id: self.id.clone(), slug: self.common.uid(), owner, is_deleted, user: None }
    }

    /// The platform's latest name for it.
    pub fn display_name(&self) -> &str {
        self.requested_spec().context["instance_name"].as_str().unwrap_or(&self.name)
    }

    /// What a dependant of this owner may call it. The name of a shared parent is its own owner's business.
    pub fn name_for(&self, owner: &Owner) -> &str {
        if self.common.owner == *owner { self.display_name() } else { &self.id }
    }

    /// The platform's latest names for its organization and space, where it has given any.
    pub fn owner_names(&self) -> [Option<&str>; 2] {
        let context = &self.requested_spec().context;
        [context["organization_name"].as_str(), context["space_name"].as_str().or(context["namespace"].as_str())]
    }

    /// Its owner, with those names in the place of ids. `None` if there are none.
    pub fn named_owner(&self) -> Option<Owner> {
        let ([organization, space], owner) = (self.owner_names(), &self.common.owner);
        organization.or(space)?;
        let (organization, space) = (organization.unwrap_or(&owner.organization), space.unwrap_or(&owner.space));
        // A claim's namespace is its organization.
        let space = if owner.platform == CLAIM_PLATFORM { "" } else { space };
        Some(Owner { platform: owner.platform.clone(), organization: organization.into(), space: space.into() })
    }

    /// As its owner knows it.
    pub fn requested_spec(&self) -> &Spec {
        self.restoring.as_ref().unwrap_or(&self.spec)
    }

    /// It has been ready under this id.
    pub fn is_established(&self) -> bool {
        self.common.is_provisioned() && self.restoring.is_none()
    }

    pub fn named(&self) -> Named {
        let platform = self.common.owner.platform.clone();
        Named { name: self.display_name().to_owned(), platform, id: self.id.clone() }
    }

    pub fn remark(&self, reason: impl ToString) -> Remark {
        Remark { instance: self.named(), reason: reason.to_string() }
    }

    /// The spec that the reconciler works towards now.
    pub fn desired_spec(&self) -> &Spec {
        let operation = &self.common.operation;
        let is_on_its_way = matches!(operation.running_stage(), Some(Stage::Checking | Stage::Applying));
        operation.target().filter(|_| is_on_its_way).unwrap_or(&self.spec)
    }

    /// Quotas count it under both plans while it changes from one to the other.
    pub fn counted_specs(&self) -> [&Spec; 3] {
        [&self.spec, self.desired_spec(), self.requested_spec()]
    }

    /// The plan whose served revision any update moves it to. What has never been ready has no reason to stay on a
    /// revision that may be why.
    pub fn plan_to_retry<'a>(&self, catalog: &'a Catalog) -> Option<&'a Plan> {
        self.requested_spec().plan_in(catalog).filter(|_| !self.is_established() && !self.awaits_resources())
    }

    /// Its own, and the one that an update is taking it to.
    pub fn revisions(&self) -> impl Iterator<Item = &String> {
        [&self.spec, self.requested_spec()].into_iter().chain(self.common.operation.target()).map(|spec| &spec.revision)
    }

    pub fn lists(&self, binding: &Binding) -> bool {
        self.common.status.listed.contains(&binding.common.slug)
    }

    pub fn is_unclaimed(&self) -> bool {
        self.common.owner.platform == CLAIM_PLATFORM && self.claim.is_none() && self.deletion.is_none()
    }

    /// `instance` in expressions. It has `deleted` only where that is read by name, so that a catalog which writes all
    /// of `instance` into a resource sees no change.
    pub fn scope(&self, spec: &Spec, uses: &Uses) -> Value {
        let (id, Holder { name, owner }) = (self.identity(spec).id, self.holder_in(spec));
        let mut scope = json!({
            "id": id,
            "name": name,
            "slug": self.common.slug,
            "service": spec.service,
            "plan": spec.plan,
            "owner": owner,
            "context": spec.context,
        });
        if uses.deleted {
            scope["deleted"] = spec.deleted.into();
        }
        for name in &uses.instances {
            let (platform, is_active) = (&self.common.owner.platform, !spec.deleted && self.deletion.is_none());
            let used = spec
                .uses
                .get(name)
                .map(|id| json!({"id": id, "platform": platform, "user": self.id, "active": is_active}));
            scope["uses"][name] = json!(used);
        }
        scope
    }

    pub fn standing(&self) -> PhaseName {
        self.phase().standing()
    }

    /// An update has one of the resources that were there before it down, or not yet up again.
    pub fn is_disrupted(&self) -> bool {
        let is_down =
            |entry: &Entry| entry.committed.is_some() && !entry.pending_deletion && entry.health != Health::Ready;
        self.common.phase() == Phase::Updating && self.common.status.resources.values().any(is_down)
    }

    /// Each that a filter finds it by.
    pub fn standings(&self) -> BTreeSet<PhaseName> {
        let deleted = self.deletion.as_ref().map(|_| PhaseName::Deleted);
        [self.standing(), self.worst_standing()].into_iter().chain(deleted).collect()
    }

    /// The catalog has another revision of its plan, or has the plan no more.
    pub fn is_outdated(&self, catalog: &Catalog) -> bool {
        self.spec.plan_in(catalog).is_none_or(|plan| plan.digest != self.spec.revision)
    }

    /// For counts and alerts. Pausing an instance does not end its trouble.
    pub fn worst_standing(&self) -> PhaseName {
        let own = self.active_phase().standing();
        if own.is_trouble() && self.control != Control::HandedOver { own } else { self.standing() }
    }
}

impl Versioned for Instance {
    const MIGRATIONS: &[Migration] = &[instance_to_2];
}

impl Stored for Instance {
    const KIND: Kind = Kind::Composite;

    fn summary(&self) -> Summary {
        [
            ("id", self.id.as_str()),
            ("name", self.display_name()),
            ("platform", &self.common.owner.platform),
            ("service", &self.spec.service),
            ("plan", &self.spec.plan),
            ("state", self.standing().into()),
        ]
        .map(|(column, text)| (column, text.to_owned()))
        .into()
    }

    fn terms(&self) -> Vec<Term> {
        self.index_terms()
    }
}

impl Managed for Instance {
    fn key(&self) -> String {
        self.key()
    }

    fn subject(&self) -> Subject {
        Subject::Instance(self.reference())
    }

    fn common(&self) -> &Common {
        &self.common
    }

    fn common_mut(&mut self) -> &mut Common {
        &mut self.common
    }

    fn phase(&self) -> Phase {
        self.phase()
    }

    fn last_period(&self, now: Timestamp) -> Option<Period> {
        self.period(now)
    }
}
