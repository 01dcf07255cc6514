//! `sutler run` and `actions`, and following any run to its end.

use anyhow::{Result, bail};
use reqwest::Method;
use sutler_engine::{ActionRequest, ActionsView, InstanceRef, OperationState, RunView};

use super::{
    Common, GivenParameters,
    client::{Client, Which},
    explain,
    instances::Waiting,
    terminal::{Activity, Asking, printable, remark, show, table, time},
};
use crate::api::wire::RunQuery;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    which: Which,
    /// One of those that `sutler actions` lists
    action: String,
    #[command(flatten)]
    parameters: GivenParameters,
    #[command(flatten)]
    care: Care,
    #[command(flatten)]
    following: Following,
}

/// For what destroys data.
#[derive(clap::Args)]
pub struct Care {
    /// Do not take a backup first
    #[arg(long)]
    pub no_backup: bool,
    #[command(flatten)]
    pub asking: Asking,
}

#[derive(clap::Args)]
pub struct Following {
    #[command(flatten)]
    pub waiting: Waiting,
    #[command(flatten)]
    pub common: Common,
}

pub async fn run(Run { which, action, parameters, care, following }: Run) -> Result<()> {
    let client = following.common.connection.open()?;
    let (instance, view) = client.find(&which).await?;
    let offered: ActionsView = client.json(client.about(Method::GET, &instance, &["actions"])).await?;
    let destructive = offered.actions.iter().find(|it| it.name == action && it.destructive);
    if let Some(it) = destructive {
        care.asking.confirm(&format!("Run {action} on {}, which destroys data? {}", view.name, it.description))?;
    }
    let title = format!("Running {action} on {}", view.name);
    let (parameters, confirm) = (parameters.read()?, destructive.is_some());
    let request = ActionRequest { action, parameters, confirm, no_backup: care.no_backup, ..ActionRequest::default() };
    following.run(&client, &instance, &request, title, |run| format!("{}Ran {}.", lines(&run.output), run.action)).await
}

pub async fn list(explain::Options { which, common }: explain::Options) -> Result<()> {
    let client = common.connection.open()?;
    let (instance, _) = client.find(&which).await?;
    let view: ActionsView = client.json(client.about(Method::GET, &instance, &["actions"])).await?;
    show(common.output, &view, || {
        let actions = view.actions.iter().map(|it| {
            let warning = if it.destructive { " (destroys data)" } else { "" };
            [it.name.clone(), it.schedule.clone().unwrap_or_default(), format!("{}{warning}", it.description)]
        });
        let runs = view.runs.iter().map(|it| {
            let (started, by) = (time(it.started_at), it.requested_by.clone());
            [it.number.to_string(), it.action.clone(), started, by, it.state.to_string(), it.description.clone()]
        });
        format!(
            "{}\n{}",
            table(["ACTION", "SCHEDULE", "DESCRIPTION"], actions, "Its service has no actions for you.\n"),
            table(["RUN", "ACTION", "STARTED", "BY", "STATE", "MESSAGE"], runs, "Nothing has been run.\n")
        )
    })
}

impl Following {
    pub async fn abort(&self, client: &Client, instance: &InstanceRef, name: &str, run: RunView) -> Result<()> {
        let number = run.number.to_string();
        let mut run: RunView = client.json(client.about(Method::POST, instance, &["runs", &number, "abort"])).await?;
        let title = format!("{} on {name}", run.action);
        if !self.waiting.no_wait {
            run = await_end(client, instance, run, format!("Aborting {title}")).await?;
        }
        show(self.common.output, &run, || match run.state {
            OperationState::InProgress => format!("Stopping {title}. `sutler actions` shows how it goes."),
            OperationState::Failed => format!("Stopped {title}: {}.", printable(&run.description)),
            OperationState::Succeeded => format!("It was too late to stop {title}, which has succeeded."),
        })
    }

    /// Starts a run, shows what it waits for until it ends, and fails if it does.
    pub async fn run(
        &self,
        client: &Client,
        instance: &InstanceRef,
        request: &ActionRequest,
        title: String,
        success: impl FnOnce(&RunView) -> String,
    ) -> Result<()> {
        let run: RunView = client.json(client.about(Method::POST, instance, &["runs"]).json(request)).await?;
        let number = run.number;
        if self.waiting.no_wait {
            return show(self.common.output, &run, || {
                format!("Started run {number}. `sutler actions` shows how it goes.")
            });
        }
        let run = await_end(client, instance, run, title).await?;
        if run.state == OperationState::Failed {
            Some(&run.output).filter(|output| !output.is_empty()).inspect(|output| remark(output));
            bail!("{} failed: {}", run.action, printable(&run.description));
        }
        show(self.common.output, &run, || success(&run))
    }
}

pub async fn await_end(client: &Client, instance: &InstanceRef, mut run: RunView, title: String) -> Result<RunView> {
    let (mut activity, query) = (Activity::new(title), RunQuery { platform: None, wait: Some(1) });
    let number = run.number.to_string();
    while run.state == OperationState::InProgress {
        activity.show(&run.description);
        let poll = || client.about(Method::GET, instance, &["runs", &number]).query(&query);
        run = client.json_with_retry(&mut activity, poll).await?;
    }
    Ok(run)
}

pub async fn under_way(client: &Client, instance: &InstanceRef) -> Result<Option<RunView>> {
    let view: ActionsView = client.json(client.about(Method::GET, instance, &["actions"])).await?;
    Ok(view.runs.into_iter().find(|run| run.state == OperationState::InProgress))
}

/// Output that may be empty, or lack its last line break.
pub fn lines(output: &str) -> String {
    output.lines().map(|line| format!("{}\n", line.replace('\t', "  "))).collect()
}
