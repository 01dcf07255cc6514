//! Follows the event log, and judges runs, backups and data as of each moment.

mod backups;
mod recovery;
mod runs;
mod stored;

use std::time::Duration;

use sutler_engine::DRILL_PLATFORM;

use self::stored::{Instance, Log, Source};
use super::*;
use crate::{
    design::{Care, JOB_TIMEOUT},
    event_log::{Cause, Happening, Rows},
    jobs::Task,
    replicas::TIMEOUT,
};

/// The name of the caller who asks for runs with `--no-backup`.
pub const WAIVER: &str = "waiver";

#[derive(Default)]
pub struct Ledger {
    /// By slug.
    accounts: BTreeMap<String, Account>,
    /// The instances' records, by key.
    records: BTreeMap<String, Instance>,
    /// All that were ever made, by id.
    backups: BTreeMap<String, Backup>,
    /// By the uid of a protected disk: what it held when all was last settled.
    precious: BTreeMap<u64, Rows>,
    /// Since each was last settled: the ids that may lose data without a backup, those with a forced delete, and how
    /// often each was deleted.
    waived: BTreeSet<Id>,
    forced: BTreeSet<Id>,
    deletes: BTreeMap<Id, usize>,
    tally: Tally,
}

/// Of one set of resources, whichever record has it.
#[derive(Default)]
struct Account {
    tenant: String,
    /// Its ids and names, past and present.
    names: BTreeSet<String>,
    rows: Rows,
    was_robbed: bool,
    was_kept: bool,
    /// A backup that a delete waited for has failed, since it was last settled.
    has_failed_final: bool,
    /// Since its last good backup.
    has_missed_store: bool,
    log: Log,
    run: Option<runs::Watched>,
    last_run_ended: Option<Instant>,
    /// Not yet cleared.
    jobs: BTreeSet<String>,
    /// The backup that a failed restore has named.
    held: Option<String>,
    /// The backup that it must get, and since when.
    awaits: Option<(Source, Instant)>,
    purged_at: Option<Instant>,
}

struct Backup {
    slug: String,
    rows: Rows,
    exists: bool,
    is_before_restore: bool,
}

impl Ledger {
    fn account(&mut self, slug: &str) -> &mut Account {
        self.accounts.entry(slug.into()).or_default()
    }

    fn take_in(&mut self, care: &Care, at: Instant, happening: Happening) -> Checked {
        match happening {
            Happening::Record { kind: Kind::ActionLog, key, body } => {
                return self.log_written(care, at, &key, body.map(|it| stored::read(&it)).unwrap_or_default());
            }
            Happening::Record { key, body: Some(body), .. } => {
                return self.record_written(at, key, stored::read(&body));
            }
            Happening::Record { key, body: None, .. } => drop(self.records.remove(&key)),
            Happening::Contents { slug, rows, cause } => return self.contents_changed(&slug, rows, cause),
            Happening::JobStarted { slug, name, task } => return self.job_started(at, &slug, name, task),
            Happening::JobEnded { slug, task, is_done, locks } => return self.job_ended(&slug, task, is_done, locks),
            Happening::JobGone { slug, name } => drop(self.account(&slug).jobs.remove(&name)),
            Happening::Saved { slug, id, rows } => self.saved(slug, id, rows),
            Happening::Forgotten { slug, id } => return self.forgotten(care, at, &slug, &id),
            Happening::StoreMissed => {
                self.accounts.values_mut().filter(|it| it.run.is_some()).for_each(|it| it.has_missed_store = true);
            }
            Happening::ClusterLost => self.cluster_lost(at),
        }
        Ok(())
    }

    /// Guarantees 2 and 8: a copy is of what its tenant has named, and is not ready before that is in it.
    fn record_written(&mut self, at: Instant, key: String, record: Instance) -> Checked {
        let (slug, id, tenant) = (&record.common.slug, &record.id, &record.common.owner.organization);
        let source = record.loading.as_ref();
        if !self.accounts.contains_key(slug) {
            let from = record.spec.reserved.get("restore_from").and_then(Value::as_str);
            let original = source.and_then(|it| self.accounts.get(&it.slug));
            let is_named = from.is_none_or(|from| original.is_some_and(|it| it.names.contains(from)));
            ensure!(is_named, 2, "{id} was ordered from {from:?}, but is to get {source:?}");
            ensure!(original.is_none_or(|it| it.tenant == *tenant), 8, "{id} is to get another tenant's {source:?}");
            if let Some(original) = original.filter(|_| from.is_some()) {
                self.tally.note(match () {
                    () if original.purged_at.is_some() => "copy of a purged instance ordered",
                    () if original.was_kept => "copy of a deleted instance ordered",
                    () => "copy of a live instance ordered",
                });
            }
            let awaits = source.map(|it| (it.clone(), at));
            self.accounts.insert(slug.clone(), Account { tenant: tenant.clone(), awaits, ..Account::default() });
        }
        let account = self.accounts.get_mut(slug).expect("an account");
        ensure!(account.tenant == *tenant, 8, "{id} has got the resources of another tenant");
        account.names.extend([id.clone(), record.name.clone()]);
        account.was_kept |= record.deletion.is_some();
        // A recovered instance has been ready before. If its load fails, it stays degraded until a restore.
        let is_back = |it: &Source| source.is_none() && account.rows == self.backups[&it.backup].rows;
        let is_over = account.awaits.as_ref().is_some_and(|(it, _)| it.slug != *slug || is_back(it));
        if let Some((source, _)) = account.awaits.take_if(|_| record.has_been_ready() && is_over) {
            let (has, wanted) = (&account.rows, &self.backups[&source.backup].rows);
            ensure!(has == wanted || account.was_robbed, 2, "{id} is ready with {has:?}, not {wanted:?}");
            self.tally.note(if source.slug == *slug { "instance recovered" } else { "copy ready" });
        }
        self.records.insert(key, record);
        Ok(())
    }
}

