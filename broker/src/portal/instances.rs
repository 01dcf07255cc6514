//! The list of instances, the page of one, and aborting, retrying, repairing, deleting and undeleting it.

use actix_web::{HttpRequest, http::StatusCode, web::Path};
use askama::Template;
use serde_json::Value;
use sutler_engine::{
    Choices, Error, Explanation, InstanceFilter, InstancePage, InstanceRef, InstanceView, OperationState, PhaseName,
    Removal, Switch,
};

use super::{
    CLICK_WAIT,
    graph::Graph,
    links,
    page::{Answer, Failure, redirect},
    session::{Fields, Submitted, Visitor},
    words,
};
use crate::wording::kept_for;

pub const SECTION: &str = "Instances";
pub const PAGE: usize = 50;
pub const STANDINGS: [PhaseName; 9] = [
    PhaseName::Ready,
    PhaseName::Creating,
    PhaseName::Updating,
    PhaseName::Deleting,
    PhaseName::Degraded,
    PhaseName::Lost,
    PhaseName::Failed,
    PhaseName::Paused,
    PhaseName::Deleted,
];
const FILTERS: [&str; 6] = ["search", "service", "state", "plan", "revision", "team"];

#[derive(Template)]
#[template(path = "instances.html")]
struct List<'a> {
    visitor: &'a Visitor,
    query: &'a Fields,
    page: InstancePage,
    services: Vec<String>,
}

impl List<'_> {
    fn is_filtered(&self) -> bool {
        FILTERS.iter().any(|name| self.query.given(name).is_some())
    }

    /// The links to the first and the next page.
    fn neighbours(&self) -> (Option<String>, Option<String>) {
        let link = |after: &str| {
            let pairs = FILTERS.iter().map(|name| (*name, self.query.text(name))).chain([("after", after)]);
            links::with_query("/portal/instances", &pairs.collect::<Vec<_>>())
        };
        (self.query.given("after").map(|_| link("")), self.page.next.as_deref().map(link))
    }
}

pub async fn list(visitor: Visitor, request: HttpRequest) -> Answer {
    let (engine, query) = (&visitor.app.engine, Fields::of_query(&request));
    let filter = InstanceFilter {
        search: query.given("search"),
        service: query.given("service"),
        standing: STANDINGS.into_iter().find(|standing| standing.name() == query.text("state")),
        plan: query.given("plan"),
        revision: query.given("revision"),
        team: query.given("team"),
        ..InstanceFilter::default()
    };
    let page = engine.queries.list(&visitor.caller, &filter, query.given("after").as_deref(), Some(PAGE))?;
    let mut services: Vec<_> = engine.catalog().services.iter().map(|service| service.name.clone()).collect();
    services.extend(filter.service.filter(|asked| !services.contains(asked)));
    visitor.page(SECTION, SECTION).show(&List { visitor: &visitor, query: &query, page, services })
}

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
    is_busy: bool,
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
        found => found?,
    };
    let it = &about.instance;
    let is_busy = about.bindings.iter().map(|it| &it.binding.standing).chain([&it.standing]).any(words::is_under_way);
    visitor.page(SECTION, &it.name).busy(is_busy).show(&Details {
        visitor: &visitor,
        graph: Graph::new(&it.name, &it.service, it.standing.name(), &about.resources),
        link: links::to(it),
        is_own: caller.owns(&it.owner),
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
    visitor.app.engine.operations.switch(&visitor.caller, &reference, switch, &allow).await?;
    Ok(redirect(&links::instance(&reference)))
}

/// The form names the operation that its page showed, so that a stale page aborts nothing newer.
pub async fn abort(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let operation = Some(answers.text("operation"));
    let receipt = visitor.app.engine.operations.abort(&visitor.caller, &reference, operation).await?;
    visitor.app.wait(&receipt, CLICK_WAIT).await;
    Ok(redirect(&links::instance(&reference)))
}

pub async fn retry(reference: Path<InstanceRef>, Submitted(visitor, _): Submitted) -> Answer {
    let receipt = visitor.app.engine.operations.retry(&visitor.caller, &reference).await?;
    visitor.app.wait(&receipt, CLICK_WAIT).await;
    Ok(redirect(&links::instance(&reference)))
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

#[derive(Template)]
#[template(path = "delete.html")]
struct Deletion<'a> {
    visitor: &'a Visitor,
    it: &'a InstanceView,
    kept: Option<String>,
    problem: Option<&'a str>,
}

fn confirm(visitor: &Visitor, about: &Explanation, refusal: Option<Failure>) -> Answer {
    let it = &about.instance;
    let kept = kept_for(about.keep_deleted_seconds).filter(|_| it.deleted.is_none());
    let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
    let problem = refusal.as_ref().map(|refusal| refusal.cause.as_str());
    visitor.page(SECTION, &format!("Delete {}", it.name)).status(status).show(&Deletion { visitor, it, kept, problem })
}

pub async fn ask_to_delete(visitor: Visitor, reference: Path<InstanceRef>) -> Answer {
    confirm(&visitor, &visitor.app.engine.queries.explain(&visitor.caller, &reference).await?, None)
}

pub async fn delete(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let (operations, caller) = (&visitor.app.engine.operations, &visitor.caller);
    let about = match visitor.app.engine.queries.explain(caller, &reference).await {
        // An earlier click may have done it.
        Err(Error::NotFound(_)) if answers.given("seen").is_some() => return Ok(redirect("/portal/instances?deleted")),
        about => about?,
    };
    let it = &about.instance;
    if !answers.text("name").split_whitespace().eq(it.name.split_whitespace()) {
        return confirm(
            &visitor,
            &about,
            Some(Failure::new(StatusCode::BAD_REQUEST, "that is not this instance's name")),
        );
    }
    let answer = match answers.given("purge") {
        Some(_) => operations.purge(caller, &reference, Removal::Normal).await,
        None => operations.delete(caller, &reference, Removal::Normal).await,
    };
    match answer {
        Ok(receipt) => {
            visitor.app.wait(&receipt, CLICK_WAIT).await;
            Ok(redirect(&format!("{}?deleting", links::to(it))))
        }
        Err(error) => confirm(&visitor, &about, Some(error.into())),
    }
}

pub async fn undelete(reference: Path<InstanceRef>, Submitted(visitor, _): Submitted) -> Answer {
    let receipt = visitor.app.engine.operations.undelete(&visitor.caller, &reference, None).await?;
    visitor.app.wait(&receipt, CLICK_WAIT).await;
    Ok(redirect(&links::instance(receipt.subject.instance())))
}
