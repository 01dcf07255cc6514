//! Bounds how many runs there are at once.

use std::{fs, path::Path};

use tokio::sync::{Semaphore, SemaphorePermit};

/// What a run with a large cloud provider takes.
const RUN_BYTES: u64 = 1 << 30;
/// Left for Sutler itself and for Helm.
const RESERVED_BYTES: u64 = 512 << 20;

pub struct Pool {
    shared: Semaphore,
    urgent: Semaphore,
}

impl Pool {
    pub fn new(runs: Option<usize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runs = runs.unwrap_or_else(|| shared_slots(memory().unwrap_or(0), cores));
        Self { shared: Semaphore::new(runs), urgent: Semaphore::new(1) }
    }

    pub async fn slot(&self, urgent: bool) -> SemaphorePermit<'_> {
        let slot = tokio::select! {
            biased;
            slot = self.urgent.acquire(), if urgent => slot,
            slot = self.shared.acquire() => slot,
        };
        slot.expect("the pool is never closed")
    }

    /// For work that can be put off, and should never queue.
    pub fn spare_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.shared.try_acquire().ok()
    }
}

fn shared_slots(memory: u64, cores: usize) -> usize {
    let fitting = usize::try_from(memory.saturating_sub(RESERVED_BYTES) / RUN_BYTES).unwrap_or(usize::MAX);
    // One is the urgent slot. Runs mostly wait for a cloud, so there may be more of them than cores.
    fitting.saturating_sub(1).clamp(1, 4 * cores)
}

/// The least of the machine's memory and the limits of the control groups around this process.
fn memory() -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let machine = read("/proc/meminfo".as_ref())
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok())
        .map(|kibibytes| kibibytes * 1024);
    let groups = read("/proc/self/cgroup".as_ref());
    let own = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or(""));
    let root = Path::new("/sys/fs/cgroup");
    let files = own.ancestors().map(|group| root.join(group).join("memory.max"));
    let files = files.chain([root.join("memory/memory.limit_in_bytes")]);
    files.filter_map(|file| read(&file).trim().parse().ok()).chain(machine).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_memory() {
        assert_eq!([0, 2, 4, 8, 64].map(|gibibytes| shared_slots(gibibytes << 30, 2)), [1, 1, 2, 6, 8]);
    }

    #[tokio::test]
    async fn a_bind_passes_a_full_pool() {
        let pool = Pool::new(Some(1));
        let _slow = pool.slot(false).await;
        assert!(pool.spare_slot().is_none());
        tokio::select! {
            biased;
            _ = pool.slot(false) => panic!("the pool is full"),
            _ = pool.slot(true) => {}
        }
    }
}
