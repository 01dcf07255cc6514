//! A program's own folder, and the files that the catalog puts there.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{supervisor::Lock, unless_absent};

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// Outside the folder, where the program cannot remove it by accident.
    pub lock: PathBuf,
}

impl Folder {
    pub fn new(root: &Path, name: &str) -> Self {
        Self { path: root.join(name), lock: root.join(".locks").join(name) }
    }

    /// A folder that cannot be examined does not count as gone.
    pub fn is_gone(&self) -> bool {
        self.path.try_exists().is_ok_and(|exists| !exists)
    }

    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        self.remove_file(name)?;
        let path = self.reach(name)?;
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
    }

    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        unless_absent(fs::remove_file(self.reach(name)?))
    }

    /// Makes the folders on the way to a file, and follows no link that the program may have left there.
    fn reach(&self, name: &str) -> io::Result<PathBuf> {
        let mut path = self.path.clone();
        for part in Path::new(name).parent().into_iter().flatten() {
            path.push(part);
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ if path.symlink_metadata()?.is_dir() => {}
                _ => return Err(io::Error::other(format!("{} is a link or a file, not a folder", part.display()))),
            }
        }
        Ok(self.path.join(name))
    }

    pub async fn remove(&self) -> io::Result<()> {
        Lock::vacated(&self.lock).await?;
        unless_absent(tokio::fs::remove_dir_all(&self.path).await)?;
        Lock::remove(&self.lock)
    }
}
