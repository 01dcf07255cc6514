//! Runs `tofu init` with given providers, from the cache if it can.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Map, json};
use sutler_compositions::provider::{Error, Result};

use super::{
    cache::{self, Cache, PLUGIN_CACHE},
    lock::{Lock, Versions},
    package::Package,
};
use crate::workspace::{Purpose, Workspace, on_disk};

/// Where `init` links the providers that the module uses.
const INSTALLED: &str = ".terraform/providers";

/// How `init` says that it could not learn which versions there are.
const NO_LISTING: [&str; 2] = ["Failed to query available provider packages", "Failed to resolve provider packages"];

/// How it says, after the provider's name, that the list it got lacks the version in the lock file.
const WITHDRAWN: &str = "the previously-selected version";
/// Its messages leave this out of an address.
const DEFAULT_REGISTRY: &str = "registry.opentofu.org/";

pub struct Installer<'a> {
    pub workspace: &'a Workspace<'a>,
    pub cache: &'a Cache,
    pub module: &'a Path,
    /// The module's own lock file.
    pub own: &'a Lock,
    pub purpose: Purpose,
}

impl Installer<'_> {
    /// What the module needs whatever the state: as in `lock`, or else the newest that it allows. It cannot follow
    /// `install`, after which `init` would read the state without its key.
    pub async fn select(&self, lock: &Lock) -> Result<Lock> {
        self.download(lock, &["-backend=false"]).await
    }

    /// Makes the workspace ready to plan, and gives the providers that it uses.
    pub async fn install(&self, lock: &Lock) -> Result<Lock> {
        // Even with a lock file and a full plugin cache, `init` would ask the registry.
        match self.init(lock, false, &[&self.cache_only()]).await {
            Err(error) if error.permanent => self.download(lock, &[]).await,
            installed => installed,
        }
    }

    /// The newest versions under these constraints, whatever the module allows. Only `substitute` can follow.
    pub async fn newest(&self, constraints: &Versions) -> Result<Versions> {
        let caller = self.caller_of(constraints).await?;
        Ok(Installer { module: &caller, ..*self }.download(&Lock::default(), &[]).await?.versions())
    }

    /// A module that has nothing but these providers.
    async fn caller_of(&self, constraints: &Versions) -> Result<PathBuf> {
        let required = constraints
            .iter()
            .enumerate()
            .map(|(at, (address, constraint))| (format!("p{at}"), json!({"source": address, "version": constraint})));
        let config = json!({"terraform": {"required_providers": Map::from_iter(required)}}).to_string();
        let folder = self.workspace.path("substitutes");
        on_disk(move || {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("main.tf.json"), config).map(|()| folder)
        })
        .await
    }

    /// Has the module run with `others` in place of the providers that it has `installed`. Its constraints may rule them
    /// out, and no override file reaches those of the modules that it calls. So they go under the versions it expects.
    /// Gives the versions that really run.
    pub async fn substitute(&self, mut installed: Lock, others: &Lock) -> Result<Versions> {
        let at_least = others.0.iter().map(|(address, it)| (address.clone(), at_least(&it.version))).collect();
        let (caller, module) = (self.caller_of(&at_least).await?, self.module.to_owned());
        let others = Installer { module: &caller, ..*self }.install(others).await?;
        on_disk(move || {
            cache::remove(&module.join(INSTALLED))?;
            fs::rename(caller.join(INSTALLED), module.join(INSTALLED))?;
            for (address, expected) in &mut installed.0 {
                let Some(other) = others.0.get(address) else { continue };
                let versions = module.join(INSTALLED).join(address);
                fs::rename(versions.join(&other.version), versions.join(&expected.version))?;
                expected.hashes.clone_from(&other.hashes);
            }
            installed.write(&module).map(|()| others.versions())
        })
        .await
    }

    async fn download(&self, lock: &Lock, arguments: &[&str]) -> Result<Lock> {
        let _turn = self.cache.turn_to_download().await?;
        // Killed downloads must not pile up, even if none ever ends.
        self.prune().await;
        let (mut lock, mut withdrawal) = (lock.clone(), None);
        loop {
            let error = match self.init(&lock, true, arguments).await {
                Err(error) if NO_LISTING.iter().any(|words| error.message.contains(words)) => error,
                installed => return installed,
            };
            if let Ok(cached) = self.init(&lock, true, &[arguments, &[&self.cache_only()]].concat()).await {
                return Ok(cached);
            }
            let Some(address) = lock.0.keys().find(|address| is_withdrawn(address, &error)).cloned() else {
                // If the module allows no other version, the cause is still the one that has gone.
                return Err(withdrawal.filter(|_| error.permanent).unwrap_or(error));
            };
            let error = self.with_remedy(error);
            // What is being destroyed has nothing to keep steady, and no rollout reaches it.
            if self.purpose != Purpose::Destroy || self.own.0.contains_key(&address) {
                return Err(error);
            }
            tracing::info!(
                address,
                run = self.workspace.name(),
                "a deletion looks for another version of a withdrawn provider"
            );
            lock.0.remove(&address);
            withdrawal = Some(error);
        }
    }

    fn with_remedy(&self, error: Error) -> Error {
        let or_else = match self.purpose {
            Purpose::Plan => ", or roll out a revision whose module names an available one",
            Purpose::Destroy => "",
        };
        error.map_message(|message| {
            format!("{message}. The operator must offer that version in a provider mirror{or_else}")
        })
    }

    fn cache_only(&self) -> String {
        format!("-plugin-dir={}", self.workspace.path(PLUGIN_CACHE).display())
    }

    /// With `others`, cached providers that `lock` does not name are on offer too.
    async fn init(&self, lock: &Lock, others: bool, arguments: &[&str]) -> Result<Lock> {
        let owned = || (self.cache.clone(), self.workspace.path(""), self.module.to_owned());
        let ((cache, work, root), lock) = (owned(), lock.clone());
        on_disk(move || {
            let is_wanted = |package: &Package| {
                lock.0.get(&package.address).map_or(others, |locked| locked.admits(&package.version, &package.hash))
            };
            cache.offer(&work, is_wanted)?;
            cache::remove(&root.join(INSTALLED))?;
            lock.write(&root)
        })
        .await?;

        self.workspace.init(self.module, arguments).await?;

        let ((cache, work, root), mut lock) = (owned(), Lock::read(self.module).await?);
        let kept = on_disk(move || {
            for (address, locked) in &mut lock.0 {
                // A provider under `dev_overrides` may have no package.
                let platforms = cache::children(&root.join(INSTALLED).join(address).join(&locked.version));
                if let Some(platform) = platforms.unwrap_or_default().first().and_then(|path| path.file_name()) {
                    locked.hashes = vec![cache.keep(&work, address, locked, &platform.to_string_lossy())?];
                }
            }
            cache.withdraw(&work, &lock.versions()).map(|()| lock)
        });
        let lock = kept.await?;
        self.prune().await;
        Ok(lock)
    }

    async fn prune(&self) {
        let cache = self.cache.clone();
        if let Err(error) = on_disk(move || cache.prune()).await {
            tracing::warn!(%error, "the cache of OpenTofu's providers was not pruned");
        }
    }
}

fn is_withdrawn(address: &str, error: &Error) -> bool {
    let shown = address.strip_prefix(DEFAULT_REGISTRY).unwrap_or(address);
    [address, shown].iter().any(|name| error.message.contains(&format!(" {name}: {WITHDRAWN}")))
}

/// Only an exact constraint admits a pre-release.
fn at_least(version: &str) -> String {
    if version.contains('-') { version.to_owned() } else { format!(">= {version}") }
}
