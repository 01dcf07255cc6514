//! `sutler package`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use serde_json::json;
use sutler_catalog::package;

use super::{check::CatalogDir, output::Output};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    direction: Direction,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Direction {
    /// Check a catalog, publish it without the --environment file, and print its digest
    Push {
        #[command(flatten)]
        catalog: CatalogDir,
        /// oci://HOST/NAME:TAG
        reference: String,
    },
    /// Unpack a catalog into an empty folder, and print its digest
    Pull {
        /// oci://HOST/NAME:TAG or oci://HOST/NAME@sha256:DIGEST
        reference: String,
        dir: PathBuf,
    },
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let digest = match options.direction {
        Direction::Push { catalog, reference } => package::push(&catalog.load()?.0, &reference).await?,
        Direction::Pull { reference, dir } => {
            let (source, digest) = package::pull(&reference).await?;
            source.write(&dir).with_context(|| format!("cannot unpack into {}", dir.display()))?;
            digest
        }
    };
    options.output.print(&json!({"digest": digest}), || Ok(digest.clone()))?;
    Ok(ExitCode::SUCCESS)
}
