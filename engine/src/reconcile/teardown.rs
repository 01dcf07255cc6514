//! Deletes resources, each only after all that read it.

use std::collections::HashSet;

use futures::future::join_all;
use sutler_compositions::{
    provider::{Deletion, Permits, Result},
    secrets::Secrets,
};

use super::{Lent, converge::Pass, verdict::Verdict};
use crate::{Condition, OperationKind, Standing, matching::Entries, record::Entry};

impl Pass<'_> {
    /// Marks what a change has left over. From then on it is deleted, whatever else happens.
    pub fn doom(&self, serials: &[u32]) {
        self.journal.status(|status| {
            for serial in serials {
                status.resources.entry(*serial).and_modify(|entry| entry.doomed = true);
            }
        });
    }

    pub async fn prune(&self) -> Verdict {
        self.tear_down(|entry| entry.doomed, &Entries::new()).await
    }

    /// `replayed` has the specs with today's secrets, since a login may have been rotated.
    pub async fn tear_down(&self, is_chosen: impl Fn(&Entry) -> bool, replayed: &Entries) -> Verdict {
        let mut verdict = Verdict::default();
        let mut tried = HashSet::new();
        let mut attachments: Vec<String> = Vec::new();
        loop {
            let entries = self.journal.status(|status| status.resources.clone());
            let (chosen, staying): (Entries, Entries) = entries.into_iter().partition(|(_, entry)| is_chosen(entry));
            let round = next_round(&chosen, &tried, verdict.is_ready());
            // Also stores what is gone, before the server that it was in goes too.
            if (!round.is_empty() || !attachments.is_empty())
                && let Err(error) = self.journal.intend().await
            {
                return Verdict::of_error(error.into());
            }
            for name in attachments.drain(..) {
                let _ = self.journal.engine.store.delete_blob(&name).await;
            }
            if round.is_empty() {
                return verdict;
            }
            let deletions = round.into_iter().map(|(serial, stored)| {
                let current = replayed.get(&serial).filter(|current| current.is_same_thing(stored));
                let lent =
                    Lent::new(self.journal, self.site.slug, self.pinned, serial, current.unwrap_or(stored).clone());
                let lives_on = staying.values().any(|other| other.is_same_thing(stored));
                async move {
                    let deletion = if lives_on { Ok(Deletion::Gone) } else { self.delete(&lent, serial, stored).await };
                    (serial, stored, deletion, lent.attachment_name())
                }
            });
            for (serial, entry, deletion, attachment) in join_all(deletions).await {
                tried.insert(serial);
                let named = |cause: &str| {
                    format!("{}: {}", entry.address, secrets_of(entry, replayed.get(&serial)).scrub(cause))
                };
                if deletion.is_ok() && self.operation.kind == OperationKind::Delete {
                    // Should the rest be refused, the instance is no longer whole.
                    let condition = Condition { standing: Standing::Degraded, message: "it is partly deleted".into() };
                    self.journal.status(|status| status.condition = condition);
                }
                match deletion {
                    Ok(Deletion::Gone | Deletion::Kept(_)) => {
                        self.journal.status(|status| status.resources.remove(&serial));
                        attachments.extend(attachment);
                    }
                    Ok(Deletion::Waiting(cause)) => verdict.waiting.push(named(&cause)),
                    Err(error) if error.permanent => verdict.refuse(named(&error.message)),
                    Err(error) => verdict.add_error(false, named(&error.message)),
                }
            }
        }
    }

    async fn delete(&self, lent: &Lent<'_>, serial: u32, entry: &Entry) -> Result<Deletion> {
        if self.operation.abandon || entry.policy.keep || entry.policy.observe {
            forget(lent).await;
            return Ok(Deletion::Gone);
        }
        let request =
            lent.request(Permits { destroy: true, ..Permits::default() }, self.operation.is_running()).await?;
        let deletion = lent.provider()?.delete(&request, lent).await?;
        if deletion == Deletion::Gone {
            self.leave_sweep(serial, &lent.entry()).await?;
        }
        Ok(deletion)
    }
}

/// Nothing outside changes, so a cluster that is no longer known is no obstacle.
pub(super) async fn forget(lent: &Lent<'_>) {
    if let (Ok(provider), Ok(request)) = (lent.provider(), lent.request(Permits::default(), false).await) {
        provider.forget(&request).await;
    }
}

fn next_round<'a>(chosen: &'a Entries, tried: &HashSet<u32>, is_unhindered: bool) -> Vec<(u32, &'a Entry)> {
    let read: HashSet<&String> = chosen.values().flat_map(|entry| &entry.depends_on).collect();
    let untried =
        || chosen.iter().filter(|(serial, _)| !tried.contains(serial)).map(|(serial, entry)| (*serial, entry));
    let round: Vec<_> = untried().filter(|(_, entry)| !read.contains(&entry.address)).collect();
    // Entries of two revisions can read each other in a circle.
    if round.is_empty() && is_unhindered { untried().collect() } else { round }
}

fn secrets_of(stored: &Entry, replayed: Option<&Entry>) -> Secrets {
    let mut secrets = Secrets::default();
    stored.secrets.iter().chain(replayed.iter().flat_map(|it| &it.secrets)).for_each(|secret| secrets.add(secret));
    secrets
}
