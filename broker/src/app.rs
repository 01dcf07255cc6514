//! What all ways in share. A handler takes it as `web::Data<App>`.

use std::{sync::Arc, time::Duration};

use prometheus::{Registry, core::Collector};
use sutler_engine::{Engine, Polled, Receipt};
use sutler_store::Store;
use tokio_util::sync::CancellationToken;

use crate::{auth::Auth, catalog_feed::CatalogFeed, osb};

pub struct App {
    pub engine: Arc<Engine>,
    pub store: Store,
    pub auth: Auth,
    pub catalog_feed: Arc<CatalogFeed>,
    pub registry: Registry,
    pub osb: osb::State,
    /// Where users reach this server, without a slash at the end.
    pub public_url: Option<String>,
    /// How long a request's body may take to arrive.
    pub read_timeout: Duration,
    /// Cancelled when the server is told to stop.
    pub draining: CancellationToken,
    /// Cancelled a little later, when requests that are still waiting must answer.
    pub closing: CancellationToken,
}

impl App {
    /// `Engine::wait`, cut short when the server stops.
    pub async fn wait(&self, receipt: &Receipt, patience: Duration) -> Polled {
        let waited = self.closing.run_until_cancelled(self.engine.queries.wait(receipt, patience)).await;
        waited.unwrap_or_else(|| Polled::Is(receipt.progress.clone()))
    }
}

pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}
