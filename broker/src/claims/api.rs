//! Reads claims, namespaces and Secrets for the engine.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, ResourceExt, api::DynamicObject};
use serde::Deserialize;
use sutler_engine::{Cause, ClaimApi, ClaimKey, ClaimKind, ClaimResource, ClaimWriter, Error, Result};

use super::{
    Cluster, engine_error, secret, status,
    writer::{Writer, has_finalizer},
};

const RETRY: &str = "sutler.dev/retry";

#[async_trait]
impl ClaimApi for Cluster {
    fn broker(&self) -> &str {
        &self.namespace
    }

    fn serves(&self, namespace: &str) -> bool {
        self.scopes.iter().any(|scope| scope.as_ref().is_none_or(|served| served == namespace))
    }

    async fn cluster_uid(&self) -> Result<String> {
        self.uid.get_or_try_init(|| self.namespace_uid("kube-system")).await.cloned()
    }

    async fn namespace_uid(&self, name: &str) -> Result<String> {
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata(name).await;
        Ok(namespace.map_err(engine_error)?.uid().unwrap_or_default())
    }

    async fn claim(&self, key: &ClaimKey) -> Result<Option<(ClaimResource, Box<dyn ClaimWriter>)>> {
        let api = self.api(&key.kind, Some(&key.namespace));
        let Some(claim) = api.get_opt(&key.name).await.map_err(engine_error)? else { return Ok(None) };
        let resource = parse(key, &claim).map_err(|error| Error::Internal(Cause::of(error)))?;
        let writer = Writer {
            client: self.client.clone(),
            api,
            salt: self.salt,
            public_url: self.public_url.clone(),
            key: key.clone(),
            claim,
        };
        Ok(Some((resource, Box::new(writer))))
    }

    async fn is_being_uninstalled(&self, kind: &ClaimKind) -> Result<bool> {
        self.is_crd_terminating(kind).await.map_err(engine_error)
    }

    async fn secret_value(&self, namespace: &str, name: &str, key: &str) -> Result<Option<Vec<u8>>> {
        let secret = Api::<Secret>::namespaced(self.client.clone(), namespace).get_opt(name).await;
        Ok(secret.map_err(engine_error)?.and_then(|secret| secret.data?.remove(key)).map(|bytes| bytes.0))
    }

    async fn delete_secrets(&self, namespace: &str, uid: &str, name: Option<&str>) -> Result<()> {
        secret::delete_own(&Api::namespaced(self.client.clone(), namespace), uid, name).await.map_err(engine_error)
    }
}

fn parse(key: &ClaimKey, claim: &DynamicObject) -> serde_json::Result<ClaimResource> {
    Ok(ClaimResource {
        key: key.clone(),
        uid: claim.uid().unwrap_or_default(),
        generation: claim.metadata.generation,
        retry: claim.annotations().get(RETRY).cloned(),
        is_terminating: claim.metadata.deletion_timestamp.is_some(),
        has_finalizer: has_finalizer(claim),
        spec: Option::deserialize(&claim.data["spec"])?.unwrap_or_default(),
        status: status::parse(&claim.data["status"]),
    })
}
