//! The operator's pages.

use actix_web::HttpRequest;
use askama::Template;
use sutler_engine::{
    AuditEntry, AuditFilter, Cohort, Drift, Error, InstanceFilter, InstanceView, PhaseName, QuotaUsage, Rollout,
    RolloutState,
};

use super::{
    instances::{PAGE, STANDINGS},
    links,
    page::{Answer, redirect},
    session::{Fields, Submitted, Visitor},
    words,
};

#[derive(Template)]
#[template(path = "fleet.html")]
struct Overview {
    cohorts: Vec<Cohort>,
}

impl Overview {
    /// Those that no instance is in are left out.
    fn states(&self) -> Vec<(&'static str, usize)> {
        let count = |standing| self.cohorts.iter().filter_map(|cohort| cohort.counts.get(&standing)).sum();
        STANDINGS.into_iter().map(|standing| (standing.name(), count(standing))).filter(|it| it.1 > 0).collect()
    }

    fn total(&self) -> usize {
        self.cohorts.iter().map(size).sum()
    }

    fn behind(&self) -> usize {
        self.cohorts.iter().filter(|cohort| !cohort.is_current).map(size).sum()
    }
}

fn size(cohort: &Cohort) -> usize {
    cohort.counts.values().sum()
}

fn members(cohort: &Cohort, state: &str) -> String {
    let revision = words::short(&cohort.revision);
    let filter = [("service", &*cohort.service), ("plan", &cohort.plan), ("revision", revision), ("state", state)];
    links::with_query("/portal/instances", &filter)
}

pub async fn overview(visitor: Visitor) -> Answer {
    visitor.caller.must_be_operator("see the fleet")?;
    visitor.page("Fleet", "Fleet").show(&Overview { cohorts: visitor.app.engine.queries.cohorts(&visitor.caller) })
}

#[derive(Template)]
#[template(path = "drift.html")]
struct Drifted {
    /// For each state that Sutler cannot mend by itself: how many are in it, and the newest.
    troubled: Vec<(&'static str, usize, Vec<InstanceView>)>,
    repaired: Vec<Drift>,
    total: usize,
}

pub async fn drift(visitor: Visitor) -> Answer {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    caller.must_be_operator("see the fleet's drift")?;
    let mut troubled = Vec::new();
    for standing in [PhaseName::Lost, PhaseName::Degraded] {
        let filter = InstanceFilter { standing: Some(standing), ..InstanceFilter::default() };
        let page = engine.queries.list(caller, &filter, None, Some(PAGE))?;
        troubled.extend((page.total > 0).then_some((standing.name(), page.total, page.instances)));
    }
    let (repaired, total) = engine.queries.drift(caller, PAGE);
    visitor.page("Drift", "Drift").show(&Drifted { troubled, repaired, total })
}

#[derive(Template)]
#[template(path = "quotas.html")]
struct Quotas<'a> {
    rules: usize,
    rows: &'a [QuotaUsage],
    total: usize,
    first: Option<String>,
    next: Option<String>,
}

pub async fn quotas(visitor: Visitor, request: HttpRequest) -> Answer {
    visitor.caller.must_be_operator("see all quotas")?;
    let mut rows = visitor.app.engine.queries.quota_usage(&visitor.caller);
    let share = |row: &QuotaUsage| row.used as f64 / f64::from(row.limit);
    rows.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let start = Fields::of_query(&request).text("after").parse().unwrap_or(0).min(rows.len());
    let end = rows.len().min(start + PAGE);
    visitor.page("Quotas", "Quotas").show(&Quotas {
        rules: visitor.app.engine.catalog().environment.quotas.len(),
        rows: &rows[start..end],
        total: rows.len(),
        first: (start > 0).then(|| "/portal/quotas".to_owned()),
        next: (end < rows.len()).then(|| format!("/portal/quotas?after={end}")),
    })
}

#[derive(Template)]
#[template(path = "rollouts.html")]
struct Rollouts<'a> {
    visitor: &'a Visitor,
    rollouts: Vec<Rollout>,
    is_busy: bool,
}

impl Rollouts<'_> {
    /// A cancellation names a service, and acts on its latest rollout.
    fn is_latest(&self, rollout: &Rollout) -> bool {
        self.rollouts.iter().all(|other| other.service != rollout.service || other.number <= rollout.number)
    }
}

pub async fn rollouts(visitor: Visitor) -> Answer {
    let mut rollouts = visitor.app.engine.rollouts.list(&visitor.caller, None).await?;
    rollouts.sort_by_key(|rollout| !rollout.is_active());
    rollouts.truncate(PAGE);
    let is_busy = rollouts.iter().any(Rollout::is_active);
    visitor.page("Rollouts", "Rollouts").busy(is_busy).show(&Rollouts { visitor: &visitor, rollouts, is_busy })
}

pub async fn cancel_rollout(Submitted(visitor, answers): Submitted) -> Answer {
    let abort = answers.given("abort").is_some();
    let number = answers.text("number").parse().unwrap_or_default();
    match visitor.app.engine.rollouts.cancel(&visitor.caller, answers.text("service"), Some(number), abort).await {
        // It has ended, perhaps by an earlier click, and the page says how.
        Ok(_) | Err(Error::NotFound(_)) => Ok(redirect("/portal/rollouts")),
        Err(error) => Err(error.into()),
    }
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit<'a> {
    instance: &'a str,
    entries: Vec<AuditEntry>,
    first: Option<String>,
    next: Option<String>,
}

pub async fn audit(visitor: Visitor, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    let before = query.given("before").map(|time| time.parse()).transpose();
    let before = before.map_err(|_| Error::Invalid("`before` must be a time".into()))?;
    let filter = AuditFilter { instance: query.given("instance"), before, limit: Some(PAGE + 1), ..Default::default() };
    let mut entries = visitor.app.engine.queries.audit_trail(&visitor.caller, &filter).await?;
    let has_more = entries.len() > PAGE;
    // The next page begins before the last moment of this one.
    let last = entries.get(PAGE - 1).map(|entry| entry.at);
    entries.retain(|entry| Some(entry.at) >= last);
    let instance = query.text("instance");
    let link = |before: &str| links::with_query("/portal/audit", &[("instance", instance), ("before", before)]);
    let next = entries.last().filter(|_| has_more).map(|last| link(&last.at.to_string()));
    visitor.page("Audit", "Audit trail").show(&Audit { instance, entries, first: before.map(|_| link("")), next })
}

fn outcome_and_cause(entry: &AuditEntry) -> (&str, &str) {
    entry.outcome.parts()
}
