//! What one job does. It can be killed at each pause.

use std::time::Duration;

use parking_lot::MutexGuard;
use sutler_compositions::job::{Ending, Job, Repository, Stream};
use tokio::time::sleep;

use super::{
    Fate, JobHost, Task,
    vault::{Answer, Contents},
};
use crate::{
    design::{JOB_TIMEOUT, Own},
    event_log::Rows,
};

/// The row that a load leaves when it stops halfway.
const TORN: u64 = 0;

pub(super) struct Program<'a> {
    pub job_host: &'a JobHost,
    pub job: &'a Job,
    pub fate: Fate,
}

type Outcome<T> = Result<T, Ending>;

fn failure<T>(answer: Answer<T>, has_begun: bool) -> Outcome<T> {
    answer.map_err(|cause| Ending::Failed { cause: cause.into(), output: String::new(), has_begun })
}

impl Program<'_> {
    pub async fn run(&self, task: Task) -> Outcome<Ending> {
        self.pause().await;
        match &self.job.stream {
            Stream::ToBackup { repository, tag, is_unknown, forget } => {
                return self.dump(repository, tag, *is_unknown, forget).await;
            }
            Stream::FromBackup { repository, backup } => self.load(repository, backup).await?,
            Stream::Kept if task == Task::SetPassword => self.set_password().await?,
            Stream::Kept if task == Task::Migrate => {
                self.meet_fate().await?;
                self.job_host
                    .world
                    .lock()
                    .migrated
                    .insert(self.instance().into(), self.job.runtime.env["VERSION"].clone());
            }
            Stream::Kept => {
                failure(self.connect(), true)?;
                if task == Task::Own(Own::Flush, 0) {
                    self.job_host.world.lock().replace_rows(self.instance(), Rows::new());
                }
                self.meet_fate().await?;
            }
        }
        self.pause().await;
        Ok(Ending::Done(String::new()))
    }

    async fn dump(&self, repository: &Repository, tag: &str, is_unknown: bool, forget: &[String]) -> Outcome<Ending> {
        let vault = || self.job_host.vault.lock();
        if is_unknown {
            failure(vault().unlock_or_make(repository), false)?;
        }
        failure(vault().open(repository), false)?.locks += 1;
        let (connected, rows) = (self.connect(), self.job_host.world.lock().rows_of(self.instance()));
        let dumped = self.meet_fate().await.and(failure(connected, true));
        if !matches!(dumped, Err(Ending::CutOff(_))) {
            failure(vault().open(repository), true)?.locks -= 1;
        }
        dumped?;
        let new = failure(vault().save(repository, tag, Contents::Rows(rows)), true)?;
        self.pause().await;
        // The backup counts even if the old ones stay.
        let _ = vault().forget(repository, forget);
        self.pause().await;
        if self.fate == Fate::KilledLate {
            return Err(Ending::CutOff("it was killed".into()));
        }
        Ok(Ending::Saved(if is_unknown { failure(vault().list(repository), true)? } else { vec![new] }))
    }

    async fn load(&self, repository: &Repository, backup: &str) -> Outcome<()> {
        let read = || self.job_host.vault.lock().read(repository, backup);
        let Contents::Rows(rows) = failure(read(), false)? else { panic!("the state is loaded into an instance") };
        let write = |rows| self.job_host.world.lock().replace_rows(self.instance(), rows).ok_or("it has no disk");
        failure(self.connect(), true)?;
        failure(write(rows.iter().copied().step_by(2).chain([TORN]).collect()), true)?;
        self.meet_fate().await?;
        failure(read().and_then(|_| write(rows)), true)
    }

    /// It adds the next one, and then drops all but the two.
    async fn set_password(&self) -> Outcome<()> {
        let wanted = ["VALUE", "NEXT"].map(|name| self.job.runtime.env[name].clone());
        let accepted = || {
            MutexGuard::map(self.job_host.world.lock(), |world| {
                world.accepted.entry(self.instance().into()).or_default()
            })
        };
        let is_admitted = accepted().contains(&wanted[0]);
        failure(is_admitted.then_some(()).ok_or("the login was refused"), true)?;
        accepted().insert(wanted[1].clone());
        self.meet_fate().await?;
        *accepted() = wanted.into();
        Ok(())
    }

    fn instance(&self) -> &str {
        &self.job.runtime.env["INSTANCE"]
    }

    fn connect(&self) -> Answer<()> {
        let (world, hosts) = (self.job_host.world.lock(), [self.instance(), &self.job.runtime.env["SERVER"]]);
        let is_stopped = world.things.values().any(|it| hosts.contains(&&*it.owner) && it.settings["stopped"] == true);
        if is_stopped { Err("its server is stopped") } else { Ok(()) }
    }

    async fn meet_fate(&self) -> Outcome<()> {
        self.pause().await;
        match self.fate {
            Fate::Well | Fate::KilledLate => Ok(()),
            Fate::Slow => {
                sleep(JOB_TIMEOUT / 2).await;
                Ok(())
            }
            Fate::Fails => failure(Err("it exited with code 1"), true),
            Fate::Killed => Err(Ending::CutOff("it was killed".into())),
            Fate::Hangs => std::future::pending().await,
        }
    }

    async fn pause(&self) {
        let longest = if self.job_host.chaos.below(8) == 0 { 3000 } else { 300 };
        sleep(Duration::from_millis(self.job_host.chaos.below(longest))).await;
    }
}
