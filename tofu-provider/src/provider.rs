//! The `Provider`, and how a resource stands.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::{Value, json};
use sutler_compositions::{
    diff::Masking,
    host::{Host, Runner},
    kind::Kind,
    provider::{Comparison, Deletion, Depth, Forecast, Health, Observation, Part, Provider, Request, Result, State},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    memo::{Finding, Memo},
    plugins::{self, Cache, Plugins},
    pool::Pool,
    schedule::Schedule,
    settings::Settings,
    spec::{self, Spec},
    workspace::{Purpose, Workspace},
};

/// The longest that a due check waits before it asks for a slot again.
const POSTPONEMENT: Duration = Duration::from_secs(60);

pub struct Tofu {
    pub runner: Arc<dyn Runner>,
    pub settings: Settings,
    pub pool: Pool,
    pub plugins: Plugins,
    /// The runs that may have a newer state than the store.
    pub changes_under_way: TaskTracker,
    pub stopping: CancellationToken,
    schedule: Schedule,
    /// Holds the work folders.
    pub runs: PathBuf,
}

impl Tofu {
    pub fn new(runner: Arc<dyn Runner>, cache_dir: PathBuf, settings: Settings) -> Self {
        // Runs have another working folder than Sutler.
        let folder = std::path::absolute(&cache_dir).unwrap_or(cache_dir).join("tofu");
        let runs = folder.join("runs");
        Self {
            runner,
            pool: Pool::new(settings.runs),
            plugins: Plugins::new(Cache::new(&folder, runs.clone(), settings.cache_size)),
            settings,
            changes_under_way: TaskTracker::new(),
            stopping: CancellationToken::new(),
            schedule: Schedule::default(),
            runs,
        }
    }

    /// Plans, if the check is due and holds up nobody.
    async fn check_for_drift(&self, spec: &Spec, request: &Request, memo: &mut Memo, host: &dyn Host) -> Result<()> {
        let due = spec.check_interval()?.is_some_and(|interval| self.schedule.wait(&request.name, interval).is_zero());
        if !due || request.operating || request.urgent {
            return Ok(());
        }
        let Some(_slot) = self.pool.spare_slot() else { return Ok(()) };
        let mut opened = memo.clone();
        let plan =
            async { Workspace::open(self, Purpose::Plan, spec, request, &mut opened, host).await?.plan().await }.await;
        self.schedule.checked(&request.name);
        match plan {
            Ok(plan) => (memo.finding, memo.providers) = (plan.finding(spec, request), opened.providers),
            // The first failure is kept, since the text of the next differs by its request id.
            Err(error) => {
                tracing::warn!(resource = request.name, "a drift check failed; `sutler explain` shows why");
                memo.finding.get_or_insert(Finding::CheckFailed(error.message));
            }
        }
        Ok(())
    }

    fn observation(&self, state: State, spec: &Spec, request: &Request, memo: &Memo) -> Result<Observation> {
        let outputs = Value::Object(memo.outputs.clone());
        let recheck = spec.check_interval()?.map(|interval| match self.schedule.wait(&request.name, interval) {
            Duration::ZERO => interval.min(POSTPONEMENT).mul_f64(rand::random_range(0.5..1.0)),
            wait => wait,
        });
        let parts = match &memo.finding {
            Some(Finding::CheckFailed(cause)) => {
                vec![Part { name: "drift check".into(), health: Health::Failed(cause.clone()) }]
            }
            _ => Vec::new(),
        };
        Ok(Observation {
            state,
            health: Health::Ready,
            secrets: memo.secrets().within(&outputs),
            readable: json!({"outputs": outputs}),
            memo: memo.to_value(),
            parts,
            recheck,
        })
    }
}

#[async_trait]
impl Provider for Tofu {
    fn kind(&self) -> Kind {
        spec::kind()
    }

    async fn observe(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let spec = Spec::of(request)?;
        let mut memo: Memo = request.memo()?;
        let wanted = memo.fingerprint(&spec, request, host);
        // Another login, provider or provider setting is planned with at the next operation or check, and is no change
        // itself.
        let unchanged = match &memo.applied {
            Some(applied) if request.operating => {
                *applied == wanted && plugins::are_applied(&spec, &memo, host).await?
            }
            applied => applied.as_ref().is_some_and(|applied| applied.inputs == wanted.inputs),
        };
        if unchanged && !request.permits.repair {
            self.check_for_drift(&spec, request, &mut memo, host).await?;
        }
        let state = match &memo.finding {
            _ if memo.key.is_empty() => State::Absent,
            // A repair looks now, without waiting for the next check.
            _ if !unchanged || request.permits.repair => State::Outdated,
            Some(Finding::Lost(loss)) => State::Lost(loss.clone()),
            Some(Finding::Drifted(drift)) => State::Drifted(drift.clone()),
            _ => State::Current,
        };
        if state != State::Current {
            memo.begin(request);
        }
        self.observation(state, &spec, request, &memo)
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let spec = Spec::of(request)?;
        let memo = self.converge(&spec, request, host).await?;
        self.schedule.checked(&request.name);
        self.observation(State::Current, &spec, request, &memo)
    }

    async fn delete(&self, request: &Request, host: &dyn Host) -> Result<Deletion> {
        self.destroy(request, host).await?;
        self.forget(request).await;
        Ok(Deletion::Gone)
    }

    async fn preview(&self, request: &Request, comparison: Comparison<'_>, host: &dyn Host) -> Result<Forecast> {
        let spec = Spec::of(request)?;
        match comparison.depth {
            Depth::Guarded => Ok(Forecast::default()),
            Depth::Live => {
                Ok(Forecast { masking: Masking::Values, ..self.changes(&spec, request, host).await?.into() })
            }
        }
    }

    async fn forget(&self, request: &Request) {
        self.schedule.forget(&request.name);
    }

    async fn wind_down(&self) {
        self.stopping.cancel();
        self.changes_under_way.close();
        self.changes_under_way.wait().await;
    }
}
