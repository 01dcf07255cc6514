//! Loads the catalog, and again whenever it changes. A faulty one leaves the last good one serving.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, Opts, Registry};
use serde::{Deserialize, Serialize};
use sutler_catalog::{Catalog, Faults, Source, package};
use sutler_compositions::digest;
use sutler_engine::Engine;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{app::register, wiring};

/// A change must last this long, so that files that are still being written are not taken for a catalog.
const SETTLING: Duration = Duration::from_millis(200);
/// How long a start waits for the registry when there is a copy to fall back on.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// Which catalog.
#[derive(Clone, clap::Args)]
#[group(id = "catalog_options")]
#[command(next_help_heading = "Catalog")]
pub struct Options {
    /// A folder, or a package with a tag or a digest
    #[arg(long, env = "SUTLER_CATALOG", value_name = "DIR|oci://…")]
    catalog: String,
    /// An Environment to lay over the catalog's own
    #[arg(long, env = "SUTLER_ENVIRONMENT", value_name = "FILE")]
    environment: Option<PathBuf>,
    /// How often to look for a change [default: 2s for a folder, 1m for a package]
    #[arg(long, env = "SUTLER_CATALOG_INTERVAL", value_name = "TIME", value_parser = wiring::period)]
    catalog_interval: Option<Duration>,
    /// For writing a catalog: update every instance, failed ones too, whenever a file is saved
    #[arg(long, env = "SUTLER_DEV", value_parser = clap::builder::BoolishValueParser::new())]
    pub dev: bool,
}

#[derive(Clone, Default, Serialize)]
pub struct Status {
    /// Of the files that are being served.
    pub digest: String,
    /// Why those are not the latest. It needs no login to read, so it quotes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Package {
    digest: String,
    source: Source,
}

pub struct CatalogFeed {
    options: Options,
    /// Where the last good package is kept.
    copy: PathBuf,
    package: Mutex<Option<Package>>,
    status: Mutex<Status>,
    loads: IntCounterVec,
    stale: IntGauge,
}

impl CatalogFeed {
    pub async fn start(options: Options, cache_dir: &Path, registry: &Registry) -> Result<(Arc<Self>, Catalog)> {
        let loads = Opts::new("sutler_catalog_loads_total", "Attempts to load a changed catalog");
        let stale = IntGauge::new("sutler_catalog_stale", "Whether the latest catalog is faulty or out of reach")?;
        let feed = Self {
            copy: cache_dir.join(format!("catalog-{}.json", digest::of_bytes(options.catalog.as_bytes()))),
            package: Mutex::default(),
            status: Mutex::default(),
            loads: register(registry, IntCounterVec::new(loads, &["outcome"])?)?,
            stale: register(registry, stale)?,
            options,
        };
        let copy = fs::read(&feed.copy).ok().and_then(|bytes| serde_json::from_slice::<Package>(&bytes).ok());
        let Some(copy) = copy else {
            let catalog = feed.load(feed.read().await?).await?;
            return Ok((Arc::new(feed), catalog));
        };
        *feed.package.lock() = Some(copy.clone());
        let latest = async {
            let source = tokio::time::timeout(START_PATIENCE, feed.read()).await;
            feed.load(source.context("the registry does not answer")??).await
        };
        let catalog = match latest.await {
            Ok(catalog) => catalog,
            Err(error) => {
                *feed.package.lock() = Some(copy.clone());
                let catalog = feed.load(copy.source.with_environment(feed.options.environment.as_deref())?).await?;
                feed.report(&error);
                catalog
            }
        };
        Ok((Arc::new(feed), catalog))
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub async fn follow(self: Arc<Self>, engine: Arc<Engine>) {
        let usual = match (self.is_package(), self.options.dev) {
            (true, _) => Duration::from_secs(60),
            (false, false) => Duration::from_secs(2),
            (false, true) => SETTLING,
        };
        // What the last look found: files, or an error's text.
        let mut seen: Option<Result<Source, String>> = None;
        loop {
            sleep(self.options.catalog_interval.unwrap_or(usual)).await;
            let read = self.read().await;
            let found = Some(comparable(&read));
            if found == seen {
                continue;
            }
            if !self.is_package() {
                sleep(SETTLING).await;
                if found != Some(comparable(&self.read().await)) {
                    continue;
                }
            }
            seen = found;
            if let Err(error) = self.reload(read, &engine).await {
                self.report(&error);
            }
        }
    }

    async fn reload(&self, read: Result<Source>, engine: &Engine) -> Result<()> {
        let source = read?;
        if source.digest() != self.status().digest {
            engine.set_catalog(self.load(source).await?);
        }
        self.set_problem(None);
        Ok(())
    }

    fn is_package(&self) -> bool {
        self.options.catalog.starts_with("oci://")
    }

    async fn read(&self) -> Result<Source> {
        let Options { catalog, environment, .. } = self.options.clone();
        if !self.is_package() {
            return Ok(spawn_blocking(move || Source::read(Path::new(&catalog), environment.as_deref())).await??);
        }
        let digest = package::resolve(&catalog).await?;
        let known = self.package.lock().clone().filter(|package| package.digest == digest);
        let source = match known {
            Some(package) => package.source,
            None => {
                let (source, digest) = package::pull(&catalog).await?;
                *self.package.lock() = Some(Package { digest, source: source.clone() });
                source
            }
        };
        Ok(source.with_environment(environment.as_deref())?)
    }

    async fn load(&self, source: Source) -> Result<Catalog> {
        let digest = source.digest();
        let catalog = spawn_blocking(move || Catalog::load(&source, &wiring::kinds())).await??;
        if let Err(error) = self.keep_copy() {
            tracing::warn!("no copy of the catalog could be kept, so the next start needs the registry: {error}");
        }
        tracing::info!(digest, services = catalog.services.len(), "the catalog is loaded");
        self.loads.with_label_values(&["loaded"]).inc();
        self.status.lock().digest = digest;
        Ok(catalog)
    }

    fn keep_copy(&self) -> Result<()> {
        let Some(package) = self.package.lock().clone() else { return Ok(()) };
        let draft = self.copy.with_extension(uuid::Uuid::new_v4().to_string());
        fs::write(&draft, serde_json::to_vec(&package)?)?;
        Ok(fs::rename(draft, &self.copy)?)
    }

    fn report(&self, error: &anyhow::Error) {
        tracing::error!("the last good catalog stays in use: {error:#}");
        let (outcome, problem) = match error.downcast_ref::<Faults>().and_then(|faults| faults.0.first()) {
            Some(first) => ("faulty", format!("the latest catalog has a fault at {}:{}", first.file, first.line)),
            None => ("unreachable", "the latest catalog cannot be fetched".to_owned()),
        };
        self.loads.with_label_values(&[outcome]).inc();
        self.set_problem(Some(format!("{problem}; the log says more")));
    }

    fn set_problem(&self, problem: Option<String>) {
        self.stale.set(problem.is_some().into());
        self.status.lock().problem = problem;
    }
}

fn comparable(read: &Result<Source>) -> Result<Source, String> {
    read.as_ref().cloned().map_err(ToString::to_string)
}
