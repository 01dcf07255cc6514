//! Hours and cost, for each team, service and plan.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Queries;
use crate::records::{Caller, Instance, Outgoing, Owner, Period, matches};
use crate::support::{Error, Result, later};

/// The units of OSB's `costs` that are a length of time, in hours.
const UNITS: [(&str, f64); 5] =
    [("HOURLY", 1.), ("DAILY", 24.), ("WEEKLY", 168.), ("MONTHLY", 730.), ("YEARLY", 8760.)];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageFilter {
    /// By default the start of the month, in UTC, in which the period ends.
    pub from: Option<Timestamp>,
    /// By default now.
    pub until: Option<Timestamp>,
    pub platform: Option<String>,
    /// The team, or a platform's organization.
    pub team: Option<String>,
    pub service: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub from: Timestamp,
    pub until: Timestamp,
    pub rows: Vec<UsageRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    pub platform: String,
    pub team: String,
    /// The name that the platform has given the organization, while that has an instance.
    #[serde(default, rename = "teamName", skip_serializing_if = "Option::is_none")]
    pub team_name: Option<String>,
    pub service: String,
    pub plan: String,
    pub instances: usize,
    pub hours: f64,
    /// By currency, at the served catalog's prices. Empty for a plan that has no price by time.
    pub cost: BTreeMap<String, f64>,
}

/// A period, borrowed from a record of one or from the instance that is in it.
struct Span<'a> {
    slug: &'a str,
    owner: &'a Owner,
    /// The ids, and then the names.
    service_and_plan: [&'a String; 4],
    from: Timestamp,
    until: Timestamp,
}

impl<'a> Span<'a> {
    fn ended(Period { slug, account, from, until }: &'a Period) -> Self {
        let service_and_plan = [&account.service_id, &account.plan_id, &account.service, &account.plan];
        Self { slug, owner: &account.owner, service_and_plan, from: *from, until: *until }
    }

    fn running(instance: &'a Instance, now: Timestamp) -> Self {
        let (Instance { common, spec, .. }, from) = (instance, instance.period_start());
        let service_and_plan = [&spec.service_id, &spec.plan_id, &spec.service, &spec.plan];
        Self { slug: &common.slug, owner: &common.owner, service_and_plan, from, until: now.max(from) }
    }

    fn hours_within(&self, from: Timestamp, until: Timestamp) -> f64 {
        self.until.min(until).duration_since(self.from.max(from)).as_secs_f64().max(0.) / 3600.
    }
}

impl Queries {
    /// Of the teams that the caller may see.
    pub async fn usage(&self, caller: &Caller, filter: &UsageFilter) -> Result<Usage> {
        self.measure(caller, filter, |_, _| {}).await
    }

    /// Also gives the hours of all those instances in each 24 hours from the start, for at most a year.
    pub async fn daily_usage(&self, caller: &Caller, filter: &UsageFilter) -> Result<(Usage, Vec<f64>)> {
        let mut days = Vec::new();
        let add = |span: &Span, (from, until): (Timestamp, Timestamp)| {
            let starts = from.series(24.hours()).take_while(|start| *start < until).take(366);
            for (day, start) in starts.enumerate() {
                days.resize(days.len().max(day + 1), 0.);
                days[day] += span.hours_within(start, later(start, Duration::from_hours(24)).min(until));
            }
        };
        Ok((self.measure(caller, filter, add).await?, days))
    }

