//! How the program is started.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{ADMIN_TOKEN, Broker, PASSWORD, USERNAME};
use crate::{
    cluster::{self, Namespace},
    repo_root,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Sqlite,
    /// In a namespace of its own.
    Kubernetes,
}

/// What a broker's restarts and replicas share.
pub(super) struct Installation {
    pub dir: TempDir,
    pub namespace: Option<Namespace>,
}

impl Installation {
    pub fn write(&self, path: &str, text: &str) {
        let path = self.dir.path().join(path);
        fs::create_dir_all(path.parent().expect("a folder")).expect("a folder");
        fs::write(path, text).expect("a file");
    }
}

/// Settings are passed as variables, so any flag overrides them.
#[derive(Clone)]
pub struct Builder {
    store: Store,
    catalog: Option<PathBuf>,
    files: Vec<(String, String)>,
    has_cluster: bool,
    pub flags: Vec<OsString>,
    /// A command that ends by executing its arguments, such as `nsenter`.
    pub launcher: Vec<String>,
    /// An empty value unsets one of the defaults.
    pub variables: BTreeMap<String, OsString>,
}

impl Builder {
    pub(super) fn new(store: Store) -> Self {
        let has_cluster = store == Store::Kubernetes;
        Self {
            store,
            catalog: None,
            files: Vec::new(),
            has_cluster,
            flags: Vec::new(),
            launcher: Vec::new(),
            variables: BTreeMap::new(),
        }
    }

    /// A folder: absolute, or from the root of the checkout.
    pub fn catalog(self, dir: impl AsRef<Path>) -> Self {
        Self { catalog: Some(repo_root().join(dir)), ..self }
    }

    /// A file of an inline catalog.
    pub fn file(self, path: &str, text: &str) -> Self {
        self.side_file(&format!("catalog/{path}"), text)
    }

    /// A file in the program's working folder, for a flag to name.
    pub fn side_file(mut self, path: &str, text: &str) -> Self {
        self.files.push((path.to_owned(), text.to_owned()));
        self
    }

    /// Gives a broker on SQLite the test cluster and a namespace too.
    pub fn with_cluster(self) -> Self {
        Self { has_cluster: true, ..self }
    }

    /// Such as `--allow-processes` or `--sync-wait=0s`.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Lays out its files and namespace. `Broker::restart` then starts it.
    pub async fn prepare(self) -> Broker {
        let namespace = if self.has_cluster { Some(Namespace::new().await) } else { None };
        let installation = Installation { dir: TempDir::with_prefix("sutler-").expect("a scratch folder"), namespace };
        self.files.iter().for_each(|(path, text)| installation.write(path, text));
        Broker::stopped(self, Arc::new(installation))
    }

    pub async fn start(self) -> Broker {
        let mut broker = self.prepare().await;
        broker.restart().await;
        broker
    }

    /// For settings that must stop the start. Gives what it said.
    pub async fn refusal(self) -> String {
        self.prepare().await.try_restart().await.expect_err("the broker must not start")
    }

    pub(super) fn catalog_path(&self, installation: &Installation) -> PathBuf {
        self.catalog.clone().unwrap_or_else(|| installation.dir.path().join("catalog"))
    }

    pub(super) fn command(&self, installation: &Installation, port: u16) -> Command {
        let mut command = launched_by(&self.launcher, installation.dir.path());
        command.arg("serve").args(&self.flags).env("SUTLER_CATALOG", self.catalog_path(installation)).envs([
            ("SUTLER_STATE", if self.store == Store::Sqlite { "state.db" } else { "kubernetes" }),
            ("SUTLER_LISTEN", &format!("127.0.0.1:{port}")),
            ("SUTLER_CACHE_DIR", &format!("cache-{port}")),
            ("SUTLER_LEASE_DURATION", "4s"),
            ("SUTLER_ADMIN_TOKEN", ADMIN_TOKEN),
            ("OSB_USERNAME", USERNAME),
            ("OSB_PASSWORD", PASSWORD),
        ]);
        if self.catalog.is_none() {
            command.env("SUTLER_CATALOG_INTERVAL", "200ms");
        }
        if let Some(namespace) = &installation.namespace {
            command.env("SUTLER_KUBECONFIG", cluster::kubeconfig()).env("SUTLER_NAMESPACE", namespace.name());
            // Brokers that share the cluster must leave each other's claims alone.
            command.env("SUTLER_CLAIM_NAMESPACES", namespace.name());
        }
        for (name, value) in &self.variables {
            if value.is_empty() {
                command.env_remove(name);
            } else {
                command.env(name, value);
            }
        }
        command
    }
}

/// `SUTLER_TEST_BINARY`, or else the program that was built with the running test's profile.
pub fn binary() -> PathBuf {
    std::env::var_os("SUTLER_TEST_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let test = std::env::current_exe().expect("the test's own path");
        let built = test.ancestors().skip(1).take(2).map(|dir| dir.join("sutler")).find(|path| path.is_file());
        built.expect("the built program: run cargo build")
    })
}

pub(super) fn command(home: &Path) -> Command {
    launched_by(&[], home)
}

fn launched_by(launcher: &[String], home: &Path) -> Command {
    let mut words = launcher.iter().map(PathBuf::from).chain([binary()]);
    let mut command = Command::new(words.next().expect("the program at least"));
    command.args(words);
    command.env_clear().current_dir(home).env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default());
    // Or else `check` and `render` would download what a catalog names.
    command.env("SUTLER_OFFLINE", "true");
    command
}

/// Runs a command that needs no broker, from the root of the checkout.
pub async fn sutler(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Ran {
    let home = TempDir::new().expect("a scratch folder");
    Ran::of(tokio::process::Command::from(command(home.path())).current_dir(repo_root()).args(args)).await
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut tokio::process::Command) -> Self {
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.expect("the program starts");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// What it printed. It must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
