//! What a rollout waits for between batches: maintenance windows, and moved instances staying healthy.

use std::time::Duration;

use jiff::Timestamp;

use super::{automatic::AUTOMATIC, catalog_state, drive::Driver};
use crate::records::{AuditOutcome, Instance, InstanceRef, Named, RolloutState, Run};
use crate::support::{Result, later};

/// Gathers a burst of changes into one look.
const CALM: Duration = Duration::from_secs(1);
/// For an instance to be seen as ready again, after an action or a change of leader.
const GRACE: Duration = Duration::from_secs(10);
/// In case the clock has been set.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

impl Driver {
    pub(super) fn turn_of(&self, run: &Run, instance: &Instance) -> Timestamp {
        let repository = &self.rollouts.repository;
        run.rollout.turn_of(instance, &repository.catalog(), repository.clock.now())
    }

    pub(super) fn is_open(&self, run: &Run, instance: &Instance) -> bool {
        self.turn_of(run, instance) <= self.rollouts.repository.clock.now()
    }

    pub(super) async fn wait_for_window(&self, run: &Run, next: &Instance, opens: Timestamp) -> Result<()> {
        let repository = &self.rollouts.repository;
        // An edit that was taken back must not go on reaching instances for a week.
        if run.rollout.requested_by == AUTOMATIC
            && run.catalog != catalog_state(&repository.catalog(), &self.service_id)
        {
            let end = |run: &mut Run| {
                run.end(RolloutState::Cancelled, "the catalog has changed".into(), repository.clock.now())
            };
            return self.edit_unchanged(run, end).await;
        }
        let message =
            format!("waiting for maintenance windows; the next is that of '{}', at {opens:.0}", next.display_name());
        self.wait(run, message, opens, || false).await
    }

    pub(super) async fn soak(&self, run: &Run) -> Result<()> {
        let repository = &self.rollouts.repository;
        let unhealthy = || {
            let find = |it: &Named| repository.instances.cached(&InstanceRef::new(&it.platform, &it.id).key());
            run.soaking.iter().filter_map(find).filter(|it| it.standing().is_trouble())
        };
        // What is stored of their health may be from before this leader, and local processes end with theirs.
        let unknown_until =
            if run.rollout.started_at < self.led_since { later(self.led_since, GRACE) } else { Timestamp::MIN };
        let (now, until) = (repository.clock.now(), run.soak_until.unwrap_or(Timestamp::MIN).max(unknown_until));
        // Such as a restart that its owner has asked for. One that begins too late could put the rollout off for ever.
        let is_at_work = |instance: &Instance| {
            let last = repository.log_of(instance).and_then(|log| log.runs.last().cloned());
            let is_recent = |end| repository.clock.now() < later(end, GRACE);
            last.is_some_and(|it| {
                it.kind.changes_instance() && it.started_at < until && it.finished_at.is_none_or(is_recent)
            })
        };
        let troubled = || {
            let found = unhealthy().find(|it| repository.clock.now() >= unknown_until && !is_at_work(it))?;
            Some(found.remark(format!("after its update it became {}: {}", found.standing(), found.root_cause())))
        };
        match troubled() {
            Some(remark) => {
                let message = format!("stopped at '{}': {}", remark.instance.name, remark.reason);
                self.rollouts.announce_stop(&run.rollout, &message).await?;
                self.report(&run.rollout, AuditOutcome::failed(&message)).await;
                let stop = |run: &mut Run| {
                    run.rollout.failed.push(remark.clone());
                    run.end(RolloutState::Failed, message.clone(), now);
                };
                self.edit_unchanged(run, stop).await
            }
            None if now >= until && unhealthy().next().is_none() => {
                self.edit_unchanged(run, |run| (run.soaking, run.soak_until) = (Vec::new(), None)).await
            }
            None => {
                let (message, until) = match unhealthy().next() {
                    Some(it) if now >= until => {
                        (format!("waiting for '{}' to be ready after an action", it.display_name()), later(now, GRACE))
                    }
                    found => (
                        format!("seeing that the last batch stays healthy, until {until:.0}"),
                        found.map_or(until, |_| later(now, GRACE)),
                    ),
                };
                self.wait(run, message, until, || troubled().is_some()).await
            }
        }
    }

    /// Until then, or until an instance, the catalog or the rollout has changed. `is_urgent` ends it with no delay.
    async fn wait(&self, run: &Run, message: String, until: Timestamp, is_urgent: impl Fn() -> bool) -> Result<()> {
        let repository = &self.rollouts.repository;
        let (mut changes, mut catalogs) = (repository.changes.subscribe(), repository.catalog.subscribe());
        let cancelled = self.cancelled.notified();
        if run.rollout.message != message {
            return self.edit_unchanged(run, |run| run.rollout.message.clone_from(&message)).await;
        } else if self.read().await?.as_ref() != Some(run) {
            return Ok(());
        }
        let changed = async {
            let _ = changes.recv().await;
            let urgent = async {
                while !is_urgent() {
                    let _ = changes.recv().await;
                }
            };
            let _ = tokio::time::timeout(CALM, urgent).await;
        };
        tokio::select! {
            biased;
            () = cancelled => {}
            _ = catalogs.changed() => {}
            () = changed => {}
            () = tokio::time::sleep(repository.clock.until(until).min(LONGEST_WAIT)) => {}
        }
        Ok(())
    }
}
