//! A pass over an instance that is to exist: its create, its update through every stage, or a check.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use sutler_compositions::walk::Walk;

use super::{
    Reconciler,
    actions::may_hold_data,
    converge::{Converged, Pass},
    result::PassResult,
    status_writer::{Position, StatusWriter},
    upgrade::begin_one_way,
};
use crate::planner::{ChangePlan, Gate, Gathered, LateFindings, Logins, Mandate, PreviewOptions};
use crate::records::{ActionKind, CREDENTIALS, Common, Consent, Failure, Instance, Milestone, Phase, Stage, Task};
use crate::support::{Next, Result};

/// How long the effects of an aborted operation get to end by themselves. One that is cut off may yet arrive.
const ABORT_GRACE: Duration = Duration::from_secs(2);

/// What `build` leaves to be decided.
pub(super) struct Built {
    pub result: PassResult,
    pub left_over: Vec<u32>,
    /// Once every resource that reads `bindings` has taken them up.
    pub listing: Option<Listing>,
}

pub(super) struct Listing {
    /// Of the bindings that there are now.
    slugs: BTreeSet<String>,
    /// The others stay listed until these entries are gone.
    unbound: Vec<u32>,
}

impl Reconciler {
    pub(super) async fn reconcile_instance(
        &self,
        instance: &Instance,
        writer: &StatusWriter<'_, Instance>,
    ) -> Result<Next> {
        if let Some(former) = instance.former_owner.as_ref().filter(|_| instance.phase() != Phase::HandedOver) {
            return self.complete_transfer(instance, former).await;
        }
        let common = &instance.common;
        let loaded = &*self.repository.revisions.get(&instance.desired_spec().revision).await?;
        let consents = self.backed_consents(instance, loaded, self.consents_for(instance)).await?;
        let (mandate, allow) = mandate(common, &consents, self.repository.clock.now());
        let gate = Gate::new(&self.planner, Some(instance), &common.status.resources, mandate, allow);
        let pass = Pass { reconciler: self, record: instance, instance, loaded, writer, gate };
        if let Some(predecessor) = &instance.predecessor {
            return pass.succeed(predecessor).await;
        }
        // An update that stops a deleted instance is seen to its end, so that its successor gets no half-made change.
        let is_updating = common.phase() == Phase::Updating;
        if let Some(successor) = instance.successor.as_ref().filter(|_| !is_updating) {
            return pass.give_way(successor).await;
        }
        match (instance.phase(), &instance.deletion) {
            (phase, _) if phase.is_suspended() => self.let_go(instance, instance, loaded).await,
            (Phase::Admitting | Phase::Failed | Phase::RestoreFailed | Phase::AdoptionFailed | Phase::Expired, _) => {}
            (Phase::Deleting | Phase::DeleteRefused | Phase::PurgeRefused, _) => return pass.delete_instance().await,
            (Phase::Ready | Phase::Degraded, _) if instance.needs_update => return pass.follow_owner().await,
            _ if is_updating && common.operation.stage == Stage::Checking => return pass.check_update().await,
            (_, Some(deletion)) if !is_updating => return pass.look_after(deletion, &consents).await,
            _ => return pass.converge_instance(&consents).await,
        }
        Ok(Next::NEVER)
    }

    /// Its own, and what its parent's leave to it.
    fn consents_for(&self, instance: &Instance) -> Vec<Consent> {
        let parent = self.repository.parent_of(instance);
        let inherited = parent.iter().flat_map(|parent| &parent.consents).filter_map(Consent::for_children);
        instance.consents.iter().cloned().chain(inherited).collect()
    }

    /// A child is no better off than its parent. A shared parent's cause is its owner's business.
    fn parent_trouble(&self, child: &Instance) -> Option<String> {
        let parent = self.repository.parent_of(child)?;
        let standing = Some(parent.active_phase().standing()).filter(|it| it.is_trouble() || parent.is_disrupted())?;
        let trouble = format!("its parent '{}' is {standing}", parent.name_for(&child.common.owner));
        let is_own = parent.common.owner == child.common.owner;
        Some(if is_own { format!("{trouble}: {}", parent.root_cause()) } else { trouble })
    }
}

