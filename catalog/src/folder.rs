//! Files in memory, and their one reproducible form as bytes.

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use sutler_compositions::digest;

use crate::limits::{CATALOG_BYTES, CATALOG_FILES, DEPTH, MIB};

/// The most that a folder within the limits takes as an archive, with its headers and padding.
pub(crate) const ARCHIVE_BYTES: usize = CATALOG_BYTES + CATALOG_FILES * 3072;

/// Plain files by relative path, such as a chart or a module. It is always within the limits, and no path leaves it.
#[derive(Clone, Default, PartialEq)]
pub struct Folder {
    files: BTreeMap<String, File>,
    size: usize,
}

#[derive(Clone, PartialEq)]
struct File {
    bytes: Arc<[u8]>,
    executable: bool,
}

impl File {
    fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }
}

impl Folder {
    /// Adds a file, reading no more of it than the limits allow.
    pub fn add(&mut self, path: &str, content: impl Read, executable: bool) -> io::Result<()> {
        let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
        if !path.split('/').all(plain) || path.split('/').count() > DEPTH || path.len() > 1024 {
            return Err(invalid(format!("{path:?} is not a plain path inside the folder")));
        }
        if self.files.contains_key(path) {
            return Err(invalid(format!("{path} occurs twice")));
        }
        if self.files.len() == CATALOG_FILES {
            return Err(invalid(format!("a catalog may have at most {CATALOG_FILES} files")));
        }
        let mut bytes = Vec::new();
        let room = CATALOG_BYTES - self.size;
        if content.take(room as u64 + 1).read_to_end(&mut bytes)? > room {
            return Err(invalid(format!("a catalog may hold at most {} MiB", CATALOG_BYTES / MIB)));
        }
        self.size += bytes.len();
        self.files.insert(path.to_owned(), File { bytes: bytes.into(), executable });
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(path, file)| (path.as_str(), &*file.bytes))
    }

    /// What lies below `path`, if anything does.
    pub(crate) fn below(&self, path: &str) -> Option<Folder> {
        let prefix = format!("{path}/");
        let inside = self.files.range(prefix.clone()..);
        let files: BTreeMap<_, _> =
            inside.map_while(|(path, file)| Some((path.strip_prefix(&prefix)?.to_owned(), file.clone()))).collect();
        let size = files.values().map(|file| file.bytes.len()).sum();
        (!files.is_empty()).then_some(Folder { files, size })
    }

    /// The SHA-256 of `to_bytes`.
    pub fn digest(&self) -> String {
        digest::of_bytes(&self.to_bytes())
    }

    /// A tar archive that depends only on paths, contents and executable bits.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.archive(Vec::new()).expect("checked paths can be archived in memory")
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Folder> {
        Self::from_archive(bytes)
    }

    pub(crate) fn to_gzip(&self) -> io::Result<Vec<u8>> {
        self.archive(GzEncoder::new(Vec::new(), Compression::default()))?.finish()
    }

    pub(crate) fn from_gzip(bytes: &[u8]) -> io::Result<Folder> {
        Self::from_archive(GzDecoder::new(bytes))
    }

    /// Writes the files below `into`, which is made if need be. It overwrites no file.
    pub fn unpack(&self, into: &Path) -> io::Result<()> {
        fs::create_dir_all(into)?;
        for (path, file) in &self.files {
            let target = into.join(path);
            fs::create_dir_all(target.parent().unwrap_or(into))?;
            fs::File::options().write(true).create_new(true).mode(file.mode()).open(target)?.write_all(&file.bytes)?;
        }
        Ok(())
    }

    fn archive<W: Write>(&self, out: W) -> io::Result<W> {
        let mut archive = tar::Builder::new(out);
        for (path, file) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(file.bytes.len() as u64);
            header.set_mode(file.mode());
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            archive.append_data(&mut header, path, &*file.bytes)?;
        }
        archive.into_inner()
    }

    fn from_archive(archive: impl Read) -> io::Result<Folder> {
        let mut folder = Folder::default();
        for entry in tar::Archive::new(archive.take(ARCHIVE_BYTES as u64)).entries()? {
            let entry = entry?;
            let path = String::from_utf8(entry.path_bytes().into_owned()).map_err(invalid)?;
            if !entry.header().entry_type().is_file() {
                return Err(invalid(format!("{path} is not a plain file")));
            }
            let (executable, size) = (entry.header().mode()? & 0o100 != 0, folder.size as u64 + entry.size());
            folder.add(&path, entry, executable)?;
            if folder.size as u64 != size {
                return Err(invalid(format!("{path} is cut short")));
            }
        }
        Ok(folder)
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.keys()).finish()
    }
}

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.to_string())
}
