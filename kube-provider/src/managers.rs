//! Who else has set an object's fields, and which of those fields are theirs to keep.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sutler_compositions::provider::Result;

use crate::{
    Connection, Live, Manager, Ref, ResourceClient,
    fields::{self, items, map_at, text},
};

/// How the field managers of the tools that people edit with begin.
const PEOPLE: [&str; 10] =
    ["kubectl", "oc", "k9s", "dashboard", "headlamp", "lens", "node-fetch", "mozilla", "curl", "rancher"];

/// What certificate injectors, service meshes and managed clusters set in a webhook.
const WEBHOOK_SETTINGS: [&str; 2] = ["failurePolicy", "namespaceSelector"];

/// What is kept of an object's `managedFields`.
#[derive(Clone, Default)]
pub(crate) struct Managers {
    /// The fields of each controller, apart from the status.
    controllers: Vec<Value>,
    /// Someone has scaled it to zero. The API server does not record who.
    is_scaled_to_zero: bool,
    pub helm_applied: bool,
    /// Helm wrote it without server-side apply, as Helm 3 does.
    pub helm_updated: bool,
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/metadata/managedFields").iter().filter(|entry| entry["subresource"] != "status")
}

fn is_person(entry: &Value) -> bool {
    let manager = text(entry, "/manager").to_ascii_lowercase();
    PEOPLE.contains(&manager.as_str()) || PEOPLE.iter().any(|tool| manager.starts_with(&format!("{tool}-")))
}

fn is_helms(entry: &Value, operation: &str) -> bool {
    entry["manager"] == Manager::HELM && entry["operation"] == operation && entry["subresource"].is_null()
}

impl Managers {
    pub fn of(object: &Value) -> Self {
        let is_controller = |entry: &&Value| !is_person(entry) && !Manager::NAMES.contains(&text(entry, "/manager"));
        Self {
            controllers: entries(object).filter(is_controller).map(|entry| entry["fieldsV1"].clone()).collect(),
            is_scaled_to_zero: is_scaled_to_zero(object),
            helm_applied: entries(object).any(|entry| is_helms(entry, "Apply")),
            helm_updated: entries(object).any(|entry| is_helms(entry, "Update")),
        }
    }
}

fn is_scaled_to_zero(object: &Value) -> bool {
    object["spec"]["replicas"] == 0 && !entries(object).any(|entry| has_replicas(&entry["fieldsV1"]))
}

/// The replicas, if a person may have set them. That is drift even after Sutler has left the field to an autoscaler.
pub(crate) fn scaled_by_hand(object: &Value) -> Option<Value> {
    let has_scaled = |entry: &Value| is_person(entry) && has_replicas(&entry["fieldsV1"]);
    let may_have = is_scaled_to_zero(object) || entries(object).any(has_scaled);
    may_have.then(|| json!({"replicas": object["spec"]["replicas"]}))
}

fn has_replicas(set: &Value) -> bool {
    set["f:spec"]["f:replicas"].is_object()
}

pub(crate) fn autoscales(autoscaler: &Value, target: &Ref) -> bool {
    let (at, scaled) = (Ref::of(autoscaler), &autoscaler["spec"]["scaleTargetRef"]);
    at.is("HorizontalPodAutoscaler")
        && at.namespace == target.namespace
        && scaled["kind"] == target.kind
        && scaled["name"] == target.name
}

/// Empty, or white space in base64, such as `Cg==`.
fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => STANDARD.decode(text).is_ok_and(|bytes| bytes.trim_ascii().is_empty()),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Removes the fields that are in a set of managed fields, and that `yields` says so of.
fn remove_managed(value: &mut Value, set: &Value, yields: &dyn Fn(&str, &Value) -> bool) {
    match value {
        Value::Object(map) => map.retain(|key, inner| {
            let Some(set) = set.get(format!("f:{key}")) else { return true };
            // An empty map whose keys the controller has added.
            let is_whole = set.as_object().is_some_and(|set| set.is_empty() || set.contains_key("."));
            let goes = is_whole && yields(key, inner);
            remove_managed(inner, set, yields);
            !goes
        }),
        Value::Array(list) => {
            let members = fields::members(set);
            for item in list {
                if let Some(set) = fields::set_of(item, &members) {
                    remove_managed(item, set, yields);
                }
            }
        }
        _ => {}
    }
}

