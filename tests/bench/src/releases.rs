//! How fast charts are ordered, upgraded and deleted, against stock Helm.

use std::{fs, path::PathBuf, time::Duration};

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::{broker::Ran, repo_root};
use tokio::process::Command;

use crate::{
    Options,
    orders::{Trial, rate},
    plane::{Plane, SETTLING},
    report::{Figure, Report, time, timed},
    stage::{CATALOG, Stage, parameters, settings},
};

const SINGLE_ORDERS: usize = 11;

/// A catalog with the service `chart`, whose chart is in `chart/`.
struct Subject {
    title: String,
    catalog: PathBuf,
    count: usize,
    /// What stock Helm needs to do the same, given the number of workers.
    flag: fn(u64) -> String,
}

pub async fn small(options: &Options, report: &Report) {
    let flag = |workers| format!("--set=workers={workers},password={}", "p".repeat(32));
    let (title, catalog) = ("a six-object chart".into(), repo_root().join(CATALOG));
    compare(&Subject { title, catalog, count: options.scaled(200), flag }, options, report).await;
}

/// The chart of `--chart`, or else the one that `helm create` writes. Its pods are not waited for: there is no node.
pub async fn given(options: &Options, report: &Report) {
    let dir = tempfile::tempdir().expect("a scratch folder");
    let chart = dir.path().join("chart");
    options.put_chart(&chart).await;
    let annotations = json!({"workers": "w{{params.workers}}"});
    let values = json!({"podAnnotations": annotations, "commonAnnotations": annotations});
    let release = json!({"helm": {"chart": "./chart", "namespace": "zone-{{params.zone}}", "values": values}, "readyWhen": "{{self.name}}"});
    let properties = json!({"zone": {"type": "integer", "minimum": 0, "maximum": 19, "default": 0}, "workers": {"type": "integer", "default": 1}});
    let plans = json!([{"name": "standard", "description": "The only plan"}]);
    let service = json!({"description": "A chart", "composition": "chart", "parameters": {"properties": properties}, "plans": plans});
    let document = |(kind, spec): (&str, Value)| {
        format!(
            "---\n{}\n",
            json!({"apiVersion": "sutler.dev/v1", "kind": kind, "metadata": {"name": "chart"}, "spec": spec})
        )
    };
    let documents = [("Service", service), ("Composition", json!({"resources": {"app": release}}))];
    fs::write(dir.path().join("catalog.yaml"), documents.map(document).concat()).expect("a catalog");

    let flag = |workers| format!("--set=podAnnotations.workers=w{workers},commonAnnotations.workers=w{workers}");
    let subject = Subject { title: options.chart_title(), catalog: dir.path().into(), count: options.scaled(50), flag };
    compare(&subject, options, report).await;
}

fn upgraded(number: usize) -> u64 {
    parameters(number)["workers"].as_u64().expect("a number") + 1
}

async fn compare(subject: &Subject, options: &Options, report: &Report) {
    let (count, stock) = (subject.count, stock_helm(subject, report).await);
    for store in options.stores() {
        let stage = Stage::on(Plane::start().await, store, settings().catalog(&subject.catalog)).await;
        tokio::time::sleep(SETTLING).await;
        let mut orders = Vec::new();
        let ordering = async { orders = stage.order("chart", count).await };
        let ordered = rate(&stage, "orders of chart", count, report, ordering).await;
        let upgrade = |number| json!({"service_id": "chart", "parameters": {"workers": upgraded(number)}});
        let upgrading = stage.change_all(&orders, Method::PATCH, |number| Some(upgrade(number)));
        let upgraded = rate(&stage, "upgrades", count, report, upgrading).await;
        let deleted = rate(&stage, "deletes", count, report, stage.change_all(&orders, Method::DELETE, |_| None)).await;
        for ((work, rate), stock_rate) in
            [("orders", ordered), ("upgrades", upgraded), ("deletes", deleted)].into_iter().zip(stock.rates)
        {
            let figure = Figure {
                work: format!("{count} {work} of {}", subject.title),
                measured: format!("{rate:.1}/s, {:.2}x", rate / stock_rate),
                baseline: format!("stock Helm, {} at once: {stock_rate:.1}/s", stock.at_once),
                target: "at least 2x",
                holds: rate >= 2.0 * stock_rate,
            };
            report.add(store, figure);
        }

        let mut singles = Vec::new();
        for number in 0..SINGLE_ORDERS {
            stage.settle().await;
            let order = async {
                stage.follow(&stage.place("chart", number, parameters(number)).await, Duration::from_millis(2)).await
            };
            singles.push(timed(order).await);
        }
        let single = median(singles);
        let figure = Figure {
            work: format!("One order of {}", subject.title),
            measured: format!("{}, {:.2}x", time(single), stock.single.div_duration_f64(single)),
            baseline: format!("stock Helm: {}", time(stock.single)),
            target: "at least 1x",
            holds: single <= stock.single,
        };
        report.add(store, figure);
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

struct Stock {
    /// Installs, upgrades and uninstalls in a second.
    rates: [f64; 3],
    at_once: usize,
    single: Duration,
}

async fn stock_helm(subject: &Subject, report: &Report) -> Stock {
    let (plane, home) = (Plane::start().await, tempfile::tempdir().expect("a scratch folder"));
    let helm = |number: usize, words: &[&str]| {
        let mut helm = Command::new("helm");
        helm.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        helm.env("HOME", home.path()).env("KUBECONFIG", plane.kubeconfig());
        helm.args(words).arg(format!("app-{number}")).arg(format!("--namespace=zone-{}", parameters(number)["zone"]));
        helm
    };
    let deploy = async |number: usize, workers: u64| {
        let mut helm = helm(number, &["upgrade", "--install"]);
        Ran::of(helm.arg(subject.catalog.join("chart")).arg((subject.flag)(workers))).await.ok();
    };
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let (count, concurrencies) = (subject.count, [1, 2, 4, 8].map(|factor| factor * cores));
    let trial = Trial { name: "stock Helm", concurrencies: &concurrencies, size: (count / 6).clamp(1, 16 * cores) };
    let installs = trial.best(count, report, async |number| deploy(number, upgraded(number) - 1).await).await;
    let (numbers, at_once) = (|| stream::iter(0..count), installs.at_once);
    let upgrades = timed(numbers().for_each_concurrent(at_once, |number| deploy(number, upgraded(number)))).await;
    let uninstall = async |number| drop(Ran::of(&mut helm(number, &["uninstall"])).await.ok());
    let uninstalls = timed(numbers().for_each_concurrent(at_once, uninstall)).await;
    let mut singles = Vec::new();
    for number in 0..SINGLE_ORDERS {
        singles.push(timed(deploy(10 * count + number, 1)).await);
    }
    let per_second = |time: Duration| count as f64 / time.as_secs_f64();
    Stock { rates: [installs.rate, per_second(upgrades), per_second(uninstalls)], at_once, single: median(singles) }
}
