//! A claim, as the rules see it.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use sutler_catalog::{Catalog, Claim, Service};
use uuid::Uuid;

use crate::records::{CLAIM_PLATFORM, Caller, Claimant, Owner, Role};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimKind {
    pub group: String,
    pub kind: String,
    pub plural: String,
}

/// A claim by its name, whether or not it exists.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimKey {
    pub kind: ClaimKind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Default)]
pub struct ClaimResource {
    pub key: ClaimKey,
    pub uid: String,
    pub generation: Option<i64>,
    /// A new value makes a failed order or change be tried again.
    pub retry: Option<String>,
    pub is_terminating: bool,
    pub has_finalizer: bool,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub plan: Option<String>,
    pub parameters: Map<String, Value>,
    pub parent: Option<String>,
    pub deletion_policy: Option<String>,
    pub secret_name: Option<String>,
    pub instance: Option<String>,
}

/// All but the conditions. A tenant may have written it, so it never chooses the instance.
#[derive(Clone, Default)]
pub struct ClaimStatus {
    /// The name of the broker that serves the claim.
    pub broker: Option<String>,
    pub instance: Option<String>,
    pub plan: Option<String>,
    pub dashboard_url: Option<String>,
    pub secret_name: Option<String>,
}

impl ClaimKind {
    pub fn of(claim: &Claim) -> Self {
        Self { group: claim.group.clone(), kind: claim.kind.clone(), plural: claim.plural.clone() }
    }

    /// The Service that offers this kind now.
    pub fn service_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Service> {
        catalog.services.iter().find(|service| service.claim.as_ref().is_some_and(|claim| Self::of(claim) == *self))
    }
}

impl ClaimKey {
    pub(super) fn of(claimant: &Claimant) -> Self {
        let Claimant { group, kind, plural, namespace, name, .. } = claimant.clone();
        Self { kind: ClaimKind { group, kind, plural }, namespace, name }
    }

    pub(super) fn caller(&self) -> Caller {
        let name = format!("{} {}/{}", self.kind.kind, self.namespace, self.name);
        Caller::new(name, Role::Platform(CLAIM_PLATFORM.into()))
    }
}

impl ClaimResource {
    pub(super) fn deletes_instance(&self) -> bool {
        self.spec.deletion_policy.as_deref() == Some("Delete")
    }

    /// Only other controllers' finalizers still keep it.
    pub(super) fn is_gone(&self) -> bool {
        self.is_terminating && !self.has_finalizer
    }

    /// The id of the instance that it orders, or that the claim named by `spec.instance` ordered.
    pub(super) fn derived_id(&self, owner: &Owner) -> String {
        let ClaimKey { kind, name, .. } = &self.key;
        let name = json!([owner.space, kind.group, kind.kind, self.spec.instance.as_ref().unwrap_or(name)]);
        Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()).to_string()
    }

    pub(super) fn secret_name(&self) -> String {
        let default = || format!("{}-{}", self.key.name, self.key.kind.kind.to_lowercase());
        self.spec.secret_name.clone().unwrap_or_else(default)
    }
}

#[cfg(test)]
mod tests {
    use crate::claims::fixtures;

    #[test]
    fn the_instance_id_is_as_released_and_follows_a_rename() {
        let (mut claim, owner) = (fixtures::claim(), fixtures::instance().view.owner);
        assert_eq!(claim.derived_id(&owner), "4ea34bb6-5607-59e1-bb6b-c099a279efb1");
        let id = claim.derived_id(&owner);
        claim.spec.instance = Some(std::mem::replace(&mut claim.key.name, "new".into()));
        assert_eq!(claim.derived_id(&owner), id);
    }
}
