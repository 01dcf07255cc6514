//! `sutler completions`

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, output::print};

#[derive(clap::Args)]
pub struct Options {
    shell: clap_complete::Shell,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "sutler", &mut script);
    print(String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
