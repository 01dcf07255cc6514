//! Waiting on conditions.

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

/// How long any one wait may take. It is long, because it only matters to a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// What a probe returns: `bool`, `Option` or `Result`.
pub trait Attempt {
    type Success;
    /// On failure, what was seen instead.
    fn outcome(self) -> Result<Self::Success, String>;
}

impl Attempt for bool {
    type Success = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Attempt for Option<T> {
    type Success = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Debug> Attempt for Result<T, E> {
    type Success = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats a probe until it succeeds: `eventually("the pod is gone", || async { ... }).await`.
pub async fn eventually<F: Future<Output: Attempt>>(
    what: &str,
    probe: impl FnMut() -> F,
) -> <F::Output as Attempt>::Success {
    within(PATIENCE, what, probe).await
}

/// `eventually`, with a limit of its own.
pub async fn within<F: Future<Output: Attempt>>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> <F::Output as Attempt>::Success {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    let mut last = "no answer".to_owned();
    while Instant::now() < deadline {
        let Ok(attempt) = timeout_at(deadline, probe()).await else { break };
        match attempt.outcome() {
            Ok(success) => return success,
            Err(seen) => last = seen,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
    panic!("gave up after {limit:?} waiting until {what}; last seen: {last}");
}
