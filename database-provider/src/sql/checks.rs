//! When each database and user is next checked for drift.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sutler_compositions::{
    host::{Host, Waker},
    provider::Request,
};
use tokio::time::Instant;

use super::spec::Desired;
use crate::server::first_drift_check_delay;

/// By `Request::name`.
#[derive(Default)]
pub struct Checks(Mutex<HashMap<String, Check>>);

struct Check {
    due: Instant,
    /// The database of a user.
    home: Option<String>,
    waker: Waker,
}

impl Check {
    fn new(desired: &Desired, delay: Duration, host: &dyn Host) -> Self {
        Self { due: Instant::now() + delay, home: desired.home().map(str::to_owned), waker: host.waker() }
    }
}

impl Checks {
    /// None if the check is due. After a restart, the first checks are spread out.
    pub fn time_left(&self, request: &Request, desired: &Desired, host: &dyn Host) -> Option<Duration> {
        let first = || Check::new(desired, first_drift_check_delay(request), host);
        let due = self.0.lock().entry(request.name.clone()).or_insert_with(first).due;
        Some(due.duration_since(Instant::now())).filter(|left| !left.is_zero())
    }

    pub fn schedule(&self, request: &Request, desired: &Desired, delay: Duration, host: &dyn Host) {
        self.0.lock().insert(request.name.clone(), Check::new(desired, delay, host));
    }

    pub fn check_users_now(&self, database: &str) {
        let mut wakers = Vec::new();
        for check in self.0.lock().values_mut().filter(|check| check.home.as_deref() == Some(database)) {
            check.due = Instant::now();
            wakers.push(check.waker.clone());
        }
        wakers.iter().for_each(|wake| wake());
    }

    pub fn forget(&self, request: &Request) {
        self.0.lock().remove(&request.name);
    }
}
