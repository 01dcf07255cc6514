//! The `tofu` kind: an OpenTofu module, run by the real program, with its state in Sutler's store.

mod apply;
mod config;
mod delete;
mod inherited;
mod interface;
mod memo;
mod messages;
mod offline;
mod plan;
mod plugins;
mod pool;
mod preview;
mod provider;
mod recovery;
mod schedule;
mod settings;
mod source;
mod spec;
mod workspace;

use std::{path::PathBuf, sync::Arc, time::Duration};

use sutler_compositions::{host::Runner, kind::Kind, provider::Provider};

pub use interface::{Interface, Variable};
pub use offline::Validator;
pub use settings::Settings;

pub fn kinds() -> Vec<Kind> {
    vec![spec::kind()]
}

/// With the operator's settings from Sutler's environment.
pub fn providers(runner: Arc<dyn Runner>, cache_dir: PathBuf, foreign_run_wait: Duration) -> Vec<Arc<dyn Provider>> {
    vec![provider(runner, cache_dir, Settings { foreign_run_wait, ..Settings::from_env() })]
}

pub fn provider(runner: Arc<dyn Runner>, cache_dir: PathBuf, settings: Settings) -> Arc<dyn Provider> {
    Arc::new(provider::Tofu::new(runner, cache_dir, settings))
}
