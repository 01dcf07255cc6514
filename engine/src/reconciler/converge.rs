//! Drives a walk to its end, working on each resource as soon as all that it reads is ready.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use sutler_compositions::{
    provider::{Health, Observation, State},
    secrets::Secrets,
    walk::{self, DesiredResource, Known, Outcome, Walk},
};

use super::{
    Reconciler, earlier_secrets::EarlierSecrets, result::PassResult, status_writer::StatusWriter, step::Stepped,
};
use crate::planner::{
    Checkpoints, Gate, LeftOver, Logins, MatchScope, Matched, Matcher, ProviderContext, awaits_deletion,
};
use crate::records::{Entry, Instance, Managed, Operation, Packed, Phase, secrets_of};
use crate::repository::LoadedRevision;
use crate::support::Next;

/// For a provider that needs several applies and has named no time for the next.
const NEXT_APPLY: Duration = Duration::from_millis(500);

/// One pass over an instance or a binding.
pub(super) struct Pass<'a, T> {
    pub reconciler: &'a Reconciler,
    /// As the pass found it.
    pub record: &'a T,
    /// The record itself, or the binding's.
    pub instance: &'a Instance,
    pub loaded: &'a LoadedRevision,
    pub writer: &'a StatusWriter<'a, T>,
    pub gate: Gate<'a>,
}

pub(super) struct Converged {
    pub result: PassResult,
    pub outcome: Outcome,
    /// Stored entries that are no longer wanted, and that the gate lets go. Empty unless all that is wanted is ready.
    pub left_over: Vec<u32>,
    /// Stored entries that may have been made for a binding that has gone, such as its login.
    pub unbound: Vec<u32>,
    /// Those of them that the gate lets go, even though something else is not ready.
    pub revoked: Vec<u32>,
}

