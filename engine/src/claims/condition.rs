//! What a claim's conditions, Ready and Synced, can say.

use strum::IntoStaticStr;

/// The variants' names are the reasons that users see.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum ClaimReason {
    Ready,
    Synced,
    Creating,
    Updating,
    Claiming,
    Binding,
    Deleting,
    WaitingForParent,
    WaitingForSecret,
    InUse,
    Paused,
    Refused,
    Failed,
    Degraded,
    Lost,
    DeleteFailed,
    SecretConflict,
    SecretRefused,
    BindFailed,
    InstanceNotFound,
    InstanceGone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimCondition {
    pub reason: ClaimReason,
    pub message: String,
}

impl ClaimReason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The status of a condition with this reason.
    pub fn is_true(self) -> bool {
        matches!(self, Self::Ready | Self::Synced)
    }

    /// Something is wrong, rather than under way or waiting.
    pub fn is_warning(self) -> bool {
        use ClaimReason::*;
        match self {
            Ready | Synced | Creating | Updating | Claiming | Binding | Deleting => false,
            WaitingForParent | WaitingForSecret | InUse | Paused => false,
            Refused | Failed | Degraded | Lost | DeleteFailed | BindFailed => true,
            SecretConflict | SecretRefused | InstanceNotFound | InstanceGone => true,
        }
    }

    pub(super) fn because(self, message: impl ToString) -> ClaimCondition {
        ClaimCondition { reason: self, message: message.to_string() }
    }
}

impl From<ClaimReason> for ClaimCondition {
    fn from(reason: ClaimReason) -> Self {
        reason.because("")
    }
}