impl ResourceClient<'_> {
    /// Takes out of `desired` what a controller has set and is meant to set. Applying then leaves that alone.
    pub(crate) async fn yield_to_controllers(&self, desired: &mut Value, live: &Live) -> Result<()> {
        let at = Ref::of(desired);
        let is_webhook = at.is("MutatingWebhookConfiguration") || at.is("ValidatingWebhookConfiguration");
        let yields = |key: &str, value: &Value| {
            is_placeholder(value) || key == "caBundle" || (is_webhook && WEBHOOK_SETTINGS.contains(&key))
        };
        live.managers.controllers.iter().for_each(|set| remove_managed(desired, set, &yields));
        let Managers { controllers, is_scaled_to_zero, .. } = &live.managers;
        let is_contested =
            !desired["spec"]["replicas"].is_null() && (*is_scaled_to_zero || controllers.iter().any(has_replicas));
        // One that has an owner is KEDA's or the like, which scales to zero for it.
        let goes_to_zero = |it: &Value| it["spec"]["minReplicas"] == 0 || it["metadata"]["ownerReferences"].is_array();
        if is_contested && self.autoscalers(&at).await?.iter().any(|it| !is_scaled_to_zero || goes_to_zero(it)) {
            map_at(desired, &["spec"]).remove("replicas");
        }
        Ok(())
    }

    async fn autoscalers(&self, target: &Ref) -> Result<Vec<Value>> {
        let like = Ref::new("autoscaling/v2", "HorizontalPodAutoscaler", &target.namespace, "");
        let is_leaving = |autoscaler: &Value| {
            let owners = items(autoscaler, "/metadata/ownerReferences");
            let owns = |at: &Ref| owners.iter().any(|owner| owner["kind"] == at.kind && owner["name"] == at.name);
            self.leaving.iter().any(|at| *at == Ref::of(autoscaler) || owns(at))
        };
        // Without the right to list them, Sutler sees none.
        let listed = self.api.list(&like, ("labelSelector", "")).await;
        let mut autoscalers = listed.or_else(|error| if error.permanent { Ok(Vec::new()) } else { Err(error) })?;
        autoscalers.retain(|autoscaler| autoscales(autoscaler, target) && !is_leaving(autoscaler));
        Ok(autoscalers)
    }
}

impl Connection {
    /// Makes the fields that Helm updated count as applied, or no later change could remove them.
    pub(crate) async fn convert_helm_updates(&self, at: &Ref) -> Result<()> {
        let object = self.get_whole(at).await?;
        let is_either = |entry: &Value| is_helms(entry, "Update") || is_helms(entry, "Apply");
        let (helms, mut entries): (Vec<_>, Vec<_>) =
            items(&object, "/metadata/managedFields").iter().cloned().partition(is_either);
        entries.extend(helms.into_iter().reduce(|mut all, entry| {
            json_patch::merge(&mut all["fieldsV1"], &entry["fieldsV1"]);
            all
        }));
        entries.iter_mut().filter(|entry| is_either(entry)).for_each(|entry| entry["operation"] = "Apply".into());
        let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"], "managedFields": entries});
        self.merge(at, &json!({"metadata": metadata}), false).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_that_a_controller_has_filled_are_left_out() {
        let hook = |name: &str| json!({"name": name, "clientConfig": {"bundle": "Cg==", "url": "https://a"}});
        let mut desired = json!({"data": {"filled": "", "empty": "", "set": "eA=="}, "hooks": [hook("a"), hook("b")]});
        let set = json!({"f:data": {"f:filled": {}, "f:set": {}},
            "f:hooks": {r#"k:{"name":"b"}"#: {"f:clientConfig": {"f:bundle": {}, "f:url": {}}}}});
        remove_managed(&mut desired, &set, &|_, value| is_placeholder(value));
        let filled = json!({"name": "b", "clientConfig": {"url": "https://a"}});
        assert_eq!(desired, json!({"data": {"empty": "", "set": "eA=="}, "hooks": [hook("a"), filled]}));
    }

    #[test]
    fn people_are_told_from_controllers_by_their_tools() {
        let by = |manager: &str| is_person(&json!({"manager": manager}));
        assert!(["kubectl", "kubectl-edit", "kubectl-client-side-apply", "oc", "Mozilla"].into_iter().all(by));
        assert!(!["kube-controller-manager", "cainjector", "ocs-operator", "manager"].into_iter().any(by));
    }
}
