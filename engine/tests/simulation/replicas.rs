//! The brokers: real engines that are dropped when they crash, started again, and made to lead by turns.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use sutler_catalog::Catalog;
use sutler_compositions::provider::Provider;
use sutler_engine::{Clock, Election, Engine, Parts, Random, Settings};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    chaos::{Chaos, Process},
    event_log::{EventLog, Happening},
    jobs::{JobHost, Runner},
    receivers::{Post, Receivers},
    store::{Connection, Records},
    world::{Access, KINDS, World},
};

pub const TIMEOUT: Duration = Duration::from_secs(20);
pub const RESYNC: Duration = Duration::from_secs(60);

/// Tells the time of day from the moment at which the scenario began.
#[derive(Clone, Copy)]
pub struct Calendar(Timestamp, Instant);

impl Calendar {
    pub fn now(self) -> Timestamp {
        self.0 + self.1.elapsed()
    }
}

pub struct Replicas {
    pub chaos: Arc<Chaos>,
    pub world: Arc<Mutex<World>>,
    pub records: Arc<Mutex<Records>>,
    pub job_host: Arc<JobHost>,
    pub event_log: EventLog,
    state: Mutex<State>,
    changed: Notify,
    pub calendar: Calendar,
    pub receivers: Arc<Mutex<Receivers>>,
    resync: Duration,
    random: Random,
}

struct State {
    catalog: Arc<Catalog>,
    running: Vec<Option<(Process, Arc<Engine>)>>,
    /// A process's id.
    leader: Option<u64>,
    started: u64,
}

impl Replicas {
    pub fn start(count: usize, catalog: Arc<Catalog>, seed: u64) -> Arc<Self> {
        Self::start_at(Timestamp::constant(1_800_000_000, 0), RESYNC, count, catalog, seed)
    }

    pub fn start_at(time: Timestamp, resync: Duration, count: usize, catalog: Arc<Catalog>, seed: u64) -> Arc<Self> {
        let (event_log, calendar) =
            (EventLog::new(catalog.environment.backups.is_some()), Calendar(time, Instant::now()));
        let (chaos, world) = (Chaos::new(), Arc::new(Mutex::new(World::new(event_log.clone()))));
        let replicas = Arc::new(Self {
            job_host: JobHost::new(world.clone(), chaos.clone(), event_log.clone(), calendar),
            records: Arc::new(Mutex::new(Records::new(event_log.clone()))),
            chaos,
            world,
            event_log,
            state: Mutex::new(State { catalog, running: vec![None; count], leader: None, started: 0 }),
            changed: Notify::new(),
            calendar,
            random: Random::seeded(seed),
            resync,
            receivers: Arc::default(),
        });
        (0..count).for_each(|slot| drop(tokio::spawn(replicas.clone().supervise(slot))));
        replicas
    }

    /// Engines refer back to this, so they have to be let go of.
    pub fn stop(&self) {
        let _engines = std::mem::take(&mut self.state.lock().running);
    }

    pub fn crashes(&self) -> u64 {
        let state = self.state.lock();
        state.started - state.running.len() as u64
    }

    pub fn serve(&self, catalog: Arc<Catalog>) {
        let mut state = self.state.lock();
        state.running.iter().flatten().for_each(|(_, engine)| engine.set_catalog(catalog.clone()));
        state.catalog = catalog;
    }

    /// Waits until that replica is up.
    pub async fn engine(&self, replica: usize) -> (Process, Arc<Engine>) {
        let up =
            |state: &State| state.running[replica % state.running.len()].clone().filter(|it| !it.0.dead.is_cancelled());
        self.until(up).await
    }

    /// The replicas start again, with nothing.
    pub fn lose_cluster(&self) {
        self.state.lock().running.iter().flatten().for_each(|(process, _)| process.dead.cancel());
        self.job_host.lose_jobs();
        self.world.lock().things.clear();
        *self.records.lock() = Records::new(self.event_log.clone());
        self.event_log.note(|| Happening::ClusterLost);
    }

    /// The leader loses its lease, and the next replica gets it.
    pub async fn change_leader(&self) {
        let deposed = self.change(|state| state.leader.take());
        sleep(Duration::from_millis(1 + self.chaos.below(500))).await;
        self.elect(deposed);
    }

    fn elect(&self, rather_not: Option<u64>) {
        self.change(|state| {
            let alive = state.running.iter().flatten().map(|(process, _)| process.id);
            state.leader = state.leader.or(alive.min_by_key(|id| Some(*id) == rather_not));
        });
    }

    async fn supervise(self: Arc<Self>, slot: usize) {
        loop {
            let id = self.change(|state| {
                state.started += 1;
                state.started
            });
            let process = Process { id, dead: Default::default(), chaos: self.chaos.clone() };
            let engine = Engine::start(self.parts(&process)).await;
            self.change(|state| {
                engine.set_catalog(state.catalog.clone());
                state.running[slot] = Some((process.clone(), engine));
            });
            self.elect(None);
            process.dead.cancelled().await;
            let crashed = self.change(|state| {
                state.leader.take_if(|leader| *leader == id);
                state.running[slot].take()
            });
            drop(crashed);
            sleep(Duration::from_millis(1 + self.chaos.below(500))).await;
            self.elect(None);
        }
    }

    fn parts(self: &Arc<Self>, process: &Process) -> Parts {
        let (world, records, calendar) = (&self.world, &self.records, self.calendar);
        let access =
            |kind| Arc::new(Access { kind, world: world.clone(), records: records.clone(), process: process.clone() });
        Parts {
            storage: Arc::new(Connection { records: records.clone(), process: process.clone() }),
            election: Arc::new(Seat { replicas: self.clone(), id: process.id }),
            catalog: self.state.lock().catalog.clone(),
            providers: KINDS.map(|kind| access(kind) as Arc<dyn Provider>).into(),
            secret_reader: access(""),
            webhooks: Arc::new(Post { receivers: self.receivers.clone(), process: process.clone() }),
            jobs: Arc::new(Runner { job_host: self.job_host.clone(), process: process.clone() }),
            registry: prometheus::Registry::new(),
            settings: Settings {
                cache_dir: "/nonexistent".into(),
                operation_timeout: TIMEOUT,
                resync: self.resync,
                audit_retention: Duration::from_hours(24),
                collection_grace: 3 * self.resync,
            },
            clock: Clock::new(move || calendar.now()),
            random: self.random.clone(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }

    async fn until<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

struct Seat {
    replicas: Arc<Replicas>,
    id: u64,
}

#[async_trait]
impl Election for Seat {
    fn is_held(&self) -> bool {
        self.replicas.state.lock().leader == Some(self.id)
    }

    async fn acquired(&self) {
        self.replicas.until(|state| (state.leader == Some(self.id)).then_some(())).await;
    }

    async fn lost(&self) {
        self.replicas.until(|state| (state.leader != Some(self.id)).then_some(())).await;
    }

    async fn resign(&self) {
        self.replicas.change(|state| state.leader.take_if(|leader| *leader == self.id));
    }
}
