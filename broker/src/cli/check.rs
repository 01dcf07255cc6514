//! `sutler check`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use sutler_authoring::Findings;
use sutler_catalog::{Catalog, Faults, Source};

use super::{
    inspecting::Inspecting,
    output::{Output, count},
};
use crate::wiring;

/// A catalog on disk.
#[derive(clap::Args)]
pub struct CatalogDir {
    /// The catalog's folder
    pub dir: PathBuf,
    /// An Environment to lay over the catalog's own
    #[arg(long, env = "SUTLER_ENVIRONMENT", value_name = "FILE")]
    environment: Option<PathBuf>,
}

impl CatalogDir {
    pub fn load(&self) -> Result<(Source, Catalog), Faults> {
        let source = Source::read(&self.dir, self.environment.as_deref())?;
        Catalog::load(&source, &wiring::kinds()).map(|catalog| (source, catalog))
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    catalog: CatalogDir,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    inspecting: Inspecting,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let refuse = |faults: Faults, unchecked: &[String]| {
        // The status must say so even if no one reads on.
        let text = || Ok(format!("{}{faults}", lines("Not checked", unchecked)));
        let _ = options.output.print(&json!({"faults": faults, "unchecked": unchecked}), text);
        Ok(ExitCode::FAILURE)
    };
    let (source, catalog) = match options.catalog.load() {
        Ok(loaded) => loaded,
        Err(faults) => return refuse(faults, &[]),
    };
    let Findings { mut faults, unchecked } = options.inspecting.with(|it| Ok(it.check(&source, &catalog)))?;
    faults.extend(source.test_cases(&wiring::kinds()).err().into_iter().flat_map(|faults| faults.0));
    if !faults.is_empty() {
        return refuse(faults.into_iter().collect(), &unchecked);
    }
    let services = catalog.services.len();
    let plans = catalog.services.iter().map(|service| service.plans.len()).sum::<usize>();
    let notes = notes(&catalog);
    let text = || {
        let remarks = lines("Note", &notes) + &lines("Not checked", &unchecked);
        Ok(format!("{remarks}No faults in {} with {}.", count(services, "service"), count(plans, "plan")))
    };
    let result = json!({"faults": [], "notes": notes, "unchecked": unchecked, "services": services, "plans": plans});
    options.output.print(&result, text)?;
    Ok(ExitCode::SUCCESS)
}

pub fn lines(label: &str, texts: &[String]) -> String {
    texts.iter().map(|text| format!("{label}: {text}\n")).collect()
}

/// What is allowed, but may not be what the author meant.
fn notes(catalog: &Catalog) -> Vec<String> {
    let shared = catalog.shared_credentials(&wiring::kinds()).into_iter().map(|(composition, keys)| {
        format!(
            "in the Composition `{composition}`, all bindings get the same secret in `{}`, so unbinding cannot revoke \
             it. To give each its own, make it under `binding.resources`.",
            Vec::from_iter(keys).join("`, `")
        )
    });
    shared.collect()
}
