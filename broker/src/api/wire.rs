//! The requests and answers that the engine has no type of its own for. The command line uses them too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_catalog::Source;
use sutler_compositions::logs::LogLine;
use sutler_engine::{
    DEFAULT_PAGE, DEFAULT_TAIL, FleetPreview, InstanceFilter, InstanceRef, LARGEST_PAGE, LONGEST_ID,
    LONGEST_OWNER_PART, LONGEST_TAIL, OperationState, Progress, Rollout, SHORTEST_PREFIX, Switch,
};

pub type Parameters = Map<String, Value>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// One word for programs, such as `Busy` or `QuotaExceeded`.
    pub code: String,
    pub message: String,
    /// For `InvalidParameters`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldProblem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FieldProblem {
    /// Dotted, and empty for the whole.
    pub field: String,
    pub message: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub metadata: Map<String, Value>,
    pub plans: Vec<OfferedPlan>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OfferedPlan {
    pub id: String,
    pub name: String,
    pub description: String,
    pub free: bool,
    pub metadata: Map<String, Value>,
    pub version: Option<String>,
    /// The names of the plans that an instance can change to.
    pub updates_to: Vec<String>,
    pub bindable: bool,
    /// JSON Schema; null if it takes none.
    pub parameters: Value,
    pub binding_parameters: Value,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Locator {
    /// Picks among platforms. With it, an id is never ambiguous.
    pub platform: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    #[serde(flatten)]
    pub filter: InstanceFilter,
    /// The `next` of the page before.
    pub after: Option<String>,
    #[schemars(range(min = 1, max = LARGEST_PAGE), extend("default" = DEFAULT_PAGE))]
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInstance {
    /// A name or an id.
    pub service: String,
    /// A name or an id.
    pub plan: String,
    /// The id, unless given.
    #[schemars(length(min = 1, max = LONGEST_ID))]
    pub name: Option<String>,
    /// A new UUID, unless given. With an id, repeating the request is safe.
    #[schemars(length(min = 1, max = LONGEST_ID))]
    pub id: Option<String>,
    /// Needed only from a member of several teams. The operator's default is `default`.
    #[schemars(length(min = 1, max = LONGEST_OWNER_PART))]
    pub team: Option<String>,
    #[serde(default)]
    pub parameters: Parameters,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceUpdate {
    pub plan: Option<String>,
    /// Merged into the instance's own, at every depth. Null removes one.
    pub parameters: Parameters,
    /// The catalog's version of the plan. A new one moves the instance to the catalog's revision.
    pub version: Option<String>,
    #[schemars(length(min = 1, max = LONGEST_ID))]
    pub name: Option<String>,
    /// It passes to this team, with its children. The caller must be in both.
    #[schemars(length(min = 1, max = LONGEST_OWNER_PART))]
    pub team: Option<String>,
    /// What it may remove or replace. For the operator only.
    pub allow: Vec<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeleteQuery {
    pub platform: Option<String>,
    /// The operator deletes it whoever owns it.
    pub force: bool,
    /// The operator drops its records, and leaves all that was made for it.
    pub abandon: bool,
    /// Keeps nothing, whatever the service's `keepDeleted` says. It also ends a deleted instance.
    pub purge: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Undelete {
    /// Its old name, unless given.
    #[schemars(length(min = 1, max = LONGEST_ID))]
    pub name: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewBinding {
    /// A new UUID, unless given.
    #[schemars(length(min = 1, max = LONGEST_ID))]
    pub id: Option<String>,
    pub parameters: Parameters,
    /// Rotation: the id of the binding whose parameters this one takes over.
    pub predecessor: Option<String>,
}

/// An operation that has been stored.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub instance: InstanceRef,
    pub binding: Option<String>,
    pub progress: Progress,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PollQuery {
    pub platform: Option<String>,
    /// The token from `progress.operation`. The latest operation, unless given.
    pub operation: Option<String>,
    /// Holds the answer until the operation ends, for at most so many seconds, up to 30.
    pub wait: Option<u64>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    pub platform: Option<String>,
    /// Holds the answer until the run ends, for at most so many seconds, up to 30.
    pub wait: Option<u64>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RecoveryOrder {
    /// A backup of the state. By default the latest that another broker wrote.
    pub backup: Option<String>,
    /// Also take instances that had been handed over, or whose ids were deleted here since.
    pub reclaim: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OperationStatus {
    pub state: OperationState,
    /// What it waits for, or why it failed.
    pub description: String,
    /// It failed because a safeguard said no.
    pub refused: bool,
    /// The instance or binding is ready for use. After a failed update: it was rolled back, or never changed.
    #[serde(default)]
    pub usable: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AbortQuery {
    pub platform: Option<String>,
    /// The token from `progress.operation`. With it, no later operation is aborted.
    pub operation: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SharedCredentials {
    /// The keys that hold a secret which all bindings share, and no unbind revokes. `*` stands for computed keys.
    pub keys: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchOne {
    pub action: Switch,
    /// For a repair: what it may remove or replace, or `credentials`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchMany {
    pub action: Switch,
    /// For a repair: what it may remove or replace, or `credentials`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// `{}` takes all.
    pub filter: InstanceFilter,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PreviewOrder {
    /// `{files: a tar.gz of the catalog in base64, overlay: {name, text} or null}`. The served catalog, unless given.
    #[schemars(with = "Option<Map<String, Value>>")]
    pub source: Option<Source>,
    pub service: Option<String>,
    /// Stored revisions of that service, in place of a catalog.
    #[schemars(inner(length(min = SHORTEST_PREFIX)))]
    pub to: Vec<String>,
    /// Only these instances.
    pub filter: InstanceFilter,
    /// Use real secrets, chart `lookup` and OpenTofu. For the operator only.
    pub live: bool,
    /// End after one look inside charts and modules for each group.
    pub quick: bool,
}

/// A `preview` comes first. If it has `unchecked` instances, counts follow, and then the final `preview`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PreviewLine {
    Preview(FleetPreview),
    Unchecked(usize),
    Error(Problem),
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutQuery {
    pub service: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CancelQuery {
    /// Also roll back the updates that have begun.
    pub abort: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RolloutStarted {
    /// Absent if every instance is there already.
    pub rollout: Option<Rollout>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExportFile {
    /// In base64.
    pub file: String,
    pub instances: usize,
    pub bindings: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportOrder {
    /// In base64.
    pub file: String,
    pub passphrase: String,
    /// Also take instances that had been handed over before the copy, or were deleted here after it.
    #[serde(default)]
    pub reclaim: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rotated {
    /// How many records and blob parts were sealed anew.
    pub resealed: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateMany {
    /// The password's name in the Composition.
    pub resource: String,
    pub filter: InstanceFilter,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogsQuery {
    pub platform: Option<String>,
    /// How many of the last lines of each container or process.
    #[schemars(range(min = 1, max = LONGEST_TAIL), extend("default" = DEFAULT_TAIL))]
    pub tail: Option<usize>,
    /// Go on with what is new, each second, for up to an hour.
    pub follow: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LogChunk {
    /// Oldest first. It may be empty.
    Lines(Vec<LogLine>),
    /// Why no more follows.
    Error(Problem),
}
