//! When a rollback may give up the replicas that its change added. One that has served may have the only current data.

use jiff::Timestamp;
use serde_json::Value;
use sutler_compositions::provider::{Error, Health, Result};

use crate::{
    ClaimSet, Live, Ref, ResourceClient,
    fields::text,
    readiness::{self, condition, holds},
};

/// How far apart the timestamps of one step of a controller or kubelet may be. They are in whole seconds.
const SAME_STEP_SECONDS: i64 = 1;

fn is_same_step(earlier: &str, later: &str) -> bool {
    let seconds = |time: &str| time.parse().ok().map(Timestamp::as_second);
    seconds(earlier).zip(seconds(later)).is_some_and(|(earlier, later)| later - earlier <= SAME_STEP_SECONDS)
}

fn is_ready(pod: &Option<Live>) -> bool {
    pod.as_ref().is_some_and(|pod| !pod.is_terminating() && holds(&pod.body, "Ready", "True").is_some())
}

/// False only if the claim has no volume, or its pod is the first one and has never been ready.
fn may_have_served(claim: &Value, pod: Option<&Value>) -> bool {
    if text(claim, "/status/phase") == "Pending" {
        return false;
    }
    let Some(pod) = pod else { return true };
    let is_first = is_same_step(text(claim, "/metadata/creationTimestamp"), text(pod, "/metadata/creationTimestamp"));
    let was_never_ready = condition(pod, "Ready").is_none_or(|ready| {
        ready["status"] == "False" && is_same_step(text(pod, "/status/startTime"), text(ready, "/lastTransitionTime"))
    });
    !(is_first && was_never_ready)
}

impl ResourceClient<'_> {
    /// Fails for now if this change of a StatefulSet deletes `claims` that may have data which the remaining pods lack.
    /// A pod that is ready is taken to have caught up.
    pub(crate) async fn check_handover(&self, before: &Value, after: &Value, claims: &[Value]) -> Result<()> {
        let (Some(old), Some(new)) = (ClaimSet::of(before, false), ClaimSet::of(after, false)) else { return Ok(()) };
        let (mut served, mut are_all_ready) = (Vec::new(), true);
        for claim in claims {
            let ordinal = text(claim, "/metadata/name").rsplit('-').next().unwrap_or_default();
            let pod = self.api.get(&old.pod(ordinal)).await?;
            are_all_ready &= is_ready(&pod);
            if may_have_served(claim, pod.as_ref().map(|pod| &pod.body)) {
                served.push(Ref::of(claim).to_string());
            }
        }
        if served.is_empty() {
            return Ok(());
        }
        let (at, served) = (Ref::of(before), served.join(", "));
        // With no pod left to wait for, it is like a StatefulSet that the change made.
        for ordinal in old.ordinals(None).filter(|ordinal| new.ordinals(None).contains(ordinal)) {
            let pod = old.pod(ordinal);
            let awaited = if !is_ready(&self.api.get(&pod).await?) {
                format!("{pod} is ready")
            } else if are_all_ready && readiness::of(before) != Health::Ready {
                // Nothing holds the rolling update back, so this pod may be about to stop.
                "its pods are up to date".to_owned()
            } else {
                continue;
            };
            return Err(Error::transient(format!(
                "{at} is not scaled back until {awaited}: that deletes {served}, which may have the only current data"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_counts_as_unused_only_on_evidence() {
        let time = |second: u32| format!("2026-01-01T00:00:{second:02}Z");
        let claim = |phase| json!({"metadata": {"creationTimestamp": time(0)}, "status": {"phase": phase}});
        let pod = |created, ready, since| {
            json!({"metadata": {"creationTimestamp": time(created)}, "status": {"startTime": time(created + 5),
                "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": time(since)}]}})
        };
        assert!(!may_have_served(&claim("Pending"), None));
        assert!(!may_have_served(&claim("Bound"), Some(&pod(0, "False", 5))));
        for pod in [None, Some(pod(0, "True", 5)), Some(pod(0, "False", 30)), Some(pod(20, "False", 25))] {
            assert!(may_have_served(&claim("Bound"), pod.as_ref()), "{pod:?}");
        }
    }
}
