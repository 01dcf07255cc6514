//! Installing and upgrading: one run of Helm, held between rendering and applying while Sutler checks the objects.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use sutler_compositions::provider::{Error, Health, OWNER_LABEL, Result};
use sutler_kube_provider::{
    Ref, Scope,
    fields::{self, map_at},
    masking,
};

use crate::{
    charts::Chart,
    random,
    records::{History, Record, STAMP_LABEL, stamp},
    release::{Memo, Mode, Release, SOURCE_ANNOTATION, tracked},
    review::Review,
};

const HOOK_CHECK: Duration = Duration::from_secs(2);

/// Whether a Job or Pod has its outcome.
fn has_ended(hook: &Value) -> bool {
    let is_outcome = |condition: &Value| {
        let outcomes = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
        condition["status"] == "True" && outcomes.contains(&fields::text(condition, "/type"))
    };
    matches!(fields::text(hook, "/status/phase"), "Succeeded" | "Failed")
        || fields::items(hook, "/status/conditions").iter().any(is_outcome)
}

impl Release<'_> {
    /// Makes a new revision, and gives its objects.
    pub async fn deploy(&mut self, history: &mut History, chart: &Chart) -> Result<Vec<Value>> {
        self.prepare_namespace().await?;
        history.unlock(&self.client).await?;
        let history = &*history;
        if self.request.permits.rollback {
            self.stop_hooks(history).await?;
        }
        let revision = history.latest().map_or(0, |record| record.revision()) + 1;
        let mode = if history.base().is_some() { Mode::Upgrade } else { Mode::Install };
        let command = self.command(mode, history, chart, &self.values(), self.flags(history, chart, revision));
        let (mut rendered, paused) = self.provider.helm.render(command, self.lane()).await?;
        for object in &mut rendered {
            self.decorate(object).await?;
        }

        let previous = self.objects_of(history.in_effect().collect()).await?;
        if random::may_matter(&tracked(rendered.clone()), &previous) {
            let again = self.dry_run(Mode::ServerDryRun, history, chart, &self.values()).await?;
            random::keep_stored(&mut rendered, tracked(again), &previous);
        }
        // A first install under Sutler's own name needs no look: Helm refuses objects that lack that name.
        let is_untried = self.is_untried(history);
        let thorough = !is_untried || self.spec.name.is_some() || self.request.permits.adopt;
        let mut review = self.review(&rendered, &previous, history, thorough).await?;
        self.client.authorize(&review.losses)?;
        let objects: Vec<Value> = review.steps.iter().map(|step| step.object.clone()).collect();
        if !is_untried {
            self.prepare(&mut review, &objects, &previous, history).await?;
        }

        let mut revised: HashMap<Ref, &Value> = objects.iter().map(|object| (Ref::of(object), object)).collect();
        for object in rendered.iter_mut().filter(|object| crate::manifest::hook_events(object).is_none()) {
            let Some(revised) = revised.remove(&Ref::of(object)) else { continue };
            let source = fields::annotation(object, SOURCE_ANNOTATION).unwrap_or_default().into();
            *object = revised.clone();
            map_at(object, &["metadata", "annotations"]).insert(SOURCE_ANNOTATION.into(), source);
        }
        let outcome = tokio::select! {
            outcome = paused.apply(&rendered) => outcome,
            failure = self.failed_hook(&review.hooks) => Err(failure),
        };
        if let Err(error) = outcome {
            // A Helm that was stopped leaves its lock. If this fails too, the next attempt lifts it.
            if let Ok(mut history) = self.history().await {
                let _ = history.unlock(&self.client).await;
            }
            return Err(Error { message: masking::scrub(&error.message, &rendered), ..error });
        }
        self.note_deployed(&chart.digest, revision, &objects);
        Ok(objects)
    }

    /// Whether nothing of the release can exist yet.
    pub fn is_untried(&self, history: &History) -> bool {
        history.0.is_empty() && self.memo.revision == 0
    }

    /// Neither undoing a change nor taking a release over is an upgrade that the chart's hooks are meant for.
    pub fn skips_hooks(&self, history: &History) -> bool {
        let permits = self.request.permits;
        let is_takeover = permits.adopt && history.foreign(&self.client).is_some();
        history.base().is_some() && (permits.rollback || is_takeover)
    }

    fn flags(&self, history: &History, chart: &Chart, revision: u64) -> Vec<String> {
        let stamp = stamp(&self.digest(&chart.digest), revision);
        let mut labels = self.request.labels.clone();
        // Helm refuses the labels that it sets itself.
        labels.retain(|key, _| {
            !["name", "owner", "status", "version", "createdAt", "modifiedAt"].contains(&key.as_str())
        });
        labels.extend([(OWNER_LABEL.to_owned(), self.request.owner.clone()), (STAMP_LABEL.to_owned(), stamp)]);
        let mut flags: Vec<_> = labels.iter().map(|(key, value)| format!("--labels={key}={value}")).collect();
        let permits = self.request.permits;
        flags.extend(self.skips_hooks(history).then(|| "--no-hooks".into()));
        flags.extend((permits.adopt || !self.is_untried(history)).then(|| "--force-conflicts".into()));
        flags.extend(permits.adopt.then(|| "--take-ownership".into()));
        flags
    }

    async fn prepare_namespace(&mut self) -> Result<()> {
        let name = &self.spec.namespace;
        if self.client.note_namespace(&mut self.memo.inventory, name).await? {
            return Ok(());
        }
        if !self.spec.create_namespace {
            return Err(Error::permanent(format!(
                "namespace {name} does not exist: make it with an `object`, or set `createNamespace: true`"
            )));
        }
        let metadata = json!({"name": name, "labels": self.request.labels});
        self.client.api.ensure(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
        self.client.note_namespace(&mut self.memo.inventory, name).await.map(drop)
    }

    /// Stores the intent, so that what goes on purpose is never taken for lost, and does what Helm cannot.
    async fn prepare(
        &mut self,
        review: &mut Review,
        objects: &[Value],
        previous: &[Value],
        history: &History,
    ) -> Result<()> {
        let inventory = &mut self.memo.inventory;
        inventory.retire(previous);
        inventory.track(&self.client, objects);
        for step in &review.steps {
            inventory.expect(&self.client, step);
        }
        inventory.expect_additions(&self.client, &review.new_hooks, None);
        self.host.checkpoint(json!(Memo { tracking: String::new(), ..self.memo.clone() })).await?;
        // Helm removes only what its base revision has, and not what a failed one added.
        let base = self.objects_of(history.base().into_iter().collect()).await?;
        for at in review.removed.iter().filter(|at| !base.iter().any(|object| Ref::of(object) == **at)) {
            self.client.remove(at, Scope::Owned, |_| true, &self.memo.inventory).await?;
            self.client.unsubscribe(std::slice::from_ref(at));
        }
        for step in &mut review.steps {
            self.client.prepare(step).await?;
        }
        Ok(())
    }

    /// Stops the hooks that the failed revisions left running, which would go on with the change that is being undone.
    async fn stop_hooks(&self, history: &History) -> Result<()> {
        let base = history.base().map_or(0, Record::revision);
        let failed: Vec<_> = history.0.iter().filter(|record| record.revision() > base).collect();
        for hook in self.hooks_in(failed).await? {
            let at = Ref::of(&hook);
            let is_test = crate::manifest::hook_events(&hook).is_some_and(|events| events.starts_with("test"));
            if !is_test
                && (at.is("Job") || at.is("Pod"))
                && let Some(live) = self.client.api.get(&at).await?
                && (live.is_terminating() || !has_ended(&live.body))
                && self.is_our_hook(&live.body, history).await?
            {
                self.client.stop(&live, &self.memo.inventory).await?;
            }
        }
        Ok(())
    }

    /// Ends once a hook's pod can never run. Helm would wait five minutes for it, and not say why.
    async fn failed_hook(&self, hooks: &[(Ref, String)]) -> Error {
        loop {
            tokio::time::sleep(HOOK_CHECK).await;
            for (at, old_uid) in hooks.iter().filter(|(at, _)| at.is("Job") || at.is("Pod")) {
                let Ok(Some(live)) = self.client.api.get(at).await else { continue };
                // Helm sees a hook that has ended, and follows its policy for deleting it.
                if live.uid() != old_uid
                    && !has_ended(&live.body)
                    && let Health::Failed(cause) = self.client.api.health(&live.body).await
                {
                    return Error::permanent(format!("hook {at}: {cause}"));
                }
            }
        }
    }
}
