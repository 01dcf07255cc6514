//! Runs a catalog's test cases without a broker.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use similar::TextDiff;
use sutler_catalog::{Catalog, Example, Order, RenderError, Rendered, TestCase, UNKNOWN_PARAMETER};

use crate::{Inspector, expect, inspect::Depth};

#[derive(Clone, Copy, PartialEq)]
pub enum Snapshots {
    Compare,
    Write,
}

impl Inspector {
    /// `root` is the catalog's folder. A case that passes gives what could not be checked.
    pub fn test(&self, root: &Path, catalog: &Catalog, case: &TestCase, snapshots: Snapshots) -> Result<Vec<String>> {
        // A misspelt name is no refusal.
        catalog.plan(&case.service, &case.plan)?;
        let order =
            Order { service: &case.service, plan: &case.plan, params: &case.parameters, example: Example::First };
        let inspection = self.inspect(catalog, order, Depth::Charts);
        let (rendered, mut unchecked) = match self.render_inspected(catalog, order, &inspection) {
            Err(refusal) if case.update.is_none() => return verdict(case, Err(refusal)).map(|()| Vec::new()),
            rendered => rendered?,
        };
        let mut failures = expect::mismatches(&rendered, &case.expect);
        if let Some(name) = &case.snapshot {
            ensure!(unchecked.is_empty(), "the rendering is not whole: {}", unchecked.join("; "));
            failures.extend(snapshot(&root.join(&case.file).with_file_name(name), &rendered, snapshots)?);
        }
        let outcome = case
            .update
            .as_ref()
            .map_or(Ok(Ok(Vec::new())), |update| self.try_update(catalog, (order, &inspection), update))?;
        let outcome = outcome.map(|more| unchecked.extend(more));
        failures.extend(verdict(case, outcome).err().map(|error| format!("{error:#}")));
        if failures.is_empty() {
            return Ok(unchecked);
        }
        failures.extend(unchecked.iter().map(|why| format!("not checked: {why}")));
        Err(anyhow!(failures.join("\n")))
    }
}

/// Holds how the order or its update went to the case's `refused`.
pub fn verdict(case: &TestCase, outcome: Result<()>) -> Result<()> {
    match (&case.refused, outcome) {
        (None, outcome) => outcome,
        (Some(words), Ok(())) => bail!("it was to be refused with `{words}`, but is accepted"),
        // Its hint would hold the name that was meant.
        (Some(words), Err(error)) if is_of_unknown_parameter(&error) && !words.contains(UNKNOWN_PARAMETER) => {
            Err(error.context(format!("if this is the refusal that is meant, put `{UNKNOWN_PARAMETER}` in `refused`")))
        }
        (Some(words), Err(error)) if format!("{error:#}").contains(words) => Ok(()),
        (Some(words), Err(error)) => Err(error.context(format!("it is refused, but not with `{words}`"))),
    }
}

fn is_of_unknown_parameter(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(RenderError::Parameters(all)) if all.iter().any(|it| it.is_unknown))
}

/// Gives the difference, if there is one.
fn snapshot(path: &Path, rendered: &Rendered, snapshots: Snapshots) -> Result<Option<String>> {
    let (name, text) = (path.display(), serde_saphyr::to_string(rendered)?);
    if snapshots == Snapshots::Write {
        return fs::write(path, text).map(|()| None).with_context(|| format!("cannot write {name}"));
    }
    let stored = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("there is no {name}; --update writes it"),
        stored => stored.with_context(|| format!("cannot read {name}"))?,
    };
    let stored = stored.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let diff = || TextDiff::from_lines(&stored, &text).unified_diff().to_string();
    Ok((stored.trim_end() != text.trim_end())
        .then(|| format!("it differs from {name}; --update accepts this:\n{}", diff())))
}
