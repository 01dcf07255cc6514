//! Care of the store: collecting what nothing needs any more, and rotating the sealing key.
//!
//! A thing is collected only once it has been seen unused, and unchanged, for a whole grace period. Whoever is about
//! to point to a revision rewrites it first (`Shelf::renew`), which starts that period anew on any replica.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use sutler_catalog::Revision;
use sutler_store::{Kind, Record};

use crate::{
    Caller, Engine, Error, Result, codec,
    record::{Binding, Instance, Work},
    rollout::History,
    shelf::{folder_blob, pin_owner, revision_key},
};

pub(crate) struct Stamp {
    pub key: String,
    pub version: u64,
}

/// Since when each revision (with its version) and each blob has been seen unused.
#[derive(Default)]
pub(crate) struct Suspects {
    earlier: HashMap<(String, u64), Instant>,
    now: HashMap<(String, u64), Instant>,
}

impl Suspects {
    /// Clears those that the last round found in use.
    fn begin_round(&mut self) {
        self.earlier = std::mem::take(&mut self.now);
    }

    fn is_due(&mut self, name: &str, version: u64, grace: Duration) -> bool {
        let key = (name.to_owned(), version);
        let since = self.earlier.get(&key).copied().unwrap_or_else(Instant::now);
        self.now.insert(key, since);
        since.elapsed() >= grace
    }
}

impl Work {
    pub(crate) fn attachments(&self) -> impl Iterator<Item = &String> {
        self.status.resources.values().filter_map(|entry| entry.attachment.as_ref())
    }
}

impl Instance {
    /// Its own, and the one that an update is taking it to.
    pub(crate) fn revisions(&self) -> impl Iterator<Item = &String> {
        [&self.spec].into_iter().chain(&self.work.operation.target).map(|spec| &spec.revision)
    }
}

impl Engine {
    /// Every record of a kind, from the store. Fails rather than leave out one that cannot be read.
    pub(crate) async fn read_all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<(Stamp, T)>> {
        let records = self.store.list(kind).await?;
        if let Some(key) = self.store.unreadable(kind).first() {
            return Err(Error::Internal(format!("the {kind} record {key} cannot be read; restore or delete it first")));
        }
        let read =
            |record: Record| codec::decode(&record).map(|it| (Stamp { key: record.key, version: record.version }, it));
        records.into_iter().map(read).collect()
    }

    pub(crate) async fn collect(&self, suspects: &mut Suspects) -> Result<()> {
        suspects.begin_round();
        let grace = self.settings.collection_grace;
        // What may go is listed before what needs it, so that nothing newer is judged by older records.
        let blobs = self.store.blobs().await?;
        let revisions = self.read_all::<Revision>(Kind::Revision).await?;
        let (needed_revisions, mut needed_blobs) = self.needed().await?;
        let mut kept = HashSet::new();
        for (Stamp { key, version }, revision) in revisions {
            if !needed_revisions.contains(&key) && suspects.is_due(&key, version, grace) {
                match self.store.delete(Kind::Revision, &key, Some(version)).await {
                    Ok(()) => {
                        tracing::info!(service = revision.service, plan = revision.plan, revision = key, "collected");
                        self.shelf.forget(&key);
                        continue;
                    }
                    Err(sutler_store::Error::Conflict) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            needed_blobs.extend(revision.folders.values().map(|digest| folder_blob(digest)));
            kept.insert(key);
        }
        let is_unused = |name: &String| match pin_owner(name) {
            Some(revision) => !kept.contains(revision) && !needed_revisions.contains(revision),
            None => (name.starts_with("folder-") || name.starts_with("attachment-")) && !needed_blobs.contains(name),
        };
        let due: Vec<_> = blobs
            .into_iter()
            .map(|blob| blob.name)
            .filter(|name| is_unused(name) && suspects.is_due(name, 0, grace))
            .collect();
        for name in due {
            self.collect_blob(&name).await?;
        }
        Ok(())
    }

    /// Revision keys, and blob names.
    async fn needed(&self) -> Result<(HashSet<String>, HashSet<String>)> {
        let (mut revisions, mut blobs) = (HashSet::new(), HashSet::new());
        for plan in self.catalog().services.iter().flat_map(|service| &service.plans) {
            revisions.insert(revision_key(&plan.digest));
            blobs.extend(plan.revision.folders.values().map(|digest| folder_blob(digest)));
        }
        for (_, history) in self.read_all::<History>(Kind::Rollout).await? {
            revisions.extend(history.revisions().map(|digest| revision_key(digest)));
        }
        for (_, instance) in self.read_all::<Instance>(Kind::Composite).await? {
            revisions.extend(instance.revisions().map(|digest| revision_key(digest)));
            blobs.extend(instance.work.attachments().cloned());
        }
        for (_, binding) in self.read_all::<Binding>(Kind::Binding).await? {
            blobs.extend(binding.work.attachments().cloned());
        }
        Ok((revisions, blobs))
    }

    /// Blobs have no versions, so a folder that another replica took up at the last moment is put back.
    async fn collect_blob(&self, name: &str) -> Result<()> {
        let folder = if name.starts_with("folder-") { self.store.get_blob(name).await? } else { None };
        self.store.delete_blob(name).await?;
        if let Some(bytes) = folder {
            let uses_it =
                |(_, revision): &(Stamp, Revision)| revision.folders.values().any(|it| folder_blob(it) == name);
            if self.read_all(Kind::Revision).await.map_or(true, |revisions| revisions.iter().any(uses_it)) {
                self.store.put_blob(name, &bytes).await?;
            }
        }
        Ok(())
    }

    /// Seals everything under the newest key, and counts what it rewrote.
    pub async fn rotate_key(&self, caller: &Caller) -> Result<usize> {
        let answer = match caller.must_be_operator("rotate the sealing key") {
            Ok(()) => self.store.rotate_key().await.map_err(Error::from),
            Err(refusal) => Err(refusal),
        };
        self.audited(caller, "rotate-key", None, answer).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_period_starts_anew_after_a_use_or_a_write() {
        let grace = Duration::from_secs(5);
        let long_ago = Instant::now() - grace;
        let mut suspects = Suspects::default();
        suspects.now.extend(["idle", "used", "written"].map(|name| ((name.to_owned(), 1), long_ago)));
        suspects.begin_round();
        assert!(suspects.is_due("idle", 1, grace));
        assert!(!suspects.is_due("written", 2, grace));
        suspects.begin_round();
        assert!(!suspects.is_due("used", 1, grace));
    }
}
