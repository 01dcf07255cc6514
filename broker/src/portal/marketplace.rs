//! Finding a service, comparing its plans and ordering one.

use actix_web::{HttpRequest, web::Path};
use askama::Template;
use serde_json::Map;
use sutler_catalog::{Catalog, PARENT_REFERENCE, Plan, RESTORE_BACKUP, RESTORE_FROM, Schema, Service};
use sutler_engine::{
    Choices, CreateRequest, Error, InstanceFilter, InstanceRef, InstanceView, LARGEST_PAGE, NATIVE_PLATFORM,
};
use uuid::Uuid;

use super::{
    form::{Answers, Form},
    links,
    page::{Answer, Failure, redirect},
    session::{Fields, Submitted, Visitor},
    words,
};

const SECTION: &str = "Marketplace";
/// With more possible parents than this, the id is typed.
const LONGEST_MENU: usize = 200;

#[derive(Template)]
#[template(path = "marketplace.html")]
struct Marketplace<'a> {
    search: &'a str,
    services: Vec<&'a Service>,
}

pub async fn list(visitor: Visitor, request: HttpRequest) -> Answer {
    let (catalog, query) = (visitor.app.engine.catalog(), Fields::of_query(&request));
    let search = query.text("search").trim();
    let matches = |service: &Service| {
        let about = [&service.name, words::title(&service.metadata, ""), &service.description, &service.tags.join(" ")];
        let about = about.join(" ").to_lowercase();
        search.to_lowercase().split_whitespace().all(|word| about.contains(word))
    };
    let services = catalog.services.iter().filter(|service| visitor.caller.is_offered(service) && matches(service));
    visitor.page(SECTION, SECTION).show(&Marketplace { search, services: services.collect() })
}

fn offered<'a>(catalog: &'a Catalog, visitor: &Visitor, name: &str) -> Result<&'a Service, Failure> {
    let service = catalog.service(name).filter(|service| visitor.caller.is_offered(service));
    service.ok_or_else(|| Failure::not_found(format!("there is no service '{name}'")))
}

pub fn schema_of(plan: &Plan) -> Result<Schema, Error> {
    Schema::new(&plan.revision.parameters).map_err(Error::internal)
}

/// Whether an instance of the team has this name, other than the one with `own_id`.
pub fn is_taken(visitor: &Visitor, team: &str, name: &str, own_id: &str) -> Result<bool, Error> {
    let filter = InstanceFilter {
        platform: Some(NATIVE_PLATFORM.into()),
        team: Some(team.into()),
        search: Some(name.into()),
        ..InstanceFilter::default()
    };
    let mut found = visitor.app.engine.queries.list(&visitor.caller, &filter, None, Some(LARGEST_PAGE))?;
    Ok(found.instances.any(|it| it.name == name && it.id != own_id))
}

/// What the plans' page and the order form share.
struct OrderDraft<'a> {
    visitor: &'a Visitor,
    service: &'a Service,
    /// Chosen beforehand, so that a form which is sent twice orders once.
    id: String,
    team: String,
}

impl<'a> OrderDraft<'a> {
    fn new(visitor: &'a Visitor, service: &'a Service, answers: &Fields) -> Self {
        let usual =
            || visitor.person().teams.first().cloned().or(visitor.caller.team(None).ok().map(|it| it.organization));
        Self {
            visitor,
            service,
            id: answers.text("id").parse().unwrap_or_else(|_| Uuid::new_v4()).to_string(),
            team: answers.given("team").or_else(usual).unwrap_or_default(),
        }
    }

    fn has_other_teams(&self) -> bool {
        self.visitor.person().is_operator || self.visitor.person().teams.len() > 1
    }

    fn usual_name(&self) -> String {
        format!("{}-{}", self.service.name, &self.id[..6])
    }
}

#[derive(Template)]
#[template(path = "service.html")]
struct Plans<'a> {
    draft: OrderDraft<'a>,
    /// Each with whether its defaults are enough for an order.
    plans: Vec<(&'a Plan, bool)>,
    about: Option<&'a str>,
    manual: Option<&'a str>,
}

pub async fn plans(visitor: Visitor, name: Path<String>) -> Answer {
    let catalog = visitor.app.engine.catalog();
    let service = offered(&catalog, &visitor, &name)?;
    let has_defaults = |plan| schema_of(plan).is_ok_and(|schema| schema.resolve(&Map::new()).is_ok());
    let metadata = |key| service.metadata.get(key).and_then(|value| value.as_str());
    visitor.page(SECTION, words::title(&service.metadata, &service.name)).show(&Plans {
        draft: OrderDraft::new(&visitor, service, &Fields::default()),
        plans: service.plans.iter().map(|plan| (plan, has_defaults(plan))).collect(),
        about: metadata("longDescription"),
        manual: words::web_address(metadata("documentationUrl")),
    })
}

