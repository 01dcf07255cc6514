//! The files around the database: its folder, its lock and its key.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};

use crate::backend::KeyHome;
use crate::{Error, Result};

const PRIVATE: u32 = 0o600;
/// Three seconds, which is long enough for a predecessor that is just ending.
const LOCK_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(300);

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(PRIVATE).open(path)
}

/// Makes the folder and an empty private file, whose mode SQLite copies to the WAL. Returns the real path, so that
/// a symbolic link leads to the same lock and key.
pub(super) fn prepare(path: &Path) -> io::Result<PathBuf> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    // An existing file is not opened: closing it would drop the locks that SQLite holds on it in this process.
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a file")),
        Ok(found) if found.len() == 0 => fs::set_permissions(path, fs::Permissions::from_mode(PRIVATE))?,
        Ok(_) => {}
        Err(_) => drop(open_private(path)?),
    }
    path.canonicalize()
}

/// The kernel releases the lock when the process ends, however it ends.
pub(super) async fn lock(database: &Path) -> Result<File> {
    let file = open_private(&database.with_added_extension("lock")).map_err(Error::caused_by)?;
    let try_lock = || async { file.try_lock() };
    match try_lock.retry(LOCK_RETRIES).when(|error| matches!(error, TryLockError::WouldBlock)).await {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Error::unavailable("it is in use by another Sutler; replicas need `--state kubernetes`"))
        }
        Err(TryLockError::Error(error)) => Err(Error::caused_by(error)),
    }
}

pub(crate) struct KeyFile {
    path: PathBuf,
    /// The database's lock keeps other processes out, and this keeps swaps within ours apart.
    swapping: tokio::sync::Mutex<()>,
}

impl KeyFile {
    pub(super) fn beside(database: &Path) -> KeyFile {
        KeyFile { path: database.with_added_extension("key"), swapping: Default::default() }
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{text}")?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        File::open(folder)?.sync_all()
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::caused_by(error).at(self)
    }
}

impl std::fmt::Display for KeyFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

#[async_trait]
impl KeyHome for KeyFile {
    async fn read(&self) -> Result<Option<String>> {
        match tokio::fs::read_to_string(&self.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some).map_err(|error| self.failed(error)),
        }
    }

    async fn swap(&self, expected: Option<&str>, text: &str) -> Result<()> {
        let _alone = self.swapping.lock().await;
        if self.read().await?.as_deref() != expected {
            return Err(Error::Conflict);
        }
        self.replace(text).map_err(|error| self.failed(error))
    }
}
