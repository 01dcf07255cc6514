//! `sutler crds`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output::{Output, yaml};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let crds = sutler_store::crds();
    let documents = || crds.iter().map(|crd| Ok(format!("---\n{}", yaml(crd)?))).collect();
    options.output.print(&json!({"apiVersion": "v1", "kind": "List", "items": crds}), documents)?;
    Ok(ExitCode::SUCCESS)
}
