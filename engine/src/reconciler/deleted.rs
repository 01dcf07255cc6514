//! Deleted instances: how one comes to be kept, is stopped, and is purged when its time is up.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use serde_json::json;
use sutler_catalog::EventType;

use super::{converge::Pass, result::PassResult};
use crate::planner::Mandate;
use crate::records::{
    AuditAction, Begun, Caller, Consent, Deletion, Identity, Instance, Notice, Operation, OperationState, Phase,
    Removal, Spec, Task, Term, Update,
};
use crate::repository::{Room, overtaken, remove_dependant};
use crate::support::{Next, Result, later};

/// Of one tenant's deleted instances. The others were all in use at one moment, so quotas bound them.
const MOST_SHORT_LIVED: usize = 10;
/// Of the old id, in a deleted instance's.
const ID_CHARACTERS: usize = 64;
/// Of a purge, or half of the time that the instance is kept.
const LONGEST_NOTICE: Duration = Duration::from_hours(24);

impl Pass<'_, Instance> {
    /// A login that the instance's own resources hold would outlive its binding, since those resources stay.
    pub(super) async fn delist_bindings(&self) -> Result<PassResult> {
        if !self.instance.common.status.holds_bindings() {
            return Ok(PassResult::default());
        }
        let pass = Pass { gate: self.gate.with_mandate(Mandate::Upkeep), ..*self };
        let built = pass.build().await?;
        if !built.left_over.is_empty() {
            self.writer.conclude(|instance| instance.common.status.commit(&built.left_over)).await?;
        }
        let pruning = pass.prune_and_delist(built.listing).await;
        let mut result = built.result;
        if !self.writer.status(|status| status.holds_bindings()) {
            return Ok(PassResult::default());
        }
        let cause = Some(pruning.cause()).filter(|cause| !cause.is_empty());
        result.waiting.push(cause.unwrap_or("waiting for it to let go of its bindings".into()));
        result.next.back_off |= !pruning.is_ready();
        Ok(result)
    }

    /// Admits the deleted instance that is to get the resources.
    pub(super) async fn keep_resources(&self, keep_for: Duration) -> Result<Next> {
        let (repository, instance) = (&self.reconciler.repository, self.instance);
        self.writer.intend(Room::Ending).await?;
        let (now, nonce) = (repository.clock.now(), repository.random.value::<u64>());
        let Identity { id, name } = instance.identity(&instance.spec);
        let id = format!("{}.deleted-{:08x}", id.chars().take(ID_CHARACTERS).collect::<String>(), nonce as u32);
        let mut deleted =
            instance.draft_successor(Identity { id, name }, self.own(Task::Update(Box::default())), nonce);
        let deletion = Deletion::new(instance, &repository.catalog(), keep_for, now);
        deleted.common.finish_at_once();
        deleted.common.timeline.clear();
        deleted
            .common
            .note(now, deletion.until.map_or("deleted".into(), |until| format!("deleted, and kept until {until:.0}")));
        deleted.deletion = Some(deletion);
        let created = repository.instances.create(&deleted.key(), deleted).await?;
        repository.admit_instance(created.ok_or_else(overtaken)?).await?;
        Ok(Next::NEVER)
    }

    /// Ends the time of the short-lived ones that the tenant has too many of. Those that lived longest stay, so a loop
    /// of orders and deletes pushes out only its own.
    pub(super) async fn limit_deleted(&self) -> Result<()> {
        let (repository, owner) = (&self.reconciler.repository, &self.instance.common.owner);
        let now = repository.clock.now();
        let counts = |it: &Instance| {
            let is_running = it.deletion.as_ref().is_some_and(|it| it.is_short_lived && it.is_running(now));
            is_running && it.phase() == Phase::Deleted
        };
        let mut kept =
            if counts(self.instance) { repository.instances.with(&Term::Deleted(owner.clone())) } else { Vec::new() };
        kept.retain(|it| counts(it));
        kept.sort_by_key(|it| Reverse(it.lifetime()));
        for extra in kept.iter().skip(MOST_SHORT_LIVED) {
            let end = |instance: &mut Instance| {
                if let Some(deletion) = instance.deletion.as_mut().filter(|it| it.is_running(now)) {
                    deletion.until = Some(now);
                    let why = format!("its owner has more than {MOST_SHORT_LIVED} short-lived deleted instances");
                    instance.common.note(now, format!("no longer kept: {why}"));
                }
                Ok(())
            };
            repository.instances.update(&extra.key(), Room::Ending, end).await?;
        }
        Ok(())
    }

    /// A pass over a deleted instance that has no operation under way.
    pub(super) async fn look_after(&self, deletion: &Deletion, consents: &[Consent]) -> Result<Next> {
        let (repository, instance, last) = (&self.reconciler.repository, self.instance, self.operation());
        let Some(left) = deletion.until.map(|until| repository.clock.until(until)) else { return Ok(Next::NEVER) };
        let until_notice = self.announce_purge(deletion).await?;
        if left.is_zero() && self.begin_purge().await? {
            return Ok(Next::NEVER);
        }
        // A child is reached through its parent, even to be purged.
        let is_at_work = |child: Arc<Instance>| {
            !child.spec.deleted || child.common.operation.is_running() || child.common.is_removing()
        };
        let stops = !instance.children.keys().filter_map(|key| repository.instances.cached(key)).any(is_at_work);
        let failed_at = last.finished_at.filter(|_| last.state() == OperationState::Failed);
        let pause = failed_at.map_or(Duration::ZERO, |at| repository.clock.until(later(at, self.loaded.timeout)));
        let backup = if stops { self.back_up_deleted(true).await? } else { PassResult::default() };
        let mut next = match repository.parent_of(instance) {
            _ if !backup.is_ready() => self.reconciler.next(&backup, last),
            _ if stops != instance.spec.deleted && pause.is_zero() => return self.set_deleted(stops).await,
            Some(parent) if parent.desired_spec().deleted => self.reconciler.next(&PassResult::default(), last),
            _ => self.converge_instance(consents).await?,
        };
        for wait in [left, pause, until_notice].into_iter().filter(|wait| !wait.is_zero()) {
            next = next.within(wait);
        }
        Ok(next)
    }

    /// Gives how long it is until that is due.
    async fn announce_purge(&self, deletion: &Deletion) -> Result<Duration> {
        let (repository, kind) = (&self.reconciler.repository, EventType::InstanceExpiring);
        let is_wanted = !deletion.is_announced && repository.is_subscribed(kind);
        let Some(until) = deletion.until.filter(|_| is_wanted) else { return Ok(Duration::ZERO) };
        let notice_period = LONGEST_NOTICE.min(until.duration_since(deletion.at).unsigned_abs() / 2);
        let wait = repository.clock.until(until).saturating_sub(notice_period);
        if wait.is_zero() {
            let notice =
                Notice::new(kind, json!(self.instance.common.uid()), repository.clock.now(), json!({"purgeAt": until}));
            repository.publish(notice, Some(&self.writer.subject)).await?;
            self.writer.conclude(|instance| instance.deletion.iter_mut().for_each(|it| it.is_announced = true)).await?;
        }
        Ok(wait)
    }

    /// Changes `instance.deleted`, by an ordinary checked update if the revision reads it.
    async fn set_deleted(&self, deleted: bool) -> Result<Next> {
        let target = Some(Spec { deleted, ..self.instance.spec.clone() });
        let update = self.own(Task::Update(Box::new(Update { target, ..Update::default() })));
        let begun = self.writer.conclude(|instance| match (instance.phase(), self.loaded.uses.deleted) {
            (Phase::Deleted, true) => instance.common.begin(update.clone(), update.started_at),
            (Phase::Deleted, false) => instance.spec.deleted = deleted,
            _ => {}
        });
        begun.await.map(|_| Next::NEVER.within(Duration::ZERO))
    }

    /// False if a child or a request is in the way.
    async fn begin_purge(&self) -> Result<bool> {
        let repository = &self.reconciler.repository;
        let stale = repository.stale_children(self.instance).await?;
        if stale.len() < self.instance.children.len() {
            return Ok(false);
        }
        let purge = self.own(Task::Delete(Removal::Normal)).requested();
        let begun = self.writer.conclude_within(Room::Ending, |instance| {
            stale.iter().for_each(|(key, gone)| remove_dependant(&mut instance.children, key, gone));
            if instance.phase() == Phase::Deleted && instance.children.is_empty() {
                instance.common.begin(purge.clone(), purge.started_at);
            }
        });
        let common = &begun.await?.common;
        if common.is_removing() {
            let (action, begun) = (AuditAction::Purge(Removal::Normal), Begun::of(common));
            repository.audit.record_request(&Caller::sutler(), action, &self.writer.subject, &begun, None).await;
        }
        Ok(common.is_removing())
    }

    /// An operation that nobody has asked for.
    pub(super) fn own(&self, task: Task) -> Operation {
        Operation::new(task, &Caller::sutler(), self.loaded.timeout, self.reconciler.repository.clock.now())
    }
}
