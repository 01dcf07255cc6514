//! How instances, bindings and their owners are named.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::digest;

use crate::support::Error;

/// The tenant. Two owners that differ in any field are strangers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub platform: String,
    pub organization: String,
    pub space: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct InstanceRef {
    pub platform: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BindingRef {
    pub instance: InstanceRef,
    pub id: String,
}

/// What has operations and resources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Instance(InstanceRef),
    Binding(BindingRef),
}

/// Ids are any text, so keys are digests of them.
pub(crate) fn key_of(parts: &serde_json::Value) -> String {
    digest::of_json(parts)[..40].to_owned()
}

impl InstanceRef {
    pub fn new(platform: impl Into<String>, id: impl Into<String>) -> Self {
        Self { platform: platform.into(), id: id.into() }
    }

    pub fn binding(&self, id: impl Into<String>) -> BindingRef {
        BindingRef { instance: self.clone(), id: id.into() }
    }

    pub(crate) fn key(&self) -> String {
        key_of(&json!([self.platform, self.id]))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(format!("there is no instance '{}'", self.id))
    }
}

impl BindingRef {
    pub(crate) fn key(&self) -> String {
        key_of(&json!([self.instance.platform, self.instance.id, self.id]))
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::NotFound(format!("there is no binding '{}' of instance '{}'", self.id, self.instance.id))
    }
}

impl Subject {
    pub fn instance(&self) -> &InstanceRef {
        match self {
            Self::Instance(instance) => instance,
            Self::Binding(binding) => &binding.instance,
        }
    }

    pub(crate) fn binding_id(&self) -> Option<&str> {
        match self {
            Self::Instance(_) => None,
            Self::Binding(binding) => Some(&binding.id),
        }
    }

    pub(crate) fn not_found(&self) -> Error {
        match self {
            Self::Instance(instance) => instance.not_found(),
            Self::Binding(binding) => binding.not_found(),
        }
    }
}

/// Names an instance in a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub name: String,
    pub platform: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    pub instance: Named,
    pub reason: String,
}
