//! A chart's files, with those of its subcharts.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Component, Path},
};

use flate2::read::GzDecoder;

/// Helm's own limit on a chart, unpacked.
const MOST_BYTES: u64 = 100 << 20;
const MOST_NESTED_ARCHIVES: usize = 16;

/// By path from the chart's root.
#[derive(Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

/// Splits a path into the folder of the chart or subchart that it belongs to, and the path within that.
pub fn split(path: &str) -> (&str, &str) {
    let mut rest = path;
    while let Some((_, inner)) = rest.strip_prefix("charts/").and_then(|it| it.split_once('/')) {
        rest = inner;
    }
    path.split_at(path.len() - rest.len())
}

impl Files {
    /// As they are in a folder.
    pub fn of_folder(root: &Path) -> io::Result<Self> {
        let mut files = Self::default();
        for entry in walkdir::WalkDir::new(root) {
            let entry = entry?;
            if let Some(path) = entry.path().strip_prefix(root).ok().filter(|_| entry.file_type().is_file()) {
                files.0.insert(path.to_string_lossy().into_owned(), fs::read(entry.path())?);
            }
        }
        Ok(files)
    }

    /// From a folder or an archive. A subchart's archive becomes a folder.
    pub fn unpacked(path: &Path) -> io::Result<Self> {
        let (mut files, mut room) = (Self::default(), MOST_BYTES);
        if path.is_file() {
            files.add_archive("", &fs::read(path)?, &mut room, 0)?;
            return Ok(files);
        }
        for (path, bytes) in Self::of_folder(path)?.0 {
            files.add(path, bytes, &mut room, 0)?;
        }
        Ok(files)
    }

    fn add(&mut self, path: String, bytes: Vec<u8>, room: &mut u64, depth: usize) -> io::Result<()> {
        match path.strip_suffix(".tgz").filter(|_| split(&path).1.starts_with("charts/")) {
            Some(folder) => self.add_archive(&format!("{folder}/"), &bytes, room, depth + 1)?,
            None => drop(self.0.insert(path, bytes)),
        }
        Ok(())
    }

    fn add_archive(&mut self, folder: &str, archive: &[u8], room: &mut u64, depth: usize) -> io::Result<()> {
        for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            let (path, mut bytes) = (entry.path()?.into_owned(), Vec::new());
            let left = room.checked_sub(entry.size() + 512).filter(|_| depth <= MOST_NESTED_ARCHIVES);
            *room = left.ok_or_else(|| io::Error::other("unpacked, it is larger or deeper than Helm allows"))?;
            // The first part is the chart's name.
            let inside: Vec<_> = path.components().skip(1).collect();
            if entry.header().entry_type().is_file() && inside.iter().all(|it| matches!(it, Component::Normal(_))) {
                entry.read_to_end(&mut bytes)?;
                let inside: std::path::PathBuf = inside.into_iter().collect();
                self.add(format!("{folder}{}", inside.to_string_lossy()), bytes, room, depth)?;
            }
        }
        Ok(())
    }

    /// Makes the folder, whole or not at all, unless it is there.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let parent = folder.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let draft = tempfile::tempdir_in(parent)?;
        for (path, bytes) in &self.0 {
            let path = draft.path().join(path);
            fs::create_dir_all(path.parent().unwrap_or(draft.path()))?;
            fs::write(&path, bytes)?;
            fs::File::open(path)?.sync_all()?;
        }
        fs::rename(draft.path(), folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
    }
}
