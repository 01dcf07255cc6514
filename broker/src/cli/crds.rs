//! `sutler crds`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use sutler_catalog::{Catalog, Source};

use super::output::{Output, yaml};
use crate::{claims::definition, wiring};

#[derive(clap::Args)]
pub struct Options {
    /// Add the definitions of this catalog's claims, and roles for them
    #[arg(long, value_name = "DIR")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut crds = sutler_store::crds();
    if let Some(dir) = &options.catalog {
        crds.extend(definition::manifests(&Catalog::load(&Source::read(dir, None)?, &wiring::kinds())?));
    }
    let documents = || crds.iter().map(|crd| Ok(format!("---\n{}", yaml(crd)?))).collect();
    options.output.print(&json!({"apiVersion": "v1", "kind": "List", "items": crds}), documents)?;
    Ok(ExitCode::SUCCESS)
}
