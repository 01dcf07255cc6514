//! The private folder of one job on this machine, and the programs that run in it.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{Mode, OFlags};
use sutler_compositions::{
    host::{Program, Stop},
    job::Repository,
    provider::{Error, Result},
};

use crate::{restic, shell::STATUS_PIPE};

const PIPES: &str = "pipes";
const COMMAND: &str = "command";
const RESTIC: &str = "restic";

/// It is removed on drop, once restic has ended.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create(path: PathBuf) -> Result<Self> {
        let scratch = Self(path);
        for part in [PIPES, COMMAND, RESTIC] {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(scratch.0.join(part));
            made.map_err(|error| disk_error(&scratch.0, error))?;
        }
        Ok(scratch)
    }

    pub fn pipes(&self) -> String {
        self.0.join(PIPES).display().to_string()
    }

    /// What restic.sh saves from, or reads to.
    pub fn file(&self) -> PathBuf {
        self.0.join(RESTIC).join("file")
    }

    pub fn command(&self, command: Vec<String>, variables: &BTreeMap<String, String>) -> Program {
        let mut program = self.program(COMMAND, command);
        program.env.extend(variables.clone());
        program
    }

    /// The command's half of a job with a backup. The rest of the folder stays until restic has ended.
    pub fn half(&self, command: Vec<String>, variables: &BTreeMap<String, String>) -> Program {
        Program { scratch: Some(self.0.join(COMMAND)), ..self.command(command, variables) }
    }

    /// It is interrupted rather than killed, so that it drops its lock.
    pub fn restic(&self, command: Vec<String>, repository: &Repository) -> Program {
        let program = self.program(RESTIC, command);
        let env = restic::variables(repository).into_iter().chain(program.env.clone()).collect();
        Program { env, stop: Stop::Interrupt, ..program }
    }

    fn program(&self, part: &str, command: Vec<String>) -> Program {
        let home = self.0.join(part);
        let mut env = BTreeMap::from(["HOME", "TMPDIR"].map(|name| (name.to_owned(), home.display().to_string())));
        env.extend(std::env::var("PATH").ok().map(|path| ("PATH".to_owned(), path)));
        Program { command, env, dir: Some(home), scratch: Some(self.0.clone()), ..Program::default() }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = self.0.clone();
        if !is_in_use(&path) {
            let _ = fs::remove_dir_all(path);
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { remove(&path).await });
        }
    }
}

/// Waits for a restic that was told to stop, perhaps by an earlier broker. The `Runner` bounds how long that takes.
pub async fn remove(path: &Path) -> Result<()> {
    while is_in_use(path) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    match tokio::fs::remove_dir_all(path).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(disk_error(path, error)),
        _ => Ok(()),
    }
}

/// A FIFO opens like this only while it has a reader.
fn is_in_use(path: &Path) -> bool {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path.join(PIPES).join(STATUS_PIPE), flags, Mode::empty()).is_ok()
}

pub fn disk_error(path: &Path, error: io::Error) -> Error {
    Error::transient(format!("cannot use {}", path.display())).because(error)
}
