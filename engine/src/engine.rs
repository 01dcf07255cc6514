//! Puts the parts together, and runs the leader's whenever this replica leads.

use std::{sync::Arc, time::Duration};

use sutler_catalog::Catalog;
use sutler_compositions::{host::SecretReader, job::Jobs, kind::Kinds, provider::Provider};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::actions::Actions;
use crate::claims::Claims;
use crate::collector::Collector;
use crate::notifications::{Notifier, Webhooks};
use crate::operations::Operations;
use crate::planner::Planner;
use crate::previews::Previews;
use crate::queries::Queries;
use crate::reconciler::{Reconciler, Scheduler};
use crate::repository::{Election, Repository, Storage};
use crate::rollouts::Rollouts;
use crate::spares::Pools;
use crate::support::{Clock, Random, Settings};
use crate::transfer::Transfers;
use crate::uses::UsedInstances;

/// What the engine is wired to.
pub struct Parts {
    pub storage: Arc<dyn Storage>,
    pub election: Arc<dyn Election>,
    pub catalog: Arc<Catalog>,
    pub providers: Vec<Arc<dyn Provider>>,
    pub secret_reader: Arc<dyn SecretReader>,
    pub jobs: Arc<dyn Jobs>,
    pub webhooks: Arc<dyn Webhooks>,
    pub registry: prometheus::Registry,
    pub settings: Settings,
    pub clock: Clock,
    pub random: Random,
}

/// Dropping it stops all of it at once, as a crash would.
pub struct Engine {
    pub operations: Operations,
    pub queries: Queries,
    pub previews: Previews,
    pub rollouts: Rollouts,
    pub transfers: Transfers,
    pub claims: Claims,
    planner: Arc<Planner>,
    leader: Arc<Leader>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// The parts that only the leader runs.
struct Leader {
    repository: Arc<Repository>,
    audit_retention: Duration,
    election: Arc<dyn Election>,
    reconciler: Arc<Reconciler>,
    rollouts: Rollouts,
    actions: Arc<Actions>,
    transfers: Transfers,
    pools: Pools,
    collector: Collector,
    notifier: Arc<Notifier>,
    /// How long running passes may still take, once the engine has been told to stop.
    stopping: watch::Sender<Option<Duration>>,
    stopped: CancellationToken,
}

impl Engine {
    /// Returns once all records are loaded.
    pub async fn start(parts: Parts) -> Arc<Self> {
        let Parts {
            storage,
            election,
            catalog,
            mut providers,
            secret_reader,
            jobs,
            webhooks,
            registry,
            settings,
            clock,
            random,
        } = parts;
        let repository = Arc::new(Repository::new(storage, catalog, &settings, clock, random));
        let scheduler = Scheduler::start(repository.clone());
        let waking = scheduler.clone();
        let wakers = Box::new(move |subject, slug| waking.waker(subject, slug));
        let planner = Arc::new_cyclic(|planner| {
            providers.push(Arc::new(UsedInstances(planner.clone())));
            Planner::new(repository.clone(), providers, secret_reader, wakers)
        });
        let operations = Operations::new(planner.clone());
        let previews = Previews::new(planner.clone(), operations.clone());
        let rollouts = Rollouts::new(repository.clone(), operations.clone(), previews.clone(), election.clone());
        let transfers = Transfers::new(planner.clone(), jobs.clone(), &registry);
        let leader = Arc::new(Leader {
            repository: repository.clone(),
            audit_retention: settings.audit_retention,
            actions: Actions::new(planner.clone(), election.clone(), jobs, &registry),
            transfers: transfers.clone(),
            notifier: Notifier::new(planner.clone(), webhooks, &registry),
            pools: Pools::new(repository.clone(), operations.clone(), &registry),
            collector: Collector::new(repository.clone(), settings.clone()),
            reconciler: Arc::new(Reconciler::new(planner.clone(), election.clone(), scheduler, settings, &registry)),
            rollouts: rollouts.clone(),
            election,
            stopping: watch::channel(None).0,
            stopped: CancellationToken::new(),
        });
        let followed = repository.clone();
        let follow = AbortOnDropHandle::new(tokio::spawn(async move {
            let Repository { instances, bindings, action_logs, audit, .. } = &*followed;
            tokio::join!(instances.follow(), bindings.follow(), action_logs.follow(), audit.trail.indexes.follow());
        }));
        tokio::join!(repository.instances.loaded(), repository.bindings.loaded(), repository.action_logs.loaded());
        let _tasks = [follow, AbortOnDropHandle::new(tokio::spawn(leader.clone().run()))];
        let queries = Queries::new(planner.clone());
        let claims = Claims::new(repository, operations.clone(), queries.clone());
        Arc::new(Self { operations, queries, previews, rollouts, transfers, claims, planner, leader, _tasks })
    }

    /// Starts no more passes, gives the running ones `grace` to end, and hands leadership on once
    /// `programs_ended` says that their child programs have too.
    pub async fn stop(&self, grace: Duration, programs_ended: impl Future<Output = ()>) {
        self.leader.stopping.send_replace(Some(grace));
        self.leader.stopped.cancelled().await;
        programs_ended.await;
        self.leader.election.resign().await;
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.planner.repository.catalog()
    }

    pub fn catalog_changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.planner.repository.catalog.subscribe()
    }

    /// New orders use it. Instances stay on their revisions.
    pub fn set_catalog(&self, catalog: impl Into<Arc<Catalog>>) {
        self.planner.repository.catalog.send_replace(catalog.into());
    }

    pub fn kinds(&self) -> &Kinds {
        &self.planner.kinds
    }

    pub fn leadership(&self) -> &dyn Election {
        &*self.leader.election
    }

    /// Sets the gauges. Call it before each scrape.
    pub fn refresh_metrics(&self) {
        self.leader.reconciler.refresh_metrics();
        self.leader.actions.refresh_metrics();
        self.leader.pools.refresh_metrics();
    }
}

impl Leader {
    async fn run(self: Arc<Self>) {
        let _stopped = self.stopped.clone().drop_guard();
        let mut _renewal = None;
        loop {
            tokio::select! {
                biased;
                _ = self.told_to_stop() => return,
                () = self.election.acquired() => {}
            }
            tracing::info!("this replica leads");
            self.reconciler.lead(self.term()).await;
            tracing::info!("this replica no longer leads");
            if self.stopping.borrow().is_none() {
                let reconciler = self.reconciler.clone();
                _renewal = Some(AbortOnDropHandle::new(tokio::spawn(async move { reconciler.renew_sweeps().await })));
            }
        }
    }

    /// Runs the reconciler's neighbours until the term ends. Gives the grace, if the engine is stopping.
    async fn term(&self) -> Option<Duration> {
        tokio::select! {
            biased;
            grace = self.told_to_stop() => Some(grace),
            () = self.election.lost() => None,
            () = self.repository.audit.backfill(&self.repository.bindings, self.audit_retention) => None,
            () = self.rollouts.drive() => None,
            () = self.actions.lead() => None,
            () = self.transfers.keep_backing_up() => None,
            () = self.pools.keep() => None,
            () = self.collector.run() => None,
            () = self.notifier.run() => None,
        }
    }

    async fn told_to_stop(&self) -> Duration {
        self.stopping.subscribe().wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
    }
}
