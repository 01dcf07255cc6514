//! Whether an object is ready, by its own status.

use serde_json::Value;
use sutler_compositions::provider::Health::{self, Failed, Ready, Waiting};

use crate::{
    Ref, disks,
    fields::{items, number, text},
    operators,
};

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(object, "/status/conditions").iter().find(|condition| condition["type"] == kind)
}

pub fn holds<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    condition(object, kind).filter(|condition| condition["status"] == status)
}

pub fn words(condition: &Value) -> String {
    let parts = [text(condition, "/reason"), text(condition, "/message").trim()];
    let words = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
    if words.is_empty() { format!("{} is {}", text(condition, "/type"), text(condition, "/status")) } else { words }
}

/// Whether the controller has seen the latest spec.
pub fn is_observed(object: &Value) -> bool {
    let at = Ref::of(object);
    let always_reports = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"].iter().any(|kind| at.is(kind));
    number(object, "/status/observedGeneration")
        .map_or(!always_reports, |seen| seen >= number(object, "/metadata/generation").unwrap_or(0))
}

/// Whether a Job's disappearance would be in order: it has completed, or it cleans up after itself and has not failed.
pub fn is_expendable_job(object: &Value) -> bool {
    let expires = !object["spec"]["ttlSecondsAfterFinished"].is_null() && holds(object, "Failed", "True").is_none();
    Ref::of(object).is("Job") && (expires || holds(object, "Complete", "True").is_some())
}

pub fn of(object: &Value) -> Health {
    let at = Ref::of(object);
    let unless = |ready: bool, reason: &str| if ready { Ready } else { Waiting(reason.to_owned()) };
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Waiting("it is being deleted".into());
    }
    if !is_observed(object) {
        return Waiting("its controller has not seen the change yet".into());
    }
    match if at.is_custom() { "" } else { at.kind.as_str() } {
        "Deployment" => deployment(object),
        "StatefulSet" => stateful_set(object),
        "ReplicaSet" => counts(object, replicas(object), &["readyReplicas", "availableReplicas"]),
        "DaemonSet" => {
            let wanted = number(object, "/status/desiredNumberScheduled").unwrap_or(0);
            let rolls = text(object, "/spec/updateStrategy/type") != "OnDelete";
            counts(object, wanted, &["updatedNumberScheduled", "numberReady", "numberAvailable"][usize::from(!rolls)..])
        }
        "Pod" => match text(object, "/status/phase") {
            "Failed" => Failed("it has failed".into()),
            phase => unless(phase == "Succeeded" || holds(object, "Ready", "True").is_some(), "it is not ready"),
        },
        "Job" => match holds(object, "Failed", "True") {
            Some(failed) => Failed(words(failed)),
            None => unless(holds(object, "Complete", "True").is_some(), "it has not completed"),
        },
        "PersistentVolumeClaim" => match text(object, "/status/phase") {
            "Bound" => unless(!disks::is_growing(object), "its volume has not grown yet"),
            "Lost" => Failed("its volume is lost".into()),
            _ => Waiting("it has no volume yet".into()),
        },
        "Service" if object["spec"]["type"] == "LoadBalancer" => {
            unless(!items(object, "/status/loadBalancer/ingress").is_empty(), "its load balancer has no address yet")
        }
        "CustomResourceDefinition" => match holds(object, "NamesAccepted", "False") {
            Some(refused) => Failed(words(refused)),
            None => unless(holds(object, "Established", "True").is_some(), "it is not established yet"),
        },
        // The others of Kubernetes' own kinds need no controller, or report as operators do.
        _ => operators::readiness(object),
    }
}

fn replicas(object: &Value) -> i64 {
    number(object, "/spec/replicas").unwrap_or(1)
}

fn counts(object: &Value, wanted: i64, fields: &[&str]) -> Health {
    let count = |field: &str| object["status"][field].as_i64().unwrap_or(0);
    match fields.iter().map(|field| count(field)).min() {
        Some(least) if least < wanted => Waiting(format!("{least} of {wanted} pods are up to date and ready")),
        _ if count("replicas") > wanted => Waiting("old pods are still running".into()),
        _ => Ready,
    }
}

