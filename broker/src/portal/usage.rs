//! Hours and cost in one month, with a chart of its days.

use std::{borrow::Borrow, collections::BTreeMap};

use actix_web::{HttpRequest, HttpResponse, http::header::ContentDisposition};
use askama::Template;
use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use sutler_engine::{Error, Owner, Usage, UsageFilter, UsageRow};

use super::{
    page::Answer,
    pager::{Pager, address},
    session::{Fields, Visitor},
    words,
};
use crate::usage_csv;

/// Of the chart, in its own units. Each day is one wide.
const HEIGHT: f64 = 100.0;

/// By its first day.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Month(Date);

impl Month {
    fn current() -> Self {
        Self(Timestamp::now().to_zoned(TimeZone::UTC).date().first_of_month())
    }

    fn asked(query: &Fields) -> Result<Self, Error> {
        let Some(text) = query.given("month") else { return Ok(Self::current()) };
        let month =
            format!("{text}-01").parse().ok().map(Self).filter(|it| it.0.year() > 1970 && *it <= Self::current());
        month.ok_or_else(|| Error::Invalid("the month must be one that has begun, written as 2030-01".into()))
    }

    fn plus(self, months: i8) -> Self {
        Self(self.0.saturating_add(months.months()))
    }

    fn start(self) -> Option<Timestamp> {
        self.0.to_zoned(TimeZone::UTC).ok().map(|start| start.timestamp())
    }

    fn id(self) -> String {
        self.0.strftime("%Y-%m").to_string()
    }

    fn filter(self, query: &Fields) -> UsageFilter {
        let (platform, team, service) = (query.given("platform"), query.given("team"), query.given("service"));
        UsageFilter { from: self.start(), until: self.plus(1).start(), platform, team, service }
    }
}

#[derive(Template)]
#[template(path = "usage.html")]
struct UsagePage<'a> {
    request: &'a HttpRequest,
    is_filtered: bool,
    month: Month,
    /// Instance hours, for each day that has begun.
    days: Vec<f64>,
    cost: BTreeMap<String, f64>,
    rows: Vec<UsageRow>,
    pager: Pager,
}

impl UsagePage<'_> {
    fn link(&self, changes: &[(&str, &str)]) -> String {
        address(self.request, &[changes, &[("offset", "")]].concat())
    }

    fn neighbour(&self, months: i8) -> Option<String> {
        let month = Some(self.month.plus(months)).filter(|month| *month <= Month::current())?;
        Some(self.link(&[("month", &month.id())]))
    }

    fn of_team(&self, row: &UsageRow) -> String {
        self.link(&[("platform", &row.platform), ("team", &row.team)])
    }

    fn of_service(&self, row: &UsageRow) -> String {
        self.link(&[("service", &row.service)])
    }

    fn most(&self) -> f64 {
        self.days.iter().copied().fold(0.0, f64::max)
    }

    /// Each day's height and hours. A day with any use can be seen.
    fn bars(&self) -> Vec<(f64, f64)> {
        let height = |hours: f64| if hours > 0.0 { (hours / self.most() * HEIGHT).max(1.0) } else { 0.0 };
        self.days.iter().map(|hours| (height(*hours), *hours)).collect()
    }

    fn hours(&self) -> f64 {
        self.days.iter().fold(0.0, |sum, hours| sum + hours)
    }
}

fn team(row: &UsageRow) -> String {
    let organization = row.team_name.as_ref().unwrap_or(&row.team).clone();
    words::owner(&Owner { platform: row.platform.clone(), organization, space: String::new() })
}

fn rounded(hours: impl Borrow<f64>) -> String {
    match *hours.borrow() {
        hours if hours > 0.0 && hours < 0.1 => "under 0.1".into(),
        hours => format!("{hours:.1}"),
    }
}

/// To the cent.
fn cost(sums: &BTreeMap<String, f64>) -> String {
    let money = |(currency, sum): (&String, &f64)| words::money(currency, (sum * 100.0).round() / 100.0);
    sums.iter().map(money).collect::<Vec<_>>().join(", ")
}

pub async fn show(visitor: Visitor, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    let (month, queries) = (Month::asked(&query)?, &visitor.app.engine.queries);
    let filter = month.filter(&query);
    let (Usage { mut rows, .. }, days) = queries.daily_usage(&visitor.caller, &filter).await?;
    let mut cost = BTreeMap::new();
    for (currency, sum) in rows.iter().flat_map(|row| &row.cost) {
        *cost.entry(currency.clone()).or_default() += sum;
    }
    rows.sort_by(|a, b| b.hours.total_cmp(&a.hours));
    let pager = Pager::of(&request, &mut rows, "most hours first");
    let is_filtered = filter.team.or(filter.service).is_some();
    visitor.page("Usage", "Usage").show(&UsagePage { request: &request, is_filtered, month, days, cost, rows, pager })
}

pub async fn download(visitor: Visitor, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    let month = Month::asked(&query)?;
    let usage = visitor.app.engine.queries.usage(&visitor.caller, &month.filter(&query)).await?;
    let attachment = ContentDisposition::attachment(format!("usage-{}.csv", month.id()));
    Ok(HttpResponse::Ok()
        .content_type("text/csv; charset=utf-8")
        .insert_header(attachment)
        .body(usage_csv::write(&usage)))
}
