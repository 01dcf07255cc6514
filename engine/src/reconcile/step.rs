//! One resource's part of a pass: observe, and where there is work to do, store the intent and apply.

use std::time::Duration;

use serde_json::json;
use sutler_compositions::{
    digest,
    provider::{Error, Health, Observation, Permits, Result, State},
    secrets::Secrets,
};

use super::{
    Lent,
    converge::Pass,
    throttle::{Attempt, Hold},
};
use crate::{
    overview::DRIFT_REPAIRED,
    record::{Entry, Packed},
};

pub(super) struct Stepped {
    pub observation: Result<Observation>,
    /// Drift that is being left alone, because it keeps coming back.
    pub fight: Option<String>,
    /// When a held-back apply may be tried again.
    pub retry_in: Option<Duration>,
}

impl Pass<'_> {
    /// `secrets` are those known so far, to keep them out of the timeline.
    pub(super) async fn step(&self, lent: &Lent<'_>, entry: &Entry, secrets: Secrets) -> Stepped {
        let mut stepped = Stepped { observation: Err(Error::transient("")), fight: None, retry_in: None };
        stepped.observation = self.observe_and_apply(lent, entry, secrets, &mut stepped).await;
        stepped
    }

    async fn observe_and_apply(
        &self,
        lent: &Lent<'_>,
        entry: &Entry,
        mut secrets: Secrets,
        stepped: &mut Stepped,
    ) -> Result<Observation> {
        let (engine, provider) = (self.journal.engine, lent.provider()?);
        let permits = Permits { destroy: entry.policy.disposable || self.allows(&entry.address), ..self.permits };
        let mut request = lent.request(permits, self.operation.is_running()).await?;
        let mut seen = self.journal.observing(provider.observe(&request, lent)).await?;
        seen.secrets.iter().for_each(|secret| secrets.add(secret));
        let drift = match &seen.state {
            State::Lost(_) if permits.repair => None,
            State::Current | State::Lost(_) => return Ok(seen),
            _ if entry.policy.observe => {
                return Ok(Observation { health: Health::Waiting("it does not exist".into()), ..seen });
            }
            State::Drifted(what) => Some(secrets.scrub(what)),
            State::Absent | State::Outdated => None,
        };
        let wish = digest::of_json(&json!([self.operation.generation, self.site.revision, permits.repair, entry.spec]));
        let attempt = Attempt { subject: &self.journal.subject, address: &entry.address, wish };
        match (engine.throttle.hold(&attempt), &drift) {
            (Some(Hold::Failing(error, left)), _) => {
                stepped.retry_in = Some(left);
                return Err(error);
            }
            (Some(Hold::Fighting(left)), Some(what)) => {
                engine.metrics.drift.with_label_values(&[entry.kind.as_str(), "fight"]).inc();
                stepped.retry_in = Some(left);
                stepped.fight = Some(format!("something else keeps changing it, so repairs are slowed down: {what}"));
                return Ok(Observation { state: State::Current, ..seen });
            }
            _ => {}
        }
        request.memo = std::mem::take(&mut seen.memo);
        lent.keep(|entry| entry.memo = Packed::of(&request.memo));
        self.journal.intend_to_make().await?;
        let applied = provider.apply(&request, lent).await;
        match (&applied, drift) {
            (Err(error), _) => {
                stepped.retry_in = Some(engine.throttle.failed(attempt, error, self.operation.is_running()))
            }
            (Ok(_), Some(what)) => {
                engine.throttle.repaired(attempt);
                engine.metrics.drift.with_label_values(&[entry.kind.as_str(), "repaired"]).inc();
                self.journal.note(format!("{DRIFT_REPAIRED}{}: {what}", entry.address));
            }
            (Ok(_), None) => {}
        }
        applied
    }
}
