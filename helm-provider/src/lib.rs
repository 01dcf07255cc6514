//! Helm releases as resources. The real Helm renders a chart. Sutler checks and applies what comes out, runs the hooks
//! and writes Helm's record of the release.

mod charts;
mod checked;
mod crds;
mod deploy;
mod hooks;
mod manifest;
pub mod offline;
mod packing;
mod preview;
mod program;
mod proposal;
mod provider;
mod random;
mod readable;
mod records;
mod release;
mod render;
mod review;
mod secrets;
mod spec;
mod uninstall;
mod view;

use std::{path::PathBuf, sync::Arc};

use sutler_compositions::{host::Runner, kind::Kind, provider::Provider};
use sutler_kube_provider::Clusters;

pub use crate::{manifest::parse as parse_yaml, readable::short_name};

pub fn kinds() -> Vec<Kind> {
    vec![spec::kind()]
}

pub fn providers(clusters: Arc<Clusters>, runner: Arc<dyn Runner>, cache_dir: PathBuf) -> Vec<Arc<dyn Provider>> {
    // Helm may run in a folder of its own, where a relative path would mean something else.
    let dir = std::path::absolute(&cache_dir).unwrap_or(cache_dir).join("helm");
    let helm = program::Helm::new(runner, dir.clone());
    let charts = charts::Charts::new(dir.join("charts"), helm.clone());
    vec![Arc::new(provider::Releases { clusters, charts, helm, checked: Default::default() })]
}
