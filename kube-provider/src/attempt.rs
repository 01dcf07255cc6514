//! What the change under way has added. Its retries and its rollback may take that away again, and nothing else.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::{digest, host::Host, provider::Request};

use crate::Ref;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attempt {
    /// See `Attempt::id_of`.
    pub id: String,
    /// The stateful objects that it found absent.
    pub made: Vec<Ref>,
    /// The objects that it gave a protection.
    pub protected: Vec<Ref>,
}

impl Attempt {
    /// Tells the change that a request asks for from any other.
    pub fn id_of(request: &Request, revision: &str) -> String {
        digest::of_json(&json!([request.spec, revision]))[..16].to_owned()
    }

    /// Forgets an attempt whose operation has ended, or that another change has followed.
    pub fn expire(&mut self, request: &Request, host: &dyn Host) {
        let goes_on = || request.operating && self.id == Self::id_of(request, host.revision());
        if !self.is_empty() && !request.permits.rollback && !goes_on() {
            *self = Self::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.made.is_empty() && self.protected.is_empty()
    }

    pub fn has_made(&self, at: &Ref) -> bool {
        self.made.contains(at)
    }

    pub fn has_protected(&self, at: &Ref) -> bool {
        self.protected.contains(at)
    }
}
