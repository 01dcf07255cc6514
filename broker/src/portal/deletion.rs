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
