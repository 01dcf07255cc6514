//! `sutler serve`

use std::process::ExitCode;

use actix_web::web::Data;
use anyhow::{Result, ensure};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

use crate::{
    app::App,
    auth::{self, Auth},
    catalog_feed::{self, CatalogFeed},
    claims, environment, logging, osb, server,
    wiring::{Dependencies, EngineOptions, StateOptions},
};

const SECRETS: &str = "Secrets are given as variables only:
  OSB_USERNAME, OSB_PASSWORD  The login of the platform `default`
  SUTLER_ADMIN_TOKEN          The operator's token
  SUTLER_PREVIEW_TOKEN        A token that can only ask for previews without real secrets
  SUTLER_SEALING_KEY          32 bytes in base64 [default: made once, and kept beside the state]";

#[derive(clap::Args)]
#[command(after_help = SECRETS)]
pub struct Options {
    #[command(flatten)]
    catalog: catalog_feed::Options,
    #[command(flatten)]
    state: StateOptions,
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    auth: auth::Options,
    #[command(flatten)]
    osb: osb::Options,
    #[command(flatten)]
    claims: claims::Options,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    log: logging::Options,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    logging::start(&options.log)?;
    environment::warn_of_replaced();
    options.engine.check(&options.state)?;
    let is_dev = options.catalog.dev;
    ensure!(
        !is_dev || options.state.database().is_some(),
        "--dev is for trying a catalog out, so it needs --state FILE"
    );
    let registry = Registry::new();
    let auth = Auth::new(&options.auth, &registry)?;
    let home = options.state.home().await?;
    // Whatever can be wrong with the settings is found before the engine starts to act.
    let socket = options.server.open(home.in_cluster)?;
    let cache_dir = options.engine.cache_dir(&options.state)?;
    let (catalog_feed, catalog) = CatalogFeed::start(options.catalog, &cache_dir, &registry).await?;
    auth.warn_of_unknown_services(&catalog);
    let store = options.state.open(&home).await?;
    let foundation = Dependencies { home: &home, store: &store, cache_dir: &cache_dir, registry: &registry };
    let running = options.engine.start(&options.state, foundation, catalog).await?;
    tokio::spawn(catalog_feed.clone().follow(running.engine.clone()));
    if is_dev {
        tokio::spawn(crate::dev::follow(running.engine.clone()));
    }

    let app = Data::new(App {
        engine: running.engine.clone(),
        osb: osb::State::new(options.osb),
        public_url: options.server.public_url.clone(),
        read_timeout: socket.read_timeout,
        draining: CancellationToken::new(),
        closing: CancellationToken::new(),
        store,
        auth,
        catalog_feed,
        registry,
    });
    claims::start(options.claims, &home, &app)?;
    server::serve(socket, app, running).await?;
    Ok(ExitCode::SUCCESS)
}
