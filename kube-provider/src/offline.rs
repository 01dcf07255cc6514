//! What can be told of manifests without a cluster.

use serde_json::Value;

use crate::{
    Cause, Loss, Ref, disks,
    fields::{items, map_at, text},
    is_stateful,
    loss::lost_protections,
};

/// Kubernetes' own kinds that are in no namespace.
const CLUSTER_SCOPED: [&str; 20] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "GatewayClass",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeSnapshotClass",
];

const IMMUTABLE_IN_A_STATEFUL_SET: [&str; 3] = ["selector", "serviceName", "podManagementPolicy"];
const IMMUTABLE_IN_A_CLAIM: [&str; 4] = ["storageClassName", "accessModes", "volumeMode", "selector"];

/// `Connection::place`, by the kind's name.
pub fn place(object: &mut Value, default_namespace: &str) {
    let at = Ref::of(object);
    // Such as ClusterIssuer. A plain Cluster is a database.
    let is_named_so = at.kind.strip_prefix("Cluster").is_some_and(|rest| !rest.is_empty()) && at.namespace.is_empty();
    if is_named_so || CLUSTER_SCOPED.iter().any(|kind| at.is(kind)) {
        map_at(object, &["metadata"]).remove("namespace");
    } else if at.namespace.is_empty() {
        map_at(object, &["metadata"]).insert("namespace".into(), default_namespace.into());
    }
}

/// Why a change from one set of manifests to another would be refused, as far as they show it.
pub fn objections(before: &[Value], after: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    for old in before {
        let at = Ref::of(old);
        let mut causes = Vec::new();
        match after.iter().find(|new| Ref::of(new) == at) {
            None => causes.extend(is_stateful(old).then_some(Cause::Removed)),
            Some(new) => {
                causes.extend(lost_protections(old, new).into_iter().map(Cause::Unprotected));
                causes.extend(replacement(old, new));
                found.extend(disks::keep_sizes(&mut new.clone(), old, false).err().map(|error| error.message));
                let claims = disks::scaled_away(old, new).into_iter().flat_map(|it| it.1);
                let lost = claims.map(|name| Loss { at: Ref::claim("", &name), cause: Cause::ScaledAway(at.clone()) });
                found.extend(lost.map(|loss| format!("it would {loss}")));
            }
        }
        found.extend(causes.into_iter().map(|cause| format!("it would {}", Loss { at: at.clone(), cause })));
    }
    found
}

fn replacement(old: &Value, new: &Value) -> Option<Cause> {
    let of_claim = |claim: &Value| IMMUTABLE_IN_A_CLAIM.map(|field| claim["spec"][field].clone());
    let of_templates = |set| {
        let templates = items(set, "/spec/volumeClaimTemplates").iter();
        templates.map(|it| (text(it, "/metadata/name"), of_claim(it))).collect::<Vec<_>>()
    };
    let immutable: &[&str] = match Ref::of(old) {
        at if at.is("StatefulSet") => &IMMUTABLE_IN_A_STATEFUL_SET,
        at if at.is("PersistentVolumeClaim") => &IMMUTABLE_IN_A_CLAIM,
        _ => return None,
    };
    let mut fields: Vec<_> =
        immutable.iter().copied().filter(|field| old["spec"][field] != new["spec"][field]).collect();
    fields.extend((of_templates(old) != of_templates(new)).then_some("volumeClaimTemplates"));
    (!fields.is_empty()).then(|| Cause::Replaced(fields.join(", ")))
}
