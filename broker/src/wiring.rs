//! Joins the store, the cluster and the providers into an engine.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use humantime::parse_duration;
use kube::config::Kubeconfig;
use sutler_catalog::Catalog;
use sutler_compositions::kind::Kinds;
use sutler_engine::{Clock, Engine, Parts, Random, Settings};
use sutler_kube_provider::{Clusters, kubeconfig};
use sutler_process_provider::{GRACE, Supervisor};
use sutler_store::{KeyRing, Store};

use crate::environment::{secret, variable};

/// Every kind of resource that a catalog may use.
pub fn kinds() -> Kinds {
    let families = [
        sutler_engine::kinds(),
        sutler_process_provider::kinds(),
        sutler_kube_provider::kinds(),
        sutler_helm_provider::kinds(),
        sutler_database_provider::kinds(),
        sutler_tofu_provider::kinds(),
    ];
    families.into_iter().flatten().collect()
}

/// Where the state is.
#[derive(clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateOptions {
    /// A SQLite file, or `kubernetes` for custom resources in Sutler's namespace
    #[arg(long, env = "SUTLER_STATE", value_name = "FILE|kubernetes")]
    state: PathBuf,
    /// The cluster to use [default: KUBECONFIG, or the cluster that Sutler runs in; never ~/.kube/config]
    #[arg(long, env = "SUTLER_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Sutler's own namespace [default: OSB_NAMESPACE, or the one that it runs in, or `sutler`]
    #[arg(long, env = "SUTLER_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// How long the leader's Lease lasts without renewal. Below 5s, its Helm or OpenTofu runs may outlast it
    #[arg(long, env = "SUTLER_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = period)]
    lease_duration: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// Let `process` resources, and actions without an image, run programs on this machine. Needs SQLite
    #[arg(long, env = "SUTLER_ALLOW_PROCESSES", value_parser = clap::builder::BoolishValueParser::new())]
    allow_processes: bool,
    /// A private folder for charts, modules and packages [default: beside the database, or ~/.cache/sutler]
    #[arg(long, env = "SUTLER_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// How long an operation may take, unless its Service says otherwise
    #[arg(long, env = "SUTLER_OPERATION_TIMEOUT", value_name = "TIME", default_value = "15m", value_parser = period)]
    operation_timeout: Duration,
    /// How often an idle instance is reconciled even though nothing has changed
    #[arg(long, env = "SUTLER_RESYNC", value_name = "TIME", default_value = "10m", value_parser = period)]
    resync: Duration,
    /// How long the audit trail keeps an entry
    #[arg(long, env = "SUTLER_AUDIT_RETENTION", value_name = "TIME", default_value = "90d", value_parser = period)]
    audit_retention: Duration,
    /// How long an unused revision is kept, and how long Sutler goes on removing what an interrupted request makes late
    #[arg(long, env = "SUTLER_COLLECT_AFTER", value_name = "TIME", default_value = "1h", value_parser = period)]
    collect_after: Duration,
}

/// A flag's length of time, for which zero makes no sense.
pub fn period(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(
        !time.is_zero() && time <= Duration::from_hours(100 * 366 * 24),
        "it must be above zero and below 100 years"
    );
    Ok(time)
}

/// The cluster that Sutler runs in or was pointed at.
pub struct Home {
    pub config: Option<kube::Config>,
    pub namespace: String,
    pub in_cluster: bool,
}

impl StateOptions {
    /// Absent for the Kubernetes store.
    pub fn database(&self) -> Option<&Path> {
        Some(self.state.as_path()).filter(|state| state.as_os_str() != "kubernetes")
    }

    fn beside_database(&self, suffix: &str) -> Option<PathBuf> {
        self.database().map(|database| database.with_added_extension(suffix))
    }

    pub async fn home(&self) -> Result<Home> {
        let file = match &self.kubeconfig {
            Some(path) => Some(Kubeconfig::read_from(path).context("--kubeconfig")?),
            None => Kubeconfig::from_env().context("KUBECONFIG")?,
        };
        let in_cluster = file.is_none() && variable("KUBERNETES_SERVICE_HOST").is_some();
        let config = match file {
            Some(file) => Some(
                kubeconfig::config(&file)
                    .map_err(anyhow::Error::from_boxed)
                    .context("the kubeconfig cannot be used")?,
            ),
            None if in_cluster => Some(kube::Config::incluster().context("the pod's service account cannot be used")?),
            None => None,
        };
        let own = config.as_ref().filter(|_| in_cluster).map(|config| config.default_namespace.clone());
        let namespace = self.namespace.clone().or_else(|| variable("OSB_NAMESPACE")).or(own);
        Ok(Home { config, namespace: namespace.unwrap_or_else(|| "sutler".into()), in_cluster })
    }

