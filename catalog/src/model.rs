//! A catalog that has been read and found free of faults.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_compositions::{
    digest,
    model::{Action, BindingTemplate, Blueprint, Composition, Upgrade},
};

use crate::{Folder, Schedule, Window};

/// The parameter that names an instance's parent.
pub const PARENT_REFERENCE: &str = "parent_reference";

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Sorted by name.
    pub services: Vec<Service>,
    pub environment: Environment,
    pub(crate) folders: BTreeMap<String, Folder>,
    pub(crate) overlay: Option<crate::source::Overlay>,
}

impl Catalog {
    pub fn service(&self, id_or_name: &str) -> Option<&Service> {
        let by_name = || self.services.iter().find(|service| service.name == id_or_name);
        self.services.iter().find(|service| service.id == id_or_name).or_else(by_name)
    }

    /// A chart or module, by a digest from `Revision::folders`.
    pub fn folder(&self, digest: &str) -> Option<&Folder> {
        self.folders.get(digest)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// As OSB publishes it, `shareable` included.
    pub metadata: Map<String, Value>,
    pub requires: Vec<String>,
    pub plans: Vec<Plan>,
    pub automatic_rollout: bool,
    /// How long the resources of a deleted instance stay.
    pub keep_deleted: Option<Duration>,
    pub claim: Option<Claim>,
}

impl Service {
    pub fn plan(&self, id_or_name: &str) -> Option<&Plan> {
        let by_name = || self.plans.iter().find(|plan| plan.name == id_or_name);
        self.plans.iter().find(|plan| plan.id == id_or_name).or_else(by_name)
    }
}

/// The custom resource that orders a Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub group: String,
    pub kind: String,
    pub plural: String,
    /// The `type` of its Secret, in the sense of servicebinding.io.
    pub binding_type: String,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub id: String,
    pub name: String,
    pub description: String,
    pub free: bool,
    /// As OSB publishes it, `costs` included.
    pub metadata: Map<String, Value>,
    /// Plan ids.
    pub updates_to: Vec<String>,
    /// How many instances are kept ready for its next orders.
    pub spares: usize,
    /// The JSON Schema that users see: the revision's, with the reserved parameters.
    pub parameters: Value,
    pub revision: Arc<Revision>,
    /// Of the revision.
    pub digest: String,
}

/// Immutable and stored. Holds all that bind, update and delete need after the plan has left the catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    pub service_id: String,
    pub service: String,
    pub plan_id: String,
    pub plan: String,
    pub version: Option<String>,
    pub blueprint: Blueprint,
    /// JSON Schema, for `Schema::new`.
    pub parameters: Value,
    /// The name of the service that `parent_reference` must be an instance of.
    pub parent: Option<String>,
    /// By the parameter that names each.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub uses: BTreeMap<String, Used>,
    pub cluster: Option<String>,
    /// A template over `instance`, `plan` and `env`.
    pub dashboard_url: Option<Value>,
    pub timeout_seconds: Option<u64>,
    /// The digests of its charts and modules, by `./path` from the catalog's root.
    pub folders: BTreeMap<String, String>,
}

/// An instance of another service, which each instance gets a binding on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["service"]))]
pub struct Used {
    /// The name of its Service.
    pub service: String,
    /// An order may leave it out.
    pub optional: bool,
}

impl Revision {
    pub fn digest(&self) -> String {
        digest::of_json(&json!(self))
    }

    /// Absent if the plan cannot be bound.
    pub fn binding(&self) -> Option<&BindingTemplate> {
        self.root()?.binding.as_ref()
    }

    /// The keys of the credentials that may change after they were handed out.
    pub fn may_change(&self) -> &[String] {
        self.binding().map_or(&[], |binding| &binding.may_change)
    }

    pub fn actions(&self) -> impl Iterator<Item = (&String, &Action)> {
        self.root().into_iter().flat_map(|root| &root.actions)
    }

