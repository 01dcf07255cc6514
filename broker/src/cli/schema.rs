//! `sutler schema`

use std::process::ExitCode;

use anyhow::Result;

use super::output::print;
use crate::wiring;

pub fn run() -> Result<ExitCode> {
    print(format_args!("{:#}", sutler_catalog::file_schema(&wiring::kinds())))?;
    Ok(ExitCode::SUCCESS)
}
