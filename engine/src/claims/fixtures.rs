//! A claim and its ready instance, for tests to vary.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    ClaimKey, ClaimKind, ClaimResource,
    instance::{BindingSnapshot, InstanceSnapshot},
};
use crate::records::PhaseName;

pub const NOW: Timestamp = Timestamp::UNIX_EPOCH;

pub fn object(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

pub fn claim() -> ClaimResource {
    let kind = ClaimKind { group: "example.test".into(), kind: "Note".into(), plural: "notes".into() };
    let key = ClaimKey { kind, namespace: "shop".into(), name: "a".into() };
    ClaimResource { key, uid: "uid".into(), generation: Some(1), ..ClaimResource::default() }
}

fn operation(kind: &str, state: &str) -> Value {
    json!({"operation": "", "kind": kind, "state": state, "description": "", "refused": false, "usable": true})
}

pub fn instance() -> InstanceSnapshot {
    let view = json!({
        "id": "id", "name": "a", "slug": "slug", "serviceId": "note-id", "service": "note", "planId": "small-id",
        "plan": "small", "revision": "", "createdAt": NOW, "established": true, "standing": "ready", "message": "",
        "bindings": 0, "lastOperation": operation("create", "succeeded"),
        "owner": {"platform": "kubernetes", "organization": "shop", "space": "shop-uid"},
        "claim": {
            "group": "example.test", "kind": "Note", "plural": "notes", "namespace": "shop", "name": "a", "uid": "uid",
            "cluster": "", "bindingType": "note",
        },
    });
    InstanceSnapshot {
        view: serde_json::from_value(view).unwrap(),
        revision: Default::default(),
        next_revision: None,
        parameters: Map::new(),
        last_attempt: None,
        bindings: Vec::new(),
    }
}

pub fn binding(id: &str, standing: PhaseName) -> BindingSnapshot {
    let (state, digest) = match standing {
        PhaseName::Creating => ("in progress", None),
        PhaseName::Failed => ("failed", None),
        PhaseName::Expired => ("succeeded", None),
        _ => ("succeeded", Some("digest".into())),
    };
    let last = operation("bind", state);
    let view = json!({"id": id, "createdAt": NOW, "standing": standing, "message": "cause", "lastOperation": last});
    BindingSnapshot { view: serde_json::from_value(view).unwrap(), digest }
}
