//! Drives a walk to its end, working on each resource as soon as all that it reads is ready.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use sutler_compositions::{
    provider::{Error, Health, Observation, Permits, State},
    secrets::Secrets,
    walk::{self, DesiredResource, Known, Outcome, Walk},
};

use super::{Lent, journal::Journal, step::Stepped, verdict::Verdict};
use crate::{
    matching::{Claim, Matcher, Site},
    record::{Entry, Operation, Packed},
    shelf::Pinned,
};

/// For a provider that needs several applies and has named no time for the next.
const NEXT_APPLY: Duration = Duration::from_millis(500);

pub(super) struct Pass<'a> {
    pub journal: &'a Journal<'a>,
    pub site: Site<'a>,
    pub pinned: &'a Pinned,
    pub operation: &'a Operation,
    pub permits: Permits,
    /// Addresses that the operator lets it remove or replace.
    pub allow: Vec<&'a str>,
}

pub(super) struct Converged {
    pub verdict: Verdict,
    pub outcome: Outcome,
    /// Stored entries that are no longer wanted. Empty unless all that is wanted is ready.
    pub left_over: Vec<u32>,
}

/// Whether an operator's word covers an address: by its name, or by the `forEach` or `compose` that it is in.
pub(crate) fn is_allowed(allow: &[impl AsRef<str>], address: &str) -> bool {
    let covers =
        |name: &str| address.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '/']));
    allow.iter().any(|name| covers(name.as_ref()))
}

