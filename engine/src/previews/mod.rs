//! What a catalog, or an earlier revision, would do to every instance. It writes nothing.

mod normalizer;
mod report;
mod revisions;
mod run;

use std::{collections::BTreeMap, sync::Arc};

use sutler_catalog::{Catalog, Source};
use sutler_compositions::provider::Depth;

pub use self::{
    report::{ChangeGroup, FleetPreview, ServicePreview},
    revisions::{RevisionView, SHORTEST_PREFIX},
    run::PreviewRun,
};
use crate::operations::{Operations, Target, new_spec};
use crate::planner::Planner;
use crate::records::{Caller, Instance, InstanceFilter, PhaseName, Role, Spec};
use crate::repository::{LoadedRevision, Repository};
use crate::support::{Error, Result};

#[derive(Clone, Default)]
pub struct PreviewRequest {
    /// The candidate catalog. Absent means the one that is served.
    pub source: Option<Source>,
    /// Only this service, by name or id.
    pub service: Option<String>,
    /// Stored revisions of that service, by the start of their digests, in place of the catalog's.
    pub to: Vec<String>,
    pub filter: InstanceFilter,
    /// Use real secrets, chart `lookup` and OpenTofu.
    pub live: bool,
}

/// Where the instances of one plan are to go.
#[derive(Clone)]
pub(crate) struct Destination {
    pub loaded: Arc<LoadedRevision>,
    /// Absent if the plan has left the catalog.
    pub updates_to: Option<Vec<String>>,
}

/// Where a preview or a rollout would take the fleet.
pub(crate) struct Destinations {
    /// The id of the one service that it is about.
    pub service: Option<String>,
    /// By service id and plan id.
    pub by_plan: BTreeMap<(String, String), Destination>,
    /// It leads to revisions that were named, so other plans stay where they are.
    pub is_return: bool,
}

#[derive(Clone)]
pub struct Previews {
    repository: Arc<Repository>,
    planner: Arc<Planner>,
    operations: Operations,
    /// The engine's threads, as opposed to the web server's.
    runtime: tokio::runtime::Handle,
}

impl Previews {
    pub(crate) fn new(planner: Arc<Planner>, operations: Operations) -> Self {
        Self { repository: planner.repository.clone(), planner, operations, runtime: tokio::runtime::Handle::current() }
    }

    /// Returns after one look inside charts and modules for each group. `PreviewRun::refine` looks at the rest.
    pub async fn preview(&self, caller: &Caller, request: PreviewRequest) -> Result<PreviewRun> {
        let PreviewRequest { source, service, to, filter, live } = request;
        if live || caller.role != Role::Previewer {
            caller.must_be_operator(if live { "ask for a live preview" } else { "preview the whole fleet" })?;
        }
        let served = self.repository.catalog();
        let catalog = match source {
            Some(_) if !to.is_empty() => {
                return Err(Error::Invalid("preview a catalog or earlier revisions, not both".into()));
            }
            Some(source) => Arc::new(self.load_candidate(source, served.clone()).await?),
            None => served.clone(),
        };
        let destinations = self.destinations(&catalog, service.as_deref(), &to).await?;
        let mut run = PreviewRun::outline(self, &destinations, &filter, &[]).await?;
        run.notes = environment_notes(&served, &catalog);
        if live {
            // Unreviewed code may get to see real secrets here.
            self.repository.audit.answered(caller, "preview --live", None, Ok(())).await?;
        }
        run.sample(if live { Depth::Live } else { Depth::Guarded }).await?;
        Ok(run)
    }

    /// Only its revisions are used. Secrets and cluster logins are always read as the served Environment says.
    async fn load_candidate(&self, source: Source, served: Arc<Catalog>) -> Result<Catalog> {
        let kinds = self.planner.kinds.clone();
        let loaded = tokio::task::spawn_blocking(move || Catalog::load(&source.at_site_of(&served), &kinds)).await;
        loaded?.map_err(|faults| Error::Invalid(faults.to_string()))
    }

