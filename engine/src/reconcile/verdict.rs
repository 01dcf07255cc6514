//! What a pass found, and what follows from it.

use std::time::Duration;

use jiff::Timestamp;
use sutler_compositions::provider::Error;

use super::Next;
use crate::{Condition, Standing, record::Operation};

/// In case a wake-up never comes for something that an operation waits for.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
const LONGEST_CAUSE: usize = 2000;

/// Each finding names its resource, and holds no secret.
#[derive(Default)]
pub(super) struct Verdict {
    pub lost: Vec<String>,
    pub failed: Vec<String>,
    pub waiting: Vec<String>,
    /// Worth telling, but no reason to hold anything up.
    pub warnings: Vec<String>,
    /// It failed because a safeguard said no.
    pub refused: bool,
    pub next: Next,
}

impl Verdict {
    pub fn waiting_for(cause: String) -> Self {
        Self { waiting: vec![cause], ..Self::default() }
    }

    pub fn of_error(error: Error) -> Self {
        let mut verdict = Self::default();
        verdict.add_error(error.permanent, error.message);
        verdict
    }

    pub fn add_error(&mut self, permanent: bool, cause: String) {
        self.next.back_off = true;
        if permanent { &mut self.failed } else { &mut self.waiting }.push(cause);
    }

    pub fn refuse(&mut self, cause: String) {
        self.refused = true;
        self.failed.push(cause);
    }

    pub fn is_ready(&self) -> bool {
        self.lost.is_empty() && self.failed.is_empty() && self.waiting.is_empty()
    }

    /// The worst finding, in one line.
    pub fn cause(&self) -> String {
        let worst =
            [&self.lost, &self.failed, &self.waiting, &self.warnings].into_iter().find_map(|it| it.iter().min());
        let mut cause: String = worst.map_or("", String::as_str).split_whitespace().collect::<Vec<_>>().join(" ");
        cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
        if self.lost.is_empty() {
            cause
        } else {
            format!("{cause}; nothing is made anew until the operator runs `sutler repair`")
        }
    }

    /// Why the operation has failed, if it has.
    pub fn failure(&self, operation: &Operation) -> Option<String> {
        if !self.lost.is_empty() || !self.failed.is_empty() {
            return Some(self.cause());
        }
        (!self.is_ready() && operation.is_overdue()).then(|| format!("it did not finish in time: {}", self.cause()))
    }

    /// For something that has been ready before.
    pub fn condition(&self) -> Condition {
        let standing = match () {
            () if !self.lost.is_empty() => Standing::Lost,
            () if self.is_ready() && self.warnings.is_empty() => Standing::Ready,
            () => Standing::Degraded,
        };
        Condition { standing, message: self.cause() }
    }

    /// `operation` is as this pass left it.
    pub fn next(&self, operation: &Operation, resync: Duration) -> Next {
        if operation.is_running() {
            return self.next.within(LOOK_AGAIN).within(time_until(operation.deadline));
        }
        let period = if self.is_ready() { resync } else { resync.min(4 * LOOK_AGAIN) };
        self.next.within(period.mul_f64(rand::random_range(0.5..1.0)))
    }
}

pub(super) fn time_until(moment: Timestamp) -> Duration {
    Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default()
}
