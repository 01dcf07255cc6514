//! What the kernel tells of a process.

use std::{fs, path::PathBuf, time::Duration};

/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn cpu(self) -> Duration {
        TICK * (self.stat(14) + self.stat(15))
    }

    /// Of the children that have ended.
    pub fn children_cpu(self) -> Duration {
        TICK * (self.stat(16) + self.stat(17))
    }

    /// Changes whenever a child starts or ends, since no program runs without a page fault.
    pub fn trace_of_children(self) -> (u32, String) {
        (self.stat(11), self.threads().filter_map(|thread| fs::read_to_string(thread.join("children")).ok()).collect())
    }

    pub fn resident_mib(self) -> f64 {
        self.memory("VmRSS")
    }

    /// The resident memory that is not a file's, such as the program's own code.
    pub fn anonymous_mib(self) -> f64 {
        self.memory("RssAnon")
    }

    pub fn peak_mib(self) -> f64 {
        self.memory("VmHWM")
    }

    /// Each SQLite connection has a thread, which sleeps until it is sent a statement.
    pub fn sqlite_wake_ups(self) -> u64 {
        let statuses = self.threads().filter_map(|thread| fs::read_to_string(thread.join("status")).ok());
        let workers: Vec<_> = statuses.filter(|status| status.starts_with("Name:\tsqlx-sqlite")).collect();
        assert!(!workers.is_empty(), "the threads of the database were not found");
        workers.iter().map(|status| field(status, "voluntary_ctxt_switches")).sum()
    }

    fn threads(self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(format!("/proc/{}/task", self.0)).expect("a running process").flatten().map(|it| it.path())
    }

    fn memory(self, name: &str) -> f64 {
        field(&self.read("status"), name) as f64 / 1024.0
    }

    /// Numbered as in proc(5).
    fn stat(self, number: usize) -> u32 {
        let stat = self.read("stat");
        let field = stat.rsplit_once(") ").and_then(|(_, from_third)| from_third.split(' ').nth(number - 3));
        field.and_then(|field| field.parse().ok()).expect("a number")
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).expect("a running process")
    }
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).expect("a number")
}
