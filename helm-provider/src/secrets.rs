//! Keeps what a chart has made up or looked up out of errors. The engine knows only the secrets in the spec.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sutler_compositions::provider::{Error, Request};
use sutler_kube_provider::{Ref, masking};

/// Clones share what they have seen.
#[derive(Clone, Default)]
pub struct SeenSecrets(Arc<Mutex<Vec<Value>>>);

impl SeenSecrets {
    /// Ignores anything but a Secret.
    pub fn note(&self, object: &Value) {
        if Ref::of(object).is("Secret") {
            self.0.lock().push(object.clone());
        }
    }

    pub fn scrub(&self, error: Error, request: &Request) -> Error {
        // The values are the tenant's own text.
        let given = json!({"spec": request.spec});
        Error { message: masking::scrub(&error.message, self.0.lock().iter().chain([&given])), ..error }
    }
}
