//! The subcommands that print a table.

use anyhow::{Context, Result};
use serde_json::Value;
use sutler_engine::{
    ClaimState, InstanceFilter, InstancePage, InstanceView, PhaseName, QuotaUsage, RevisionView, Rollout,
};

use super::{
    Common,
    client::Client,
    rollout,
    terminal::{kept_until, short, show, state, table, time},
};
use crate::api::wire::{ListQuery, Offer, OfferedPlan, RolloutQuery};

const PAGE: usize = 10_000;
const NO_QUERY: &[(&str, &str)] = &[];

#[derive(clap::Args)]
pub struct Marketplace {
    service: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn marketplace(Marketplace { service, common }: Marketplace) -> Result<()> {
    let offers: Vec<Offer> = common.connection.open()?.get(&["marketplace"], NO_QUERY).await?;
    let Some(service) = service else {
        let plans = |offer: &Offer| offer.plans.iter().map(|plan| plan.name.as_str()).collect::<Vec<_>>().join(", ");
        let rows = offers.iter().map(|offer| [offer.name.clone(), plans(offer), offer.description.clone()]);
        return show(common.output, &offers, || {
            table(["SERVICE", "PLANS", "DESCRIPTION"], rows, "The catalog has no services.")
        });
    };
    let offer = offers.iter().find(|offer| offer.name == service || offer.id == service);
    let offer = offer.with_context(|| format!("there is no service '{service}'; `sutler marketplace` lists them"))?;
    let row = |plan: &OfferedPlan| {
        [
            plan.name.clone(),
            plan.version.clone().unwrap_or_default(),
            plan.updates_to.join(", "),
            plan.description.clone(),
        ]
    };
    let plans = table(["PLAN", "VERSION", "CAN CHANGE TO", "DESCRIPTION"], offer.plans.iter().map(row), "");
    let heads = ["PARAMETER", "VALUES", "DEFAULT", "PLANS", "DESCRIPTION"];
    let parameters = table(heads, parameter_rows(&offer.plans), "It takes no parameters.");
    show(common.output, offer, || format!("{}: {}\n\n{plans}\n{parameters}", offer.name, offer.description))
}

/// A parameter that is alike in several plans gets one row.
fn parameter_rows(plans: &[OfferedPlan]) -> Vec<[String; 5]> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut rows: std::collections::BTreeMap<[String; 4], Vec<&str>> = Default::default();
    for plan in plans {
        for (name, schema) in plan.parameters["properties"].as_object().into_iter().flatten() {
            let choices =
                schema["enum"].as_array().map(|choices| choices.iter().map(plain).collect::<Vec<_>>().join(", "));
            let is_required = plan.parameters["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
            let default = schema.get("default").map(plain).or(is_required.then(|| "(required)".into()));
            let [values, default, description] =
                [choices.or(schema.get("type").map(plain)), default, schema.get("description").map(plain)];
            rows.entry([Some(name.clone()), values, default, description].map(Option::unwrap_or_default))
                .or_default()
                .push(&plan.name);
        }
    }
    let row = |([name, values, default, description], names): ([String; 4], Vec<&str>)| {
        [name, values, default, if names.len() == plans.len() { "all".into() } else { names.join(", ") }, description]
    };
    rows.into_iter().map(row).collect()
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only those of this service
    #[arg(long)]
    service: Option<String>,
    #[command(flatten)]
    pub within: WithinService,
}

#[derive(Clone, clap::Args)]
pub struct WithinService {
    /// Only this platform's; `sutler` has those that were ordered here
    #[arg(long, env = "SUTLER_PLATFORM")]
    pub platform: Option<String>,
    /// Only this team's, or this organization's
    #[arg(long, visible_alias = "organization")]
    team: Option<String>,
    /// Only this space's
    #[arg(long)]
    space: Option<String>,
    /// Only those on this plan
    #[arg(long)]
    plan: Option<String>,
    /// Only those that are creating, ready, updating, deleting, deleted, degraded, lost, failed or paused
    #[arg(long, value_parser = standing)]
    state: Option<PhaseName>,
    /// Only those on this revision
    #[arg(long)]
    revision: Option<String>,
    /// Only those that were kept when their Kubernetes claim was deleted
    #[arg(long)]
    unclaimed: bool,
}

fn standing(text: &str) -> serde_json::Result<PhaseName> {
    serde_json::from_value(text.into())
}

impl From<Filter> for InstanceFilter {
    fn from(Filter { service, within }: Filter) -> Self {
        Self { service, ..within.into() }
    }
}

impl From<WithinService> for InstanceFilter {
    fn from(WithinService { platform, team, space, plan, state, revision, unclaimed }: WithinService) -> Self {
        Self {
            platform,
            team,
            space,
            service: None,
            plan,
            standing: state,
            revision,
            search: None,
            claim: unclaimed.then_some(ClaimState::Unclaimed),
        }
    }
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// List deleted instances whose data is still kept
    #[arg(long, conflicts_with = "state")]
    deleted: bool,
    #[command(flatten)]
    common: Common,
}

/// All pages.
pub async fn instances(client: &Client, filter: InstanceFilter) -> Result<Vec<InstanceView>> {
    let mut query = ListQuery { filter, after: None, limit: Some(PAGE) };
    let mut instances = Vec::new();
    loop {
        let page: InstancePage = client.get(&["instances"], &query).await?;
        instances.extend(page.instances);
        query.after = page.next;
        if query.after.is_none() {
            return Ok(instances);
        }
    }
}

pub async fn list(List { mut filter, deleted, common }: List) -> Result<()> {
    filter.within.state = filter.within.state.or(deleted.then_some(PhaseName::Deleted));
    let instances = instances(&common.connection.open()?, filter.into()).await?;
    let row = |it: &InstanceView| {
        let [name, service, plan, id, message] =
            [&it.name, &it.service, &it.plan, &it.id, &it.message].map(String::clone);
        let kept = it.deleted.iter().map(|deleted| format!("kept until {}", kept_until(deleted)));
        let message = kept.chain((!message.is_empty()).then_some(message)).collect::<Vec<_>>().join("; ");
        [name, service, plan, state(it), format!("{}/{}", it.owner.platform, it.owner.organization), id, message]
    };
    let heads = ["NAME", "SERVICE", "PLAN", "STATE", "OWNER", "ID", "MESSAGE"];
    show(common.output, &instances, || table(heads, instances.iter().map(row), "No instances."))
}

#[derive(clap::Args)]
pub struct Rollouts {
    service: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn rollouts(Rollouts { service, common }: Rollouts) -> Result<()> {
    let rollouts: Vec<Rollout> = common.connection.open()?.get(&["rollouts"], &RolloutQuery { service }).await?;
    let row = |it: &Rollout| {
        let [service, by, message] = [&it.service, &it.requested_by, &it.message].map(String::clone);
        [
            service,
            it.number.to_string(),
            it.state.name().into(),
            format!("{}/{}", it.moved, it.total),
            it.moving.len().to_string(),
            it.failed.len().to_string(),
            time(it.started_at),
            by,
            message,
        ]
    };
    let heads = ["SERVICE", "NUMBER", "STATE", "MOVED", "MOVING", "FAILED", "STARTED", "BY", "MESSAGE"];
    let failures = rollouts.iter().filter(|it| !it.failed.is_empty());
    let failures = failures
        .map(|it| format!("\nRollout {} of {}:\n{}", it.number, it.service, rollout::failures(it).collect::<String>()));
    show(common.output, &rollouts, || {
        table(heads, rollouts.iter().map(row), "No rollouts.") + &failures.collect::<String>()
    })
}

#[derive(clap::Args)]
pub struct Revisions {
    service: String,
    #[command(flatten)]
    common: Common,
}

pub async fn revisions(Revisions { service, common }: Revisions) -> Result<()> {
    let revisions: Vec<RevisionView> =
        common.connection.open()?.get(&["services", &service, "revisions"], NO_QUERY).await?;
    let row = |it: &RevisionView| {
        let note = if it.current {
            Some("the catalog's".into())
        } else {
            it.left_at.map(|at| format!("left on {}", time(at)))
        };
        [
            short(&it.revision),
            it.plan.clone(),
            it.version.clone().unwrap_or_default(),
            it.instances.to_string(),
            note.unwrap_or_default(),
        ]
    };
    let heads = ["REVISION", "PLAN", "VERSION", "INSTANCES", "NOTE"];
    show(common.output, &revisions, || table(heads, revisions.iter().map(row), "No revisions."))
}

pub async fn quotas(common: Common) -> Result<()> {
    let quotas: Vec<QuotaUsage> = common.connection.open()?.get(&["quotas"], NO_QUERY).await?;
    let row = |it: &QuotaUsage| {
        let owner = format!("{}/{}/{}", it.owner.platform, it.owner.organization, it.owner.space);
        let [service, plan] = [&it.service, &it.plan].map(|name| name.clone().unwrap_or("any".into()));
        [owner.trim_end_matches('/').into(), service, plan, format!("{}/{}", it.used, it.limit)]
    };
    show(common.output, &quotas, || {
        table(["OWNER", "SERVICE", "PLAN", "USED"], quotas.iter().map(row), "No quota is in use.")
    })
}
