//! A fleet of Helm instances: at rest, across a restart, and under a preview.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use sutler_catalog::Source;
use sutler_tests::{broker::Ran, repo_root};

use crate::{
    Options, Row, Store,
    plane::{Kind, Plane},
    report::{Figure, Report, time, timed},
    stage::{CATALOG, CountedHelm, Stage, settings},
};

/// How long the rest of a preview is followed before hanging up.
const STREAMING: Duration = Duration::from_secs(5);

struct Fleet {
    stage: Stage,
    helm: CountedHelm,
    size: usize,
}

pub async fn run(options: &Options, report: &Report) {
    let mut fleets = Vec::new();
    for store in options.stores() {
        fleets.push(Fleet::order(store, options.scaled(1000), report).await);
    }
    if options.wants(Row::Idle) {
        let rest = Duration::from_secs(options.scaled(300) as u64);
        report.remark(format!("resting for {}", time(rest)));
        join_all(fleets.iter().map(|fleet| fleet.idle(rest, report))).await;
    }
    for fleet in &mut fleets {
        if options.wants(Row::Restart) {
            fleet.restart(report).await;
        }
        if options.wants(Row::Preview) {
            fleet.preview(report).await;
        }
    }
}

impl Fleet {
    async fn order(store: Store, size: usize, report: &Report) -> Self {
        let helm = CountedHelm::new();
        let stage = Stage::on(Plane::start().await, store, helm.first_on_path(settings().catalog(CATALOG))).await;
        let took = timed(stage.order("chart", size)).await;
        report.remark(format!("{size} releases on {store}: {}, {} runs of Helm", time(took), helm.runs()));
        assert!(helm.runs() >= size as u64, "the wrapper does not see Helm's runs");
        stage.settle().await;
        // The last writes of the cluster's controllers would count as Sutler's.
        loop {
            let before = stage.plane.requests().await;
            tokio::time::sleep(Duration::from_secs(2)).await;
            let writes = stage.plane.requests().await.since(&before).only(Kind::is_write);
            if writes.total() == 0 {
                return Self { stage, helm, size };
            }
            report.remark(format!("waiting for the cluster's controllers: {writes}"));
        }
    }

    /// Of the SQLite database, if there is one.
    fn last_written(&self) -> [Option<SystemTime>; 2] {
        ["state.db", "state.db-wal"].map(|file| fs::metadata(self.stage.broker.dir().join(file)).ok()?.modified().ok())
    }

    async fn idle(&self, rest: Duration, report: &Report) {
        let Self { stage, helm, size } = self;
        let (process, requests, passes) = (stage.process(), stage.plane.requests().await, stage.passes().await);
        let traces = || (helm.runs(), process.trace_of_children());
        let (cpu, written, programs) = (process.cpu(), self.last_written(), traces());
        tokio::time::sleep(rest).await;
        let share = 100.0 * (process.cpu() - cpu).div_duration_f64(rest);
        let (ran, memory) = (traces() != programs, process.resident_mib());
        let writes = stage.plane.requests().await.since(&requests).only(Kind::is_write);
        report.remark(format!(
            "at rest on {}: {} passes; writes: {writes}",
            stage.store,
            stage.passes().await - passes
        ));
        let writes = writes.total() + u64::from(self.last_written() != written);
        let figure = Figure {
            work: format!("{size} idle Helm instances, for {} s", rest.as_secs()),
            measured: format!(
                "{writes} writes, {} programs, {share:.2}% of a core, {memory:.0} MiB ({:.0} of it not files; peak {:.0})",
                if ran { "some" } else { "0" },
                process.anonymous_mib(),
                process.peak_mib()
            ),
            baseline: String::new(),
            target: "0, 0, under 1%, at most 80 MiB",
            holds: writes == 0 && !ran && share < 1.0 && memory <= 80.0,
        };
        report.add(stage.store, figure);
    }

    async fn restart(&mut self, report: &Report) {
        let Self { stage, helm, size } = self;
        let (runs, requests) = (helm.runs(), stage.plane.requests().await);
        let serving = stage.restart().await;
        let all_seen = async {
            sutler_tests::wait::eventually("each has had a pass", || async { stage.passes().await >= *size as f64 })
                .await
        };
        let checked = serving + timed(all_seen).await;
        stage.settle().await;
        let (runs, requests) = (helm.runs() - runs, stage.plane.requests().await.since(&requests));
        report.remark(format!("restart on {}: {:.0} MiB; {requests}", stage.store, stage.process().resident_mib()));
        let figure = Figure {
            work: format!("Restart with those {size}"),
            measured: format!("serving in {}, all checked in {}; {runs} Helm runs", time(serving), time(checked)),
            baseline: String::new(),
            target: "serving within 2 s; none",
            holds: serving < Duration::from_secs(2) && runs == 0,
        };
        report.add(stage.store, figure);
    }

    async fn preview(&self, report: &Report) {
        let Self { stage, helm, size } = self;
        let edited = stage.broker.dir().join("edited");
        Ran::of(tokio::process::Command::new("cp").arg("-r").arg(repo_root().join(CATALOG)).arg(&edited)).await.ok();
        let text = fs::read_to_string(edited.join("catalog.yaml")).expect("the catalog");
        fs::write(edited.join("catalog.yaml"), text.replace("logLevel: info", "logLevel: debug")).expect("an edit");

        let (runs, started) = (helm.runs(), Instant::now());
        let quick = stage.broker.cli(["preview", "edited", "--quick", "-o", "json"]).await;
        let (took, runs) = (started.elapsed(), helm.runs() - runs);
        assert!(quick.code == Some(2) && quick.stdout.contains("log-level = debug"), "no chart diff: {quick:?}");
        let first = quick.json();
        let groups = first["services"][0]["groups"].as_array().map_or(0, Vec::len);
        let unchecked = first["unchecked"].as_u64().expect("a count");

        let source = Source::read(&edited, None).expect("a catalog");
        let (left, streamed) = follow_preview(stage, &source, unchecked).await;
        let figure = Figure {
            work: format!("Preview of one edit over those {size}"),
            measured: format!(
                "{}, with {groups} groups and {runs} Helm runs; then {:.0} chart diffs/s",
                time(took),
                (unchecked - left) as f64 / streamed.as_secs_f64()
            ),
            baseline: String::new(),
            target: "under 2 s; the rest streams",
            holds: took < Duration::from_secs(2) && (left < unchecked || unchecked == 0),
        };
        report.add(stage.store, figure);
    }
}

/// Gives how many instances were still unchecked when it hung up, and how long after the first line that was told.
async fn follow_preview(stage: &Stage, source: &Source, mut left: u64) -> (u64, Duration) {
    let mut response =
        stage.rest(Method::POST, "/preview").json(&json!({"source": source})).send().await.expect("a stream");
    let (mut line, mut first, mut streamed) = (Vec::new(), None, Duration::ZERO);
    while streamed < STREAMING
        && let Some(chunk) = response.chunk().await.expect("a stream")
    {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                let told: Value = serde_json::from_slice(&std::mem::take(&mut line)).expect("a line of JSON");
                left = told.get("preview").unwrap_or(&told)["unchecked"].as_u64().expect("a count");
                streamed = first.get_or_insert_with(Instant::now).elapsed();
            }
        }
    }
    (left, streamed)
}