impl<'a, T: Managed> Pass<'a, T> {
    pub fn operation(&self) -> &'a Operation {
        &self.record.common().operation
    }

    pub fn scope(&self) -> MatchScope<'a> {
        self.reconciler.planner.scope(self.instance, &self.record.common().slug, self.loaded)
    }

    pub fn context(&self, serial: u32, entry: Entry) -> ProviderContext<'a> {
        let (slug, checkpoints) = (&self.record.common().slug, Checkpoints::Stored(self.writer, serial));
        self.reconciler.planner.context(&self.writer.subject, slug, self.loaded, entry, checkpoints)
    }

    pub async fn converge(&self, walk: &mut Walk<'_>, mut logins: Logins) -> Converged {
        let stored = &self.record.common().status.resources;
        let mut matcher = Matcher::new(self.scope(), stored);
        let pending: Vec<&Entry> = stored.values().filter(|entry| entry.pending_deletion).collect();
        let (mut result, mut earlier) = (PassResult::default(), EarlierSecrets::default());
        let (mut running, mut wanted) = (FuturesUnordered::new(), Vec::new());
        loop {
            for desired in walk.advance() {
                let Some(mut matched) = self.admit(&mut matcher, &desired, &pending, &mut result) else { continue };
                let secrets = note_secrets(&mut matched, walk, &logins);
                running.push(async move {
                    let context = self.context(matched.serial, matched.entry.clone());
                    let stepped = self.step(&context, &matched, secrets).await;
                    (desired, matched, context, stepped)
                });
            }
            let Some((desired, matched, context, stepped)) = running.next().await else { break };
            let shown = stepped.observation.as_ref().map_or(&[][..], |seen| &seen.secrets);
            let shows_secrets = !shown.is_empty();
            earlier.add_to(walk, shown, &matched.entry.secrets);
            self.take_in(walk, (&desired, &matched, &context), stepped, &earlier, &mut result);
            if shows_secrets && !matched.kind.generated {
                logins.add_resource(&desired.address, &context.entry().readable.unwrap_or_default(), walk.secrets());
            }
            if matched.entry.on_rotate().is_some() {
                logins.add_password(&context.entry());
            }
            wanted.push(matched.entry);
        }
        // After an error the mark stays, which spares each retry two writes.
        if !result.next.back_off {
            self.writer.status(|status| status.effects_of = None);
        }
        let outcome = walk.outcome();
        result.failed.extend(outcome.errors.iter().map(|problem| format!("{}: {}", problem.at, problem.message)));
        result.waiting.extend(outcome.waiting.iter().map(|problem| format!("{}: {}", problem.at, problem.message)));
        if result.is_ready() && !outcome.complete {
            result.waiting.push("waiting for resources that it reads to be ready".into());
        }
        let left_over = if result.is_ready() { self.left_over(&matcher, &wanted, &mut result) } else { Vec::new() };
        let mut gone = self.gate.left_over(&matcher);
        let reader = |entry: &Entry| walk.settled_reader_of_bindings(&entry.address);
        gone.retain(|it| it.replaced_by.is_none() && reader(it.entry).is_some());
        let awaited = stored.iter().filter(|(_, entry)| entry.pending_deletion && reader(entry).is_some());
        let unbound = gone.iter().map(|it| it.serial).chain(awaited.map(|(serial, _)| *serial)).collect();
        let may_go = |it: &&LeftOver| {
            self.gate.removal(it, &gone, &wanted).and_then(|harm| self.gate.check(it.address(), harm)).is_ok()
        };
        let is_sure = |it: &&LeftOver| reader(it.entry) == Some(true);
        let revoked = gone.iter().filter(is_sure).filter(may_go).map(|it| it.serial).collect();
        Converged { result, outcome, left_over, unbound, revoked }
    }

    /// Pairs a resource with its entry, unless it may not be made now.
    fn admit(
        &self,
        matcher: &mut Matcher<'a>,
        desired: &DesiredResource,
        pending_deletion: &[&Entry],
        result: &mut PassResult,
    ) -> Option<Matched<'a>> {
        let address = &desired.address;
        let matched = matcher.pair(desired).map_err(|cause| result.failed.push(format!("{address}: {cause}"))).ok()?;
        self.gate.check(address, self.gate.change(&matched)).map_err(|refusal| result.refuse(refusal)).ok()?;
        if matched.stored.is_none() && pending_deletion.iter().any(|old| old.is_same_thing(&matched.entry)) {
            result.add_error(false, format!("{address}: {}", awaits_deletion()));
            return None;
        }
        Some(matched)
    }

    fn take_in(
        &self,
        walk: &mut Walk,
        (desired, matched, context): (&DesiredResource, &Matched, &ProviderContext),
        stepped: Stepped,
        earlier: &EarlierSecrets,
        result: &mut PassResult,
    ) {
        let named = |cause: &str| format!("{}: {cause}", desired.address);
        result.warnings.extend(stepped.fight.as_deref().map(named));
        let soonest =
            stepped.observation.as_ref().ok().and_then(|seen| seen.recheck).into_iter().chain(stepped.retry_in);
        result.next = soonest.fold(result.next, Next::within);
        let mut seen = match stepped.observation {
            Ok(seen) => seen,
            Err(error) => {
                let cause = walk.secrets().scrub(&error.message);
                result.add_error(error.permanent, named(&cause));
                let health = if error.permanent { Health::Failed(cause) } else { Health::Waiting(cause) };
                // Only an entry that is stored already: nothing was made for any other.
                self.writer
                    .status(|status| status.resources.get_mut(&matched.serial).map(|entry| entry.health = health));
                return;
            }
        };
        let health = scrubbed(&judge(walk, desired, &seen), walk.secrets());
        match (&seen.state, &health) {
            (State::Lost(_), Health::Failed(cause)) => result.lost.push(named(cause)),
            (_, Health::Failed(cause)) => result.failed.push(named(cause)),
            (_, Health::Waiting(cause)) => result.waiting.push(named(cause)),
            (_, Health::Ready) => {}
        }
        if matches!(seen.state, State::Absent | State::Outdated | State::Drifted(_)) && !desired.policy.observe {
            result.next = result.next.within(seen.recheck.unwrap_or(NEXT_APPLY));
        }
        seen.parts.iter_mut().for_each(|part| part.health = scrubbed(&part.health, walk.secrets()));
        context.keep(|entry| {
            (entry.memo, entry.parts, entry.health) = (Packed::of(&seen.memo), seen.parts, health.clone());
            if health == Health::Ready {
                entry.is_from_spare = false;
                entry.reads = if matched.kind.generated { vec![Vec::new()] } else { desired.reads.clone() };
                let before = entry.readable.replace(walk::project(&seen.readable, &entry.reads, matched.kind.listed));
                if self.record.common().phase() == Phase::Updating && before != entry.readable {
                    entry.committed_readable = entry.committed_readable.take().or(before);
                }
            }
            entry.secrets = earlier.held_by(entry, walk.secrets());
        });
        if health == Health::Ready {
            walk.settle(&desired.address, Known::Live(seen.readable));
        } else if seen.state == State::Current
            && (!self.operation().is_running() || self.record.common().is_removing())
            && !walk.may_read_bindings(&desired.address)
        {
            // It is merely degraded, such as by a pod that is down. That must not hold up binds, unbinds and repairs.
            if let Some(readable) = matched.stored.and_then(|stored| stored.readable.clone()) {
                walk.settle(&desired.address, Known::Live(readable));
            }
        }
    }

    fn left_over(&self, matcher: &Matcher, wanted: &[Entry], result: &mut PassResult) -> Vec<u32> {
        let left_over = self.gate.left_over(matcher);
        for gone in &left_over {
            let harm = self.gate.removal(gone, &left_over, wanted);
            if let Err(refusal) = harm.and_then(|harm| self.gate.check(gone.address(), harm)) {
                result.refuse(refusal);
            }
        }
        left_over.iter().map(|gone| gone.serial).filter(|_| result.is_ready()).collect()
    }
}

/// Notes in the entry which secrets it holds, and gives them.
fn note_secrets(matched: &mut Matched, walk: &Walk, logins: &Logins) -> Secrets {
    let entry = &mut matched.entry;
    entry.secrets.extend(walk.secrets().within(&entry.spec));
    entry.secrets.sort();
    entry.secrets.dedup();
    entry.logins = logins.used_by(entry);
    secrets_of([&*entry])
}

fn judge(walk: &mut Walk, desired: &DesiredResource, seen: &Observation) -> Health {
    match (&seen.state, &seen.health) {
        (State::Lost(what), _) => Health::Failed(what.clone()),
        (State::Current, Health::Ready | Health::Waiting(_)) => {
            match walk.ready_when(&desired.address, &seen.readable) {
                Some(Ok(true)) => Health::Ready,
                Some(Ok(false)) if seen.health == Health::Ready => {
                    Health::Waiting("its readyWhen does not hold yet".into())
                }
                Some(Err(problem)) => Health::Failed(problem.message),
                Some(Ok(false)) | None => seen.health.clone(),
            }
        }
        (_, Health::Ready) => Health::Waiting("it is being changed".into()),
        (_, health) => health.clone(),
    }
}

fn scrubbed(health: &Health, secrets: &Secrets) -> Health {
    match health {
        Health::Ready => Health::Ready,
        Health::Waiting(cause) => Health::Waiting(secrets.scrub(cause)),
        Health::Failed(cause) => Health::Failed(secrets.scrub(cause)),
    }
}
