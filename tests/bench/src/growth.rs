//! Ten times the instances, plans or resources. The large fleet also serves the rows about reads.

use std::{fmt::Write, time::Duration};

use reqwest::Method;
use serde_json::json;
use sutler_tests::{
    broker::{Ran, Reply},
    random_name,
};

use crate::{
    Options, Row, Store,
    plane::{Plane, SETTLING},
    reads,
    report::{Figure, Report, timed, typical},
    stage::{Order, Stage, fetch, settings},
};

/// What was measured at one size.
struct Costs {
    size: usize,
    times: Vec<(&'static str, Duration)>,
    peak_mib: f64,
}

pub async fn run(options: &Options, store: Store, report: &Report) {
    let plane = instances(options, store, report).await;
    if !options.wants(Row::Tenfold) {
        return;
    }
    let (plane, few) = plans(plane, store, options.scaled(100)).await;
    let (plane, many) = plans(plane, store, 10 * few.size).await;
    compare("plans", store, &few, &many, report);
    let (plane, few) = resources(plane, store, 2 * options.scaled(20)).await;
    let (_, many) = resources(plane, store, 10 * few.size).await;
    compare("resources", store, &few, &many, report);
}

fn compare(what: &str, store: Store, few: &Costs, many: &Costs, report: &Report) {
    for ((work, before), (_, after)) in few.times.iter().zip(&many.times) {
        report.add_growth(store, &format!("{what}: {work}"), few.size, [*before, *after], 10.0);
    }
    let peaks = [few, many].map(|costs| format!("{:.0} MiB", costs.peak_mib));
    report.add(
        store,
        Figure::of_growth(&format!("{what}: peak memory"), few.size, peaks, many.peak_mib / few.peak_mib, 10.0),
    );
}

async fn instances(options: &Options, store: Store, report: &Report) -> Plane {
    let (mut stage, size) = (Stage::start(store).await, options.scaled(1000));
    let (mut orders, mut ordering, mut costs, mut pages) = (Vec::new(), Duration::ZERO, Vec::new(), Vec::new());
    // Costs that come only once would flatter the ratio.
    tokio::time::sleep(SETTLING).await;
    orders.extend(stage.order("token", 1).await);
    for size in [size, 10 * size] {
        ordering += timed(async { orders.extend(stage.order("token", size - orders.len()).await) }).await;
        stage.settle().await;
        if options.wants(Row::Reads) && orders.len() > options.scaled(1000) {
            reads::rates(&stage, &orders, report).await;
        }
        if options.wants(Row::Portal) {
            pages.push(reads::pages(&stage).await);
        }
        if options.wants(Row::Tenfold) {
            let mut times = vec![
                ("order all, by OSB", ordering),
                ("list by REST", stage.time_get("/instances?limit=10000").await),
                ("`sutler list`", stage.time_cli(&["list"]).await),
                ("`sutler export`", export(&stage).await),
            ];
            let [by_osb, by_cli] = delete_and_restore(&stage).await;
            times.extend([("delete and restore one, by OSB", by_osb), ("`sutler delete` and `undelete`", by_cli)]);
            let peak_mib = stage.process().peak_mib();
            times.push(("restart", stage.restart().await));
            stage.settle().await;
            costs.push(Costs { size, times, peak_mib });
        }
    }
    if let [few, many] = &pages[..] {
        report.add(store, reads::of_pages(orders.len(), few, many));
    }
    if let [few, many] = &costs[..] {
        compare("instances", store, few, many, report);
    }
    stage.plane
}

async fn delete_and_restore(stage: &Stage) -> [Duration; 2] {
    let mut order = stage.order("token", 1).await.remove(0);
    let by_osb = typical(25, async || {
        delete(stage, &mut order).await;
        order = stage.place("token", 0, json!({"restore_from": order.id})).await;
        stage.follow(&order, Duration::from_millis(1)).await;
    });
    let (by_osb, id) = (by_osb.await, random_name("token"));
    stage.broker.cli(["create", "token", "standard", "--id", &id]).await.ok();
    let by_cli = typical(5, async || {
        for verb in ["delete", "undelete"] {
            stage.broker.cli([verb, &id]).await.ok();
        }
    });
    [by_osb, by_cli.await]
}

async fn delete(stage: &Stage, order: &mut Order) {
    let path = format!("{}?accepts_incomplete=true&service_id=any&plan_id=standard", order.path);
    let reply = Reply::of(stage.osb.request(Method::DELETE, &path)).await;
    assert!(matches!(reply.status, 200 | 202), "{}", reply.text);
    order.operation = reply.operation().unwrap_or_default().to_owned();
    stage.follow(order, Duration::from_millis(1)).await;
}

/// A broker with a state of its own, and a service `wide` with so many plans and these resources.
async fn wide(plane: Plane, store: Store, plans: usize, resources: &str) -> Stage {
    let head = |kind| format!("apiVersion: sutler.dev/v1\nkind: {kind}\nmetadata: {{name: wide}}\nspec:\n");
    let mut catalog = head("Service") + "  description: Large\n  composition: wide\n";
    catalog += "  parameters: {properties: {workers: {type: integer, default: 1}}}\n  plans:\n";
    for number in 0..plans {
        let name = if number == 0 { "standard".to_owned() } else { format!("plan-{number}") };
        let _ = writeln!(catalog, "    - {{name: {name}, description: Size {number}, values: {{size: {number}}}}}");
    }
    let _ = write!(catalog, "---\n{}  resources:\n{resources}", head("Composition"));
    let settings = settings().file("wide.yaml", &catalog).env("SUTLER_NAMESPACE", random_name("wide"));
    Stage::on(plane, store, settings).await
}

/// Passwords, each with a Secret that holds it.
fn pairs(count: usize) -> String {
    let pair = |number| {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": "default"},
            "stringData": {"password": format!("{{{{resources.password{number}.value}}}}"), "size": "size {{plan.size}}"},
        });
        format!("    password{number}: {{password: {{length: 32}}}}\n    login{number}: {{object: {secret}}}\n")
    };
    (0..count).map(pair).collect()
}

