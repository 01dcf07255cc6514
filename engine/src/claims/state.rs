//! Names the state of a claim and its instance. Nothing here reads or writes anything.

use serde_json::{Map, Value};
use sutler_catalog::Service;

use super::{ClaimCondition, ClaimReason as Reason, ClaimResource, desired::DesiredSpec, instance::InstanceSnapshot};
use crate::queries::InstanceView;
use crate::records::{OperationKind, OperationState, PhaseName};

pub(super) enum State<'a> {
    /// Another broker serves the claim.
    Foreign,
    /// The claim is being deleted, and has no instance that must go first.
    Finalized,
    /// The claim is being deleted, and so is its instance.
    Deleting(ClaimCondition),
    /// The claim is being deleted, and its instance must go first.
    DeleteDue(&'a InstanceSnapshot),
    /// It has no instance, and may order one.
    Absent,
    /// It has no instance, and may take up this one.
    Unclaimed(&'a InstanceSnapshot),
    /// It has no instance, and cannot get one now.
    Blocked(ClaimCondition),
    Claimed(&'a InstanceSnapshot),
}

impl<'a> State<'a> {
    /// `instance` is the one that the claim stands for, and `service` the one that offers its kind.
    pub fn of(
        claim: &ClaimResource,
        instance: Option<&'a InstanceSnapshot>,
        service: Option<&Service>,
        broker: &str,
    ) -> Self {
        match instance {
            Some(own) if own.is_claimed_by(&claim.uid) => Self::with_own(claim, own),
            _ if claim.status.broker.as_ref().is_some_and(|other| other != broker) => Self::Foreign,
            _ if claim.is_terminating => Self::Finalized,
            Some(instance) => Self::with_existing(claim, instance, service),
            None => Self::without_instance(claim),
        }
    }

    fn with_own(claim: &ClaimResource, instance: &'a InstanceSnapshot) -> Self {
        let view = &instance.view;
        match (view.standing, view.last_operation.state) {
            _ if !claim.is_terminating => Self::Claimed(instance),
            _ if !claim.deletes_instance() => Self::Finalized,
            (PhaseName::Deleting, OperationState::Failed) => {
                Self::Deleting(Reason::DeleteFailed.because(&view.message))
            }
            (PhaseName::Deleting, _) => Self::Deleting(Reason::Deleting.because(&view.message)),
            _ => Self::DeleteDue(instance),
        }
    }

    fn with_existing(claim: &ClaimResource, instance: &'a InstanceSnapshot, service: Option<&Service>) -> Self {
        let view = &instance.view;
        let is_of_this_kind = service.is_some_and(|service| service.id == view.service_id);
        Self::Blocked(match &view.claim {
            Some(other) => Reason::InUse.because(format!("{} {} still has the instance", other.kind, other.name)),
            None if view.standing == PhaseName::Deleting => {
                Reason::Deleting.because("waiting for the earlier instance of this name to be deleted")
            }
            None if !is_of_this_kind && claim.spec.instance.as_ref() == Some(&view.id) => {
                Reason::Refused.because(format!("instance '{}' is of service {}", view.id, view.service))
            }
            None => return Self::Unclaimed(instance),
        })
    }

    fn without_instance(claim: &ClaimResource) -> Self {
        Self::Blocked(match (&claim.spec.instance, &claim.status.instance) {
            (Some(named), _) => Reason::InstanceNotFound.because(format!("this namespace has no instance '{named}'")),
            // An empty instance must not quietly take the place of one that held data.
            (None, Some(_)) => Reason::InstanceGone
                .because("its instance has been deleted; delete the claim and apply it again to order an empty one"),
            (None, None) => return Self::Absent,
        })
    }
}

/// How a claimed instance stands to the spec.
#[derive(Debug, PartialEq)]
pub(super) enum SyncState {
    /// No request is due. This is the Synced condition.
    Settled(ClaimCondition),
    /// An update is due, with this merge patch of the parameters.
    OutOfDate(Map<String, Value>),
}

impl SyncState {
    pub fn of(claim: &ClaimResource, instance: &InstanceSnapshot, desired: &DesiredSpec) -> Self {
        let (view, last) = (&instance.view, &instance.view.last_operation);
        let patch = merge_patch(&instance.parameters, &desired.parameters);
        let attempt = instance.attempt(&desired.request_id);
        // A new name alone gets one attempt, and is no reason to report a failure.
        let is_named = view.name == claim.key.name || attempt.is_some();
        let is_synced = patch.is_empty() && desired.plan_id == view.plan_id && view.established && is_named;
        Self::Settled(match (last.state, attempt.and_then(|attempt| attempt.failure.clone())) {
            _ if view.standing == PhaseName::Deleting => Reason::Deleting.because(&view.message),
            (OperationState::InProgress, _) if last.kind == OperationKind::Create => {
                Reason::Creating.because(&last.description)
            }
            (OperationState::InProgress, _) => Reason::Updating.because(&last.description),
            _ if is_synced => Reason::Synced.into(),
            (_, Some(failure)) => failure,
            _ if view.standing == PhaseName::Paused => Reason::Paused.because("the operator has paused the instance"),
            _ => return Self::OutOfDate(patch),
        })
    }
}

/// The Ready condition of a claimed instance. `bound` tells of its binding and Secret.
pub(super) fn ready(view: &InstanceView, synced: &ClaimCondition, bound: ClaimCondition) -> ClaimCondition {
    match view.standing {
        PhaseName::Creating => Reason::Creating.because(&view.message),
        PhaseName::Deleting => Reason::Deleting.because(&view.message),
        // The update may have been stored after `view` was read.
        PhaseName::Ready | PhaseName::Updating if synced.reason == Reason::Updating => synced.clone(),
        PhaseName::Updating => Reason::Updating.because(&view.message),
        _ if view.last_operation.usable => bound,
        PhaseName::Lost => Reason::Lost.because(&view.message),
        _ if view.established => Reason::Degraded.because(&view.message),
        _ => Reason::Failed.because(&view.message),
    }
}

/// The JSON merge patch that makes one object into another.
fn merge_patch(from: &Map<String, Value>, to: &Map<String, Value>) -> Map<String, Value> {
    let change = |key: &String| match (from.get(key).unwrap_or(&Value::Null), to.get(key).unwrap_or(&Value::Null)) {
        (old, new) if old == new => None,
        (Value::Object(old), Value::Object(new)) => Some((key.clone(), merge_patch(old, new).into())),
        (_, new) => Some((key.clone(), new.clone())),
    };
    from.keys().chain(to.keys()).filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::claims::fixtures::{claim, instance, object};
    use crate::claims::instance::Attempt;

    /// The name of the state, or of the reason that it carries.
    fn state(edit: impl FnOnce(&mut ClaimResource, &mut Option<InstanceSnapshot>)) -> &'static str {
        let (mut claim, mut instance) = (claim(), Some(instance()));
        edit(&mut claim, &mut instance);
        match State::of(&claim, instance.as_ref(), None, "here") {
            State::Foreign => "Foreign",
            State::Finalized => "Finalized",
            State::DeleteDue(_) => "DeleteDue",
            State::Absent => "Absent",
            State::Unclaimed(_) => "Unclaimed",
            State::Claimed(_) => "Claimed",
            State::Deleting(condition) | State::Blocked(condition) => condition.reason.name(),
        }
    }

    fn view(instance: &mut Option<InstanceSnapshot>) -> &mut InstanceView {
        &mut instance.as_mut().unwrap().view
    }

    #[test]
    fn only_a_claim_that_never_had_an_instance_orders_one() {
        assert_eq!(state(|_, it| *it = None), "Absent");
        assert_eq!(state(|claim, it| (*it, claim.status.instance) = (None, Some("id".into()))), "InstanceGone");
        assert_eq!(state(|claim, it| (*it, claim.spec.instance) = (None, Some("id".into()))), "InstanceNotFound");
        assert_eq!(state(|claim, it| (*it, claim.status.broker) = (None, Some("there".into()))), "Foreign");
        assert_eq!(state(|claim, _| claim.status.broker = Some("there".into())), "Claimed");
    }

    #[test]
    fn only_a_free_instance_of_the_same_service_is_taken_up() {
        assert_eq!(state(|_, it| view(it).claim = None), "Unclaimed");
        assert_eq!(state(|claim, _| claim.uid = "another".into()), "InUse");
        assert_eq!(state(|claim, it| (view(it).claim, claim.spec.instance) = (None, Some("id".into()))), "Refused");
        let deleting = |view: &mut InstanceView| (view.claim, view.standing) = (None, PhaseName::Deleting);
        assert_eq!(state(|_, it| deleting(view(it))), "Deleting");
    }

    #[test]
    fn a_claim_deletes_only_its_own_instance_and_only_if_it_says_so() {
        let deleted = |policy: &str, edit: fn(&mut InstanceView)| {
            state(|claim, instance| {
                (claim.is_terminating, claim.spec.deletion_policy) = (true, Some(policy.into()));
                edit(view(instance));
            })
        };
        assert_eq!(deleted("Delete", |_| {}), "DeleteDue");
        assert_eq!(deleted("Keep", |_| {}), "Finalized");
        assert_eq!(deleted("Delete", |view| view.claim = None), "Finalized");
        let fail = |it: &mut InstanceView| {
            (it.standing, it.last_operation.state) = (PhaseName::Deleting, OperationState::Failed);
        };
        assert_eq!(deleted("Delete", fail), "DeleteFailed");
    }

    #[test]
    fn a_failed_attempt_is_not_made_again_until_the_request_changes() {
        let desired = |request_id: &str| DesiredSpec {
            plan_id: "small-id".into(),
            parameters: object(json!({"colour": "blue"})),
            request_id: request_id.into(),
        };
        let (mut instance, failure) = (instance(), Reason::Failed.because("aborted by admin"));
        instance.last_attempt = Some(Attempt { request_id: "first".into(), failure: Some(failure.clone()) });
        let sync = |instance: &InstanceSnapshot, id| SyncState::of(&claim(), instance, &desired(id));
        assert_eq!(sync(&instance, "first"), SyncState::Settled(failure));
        assert_eq!(sync(&instance, "second"), SyncState::OutOfDate(desired("").parameters));
        instance.parameters = desired("").parameters;
        assert_eq!(sync(&instance, "second"), SyncState::Settled(Reason::Synced.into()));
        instance.view.established = false;
        assert_eq!(sync(&instance, "second"), SyncState::OutOfDate(Map::new()));
        instance.view.standing = PhaseName::Paused;
        assert!(matches!(sync(&instance, "second"), SyncState::Settled(it) if it.reason == Reason::Paused));
    }

    #[test]
    fn a_failed_change_leaves_a_claim_ready_and_a_new_one_does_not() {
        let mut view = instance().view;
        let reason = |view: &InstanceView, synced: Reason| ready(view, &synced.into(), Reason::Ready.into()).reason;
        assert_eq!(reason(&view, Reason::Failed), Reason::Ready);
        assert_eq!(reason(&view, Reason::Updating), Reason::Updating);
        (view.standing, view.last_operation.usable) = (PhaseName::Degraded, false);
        assert_eq!(reason(&view, Reason::Synced), Reason::Degraded);
        (view.standing, view.established) = (PhaseName::Failed, false);
        assert_eq!(reason(&view, Reason::Failed), Reason::Failed);
    }

    #[test]
    fn a_merge_patch_removes_adds_and_changes_at_every_depth() {
        let from = object(json!({"same": 1, "gone": 2, "deep": {"gone": 1, "list": [1]}, "retyped": {"a": 1}}));
        let to = object(json!({"same": 1, "deep": {"list": [2], "new": {}}, "retyped": 1}));
        let mut patched = Value::from(from.clone());
        json_patch::merge(&mut patched, &merge_patch(&from, &to).into());
        assert_eq!(object(patched), to);
        assert!(merge_patch(&to, &to).is_empty());
    }
}
