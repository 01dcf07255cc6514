//! What callers are shown of records. Only `Credentials` holds a secret.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::records::{
    Begun, Binding, Claimant, Common, Condition, Instance, Operation, OperationKind, OperationState, Outcome, Owner,
    Phase, PhaseName, Subject, Token,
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
    /// The same with the names that its platform has given, in the place of ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_owner: Option<Owner>,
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
    pub standing: PhaseName,
    /// Of a paused instance: `degraded`, `lost` or `failed`, if it was so when it was paused.
    #[serde(default)]
    pub trouble: Option<PhaseName>,
    /// The root cause in one line. Empty when all is well.
    pub message: String,
    pub last_operation: Progress,
    pub bindings: usize,
    /// The Kubernetes claim that has it.
    pub claim: Option<Claimant>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<DeletedView>,
}

/// Of an instance that is deleted, and can be brought back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedView {
    /// The id that it had, and that an undelete gives back.
    pub former_id: String,
    pub at: Timestamp,
    /// It is purged then, or once its deleted children are. One that was imported stays until it is purged.
    pub kept_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingView {
    pub id: String,
    pub app: Option<String>,
    /// The id of the instance whose `uses` it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub renew_before: Option<Timestamp>,
    pub standing: PhaseName,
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

/// An accepted request. Pass it to `Queries::wait`, or poll with its token.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub subject: Subject,
    /// It had been asked for before, and this request changed nothing.
    pub repeat: bool,
    pub progress: Progress,
    pub dashboard_url: Option<String>,
    /// The operation that the request has stored.
    pub(crate) begun: Option<Begun>,
}

impl Receipt {
    pub(crate) fn new(subject: Subject, common: &Common, repeat: bool) -> Self {
        Self {
            subject,
            repeat,
            progress: Progress::of(common),
            dashboard_url: None,
            begun: (!repeat).then(|| Begun::of(common)),
        }
    }

    /// To wait for an operation that was polled.
    pub fn of_poll(subject: Subject, progress: Progress) -> Self {
        Self { subject, repeat: true, progress, dashboard_url: None, begun: None }
    }

    pub(crate) fn for_instance(instance: &Instance, repeat: bool) -> Self {
        let receipt = Self::new(Subject::Instance(instance.reference()), &instance.common, repeat);
        Self { dashboard_url: instance.desired_spec().dashboard_url.clone(), ..receipt }
    }
}

impl Progress {
    /// Of the latest operation.
    pub(crate) fn of(common: &Common) -> Self {
        Self::of_operation(common, &common.operation)
    }

    pub(super) fn of_operation(common: &Common, operation: &Operation) -> Self {
        let token = Token { kind: operation.kind(), slug: common.slug.clone(), generation: operation.generation };
        Self {
            operation: token.to_string(),
            kind: operation.kind(),
            state: operation.state(),
            description: operation.description.clone(),
            refused: operation.outcome == Outcome::Refused,
            usable: common.phase() != Phase::Deleting && common.status.condition == Condition::Ready,
        }
    }
}

impl From<&Instance> for InstanceView {
    fn from(instance: &Instance) -> Self {
        let (spec, common) = (instance.requested_spec(), &instance.common);
        Self {
            id: instance.id.clone(),
            name: instance.display_name().to_owned(),
            slug: common.slug.clone(),
            owner: common.owner.clone(),
            named_owner: instance.named_owner(),
            service_id: spec.service_id.clone(),
            service: spec.service.clone(),
            plan_id: spec.plan_id.clone(),
            plan: spec.plan.clone(),
            revision: spec.revision.clone(),
            version: spec.version.clone(),
            cluster: instance.cluster.clone(),
            parent: instance.parent.as_ref().map(|parent| parent.id.clone()),
            dashboard_url: spec.dashboard_url.clone(),
            created_at: instance.deletion.as_ref().and(instance.first_ordered_at).unwrap_or(common.created_at),
            established: instance.is_established(),
            standing: instance.standing(),
            trouble: Some(instance.worst_standing()).filter(|worst| *worst != instance.standing()),
            message: instance.root_cause().into(),
            last_operation: Progress::of(common),
            bindings: instance.bindings.len(),
            claim: instance.claim.clone(),
            deleted: instance.deletion.as_ref().map(|deletion| DeletedView {
                former_id: instance.identity(spec).id,
                at: deletion.at,
                kept_until: deletion.until,
            }),
        }
    }
}

impl From<&Binding> for BindingView {
    fn from(binding: &Binding) -> Self {
        Self {
            id: binding.id.clone(),
            app: binding.app.clone(),
            user: binding.user.clone(),
            created_at: binding.common.created_at,
            expires_at: binding.expires_at,
            renew_before: binding.renew_before(),
            standing: binding.standing(),
            message: binding.common.root_cause().into(),
            last_operation: Progress::of(&binding.common),
        }
    }
}
