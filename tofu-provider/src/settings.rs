//! What the operator chooses for all runs.

use std::{collections::BTreeMap, time::Duration};

const RUN_ENV_PREFIX: &str = "SUTLER_TOFU_ENV_";
const RUNS: &str = "SUTLER_TOFU_RUNS";

#[derive(Clone)]
pub struct Settings {
    pub program: String,
    /// Given to every run, below the catalog's own `env`.
    pub env: BTreeMap<String, String>,
    /// Runs at once, not counting the slot for binds. By default, as many as fit in memory.
    pub runs: Option<usize>,
    /// How long an interrupted run of another replica may go on.
    pub foreign_run_wait: Duration,
}

impl Settings {
    pub fn from_env() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::from_variables(std::env::vars_os().filter_map(text).collect())
    }

    fn from_variables(variables: BTreeMap<String, String>) -> Self {
        let needed = ["PATH", "TMPDIR"].into_iter().filter_map(|name| Some((name, variables.get(name)?)));
        let chosen = variables.iter().filter_map(|(name, value)| Some((name.strip_prefix(RUN_ENV_PREFIX)?, value)));
        let runs = variables.get(RUNS).and_then(|text| {
            let runs = text.parse::<std::num::NonZero<u16>>();
            runs.inspect_err(|_| tracing::warn!("{RUNS} is ignored: `{text}` is not a positive number")).ok()
        });
        Self {
            program: "tofu".into(),
            env: needed.chain(chosen).map(|(name, value)| (name.to_owned(), value.clone())).collect(),
            runs: runs.map(|runs| runs.get().into()),
            foreign_run_wait: Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_operator_named_is_passed_on() {
        let own = [
            ("PATH", "/bin"),
            ("SUTLER_SEALING_KEY", "key"),
            ("AWS_SECRET_ACCESS_KEY", "ambient"),
            ("HTTPS_PROXY", "ambient"),
            ("SUTLER_TOFU_ENV_HTTPS_PROXY", "chosen"),
            ("SUTLER_TOFU_RUNS", "3"),
        ];
        let settings = Settings::from_variables(own.map(|(name, value)| (name.into(), value.into())).into());
        assert_eq!(settings.env, [("HTTPS_PROXY".into(), "chosen".into()), ("PATH".into(), "/bin".into())].into());
        assert_eq!(settings.runs, Some(3));
    }
}
