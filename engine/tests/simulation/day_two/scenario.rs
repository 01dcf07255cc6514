//! What is asked in one run, as plain data that follows from a seed.

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::catalog::Shape;
use crate::{
    chaos::Faults,
    design::PLANS,
    jobs::{Fate, Mishap},
    scenario::Id,
};

pub const TEAMS: [&str; 2] = ["red", "blue"];
/// The first letter tells the service.
pub const IDS: [&str; 8] = ["d0", "d1", "d2", "c0", "c1", "a0", "a1", "a2"];

#[derive(Clone, Debug)]
pub enum Request {
    Create { id: Id, team: Id, parameters: Value },
    Update { id: Id, plan: Option<Id>, parameters: Value },
    Move { id: Id, name: Option<Id>, team: Option<Id> },
    Delete(Id),
    Undelete(Id),
    Bind(Id),
    Unbind(Id),
    Abort(Id),
    AbortRun(Id),
    Rotate(Id),
    RotateAll,
    Rollout { soak_seconds: u64 },
    TakeEarly(Id),
}

#[derive(Clone, Debug)]
pub enum Event {
    Requests(Vec<Request>),
    Release { hangs: bool },
    Mishap(Mishap),
    ChangeLeader,
    Settle,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub replicas: usize,
    pub shape: Shape,
    /// Each with how many milliseconds pass before the next.
    pub steps: Vec<(Event, Faults, u64)>,
}

struct Dice(SmallRng);

impl Dice {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.0).expect("something to pick").clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn parameters(&mut self, id: Id) -> Value {
        let mode = self.pick(&["ok", "ok", "ok", "ok", "fail", "hang"]);
        match &id[..1] {
            "d" => json!({"mode": mode}),
            "c" => json!({"parent_reference": self.pick(&["d0", "name-d0", "d1"])}),
            _ => {
                let (db, peer) =
                    (self.pick(&["d0", "name-d0", "d1", "", ""]), self.pick(&["a0", "a1", "name-a2", "", ""]));
                let named = |name: &str| if name.is_empty() { Value::Null } else { name.into() };
                json!({"mode": mode, "db": named(db), "peer": named(peer)})
            }
        }
    }

    fn request(&mut self) -> Request {
        let (id, db, team) = (self.pick(&IDS), self.pick(&["d0", "d0", "d1"]), self.pick(&TEAMS));
        let (often_db, app) = (self.pick(&[db, id]), self.pick(&IDS[5..]));
        match self.0.random_range(0..27) {
            0..5 => Request::Create { id, team: self.pick(&[TEAMS[0], team]), parameters: self.parameters(id) },
            5 | 6 => Request::Update { id: app, plan: None, parameters: self.parameters(app) },
            7 | 8 => Request::Update { id: db, plan: Some(self.pick(&PLANS)), parameters: self.parameters(db) },
            9..13 => Request::Move { id: often_db, name: None, team: Some(team) },
            13 => {
                Request::Move { id, name: Some(self.pick(&["twin", "name-d0"])), team: self.chance(30).then_some(team) }
            }
            14..17 => Request::Delete(self.pick(&[id, app])),
            17 => Request::Undelete(self.pick(&[id, app])),
            18 => Request::Bind(db),
            19 => Request::Unbind(db),
            20 => Request::Abort(often_db),
            21..24 => Request::Rotate(db),
            25 => Request::AbortRun(db),
            24 => Request::RotateAll,
            _ => Request::TakeEarly(db),
        }
    }

    fn episode(&mut self) -> Vec<Event> {
        let one = |request| Event::Requests(vec![request]);
        let pair = |id, peer: Id| Request::Update { id, plan: None, parameters: json!({"peer": peer}) };
        match self.0.random_range(0..21) {
            0..5 => vec![one(self.request())],
            5..9 => vec![Event::Requests((0..self.pick(&[2, 3])).map(|_| self.request()).collect())],
            9 | 10 => {
                let rollout = Request::Rollout { soak_seconds: self.pick(&[0, 10]) };
                vec![Event::Release { hangs: self.chance(20) }, one(rollout), one(self.request())]
            }
            11 => {
                let fates =
                    (0..self.pick(&[1, 2])).map(|_| self.pick(&[Fate::Well, Fate::Fails, Fate::Killed, Fate::Slow]));
                let mishap = Event::Mishap(Mishap::Fates(fates.collect()));
                let next = if self.chance(30) { Request::AbortRun("d0") } else { self.request() };
                vec![mishap, one(Request::Rotate("d0")), one(next)]
            }
            12 => vec![one(self.request()), Event::ChangeLeader],
            13 => vec![Event::Requests(vec![pair("a0", "a1"), pair("a1", "a0")])],
            19 => {
                let rivals = ["d1", "d2", "d2"].map(|id| Request::Create {
                    id,
                    team: self.pick(&TEAMS),
                    parameters: self.parameters(id),
                });
                vec![Event::Requests(rivals.into()), one(Request::Delete("d2"))]
            }
            14 => vec![Event::Mishap(Mishap::Fates(vec![Fate::Well, Fate::Fails]))],
            15..19 => {
                let (team, id) = (self.pick(&[TEAMS[1], TEAMS[1], TEAMS[0]]), self.pick(&["d1", "c1", "a2"]));
                let name = self.chance(30).then_some("twin");
                let order = Request::Create { id, team: self.pick(&[team, TEAMS[0]]), parameters: self.parameters(id) };
                let rival = self.pick(&[
                    order.clone(),
                    order,
                    Request::Delete("c0"),
                    Request::Undelete("c0"),
                    Request::Bind("d0"),
                ]);
                vec![Event::Requests(vec![Request::Move { id: "d0", name, team: Some(team) }, rival])]
            }
            _ => vec![Event::Settle],
        }
    }
}

