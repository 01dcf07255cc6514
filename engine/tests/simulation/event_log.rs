//! What happens to records, data, jobs and backups, in one order. The checker reads it afterwards.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use sutler_store::Kind;
use tokio::time::Instant;

use crate::jobs::Task;

/// What is on a disk or in a backup. Each write of a tenant's adds a row with a new number.
pub type Rows = BTreeSet<u64>;

pub enum Happening {
    /// Without a body, it is removed.
    Record {
        kind: Kind,
        key: String,
        body: Option<Vec<u8>>,
    },
    /// `rows` are all that the instance's disks hold now.
    Contents {
        slug: String,
        rows: Rows,
        cause: Cause,
    },
    JobStarted {
        slug: String,
        name: String,
        task: Task,
    },
    JobEnded {
        slug: String,
        task: Task,
        is_done: bool,
        locks: usize,
    },
    /// Nothing is left of it.
    JobGone {
        slug: String,
        name: String,
    },
    Saved {
        slug: String,
        id: String,
        rows: Rows,
    },
    Forgotten {
        slug: String,
        id: String,
    },
    /// A broker could not list a repository, or read its login.
    StoreMissed,
    ClusterLost,
}

pub enum Cause {
    Tenant(Rows),
    Job,
    /// The engine has deleted or wiped the disk with this uid, which held these.
    Destroyed(u64, Rows),
    Robbed,
}

/// The default one notes nothing.
#[derive(Clone, Default)]
pub struct EventLog(Option<Arc<Mutex<Vec<Entry>>>>);

type Entry = (Instant, Happening);

impl EventLog {
    pub fn new(is_kept: bool) -> Self {
        Self(is_kept.then(Arc::default))
    }

    pub fn note(&self, happening: impl FnOnce() -> Happening) {
        self.0.iter().zip([happening]).for_each(|(all, happening)| all.lock().push((Instant::now(), happening())));
    }

    pub fn take(&self) -> Vec<Entry> {
        self.0.iter().flat_map(|all| std::mem::take(&mut *all.lock())).collect()
    }
}