    pub async fn open(&self, home: &Home) -> Result<Store> {
        let keys = secret("SUTLER_SEALING_KEY").map(|text| KeyRing::parse(&text));
        let keys = keys.transpose().context("SUTLER_SEALING_KEY")?;
        let store = match self.database() {
            Some(database) => Store::sqlite(database, keys).await?,
            None => {
                let missing = "--state kubernetes needs a cluster: run Sutler in one, or give --kubeconfig";
                let client = kube::Client::try_from(home.config.clone().context(missing)?)?;
                Store::kubernetes(client, &home.namespace, keys).await?
            }
        };
        Ok(store.with_lease_duration(self.lease_duration))
    }
}

impl EngineOptions {
    pub fn check(&self, state: &StateOptions) -> Result<()> {
        ensure!(
            !self.allow_processes || state.database().is_some(),
            "--allow-processes needs --state FILE: a local program cannot follow its instance to another replica"
        );
        Ok(())
    }

    pub fn cache_dir(&self, state: &StateOptions) -> Result<PathBuf> {
        cache_dir(self.cache_dir.as_deref(), state.beside_database("cache"))
    }

    pub async fn start(&self, state: &StateOptions, foundation: Dependencies<'_>, catalog: Catalog) -> Result<Running> {
        let Dependencies { home, store, cache_dir, registry } = foundation;
        let leadership = store.leadership();
        let seat = leadership.clone();
        let supervisor = Arc::new(Supervisor::new(supervise_command()?, Arc::new(move || seat.is_held())));
        let clusters = Clusters::new(home.config.clone(), home.namespace.clone(), home.in_cluster);
        let processes = state.beside_database("processes").unwrap_or_else(|| cache_dir.join("processes"));
        let foreign_run_wait = if state.database().is_some() { Duration::ZERO } else { GRACE };
        let providers = [
            sutler_process_provider::providers(supervisor.clone(), processes, self.allow_processes),
            sutler_kube_provider::providers(clusters.clone()),
            sutler_helm_provider::providers(clusters.clone(), supervisor.clone(), cache_dir.to_owned()),
            sutler_database_provider::providers(clusters.clone()),
            sutler_tofu_provider::providers(supervisor.clone(), cache_dir.to_owned(), foreign_run_wait),
        ];
        let parts = Parts {
            storage: Arc::new(store.clone()),
            election: Arc::new(leadership),
            catalog: Arc::new(catalog),
            providers: providers.concat(),
            jobs: sutler_jobs::jobs(clusters.clone(), supervisor.clone(), cache_dir.join("jobs"), self.allow_processes),
            secret_reader: clusters,
            webhooks: Arc::new(crate::webhooks::Http::default()),
            clock: Clock::system(),
            random: Random::system(),
            registry: registry.clone(),
            settings: Settings {
                cache_dir: cache_dir.to_owned(),
                operation_timeout: self.operation_timeout,
                resync: self.resync,
                audit_retention: self.audit_retention,
                collection_grace: self.collect_after,
            },
        };
        Ok(Running { engine: Engine::start(parts).await, supervisor })
    }
}

/// Makes the folder if need be. Code is run from it, so no one else may write there.
pub fn cache_dir(given: Option<&Path>, default: Option<PathBuf>) -> Result<PathBuf> {
    let of_user =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let dir = match given {
        // What is given may be a volume's root, whose owner and mode are not ours to choose.
        Some(given) => given.join("sutler"),
        None => {
            let default = default.or_else(|| Some(of_user()?.join("sutler")));
            default.context("there is no home folder to keep a cache in; give --cache-dir")?
        }
    };
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
    made.and_then(|()| fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)))
        .and_then(|()| dir.canonicalize())
        .with_context(|| format!("the cache folder {} cannot be used (see --cache-dir)", dir.display()))
}

/// For a command that runs programs without an engine.
pub fn runner() -> Result<Arc<Supervisor>> {
    Ok(Arc::new(Supervisor::new(supervise_command()?, Arc::new(|| true))))
}

/// What an engine is started on.
pub struct Dependencies<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub cache_dir: &'a Path,
    pub registry: &'a prometheus::Registry,
}

pub struct Running {
    pub engine: Arc<Engine>,
    supervisor: Arc<Supervisor>,
}

impl Running {
    /// Lets running work end, sees its programs stopped, and hands the Lease on.
    pub async fn stop(&self) {
        self.engine.stop(Duration::from_secs(10), self.supervisor.settled()).await;
    }
}

fn supervise_command() -> Result<Vec<String>> {
    // On Linux this name goes on working when an upgrade replaces the file.
    let own = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    Ok(vec![own.to_string_lossy().into_owned(), crate::SUPERVISE.into()])
}
