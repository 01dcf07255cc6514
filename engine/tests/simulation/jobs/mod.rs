//! Jobs on the simulated world. A cluster's Job outlives its leader, and a local one dies with it.

mod program;
mod vault;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sutler_compositions::{
    job::{Ending, Job, JobRef, Jobs, Repository, Snapshot},
    provider::{Cluster, Error, Result},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    program::Program,
    vault::{Answer, Contents, NO_REPOSITORY, Vault},
};
use crate::{
    chaos::{Chaos, Outage, Process},
    design::Own,
    event_log::{EventLog, Happening},
    replicas::Calendar,
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Dump,
    Load,
    Check,
    SetPassword,
    Migrate,
    /// With the place of its step.
    Own(Own, usize),
}

/// What becomes of a job halfway.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Well,
    Slow,
    Fails,
    Killed,
    /// A dump is killed once it has done all of its work.
    KilledLate,
    Hangs,
}

#[derive(Clone, Debug)]
pub enum Mishap {
    /// Of the next jobs.
    Fates(Vec<Fate>),
    KillJobs,
    StoreAway {
        seconds: u64,
    },
}

/// Where jobs run.
pub struct JobHost {
    pub vault: Mutex<Vault>,
    /// By name, until each is cleared.
    jobs: Mutex<BTreeMap<String, Started>>,
    fates: Mutex<VecDeque<Fate>>,
    world: Arc<Mutex<World>>,
    chaos: Arc<Chaos>,
    event_log: EventLog,
}

#[derive(Clone)]
struct Started {
    slug: String,
    kill: CancellationToken,
    ending: watch::Receiver<Option<Ending>>,
}

impl Task {
    fn of(command: &[String]) -> Self {
        match command[0].as_str() {
            "dump" => Self::Dump,
            "load" => Self::Load,
            "check" => Self::Check,
            "set-password" => Self::SetPassword,
            "migrate" => Self::Migrate,
            name => {
                let own = Own::ALL.into_iter().find(|own| own.name() == name).expect("an action");
                Self::Own(own, command[1].parse().expect("a step"))
            }
        }
    }
}

impl Started {
    async fn ended(&mut self) -> Ending {
        self.ending.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).expect("an ending")
    }
}

impl JobHost {
    pub fn new(world: Arc<Mutex<World>>, chaos: Arc<Chaos>, event_log: EventLog, calendar: Calendar) -> Arc<Self> {
        let vault = Mutex::new(Vault::new(event_log.clone(), calendar));
        Arc::new(Self { vault, jobs: Mutex::default(), fates: Mutex::default(), world, chaos, event_log })
    }

    pub fn suffer(&self, mishap: &Mishap) {
        match mishap {
            Mishap::Fates(fates) => self.fates.lock().extend(fates),
            Mishap::KillJobs => self.jobs.lock().values().for_each(|job| job.kill.cancel()),
            Mishap::StoreAway { seconds } => {
                self.vault.lock().away_until = Instant::now() + Duration::from_secs(*seconds);
            }
        }
    }

    pub fn calm(&self) {
        self.fates.lock().clear();
        self.suffer(&Mishap::StoreAway { seconds: 0 });
    }

    pub fn lose_jobs(&self) {
        std::mem::take(&mut *self.jobs.lock()).values().for_each(|job| job.kill.cancel());
    }

    /// One that is there already stays as it is.
    fn start(self: &Arc<Self>, job: &Job, kill: CancellationToken) -> Started {
        let (slug, name, task) = (job.owner.clone(), job.at.name.clone(), Task::of(&job.command));
        if let Some(started) = self.jobs.lock().get(&name) {
            return started.clone();
        }
        let (ended, ending) = watch::channel(None);
        let started = Started { slug: slug.clone(), kill: kill.clone(), ending };
        self.jobs.lock().insert(name.clone(), started.clone());
        self.event_log.note(|| Happening::JobStarted { slug: slug.clone(), name, task });
        let (job_host, job, fate) = (self.clone(), job.clone(), self.fates.lock().pop_front().unwrap_or(Fate::Well));
        tokio::spawn(async move {
            let program = Program { job_host: &job_host, job: &job, fate };
            let ending = tokio::select! {
                biased;
                () = kill.cancelled() => Ending::CutOff("it was killed".into()),
                ending = timeout(job.timeout, program.run(task)) => match ending {
                    Ok(Ok(ending) | Err(ending)) => ending,
                    Err(_) => Ending::Failed { cause: "it timed out".into(), output: String::new(), has_begun: true },
                },
            };
            let locks = job_host.vault.lock().repositories.get(&slug).map_or(0, |stored| stored.locks);
            let is_done = matches!(ending, Ending::Done(_) | Ending::Saved(_));
            job_host.event_log.note(|| Happening::JobEnded { slug, task, is_done, locks });
            ended.send_replace(Some(ending));
        });
        started
    }

