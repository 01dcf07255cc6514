//! How fast orders of objects are carried out, against the same work done without a broker.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

use crate::{
    Options, Store,
    plane::{Plane, SETTLING},
    report::{Figure, Report, time, timed},
    stage::{Stage, parameters},
};

/// A rate, in jobs a second.
pub struct Baseline {
    pub rate: f64,
    pub at_once: usize,
}

pub struct Trial<'a> {
    pub name: &'a str,
    pub concurrencies: &'a [usize],
    /// Jobs for each concurrency that is tried.
    pub size: usize,
}

impl Trial<'_> {
    /// Warms up, tries each concurrency, and does `count` jobs at the best.
    pub async fn best(&self, count: usize, report: &Report, job: impl AsyncFn(usize)) -> Baseline {
        let run = async |numbers: Range<usize>, at_once| {
            let jobs = numbers.len() as f64;
            let time = timed(stream::iter(numbers).for_each_concurrent(at_once, |number| job(number))).await;
            Baseline { rate: jobs / time.as_secs_f64(), at_once }
        };
        let mut next = count + self.size / 4 + 1;
        run(count..next, self.concurrencies[0]).await;
        let mut tried = Vec::new();
        for &at_once in self.concurrencies {
            tried.push(run(next..next + self.size, at_once).await);
            next += self.size;
        }
        let rates: Vec<_> = tried.iter().map(|it| format!("{:.1}/s with {}", it.rate, it.at_once)).collect();
        report.remark(format!("{}: {} at once", self.name, rates.join(", ")));
        let best = tried.iter().max_by(|a, b| a.rate.total_cmp(&b.rate)).expect("a concurrency");
        run(0..count, best.at_once).await
    }
}

/// In operations a second, with none to warm up.
pub async fn rate(stage: &Stage, what: &str, count: usize, report: &Report, work: impl Future) -> f64 {
    let (requests, process) = (stage.plane.requests().await, stage.process());
    let (cpu, children) = (process.cpu(), process.children_cpu());
    let took = timed(work).await;
    let (own, children) = (time(process.cpu() - cpu), time(process.children_cpu() - children));
    let requests = stage.plane.requests().await.since(&requests);
    report.remark(format!(
        "{count} {what} on {}: {}, with {own} of CPU in Sutler and {children} in its programs; {requests}",
        stage.store,
        time(took),
    ));
    count as f64 / took.as_secs_f64()
}

fn password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 32)
}

pub async fn objects(options: &Options, report: &Report) {
    let count = options.scaled(1000);
    for store in options.stores() {
        let stage = Stage::start(store).await;
        tokio::time::sleep(SETTLING).await;
        let rate = rate(&stage, "orders of objects", count, report, stage.order("objects", count)).await;
        // SQLite's records cost the API server nothing, so its baseline has none.
        let record = if store == Store::Kubernetes { Some(Record::of(&stage.plane).await) } else { None };
        drop(stage);
        let bare = bare_applies(count, record.as_ref(), report).await;
        let records = if record.is_some() { count } else { 0 };
        let figure = Figure {
            work: format!("{count} orders of three objects"),
            measured: format!("{rate:.0}/s, {:.2}x", rate / bare.rate),
            baseline: format!(
                "bare applies of {} objects and {records} records, {} at once: {:.0} orders/s",
                3 * count,
                bare.at_once,
                bare.rate
            ),
            target: "at least 0.5x",
            holds: rate >= 0.5 * bare.rate,
        };
        report.add(store, figure);
    }
}

/// A finished instance's record as Sutler wrote it, and its definition.
struct Record {
    spec: Value,
    definition: Value,
}

impl Record {
    async fn of(plane: &Plane) -> Self {
        let json = async |path| serde_json::from_str::<Value>(&plane.get(path).await).expect("JSON");
        let mut definition =
            json("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/composites.sutler.dev").await;
        definition["metadata"] = json!({"name": "composites.sutler.dev"});
        Self { spec: json("/apis/sutler.dev/v1/composites?limit=1").await["items"][0]["spec"].take(), definition }
    }
}

async fn bare_applies(count: usize, record: Option<&Record>, report: &Report) -> Baseline {
    let plane = Plane::start().await;
    if let Some(record) = record {
        plane.apply(&record.definition).await;
    }
    tokio::time::sleep(SETTLING).await;
    let apply = async |number: usize| {
        let given = parameters(number);
        let metadata = json!({"name": format!("app-{number}"), "namespace": format!("zone-{}", given["zone"])});
        let login = json!({"password": BASE64_STANDARD.encode(password())});
        let settings = json!({"app.conf": format!("workers = {}", given["workers"])});
        let objects = [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": login}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": settings}),
        ];
        let record = record.map(
            |it| json!({"apiVersion": "sutler.dev/v1", "kind": "Composite", "metadata": metadata, "spec": it.spec}),
        );
        for object in objects.iter().chain(&record) {
            plane.apply(object).await;
        }
    };
    Trial { name: "bare applies", concurrencies: &[4, 16, 64, 256], size: count.min(512) }
        .best(count, report, apply)
        .await
}
