//! OpenTofu and its offline provider mirror, as `tests/tools/tofu.sh` installs them.

use std::path::PathBuf;

use crate::broker::{Broker, Builder, Store};

/// A file among the installed tools, such as `tofu/bin/tofu`.
pub fn installed(path: &str) -> String {
    let home = || PathBuf::from(std::env::var_os("HOME").expect("HOME is set")).join(".cache");
    let file = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("sutler").join(path);
    assert!(file.exists(), "{} is missing: run tests/tools/tofu.sh", file.display());
    file.display().to_string()
}

/// The value of `TF_CLI_CONFIG_FILE` under which no provider is downloaded.
pub fn mirror_config() -> String {
    installed("tofu/mirror.tfrc")
}

/// A broker on SQLite that runs OpenTofu offline.
pub fn broker() -> Builder {
    Broker::on(Store::Sqlite)
        .env("PATH", format!("{}:{}", installed("tofu/bin"), std::env::var("PATH").expect("PATH is set")))
        .env("SUTLER_TOFU_ENV_TF_CLI_CONFIG_FILE", mirror_config())
        .env("SUTLER_TOFU_ENV_AWS_EC2_METADATA_DISABLED", "true")
}
