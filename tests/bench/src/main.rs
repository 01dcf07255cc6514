//! Measures the built program against baselines from the same run. docs/performance.md has the method.

mod authoring;
mod backups;
mod day_two;
mod flat;
mod fleet;
mod growth;
mod latency;
mod load;
mod orders;
mod plane;
mod process;
mod reads;
mod releases;
mod report;
mod spares;
mod stage;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, ValueEnum};
use report::Report;
use sutler_tests::broker::Ran;
use tokio::process::Command;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    /// Orders, upgrades and deletes of a small chart, against stock Helm
    Helm,
    /// The same for the chart of --chart
    Chart,
    /// Orders of three objects, against bare applies
    Objects,
    /// From a ready pod to `succeeded`, and from drift to its repair
    Latency,
    /// Catalog and poll with many instances
    Reads,
    /// The portal's pages with many instances
    Portal,
    /// Ten times the instances, plans and resources
    Tenfold,
    /// Actions, rotations, logs, transfers, usage and the audit trail, with ten times the instances
    DayTwo,
    /// An order under a quota, a bind and one instance's audit trail, at ten times the size
    Flat,
    /// From an order to a login on real pods, with and without a spare. It needs root, and runs only if it is named
    Spares,
    /// What a fleet of Helm instances costs at rest
    Idle,
    /// A restart with that fleet
    Restart,
    /// A preview of one edit over that fleet
    Preview,
    /// A backup and a restore of 1 GiB, against a bare pipe into and out of restic
    Backups,
    /// `sutler init`, `check`, `render` and `test` with the chart of --chart, against `helm template`
    Authoring,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Store {
    Sqlite,
    Kubernetes,
}

/// Measures Sutler on control planes of its own. Exits with 1 if a target is missed.
#[derive(Parser)]
#[command(name = "./dev bench")]
struct Options {
    /// [default: all]
    #[arg(value_name = "NAME")]
    rows: Vec<Row>,
    /// [default: both]
    #[arg(long)]
    store: Option<Store>,
    /// A folder with a chart that installs many times over with its defaults [default: that of `helm create`]
    #[arg(long, value_name = "DIR")]
    chart: Option<PathBuf>,
    /// Multiplies every count, and the idle time. The targets are meant for 1
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.01..=2.0).contains(scale)).ok_or("give a number from 0.01 to 2")
}

impl Options {
    fn wants(&self, row: Row) -> bool {
        self.rows.is_empty() || self.rows.contains(&row)
    }

    fn stores(&self) -> Vec<Store> {
        self.store.map_or(Store::value_variants().to_vec(), |store| vec![store])
    }

    /// Copies the chart of `--chart`, or else writes the one of `helm create`.
    async fn put_chart(&self, folder: &Path) {
        match &self.chart {
            Some(source) => Ran::of(Command::new("cp").arg("-RL").arg(source).arg(folder)).await.ok(),
            None => Ran::of(Command::new("helm").arg("create").arg(folder)).await.ok(),
        };
    }

    fn chart_title(&self) -> String {
        let name = self.chart.as_ref().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        name.map_or("the chart of `helm create`".into(), |name| format!("the chart {name}"))
    }

    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }
}

/// On one thread, which leaves the other cores to what is measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let report = Report::begin();
    if options.wants(Row::Helm) {
        releases::small(&options, &report).await;
    }
    if options.wants(Row::Chart) {
        releases::given(&options, &report).await;
    }
    if options.wants(Row::Objects) {
        orders::objects(&options, &report).await;
    }
    for store in options.stores() {
        if options.wants(Row::Latency) {
            latency::run(&options, store, &report).await;
        }
        if [Row::Reads, Row::Portal, Row::Tenfold].into_iter().any(|row| options.wants(row)) {
            growth::run(&options, store, &report).await;
        }
        if options.wants(Row::Flat) {
            flat::run(&options, store, &report).await;
        }
        if options.rows.contains(&Row::Spares) {
            spares::run(store, &report).await;
        }
    }
    if [Row::Idle, Row::Restart, Row::Preview].into_iter().any(|row| options.wants(row)) {
        fleet::run(&options, &report).await;
    }
    if options.wants(Row::DayTwo) {
        day_two::run(&options, &report).await;
    }
    if options.wants(Row::Backups) {
        backups::run(&options, &report).await;
    }
    if options.wants(Row::Authoring) {
        authoring::run(&options, &report).await;
    }
    report.end()
}
