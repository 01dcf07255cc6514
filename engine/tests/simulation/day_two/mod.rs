//! Rotations, upgrades, transfers, `uses`, logs, usage, notifications and the audit trail, in scenarios of their own.

mod audit;
mod catalog;
mod checker;
mod fixed;
mod history;
mod scenario;
mod windows;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::Value;
use sutler_engine::{
    ActionRequest, BindRequest, CreateRequest, Engine, InstanceFilter, Removal, Result, RolloutOrder, UpdateRequest,
};
use tokio::time::sleep;

use self::{
    catalog::Shape,
    checker::Checker,
    scenario::{Event, IDS, Request, Scenario},
};
use crate::{
    checker::Checked,
    design::{KEEP_DELETED, PLANS},
    replicas::{Replicas, TIMEOUT},
    run::{actions::abort_run, operator, reference},
    search::{self, QUICK_SET, leave_out, search, seeds, shrink},
    tally::Tally,
};

const MILESTONES: &[&str] = &[
    "password rotated",
    "rotation taken up again",
    "data upgraded",
    "one-way update failed",
    "child transferred",
    "renamed",
    "binding in use",
    "cycle refused",
    "delete of a used instance refused",
    "log masked",
    "failure notified",
    "spare taken",
    "audit entry backfilled",
    "order with a spare failed",
];

#[test]
fn the_guarantees_hold_on_day_two() {
    let (first, count) = seeds();
    let total = search(first, count.div_ceil(2), |seed| run(&Scenario::generate(seed))).unwrap_or_else(|seed| {
        let mut short = Scenario::generate(seed);
        let fails = |steps: &[_]| run(&Scenario { steps: steps.into(), ..short }).is_err();
        short.steps = shrink(short.steps.clone(), leave_out, fails);
        let steps: String = (1..).zip(&short.steps).map(|(number, step)| format!("{number:3}. {step:?}\n")).collect();
        let (violation, Scenario { replicas, shape, .. }) = (run(&short).expect_err("it repeats exactly"), &short);
        panic!("{violation}\n\n{replicas} replicas, {shape:?}\n{steps}\nTo repeat it: SUTLER_TEST_SEED={seed} SUTLER_TEST_SCENARIOS=1")
    });
    for reached in MILESTONES.iter().filter(|_| count >= QUICK_SET) {
        assert!(total.count(reached) > 0, "no scenario had this: {reached}");
    }
}

#[test]
#[ignore = "for finding out how many faults there are: it goes on after a failure, and shortens nothing"]
fn survey() {
    search::survey(|seed| run(&Scenario::generate(seed)));
}

fn simulated<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime")
        .block_on(work)
}

fn run(scenario: &Scenario) -> std::result::Result<Tally, String> {
    simulated(async {
        let mut run = Run::start(scenario.shape, scenario.replicas, scenario.seed);
        let outcome = tokio::time::timeout(Duration::from_hours(24), run.play(scenario)).await;
        run.checker.tally.note_many("crash", run.replicas.crashes());
        outcome.unwrap_or_else(|_| Err("guarantee 2: a request was never answered".into()))?;
        Ok(std::mem::take(&mut run.checker.tally))
    })
}

struct Run {
    replicas: Arc<Replicas>,
    shape: Shape,
    checker: Checker,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.replicas.stop();
    }
}

impl Run {
    fn start(shape: Shape, replicas: usize, seed: u64) -> Self {
        Self::on(Replicas::start(replicas, shape.catalog().into(), seed), shape)
    }

    fn on(replicas: Arc<Replicas>, shape: Shape) -> Self {
        Self { checker: Checker::new(replicas.clone()), replicas, shape }
    }

    async fn play(&mut self, scenario: &Scenario) -> Checked {
        for (number, (event, faults, millis)) in (1..).zip(&scenario.steps) {
            self.replicas.chaos.arm(faults);
            let stepped = async {
                self.step(event, faults.seed as usize).await?;
                sleep(Duration::from_millis(*millis)).await;
                self.checker.check().await
            };
            stepped.await.map_err(|violation| format!("after step {number}, {violation}"))?;
        }
        self.clear_up().await.map_err(|violation| format!("at the end, {violation}"))
    }

