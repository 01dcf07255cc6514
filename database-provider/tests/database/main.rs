//! The providers under the real engine, against real servers on loopback.

mod redis;
mod sql;

use std::sync::Arc;

use sutler_compositions::provider::Provider;
use sutler_tests::provider::DirectRouter;

fn providers() -> Vec<Arc<dyn Provider>> {
    sutler_database_provider::providers(Arc::new(DirectRouter))
}

/// For one call, outside the engine.
fn provider(kind: &str) -> Arc<dyn Provider> {
    providers().into_iter().find(|provider| provider.kind().name == kind).unwrap()
}
