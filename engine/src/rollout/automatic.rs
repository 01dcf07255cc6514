//! Starts rollouts for the services that opt in. It never allows anything.

use std::time::Duration;

use sutler_catalog::{Catalog, Service};

use super::{RolloutOrder, RolloutState, catalog_state};
use crate::{AuditEntry, Caller, Engine, Result, Role};

/// Gathers a burst of changes into one look at the fleet.
const CALM: Duration = Duration::from_secs(1);
const AFTER_ERROR: Duration = Duration::from_secs(10);

impl Engine {
    pub(super) async fn start_automatic_rollouts(&self) {
        let mut changes = self.changes();
        loop {
            changes = changes.resubscribe();
            let catalog = self.catalog();
            let automatic: Vec<_> = catalog.services.iter().filter(|service| service.automatic_rollout).collect();
            let mut has_failed = false;
            for service in &automatic {
                if let Err(error) = self.roll_out_if_due(&catalog, service).await {
                    tracing::warn!(service = service.name, %error, "the automatic rollout cannot start yet");
                    has_failed = true;
                }
            }
            tokio::select! {
                () = self.rollouts_due.notified() => {}
                _ = changes.recv(), if !automatic.is_empty() => tokio::time::sleep(CALM).await,
                () = tokio::time::sleep(AFTER_ERROR), if has_failed => {}
            }
        }
    }

    async fn roll_out_if_due(&self, catalog: &Catalog, service: &Service) -> Result<()> {
        let is_behind = self.instances.all().iter().any(|instance| {
            let (spec, work) = (&instance.spec, &instance.work);
            spec.service_id == service.id
                && service.plan(&spec.plan_id).is_some_and(|plan| plan.digest != spec.revision)
                && work.established
                && !work.operation.is_running()
                && instance.hindrance().is_none()
        });
        if !is_behind {
            return Ok(());
        }
        // After a failure, a cancellation or a return, it takes a change of the catalog to try again.
        let (history, _) = self.history(&service.id).await?;
        let is_held = history.runs.last().is_some_and(|last| match last.rollout.state {
            RolloutState::Running => true,
            RolloutState::Succeeded if !last.rollout.is_return => false,
            _ => last.catalog == catalog_state(catalog, &service.id),
        });
        if is_held {
            return Ok(());
        }
        let caller = Caller::new("automatic rollout", Role::Operator);
        let Some((id, run)) = self.prepare_rollout(&caller, &service.id, &RolloutOrder::default()).await? else {
            return Ok(());
        };
        let rollout = self.edit_history(&id, |history| history.add(run.clone())).await?;
        let outcome = if rollout.state == RolloutState::Failed { &rollout.message } else { "accepted" };
        self.audit_soon(AuditEntry::new(&caller, &format!("rollout {}", service.name), None, outcome)).await;
        Ok(())
    }
}
