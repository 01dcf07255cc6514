//! When each resource's next drift check is due.
//!
//! A resource has a fixed place in the interval, taken from its name. So checks are spread evenly, and a restart
//! neither starts them all nor puts them off, with nothing stored.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Schedule {
    /// When each resource was last checked, or else first seen.
    since: Mutex<HashMap<String, SystemTime>>,
}

impl Schedule {
    /// Zero if the check is due.
    pub fn wait(&self, name: &str, interval: Duration) -> Duration {
        let now = SystemTime::now();
        let since = *self.since.lock().entry(name.to_owned()).or_insert(now);
        next_turn(name, interval, since).duration_since(now).unwrap_or_default()
    }

    pub fn checked(&self, name: &str) {
        self.since.lock().insert(name.to_owned(), SystemTime::now());
    }

    pub fn forget(&self, name: &str) {
        self.since.lock().remove(name);
    }
}

fn next_turn(name: &str, interval: Duration, after: SystemTime) -> SystemTime {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let elapsed = after.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() + u128::from(hasher.finish());
    after + interval - Duration::from_millis((elapsed % interval.as_millis()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_fleet_is_spread_over_the_interval() {
        let mut by_tenth = [0; 10];
        for index in 0..1000 {
            let wait = next_turn(&format!("bucket-{index}"), HOUR, UNIX_EPOCH).duration_since(UNIX_EPOCH).unwrap();
            by_tenth[(wait.as_millis() as usize - 1) / 360_000] += 1;
        }
        assert!(by_tenth.iter().all(|count| (60..140).contains(count)), "{by_tenth:?}");
    }

    #[test]
    fn a_restart_keeps_the_turn() {
        let turn = next_turn("bucket", HOUR, UNIX_EPOCH + HOUR);
        assert_eq!(next_turn("bucket", HOUR, turn - Duration::from_secs(1)), turn);
        assert_eq!(next_turn("bucket", HOUR, turn), turn + HOUR);
    }
}
