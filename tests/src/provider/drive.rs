//! Drives a provider as the reconciler does. The memo lives in the host: `Request::memo` is filled in from there.
//! Nothing polls, so a provider that forgets to arrange a wake-up fails its test.

use std::time::Duration;

use sutler_compositions::provider::{Deletion, Error, Health, Observation, Provider, Request, Result, State};
use tokio::time::{Instant, timeout};

use super::MemoryHost;
use crate::wait::PATIENCE;

const RETRY: Duration = Duration::from_millis(200);

/// One `observe`, whose memo is stored.
pub async fn observe(provider: &dyn Provider, request: &Request, host: &MemoryHost) -> Result<Observation> {
    let seen = provider.observe(&host.current(request), host).await?;
    host.set_memo(seen.memo.clone());
    Ok(seen)
}

/// One `apply`, whose memo is stored.
pub async fn apply(provider: &dyn Provider, request: &Request, host: &MemoryHost) -> Result<Observation> {
    let seen = provider.apply(&host.current(request), host).await?;
    host.set_memo(seen.memo.clone());
    Ok(seen)
}

/// Observes and applies until the resource is current and ready. Transient errors are retried. A permanent one,
/// `Health::Failed` and `State::Lost` without `Permits::repair` are returned as a permanent error.
pub async fn converge(provider: &dyn Provider, request: &Request, host: &MemoryHost) -> Result<Observation> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (reason, recheck) = match pass(provider, request, host).await {
            Err(error) if error.permanent => return Err(error),
            Err(error) => (error.message, Some(RETRY)),
            Ok(seen) => match (&seen.state, &seen.health) {
                (State::Lost(cause), _) | (_, Health::Failed(cause)) => return Err(Error::permanent(cause)),
                (State::Current, Health::Ready) => return Ok(seen),
                (_, Health::Waiting(reason)) => (reason.clone(), seen.recheck),
                (state, Health::Ready) => (format!("{state:?}"), seen.recheck),
            },
        };
        pause(host, recheck, deadline, &reason).await;
    }
}

async fn pass(provider: &dyn Provider, request: &Request, host: &MemoryHost) -> Result<Observation> {
    let seen = observe(provider, request, host).await?;
    let has_work = match seen.state {
        State::Current => false,
        State::Lost(_) => request.permits.repair,
        State::Absent | State::Outdated | State::Drifted(_) => true,
    };
    if has_work && !request.policy.observe { apply(provider, request, host).await } else { Ok(seen) }
}

/// Deletes, with `Permits::destroy`, until the resource is gone. Transient errors are retried.
pub async fn destroy(provider: &dyn Provider, request: &Request, host: &MemoryHost) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let mut request = request.clone();
    request.permits.destroy = true;
    loop {
        match provider.delete(&host.current(&request), host).await {
            Ok(Deletion::Gone | Deletion::Kept(_)) => return Ok(()),
            Ok(Deletion::Waiting(reason)) => pause(host, None, deadline, &reason).await,
            Err(error) if error.permanent => return Err(error),
            Err(error) => pause(host, Some(RETRY), deadline, &error.message).await,
        }
    }
}

async fn pause(host: &MemoryHost, recheck: Option<Duration>, deadline: Instant, reason: &str) {
    let left = deadline.saturating_duration_since(Instant::now());
    let _ = timeout(recheck.map_or(left, |recheck| recheck.min(left)), host.wake_up()).await;
    assert!(Instant::now() < deadline, "the provider did not finish, or arranged no wake-up: {reason}");
}
