//! Plays one scenario, and has the checker look after each step.

pub mod actions;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use sutler_catalog::Service;
use sutler_engine::{
    BindRequest, Caller, CreateRequest, Engine, Error, InstanceRef, NATIVE_PLATFORM, Owner, Receipt, Removal, Role,
    RolloutOrder, Switch, UpdateRequest,
};
use tokio::time::sleep;

use crate::{
    checker::{Checked, Checker},
    design::{CHILD, Design, KEEP_DELETED, PLANS, SERVER, catalog},
    replicas::{RESYNC, Replicas, TIMEOUT},
    scenario::{CHILDREN, Event, Id, Request, SERVERS, Scenario, Step, Update},
    tally::Tally,
};

pub fn operator() -> Caller {
    Caller::new("operator", Role::Operator)
}

pub fn reference(id: &str) -> InstanceRef {
    InstanceRef::new(NATIVE_PLATFORM, id)
}

fn order(id: Id, name: Id, plan: Id, parameters: Value) -> CreateRequest {
    CreateRequest {
        id: id.into(),
        name: Some(name.into()),
        owner: Owner { platform: NATIVE_PLATFORM.into(), organization: "team".into(), space: String::new() },
        service: if CHILDREN.contains(&id) { CHILD } else { SERVER }.into(),
        plan: plan.into(),
        parameters: serde_json::from_value(parameters).expect("a map"),
        ..CreateRequest::default()
    }
}

pub fn run(scenario: &Scenario) -> Result<Tally, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let mut run = Run::start(scenario);
        let outcome = tokio::time::timeout(Duration::from_hours(24), run.play(scenario)).await;
        let mut tally = std::mem::take(&mut run.checker.tally);
        tally.note_many("crash", run.replicas.crashes());
        tally.note_many("write", run.replicas.records.lock().version);
        run.replicas.stop();
        outcome.unwrap_or_else(|_| Err("guarantee 2: a request was never answered".into())).map(|()| tally)
    })
}

struct Run {
    replicas: Arc<Replicas>,
    checker: Checker,
    child_service: Service,
    has_forced: bool,
}

impl Run {
    fn start(scenario: &Scenario) -> Self {
        let Design { keeps_deleted, care, .. } = scenario.design;
        let child_service = Design { keeps_deleted, care, ..Design::of_child() }.service(CHILD, 0);
        let served = catalog(vec![child_service.clone(), scenario.design.service(SERVER, 0)], care);
        let replicas = Replicas::start(scenario.replicas, served, scenario.seed);
        Self {
            checker: Checker::new(replicas.clone(), scenario.design.clone()),
            replicas,
            child_service,
            has_forced: false,
        }
    }

    async fn play(&mut self, scenario: &Scenario) -> Checked {
        for (number, step) in (1..).zip(&scenario.steps) {
            self.step(step).await.map_err(|violation| format!("after step {number}, {violation}"))?;
        }
        self.clear_up().await.map_err(|violation| format!("when all was deleted at the end, {violation}"))
    }

    async fn step(&mut self, Step { event, faults, millis }: &Step) -> Checked {
        if matches!(event, Event::PreviewedUpdate(_)) {
            self.settle().await?;
        }
        self.replicas.chaos.arm(faults);
        let is_forced = |request: &Request| {
            matches!(request, Request::Delete(_, Removal::Force) | Request::Purge(_, Removal::Force))
        };
        self.has_forced |= matches!(event, Event::Requests(requests) if requests.iter().any(is_forced));
        self.checker.may_leave_logins |= self.has_forced && (faults.is_flaky || matches!(event, Event::RotatePassword));
        match event {
            Event::Requests(requests) => drop(self.ask(requests, faults.seed as usize).await),
            Event::PreviewedUpdate(update) => self.previewed_update(update, faults.is_flaky).await?,
            Event::Edit(edits) => {
                let mut design = self.checker.designs.last().expect("a design").clone();
                edits.iter().for_each(|edit| design.edit(*edit));
                let service = design.service(SERVER, self.checker.designs.len());
                self.replicas.serve(catalog(vec![self.child_service.clone(), service], design.care));
                self.checker.designs.push(design);
            }
            Event::Tamper { place, removes } => {
                let mut world = self.replicas.world.lock();
                let chosen = world.things.iter().cycle().nth(*place).map(|(name, it)| (name.clone(), it.owner.clone()));
                if let Some((name, owner)) = chosen {
                    world.tamper(&name, *removes);
                    self.checker.tampered_with(owner, *removes);
                }
            }
            Event::RotatePassword => self.replicas.world.lock().password += 1,
            Event::ChangeLeader => self.replicas.change_leader().await,
            Event::Mishap(mishap) => self.replicas.job_host.suffer(mishap),
            Event::SaveState => self.save_state().await?,
            Event::LoseCluster => self.lose_cluster().await?,
            Event::Settle => return self.settle().await,
        }
        sleep(Duration::from_millis(*millis)).await;
        self.checker.check().await
    }

    /// Gives whether the first request was accepted.
    async fn ask(&mut self, requests: &[Request], first_replica: usize) -> bool {
        requests.iter().for_each(|request| self.checker.requested(request));
        let answers = join_all(requests.iter().zip(first_replica..).map(async |(request, replica)| {
            let (process, engine) = self.replicas.engine(replica).await;
            process.dead.run_until_cancelled(self.send(&engine, request)).await
        }));
        let answers = answers.await;
        let is_accepted = matches!(answers.first(), Some(Some(Ok(Some(_)))));
        answers.into_iter().flatten().for_each(|answer| self.checker.answered(answer));
        is_accepted
    }

