//! `sutler render`

use std::process::ExitCode;

use anyhow::Result;

use super::{
    check::CatalogDir,
    output::{Output, yaml},
    parameters::GivenParameters,
};
use crate::wiring;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    catalog: CatalogDir,
    /// Its name or id
    service: String,
    /// Its name or id
    plan: String,
    #[command(flatten)]
    parameters: GivenParameters,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let Options { catalog, service, plan, parameters, output } = options;
    let rendered = sutler_catalog::render(&catalog.load()?.1, &wiring::kinds(), service, plan, &parameters.read()?)?;
    output.print(&rendered, || yaml(&rendered))?;
    Ok(ExitCode::SUCCESS)
}
