//! `sutler bind`, `unbind`, `bindings` and `credentials`

use anyhow::Result;
use reqwest::Method;
use sutler_engine::{BindingView, Credentials, InstanceRef};

use super::{
    Common, GivenParameters,
    client::{Client, Which},
    instances::{Waiting, show_accepted},
    terminal::{remark, show, table, time},
};
use crate::{
    api::wire::{NewBinding, SharedCredentials, Started},
    cli::output::{Output, yaml},
    wording,
};

#[derive(clap::Args)]
pub struct Bind {
    #[command(flatten)]
    which: Which,
    /// The binding's id. With one, repeating the command is safe [default: a new UUID]
    binding: Option<String>,
    #[command(flatten)]
    parameters: GivenParameters,
    /// Make a successor of this binding, with its parameters. The old one stays until you unbind it
    #[arg(long, value_name = "BINDING", conflicts_with = "parameters")]
    rotate: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Unbind {
    #[command(flatten)]
    binding: OneBinding,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct OneBinding {
    #[command(flatten)]
    which: Which,
    /// The binding's id
    binding: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Bindings {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    common: Common,
}

pub async fn bind(options: Bind) -> Result<()> {
    let Bind { which, binding, parameters, rotate, waiting, common } = options;
    let client = common.connection.open()?;
    let order = NewBinding { id: binding, parameters: parameters.read()?, predecessor: rotate };
    let (instance, view) = client.find(&which).await?;
    let started: Started = client.json(client.about(Method::POST, &instance, &["bindings"]).json(&order)).await?;
    if order.predecessor.is_some() {
        warn_of_shared_secret(&client, &instance).await?;
    }
    if waiting.no_wait {
        return show_accepted(common.output, &started);
    }
    client.follow(&started, format!("Binding {}", view.name)).await?;
    let id = started.binding.unwrap_or_default();
    remark(&format!("Made the binding {id} of {}.", view.name));
    show_credentials(&client, common.output, &instance, &id).await
}

pub async fn unbind(Unbind { binding: options, waiting }: Unbind) -> Result<()> {
    let OneBinding { which, binding, common } = options;
    let client = common.connection.open()?;
    let (instance, view) = client.find(&which).await?;
    warn_of_shared_secret(&client, &instance).await?;
    let started: Started = client.json(client.about(Method::DELETE, &instance, &["bindings", &binding])).await?;
    if waiting.no_wait {
        return show_accepted(common.output, &started);
    }
    client.follow(&started, format!("Removing {binding}")).await?;
    show(common.output, &instance.binding(&binding), || format!("Removed the binding {binding} of {}.", view.name))
}

async fn warn_of_shared_secret(client: &Client, instance: &InstanceRef) -> Result<()> {
    let shared: SharedCredentials = client.json(client.about(Method::GET, instance, &["shared-credentials"])).await?;
    if let Some(warning) = wording::shared_secret(&shared.keys) {
        remark(&warning);
    }
    Ok(())
}

pub async fn credentials(OneBinding { which, binding, common }: OneBinding) -> Result<()> {
    let client = common.connection.open()?;
    show_credentials(&client, common.output, &client.find(&which).await?.0, &binding).await
}

async fn show_credentials(client: &Client, output: Output, instance: &InstanceRef, binding: &str) -> Result<()> {
    let found: Credentials =
        client.json(client.about(Method::GET, instance, &["bindings", binding, "credentials"])).await?;
    let mut flat = found.answer.clone();
    flat.insert("binding".into(), serde_json::to_value(&found.binding)?);
    output.print(&flat, || yaml(&found.answer))
}

pub async fn list(Bindings { which, common }: Bindings) -> Result<()> {
    let client = common.connection.open()?;
    let (instance, view) = client.find(&which).await?;
    let bindings: Vec<BindingView> = client.json(client.about(Method::GET, &instance, &["bindings"])).await?;
    let row = |it: &BindingView| {
        [
            it.id.clone(),
            it.standing.name().into(),
            time(it.created_at),
            it.expires_at.map(time).unwrap_or_default(),
            it.message.clone(),
        ]
    };
    let none = format!("{} has no bindings.", view.name);
    show(common.output, &bindings, || {
        table(["BINDING", "STATE", "CREATED", "EXPIRES", "MESSAGE"], bindings.iter().map(row), &none)
    })
}
