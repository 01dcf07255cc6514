//! Runs a program that can do no harm by outliving the broker. That saves starting a supervisor for it.

use std::{io, process::Stdio};

use sutler_compositions::host::Output;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{
    Ending, Job, STDOUT_LIMIT,
    supervise::{STDERR_LIMIT, command},
};

/// Ends a program that loops after the broker has died.
#[cfg(target_os = "linux")]
const CPU_SECONDS: u64 = 300;

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

/// Dropping the future kills the program.
pub async fn run(job: &Job, stdin: &[u8]) -> Result<Output, Ending> {
    let mut command = tokio::process::Command::from(command(job)?);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    #[cfg(target_os = "linux")]
    if let Some(pid) = child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed())) {
        let limit = rustix::process::Rlimit { current: Some(CPU_SECONDS), maximum: Some(CPU_SECONDS) };
        // It may have ended already.
        let _ = rustix::process::prlimit(Some(pid), rustix::process::Resource::Cpu, limit);
    }
    let input = child.stdin.take();
    let feed = async move {
        if let Some(mut input) = input {
            // A program need not read all of it.
            let _ = input.write_all(stdin).await;
        }
    };
    let ((), stdout, stderr) =
        tokio::join!(feed, read(child.stdout.take(), STDOUT_LIMIT), read(child.stderr.take(), STDERR_LIMIT));
    let (stdout, stderr) = (stdout?, stderr?);
    if stdout.len() > STDOUT_LIMIT {
        return Err(Ending::TooMuchOutput);
    }
    Ok(Output { code: child.wait().await?.code(), stdout, stderr })
}
