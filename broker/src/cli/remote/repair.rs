//! `sutler repair`

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use reqwest::Method;
use sutler_engine::{Explanation, InstanceRef, InstanceView, PhaseName, Switch};

use super::{
    client::Client,
    instances::Waiting,
    switch::{self, Selection},
    terminal::{Activity, confirm},
};

const POLL: Duration = Duration::from_millis(250);
const NOTHING_LOST: &str = "No instance has lost anything.";

#[derive(clap::Args)]
#[group(id = "repair")]
pub struct Options {
    /// Let it, its bindings or its children remove or replace this resource, or change `credentials`
    #[arg(long, value_name = "NAME")]
    allow: Vec<String>,
    /// How long to wait until all are ready again
    #[arg(long, value_name = "SPAN", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    instances: switch::Options,
}

pub async fn run(Options { allow, timeout, waiting, instances }: Options) -> Result<()> {
    let yes = instances.yes;
    let selection = Selection::find(instances).await?;
    let allowed = if allow.is_empty() { String::new() } else { format!(", and {} may change", allow.join(", ")) };
    confirm(&format!("Lost resources will be recreated without their data{allowed}. Go on?"), yes)?;
    let mut switched = selection.switch(Switch::Repair, &allow).await?;
    if waiting.no_wait {
        return switch::report(selection.output, &switched, "Accepted the repair of", NOTHING_LOST);
    }
    let follower = Follower { client: &selection.client, start: Instant::now(), timeout };
    for view in std::mem::take(&mut switched.done) {
        // A delete that was held back goes on by itself, and has no end that is ready.
        if view.standing == PhaseName::Deleting {
            switched.done.push(view);
            continue;
        }
        // What is allowed reaches its children too.
        match follower.follow(&view, !allow.is_empty()).await {
            Ok(ready) => switched.done.push(ready),
            Err(error) => switched.failed.push(switch::failure(&view, &error)),
        }
    }
    switch::report(selection.output, &switched, "Repaired", NOTHING_LOST)
}

/// A repair is no operation with an end of its own, so this watches the states.
struct Follower<'a> {
    client: &'a Client,
    start: Instant,
    timeout: Duration,
}

impl Follower<'_> {
    async fn follow(&self, view: &InstanceView, with_children: bool) -> Result<InstanceView> {
        let Explanation { instance, children, .. } = self.until_ready(view).await?;
        let is_reached = |child: &&InstanceView| matches!(child.standing, PhaseName::Ready | PhaseName::Degraded);
        for child in children.iter().filter(|_| with_children).filter(is_reached) {
            if let Err(error) = Box::pin(self.follow(child, true)).await {
                bail!("its child {}: {error}", child.name);
            }
        }
        Ok(instance)
    }

    async fn until_ready(&self, view: &InstanceView) -> Result<Explanation> {
        let (client, instance) = (self.client, InstanceRef::new(&view.owner.platform, &view.id));
        let mut activity = Activity::new(format!("Repairing {}", view.name));
        loop {
            let now: Explanation =
                client.json_with_retry(&mut activity, || client.about(Method::GET, &instance, &["explain"])).await?;
            let Some(trouble) = trouble(&now) else { return Ok(now) };
            ensure!(!matches!(now.instance.standing, PhaseName::Paused | PhaseName::Deleting), trouble);
            let waited = humantime::format_duration(self.timeout);
            ensure!(self.start.elapsed() < self.timeout, "after {waited}, {trouble}");
            activity.show(&trouble);
            tokio::time::sleep(POLL).await;
        }
    }
}

/// What is still wrong. A binding that has failed or expired is past repair, and does not count.
fn trouble(Explanation { instance, bindings, root_cause, .. }: &Explanation) -> Option<String> {
    if instance.standing != PhaseName::Ready {
        return Some(format!("it is {}: {root_cause}", instance.standing));
    }
    let mut bindings = bindings.iter().map(|it| &it.binding);
    let binding = bindings.find(|it| matches!(it.standing, PhaseName::Lost | PhaseName::Degraded))?;
    Some(format!("binding {} is {}: {}", binding.id, binding.standing, binding.message))
}
