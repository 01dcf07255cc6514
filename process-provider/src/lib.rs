//! Local programs as resources, and the supervision of every child program.

mod port;
mod process;
mod supervisor;

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use supervisor::{GRACE, SILENCE, Supervisor, supervise_main};
use sutler_compositions::{kind::Kind, provider::Provider};

pub fn kinds() -> Vec<Kind> {
    vec![process::kind(), port::kind()]
}

/// `dir` holds the programs' data, so it must last as long as the state does. `allowed` applies to `process` only.
pub fn providers(supervisor: Arc<Supervisor>, dir: PathBuf, allowed: bool) -> Vec<Arc<dyn Provider>> {
    let dir = std::path::absolute(&dir).unwrap_or(dir);
    let ports = port::Ports::new(dir.join(".ports"));
    vec![Arc::new(process::Processes::new(supervisor, dir, allowed)), Arc::new(ports)]
}

fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For removals, which succeed if the thing is already gone.
fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
