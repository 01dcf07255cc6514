//! OpenTofu's own providers: which ones a run gets. They are pinned to the revision, module by module.

mod cache;
mod install;
mod lock;
mod newer;
mod package;

use std::{collections::HashMap, env::consts, sync::Arc};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;
use sutler_compositions::{
    digest,
    host::Host,
    provider::{Error, Result},
};

pub use self::{
    cache::{ARCHIVES, Cache, PLUGIN_CACHE},
    lock::Versions,
};
use self::{install::Installer, lock::Lock};
use crate::{
    memo::Memo,
    source::pin_key,
    spec::Spec,
    workspace::{Purpose, Workspace},
};

pub struct Plugins {
    cache: Cache,
    /// What is not known to be pinned yet, by revision and key. What a preview saw is then what gets pinned.
    selections: Mutex<HashMap<(String, String), Selection>>,
}

/// The lock lets one caller of many select.
type Selection = Arc<tokio::sync::Mutex<Option<Lock>>>;

/// Checksums differ by platform, and a mirror tells only those of the one that asks.
fn lock_key(spec: &Spec) -> String {
    pin_key(&format!("providers-{}-{}", consts::OS, consts::ARCH), spec)
}

/// Whether the resource was last applied with the providers of its present revision.
pub async fn are_applied(spec: &Spec, memo: &Memo, host: &dyn Host) -> Result<bool> {
    let pinned = host.pinned(&lock_key(spec)).await?;
    Ok(pinned.is_some_and(|bytes| memo.pinned_providers == Some(digest::of_bytes(&bytes))))
}

impl Plugins {
    pub fn new(cache: Cache) -> Self {
        Self { cache, selections: Mutex::default() }
    }

    /// Initializes the module, and notes its providers in the memo. Gives the digest of the revision's pin.
    pub async fn init(
        &self,
        workspace: &Workspace<'_>,
        purpose: Purpose,
        spec: &Spec,
        memo: &mut Memo,
        host: &dyn Host,
    ) -> Result<String> {
        let own = Lock::read(workspace.root()).await?;
        let installer = Installer { workspace, cache: &self.cache, module: workspace.root(), own: &own, purpose };
        let pin = self.pin(&installer, spec, host).await?;
        // The state may need a provider that the module has dropped, to destroy what it made.
        let last = memo.providers.clone().unwrap_or_default();
        let installed = installer.install(&parse::<Lock>(&pin)?.or_versions(&last)).await?;
        if let Some(used) = newer::fit_to_state(&installer, &installed, memo.providers.as_ref()).await? {
            memo.providers = Some(used);
        }
        Ok(digest::of_bytes(&pin))
    }

    /// Gives a `Lock`, as it is stored.
    async fn pin(&self, installer: &Installer<'_>, spec: &Spec, host: &dyn Host) -> Result<Vec<u8>> {
        let own = installer.own;
        let (key, versions_key) = (lock_key(spec), pin_key("providers", spec));
        let slot = (host.revision().to_owned(), key.clone());
        if let Some(pin) = host.pinned(&key).await? {
            self.selections.lock().remove(&slot);
            return Ok(pin);
        }
        let selection = self.selections.lock().entry(slot).or_default().clone();
        let mut selection = selection.lock().await;
        let mut lock = match (selection.clone(), host.pinned(&versions_key).await?) {
            (Some(lock), _) => lock,
            (None, Some(versions)) => installer.select(&own.or_versions(&parse(&versions)?)).await?,
            (None, None) => installer.select(own).await?,
        };
        let versions: Versions = parse(&host.pin(&versions_key, json!(lock.versions()).to_string().into()).await?)?;
        if versions != lock.versions() {
            lock = installer.select(&own.or_versions(&versions)).await?;
        }
        // What a deletion took for a withdrawn version is no choice for the revision's other runs.
        if lock.0.iter().any(|(address, it)| versions.get(address).is_some_and(|pinned| *pinned != it.version)) {
            return Ok(json!(lock).to_string().into());
        }
        host.pin(&key, json!(selection.insert(lock)).to_string().into()).await
    }
}

fn parse<T: DeserializeOwned>(pin: &[u8]) -> Result<T> {
    serde_json::from_slice(pin)
        .map_err(|error| Error::permanent("the revision's providers cannot be read").because(error))
}
