//! A pass over an instance that is to exist: its create, its update through every stage, or a check.

use std::time::Duration;

use jiff::Timestamp;
use sutler_compositions::{
    provider::{Depth, Permits},
    walk::Walk,
};

use super::{
    Lent, Next,
    converge::{Pass, is_allowed},
    journal::Journal,
    teardown,
    verdict::{Verdict, time_until},
};
use crate::{
    Condition, Engine, Error, InstanceRef, OperationKind, Result, Standing, Subject,
    holds::ADMISSION_TIME,
    preview::{CREDENTIALS, Scrutiny},
    record::{Instance, Stage, Work},
    shelf::Pinned,
    table::{Row, Table},
};

impl Engine {
    pub(super) async fn reconcile_instance(&self, reference: &InstanceRef) -> Result<Next> {
        let subject = Subject::Instance(reference.clone());
        let Some(instance) = self.instances.cached(&reference.key()) else {
            self.throttle.clear(&subject);
            return Ok(Next::NEVER);
        };
        let work = &instance.work;
        if !work.admitted {
            return withdraw_unanswered(&self.instances, &instance).await;
        }
        let pinned = self.shelf.get(&instance.wish().revision).await?;
        if instance.paused {
            self.let_go(&instance, &subject, work, &pinned).await;
            return Ok(Next::NEVER);
        }
        let journal = Journal::new(self, subject, &*instance);
        let pass = Pass {
            journal: &journal,
            site: self.site(&instance, &work.slug, &pinned),
            pinned: &pinned,
            operation: &work.operation,
            permits: Permits {
                destroy: false,
                repair: instance.repair_until.is_some_and(|until| Timestamp::now() < until),
                adopt: work.operation.adopt && work.operation.is_running(),
                rollback: matches!(work.operation.stage, Stage::RollingBack(_)),
            },
            allow: work.operation.allow.iter().map(String::as_str).filter(|_| instance.is_changing()).collect(),
        };
        match work.operation.is_running() {
            _ if work.is_closed() => self.dismantle_instance(&pass, &instance).await,
            true if work.operation.stage == Stage::Checking => self.check_update(&pass, &instance).await,
            false if !work.established => Ok(Next::NEVER),
            _ => self.converge_instance(&pass, &instance).await,
        }
    }

    /// Stops watching what another broker manages now.
    pub(super) async fn let_go(&self, instance: &Instance, subject: &Subject, work: &Work, pinned: &Pinned) {
        for entry in work.status.resources.values().filter(|_| instance.retired) {
            teardown::forget(&Lent::read_only(self, subject, &work.slug, pinned, entry.clone())).await;
        }
    }

    async fn check_update(&self, pass: &Pass<'_>, instance: &Instance) -> Result<Next> {
        let verdict = match self
            .plan_change(instance, instance.wish(), pass.pinned, Scrutiny::inside(Depth::Live))
            .await
        {
            Ok(plan) => Verdict { failed: plan.objections(&pass.operation.allow), refused: true, ..Verdict::default() },
            Err(error) => Verdict::of_error(error.into()),
        };
        let failure = verdict.failure(pass.operation);
        let concluded = pass.journal.conclude(&self.instances, |instance| {
            let work = &mut instance.work;
            work.operation.description = verdict.cause();
            if let Some(cause) = &failure {
                work.operation.refused = verdict.refused;
                work.finish(Err(format!("{cause}; nothing was changed")));
            } else if verdict.is_ready() {
                work.operation.stage = Stage::Applying;
            }
        });
        let operation = &concluded.await?.work.operation;
        let next = verdict.next(operation, self.settings.resync);
        Ok(if verdict.is_ready() || failure.is_some() { next.within(Duration::ZERO) } else { next })
    }

    async fn converge_instance(&self, pass: &Pass<'_>, instance: &Instance) -> Result<Next> {
        let mut verdict = self.build(pass, instance).await?;
        let has_doomed = pass.journal.status(|status| status.resources.values().any(|entry| entry.doomed));
        let takes_hold = verdict.is_ready() && instance.is_changing();
        if takes_hold {
            pass.journal.status(|status| status.resources.values_mut().for_each(|entry| entry.provisional = false));
        }
        if takes_hold && has_doomed {
            // From here on nothing can be rolled back, so say so before the first deletion.
            pass.journal.conclude(&self.instances, Instance::take_hold).await?;
        }
        let pruning = if has_doomed { pass.prune().await } else { Verdict::default() };
        let has_pruned = pruning.is_ready() || pruning.failure(pass.operation).is_some();
        if !pruning.is_ready() {
            verdict.warnings.push(format!("deleting what is left over: {}", pruning.cause()));
            verdict.next.back_off = true;
        }
        let failure = verdict.failure(pass.operation);
        let rollback_time = self.timeout(pass.pinned);
        let concluded = pass.journal.conclude(&self.instances, |instance| {
            if takes_hold {
                instance.take_hold();
            }
            if verdict.is_ready() {
                instance.repair_until = None;
            }
            advance(&mut instance.work, &verdict, failure.as_deref(), has_pruned, rollback_time);
        });
        let operation = &concluded.await?.work.operation;
        let next = verdict.next(operation, self.settings.resync);
        let begins_rollback = operation.is_running() && failure.is_some();
        Ok(if begins_rollback { next.within(Duration::ZERO) } else { next })
    }

