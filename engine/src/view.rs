//! What callers are shown of records. Only `Credentials` holds a secret.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Claimant, OperationKind, OperationState, Owner, Standing,
    record::{Binding, Instance, Operation, Token, Work},
};

/// How one operation stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The token by which to poll it.
    pub operation: String,
    pub kind: OperationKind,
    pub state: OperationState,
    /// What it waits for, or why it failed. May be empty.
    pub description: String,
    /// It failed because a safeguard said no.
    pub refused: bool,
    /// The instance can be used as before.
    pub usable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceView {
    pub id: String,
    pub name: String,
    pub slug: String,
    pub owner: Owner,
    pub service_id: String,
    pub service: String,
    pub plan_id: String,
    pub plan: String,
    pub revision: String,
    pub version: Option<String>,
    pub cluster: Option<String>,
    /// The id of its parent.
    pub parent: Option<String>,
    pub dashboard_url: Option<String>,
    pub created_at: Timestamp,
    /// It has been ready once.
    pub established: bool,
    pub standing: Standing,
    /// The root cause in one line. Empty when all is well.
    pub message: String,
    pub last_operation: Progress,
    pub bindings: usize,
    /// The Kubernetes claim that has it.
    pub claim: Option<Claimant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingView {
    pub id: String,
    pub app: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub renew_before: Option<Timestamp>,
    pub standing: Standing,
    pub message: String,
    pub last_operation: Progress,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    pub binding: BindingView,
    /// `credentials` and whatever else the composition gives, under OSB's names. Nulls are left out.
    pub answer: Map<String, Value>,
    /// As given, without the secret ones.
    pub parameters: Map<String, Value>,
}

impl Work {
    pub(crate) fn progress_of(&self, operation: &Operation) -> Progress {
        let token = Token { kind: operation.kind, slug: self.slug.clone(), generation: operation.generation };
        let is_whole = !self.is_closed() || (self.operation.refused && self.operation.state == OperationState::Failed);
        Progress {
            operation: token.to_string(),
            kind: operation.kind,
            state: operation.state,
            description: operation.description.clone(),
            refused: operation.refused,
            usable: self.established && is_whole && self.status.condition.standing == Standing::Ready,
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress_of(&self.operation)
    }

    fn root_cause(&self) -> String {
        let is_current = self.operation.is_running() || self.is_closed();
        if is_current { &self.operation.description } else { &self.status.condition.message }.clone()
    }
}

impl From<&Instance> for InstanceView {
    fn from(instance: &Instance) -> Self {
        let (spec, work) = (&instance.spec, &instance.work);
        Self {
            id: instance.id.clone(),
            name: instance.display_name().to_owned(),
            slug: work.slug.clone(),
            owner: work.owner.clone(),
            service_id: spec.service_id.clone(),
            service: spec.service.clone(),
            plan_id: spec.plan_id.clone(),
            plan: spec.plan.clone(),
            revision: spec.revision.clone(),
            version: spec.version.clone(),
            cluster: instance.cluster.clone(),
            parent: instance.parent.as_ref().map(|parent| parent.id.clone()),
            dashboard_url: spec.dashboard_url.clone(),
            created_at: work.created_at,
            established: work.established,
            standing: instance.standing(),
            message: work.root_cause(),
            last_operation: work.progress(),
            bindings: instance.bindings.len(),
            claim: instance.claim.clone(),
        }
    }
}

impl From<&Binding> for BindingView {
    fn from(binding: &Binding) -> Self {
        Self {
            id: binding.id.clone(),
            app: binding.app.clone(),
            created_at: binding.work.created_at,
            expires_at: binding.expires_at,
            renew_before: binding.renew_before(),
            standing: binding.standing(),
            message: binding.work.root_cause(),
            last_operation: binding.work.progress(),
        }
    }
}
