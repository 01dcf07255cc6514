//! Helm releases as resources. The real Helm installs and upgrades; everything else is answered from watches and
//! from the release's stored manifest.

mod charts;
mod deploy;
mod manifest;
mod preview;
mod program;
mod provider;
mod random;
mod records;
mod release;
mod review;
mod spec;
mod uninstall;

use std::{path::PathBuf, sync::Arc};

use sutler_compositions::{host::Runner, kind::Kind, provider::Provider};
use sutler_kube_provider::Clusters;

pub fn kinds() -> Vec<Kind> {
    vec![spec::kind()]
}

pub fn providers(clusters: Arc<Clusters>, runner: Arc<dyn Runner>, cache_dir: PathBuf) -> Vec<Arc<dyn Provider>> {
    // Helm runs in a folder of its own, where a relative path would mean something else.
    let dir = std::path::absolute(&cache_dir).unwrap_or(cache_dir).join("helm");
    let charts = charts::Charts::new(dir.join("charts"));
    vec![Arc::new(provider::Releases { clusters, charts, helm: program::Helm::new(runner, dir) })]
}
