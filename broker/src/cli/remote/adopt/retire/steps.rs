//! Carrying a plan out.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use sutler_crossplane::retire::{Action, Plan, Step};
use sutler_kube_provider::{CONCURRENT_REQUESTS, fields::text};

use super::{
    inventory::stored_kind,
    vshn::{list, resource},
};
use crate::cli::{output::count, remote::terminal::Activity};

/// Stops at the first stage that has a failure, since each one makes the next safe.
pub async fn carry_out(client: &Client, plan: &Plan, timeout: Duration) -> Result<()> {
    let mut activity = Activity::new("Retiring");
    for (stage, number) in plan.stages.iter().zip(1..) {
        let what = format!("{} {}", stage[0].verb(), count(stage.len(), "object"));
        activity.show(&format!("[{number}/{}] {what}", plan.stages.len()));
        let work = async |step: &Step| {
            let runner = StepRunner::new(client, step, timeout);
            runner.run().await.with_context(|| format!("cannot {} {}", step.verb(), step.object))
        };
        let mut results = stream::iter(stage).map(&work).buffer_unordered(CONCURRENT_REQUESTS);
        while let Some(result) = results.next().await {
            result.context("stopped halfway, which is safe; the same command goes on from here")?;
        }
    }
    Ok(())
}

struct StepRunner<'a> {
    client: &'a Client,
    api: Api<DynamicObject>,
    step: &'a Step,
    timeout: Duration,
    start: Instant,
}

impl<'a> StepRunner<'a> {
    fn new(client: &'a Client, step: &'a Step, timeout: Duration) -> Self {
        let it = &step.object;
        let kind = ApiResource { plural: it.plural.clone(), ..resource(&it.api_version, &it.kind) };
        let api = match it.namespace.as_str() {
            "" => Api::all_with(client.clone(), &kind),
            namespace => Api::namespaced_with(client.clone(), namespace, &kind),
        };
        Self { client, api, step, timeout, start: Instant::now() }
    }

    async fn run(&self) -> Result<()> {
        let Some(live) = self.patch(|live| self.step.patch(live)).await? else { return Ok(()) };
        if self.step.action != Action::Delete {
            return Ok(());
        }
        if self.step.object.kind == "CustomResourceDefinition" {
            let objects = list(self.client, &stored_kind(&live), "").await?;
            ensure!(objects.is_empty(), "{} has been made meanwhile", text(&objects[0], "/metadata/name"));
        }
        // Before the finalizers go, or an object that is being deleted already would take its dependents along.
        let preconditions = Preconditions { uid: Some(self.step.uid.clone()), resource_version: None };
        match self.api.delete(&self.step.object.name, &DeleteParams::orphan().preconditions(preconditions)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            deleted => drop(deleted?),
        }
        let mut pause = Duration::from_millis(25);
        while let Some(live) = self.patch(Step::finalize).await? {
            let (waited, finalizers) = (humantime::format_duration(self.timeout), &live["metadata"]["finalizers"]);
            ensure!(self.start.elapsed() < self.timeout, "after {waited}, it still has the finalizers {finalizers}");
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        Ok(())
    }

    /// Until the server shows an object that needs no patch. Gives that, unless it is gone.
    async fn patch(&self, needed: impl Fn(&Value) -> Option<Value>) -> Result<Option<Value>> {
        let name = &self.step.object.name;
        for _ in 0..10 {
            let Some(live) = self.api.get_opt(name).await?.map(|live| json!(live)) else { return Ok(None) };
            ensure!(live["metadata"]["uid"] == self.step.uid, "it has been made anew meanwhile");
            let Some(mut patch) = needed(&live) else { return Ok(Some(live)) };
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            match self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
                patched => drop(patched?),
            }
        }
        bail!("the change does not last: its kind lacks the fields, or something keeps rewriting it")
    }
}
