//! Previewing, starting, following and cancelling rollouts.

use std::collections::{BTreeMap, BTreeSet};

use actix_web::HttpRequest;
use askama::Template;
use sutler_engine::{
    ChangePlan, Error, FleetPreview, PreviewRequest, Rollout, RolloutOrder, RolloutState, ServicePreview,
};

use super::{
    differences::Differences,
    links,
    page::{Answer, redirect},
    pager::Pager,
    session::{Fields, Submitted, Visitor},
    words,
};

const SECTION: &str = "Rollouts";
const ROLLOUTS: &str = "/portal/rollouts";

#[derive(Template)]
#[template(path = "rollouts.html")]
struct Rollouts<'a> {
    visitor: &'a Visitor,
    rollouts: Vec<Rollout>,
    is_busy: bool,
    pager: Pager,
    /// By service: how many of its instances are outdated, unless they are being moved.
    outdated: BTreeMap<String, usize>,
}

impl Rollouts<'_> {
    /// A cancellation names a service, and acts on its latest rollout.
    fn is_latest(&self, rollout: &Rollout) -> bool {
        self.rollouts.iter().all(|other| other.service != rollout.service || other.number <= rollout.number)
    }
}

pub async fn list(visitor: Visitor, request: HttpRequest) -> Answer {
    let mut rollouts = visitor.app.engine.rollouts.list(&visitor.caller, None).await?;
    rollouts.sort_by_key(|rollout| !rollout.is_active());
    let mut outdated = BTreeMap::new();
    for cohort in visitor.app.engine.queries.cohorts(&visitor.caller) {
        let is_moving = rollouts.iter().any(|it| it.service == cohort.service && it.state == RolloutState::Running);
        if !cohort.is_current && cohort.size > 0 && !is_moving {
            *outdated.entry(cohort.service).or_default() += cohort.size;
        }
    }
    let is_busy = rollouts.iter().any(Rollout::is_active);
    let pager = Pager::of(&request, &mut rollouts, "active and newest first");
    visitor.page(SECTION, SECTION).busy(is_busy).show(&Rollouts {
        visitor: &visitor,
        rollouts,
        is_busy,
        pager,
        outdated,
    })
}

pub async fn cancel(Submitted(visitor, answers): Submitted) -> Answer {
    let abort = answers.given("abort").is_some();
    let number = answers.text("number").parse().unwrap_or_default();
    match visitor.app.engine.rollouts.cancel(&visitor.caller, answers.text("service"), Some(number), abort).await {
        // It has ended, perhaps by an earlier click, and the page says how.
        Ok(_) | Err(Error::NotFound(_)) => Ok(redirect(ROLLOUTS)),
        Err(error) => Err(error.into()),
    }
}

#[derive(Template)]
#[template(path = "rollout.html")]
struct Preview<'a> {
    visitor: &'a Visitor,
    service: &'a ServicePreview,
    report: &'a FleetPreview,
}

impl Preview<'_> {
    /// The addresses that it needs the operator's word for.
    fn destructive(&self) -> BTreeSet<&str> {
        let changes = self.service.groups.iter().flat_map(|group| &group.change.changes);
        changes.filter(|change| change.destructive).map(|change| change.address.as_str()).collect()
    }

    fn would_fail(&self) -> bool {
        self.service.groups.iter().any(|group| !group.change.problems.is_empty())
    }
}

fn differences(plan: &ChangePlan) -> Differences<'_> {
    Differences { plan }
}

/// It is live, as the rollout's own check is. That runs OpenTofu and is audited, so no link leads here.
pub async fn preview(Submitted(visitor, answers): Submitted) -> Answer {
    let name = answers.text("service");
    let request = PreviewRequest { service: Some(name.into()), live: true, ..PreviewRequest::default() };
    let report = visitor.app.engine.previews.preview(&visitor.caller, request).await?.report();
    let service = report.services.first().ok_or_else(|| Error::NotFound(format!("{name} has no instances")))?;
    visitor.page(SECTION, &format!("Roll out {name}")).show(&Preview { visitor: &visitor, service, report: &report })
}

fn order(answers: &Fields) -> Result<RolloutOrder, Error> {
    let number = |name: &str| {
        let parsed = answers.given(name).map(|text| text.parse::<u32>()).transpose();
        parsed.map_err(|_| Error::Invalid(format!("the {name} must be a whole number")))
    };
    let allowed = answers.names().filter_map(|name| name.strip_prefix("allow:"));
    Ok(RolloutOrder {
        fingerprint: Some(answers.text("fingerprint").into()),
        allow: allowed.collect::<BTreeSet<_>>().into_iter().map(Into::into).collect(),
        batch_size: number("batch")?.map(|size| size as usize),
        soak_seconds: number("soak")?.map_or(0, |minutes| u64::from(minutes) * 60),
        now: answers.given("now").is_some(),
        ..RolloutOrder::default()
    })
}

pub async fn start(Submitted(visitor, answers): Submitted) -> Answer {
    let (rollouts, caller, service) = (&visitor.app.engine.rollouts, &visitor.caller, answers.text("service"));
    let order = order(&answers)?;
    if let Err(error) = rollouts.start(caller, service, &order).await {
        // An earlier click may have started this very change.
        let is_this = |it: &Rollout| {
            order.fingerprint.as_ref() == Some(&it.fingerprint)
                && matches!(it.state, RolloutState::Running | RolloutState::Succeeded)
        };
        if !rollouts.list(caller, Some(service)).await?.first().is_some_and(is_this) {
            return Err(error.into());
        }
    }
    Ok(redirect(ROLLOUTS))
}
