//! What a claim asks for, in the engine's terms.

use anyhow::{Error, Result, bail};
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_catalog::{PARENT_REFERENCE, Revision, Schema};
use sutler_engine::ClaimedInstance;

use super::{Key, Kind, agenda::Interest, instance, pass::Pass, status::Finding};

/// A new value makes a failed order or change be tried again.
const RETRY: &str = "sutler.dev/retry";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    plan: Option<String>,
    parameters: Map<String, Value>,
    parent: Option<String>,
    deletion_policy: Option<String>,
    pub secret_name: Option<String>,
    pub instance: Option<String>,
}

impl Spec {
    pub fn of(claim: &DynamicObject) -> Result<Self> {
        Ok(Option::deserialize(&claim.data["spec"])?.unwrap_or_default())
    }

    pub fn deletes(&self) -> bool {
        self.deletion_policy.as_deref() == Some("Delete")
    }
}

pub struct Wish {
    /// The plan's id.
    pub plan: String,
    pub parameters: Map<String, Value>,
    /// Stored with the operation as its request's id, so that one which has failed is known when it comes up again.
    pub attempt: String,
}

fn invalid(cause: String) -> Error {
    Finding::wrong("Refused", cause).into()
}

impl Pass<'_> {
    pub async fn wish(&self, holding: Option<&ClaimedInstance>) -> Result<Wish> {
        let revision = self.revision(holding)?;
        let mut parameters = self.with_secrets(revision).await?;
        let present = holding.and_then(|holding| holding.parameters.get(PARENT_REFERENCE));
        if let (Some(name), Some(service)) = (&self.spec.parent, &revision.parent) {
            // Each new child changes the parent, which must not wake all the others.
            let parent = match self.parent(name, service, present.is_none()).await? {
                Some(id) => id.into(),
                // A parent whose claim has gone is the parent still.
                None => present.cloned().ok_or_else(|| {
                    Finding::pending(
                        "WaitingForParent",
                        format!("waiting for the {service} claim '{name}' to be ready"),
                    )
                })?,
            };
            parameters.insert(PARENT_REFERENCE.into(), parent);
        } else if revision.parent.is_some() && !parameters.contains_key(PARENT_REFERENCE) {
            let missing = || invalid("spec.parent is required: the name of the parent's claim".into());
            parameters.insert(PARENT_REFERENCE.into(), present.cloned().ok_or_else(missing)?);
        }
        let asked = json!([self.uid, self.claim.metadata.generation, self.claim.annotations().get(RETRY), parameters]);
        Ok(Wish { plan: revision.plan_id.clone(), parameters, attempt: self.claims.fingerprint(&asked) })
    }

    /// The revision that the instance will be on.
    fn revision<'a>(&'a self, holding: Option<&'a ClaimedInstance>) -> Result<&'a Revision> {
        let own = holding.map(|holding| &*holding.revision);
        let service = own.map_or(self.service(), |own| self.catalog.service(&own.service_id));
        let offered = match (&self.spec.plan, service) {
            (Some(name), Some(service)) => service.plan(name),
            (None, Some(service)) if own.is_none() && service.plans.len() == 1 => service.plans.first(),
            _ => None,
        };
        let stays = |own: &&Revision| match offered {
            Some(plan) => plan.id == own.plan_id,
            None => self.spec.plan.as_ref().is_none_or(|name| *name == own.plan),
        };
        own.filter(stays).or(offered.map(|plan| &*plan.revision)).ok_or_else(|| {
            let Some(service) = service else { return invalid("this service is no longer offered".into()) };
            let plans: Vec<_> = service.plans.iter().map(|plan| plan.name.as_str()).collect();
            invalid(format!("spec.plan must be one of {}", plans.join(", ")))
        })
    }

    async fn with_secrets(&self, revision: &Revision) -> Result<Map<String, Value>> {
        let mut parameters = json!({});
        // Merging drops nulls, which an update could not store either.
        json_patch::merge(&mut parameters, &self.spec.parameters.clone().into());
        if !self.spec.parameters.is_empty() {
            for place in Schema::new(&revision.parameters).map_err(Error::msg)?.secret_places(&self.spec.parameters) {
                let Some(value) = parameters.pointer_mut(&place.pointer) else { continue };
                let field = format!("spec.parameters{}", place.pointer.replace('/', "."));
                let text = self.secret_value(&field, &value["secretKeyRef"]).await?;
                *value = match place.is_text {
                    true => text.into(),
                    false => serde_json::from_str(&text)
                        .map_err(|_| invalid(format!("{field}: its Secret must hold JSON")))?,
                };
            }
        }
        Ok(serde_json::from_value(parameters)?)
    }

    async fn secret_value(&self, field: &str, reference: &Value) -> Result<String> {
        let is_name = |name: &&str| {
            name.starts_with(|it: char| it.is_ascii_alphanumeric())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
        };
        let Some((name, key)) = reference["name"].as_str().filter(is_name).zip(reference["key"].as_str()) else {
            bail!(Finding::wrong("Refused", format!("{field} is secret: give it as secretKeyRef: {{name, key}}")));
        };
        let secret = self.read_secret(name).await?;
        let missing =
            || Finding::pending("WaitingForSecret", format!("{field}: waiting for key {key} of Secret {name}"));
        let bytes = secret.and_then(|secret| secret.data?.remove(key)).ok_or_else(missing)?;
        String::from_utf8(bytes.0).map_err(|_| invalid(format!("{field}: key {key} of Secret {name} is not text")))
    }

    /// The id of the established instance that the claim of this name has.
    async fn parent(&self, name: &str, service: &str, is_awaited: bool) -> Result<Option<String>> {
        let Some(claim) = self.catalog.service(service).and_then(|service| service.claim.as_ref()) else {
            return Err(invalid(format!("{service} has no claims: give its id as parameters.{PARENT_REFERENCE}")));
        };
        let key = Key { kind: Kind::of(claim), namespace: self.key.namespace.clone(), name: name.to_owned() };
        self.await_change(Interest::Claim(key.clone()));
        let Some(parent) = self.claims.api(&key.kind, Some(&key.namespace)).get_opt(name).await? else {
            return Ok(None);
        };
        let (id, holding) = self.locate(&key, &Spec::of(&parent)?, is_awaited).await?;
        let is_its_own = self.engine.operations.claimant(&instance(&id)).is_some_and(|it| Some(it.uid) == parent.uid());
        Ok((is_its_own && holding.is_some_and(|holding| holding.instance.established)).then_some(id))
    }
}

/// The merge patch that makes one object into another.
pub fn difference(from: &Value, to: &Value) -> Map<String, Value> {
    let keys = [from, to].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let change = |key: &String| match (&from[key], &to[key]) {
        (old, new) if old == new => None,
        (old @ Value::Object(_), new @ Value::Object(_)) => Some((key.clone(), difference(old, new).into())),
        (_, new) => Some((key.clone(), new.clone())),
    };
    keys.filter_map(change).collect()
}

#[test]
fn a_difference_removes_adds_and_changes_at_every_depth() {
    let from = json!({"same": 1, "gone": 2, "deep": {"gone": 1, "list": [1]}, "retyped": {"a": 1}});
    let to = json!({"same": 1, "deep": {"list": [2], "new": {}}, "retyped": 1});
    let mut patched = from.clone();
    json_patch::merge(&mut patched, &difference(&from, &to).into());
    assert_eq!(patched, to);
    assert!(difference(&to, &to).is_empty());
}
