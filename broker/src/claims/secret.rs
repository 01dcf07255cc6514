//! The Secret with a claim's credentials, laid out as servicebinding.io asks.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use serde_json::{Value, json};
use sutler_engine::ClaimedInstance;

use super::{Claims, agenda::Interest, has_code, instance, pass::Pass, status::Finding};

/// Its value is the claim's UID.
const CLAIM_LABEL: &str = "sutler.dev/claim";
/// Ties the data to the credentials that it was made from, so that checking it takes no audited read.
const FINGERPRINT: &str = "sutler.dev/fingerprint";

impl Claims {
    fn secrets(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(super) async fn delete_secrets(&self, namespace: &str, uid: &str) -> Result<()> {
        let own = ListParams::default().labels(&format!("{CLAIM_LABEL}={uid}"));
        for secret in self.secrets(namespace).list_metadata(&own).await? {
            self.delete_secret(&secret.metadata).await?;
        }
        Ok(())
    }

    async fn delete_secret(&self, secret: &ObjectMeta) -> Result<()> {
        let preconditions = Preconditions { uid: secret.uid.clone(), resource_version: None };
        let (api, name) = (self.secrets(secret.namespace.as_deref().unwrap_or_default()), secret.name.as_deref());
        match api.delete(name.unwrap_or_default(), &DeleteParams::default().preconditions(preconditions)).await {
            Err(error) if !has_code(&error, 404) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Pass<'_> {
    pub async fn read_secret(&self, name: &str) -> Result<Option<Secret>> {
        self.await_change(Interest::Secret { namespace: self.key.namespace.clone(), name: name.to_owned() });
        Ok(self.claims.secrets(&self.key.namespace).get_opt(name).await?)
    }

    fn owns(&self, secret: &Secret) -> bool {
        secret.labels().get(CLAIM_LABEL) == Some(&self.uid)
            || secret.owner_references().iter().any(|owner| owner.uid == self.uid && owner.controller == Some(true))
    }

    /// Deletes the Secret that the claim had under another name.
    pub async fn set_secret_name(&mut self, name: Option<&str>) -> Result<()> {
        if let Some(old) = self.status["binding"]["name"].as_str().filter(|old| Some(*old) != name) {
            let own = ListParams::default().labels(&format!("{CLAIM_LABEL}={}", self.uid));
            let own = self.claims.secrets(&self.key.namespace).list_metadata(&own).await?;
            for secret in own.iter().filter(|secret| secret.name_any() == old) {
                self.claims.delete_secret(&secret.metadata).await?;
            }
        }
        self.status["binding"] = name.map(|name| json!({"name": name})).into();
        Ok(())
    }

    /// `digest` is that of the binding's credentials.
    pub async fn keep_secret(&mut self, holding: &ClaimedInstance, binding: &str, digest: &str) -> Result<Finding> {
        let usual = || format!("{}-{}", self.key.name, self.key.kind.kind.to_lowercase());
        let name = self.spec.secret_name.clone().unwrap_or_else(usual);
        let live = self.read_secret(&name).await?;
        if live.as_ref().is_some_and(|live| !self.owns(live)) {
            if self.status["binding"]["name"] == name {
                self.status["binding"] = Value::Null;
            }
            let cause = format!("Secret {name} exists and is not this claim's; delete it, or set spec.secretName");
            return Ok(Finding::wrong("SecretConflict", cause));
        }
        let fingerprint = |secret: &Secret| self.claims.fingerprint(&json!([digest, secret.type_, secret.data]));
        let is_current = |live: &Secret| {
            live.annotations().get(FINGERPRINT) == Some(&fingerprint(live)) && live.labels().contains_key(CLAIM_LABEL)
        };
        if !live.as_ref().is_some_and(is_current) {
            let reference = instance(&holding.instance.id).binding(binding);
            let answer = self.engine.queries.credentials(&self.caller, &reference).await?.answer;
            let kind = holding.instance.claim.as_ref().map_or("", |claimant| &claimant.binding_type);
            let mut secret = Secret {
                type_: Some(format!("servicebinding.io/{kind}")),
                data: Some(entries(kind, answer.get("credentials"))),
                ..Secret::default()
            };
            let fingerprint = fingerprint(&secret);
            match self.write_secret(&name, &mut secret, fingerprint, live).await {
                Ok(()) => {}
                // A quota or a policy of the namespace may give way, and no watch tells of that.
                Err(error) => match error.downcast_ref() {
                    Some(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code) => {
                        self.again = Some(std::time::Duration::from_secs(60));
                        return Ok(Finding::wrong("SecretRefused", format!("Secret {name}: {}", status.message)));
                    }
                    _ => return Err(error),
                },
            }
        }
        self.set_secret_name(Some(&name)).await?;
        Ok(Finding::fine("Ready"))
    }

    async fn write_secret(
        &self,
        name: &str,
        secret: &mut Secret,
        fingerprint: String,
        live: Option<Secret>,
    ) -> Result<()> {
        match live {
            // Labels and annotations that others have put on it stay.
            Some(live) if live.type_ == secret.type_ && live.immutable != Some(true) => secret.metadata = live.metadata,
            Some(live) => self.claims.delete_secret(&live.metadata).await?,
            None => {}
        }
        secret.metadata.name = Some(name.to_owned());
        secret.metadata.owner_references =
            self.claim.controller_owner_ref(&self.key.kind.resource()).map(|it| vec![it]);
        secret.labels_mut().insert(CLAIM_LABEL.into(), self.uid.clone());
        secret.annotations_mut().insert(FINGERPRINT.into(), fingerprint);
        let api = self.claims.secrets(&self.key.namespace);
        match secret.metadata.uid {
            Some(_) => api.replace(name, &PostParams::default(), secret).await?,
            None => api.create(&PostParams::default(), secret).await?,
        };
        Ok(())
    }
}

/// Text stays as it is, and anything else becomes JSON. A character that no key may have becomes `_`.
fn entries(kind: &str, credentials: Option<&Value>) -> BTreeMap<String, ByteString> {
    let mut entries = BTreeMap::from([("type".to_owned(), kind.to_owned()), ("provider".into(), "sutler".into())]);
    for (key, value) in credentials.and_then(Value::as_object).into_iter().flatten().filter(|(_, it)| !it.is_null()) {
        let key = key.replace(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it), "_");
        entries.insert(key, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    entries.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect()
}
