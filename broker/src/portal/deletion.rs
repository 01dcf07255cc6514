//! Deleting, purging and undeleting an instance.

use actix_web::{http::StatusCode, web::Path};
use askama::Template;
use sutler_engine::{Error, Explanation, InstanceRef, InstanceView, Removal};

use super::{
    CLICK_WAIT,
    instances::SECTION,
    links,
    page::{Answer, Failure, redirect},
    pager::PAGE,
    session::{Submitted, Visitor},
    words,
};
use crate::wording::kept_for;

#[derive(Template)]
#[template(path = "delete.html")]
struct Deletion<'a> {
    visitor: &'a Visitor,
    it: &'a InstanceView,
    about: &'a Explanation,
    /// Those that must go first. Deleted ones count only against a purge.
    children: Vec<&'a InstanceView>,
    kept: Option<String>,
    problem: Option<&'a str>,
}

fn confirm(visitor: &Visitor, about: &Explanation, refusal: Option<Failure>) -> Answer {
    let it = &about.instance;
    let kept = kept_for(about.keep_deleted_seconds).filter(|_| it.deleted.is_none());
    let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
    let problem = refusal.as_ref().map(|refusal| refusal.cause.as_str());
    let children = about.children.iter().filter(|child| child.deleted.is_none() || it.deleted.is_some()).collect();
    visitor.page(SECTION, &format!("Delete {}", it.name)).status(status).show(&Deletion {
        visitor,
        it,
        about,
        children,
        kept,
        problem,
    })
}

fn may_ask(visitor: &Visitor, it: &InstanceView) -> Result<(), Error> {
    if visitor.caller.manages(&it.owner) { Ok(()) } else { visitor.caller.must_own(&it.owner) }
}

pub async fn ask_to_delete(visitor: Visitor, reference: Path<InstanceRef>) -> Answer {
    let about = visitor.app.engine.queries.explain(&visitor.caller, &reference).await?;
    may_ask(&visitor, &about.instance)?;
    confirm(&visitor, &about, None)
}

pub async fn delete(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    match engine.queries.instance(caller, &reference).await {
        // Its page has shown it, so this is a second click or a stale page.
        Err(Error::NotFound(_)) if answers.given("slug").is_some() => {}
        found => may_ask(&visitor, &found?)?,
    }
    let mut seen = None;
    let delete = async {
        let stale =
            "nothing was done: since this page was shown, the instance has been deleted, brought back or transferred";
        let it = match engine.queries.explain(caller, &reference).await {
            Ok(about) if about.instance.slug == answers.text("slug") => &seen.insert(about).instance,
            Ok(_) | Err(Error::NotFound(_)) => return Err(Failure::new(StatusCode::CONFLICT, stale)),
            Err(error) => return Err(error.into()),
        };
        if !answers.text("name").split_whitespace().eq(it.name.split_whitespace()) {
            return Err(Failure::new(StatusCode::BAD_REQUEST, "that is not this instance's name"));
        }
        Ok(match answers.given("purge") {
            Some(_) => engine.operations.purge(caller, &reference, Removal::Normal).await?,
            None => engine.operations.delete(caller, &reference, Removal::Normal).await?,
        })
    };
    match (visitor.once(&answers, delete).await, seen) {
        (Ok(Some(receipt)), _) => drop(visitor.app.wait(&receipt, CLICK_WAIT).await),
        (Ok(None), _) => {}
        (Err(refusal), Some(about)) => return confirm(&visitor, &about, Some(refusal)),
        (Err(refusal), None) => return Err(refusal),
    }
    Ok(redirect(&format!("{}?deleting", links::instance(&reference))))
}

pub async fn undelete(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    let former = InstanceRef::new(&reference.platform, answers.text("former"));
    match engine.operations.undelete(caller, &reference, None).await {
        Ok(receipt) => {
            visitor.app.wait(&receipt, CLICK_WAIT).await;
            Ok(redirect(&links::instance(receipt.subject.instance())))
        }
        // An earlier click may have done it.
        Err(_) if engine.queries.instance(caller, &former).await.is_ok_and(|it| it.slug == answers.text("slug")) => {
            Ok(redirect(&links::instance(&former)))
        }
        Err(error) => Err(error.into()),
    }
}
