//! The store for backups. It has restic's ways: a killed job leaves its lock, and a lock stops only a removal.

use std::collections::BTreeMap;

use sutler_compositions::job::{Repository, Snapshot};
use tokio::time::Instant;

use crate::{
    design::STORE,
    event_log::{EventLog, Happening, Rows},
    replicas::Calendar,
};

pub struct Vault {
    /// By the last part of the address, which for an instance is its slug.
    pub repositories: BTreeMap<String, FakeRepository>,
    pub away_until: Instant,
    event_log: EventLog,
    calendar: Calendar,
    made: u32,
}

#[derive(Default)]
pub struct FakeRepository {
    key: String,
    /// Oldest first.
    pub snapshots: Vec<(Snapshot, Contents)>,
    pub locks: usize,
}

#[derive(Clone)]
pub enum Contents {
    Rows(Rows),
    File(Vec<u8>),
}

/// What restic says.
pub type Answer<T> = Result<T, &'static str>;

pub const NO_REPOSITORY: &str = "there is no such repository";

fn name_of(repository: &Repository) -> String {
    repository.address.strip_prefix(&format!("{STORE}/")).expect("an address in the store").into()
}

impl Vault {
    pub fn new(event_log: EventLog, calendar: Calendar) -> Self {
        Self { repositories: BTreeMap::new(), away_until: Instant::now(), event_log, calendar, made: 0 }
    }

    pub fn open(&mut self, repository: &Repository) -> Answer<&mut FakeRepository> {
        if Instant::now() < self.away_until {
            return Err("the store cannot be reached");
        }
        let stored = self.repositories.get_mut(&name_of(repository)).ok_or(NO_REPOSITORY)?;
        if stored.key == repository.key { Ok(stored) } else { Err("the key is wrong") }
    }

    pub fn unlock_or_make(&mut self, repository: &Repository) -> Answer<()> {
        if self.open(repository).err() == Some(NO_REPOSITORY) {
            self.repositories.insert(
                name_of(repository),
                FakeRepository { key: repository.key.clone(), ..FakeRepository::default() },
            );
        }
        self.open(repository).map(|stored| stored.locks = 0)
    }

    pub fn save(&mut self, repository: &Repository, tag: &str, contents: Contents) -> Answer<Snapshot> {
        self.made += 1;
        let id = format!("{:08x}{:056x}", self.made, 0);
        let snapshot = Snapshot { id: id.clone(), at: self.calendar.now(), bytes: 1, tag: tag.into() };
        self.open(repository)?.snapshots.push((snapshot.clone(), contents.clone()));
        if let Contents::Rows(rows) = contents {
            self.event_log.note(|| Happening::Saved { slug: name_of(repository), id, rows });
        }
        Ok(snapshot)
    }

    pub fn list(&mut self, repository: &Repository) -> Answer<Vec<Snapshot>> {
        Ok(self.open(repository)?.snapshots.iter().map(|(snapshot, _)| snapshot.clone()).collect())
    }

    pub fn read(&mut self, repository: &Repository, id: &str) -> Answer<Contents> {
        let found = self.open(repository)?.snapshots.iter().rfind(|(it, _)| it.id == id || id == "latest");
        found.map(|(_, contents)| contents.clone()).ok_or("there is no such snapshot")
    }

    pub fn forget(&mut self, repository: &Repository, ids: &[String]) -> Answer<()> {
        let event_log = self.event_log.clone();
        let stored =
            Some(self.open(repository)?).filter(|stored| stored.locks == 0).ok_or("the repository is locked")?;
        for (Snapshot { id, .. }, contents) in stored.snapshots.extract_if(.., |(it, _)| ids.contains(&it.id)) {
            if matches!(contents, Contents::Rows(_)) {
                event_log.note(|| Happening::Forgotten { slug: name_of(repository), id });
            }
        }
        Ok(())
    }
}
