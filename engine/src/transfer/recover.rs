//! Takes in the state that a lost broker backed up. What was lost with it is made anew and gets its latest backup, and
//! what has survived is left as it is.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use sutler_compositions::{
    kind::{Endpoint, Kind, Placement},
    provider::{self, Permits, State},
};

use super::{
    AT_ONCE, Archive, Arrival, ImportOutcome, ImportReport, InstanceBundle, Transfers, envelope,
    import::{LOOK_LIMIT, Terms},
    state_backup::state_repository,
};
use crate::planner::{BackupStore, Checkpoints};
use crate::records::{ActionLog, Caller, Common, Condition, Entry, InstanceRef, LATEST, Subject, Trigger, short_id};
use crate::repository::LoadedRevision;
use crate::support::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Lost,
    Survived,
    /// It cannot be looked at.
    Unknown,
    /// It holds no data, or the next pass mends it anyway.
    Immaterial,
}

impl Transfers {
    /// By default from the latest backup that another broker wrote. One that is cut short can be run again.
    pub async fn recover(&self, caller: &Caller, backup: Option<&str>, reclaim: bool) -> Result<ImportReport> {
        let answer = async {
            caller.must_be_operator("recover the state")?;
            let store = self.planner.backup_store().await?;
            let mut archive = self.fetch(&store, backup).await?;
            self.take_files(&mut archive).await?;
            let notes = self.prepare(&store, &mut archive).await?;
            let mut report = self.take_in(caller, archive, Terms { reclaim, is_recovery: true }).await?;
            for arrival in notes {
                match report.instances.iter_mut().find(|it| it.instance == arrival.instance) {
                    Some(known) if known.outcome == ImportOutcome::Imported => known.differences = arrival.differences,
                    Some(_) => {}
                    None => report.instances.push(arrival),
                }
            }
            Ok(report)
        };
        self.repository.audit.answered(caller, "recover", None, answer.await).await
    }

    async fn fetch(&self, store: &BackupStore, backup: Option<&str>) -> Result<Archive> {
        let (repository, writer) = (state_repository(store), self.writer().await?);
        let all = self.jobs.list(&repository).await.map_err(|error| store.fault(&error))?;
        let chosen =
            all.iter().rfind(|it| backup.map_or(it.tag != writer, |id| [&it.id, short_id(&it.id)].contains(&id)));
        let chosen = chosen.ok_or_else(|| {
            let known: Vec<_> =
                all.iter().rev().take(10).map(|it| format!("{} ({:.0})", short_id(&it.id), it.at)).collect();
            let wanted = backup.map_or("of another broker's state".into(), |id| format!("'{id}' of the state"));
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            Error::NotFound(format!("the store has no backup {wanted}; it has {known}"))
        })?;
        let file = self.jobs.read(&repository, &chosen.id).await.map_err(|error| store.fault(&error))?;
        let passphrase = store.passphrase.clone();
        tokio::task::spawn_blocking(move || envelope::unpack(file, &passphrase)).await?
    }

