//! The contract between the reconciler and whatever makes one kind of resource.
//!
//! For each resource, each pass calls `observe`. If that finds work to do, the reconciler stores the spec and the
//! observation's memo (the intent), and only then calls `apply`. Any call may be cut off at any point, by a dropped
//! future or a killed process, and is then made again. Calls for one resource never overlap. None waits for
//! readiness: it reports `Health::Waiting` and arranges a wake-up.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use crate::error::{Error, Result};
use crate::{
    diff::Masking,
    host::Host,
    kind::Kind,
    logs::{LogQuery, Logs},
    model::Policy,
    secrets::Secrets,
};

/// The label or tag that marks a thing as Sutler's. Its value is `Request::owner`.
pub const OWNER_LABEL: &str = "sutler.dev/owner";

/// The keys of `Request::usage_labels`.
pub const USAGE_LABELS: [&str; 5] =
    ["sutler.dev/service", "sutler.dev/plan", "sutler.dev/platform", "sutler.dev/team", "sutler.dev/space"];

/// They change with no revision, so expressions must not read them, and previews would group instances by them.
pub fn remove_usage_labels(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|key, _| !USAGE_LABELS.contains(&key.as_str()));
            map.values_mut().for_each(remove_usage_labels);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_usage_labels),
        _ => {}
    }
}

#[async_trait]
pub trait Provider: Send + Sync {
    fn kind(&self) -> Kind;

    /// Looks, and changes nothing outside. In the steady state it answers from memory and starts no program.
    /// A thing of the same name that is not ours is a permanent error.
    async fn observe(&self, request: &Request, host: &dyn Host) -> Result<Observation>;

    /// Creates, updates or repairs, and tells how things stand afterwards. Without `Permits::destroy`, it refuses
    /// before any effect to drop data.
    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation>;

    /// Starts or continues deleting. It touches only what is ours, and copes with a thing that was never made.
    /// It is called only for what the engine's gate has cleared.
    async fn delete(&self, request: &Request, host: &dyn Host) -> Result<Deletion>;

    /// What `apply` would do inside the resource, beyond the change of its spec. Writes nothing anywhere. A change
    /// that `apply` is sure to fail at is a permanent error.
    async fn preview(&self, _request: &Request, _comparison: Comparison<'_>, _host: &dyn Host) -> Result<Forecast> {
        Ok(Forecast::default())
    }

    /// Ids of the outside things that the resource consists of right now: the thing of its name if that bears the
    /// owner's mark, and all that was made with it. An id is the same by whichever host or cluster name the thing is
    /// reached, and differs for any other thing. The mark names only the instance, so this is how the engine learns
    /// that two of its resources overlap. It is asked rarely, may make requests, and changes nothing.
    async fn uids(&self, _request: &Request, _host: &dyn Host) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Restarts what it runs, once for each `token`, and tells how far that is. It is called again until the answer is
    /// no longer `Health::Waiting`, and may overlap other calls. It changes no memo, and is no drift.
    async fn restart(&self, _request: &Request, _token: &str, _host: &dyn Host) -> Result<Health> {
        Err(Error::permanent("it cannot be restarted"))
    }

    /// What the programs that it runs have printed, unmasked. `None` if it runs none. It may overlap other calls.
    async fn logs(&self, _request: &Request, _query: &LogQuery, _host: &dyn Host) -> Result<Option<Logs>> {
        Ok(None)
    }

    /// For a kind whose value is made once: the memo that makes it this one instead.
    fn adopt_value(&self, _value: &str) -> Result<Value> {
        Err(Error::permanent("only a password or a port takes a value"))
    }

    /// Sutler no longer manages the resource (it is kept, abandoned or handed over): stop watching it.
    async fn forget(&self, _request: &Request) {}

    /// Sutler is stopping, and will drop all calls once this returns: let them store what only this machine knows.
    async fn wind_down(&self) {}
}

/// One resource, with its expressions evaluated. It has no `Debug`, because most of it may be secret.
#[derive(Clone, Default)]
pub struct Request {
    /// The slug of the instance or binding that it belongs to.
    pub owner: String,
    /// A unique DNS label of at most 40 characters that never changes: the default name of the outside thing.
    pub name: String,
    pub spec: Value,
    /// Those that the resource is known to hold. A program may reshape one so that the engine cannot mask it.
    pub secrets: Vec<String>,
    /// In a preview, JSON pointers to the parts of the spec that only stand in for values that are known later.
    pub later: Vec<String>,
    /// The last memo that this provider gave or checkpointed; null before the first. Stored sealed. Keep it small.
    pub memo: Value,
    pub policy: Policy,
    /// To be put on everything that is created.
    pub labels: BTreeMap<String, String>,
    /// Whose it is, for cost reports. They change with no revision, so they go only where that restarts nothing.
    pub usage_labels: BTreeMap<String, String>,
    pub cluster: Cluster,
    pub permits: Permits,
    /// A bind or unbind is waiting, so slow pools let it go first.
    pub urgent: bool,
    /// A requested operation is under way, as opposed to a check on a settled instance. In a preview, this is the
    /// check before an update: `apply` follows, and nobody sees the sides of an `InnerChange`.
    pub operating: bool,
    /// The owner is being ordered and this is the resource's first pass, so nothing of its default name can exist.
    pub is_new: bool,
}

