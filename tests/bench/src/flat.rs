//! Work whose cost must not depend on how much else there is.

use std::time::Duration;

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;
use sutler_tests::{broker::Reply, random_name};

use crate::{
    Options, Store,
    growth::export,
    plane::Plane,
    report::{Figure, Report, typical},
    stage::{Order, Stage, fetch, settings},
};

const CATALOG: &str = include_str!("../flat.yaml");
const QUOTA: &str = "---\n{apiVersion: sutler.dev/v1, kind: Environment, metadata: {name: default}, \
                     spec: {quotas: [{per: organization, limit: 1000000}]}}";
const RUNS: usize = 15;
const MOST: f64 = 2.0;

pub async fn run(options: &Options, store: Store, report: &Report) {
    let settings = settings().file("catalog.yaml", CATALOG).flag("--catalog-interval=100ms");
    let stage = Stage::on(Plane::start().await, store, settings).await;
    let sizes = |small: usize| (options.scaled(small), [options.scaled(small), 9 * options.scaled(small)]);

    let (listed, (size, steps)) = (stage.order("listed", 1).await.remove(0), sizes(100));
    let mut times = Vec::new();
    for more in steps {
        stream::iter(RUNS.min(more)..more).for_each_concurrent(16, |_| bind(&stage, &listed)).await;
        stage.settle().await;
        times.push(typical(RUNS.min(more), async || bind(&stage, &listed).await).await);
    }
    report.add_growth(store, "bindings that their instance reads: one more", size, [times[0], times[1]], MOST);

    let (old, busy, (size, steps)) =
        (stage.order("token", 1).await.remove(0), stage.order("token", 1).await, sizes(100_000));
    let credentials = &bind_path(&stage, &busy[0]).await;
    let (mut times, mut peaks) = (Vec::new(), Vec::new());
    for more in steps {
        stream::iter(0..more).for_each_concurrent(200, |_| fetch(stage.osb.request(Method::GET, credentials))).await;
        stage.settle().await;
        times.push([
            stage.time_get(&format!("/audit?instance={}", old.id)).await,
            stage.time_cli(&["audit", &old.id]).await,
        ]);
        export(&stage).await;
        peaks.push(stage.process().peak_mib());
    }
    let shown = [peaks[0], peaks[1]].map(|peak| format!("{peak:.0} MiB"));
    let work = "audit entries: peak memory, with an export";
    report.add(store, Figure::of_growth(work, size, shown, peaks[1] / peaks[0], MOST));
    for (place, work) in ["one instance's by REST", "`sutler audit INSTANCE`"].into_iter().enumerate() {
        report.add_growth(store, &format!("audit entries: {work}"), size, [times[0][place], times[1][place]], MOST);
    }
    if store == Store::Kubernetes {
        report.remark(format!("they are in {} objects", audit_objects(&stage).await));
    }

    let (size, steps) = sizes(5000);
    let mut times = Vec::new();
    for more in steps {
        let orders = stream::iter(0..more).map(|_| order(&stage)).buffer_unordered(32);
        orders.collect::<()>().await;
        stage.broker.edit_catalog("catalog.yaml", &format!("{CATALOG}{QUOTA}")).await;
        stage.settle().await;
        times.push(typical(RUNS, async || order(&stage).await).await);
        stage.broker.edit_catalog("catalog.yaml", CATALOG).await;
    }
    report.add_growth(store, "instances under one quota: one more", size, [times[0], times[1]], MOST);
}

/// All for one organization.
async fn order(stage: &Stage) {
    stage.follow(&stage.place("token", 0, json!({})).await, Duration::from_millis(1)).await;
}

async fn bind(stage: &Stage, instance: &Order) {
    bind_path(stage, instance).await;
}

async fn bind_path(stage: &Stage, instance: &Order) -> String {
    let path = format!("{}/service_bindings/{}", instance.path, random_name("binding"));
    let service = Reply::of(stage.osb.request(Method::GET, &instance.path)).await.body["service_id"].take();
    Reply::of(stage.osb.request(Method::PUT, &path).json(&json!({"service_id": service, "plan_id": "standard"})))
        .await
        .expect(201);
    path
}

async fn audit_objects(stage: &Stage) -> usize {
    let mut count = 0;
    for kind in ["audits", "auditsegments", "segmentindexes"] {
        let list = stage.plane.get(&format!("/apis/sutler.dev/v1/{kind}?limit=1")).await;
        let list: serde_json::Value = serde_json::from_str(&list).expect("a list");
        count += list["items"].as_array().map_or(0, Vec::len);
        count += list["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() as usize;
    }
    count
}
