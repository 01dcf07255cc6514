//! `sutler delete` and `undelete`

use anyhow::{Result, ensure};
use reqwest::Method;
use sutler_engine::Explanation;

use super::{
    Common,
    client::{NotFound, Which},
    instances::{Waiting, follow_order, show_accepted},
    terminal::{Asking, one_line, show, would_ask},
};
use crate::{
    api::wire::{self, DeleteQuery, Locator, Started},
    cli::output::count,
    wording::kept_for,
};

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    which: Which,
    /// Destroy its data now, so that it cannot be undeleted. Also for an instance that is deleted already
    #[arg(long, conflicts_with = "abandon")]
    purge: bool,
    /// Delete it whoever owns it and whatever it is doing (operator only)
    #[arg(long, conflicts_with = "abandon")]
    force: bool,
    /// Forget the instance, and leave its resources running (operator only)
    #[arg(long)]
    abandon: bool,
    #[command(flatten)]
    asking: Asking,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Undelete {
    #[command(flatten)]
    which: Which,
    /// What to call it [default: its old name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
}

pub async fn delete(options: Delete) -> Result<()> {
    let Delete { which, purge, force, abandon, asking, waiting, common } = options;
    let client = common.connection.open()?;
    let (instance, view) = match client.find(&which).await {
        Err(error) if purge && error.is::<NotFound>() => {
            let (instance, view) = client.find_deleted(&which).await?;
            // A script that repeats its purge must not reach an earlier instance of that name.
            ensure!(
                would_ask(asking.yes),
                "{error}; to purge the deleted one, give its own id: {}",
                one_line(&view.id)
            );
            (instance, view)
        }
        found => found?,
    };
    let about: Explanation = client.json(client.about(Method::GET, &instance, &["explain"])).await?;
    let kept = kept_for(about.keep_deleted_seconds).filter(|_| !purge && !abandon);
    let (name, bindings) = (&view.name, count(view.bindings, "binding"));
    let subject = format!("{name} ({} of {})", view.service, view.owner.organization);
    let question = match (&kept, &view.deleted) {
        _ if abandon => format!("Forget {subject}, and leave all that was made for it?"),
        (_, Some(deleted)) => format!("Destroy the data of {subject}, which was deleted at {:.0}?", deleted.at),
        (Some(kept), _) => format!("Delete {subject}, with {bindings}? {kept}"),
        (None, _) => format!("Delete {subject}, with its data and {bindings}?"),
    };
    asking.confirm(&question)?;
    let query = DeleteQuery { platform: None, force, abandon, purge };
    let started: Started = client.json(client.about(Method::DELETE, &instance, &[]).query(&query)).await?;
    if waiting.no_wait {
        return show_accepted(common.output, &started);
    }
    client.follow(&started, format!("Deleting {name}")).await?;
    show(common.output, &instance, || match kept {
        _ if abandon => format!("Abandoned {name}."),
        Some(kept) => format!("Deleted {name}. {kept}"),
        None => format!("Deleted {name}."),
    })
}

pub async fn undelete(Undelete { which, name, waiting, common }: Undelete) -> Result<()> {
    let client = common.connection.open()?;
    let (_, view) = client.find_deleted(&which).await?;
    let title = name.clone().unwrap_or(view.name);
    let request = client.request(Method::POST, &["deleted", &view.id, "undelete"]);
    let at = Locator { platform: Some(view.owner.platform) };
    let started: Started = client.json(request.query(&at).json(&wire::Undelete { name })).await?;
    if waiting.no_wait {
        return show_accepted(common.output, &started);
    }
    follow_order(&client, common.output, &started, &title, ["Bringing back", "Brought back"]).await
}
