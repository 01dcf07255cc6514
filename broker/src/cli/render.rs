//! `sutler render`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Map, Value};

use super::{
    check::CatalogDir,
    output::{Output, yaml},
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
    /// The instance's parameters
    #[arg(short = 'c', long, env = "SUTLER_PARAMETERS", value_name = "JSON", default_value = "{}", value_parser = object)]
    parameters: Map<String, Value>,
    #[command(flatten)]
    output: Output,
}

fn object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let Options { catalog, service, plan, parameters, output } = options;
    let rendered = sutler_catalog::render(&catalog.load()?.1, &wiring::kinds(), service, plan, parameters)?;
    output.print(&rendered, || yaml(&rendered))?;
    Ok(ExitCode::SUCCESS)
}
