//! `sutler test`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use sutler_authoring::Snapshots;
use sutler_catalog::TestCase;

use super::{
    check::CatalogDir,
    inspecting::Inspecting,
    output::{Output, count},
    remote::{Connection, live_test, printable},
};
use crate::wiring;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    catalog: CatalogDir,
    /// The cases to run [default: all]
    cases: Vec<String>,
    /// Write the stored renderings, instead of comparing with them
    #[arg(long)]
    update: bool,
    /// Also try the cases that have `live` on a broker that serves this catalog. It makes and deletes real instances
    #[arg(long)]
    live: bool,
    /// With --live: leave the instances of a case that fails, to look at them
    #[arg(long, requires = "live")]
    keep: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    inspecting: Inspecting,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Outcome<'a> {
    name: &'a str,
    live: bool,
    passed: bool,
    /// Why it failed, or what it did and left out.
    details: Vec<String>,
}

impl Options {
    /// Prints how a case went, and tells whether it passed.
    fn report(&self, case: &TestCase, live: bool, result: Result<Vec<String>>) -> bool {
        let (passed, details) = (result.is_ok(), result.unwrap_or_else(|error| vec![format!("{error:#}")]));
        let outcome = Outcome { name: &case.name, live, passed, details };
        // The status must hold, and a live case be cleaned up, even if no one reads on.
        let _ = self.output.print_line(&outcome, || {
            let details: String =
                outcome.details.iter().flat_map(|it| it.lines()).map(|it| format!("\n     {it}")).collect();
            let (word, how) = (if passed { "ok  " } else { "FAIL" }, if live { " (live)" } else { "" });
            printable(&format!("{word} {}{how}{details}", case.name))
        });
        passed
    }
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let (source, catalog) = options.catalog.load()?;
    let (root, mut cases) = (&options.catalog.dir, source.test_cases(&wiring::kinds())?);
    ensure!(!cases.is_empty(), "{} has no document of `kind: Test`", root.display());
    for name in &options.cases {
        let others = || sutler_compositions::suggest::choices(name, cases.iter().map(|case| &*case.name));
        ensure!(cases.iter().any(|case| case.name == *name), "there is no case `{name}`; {}", others());
    }
    cases.retain(|case| options.cases.is_empty() || options.cases.contains(&case.name));
    ensure!(!options.live || cases.iter().any(|case| case.live.is_some()), "none of these cases has `live`");
    let client = options.live.then(|| options.connection.open()).transpose()?;
    let snapshots = if options.update { Snapshots::Write } else { Snapshots::Compare };
    let mut passed = options.inspecting.with(|inspector| {
        let noted = |unchecked: Vec<String>| unchecked.iter().map(|why| format!("not checked: {why}")).collect();
        let test = |case: &TestCase| inspector.test(root, &catalog, case, snapshots).map(noted);
        let results = cases.iter().zip(sutler_authoring::in_parallel(&cases, &test));
        Ok(results.map(|(case, result)| options.report(case, false, result)).collect::<Vec<_>>())
    })?;
    for (case, passed) in cases.iter().zip(&mut passed).filter(|(case, passed)| case.live.is_some() && **passed) {
        let Some(client) = &client else { break };
        let (result, is_interrupted) = live_test::run(client, root, &catalog, case, options.keep).await;
        *passed = options.report(case, true, result);
        ensure!(!is_interrupted, "interrupted");
    }
    let failed = passed.iter().filter(|passed| !**passed).count();
    eprintln!("{} passed, {failed} failed.", count(passed.len() - failed, "case"));
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
