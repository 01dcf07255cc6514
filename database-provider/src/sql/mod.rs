//! The `mysql` and `postgres` kinds: one life cycle, two dialects.

mod link;
mod mysql;
mod postgres;
mod spec;
#[cfg(test)]
mod tests;
mod verdict;

use std::{collections::HashMap, marker::PhantomData, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use sutler_compositions::{
    host::{Host, Router},
    kind::Kind,
    provider::{Deletion, Error, Observation, Provider, Request, Result, State},
};
use tokio::time::Instant;

use self::{
    link::Visit,
    mysql::Mysql,
    postgres::Postgres,
    spec::{Thing, Wish},
    verdict::{Found, Memo, judge},
};
use crate::server::{drift_check_delay, first_drift_check_delay};

/// How often to look for an observed thing that is not there yet.
const AWAIT_PERIOD: Duration = Duration::from_secs(10);

pub fn kinds() -> [Kind; 2] {
    [spec::kind(Mysql::KIND), spec::kind(Postgres::KIND)]
}

pub fn providers(router: &Arc<dyn Router>) -> [Arc<dyn Provider>; 2] {
    [Arc::new(Sql::<Mysql>::new(router)), Arc::new(Sql::<Postgres>::new(router))]
}

/// An administrator's session. Every step may be repeated.
#[async_trait]
trait Dialect: Sized + Send + 'static {
    const KIND: &str;
    /// The administrator, unless the spec names one.
    const ADMIN: &str;

    async fn open(visit: Visit<'_>) -> Result<Self>;
    async fn find(&mut self, visit: Visit<'_>) -> Result<Option<Found>>;
    /// Fails if the name is taken.
    async fn create(&mut self, visit: Visit<'_>) -> Result<()>;
    /// Marks the thing and makes it as wished.
    async fn configure(&mut self, visit: Visit<'_>) -> Result<()>;
    async fn remove(&mut self, visit: Visit<'_>) -> Result<()>;
    /// Removes what of ours was made for the thing, once that is gone or if it never came to be.
    async fn tidy(&mut self, _visit: Visit<'_>) -> Result<()> {
        Ok(())
    }
    async fn close(self);

    fn admin(wish: &Wish) -> &str {
        wish.server.user.as_deref().unwrap_or(Self::ADMIN)
    }
}

struct Sql<D> {
    router: Arc<dyn Router>,
    /// When each resource is next checked for drift.
    checks: Mutex<HashMap<String, Instant>>,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> Sql<D> {
    fn new(router: &Arc<dyn Router>) -> Self {
        Self { router: router.clone(), checks: Mutex::default(), dialect: PhantomData }
    }

    async fn visit<T>(
        &self,
        request: &Request,
        wish: &Wish,
        work: impl AsyncFnOnce(&mut D, Visit<'_>) -> Result<T>,
    ) -> Result<T> {
        let visit = Visit { wish, request, router: &*self.router };
        let whole = async {
            let mut session = D::open(visit).await?;
            let result = work(&mut session, visit).await;
            session.close().await;
            result
        };
        wish.server.in_time(whole).await
    }

    /// How long the last look still holds. After a restart, the first looks are spread out too.
    fn rest(&self, request: &Request, wish: &Wish, memo: &Memo) -> Option<Duration> {
        if request.operating || request.permits.repair || !memo.settled || memo.wish != wish.digest() {
            return None;
        }
        let now = Instant::now();
        let mut checks = self.checks.lock();
        let due = checks.entry(request.name.clone()).or_insert_with(|| now + first_drift_check_delay(request));
        (*due > now).then(|| *due - now)
    }

    fn report(&self, request: &Request, wish: &Wish, state: State, mut memo: Memo) -> Observation {
        let delay = if state == State::Absent { AWAIT_PERIOD } else { drift_check_delay(request) };
        self.checks.lock().insert(request.name.clone(), Instant::now() + delay);
        memo.settled = state == State::Current;
        observation(wish, state, &memo, delay)
    }
}

fn observation(wish: &Wish, state: State, memo: &Memo, recheck: Duration) -> Observation {
    let readable = json!({"name": wish.name});
    Observation { state, readable, memo: json!(memo), recheck: Some(recheck), ..Observation::default() }
}

/// Brings the thing in line with the wish, and returns the memo that says so.
async fn write<D: Dialect>(session: &mut D, visit: Visit<'_>, host: &dyn Host) -> Result<Memo> {
    let Visit { wish, request, .. } = visit;
    let mut memo: Memo = request.memo()?;
    if matches!(wish.thing, Thing::User(_)) && wish.name == D::admin(wish) {
        return Err(Error::permanent(format!("{} is the administrator", wish.title())));
    }
    let found = session.find(visit).await?;
    match judge(found.as_ref(), wish, &memo, request)? {
        State::Current => return Ok(memo),
        State::Lost(cause) if !request.permits.repair => return Err(Error::permanent(cause)),
        _ => {}
    }

    // A stranger stays one until its adoption has put the mark on it.
    memo.intent = found.as_ref().is_none_or(|found| found.is_ours(wish, &memo, request));
    memo.settled = false;
    host.checkpoint(json!(memo)).await?;
    if found.is_none()
        && let Err(error) = session.create(visit).await
    {
        if error.permanent {
            if !memo.made {
                // The first error is the one to report.
                let _ = session.tidy(visit).await;
            }
            // Nothing was made, so whatever has or gets this name is a stranger's.
            host.checkpoint(json!(Memo { intent: false, ..memo })).await?;
        }
        return Err(error);
    }
    session.configure(visit).await?;
    let found = session.find(visit).await?;
    let found = found.ok_or_else(|| Error::transient(format!("{} vanished while it was being made", wish.title())))?;
    Ok(Memo { intent: false, made: true, wish: wish.digest(), settings: found.digest(), settled: true })
}

#[async_trait]
impl<D: Dialect> Provider for Sql<D> {
    fn kind(&self) -> Kind {
        spec::kind(D::KIND)
    }

    async fn observe(&self, request: &Request, _host: &dyn Host) -> Result<Observation> {
        let wish = Wish::of(request)?;
        let mut memo: Memo = request.memo()?;
        if let Some(rest) = self.rest(request, &wish, &memo) {
            return Ok(observation(&wish, State::Current, &memo, rest));
        }
        let found = self.visit(request, &wish, async |session, visit| session.find(visit).await).await?;
        let state = if request.policy.observe {
            memo.wish = wish.digest();
            if found.is_some() { State::Current } else { State::Absent }
        } else {
            judge(found.as_ref(), &wish, &memo, request)?
        };
        Ok(self.report(request, &wish, state, memo))
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let wish = Wish::of(request)?;
        let memo = self.visit(request, &wish, async |session, visit| write(session, visit, host).await).await?;
        Ok(self.report(request, &wish, State::Current, memo))
    }

    async fn delete(&self, request: &Request, _host: &dyn Host) -> Result<Deletion> {
        let memo: Memo = request.memo()?;
        // Without an intent nothing was sent, so an order that failed on a wrong address or login can be withdrawn.
        if memo.intent || memo.made {
            let wish = Wish::of(request)?;
            let remove = async |session: &mut D, visit: Visit<'_>| {
                if session.find(visit).await?.is_some_and(|found| found.is_ours(&wish, &memo, request)) {
                    if wish.holds_data() && !request.permits.destroy {
                        return Err(Error::permanent(format!("{} holds data, and may not be dropped", wish.title())));
                    }
                    session.remove(visit).await?;
                }
                session.tidy(visit).await
            };
            self.visit(request, &wish, remove).await?;
        }
        self.forget(request).await;
        Ok(Deletion::Gone)
    }

    async fn forget(&self, request: &Request) {
        self.checks.lock().remove(&request.name);
    }
}
