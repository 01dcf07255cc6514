//! Runs each child program under a `sutler supervise` process, which stops it when the broker cannot. One
//! that only reads, and has no scratch folder, needs none.
//!
//! A stop begins at once when the run is dropped or the broker dies, within 100 ms of `may_act` turning false, and
//! `SILENCE` after the broker freezes. From then on `Stop::Kill` takes one signal, and `Stop::Interrupt` at most
//! `GRACE`.

mod capture;
mod direct;
mod link;
mod lock;
mod log;
mod supervise;
mod wire;

use std::{io, net::Shutdown, os::unix::net::UnixStream, path::PathBuf, sync::Arc, thread, time::Duration};

use async_trait::async_trait;
use link::{Finished, Link};
pub(crate) use lock::Lock;
pub(crate) use log::read_log;
use parking_lot::Mutex;
pub use supervise::supervise_main;
use sutler_compositions::{
    host::{Output, Program, Runner, Stop},
    provider::{Error, Result},
};
use tokio::sync::{oneshot, watch};
pub(crate) use wire::{Ending, Job};

/// How long a program runs on without a heartbeat from the broker.
pub const SILENCE: Duration = Duration::from_secs(3);
/// How long a program has between SIGINT and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(60);
const STDOUT_LIMIT: usize = 64 << 20;
pub(crate) const RESIDENT_TAIL: usize = 4 << 10;

type MayAct = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Supervisor {
    supervise_command: Arc<[String]>,
    may_act: MayAct,
    dropped: Arc<Mutex<Vec<Trace>>>,
}

/// What is remembered of a run until it is over.
#[derive(Clone)]
struct Trace {
    stop: Stop,
    dir: Option<PathBuf>,
    /// Closes when the run is over.
    running: watch::Receiver<()>,
}

impl Supervisor {
    /// `supervise_command` starts a process that calls `supervise_main`.
    pub fn new(supervise_command: Vec<String>, may_act: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self { supervise_command: supervise_command.into(), may_act, dropped: Arc::default() }
    }

    /// Waits until every run that has been dropped is over. Call it before handing over to another replica.
    pub async fn settled(&self) {
        self.outlast(|_| true).await;
    }

    async fn outlast(&self, matters: impl Fn(&Trace) -> bool) {
        let traces: Vec<Trace> = self.dropped.lock().iter().filter(|trace| matters(trace)).cloned().collect();
        for mut trace in traces {
            let _ = trace.running.changed().await;
        }
    }

    pub(crate) fn start(&self, job: Job, stdin: Vec<u8>, started: Option<oneshot::Sender<()>>) -> io::Result<Run> {
        let (socket, far_end) = UnixStream::pair()?;
        let (result, finished) = oneshot::channel();
        let (alive, running) = watch::channel(());
        let trace = Trace { stop: job.stop, dir: job.dir.clone(), running };
        let link = Link { socket: socket.try_clone()?, job, stdin, may_act: self.may_act.clone(), started };
        let command = self.supervise_command.clone();
        thread::Builder::new().name("supervisor".into()).spawn(move || {
            let finished = link.attend(&command, far_end);
            drop(alive);
            let _ = result.send(finished);
        })?;
        Ok(Run { socket, finished, trace, dropped: self.dropped.clone() })
    }
}

#[async_trait]
impl Runner for Supervisor {
    async fn run(&self, program: Program) -> Result<Output> {
        let Program { command, env, dir, stdin, stop, read_only, scratch } = program;
        // A killed run is over in a moment. An interrupted one may take long, so it holds up only its own folder.
        self.outlast(|earlier| earlier.stop == Stop::Kill || (dir.is_some() && earlier.dir == dir)).await;
        let name = command.first().cloned().unwrap_or_default();
        if !read_only && !(self.may_act)() {
            return Err(Error::transient(format!("{name} was not started, because this replica may no longer act")));
        }
        let job = Job { command, env, dir, stdin_length: stdin.len() as u64, stop, read_only, scratch, lock: None };
        if job.read_only && job.stop == Stop::Kill && job.scratch.is_none() {
            return direct::run(&job, &stdin).await.map_err(|ending| ending.to_error(&name));
        }
        let broken = |error| Error::transient(format!("cannot run {name}")).because(error);
        let Finished { ending, stdout, stderr } =
            self.start(job, stdin, None).map_err(broken)?.finished().await.map_err(broken)?;
        match ending {
            Ending::Exited(code) => Ok(Output { code, stdout, stderr }),
            ending => Err(ending.to_error(&name)),
        }
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
        let permanent = matches!(error.kind(), NotFound | PermissionDenied | InvalidInput);
        Self::NotStarted { cause: error.to_string(), permanent }
    }
}

impl Ending {
    pub(crate) fn to_error(&self, name: &str) -> Error {
        match self {
            Self::Exited(Some(code)) => Error::permanent(format!("{name} exited with code {code}")),
            Self::Exited(None) => Error::permanent(format!("{name} was ended by a signal")),
            Self::NotStarted { cause, permanent } => Error::new(format!("cannot run {name}: {cause}"), *permanent),
            Self::Stopped => Error::transient(format!("{name} was stopped, because this replica may no longer act")),
            Self::Silence => Error::transient(format!("{name} was stopped, because Sutler stalled for {SILENCE:?}")),
            Self::TooMuchOutput => Error::permanent(format!("{name} printed more than {} MiB", STDOUT_LIMIT >> 20)),
        }
    }
}

/// Dropping it stops the program.
pub(crate) struct Run {
    socket: UnixStream,
    finished: oneshot::Receiver<io::Result<Finished>>,
    trace: Trace,
    dropped: Arc<Mutex<Vec<Trace>>>,
}

impl Run {
    /// May be cancelled and called again, until it has returned.
    pub async fn finished(&mut self) -> io::Result<Finished> {
        (&mut self.finished).await.map_err(io::Error::other)?
    }

    pub fn stop(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.stop();
        let mut dropped = self.dropped.lock();
        dropped.push(self.trace.clone());
        dropped.retain(|trace| trace.running.has_changed().is_ok());
    }
}
