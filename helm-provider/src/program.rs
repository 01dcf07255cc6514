//! Running Helm: bounded, isolated, and with Sutler as its post-renderer.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use sutler_compositions::{
    host::{Program, Runner, Stop},
    provider::{Error, Result},
};
use sutler_kube_provider::Connection;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
};

use crate::manifest;

/// A run that takes longer is waiting for a hook or a server, and lets another use the processor.
const BUSY: Duration = Duration::from_secs(5);
/// At about 60 MiB each.
const MOST_RUNS_IN_A_LANE: usize = 16;
/// Longer than a few hooks at Helm's five minutes each.
const LONGEST_RUN: Duration = Duration::from_secs(1800);

const PLUGIN: &str = "name: sutler\nversion: 1.0.0\ntype: postrenderer/v1\napiVersion: v1\nruntime: subprocess\n\
                      runtimeConfig:\n  platformCommand:\n  - {command: sh, args: ['${HELM_PLUGIN_DIR}/relay.sh']}\n";

/// Helm's words for trouble that passes.
const PASSING: [&str; 17] = [
    "cluster unreachable",
    "reachability check failed",
    "connection refused",
    "connection reset",
    "connection lost",
    "i/o timeout",
    "TLS handshake timeout",
    "Client.Timeout",
    "no such host",
    ": EOF",
    "unexpected EOF",
    "etcdserver:",
    "is being terminated",
    "the object has been modified",
    "the server is currently unable",
    "Service Unavailable",
    "another operation (install/upgrade/rollback) is in progress",
];

/// Each lane has slots of its own, so that none waits for another.
#[derive(Clone, Copy)]
pub enum Lane {
    Ordinary,
    Urgent,
    /// Dry runs and downloads, which a run in another lane may be waiting for.
    Dry,
}

struct Slots {
    busy: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct Helm {
    runner: Arc<dyn Runner>,
    dir: PathBuf,
    lanes: Arc<[Slots; 3]>,
}

/// A turn in the pool, with a private folder. Whatever is secret goes there, and goes with it.
pub struct Scratch {
    dir: TempDir,
    busy: Option<OwnedSemaphorePermit>,
    _running: Option<OwnedSemaphorePermit>,
}

/// Removes what a crash of the whole machine left behind. Younger folders may be another process's.
fn sweep(runs: &Path) {
    for entry in fs::read_dir(runs).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|then| then.elapsed().ok());
        if age.is_some_and(|age| age > 2 * LONGEST_RUN) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

pub fn disk_error(error: io::Error) -> Error {
    Error::transient(format!("Helm's working folder cannot be used: {error}"))
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn write(&self, name: &str, contents: &str) -> Result<()> {
        fs::write(self.path().join(name), contents).map_err(disk_error)
    }

    /// Opened both ways, so that opening never blocks.
    fn pipe(&self, name: &str) -> io::Result<fs::File> {
        let path = self.path().join(name);
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU)?;
        fs::File::options().read(true).write(true).open(path)
    }
}

pub struct Command {
    pub args: Vec<String>,
    pub values: String,
    pub read_only: bool,
    /// Without one, Helm can reach no cluster.
    pub cluster: Option<Arc<Connection>>,
}

/// A Helm that has rendered the chart and has changed nothing yet. Dropping this stops it.
pub struct Paused {
    task: JoinSet<Result<()>>,
    answer: pipe::Sender,
}