    /// Makes what is wanted. Once all of that is ready, dooms the rest.
    async fn build(&self, pass: &Pass<'_>, instance: &Instance) -> Result<Verdict> {
        let gathered = match self.gather(instance, instance.wish(), pass.pinned).await {
            Ok(gathered) => gathered,
            Err(error) => return Ok(Verdict::of_error(error)),
        };
        let mut walk = Walk::instance(&pass.pinned.revision.blueprint, &self.kinds, gathered.inputs);
        let mut converged = pass.converge(&mut walk).await;
        let verdict = &mut converged.verdict;
        if !converged.outcome.errors.is_empty() && !gathered.missing.is_empty() {
            verdict.failed.iter_mut().for_each(|cause| *cause = format!("{cause} ({})", gathered.missing.join("; ")));
            verdict.next.back_off = true;
        }
        if converged.outcome.bindings_applied {
            pass.journal.status(|status| status.listed = gathered.listed.into_iter().collect());
        }
        if verdict.is_ready() && instance.is_changing() && !is_allowed(&pass.allow, CREDENTIALS) {
            // The check before the update could not judge values that were known only later.
            if let Some(objection) = self.broken_credentials(instance, &walk, pass.pinned).await? {
                verdict.refuse(objection);
            }
        }
        if verdict.is_ready() {
            pass.doom(&converged.left_over);
        }
        Ok(converged.verdict)
    }
}

impl Instance {
    /// A create or update is being applied, and can still fail.
    fn is_changing(&self) -> bool {
        self.work.operation.is_running() && self.work.operation.stage == Stage::Applying
    }

    fn take_hold(&mut self) {
        self.spec = self.wish().clone();
        self.work.established = true;
        self.work.operation.stage = Stage::Pruning;
    }
}

/// Moves the operation on, and sets the condition.
fn advance(work: &mut Work, verdict: &Verdict, failure: Option<&str>, has_pruned: bool, rollback_time: Duration) {
    if work.operation.is_running() {
        work.operation.description = verdict.cause();
        match (work.operation.stage.clone(), failure) {
            (Stage::Pruning, _) if has_pruned => work.finish(Ok(())),
            (Stage::Applying, Some(cause)) if work.operation.kind == OperationKind::Update && work.established => {
                work.note(format!("rolling back: {cause}"));
                work.operation.description = format!("rolling back: {cause}");
                work.operation.refused = verdict.refused;
                work.operation.stage = Stage::RollingBack(cause.to_owned());
                work.operation.extend(rollback_time);
            }
            (Stage::Applying, Some(cause)) => work.finish(Err(cause.to_owned())),
            (Stage::RollingBack(cause), Some(also)) if cause == also => work.finish(Err(cause)),
            (Stage::RollingBack(cause), Some(also)) => {
                work.finish(Err(format!("{cause}; rolling back failed too: {also}")))
            }
            (Stage::RollingBack(cause), None) if verdict.is_ready() && has_pruned => {
                work.finish(Err(format!("{cause}; the change was rolled back")));
            }
            (Stage::RollingBack(cause), None) => work.operation.description = format!("rolling back: {cause}"),
            _ => {}
        }
        if !work.operation.is_running() {
            work.operation.target = None;
        }
    }
    work.settle_condition(verdict);
}

impl Work {
    /// Sets the condition once no operation is under way. The timeline gets each change of standing.
    pub(super) fn settle_condition(&mut self, verdict: &Verdict) {
        let condition = match () {
            () if self.operation.is_running() => return,
            () if self.established => verdict.condition(),
            () => Condition { standing: Standing::Failed, message: self.operation.description.clone() },
        };
        match (self.status.condition.standing, condition.standing) {
            (before, after) if before == after => {}
            (Standing::Creating | Standing::Failed, _) => {}
            (_, Standing::Ready) => self.note("ready again".into()),
            (_, after) => self.note(format!("{}: {}", after.name(), condition.message)),
        }
        self.status.condition = condition;
    }
}

/// Removes a record whose request died before it was admitted. Nothing was made for it, and nobody was told of it.
pub(super) async fn withdraw_unanswered<T: Row>(table: &Table<T>, row: &T) -> Result<Next> {
    let due = row.work().created_at.checked_add(ADMISSION_TIME).map_err(|error| Error::Internal(error.to_string()))?;
    if Timestamp::now() < due {
        return Ok(Next::NEVER.within(time_until(due)));
    }
    table.delete_if(&row.key(), |latest| latest.work().slug == row.work().slug && !latest.work().admitted).await?;
    Ok(Next::NEVER)
}
