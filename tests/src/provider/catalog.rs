//! A catalog of one service with one plan, around a test's Composition.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use serde_json::{Map, Value, json};
use sutler_catalog::{Catalog, Source};
use sutler_compositions::kind::Kinds;
use walkdir::WalkDir;

pub const SERVICE: &str = "tested";
pub const PLAN: &str = "default";
/// A parameter that nothing reads. A new value makes an update run although nothing else has changed.
pub const NONCE: &str = "nonce";

pub struct Template<'a> {
    pub composition: &'a Value,
    pub params: &'a Map<String, Value>,
    pub labels: &'a BTreeMap<String, String>,
    pub folders: &'a BTreeMap<String, PathBuf>,
    pub timeout: Duration,
}

impl Template<'_> {
    pub fn load(&self, version: &str, kinds: &Kinds) -> Result<Catalog, String> {
        let names = self.params.keys().map(String::as_str).chain([NONCE]);
        let properties: Map<_, _> = names.map(|name| (name.to_owned(), json!({}))).collect();
        let service = json!({
            "description": "Under test",
            "composition": SERVICE,
            "version": version,
            "timeout": format!("{}s", self.timeout.as_secs()),
            "parameters": {"required": Vec::from_iter(properties.keys()), "properties": properties},
            "plans": [{"name": PLAN, "description": "The only one"}],
        });
        let environment = json!({"labels": self.labels});
        let documents = [("Service", &service), ("Composition", self.composition), ("Environment", &environment)];
        let documents = documents.map(|(kind, spec)| {
            let document =
                json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": SERVICE}, "spec": spec});
            (format!("{kind}.yaml"), format!("{document:#}").into_bytes())
        });
        let source = Source::from_files(documents.into_iter().chain(self.files()));
        source.and_then(|source| Catalog::load(&source, kinds)).map_err(|faults| faults.to_string())
    }

    fn files(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.folders.iter().flat_map(|(path, on_disk)| {
            let entries = WalkDir::new(on_disk).into_iter().map(|entry| entry.expect("a readable folder"));
            entries.filter(|entry| entry.file_type().is_file()).map(move |entry| {
                let inside = entry.path().strip_prefix(on_disk).expect("a file of the folder").display();
                (
                    format!("{}/{inside}", path.trim_start_matches("./")),
                    fs::read(entry.path()).expect("a readable file"),
                )
            })
        })
    }
}
