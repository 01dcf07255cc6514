//! `sutler init`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use sutler_authoring::init::{ChartSource, Origin, Written};

use super::{inspecting::Inspecting, output::Output};

#[derive(clap::Args)]
pub struct Options {
    /// A new or empty folder
    dir: PathBuf,
    /// A chart's folder, oci://…, or a chart's name in --repo
    #[arg(long, value_name = "CHART")]
    from_chart: Option<String>,
    /// The URL of the chart's repository
    #[arg(long, value_name = "URL", requires = "from_chart")]
    repo: Option<String>,
    /// The chart's version [default: the latest]
    #[arg(long, requires = "from_chart")]
    version: Option<String>,
    /// Reach the chart's registry without TLS
    #[arg(long, requires = "from_chart")]
    plain_http: bool,
    /// Values for the chart, such as those that it requires. They are written into the catalog
    #[arg(short = 'f', long, value_name = "FILE", requires = "from_chart")]
    values: Option<PathBuf>,
    /// The folder of an OpenTofu or Terraform module
    #[arg(long, value_name = "DIR", conflicts_with = "from_chart")]
    from_module: Option<PathBuf>,
    /// The service's name [default: that of the chart, the module or the folder]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    inspecting: Inspecting,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let Options { dir, from_chart, repo, version, plain_http, values, from_module, name, output, inspecting } = options;
    let chart = from_chart.map(|chart| ChartSource { chart, repo, version, plain_http, values });
    let origin = chart.as_ref().map(Origin::Chart).or(from_module.as_deref().map(Origin::Module));
    let init = |it: &sutler_authoring::Inspector| it.init(&dir, origin.unwrap_or(Origin::Nothing), name.as_deref());
    let Written { service, plan, to_review } = inspecting.with(init)?;
    output.print(&json!({"service": service, "plan": plan, "toReview": to_review}), || {
        let (dir, to_review) = (dir.display(), to_review.join("\n  "));
        Ok(format!(
            "Wrote the service {service}, with the plan {plan}. To review:\n  {to_review}\n\
             Next: `sutler check {dir}` and `sutler test {dir}`."
        ))
    })?;
    Ok(ExitCode::SUCCESS)
}
