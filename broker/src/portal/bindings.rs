//! Making, reading, rotating and revoking bindings.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        StatusCode,
        header::{CacheControl, CacheDirective, ContentDisposition},
    },
    web::Path,
};
use askama::Template;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_catalog::Schema;
use sutler_engine::{BindRequest, BindingRef, BindingView, Error, InstanceRef, InstanceView, PhaseName};

use super::{
    CLICK_WAIT,
    credentials::{self, Credential},
    form::{Answers, Form},
    instances::SECTION,
    links,
    page::{Answer, Failure, redirect},
    seal::{Purpose, Sealed},
    session::{self, Fields, Submitted, Visitor},
    words,
};
use crate::wording;

type BindingPath = Path<(String, String, String)>;

fn binding_of(path: BindingPath) -> BindingRef {
    let (platform, instance, id) = path.into_inner();
    InstanceRef::new(platform, instance).binding(id)
}

/// `app`, then `app-2`, `app-3` and so on.
fn free_name(like: &str, taken: &[BindingView]) -> String {
    let numbered =
        like.rsplit_once('-').and_then(|(stem, number)| Some((stem, u64::from(number.parse::<u16>().ok()?))));
    let (stem, mut number) = numbered.unwrap_or((like, 1));
    let mut name = like.to_owned();
    while taken.iter().any(|binding| binding.id == name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}

#[derive(Template)]
#[template(path = "bind.html")]
struct BindForm<'a> {
    visitor: &'a Visitor,
    it: InstanceView,
    name: String,
    id: String,
    form: Form,
    shared_secret: Option<String>,
}

impl<'a> BindForm<'a> {
    async fn new(visitor: &'a Visitor, reference: &InstanceRef, answers: &Fields) -> Result<Self, Failure> {
        let (engine, caller) = (&visitor.app.engine, &visitor.caller);
        let schema = engine.queries.choices(caller, reference).await?.binding_schema;
        let schema = schema.map_or_else(|| Schema::new(&Value::Null).map_err(Error::internal), Ok)?;
        let name = match answers.given("name") {
            Some(name) => name,
            None => free_name("app", &engine.queries.bindings(caller, reference).await?),
        };
        let it = engine.queries.instance(caller, reference).await?;
        caller.must_own(&it.owner)?;
        let shared_secret = wording::shared_secret(&engine.queries.shared_credentials(caller, reference).await?);
        let id = answers.given("form").unwrap_or_else(new_form_id);
        Ok(Self { visitor, it, name, id, form: Form::new(schema), shared_secret })
    }

    fn show(&self) -> Answer {
        self.visitor.page(SECTION, "New binding").form(&self.form).show(self)
    }
}

pub async fn edit(visitor: Visitor, reference: Path<InstanceRef>) -> Answer {
    BindForm::new(&visitor, &reference, &Fields::default()).await?.show()
}

fn new_form_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Only the same form, sent twice, repeats a bind. Another that has the name is refused.
async fn bind(visitor: &Visitor, binding: &BindingRef, form: &str, order: BindRequest) -> Result<String, Error> {
    // A browser would take these for steps along the path.
    if [".", ".."].contains(&binding.id.as_str()) {
        return Err(Error::Invalid("a binding's name needs more than dots".into()));
    }
    let order = BindRequest { can_wait: true, attributes: json!({"form": form}), ..order };
    let receipt = visitor.app.engine.operations.bind(&visitor.caller, binding, order).await?;
    visitor.app.wait(&receipt, CLICK_WAIT).await;
    Ok(links::binding(binding))
}

pub async fn create(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let mut page = BindForm::new(&visitor, &reference, &answers).await?;
    let Some(parameters) = page.form.read(Answers::new(&visitor, &answers)) else { return page.show() };
    let order = BindRequest { parameters, ..BindRequest::default() };
    match bind(&visitor, &reference.binding(&page.name), &page.id, order).await {
        Ok(link) => return Ok(redirect(&link)),
        Err(Error::Conflict(_)) => page.form.refuse_name("a binding has this name already".into()),
        Err(error) => page.form.refuse(error),
    }
    page.show()
}

struct Found<'a> {
    visitor: &'a Visitor,
    it: InstanceView,
    binding: BindingView,
    all: Vec<BindingView>,
    /// The instance that it serves, which alone can remove it.
    user: Option<InstanceView>,
    link: String,
    /// The warning, if all bindings share a secret.
    shared_secret: Option<String>,
}

impl Found<'_> {
    /// What to call an unbind.
    fn removal(&self) -> &'static str {
        if self.shared_secret.is_some() { "Remove" } else { "Revoke" }
    }
}

fn gone(reference: &BindingRef) -> HttpResponse {
    redirect(&format!("{}?unbound", links::instance(&reference.instance)))
}

/// `None` if the instance is there, but the binding is not.
async fn find<'a>(visitor: &'a Visitor, reference: &BindingRef) -> Result<Option<Found<'a>>, Failure> {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    let all = engine.queries.bindings(caller, &reference.instance).await?;
    let Some(binding) = all.iter().find(|binding| binding.id == reference.id).cloned() else { return Ok(None) };
    let it = engine.queries.instance(caller, &reference.instance).await?;
    let shared_secret = wording::shared_secret(&engine.queries.shared_credentials(caller, &reference.instance).await?);
    let user = match &binding.user {
        Some(id) => engine.queries.instance(caller, &InstanceRef::new(&it.owner.platform, id)).await.ok(),
        None => None,
    };
    Ok(Some(Found { visitor, it, binding, all, user, link: links::binding(reference), shared_secret }))
}