    /// Edits the copies, parents first, and tells what is to become of each.
    async fn prepare(&self, store: &BackupStore, archive: &mut Archive) -> Result<Vec<Arrival>> {
        let (mut waiting, mut lost, mut notes) = (std::mem::take(&mut archive.bundles), BTreeSet::new(), Vec::new());
        while !waiting.is_empty() {
            let names: BTreeSet<_> = waiting.iter().map(|it| it.instance.reference()).collect();
            let is_next =
                |it: &InstanceBundle| it.instance.parent.as_ref().is_none_or(|parent| !names.contains(parent));
            let next: Vec<_> = waiting.extract_if(.., |it| is_next(it)).collect();
            if next.is_empty() {
                return Err(Error::Invalid("the backup has instances that are each other's parents".into()));
            }
            let logs = &mut archive.action_logs;
            let jobs: Vec<_> = next.into_iter().map(|it| (logs.remove(&it.instance.common.slug), it)).collect();
            let prepared = stream::iter(jobs).map(|(log, bundle)| self.prepare_one(store, bundle, log, &lost));
            for (bundle, mut log, is_lost, note) in prepared.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
                let instance = &bundle.instance;
                lost.extend(is_lost.then(|| instance.reference()));
                let is_left_out = is_lost && (instance.deletion.is_some() || instance.common.is_removing());
                let outcome = if is_left_out { ImportOutcome::LeftOut } else { ImportOutcome::Imported };
                notes.push(Arrival { instance: instance.named(), outcome, differences: vec![note] });
                log.purged_at = is_left_out.then(|| self.repository.clock.now());
                archive.action_logs.extend(log.backups.key.is_some().then(|| (log.slug.clone(), log)));
                archive.bundles.extend((!is_left_out).then_some(bundle));
            }
        }
        Ok(notes)
    }

    /// Also tells whether anything of it is lost, and what happens to it.
    async fn prepare_one(
        &self,
        store: &BackupStore,
        mut bundle: InstanceBundle,
        log: Option<ActionLog>,
        lost: &BTreeSet<InstanceRef>,
    ) -> Result<(InstanceBundle, ActionLog, bool, String)> {
        let instance = &mut bundle.instance;
        let loaded = self.repository.revisions.get(&instance.desired_spec().revision).await?;
        let mut log = ActionLog::of(instance, log.as_ref());
        let mut unreadable = None;
        // Backups are usually newer than the state.
        if loaded.revision.backup().is_some() {
            let key = log.backups.key.get_or_insert_with(|| store.first_key(&log.slug));
            match self.jobs.list(&store.repository(&log.slug, key)).await {
                Ok(found) => log.backups.relist(&found),
                Err(error) if error.permanent => unreadable = Some(store.fault(&error)),
                Err(error) => return Err(Error::unavailable(format!("'{}': {}", log.named.name, store.fault(&error)))),
            }
        }
        log.runs
            .iter_mut()
            .filter(|run| run.trigger == Trigger::Recovery)
            .for_each(|run| run.trigger = Trigger::Request);
        let is_parent_lost = instance.parent.as_ref().is_some_and(|parent| lost.contains(parent));
        let subject = Subject::Instance(instance.reference());
        let fates = self.forget_lost(&subject, &mut instance.common, &loaded, is_parent_lost).await;
        let is_lost = fates.contains(&Fate::Lost);
        for binding in &mut bundle.bindings {
            self.forget_lost(&Subject::Binding(binding.reference()), &mut binding.common, &loaded, is_lost).await;
        }
        if is_lost {
            let condition = Condition::Degraded("it was lost, and is being made anew".into());
            instance.common.set_condition(condition, self.repository.clock.now());
        }
        let has_more = fates.contains(&Fate::Survived) || fates.contains(&Fate::Unknown);
        let (common, has_backup) = (&mut instance.common, log.backups.find(LATEST).is_ok());
        if common.operation.is_running() {
            common.operation.deadline = self.repository.clock.after(loaded.timeout);
        }
        let mut unloaded = |why: String| {
            log.backups.cast_doubt(format!("it was recovered without its backup, as {why}"), true);
            format!("what is missing is made anew, and nothing is loaded, as {why}")
        };
        let note = match unreadable {
            // Its record may lack resources that were made afterwards, and have survived with newer data.
            _ if has_backup && !common.is_provisioned() => {
                unloaded("the state is older than the end of its order".into())
            }
            _ if !is_lost && fates.contains(&Fate::Unknown) => "it cannot be looked at, so nothing is loaded".into(),
            _ if !is_lost => "it has survived, so nothing is loaded".into(),
            _ if instance.deletion.is_some() || common.is_removing() => {
                "it was deleted; an order with restore_from copies its backups, if it has any".into()
            }
            Some(error) => unloaded(format!("its repository cannot be read: {error}")),
            None if !has_backup => "it is made anew, and has no backup".into(),
            None if has_more => unloaded("a part of it may have survived".into()),
            None => {
                let (backup, source) = (log.backups.find(LATEST)?, log.backups.source(&log.slug, Some(LATEST))?);
                instance.loading = Some(source);
                format!("it is made anew, with its backup {} of {:.0}", short_id(&backup.id), backup.at)
            }
        };
        Ok((bundle, log, is_lost, note))
    }

    /// Drops what providers remember of lost resources, so that they are simply absent. Generated values stay.
    async fn forget_lost(
        &self,
        subject: &Subject,
        common: &mut Common,
        loaded: &LoadedRevision,
        is_server_lost: bool,
    ) -> Vec<Fate> {
        let mut fates = BTreeMap::new();
        for entry in common.status.resources.values_mut() {
            let is_with_lost = is_server_lost || entry.depends_on.iter().any(|it| fates.get(it) == Some(&Fate::Lost));
            let fate = self.fate(subject, &common.slug, loaded, entry, is_with_lost).await;
            if fate == Fate::Lost {
                entry.memo = Default::default();
            }
            fates.insert(entry.address.clone(), fate);
        }
        fates.into_values().collect()
    }

    async fn fate(
        &self,
        subject: &Subject,
        slug: &str,
        loaded: &LoadedRevision,
        entry: &Entry,
        is_with_lost: bool,
    ) -> Fate {
        // Passwords and certificates live in the state itself.
        let is_outside = |kind: &&Kind| !kind.generated && !kind.renews && !entry.policy.observe;
        let Some(kind) = self.planner.kinds.get(&entry.kind).filter(is_outside) else { return Fate::Immaterial };
        let holds_data = (kind.placement)(&entry.spec) == Placement::InServer;
        let is_login = !holds_data && matches!((kind.endpoint)(&entry.spec), Some(Endpoint::Dials { .. }));
        let is_in_server = holds_data || is_login;
        let look = async |entry: Entry| {
            let entry = self.planner.with_current_logins(&entry, subject).await;
            let context = self.planner.context(subject, slug, loaded, entry, Checkpoints::Refused);
            // Outside an operation, a server's provider may answer from its memo.
            let seen = async { context.glance(context.request(Permits::default(), is_in_server).await?).await };
            let late = |_| Err(provider::Error::transient("it does not answer"));
            tokio::time::timeout(LOOK_LIMIT, seen).await.unwrap_or_else(late).map(|seen| seen.state)
        };
        match look(entry.clone()).await {
            Ok(State::Absent | State::Lost(_)) => Fate::Lost,
            Err(_) if is_in_server && is_with_lost => Fate::Lost,
            _ if is_login => Fate::Immaterial,
            Ok(State::Current | State::Outdated) if !entry.policy.disposable => Fate::Survived,
            Ok(_) => Fate::Immaterial,
            // Its memo ties it to a cluster that is gone.
            Err(error) if error.permanent && kind.supports.cluster && !is_in_server => {
                let is_absent = look(Entry { memo: Default::default(), ..entry.clone() }).await == Ok(State::Absent);
                if is_absent { Fate::Lost } else { Fate::Unknown }
            }
            Err(_) => Fate::Unknown,
        }
    }
}
