//! Resources pass from one record to another, with their slug: at a delete that keeps them, at an undelete, and from a spare.
//!
//! The successor is admitted empty, and noted in its predecessor. Then it gets the resources, the predecessor goes, and
//! only then does it act. So one record is in charge at any time, wherever a crash comes.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    common::{Common, Milestone, Origin},
    ids::InstanceRef,
    instance::{Instance, Spec},
    operation::Operation,
    status::{Condition, Status},
};
use crate::support::later;

/// The id and name that expressions read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: String,
    pub name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Predecessor {
    pub instance: InstanceRef,
    pub has_given: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Successor {
    pub instance: InstanceRef,
    pub uid: String,
}

impl Instance {
    /// A record for its resources to pass to. Expressions go on reading the old id and name until an update commits.
    pub fn draft_successor(&self, Identity { id, name }: Identity, operation: Operation, nonce: u64) -> Self {
        let now = operation.started_at;
        let mut common = Common { timeline: Vec::new(), outbox: Vec::new(), ..self.common.clone() };
        if common.is_removing() && self.deletion.is_none() {
            common.finish(Ok(()), now);
        } else if common.operation.is_running() {
            // It ends in the predecessor's record.
            common.operation.outcome = super::Outcome::Succeeded;
        }
        common.leave_entries_behind();
        common.begin(operation, now);
        Self {
            id,
            name,
            spec: Spec { former: Some(self.identity(&self.spec)), ..self.spec.clone() },
            consents: Vec::new(),
            bindings: Default::default(),
            children: Default::default(),
            claim: None,
            deletion: None,
            predecessor: Some(Predecessor { instance: self.reference(), has_given: false }),
            successor: None,
            restoring: None,
            formerly: Vec::new(),
            first_ordered_at: self.first_ordered_at.or(Some(self.common.created_at)),
            common: Common {
                nonce: Some(nonce),
                created_at: now,
                origin: Origin::Ordered,
                milestone: Milestone::Stored,
                status: Default::default(),
                ..common
            },
            ..self.clone()
        }
    }

    pub fn identity(&self, spec: &Spec) -> Identity {
        spec.former.clone().unwrap_or_else(|| Identity { id: self.id.clone(), name: self.name.clone() })
    }

    pub fn as_successor(&self) -> Successor {
        Successor { instance: self.reference(), uid: self.common.uid() }
    }

    pub fn awaits_resources(&self) -> bool {
        self.predecessor.as_ref().is_some_and(|predecessor| !predecessor.has_given)
    }

    /// Takes the resources. An operation that has waited for them gets `timeout` from now on.
    pub fn inherit(&mut self, from: &Instance, timeout: Duration, now: Timestamp) {
        self.predecessor = Some(Predecessor { instance: from.reference(), has_given: true });
        self.common.operation.deadline = later(now, timeout);
        if from.is_spare() {
            self.common.status = Status { condition: Condition::Unknown, ..from.common.status.clone() };
            // Nobody has put data in them, so they are as if this order had made them.
            for entry in self.common.status.resources.values_mut() {
                (entry.committed, entry.is_from_spare) = (None, true);
            }
            return;
        }
        self.spec.deleted = from.spec.deleted;
        (self.children, self.consents) = (from.children.clone(), from.consents.clone());
        // The operator accepted the losses of an instance that was in use.
        self.consents.iter_mut().for_each(|consent| consent.repair_until = None);
        let common = &mut self.common;
        (common.status, common.milestone) = (from.common.status.clone(), Milestone::Provisioned);
        for event in std::mem::replace(&mut common.timeline, from.common.timeline.clone()) {
            common.add_event(event);
        }
    }
}
