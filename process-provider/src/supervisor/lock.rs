//! Keeps two copies of a resident program from running at once, across restarts of the broker.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::Path,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{create_private_dir, unless_absent};

pub const RETRY: Duration = Duration::from_millis(20);

/// Two locked files in one folder.
pub struct Lock {
    /// Held by the supervising process. Its text is the program's process group.
    supervisor: File,
    /// Also held by the program, as its stdin, so that it outlasts a supervising process that was killed.
    program: File,
}

impl Lock {
    /// `None` while an earlier copy runs. If nothing supervises that copy any more, it is killed.
    pub fn try_take(folder: &Path) -> io::Result<Option<Self>> {
        create_private_dir(folder)?;
        let Some(supervisor) = try_lock(&folder.join("supervisor"))? else { return Ok(None) };
        let program = try_lock(&folder.join("program"))?;
        if program.is_none()
            && let Some(orphan) = parse_group(&io::read_to_string(&supervisor)?)
        {
            let _ = kill_process_group(orphan, Signal::KILL);
        }
        supervisor.set_len(0)?;
        Ok(program.map(|program| Self { supervisor, program }))
    }

    /// Waits until no copy runs.
    pub async fn vacated(folder: &Path) -> io::Result<()> {
        loop {
            if let Some(lock) = Self::try_take(folder)? {
                // Closing is not enough: a child that another thread is starting holds copies until its exec.
                return lock.program.unlock().and_then(|()| lock.supervisor.unlock());
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    pub fn remove(folder: &Path) -> io::Result<()> {
        unless_absent(fs::remove_dir_all(folder))
    }

    pub fn for_program(&self) -> io::Result<File> {
        self.program.try_clone()
    }

    pub fn record(&self, group: u32) -> io::Result<()> {
        self.supervisor.write_all_at(group.to_string().as_bytes(), 0)
    }

    pub fn clear(&self) -> io::Result<()> {
        self.supervisor.set_len(0)
    }
}

/// Never 1 or less, which `kill` would take to mean many processes.
pub fn parse_group(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|id| *id > 1).and_then(Pid::from_raw)
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