async fn plans(plane: Plane, store: Store, size: usize) -> (Plane, Costs) {
    let mut stage = wide(plane, store, size, &pairs(1)).await;
    let times = vec![
        ("start, until the first OSB catalog", stage.restart().await),
        ("OSB catalog", typical(25, async || fetch(stage.osb.request(Method::GET, "/v2/catalog")).await).await),
        ("marketplace by REST", stage.time_get("/marketplace").await),
        ("`sutler marketplace`", stage.time_cli(&["marketplace", "wide"]).await),
    ];
    let peak_mib = stage.process().peak_mib();
    (stage.plane, Costs { size, times, peak_mib })
}

async fn resources(plane: Plane, store: Store, size: usize) -> (Plane, Costs) {
    let stage = wide(plane, store, 1, &pairs(size / 2)).await;
    let mut orders = Vec::new();
    let ordering = typical(5, async || {
        let order = stage.place("wide", 0, json!({})).await;
        stage.follow(&order, Duration::from_millis(2)).await;
        orders.push(order);
    });
    let mut times = vec![("order, by OSB", ordering.await)];
    stage.settle().await;
    times.push(("explain by REST", stage.time_get(&format!("/instances/{}/explain", orders[0].id)).await));
    times.push(("`sutler explain`", stage.time_cli(&["explain", &orders[0].id]).await));
    times.push(("`sutler export`", export(&stage).await));
    let deleting = typical(5, async || delete(&stage, &mut orders.pop().expect("an order for each run")).await);
    times.push(("delete, by OSB", deleting.await));
    let peak_mib = stage.process().peak_mib();
    (stage.plane, Costs { size, times, peak_mib })
}

pub async fn export(stage: &Stage) -> Duration {
    let mut command = stage.broker.cli_command();
    command.args(["export", &random_name("export")]).env("SUTLER_PASSPHRASE", random_name("a long passphrase"));
    timed(async { Ran::of(&mut command).await.ok() }).await
}
