//! The page of one instance, and its buttons.

use actix_web::{HttpRequest, http::StatusCode, web::Path};
use askama::Template;
use serde_json::Value;
use sutler_engine::{
    Choices, Error, Event, Explanation, InstanceRef, InstanceView, OperationState, PhaseName, Receipt, Switch,
};

use super::{
    CLICK_WAIT,
    graph::Graph,
    instances::SECTION,
    links,
    page::{Answer, Failure, redirect},
    pager::{PAGE, Pager},
    session::{Fields, Submitted, Visitor},
    words,
};
use crate::wording::backup_facts;

#[derive(Template)]
#[template(path = "instance.html")]
struct Details<'a> {
    visitor: &'a Visitor,
    it: &'a InstanceView,
    about: &'a Explanation,
    choices: Choices,
    graph: Graph,
    link: String,
    is_own: bool,
    is_managed: bool,
    is_busy: bool,
    /// The reader has come from the page of a binding that is gone.
    has_lost_binding: bool,
    /// Newest first.
    timeline: Vec<&'a Event>,
    pager: Pager,
}

impl Details<'_> {
    /// The instance, or one of its bindings.
    fn has_any(&self, standing: PhaseName) -> bool {
        self.it.standing == standing || self.about.bindings.iter().any(|it| it.binding.standing == standing)
    }
}

pub async fn show(visitor: Visitor, reference: Path<InstanceRef>, request: HttpRequest) -> Answer {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    let (about, choices) = match tokio::try_join!(
        engine.queries.explain(caller, &reference),
        engine.queries.choices(caller, &reference)
    ) {
        Err(Error::NotFound(_)) if request.query_string() == "deleting" => {
            return Ok(redirect("/portal/instances?deleted"));
        }
        // A platform's link still has the id from before the delete.
        Err(Error::NotFound(_))
            if let Ok(deleted) = engine.queries.resolve_deleted(caller, Some(&reference.platform), &reference.id)
                && deleted != *reference =>
        {
            return Ok(redirect(&links::instance(&deleted)));
        }
        found => found?,
    };
    let it = &about.instance;
    let is_busy = about.bindings.iter().map(|it| &it.binding.standing).chain([&it.standing]).any(words::is_under_way);
    let mut timeline = about.timeline.iter().rev().collect();
    let pager = Pager::of(&request, &mut timeline, "newest first");
    visitor.page(SECTION, &it.name).busy(is_busy).show(&Details {
        visitor: &visitor,
        graph: Graph::new(&it.name, &it.service, it.standing.name(), &about.resources),
        link: links::to(it),
        is_own: caller.owns(&it.owner),
        is_managed: caller.manages(&it.owner),
        has_lost_binding: request.query_string() == "unbound",
        timeline,
        pager,
        about: &about,
        it,
        choices,
        is_busy,
    })
}

pub async fn switch(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let switch: Switch = serde_json::from_value(Value::from(answers.text("switch")))
        .map_err(|_| Failure::new(StatusCode::BAD_REQUEST, "there is no such switch"))?;
    let allow: Vec<_> = answers.text("allow").split_whitespace().map(str::to_owned).collect();
    let work = visitor.app.engine.operations.switch(&visitor.caller, &reference, switch, &allow);
    match switch {
        Switch::Repair => drop(visitor.once(&answers, work).await?),
        _ => drop(work.await?),
    }
    Ok(redirect(&links::instance(&reference)))
}

/// The form names the operation that its page showed, so that a stale page aborts nothing newer.
pub async fn abort(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let meant = answers.text("operation");
    let answer = visitor.app.engine.operations.abort(&visitor.caller, &reference, Some(meant)).await;
    let has_failed =
        |it: &InstanceView| it.last_operation.operation == meant && it.last_operation.state == OperationState::Failed;
    conclude(&visitor, &reference, answer, has_failed).await
}

pub async fn retry(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let answer = visitor.app.engine.operations.retry(&visitor.caller, &reference).await;
    conclude(&visitor, &reference, answer, |it| has_moved_on(it, &answers)).await
}

pub async fn upgrade(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let answer = visitor.app.engine.rollouts.take_early(&visitor.caller, &reference).await;
    conclude(&visitor, &reference, answer, |it| has_moved_on(it, &answers)).await
}

fn has_moved_on(instance: &InstanceView, answers: &Fields) -> bool {
    answers.raw("operation").is_some_and(|shown| shown != instance.last_operation.operation)
}

/// A refusal is no failure if an earlier click has done the work, which `is_done` tells.
async fn conclude(
    visitor: &Visitor,
    reference: &InstanceRef,
    answer: Result<Receipt, Error>,
    is_done: impl Fn(&InstanceView) -> bool,
) -> Answer {
    match answer {
        Ok(receipt) => drop(visitor.app.wait(&receipt, CLICK_WAIT).await),
        Err(Error::Unsupported(_) | Error::Busy(_))
            if is_done(&visitor.app.engine.queries.instance(&visitor.caller, reference).await?) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(redirect(&links::instance(reference)))
}

#[derive(Template)]
#[template(path = "repair.html")]
struct Repair<'a> {
    visitor: &'a Visitor,
    about: &'a Explanation,
}

pub async fn ask_to_repair(visitor: Visitor, reference: Path<InstanceRef>) -> Answer {
    let about = visitor.app.engine.queries.explain(&visitor.caller, &reference).await?;
    visitor.caller.must_be_operator("repair an instance")?;
    visitor.page(SECTION, &format!("Repair {}", about.instance.name)).show(&Repair { visitor: &visitor, about: &about })
}

impl Details<'_> {}
