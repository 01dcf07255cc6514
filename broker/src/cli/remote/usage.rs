//! `sutler usage`

use anyhow::Result;
use jiff::Timestamp;
use sutler_engine::{Usage, UsageFilter, UsageRow};

use super::{
    Common, Whose,
    terminal::{moment, show, table, time},
};
use crate::{cli::output::print, usage_csv};

#[derive(clap::Args)]
pub struct Options {
    /// A time, a date in UTC, or a span such as 30d [default: the start of the month]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Timestamp>,
    /// The end of the period, which is not included [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    #[command(flatten)]
    whose: Whose,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { from, until, whose, csv, common }: Options) -> Result<()> {
    let Whose { platform, team, service } = whose;
    let filter = UsageFilter { from, until, platform, team, service };
    let usage: Usage = common.connection.open()?.get(&["usage"], &filter).await?;
    if csv {
        return print(usage_csv::write(&usage).trim_end_matches('\n'));
    }
    let row = |it: &UsageRow| {
        let cost: Vec<_> = it.cost.iter().map(|(currency, amount)| format!("{amount:.2} {currency}")).collect();
        let (owner, hours) = (format!("{}/{}", it.platform, it.team), format!("{:.2}", it.hours));
        [owner, it.service.clone(), it.plan.clone(), it.instances.to_string(), hours, cost.join(", ")]
    };
    show(common.output, &usage, || {
        let heads = ["OWNER", "SERVICE", "PLAN", "INSTANCES", "HOURS", "COST"];
        let rows = table(heads, usage.rows.iter().map(row), "Nothing was in use.");
        format!("From {} until {}\n\n{rows}", time(usage.from), time(usage.until))
    })
}
