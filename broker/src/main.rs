//! The `sutler` program: every way in, and the wiring. It translates; the rules are the engine's.

mod api;
mod app;
mod auth;
mod catalog_feed;
mod claims;
mod cli;
mod dev;
mod environment;
mod logging;
mod osb;
mod portal;
mod server;
mod usage_csv;
mod webhooks;
mod wiring;
mod wording;

use std::process::ExitCode;

/// The hidden subcommand under which child programs run.
const SUPERVISE: &str = "supervise";

fn main() -> ExitCode {
    // There is one supervisor for each child program, so it does without a runtime.
    if std::env::args_os().nth(1).is_some_and(|word| word == SUPERVISE) {
        return sutler_process_provider::supervise_main();
    }
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli::run().unwrap_or_else(|error| {
        // Some errors quote their source themselves.
        let chain = error.chain().map(ToString::to_string);
        let told = chain.reduce(|told, cause| if told.contains(&cause) { told } else { format!("{told}: {cause}") });
        eprintln!("error: {}", told.unwrap_or_default());
        ExitCode::FAILURE
    })
}
