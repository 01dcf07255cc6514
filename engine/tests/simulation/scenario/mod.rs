//! What happens in one run, as plain data that follows from a seed.

mod actions;
mod report;

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use sutler_engine::{Removal, Switch};

pub use self::actions::{ActionKind, Choice, CopyOrder};
use crate::{
    chaos::Faults,
    design::{Design, Edit, Mode, PLANS, Resource, SLOTS, address},
    jobs::Mishap,
};

pub const SERVERS: [&str; 3] = ["s0", "s1", "s2"];
/// Their parent is the first server.
pub const CHILDREN: [&str; 2] = ["c0", "c1"];
pub const BINDINGS: [&str; 2] = ["b0", "b1"];

pub type Id = &'static str;

#[derive(Clone)]
pub struct Scenario {
    pub seed: u64,
    pub replicas: usize,
    pub design: Design,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub event: Event,
    pub faults: Faults,
    /// How long things run before the next step.
    pub millis: u64,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// At the same moment, on different replicas if there are several.
    Requests(Vec<Request>),
    /// Once all is settled: previews the update, carries it out, and compares the two.
    PreviewedUpdate(Update),
    /// Serves an edited catalog.
    Edit(Vec<Edit>),
    /// Someone changes or removes the thing at this place in the list of all.
    Tamper {
        place: usize,
        removes: bool,
    },
    RotatePassword,
    ChangeLeader,
    Mishap(Mishap),
    SaveState,
    /// All but the backups is gone, and is recovered.
    LoseCluster,
    /// Waits until all is done. Tenants then put data in what is ready.
    Settle,
}

#[derive(Clone, Debug)]
pub enum Request {
    Create {
        id: Id,
        name: Id,
        plan: Id,
        mode: Mode,
    },
    Update(Update),
    Delete(Id, Removal),
    /// The live instance, or else the deleted one.
    Purge(Id, Removal),
    Undelete(Id),
    Restore {
        id: Id,
        from: Id,
        plan: Id,
        mode: Mode,
    },
    Copy(CopyOrder),
    Act {
        id: Id,
        kind: ActionKind,
        no_backup: bool,
    },
    Bind(Id, Id),
    Unbind(Id, Id),
    Switch(Id, Switch, Vec<String>),
    Abort(Id),
    AbortRun(Id),
    Retry(Id),
    /// As `serve --dev` does.
    FollowCatalog(Id),
    Rollout(Vec<String>),
    CancelRollout {
        abort: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Update {
    pub id: Id,
    pub plan: Option<Id>,
    pub extra: Option<bool>,
    pub level: u8,
    pub mode: Mode,
    /// It also moves to the served revision.
    pub upgrades: bool,
    pub allow: Vec<String>,
}

struct Dice {
    rng: SmallRng,
    /// A rough idea of how things stand, so that most requests make sense.
    ordered: Vec<Id>,
    paused: Option<Id>,
    deleted: Vec<Id>,
}

impl Dice {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.rng).expect("something to pick")
    }

    /// The oldest comes most often, so that much happens to one instance.
    fn id(&mut self) -> Id {
        let ordered = self.ordered.clone();
        match ordered.first() {
            Some(oldest) if self.chance(50) => oldest,
            Some(_) if self.chance(95) => self.pick(&ordered),
            _ => self.pick(&SERVERS),
        }
    }

    fn mode(&mut self) -> Mode {
        self.pick(&[Mode::Ok, Mode::Ok, Mode::Ok, Mode::Ok, Mode::Fail, Mode::Hang])
    }

    fn allow(&mut self) -> Vec<String> {
        let own = (0..SLOTS).flat_map(|slot| [address(slot, false), address(slot, true)]);
        let others = [
            "credentials".into(),
            "binding/user".into(),
            "binding/first".into(),
            "binding/second".into(),
            "child/r1a".into(),
            "child/r4a".into(),
        ];
        let percent = self.pick(&[0, 0, 30, 70, 100]);
        own.chain(others).filter(|_| self.chance(percent)).collect()
    }

    fn design(&mut self) -> Design {
        let in_namespace = self.chance(50);
        let slots: Vec<_> = (0..SLOTS)
            .filter(|slot| [1, SLOTS - 1].contains(slot) || (*slot == 0 && in_namespace) || self.chance(40))
            .collect();
        let resource = |slot| Resource {
            disposable: self.chance(if slot == 0 { 60 } else { 25 }),
            keep: !in_namespace && self.chance(20),
            optional: slot != SLOTS - 1 && self.chance(35),
            in_namespace: in_namespace && slot != 0 && self.chance(70),
            ..Resource::new(slot)
        };
        let resources = slots.into_iter().map(resource).collect();
        let [shows_size, size_may_change, shows_address, counts_bindings] = [50, 50, 30, 30].map(|it| self.chance(it));
        let [keeps_deleted, stops] = [60, 60].map(|it| self.chance(it));
        Design {
            resources,
            shows_size,
            size_may_change,
            shows_address,
            counts_bindings,
            keeps_deleted,
            stops,
            ..Design::default()
        }
    }