impl Pass<'_> {
    pub fn allows(&self, address: &str) -> bool {
        is_allowed(&self.allow, address)
    }

    pub async fn converge(&self, walk: &mut Walk<'_>) -> Converged {
        let stored = self.journal.status(|status| status.resources.clone());
        let mut matcher = Matcher::new(self.site, &stored);
        let doomed: Vec<&Entry> = stored.values().filter(|entry| entry.doomed).collect();
        let mut verdict = Verdict::default();
        let mut running = FuturesUnordered::new();
        loop {
            for wanted in walk.advance() {
                match matcher
                    .claim(&wanted)
                    .map_err(Error::permanent)
                    .and_then(|claim| self.admit(claim, &doomed, walk))
                {
                    Ok((claim, secrets)) => running.push(async move {
                        let lent =
                            Lent::new(self.journal, self.site.slug, self.pinned, claim.serial, claim.entry.clone());
                        let stepped = self.step(&lent, &claim.entry, secrets).await;
                        (wanted, claim, lent, stepped)
                    }),
                    Err(error) => verdict.add_error(error.permanent, format!("{}: {error}", wanted.address)),
                }
            }
            let Some((wanted, claim, lent, stepped)) = running.next().await else { break };
            self.take_in(walk, &wanted, &claim, &lent, stepped, &mut verdict);
        }
        // After an error the mark stays, which spares each retry two writes.
        if !verdict.next.back_off {
            self.journal.status(|status| status.acting = None);
        }
        let outcome = walk.outcome();
        verdict.failed.extend(outcome.errors.iter().map(|problem| format!("{}: {}", problem.at, problem.message)));
        verdict.waiting.extend(outcome.waiting.iter().map(|problem| format!("{}: {}", problem.at, problem.message)));
        if verdict.is_ready() && !outcome.complete {
            verdict.waiting.push("waiting for resources that it reads to be ready".into());
        }
        let left_over = if verdict.is_ready() { self.left_over(&matcher, &mut verdict) } else { Vec::new() };
        Converged { verdict, outcome, left_over }
    }

    fn admit<'a>(&self, mut claim: Claim<'a>, doomed: &[&Entry], walk: &Walk) -> Result<(Claim<'a>, Secrets), Error> {
        if claim.stored.is_none() {
            if claim.replaces.is_some_and(|(_, old)| self.must_stay(old)) {
                return Err(Error::permanent(format!("it would be replaced, {}", protection(&claim.entry))));
            }
            if doomed.iter().any(|old| old.is_same_thing(&claim.entry)) {
                return Err(Error::transient("waiting for its forerunner to be deleted"));
            }
            claim.entry.provisional = self.operation.is_running() && !self.permits.adopt;
        }
        let mut secrets = Secrets::default();
        claim.entry.secrets = walk.secrets().within(&claim.entry.spec);
        claim.entry.secrets.extend(claim.stored.iter().flat_map(|stored| stored.secrets.clone()));
        claim.entry.secrets.sort();
        claim.entry.secrets.dedup();
        claim.entry.secrets.iter().for_each(|secret| secrets.add(secret));
        Ok((claim, secrets))
    }

    fn take_in(
        &self,
        walk: &mut Walk,
        wanted: &DesiredResource,
        claim: &Claim,
        lent: &Lent,
        stepped: Stepped,
        verdict: &mut Verdict,
    ) {
        walk.add_secrets(&claim.entry.secrets);
        walk.add_secrets(stepped.observation.as_ref().map_or(&[], |seen| &seen.secrets));
        let named = |cause: &str| format!("{}: {cause}", wanted.address);
        verdict.warnings.extend(stepped.fight.as_deref().map(named));
        let soonest =
            stepped.observation.as_ref().ok().and_then(|seen| seen.recheck).into_iter().chain(stepped.retry_in);
        verdict.next = soonest.fold(verdict.next, super::Next::within);
        let mut seen = match stepped.observation {
            Ok(seen) => seen,
            Err(error) => {
                let cause = walk.secrets().scrub(&error.message);
                verdict.add_error(error.permanent, named(&cause));
                let health = if error.permanent { Health::Failed(cause) } else { Health::Waiting(cause) };
                // Only an entry that is stored already: nothing was made for any other.
                self.journal
                    .status(|status| status.resources.get_mut(&claim.serial).map(|entry| entry.health = health));
                return;
            }
        };
        let health = scrubbed(&judge(walk, wanted, &seen), walk.secrets());
        match (&seen.state, &health) {
            (State::Lost(_), Health::Failed(cause)) => verdict.lost.push(named(cause)),
            (_, Health::Failed(cause)) => verdict.failed.push(named(cause)),
            (_, Health::Waiting(cause)) => verdict.waiting.push(named(cause)),
            (_, Health::Ready) => {}
        }
        if matches!(seen.state, State::Absent | State::Outdated | State::Drifted(_)) && !wanted.policy.observe {
            verdict.next = verdict.next.within(seen.recheck.unwrap_or(NEXT_APPLY));
        }
        seen.parts.iter_mut().for_each(|part| part.health = scrubbed(&part.health, walk.secrets()));
        lent.keep(|entry| {
            (entry.memo, entry.parts, entry.health) = (Packed::of(&seen.memo), seen.parts, health.clone());
            if health == Health::Ready {
                entry.reads = if claim.kind.generated { vec![Vec::new()] } else { wanted.reads.clone() };
                entry.readable = Some(walk::project(&seen.readable, &entry.reads));
            }
            entry.secrets = walk.secrets().within(&serde_json::json!([entry.spec, entry.readable]));
        });
        if health == Health::Ready {
            walk.settle(&wanted.address, Known::Live(seen.readable));
        } else if seen.state == State::Current
            && !self.operation.is_running()
            && !walk.may_read_bindings(&wanted.address)
        {
            // It is merely degraded, such as by a pod that is down. That must not hold up binds, unbinds and repairs.
            if let Some(readable) = claim.stored.and_then(|stored| stored.readable.clone()) {
                walk.settle(&wanted.address, Known::Live(readable));
            }
        }
    }

    fn left_over(&self, matcher: &Matcher, verdict: &mut Verdict) -> Vec<u32> {
        for (_, entry) in matcher.unclaimed().filter(|(_, entry)| self.must_stay(entry)) {
            verdict.refuse(format!("{}: it would be removed, {}", entry.address, protection(entry)));
        }
        matcher.unclaimed().map(|(serial, _)| serial).filter(|_| verdict.is_ready()).collect()
    }

    fn must_stay(&self, entry: &Entry) -> bool {
        entry.is_protected() && !self.allows(&entry.address)
    }
}

fn protection(entry: &Entry) -> String {
    format!("and it is not disposable; the operator can allow that with --allow {}", entry.address)
}

fn judge(walk: &mut Walk, wanted: &DesiredResource, seen: &Observation) -> Health {
    match (&seen.state, &seen.health) {
        (State::Lost(what), _) => Health::Failed(what.clone()),
        (State::Current, Health::Ready | Health::Waiting(_)) => {
            match walk.ready_when(&wanted.address, &seen.readable) {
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
