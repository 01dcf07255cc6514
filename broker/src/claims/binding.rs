//! A claim's binding: made, renewed before it expires, and revoked when the claim goes. Its id starts with the claim's UID.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use sutler_engine::{BindRequest, BindingView, Claimant, ClaimedInstance, Error, OperationState, Standing};
use uuid::Uuid;

use super::{Claims, Key, instance, pass::Pass, status::Finding};

/// A tenant can do nothing about a failed bind, so another is tried when it is this old.
const REBIND_AFTER: Duration = Duration::from_secs(300);

fn is_open(binding: &BindingView, uid: &str) -> bool {
    binding.id.starts_with(uid) && binding.standing != Standing::Deleting
}

fn time_until(moment: Timestamp) -> Duration {
    Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default()
}

impl Claims {
    /// Revokes what a claim that is gone was given, and keeps its instance.
    pub(super) async fn release(&self, id: &str, gone: &Claimant) -> Result<()> {
        let (caller, reference) = (Key::of(gone).caller(), instance(id));
        let holding = self.engine.operations.holding(&caller, &reference).await?;
        // Resuming it brings another pass.
        let Some(holding) = holding.filter(|holding| holding.instance.standing != Standing::Paused) else {
            return Ok(());
        };
        for (binding, _) in holding.bindings.iter().filter(|(binding, _)| is_open(binding, &gone.uid)) {
            self.engine.operations.unbind(&caller, &reference.binding(&binding.id)).await?;
        }
        self.delete_secrets(&gone.namespace, &gone.uid).await?;
        Ok(self.engine.operations.unclaim(&caller, &reference, &gone.uid).await?)
    }
}

impl Pass<'_> {
    /// Tells whether the claim has working credentials.
    pub async fn bind(&mut self, holding: &ClaimedInstance) -> Result<Finding> {
        if holding.revision.binding().is_none() {
            self.set_secret_name(None).await?;
            return Ok(Finding::fine("Ready"));
        }
        let own: Vec<_> = holding.bindings.iter().filter(|(binding, _)| is_open(binding, &self.uid)).collect();
        let newest = own.last().map(|(binding, _)| binding);
        let renewal = newest.map_or(Some(Timestamp::MIN), |newest| match newest.last_operation.state {
            OperationState::InProgress => None,
            OperationState::Succeeded => newest.renew_before,
            OperationState::Failed => newest.created_at.checked_add(REBIND_AFTER).ok(),
        });
        self.again = renewal.map(time_until).filter(|left| !left.is_zero());
        if matches!(holding.instance.standing, Standing::Ready | Standing::Degraded) {
            let reference = instance(&holding.instance.id);
            let is_spent = |it: &&BindingView| matches!(it.standing, Standing::Expired | Standing::Failed);
            for spent in own.iter().rev().skip(1).map(|(binding, _)| binding).filter(is_spent) {
                self.engine.operations.unbind(&self.caller, &reference.binding(&spent.id)).await?;
            }
            if renewal.is_some() && self.again.is_none() {
                let id = format!("{}-{}", self.uid, &Uuid::new_v4().to_string()[..8]);
                let order = BindRequest { can_wait: true, ..BindRequest::default() };
                match self.engine.operations.bind(&self.caller, &reference.binding(id), order).await {
                    Err(refusal @ Error::Parameters(_)) => return Ok(Finding::wrong("BindFailed", refusal)),
                    bound => drop(bound?),
                }
            }
        }
        let usable = own.iter().rev().find_map(|(binding, digest)| Some((binding, digest.as_ref()?)));
        match (usable, newest) {
            (Some((binding, digest)), _) => self.keep_secret(holding, &binding.id, digest).await,
            (None, Some(failed)) if failed.standing == Standing::Failed => {
                Ok(Finding::wrong("BindFailed", &failed.message))
            }
            (None, _) => Ok(Finding::pending("Binding", newest.map_or("", |binding| &binding.message))),
        }
    }
}
