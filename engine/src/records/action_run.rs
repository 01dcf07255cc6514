//! One run of an action: a backup, a restore, a drill, or one of the catalog's.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_compositions::{job::JobRef, model::Action};

use super::{
    backup::{BackupReason, BackupSource},
    caller::Caller,
    instance::Instance,
    operation::{OperationState, Removal, Stage},
};
use crate::support::later;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ActionRun {
    /// Counts the runs of one log.
    pub number: u64,
    pub kind: ActionKind,
    pub trigger: Trigger,
    pub requested_by: String,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub steps: Vec<Step>,
    /// How many of them are done.
    pub done: usize,
    /// How many jobs have been started for the present step.
    pub attempts: u32,
    /// Stored before it is started, and removed once nothing is left of it.
    pub job: Option<StartedJob>,
    /// The backup that it has made.
    pub backup: Option<String>,
    /// A command that changes the data may have run.
    pub has_touched: bool,
    #[serde(default)]
    pub is_aborted: bool,
    /// What it waits for, or why it failed.
    pub description: String,
    /// What its commands printed last, with secrets masked.
    pub output: String,
    /// It is known before what is left of the run has been cleared away.
    pub has_succeeded: Option<bool>,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum ActionKind {
    Backup,
    Restore(BackupSource),
    Drill(BackupSource),
    /// Of the password with this address, through its `onRotate`.
    Rotate {
        address: String,
        action: String,
    },
    /// The parameters are dropped when it ends.
    Action {
        name: String,
        params: Map<String, Value>,
        by_tenant: bool,
        repeatable: bool,
    },
}

/// What a run is for. The reconciler finds its own runs again by it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Trigger {
    Request,
    Schedule,
    /// An order, an update or a purge waits for it.
    Operation {
        uid: String,
        generation: u64,
    },
    /// A deleted instance is not stopped before it.
    Deletion {
        uid: String,
    },
    /// The operator's consent is not used before it.
    Consent(u32),
    /// The instance was made anew after its cluster was lost.
    Recovery,
    /// The action of an `upgrade`.
    Upgrade {
        uid: String,
        generation: u64,
        is_after: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Step {
    Dump(BackupReason),
    Load,
    Check,
    /// One of the action's, by its place.
    Own(usize),
    Drill,
    /// Of a rotation: the resources get the next password, and then it becomes the value.
    Prepare,
    Switch,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StartedJob {
    pub at: JobRef,
    /// Of a dump: the address that its repository is below.
    pub store: Option<String>,
    /// Of a dump: it lists the repository.
    pub lists: bool,
    /// Of a dump: the backups that it removes afterwards.
    pub forget: Vec<String>,

    /// Its ending has been taken in.
    pub is_over: bool,
    /// It has ended by itself, and told how.
    #[serde(default)]
    pub has_reported: bool,
}

/// How long one of the catalog's actions may take.
pub(crate) fn action_timeout(action: &Action) -> Duration {
    action.timeout_seconds.map_or(Duration::from_hours(1), Duration::from_secs)
}

impl Step {
    pub fn all_of(action: &Action) -> impl Iterator<Item = Self> + Clone + use<> {
        (0..action.steps.as_array().map_or(0, Vec::len)).map(Self::Own)
    }
}

impl ActionKind {
    pub fn name(&self) -> &str {
        match self {
            Self::Backup => "backup",
            Self::Restore(_) => "restore",
            Self::Drill(_) => "drill",
            Self::Rotate { .. } => "rotate",
            Self::Action { name, .. } => name,
        }
    }

    /// For a message that a tenant may read.
    pub fn title(&self) -> String {
        match self {
            Self::Action { by_tenant: false, .. } => "an action of the operator's".into(),
            kind => format!("the action {}", kind.name()),
        }
    }

    pub fn source(&self) -> Option<&BackupSource> {
        if let Self::Restore(source) | Self::Drill(source) = self { Some(source) } else { None }
    }

    pub fn is_operators(&self) -> bool {
        matches!(self, Self::Action { by_tenant: false, .. } | Self::Rotate { .. })
    }

    /// Updates and deletes wait for such work.
    pub fn changes_instance(&self) -> bool {
        matches!(self, Self::Restore(_) | Self::Rotate { .. } | Self::Action { .. })
    }
}

impl Trigger {
    pub fn upgrade_of(instance: &Instance, is_after: bool) -> Self {
        Self::Upgrade { uid: instance.common.uid(), generation: instance.common.operation.generation, is_after }
    }

    pub fn operation_of(instance: &Instance) -> Self {
        Self::Operation { uid: instance.common.uid(), generation: instance.common.operation.generation }
    }
}

impl ActionRun {
    /// Its log gives it a number.
    pub fn new(
        kind: ActionKind,
        steps: Vec<Step>,
        trigger: Trigger,
        by: &Caller,
        timeout: Duration,
        now: Timestamp,
    ) -> Self {
        Self {
            number: 0,
            kind,
            trigger,
            requested_by: by.title(),
            started_at: now,
            deadline: later(now, timeout),
            steps,
            done: 0,
            attempts: 0,
            job: None,
            backup: None,
            has_touched: false,
            is_aborted: false,
            description: String::new(),
            output: String::new(),
            has_succeeded: None,
            finished_at: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.finished_at.is_none()
    }

    pub fn state(&self) -> OperationState {
        match self.has_succeeded {
            _ if self.is_running() => OperationState::InProgress,
            Some(true) => OperationState::Succeeded,
            _ => OperationState::Failed,
        }
    }

    pub fn step(&self) -> Option<Step> {
        self.steps.get(self.done).copied()
    }

    /// Why it must stop at once, with the instance as it is now.
    pub fn cancellation(&self, instance: Option<&Instance>) -> Option<&'static str> {
        let Some(instance) = instance else { return Some("the instance is gone") };

        let (common, removal) = (&instance.common, instance.common.operation.removal());
        let is_wanted = match &self.trigger {
            _ if removal > Some(Removal::Normal) => false,
            // A restore that is stopped halfway would leave neither the old data nor the new.
            Trigger::Request | Trigger::Schedule | Trigger::Consent(_) | Trigger::Recovery => {
                self.kind.changes_instance() || removal.is_none()
            }
            Trigger::Operation { .. } => {
                self.trigger == Trigger::operation_of(instance) && (common.operation.is_running() || removal.is_some())
            }
            Trigger::Upgrade { uid, generation, .. } => {
                let is_on_its_way = matches!(common.operation.running_stage(), Some(Stage::Checking | Stage::Applying));
                *uid == common.uid()
                    && (instance.is_upgrading || (*generation == common.operation.generation && is_on_its_way))
            }
            Trigger::Deletion { uid } => *uid == common.uid() && instance.successor.is_none(),
        };
        match (is_wanted, removal) {
            (true, _) => None,
            (false, Some(_)) => Some("the instance is being deleted"),
            (false, None) => Some("the request that it was for has ended"),
        }
    }
}
