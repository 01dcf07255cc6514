//! `sutler audit`

use anyhow::Result;
use jiff::Timestamp;
use sutler_engine::{AuditEntry, AuditFilter};

use super::{
    Common, Whose,
    terminal::{moment, show, table, time},
};

#[derive(clap::Args)]
pub struct Options {
    /// Only entries about the instance with this id, or those that have or had this name
    instance: Option<String>,
    #[command(flatten)]
    whose: Whose,
    /// Only what this login did, or what a platform did for this user
    #[arg(long, value_name = "NAME")]
    who: Option<String>,
    /// Only actions that start with these words, such as delete
    #[arg(long, value_name = "WORDS")]
    action: Option<String>,
    /// Only since a time such as 2030-01-31T08:00:00Z, a date, or for a span such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// How many of the newest entries to show
    #[arg(long, value_name = "NUMBER", default_value = "200")]
    limit: usize,
    #[command(flatten)]
    common: Common,
}

pub async fn run(options: Options) -> Result<()> {
    let Options { instance, whose: Whose { platform, team, service }, who, action, since, limit, common } = options;
    let filter =
        AuditFilter { platform, instance, who, action, team, service, since, before: None, limit: Some(limit) };
    let entries: Vec<AuditEntry> = common.connection.open()?.get(&["audit"], &filter).await?;
    let row = |it: &AuditEntry| {
        let who = it.on_behalf_of.as_ref().map_or(it.who.clone(), |user| format!("{} for {user}", it.who));
        let binding = it.used_by.as_ref().map(|user| format!("(binding for {user})")).or(it.binding.clone());
        let subject: Vec<_> = [&it.platform, &it.instance, &binding].into_iter().filter_map(Option::as_deref).collect();
        let about = it.about.as_ref().map(|it| format!("{} ({} {}, of {})", it.name, it.service, it.plan, it.team));
        [time(it.at), who, it.action.to_string(), about.unwrap_or_default(), subject.join("/"), it.outcome.to_string()]
    };
    let heads = ["TIME", "WHO", "ACTION", "INSTANCE", "SUBJECT", "OUTCOME"];
    show(common.output, &entries, || table(heads, entries.iter().map(row), "No entries."))
}