    fn edit(&mut self) -> Edit {
        let slot = self.pick(&[0, 1, 1, 1, 2, 3, 4]);
        match self.below(17) {
            0 | 1 => Edit::AddOrRemove(slot),
            2 => Edit::Twin(2 + self.below(2)),
            3 => Edit::Rename { slot, says_moved: self.chance(60) },
            4 => Edit::OtherThing(slot),
            5 | 6 => Edit::OtherHost(slot),
            7 => Edit::OtherFormat(slot),
            8 => Edit::Mode(SLOTS - 1, self.mode()),
            9 | 10 => Edit::Disposable(slot),
            11 => Edit::Keep(slot),
            12 => Edit::Optional(slot),
            13 => Edit::Endpoint,
            14 => Edit::DependantsHost,
            15 => Edit::BindingPassword,
            _ => Edit::SizeMayChange,
        }
    }

    fn update(&mut self) -> Update {
        Update {
            id: self.id(),
            plan: self.chance(20).then(|| self.pick(&PLANS)),
            extra: self.chance(35).then(|| self.chance(40)),
            level: self.below(3) as u8,
            mode: self.mode(),
            upgrades: self.chance(70),
            allow: self.allow(),
        }
    }

    fn create(&mut self, id: Id) -> Request {
        self.ordered.push(id);
        let mode = if self.chance(30) { self.mode() } else { Mode::Ok };
        let name = self.pick(&[id, id, id, "twin"]);
        Request::Create { id, name, plan: self.pick(&[PLANS[0], PLANS[0], PLANS[1]]), mode }
    }

    fn delete(&mut self, id: Id) -> Request {
        self.ordered.retain(|ordered| *ordered != id);
        self.deleted.push(id);
        let removal = self.pick(&[Removal::Normal, Removal::Normal, Removal::Force]);
        if self.chance(15) { Request::Purge(id, removal) } else { Request::Delete(id, removal) }
    }

    /// What may become of a deleted instance.
    fn after_delete(&mut self, from: Id) -> Request {
        let kin = if CHILDREN.contains(&from) { &CHILDREN[..] } else { &SERVERS };
        let (id, request) = match self.below(8) {
            0 => return Request::Purge(from, Removal::Normal),
            1 => return self.create(from),
            2..5 => (from, Request::Undelete(from)),
            _ => {
                let (id, plan, mode) = (self.pick(kin), self.pick(&[PLANS[0], PLANS[0], PLANS[1]]), self.mode());
                (id, Request::Restore { id, from, plan, mode })
            }
        };
        self.ordered.push(id);
        request
    }

    /// Children go first, and come back last.
    fn delete_and_regret(&mut self) -> Vec<Event> {
        let (id, has_child) = (self.id(), self.ordered.contains(&CHILDREN[0]));
        let ids = if id == SERVERS[0] && has_child { vec![CHILDREN[0], id] } else { vec![id] };
        let mut events: Vec<_> = ids.iter().map(|id| Event::Requests(vec![self.delete(id)])).collect();
        events.extend(self.chance(70).then_some(Event::Settle));
        for id in ids.into_iter().rev() {
            events.push(Event::Requests((0..self.pick(&[1, 1, 1, 2])).map(|_| self.after_delete(id)).collect()));
            // A client asks again if it got no answer.
            events.extend(events.last().cloned().filter(|_| self.chance(40)));
        }
        events
    }

    fn request(&mut self) -> Request {
        if let Some(id) = self.deleted.last().copied().filter(|_| self.chance(15)) {
            return self.after_delete(id);
        }
        if let Some(id) = self.paused.filter(|_| self.chance(50)) {
            self.paused = None;
            return Request::Switch(id, Switch::Resume, Vec::new());
        }
        let id = self.id();
        match if self.ordered.is_empty() { 0 } else { self.below(32) } {
            0 => self.create(id),
            1..7 => {
                let other = self.pick(&[SERVERS[0], SERVERS[1], SERVERS[2], CHILDREN[0], CHILDREN[1]]);
                self.create(other)
            }
            7..15 => Request::Update(self.update()),
            15..17 => {
                let id = if self.chance(70) { self.ordered[self.ordered.len() - 1] } else { id };
                self.delete(id)
            }
            17..22 => Request::Bind(id, self.pick(&BINDINGS)),
            22..25 => Request::Unbind(id, self.pick(&BINDINGS)),
            25 => Request::Switch(self.paused.get_or_insert(id), Switch::Pause, Vec::new()),
            26..28 => Request::Switch(id, Switch::Repair, self.allow()),
            28 => Request::Abort(id),
            29 if id == SERVERS[1] => Request::FollowCatalog(id),
            29 => Request::Retry(id),
            _ => Request::Rollout(self.allow()),
        }
    }

