//! Starting and following the runs of actions, backups and restores.

use actix_web::{HttpResponse, web::Path};
use askama::Template;
use sutler_engine::{ActionRequest, Error, InstanceRef, InstanceView, OperationState, RunView};

use super::{
    CLICK_WAIT, links,
    page::{Answer, redirect},
    session::{Fields, Submitted, Visitor},
    words,
};

const OF_BACKUPS: [&str; 3] = ["backup", "restore", "drill"];

/// The last runs of one tab.
#[derive(Template)]
#[template(path = "runs.html")]
pub struct Runs<'a> {
    visitor: &'a Visitor,
    link: String,
    runs: Vec<RunView>,
}

impl<'a> Runs<'a> {
    pub fn of_backups(visitor: &'a Visitor, it: &InstanceView, mut runs: Vec<RunView>) -> Self {
        runs.retain(|run| OF_BACKUPS.contains(&run.action.as_str()) || run.state == OperationState::InProgress);
        Self::all(visitor, it, runs)
    }

    pub fn all(visitor: &'a Visitor, it: &InstanceView, runs: Vec<RunView>) -> Self {
        Self { visitor, link: links::to(it), runs }
    }

    pub fn is_busy(&self) -> bool {
        self.runs.iter().any(|run| run.state == OperationState::InProgress)
    }
}

fn tab_of(reference: &InstanceRef, action: &str) -> String {
    format!("{}/{}", links::instance(reference), if OF_BACKUPS.contains(&action) { "backups" } else { "actions" })
}

/// Leads to the tab that shows the run.
pub async fn start(
    visitor: &Visitor,
    reference: &InstanceRef,
    answers: &Fields,
    request: ActionRequest,
) -> Result<HttpResponse, Error> {
    let (engine, caller, tab) = (&visitor.app.engine, &visitor.caller, tab_of(reference, &request.action));
    let request = ActionRequest { no_backup: answers.given("no_backup").is_some(), ..request };
    if let Some(run) = visitor.once(answers, engine.operations.run_action(caller, reference, request)).await? {
        let _ = engine.queries.run(caller, reference, run.number, CLICK_WAIT).await;
    }
    Ok(redirect(&tab))
}

pub async fn abort(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let (engine, number) = (&visitor.app.engine, answers.text("run").parse().unwrap_or_default());
    let run = engine.operations.abort_run(&visitor.caller, &reference, number).await?;
    let _ = engine.queries.run(&visitor.caller, &reference, number, CLICK_WAIT).await;
    Ok(redirect(&tab_of(&reference, &run.action)))
}
