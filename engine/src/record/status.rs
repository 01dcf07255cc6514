//! What the reconciler has done and seen. Nothing else writes it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sutler_compositions::{
    model::Policy,
    provider::{Health, Part},
};

use super::Packed;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// Counts writes, so that a pass which began from an older status cannot overwrite a newer one.
    pub sequence: u64,
    /// The pass that wrote last, which may go on although it never heard that its write went through.
    pub writer: u32,
    /// By serial number, since an address holds two entries while one replaces the other.
    pub resources: BTreeMap<u32, Entry>,
    pub condition: Condition,
    /// The slugs of the bindings that the resources which read `bindings` have taken up.
    pub listed: BTreeSet<String>,
    /// The leader's term that has begun effects, and has not seen them end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acting: Option<u64>,
    /// Until then, an effect of an earlier term may still arrive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt_until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub standing: Standing,
    /// The root cause in one line. Empty when all is well.
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    #[default]
    Creating,
    Ready,
    Updating,
    Deleting,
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

impl Standing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creating => "creating",
            Self::Ready => "ready",
            Self::Updating => "updating",
            Self::Deleting => "deleting",
            Self::Degraded => "degraded",
            Self::Lost => "lost",
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::Expired => "expired",
        }
    }
}

/// One resource that exists, or may exist: it is stored before the first effect and removed after the last.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Entry {
    pub address: String,
    /// The address that it had under earlier revisions, by their digests, so that a move can be undone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub former: BTreeMap<String, String>,
    pub kind: String,
    pub name: String,
    pub identity: Value,
    pub cluster: Placed,
    pub spec: Value,
    pub policy: Policy,
    pub depends_on: Vec<String>,
    pub memo: Packed,
    pub attachment: Option<String>,
    /// What others read of it when it was last ready.
    pub readable: Option<Value>,
    /// The paths that `readable` was cut down to.
    pub reads: Vec<Vec<String>>,
    /// The secrets inside `spec` and `readable`.
    pub secrets: Vec<String>,
    /// The revision under which it was last wanted.
    pub revision: String,
    /// An operation added it that has not succeeded, so nobody has been given it to put data in.
    pub provisional: bool,
    /// No longer wanted, and cleared for deletion.
    pub doomed: bool,
    pub health: Health,
    pub parts: Vec<Part>,
}

impl Entry {
    pub fn is_same_thing(&self, other: &Self) -> bool {
        self.kind == other.kind && self.identity == other.identity && self.cluster.is_same(&other.cluster)
    }

    /// Whether a change needs the operator's word to remove or replace it.
    pub fn is_protected(&self) -> bool {
        !self.policy.disposable && !self.policy.observe && !self.provisional
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Placed {
    #[default]
    Home,
    Named(String),
    /// A kubeconfig that another resource produced.
    Produced(String),
}

impl Placed {
    /// A produced kubeconfig changes with its login. The provider checks that the cluster behind it stays the same.
    pub fn is_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Produced(_), Self::Produced(_))) || self == other
    }
}
