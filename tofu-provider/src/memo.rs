//! What is remembered of a resource beside its state, so that an idle one needs no run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_compositions::{digest, host::Host, provider::Request, secrets::Secrets};

use crate::spec::Spec;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memo {
    /// The passphrase of state and plans. Empty until the first run that may write state.
    pub key: String,
    /// Absent while a change is half done.
    pub applied: Option<Fingerprint>,
    pub outputs: Map<String, Value>,
    pub sensitive_outputs: Vec<String>,
    /// It uses remote modules, which each revision pins anew.
    pub downloads: bool,
    /// What the latest change created, and a rollback may therefore remove.
    pub added: BTreeSet<String>,
    /// A run that may change things has begun, and its last state is not stored yet.
    pub running: Option<Running>,
    /// What an interrupted run set out to create. It may exist without being in the state.
    pub doubtful: BTreeSet<String>,
    /// What it set out to replace, if its last state is lost.
    pub doubtful_replacements: BTreeSet<String>,
    /// That run's last state is lost, and nobody has been told yet.
    pub unreported: bool,
    pub finding: Option<Finding>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The module and its variables.
    pub inputs: String,
    /// What may differ without changing anything, such as a login.
    pub context: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Running {
    /// The name of its work folder.
    pub folder: String,
    /// Which start of which machine it ran under.
    pub boot: Option<String>,
    pub creates: BTreeSet<String>,
    pub replaces: BTreeSet<String>,
}

/// What the last drift check found.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Finding {
    Drifted(String),
    Lost(String),
    CheckFailed(String),
}

impl Memo {
    pub fn to_value(&self) -> Value {
        json!(self)
    }

    pub fn fingerprint(&self, spec: &Spec, request: &Request, host: &dyn Host) -> Fingerprint {
        let module = if spec.is_local() { json!(host.folder_digest(&spec.module)) } else { json!(spec.module) };
        let revision = self.downloads.then(|| host.revision());
        Fingerprint {
            inputs: digest::of_json(&json!([module, spec.version, spec.vars, request.labels])),
            context: digest::of_json(&json!([spec.env(), spec.providers, revision])),
        }
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for value in self.sensitive_outputs.iter().filter_map(|name| self.outputs.get(name)) {
            secrets.add_all(value);
        }
        secrets
    }
}
