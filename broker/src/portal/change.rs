//! Changing an instance's plan, parameters, name, team or window: the form, its preview, and applying what was previewed.

use std::time::Duration;

use actix_web::{HttpRequest, http::StatusCode, web::Path};
use askama::Template;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_catalog::{MAINTENANCE_WINDOW, Plan, Violation, Window};
use sutler_engine::{Error, InstanceRef, InstanceView, UpdateRequest};

use super::{
    differences::Differences,
    form::{Answers, Form},
    instances::SECTION,
    links,
    marketplace::{is_taken, schema_of},
    page::{Answer, Failure, redirect},
    seal::{Purpose, Sealed},
    session::{Fields, Submitted, Visitor},
    words,
};

/// It is sealed into the preview's page, since its parameters may be secret.
#[derive(Serialize, Deserialize)]
struct Previewed {
    /// The instance's last operation, which names both the instance and its state.
    after: String,
    /// The id of the new plan, and the digest of its revision.
    plan: Option<(String, String)>,
    parameters: Map<String, Value>,
    name: Option<String>,
    team: Option<String>,
}

impl Purpose for Previewed {
    const NAME: &str = "sutler-previewed-change";
    const LIFETIME: Duration = Duration::from_hours(1);
}

impl Previewed {
    fn request(&self) -> UpdateRequest {
        let plan = self.plan.as_ref().map(|(id, _)| id.clone());
        let (parameters, name, team) = (self.parameters.clone(), self.name.clone(), self.team.clone());
        UpdateRequest { plan, parameters, name, team, ..UpdateRequest::default() }
    }
}

/// A field that is no part of the service's schema.
struct Setting {
    name: &'static str,
    text: String,
    /// What the page showed at first, which may be out of date by now.
    was: String,
}

impl Setting {
    fn new(name: &'static str, stored: &str, answers: &Fields) -> Self {
        let was = answers.raw(&format!("was:{name}")).unwrap_or(stored).to_owned();
        Self { name, text: answers.raw(name).unwrap_or(&was).to_owned(), was }
    }

    fn edited(&self) -> Option<String> {
        (self.text.trim() != self.was.trim()).then(|| self.text.trim().to_owned())
    }
}

#[derive(Template)]
#[template(path = "change.html")]
struct ChangeForm<'a> {
    visitor: &'a Visitor,
    it: InstanceView,
    /// Absent if it has left the catalog.
    own_plan: Option<Plan>,
    plans: Vec<Plan>,
    /// Absent if the plan stays.
    chosen: Option<Plan>,
    form: Form,
    name: Setting,
    team: Setting,
    /// Absent if the service has a parameter of that name itself.
    window: Option<Setting>,
}

impl<'a> ChangeForm<'a> {
    async fn new(visitor: &'a Visitor, reference: &InstanceRef, answers: &Fields) -> Result<Self, Failure> {
        let engine = &visitor.app.engine;
        let it = engine.queries.instance(&visitor.caller, reference).await?;
        let choices = engine.queries.choices(&visitor.caller, reference).await?;
        visitor.caller.must_own(&it.owner)?;
        let chosen = answers.given(if answers.raw("switch").is_some() { "switch" } else { "plan" }).map(|id| {
            let plan = choices.plans.iter().find(|plan| plan.id == id).cloned();
            plan.ok_or_else(|| {
                Failure::new(StatusCode::CONFLICT, format!("plan {} cannot change to that one", it.plan))
            })
        });
        let chosen = chosen.transpose()?;
        let schema = chosen.as_ref().map_or_else(|| Ok(choices.schema.clone()), schema_of)?;
        let is_own_parameter = schema.fields().iter().any(|field| field.path == [MAINTENANCE_WINDOW]);
        let window = choices.reserved.get(MAINTENANCE_WINDOW).and_then(Value::as_str).unwrap_or_default();
        let window = (!is_own_parameter).then(|| Setting::new("window", window, answers));
        let (name, team) =
            (Setting::new("name", &it.name, answers), Setting::new("team", &it.owner.organization, answers));
        let form = Form::of_change(schema, choices.schema, Some(choices.parameters));
        let own_plan = engine.catalog().service(&it.service_id).and_then(|service| service.plan(&it.plan_id)).cloned();
        Ok(Self { visitor, it, own_plan, plans: choices.plans, chosen, form, name, team, window })
    }

    fn settings(&self) -> Vec<&Setting> {
        [&self.name, &self.team].into_iter().chain(&self.window).collect()
    }

