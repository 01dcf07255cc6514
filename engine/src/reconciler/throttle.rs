//! Keeps wake-ups from turning a failing apply, or a fight with another controller, into a hot loop.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sutler_compositions::provider::Error;
use tokio::time::Instant;

use crate::records::Subject;
use crate::support::{Random, pause_after};

/// So many repairs, each soon after the last, are a fight.
const FIGHT_REPAIRS: u32 = 5;
const FIGHT_GAP: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(600);

pub(super) struct Throttle {
    /// By subject and address.
    troubles: Mutex<HashMap<Subject, HashMap<String, Trouble>>>,
    random: Random,
}

struct Trouble {
    /// Of what was wanted then. Another spec or request starts afresh.
    digest: String,
    strikes: u32,
    until: Instant,
    /// Absent for drift.
    error: Option<Error>,
}

pub(super) enum Delay {
    Failing(Error, Duration),
    Fighting(Duration),
}

/// One resource, wanted in one way.
pub(super) struct Attempt<'a> {
    pub subject: &'a Subject,
    pub address: &'a str,
    pub digest: String,
}

impl Throttle {
    pub(super) fn new(random: Random) -> Self {
        Self { troubles: Mutex::default(), random }
    }

    pub(super) fn delay(&self, attempt: &Attempt) -> Option<Delay> {
        let troubles = self.troubles.lock();
        let trouble = troubles.get(attempt.subject)?.get(attempt.address).filter(|it| it.digest == attempt.digest)?;
        let left = trouble.until.checked_duration_since(Instant::now())?;
        Some(trouble.error.clone().map_or(Delay::Fighting(left), |error| Delay::Failing(error, left)))
    }

    /// Gives the time until the next try.
    pub(super) fn failed(&self, attempt: Attempt, error: &Error, is_awaited: bool) -> Duration {
        let most = if is_awaited { Duration::from_secs(15) } else { LONGEST_DELAY };
        self.strike(attempt, Some(error.clone()), |strikes| {
            pause_after(strikes + if error.permanent { 6 } else { 0 }, most, &self.random)
        })
    }

    pub(super) fn repaired(&self, attempt: Attempt) {
        self.strike(attempt, None, |strikes| match (strikes + 1).checked_sub(FIGHT_REPAIRS) {
            Some(rounds) => pause_after(rounds + 7, LONGEST_DELAY, &self.random),
            None => Duration::ZERO,
        });
    }

    pub(super) fn clear(&self, subject: &Subject) {
        self.troubles.lock().remove(subject);
    }

    fn strike(&self, attempt: Attempt, error: Option<Error>, pause: impl Fn(u32) -> Duration) -> Duration {
        let mut troubles = self.troubles.lock();
        let own = troubles.entry(attempt.subject.clone()).or_default();
        let now = Instant::now();
        let goes_on = |last: &&Trouble| {
            last.digest == attempt.digest
                && last.error.is_some() == error.is_some()
                && (error.is_some() || now < last.until + FIGHT_GAP)
        };
        let strikes = own.get(attempt.address).filter(goes_on).map_or(0, |last| last.strikes + 1);
        let pause = pause(strikes);
        own.insert(attempt.address.to_owned(), Trouble { digest: attempt.digest, strikes, until: now + pause, error });
        pause
    }
}
