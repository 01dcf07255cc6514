//! `sutler convert`

use std::{io::ErrorKind, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use serde_json::json;
use sutler_crossplane::{Conversion, convert};

use super::output::{Output, count};
use crate::wiring;

#[derive(clap::Args)]
pub struct Options {
    /// Files, folders or .xpkg packages with XRDs and Compositions
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder to write the catalog to
    #[arg(long, env = "SUTLER_OUT", value_name = "DIR")]
    out: PathBuf,
    /// Overwrite files that are there already
    #[arg(long, env = "SUTLER_FORCE")]
    force: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let conversion = convert(&options.paths, &wiring::kinds())
        .map_err(|faults| anyhow!(faults.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n")))?;
    conversion.write(&options.out, options.force).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => anyhow!("{error}, so nothing was written; use --force to overwrite"),
        _ => error.into(),
    })?;
    let Conversion { files, services, notes, faults } = &conversion;
    let text = || {
        let mut text: String = notes.iter().map(|note| format!("{note}\n")).collect();
        let (files, dir) = (count(files.len(), "file"), options.out.display());
        text +=
            &format!("\nWrote {files} to {dir}, with {}: {}.", count(services.len(), "service"), services.join(", "));
        if !notes.is_empty() {
            text += &format!(
                "\n{} did not carry over unchanged. Look for `# REVIEW` in the files.",
                count(notes.len(), "thing")
            );
        }
        text.extend(faults.iter().map(|faults| format!("\n\nThis is left to mend:\n\n{faults}")));
        Ok(text.trim_start().to_owned())
    };
    let faults_or_none = faults.as_ref().map_or(&[][..], |faults| &faults.0);
    let report =
        json!({"files": Vec::from_iter(files.keys()), "services": services, "notes": notes, "faults": faults_or_none});
    let printed = options.output.print(&report, text);
    if faults.is_some() { Ok(ExitCode::FAILURE) } else { printed.map(|()| ExitCode::SUCCESS) }
}
