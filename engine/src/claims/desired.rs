//! What a claim asks for, in the engine's terms: its plan, and its parameters with their secrets and parent.

use serde_json::{Map, Value, json};
use sutler_catalog::{Catalog, PARENT_REFERENCE, Revision, Schema};

use super::{
    ClaimCondition, ClaimKey, ClaimKind, ClaimReason as Reason, ClaimResource, Salt,
    instance::InstanceSnapshot,
    pass::{Pass, Step},
    subscriptions::Topic,
};
use crate::support::Error;

/// It holds secrets.
pub(super) struct DesiredSpec {
    pub plan_id: String,
    pub parameters: Map<String, Value>,
    /// Stored with the operation, so that a request which has failed is known when it comes up again.
    pub request_id: String,
}

fn request_id(claim: &ClaimResource, parameters: &Map<String, Value>, salt: Salt) -> String {
    salt.fingerprint(&json!([claim.uid, claim.generation, claim.retry, parameters]))
}

/// The instance's own revision if it stays on its plan, and else the catalog's of the plan that the claim names.
fn revision<'a>(
    claim: &ClaimResource,
    own: Option<&'a Revision>,
    catalog: &'a Catalog,
) -> Result<&'a Revision, ClaimCondition> {
    let service = own.map_or(claim.key.kind.service_in(catalog), |own| catalog.service(&own.service_id));
    let offered = match (&claim.spec.plan, service) {
        (Some(name), Some(service)) => service.plan(name),
        (None, Some(service)) if own.is_none() && service.plans.len() == 1 => service.plans.first(),
        _ => None,
    };
    let stays = |own: &&Revision| match offered {
        Some(plan) => plan.id == own.plan_id,
        None => claim.spec.plan.as_ref().is_none_or(|name| *name == own.plan),
    };
    own.filter(stays).or(offered.map(|plan| &*plan.revision)).ok_or_else(|| {
        let Some(service) = service else { return Reason::Refused.because("this service is no longer offered") };
        let plans: Vec<_> = service.plans.iter().map(|plan| plan.name.as_str()).collect();
        Reason::Refused.because(format!("spec.plan must be one of {}", plans.join(", ")))
    })
}

fn is_object_name(name: &str) -> bool {
    name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
}

impl Pass<'_> {
    pub async fn desired_spec(&self, instance: Option<&InstanceSnapshot>) -> Step<DesiredSpec> {
        let revision = revision(&self.claim, instance.map(|it| &*it.revision), &self.catalog)?;
        let desired = self.read_by(revision, instance).await;
        let next = instance.and_then(|it| it.next_revision.as_ref()).filter(|next| next.plan_id == revision.plan_id);
        // Another schema may give another request id, and a catalog change alone must not repeat a failed order.
        let was_tried = |desired: &DesiredSpec| instance.is_some_and(|it| it.attempt(&desired.request_id).is_some());
        match next {
            Some(next) if !desired.as_ref().is_ok_and(was_tried) => self.read_by(next, instance).await,
            _ => desired,
        }
    }

    async fn read_by(&self, revision: &Revision, instance: Option<&InstanceSnapshot>) -> Step<DesiredSpec> {
        let mut parameters = self.parameters_with_secrets(revision).await?;
        let present = instance.and_then(|it| it.parameters.get(PARENT_REFERENCE)).cloned();
        if let (Some(name), Some(service)) = (&self.claim.spec.parent, &revision.parent) {
            let waiting =
                || Reason::WaitingForParent.because(format!("waiting for the {service} claim '{name}' to be ready"));
            // Each new child changes the parent, which must not wake all the others.
            let found = self.parent_id(name, service, present.is_none()).await?;
            // A parent whose claim has gone is still the parent.
            parameters.insert(PARENT_REFERENCE.into(), found.map(Value::from).or(present).ok_or_else(waiting)?);
        } else if revision.parent.is_some() && !parameters.contains_key(PARENT_REFERENCE) {
            let missing = || Reason::Refused.because("spec.parent is required: the name of the parent's claim");
            parameters.insert(PARENT_REFERENCE.into(), present.ok_or_else(missing)?);
        }
        let request_id = request_id(&self.claim, &parameters, self.controller.salt);
        Ok(DesiredSpec { plan_id: revision.plan_id.clone(), parameters, request_id })
    }

    async fn parameters_with_secrets(&self, revision: &Revision) -> Step<Map<String, Value>> {
        let (given, mut parameters) = (&self.claim.spec.parameters, json!({}));
        if given.is_empty() {
            return Ok(Map::new());
        }
        // Merging drops nulls, which an update could not store either.
        json_patch::merge(&mut parameters, &given.clone().into());
        for place in Schema::new(&revision.parameters).map_err(Error::internal)?.secret_places(given) {
            let Some(value) = parameters.pointer_mut(&place.pointer) else { continue };
            let field = format!("spec.parameters{}", place.pointer.replace('/', "."));
            let text = self.secret_text(&field, &value["secretKeyRef"]).await?;
            let not_json = |_| Reason::Refused.because(format!("{field}: its Secret must hold JSON"));
            *value = if place.is_text { text.into() } else { serde_json::from_str(&text).map_err(not_json)? };
        }
        Ok(parameters.as_object().cloned().unwrap_or_default())
    }

    async fn secret_text(&self, field: &str, reference: &Value) -> Step<String> {
        let in_clear = || Reason::Refused.because(format!("{field} is secret: give it as secretKeyRef: {{name, key}}"));
        let name = reference["name"].as_str().filter(|name| is_object_name(name));
        let (name, key) = name.zip(reference["key"].as_str()).ok_or_else(in_clear)?;
        self.subscribe_to_secret(name);
        let value = self.controller.api.secret_value(&self.claim.key.namespace, name, key).await?;
        let missing = || Reason::WaitingForSecret.because(format!("{field}: waiting for key {key} of Secret {name}"));
        let not_text = |_| Reason::Refused.because(format!("{field}: key {key} of Secret {name} is not text"));
        Ok(String::from_utf8(value.ok_or_else(missing)?).map_err(not_text)?)
    }

    /// The id of the instance that the claim of this name has, once that has been ready.
    async fn parent_id(&self, name: &str, service: &str, subscribe: bool) -> Step<Option<String>> {
        let no_claims = || {
            Reason::Refused.because(format!("{service} has no claims: give its id as parameters.{PARENT_REFERENCE}"))
        };
        let offered = self.catalog.service(service).and_then(|it| it.claim.as_ref()).ok_or_else(no_claims)?;
        let key = ClaimKey { kind: ClaimKind::of(offered), name: name.to_owned(), ..self.claim.key.clone() };
        self.subscribe(Topic::Claim(key.clone()));
        let Some((parent, _)) = self.controller.api.claim(&key).await? else { return Ok(None) };
        let instance = self.find_instance(&parent, subscribe).await?;
        Ok(instance.filter(|it| it.is_claimed_by(&parent.uid) && it.view.established).map(|it| it.view.id))
    }
}