#[derive(Template)]
#[template(path = "binding.html")]
struct Details<'a> {
    found: Found<'a>,
    revealed: Option<Vec<Credential>>,
    /// The id of the binding that this one was just made to replace.
    predecessor: Option<String>,
}

impl Details<'_> {
    fn is_busy(&self) -> bool {
        self.revealed.is_none() && words::is_under_way(&self.found.binding.standing)
    }

    fn show(&self) -> Answer {
        self.found.visitor.page(SECTION, &format!("Binding {}", self.found.binding.id)).busy(self.is_busy()).show(self)
    }
}

/// Asks the next page of one binding to show its credentials. That page is then no form's answer, which a browser
/// could not go back to.
#[derive(Serialize, Deserialize)]
struct Reveal(BindingRef);

impl Purpose for Reveal {
    const NAME: &str = "sutler-reveal";
    const LIFETIME: Duration = Duration::from_secs(30);
}

pub async fn show(visitor: Visitor, path: BindingPath, request: HttpRequest) -> Answer {
    let (app, reference) = (&visitor.app, binding_of(path));
    let Some(found) = find(&visitor, &reference).await? else { return Ok(gone(&reference)) };
    let predecessor = Fields::of_query(&request).given("after").filter(|id| found.all.iter().any(|old| old.id == *id));
    if session::from_cookie::<Reveal>(app, &request).is_none_or(|asked| asked.value.0 != reference) {
        return Details { found, revealed: None, predecessor }.show();
    }
    let read = match app.engine.queries.credentials(&visitor.caller, &reference).await {
        // The page says why it has none.
        Err(Error::NotFound(_) | Error::Forbidden(_)) => None,
        read => Some(read?),
    };
    let mut response =
        Details { found, revealed: read.map(|it| credentials::flatten(&it.answer)), predecessor }.show()?;
    session::set(&mut response, &session::blank_cookie::<Reveal>(app, &request));
    Ok(response)
}

pub async fn reveal(path: BindingPath, request: HttpRequest, Submitted(visitor, _): Submitted) -> Answer {
    let reference = binding_of(path);
    visitor.caller.must_own(&visitor.app.engine.queries.instance(&visitor.caller, &reference.instance).await?.owner)?;
    let mut response = redirect(&links::binding(&reference));
    session::set(&mut response, &session::cookie(&visitor.app, &request, &Sealed::new(Reveal(reference))));
    Ok(response)
}

pub async fn download(path: BindingPath, Submitted(visitor, _): Submitted) -> Answer {
    let (engine, reference) = (&visitor.app.engine, binding_of(path));
    let service = engine.queries.instance(&visitor.caller, &reference.instance).await?.service;
    let read = engine.queries.credentials(&visitor.caller, &reference).await?;
    // Browsers drop the dot from a name that starts with one.
    let attachment = ContentDisposition::attachment(format!("{}.env", credentials::variable(&service).to_lowercase()));
    let file = credentials::dotenv(&service, &credentials::flatten(&read.answer));
    let mut response = HttpResponse::Ok();
    response.insert_header(attachment).insert_header(CacheControl(vec![CacheDirective::NoStore]));
    Ok(response.content_type("application/octet-stream").body(file))
}

/// A binding's name is free again once it is revoked, so a form says which one its page showed.
async fn refuse_stale(visitor: &Visitor, reference: &BindingRef, answers: &Fields) -> Result<(), Failure> {
    let Some(found) = find(visitor, reference).await? else { return Ok(()) };
    visitor.caller.must_own(&found.it.owner)?;
    if found.binding.created_at.to_string() != answers.text("made") {
        return Err(Failure::new(StatusCode::CONFLICT, "this page was about an earlier binding of that name"));
    }
    Ok(())
}

pub async fn rotate(path: BindingPath, Submitted(visitor, answers): Submitted) -> Answer {
    let old = binding_of(path);
    refuse_stale(&visitor, &old, &answers).await?;
    let order = BindRequest { predecessor: Some(old.id.clone()), ..BindRequest::default() };
    let link = bind(&visitor, &old.instance.binding(answers.text("successor")), answers.text("form"), order).await?;
    Ok(redirect(&links::with_query(&link, &[("after", &old.id)])))
}

#[derive(Template)]
#[template(path = "revoke.html")]
struct Revocation<'a> {
    found: Found<'a>,
}

pub async fn ask_to_revoke(visitor: Visitor, path: BindingPath) -> Answer {
    let reference = binding_of(path);
    let Some(found) = find(&visitor, &reference).await? else { return Ok(gone(&reference)) };
    visitor.caller.must_own(&found.it.owner)?;
    visitor.page(SECTION, &format!("{} {}", found.removal(), found.binding.id)).show(&Revocation { found })
}

pub async fn revoke(path: BindingPath, Submitted(visitor, answers): Submitted) -> Answer {
    let reference = binding_of(path);
    refuse_stale(&visitor, &reference, &answers).await?;
    match visitor.app.engine.operations.unbind(&visitor.caller, &reference).await {
        Ok(receipt) => drop(visitor.app.wait(&receipt, CLICK_WAIT).await),
        // An earlier click may have done it.
        Err(Error::NotFound(_)) => {
            drop(visitor.app.engine.queries.instance(&visitor.caller, &reference.instance).await?)
        }
        Err(error) => return Err(error.into()),
    }
    Ok(redirect(&links::instance(&reference.instance)))
}
