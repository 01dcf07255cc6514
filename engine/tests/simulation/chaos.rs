//! Delays, failures and crashes, at every write to the store and every effect on the world.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio_util::sync::CancellationToken;

/// What goes wrong during one step.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub seed: u64,
    /// For each crash, how many writes and effects come before it. Each counts twice: as it begins, and as it ends.
    pub crashes: Vec<u8>,
    /// Now and then the store or a server fails, perhaps after it has done what was asked.
    pub is_flaky: bool,
}

pub struct Chaos(Mutex<State>);

struct State {
    rng: SmallRng,
    crashes: Vec<u8>,
    is_flaky: bool,
    is_suspended: bool,
}

/// One life of one replica.
#[derive(Clone)]
pub struct Process {
    pub id: u64,
    pub dead: CancellationToken,
    pub chaos: Arc<Chaos>,
}

pub struct Outage;

impl Chaos {
    pub fn new() -> Arc<Self> {
        let state =
            State { rng: SmallRng::seed_from_u64(0), crashes: Vec::new(), is_flaky: false, is_suspended: false };
        Arc::new(Self(Mutex::new(state)))
    }

    /// Crashes that an earlier step did not get to are still to come.
    pub fn arm(&self, faults: &Faults) {
        let mut state = self.0.lock();
        (state.rng, state.is_flaky) = (SmallRng::seed_from_u64(faults.seed), faults.is_flaky);
        state.crashes.extend(&faults.crashes);
    }

    pub fn calm(&self) {
        let mut state = self.0.lock();
        (state.is_flaky, state.crashes) = (false, Vec::new());
    }

    pub async fn suspended<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.lock().is_suspended = true;
        let result = work.await;
        self.0.lock().is_suspended = false;
        result
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.0.lock().rng.random_range(0..limit)
    }

    /// Mostly nothing, sometimes enough to change the order of things, and seldom a long time.
    pub async fn delay(&self) {
        let millis = match self.below(200) {
            _ if self.0.lock().is_suspended => return,
            0 => self.below(1500),
            1..50 => self.below(10),
            _ => return,
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    fn fails(&self) -> bool {
        let mut state = self.0.lock();
        state.is_flaky && !state.is_suspended && state.rng.random_ratio(1, 16)
    }

    fn crashes(&self) -> bool {
        let mut state = self.0.lock();
        let is_armed = !state.is_suspended;
        match state.crashes.first_mut().filter(|_| is_armed) {
            Some(0) => state.crashes.remove(0) == 0,
            Some(left) => {
                *left -= 1;
                false
            }
            None => false,
        }
    }
}

impl Process {
    pub async fn read<T>(&self, read: impl FnOnce() -> T) -> Result<T, Outage> {
        self.pass(false).await?;
        let result = read();
        self.pass(false).await.map(|()| result)
    }

    pub async fn write<T>(&self, write: impl FnOnce() -> T) -> Result<T, Outage> {
        self.pass(true).await?;
        let result = write();
        self.pass(true).await.map(|()| result)
    }

    async fn pass(&self, may_crash: bool) -> Result<(), Outage> {
        self.chaos.delay().await;
        if may_crash && !self.dead.is_cancelled() && self.chaos.crashes() {
            self.dead.cancel();
        }
        if self.dead.is_cancelled() {
            std::future::pending::<()>().await;
        }
        if self.chaos.fails() { Err(Outage) } else { Ok(()) }
    }
}