impl Request {
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.spec).map_err(|error| Error::permanent("its settings are not valid").because(error))
    }

    pub fn memo<T: DeserializeOwned + Default>(&self) -> Result<T> {
        Option::<T>::deserialize(&self.memo)
            .map(Option::unwrap_or_default)
            .map_err(|error| Error::permanent("its stored state cannot be read").because(error))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Permits {
    /// The engine's gate lets this change drop data. Nothing else does: not `rollback`, and not the policy.
    pub destroy: bool,
    /// `sutler repair`: accept that data is gone, and carry on with what is there or make it anew.
    pub repair: bool,
    /// `sutler adopt`: take over a thing that is not ours, without restarting it.
    pub adopt: bool,
    /// This undoes a failed change. What that very change found absent and made may go, and what cannot be undone
    /// (a grown disk) stays.
    pub rollback: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Cluster {
    /// The one that Sutler runs in or was pointed at, if any.
    #[default]
    Home,
    /// `name` is for messages. The kubeconfig is read at each use, and may change while the cluster stays the same.
    Other { name: String, kubeconfig: Arc<str> },
}

#[derive(Clone, Default)]
pub struct Observation {
    pub state: State,
    pub health: Health,
    /// What others can read: an object with the keys of `Kind::readable`.
    pub readable: Value,
    /// The strings in `readable` that are secret.
    pub secrets: Vec<String>,
    /// Replaces the stored memo. A change costs a write, so it must stay the same while nothing happens.
    pub memo: Value,
    /// The things inside, for `sutler explain`.
    pub parts: Vec<Part>,
    /// Observe again after this long, for what no watch can tell.
    pub recheck: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    /// No part of it is there, and nothing of value was. Leads to `apply`. A rollback deletes only what began so.
    #[default]
    Absent,
    /// Ours, but made from another spec, or left half done. Leads to `apply`.
    Outdated,
    /// Someone changed or removed it, as described. Leads to `apply`, unless that keeps happening.
    Drifted(String),
    /// Something that held data has vanished, as described. Leads to `apply` only with `Permits::repair`.
    Lost(String),
    Current,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "state", content = "reason")]
pub enum Health {
    #[default]
    Ready,
    /// On its way. The text gives the deepest known cause, and stays the same while that does.
    Waiting(String),
    /// It will not become ready by itself. Fails the operation.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Such as `StatefulSet/redis`.
    pub name: String,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Deletion {
    Gone,
    /// Under way, as described. The provider arranges a wake-up.
    Waiting(String),
    /// It is left in place for good, because deleting it would take along what is described: something that is to be
    /// kept, or is another owner's.
    Kept(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depth {
    /// The catalog is unreviewed: a chart's `lookup` finds no real value, no OpenTofu runs, and no secret reaches its code. Secrets in
    /// the spec and in `before` are placeholders.
    Guarded,
    Live,
}

/// What a preview compares a request with, and how.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// Absent for a resource that is new or is being adopted.
    pub before: Option<Applied<'a>>,
    pub depth: Depth,
    /// The secrets in both specs, or their placeholders.
    pub secrets: &'a Secrets,
}

/// What was last applied.
#[derive(Clone, Copy)]
pub struct Applied<'a> {
    pub spec: &'a Value,
    /// Has the folders and pins of that revision.
    pub host: &'a dyn Host,
}

#[derive(Clone, Default)]
pub struct Forecast {
    pub changes: Vec<InnerChange>,
    pub masking: Masking,
    /// What it runs may take the change up only by starting again.
    pub needs_restart: bool,
    /// What is sure of `Observation::readable` after the change, beyond `Kind::predict`. It lets the engine check the
    /// credentials before any effect.
    pub readable: Option<Value>,
    /// The strings in `readable` that are secret.
    pub secrets: Vec<String>,
}

impl From<Vec<InnerChange>> for Forecast {
    fn from(changes: Vec<InnerChange>) -> Self {
        Self { changes, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct InnerChange {
    /// Such as `StatefulSet/redis` or `aws_s3_bucket.this`.
    pub name: String,
    pub action: Action,
    /// The two sides, which the engine compares field by field. The provider masks what only it knows to be secret.
    pub before: Value,
    pub after: Value,
    /// JSON pointers to the values that the provider has masked, and that change or go.
    pub changed_secrets: Vec<String>,
    /// It drops data, so it needs `Permits::destroy`.
    pub destructive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
}