/// What a pass over the record is for, and what the operator allows it.
pub(super) fn mandate(common: &Common, consents: &[Consent], now: Timestamp) -> (Mandate, Vec<String>) {
    let operation = &common.operation;
    let unused = || consents.iter().filter(|consent| !common.status.consents_used.contains(&consent.id));
    let mut allow: Vec<_> = unused().flat_map(|consent| consent.allow.clone()).collect();
    let repairs = unused().any(|consent| consent.repair_until.is_some_and(|until| now < until));
    let mandate = match (operation.removal(), operation.running_stage(), operation.update()) {
        (Some(removal), ..) => Mandate::Removal(removal),
        _ if common.is_being_adopted() => Mandate::Adoption,
        (_, Some(Stage::RollingBack(_)), Some(update)) => return (Mandate::Rollback, update.irreversible.clone()),
        (_, Some(Stage::Checking | Stage::Applying), Some(update)) => {
            // What its plan was checked against, and nothing more.
            allow.clone_from(&update.allow);
            match common.is_provisioned() {
                true if repairs && update.repairs => Mandate::Repair,
                true => Mandate::Change,
                false => Mandate::Retry,
            }
        }
        _ if !common.is_provisioned() => Mandate::Change,
        _ if repairs => Mandate::Repair,
        _ => Mandate::Upkeep,
    };
    (mandate, allow)
}

