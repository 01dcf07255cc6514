//! Deletes again what an earlier leader's last effect may bring back after a delete.
//!
//! A Lease does not fence: a request that a killed or frozen leader had sent, or was about to send, can arrive at any
//! time. So a resource that is deleted while one may still come leaves a sweep record. Only the leader that has
//! really deleted it writes one, so nothing kept, abandoned or handed over is ever swept.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use futures::StreamExt;
use jiff::Timestamp;
use sutler_compositions::provider::Deletion;
use tokio_util::task::AbortOnDropHandle;

use super::{Reconciler, converge::Pass};
use crate::planner::{Checkpoints, Disposal, Gate, Mandate};
use crate::records::{Common, Entries, Entry, Managed, Packed, Removal, Subject, Sweep};
use crate::repository::{Listed, Repository, Room};
use crate::support::{Error, Result, backoff};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What is needed to delete it again. A name without the slug may be a stranger's by then, so it gets no memo, and
/// without one a provider deletes only what bears the owner's mark.
fn remains(entry: &Entry, slug: &str) -> Entry {
    let is_unmistakable = entry.identity.to_string().contains(slug) && entry.attachment.is_none();
    let memo = if is_unmistakable { entry.memo.clone() } else { Packed::default() };
    Entry { memo, attachment: None, readable: None, parts: Vec::new(), ..entry.clone() }
}

impl<T: Managed> Pass<'_, T> {
    /// Called once the entry's thing is gone, and before the entry is.
    pub(super) async fn leave_sweep(&self, serial: u32, entry: &Entry) -> Result<()> {
        let Reconciler { repository, planner, .. } = self.reconciler;
        let is_unfenced = self.writer.status(|it| it.unfenced_until).is_some_and(|end| repository.clock.now() < end);
        let (subject, Common { slug, .. }) = (&self.writer.subject, self.record.common());
        if !is_unfenced || planner.is_generated(entry) || !self.gate.is_removal() {
            return Ok(());
        }
        let sweep = Sweep {
            instance: subject.instance().clone(),
            binding: subject.binding_id().map(Into::into),
            slug: slug.clone(),
            revision: self.loaded.digest.clone(),
            entry: remains(entry, slug),
            until: self.reconciler.end_of_late_effects(),
        };
        repository.sweeps.create(&format!("{slug}-{serial}"), sweep).await.map(drop)
    }
}

impl Reconciler {
    pub(super) fn end_of_late_effects(&self) -> Timestamp {
        self.repository.clock.after(self.settings.collection_grace)
    }

    /// Attends to each sweep record, and begins anew whenever one is written. Never returns.
    pub(super) async fn sweep(self: &Arc<Self>) {
        let mut tasks: HashMap<String, AbortOnDropHandle<()>> = HashMap::new();
        let mut written = self.repository.sweeps.watch();
        while let Some(record) = written.next().await {
            tasks.retain(|_, task| !task.is_finished());
            tasks.insert(
                record.key.clone(),
                AbortOnDropHandle::new(tokio::spawn(self.clone().sweep_to_its_end(record))),
            );
        }
    }

    async fn sweep_to_its_end(self: Arc<Self>, Listed { key, version, value: sweep }: Listed<Sweep>) {
        let Repository { clock, sweeps, .. } = &*self.repository;
        for pause in backoff(LONGEST_PAUSE).with_min_delay(FIRST_PAUSE).build() {
            tokio::time::sleep(pause.min(clock.until(sweep.until).max(FIRST_PAUSE))).await;
            let is_last = clock.now() >= sweep.until;
            let Ok(goes_on) = self.sweep_once(&key, &sweep).await else { continue };
            if (is_last || !goes_on) && sweeps.delete(&key, Some(version)).await.is_ok() {
                return;
            }
        }
    }

    /// False if the thing is wanted again, as after an import. Fails only if the store does.
    async fn sweep_once(&self, key: &str, sweep: &Sweep) -> Result<bool> {
        let Repository { instances, bindings, revisions, sweeps, .. } = &*self.repository;
        if sweeps.fresh(key).await?.is_none() {
            return Ok(false);
        }
        let subject = match &sweep.binding {
            Some(id) => Subject::Binding(sweep.instance.binding(id)),
            None => Subject::Instance(sweep.instance.clone()),
        };
        let is_wanted = |common: &Common| {
            let has_entry = common.status.resources.values().any(|entry| entry.is_same_thing(&sweep.entry));
            common.slug == sweep.slug && (!common.is_removing() || has_entry)
        };
        let wanted_by = match &subject {
            Subject::Instance(it) => instances.fresh(&it.key()).await?.map(|it| it.common.clone()),
            Subject::Binding(it) => bindings.fresh(&it.key()).await?.map(|it| it.common.clone()),
        };
        if let Some(common) = wanted_by.filter(is_wanted) {
            return Ok(common.is_removing());
        }
        let none = Entries::default();
        let gate = Gate::new(&self.planner, None, &none, Mandate::Removal(Removal::Normal), Vec::new());
        let Disposal::Delete(permits) = gate.disposal(&sweep.entry) else { return Ok(false) };
        let deletion = async {
            let loaded = revisions.get(&sweep.revision).await?;
            let entry = self.planner.with_current_logins(&sweep.entry, &subject).await;
            let context = self.planner.context(&subject, &sweep.slug, &loaded, entry, Checkpoints::Dropped);
            context.provider()?.delete(&context.request(permits, false).await?, &context).await
        };
        // An error is usual, since the server that the thing was in has often gone with it.
        if self.election.is_held() && matches!(deletion.await, Ok(Deletion::Waiting(_))) {
            tracing::info!(instance = sweep.instance.id, resource = sweep.entry.address, "sweeping a late effect away");
        }
        Ok(true)
    }

    /// A deposed leader's last effects have been sent by now, so this is when the new one should look again.
    pub async fn renew_sweeps(&self) {
        let sweeps = &self.repository.sweeps;
        let renewal = async {
            for key in sweeps.keys().await? {
                let renew = |sweep: &mut Sweep| {
                    sweep.until = self.end_of_late_effects();
                    Ok(())
                };
                sweeps.update(&key, Room::Ending, renew).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = renewal.await {
            tracing::warn!(%error, "late effects are left to the next regular sweep");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_name_with_the_slug_is_swept_on_the_word_of_its_memo() {
        let named = |name: &str| Entry {
            identity: json!({"name": name}),
            memo: Packed::of(&json!("made")),
            ..Entry::default()
        };
        assert_eq!(remains(&named("siabc-db"), "siabc").memo.unpack().unwrap(), "made");
        assert_eq!(remains(&named("orders"), "siabc").memo.unpack().unwrap(), json!(null));
    }
}
