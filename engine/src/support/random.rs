//! Random numbers, as an input. They are fit for passwords unless a simulation seeds them.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::{
    RngExt, SeedableRng,
    distr::{Alphanumeric, Distribution, SampleString, StandardUniform},
    rngs::StdRng,
};

#[derive(Clone)]
pub struct Random(Arc<Mutex<StdRng>>);

impl Random {
    pub fn system() -> Self {
        Self(Arc::new(Mutex::new(rand::make_rng())))
    }

    pub fn seeded(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(StdRng::seed_from_u64(seed))))
    }

    pub fn value<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.lock().random()
    }

    /// From `least` to 1, to spread timers out.
    pub(crate) fn jitter(&self, least: f64) -> f64 {
        self.0.lock().random_range(least..1.0)
    }

    pub(crate) fn alphanumeric(&self, length: usize) -> String {
        Alphanumeric.sample_string(&mut *self.0.lock(), length)
    }
}
