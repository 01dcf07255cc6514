//! Writes to one claim for the engine.

use async_trait::async_trait;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use sutler_engine::{ClaimCondition, ClaimKey, ClaimStatus, ClaimWriter, DesiredSecret, Result, Salt, SecretOutcome};

use super::engine_error;

const FINALIZER: &str = "sutler.dev/delete-instance";

pub struct Writer {
    pub client: Client,
    pub api: Api<DynamicObject>,
    pub salt: Salt,
    pub public_url: Option<String>,
    pub key: ClaimKey,
    /// As last read or written.
    pub claim: DynamicObject,
}

pub fn has_finalizer(claim: &DynamicObject) -> bool {
    claim.finalizers().iter().any(|name| name == FINALIZER)
}

#[async_trait]
impl ClaimWriter for Writer {
    async fn set_finalizer(&mut self, is_wanted: bool) -> Result<()> {
        if has_finalizer(&self.claim) == is_wanted {
            return Ok(());
        }
        let others = self.claim.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
        let metadata = json!({"resourceVersion": self.claim.metadata.resource_version, "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.claim = self.api.patch(&self.key.name, &PatchParams::default(), &patch).await.map_err(engine_error)?;
        Ok(())
    }

    async fn set_status(
        &mut self,
        status: &ClaimStatus,
        ready: &ClaimCondition,
        synced: &ClaimCondition,
    ) -> Result<()> {
        self.patch_status(status, ready, synced).await.map_err(engine_error)
    }

    async fn apply_secret(&self, secret: DesiredSecret<'_>) -> Result<SecretOutcome> {
        self.sync_secret(secret).await
    }
}
