//! The lifecycle: which phase a record is in, and which requests each phase takes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{
    common::{Common, Milestone},
    instance::{Control, Instance},
    operation::{Outcome, Removal, Task},
};
use crate::support::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// Stored, but not yet known to its parent, instance or quota.
    Admitting,
    Creating,
    /// It never became ready.
    Failed,
    /// It has a deleted instance's resources, and has not been ready since.
    RestoreFailed,
    Adopting,
    AdoptionFailed,
    AdoptionPaused,
    Ready,
    Degraded,
    Lost,
    /// A binding past its lifetime.
    Expired,
    Updating,
    Deleting,
    /// A safeguard stopped its delete, which gives way to the update that lifts the safeguard.
    DeleteRefused,
    /// Its resources are kept, so that it can be brought back.
    Deleted,
    /// A safeguard stopped the purge of a deleted instance, which can still be brought back.
    PurgeRefused,
    /// It waits for its predecessor's resources.
    Arriving,
    /// Its resources are passing to a successor.
    Leaving,
    Paused,
    /// Another broker manages it now.
    HandedOver,
}

/// What can be asked of an instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    Update,
    Retry,
    Abort,
    Repair,
    Delete(Removal),
    Undelete,
    /// Running an action.
    Act,
    Bind,
    /// A bind whose caller will poll, so that it can wait for the instance's own operation.
    QueueBind,
    AdoptBinding,
    Unbind,
    /// Noting a new binding or child in its record.
    AddDependant,
    Claim,
    Pause,
    Resume,
    HandOver,
}

impl Request {
    fn leaves_unused(self) -> bool {
        matches!(self, Self::Abort | Self::Delete(_) | Self::Pause | Self::Resume)
    }
}

impl Phase {
    /// The one table of permitted requests.
    pub fn takes(self, request: Request) -> bool {
        use Phase::*;
        let is_settled = matches!(self, Ready | Degraded | Lost);
        let is_paused = matches!(self, Paused | AdoptionPaused);
        let is_deleted = matches!(self, Deleted | PurgeRefused);
        let is_deleting = is_deleted || matches!(self, Deleting | DeleteRefused);
        match request {
            _ if matches!(self, Arriving | Leaving) => false,
            Request::Undelete => is_deleted,
            Request::Update => is_settled || matches!(self, Failed | RestoreFailed | DeleteRefused),
            Request::Retry => matches!(self, Failed | RestoreFailed),
            Request::Abort => matches!(self, Creating | Updating),
            Request::Repair => is_settled || matches!(self, RestoreFailed | DeleteRefused),
            Request::Act => matches!(self, Ready | Degraded),
            Request::Bind => is_settled,
            Request::Delete(Removal::Normal) => !matches!(self, Updating | Paused | HandedOver),
            Request::Delete(Removal::Force) | Request::Resume => self != HandedOver,
            Request::Delete(Removal::Abandon) | Request::Pause => true,
            Request::QueueBind => is_settled || matches!(self, Creating | Adopting | Updating),
            Request::AdoptBinding => is_settled || matches!(self, Admitting | Adopting | AdoptionPaused),
            Request::Unbind => !is_paused && self != HandedOver,
            Request::AddDependant => !is_deleting && !matches!(self, Admitting | HandedOver),
            Request::Claim => !is_deleting,
            Request::HandOver => {
                is_settled
                    || is_paused
                    || is_deleted
                    || matches!(self, Failed | RestoreFailed | AdoptionFailed | DeleteRefused)
            }
        }
    }

    pub fn standing(self) -> PhaseName {
        match self {
            Self::Admitting | Self::Creating | Self::Adopting | Self::Arriving => PhaseName::Creating,
            Self::Failed | Self::RestoreFailed | Self::AdoptionFailed => PhaseName::Failed,
            Self::Ready => PhaseName::Ready,
            Self::Degraded => PhaseName::Degraded,
            Self::Lost => PhaseName::Lost,
            Self::Expired => PhaseName::Expired,
            Self::Updating => PhaseName::Updating,
            Self::Deleting | Self::DeleteRefused | Self::PurgeRefused | Self::Leaving => PhaseName::Deleting,
            Self::Deleted => PhaseName::Deleted,
            Self::Paused | Self::AdoptionPaused | Self::HandedOver => PhaseName::Paused,
        }
    }

    /// The reconciler leaves it and its bindings alone.
    pub fn is_suspended(self) -> bool {
        self.standing() == PhaseName::Paused
    }
}

