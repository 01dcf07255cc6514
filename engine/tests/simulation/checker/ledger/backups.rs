//! What must hold of data and its backups.

use super::{stored::ActionKind, *};

/// An order and the start of a removal that are this close may miss each other.
const RACE: Duration = Duration::from_secs(3);

impl Ledger {
    pub(super) fn saved(&mut self, slug: String, id: String, rows: Rows) {
        let is_before_restore =
            self.account(&slug).log.running().is_some_and(|it| matches!(it.kind, ActionKind::Restore(_)));
        self.backups.insert(id, Backup { slug, rows, exists: true, is_before_restore });
    }

    fn is_backed_up(&self, slug: &str, rows: &Rows) -> bool {
        rows.is_empty() || self.backups.values().any(|it| it.exists && it.slug == slug && it.rows.is_superset(rows))
    }

    /// Guarantee 5: what is destroyed is in a backup, but for the exceptions that the manual names.
    pub(super) fn contents_changed(&mut self, slug: &str, rows: Rows, cause: Cause) -> Checked {
        let account = &self.accounts[slug];
        match &cause {
            Cause::Destroyed(uid, held) => {
                let lost = &self.precious.remove(uid).unwrap_or_default() & held;
                let ids = || all_ids().filter(|id| account.names.contains(*id));
                let is_asked_again = ids().filter_map(|id| self.deletes.get(id)).sum::<usize>() > 1;
                let is_excused = ids().any(|id| self.waived.contains(id))
                    || account.was_robbed
                    || (account.has_failed_final && (account.was_kept || is_asked_again));
                let is_safe = self.is_backed_up(slug, &lost);
                ensure!(is_safe || is_excused, 5, "{lost:?} of {:?} is destroyed, and in no backup", account.names);
                if is_safe && !lost.is_empty() {
                    let is_going = self.records.values().any(|it| it.common.slug == slug && it.is_going());
                    self.tally.note(if is_going { "backed up before a purge" } else { "backed up before a change" });
                }
            }
            Cause::Job => {
                let (run, watched) = account.log.running().zip(account.run.as_ref()).ok_or("a job has no run")?;
                let lost = &(&watched.contents[0] & &account.rows) - &rows;
                let is_waived = run.requested_by.contains(WAIVER) || run.trigger != "request";
                ensure!(
                    is_waived || self.is_backed_up(slug, &lost),
                    5,
                    "{lost:?} is in no backup, and lost by {run:?}"
                );
            }
            Cause::Tenant(_) | Cause::Robbed => {}
        }
        let is_purged = self.records.values().any(|it| it.common.slug == slug && it.is_going());
        let account = self.account(slug);
        account.was_robbed |= matches!(cause, Cause::Robbed);
        if let Some(run) = &mut account.run {
            run.contents.push(rows.clone());
            match cause {
                Cause::Tenant(written) => run.written.extend(written),
                Cause::Destroyed(..) => run.is_disturbed |= is_purged,
                Cause::Robbed => run.is_disturbed = true,
                Cause::Job => {}
            }
        }
        account.rows = rows;
        Ok(())
    }

    /// Guarantee 5: retention takes nothing that is needed.
    pub(super) fn forgotten(&mut self, care: &Care, at: Instant, slug: &str, id: &str) -> Checked {
        self.backups.get_mut(id).expect("a backup").exists = false;
        let account = &self.accounts[slug];
        let decided_at = account.run.as_ref().map_or(at, |run| run.last_job_began);
        for loader in self.records.values().filter(|it| it.loading.is_some() && !it.is_going()) {
            let awaited = self.accounts[&loader.common.slug].awaits.as_ref().filter(|(it, _)| it.backup == id);
            let is_race = |since: Instant| decided_at < since + RACE && since < decided_at + RACE;
            ensure!(awaited.is_none_or(|it| is_race(it.1)), 5, "{} waits for a backup that is removed", loader.id);
        }
        if account.has_expired(care, at) {
            self.tally.note("backup expired");
            return Ok(());
        }
        let left = || self.backups.values().filter(|it| it.exists && it.slug == slug);
        ensure!(left().count() >= care.keep_last.into(), 5, "{slug} has too few backups without {id}");
        let is_good = !self.backups[id].is_before_restore;
        ensure!(!is_good || left().any(|it| !it.is_before_restore), 5, "the last good backup of {slug} is removed");
        ensure!(account.held.as_deref() != Some(id), 5, "the held backup of {slug} is removed");
        let is_source =
            |kind: &ActionKind| matches!(kind, ActionKind::Restore(it) | ActionKind::Drill(it) if it.backup == id);
        ensure!(account.log.running().is_none_or(|it| !is_source(&it.kind)), 5, "{slug} needs the removed {id}");
        self.tally.note(if account.held.is_some() { "backup removed beside a held one" } else { "backup removed" });
        Ok(())
    }

    /// Guarantee 2. What a job is removing stays listed until the job has ended.
    pub(super) fn check_listed(&self, care: &Care, at: Instant, slug: &str) -> Checked {
        let account @ Account { log, .. } = &self.accounts[slug];
        let going = log.running().and_then(|run| run.job.as_ref()).map_or(&[][..], |job| &job.forget);
        let is_excused = account.has_expired(care, at) || account.has_missed_store;
        for listed in log.backups.all.iter().filter(|it| !going.contains(&it.id) && !is_excused) {
            let backup = self.backups.get(&listed.id).filter(|it| it.exists && it.slug == slug);
            let backup = backup.ok_or_else(|| format!("guarantee 2: {slug} lists {}, which is gone", listed.id))?;
            let is_true = listed.reason == "found" || backup.is_before_restore == (listed.reason == "beforeRestore");
            ensure!(is_true, 2, "{slug} lists {} as {}", listed.id, listed.reason);
        }
        Ok(())
    }
}

impl Account {
    fn has_expired(&self, care: &Care, now: Instant) -> bool {
        self.purged_at.is_some_and(|at| at + care.retention() <= now + 2 * RACE)
    }
}
