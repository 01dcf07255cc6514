//! A catalog's files in memory, so that it can come from a folder, a request or a package.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::json;
use sutler_compositions::digest;
use walkdir::WalkDir;

use crate::{
    Fault, Faults, Folder,
    limits::{ENTRIES, FILE_BYTES},
};

/// The catalog files, charts and modules of one folder, and nothing else that lay there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    #[serde(serialize_with = "pack", deserialize_with = "unpack")]
    pub(crate) files: Folder,
    #[serde(default)]
    pub(crate) overlay: Option<Overlay>,
}

/// The file that `--environment` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overlay {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn read(dir: &Path, environment: Option<&Path>) -> Result<Source, Faults> {
        // Kubernetes updates a mounted ConfigMap by swapping this link. A read that spans a swap mixes two catalogs.
        let generation = || fs::read_link(dir.join("..data")).ok();
        loop {
            let before = generation();
            let files = read_files(dir, environment);
            if generation() == before {
                return Source { files: files?, overlay: None }.with_environment(environment);
            }
        }
    }

    /// From paths and contents, without a folder on disk.
    pub fn from_files<P: AsRef<str>, C: AsRef<[u8]>>(
        files: impl IntoIterator<Item = (P, C)>,
    ) -> Result<Source, Faults> {
        let mut source = Source::default();
        for (path, content) in files {
            let path = path.as_ref();
            source.files.add(path, content.as_ref(), false).map_err(|error| Fault::of_file(path, error))?;
        }
        Ok(source)
    }

    /// Lays this file over the catalog's own Environment.
    pub fn with_environment(mut self, environment: Option<&Path>) -> Result<Source, Faults> {
        if let Some(path) = environment {
            let text = fs::File::open(path).and_then(|file| io::read_to_string(file.take(FILE_BYTES as u64 + 1)));
            let text = text.map_err(|error| unreadable(path, error))?;
            self.overlay = Some(Overlay { name: path.display().to_string(), text });
        }
        Ok(self)
    }

    /// As it would be served in place of that catalog: under the same overlay, unless it brings its own.
    pub fn at_site_of(self, served: &crate::Catalog) -> Source {
        Source { overlay: self.overlay.or_else(|| served.overlay.clone()), ..self }
    }

    /// Changes whenever a file does.
    pub fn digest(&self) -> String {
        digest::of_json(&json!([self.files.digest(), self.overlay.as_ref().map(|overlay| &overlay.text)]))
    }

    /// Writes the files, without the overlay, into a folder that is empty or not there yet.
    pub fn write(&self, dir: &Path) -> io::Result<()> {
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, format!("{} is not empty", dir.display())));
        }
        self.files.unpack(dir)
    }

    /// The files that hold Services, Compositions and the Environment.
    pub(crate) fn catalog_files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let layout = Layout::of(self.files.files().map(|(path, _)| path));
        self.files.files().filter(move |(path, _)| layout.is_catalog_file(path))
    }
}

/// Which folders are charts or modules.
struct Layout<'a>(BTreeSet<&'a str>);

impl<'a> Layout<'a> {
    fn of(paths: impl Iterator<Item = &'a str>) -> Self {
        let marks = |name: &str| {
            name == "Chart.yaml" || [".tf", ".tf.json", ".tofu", ".tofu.json"].iter().any(|end| name.ends_with(end))
        };
        Self(
            paths
                .filter_map(|path| path.rsplit_once('/'))
                .filter(|(_, name)| marks(name))
                .map(|(dir, _)| dir)
                .collect(),
        )
    }

    fn is_bundled(&self, path: &str) -> bool {
        // State left by a trial run of a module holds secrets, and is no part of the module.
        !path.contains(".tfstate") && path.match_indices('/').any(|(end, _)| self.0.contains(&path[..end]))
    }

    fn is_catalog_file(&self, path: &str) -> bool {
        let hidden = path.split('/').any(|part| part.starts_with('.'));
        (path.ends_with(".yaml") || path.ends_with(".yml")) && !hidden && !self.is_bundled(path)
    }
}

fn read_files(dir: &Path, overlay: Option<&Path>) -> Result<Folder, Fault> {
    let root = dir.canonicalize().map_err(|error| unreadable(dir, error))?;
    if !root.is_dir() {
        return Err(Fault::of_file(dir.display(), "this is not a folder").with_hint("name the folder that holds it"));
    }
    let overlay = overlay.and_then(|path| path.canonicalize().ok());
    let paths = list(&root)?;
    let layout = Layout::of(paths.iter().map(String::as_str));
    let mut folder = Folder::default();
    for path in paths.iter().filter(|path| layout.is_bundled(path) || layout.is_catalog_file(path)) {
        let real = root.join(path).canonicalize().map_err(|error| unreadable(path, error))?;
        if overlay.as_ref() == Some(&real) {
            continue;
        }
        if !real.starts_with(&root) {
            return Err(Fault::of_file(path, "a link leads out of the catalog").with_hint("copy what it points to"));
        }
        let file = fs::File::open(&real).map_err(|error| unreadable(path, error))?;
        let executable = file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0);
        folder.add(path, file, executable).map_err(|error| Fault::of_file(path, error))?;
    }
    Ok(folder)
}

/// The relative paths of all files outside hidden folders.
fn list(root: &Path) -> Result<Vec<String>, Fault> {
    let hidden_folder = |entry: &walkdir::DirEntry| {
        entry.file_type().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let mut paths = Vec::new();
    for (count, entry) in entries.filter_entry(|entry| !hidden_folder(entry)).enumerate() {
        if count == ENTRIES {
            let message = format!("the folder has more than {ENTRIES} entries");
            return Err(Fault::of_file(root.display(), message).with_hint("give the catalog a folder of its own"));
        }
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            // A dangling link, such as an editor's lock, matters only if it turns out to be part of the catalog.
            Err(error) => match (error.path(), error.io_error().map(io::Error::kind)) {
                (Some(path), Some(io::ErrorKind::NotFound)) => path.to_owned(),
                (path, _) => return Err(unreadable(path.unwrap_or(root), &error)),
            },
        };
        paths.push(path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned());
    }
    Ok(paths)
}

fn unreadable(path: impl AsRef<Path>, error: impl std::fmt::Display) -> Fault {
    Fault::of_file(path.as_ref().display(), format!("cannot be read: {error}"))
}

fn pack<S: Serializer>(files: &Folder, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(files.to_gzip().map_err(ser::Error::custom)?))
}

fn unpack<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Folder, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    Folder::from_gzip(&bytes).map_err(de::Error::custom)
}
