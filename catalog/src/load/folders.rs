//! Finds the charts and modules that resources name.

use std::collections::BTreeMap;

use serde_json::Value;
use sutler_compositions::{expr, kind::Kind};

use crate::{
    Folder,
    read::{node::Node, report::Report},
    schema::{child_pointer, segments},
};

/// How deep charts may depend on each other.
const CHART_DEPTH: usize = 8;

/// What is wrong with a path, and a hint.
type Problem = (&'static str, &'static str);

pub(super) struct Folders<'a> {
    files: &'a Folder,
    /// By `./path`, with its digest.
    found: BTreeMap<String, (String, Folder)>,
}

impl<'a> Folders<'a> {
    pub fn new(files: &'a Folder) -> Self {
        Self { files, found: BTreeMap::new() }
    }

    /// By digest.
    pub fn into_found(self) -> BTreeMap<String, Folder> {
        self.found.into_values().collect()
    }

    /// Rewrites the spec's folders to paths from the catalog's root, and gives those with their digests.
    pub fn pin(&mut self, kind: &Kind, spec: &mut Value, node: &Node, report: &mut Report) -> Vec<(String, String)> {
        let mut pinned = Vec::new();
        for (path, node) in kind.folders.iter().flat_map(|pointer| node.matches(&segments(pointer))) {
            let Some(written) = node.text().filter(|text| text.starts_with("./") || text.starts_with("../")) else {
                continue;
            };
            let pointer = path.iter().fold(String::new(), |pointer, key| child_pointer(&pointer, key));
            match (self.find(report.file(node.spot), written), spec.pointer_mut(&pointer)) {
                (Ok((path, digest)), Some(field)) => {
                    *field = path.as_str().into();
                    pinned.push((path, digest));
                }
                (Err((problem, hint)), _) => report.fault(node.spot, format!("`{written}` {problem}"), hint),
                _ => {}
            }
        }
        pinned
    }

    fn find(&mut self, file: &str, written: &str) -> Result<(String, String), Problem> {
        if expr::is_template(written) {
            return Err(("is a computed folder", "write one resource for each folder, and choose with `when`"));
        }
        let path = format!("./{}", resolve(file.rsplit_once('/').map_or("", |(folder, _)| folder), written)?);
        if !self.found.contains_key(&path) {
            let folder = self.with_dependencies(&path[2..], 0)?;
            self.found.insert(path.clone(), (folder.digest(), folder));
        }
        let digest = self.found[&path].0.clone();
        Ok((path, digest))
    }

    /// A chart's `file://` dependencies are put in its `charts/`, as `helm dependency build` would.
    fn with_dependencies(&self, path: &str, depth: usize) -> Result<Folder, Problem> {
        let mut folder = self.files.below(path).ok_or(match depth {
            0 => (
                "is not a chart or a module in this catalog",
                "the path starts at this file's folder, and must lead to a folder with a Chart.yaml or .tf files",
            ),
            _ => ("has a `file://` dependency that is not in this catalog", "move that chart into the catalog"),
        })?;
        for (name, location) in local_dependencies(&folder) {
            let too_much = ("has `file://` dependencies that are circular or too large", "check its Chart.yaml");
            if depth == CHART_DEPTH {
                return Err(too_much);
            }
            let inner = self.with_dependencies(&resolve(path, &location)?, depth + 1)?;
            for (file, bytes) in inner.files() {
                folder.add(&format!("charts/{name}/{file}"), bytes, false).map_err(|_| too_much)?;
            }
        }
        Ok(folder)
    }
}

/// From the catalog's root.
fn resolve(folder: &str, relative: &str) -> Result<String, Problem> {
    let mut parts: Vec<_> = folder.split('/').filter(|part| !part.is_empty()).collect();
    for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." {
            parts.push(part);
        } else if parts.pop().is_none() {
            return Err(("leads out of the catalog", "move the folder into the catalog"));
        }
    }
    Ok(parts.join("/"))
}

/// The name and path of each `file://` dependency that is not in `charts/`.
fn local_dependencies(chart: &Folder) -> BTreeMap<String, String> {
    let description = chart.files().find(|(path, _)| *path == "Chart.yaml");
    // Helm says what is wrong with a malformed one.
    let description: Value =
        description.and_then(|(_, bytes)| serde_saphyr::from_slice(bytes).ok()).unwrap_or_default();
    let local = |dependency: &Value| {
        let (name, location) =
            (dependency["name"].as_str()?, dependency["repository"].as_str()?.strip_prefix("file://")?);
        let is_it = |rest: &str| {
            let version = rest.strip_prefix('-').and_then(|rest| rest.strip_suffix(".tgz"));
            rest.starts_with('/')
                || version.is_some_and(|it| semver::Version::parse(it.trim_start_matches('v')).is_ok())
        };
        let is_inside = location.trim_start_matches("./").starts_with("charts/");
        let is_there = chart.files().any(|(path, _)| path.strip_prefix(&format!("charts/{name}")).is_some_and(is_it));
        (!is_inside && !is_there).then(|| (name.to_owned(), location.to_owned()))
    };
    description["dependencies"].as_array().into_iter().flatten().filter_map(local).collect()
}
