//! The part that instances and bindings have in common: operations, status and timeline.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    caller::Caller,
    codec::Stored,
    ids::{Owner, Subject},
    notification::Outgoing,
    operation::{Audited, Failure, Operation, Outcome, Removal, Stage, Task, Token},
    phase::Phase,
    status::{Condition, Status},
    usage::Period,
};
use crate::support::{Error, Result, later};

pub(super) const PAST_OPERATIONS: usize = 8;
const TIMELINE_EVENTS: usize = 40;

/// A record that has operations and resources: an instance or a binding.
pub(crate) trait Managed: Stored {
    fn key(&self) -> String;
    fn subject(&self) -> Subject;
    fn common(&self) -> &Common;
    fn common_mut(&mut self) -> &mut Common;
    fn phase(&self) -> Phase;

    /// The period of use that its going would end.
    fn last_period(&self, _now: Timestamp) -> Option<Period> {
        None
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Common {
    /// Random, so it also tells this record from an earlier one with the same id.
    pub slug: String,
    /// Tells apart the records that one slug has passed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<u64>,
    pub owner: Owner,
    pub created_at: Timestamp,
    pub origin: Origin,
    pub milestone: Milestone,
    pub operation: Operation,
    /// Newest last, for polls that come late.
    pub past: Vec<Operation>,
    pub status: Status,
    pub timeline: Vec<TimelineEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outbox: Vec<Outgoing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Origin {
    Ordered,
    /// Its resources were there before it.
    Adopted,
}

/// How far it has ever come.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Milestone {
    /// Its parent, instance or quota does not know of it yet. Nobody has been told of it, and nothing is made for it.
    Stored,
    Admitted,
    /// It has been ready once.
    Provisioned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TimelineEntry {
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "EventKind::is_note")]
    pub kind: EventKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum EventKind {
    #[default]
    Note,
    /// The message names the resource, and what had changed in it.
    DriftRepaired,
}

impl EventKind {
    pub fn is_note(&self) -> bool {
        *self == Self::Note
    }
}

impl TimelineEntry {
    pub fn text(&self) -> String {
        match self.kind {
            EventKind::Note => self.message.clone(),
            EventKind::DriftRepaired => format!("drift repaired in {}", self.message),
        }
    }
}

impl Common {
    /// `initial` is the slug's first letters, which tell instances from bindings.
    pub fn new(initial: &str, random: [u8; 10], owner: Owner, operation: Operation) -> Self {
        let mut common = Self {
            slug: format!("{initial}{}", data_encoding::BASE32_NOPAD.encode(&random).to_ascii_lowercase()),
            nonce: None,
            owner,
            created_at: operation.started_at,
            origin: Origin::Ordered,
            milestone: Milestone::Stored,
            operation,
            past: Vec::new(),
            status: Status::default(),
            timeline: Vec::new(),
            outbox: Vec::new(),
        };
        common.note(common.created_at, common.operation.announcement());
        common
    }

    /// No other record has it.
    pub fn uid(&self) -> String {
        self.nonce.map_or_else(|| self.slug.clone(), |nonce| format!("{}-{nonce:x}", self.slug))
    }

    pub fn is_admitted(&self) -> bool {
        self.milestone >= Milestone::Admitted
    }

    pub fn is_provisioned(&self) -> bool {
        self.milestone == Milestone::Provisioned
    }

    /// What it names was there before and is not Sutler's yet, so nothing of it may be deleted.
    pub fn is_being_adopted(&self) -> bool {
        self.origin == Origin::Adopted && !self.is_provisioned()
    }

    /// A removal goes on even after it has been reported as failed.
    pub fn is_removing(&self) -> bool {
        self.operation.removal().is_some()
    }

    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        self.is_admitted() && caller.sees(&self.owner)
    }

    pub fn token(&self) -> Token {
        Token { kind: self.operation.kind(), slug: self.slug.clone(), generation: self.operation.generation }
    }

    /// The root cause in one line. Empty when all is well.
    pub fn root_cause(&self) -> &str {
        let is_settled = !self.operation.is_running() && !self.is_removing() && self.is_provisioned();
        if is_settled { self.status.condition.message() } else { &self.operation.description }
    }

    pub fn attachments(&self) -> impl Iterator<Item = &String> {
        self.status.resources.values().filter_map(|entry| entry.attachment.as_ref())
    }

    /// Replaces the operation. One that is still under way fails.
    pub fn begin(&mut self, mut operation: Operation, now: Timestamp) {
        if self.operation.is_running() {
            self.finish(Err(Failure::new(format!("a request to {} came first", operation.kind()))), now);
        }
        operation.generation = self.operation.generation + 1;
        if let (Task::Delete(removal) | Task::Unbind(removal), true) = (&mut operation.task, self.is_being_adopted()) {
            *removal = Removal::Abandon;
        }
        self.note(now, operation.announcement());
        self.past.push(std::mem::replace(&mut self.operation, operation));
        keep_last(&mut self.past, PAST_OPERATIONS);
        // Format 1 kept the target of an update that its check had refused.
        self.past.iter_mut().for_each(Operation::drop_target);
    }

    /// For a copy, whose audit entries so far are the original's to tell of.
    pub fn leave_entries_behind(&mut self) {
        for operation in self.past.iter_mut().chain([&mut self.operation]) {
            operation.audited = Audited { request: false, end: operation.audited.end && operation.is_running() };
        }
    }

    /// For an operation that has nothing to do, and so has no end to tell of.
    pub fn finish_at_once(&mut self) {
        self.finish(Ok(()), self.operation.started_at);
        self.operation.audited.end = false;
    }

    pub fn finish(&mut self, result: Result<(), Failure>, now: Timestamp) {
        let kind = self.operation.kind();
        let (outcome, description, event) = match result {
            Ok(()) => (Outcome::Succeeded, String::new(), format!("{kind} succeeded")),
            Err(Failure { cause, refused }) => {
                let event = format!("{kind} failed: {cause}");
                (if refused { Outcome::Refused } else { Outcome::Failed }, cause, event)
            }
        };
        self.note(now, event);
        (self.operation.outcome, self.operation.description) = (outcome, description);
        self.operation.finished_at = Some(now);
        self.operation.drop_target();
    }

    /// What a failure does to the running operation, at each of its stages.
    pub fn fail(&mut self, failure: Failure, rollback_time: Duration, now: Timestamp) {
        match self.operation.stage.clone() {
            Stage::Checking => self.finish(Err(failure.and("nothing was changed")), now),
            Stage::Applying if self.operation.update().is_some_and(|update| update.is_one_way) => {
                let ending = "the change is one-way, so it was not rolled back, and Sutler goes on trying";
                self.finish(Err(failure.and(ending)), now);
            }
            Stage::Applying if self.operation.update().is_some() && self.is_provisioned() => {
                self.operation.description = format!("rolling back: {}", failure.cause);
                self.note(now, self.operation.description.clone());
                self.operation.stage = Stage::RollingBack(failure);
                self.operation.deadline = later(now, rollback_time);
            }
            Stage::Applying => self.finish(Err(failure), now),
            Stage::Pruning => self.finish(Ok(()), now),
            Stage::RollingBack(first) if first.cause == failure.cause => self.finish(Err(first), now),
            Stage::RollingBack(first) => {
                self.finish(Err(first.and(&format!("rolling back failed too: {}", failure.cause))), now);
            }
        }
    }

    /// Takes effect once no operation is under way. The timeline gets each change for better or worse.
    pub fn set_condition(&mut self, condition: Condition, now: Timestamp) {
        if self.operation.is_running() || !self.is_provisioned() {
            return;
        }
        let (before, after) = (self.status.condition.phase(), condition.phase());
        if before != after && self.status.condition != Condition::Unknown {
            let event = match &condition {
                Condition::Ready => "ready again".into(),
                trouble => format!("{}: {}", after.standing(), trouble.message()),
            };
            self.note(now, event);
        }
        self.status.condition = condition;
    }

    pub fn note(&mut self, at: Timestamp, message: String) {
        self.add_event(TimelineEntry { at, kind: EventKind::Note, message });
    }

    pub fn add_event(&mut self, event: TimelineEntry) {
        self.timeline.push(event);
        keep_last(&mut self.timeline, TIMELINE_EVENTS);
    }

    /// Refuses a record that has taken the place of the one that the caller has in mind.
    pub fn must_be(&self, uid: &str) -> Result<()> {
        if self.uid() == uid { Ok(()) } else { Err(Error::Busy("it was deleted and made anew meanwhile".into())) }
    }
}

pub(super) fn keep_last<T>(items: &mut Vec<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}
