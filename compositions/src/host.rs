//! What the engine passes to a provider.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use serde_json::Value;

use crate::provider::{Cluster, Result};

/// Valid for one call, on behalf of one resource. During a preview, every write is refused or dropped.
#[async_trait]
pub trait Host: Send + Sync {
    /// Stores the memo, and returns once it is safe. It is kept even if the call then fails.
    async fn checkpoint(&self, memo: Value) -> Result<()>;

    /// Stores a sealed blob and makes it the resource's one attachment, in the same write as the memo. The
    /// attachment is exported with the resource and deleted with it.
    async fn attach(&self, bytes: Vec<u8>, memo: Value) -> Result<()>;
    async fn attachment(&self) -> Result<Option<Vec<u8>>>;

    /// What an earlier `pin` stored under this key for the instance's revision.
    async fn pinned(&self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Ties a download to the revision for good. The first caller wins, and every caller gets the winner's bytes.
    async fn pin(&self, key: &str, bytes: Vec<u8>) -> Result<Vec<u8>>;
    /// The revision's digest, to key in-memory caches of pinned things.
    fn revision(&self) -> &str;

    /// The content digest of a local folder of the revision (see `Kind::folders`). Costs nothing.
    fn folder_digest(&self, path: &str) -> Option<String>;
    /// That folder, unpacked on disk and shared between callers: do not write to it.
    async fn folder(&self, path: &str) -> Result<PathBuf>;

    /// Asks for another pass over the instance or binding. It may be kept, and called at any time from any thread.
    fn waker(&self) -> Waker;
}

pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Runs child programs, which stop when Sutler dies, freezes or loses the right to act. One that is `read_only`, has
/// no `scratch` and may be killed is left to end by itself.
#[async_trait]
pub trait Runner: Send + Sync {
    /// Dropping the future stops the program as `Program::stop` says.
    async fn run(&self, program: Program) -> Result<Output>;
}

#[derive(Clone, Default)]
pub struct Program {
    /// The program, looked up in Sutler's own `PATH`, and its arguments. Never put a secret here.
    pub command: Vec<String>,
    /// The whole environment: nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub dir: Option<PathBuf>,
    pub stdin: Vec<u8>,
    pub stop: Stop,
    /// It changes nothing outside, so a replica that does not lead may run it, as for a preview.
    pub read_only: bool,
    /// Removed once the program has ended, if Sutler is no longer there to do it.
    pub scratch: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Stop {
    #[default]
    Kill,
    /// One SIGINT, and SIGKILL only after a grace period.
    Interrupt,
}

#[derive(Clone, Default)]
pub struct Output {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Finds a way to a server that may be reachable only from inside a cluster.
#[async_trait]
pub trait Router: Send + Sync {
    async fn route(&self, cluster: &Cluster, host: &str, port: u16) -> Result<Route>;
}

/// Where to dial. It leads to the server for as long as it is kept.
pub struct Route {
    pub host: String,
    pub port: u16,
    pub tunnel: Option<Box<dyn Send + Sync>>,
}

/// Reads Kubernetes Secrets in Sutler's own cluster, for the Environment's `secretRef`s.
#[async_trait]
pub trait SecretReader: Send + Sync {
    /// Without a namespace, Sutler's own.
    async fn read(&self, namespace: Option<&str>, name: &str) -> Result<BTreeMap<String, String>>;
}
