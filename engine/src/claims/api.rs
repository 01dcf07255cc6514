//! What the rules need of Kubernetes.

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use sutler_compositions::digest;

use super::{ClaimCondition, ClaimKey, ClaimKind, ClaimResource, ClaimStatus};
use crate::support::Result;

/// Any error fails the pass, which is then tried again.
#[async_trait]
pub trait ClaimApi: Send + Sync {
    /// What tells this broker from others in the cluster.
    fn broker(&self) -> &str;

    fn serves(&self, namespace: &str) -> bool;

    async fn cluster_uid(&self) -> Result<String>;

    async fn namespace_uid(&self, name: &str) -> Result<String>;

    async fn claim(&self, key: &ClaimKey) -> Result<Option<(ClaimResource, Box<dyn ClaimWriter>)>>;

    /// Whether the kind's definition is being deleted.
    async fn is_being_uninstalled(&self, kind: &ClaimKind) -> Result<bool>;

    async fn secret_value(&self, namespace: &str, name: &str, key: &str) -> Result<Option<Vec<u8>>>;

    /// Deletes the Secrets that were written for the claim with this UID: all, or the one with this name.
    async fn delete_secrets(&self, namespace: &str, uid: &str, name: Option<&str>) -> Result<()>;
}

/// Writes to one claim. Once someone else has edited the claim, it gives `Error::VersionConflict`.
#[async_trait]
pub trait ClaimWriter: Send + Sync {
    async fn set_finalizer(&mut self, is_wanted: bool) -> Result<()>;

    /// Writes nothing if nothing has changed.
    async fn set_status(&mut self, status: &ClaimStatus, ready: &ClaimCondition, synced: &ClaimCondition)
    -> Result<()>;

    async fn apply_secret(&self, secret: DesiredSecret<'_>) -> Result<SecretOutcome>;
}

pub struct DesiredSecret<'a> {
    pub name: &'a str,
    pub binding_type: &'a str,
    /// Of the credentials, to tell whether the Secret still holds them.
    pub digest: &'a str,
    /// The read is audited, so await it only to write the Secret.
    pub credentials: BoxFuture<'a, Result<Value>>,
}

pub enum SecretOutcome {
    Current,
    /// A Secret of that name is someone else's.
    Foreign,
    /// By a quota or a policy of the namespace, with this message.
    Refused(String),
}

/// Keeps a fingerprint from telling anything of the secrets that it was made from.
#[derive(Clone, Copy)]
pub struct Salt(pub [u8; 32]);

impl Salt {
    pub fn fingerprint(&self, value: &Value) -> String {
        digest::of_json(&json!([self.0, value]))[..32].to_owned()
    }
}
