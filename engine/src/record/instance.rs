//! The record of an instance.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{InstanceRef, OperationKind, Stage, Standing, Work};
use crate::{Claimant, Error, Result, table::Row};

/// The tenant. Two owners that differ in any field are strangers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub platform: String,
    pub organization: String,
    pub space: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub id: String,
    /// As at creation.
    pub name: String,
    pub cluster: Option<String>,
    pub parent: Option<InstanceRef>,
    /// What it is. An update's wish stays in its operation until it has taken hold.
    pub spec: Spec,
    pub paused: bool,
    /// It was handed over to another store, which manages it now.
    pub retired: bool,
    /// How often it has been handed over, by any broker. Of two copies, the one with more is the newer.
    pub hand_overs: u32,
    /// Until then, the operator accepts that lost data is made anew.
    pub repair_until: Option<Timestamp>,
    /// Holds, by the key of the record that placed them.
    pub bindings: BTreeMap<String, Hold>,
    pub children: BTreeMap<String, Hold>,
    /// The Kubernetes claim that has it.
    pub claim: Option<Claimant>,
    pub work: Work,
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
}

/// A claim on a record by another, which is always created first. So a hold whose record is missing is stale.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub id: String,
    pub slug: String,
    /// Given by children, since those of a shared parent are not its owner's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

impl Instance {
    pub fn reference(&self) -> InstanceRef {
        InstanceRef::new(&self.work.owner.platform, &self.id)
    }

    pub fn hold(&self) -> Hold {
        Hold { id: self.id.clone(), slug: self.work.slug.clone(), owner: Some(self.work.owner.clone()) }
    }

    /// The platform's latest name for it.
    pub fn display_name(&self) -> &str {
        self.spec.context["instance_name"].as_str().unwrap_or(&self.name)
    }

    /// The spec that the reconciler works towards now.
    pub fn wish(&self) -> &Spec {
        let operation = &self.work.operation;
        match (&operation.target, &operation.stage) {
            (Some(target), Stage::Checking | Stage::Applying) if operation.is_running() => target,
            _ => &self.spec,
        }
    }

    /// `instance` in expressions.
    pub fn scope(&self, spec: &Spec) -> Value {
        json!({
            "id": self.id,
            "name": self.name,
            "slug": self.work.slug,
            "service": spec.service,
            "plan": spec.plan,
            "owner": self.work.owner,
            "context": spec.context,
        })
    }

    pub fn standing(&self) -> Standing {
        let operation = &self.work.operation;
        match operation.kind {
            _ if self.paused => Standing::Paused,
            OperationKind::Delete => Standing::Deleting,
            OperationKind::Update if operation.is_running() => Standing::Updating,
            _ => self.work.status.condition.standing,
        }
    }

    pub fn must_be_active(&self) -> Result<()> {
        match (self.retired, self.paused) {
            (true, _) => Err(Error::Busy(format!("instance '{}' was handed over to another broker", self.id))),
            (_, true) => Err(Error::Busy(format!("instance '{}' is paused by the operator", self.id))),
            _ => Ok(()),
        }
    }

    pub fn busy(&self) -> Error {
        Error::Busy(format!("instance '{}' is busy with a request to {}", self.id, self.work.operation.kind.verb()))
    }
}

impl Row for Instance {
    const KIND: sutler_store::Kind = sutler_store::Kind::Composite;

    fn key(&self) -> String {
        self.reference().key()
    }

    fn work(&self) -> &Work {
        &self.work
    }

    fn work_mut(&mut self) -> &mut Work {
        &mut self.work
    }

    fn is_paused(&self) -> bool {
        self.paused
    }

    fn summary(&self) -> sutler_store::Summary {
        [
            ("id", self.id.as_str()),
            ("name", self.display_name()),
            ("platform", &self.work.owner.platform),
            ("service", &self.spec.service),
            ("plan", &self.spec.plan),
            ("state", self.standing().name()),
        ]
        .map(|(column, text)| (column, text.to_owned()))
        .into()
    }
}
