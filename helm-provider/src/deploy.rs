//! Making a new revision: its record first, then hooks and objects in Helm's order. Any pass can carry on with it.

use futures::{StreamExt, stream};
use serde_json::json;
use sutler_compositions::provider::{Error, Result};
use sutler_kube_provider::{CONCURRENT_REQUESTS, Intent, Live, Ref, Scope, is_stateful};

use crate::{
    charts::Chart,
    hooks::{Occasion, Progress, Stage},
    proposal::Proposal,
    records::{History, Record},
    release::{Memo, Release},
    review::Review,
};

impl Release<'_> {
    /// Begins or continues a revision. Says what it is waiting for, unless the revision is now deployed.
    pub async fn deploy(&mut self, history: &mut History, chart: &Chart) -> Result<Option<String>> {
        let digest = self.digest(&chart.digest);
        let pending = history.latest().filter(|record| record.is_unfinished() && record.is_from(&digest));
        let (progress, review) = match pending.and_then(Record::progress) {
            Some(progress) => (progress, None),
            None => self.begin(history, chart).await?,
        };
        let outcome = self.carry_on(history, chart, progress, review).await;
        if let Err(Error { message, permanent: true, .. }) = &outcome
            && history.current()?.is_unfinished()
        {
            history.current()?.conclude(&self.client, "failed", message).await?;
        }
        outcome
    }

    /// Whether nothing of the release has been tried before the revision that is made now.
    pub fn is_first(&self, earlier: &[Record]) -> bool {
        earlier.is_empty() && self.memo.revision == 0 && !self.request.permits.adopt
    }

    /// Checks the revision and stores its record. Also gives the review, if that will still hold for the objects.
    async fn begin(&mut self, history: &mut History, chart: &Chart) -> Result<(Progress, Option<Review>)> {
        let has_namespace = self.client.note_namespace(&mut self.memo.inventory, &self.spec.namespace).await?;
        if !has_namespace && !self.spec.create_namespace {
            return Err(Error::permanent(format!(
                "namespace {} does not exist: make it with an `object`, or set `createNamespace: true`",
                self.spec.namespace
            )));
        }
        history.unlock(&self.client).await?;
        if self.request.permits.rollback {
            self.stop_hooks(history).await?;
        }
        let is_first = self.is_first(&history.0);
        let Proposal { occasion, mut content, hooks, crds, review, .. } =
            self.propose(history, chart, is_first).await?;
        self.client.authorize(&review.losses)?;

        if !has_namespace {
            let metadata = json!({"name": self.spec.namespace, "labels": self.request.labels});
            self.client.api.ensure(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
            self.client.note_namespace(&mut self.memo.inventory, &self.spec.namespace).await?;
        }
        self.apply_crds(&crds).await?;
        if !is_first && self.memo.inventory.expect_additions(&self.client, &review.new_hooks, None) {
            self.checkpoint().await?;
        }
        let status = if occasion == Occasion::Adoption { Occasion::Upgrade } else { occasion };
        content.set_status(&format!("pending-{status}"), &format!("The {occasion} is under way"));
        let progress = Progress::at(occasion, Stage::Pre);
        history.add(&self.client, content, &self.digest(&chart.digest), progress).await?;
        let still_holds = crds.is_empty() && !hooks.iter().any(|hook| hook.runs_in(occasion, Stage::Pre));
        Ok((progress, still_holds.then_some(review)))
    }

    async fn carry_on(
        &mut self,
        history: &mut History,
        chart: &Chart,
        mut progress: Progress,
        review: Option<Review>,
    ) -> Result<Option<String>> {
        if progress.stage == Stage::Pre
            && let Some(waiting) = self.run_hooks(history, &mut progress).await?
        {
            return Ok(Some(waiting));
        }
        if progress.stage == Stage::Objects {
            self.apply_objects(history, review).await?;
            progress = Progress::at(progress.occasion, Stage::Post);
        } else {
            let objects = self.objects(history.current()?.content()?).await?;
            self.memo.inventory.track(&self.client, &objects);
        }
        if progress.stage == Stage::Post
            && let Some(waiting) = self.run_hooks(history, &mut progress).await?
        {
            return Ok(Some(waiting));
        }
        self.finish(history, chart, progress.occasion).await.map(|()| None)
    }

    async fn apply_objects(&mut self, history: &mut History, review: Option<Review>) -> Result<()> {
        let is_first = self.is_first(&history.0[..history.0.len() - 1]);
        let review = match review {
            Some(review) => review,
            None => {
                let objects = self.objects(history.current()?.content()?).await?;
                self.review(objects, self.objects_in(history.in_effect()).await?, is_first, Intent::Change).await?
            }
        };
        let Review { objects, previous, steps, unchanged, removed, losses, .. } = review;
        self.client.authorize(&losses)?;

        let inventory = &mut self.memo.inventory;
        inventory.retire(&previous);
        inventory.track(&self.client, &objects);
        unchanged.iter().for_each(|live| inventory.note_applied(live));
        // The record is intent enough, except that what goes on purpose must never be taken for lost.
        let mut concerns_data = !removed.is_empty();
        for step in steps.iter().filter(|_| !is_first) {
            concerns_data |= inventory.expect(&self.client, step) || is_stateful(&step.object);
        }
        if concerns_data {
            self.checkpoint().await?;
        }

        let mut steps = steps.into_iter().peekable();
        while let Some(kind) = steps.peek().map(|step| step.at.kind.clone()) {
            let of_kind = std::iter::from_fn(|| steps.next_if(|step| step.at.kind == kind));
            let writes: Vec<_> = of_kind.map(|step| self.client.execute(step)).collect();
            // None is left in flight when one fails.
            for written in stream::iter(writes).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
                self.memo.inventory.note_applied(&written?);
            }
        }
        for at in removed.iter().rev() {
            self.client.remove(at, Scope::Owned, |_| true, &self.memo.inventory).await?;
            self.client.unsubscribe(std::slice::from_ref(at));
        }
        if is_first { Ok(()) } else { self.client.free_stuck_pods(&self.memo.inventory).await }
    }

    async fn finish(&mut self, history: &mut History, chart: &Chart, occasion: Occasion) -> Result<()> {
        self.keep_copy(chart, history.current()?).await?;
        history.trim(&self.client).await?;
        for record in history.0.iter_mut().filter(|record| record.is_deployed()) {
            record
                .update(&self.client, None, |content| drop(content.info.insert("status".into(), "superseded".into())))
                .await?;
        }
        let description = match occasion {
            Occasion::Install => "Install complete",
            Occasion::Rollback => "Rollback complete",
            _ => "Upgrade complete",
        };
        let record = history.current()?;
        self.note_deployed(&chart.digest, record.revision());
        let at = Ref::of(&record.secret);
        let conclude = async {
            record.conclude(&self.client, "deployed", description).await?;
            Ok(Live::new(json!({"metadata": record.secret["metadata"], "type": record.secret["type"]})))
        };
        self.client.writing(&at, conclude).await.map(drop)
    }

    /// What a chart has made up cannot be rendered again, and Helm's records go with a `helm uninstall`.
    pub async fn keep_copy(&mut self, chart: &Chart, record: &Record) -> Result<()> {
        if !self.makes_up_values(chart) {
            self.memo.copy.clear();
            return Ok(());
        }
        self.memo.note_copy(&self.digest(&chart.digest));
        self.host.attach(record.content()?.pack()?, self.unsettled_memo()).await
    }

    pub async fn checkpoint(&self) -> Result<()> {
        self.host.checkpoint(self.unsettled_memo()).await
    }

    fn unsettled_memo(&self) -> serde_json::Value {
        json!(Memo { tracking: String::new(), ..self.memo.clone() })
    }
}
