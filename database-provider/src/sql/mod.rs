//! The `mysql` and `postgres` kinds: one life cycle, two dialects.

mod bridge;
mod checks;
mod client;
mod migrations;
mod mysql;
mod postgres;
mod spec;
mod state;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::json;
use sutler_compositions::{
    host::{Host, Router},
    kind::Kind,
    provider::{Deletion, Error, Health, Observation, Provider, Request, Result, State},
};

use self::{
    checks::Checks,
    client::Context,
    migrations::{Migrations, Run},
    mysql::Mysql,
    postgres::Postgres,
    spec::{Desired, Object},
    state::{Found, Memo, state_of},
};
use crate::server::drift_check_delay;

/// How often to look for an observed database or user that is not there yet.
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
    /// The last step of `migrate`.
    const REVISION: u32;

    async fn open(context: Context<'_>) -> Result<Self>;
    async fn find(&mut self, context: Context<'_>) -> Result<Option<Found>>;
    /// Refuses what cannot or must not be done on this server, and changes nothing. A preview shows the refusal.
    async fn check_supported(&mut self, context: Context<'_>) -> Result<()>;
    async fn has_database(&mut self, name: &str) -> Result<bool>;
    /// For `Provider::uids`, of an object that exists and is ours.
    async fn uids(&mut self, desired: &Desired) -> Result<Vec<String>>;
    /// Fails if the name is taken.
    async fn create(&mut self, context: Context<'_>) -> Result<()>;
    /// Marks the object and makes it as desired.
    async fn configure(&mut self, context: Context<'_>, memo: &mut Memo, host: &dyn Host) -> Result<()>;
    /// One step, counted from 1. It runs after `configure`, and by itself on objects of earlier releases.
    async fn migrate(&mut self, context: Context<'_>, revision: u32, run: Run) -> Result<()>;
    async fn remove(&mut self, context: Context<'_>) -> Result<()>;
    /// Removes what Sutler made along with the object, once that is gone or if it was never created.
    async fn clean_up(&mut self, _context: Context<'_>) -> Result<()> {
        Ok(())
    }
    async fn close(self);

    fn admin(desired: &Desired) -> &str {
        desired.server.user.as_deref().unwrap_or(Self::ADMIN)
    }
}

struct Sql<D> {
    router: Arc<dyn Router>,
    checks: Checks,
    migrations: Migrations,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> Sql<D> {
    fn new(router: &Arc<dyn Router>) -> Self {
        Self {
            router: router.clone(),
            checks: Checks::default(),
            migrations: Migrations::default(),
            dialect: PhantomData,
        }
    }

    async fn with_session<T>(
        &self,
        request: &Request,
        desired: &Desired,
        work: impl AsyncFnOnce(&mut D, Context<'_>) -> Result<T>,
    ) -> Result<T> {
        let context = Context { desired, request, router: &*self.router };
        let whole = async {
            let mut session = D::open(context).await?;
            let result = work(&mut session, context).await;
            session.close().await;
            result
        };
        desired.server.in_time(whole).await
    }

    /// How long the last check still holds.
    fn time_to_next_check(
        &self,
        request: &Request,
        desired: &Desired,
        memo: &Memo,
        host: &dyn Host,
    ) -> Option<Duration> {
        let must_check =
            request.operating || request.permits.repair || !memo.settled || memo.applied != desired.digest();
        if must_check { None } else { self.checks.time_left(request, desired, host) }
    }

    /// Does all that is due, and returns the memo that says so.
    async fn write(&self, session: &mut D, context: Context<'_>, host: &dyn Host) -> Result<Memo> {
        let Context { desired, request, .. } = context;
        let mut memo: Memo = request.memo()?;
        if memo.granted.is_none() && memo.made && !memo.intent && memo.applied == desired.digest() {
            memo.granted = desired.grant();
        }
        let found = session.find(context).await?;
        match state_of(found.as_ref(), desired, &memo, request)? {
            State::Current if memo.revision >= D::REVISION => return Ok(memo),
            State::Current => {}
            State::Lost(cause) if !request.permits.repair => return Err(Error::permanent(cause)),
            _ => {
                make(session, context, found, &mut memo, host).await?;
                memo.revision = 0;
            }
        }
        let revision = self.migrations.run(session, context, memo.revision, Run::Real).await;
        let found = session.find(context).await?;
        let found =
            found.ok_or_else(|| Error::transient(format!("{} vanished while it was being made", desired.title())))?;
        let (applied, settings) = (desired.digest(), found.digest());
        Ok(Memo { intent: false, made: true, applied, settings, settled: true, revision, ..memo })
    }

    fn report(&self, request: &Request, desired: &Desired, state: State, memo: Memo, host: &dyn Host) -> Observation {
        let delay = if state == State::Absent { AWAIT_PERIOD } else { drift_check_delay(request) };
        self.checks.schedule(request, desired, delay, host);
        observation(desired, state, &memo, delay)
    }
}

fn observation(desired: &Desired, state: State, memo: &Memo, recheck: Duration) -> Observation {
    let readable = json!({"name": desired.name});
    Observation { state, readable, memo: json!(memo), recheck: Some(recheck), ..Observation::default() }
}

async fn check_supported<D: Dialect>(session: &mut D, context: Context<'_>) -> Result<()> {
    let desired = context.desired;
    if matches!(desired.object, Object::User(_)) && desired.name == D::admin(desired) {
        return Err(Error::permanent(format!("{} is the administrator", desired.title())));
    }
    session.check_supported(context).await
}

/// Brings the object in line with the spec.
async fn make<D: Dialect>(
    session: &mut D,
    context: Context<'_>,
    found: Option<Found>,
    memo: &mut Memo,
    host: &dyn Host,
) -> Result<()> {
    let Context { desired, request, .. } = context;
    check_supported(session, context).await?;

    // A stranger stays one until its adoption has put the mark on it.
    memo.intent = found.as_ref().is_none_or(|found| found.is_ours(desired, memo, request));
    memo.settled = false;
    host.checkpoint(json!(memo)).await?;
    if found.is_none()
        && let Err(error) = session.create(context).await
    {
        if error.permanent {
            if !memo.made {
                // The first error is the one to report.
                let _ = session.clean_up(context).await;
            }
            // Nothing was made, so whatever has or gets this name is a stranger's.
            memo.intent = false;
            host.checkpoint(json!(memo)).await?;
        }
        return Err(error);
    }
    session.configure(context, memo, host).await
}

async fn check<D: Dialect>(session: &mut D, context: Context<'_>, memo: &Memo) -> Result<(State, Health)> {
    let Context { desired, request, .. } = context;
    let found = session.find(context).await?;
    if request.policy.observe {
        return Ok((if found.is_some() { State::Current } else { State::Absent }, Health::Ready));
    }
    let state = state_of(found.as_ref(), desired, memo, request)?;
    if !matches!(state, State::Current | State::Lost(_)) {
        check_supported(session, context).await?;
    }
    if let (State::Drifted(_), Some(home)) = (&state, desired.home())
        && !session.has_database(home).await?
    {
        // Nothing can be put right until the database is repaired, which wakes its users.
        return Ok((State::Current, Health::Waiting(format!("its database {home:?} does not exist"))));
    }
    Ok((state, Health::Ready))
}

#[async_trait]
impl<D: Dialect> Provider for Sql<D> {
    fn kind(&self) -> Kind {
        spec::kind(D::KIND)
    }

    async fn observe(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let desired = Desired::of(request)?;
        let mut memo: Memo = request.memo()?;
        if let Some(left) = self.time_to_next_check(request, &desired, &memo, host) {
            return Ok(observation(&desired, State::Current, &memo, left));
        }
        let check = async |session: &mut D, context: Context<'_>| {
            let (state, health) = check(session, context, &memo).await?;
            // A step that is bound to fail leads to no `apply`, which would cost a write at each check.
            let can_migrate = state == State::Current
                && health == Health::Ready
                && !request.policy.observe
                && self.migrations.run(session, context, memo.revision, Run::Dry).await > memo.revision;
            Ok((if can_migrate { State::Outdated } else { state }, health))
        };
        let (state, health) = self.with_session(request, &desired, check).await?;
        if request.policy.observe {
            memo.applied = desired.digest();
        }
        memo.settled = state == State::Current && health == Health::Ready;
        Ok(Observation { health, ..self.report(request, &desired, state, memo, host) })
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let desired = Desired::of(request)?;
        let write = async |session: &mut D, context: Context<'_>| self.write(session, context, host).await;
        let memo = self.with_session(request, &desired, write).await?;
        if desired.holds_data() && request.memo::<Memo>()?.made {
            // A database that was made anew has none of its users' rights and settings.
            self.checks.check_users_now(&desired.name);
        }
        Ok(self.report(request, &desired, State::Current, memo, host))
    }

    async fn delete(&self, request: &Request, _host: &dyn Host) -> Result<Deletion> {
        let memo: Memo = request.memo()?;
        // Without an intent nothing was sent, so an order that failed on a wrong address or login can be withdrawn.
        if memo.intent || memo.made {
            let desired = Desired::of(request)?;
            let remove = async |session: &mut D, context: Context<'_>| {
                if session.find(context).await?.is_some_and(|found| found.is_ours(&desired, &memo, request)) {
                    if desired.holds_data() && !request.permits.destroy {
                        return Err(Error::permanent(format!(
                            "{} holds data, and may not be dropped",
                            desired.title()
                        )));
                    }
                    session.remove(context).await?;
                }
                session.clean_up(context).await
            };
            self.with_session(request, &desired, remove).await?;
        }
        self.forget(request).await;
        Ok(Deletion::Gone)
    }

    async fn uids(&self, request: &Request, _host: &dyn Host) -> Result<Vec<String>> {
        let (desired, memo) = (Desired::of(request)?, request.memo::<Memo>()?);
        let uids = async |session: &mut D, context: Context<'_>| match session.find(context).await? {
            Some(found) if found.is_ours(&desired, &memo, request) => session.uids(&desired).await,
            _ => Ok(Vec::new()),
        };
        self.with_session(request, &desired, uids).await
    }

    async fn forget(&self, request: &Request) {
        self.checks.forget(request);
        self.migrations.forget(request);
    }
}
