//! Settings that are variables only: secrets, which a command line would show to everyone, and VSHN's names.

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Without the line end that `echo` or an editor leaves in a Secret.
pub fn secret(name: &str) -> Option<String> {
    variable(name).map(|value| value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
}

/// Settings of VSHN's broker that have no effect here, each with what takes its place.
const REPLACED: [(&str, &str); 6] = [
    ("OSB_PLAN_UPDATE_SIZE_RULES", "list the allowed changes in each plan's `updatesTo`"),
    ("OSB_PLAN_UPDATE_SLA_RULES", "list the allowed changes in each plan's `updatesTo`"),
    ("ENABLE_METRICS", "set `metrics.enabled` in the Environment's values"),
    ("METRICS_DOMAIN", "a Composition's `metricsEndpoints` hold the addresses"),
    ("OSB_HTTP_WRITE_TIMEOUT", "--sync-wait and --bind-wait bound how long an answer takes"),
    ("OSB_HTTP_MAX_HEADER_BYTES", "headers may take 128 KiB"),
];

pub fn warn_of_replaced() {
    for (name, instead) in REPLACED.iter().filter(|(name, _)| variable(name).is_some()) {
        tracing::warn!("{name} has no effect: {instead}");
    }
}
