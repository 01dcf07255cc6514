//! What is stored. The serialized form of these types is the state format.

mod binding;
mod instance;
mod operation;
mod packed;
mod status;

pub(crate) use binding::Binding;
pub use instance::Owner;
pub(crate) use instance::{Hold, Instance, Spec};
use jiff::Timestamp;
pub(crate) use operation::{Operation, Stage, Token};
pub use operation::{OperationKind, OperationState};
pub(crate) use packed::Packed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
pub use status::{Condition, Standing};
pub(crate) use status::{Entry, Placed, Status};
use sutler_compositions::digest;

use crate::{Error, Result};

const PAST_OPERATIONS: usize = 8;
const TIMELINE_EVENTS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct InstanceRef {
    pub platform: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BindingRef {
    pub instance: InstanceRef,
    pub id: String,
}

/// What has operations and resources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Instance(InstanceRef),
    Binding(BindingRef),
}

/// Ids are any text, so keys are digests of them.
pub(crate) fn key_of(parts: &serde_json::Value) -> String {
    digest::of_json(parts)[..40].to_owned()
}

impl InstanceRef {
    pub fn new(platform: impl Into<String>, id: impl Into<String>) -> Self {
        Self { platform: platform.into(), id: id.into() }
    }

    pub fn binding(&self, id: impl Into<String>) -> BindingRef {
        BindingRef { instance: self.clone(), id: id.into() }
    }

    pub(crate) fn key(&self) -> String {
        key_of(&json!([self.platform, self.id]))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(format!("there is no instance '{}'", self.id))
    }
}

impl BindingRef {
    pub(crate) fn key(&self) -> String {
        key_of(&json!([self.instance.platform, self.instance.id, self.id]))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(format!("there is no binding '{}' of instance '{}'", self.id, self.instance.id))
    }
}

impl Subject {
    pub fn instance(&self) -> &InstanceRef {
        match self {
            Self::Instance(instance) => instance,
            Self::Binding(binding) => &binding.instance,
        }
    }

    pub(crate) fn not_found(&self) -> Error {
        match self {
            Self::Instance(instance) => instance.not_found(),
            Self::Binding(binding) => binding.not_found(),
        }
    }
}

/// The part that instances and bindings have in common.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Work {
    /// Random, so it also tells this record from an earlier one with the same id.
    pub slug: String,
    pub owner: Owner,
    pub created_at: Timestamp,
    /// Its holds are in place. Until then nobody has been told of it, and nothing is made for it.
    pub admitted: bool,
    /// It has been ready once.
    pub established: bool,
    /// Its resources were there before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    pub operation: Operation,
    /// Newest last, for polls that come late.
    pub past: Vec<Operation>,
    pub status: Status,
    pub timeline: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub at: Timestamp,
    pub message: String,
}

impl Work {
    /// `initial` is the slug's first letters, which tell instances from bindings.
    pub fn new(initial: &str, owner: Owner, operation: Operation) -> Self {
        let random = data_encoding::BASE32_NOPAD.encode(&rand::random::<[u8; 10]>()).to_ascii_lowercase();
        let mut work = Self {
            slug: format!("{initial}{random}"),
            owner,
            created_at: operation.started_at,
            admitted: false,
            established: false,
            adopted: false,
            operation,
            past: Vec::new(),
            status: Status::default(),
            timeline: Vec::new(),
        };
        work.note(work.operation.announcement());
        work
    }

    pub fn token(&self) -> Token {
        Token { kind: self.operation.kind, slug: self.slug.clone(), generation: self.operation.generation }
    }

    /// Replaces the operation. One that is still under way fails.
    pub fn begin(&mut self, mut operation: Operation) {
        if self.operation.is_running() {
            self.finish(Err(format!("a request to {} came first", operation.kind.verb())));
        }
        operation.generation = self.operation.generation + 1;
        operation.abandon |= operation.kind.removes() && self.is_being_adopted();
        self.note(operation.announcement());
        let previous = std::mem::replace(&mut self.operation, operation);
        self.past.push(Operation { target: None, ..previous });
        keep_last(&mut self.past, PAST_OPERATIONS);
    }

    pub fn finish(&mut self, outcome: std::result::Result<(), String>) {
        let verb = self.operation.kind.verb();
        self.note(match &outcome {
            Ok(()) => format!("{verb} succeeded"),
            Err(cause) => format!("{verb} failed: {cause}"),
        });
        self.operation.finished_at = Some(Timestamp::now());
        (self.operation.state, self.operation.description) = match outcome {
            Ok(()) => (OperationState::Succeeded, String::new()),
            Err(cause) => (OperationState::Failed, cause),
        };
    }

    pub fn note(&mut self, message: String) {
        self.timeline.push(Event { at: Timestamp::now(), message });
        keep_last(&mut self.timeline, TIMELINE_EVENTS);
    }

    /// A removal goes on even after it has been reported as failed.
    pub fn is_closed(&self) -> bool {
        self.operation.kind.removes()
    }

    /// Refuses a record that has taken the place of the one that the caller has in mind.
    pub fn must_be(&self, slug: &str) -> Result<()> {
        if self.slug == slug { Ok(()) } else { Err(Error::Busy("it was deleted and made anew meanwhile".into())) }
    }
}

fn keep_last<T>(items: &mut Vec<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}
