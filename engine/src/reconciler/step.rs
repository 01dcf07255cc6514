//! One resource's part of a pass: observe, and where there is work to do, store the intent and apply.

use std::time::Duration;

use serde_json::json;
use sutler_compositions::{
    digest,
    provider::{Error, Health, Observation, Result, State},
    secrets::Secrets,
};

use super::{
    Reconciler,
    converge::Pass,
    throttle::{Attempt, Delay},
};
use crate::planner::{Matched, ProviderContext, memo_during};
use crate::records::{Entry, EventKind, Instance, Managed, Packed, Provenance, Task};

pub(super) struct Stepped {
    pub observation: Result<Observation>,
    /// Drift that is being left alone, because it keeps coming back.
    pub fight: Option<String>,
    /// When a held-back apply may be tried again.
    pub retry_in: Option<Duration>,
}

impl<T: Managed> Pass<'_, T> {
    /// `secrets` are those known so far, to keep them out of the timeline.
    pub(super) async fn step(&self, context: &ProviderContext<'_>, matched: &Matched<'_>, secrets: Secrets) -> Stepped {
        let mut stepped = Stepped { observation: Err(Error::transient("")), fight: None, retry_in: None };
        let observation = self.observe_and_apply(context, matched, secrets, &mut stepped).await;
        stepped.observation = self.unless_login_is_stale(observation, &matched.entry).await;
        stepped
    }

    /// A failure with a login that has changed meanwhile is not final: the next pass has the right one.
    pub(super) async fn unless_login_is_stale<R>(&self, mut result: Result<R>, entry: &Entry) -> Result<R> {
        if let Err(Error { permanent: permanent @ true, .. }) = &mut result {
            *permanent = !self.has_stale_login(entry).await;
        }
        result
    }

    pub(super) async fn has_stale_login(&self, entry: &Entry) -> bool {
        // A server that holds one password at a time refuses the old one from the first action on.
        let repository = &self.reconciler.repository;
        let parent = repository.parent_of(self.instance);
        let rotates = |it: &Instance| repository.is_rotating(it);
        if !entry.logins.is_empty() && (rotates(self.instance) || parent.as_deref().is_some_and(rotates)) {
            return true;
        }
        let mut tried = entry.clone();
        // The pass knows its own resources better than the record does.
        tried.logins.retain(|login| !login.is_of_resource());
        self.reconciler.planner.may_have_stale_login(&tried, &self.writer.subject).await
    }

    async fn observe_and_apply(
        &self,
        context: &ProviderContext<'_>,
        matched: &Matched<'_>,
        mut secrets: Secrets,
        stepped: &mut Stepped,
    ) -> Result<Observation> {
        let (Reconciler { throttle, metrics, .. }, entry, operation) =
            (self.reconciler, &matched.entry, self.operation());
        let (provider, permits) = (context.provider()?, self.gate.permits(entry));
        let mut request = context.request(permits, operation.is_running()).await?;
        request.is_new = operation.task == Task::Create && matched.stored.is_none() && !permits.adopt;
        if let Some(changeover) = matched.stored.and_then(|stored| self.instance.changeover(stored)) {
            request.memo = memo_during(request.memo, changeover);
        }
        let mut seen = self.writer.observing(provider.observe(&request, context)).await?;
        seen.secrets.iter().for_each(|secret| secrets.add(secret));
        if entry.committed.is_none() && entry.provenance == Provenance::Unknown {
            self.note_provenance(context, matched, &seen).await?;
            request.permits = self.gate.permits(&context.entry());
        }
        let drift = match &seen.state {
            State::Lost(_) if permits.repair && !entry.policy.observe => None,
            State::Current | State::Lost(_) => return Ok(seen),
            _ if entry.policy.observe => {
                let absence = match seen.health {
                    Health::Waiting(cause) => cause,
                    _ => "it does not exist".into(),
                };
                let health = Health::Waiting(format!("{absence}; it has `observe: true`, so Sutler does not make it"));
                return Ok(Observation { health, ..seen });
            }
            State::Drifted(what) => Some(secrets.scrub(what)),
            State::Absent | State::Outdated => None,
        };
        let wanted = json!([operation.generation, self.loaded.digest, permits.repair, permits.destroy, entry.spec]);
        let attempt =
            Attempt { subject: &self.writer.subject, address: &entry.address, digest: digest::of_json(&wanted) };
        match (throttle.delay(&attempt), &drift) {
            (Some(Delay::Failing(error, left)), _) => {
                stepped.retry_in = Some(left);
                return Err(error);
            }
            (Some(Delay::Fighting(left)), Some(what)) => {
                metrics.drift.with_label_values(&[entry.kind.as_str(), "fight"]).inc();
                stepped.retry_in = Some(left);
                stepped.fight = Some(format!("something else keeps changing it, so repairs are slowed down: {what}"));
                return Ok(Observation { state: State::Current, ..seen });
            }
            _ => {}
        }
        request.memo = std::mem::take(&mut seen.memo);
        context.keep(|entry| entry.memo = Packed::of(&request.memo));
        self.writer.intend_to_make().await?;
        let applied = provider.apply(&request, context).await;
        match (&applied, drift) {
            (Err(error), _) => stepped.retry_in = Some(throttle.failed(attempt, error, operation.is_running())),
            (Ok(_), Some(what)) => {
                throttle.repaired(attempt);
                metrics.drift.with_label_values(&[entry.kind.as_str(), "repaired"]).inc();
                self.writer.note(EventKind::DriftRepaired, format!("{}: {what}", entry.address));
            }
            (Ok(_), None) => {}
        }
        applied
    }

    /// The first look at a new resource decides whether a rollback may delete it.
    async fn note_provenance(
        &self,
        context: &ProviderContext<'_>,
        matched: &Matched<'_>,
        seen: &Observation,
    ) -> Result<()> {
        let provenance = if seen.state == State::Absent { Provenance::Made } else { Provenance::Found };
        if provenance == Provenance::Found {
            // With those that this pass has made so far.
            let others = self.writer.status(|status| status.resources.clone());
            context.foreign_overlap(matched, &others).await?.map_or(Ok(()), Err)?;
            let forerunner = context.forerunner(matched, &others).await;
            context.note(|entry| entry.takes_over = forerunner);
        }
        context.note(|entry| entry.provenance = provenance);
        Ok(())
    }
}
