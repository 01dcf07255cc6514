//! The operator's word, kept for those who act on it later: an instance's bindings and children, and its own repair.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{common::keep_last, instance::Instance};

/// What `--allow` calls a change of credentials that were handed out.
pub(crate) const CREDENTIALS: &str = "credentials";
/// Put before the address of a binding's resource, in previews and in `--allow`.
pub const BINDING_PREFIX: &str = "binding/";
/// The same, for a child's.
pub(crate) const CHILD_PREFIX: &str = "child/";

/// A dependant that misses more than so many is held back until the operator allows it again.
const KEPT: usize = 8;

/// Each record uses it once: until it has next been ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Consent {
    pub id: u32,
    pub allow: Vec<String>,
    /// Until then, lost data may be made anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair_until: Option<Timestamp>,
}

impl Consent {
    pub fn for_bindings(&self) -> Option<Self> {
        Self { allow: self.below(BINDING_PREFIX), ..self.clone() }.unless_empty()
    }

    /// Each child's data is its own, so a repair does not reach it.
    pub fn for_children(&self) -> Option<Self> {
        Self { id: self.id, allow: self.below(CHILD_PREFIX), repair_until: None }.unless_empty()
    }

    fn below(&self, prefix: &str) -> Vec<String> {
        let inner = self.allow.iter().filter_map(|name| name.strip_prefix(prefix));
        inner.chain(self.allow.iter().map(String::as_str).filter(|name| *name == CREDENTIALS)).map(Into::into).collect()
    }

    fn unless_empty(self) -> Option<Self> {
        (!self.allow.is_empty() || self.repair_until.is_some()).then_some(self)
    }
}

impl Instance {
    pub fn add_consent(&mut self, consent: Consent) {
        if self.consents.iter().all(|known| known.id != consent.id) {
            self.consents.push(consent);
            keep_last(&mut self.consents, KEPT);
        }
    }
}
