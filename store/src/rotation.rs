//! Key rotation. Each step leaves state that opens, so it may be cut short at any point and run again.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};

use crate::backend::Table;
use crate::keys::{self, KeyId};
use crate::vault::Vault;
use crate::{Error, Result, envelope};

const PARALLEL_ROWS: usize = 8;
/// More passes than this mean that some replica keeps writing under another key.
const MAX_PASSES: usize = 10;

/// What the passes of one rotation have found.
#[derive(Default)]
struct Progress {
    /// The versions known to be under the new key, which later passes need not read again.
    done: HashMap<(Table, String), u64>,
    resealed: usize,
}

enum Outcome {
    Gone,
    Already(u64),
    Resealed(u64),
    Unreadable(Error),
}

impl Vault {
    pub async fn rotate(&self) -> Result<usize> {
        self.make_key().await?;
        let key = self.switch_to_newest().await?;
        drop(self.writes.write().await);
        self.backend.let_replicas_catch_up().await;

        let mut progress = Progress::default();
        for _ in 0..MAX_PASSES {
            let before = progress.resealed;
            self.reseal_all(key, &mut progress).await?;
            let (current, mut seal) = self.read_seal().await?;
            if current.key != key {
                return Err(Error::unavailable("another key rotation took over from this one"));
            }
            if progress.resealed == before {
                seal.needed = vec![key];
                seal.write(&*self.backend, &self.ring(), key, Some(current.version)).await?;
                return Ok(progress.resealed);
            }
        }
        Err(Error::unavailable("a replica still seals under an old key; restart it and rotate again"))
    }

    /// Old keys stay in their home, where they keep backups readable.
    async fn make_key(&self) -> Result<()> {
        let Some(home) = &self.home else { return Ok(()) };
        let old = home.read().await?.ok_or_else(|| Error::Unreadable(format!("{home} is gone; restore it")))?;
        let kept = old.trim_start_matches('\u{feff}').trim();
        home.swap(Some(&old), &format!("{},{kept}", keys::new_key_text()?)).await?;
        self.reload().await
    }

    async fn switch_to_newest(&self) -> Result<KeyId> {
        loop {
            let (current, mut seal) = self.read_seal().await?;
            let ring = self.ring();
            let newest = ring.newest();
            if current.key == newest {
                return Ok(newest);
            }
            seal.needed.push(newest);
            match seal.write(&*self.backend, &ring, newest, Some(current.version)).await {
                Ok(_) | Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// An unreadable row fails the pass, but only after all others have been moved to the new key.
    async fn reseal_all(&self, key: KeyId, progress: &mut Progress) -> Result<()> {
        let mut unreadable = None;
        for table in Table::all().filter(|table| *table != Table::Seal) {
            let mut entries = self.backend.entries(table).await?;
            entries.retain(|entry| progress.done.get(&(table, entry.key.clone())) != Some(&entry.version));
            let outcomes: Vec<_> = stream::iter(entries)
                .map(|entry| async move { self.reseal(table, &entry.key, key).await.map(|done| (entry.key, done)) })
                .buffer_unordered(PARALLEL_ROWS)
                .try_collect()
                .await?;
            for (name, outcome) in outcomes {
                progress.resealed += usize::from(matches!(outcome, Outcome::Resealed(_)));
                match outcome {
                    Outcome::Already(version) | Outcome::Resealed(version) => {
                        progress.done.insert((table, name), version);
                    }
                    Outcome::Unreadable(error) => unreadable = Some(error),
                    Outcome::Gone => {}
                }
            }
        }
        unreadable.map_or(Ok(()), Err)
    }

    async fn reseal(&self, table: Table, name: &str, key: KeyId) -> Result<Outcome> {
        loop {
            let Some(row) = self.backend.get(table, name).await? else { return Ok(Outcome::Gone) };
            if envelope::key_id(&row.content.sealed) == Ok(key) {
                return Ok(Outcome::Already(row.version));
            }
            let body = match self.unseal(table, &row).await {
                Err(error @ Error::Unreadable(_)) => return Ok(Outcome::Unreadable(error)),
                body => body?,
            };
            match self.put(table, name, row.content.summary, &body, Some(row.version)).await {
                Err(Error::Conflict) => {}
                written => return written.map(Outcome::Resealed),
            }
        }
    }
}