impl Pass<'_, Instance> {
    /// Plans the update, and refuses it before any effect if the plan has objections.
    async fn check_update(&self) -> Result<Next> {
        let (instance, operation) = (self.instance, self.operation());
        let allow = operation.update().map_or(&[][..], |update| &update.allow);
        let planning = self.reconciler.planner.plan_change(
            instance,
            instance.desired_spec(),
            self.loaded,
            PreviewOptions { operating: true, ..PreviewOptions::live(allow) },
        );
        let (mut result, mut plan) = (self.await_action(ActionKind::changes_instance).await?, ChangePlan::default());
        if result.is_ready() {
            match self.unless_aborted(planning).await {
                None => return Ok(Next::NEVER.within(Duration::ZERO)),
                Some(Ok(planned)) => {
                    (result.failed, result.refused, plan) = (planned.objections(allow), true, planned);
                }
                Some(Err(error)) => result = PassResult::of_error(error.into()),
            }
        }
        let destroys = plan.changes.iter().any(|it| it.destructive && may_hold_data(&it.address));
        if result.is_ready() && (destroys || plan.one_way) {
            result = self.back_up_before_change(allow).await?;
        }
        if result.is_ready() && plan.has_upgrade {
            result = self.run_upgrade(false).await?;
        }
        let now = self.reconciler.repository.clock.now();
        let failure = result.failure(operation, now);
        let consent_id = self.reconciler.repository.random.value();
        let concluded = self.writer.conclude(|instance| {
            let common = &mut instance.common;
            common.operation.description = result.cause();
            if let Some(failure) = &failure {
                common.fail(failure.clone(), self.loaded.timeout, now);
            } else if let (true, Task::Update(update)) = (result.is_ready(), &mut common.operation.task) {
                (update.irreversible, update.stale_credentials) = (plan.irreversible(), plan.stale_credentials.clone());
                (update.has_upgrade, update.is_one_way) = (plan.has_upgrade, plan.one_way);
                common.operation.stage = Stage::Applying;
                begin_one_way(instance, consent_id);
            }
        });
        let next = self.reconciler.next(&result, &concluded.await?.common.operation);
        Ok(if result.is_ready() || failure.is_some() { next.within(Duration::ZERO) } else { next })
    }

    pub(super) async fn converge_instance(&self, consents: &[Consent]) -> Result<Next> {
        if self.gate.is_repair() {
            self.mark_data_in_doubt().await?;
        }
        let Some(built) = self.unless_aborted(self.build()).await else {
            return Ok(Next::NEVER.within(Duration::ZERO));
        };
        let Built { mut result, mut left_over, listing } = built?;
        let is_built = result.is_ready();
        let upgrades = is_built && self.is_after_upgrade_due();
        if upgrades {
            // The action reads what the resources have shown.
            self.writer.conclude(|_| {}).await?;
            result.add(self.run_upgrade(true).await?);
            left_over.retain(|_| result.is_ready());
        }
        let loading = self.instance.loading.as_ref().filter(|_| result.is_ready() && self.instance.deletion.is_none());
        if let Some(loading) = loading {
            result.add(self.load(loading).await?);
            left_over.retain(|_| result.is_ready());
        }
        let (clock, is_ready) = (&self.reconciler.repository.clock, result.is_ready());
        let consent_id = self.reconciler.repository.random.value();
        let commit = |instance: &mut Instance, left_over: &[u32]| {
            instance.common.status.commit(left_over);
            instance.is_upgrading &= !upgrades;
            take_effect(instance, consents, consent_id);
        };
        if !left_over.is_empty() {
            // From here on nothing can be rolled back, so say so before the first deletion.
            self.writer.conclude(|instance| commit(instance, &left_over)).await?;
        }
        let pruning = self.prune_and_delist(listing).await;
        result.add_pruning(&pruning);
        result.warnings.extend(self.reconciler.parent_trouble(self.instance).into_iter().chain(self.fault_in_data()));
        result.warnings.extend(self.unfinished_rotation());
        if is_built && !upgrades && self.instance.is_upgrading && self.instance.deletion.is_none() {
            result.warnings.push("the upgrade of its data has not finished".into());
            result.next = result.next.within(Duration::from_secs(1));
        }
        let now = clock.now();
        let has_pruned = pruning.is_ready() || pruning.failure(self.operation(), now).is_some();
        let failure = result.failure(self.operation(), now);
        let concluded = self.writer.conclude(|instance| {
            if is_ready && left_over.is_empty() {
                commit(instance, &[]);
            }
            if is_built {
                instance.note_changeovers(self.instance);
            }
            advance(instance, &result, failure.clone(), has_pruned, self.loaded.timeout, now);
        });
        Ok(self.reconciler.next(&result, &concluded.await?.common.operation))
    }

    /// Makes what is wanted.
    pub(super) async fn build(&self) -> Result<Built> {
        let (planner, instance) = (&self.reconciler.planner, self.instance);
        let Gathered { inputs, missing, listed, mut rotating } =
            match planner.gather(instance, instance.desired_spec(), self.loaded).await {
                Ok(gathered) => gathered,
                Err(error) => {
                    return Ok(Built { result: PassResult::of_error(error), left_over: Vec::new(), listing: None });
                }
            };
        self.writer.offer(&listed, &instance.bindings);
        let logins = Logins::of(&inputs);
        let mut walk = Walk::instance(&self.loaded.revision.blueprint, &planner.kinds, inputs);
        let Converged { mut result, outcome, mut left_over, unbound, revoked } = self.converge(&mut walk, logins).await;
        if !outcome.errors.is_empty() && !missing.is_empty() {
            result.failed.iter_mut().for_each(|cause| *cause = format!("{cause} ({})", missing.join("; ")));
            result.next.back_off = true;
        }
        let listing = outcome.bindings_applied.then(|| Listing { slugs: listed.into_iter().collect(), unbound });
        listing.iter().for_each(|it| self.writer.status(|status| status.list(&it.slugs, &it.unbound)));
        // Trouble elsewhere must not keep a login alive. An update's left-overs wait for its commit.
        if !result.is_ready()
            && !revoked.is_empty()
            && instance.common.is_provisioned()
            && instance.common.phase() != Phase::Updating
        {
            self.writer.conclude(|instance| instance.common.status.discard(&revoked)).await?;
        }
        let stage = self.operation().running_stage().filter(|_| instance.common.is_provisioned() && result.is_ready());
        if matches!(stage, Some(Stage::Applying | Stage::RollingBack(_))) {
            // What its resources show now is this update's doing, so what it observes does not count as rotated.
            self.writer.status(|status| rotating.add_renewals(planner, &status.resources));
            let LateFindings { harms, problems, awaited } =
                planner.late_harms(instance, &walk, self.loaded, &rotating).await?;
            if stage == Some(&Stage::Applying) && !instance.desired_spec().deleted {
                result.failed.extend(problems);
                // A value may come a little after its resource is ready.
                result.waiting.extend(awaited.into_iter().filter(|_| !self.gate.allows(CREDENTIALS)));
                left_over.retain(|_| result.is_ready());
            }
            for (address, harm) in harms {
                if let Err(refusal) = self.gate.check(&address, Some(harm)) {
                    result.refuse(refusal);
                    left_over.clear();
                }
            }
        }
        Ok(Built { result, left_over, listing })
    }

    pub(super) async fn prune_and_delist(&self, listing: Option<Listing>) -> PassResult {
        let pruning = self.prune().await;
        listing.iter().for_each(|it| self.writer.status(|status| status.list(&it.slugs, &it.unbound)));
        pruning
    }

    /// `None` if the operation was aborted, and `work` did not end soon afterwards.
    async fn unless_aborted<R>(&self, work: impl Future<Output = R>) -> Option<R> {
        if !self.operation().is_running() {
            return Some(work.await);
        }
        let (key, position) = (self.instance.key(), Position::of(self.instance));
        let aborted = async {
            let is_aborted = |now: Option<&Instance>| now.is_some_and(|now| position.is_aborted_in(now));
            self.reconciler.repository.instances.until(&key, is_aborted).await;
            tokio::time::sleep(ABORT_GRACE).await;
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = aborted => None,
        }
    }
}

