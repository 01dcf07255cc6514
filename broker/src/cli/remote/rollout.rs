//! `sutler rollout`

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use sutler_engine::{InstanceFilter, Rollout, RolloutOrder, RolloutState};

use super::{
    Common, changes,
    client::Client,
    instances::Waiting,
    listings::WithinService,
    preview,
    terminal::{Activity, Asking, one_line, remark, short, show},
};
use crate::{
    api::wire::{CancelQuery, PreviewOrder, RolloutQuery, RolloutStarted},
    cli::output::count,
};

const POLL: Duration = Duration::from_millis(250);

// SUTLER_PLATFORM, which may be set to pick instances by name, must not narrow a rollout down.
#[derive(clap::Args)]
#[command(mut_arg("platform", |flag| flag.env(None)))]
pub struct Options {
    service: String,
    /// From `sutler preview`: refuse if the change is no longer that one [default: preview it now]
    #[arg(long)]
    fingerprint: Option<String>,
    /// Go to this stored revision, not to the catalog's; one for each plan
    #[arg(long, value_name = "REVISION")]
    to: Vec<String>,
    /// Let it remove or replace this resource, or change `credentials`
    #[arg(long, value_name = "NAME")]
    allow: Vec<String>,
    /// How many instances move at once, after the first [default: 5]
    #[arg(long, value_name = "NUMBER")]
    batch: Option<usize>,
    /// Do not wait for maintenance windows
    #[arg(long)]
    now: bool,
    /// How long each batch must stay healthy before the next starts, such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    soak: Option<Duration>,
    #[command(flatten)]
    filter: WithinService,
    /// Start nothing, and follow the latest rollout to its end
    #[arg(long, conflicts_with_all = ["fingerprint", "to", "allow", "batch", "now", "soak", "cancel"])]
    watch: bool,
    /// Stop the rollout that is under way. Updates that have begun go on
    #[arg(long, conflicts_with_all = ["fingerprint", "to", "allow", "batch", "now", "soak"])]
    cancel: bool,
    /// With --cancel: roll back the updates that have begun, and wait for that
    #[arg(long, requires = "cancel")]
    abort: bool,
    #[command(flatten)]
    asking: Asking,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: Options) -> Result<()> {
    let (client, output) = (options.common.connection.open()?, options.common.output);
    let (service, path) = (&options.service, ["services", &options.service, "rollout"]);
    let query = RolloutQuery { service: Some(service.clone()) };
    if options.cancel {
        let cancel = client.request(Method::DELETE, &path).query(&CancelQuery { abort: options.abort });
        let mut rollout: Rollout = client.json(cancel).await?;
        if options.abort && !options.waiting.no_wait {
            rollout = follow(&client, &query, rollout).await?;
        }
        return show(output, &rollout, || outcome(&rollout, options.abort));
    }
    let rollout = if options.watch {
        let all: Vec<Rollout> = client.get(&["rollouts"], &query).await?;
        Some(all.into_iter().next().with_context(|| format!("{service} has had no rollout"))?)
    } else {
        start(&client, &options, &path).await?
    };
    match rollout {
        None => show(output, &rollout, || format!("Every instance of {service} is there already.")),
        Some(rollout) if options.waiting.no_wait => show(output, &rollout, || outcome(&rollout, false)),
        Some(rollout) => {
            let rollout = follow(&client, &query, rollout).await?;
            let shown = show(output, &rollout, || outcome(&rollout, false));
            ensure!(rollout.state == RolloutState::Succeeded, one_line(&rollout.message));
            shown
        }
    }
}

async fn start(client: &Client, options: &Options, path: &[&str]) -> Result<Option<Rollout>> {
    let (mut fingerprint, filter) = (options.fingerprint.clone(), InstanceFilter::from(options.filter.clone()));
    if fingerprint.is_none() {
        let service = Some(options.service.clone());
        let order = PreviewOrder {
            source: None,
            service,
            to: options.to.clone(),
            filter: filter.clone(),
            live: true,
            quick: true,
        };
        let (_, preview) = preview::fetch(client, &order, |_| {}).await?;
        fingerprint = preview.services.first().and_then(|service| service.fingerprint.clone());
        if fingerprint.is_none() {
            preview
                .services
                .iter()
                .map(|it| changes::remarks("Skipped", &it.skipped))
                .filter(|it| !it.is_empty())
                .for_each(|it| remark(&it));
            return Ok(None);
        }
        remark(&format!("{}\n{}", changes::text(&preview, None), changes::summary(&preview)));
        options.asking.confirm("Start the rollout?")?;
    }
    let order = RolloutOrder {
        fingerprint,
        to: options.to.clone(),
        allow: options.allow.clone(),
        batch_size: options.batch,
        filter,
        now: options.now,
        soak_seconds: options.soak.map_or(0, |time| time.as_secs()),
    };
    Ok(client.post::<RolloutStarted>(path, &order).await?.rollout)
}

/// Until its last update has ended, also after a cancellation.
async fn follow(client: &Client, query: &RolloutQuery, mut rollout: Rollout) -> Result<Rollout> {
    let mut activity = Activity::new(format!("Rollout {} of {}", rollout.number, rollout.service));
    while rollout.is_active() {
        let now = match rollout.moving.as_slice() {
            [] => rollout.message.clone(),
            moving => format!("updating {}", changes::some_of(moving.iter().map(|instance| &instance.name))),
        };
        activity.show(format!("{} of {} moved; {now}", rollout.moved, rollout.total).trim_end_matches("; "));
        tokio::time::sleep(POLL).await;
        let all: Vec<Rollout> =
            client.json_with_retry(&mut activity, || client.request(Method::GET, &["rollouts"]).query(query)).await?;
        rollout =
            all.into_iter().find(|it| it.number == rollout.number).context("the rollout is no longer on record")?;
    }
    Ok(rollout)
}

/// One line for each.
pub fn failures(rollout: &Rollout) -> impl Iterator<Item = String> {
    rollout.failed.iter().map(|it| one_line(&format!("Failed for {}: {}", it.instance.name, it.reason)) + "\n")
}

fn outcome(rollout: &Rollout, is_aborted: bool) -> String {
    let Rollout { service, number, state, moved, total, .. } = rollout;
    let mut text =
        format!("Rollout {number} of {service}: {}. {moved} of {} moved.\n", state.name(), count(*total, "instance"));
    text += &changes::remarks("Skipped", &rollout.skipped);
    if rollout.skipped_count > rollout.skipped.len() {
        text += &format!("In all, {} were skipped.\n", rollout.skipped_count);
    }
    text.extend(failures(rollout));
    if *state == RolloutState::Cancelled && rollout.is_active() {
        text += &format!("Still moving: {}\n", changes::some_of(rollout.moving.iter().map(|it| &it.name)));
        if !is_aborted {
            text += &format!("To roll those updates back: sutler rollout {service} --cancel --abort\n");
        }
    }
    let plans: BTreeSet<_> = rollout.routes.iter().map(|route| &route.plan).collect();
    if rollout.is_active() {
        text += &format!("To follow it: sutler rollout {service} --watch");
    } else if *moved > 0 && plans.len() == rollout.routes.len() {
        let to: String = rollout.routes.iter().map(|route| format!(" --to {}", short(&route.from))).collect();
        let (now, is_partial) = (if rollout.now { " --now" } else { "" }, rollout.filter != InstanceFilter::default());
        let hint = if is_partial { ", add the same filters to" } else { "" };
        text += &format!("To go back{hint}: sutler rollout {service}{to}{now}");
    }
    text
}
