//! The operator's views of all instances: their numbers, drift, quotas and backups.

use actix_web::HttpRequest;
use askama::Template;
use sutler_engine::{BackupStatus, Cohort, Drift, InstanceFilter, InstanceView, PhaseName, QuotaUsage};

use super::{
    instances::STANDINGS,
    links,
    page::Answer,
    pager::{PAGE, Pager, offset},
    session::Visitor,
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
        self.cohorts.iter().map(|cohort| cohort.size).sum()
    }

    fn behind(&self) -> usize {
        self.cohorts.iter().filter(|cohort| !cohort.is_current).map(|cohort| cohort.size).sum()
    }
}

fn members(cohort: &Cohort, state: &str) -> String {
    let revision = words::short(&cohort.revision);
    let filter = [("service", &*cohort.service), ("plan", &cohort.plan), ("revision", revision), ("state", state)];
    links::with_query(links::INSTANCES, &filter)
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
    pager: Pager,
}

pub async fn drift(visitor: Visitor, request: HttpRequest) -> Answer {
    let (engine, caller) = (&visitor.app.engine, &visitor.caller);
    caller.must_be_operator("see the fleet's drift")?;
    let mut troubled = Vec::new();
    for standing in [PhaseName::Lost, PhaseName::Degraded] {
        let filter = InstanceFilter { standing: Some(standing), ..InstanceFilter::default() };
        let page = engine.queries.list(caller, &filter, None, Some(PAGE))?.whole();
        troubled.extend((page.total > 0).then_some((standing.name(), page.total, page.instances)));
    }
    let (repaired, total) = engine.queries.drift(caller, offset(&request), PAGE);
    let pager = Pager::by_offset(&request, total, "latest first");
    visitor.page("Drift", "Drift").show(&Drifted { troubled, repaired, pager })
}

#[derive(Template)]
#[template(path = "quotas.html")]
struct Quotas {
    rules: usize,
    rows: Vec<QuotaUsage>,
    pager: Pager,
}

fn counted(QuotaUsage { owner, rule, .. }: &QuotaUsage) -> String {
    let owner = [("platform", &*owner.platform), ("team", &owner.organization), ("space", &owner.space)];
    links::with_query(links::INSTANCES, &[&[("quota", &*rule.to_string())], &owner[..]].concat())
}

pub async fn quotas(visitor: Visitor, request: HttpRequest) -> Answer {
    visitor.caller.must_be_operator("see all quotas")?;
    let mut rows = visitor.app.engine.queries.quota_usage(&visitor.caller);
    let share = |row: &QuotaUsage| row.used as f64 / f64::from(row.limit);
    rows.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let (rules, pager) =
        (visitor.app.engine.catalog().environment.quotas.len(), Pager::of(&request, &mut rows, "fullest first"));
    visitor.page("Quotas", "Quotas").show(&Quotas { rules, rows, pager })
}

#[derive(Template)]
#[template(path = "without_backup.html")]
struct WithoutBackup {
    rows: Vec<(InstanceView, BackupStatus)>,
    pager: Pager,
}

pub async fn backups(visitor: Visitor, request: HttpRequest) -> Answer {
    visitor.caller.must_be_operator("see the fleet's backups")?;
    let (rows, total) =
        visitor.app.engine.queries.without_recent_backup(&visitor.caller, offset(&request), PAGE).await?;
    let pager = Pager::by_offset(&request, total, "late and failed ones first");
    visitor.page("Backups", "Backups").show(&WithoutBackup { rows, pager })
}
