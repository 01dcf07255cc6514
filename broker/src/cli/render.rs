//! `sutler render`

use std::process::ExitCode;

use anyhow::Result;
use sutler_catalog::{Example, Order};

use super::{
    check::{CatalogDir, lines},
    inspecting::Inspecting,
    output::{Output, yaml},
    parameters::GivenParameters,
};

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
    #[command(flatten)]
    inspecting: Inspecting,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let Options { catalog, service, plan, parameters, output, inspecting } = options;
    let (catalog, params) = (catalog.load()?.1, &parameters.read()?);
    let order = Order { service, plan, params, example: Example::First };
    let (rendered, unchecked) = inspecting.with(|inspector| inspector.render(&catalog, order))?;
    eprint!("{}", lines("Not rendered", &unchecked));
    output.print(&rendered, || yaml(&rendered))?;
    Ok(ExitCode::SUCCESS)
}
