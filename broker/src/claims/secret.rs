//! The Secret with a claim's credentials, laid out as servicebinding.io asks.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use serde_json::{Value, json};
use sutler_engine::{DesiredSecret, Result, SecretOutcome};

use super::{api_resource, engine_error, has_code, writer::Writer};

/// Its value is the claim's UID.
const CLAIM_LABEL: &str = "sutler.dev/claim";
/// Ties the data to the credentials that it was made from, so that checking it takes no audited read.
const FINGERPRINT: &str = "sutler.dev/fingerprint";

/// Deletes the Secrets that were written for the claim with this UID: all, or the one with this name.
pub async fn delete_own(api: &Api<Secret>, uid: &str, name: Option<&str>) -> kube::Result<()> {
    for secret in api.list_metadata(&ListParams::default().labels(&format!("{CLAIM_LABEL}={uid}"))).await? {
        if name.is_none_or(|name| secret.name_any() == name) {
            delete(api, &secret.metadata).await?;
        }
    }
    Ok(())
}

async fn delete(api: &Api<Secret>, secret: &ObjectMeta) -> kube::Result<()> {
    let preconditions = Preconditions { uid: secret.uid.clone(), resource_version: None };
    let name = secret.name.as_deref().unwrap_or_default();
    match api.delete(name, &DeleteParams::default().preconditions(preconditions)).await {
        Err(error) if !has_code(&error, 404) => Err(error),
        _ => Ok(()),
    }
}

impl Writer {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.key.namespace)
    }

    fn uid(&self) -> String {
        self.claim.uid().unwrap_or_default()
    }

    fn owns(&self, secret: &Secret) -> bool {
        let uid = self.uid();
        secret.labels().get(CLAIM_LABEL) == Some(&uid)
            || secret.owner_references().iter().any(|owner| owner.uid == uid && owner.controller == Some(true))
    }

    pub async fn sync_secret(&self, desired: DesiredSecret<'_>) -> Result<SecretOutcome> {
        let DesiredSecret { name, binding_type, digest, credentials } = desired;
        let fingerprint = |secret: &Secret| self.salt.fingerprint(&json!([digest, secret.type_, secret.data]));
        let is_current = |live: &Secret| {
            live.annotations().get(FINGERPRINT) == Some(&fingerprint(live)) && live.labels().contains_key(CLAIM_LABEL)
        };
        let live = match self.secrets().get_opt(name).await.map_err(engine_error)? {
            Some(live) if !self.owns(&live) => return Ok(SecretOutcome::Foreign),
            Some(live) if is_current(&live) => return Ok(SecretOutcome::Current),
            live => live,
        };
        let secret = Secret {
            type_: Some(format!("servicebinding.io/{binding_type}")),
            data: Some(entries(binding_type, &credentials.await?)),
            ..Secret::default()
        };
        match self.write_secret(name, fingerprint(&secret), secret, live).await {
            Ok(()) => Ok(SecretOutcome::Current),
            Err(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code) => {
                Ok(SecretOutcome::Refused(status.message))
            }
            Err(error) => Err(engine_error(error)),
        }
    }

    async fn write_secret(
        &self,
        name: &str,
        fingerprint: String,
        mut secret: Secret,
        live: Option<Secret>,
    ) -> kube::Result<()> {
        let api = self.secrets();
        match live {
            // Labels and annotations that others have put on it stay.
            Some(live) if live.type_ == secret.type_ && live.immutable != Some(true) => secret.metadata = live.metadata,
            Some(live) => delete(&api, &live.metadata).await?,
            None => {}
        }
        secret.metadata.name = Some(name.to_owned());
        secret.metadata.owner_references =
            self.claim.controller_owner_ref(&api_resource(&self.key.kind)).map(|it| vec![it]);
        secret.labels_mut().insert(CLAIM_LABEL.into(), self.uid());
        secret.annotations_mut().insert(FINGERPRINT.into(), fingerprint);
        match secret.metadata.uid {
            Some(_) => api.replace(name, &PostParams::default(), &secret).await?,
            None => api.create(&PostParams::default(), &secret).await?,
        };
        Ok(())
    }
}

/// Text stays as it is, and anything else becomes JSON. A character that no key may have becomes `_`.
fn entries(kind: &str, credentials: &Value) -> BTreeMap<String, ByteString> {
    let mut entries = BTreeMap::from([("type".to_owned(), kind.to_owned()), ("provider".into(), "sutler".into())]);
    for (key, value) in credentials.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null()) {
        let key = key.replace(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it), "_");
        entries.insert(key, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    entries.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect()
}
