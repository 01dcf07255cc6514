//! The commands that a catalog's author waits for, with one service and with many.

use std::{fs, path::Path, time::Duration};

use sutler_tests::broker::{self, Ran};
use tokio::process::Command;

use crate::{
    Options, Store,
    report::{Figure, Report, time, typical},
};

const RUNS: usize = 3;

async fn sutler(dir: &Path, line: &str) {
    broker::sutler(line.split(' ').map(|word| word.replace("DIR", &dir.to_string_lossy()))).await.ok();
}

pub async fn run(options: &Options, report: &Report) {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let dir = scratch.path();
    options.put_chart(&dir.join("chart")).await;
    let helm = async || Ran::of(Command::new("helm").arg("template").arg(dir.join("chart"))).await.ok();
    let (template, size) = (typical(RUNS, helm).await, options.scaled(3));
    let mut services = 0;
    let mut add_service = async || {
        services += 1;
        // Services with the same chart and values would share one render.
        fs::write(dir.join("values"), format!("podAnnotations: {{service: s{services}}}")).expect("a file");
        sutler(dir, &format!("init DIR/catalog/s{services} --from-chart DIR/chart --name s{services} -f DIR/values"))
            .await;
    };
    let mut times = vec![("init", typical(1, &mut add_service).await)];
    times.extend(of_catalog(dir).await);
    for (work, took) in times {
        let figure = Figure {
            work: format!("`sutler {work}` of {}", options.chart_title()),
            measured: format!("{}, {:.1}x", time(took), took.div_duration_f64(template)),
            baseline: format!("`helm template`: {}", time(template)),
            target: "under 1 s",
            holds: took < Duration::from_secs(1),
        };
        report.add(Store::Sqlite, figure);
    }
    let mut costs = Vec::new();
    for more in [size - 1, 9 * size] {
        for _ in 0..more {
            add_service().await;
        }
        costs.push(of_catalog(dir).await);
    }
    for ((work, few), (_, many)) in costs[0].iter().zip(&costs[1]) {
        report.add_growth(Store::Sqlite, &format!("services: `sutler {work}`"), size, [*few, *many], 10.0);
    }
}

async fn of_catalog(dir: &Path) -> Vec<(&'static str, Duration)> {
    let mut times = Vec::new();
    for (work, line) in
        [("check", "check DIR/catalog"), ("render", "render DIR/catalog s1 standard"), ("test", "test DIR/catalog")]
    {
        times.push((work, typical(RUNS, async || sutler(dir, line).await).await));
    }
    times
}
