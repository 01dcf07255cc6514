//! The broker's end of one run. It has a thread of its own, so that a busy runtime does not look like a frozen one.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::process::{Signal, kill_process_group};
use tokio::sync::oneshot;

use super::{
    MayAct,
    lock::parse_group,
    wire::{BEAT, Ending, Job, RECEIVED, Report, STOP},
};

const BEAT_EVERY: Duration = Duration::from_millis(100);

pub struct Finished {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub struct Link {
    pub socket: UnixStream,
    pub job: Job,
    pub stdin: Vec<u8>,
    pub may_act: MayAct,
    pub started: Option<oneshot::Sender<()>>,
}

impl Link {
    /// Returns once the supervising process has ended.
    pub fn attend(mut self, supervise_command: &[String], far_end: UnixStream) -> io::Result<Finished> {
        let mut process = spawn(supervise_command, far_end)?;
        let mut answer = Vec::new();
        // A broken conversation shows as an answer that is cut short.
        let _ = self.converse(&mut answer);
        let mut parts = answer.splitn(3, |byte| *byte == b'\n');
        let group = parts.next().and_then(|line| parse_group(str::from_utf8(line).ok()?));
        let finished = parts.next().zip(parts.next()).and_then(|(report, output)| parse(report, output));
        if finished.is_some() {
            let _ = self.socket.write_all(&[RECEIVED]);
        } else if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let status = process.wait()?;
        finished.ok_or_else(|| io::Error::other(format!("its supervising process ended early ({status})")))
    }

    fn converse(&mut self, answer: &mut Vec<u8>) -> io::Result<()> {
        let order = [serde_json::to_vec(&self.job)?.as_slice(), b"\n", &self.stdin].concat();
        self.socket.write_all(&order)?;
        let resident = self.job.lock.is_some();
        self.socket.set_read_timeout((!resident).then_some(BEAT_EVERY))?;
        let mut chunk = vec![0; 64 << 10];
        loop {
            match self.socket.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(length) => answer.extend_from_slice(&chunk[..length]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    // This fails once the run has been dropped, and then its end is still waited for.
                    let may_run = resident || self.job.read_only || (self.may_act)();
                    let _ = self.socket.write_all(&[if may_run { BEAT } else { STOP }]);
                }
                Err(error) => return Err(error),
            }
            if let Some(started) = self.started.take_if(|_| answer.first().is_some_and(u8::is_ascii_digit)) {
                let _ = started.send(());
            }
        }
    }
}

fn spawn(supervise_command: &[String], far_end: UnixStream) -> io::Result<Child> {
    let (program, arguments) = supervise_command.split_first().ok_or(ErrorKind::InvalidInput)?;
    Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(OwnedFd::from(far_end))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0) // Out of reach of what kills or freezes the broker's group.
        .spawn()
        .map_err(|error| io::Error::other(format!("its supervising process {program} did not start: {error}")))
}

fn parse(report: &[u8], output: &[u8]) -> Option<Finished> {
    let report: Report = serde_json::from_slice(report).ok()?;
    let (stdout, stderr) = output.split_at_checked(report.stdout_length)?;
    (stderr.len() == report.stderr_length).then(|| Finished {
        ending: report.ending,
        stdout: stdout.to_vec(),
        stderr: stderr.to_vec(),
    })
}
