//! A claim's status and its events.

use crate::portal::links;
use jiff::Timestamp;
use kube::{
    Resource,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};
use sutler_engine::{CLAIM_PLATFORM, ClaimCondition, ClaimStatus, InstanceRef};

use super::{api_resource, writer::Writer};

const LONGEST_MESSAGE: usize = 1000;

pub fn parse(status: &Value) -> ClaimStatus {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    ClaimStatus {
        broker: text(&status["broker"]),
        instance: text(&status["instance"]),
        plan: text(&status["plan"]),
        dashboard_url: text(&status["dashboardUrl"]),
        secret_name: text(&status["binding"]["name"]),
    }
}

fn message(condition: &ClaimCondition) -> &str {
    &condition.message[..condition.message.floor_char_boundary(LONGEST_MESSAGE)]
}

impl Writer {
    /// Writes only if that changes anything.
    pub async fn patch_status(
        &mut self,
        status: &ClaimStatus,
        ready: &ClaimCondition,
        synced: &ClaimCondition,
    ) -> kube::Result<()> {
        let (before, generation) = (&self.claim.data["status"], self.claim.metadata.generation);
        let (mut conditions, mut events) = (Vec::new(), Vec::new());
        for (kind, condition) in [("Ready", ready), ("Synced", synced)] {
            let earlier = before["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == kind);
            let (earlier, reason) = (earlier.unwrap_or(&Value::Null), condition.reason);
            let status = if reason.is_true() { "True" } else { "False" };
            let now = json!(Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
            conditions.push(json!({
                "type": kind,
                "status": status,
                "reason": reason.name(),
                "message": message(condition),
                "observedGeneration": generation,
                "lastTransitionTime": if earlier["status"] == status { &earlier["lastTransitionTime"] } else { &now },
            }));
            let is_new = earlier["reason"] != reason.name()
                || (reason.is_warning() && earlier["observedGeneration"] != json!(generation));
            events.extend(is_new.then_some(condition));
        }
        let page = || {
            let instance = InstanceRef::new(CLAIM_PLATFORM, status.instance.as_ref()?);
            links::dashboard(self.public_url.as_deref(), &instance)
        };
        let change = json!({
            "observedGeneration": generation,
            "broker": status.broker,
            "instance": status.instance,
            "plan": status.plan,
            "dashboardUrl": status.dashboard_url.clone().or_else(page),
            "binding": status.secret_name.as_ref().map(|name| json!({"name": name})),
            "conditions": conditions,
        });
        let mut after = before.clone();
        json_patch::merge(&mut after, &change);
        if after == *before {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": self.claim.metadata.resource_version}, "status": change});
        self.claim = self.api.patch_status(&self.key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        events.dedup_by_key(|condition| condition.reason);
        for condition in events {
            self.publish_event(condition).await;
        }
        Ok(())
    }

    async fn publish_event(&self, condition: &ClaimCondition) {
        let reason = condition.reason;
        let event = Event {
            type_: if reason.is_warning() { EventType::Warning } else { EventType::Normal },
            reason: reason.name().into(),
            note: Some(if condition.message.is_empty() { reason.name() } else { message(condition) }.into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        let recorder = Recorder::new(self.client.clone(), "sutler".into());
        // A namespace that is being deleted takes no events, and the status says the same.
        if let Err(error) = recorder.publish(&event, &self.claim.object_ref(&api_resource(&self.key.kind))).await {
            tracing::debug!(%error, "an event was not recorded");
        }
    }
}
