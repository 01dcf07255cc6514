//! Carries on after a run that was cut off.

use std::{fs, io, path::Path, time::Duration};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
};
use sutler_compositions::{
    host::Host,
    provider::{Error, Request, Result},
};

use crate::{
    apply::save,
    memo::Memo,
    messages::listed,
    provider::Tofu,
    spec::Spec,
    workspace::{STATE, Workspace, on_disk, read_state},
};

const LOCK_POLL: Duration = Duration::from_millis(100);

/// How `tofu import` says that there is nothing to adopt.
const NOTHING_TO_IMPORT: [&str; 2] = ["non-existent remote object", "does not exist in the configuration"];

pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// OpenTofu removes its note about the lock once it has written its last state.
pub fn ended_cleanly(folder: &Path) -> bool {
    folder.exists() && !folder.join(format!(".{STATE}.lock.info")).exists()
}

/// OpenTofu holds a lock on the state file, which the system releases however the process ends.
pub fn is_running(folder: &Path) -> io::Result<bool> {
    let state = match fs::OpenOptions::new().write(true).open(folder.join(STATE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        state => state?,
    };
    match fcntl_lock(&state, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(false),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Waits for the run that the memo names to end, and stores the last state that it wrote.
pub async fn collect(tofu: &Tofu, memo: &mut Memo, host: &dyn Host) -> Result<()> {
    let Some(run) = memo.running.take() else { return Ok(()) };
    let folder = tofu.runs.join(&run.folder);
    if !folder.exists() {
        // It ran on another disk, where it may still be winding down.
        tokio::time::sleep(tofu.settings.foreign_run_wait).await;
    }
    loop {
        let folder = folder.clone();
        if !on_disk(move || is_running(&folder)).await? {
            break;
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
    // Even a gentle stop may cancel a call that the cloud then carries out.
    memo.unrecorded.extend(run.creates);
    // After a power cut, the folder may lack what was last written to it.
    if !ended_cleanly(&folder) || run.boot != boot_id() {
        memo.unreported = true;
        memo.unrecorded_replacements.extend(run.replaces);
    }
    save(read_state(&folder).await?, memo, host).await?;
    if let Err(error) = tokio::fs::remove_dir_all(&folder).await {
        tracing::debug!(%error, "the work folder of an interrupted run was not removed");
    }
    Ok(())
}

/// Imports what an interrupted run may have left, as far as `imports` names it. If that run's last state is lost
/// and something may still be unrecorded, fails once to say so.
pub async fn adopt(
    workspace: &Workspace<'_>,
    spec: &Spec,
    request: &Request,
    memo: &mut Memo,
    host: &dyn Host,
) -> Result<()> {
    if memo.unrecorded.is_empty() && !memo.unreported && !request.permits.adopt {
        return Ok(());
    }
    let known = workspace.addresses().await?;
    memo.unrecorded.retain(|address| !known.contains(address));
    for (address, id) in spec.imports.iter().filter(|(address, _)| !known.contains(*address)) {
        if memo.unrecorded.remove(address) || request.permits.adopt {
            match workspace.run("import", &["--", address, id]).await {
                Err(error) if !NOTHING_TO_IMPORT.iter().any(|words| error.message.contains(words)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    // These are in the state either way, so nothing tells whether it has the old thing or the new.
    memo.unrecorded.append(&mut memo.unrecorded_replacements);
    let report = std::mem::take(&mut memo.unreported) && !memo.unrecorded.is_empty();
    save(workspace.state().await?, memo, host).await?;
    if report {
        let error = with_unrecorded(Error::permanent("OpenTofu was cut off before its last state was stored"), memo);
        tracing::warn!(resource = request.name, "{error}");
        return Err(error);
    }
    Ok(())
}

pub fn with_unrecorded(error: Error, memo: &Memo) -> Error {
    if memo.unrecorded.is_empty() {
        return error;
    }
    error.map_message(|message| format!(
        "{message}. An interrupted run may have left these unrecorded: {}. To adopt one, give its address and id under \
         the resource's `imports` in the catalog; or remove it by hand. Then try again",
        listed(&memo.unrecorded)
    ))
}
