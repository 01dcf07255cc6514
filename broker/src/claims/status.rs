//! What a claim is told: its status and its events.

use anyhow::Result;
use jiff::Timestamp;
use kube::{
    Resource,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};

use super::{pass::Pass, wish::difference};

const LONGEST_MESSAGE: usize = 1000;

/// One condition.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Finding {
    tone: Tone,
    reason: &'static str,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tone {
    Fine,
    Pending,
    Wrong,
}

impl Finding {
    pub fn fine(reason: &'static str) -> Self {
        Self { tone: Tone::Fine, reason, message: String::new() }
    }

    pub fn pending(reason: &'static str, message: impl ToString) -> Self {
        Self { tone: Tone::Pending, reason, message: message.to_string() }
    }

    pub fn wrong(reason: &'static str, message: impl ToString) -> Self {
        Self { tone: Tone::Wrong, reason, message: message.to_string() }
    }

    pub fn is_fine(&self) -> bool {
        self.tone == Tone::Fine
    }

    pub fn is_under_way(&self) -> bool {
        self.reason == "Updating"
    }

    /// A finding may end a step as its error. Any other error fails the pass, which is then tried again.
    pub fn of(step: Result<Self>) -> Result<Self> {
        step.or_else(anyhow::Error::downcast)
    }

    fn text(&self) -> &str {
        &self.message[..self.message.floor_char_boundary(LONGEST_MESSAGE)]
    }
}

impl Pass<'_> {
    /// Writes `self.status`, if that changes anything.
    pub async fn report(&mut self, ready: &Finding, synced: &Finding) -> Result<()> {
        let (before, generation) = (self.claim.data["status"].clone(), self.claim.metadata.generation);
        let (mut conditions, mut news) = (Vec::new(), Vec::new());
        for (kind, finding) in [("Ready", ready), ("Synced", synced)] {
            let earlier = before["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == kind);
            let earlier = earlier.unwrap_or(&Value::Null);
            let status = if finding.is_fine() { "True" } else { "False" };
            let now = json!(Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
            conditions.push(json!({
                "type": kind,
                "status": status,
                "reason": finding.reason,
                "message": finding.text(),
                "observedGeneration": generation,
                "lastTransitionTime": if earlier["status"] == status { &earlier["lastTransitionTime"] } else { &now },
            }));
            let is_news = earlier["reason"] != finding.reason
                || (finding.tone == Tone::Wrong && earlier["observedGeneration"] != json!(generation));
            news.extend(is_news.then_some(finding));
        }
        self.status["conditions"] = conditions.into();
        self.status["observedGeneration"] = json!(generation);
        self.status["broker"] = self.claims.namespace.as_str().into();
        let change = difference(&before, &self.status);
        if change.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": self.claim.metadata.resource_version}, "status": change});
        self.claim = self.api.patch_status(&self.key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        news.dedup_by_key(|finding| finding.reason);
        for finding in news {
            self.announce(finding).await;
        }
        Ok(())
    }

    async fn announce(&self, finding: &Finding) {
        let event = Event {
            type_: if finding.tone == Tone::Wrong { EventType::Warning } else { EventType::Normal },
            reason: finding.reason.into(),
            note: Some(if finding.message.is_empty() { finding.reason } else { finding.text() }.into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        let recorder = Recorder::new(self.claims.client.clone(), "sutler".into());
        // A namespace that is being deleted takes no events, and the status has said it all.
        if let Err(error) = recorder.publish(&event, &self.claim.object_ref(&self.key.kind.resource())).await {
            tracing::debug!(%error, "an event was not recorded");
        }
    }
}
