//! `sutler pause`, `resume` and `repair`

use anyhow::{Result, ensure};
use reqwest::Method;
use sutler_engine::{InstanceFilter, Switch, Switched};

use super::{
    Common, changes,
    client::Which,
    listings::Filter,
    terminal::{confirm, one_line, show},
};
use crate::{
    api::wire::{SwitchMany, SwitchOne},
    cli::output::count,
};

#[derive(clap::Args)]
pub struct Options {
    /// Names or ids
    #[arg(
        value_name = "INSTANCE",
        required_unless_present = "all",
        conflicts_with_all = ["all", "team", "space", "service", "plan", "state", "revision", "unclaimed"]
    )]
    instances: Vec<String>,
    /// Every instance that it applies to, or those of them that the filters name
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask before a repair
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { instances, all, filter, yes, common }: Options, action: Switch) -> Result<()> {
    let client = common.connection.open()?;
    let filter = InstanceFilter::from(filter);
    // Every name is looked up before any instance is touched.
    let mut found = Vec::new();
    for name in instances {
        found.push(client.find(&Which::new(name, filter.platform.clone())).await?);
    }
    confirm("What was lost will be made anew, empty. Go on?", yes || action != Switch::Repair)?;
    let mut switched =
        if all { client.post(&["switch"], &SwitchMany { action, filter }).await? } else { Switched::default() };
    for (instance, view) in found {
        match client.json(client.about(Method::POST, &instance, &["switch"]).json(&SwitchOne { action })).await {
            Ok(view) => switched.done.push(view),
            Err(error) => {
                let instance = sutler_engine::Named { name: view.name, platform: instance.platform, id: instance.id };
                switched.failed.push(sutler_engine::Remark { instance, reason: error.to_string() });
            }
        }
    }
    let (done, none) = match action {
        Switch::Pause => ("Paused", "There is no instance to pause."),
        Switch::Resume => ("Resumed", "There is no instance to resume."),
        Switch::Repair => ("Repairing", "No instance has lost anything."),
    };
    let text = || match switched.done.as_slice() {
        [] => none.to_owned(),
        [one] => format!("{done} {}.", one.name),
        many => {
            format!("{done} {}: {}", count(many.len(), "instance"), changes::some_of(many.iter().map(|it| &it.name)))
        }
    };
    if !switched.done.is_empty() || switched.failed.is_empty() {
        show(common.output, &switched, text)?;
    }
    let causes: Vec<_> =
        switched.failed.iter().map(|it| one_line(&format!("{}: {}", it.instance.name, it.reason))).collect();
    ensure!(causes.is_empty(), causes.join("\n"));
    Ok(())
}
