//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::random::Random;

/// Pauses that double from 200 ms up to `longest`, and never run out.
pub(crate) fn backoff(longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_delay(longest).without_max_times()
}

/// The pause after so many earlier failures, a little shortened at random so that retries spread out.
pub(crate) fn pause_after(failures: u32, longest: Duration, random: &Random) -> Duration {
    backoff(longest).build().nth(failures.min(16) as usize).unwrap_or(longest).mul_f64(random.jitter(0.8))
}
