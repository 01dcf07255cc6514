//! The flags of the commands that look inside charts and modules.

use std::path::PathBuf;

use anyhow::Result;
use sutler_authoring::{Capabilities, Inspector, Settings};

use crate::wiring;

#[derive(clap::Args)]
#[command(next_help_heading = "Charts and modules")]
pub struct Inspecting {
    /// Download no chart, module or provider, and say what is not checked for that
    #[arg(long, env = "SUTLER_OFFLINE", value_parser = clap::builder::BoolishValueParser::new())]
    offline: bool,
    /// The Kubernetes version that charts see [default: Helm's own]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// Further APIs that charts see, such as monitoring.coreos.com/v1
    #[arg(long, value_name = "GROUP/VERSION", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// A private folder for downloads [default: ~/.cache/sutler]
    #[arg(long, env = "SUTLER_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

impl Inspecting {
    /// Does work that blocks.
    pub fn with<T>(&self, work: impl FnOnce(&Inspector) -> Result<T>) -> Result<T> {
        let Self { offline, kube_version, api_versions, cache_dir } = self;
        let capabilities = Capabilities { kube_version: kube_version.clone(), api_versions: api_versions.clone() };
        // A job in CI may have no home folder that it can write to.
        let throwaway;
        let cache_dir = match wiring::cache_dir(cache_dir.as_deref(), None) {
            Err(_) if cache_dir.is_none() => {
                throwaway = tempfile::tempdir()?;
                throwaway.path().to_owned()
            }
            dir => dir?,
        };
        let settings = Settings { offline: *offline, capabilities };
        let inspector = Inspector::new(wiring::kinds(), wiring::runner()?, &cache_dir.join("authoring"), settings)?;
        tokio::task::block_in_place(|| work(&inspector))
    }
}
