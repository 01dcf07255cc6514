//! One requested change, and the token by which it is polled.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Spec;
use crate::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OperationKind {
    Create,
    Update,
    Delete,
    Bind,
    Unbind,
}

impl OperationKind {
    const ALL: [Self; 5] = [Self::Create, Self::Update, Self::Delete, Self::Bind, Self::Unbind];

    pub fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Bind => "bind",
            Self::Unbind => "unbind",
        }
    }

    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Unbind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OperationState {
    #[serde(rename = "in progress")]
    InProgress,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    /// An update is previewed, to refuse it before any effect.
    Checking,
    Applying,
    /// The change has taken hold and can no longer fail. What it left over is being deleted.
    Pruning,
    /// The update failed for this cause, and the old spec is being put back.
    RollingBack(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operation {
    pub kind: OperationKind,
    pub generation: u64,
    pub state: OperationState,
    pub stage: Stage,
    pub description: String,
    /// It failed because a safeguard said no, not because something broke.
    pub refused: bool,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub requested_by: String,
    pub request_id: Option<String>,
    /// What an update is to make of the instance.
    pub target: Option<Spec>,
    /// Addresses that the operator lets it remove or replace, and perhaps `credentials`.
    pub allow: Vec<String>,
    /// It takes over things that exist.
    pub adopt: bool,
    /// A delete gives up on bindings that cannot be revoked.
    pub force: bool,
    /// A removal leaves everything outside as it is.
    pub abandon: bool,
}

impl Operation {
    pub fn new(kind: OperationKind, caller: &Caller, timeout: Duration) -> Self {
        let mut operation = Self {
            kind,
            generation: 1,
            state: OperationState::InProgress,
            stage: if kind == OperationKind::Update { Stage::Checking } else { Stage::Applying },
            description: String::new(),
            refused: false,
            started_at: Timestamp::now(),
            deadline: Timestamp::MAX,
            finished_at: None,
            requested_by: match &caller.on_behalf_of {
                Some(user) => format!("{} for {user}", caller.name),
                None => caller.name.clone(),
            },
            request_id: caller.request_id.clone(),
            target: None,
            allow: Vec::new(),
            adopt: false,
            force: false,
            abandon: false,
        };
        operation.extend(timeout);
        operation
    }

    pub fn extend(&mut self, timeout: Duration) {
        self.deadline = Timestamp::now().saturating_add(timeout).unwrap_or(Timestamp::MAX);
    }

    pub fn is_running(&self) -> bool {
        self.state == OperationState::InProgress
    }

    pub fn is_overdue(&self) -> bool {
        self.is_running() && Timestamp::now() >= self.deadline
    }

    pub fn announcement(&self) -> String {
        format!("{} requested by {}", self.kind.verb(), self.requested_by)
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
        let kind = OperationKind::ALL.into_iter().find(|kind| kind.verb() == verb)?;
        Some(Self { kind, slug: slug.to_owned(), generation: generation.parse().ok()? })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.kind.verb(), self.slug, self.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_round_trip_and_other_text_is_no_token() {
        for kind in OperationKind::ALL {
            let token = Token { kind, slug: "siabc".into(), generation: 7 };
            assert_eq!(Token::parse(&token.to_string()), Some(token));
        }
        for text in ["", "create", "create.x", "make.x.1", "create.x.-1", "create.x.1.2"] {
            assert_eq!(Token::parse(text), None, "{text}");
        }
    }
}
