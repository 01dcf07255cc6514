//! What the start and the end of a job do to the log. No I/O.

use jiff::Timestamp;
use sutler_compositions::{
    job::{Ending, Job, Snapshot, Stream},
    secrets::Secrets,
};

use crate::records::{ActionKind, ActionLog, BackupReason, StartedJob, Step, Trigger, short_id};

/// Of a step that keeps being cut off.
const MOST_ATTEMPTS: u32 = 5;
const LONGEST_OUTPUT: usize = 16 << 10;
const LONGEST_CAUSE: usize = 2000;

pub(super) fn masked(ending: Ending, secrets: &Secrets) -> Ending {
    match ending {
        Ending::Done(output) => Ending::Done(secrets.scrub(&output)),
        Ending::Failed { cause, output, has_begun } => {
            Ending::Failed { cause: secrets.scrub(&cause), output: secrets.scrub(&output), has_begun }
        }
        Ending::CutOff(cause) => Ending::CutOff(secrets.scrub(&cause)),
        saved @ Ending::Saved(_) => saved,
    }
}

/// Notes all that the job may come to do.
pub(super) fn intend(ActionLog { runs, backups, .. }: &mut ActionLog, job: &Job, target: &Option<String>) {
    let Some(run) = runs.last_mut() else { return };
    let mut started = StartedJob {
        at: job.at.clone(),
        store: None,
        lists: false,
        forget: Vec::new(),

        is_over: false,
        has_reported: false,
    };
    match &job.stream {
        Stream::ToBackup { repository, is_unknown, forget, .. } => {
            (backups.key, backups.listed_at, backups.target) = (Some(repository.key.clone()), None, target.clone());
            started.store = repository.address.rsplit_once('/').map(|(store, _)| store.to_owned());
            (started.lists, started.forget) = (*is_unknown, forget.clone());
        }
        Stream::FromBackup { .. } => {
            run.has_touched = true;
            run.backup.iter().for_each(|id| backups.hold(id));
        }
        Stream::Kept => run.has_touched = true,
    }
    (run.job, run.attempts) = (Some(started), run.attempts + 1);
    run.description.clear();
}

pub(super) fn take_in(log: &mut ActionLog, ending: &Ending, now: Timestamp) {
    let ActionLog { runs, backups, slug, .. } = log;
    let Some((step, run)) = runs.last_mut().and_then(|run| Some((run.step()?, run))) else { return };
    run.job.iter_mut().for_each(|job| (job.is_over, job.has_reported) = (true, !matches!(ending, Ending::CutOff(_))));
    if let Ending::Done(output) | Ending::Failed { output, .. } = ending {
        run.output.push_str(output);
        run.output.drain(..run.output.ceil_char_boundary(run.output.len().saturating_sub(LONGEST_OUTPUT)));
    }
    match (ending, step, &run.job) {
        (Ending::Saved(snapshots), Step::Dump(reason), Some(job)) if let Some(new) = snapshots.last() => {
            if job.lists {
                backups.relist(snapshots);
            } else {
                backups.all.retain(|backup| !job.forget.contains(&backup.id));
                backups.all.push(new.into());
                backups.since_listing += 1;
            }
            backups.doubt.take_if(|_| reason == BackupReason::Requested);
            (backups.listed_at, backups.failure, run.backup) = (job.store.clone(), None, Some(new.id.clone()));
        }
        (Ending::Saved(_) | Ending::Done(_), Step::Dump(_), _) => return fail(log, "restic named no backup", now),
        (Ending::Saved(_) | Ending::Done(_), ..) => {}
        (Ending::Failed { cause, has_begun, .. }, ..) => {
            if step == Step::Load && !has_begun && run.attempts == 1 {
                run.has_touched = false;
                backups.held.retain(|held| Some(held) != run.backup.as_ref());
            }
            return fail(log, cause, now);
        }
        (Ending::CutOff(cause), ..) => {
            let is_repeatable =
                !matches!((step, &run.kind), (Step::Own(_), ActionKind::Action { repeatable: false, .. }));
            if !is_repeatable || run.attempts >= MOST_ATTEMPTS {
                fail(log, &format!("it was cut off: {cause}"), now);
            }
            return;
        }
    }
    (run.done, run.attempts) = (run.done + 1, 0);
    run.description.clear();
    if run.step().is_none() {
        run.has_succeeded = Some(true);
        match &run.kind {
            // A recovery brings back what there was, doubts included.
            ActionKind::Restore(_) if run.trigger == Trigger::Recovery => backups.restored_at = Some(now),
            ActionKind::Restore(source) if source.slug == *slug => {
                (backups.restored_at, backups.held, backups.doubt) = (Some(now), Vec::new(), None);
            }
            ActionKind::Drill(_) => (backups.restored_at, backups.drill_failure) = (Some(now), None),
            _ => {}
        }
    }
}

/// Nothing is left of the job. `found` is what its repository has now, if that was looked up.
pub(super) fn clear(ActionLog { runs, backups, .. }: &mut ActionLog, found: Option<&[Snapshot]>) {
    let Some(run) = runs.last_mut() else { return };
    found.into_iter().for_each(|found| backups.relist(found));
    run.job = None;
}

/// The failure also counts against the instance's backups.
pub(super) fn fail(log: &mut ActionLog, cause: &str, now: Timestamp) {
    let mut cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
    match log.runs.last().and_then(|run| run.step()) {
        Some(Step::Dump(_)) => log.backups.failure = Some((now, cause.clone())),
        Some(Step::Drill) => log.backups.drill_failure = Some(cause.clone()),
        _ => {}
    }
    stop(log, &cause);
}

/// Says what has become of the data, too.
pub(super) fn stop(ActionLog { runs, backups, .. }: &mut ActionLog, cause: &str) {
    let Some(run) = runs.last_mut() else { return };
    run.description = match (run.step(), &run.kind, &run.trigger) {
        (Some(Step::Dump(_)), kind, _) if kind.changes_instance() => {
            format!("taking a backup first: {cause}; nothing was changed")
        }
        (Some(Step::Check), ..) => format!("its check failed: {cause}"),
        (_, ActionKind::Restore(_), Trigger::Recovery) => {
            backups.cast_doubt(format!("its data is not back ({cause})"), true);
            cause.into()
        }
        (_, ActionKind::Restore(_), Trigger::Request) if run.has_touched => {
            backups.cast_doubt("a restore has failed, so its data may be incomplete".into(), true);
            let before = run.backup.iter().map(|id| format!("; the backup {} has it as it was before", short_id(id)));
            format!("{cause}; the data may now be incomplete{}", before.collect::<String>())
        }
        (_, ActionKind::Restore(_), Trigger::Request) => format!("{cause}; nothing was changed"),
        _ => cause.into(),
    };
    run.has_succeeded = Some(false);
    run.job.iter_mut().for_each(|job| job.is_over = true);
}
