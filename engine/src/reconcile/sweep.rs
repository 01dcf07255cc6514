//! Deletes again what an earlier leader's last effect may bring back after a delete.
//!
//! A Lease does not fence: a request that a killed or frozen leader had sent, or was about to send, can arrive at any
//! time. So a resource that is deleted while such a doubt stands leaves a sweep record. Only the leader that has
//! really deleted it writes one, so nothing kept, abandoned or handed over is ever swept.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sutler_compositions::provider::{Deletion, Permits};
use sutler_store::{Change, Kind, Record};
use tokio_util::task::AbortOnDropHandle;

use super::{Lent, converge::Pass, verdict::time_until};
use crate::{
    Engine, InstanceRef, Result, Subject, codec,
    record::{Entry, Packed, Status, Work},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sweep {
    instance: InstanceRef,
    binding: Option<String>,
    slug: String,
    revision: String,
    entry: Entry,
    until: Timestamp,
}

impl Status {
    /// Notes that effects which another term began were never seen to end.
    pub(super) fn take_over(&mut self, term: u64, doubt_until: Timestamp) {
        if self.acting.take_if(|acting| *acting != term).is_some() {
            self.doubt_until = Some(doubt_until);
        }
    }
}

/// What is needed to delete it again. A name without the slug may be a stranger's by then, so it gets no memo, and
/// without one a provider deletes only what bears the owner's mark.
fn remains(entry: &Entry, slug: &str) -> Entry {
    let is_unmistakable = entry.identity.to_string().contains(slug) && entry.attachment.is_none();
    let memo = if is_unmistakable { entry.memo.clone() } else { Packed::default() };
    Entry { memo, attachment: None, readable: None, parts: Vec::new(), ..entry.clone() }
}

impl Pass<'_> {
    /// Called once the entry's thing is gone, and before the entry is.
    pub(super) async fn leave_sweep(&self, serial: u32, entry: &Entry) -> Result<()> {
        let engine = self.journal.engine;
        let is_in_doubt = self.journal.status(|status| status.doubt_until).is_some_and(|end| Timestamp::now() < end);
        let is_outside = engine.kinds.get(&entry.kind).is_some_and(|kind| !kind.generated);
        if !is_in_doubt || !is_outside || !self.operation.kind.removes() {
            return Ok(());
        }
        let subject = &self.journal.subject;
        let sweep = Sweep {
            instance: subject.instance().clone(),
            binding: if let Subject::Binding(binding) = subject { Some(binding.id.clone()) } else { None },
            slug: self.site.slug.to_owned(),
            revision: self.pinned.digest.clone(),
            entry: remains(entry, self.site.slug),
            until: engine.end_of_doubt(),
        };
        let draft = codec::encode(format!("{}-{serial}", sweep.slug), Default::default(), &sweep);
        match engine.store.create(Kind::Sweep, draft).await {
            Ok(_) | Err(sutler_store::Error::Conflict) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Engine {
    pub(super) fn end_of_doubt(&self) -> Timestamp {
        Timestamp::now().saturating_add(self.settings.collection_grace).unwrap_or(Timestamp::MAX)
    }

    /// Attends to each sweep record, and begins anew whenever one is written.
    pub(super) async fn sweep(self: &Arc<Self>) {
        let attend = |record: Record| {
            (record.key.clone(), AbortOnDropHandle::new(tokio::spawn(self.clone().sweep_until_its_end(record))))
        };
        let mut tasks = HashMap::new();
        let mut feed = self.store.watch(Kind::Sweep);
        while let Some(change) = feed.next().await {
            match change {
                Change::Reset(records) => tasks = records.into_iter().map(attend).collect(),
                Change::Put(record) => tasks.extend([attend(record)]),
                Change::Delete { key, .. } => drop(tasks.remove(&key)),
            }
        }
    }

    async fn sweep_until_its_end(self: Arc<Self>, record: Record) {
        let sweep: Sweep = match codec::decode(&record) {
            Ok(sweep) => sweep,
            Err(error) => return tracing::error!(%error, "a record is left alone"),
        };
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause.min(time_until(sweep.until).max(FIRST_PAUSE))).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let is_last = Timestamp::now() >= sweep.until;
            let Ok(goes_on) = self.sweep_once(&sweep).await else { continue };
            if (is_last || !goes_on) && self.store.delete(Kind::Sweep, &record.key, Some(record.version)).await.is_ok()
            {
                return;
            }
        }
    }

    /// False if the thing is wanted again, as after an import. Fails only if the store does.
    async fn sweep_once(&self, sweep: &Sweep) -> Result<bool> {
        let subject = match &sweep.binding {
            Some(id) => Subject::Binding(sweep.instance.binding(id)),
            None => Subject::Instance(sweep.instance.clone()),
        };
        let is_wanted = |work: &Work| {
            let has_entry = work.status.resources.values().any(|entry| entry.is_same_thing(&sweep.entry));
            work.slug == sweep.slug && (!work.is_closed() || has_entry)
        };
        let wanted_by = match &subject {
            Subject::Instance(it) => self.instances.fresh(&it.key()).await?.map(|it| it.work.clone()),
            Subject::Binding(it) => self.bindings.fresh(&it.key()).await?.map(|it| it.work.clone()),
        };
        if let Some(work) = wanted_by.filter(is_wanted) {
            return Ok(work.is_closed());
        }
        let deletion = async {
            let pinned = self.shelf.get(&sweep.revision).await?;
            let lent = Lent::read_only(self, &subject, &sweep.slug, &pinned, sweep.entry.clone()).forgetful();
            let request = lent.request(Permits { destroy: true, ..Permits::default() }, false).await?;
            lent.provider()?.delete(&request, &lent).await
        };
        // An error is usual, since the server that the thing was in has often gone with it.
        if self.leadership.is_held() && matches!(deletion.await, Ok(Deletion::Waiting(_))) {
            tracing::info!(instance = sweep.instance.id, resource = sweep.entry.address, "sweeping a late effect away");
        }
        Ok(true)
    }

    /// A deposed leader's last effects have been sent by now, so this is when the new one should look again.
    pub(super) async fn renew_sweeps(self: Arc<Self>) {
        let renewal = async {
            for (stamp, sweep) in self.read_all::<Sweep>(Kind::Sweep).await? {
                let sweep = Sweep { until: self.end_of_doubt(), ..sweep };
                let draft = codec::encode(stamp.key, Default::default(), &sweep);
                match self.store.replace(Kind::Sweep, draft, stamp.version).await {
                    Ok(_) | Err(sutler_store::Error::Conflict) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Result::Ok(())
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

    #[test]
    fn only_another_terms_unfinished_effects_leave_a_doubt() {
        for (acting, is_in_doubt) in [(None, false), (Some(1), false), (Some(2), true)] {
            let mut status = Status { acting, ..Status::default() };
            status.take_over(1, Timestamp::MAX);
            assert_eq!(status.doubt_until.is_some(), is_in_doubt);
        }
    }
}
