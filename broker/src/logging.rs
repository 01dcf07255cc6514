//! The server's log, on standard error.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Log")]
pub struct Options {
    /// [default: text on a terminal, otherwise json]
    #[arg(long, env = "SUTLER_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
    /// How much Sutler logs. Libraries log only warnings, since their details can hold secrets
    #[arg(long, env = "SUTLER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

pub fn start(options: &Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(format!("warn,sutler={}", options.log_level)).context("--log-level")?;
    let on_terminal = stderr().is_terminal();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match options.log_format.unwrap_or(if on_terminal { Format::Text } else { Format::Json }) {
        Format::Text => log.with_ansi(on_terminal).init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(())
}
