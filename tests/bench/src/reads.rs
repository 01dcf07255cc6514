//! What is answered from memory: the catalog, polls and the portal's pages.

use std::time::Duration;

use reqwest::Method;
use sutler_tests::{
    broker::{Reply, escape},
    random_name,
};

use crate::{
    Store, load,
    report::{Figure, Report, time, typical},
    stage::{Order, Stage, fetch},
};

/// The endpoints take turns, so that a slow moment of the machine hits them alike.
const ROUNDS: u32 = 4;
const TURN: Duration = Duration::from_millis(500);

pub async fn rates(stage: &Stage, orders: &[Order], report: &Report) {
    // An order that had succeeded before it was answered has no token, and no platform would poll it.
    let polls = orders.iter().filter(|order| !order.operation.is_empty());
    let polls =
        polls.map(|it| load::of_platform(&format!("{}/last_operation?operation={}", it.path, escape(&it.operation))));
    let requests = [vec![load::anonymous("/healthz")], vec![load::of_platform("/v2/catalog")], polls.collect()];
    if stage.store == Store::Kubernetes {
        stage.plane.outwait_discovery().await;
    }
    let (before, mut rates, mut cpu) = (stage.store_requests().await, [0.0; 3], [Duration::ZERO; 3]);
    for _ in 0..ROUNDS {
        for (index, requests) in requests.iter().enumerate() {
            let used = stage.process().cpu();
            rates[index] += load::rate(&stage.broker.url, requests, TURN).await / f64::from(ROUNDS);
            cpu[index] += stage.process().cpu() - used;
        }
    }
    let each = [0, 1, 2].map(|index| 1e6 * cpu[index].div_duration_f64(ROUNDS * TURN) / rates[index]);
    report.remark(format!("µs of CPU in Sutler for /healthz, a catalog and a poll: {each:.1?}"));
    let (asked, [health, catalog, poll]) = (stage.store_requests().await - before, rates);
    for (work, rate) in [("Catalog", catalog), ("Poll", poll)] {
        let figure = Figure {
            work: format!("{work}, with {} instances", orders.len()),
            measured: format!("{rate:.0}/s, {:.2}x; {asked} store requests", rate / health),
            baseline: format!("`/healthz`: {health:.0}/s"),
            target: "at least 0.5x; none",
            holds: rate >= 0.5 * health && asked == 0,
        };
        report.add(stage.store, figure);
    }
}

/// The time of each page, for the operator, who sees everything.
pub async fn pages(stage: &Stage) -> Vec<(&'static str, Duration)> {
    let link = stage.broker.cli(["login-link"]).await.ok();
    let ticket = link.trim().split_once("ticket=").expect("a login link").1;
    let login = Reply::of(stage.osb.bare(Method::POST, "/portal/link").form(&[("ticket", ticket)])).await;
    let cookies = login.headers.get_all("set-cookie").iter().filter_map(|it| it.to_str().ok()?.split(';').next());
    let cookies = cookies.collect::<Vec<_>>().join("; ");
    let id = random_name("own");
    stage.broker.cli(["create", "token", "standard", "--id", &id]).await.ok();
    let of_instance = |page| format!("/instances/sutler/{id}{page}");
    let pages = [
        ("marketplace", ""),
        ("list", "/instances"),
        ("search", "/instances?search=org-3"),
        ("plans", "/services/token"),
        ("order", "/services/token/order?plan=standard"),
        ("instance", &of_instance("")),
        ("change", &of_instance("/change")),
        ("bind", &of_instance("/bind")),
        ("actions", &of_instance("/actions")),
        ("logs", &of_instance("/logs")),
        ("its backups", &of_instance("/backups")),
        ("delete", &of_instance("/delete")),
        ("fleet", "/fleet"),
        ("drift", "/drift"),
        ("quotas", "/quotas"),
        ("rollouts", "/rollouts"),
        ("audit", "/audit"),
        ("all backups", "/backups"),
        ("usage", "/usage"),
        ("usage as CSV", "/usage.csv"),
    ];
    let mut times = Vec::new();
    for (name, path) in pages {
        let request = || stage.osb.bare(Method::GET, &format!("/portal{path}")).header("cookie", &cookies);
        times.push((name, typical(5, async || fetch(request()).await).await));
    }
    times
}

pub fn of_pages(count: usize, few: &[(&str, Duration)], many: &[(&str, Duration)]) -> Figure {
    let list = |pages: &[(&str, Duration)]| {
        pages.iter().map(|(name, took)| format!("{name} {}", time(*took))).collect::<Vec<_>>().join(", ")
    };
    Figure {
        work: format!("Portal pages, with {count} instances"),
        measured: list(many),
        baseline: format!("with a tenth of them: {}", list(few)),
        target: "each under 200 ms",
        holds: many.iter().all(|(_, took)| *took < Duration::from_millis(200)),
    }
}
