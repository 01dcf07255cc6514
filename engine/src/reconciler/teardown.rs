//! Deletes resources, each only after all that read it. Every deletion of the engine's goes through here, or repeats
//! one that did.

use std::collections::HashSet;

use futures::future::join_all;
use sutler_compositions::provider::{Deletion, Result};

use super::{converge::Pass, result::PassResult};
use crate::planner::{Disposal, ProviderContext};
use crate::records::{AuditOutcome, Condition, Entries, Entry, EventKind, Managed, OperationKind, secrets_of};
use crate::repository::Room;

impl<T: Managed> Pass<'_, T> {
    /// Deletes what a change has left over.
    pub async fn prune(&self) -> PassResult {
        if !self.writer.status(|status| status.has_pending_deletions()) {
            return PassResult::default();
        }
        self.tear_down(|entry| entry.pending_deletion, &Entries::default()).await
    }

    /// `replayed` has the specs evaluated anew, for those that are still part of the revision.
    pub async fn tear_down(&self, is_chosen: impl Fn(&Entry) -> bool, replayed: &Entries) -> PassResult {
        let mut result = PassResult::default();
        let mut tried = HashSet::new();
        let mut attachments: Vec<String> = Vec::new();
        loop {
            let entries = self.writer.status(|status| status.resources.clone());
            let (chosen, staying): (Vec<_>, Vec<_>) =
                entries.iter().map(|(serial, entry)| (*serial, entry)).partition(|(_, entry)| is_chosen(entry));
            let round = next_round(&chosen, &tried, result.is_ready());
            // Also stores what is gone, before the server that it was in goes too.
            if (!round.is_empty() || !attachments.is_empty())
                && let Err(error) = self.writer.intend(Room::Ending).await
            {
                return PassResult::of_error(error.into());
            }
            for name in attachments.drain(..) {
                let _ = self.reconciler.repository.storage.delete_blob(&name).await;
            }
            if round.is_empty() {
                return result;
            }
            // What is kept stays as much as what is wanted.
            let kept = chosen.iter().filter(|(_, entry)| entry.is_kept());
            let staying: Vec<_> = staying.iter().chain(kept).copied().collect();
            let remove = async |(serial, stored): (u32, &Entry)| {
                let current = match replayed.get(&serial).filter(|current| current.is_same_thing(stored)) {
                    Some(current) => current.clone(),
                    None => self.reconciler.planner.with_current_logins(stored, &self.writer.subject).await,
                };
                let context = self.context(serial, current);
                let deletion = self.delete(&context, serial, &staying).await;
                (serial, self.unless_login_is_stale(deletion, &context.entry()).await, context.entry())
            };
            let mut removals = Vec::new();
            for chosen in round {
                removals.push(remove(chosen));
            }
            for (serial, deletion, entry) in join_all(removals).await {
                tried.insert(serial);
                if self.note_deletion(serial, &entry, deletion, &mut result) {
                    attachments.extend(entry.attachment);
                }
            }
        }
    }

    async fn delete(&self, context: &ProviderContext<'_>, serial: u32, staying: &[(u32, &Entry)]) -> Result<Deletion> {
        let entry = context.entry();
        let others = staying.iter().copied().filter(|(other, _)| *other != serial);
        let Disposal::Delete(permits) = self.gate.disposal(&entry) else {
            // A resource that stays may be watching the same thing.
            if !others.clone().any(|(_, other)| other.is_same_thing(&entry) && !other.is_kept()) {
                context.release().await;
            }
            return Ok(Deletion::Gone);
        };
        if !context.overlaps(others.collect()).await?.is_empty() {
            return Ok(Deletion::Gone);
        }
        let request = context.request(permits, self.operation().is_running()).await?;
        let deletion = match context.provider()?.delete(&request, context).await {
            Err(error) if self.has_stale_login(&entry).await => return Err(error),
            Err(error) => self.give_up(self.gate.dead_server(&entry, self.instance).ok_or(error)?).await?,
            Ok(deletion) => deletion,
        };
        match &deletion {
            Deletion::Gone => self.leave_sweep(serial, &context.entry()).await?,
            Deletion::Kept(why) => {
                self.audit(secrets_of([&entry]).scrub(&format!("leave {} in place: {why}", entry.address))).await;
            }
            Deletion::Waiting(_) => {}
        }
        Ok(deletion)
    }

    /// Leaves a resource to go with its failed server.
    async fn give_up(&self, server: &Entry) -> Result<Deletion> {
        // A binding is gone afterwards, so nothing would revoke its login if the delete gave way to an update.
        if self.writer.subject.binding_id().is_some() {
            let (instances, key) = (&self.reconciler.repository.instances, self.instance.key());
            let noted = instances.update(&key, Room::Ending, |instance| {
                if !instance.is_being_purged() {
                    return Err(instance.busy());
                }
                instance.has_unrevoked_logins = true;
                Ok(())
            });
            noted.await?;
        }
        Ok(Deletion::Kept(format!("it goes with {}, which cannot be reached", server.address)))
    }

    /// For what a removal leaves behind: the timeline may be about to go with its record.
    pub async fn audit(&self, action: String) {
        let (audit, caller) = (&self.reconciler.repository.audit, self.operation().requester());
        audit.record_soon(&caller, action, Some(&self.writer.subject), AuditOutcome::Succeeded).await;
    }

    /// Tells whether the entry is gone.
    fn note_deletion(&self, serial: u32, entry: &Entry, deletion: Result<Deletion>, result: &mut PassResult) -> bool {
        let named = |cause: &str| format!("{}: {}", entry.address, secrets_of([entry]).scrub(cause));
        if deletion.is_ok() && self.gate.is_removal() && self.operation().kind() == OperationKind::Delete {
            // Should the rest be refused, the instance is no longer whole.
            self.writer.status(|status| status.condition = Condition::Degraded("it is partly deleted".into()));
        }
        match &deletion {
            Ok(Deletion::Gone) => {}
            Ok(Deletion::Kept(why)) => self.writer.note(EventKind::Note, named(&format!("left in place: {why}"))),
            Ok(Deletion::Waiting(cause)) => result.waiting.push(named(cause)),
            Err(error) if error.permanent => result.refuse(named(&error.message)),
            Err(error) => result.add_error(false, named(&error.message)),
        }
        let is_gone = matches!(deletion, Ok(Deletion::Gone | Deletion::Kept(_)));
        if is_gone {
            self.writer.status(|status| status.resources.remove(&serial));
        }
        is_gone
    }
}

fn next_round<'a>(chosen: &[(u32, &'a Entry)], tried: &HashSet<u32>, is_unhindered: bool) -> Vec<(u32, &'a Entry)> {
    let read: HashSet<&String> = chosen.iter().flat_map(|(_, entry)| &entry.depends_on).collect();
    let untried = || chosen.iter().copied().filter(|(serial, _)| !tried.contains(serial));
    let round: Vec<_> = untried().filter(|(_, entry)| !read.contains(&entry.address)).collect();
    // Entries of two revisions can read each other in a circle.
    if round.is_empty() && is_unhindered { untried().collect() } else { round }
}