impl Helm {
    pub fn new(runner: Arc<dyn Runner>, dir: PathBuf) -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let slots = |busy: usize| Slots {
            busy: Semaphore::new(busy).into(),
            running: Semaphore::new(MOST_RUNS_IN_A_LANE).into(),
        };
        sweep(&dir.join("runs"));
        Self { runner, dir, lanes: Arc::new([slots(2 * cores), slots(cores), slots(cores)]) }
    }

    /// Waits for a turn.
    pub async fn scratch(&self, lane: Lane) -> Result<Scratch> {
        let slots = &self.lanes[lane as usize];
        let running = slots.running.clone().acquire_owned().await.ok();
        let busy = slots.busy.clone().acquire_owned().await.ok();
        let runs = self.dir.join("runs");
        fs::create_dir_all(&runs).map_err(disk_error)?;
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("run").permissions(private).tempdir_in(runs).map_err(disk_error)?;
        Ok(Scratch { dir, busy, _running: running })
    }

    pub async fn run(&self, command: Command, scratch: &mut Scratch) -> Result<()> {
        let env = self.environment(&command, scratch)?;
        let mut run = self.runner.run(Program {
            command: ["helm".to_owned()].into_iter().chain(command.args).collect(),
            env,
            dir: Some(scratch.path().to_owned()),
            stdin: command.values.into_bytes(),
            stop: Stop::Kill,
            read_only: command.read_only,
            scratch: Some(scratch.path().to_owned()),
        });
        let output = match tokio::time::timeout(BUSY, &mut run).await {
            Ok(output) => output?,
            Err(_) => {
                scratch.busy = None;
                tokio::time::timeout(LONGEST_RUN, run).await.map_err(|_| Error::transient("Helm did not finish"))??
            }
        };
        match output.code {
            Some(0) => Ok(()),
            Some(_) => Err(failure(&String::from_utf8_lossy(&output.stderr))),
            None => Err(Error::transient("Helm was stopped before it finished")),
        }
    }

    fn environment(&self, command: &Command, scratch: &Scratch) -> Result<BTreeMap<String, String>> {
        let kubeconfig = command.cluster.as_ref().map_or_else(|| json!({}), |cluster| cluster.kubeconfig());
        scratch.write("kubeconfig", &kubeconfig.to_string())?;
        // A login program needs the cloud's settings, as it does when Sutler itself runs it.
        let runs_login = kubeconfig.pointer("/users/0/user/exec").is_some();
        let is_passed = |name: &str| {
            let is_network = name.to_ascii_uppercase().ends_with("_PROXY") || name.starts_with("SSL_CERT_");
            let is_cloud = ["AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "HOME"].iter().any(|it| name.starts_with(it));
            name == "PATH" || is_network || (runs_login && is_cloud)
        };
        let inside = |name: &str| scratch.path().join(name).to_string_lossy().into_owned();
        let own = [
            ("HOME", inside("")),
            ("KUBECONFIG", inside("kubeconfig")),
            ("HELM_CACHE_HOME", inside("")),
            ("HELM_CONFIG_HOME", inside("")),
            ("HELM_DATA_HOME", inside("")),
            ("KUBECACHEDIR", self.dir.join("discovery").to_string_lossy().into_owned()),
            // Short runs spend less on collecting garbage and on idle threads.
            ("GOGC", "400".into()),
            ("GOMAXPROCS", "1".into()),
        ];
        let passed =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value));
        Ok(own.chain(passed.filter(|(name, _)| is_passed(name))).collect())
    }

    /// Starts Helm, and holds it at the point where it has rendered these objects.
    pub async fn render(&self, mut command: Command, lane: Lane) -> Result<(Vec<Value>, Paused)> {
        let mut scratch = self.scratch(lane).await?;
        fs::create_dir_all(scratch.path().join("plugins/sutler")).map_err(disk_error)?;
        scratch.write("plugins/sutler/plugin.yaml", PLUGIN)?;
        scratch.write("plugins/sutler/relay.sh", include_str!("relay.sh"))?;
        let rendered = scratch.pipe("rendered").and_then(pipe::Receiver::from_file).map_err(disk_error)?;
        let answer = scratch.pipe("revised").and_then(pipe::Sender::from_file).map_err(disk_error)?;
        command.args.insert(1, "--post-renderer=sutler".into());
        let (helm, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move { helm.run(command, &mut scratch).await });
        let (mut rendered, mut yaml) = (BufReader::new(rendered), Vec::new());
        tokio::select! {
            read = rendered.read_until(0, &mut yaml) => read.map_err(disk_error)?,
            ended = outcome(&mut task) => {
                return Err(ended.err().unwrap_or_else(|| Error::permanent("Helm did not render the chart")));
            }
        };
        yaml.pop();
        Ok((manifest::parse(&String::from_utf8_lossy(&yaml))?, Paused { task, answer }))
    }
}

impl Paused {
    /// Lets Helm go on, with these objects in place of those it rendered.
    pub async fn apply(self, objects: &[Value]) -> Result<()> {
        let Self { mut task, mut answer } = self;
        let yaml = format!("{}\n# end\n", manifest::write(objects));
        tokio::select! {
            written = answer.write_all(yaml.as_bytes()) => written.map_err(disk_error)?,
            ended = outcome(&mut task) => return ended,
        }
        drop(answer);
        outcome(&mut task).await
    }
}

async fn outcome(task: &mut JoinSet<Result<()>>) -> Result<()> {
    task.join_next()
        .await
        .and_then(|joined| joined.ok())
        .unwrap_or_else(|| Err(Error::transient("Helm's run was lost")))
}

fn failure(stderr: &str) -> Error {
    if stderr.contains("invalid argument \"sutler\"") || stderr.contains("unable to find binary at sutler") {
        return Error::permanent("Sutler needs Helm 4, and found another `helm` in its PATH");
    }
    let from_error = if stderr.starts_with("Error: ") { 0 } else { stderr.find("\nError: ").unwrap_or(0) };
    let words = stderr[from_error..].trim().trim_start_matches("Error: ");
    // Line breaks stay: a secret with one in it could not be masked otherwise.
    let words = words.split("\nUse --debug flag").next().unwrap_or_default().trim();
    Error { message: format!("Helm: {words}"), permanent: !PASSING.iter().any(|passing| words.contains(passing)) }
}
