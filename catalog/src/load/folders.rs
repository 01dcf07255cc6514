//! Finds the charts and modules that resources name.

use std::collections::BTreeMap;

use serde_json::Value;
use sutler_compositions::{expr, kind::Kind};

use crate::{
    Folder,
    read::{node::Node, report::Report},
    schema::{child_pointer, segments},
};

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

    fn find(&mut self, file: &str, written: &str) -> Result<(String, String), (&'static str, &'static str)> {
        if expr::is_template(written) {
            return Err(("is a computed folder", "write one resource for each folder, and choose with `when`"));
        }
        let mut parts: Vec<_> = file.split('/').collect();
        parts.pop();
        for part in written.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part != ".." {
                parts.push(part);
            } else if parts.pop().is_none() {
                return Err(("leads out of the catalog", "move the folder into the catalog"));
            }
        }
        let path = format!("./{}", parts.join("/"));
        if !self.found.contains_key(&path) {
            let folder = self.files.below(&path[2..]).ok_or((
                "is not a chart or a module in this catalog",
                "the path starts at this file's folder, and must lead to a folder with a Chart.yaml or .tf files",
            ))?;
            self.found.insert(path.clone(), (folder.digest(), folder));
        }
        let digest = self.found[&path].0.clone();
        Ok((path, digest))
    }
}