    /// Refuses what is wrong with the name, so that it is told together with the parameters' faults.
    fn check_name(&mut self) -> Result<(), Failure> {
        let (name, team) = (self.name.text.trim(), self.team.text.trim());
        if name.is_empty() {
            self.form.refuse_name("it needs a name".into());
        } else if self.name.edited().or(self.team.edited()).is_some()
            && is_taken(self.visitor, team, name, &self.it.id)?
        {
            self.form.refuse_name(format!("team {team} has an instance of this name already"));
        }
        Ok(())
    }

    /// The merge patch for its window, which joins the list of edits.
    fn read_window(&mut self) -> Option<(String, Value)> {
        let (setting, text) = self.window.as_ref().and_then(|setting| Some((setting, setting.edited()?)))?;
        let shown = |text: &str| if text.is_empty() { "default".to_owned() } else { text.to_owned() };
        self.form.edits.push(("Maintenance window".into(), shown(&setting.was), shown(&text)));
        Some((MAINTENANCE_WINDOW.into(), Some(text).filter(|text| !text.is_empty()).into()))
    }

    fn chosen_id(&self) -> &str {
        self.chosen.as_ref().map_or("", |plan| &plan.id)
    }

    fn show(&self) -> Answer {
        self.visitor.page(SECTION, &format!("Change {}", self.it.name)).form(&self.form).show(self)
    }
}

pub async fn edit(visitor: Visitor, reference: Path<InstanceRef>, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    let mut page = ChangeForm::new(&visitor, &reference, &query).await?;
    page.form.carry(Answers::new(&visitor, &query));
    page.show()
}

#[derive(Template)]
#[template(path = "preview.html")]
struct Preview<'a> {
    asked: &'a ChangeForm<'a>,
    differences: Differences<'a>,
    objections: Vec<String>,
    /// Absent if nothing was asked for.
    sealed: Option<String>,
}

pub async fn preview(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let mut page = ChangeForm::new(&visitor, &reference, &answers).await?;
    page.check_name()?;
    if let Some(Err(message)) =
        page.window.as_ref().and_then(Setting::edited).filter(|it| !it.is_empty()).map(|it| it.parse::<Window>())
    {
        page.form.refuse(Error::Parameters(vec![Violation::new("Maintenance window", message)]));
    }
    let Some(mut parameters) = page.form.read(Answers::new(&visitor, &answers)) else { return page.show() };
    parameters.extend(page.read_window());
    let plan = page.chosen.as_ref().map(|plan| (plan.id.clone(), plan.digest.clone()));
    let (after, name, team) = (page.it.last_operation.operation.clone(), page.name.edited(), page.team.edited());
    let change = Previewed { after, plan, parameters, name, team };
    match visitor.app.engine.operations.preview_update(&visitor.caller, &reference, change.request()).await {
        Ok(outcome) => {
            // An update that changes nothing is how an order that failed is tried again.
            let asks = change.plan.is_some()
                || change.name.is_some()
                || change.team.is_some()
                || !change.parameters.is_empty()
                || !page.it.established;
            let sealed = asks.then(|| Sealed::new(change).close(&visitor.app.store));
            let preview = Preview {
                asked: &page,
                objections: outcome.objections(&[]),
                differences: Differences { plan: &outcome },
                sealed,
            };
            visitor.page(SECTION, &format!("Preview for {}", page.it.name)).show(&preview)
        }
        Err(error) => {
            page.form.refuse(error);
            page.show()
        }
    }
}

pub async fn apply(reference: Path<InstanceRef>, Submitted(visitor, answers): Submitted) -> Answer {
    let engine = &visitor.app.engine;
    let (it, catalog) = (engine.queries.instance(&visitor.caller, &reference).await?, engine.catalog());
    let digest_of = |id: &str| Some(&catalog.service(&it.service_id)?.plan(id)?.digest);
    let store = &visitor.app.store;
    let stale = "this preview is out of date, as the instance or the catalog has changed since; preview it again";
    let stale = || Failure::new(StatusCode::CONFLICT, stale);
    let sealed = Sealed::<Previewed>::open(store, answers.text("change")).ok_or_else(stale)?;
    let Previewed { after, plan, .. } = &sealed.value;
    let apply = async {
        let is_current = plan.as_ref().is_none_or(|(id, digest)| digest_of(id) == Some(digest));
        if *after != it.last_operation.operation || !is_current {
            return Err(stale());
        }
        Ok(engine.operations.update(&visitor.caller, &reference, sealed.value.request()).await?)
    };
    sealed.once(store, apply).await?;
    Ok(redirect(&links::to(&it)))
}