/// With all that it wants ready, the instance becomes what was asked for. It has no more use for the operator's word,
/// and passes it on to its dependants.
fn take_effect(instance: &mut Instance, consents: &[Consent], new_id: u32) {
    if instance.common.operation.running_stage() == Some(&Stage::Applying) {
        let allow = instance.common.operation.update().map(|update| update.allow.clone()).unwrap_or_default();
        let consent = Consent { id: new_id, allow, repair_until: None };
        if consent.for_bindings().or(consent.for_children()).is_some() {
            instance.add_consent(consent);
        }
        (instance.spec, instance.restoring) = (instance.desired_spec().clone(), None);
        instance.loading.take_if(|_| !instance.common.is_provisioned());
        instance.common.milestone = Milestone::Provisioned;
        instance.common.operation.stage = Stage::Pruning;
    }
    // An unfinished upgrade still needs it.
    if instance.is_upgrading {
        return;
    }
    for consent in consents {
        if !instance.common.status.consents_used.contains(&consent.id) {
            instance.add_consent(consent.clone());
        }
    }
    instance.common.status.consents_used = consents.iter().chain(&instance.consents).map(|it| it.id).collect();
}

/// Moves the operation on, and sets the condition.
fn advance(
    Instance { common, is_upgrading, .. }: &mut Instance,
    result: &PassResult,
    failure: Option<Failure>,
    has_pruned: bool,
    rollback_time: Duration,
    now: Timestamp,
) {
    match (common.operation.running_stage().cloned(), failure) {
        (None, _) => {}
        (Some(Stage::Pruning), _) if has_pruned => common.finish(Ok(()), now),
        (Some(Stage::Applying | Stage::RollingBack(_)), Some(failure)) => common.fail(failure, rollback_time, now),
        (Some(Stage::RollingBack(failure)), None) if result.is_ready() && has_pruned => {
            let update = common.operation.update();
            let ending = match update.map_or(&[][..], |update| &update.irreversible) {
                [] if *is_upgrading || update.is_some_and(|it| it.has_upgrade) => {
                    "the old settings were put back, but not what the upgrade's actions have done".to_owned()
                }
                [] => "the change was rolled back".to_owned(),
                some => format!("the old settings were put back, but not what was destroyed in {}", some.join(", ")),
            };
            common.finish(Err(failure.and(&ending)), now);
        }
        (Some(Stage::RollingBack(_)), None) => {}
        (Some(_), _) => common.operation.description = result.cause(),
    }
    common.set_condition(result.condition(), now);
}