impl Common {
    /// Whatever the operator's switch on an instance says.
    pub fn phase(&self) -> Phase {
        match (&self.operation.task, self.operation.outcome, self.milestone) {
            (Task::Delete(_) | Task::Unbind(_), Outcome::Refused, _) => Phase::DeleteRefused,
            (Task::Delete(_) | Task::Unbind(_), ..) => Phase::Deleting,
            (.., Milestone::Stored) => Phase::Admitting,
            (_, Outcome::Running, _) if self.is_being_adopted() => Phase::Adopting,
            _ if self.is_being_adopted() => Phase::AdoptionFailed,
            (Task::Update(_), Outcome::Running, _) => Phase::Updating,
            (_, Outcome::Running, _) => Phase::Creating,
            (.., Milestone::Admitted) => Phase::Failed,
            (.., Milestone::Provisioned) => self.status.condition.phase(),
        }
    }
}

impl Instance {
    pub fn phase(&self) -> Phase {
        match self.control {
            Control::Active => self.active_phase(),
            Control::Paused if self.common.is_being_adopted() => Phase::AdoptionPaused,
            Control::Paused => Phase::Paused,
            Control::HandedOver => Phase::HandedOver,
        }
    }

    /// Whatever the operator's switch says.
    pub fn active_phase(&self) -> Phase {
        match self.common.phase() {
            _ if self.awaits_resources() => Phase::Arriving,
            _ if self.successor.is_some() => Phase::Leaving,
            _ if self.has_unrevoked_logins => Phase::Deleting,
            Phase::DeleteRefused if self.deletion.is_some() => Phase::PurgeRefused,
            Phase::Deleting => Phase::Deleting,
            _ if self.deletion.is_some() => Phase::Deleted,
            Phase::Ready | Phase::Degraded | Phase::Lost if !self.is_established() => Phase::RestoreFailed,
            phase => phase,
        }
    }

    /// Call it inside the swap that stores the request, so that it holds under races.
    pub fn must_take(&self, request: Request) -> Result<()> {
        let (name, phase) = (self.display_name(), self.phase());
        Err(match (phase, request) {
            _ if self.is_spare() && !request.leaves_unused() => {
                Error::Unsupported(format!("instance '{name}' is a spare, which stays unused until it is ordered"))
            }
            _ if phase.takes(request) => return Ok(()),
            (Phase::HandedOver, _) => Error::Busy(format!("instance '{name}' was handed over to another broker")),
            (Phase::Paused | Phase::AdoptionPaused, _) => {
                Error::Busy(format!("instance '{name}' is paused by the operator"))
            }
            (Phase::Deleted | Phase::PurgeRefused, _) => Error::Unsupported(format!("instance '{name}' is deleted")),
            (Phase::Leaving, _) if self.deletion.is_some() => {
                Error::Busy(format!("instance '{name}' is being brought back"))
            }
            (Phase::Arriving | Phase::Leaving | Phase::Deleting, Request::Undelete) => self.busy(),
            (_, Request::Undelete) => Error::Unsupported(format!("instance '{name}' is not deleted")),
            (_, Request::Abort) => Error::Unsupported(format!("instance '{name}' has no order or update under way")),
            (Phase::Adopting | Phase::AdoptionFailed, Request::Update | Request::Retry) => {
                Error::Busy(format!("instance '{name}' waits for the operator to finish adopting it"))
            }
            (Phase::Lost, Request::Act) => {
                Error::Unsupported(format!("instance '{name}' has lost its data; the operator must repair it first"))
            }
            (Phase::Ready | Phase::Degraded | Phase::Lost, _) => {
                Error::Unsupported(format!("the order of instance '{name}' has not failed: it is {}", phase.standing()))
            }
            (Phase::Failed | Phase::RestoreFailed | Phase::AdoptionFailed, _) => Error::Unsupported(self.never_ready()),
            _ => self.busy(),
        })
    }

    pub fn busy(&self) -> Error {
        Error::Busy(format!(
            "instance '{}' is busy with a request to {}",
            self.display_name(),
            self.common.operation.kind()
        ))
    }

    pub fn never_ready(&self) -> String {
        format!("instance '{}' could not be created: {}", self.display_name(), self.root_cause())
    }

    /// In one line. Empty when all is well.
    pub fn root_cause(&self) -> &str {
        let Common { operation, .. } = &self.common;
        let is_unexplained = self.restoring.is_some() || (self.deletion.is_some() && !self.spec.deleted);
        if is_unexplained && !operation.description.is_empty() {
            &operation.description
        } else {
            self.common.root_cause()
        }
    }
}

/// What users are shown for a phase, as `standing`. Several phases have one name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display, IntoStaticStr,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "Standing")]
pub enum PhaseName {
    Creating,
    Ready,
    Updating,
    Deleting,
    /// Its resources are kept for a while, so that it can be brought back.
    Deleted,
    /// It was ready, and something is wrong now.
    Degraded,
    /// Something that held data has vanished. It waits for `sutler repair`.
    Lost,
    /// It never became ready.
    Failed,
    Paused,
    /// A binding past its lifetime.
    Expired,
}

impl PhaseName {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Degraded | Self::Lost | Self::Failed)
    }
}
