//! One requested change, and the token by which it is polled.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{caller::Caller, instance::Spec};
use crate::support::later;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operation {
    pub task: Task,
    pub generation: u64,
    pub outcome: Outcome,
    pub stage: Stage,
    /// What it waits for, or why it failed.
    pub description: String,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub requested_by: String,
    pub request_id: Option<String>,
    /// Of a delete: the resources pass to a deleted instance, which keeps them for so long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Duration>,
    #[serde(default)]
    pub audited: Audited,
}

/// Which entries the audit trail has to have of an operation.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Audited {
    pub request: bool,
    pub end: bool,
}

/// What was asked for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Task {
    Create,
    Update(Box<Update>),
    Delete(Removal),
    Bind,
    Unbind(Removal),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Update {
    /// What it is to make of the instance. Dropped when it ends.
    pub target: Option<Spec>,
    /// What the operator lets it destroy, by the names that a preview shows.
    pub allow: Vec<String>,
    /// The operator or a rollout has asked for it, so no tenant may abort it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_operator: bool,
    /// It brings a deleted instance back, which callers see as an order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_order: bool,
    /// It retries a restore, and may use the operator's consent to a repair.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repairs: bool,
    /// From its plan: the resources in which it destroys something that no rollback brings back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub irreversible: Vec<String>,
    /// From its plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_upgrade: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_one_way: bool,
    /// From its plan: the keys of credentials that were out of date before it began, and so are not its doing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale_credentials: Vec<String>,
}

/// How a delete or an unbind goes about it. Each asks for more than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Removal {
    #[default]
    Normal,
    /// The operator deletes it whoever owns it and whatever it is doing, and gives up on bindings whose revocation
    /// has failed. An unbind tries once more, and then leaves what it could not delete.
    Force,
    /// The operator drops the records, and leaves all that was made for them where it is.
    Abandon,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Outcome {
    Running,
    Succeeded,
    Failed,
    /// A safeguard said no. Nothing broke.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    /// An update is planned, to refuse it before any effect.
    Checking,
    Applying,
    /// The change is committed and can no longer fail. What it left over is being deleted.
    Pruning,
    /// The update has failed, and the old spec is being put back.
    RollingBack(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub cause: String,
    /// A safeguard said no.
    pub refused: bool,
}

impl Failure {
    pub fn new(cause: String) -> Self {
        Self { cause, refused: false }
    }

    pub fn and(self, more: &str) -> Self {
        Self { cause: format!("{}; {more}", self.cause), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum OperationKind {
    Create,
    Update,
    Delete,
    Bind,
    Unbind,
}

impl OperationKind {
    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Unbind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OperationState {
    #[strum(to_string = "in progress")]
    #[serde(rename = "in progress")]
    InProgress,
    Succeeded,
    Failed,
}

impl Operation {
    pub fn new(task: Task, caller: &Caller, timeout: Duration, now: Timestamp) -> Self {
        Self {
            stage: if matches!(task, Task::Update(_)) { Stage::Checking } else { Stage::Applying },
            task,
            generation: 1,
            outcome: Outcome::Running,
            description: String::new(),
            started_at: now,
            deadline: later(now, timeout),
            finished_at: None,
            requested_by: caller.title(),
            request_id: caller.request_id.clone(),
            keep_for: None,
            audited: Audited { request: false, end: true },
        }
    }

    /// Whoever stores it also tells the audit trail that it was accepted.
    pub fn requested(self) -> Self {
        Self { audited: Audited { request: true, ..self.audited }, ..self }
    }

    /// A removal that has ended well is not stored, since its record goes.
    pub fn as_succeeded(&self, now: Timestamp) -> Self {
        Self { outcome: Outcome::Succeeded, description: String::new(), finished_at: Some(now), ..self.clone() }
    }

    pub fn kind(&self) -> OperationKind {
        match &self.task {
            Task::Create => OperationKind::Create,
            Task::Update(update) if update.is_order => OperationKind::Create,
            Task::Update(_) => OperationKind::Update,
            Task::Delete(_) => OperationKind::Delete,
            Task::Bind => OperationKind::Bind,
            Task::Unbind(_) => OperationKind::Unbind,
        }
    }

    pub fn state(&self) -> OperationState {
        match self.outcome {
            Outcome::Running => OperationState::InProgress,
            Outcome::Succeeded => OperationState::Succeeded,
            Outcome::Failed | Outcome::Refused => OperationState::Failed,
        }
    }

    pub fn update(&self) -> Option<&Update> {
        if let Task::Update(update) = &self.task { Some(update) } else { None }
    }

    pub fn removal(&self) -> Option<Removal> {
        if let Task::Delete(removal) | Task::Unbind(removal) = self.task { Some(removal) } else { None }
    }

    pub fn target(&self) -> Option<&Spec> {
        self.update()?.target.as_ref()
    }

    pub(super) fn drop_target(&mut self) {
        if let Task::Update(update) = &mut self.task {
            update.target = None;
        }
    }

    pub fn is_running(&self) -> bool {
        self.outcome == Outcome::Running
    }

    /// Absent once it has ended.
    pub fn running_stage(&self) -> Option<&Stage> {
        self.is_running().then_some(&self.stage)
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.is_running() && now >= self.deadline
    }

    /// For the audit trail. It has no rights.
    pub fn requester(&self) -> Caller {
        Caller { request_id: self.request_id.clone(), ..Caller::named(&self.requested_by) }
    }

    pub fn announcement(&self) -> String {
        format!("{} requested by {}", self.kind(), self.requested_by)
    }
}

/// Names one operation of one record, so that a poll can tell whether a cache has caught up with it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Token {
    pub kind: OperationKind,
    pub slug: String,
    pub generation: u64,
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        let (verb, rest) = text.split_once('.')?;
        let (slug, generation) = rest.split_once('.')?;
        Some(Self { kind: verb.parse().ok()?, slug: slug.to_owned(), generation: generation.parse().ok()? })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.kind, self.slug, self.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_round_trip_and_other_text_is_no_token() {
        for kind in [OperationKind::Create, OperationKind::Unbind] {
            let token = Token { kind, slug: "siabc".into(), generation: 7 };
            assert_eq!(Token::parse(&token.to_string()), Some(token));
        }
        for text in ["", "create", "create.x", "make.x.1", "create.x.-1", "create.x.1.2"] {
            assert_eq!(Token::parse(text), None, "{text}");
        }
    }
}
