//! `sutler pause` and `resume`, and the choice of instances that they share with `repair`.

use anyhow::{Result, ensure};
use reqwest::Method;
use sutler_engine::{InstanceFilter, InstanceRef, InstanceView, Named, Remark, Switch, Switched};

use super::{
    Common, changes,
    client::{Client, Which},
    listings::Filter,
    terminal::{one_line, show},
};
use crate::{
    api::wire::{SwitchMany, SwitchOne},
    cli::output::{Output, count},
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
    /// Every instance that the command applies to and that matches the filters
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask before a repair
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    common: Common,
}

/// Every name is looked up before any instance is touched.
pub struct Selection {
    pub client: Client,
    pub output: Output,
    named: Vec<(InstanceRef, InstanceView)>,
    /// Present with `--all`.
    filter: Option<InstanceFilter>,
}

impl Selection {
    pub async fn find(Options { instances, all, filter, common, .. }: Options) -> Result<Self> {
        let (client, filter) = (common.connection.open()?, InstanceFilter::from(filter));
        let mut named = Vec::new();
        for name in instances {
            named.push(client.find(&Which::new(name, filter.platform.clone())).await?);
        }
        Ok(Self { client, output: common.output, named, filter: all.then_some(filter) })
    }

    pub async fn switch(&self, action: Switch, allow: &[String]) -> Result<Switched> {
        let client = &self.client;
        if let Some(filter) = self.filter.clone() {
            return client.post(&["switch"], &SwitchMany { action, allow: allow.into(), filter }).await;
        }
        let (body, mut switched) = (SwitchOne { action, allow: allow.into() }, Switched::default());
        for (instance, view) in &self.named {
            match client.json(client.about(Method::POST, instance, &["switch"]).json(&body)).await {
                Ok(view) => switched.done.push(view),
                Err(error) => switched.failed.push(failure(view, &error)),
            }
        }
        Ok(switched)
    }
}

pub fn failure(view: &InstanceView, error: &anyhow::Error) -> Remark {
    let instance = Named { name: view.name.clone(), platform: view.owner.platform.clone(), id: view.id.clone() };
    Remark { instance, reason: error.to_string() }
}

pub async fn pause(options: Options) -> Result<()> {
    let selection = Selection::find(options).await?;
    report(selection.output, &selection.switch(Switch::Pause, &[]).await?, "Paused", "There is no instance to pause.")
}

pub async fn resume(options: Options) -> Result<()> {
    let selection = Selection::find(options).await?;
    report(
        selection.output,
        &selection.switch(Switch::Resume, &[]).await?,
        "Resumed",
        "There is no instance to resume.",
    )
}

/// Fails if any instance did.
pub fn report(output: Output, switched: &Switched, done: &str, none: &str) -> Result<()> {
    let text = || match switched.done.as_slice() {
        [] => none.to_owned(),
        [one] => format!("{done} {}.", one.name),
        many => {
            format!("{done} {}: {}", count(many.len(), "instance"), changes::some_of(many.iter().map(|it| &it.name)))
        }
    };
    if !switched.done.is_empty() || switched.failed.is_empty() {
        show(output, switched, text)?;
    }
    let causes: Vec<_> =
        switched.failed.iter().map(|it| one_line(&format!("{}: {}", it.instance.name, it.reason))).collect();
    ensure!(causes.is_empty(), causes.join("\n"));
    Ok(())
}
