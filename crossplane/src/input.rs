//! Finds Kubernetes objects in files, folders and packages.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;

use super::{
    Note, Notes,
    tree::{Presence::Sure, Tree},
    xpkg,
};
use sutler_catalog::{
    Fault, Faults,
    limits::{ENTRIES, FILE_BYTES},
    yaml::{self, Body, Node},
};

pub(super) struct File {
    name: String,
    documents: Vec<Node>,
}

pub(super) fn read(paths: &[PathBuf], notes: &mut Notes) -> Result<Vec<File>, Faults> {
    let (mut files, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
    for root in paths {
        let visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for (count, entry) in WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(visible).enumerate() {
            let unreadable = |path: &Path, error| Fault::of_file(path.display(), format!("cannot be read: {error}"));
            let entry = entry.map_err(|error| unreadable(root, io::Error::from(error)))?;
            if count > ENTRIES {
                return Err(
                    Fault::of_file(root.display(), format!("this folder has more than {ENTRIES} entries")).into()
                );
            }
            let (path, named) = (entry.path(), entry.depth() == 0);
            let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
            let is_wanted = named || (["yaml", "yml", "json", "xpkg"].contains(&extension) && path.is_file());
            if path.is_dir() || !is_wanted || !seen.insert(path.canonicalize().unwrap_or(path.into())) {
                continue;
            }
            let (name, bytes) = load(path, extension).map_err(|error| unreadable(path, error))?;
            files.extend(parse(name, &bytes, named, notes)?);
        }
    }
    Ok(files)
}

fn load(path: &Path, extension: &str) -> io::Result<(String, Vec<u8>)> {
    if ["xpkg", "tar"].contains(&extension) {
        return Ok((format!("{}/package.yaml", path.display()), xpkg::package_yaml(path)?));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((path.display().to_string(), bytes))
}

/// A folder may hold charts and the like, so a broken file there counts only if it looks like Crossplane's.
fn parse(name: String, bytes: &[u8], named: bool, notes: &mut Notes) -> Result<Option<File>, Faults> {
    match yaml::documents(&name, bytes) {
        Ok(documents) => Ok(Some(File { name, documents })),
        Err(faults) if named || String::from_utf8_lossy(bytes).contains("apiextensions.crossplane.io") => Err(faults),
        Err(Faults(faults)) => {
            let skipped = |fault: Fault| Note {
                file: fault.file,
                line: fault.line.max(1),
                message: format!("this file was skipped: {}", fault.message),
            };
            notes.extend(faults.into_iter().next().map(skipped));
            Ok(None)
        }
    }
}

pub(super) fn objects(files: &[File]) -> Vec<Item<'_>> {
    fn unlisted(object: Item) -> Vec<Item> {
        if object.kind().ends_with("List") {
            object.list("items").into_iter().flat_map(unlisted).collect()
        } else {
            vec![object]
        }
    }
    let documents =
        files.iter().flat_map(|file| file.documents.iter().map(|node| Item { node, file: &file.name, found: true }));
    documents.flat_map(unlisted).collect()
}

/// A place in a file. One that is not there still knows the line of what should hold it.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    node: &'a Node,
    file: &'a str,
    found: bool,
}

impl<'a> Item<'a> {
    pub fn key(self, key: &str) -> Self {
        match self.node.get(key).filter(|_| self.found) {
            Some(node) => Self { node, ..self },
            None => Self { found: false, ..self },
        }
    }

    pub fn at(self, dotted: &str) -> Self {
        dotted.split('.').fold(self, Self::key)
    }

    pub fn exists(self) -> bool {
        self.found && !matches!(self.node.body, Body::Scalar(Value::Null))
    }

    pub fn as_text(self) -> Option<&'a str> {
        self.node.text().filter(|_| self.found)
    }

    pub fn text(self, dotted: &str) -> Option<&'a str> {
        self.at(dotted).as_text()
    }

    pub fn list(self, dotted: &str) -> Vec<Self> {
        let list = self.at(dotted);
        match &list.node.body {
            Body::List(items) if list.found => items.iter().map(|node| Self { node, ..self }).collect(),
            _ => Vec::new(),
        }
    }

    /// In the order of the file.
    pub fn entries(self) -> Vec<(&'a str, Self)> {
        let (Body::Map(map), true) = (&self.node.body, self.found) else { return Vec::new() };
        let mut entries: Vec<_> = map.iter().map(|(key, node)| (key.as_str(), Self { node, ..self })).collect();
        entries.sort_by_key(|(_, item)| item.node.key_spot);
        entries
    }

    pub fn kind(self) -> &'a str {
        self.text("kind").unwrap_or_default()
    }

    pub fn group(self) -> &'a str {
        self.text("apiVersion").and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
    }

    pub fn name(self) -> &'a str {
        self.text("metadata.name").unwrap_or_default()
    }

    pub fn tree(self) -> Tree {
        match &self.node.body {
            _ if !self.found => Tree::Missing,
            Body::Map(_) => {
                Tree::Map(self.entries().into_iter().map(|(key, item)| (key.into(), item.tree())).collect(), Sure)
            }
            Body::List(items) => Tree::List(items.iter().map(|node| Self { node, ..self }.tree()).collect(), Sure),
            Body::Plain(text) => Tree::Scalar(as_kubectl_reads(text)),
            _ => Tree::Scalar(self.node.to_value()),
        }
    }

    pub fn note(self, message: impl Into<String>) -> Note {
        Note { file: self.file.into(), line: self.node.key_spot.line, message: message.into() }
    }
}

/// By YAML 1.1, and then through JSON.
fn as_kubectl_reads(text: &str) -> Value {
    let digits = text.strip_prefix("0o").or(text.strip_prefix('0')).map(|digits| (digits, 8));
    let (digits, radix) = text.strip_prefix("0x").map(|digits| (digits, 16)).or(digits).unwrap_or((text, 10));
    match (text.to_lowercase().as_str(), i64::from_str_radix(digits, radix), text.parse::<f64>()) {
        ("true" | "yes" | "on", ..) => true.into(),
        ("false" | "no" | "off", ..) => false.into(),
        (_, Ok(whole), _) => whole.into(),
        (.., Ok(float)) if float.fract() == 0.0 && float.abs() < 9e15 => (float as i64).into(),
        (.., Ok(float)) if float.is_finite() => float.into(),
        _ => text.into(),
    }
}
