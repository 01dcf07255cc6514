//! The entries of the audit trail.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_store::Kind;

use super::{
    caller::Caller,
    codec::{Stored, Versioned},
    common::{Common, Managed, Origin, PAST_OPERATIONS, keep_last},
    ids::{Owner, Subject, key_of},
    instance::Instance,
    operation::{Operation, Outcome, Removal, Task},
};
use crate::support::Result;

const LONGEST_TEXT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub at: Timestamp,
    pub who: String,
    pub on_behalf_of: Option<String>,
    pub request_id: Option<String>,
    /// Such as `create`, `unbind` or `read credentials`.
    #[schemars(with = "String")]
    pub action: AuditAction,
    pub platform: Option<String>,
    pub instance: Option<String>,
    pub binding: Option<String>,
    /// The name of the instance whose `uses` that binding serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<String>,
    /// The instance as it was then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<About>,
    /// `accepted`, `succeeded`, `refused: …` or `failed: …`.
    #[schemars(with = "String")]
    pub outcome: AuditOutcome,
    /// The same in the entries of one operation's request and of its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// It was written later, from what the record tells of the operation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfilled: bool,
}

/// An operation, as the audit trail knows it.
#[derive(Clone, Debug)]
pub(crate) struct Begun {
    id: String,
    at: Timestamp,
}

impl Begun {
    /// The latest.
    pub fn of(common: &Common) -> Self {
        Self::of_operation(common, &common.operation)
    }

    fn of_operation(common: &Common, Operation { generation, started_at, .. }: &Operation) -> Self {
        Self { id: key_of(&json!([common.uid(), generation, started_at]))[..16].to_owned(), at: *started_at }
    }
}

/// Tells an operation's entry from all but its own copies.
pub(crate) type Mark = (String, &'static str);

/// The audit trail's words for an action that may destroy what is named.
pub(crate) fn allowing(action: &str, allow: &[String]) -> String {
    if allow.is_empty() { action.to_owned() } else { format!("{action}, allowing {}", allow.join(", ")) }
}

/// What people know an instance by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct About {
    pub name: String,
    /// The team, or a platform's organization.
    pub team: String,
    pub space: String,
    pub service: String,
    pub plan: String,
}

/// What an instance was known by before a rename or a transfer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Formerly {
    pub until: Timestamp,
    pub about: About,
}

impl Instance {
    /// An entry that is backfilled has to name the owner of its own time.
    pub(crate) fn note_former_holder(&mut self, before: &Instance, now: Timestamp) {
        if (before.display_name(), &before.common.owner) != (self.display_name(), &self.common.owner) {
            self.formerly.push(Formerly { until: now, about: About::of(before) });
            keep_last(&mut self.formerly, PAST_OPERATIONS);
        }
    }
}

impl About {
    pub(crate) fn new(name: &str, owner: &Owner, service: &str, plan: &str) -> Self {
        let [name, team, space, service, plan] = [name, &owner.organization, &owner.space, service, plan].map(short);
        Self { name, team, space, service, plan }
    }

    pub(crate) fn of(instance: &Instance) -> Self {
        let spec = instance.requested_spec();
        Self::new(instance.display_name(), &instance.common.owner, &spec.service, &spec.plan)
    }
}

/// Stored and shown as text. What a rule reads has a variant of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum AuditAction {
    Delete(Removal),
    /// A delete that keeps nothing.
    Purge(Removal),
    Other(String),
}

/// Stored and shown as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum AuditOutcome {
    Accepted,
    Succeeded,
    Refused(String),
    Failed(String),
}

/// Entries that one replica wrote within a minute, oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AuditBatch(pub Vec<AuditEntry>);

impl AuditBatch {
    /// Adds what another copy of the same batch has more. A copy may be older, or hold one owner's entries only.
    pub fn merge(&mut self, copy: Self) {
        let mut unmatched = self.0.clone();
        for entry in copy.0 {
            match unmatched.iter().position(|known| *known == entry) {
                Some(place) => drop(unmatched.swap_remove(place)),
                None => self.0.push(entry),
            }
        }
        self.0.sort_by_key(|entry| entry.at);
    }
}

impl Versioned for AuditBatch {}

impl Stored for AuditBatch {
    const KIND: Kind = Kind::Audit;
}

