//! What is stored of one resource.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sutler_compositions::{
    model::Policy,
    provider::{Health, Part},
    secrets::Secrets,
};

use super::packed::Packed;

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
    /// The policy as of the last change that succeeded. Absent until one has, so nobody has put data in it yet.
    pub committed: Option<Policy>,
    pub provenance: Provenance,
    /// Until an order has seen it ready: it is a spare's, so it is made anew if it was lost.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_spare: bool,
    /// Until it is committed: the entry whose thing it has found and taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_over: Option<u32>,
    pub depends_on: Vec<String>,
    pub memo: Packed,
    pub attachment: Option<String>,
    /// What others read of it when it was last ready.
    pub readable: Option<Value>,
    /// What they read at the last commit, while an update that has changed it is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed_readable: Option<Value>,
    /// The paths that `readable` was cut down to.
    pub reads: Vec<Vec<String>>,
    /// The secrets inside `spec` and `readable`.
    pub secrets: Vec<String>,
    /// Where the secrets in `spec` came from, so that it can still be deleted after they were rotated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logins: Vec<Login>,
    /// The revision under which it was last wanted.
    pub revision: String,
    /// No longer wanted, and cleared by the gate.
    pub pending_deletion: bool,
    pub health: Health,
    pub parts: Vec<Part>,
}

/// What the first look at a resource showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Provenance {
    /// There has been none yet, or format 1 did not note it.
    #[default]
    Unknown,
    /// Nothing was there.
    Made,
    /// It was there already: adopted, kept from earlier, or another resource's under another name.
    Found,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Login {
    pub source: LoginSource,
    pub value: String,
}

impl Login {
    pub fn is_of_resource(&self) -> bool {
        matches!(self.source, LoginSource::Resource { .. })
    }
}

/// Each `pointer` is a JSON pointer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum LoginSource {
    Secret {
        name: String,
        pointer: String,
    },
    Parent {
        pointer: String,
    },
    Resource {
        address: String,
        pointer: String,
    },
    /// One of the instance's that rotates.
    Password {
        address: String,
    },
}

impl Entry {
    /// By name. Two different names may still lead to one thing: see `Provider::uids`.
    pub fn is_same_thing(&self, other: &Self) -> bool {
        self.kind == other.kind && self.identity == other.identity && self.cluster.is_same(&other.cluster)
    }

    /// Whether a change needs the operator's word to remove or replace it.
    pub fn is_protected(&self) -> bool {
        self.committed.as_ref().is_some_and(|policy| !policy.disposable && !policy.observe)
    }

    pub fn is_kept(&self) -> bool {
        self.policy.keep || self.committed.as_ref().is_some_and(|policy| policy.keep)
    }
}

pub(crate) fn secrets_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Secrets {
    let mut secrets = Secrets::default();
    for entry in entries {
        entry.secrets.iter().for_each(|secret| secrets.add(secret));
        secrets.add_input(entry.address.as_str().into());
        secrets.add_input(entry.spec.clone());
    }
    secrets
}

/// The cluster that a resource is in.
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
