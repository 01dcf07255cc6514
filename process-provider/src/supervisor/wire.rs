//! What the broker and its `sutler supervise` say to each other, over the socket that is the latter's stdin.
//!
//! The broker sends a `Job` line, the program's stdin, and then single bytes. The answer is a line with the
//! program's process id (empty if it never started), a `Report` line, stdout and stderr.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use sutler_compositions::host::Stop;

/// The broker lives and may act.
pub const BEAT: u8 = b'.';
pub const STOP: u8 = b's';
/// The broker has the report, and will remove the scratch folder itself.
pub const RECEIVED: u8 = b'r';

#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: Option<PathBuf>,
    pub stdin_length: u64,
    pub stop: Stop,
    pub read_only: bool,
    pub scratch: Option<PathBuf>,
    /// Makes the program a resident: it runs under this `Lock`, needs no heartbeats, and the tail of all its
    /// output is reported as stderr.
    pub lock: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ending: Ending,
    pub stdout_length: usize,
    pub stderr_length: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// By itself. There is no code if a signal ended it.
    Exited(Option<i32>),
    NotStarted {
        cause: String,
        permanent: bool,
    },
    Stopped,
    Silence,
    TooMuchOutput,
}
