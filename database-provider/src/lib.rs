//! Databases, users and certificates as resources.

mod certificate;
mod redis;
pub mod server;

use std::sync::Arc;

use sutler_compositions::{host::Router, kind::Kind, provider::Provider};

pub fn kinds() -> Vec<Kind> {
    vec![certificate::kind(), redis::kind()]
}

pub fn providers(router: Arc<dyn Router>) -> Vec<Arc<dyn Provider>> {
    vec![Arc::new(certificate::Certificates), Arc::new(redis::RedisUsers::new(router))]
}