    pub(crate) async fn destinations(
        &self,
        catalog: &Arc<Catalog>,
        service: Option<&str>,
        to: &[String],
    ) -> Result<Destinations> {
        let service = service.map(|name| self.service_id(catalog, name)).transpose()?;
        let mut destinations = BTreeMap::new();
        if to.is_empty() {
            for offered in catalog.services.iter().filter(|it| service.as_ref().is_none_or(|id| *id == it.id)) {
                for plan in &offered.plans {
                    let destination = Destination {
                        loaded: self.repository.revisions.peek(catalog, plan)?,
                        updates_to: Some(plan.updates_to.clone()),
                    };
                    destinations.insert((offered.id.clone(), plan.id.clone()), destination);
                }
            }
            return Ok(Destinations { service, by_plan: destinations, is_return: false });
        }
        let id = service.clone().ok_or_else(|| Error::Invalid("name the service that the revisions are of".into()))?;
        for loaded in self.named_revisions(catalog, &id, to).await? {
            let revision = loaded.revision.clone();
            let plan = catalog.service(&id).and_then(|service| service.plan(&revision.plan_id));
            let destination = Destination { loaded, updates_to: plan.map(|plan| plan.updates_to.clone()) };
            if destinations.insert((id.clone(), revision.plan_id.clone()), destination).is_some() {
                return Err(Error::Invalid(format!(
                    "two of the revisions are of plan {}; name one for each plan",
                    revision.plan
                )));
            }
        }
        Ok(Destinations { service, by_plan: destinations, is_return: true })
    }

    /// A service that has left the catalog is still known by its instances.
    pub(crate) fn service_id(&self, catalog: &Catalog, name: &str) -> Result<String> {
        let of_instances = || {
            let instances = self.repository.instances.all();
            let found = instances.iter().find(|it| it.spec.service == name || it.spec.service_id == name);
            found.map(|instance| instance.spec.service_id.clone())
        };
        let id = catalog.service(name).map(|service| service.id.clone()).or_else(of_instances);
        id.ok_or_else(|| Error::NotFound(format!("there is no service '{name}'")))
    }

    /// The update that takes an instance to a destination, with all else as it is.
    pub(crate) async fn target_at(
        &self,
        instance: &Instance,
        destination: &Destination,
        depth: Depth,
    ) -> Result<Target> {
        let (now, loaded) = (&instance.spec, destination.loaded.clone());
        let updates_to = destination.updates_to.as_ref().unwrap_or(&now.updates_to);
        let spec = new_spec(&loaded, updates_to, now.params.clone(), now.context.clone());
        let spec = Spec { reserved: now.reserved.clone(), uses: now.uses.clone(), ..spec };
        // The checks evaluate the destination with the real parameters. The preview repeats most with placeholders.
        if depth == Depth::Guarded
            && !self.repository.revisions.get(&now.revision).await?.schema.secrets(&now.params).is_empty()
        {
            return Ok(Target { spec, loaded });
        }
        self.operations.check_target(instance, spec, loaded).await
    }
}

/// Why a rollout passes an instance by.
pub(crate) fn hindrance(instance: &Instance) -> Option<&'static str> {
    match instance.standing() {
        PhaseName::Paused => Some("it is paused"),
        PhaseName::Lost => Some("it has lost data, and waits for a repair"),
        PhaseName::Failed => Some("it never became ready"),
        PhaseName::Deleting | PhaseName::Deleted => Some("it is being deleted"),
        _ => None,
    }
}

fn environment_notes(served: &Catalog, candidate: &Catalog) -> Vec<String> {
    let (served, candidate) = (&served.environment, &candidate.environment);
    let parts = [("secrets", served.secrets != candidate.secrets), ("clusters", served.clusters != candidate.clusters)];
    let note = |part| format!("The Environment's {part} change. This preview used those that are served now.");
    parts.into_iter().filter(|(_, differs)| *differs).map(|(part, _)| note(part)).collect()
}