    pub fn action(&self, name: &str) -> Option<&Action> {
        self.root()?.actions.get(name)
    }

    /// A template.
    pub fn backup(&self) -> Option<&Value> {
        self.root()?.backup.as_ref()
    }

    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.root()?.upgrade.as_ref()
    }

    fn root(&self) -> Option<&Composition> {
        self.blueprint.compositions.get(&self.blueprint.root)
    }
}

/// What is read at use and never pinned. The Environment's values and labels are in each `Blueprint`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Environment {
    pub secrets: BTreeMap<String, SecretSource>,
    pub clusters: BTreeMap<String, ClusterSource>,
    pub quotas: Vec<Quota>,
    pub shared_parents: Vec<SharedParent>,
    pub backups: Option<Backups>,
    /// For instances that have none of their own.
    pub maintenance_window: Option<Window>,
    pub notifications: Vec<Receiver>,
}

/// Where webhooks go.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["url", "secret"]))]
pub struct Receiver {
    pub url: String,
    /// One of `secrets`. Its `key` signs each message, and has the form `whsec_BASE64`.
    pub secret: String,
    /// By default, all.
    pub events: Option<Vec<EventType>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum EventType {
    #[serde(rename = "operation.failed")]
    OperationFailed,
    #[serde(rename = "instance.lost")]
    InstanceLost,
    #[serde(rename = "instance.expiring")]
    InstanceExpiring,
    #[serde(rename = "backup.failed")]
    BackupFailed,
    #[serde(rename = "action.failed")]
    ActionFailed,
    #[serde(rename = "rollout.stopped")]
    RolloutStopped,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backups {
    /// Each instance has a repository below it.
    pub repository: String,
    /// One of the Environment's secrets.
    pub secret: String,
    pub schedule: Schedule,
    pub keep: Retention,
    pub drill: Option<Schedule>,
    /// Of Sutler's own state.
    pub state: Schedule,
    pub timeout: Duration,
    pub image: String,
}

/// Which backups stay: the latest of each of so many hours, days, weeks and months that have one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// So many of the latest stay in any case. By default 5.
    #[serde(default = "last_kept")]
    #[schemars(range(min = 1, max = 200))]
    pub last: u8,
    #[serde(default)]
    #[schemars(range(max = 200))]
    pub hourly: u8,
    #[serde(default)]
    #[schemars(range(max = 200))]
    pub daily: u8,
    #[serde(default)]
    #[schemars(range(max = 200))]
    pub weekly: u8,
    #[serde(default)]
    #[schemars(range(max = 200))]
    pub monthly: u8,
}

fn last_kept() -> u8 {
    5
}

impl Default for Retention {
    fn default() -> Self {
        Self { last: last_kept(), hourly: 0, daily: 7, weekly: 4, monthly: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum SecretSource {
    /// A Kubernetes Secret, by default in Sutler's own namespace.
    #[serde(rename = "secretRef")]
    Secret { namespace: Option<String>, name: String },
    /// A folder with a file for each key, or one file, whose key is its name.
    File(PathBuf),
    /// For each key, the environment variable that holds it.
    Env(BTreeMap<String, String>),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterSource {
    /// One of the Environment's secrets.
    pub secret: String,
    /// Its key that holds the kubeconfig.
    #[serde(default = "kubeconfig")]
    pub key: String,
}

fn kubeconfig() -> String {
    "kubeconfig".into()
}

/// A limit on the number of instances. Each filter is a name; one that is absent matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub per: QuotaScope,
    pub platform: Option<String>,
    pub organization: Option<String>,
    pub space: Option<String>,
    pub service: Option<String>,
    pub plan: Option<String>,
    pub limit: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("enum" = ["organization", "team", "space"]))]
pub enum QuotaScope {
    #[default]
    #[serde(alias = "team")]
    Organization,
    Space,
}

/// An instance that every tenant may use as a parent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedParent {
    pub platform: String,
    pub id: String,
}
