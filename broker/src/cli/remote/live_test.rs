//! One case of `sutler test --live`: the life of a real instance.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Method;
use serde_json::{Map, Value};
use sutler_catalog::{Catalog, Live, TestCase};
use sutler_compositions::secrets::Secrets;
use sutler_engine::{ActionRequest, BackupsView, Credentials, InstanceRef, InstanceView, OperationState, RunView};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    actions::await_end,
    client::{Client, NotFound},
};
use crate::api::wire::{DeleteQuery, InstanceUpdate, NewBinding, NewInstance, Started};

const LONGEST_COMMAND: Duration = Duration::from_secs(600);

struct Trial<'a> {
    client: &'a Client,
    root: &'a Path,
    catalog: &'a Catalog,
    case: &'a TestCase,
    live: Live,
    /// In the order of their making.
    instances: Vec<InstanceRef>,
    done: Vec<String>,
}

/// Gives the steps that were taken, and whether it was told to stop. What it ordered is purged either way.
pub async fn run(
    client: &Client,
    root: &Path,
    catalog: &Catalog,
    case: &TestCase,
    keep: bool,
) -> (Result<Vec<String>>, bool) {
    let live = case.live.clone().unwrap_or_default();
    let mut trial = Trial { client, root, catalog, case, live, instances: Vec::new(), done: Vec::new() };
    let (outcome, is_interrupted) = tokio::select! {
        outcome = trial.steps() => (outcome, false),
        () = told_to_stop() => (Err(anyhow!("interrupted")), true),
    };
    let mut errors = Vec::from_iter(outcome.err().map(|error| format!("{error:#}")));
    for instance in trial.instances.iter().rev() {
        let removal = async {
            ensure!(!keep || errors.is_empty(), "--keep was given");
            tokio::select! {
                purged = purge(client, instance) => purged,
                () = told_to_stop() => Err(anyhow!("interrupted")),
            }
        };
        let id = &instance.id;
        let left =
            removal.await.err().map(|why| format!("{id} is left ({why:#}); `sutler delete {id} --purge` removes it"));
        errors.extend(left);
    }
    let done = [trial.done, vec!["deleted".into()]].concat().join(", ");
    (if errors.is_empty() { Ok(vec![done]) } else { Err(anyhow!(errors.join("\n"))) }, is_interrupted)
}

/// By Ctrl-C, or by the SIGTERM that ends a job in CI.
async fn told_to_stop() {
    let of_kind = async |kind| match signal(kind) {
        Ok(mut signals) => signals.recv().await.unwrap_or_default(),
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        () = of_kind(SignalKind::interrupt()) => {}
        () = of_kind(SignalKind::terminate()) => {}
    }
}

async fn purge(client: &Client, instance: &InstanceRef) -> Result<()> {
    let query = DeleteQuery { purge: true, ..DeleteQuery::default() };
    // An update that is under way takes no delete.
    if let Ok(aborted) = client.json::<Started>(client.about(Method::POST, instance, &["abort"])).await {
        client.wait(&aborted, format!("Stopping {}", instance.id)).await?;
    }
    match client.json(client.about(Method::DELETE, instance, &[]).query(&query)).await {
        Err(error) if error.is::<NotFound>() => Ok(()),
        started => client.follow(&started?, format!("Deleting {}", instance.id)).await,
    }
}

