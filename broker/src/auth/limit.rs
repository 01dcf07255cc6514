//! Rate limits.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Instant,
};

use parking_lot::Mutex;

const GUESSES_A_SECOND: f64 = 1.0;
const GUESSES_AT_ONCE: f64 = 100.0;
const MOST_ADDRESSES: usize = 10_000;
const MOST_NAMES: usize = 256;

/// A token bucket.
pub struct Bucket {
    rate: f64,
    size: f64,
    level: f64,
    measured: Instant,
}

impl Bucket {
    pub fn new(rate: f64, size: f64) -> Self {
        Self { rate, size, level: size, measured: Instant::now() }
    }

    fn has_room(&mut self) -> bool {
        let before = std::mem::replace(&mut self.measured, Instant::now());
        self.level = self.size.min(self.level + (self.measured - before).as_secs_f64() * self.rate);
        self.level >= 1.0
    }

    pub fn take(&mut self) -> bool {
        let has_room = self.has_room();
        self.level -= f64::from(has_room);
        has_room
    }
}

/// Failed logins, by address.
#[derive(Default)]
pub struct LoginLimiter(Mutex<HashMap<IpAddr, Address>>);

struct Address {
    failures: Bucket,
    /// Who has logged in from here. Behind a shared proxy, another's guesses must not lock them out.
    regulars: HashSet<String>,
}

impl LoginLimiter {
    /// Whether the outcome of a login may be told. `name` is absent if it failed. An address that has used up its
    /// guesses is not told of a right one either.
    pub fn admits(&self, address: IpAddr, name: Option<&str>) -> bool {
        let mut addresses = self.0.lock();
        if addresses.len() >= MOST_ADDRESSES {
            addresses.retain(|_, address| !address.regulars.is_empty());
            if addresses.len() >= MOST_ADDRESSES / 2 {
                addresses.clear();
            }
        }
        let new = || Address { failures: Bucket::new(GUESSES_A_SECOND, GUESSES_AT_ONCE), regulars: HashSet::new() };
        let Address { failures, regulars } = addresses.entry(network(address)).or_insert_with(new);
        match name {
            None => failures.take(),
            Some(name) if regulars.contains(name) => true,
            Some(_) if !failures.has_room() => false,
            Some(name) => {
                if regulars.len() < MOST_NAMES {
                    regulars.insert(name.to_owned());
                }
                true
            }
        }
    }
}

/// One IPv6 host commonly has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guessing_address_learns_nothing_and_locks_out_neither_regulars_nor_others() {
        let guesses = LoginLimiter::default();
        let [here, neighbour, there] = ["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(|it| it.parse().unwrap());
        assert!(guesses.admits(here, Some("regular")));
        assert!((0..1000).take_while(|_| guesses.admits(here, None)).count() < 110);
        assert!(!guesses.admits(neighbour, Some("guessed")));
        assert!(guesses.admits(here, Some("regular")));
        assert!(guesses.admits(there, Some("guessed")));
    }
}
