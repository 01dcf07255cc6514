//! Databases, users and certificates as resources.

pub mod server;

use std::sync::Arc;

use sutler_compositions::{host::Router, kind::Kind, provider::Provider};

pub fn kinds() -> Vec<Kind> {
    vec![]
}

pub fn providers(_router: Arc<dyn Router>) -> Vec<Arc<dyn Provider>> {
    vec![]
}