impl Trial<'_> {
    async fn steps(&mut self) -> Result<()> {
        let (client, case) = (self.client, self.case);
        let mut parameters = case.parameters.clone();
        for (parameter, needed) in self.live.needs.clone() {
            let view = self.order(&needed.service, &needed.plan, needed.parameters).await??;
            parameters.insert(parameter, view.id.into());
        }
        let view = match self.order(&case.service, &case.plan, parameters).await? {
            Err(refusal) if case.update.is_none() => return self.refused(Err(refusal)),
            ordered => ordered?,
        };
        self.done.push("ordered".into());
        let instance = InstanceRef::new(&view.owner.platform, &view.id);
        let mut answer = Map::new();
        if self.catalog.plan(&case.service, &case.plan)?.revision.binding().is_some() {
            let request = client.about(Method::POST, &instance, &["bindings"]).json(&NewBinding::default());
            let started: Started = client.json(request).await?;
            client.follow(&started, format!("Binding {}", view.name)).await?;
            let path = ["bindings", started.binding.as_deref().unwrap_or_default(), "credentials"];
            answer = client.json::<Credentials>(client.about(Method::GET, &instance, &path)).await?.answer;
            self.done.push("bound".into());
        }
        // The same credentials must go on working.
        let credentials = answer.remove("credentials").unwrap_or_default();
        self.command("ready", &view, &credentials).await?;

        let backups: BackupsView = client.json(client.about(Method::GET, &instance, &["backups"])).await?;
        if let Some(why) = backups.status.not_backed_up {
            self.done.push(format!("no backup ({why})"));
        } else {
            let backup =
                self.act(&instance, ActionRequest { action: "backup".into(), ..Default::default() }).await?.made;
            self.command("backed-up", &view, &credentials).await?;
            let restore = ActionRequest {
                action: "restore".into(),
                backup,
                confirm: true,
                no_backup: true,
                ..Default::default()
            };
            self.act(&instance, restore).await?;
            self.command("restored", &view, &credentials).await?;
            self.done.extend(["backed up".into(), "restored".into()]);
        }
        let Some(update) = case.update.clone() else { return self.refused(Ok(())) };
        let update = InstanceUpdate { plan: update.plan, parameters: update.parameters, ..InstanceUpdate::default() };
        let updated = async {
            let started = client.json(client.about(Method::PATCH, &instance, &[]).json(&update)).await?;
            client.follow(&started, format!("Updating {}", view.name)).await
        };
        self.refused(updated.await)?;
        self.done.extend(case.refused.is_none().then(|| "updated".into()));
        self.command("updated", &view, &credentials).await
    }

    fn refused(&mut self, outcome: Result<()>) -> Result<()> {
        self.done.extend(outcome.is_err().then(|| "refused".into()));
        sutler_authoring::verdict(self.case, outcome)
    }

    /// The outer error is of the test's setting, and the inner one of the order.
    async fn order(
        &mut self,
        service: &str,
        plan: &str,
        parameters: Map<String, Value>,
    ) -> Result<Result<InstanceView>> {
        let (client, revision) = (self.client, &self.catalog.plan(service, plan)?.digest);
        let id = format!("test-{}", uuid::Uuid::new_v4());
        let order = NewInstance {
            service: service.into(),
            plan: plan.into(),
            name: None,
            id: Some(id.clone()),
            team: None,
            parameters,
        };
        // Noted first: an order whose answer is lost may have been stored.
        let instance = InstanceRef::new(sutler_engine::NATIVE_PLATFORM, &id);
        self.instances.push(instance.clone());
        let started: Started = match client.post(&["instances"], &order).await {
            Ok(started) => started,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let view: InstanceView = client.json(client.about(Method::GET, &instance, &[])).await?;
        ensure!(
            view.revision == *revision,
            "the broker serves another revision of {service} {plan}; serve this folder, and give both the same --environment"
        );
        Ok(client.follow(&started, format!("Ordering {service} {plan}")).await.map(|()| view))
    }

    async fn act(&self, instance: &InstanceRef, request: ActionRequest) -> Result<RunView> {
        let run = self.client.json(self.client.about(Method::POST, instance, &["runs"]).json(&request)).await?;
        let run = await_end(self.client, instance, run, format!("Running {}", request.action)).await?;
        ensure!(run.state == OperationState::Succeeded, "{} failed: {}\n{}", run.action, run.description, run.output);
        Ok(run)
    }

    async fn command(&self, step: &str, view: &InstanceView, credentials: &Value) -> Result<()> {
        let Some((program, arguments)) = self.live.run.split_first() else { return Ok(()) };
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).current_dir(self.root.join(&self.case.file).parent().unwrap_or(self.root));
        command.envs([("STEP", step), ("INSTANCE_ID", &view.id), ("INSTANCE_SLUG", &view.slug)]);
        command.env("CREDENTIALS", credentials.to_string());
        let mut secrets = Secrets::default();
        secrets.add_all(credentials);
        for (key, value) in credentials.as_object().into_iter().flatten() {
            let name = key.to_ascii_uppercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            command.env(format!("CREDENTIAL_{name}"), value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
        let output = tokio::time::timeout(LONGEST_COMMAND, command.stdin(Stdio::null()).kill_on_drop(true).output());
        let output = output.await.with_context(|| format!("`run` did not end at the step `{step}`"))?;
        let output = output.with_context(|| format!("cannot run {program}"))?;
        let printed = secrets.scrub(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        ensure!(output.status.success(), "`run` failed at the step `{step}`, with {}\n{printed}", output.status);
        Ok(())
    }
}