    /// One thing that happens, with what often follows it.
    fn episode(&mut self) -> Vec<Event> {
        let one = |request| Event::Requests(vec![request]);
        let mut events = match self.below(27) {
            0..6 => vec![one(self.request())],
            6..9 => vec![Event::Requests((0..2 + self.below(2)).map(|_| self.request()).collect())],
            9 => vec![Event::PreviewedUpdate(self.update())],
            10..18 => {
                let edit = Event::Edit((0..=self.below(3)).map(|_| self.edit()).collect());
                let update = Update { upgrades: true, ..self.update() };
                let rollout = one(Request::Rollout(self.allow()));
                match self.below(8) {
                    0..3 => vec![edit, Event::PreviewedUpdate(update)],
                    3 => vec![edit, one(Request::Update(update)), Event::Settle],
                    4 => vec![edit, one(Request::Update(update.clone())), one(Request::Abort(update.id))],
                    5 | 6 => vec![edit, rollout],
                    _ => vec![edit, rollout, one(Request::CancelRollout { abort: self.chance(50) })],
                }
            }
            18..20 => {
                let repair = one(Request::Switch(self.id(), Switch::Repair, self.allow()));
                vec![Event::Tamper { place: self.below(64), removes: self.chance(60) }, repair]
            }
            20 => vec![Event::RotatePassword],
            21 | 22 => vec![one(self.request()), Event::ChangeLeader],
            23..26 => self.delete_and_regret(),
            _ => Vec::new(),
        };
        events.extend((events.is_empty() || self.chance(10)).then_some(Event::Settle));
        events
    }

    fn step(&mut self, event: Event, has_jobs: bool) -> Step {
        // These and jobs take many writes, so with the usual crashes hardly any would get through.
        let is_long = |it: &Request| matches!(it, Request::Delete(..) | Request::Undelete(_) | Request::Restore { .. });
        let is_long = matches!(&event, Event::Requests(requests) if requests.iter().any(is_long));
        if (is_long && self.chance(60)) || (has_jobs && self.chance(75)) {
            let crashes = Vec::from_iter(self.chance(60).then(|| self.below(24) as u8));
            let faults = Faults { seed: self.rng.random::<u32>().into(), crashes, is_flaky: false };
            return Step { event, faults, millis: self.pick(&[10, 100, 3000, 5000]) };
        }
        let crashes = (0..self.pick(&[0, 2, 3, 3, 4, 5])).map(|_| self.below(8) as u8).collect();
        let faults = Faults { seed: self.rng.random::<u32>().into(), crashes, is_flaky: self.chance(20) };
        Step { event, faults, millis: self.pick(&[0, 3, 10, 30, 1000, 3000, 3000, 5000, 30_000]) }
    }
}

impl Scenario {
    pub fn generate(seed: u64) -> Self {
        let mut dice =
            Dice { rng: SmallRng::seed_from_u64(seed), ordered: Vec::new(), paused: None, deleted: Vec::new() };
        let (server, child) = (SERVERS[0], CHILDREN[0]);
        // Most scenarios begin with something to lose.
        let mut requests = vec![dice.create(server), Request::Bind(server, BINDINGS[0])];
        if dice.chance(40) {
            requests.extend([dice.create(child), Request::Bind(child, BINDINGS[0])]);
        }
        let mut events: Vec<_> = requests.into_iter().map(|request| Event::Requests(vec![request])).collect();
        let care = dice.chance(35).then(|| dice.care());
        events.extend(care.iter().flat_map(|_| dice.first_backups()));
        let opening = events.len();
        events.push(Event::Settle);
        events.extend(match care {
            Some(_) => Vec::from_iter((0..6).flat_map(|_| dice.episode_with_jobs())),
            None => Vec::from_iter((0..8).flat_map(|_| dice.episode())),
        });
        let mut steps: Vec<_> = events.into_iter().map(|event| dice.step(event, care.is_some())).collect();
        if dice.chance(80) || care.is_some() {
            steps[..opening].iter_mut().for_each(|step| step.faults = Faults::default());
        }
        steps[..opening].iter_mut().filter(|_| care.is_some()).for_each(|step| step.millis = 3000);
        Self { seed, replicas: 1 + dice.below(2), design: Design { care, ..dice.design() }, steps }
    }
}
