//! How soon a quiet broker answers what happens in the cluster. The benchmark plays the kubelet.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams},
};
use serde_json::json;
use sutler_tests::wait::{PATIENCE, eventually};

use crate::{
    Options, Store,
    plane::Plane,
    report::{Figure, Report, percentile, time, timed},
    stage::Stage,
};

/// Before each sample, so that the last one's work is over.
const QUIET: Duration = Duration::from_millis(15);
const HERE: &str = "/api/v1/namespaces/default";

/// On the ConfigMaps of the namespace.
struct Watch(BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>);

impl Watch {
    async fn start(plane: &Plane) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "ConfigMap"));
        let api = Api::<DynamicObject>::namespaced_with(plane.client.clone(), "default", &resource);
        let version = api.get("bare").await.expect("the object").metadata.resource_version.unwrap_or_default();
        Self(api.watch(&WatchParams::default(), &version).await.expect("a watch").boxed())
    }

    async fn until(&mut self, name: &str, mode: &str) {
        loop {
            let event = tokio::time::timeout(PATIENCE, self.0.try_next()).await.expect("an event in time");
            if let WatchEvent::Modified(object) = event.ok().flatten().expect("an event")
                && object.metadata.name.as_deref() == Some(name)
                && object.data["data"]["mode"] == mode
            {
                return;
            }
        }
    }
}

async fn sample(work: impl Future) -> Duration {
    tokio::time::sleep(QUIET).await;
    timed(work).await
}

pub async fn run(options: &Options, store: Store, report: &Report) {
    let stage = Stage::start(store).await;
    let plane = &stage.plane;
    let is_ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    let (mut ready, mut repaired, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    plane
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bare", "namespace": "default"}}))
        .await;
    let mut watch = Watch::start(plane).await;
    for number in 0..options.scaled(200) {
        let name = format!("workload-{number}");
        let order = stage.place("workload", number, json!({"number": number})).await;
        eventually("the order waits for its pod", || async {
            stage.osb.poll(&order.path, Some(&order.operation)).await.description().starts_with("pod:")
        })
        .await;
        let start_pod = async {
            plane.merge(&format!("{HERE}/pods/{name}/status"), &is_ready).await;
            stage.follow(&order, Duration::from_millis(1)).await;
        };
        ready.push(sample(start_pod).await);

        let drift = async {
            plane.merge(&format!("{HERE}/configmaps/{name}"), &json!({"data": {"mode": "drifted"}})).await;
            watch.until(&name, "drifted").await;
            watch.until(&name, "wanted").await;
        };
        repaired.push(sample(drift).await);

        let write = async {
            plane.merge(&format!("{HERE}/configmaps/bare"), &json!({"data": {"mode": name}})).await;
            watch.until("bare", &name).await;
        };
        bare.push(sample(write).await);
    }
    let spread =
        |times: &mut [Duration]| format!("p50 {}, p99 {}", time(percentile(times, 50)), time(percentile(times, 99)));
    for (work, mut times) in [("Pod ready, until the poll says so", ready), ("Drift, until repaired", repaired)] {
        let figure = Figure {
            work: format!("{work} ({} times)", times.len()),
            measured: spread(&mut times),
            baseline: format!("bare write and watch: {}", spread(&mut bare)),
            target: "p99 under 100 ms",
            holds: percentile(&mut times, 99) < Duration::from_millis(100),
        };
        report.add(store, figure);
    }
}