fn short(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

impl AuditEntry {
    pub(crate) fn new(
        at: Timestamp,
        caller: &Caller,
        action: AuditAction,
        subject: Option<&Subject>,
        outcome: AuditOutcome,
    ) -> Self {
        Self {
            at,
            who: short(&caller.name),
            on_behalf_of: caller.on_behalf_of.as_deref().map(short),
            request_id: caller.request_id.as_deref().map(short),
            action,
            platform: subject.map(|subject| subject.instance().platform.clone()),
            instance: subject.map(|subject| short(&subject.instance().id)),
            binding: subject.and_then(Subject::binding_id).map(short),
            used_by: None,
            about: None,
            outcome,
            operation: None,
            backfilled: false,
        }
    }

    /// The end of an operation names its requester as `PLATFORM for USER`.
    pub(crate) fn people(&self) -> impl Iterator<Item = &str> {
        let (login, user) = self.who.split_once(" for ").unzip();
        [Some(self.who.as_str()), self.on_behalf_of.as_deref(), login, user].into_iter().flatten()
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        Some((self.operation.clone()?, self.outcome.parts().0))
    }

    pub(crate) fn request(caller: &Caller, action: AuditAction, subject: &Subject, begun: &Begun) -> Self {
        let entry = Self::new(begun.at, caller, action, Some(subject), AuditOutcome::Accepted);
        Self { operation: Some(begun.id.clone()), ..entry }
    }

    /// How an operation of the record has ended, if it has.
    pub(crate) fn ending(record: &impl Managed, operation: &Operation) -> Option<Self> {
        let outcome = match operation.outcome {
            Outcome::Running => return None,
            Outcome::Refused => AuditOutcome::Refused(short(&operation.description)),
            Outcome::Failed => AuditOutcome::failed(&operation.description),
            Outcome::Succeeded => AuditOutcome::Succeeded,
        };
        Some(Self { at: operation.finished_at?, outcome, ..Self::of_operation(record, operation) })
    }

    fn of_operation(record: &impl Managed, operation: &Operation) -> Self {
        let action = match operation.task {
            Task::Delete(removal) => AuditAction::Delete(removal),
            _ => operation.kind().to_string().into(),
        };
        Self::request(
            &operation.requester(),
            action,
            &record.subject(),
            &Begun::of_operation(record.common(), operation),
        )
    }

    /// Those from `since` on that the record's operations call for.
    pub(crate) fn due(record: &impl Managed, since: Timestamp) -> Vec<Self> {
        let (common, mut due) = (record.common(), Vec::new());
        for operation in common.past.iter().chain([&common.operation]).filter(|_| common.is_admitted()) {
            // An adoption has one entry for all its records.
            let is_adoption = common.origin == Origin::Adopted && matches!(operation.task, Task::Create | Task::Bind);
            if operation.audited.request && operation.started_at >= since && !is_adoption {
                let entry = Self::of_operation(record, operation);
                let allow = operation.update().map_or(&[][..], |update| &update.allow);
                due.push(Self { action: allowing(entry.action.text(), allow).into(), ..entry });
            }
            if operation.audited.end && operation.finished_at >= Some(since) {
                due.extend(Self::ending(record, operation));
            }
        }
        due.into_iter().map(|entry| Self { backfilled: true, ..entry }).collect()
    }
}

impl AuditOutcome {
    pub(crate) fn of<T>(answer: &Result<T>) -> Self {
        match answer {
            Ok(_) => Self::Accepted,
            Err(error) if error.is_fault() => Self::failed(&error.to_string()),
            Err(error) => Self::Refused(short(&error.to_string())),
        }
    }

    pub(crate) fn failed(cause: &str) -> Self {
        Self::Failed(short(cause))
    }

    /// Its name, and its cause if it has one.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Accepted => ("accepted", ""),
            Self::Succeeded => ("succeeded", ""),
            Self::Refused(cause) => ("refused", cause),
            Self::Failed(cause) => ("failed", cause),
        }
    }
}

impl fmt::Display for AuditOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.parts() {
            (name, "") => formatter.write_str(name),
            (name, cause) => write!(formatter, "{name}: {cause}"),
        }
    }
}

impl From<String> for AuditOutcome {
    fn from(text: String) -> Self {
        match text.split_once(": ").unwrap_or((&text, "")) {
            ("accepted", _) => Self::Accepted,
            ("succeeded", _) => Self::Succeeded,
            ("refused", cause) => Self::Refused(cause.into()),
            ("failed", cause) => Self::Failed(cause.into()),
            _ => Self::Failed(text),
        }
    }
}

impl From<AuditOutcome> for String {
    fn from(outcome: AuditOutcome) -> Self {
        outcome.to_string()
    }
}

impl AuditAction {
    pub(crate) fn starts_with(&self, words: &str) -> bool {
        self.text().strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ',']))
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Delete(Removal::Normal) => "delete",
            Self::Delete(Removal::Force) => "delete --force",
            Self::Delete(Removal::Abandon) | Self::Purge(Removal::Abandon) => "delete --abandon",
            Self::Purge(Removal::Normal) => "delete --purge",
            Self::Purge(Removal::Force) => "delete --force --purge",
            Self::Other(text) => text,
        }
    }
}

impl fmt::Display for AuditAction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.text())
    }
}

impl From<&str> for AuditAction {
    fn from(text: &str) -> Self {
        let deletes = [Removal::Normal, Removal::Force, Removal::Abandon].map(|it| [Self::Delete(it), Self::Purge(it)]);
        deletes.into_iter().flatten().find(|delete| delete.text() == text).unwrap_or_else(|| Self::Other(short(text)))
    }
}

impl From<String> for AuditAction {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<AuditAction> for String {
    fn from(action: AuditAction) -> Self {
        action.to_string()
    }
}