    /// `visit` is given each period that counts, with the start and end of the time that is asked about.
    async fn measure(
        &self,
        caller: &Caller,
        filter: &UsageFilter,
        mut visit: impl FnMut(&Span, (Timestamp, Timestamp)),
    ) -> Result<Usage> {
        let (now, catalog) = (self.repository.clock.now(), self.repository.catalog());
        let until = filter.until.map_or(now, |until| until.min(now));
        let from = filter.from.or_else(|| start_of_month(until)).unwrap_or(Timestamp::MIN);
        if from > until {
            return Err(Error::Invalid(format!("the period begins at {from:.0}, after its end at {until:.0}")));
        }
        // Instances first: a period leaves its instance only once it is stored.
        let instances = self.repository.instances.all();
        let stored = self.repository.usage.list().await?;
        let outgoing = instances.iter().flat_map(|it| &it.common.outbox).filter_map(|outgoing| match outgoing {
            Outgoing::Period(period) => Some(period),
            Outgoing::Notice(_) => None,
        });
        let mut ended: Vec<_> = stored.iter().flat_map(|it| &it.value.0).chain(outgoing).map(Span::ended).collect();
        // Of two with one slug and start, the shorter is the true one.
        ended.sort_by_key(|span| span.until);
        let mut seen = HashSet::new();
        ended.retain(|span| seen.insert((span.slug, span.from.as_microsecond())));
        let running = instances.iter().filter(|it| it.is_in_use()).map(|it| Span::running(it, now));
        let running = running.filter(|span| !seen.contains(&(span.slug, span.from.as_microsecond())));

        let mut sums = BTreeMap::<_, (Vec<_>, f64)>::new();
        for span in ended.into_iter().chain(running) {
            let (owner, [service_id, plan_id, service, plan]) = (span.owner, span.service_and_plan);
            let served = catalog.service(service_id).and_then(|service| service.plan(plan_id));
            let names = served.map_or((service, plan), |plan| (&plan.revision.service, &plan.name));
            let is_asked = matches(&filter.platform, [&owner.platform])
                && matches(&filter.team, [&owner.organization])
                && matches(&filter.service, [names.0]);
            let hours = span.hours_within(from, until);
            if hours > 0. && is_asked && caller.sees(owner) {
                let sum = sums.entry((&owner.platform, &owner.organization, names, service_id, plan_id)).or_default();
                sum.0.push(span.slug);
                sum.1 += hours;
                visit(&span, (from, until));
            }
        }
        let team_names = team_names(&instances);
        let rows = sums.into_iter().map(|((platform, team, (service, plan), service_id, plan_id), (slugs, hours))| {
            let served = catalog.service(service_id).and_then(|service| service.plan(plan_id));
            let cost = cost(served.and_then(|plan| plan.metadata.get("costs")).unwrap_or(&Value::Null), hours);
            let team_name = team_names.get(&(platform, team)).map(|name| (*name).to_owned());
            let [platform, team, service, plan] = [platform, team, service, plan].map(String::clone);
            let instances = slugs.into_iter().collect::<HashSet<_>>().len();
            UsageRow { platform, team, team_name, service, plan, instances, hours: rounded(hours), cost }
        });
        Ok(Usage { from, until, rows: rows.collect() })
    }
}

/// By platform and organization.
fn team_names(instances: &[Arc<Instance>]) -> HashMap<(&String, &String), &str> {
    let named = instances.iter().filter_map(|it| Some((&it.common.owner, it.owner_names()[0]?)));
    named.map(|(owner, name)| ((&owner.platform, &owner.organization), name)).collect()
}

/// A period that ends at midnight on the first is of the month before.
fn start_of_month(end: Timestamp) -> Option<Timestamp> {
    let last = end.checked_sub(jiff::SignedDuration::from_nanos(1)).ok()?.to_zoned(jiff::tz::TimeZone::UTC);
    Some(last.first_of_month().ok()?.start_of_day().ok()?.timestamp())
}

fn rounded(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}

fn cost(costs: &Value, hours: f64) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::<_, f64>::new();
    for cost in costs.as_array().into_iter().flatten() {
        let unit = cost["unit"].as_str().unwrap_or_default();
        let Some((_, length)) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) else { continue };
        for (currency, amount) in cost["amount"].as_object().into_iter().flatten() {
            *sums.entry(currency.clone()).or_default() += amount.as_f64().unwrap_or_default() * hours / length;
        }
    }
    sums.into_iter().map(|(currency, sum)| (currency, rounded(sum))).collect()
}
