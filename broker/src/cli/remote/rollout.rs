//! `sutler rollout`

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use sutler_engine::{Rollout, RolloutOrder, RolloutState};

use super::{
    Common, changes,
    client::Client,
    instances::Waiting,
    preview,
    terminal::{Activity, confirm, one_line, remark, short, show},
};
use crate::{
    api::wire::{PreviewOrder, RolloutQuery, RolloutStarted},
    cli::output::{Output, count},
};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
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
    /// Start nothing, and follow the latest rollout to its end
    #[arg(long, conflicts_with_all = ["fingerprint", "to", "allow", "batch", "cancel"])]
    watch: bool,
    /// Stop the rollout that is under way. Updates that have begun go on
    #[arg(long, conflicts_with_all = ["fingerprint", "to", "allow", "batch"])]
    cancel: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: Options) -> Result<()> {
    let (client, output) = (options.common.connection.open()?, options.common.output);
    let (service, path) = (&options.service, ["services", &options.service, "rollout"]);
    if options.cancel {
        let rollout: Rollout = client.json(client.request(Method::DELETE, &path)).await?;
        return show(output, &rollout, || outcome(&rollout));
    }
    let query = RolloutQuery { service: Some(service.clone()) };
    let rollout = if options.watch {
        let all: Vec<Rollout> = client.get(&["rollouts"], &query).await?;
        Some(all.into_iter().next().with_context(|| format!("{service} has had no rollout"))?)
    } else {
        start(&client, &options, &path).await?
    };
    match rollout {
        None => show(output, &rollout, || format!("Every instance of {service} is there already.")),
        Some(rollout) if options.waiting.no_wait => show(output, &rollout, || outcome(&rollout)),
        Some(rollout) => follow(&client, output, &query, rollout).await,
    }
}

async fn start(client: &Client, options: &Options, path: &[&str]) -> Result<Option<Rollout>> {
    let mut fingerprint = options.fingerprint.clone();
    if fingerprint.is_none() {
        let service = Some(options.service.clone());
        let order = PreviewOrder { source: None, service, to: options.to.clone(), live: true, quick: true };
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
        confirm("Start the rollout?", options.yes)?;
    }
    let order =
        RolloutOrder { fingerprint, to: options.to.clone(), allow: options.allow.clone(), batch_size: options.batch };
    Ok(client.post::<RolloutStarted>(path, &order).await?.rollout)
}

async fn follow(client: &Client, output: Output, query: &RolloutQuery, mut rollout: Rollout) -> Result<()> {
    let mut activity = Activity::new(format!("Rollout {} of {}", rollout.number, rollout.service));
    while rollout.state == RolloutState::Running {
        let now = match rollout.moving.as_slice() {
            [] => rollout.message.clone(),
            moving => format!("updating {}", changes::some_of(moving.iter().map(|instance| &instance.name))),
        };
        activity.show(format!("{} of {} moved; {now}", rollout.moved, rollout.total).trim_end_matches("; "));
        tokio::time::sleep(POLL).await;
        let all: Vec<Rollout> =
            client.patiently(&mut activity, || client.request(Method::GET, &["rollouts"]).query(query)).await?;
        rollout =
            all.into_iter().find(|it| it.number == rollout.number).context("the rollout is no longer on record")?;
    }
    drop(activity);
    let shown = show(output, &rollout, || outcome(&rollout));
    if rollout.state != RolloutState::Succeeded {
        bail!(one_line(&rollout.message));
    }
    shown
}

fn outcome(rollout: &Rollout) -> String {
    let Rollout { service, number, state, moved, total, .. } = rollout;
    let mut text =
        format!("Rollout {number} of {service}: {}. {moved} of {} moved.\n", state.name(), count(*total, "instance"));
    text += &changes::remarks("Skipped", &rollout.skipped);
    if rollout.skipped_count > rollout.skipped.len() {
        text += &format!("In all, {} were skipped.\n", rollout.skipped_count);
    }
    for failure in rollout.failed.iter().skip(1) {
        text += &format!("{}\n", one_line(&format!("Also failed: {}: {}", failure.instance.name, failure.reason)));
    }
    let plans: BTreeSet<_> = rollout.routes.iter().map(|route| &route.plan).collect();
    if *state == RolloutState::Running {
        text += &format!("To follow it: sutler rollout {service} --watch");
    } else if *moved > 0 && plans.len() == rollout.routes.len() {
        let to: String = rollout.routes.iter().map(|route| format!(" --to {}", short(&route.from))).collect();
        text += &format!("To go back: sutler rollout {service}{to}");
    }
    text
}