fn deployment(object: &Value) -> Health {
    let health = counts(object, replicas(object), &["updatedReplicas", "readyReplicas", "availableReplicas"]);
    let stalled = condition(object, "Progressing").filter(|it| it["reason"] == "ProgressDeadlineExceeded");
    match (health, stalled, holds(object, "ReplicaFailure", "True")) {
        (Ready, ..) => Ready,
        (_, Some(stalled), refused) => Failed(words(refused.unwrap_or(stalled))),
        (_, None, Some(refused)) => Waiting(words(refused)),
        (health, ..) => health,
    }
}

fn stateful_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let held_back = match text(object, "/spec/updateStrategy/type") {
        "OnDelete" => wanted,
        _ => number(object, "/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0),
    };
    let updated = number(object, "/status/updatedReplicas").unwrap_or(0);
    let rolled = held_back > 0 || object["status"]["currentRevision"] == object["status"]["updateRevision"];
    match counts(object, wanted, &["readyReplicas", "availableReplicas"]) {
        Ready if updated < wanted - held_back || (!rolled && wanted > 0) => {
            Waiting(format!("{updated} of {wanted} pods are up to date"))
        }
        health => health,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn readiness_of(kind: &str, spec: Value, status: Value) -> &'static str {
        let api_version = if kind == "Database" { "example.org/v1" } else { "v1" };
        let metadata = json!({"generation": 2});
        match of(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}),
        ) {
            Ready => "ready",
            Waiting(_) => "waiting",
            Failed(_) => "failed",
        }
    }

    #[test]
    fn workloads_are_ready_only_when_this_generation_is_rolled_out() {
        let rolled = json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2,
            "availableReplicas": 2, "currentRevision": "b", "updateRevision": "b"});
        for kind in ["Deployment", "StatefulSet"] {
            assert_eq!(readiness_of(kind, json!({"replicas": 2}), rolled.clone()), "ready");
            assert_eq!(readiness_of(kind, json!({"replicas": 0}), json!({})), "waiting");
            for (field, value) in
                [("observedGeneration", 1), ("replicas", 3), ("updatedReplicas", 1), ("readyReplicas", 1)]
            {
                let mut status = rolled.clone();
                status[field] = value.into();
                assert_eq!(readiness_of(kind, json!({"replicas": 2}), status), "waiting", "{kind} {field}");
            }
        }
    }

    #[test]
    fn other_kinds_follow_their_own_rules() {
        let with = |kind: &str, status: &str| json!({"conditions": [{"type": kind, "status": status}]});
        let balancer = json!({"type": "LoadBalancer"});
        let stale = json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]});
        let claim = json!({"resources": {"requests": {"storage": "2Gi"}}});
        for (kind, spec, status, expected) in [
            ("Service", balancer.clone(), json!({}), "waiting"),
            ("Service", balancer, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}), "ready"),
            ("Job", json!({}), json!({"active": 1}), "waiting"),
            ("Job", json!({}), with("Complete", "True"), "ready"),
            ("Job", json!({}), with("Failed", "True"), "failed"),
            (
                "PersistentVolumeClaim",
                claim.clone(),
                json!({"phase": "Bound", "capacity": {"storage": "1Gi"}}),
                "waiting",
            ),
            ("PersistentVolumeClaim", claim, json!({"phase": "Bound", "capacity": {"storage": "2048Mi"}}), "ready"),
            ("Database", json!({}), with("Ready", "False"), "waiting"),
            ("Database", json!({}), with("Synced", "False"), "waiting"),
            ("Database", json!({}), stale, "waiting"),
            ("Database", json!({}), with("Ready", "True"), "ready"),
            ("Database", json!({}), with("Stalled", "True"), "failed"),
        ] {
            assert_eq!(readiness_of(kind, spec, status.clone()), expected, "{kind} {status}");
        }
    }
}
