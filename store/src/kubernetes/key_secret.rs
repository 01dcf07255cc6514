//! The Secret that holds self-made keys.

use async_trait::async_trait;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, PostParams};

use super::request::{send, send_for};
use crate::backend::KeyHome;
use crate::{Error, Result};

const NAME: &str = "sutler-sealing-key";
const FIELD: &str = "key";

pub(crate) struct KeySecret {
    api: Api<Secret>,
    namespace: String,
}

impl KeySecret {
    pub(super) fn new(client: &kube::Client, namespace: &str) -> KeySecret {
        KeySecret { api: Api::namespaced(client.clone(), namespace), namespace: namespace.to_owned() }
    }
}

impl std::fmt::Display for KeySecret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the Secret {}/{NAME}", self.namespace)
    }
}

fn text_of(secret: &Secret) -> String {
    let field = secret.data.as_ref().and_then(|data| data.get(FIELD));
    field.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default()
}

#[async_trait]
impl KeyHome for KeySecret {
    async fn read(&self) -> Result<Option<String>> {
        Ok(send_for(NAME, self.api.get(NAME)).await?.as_ref().map(text_of))
    }

    async fn swap(&self, expected: Option<&str>, text: &str) -> Result<()> {
        let found = send_for(NAME, self.api.get(NAME)).await?;
        if found.as_ref().map(text_of).as_deref() != expected {
            return Err(Error::Conflict);
        }
        let mut secret = found.unwrap_or_default();
        secret.metadata.name = Some(NAME.into());
        secret.data.get_or_insert_default().insert(FIELD.into(), ByteString(text.into()));
        match expected {
            Some(_) => send(self.api.replace(NAME, &PostParams::default(), &secret)).await.map(drop),
            None => send(self.api.create(&PostParams::default(), &secret)).await.map(drop),
        }
    }
}