    async fn send(&self, engine: &Engine, request: &Request) -> sutler_engine::Result<Option<Receipt>> {
        let (operations, caller) = (&engine.operations, &operator());
        Ok(Some(match request {
            Request::Create { id, name, plan, mode } => {
                let mut parameters = json!({"mode": mode.name()});
                if CHILDREN.contains(id) {
                    parameters["parent_reference"] = SERVERS[0].into();
                }
                operations.create(caller, order(id, name, plan, parameters)).await?
            }
            Request::Restore { id, from, plan, mode } => {
                let parameters = json!({"mode": mode.name(), "restore_from": from});
                if !self.checker.designs[0].keeps_deleted && self.checker.designs[0].care.is_none() {
                    return Ok(None);
                }
                operations.create(caller, order(id, id, plan, parameters)).await?
            }
            Request::Copy(order) => actions::copy(engine, order).await?,
            Request::Act { id, kind, no_backup } => {
                return actions::act(engine, id, *kind, *no_backup).await.map(|()| None);
            }
            Request::Undelete(id) => {
                operations.undelete(caller, &engine.queries.resolve_deleted(caller, None, id)?, None).await?
            }
            Request::Purge(id, removal) => match operations.purge(caller, &reference(id), *removal).await {
                Err(Error::NotFound(_)) => {
                    operations.purge(caller, &engine.queries.resolve_deleted(caller, None, id)?, *removal).await?
                }
                answer => answer?,
            },
            Request::Update(update) => operations.update(caller, &reference(update.id), self.request(update)).await?,
            Request::Delete(id, removal) => operations.delete(caller, &reference(id), *removal).await?,
            Request::Bind(id, binding) => {
                let request = BindRequest { can_wait: true, ..BindRequest::default() };
                operations.bind(caller, &reference(id).binding(*binding), request).await?
            }
            Request::Unbind(id, binding) => operations.unbind(caller, &reference(id).binding(*binding)).await?,
            Request::AbortRun(id) => return actions::abort_run(engine, id).await.map(|()| None),
            Request::Abort(id) => operations.abort(caller, &reference(id), None).await?,
            Request::FollowCatalog(id) => operations.follow_catalog(caller, &reference(id)).await?,
            Request::Retry(id) => operations.retry(caller, &reference(id)).await?,
            Request::Switch(id, switch, allow) => {
                return operations.switch(caller, &reference(id), *switch, allow).await.map(|_| None);
            }
            Request::Rollout(allow) => {
                let order = RolloutOrder { allow: allow.clone(), ..RolloutOrder::default() };
                return engine.rollouts.start(caller, SERVER, &order).await.map(|_| None);
            }
            Request::CancelRollout { abort } => {
                return engine.rollouts.cancel(caller, SERVER, None, *abort).await.map(|_| None);
            }
        }))
    }

    fn request(&self, update: &Update) -> UpdateRequest {
        let mut parameters = json!({"level": update.level, "mode": update.mode.name(), "extra": update.extra});
        parameters.as_object_mut().expect("a map").retain(|_, value| *value != Value::Null);
        let served = if CHILDREN.contains(&update.id) { 0 } else { self.checker.designs.len() - 1 };
        UpdateRequest {
            plan: update.plan.map(Into::into),
            parameters: serde_json::from_value(parameters).expect("a map"),
            version: update.upgrades.then(|| served.to_string()),
            allow: update.allow.clone(),
            ..UpdateRequest::default()
        }
    }

    async fn previewed_update(&mut self, update: &Update, is_flaky: bool) -> Checked {
        let request = self.request(update);
        let preview = self.checker.preview(update.id, request).await?;
        let is_accepted = self.ask(&[Request::Update(update.clone())], 0).await;
        self.settle().await?;
        match preview.filter(|_| is_accepted) {
            Some(preview) => self.checker.compare(&preview, update, is_flaky).await,
            None => Ok(()),
        }
    }

    /// Crashes that are still due happen first. Then nothing more goes wrong, and all must come to an end.
    async fn settle(&mut self) -> Checked {
        sleep(TIMEOUT / 4).await;
        self.replicas.chaos.calm();
        self.replicas.job_host.calm();
        // A rollout may take each server in turn through an update and its rollback.
        for _ in 0..4 * SERVERS.len() {
            if self.checker.busy().await.is_none() {
                break;
            }
            sleep(TIMEOUT).await;
            self.checker.check().await?;
        }
        sleep(RESYNC + TIMEOUT / 2).await;
        self.checker.check_settled().await
    }

    async fn clear_up(&mut self) -> Checked {
        self.settle().await?;
        for id in self.checker.lost().await {
            self.ask(&[Request::Switch(id, Switch::Repair, Vec::new())], 0).await;
            self.settle().await?;
            self.checker.check_repaired(id).await?;
        }
        self.remove_all(Request::Delete).await;
        // What cannot revoke its logins is not kept, and needs a purge. A parent waits for its deleted children.
        for _ in 0..4 {
            if self.checker.is_store_empty() {
                break;
            }
            self.checker.check().await?;
            sleep(KEEP_DELETED).await;
            self.remove_all(Request::Purge).await;
        }
        self.checker.check().await?;
        self.checker.check_empty()?;
        sleep(self.checker.time_to_expire()).await;
        self.checker.check_expired()
    }

    async fn remove_all(&mut self, request: fn(Id, Removal) -> Request) {
        for ids in [&CHILDREN[..], &SERVERS] {
            let ids: Vec<Id> = self.checker.existing(ids).await;
            if !ids.is_empty() {
                self.ask(&ids.iter().map(|id| Request::Switch(id, Switch::Resume, Vec::new())).collect::<Vec<_>>(), 0)
                    .await;
                self.ask(&ids.iter().map(|id| request(id, Removal::Force)).collect::<Vec<_>>(), 0).await;
                sleep(TIMEOUT).await;
            }
        }
    }
}