    fn find(&self, at: &JobRef) -> Option<Started> {
        self.jobs.lock().get(&at.name).cloned()
    }
}

/// One process's way to it.
pub struct Runner {
    pub job_host: Arc<JobHost>,
    pub process: Process,
}

fn unreachable(_: Outage) -> Error {
    Error::transient("the cluster cannot be reached")
}

impl Runner {
    async fn with_vault<T>(&self, work: impl FnOnce(&mut Vault) -> Answer<T>) -> Result<T> {
        self.process
            .write(|| work(&mut self.job_host.vault.lock()))
            .await
            .map_err(unreachable)?
            .map_err(Error::transient)
    }
}

#[async_trait]
impl Jobs for Runner {
    async fn run(&self, job: &Job, is_resumed: bool) -> Result<Ending> {
        let Self { job_host, process } = self;
        let is_local = job.at.namespace.is_none();
        let kill = if is_local { process.dead.child_token() } else { CancellationToken::new() };
        let _stops = is_local.then(|| kill.clone().drop_guard());
        let started = match (is_local, is_resumed) {
            (true, true) => None,
            // A program that has started gives no error.
            (true, false) => {
                process.write(|| ()).await.map(|()| Some(job_host.start(job, kill))).map_err(unreachable)?
            }
            (false, true) => process.read(|| job_host.find(&job.at)).await.map_err(unreachable)?,
            (false, false) => Some(process.write(|| job_host.start(job, kill)).await.map_err(unreachable)?),
        };
        let Some(mut started) = started else { return Ok(Ending::CutOff("it is gone".into())) };
        let ending = started.ended().await;
        match process.read(|| ()).await {
            Err(outage) if !is_local => Err(unreachable(outage)),
            _ => Ok(ending),
        }
    }

    async fn clear(&self, _: &Cluster, at: &JobRef) -> Result<()> {
        let Self { job_host, process } = self;
        let killed = process.write(|| job_host.find(at).inspect(|job| job.kill.cancel())).await.map_err(unreachable)?;
        let Some(mut job) = killed else { return Ok(()) };
        job.ended().await;
        job_host.jobs.lock().remove(&at.name);
        job_host.event_log.note(|| Happening::JobGone { slug: job.slug, name: at.name.clone() });
        Ok(())
    }

    async fn forget(&self, repository: &Repository, backups: &[String]) -> Result<()> {
        self.with_vault(|vault| {
            vault.open(repository)?.locks = 0;
            vault.forget(repository, backups)
        })
        .await
    }

    async fn save(&self, repository: &Repository, tag: &str, file: Vec<u8>) -> Result<()> {
        self.with_vault(|vault| {
            vault.unlock_or_make(repository)?;
            vault.save(repository, tag, Contents::File(file)).map(drop)
        })
        .await
    }

    async fn list(&self, repository: &Repository) -> Result<Vec<Snapshot>> {
        self.with_vault(|vault| match vault.list(repository) {
            Err(NO_REPOSITORY) => Ok(Vec::new()),
            listed => listed,
        })
        .await
        .inspect_err(|_| self.job_host.event_log.note(|| Happening::StoreMissed))
    }

    async fn read(&self, repository: &Repository, backup: &str) -> Result<Vec<u8>> {
        match self.with_vault(|vault| vault.read(repository, backup)).await? {
            Contents::File(file) => Ok(file),
            Contents::Rows(_) => Err(Error::permanent("it is not a file of Sutler's")),
        }
    }
}