#[derive(Template)]
#[template(path = "order.html")]
struct OrderForm<'a> {
    draft: OrderDraft<'a>,
    plan: &'a Plan,
    name: &'a str,
    form: Form,
    /// The service that must be ordered first.
    missing_parent: Option<&'a str>,
    copy: Option<Original<'a>>,
}

/// The instance and the backup that an order is to be a copy of.
struct Original<'a> {
    it: InstanceView,
    backup: &'a str,
}

impl<'a> OrderForm<'a> {
    async fn new(
        catalog: &'a Catalog,
        visitor: &'a Visitor,
        service: &str,
        answers: &'a Fields,
    ) -> Result<Self, Failure> {
        let service = offered(catalog, visitor, service)?;
        let plan = service.plan(answers.text("plan"));
        let plan = plan.ok_or_else(|| Failure::not_found(format!("service {} has no such plan", service.name)))?;
        let (mut form, mut draft) = (Form::new(schema_of(plan)?), OrderDraft::new(visitor, service, answers));
        let mut copy = None;
        if let Some(id) = answers.raw("copy") {
            let (queries, original) = (&visitor.app.engine.queries, InstanceRef::new(NATIVE_PLATFORM, id));
            let it = queries.instance(&visitor.caller, &original).await?;
            let Choices { schema, parameters, .. } = queries.choices(&visitor.caller, &original).await?;
            form = Form::like(schema_of(plan)?, schema, parameters);
            draft.team.clone_from(&it.owner.organization);
            copy = Some(Original { it, backup: answers.text("backup") });
        }
        let mut missing_parent = None;
        if let Some(parent) = &plan.revision.parent
            && let Some(control) = form.controls().find(|it| it.field.path == [PARENT_REFERENCE])
        {
            let owner = visitor.caller.team(Some(draft.team.clone())).unwrap_or_default();
            let parents = visitor.app.engine.queries.possible_parents(&visitor.caller, &owner, parent);
            if parents.len() <= LONGEST_MENU {
                let option =
                    |(id, name): (String, Option<String>)| (id.clone(), name.unwrap_or(format!("{id} (shared)")));
                control.options = parents.into_iter().map(option).collect();
                control.field.title = Some(format!("Parent {parent}"));
                control.field.description = Some("The instance that it is made in".into());
                missing_parent = control.options.is_empty().then_some(parent.as_str());
            }
        }
        Ok(Self { draft, plan, name: answers.text("name"), form, missing_parent, copy })
    }

    fn show(&self) -> Answer {
        self.draft.visitor.page(SECTION, &format!("Order {}", self.draft.service.name)).form(&self.form).show(self)
    }
}

pub async fn edit(visitor: Visitor, service: Path<String>, request: HttpRequest) -> Answer {
    OrderForm::new(&visitor.app.engine.catalog(), &visitor, &service, &Fields::of_query(&request)).await?.show()
}

pub async fn order(service: Path<String>, Submitted(visitor, answers): Submitted) -> Answer {
    if let Some(plan) = answers.raw("customize") {
        let query = [("plan", plan), ("team", answers.text("team"))];
        return Ok(redirect(&links::with_query(&format!("{}/order", links::service(&service)), &query)));
    }
    let catalog = visitor.app.engine.catalog();
    let mut page = OrderForm::new(&catalog, &visitor, &service, &answers).await?;
    if let Some(name) = answers.given("name")
        && is_taken(&visitor, &page.draft.team, &name, &page.draft.id)?
    {
        page.form.refuse_name(format!("team {} has an instance of this name already", page.draft.team));
    }
    let Some(mut parameters) = page.form.read(Answers::new(&visitor, &answers)) else { return page.show() };
    if let Some(Original { it, backup }) = &page.copy {
        parameters.extend([(RESTORE_FROM.into(), it.slug.as_str().into()), (RESTORE_BACKUP.into(), (*backup).into())]);
    }
    let placed = async {
        let order = CreateRequest {
            id: page.draft.id.clone(),
            name: answers.given("name").or(Some(page.draft.usual_name())),
            owner: visitor.caller.team(answers.given("team"))?,
            service: page.draft.service.id.clone(),
            plan: page.plan.id.clone(),
            parameters,
            context: Map::new().into(),
            version: None,
        };
        visitor.app.engine.operations.create(&visitor.caller, order).await
    };
    match placed.await {
        Ok(receipt) => Ok(redirect(&links::instance(receipt.subject.instance()))),
        Err(error) => {
            // Someone went back to a form that has already ordered something else.
            if matches!(error, Error::Conflict(_)) {
                page.draft.id = Uuid::new_v4().to_string();
            }
            page.form.refuse(error);
            page.show()
        }
    }
}