impl Scenario {
    pub fn generate(seed: u64) -> Self {
        let mut dice = Dice(SmallRng::seed_from_u64(seed));
        let [reads_holder, rotates_itself, keeps_deleted, is_local] = [40, 10, 60, 40].map(|it| dice.chance(it));
        let spares = dice.pick(&[0, 0, 1, 2]);
        let shape = Shape { version: 1, hangs: false, reads_holder, rotates_itself, keeps_deleted, is_local, spares };
        let create = |id, parameters| Request::Create { id, team: TEAMS[0], parameters };
        let mut opening = vec![create("d0", json!({})), Request::Bind("d0")];
        let used = if dice.chance(50) { json!({"db": "name-d0"}) } else { json!({}) };
        let others =
            [create("c0", json!({"parent_reference": "name-d0"})), create("a0", used), create("a1", json!({}))];
        opening.extend(others.into_iter().filter(|_| dice.chance(60)));
        let mut steps: Vec<_> =
            opening.into_iter().map(|it| (Event::Requests(vec![it]), Faults::default(), 3000)).collect();
        if spares > 0 {
            steps.insert(0, (Event::Requests(Vec::new()), Faults::default(), 5000));
        }
        if spares > 1 && seed.is_multiple_of(2) {
            let order = create("d2", json!({"mode": "hang"}));
            let failure = [order, Request::Abort("d2"), Request::Delete("d2")];
            steps.splice(1..1, failure.map(|it| (Event::Requests(vec![it]), Faults::default(), 3000)));
        }
        for event in Vec::from_iter((0..8).flat_map(|_| dice.episode())) {
            let crashes = (0..dice.pick(&[0, 1, 1, 2, 3])).map(|_| dice.0.random_range(0..20)).collect();
            let faults = Faults { seed: dice.0.random::<u32>().into(), crashes, is_flaky: dice.chance(15) };
            steps.push((event, faults, dice.pick(&[0, 3, 30, 300, 1000, 3000, 5000, 30_000])));
        }
        Self { seed, replicas: dice.pick(&[1, 2]), shape, steps }
    }
}
