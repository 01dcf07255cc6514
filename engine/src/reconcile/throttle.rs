//! Keeps wake-ups from turning a failing apply, or a fight with another controller, into a hot loop.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sutler_compositions::provider::Error;

use super::queue::back_off;
use crate::Subject;

/// So many repairs, each soon after the last, are a fight.
const FIGHT_REPAIRS: u32 = 5;
const FIGHT_GAP: Duration = Duration::from_secs(10);
const LONGEST_TRUCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Throttle(Mutex<HashMap<Subject, HashMap<String, Trouble>>>);

struct Trouble {
    /// What was wanted then. A new wish starts afresh.
    wish: String,
    strikes: u32,
    until: Instant,
    /// Absent for drift.
    error: Option<Error>,
}

pub(super) enum Hold {
    Failing(Error, Duration),
    Fighting(Duration),
}

/// One resource, wanted in one way.
pub(super) struct Attempt<'a> {
    pub subject: &'a Subject,
    pub address: &'a str,
    pub wish: String,
}

impl Throttle {
    pub(super) fn hold(&self, attempt: &Attempt) -> Option<Hold> {
        let troubles = self.0.lock();
        let trouble = troubles.get(attempt.subject)?.get(attempt.address).filter(|it| it.wish == attempt.wish)?;
        let left = trouble.until.checked_duration_since(Instant::now())?;
        Some(trouble.error.clone().map_or(Hold::Fighting(left), |error| Hold::Failing(error, left)))
    }

    /// Gives the time until the next try.
    pub(super) fn failed(&self, attempt: Attempt, error: &Error, is_awaited: bool) -> Duration {
        let most = if is_awaited { Duration::from_secs(15) } else { LONGEST_TRUCE };
        self.strike(attempt, Some(error.clone()), |strikes| {
            back_off(strikes + if error.permanent { 6 } else { 0 }, most)
        })
    }

    pub(super) fn repaired(&self, attempt: Attempt) {
        self.strike(attempt, None, |strikes| match (strikes + 1).checked_sub(FIGHT_REPAIRS) {
            Some(rounds) => back_off(rounds + 7, LONGEST_TRUCE),
            None => Duration::ZERO,
        });
    }

    pub(super) fn clear(&self, subject: &Subject) {
        self.0.lock().remove(subject);
    }

    fn strike(&self, attempt: Attempt, error: Option<Error>, pause: impl Fn(u32) -> Duration) -> Duration {
        let mut troubles = self.0.lock();
        let own = troubles.entry(attempt.subject.clone()).or_default();
        let now = Instant::now();
        let goes_on = |last: &&Trouble| {
            last.wish == attempt.wish
                && last.error.is_some() == error.is_some()
                && (error.is_some() || now < last.until + FIGHT_GAP)
        };
        let strikes = own.get(attempt.address).filter(goes_on).map_or(0, |last| last.strikes + 1);
        let pause = pause(strikes);
        own.insert(attempt.address.to_owned(), Trouble { wish: attempt.wish, strikes, until: now + pause, error });
        pause
    }
}
