//! Leader election on a Lease, by local monotonic clocks only.
//!
//! A leader acts until two fifths of the duration after it *sent* its last renewal. Anyone else, and the leader
//! itself once that time has passed, waits the whole duration from first *seeing* that renewal. The rest (9 s of the
//! default 15 s) is for the old leader's child programs to stop.

use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, PostParams, WatchEvent, WatchParams};

use super::request::{send, send_for};
use crate::leadership::{Leadership, Seat};
use crate::{Error, Result};

const NAME: &str = "sutler";

pub(crate) struct Election(Api<Lease>);

impl Election {
    pub fn new(client: kube::Client, namespace: &str) -> Election {
        Election(Api::namespaced(client, namespace))
    }

    pub fn campaign(&self, duration: Duration) -> Leadership {
        // The random part keeps a restarted pod from taking its predecessor's term for its own.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        Leadership::contested(|seat| Candidate { api: self.0.clone(), identity, duration, seat, seen: None }.run())
    }
}

/// The latest Lease that had a holder, and when it was first seen.
struct Sighting {
    lease: Lease,
    at: Instant,
}

struct Candidate {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    seat: Seat,
    seen: Option<Sighting>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    fn hold_time(&self) -> Duration {
        self.duration * 2 / 5
    }

    fn renew_interval(&self) -> Duration {
        self.duration / 10
    }

    async fn run(mut self) {
        let resigned = self.seat.resigned.clone();
        while !resigned.is_cancelled() {
            let step = if self.seat.is_held() { self.renew().await } else { self.contend().await };
            let pause = match step {
                Ok(()) if self.seat.is_held() => self.renew_interval(),
                Ok(()) | Err(Error::Conflict) => continue,
                Err(error) => {
                    tracing::warn!(%error, leading = self.seat.is_held(), "cannot reach the Lease");
                    self.renew_interval() / 2
                }
            };
            resigned.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "cannot give back the Lease");
        }
        self.seat.released.cancel();
    }

    async fn read(&mut self) -> Result<Option<Lease>> {
        let lease = send_for(NAME, self.api.get(NAME)).await?;
        if let Some(lease) = &lease {
            self.note(lease.clone());
        }
        Ok(lease)
    }

    fn note(&mut self, lease: Lease) {
        if holder(&lease).is_none() {
            self.seen = None;
        } else if self
            .seen
            .as_ref()
            .is_none_or(|seen| seen.lease.metadata.resource_version != lease.metadata.resource_version)
        {
            self.seen = Some(Sighting { lease, at: Instant::now() });
        }
    }

    /// How long the last holder seen is still waited for, even if its Lease has been deleted since.
    fn time_to_wait(&self) -> Duration {
        let Some(seen) = &self.seen else { return Duration::ZERO };
        let stated = seen.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let duration =
            stated.and_then(|seconds| u64::try_from(seconds).ok()).map_or(self.duration, Duration::from_secs);
        duration.saturating_sub(seen.at.elapsed())
    }

    async fn contend(&mut self) -> Result<()> {
        let lease = self.read().await?;
        let wait = self.time_to_wait();
        if wait.is_zero() {
            let until = self.claim(lease).await?;
            self.seat.begin(until);
            tracing::info!(identity = self.identity, "became the leader");
            return Ok(());
        }
        let version = lease.and_then(|lease| lease.metadata.resource_version).unwrap_or_default();
        self.seat.resigned.run_until_cancelled(tokio::time::timeout(wait, self.next_change(&version))).await;
        Ok(())
    }

    async fn next_change(&self, version: &str) {
        let params = WatchParams::default().fields(&format!("metadata.name={NAME}")).disable_bookmarks();
        let event = async { send(self.api.watch(&params, version)).await.ok()?.boxed().next().await?.ok() };
        // A Lease that has long been left alone is too old to watch from, so it is polled.
        if matches!(event.await, None | Some(WatchEvent::Error(_))) {
            tokio::time::sleep(self.renew_interval() / 2).await;
        }
    }

    async fn renew(&mut self) -> Result<()> {
        // Short enough to leave time for a second try.
        let patience = (self.hold_time() / 3).max(Duration::from_secs(1));
        let renewal = tokio::time::timeout(patience, self.try_renew()).await;
        renewal.map_err(|_| Error::unavailable("the Kubernetes API server did not renew the Lease in time"))?
    }

    async fn try_renew(&mut self) -> Result<()> {
        let until = match self.claim(self.seen.as_ref().map(|seen| seen.lease.clone())).await {
            // Either an earlier renewal arrived though its answer did not, or someone changed the Lease.
            Err(Error::Conflict) => {
                let lease = self.read().await?;
                if lease.as_ref().is_some_and(|lease| holder(lease) != Some(&self.identity)) {
                    tracing::warn!("the Lease was taken away");
                    self.seat.vacate();
                    return Ok(());
                }
                self.claim(lease).await?
            }
            claimed => claimed?,
        };
        self.seat.extend(until);
        Ok(())
    }

    /// Swaps our name into the Lease as it was read, and returns how long that allows us to act.
    async fn claim(&mut self, found: Option<Lease>) -> Result<Instant> {
        let exists = found.is_some();
        let mut lease = found.unwrap_or_default();
        lease.metadata.name = Some(NAME.into());
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);

        let sent = Instant::now();
        let written = if exists {
            send_for(NAME, self.api.replace(NAME, &PostParams::default(), &lease)).await?.ok_or(Error::Conflict)?
        } else {
            send(self.api.create(&PostParams::default(), &lease)).await?
        };
        self.note(written);
        Ok(sent + self.hold_time())
    }

    async fn release(&mut self) -> Result<()> {
        while let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == Some(&self.identity)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            match send(self.api.replace(NAME, &PostParams::default(), &lease)).await {
                Err(Error::Conflict) => {}
                released => return released.map(drop),
            }
        }
        Ok(())
    }
}