impl Checker {
    fn care(&self) -> Option<Care> {
        self.designs[0].care
    }

    pub(super) fn requested_of_ledger(&mut self, request: &Request) {
        let waives = |allow: &[String]| allow.iter().any(|name| name == "no-backup");
        match request {
            Request::Update(Update { id, allow, .. }) if waives(allow) => {
                self.ledger.waived.extend(CHILDREN.into_iter().chain([*id]))
            }
            Request::Delete(id, removal) | Request::Purge(id, removal) => {
                let purges =
                    matches!(request, Request::Purge(..)) || self.purged.contains(id) || !self.designs[0].keeps_deleted;
                // A forced delete takes over a purge, and of two racing requests either may come first.
                self.ledger.forced.extend((*removal == sutler_engine::Removal::Force).then_some(id));
                self.ledger.waived.extend((purges && self.ledger.forced.contains(id)).then_some(id));
                *self.ledger.deletes.entry(id).or_default() += 1;
            }
            Request::Copy(order) if order.by_stranger => self.tally.note("copy ordered by a stranger"),
            Request::Copy(order) => self.requested_of_deleted(order.from, request),
            _ => {}
        }
    }

    /// Tenants then write to all that they can use.
    pub(super) fn check_journal(&mut self) -> Checked {
        let Some(care) = self.care() else { return Ok(()) };
        for (at, happening) in self.replicas.event_log.take() {
            self.ledger.take_in(&care, at, happening)?;
        }
        self.tally.add(&std::mem::take(&mut self.ledger.tally));
        let is_in_use = |it: &&Instance| {
            it.has_been_ready() && !it.is_going() && it.loading.is_none() && it.common.owner.platform != DRILL_PLATFORM
        };
        let mut world = self.replicas.world.lock();
        self.ledger.records.values().filter(is_in_use).for_each(|it| world.write_rows(&it.common.slug));
        Ok(())
    }

    /// Of an instance that is settled and ready.
    pub(super) fn check_data_settled(&mut self, id: Id, Seen { view, parameters, design }: &Seen) -> Checked {
        let (world, ledger) = (self.replicas.world.lock(), &mut self.ledger);
        for resource in design.wanted(parameters) {
            let disk = &world.things[&resource.name(&view.slug)];
            ledger.precious.insert(disk.uid, if resource.disposable { Rows::new() } else { disk.rows.clone() });
        }
        ledger.waived.remove(id);
        ledger.forced.remove(id);
        ledger.deletes.remove(id);
        let account = ledger.account(&view.slug);
        account.has_failed_final = false;
        ensure!(account.awaits.is_none(), 2, "{id} is ready before its backup is in it");
        Ok(())
    }

    /// Guarantee 2, once all has come to rest. Schedules go on, so a young run may be under way.
    pub(super) fn check_runs_end(&self) -> Checked {
        let (Ledger { accounts, records, .. }, longest) = (&self.ledger, 2 * (JOB_TIMEOUT + TIMEOUT));
        for (slug, account) in accounts {
            let is_young = account.run.as_ref().is_none_or(|run| run.began.elapsed() < longest);
            ensure!(is_young, 2, "this run of {slug} does not end: {:?}", account.log.running());
        }
        for id in records.values().filter(|it| it.common.owner.platform == DRILL_PLATFORM).map(|it| &it.id) {
            let (_, drilled) = accounts.iter().find(|(slug, _)| id.contains(*slug)).expect("a drilled instance");
            let is_recent = drilled.run.is_some() || drilled.last_run_ended.is_some_and(|at| at.elapsed() < TIMEOUT);
            ensure!(is_recent, 1, "the scratch instance {id} is left behind");
        }
        Ok(())
    }

    /// How long it may take until the backups of what is gone are gone too.
    pub fn time_to_expire(&self) -> Duration {
        self.care().map_or(Duration::ZERO, |care| 2 * care.retention() + TIMEOUT)
    }

    /// Guarantee 1.
    pub fn check_expired(&mut self) -> Checked {
        self.check_journal()?;
        let left: Vec<_> = self.ledger.backups.iter().filter(|(_, it)| it.exists).map(|(_, it)| &it.slug).collect();
        ensure!(left.is_empty(), 1, "backups of {left:?} are left behind");
        let records = self.replicas.records.lock();
        let left = records.of(Kind::ActionLog).next().map(|it| String::from_utf8_lossy(&it.body));
        ensure!(left.is_none(), 1, "a log is left: {}", left.unwrap_or_default());
        let left: Vec<_> = self.ledger.accounts.values().flat_map(|it| &it.jobs).collect();
        ensure!(left.is_empty(), 1, "the jobs {left:?} are left behind");
        Ok(())
    }
}
