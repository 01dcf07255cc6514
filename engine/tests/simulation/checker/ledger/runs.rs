//! What must hold of runs and their jobs.

use super::{
    stored::{ActionKind, Run},
    *,
};
use crate::design::Own;

const MOST_ATTEMPTS: usize = 5;

/// What has happened since a run was stored.
pub(super) struct Watched {
    pub began: Instant,
    pub last_job_began: Instant,
    /// What the instance has held, oldest first.
    pub contents: Vec<Rows>,
    /// By its tenant.
    pub written: Rows,
    pub is_disturbed: bool,
    started: Vec<Task>,
    done: Vec<Task>,
}

impl Ledger {
    pub(super) fn log_written(&mut self, care: &Care, at: Instant, slug: &str, log: Log) -> Checked {
        let account = self.account(slug);
        let before = std::mem::replace(&mut account.log, log);
        account.purged_at = account.log.purged_at.and(account.purged_at.or(Some(at)));
        if let Some(was) = before.running() {
            let now = account.log.runs.iter().find(|it| it.number == was.number).cloned();
            let now = now.ok_or_else(|| format!("guarantee 1: this run of {slug} has vanished: {was:?}"))?;
            if now.finished_at.is_some() {
                account.last_run_ended = Some(at);
                self.run_ended(slug, &now)?;
            }
        }
        let Account { log, run, rows, .. } = self.account(slug);
        if log.running().is_some() && run.is_none() {
            let (contents, (written, is_disturbed, started, done)) = (vec![rows.clone()], Default::default());
            *run = Some(Watched { began: at, last_job_began: at, contents, written, is_disturbed, started, done });
        }
        self.check_listed(care, at, slug)
    }

    /// Guarantee 1.
    pub(super) fn job_started(&mut self, at: Instant, slug: &str, name: String, task: Task) -> Checked {
        let Account { log, run, jobs, .. } = self.account(slug);
        let is_intended = log.running().and_then(|run| run.job.as_ref()).is_some_and(|job| job.at.name == name);
        ensure!(is_intended, 1, "the job {name} was started before its intent was stored");
        ensure!(jobs.is_empty(), 1, "the job {name} was started while {jobs:?} was there");
        let run = run.as_mut().expect("a run");
        let earlier = run.started.iter().filter(|it| **it == task).count();
        let most = if matches!(task, Task::Own(Own::Flush | Own::Report, _)) { 1 } else { MOST_ATTEMPTS };
        ensure!(earlier < most, 1, "the job {name} runs {task:?} once too often");
        if let Task::Own(own, 1) = task {
            ensure!(run.done.contains(&Task::Own(own, 0)), 2, "the job {name} follows a step that was not done");
        }
        jobs.insert(name);
        run.started.push(task);
        run.last_job_began = at;
        if earlier > 0 {
            self.tally.note("step run again");
        }
        Ok(())
    }

    pub(super) fn job_ended(&mut self, slug: &str, task: Task, is_done: bool, locks: usize) -> Checked {
        self.account(slug).run.iter_mut().for_each(|run| run.done.extend(is_done.then_some(task)));
        if task == Task::Dump && locks > 0 {
            ensure!(!is_done, 1, "a lock of {slug} has outlasted a good backup");
            self.tally.note("lock left by a dump");
        }
        Ok(())
    }

    /// Guarantee 2: what a run reports is so.
    fn run_ended(&mut self, slug: &str, run: &Run) -> Checked {
        let account = self.accounts.get_mut(slug).expect("an account");
        let watched = account.run.take().expect("a run");
        ensure!(account.jobs.is_empty(), 1, "{:?} is left of {run:?}", account.jobs);
        let made = run.backup.as_ref().and_then(|id| self.backups.get(id)).filter(|it| it.exists && it.slug == slug);
        let is_made = made.is_some_and(|it| watched.contents.contains(&it.rows)) && watched.done.contains(&Task::Dump);
        let holds = |rows: &Rows| watched.is_disturbed || &account.rows - &watched.written == rows - &watched.written;
        if run.has_succeeded == Some(true) {
            let (is_true, what) = match &run.kind {
                ActionKind::Backup if run.trigger == "schedule" => (is_made, "scheduled backup made"),
                ActionKind::Backup => (is_made, "backup made"),
                ActionKind::Restore(source) => (holds(&self.backups[&source.backup].rows), "backup loaded"),
                ActionKind::Drill(_) => (self.has_drilled(slug, run), "drill passed"),
                ActionKind::Action {} => {
                    (watched.done.iter().any(|it| matches!(it, Task::Own(_, 1))), "action succeeded")
                }
            };
            ensure!(is_true, 2, "{slug} holds {:?} after {run:?}", self.accounts[slug].rows);
            let account = self.account(slug);
            account.held.take_if(|_| matches!(run.kind, ActionKind::Restore(_)));
            account.has_missed_store &= !is_made;
            self.tally.note(what);
            return Ok(());
        }
        let says = |words: &str| run.description.contains(words);
        ensure!(!run.description.is_empty(), 2, "{run:?} failed for no cause");
        let is_unchanged = holds(&watched.contents[0]);
        ensure!(is_unchanged || !says("nothing was changed"), 2, "the data of {slug} was changed by {run:?}");
        match run.kind {
            ActionKind::Restore(_) if run.trigger == "request" && !says("nothing was changed") => {
                ensure!(says("may now be incomplete"), 2, "{run:?} does not tell what has become of the data");
                let named = self.backups.iter().find(|(id, it)| it.exists && says(&format!("backup {}", &id[..8])));
                let is_safe = (named.is_some() && is_made) || run.requested_by.contains(WAIVER);
                ensure!(is_safe, 5, "no backup has the data from before {run:?}");
                account.held = account.held.take().or(named.map(|(id, _)| id.clone()));
                self.tally.note("restore failed halfway");
            }
            ActionKind::Backup => {
                account.has_failed_final |= run.trigger.is_object() && run.trigger["consent"].is_null()
            }
            ActionKind::Action {} if says("cut off") => self.tally.note("action cut off"),
            _ => {}
        }
        Ok(())
    }

    /// A scratch instance has been ready with the backup in it.
    fn has_drilled(&self, slug: &str, run: &Run) -> bool {
        let name = format!("drill-{slug}-{}", run.number);
        self.accounts.values().any(|it| it.names.contains(&name) && it.awaits.is_none())
    }
}
