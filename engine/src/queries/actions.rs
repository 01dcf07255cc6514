//! What callers are shown of actions and their runs.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Queries;
use crate::records::{ActionLog, ActionRun, Caller, InstanceRef, OperationState, Role, short_id};
use crate::support::Result;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionsView {
    /// Those of the catalog's that the caller may run.
    pub actions: Vec<ActionView>,
    /// The last ten, newest first.
    pub runs: Vec<RunView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionView {
    pub name: String,
    pub description: String,
    pub destructive: bool,
    /// A JSON Schema.
    pub parameters: Option<Value>,
    pub schedule: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    /// By which to poll it.
    pub number: u64,
    pub action: String,
    pub state: OperationState,
    #[serde(default)]
    pub steps: usize,
    #[serde(default)]
    pub steps_done: usize,
    /// What it waits for, or why it failed. May be empty.
    pub description: String,
    /// What its commands printed last, with secrets masked.
    pub output: String,
    pub requested_by: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// The backup that it has made.
    pub made: Option<String>,
    /// The backup that it reads.
    pub source: Option<String>,
}

impl From<&ActionRun> for RunView {
    fn from(run: &ActionRun) -> Self {
        Self {
            number: run.number,
            action: run.kind.name().into(),
            state: run.state(),
            steps: run.steps.len(),
            steps_done: run.done,
            description: run.description.clone(),
            output: run.output.clone(),
            requested_by: run.requested_by.clone(),
            started_at: run.started_at,
            finished_at: run.finished_at,
            made: run.backup.as_deref().map(|id| short_id(id).into()),
            source: run.kind.source().map(|it| short_id(&it.backup).into()),
        }
    }
}

impl Queries {
    pub async fn actions(&self, caller: &Caller, reference: &InstanceRef) -> Result<ActionsView> {
        let instance = self.repository.visible(caller, reference).await?;
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        let offered = loaded.revision.actions().filter(|(_, it)| it.by_tenant || caller.role == Role::Operator);
        let actions = offered.map(|(name, it)| ActionView {
            name: name.clone(),
            description: it.description.clone(),
            destructive: it.destructive,
            parameters: it.parameters.clone(),
            schedule: it.schedule.clone(),
        });
        let log = self.repository.action_logs.fresh(&instance.common.slug).await?;
        Ok(ActionsView {
            actions: actions.collect(),
            runs: log.iter().flat_map(|log| log.runs_for(caller)).map(Into::into).collect(),
        })
    }

    /// Returns when the run has ended, or tells how it stands after `patience`.
    pub async fn run(
        &self,
        caller: &Caller,
        reference: &InstanceRef,
        number: u64,
        patience: Duration,
    ) -> Result<RunView> {
        let (logs, instance) = (&self.repository.action_logs, self.repository.visible(caller, reference).await?);
        let find = |log: Option<&ActionLog>| log?.runs_for(caller).find(|run| run.number == number).map(RunView::from);
        let unknown = || reference.no_run(number);
        let slug = &instance.common.slug;
        let first = find(logs.fresh(slug).await?.as_deref()).ok_or_else(unknown)?;
        let has_ended = |log: Option<&ActionLog>| find(log).is_none_or(|run| run.state != OperationState::InProgress);
        let _ = tokio::time::timeout(patience, logs.until(slug, has_ended)).await;
        Ok(find(logs.cached(slug).as_deref()).unwrap_or(first))
    }
}
