//! Running Helm: bounded, and cut off from this machine's settings and logins.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sutler_compositions::{
    host::{Program, Runner, Stop},
    provider::{Error, Result},
};
use tempfile::TempDir;
use tokio::sync::Semaphore;

/// A run that takes longer is waiting for a server, or is one that others should not wait for.
const BUSY: Duration = Duration::from_secs(2);
/// At about 50 MiB each.
const MOST_RUNS_IN_A_LANE: usize = 16;
const LONGEST_RUN: Duration = Duration::from_secs(300);

/// Each lane has slots of its own, so that none waits for another.
#[derive(Clone, Copy)]
pub enum Lane {
    Ordinary,
    Urgent,
    /// Previews and downloads.
    Background,
}

struct Slots {
    busy: Semaphore,
    running: Semaphore,
}

#[derive(Clone)]
pub struct Helm {
    runner: Arc<dyn Runner>,
    dir: PathBuf,
    lanes: Arc<[Slots; 3]>,
}

#[derive(Default)]
pub struct Command<'a> {
    pub args: Vec<String>,
    pub stdin: String,
    /// The URL of the API server. Without one, Helm can reach no cluster.
    pub server: Option<String>,
    /// Its home and working folder, for a run that writes.
    pub scratch: Option<&'a Path>,
}

pub fn disk_error(error: io::Error) -> Error {
    Error::transient("Helm's working folder cannot be used").because(error)
}

/// Removes what a crash of the whole machine left behind. Younger folders may be another process's.
fn sweep(runs: &Path) {
    for entry in fs::read_dir(runs).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|then| then.elapsed().ok());
        if age.is_some_and(|age| age > 12 * LONGEST_RUN) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Helm {
    pub fn new(runner: Arc<dyn Runner>, dir: PathBuf) -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let slots = || Slots { busy: Semaphore::new(cores), running: Semaphore::new(MOST_RUNS_IN_A_LANE) };
        sweep(&dir.join("runs"));
        Self { runner, dir, lanes: Arc::new([slots(), slots(), slots()]) }
    }

    /// A private folder. Whatever is secret goes there, and goes with it.
    pub fn scratch(&self) -> Result<TempDir> {
        let runs = self.dir.join("runs");
        fs::create_dir_all(&runs).map_err(disk_error)?;
        let private = fs::Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix("run").permissions(private).tempdir_in(runs).map_err(disk_error)
    }

    /// Waits for a turn, and gives what Helm printed. If Helm itself reports a failure, that is a permanent error.
    pub async fn run(&self, command: Command<'_>, lane: Lane) -> Result<Vec<u8>> {
        let slots = &self.lanes[lane as usize];
        let _running = slots.running.acquire().await;
        let busy = slots.busy.acquire().await;
        let mut run = self.runner.run(Program {
            env: self.environment(&command),
            command: ["helm".to_owned()].into_iter().chain(command.args).collect(),
            dir: command.scratch.map(Into::into),
            stdin: command.stdin.into_bytes(),
            stop: Stop::Kill,
            read_only: true,
            scratch: command.scratch.map(Into::into),
        });
        let output = match tokio::time::timeout(BUSY, &mut run).await {
            Ok(output) => output?,
            Err(_) => {
                drop(busy);
                tokio::time::timeout(LONGEST_RUN, run).await.map_err(|_| Error::transient("Helm did not finish"))??
            }
        };
        match output.code {
            Some(0) => Ok(output.stdout),
            Some(_) => Err(failure(&String::from_utf8_lossy(&output.stderr))),
            None => Err(Error::transient("Helm was stopped before it finished")),
        }
    }

    fn environment(&self, command: &Command) -> BTreeMap<String, String> {
        let home = command.scratch.map_or_else(|| self.dir.join("home"), Into::into).to_string_lossy().into_owned();
        let own = [
            ("HOME", home.as_str()),
            ("HELM_CACHE_HOME", &home),
            ("HELM_CONFIG_HOME", &home),
            ("HELM_DATA_HOME", &home),
            ("HELM_KUBEAPISERVER", command.server.as_deref().unwrap_or_default()),
            ("KUBECONFIG", "/dev/null"),
            ("KUBECACHEDIR", "/dev/null"),
            // Short runs spend less on collecting garbage and on idle threads.
            ("GOGC", "400"),
            ("GOMAXPROCS", "1"),
            // A third of Helm's start goes into loading the translations of kubectl's help, which it never prints.
            // This language has the fewest.
            ("LANG", "zh_TW.UTF-8"),
        ];
        let is_passed = |name: &str| {
            name == "PATH" || name.to_ascii_uppercase().ends_with("_PROXY") || name.starts_with("SSL_CERT_")
        };
        let passed =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        own.chain(passed.filter(|(name, _)| is_passed(name))).collect()
    }
}

fn failure(stderr: &str) -> Error {
    let from_error = if stderr.starts_with("Error: ") { 0 } else { stderr.find("\nError: ").unwrap_or(0) };
    let words = stderr[from_error..].trim().trim_start_matches("Error: ");
    let words = words.trim_start_matches("INSTALLATION FAILED: ").trim_start_matches("UPGRADE FAILED: ");
    // Line breaks stay: a secret with one in it could not be masked otherwise.
    Error::permanent(format!("Helm: {}", words.split("\nUse --debug flag").next().unwrap_or_default().trim()))
}