    async fn step(&mut self, event: &Event, first_replica: usize) -> Checked {
        match event {
            Event::Requests(requests) => {
                let answers = join_all(requests.iter().zip(first_replica..).map(async |(request, replica)| {
                    let (process, engine) = self.replicas.engine(replica).await;
                    process.dead.run_until_cancelled(send(&engine, request)).await
                }));
                answers.await.into_iter().flatten().filter_map(Result::err).for_each(|it| self.checker.refused(&it));
            }
            Event::Release { hangs } => {
                self.shape = Shape { version: self.shape.version + 1, hangs: *hangs, ..self.shape };
                self.replicas.serve(self.shape.catalog().into());
            }
            Event::Mishap(mishap) => self.replicas.job_host.suffer(mishap),
            Event::ChangeLeader => self.replicas.change_leader().await,
            Event::Settle => return self.settle().await,
        }
        Ok(())
    }

    /// Long enough for a failed rotation and a failed upgrade to be tried again.
    async fn settle(&mut self) -> Checked {
        sleep(TIMEOUT / 4).await;
        self.replicas.chaos.calm();
        self.replicas.job_host.calm();
        for _ in 0..48 {
            sleep(TIMEOUT).await;
            if self.checker.unfinished().await.is_none() && self.checker.check_pool(self.shape).is_ok() {
                break;
            }
        }
        self.checker.check_settled().await?;
        self.checker.check_pool(self.shape)
    }

    async fn clear_up(&mut self) -> Checked {
        self.settle().await?;
        self.shape.spares = 0;
        self.replicas.serve(self.shape.catalog().into());
        // An application waits for those that use it, and a parent for its deleted children.
        for _ in 0..12 {
            self.step(&Event::Requests(IDS.map(Request::Delete).into()), 0).await?;
            sleep(if self.checker.has_live_instances() { TIMEOUT } else { KEEP_DELETED }).await;
            self.checker.check().await?;
            if self.checker.is_empty() {
                break;
            }
        }
        self.checker.check_end().await
    }
}

fn map(parameters: &Value) -> serde_json::Map<String, Value> {
    parameters.as_object().cloned().expect("a map")
}

fn order(id: &str, team: &str, parameters: &Value) -> CreateRequest {
    CreateRequest {
        id: id.into(),
        name: Some(format!("name-{id}")),
        owner: operator().team(Some(team.into())).expect("a team"),
        service: ["db", "child", "app"].into_iter().find(|it| it[..1] == id[..1]).expect("a service").into(),
        plan: PLANS[0].into(),
        parameters: map(parameters).into_iter().filter(|(_, value)| !value.is_null()).collect(),
        ..CreateRequest::default()
    }
}

async fn send(engine: &Engine, request: &Request) -> Result<()> {
    let (operations, caller, text) = (&engine.operations, &operator(), |it: &Option<&str>| it.map(String::from));
    match request {
        Request::Create { id, team, parameters } => {
            operations.create(caller, order(id, team, parameters)).await.map(drop)
        }
        Request::Update { id, plan, parameters } => {
            let request = UpdateRequest { plan: text(plan), parameters: map(parameters), ..UpdateRequest::default() };
            operations.update(caller, &reference(id), request).await.map(drop)
        }
        Request::Move { id, name, team } => {
            let request = UpdateRequest { name: text(name), team: text(team), ..UpdateRequest::default() };
            operations.update(caller, &reference(id), request).await.map(drop)
        }
        Request::Delete(id) => operations.delete(caller, &reference(id), Removal::Normal).await.map(drop),
        Request::Undelete(id) => {
            operations.undelete(caller, &engine.queries.resolve_deleted(caller, None, id)?, None).await.map(drop)
        }
        Request::Bind(id) => {
            let request = BindRequest { can_wait: true, ..BindRequest::default() };
            operations.bind(caller, &reference(id).binding("b0"), request).await.map(drop)
        }
        Request::Unbind(id) => operations.unbind(caller, &reference(id).binding("b0")).await.map(drop),
        Request::Abort(id) => operations.abort(caller, &reference(id), None).await.map(drop),
        Request::AbortRun(id) => abort_run(engine, id).await,
        Request::Rotate(id) => {
            let request =
                ActionRequest { action: "rotate".into(), resource: Some("admin".into()), ..ActionRequest::default() };
            operations.run_action(caller, &reference(id), request).await.map(drop)
        }
        Request::RotateAll => {
            let filter = InstanceFilter { service: Some("db".into()), ..InstanceFilter::default() };
            operations.rotate_all(caller, &filter, "admin").await.map(drop)
        }
        Request::Rollout { soak_seconds } => {
            let order = RolloutOrder { soak_seconds: *soak_seconds, ..RolloutOrder::default() };
            engine.rollouts.start(caller, "db", &order).await.map(drop)
        }
        Request::TakeEarly(id) => engine.rollouts.take_early(caller, &reference(id)).await.map(drop),
    }
}