#[cfg(test)]
mod tests {
    use sutler_catalog::{Claim, Plan, Service};

    use super::*;
    use crate::claims::fixtures::{claim, object};

    fn revision_of(plan: &str, version: &str) -> Revision {
        let (service_id, plan_id, version) = ("note-id".into(), format!("{plan}-id"), Some(version.into()));
        Revision { service_id, plan_id, plan: plan.into(), version, ..Revision::default() }
    }

    /// The plan and version that are chosen, or the refusal.
    fn chosen(asked: Option<&str>, own: Option<&str>, offered: &[&str]) -> String {
        let (mut claim, mut catalog) = (claim(), Catalog::default());
        claim.spec.plan = asked.map(str::to_owned);
        let ClaimKind { group, kind, plural } = claim.key.kind.clone();
        let plan = |name: &&str| {
            let revision = revision_of(name, "new");
            Plan { id: revision.plan_id.clone(), name: (*name).into(), revision: revision.into(), ..Plan::default() }
        };
        catalog.services.extend((!offered.is_empty()).then(|| Service {
            id: "note-id".into(),
            plans: offered.iter().map(plan).collect(),
            claim: Some(Claim { group, kind, plural, ..Claim::default() }),
            ..Service::default()
        }));
        let own = own.map(|plan| revision_of(plan, "pinned"));
        let describe = |it: &Revision| format!("{} {}", it.plan, it.version.as_ref().unwrap());
        revision(&claim, own.as_ref(), &catalog).map_or_else(|refusal| refusal.message, describe)
    }

    #[test]
    fn an_instance_keeps_its_revision_unless_the_claim_names_another_plan() {
        assert_eq!(chosen(None, None, &["small"]), "small new");
        assert_eq!(chosen(None, None, &["small", "large"]), "spec.plan must be one of small, large");
        assert_eq!(chosen(Some("small"), None, &[]), "this service is no longer offered");
        assert_eq!(chosen(Some("large"), Some("small"), &["small", "large"]), "large new");
        for offered in [&["small", "large"][..], &["large"], &[]] {
            assert_eq!(chosen(Some("small"), Some("small"), offered), "small pinned");
            assert_eq!(chosen(None, Some("small"), offered), "small pinned");
        }
    }

    #[test]
    fn the_request_id_is_as_released() {
        assert_eq!(
            request_id(&claim(), &object(json!({"colour": "blue"})), Salt([7; 32])),
            "01da12832a3d9b126b70e97ab1b6d123"
        );
    }
}
