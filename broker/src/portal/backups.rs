//! An instance's backups: taking, testing and restoring them. A copy is an order.

use actix_web::{HttpRequest, web::Path};
use askama::Template;
use sutler_engine::{ActionRequest, BackupView, BackupsView, InstanceRef, InstanceView};

use super::{
    instances::SECTION,
    links,
    page::{Answer, Failure},
    pager::Pager,
    runs::{self, Runs},
    session::{Fields, Submitted, Visitor},
    words,
};
use crate::wording::retention;

#[derive(Template)]
#[template(path = "backups.html")]
struct Backups<'a> {
    visitor: &'a Visitor,
    it: &'a InstanceView,
    known: BackupsView,
    pager: Pager,
    runs: Runs<'a>,
}

async fn find(visitor: &Visitor, reference: &InstanceRef) -> Result<(InstanceView, BackupsView), Failure> {
    let (queries, caller) = (&visitor.app.engine.queries, &visitor.caller);
    let it = queries.instance(caller, reference).await?;
    Ok((it, queries.backups(caller, Some(&reference.platform), &reference.id).await?))
}

pub async fn list(visitor: Visitor, reference: Path<InstanceRef>, request: HttpRequest) -> Answer {
    // The runs first, so that one which has ended shows its backup.
    let runs = visitor.app.engine.queries.actions(&visitor.caller, &reference).await?.runs;
    let (it, mut known) = find(&visitor, &reference).await?;
    let (runs, pager) =
        (Runs::of_backups(&visitor, &it, runs), Pager::of(&request, &mut known.backups, "newest first"));
    let (title, is_busy) = (format!("Backups of {}", it.name), runs.is_busy());
    visitor.page(SECTION, &title).busy(is_busy).show(&Backups { visitor: &visitor, it: &it, known, pager, runs })
}

pub async fn take_or_test(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let action = if answers.raw("drill").is_some() { "drill" } else { "backup" };
    let request = ActionRequest { action: action.into(), ..ActionRequest::default() };
    Ok(runs::start(&visitor, &reference, &answers, request).await?)
}

#[derive(Template)]
#[template(path = "restore.html")]
struct Restore<'a> {
    visitor: &'a Visitor,
    it: &'a InstanceView,
    backup: &'a BackupView,
}

pub async fn ask_to_restore(visitor: Visitor, reference: Path<InstanceRef>, request: HttpRequest) -> Answer {
    let ((it, known), query) = (find(&visitor, &reference).await?, Fields::of_query(&request));
    let backup = known.backups.iter().find(|backup| backup.id == query.text("backup"));
    let backup = backup.ok_or_else(|| Failure::not_found(format!("{} has that backup no more", it.name)))?;
    visitor.page(SECTION, &format!("Restore {}", it.name)).show(&Restore { visitor: &visitor, it: &it, backup })
}

pub async fn restore(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let backup = Some(answers.text("backup").to_owned());
    let request = ActionRequest { action: "restore".into(), backup, confirm: true, ..ActionRequest::default() };
    Ok(runs::start(&visitor, &reference, &answers, request).await?)
}
