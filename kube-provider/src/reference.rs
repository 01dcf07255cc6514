//! What names one object.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "[String; 4]", into = "[String; 4]")]
pub struct Ref {
    pub api_version: String,
    pub kind: String,
    /// Empty for an object that is in none.
    pub namespace: String,
    pub name: String,
}

impl Ref {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        [api_version, kind, namespace, name].map(str::to_owned).into()
    }

    pub fn of(object: &Value) -> Self {
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"].map(|at| text(object, at).to_owned()).into()
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", "", name)
    }

    pub fn claim(namespace: &str, name: &str) -> Self {
        Self::new("v1", "PersistentVolumeClaim", namespace, name)
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether its kind comes from an operator, not from Kubernetes itself.
    pub fn is_custom(&self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }

    /// Whether it is of this built-in kind, and not of an operator's kind of the same name.
    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind && !self.is_custom()
    }

    fn identity(&self) -> [&str; 4] {
        [self.group(), &self.kind, &self.namespace, &self.name]
    }
}

/// The version of the API is only a view of the object.
impl PartialEq for Ref {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Ref {}

impl std::hash::Hash for Ref {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl From<[String; 4]> for Ref {
    fn from([api_version, kind, namespace, name]: [String; 4]) -> Self {
        Self { api_version, kind, namespace, name }
    }
}

impl From<Ref> for [String; 4] {
    fn from(at: Ref) -> Self {
        [at.api_version, at.kind, at.namespace, at.name]
    }
}
