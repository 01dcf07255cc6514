//! The task that keeps one program running with one spec.

use std::{collections::BTreeMap, io, net::Ipv4Addr, num::NonZeroU16, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sutler_compositions::{
    host::{Stop, Waker},
    provider::Health,
};
use tokio::{
    net::TcpStream,
    select,
    sync::{oneshot, watch},
    time::{Instant, sleep},
};

use super::{folder::Folder, spec::Spec};
use crate::supervisor::{Job, Lock, Supervisor};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a program without a port must live to count as ready.
const SETTLE: Duration = Duration::from_secs(1);
const FOLDER_CHECK: Duration = Duration::from_secs(2);

/// Dropping it stops the program.
pub struct Keeper {
    pub digest: String,
    health: Arc<Mutex<Health>>,
    /// How the program last ended after it had been ready, until the engine has taken note.
    crash: Arc<Mutex<Option<String>>>,
    /// The task holds the receiver until the program has ended.
    stop: watch::Sender<bool>,
    /// True from a request to restart until the next start.
    restart: watch::Sender<bool>,
}

impl Keeper {
    pub fn start(supervisor: Arc<Supervisor>, folder: Folder, spec: Spec, digest: String, waker: Waker) -> Self {
        let health = Health::Waiting(match spec.port {
            Some(port) => format!("waiting for it to listen on port {port}"),
            None => "starting".into(),
        });
        let health = Arc::new(Mutex::new(health));
        let (stop, stopped) = watch::channel(false);
        let (restart, crash) = (watch::Sender::new(false), Arc::<Mutex<_>>::default());
        let task = Task {
            supervisor,
            folder,
            spec,
            health: health.clone(),
            crash: crash.clone(),
            restart: restart.clone(),
            wake: waker,
        };
        tokio::spawn(task.keep(stopped));
        Self { digest, health, crash, stop, restart }
    }

    pub fn health(&self) -> Health {
        if *self.restart.borrow() { restarting() } else { self.health.lock().clone() }
    }

    /// How it had ended, if it is ready again.
    pub fn overcome_crash(&self) -> Option<String> {
        self.crash.lock().clone().filter(|_| self.health() == Health::Ready)
    }

    /// False if there was none.
    pub fn forget_crash(&self) -> bool {
        self.crash.lock().take().is_some()
    }

    pub fn restart(&self) {
        self.restart.send_replace(true);
    }

    /// Returns once the program has ended.
    pub async fn stop(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }

    pub fn is_stopped(&self) -> bool {
        *self.stop.borrow()
    }
}

fn restarting() -> Health {
    Health::Waiting("restarting".into())
}

struct Task {
    supervisor: Arc<Supervisor>,
    folder: Folder,
    spec: Spec,
    health: Arc<Mutex<Health>>,
    crash: Arc<Mutex<Option<String>>>,
    restart: watch::Sender<bool>,
    wake: Waker,
}

impl Task {
    async fn keep(self, mut stopped: watch::Receiver<bool>) {
        let mut pause = FIRST_PAUSE;
        loop {
            if *self.restart.borrow() {
                self.report(restarting());
                self.restart.send_replace(false);
            }
            let began = Instant::now();
            let cause = match self.run_once(&mut stopped).await {
                Ok(None) if *stopped.borrow() || stopped.has_changed().is_err() => return,
                Ok(None) => continue,
                Ok(Some(cause)) => cause,
                Err(error) => error.to_string(),
            };
            // The cause may quote secrets, and only the engine can mask them.
            tracing::warn!(folder = %self.folder.path.display(), "a local program is down and will be started again");
            let health = self.health.lock().clone();
            match health {
                Health::Ready => self.report(Health::Waiting(format!("restarting, because {cause}"))),
                Health::Waiting(_) => self.report(Health::Failed(cause)),
                // Output differs from run to run, and each new text would cost a write.
                Health::Failed(_) => {}
            }
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            select! {
                () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
                () = self.asked_to_restart() => {}
                _ = stopped.changed() => return,
            }
        }
    }

    async fn asked_to_restart(&self) {
        let _ = self.restart.subscribe().wait_for(|is_asked| *is_asked).await;
    }

    /// Why the program ended, or `None` if it was told to.
    async fn run_once(&self, stopped: &mut watch::Receiver<bool>) -> io::Result<Option<String>> {
        select! {
            biased;
            _ = stopped.changed() => return Ok(None),
            prepared = self.prepare() => prepared?,
        }
        let (started, has_started) = oneshot::channel();
        let mut run = self.supervisor.start(self.job(), Vec::new(), Some(started))?;
        let finished = select! {
            finished = run.finished() => Some(finished?),
            () = self.watch(has_started) => unreachable!("watching never ends"),
            () = self.asked_to_restart() => None,
            _ = stopped.changed() => None,
        };
        let Some(finished) = finished else {
            run.stop();
            let _ = run.finished().await;
            return Ok(None);
        };
        let cause = finished.ending.to_error(&self.spec.command[0].to_string()).message;
        if *self.health.lock() == Health::Ready {
            *self.crash.lock() = Some(cause.clone());
        }
        Ok(Some(match last_lines(&finished.stderr) {
            output if output.is_empty() => cause,
            output => format!("{cause}: {output}"),
        }))
    }

    async fn prepare(&self) -> io::Result<()> {
        if self.folder.is_gone() {
            return Err(io::Error::other("its folder is gone"));
        }
        Lock::vacated(&self.folder.lock).await?;
        // Otherwise a stranger's server would pass for ours.
        if let Some(port) = self.spec.port
            && accepts(port).await
        {
            return Err(io::Error::other(format!("port {port} is in use by another program")));
        }
        self.spec.files.iter().try_for_each(|(name, text)| {
            let written = self.folder.write(name, &text.to_string());
            written.map_err(|error| io::Error::other(format!("cannot write the file {name}: {error}")))
        })
    }

    fn job(&self) -> Job {
        let mut env = BTreeMap::from([("HOME".to_owned(), self.folder.path.to_string_lossy().into_owned())]);
        env.extend(std::env::var("PATH").ok().map(|path| ("PATH".to_owned(), path)));
        env.extend(self.spec.env.iter().map(|(name, value)| (name.clone(), value.to_string())));
        Job {
            command: self.spec.command.iter().map(ToString::to_string).collect(),
            env,
            dir: Some(self.folder.path.clone()),
            stop: Stop::Interrupt,
            lock: Some(self.folder.lock.clone()),
            ..Job::default()
        }
    }

    /// Reports when the running program becomes ready, and when its folder vanishes.
    async fn watch(&self, has_started: oneshot::Receiver<()>) {
        if has_started.await.is_ok() {
            self.became_ready().await;
            self.report(Health::Ready);
            while !self.folder.is_gone() {
                sleep(FOLDER_CHECK).await;
            }
            (self.wake)();
        }
        std::future::pending().await
    }

    async fn became_ready(&self) {
        let Some(port) = self.spec.port else { return sleep(SETTLE).await };
        let began = Instant::now();
        while !accepts(port).await {
            sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(500))).await;
        }
    }

    fn report(&self, health: Health) {
        *self.health.lock() = health;
        (self.wake)();
    }
}

async fn accepts(port: NonZeroU16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port.get())).await.is_ok()
}

/// Whole lines only: the engine could not mask a secret that was cut in two.
fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let cut = output.len() >= crate::supervisor::RESIDENT_TAIL;
    let lines: Vec<&str> = text.lines().skip(cut.into()).filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}
