//! The actions that an instance's service offers.

use actix_web::web::Path;
use askama::Template;
use serde_json::Value;
use sutler_catalog::Schema;
use sutler_engine::{ActionRequest, ActionView, ActionsView, Error, InstanceRef, InstanceView};

use super::{
    form::{Answers, Form},
    instances::SECTION,
    links,
    page::{Answer, Failure},
    runs::{self, Runs},
    session::{Submitted, Visitor},
    words,
};

#[derive(Template)]
#[template(path = "actions.html")]
struct Actions<'a> {
    it: &'a InstanceView,
    actions: Vec<ActionView>,
    runs: Runs<'a>,
}

pub async fn list(visitor: Visitor, reference: Path<InstanceRef>) -> Answer {
    let (queries, caller) = (&visitor.app.engine.queries, &visitor.caller);
    let it = queries.instance(caller, &reference).await?;
    let ActionsView { actions, runs } = queries.actions(caller, &reference).await?;
    let (runs, title) = (Runs::all(&visitor, &it, runs), format!("Actions of {}", it.name));
    visitor.page(SECTION, &title).busy(runs.is_busy()).show(&Actions { it: &it, actions, runs })
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionForm<'a> {
    visitor: &'a Visitor,
    it: InstanceView,
    action: ActionView,
    is_backed_up: bool,
    form: Form,
}

type ActionPath = Path<(String, String, String)>;

impl<'a> ActionForm<'a> {
    async fn new(visitor: &'a Visitor, path: ActionPath) -> Result<(InstanceRef, Self), Failure> {
        let (queries, caller, (platform, id, name)) = (&visitor.app.engine.queries, &visitor.caller, path.into_inner());
        let reference = InstanceRef::new(platform, id);
        let about = queries.explain(caller, &reference).await?;
        let action = queries.actions(caller, &reference).await?.actions.into_iter().find(|it| it.name == name);
        let action = action.ok_or_else(|| Failure::not_found(format!("there is no action '{name}'")))?;
        let form = Form::new(Schema::new(action.parameters.as_ref().unwrap_or(&Value::Null)).map_err(Error::internal)?);
        let is_backed_up = about.backups.not_backed_up.is_none();
        Ok((reference, Self { visitor, it: about.instance, action, is_backed_up, form }))
    }

    fn show(&self) -> Answer {
        self.visitor.page(SECTION, &format!("Run {}", self.action.name)).form(&self.form).show(self)
    }
}

pub async fn edit(visitor: Visitor, path: ActionPath) -> Answer {
    ActionForm::new(&visitor, path).await?.1.show()
}

pub async fn run(path: ActionPath, Submitted(visitor, answers): Submitted) -> Answer {
    let (reference, mut page) = ActionForm::new(&visitor, path).await?;
    let Some(parameters) = page.form.read(Answers::new(&visitor, &answers)) else { return page.show() };
    // Only a page that has warned confirms, in case the action has become destructive since.
    let (action, confirm) = (page.action.name.clone(), answers.raw("confirm").is_some());
    let request = ActionRequest { action, parameters, confirm, ..ActionRequest::default() };
    runs::start(&visitor, &reference, &answers, request).await.or_else(|error| {
        page.form.refuse(error);
        page.show()
    })
}
