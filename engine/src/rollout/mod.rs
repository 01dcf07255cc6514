//! Moves a service's instances to another revision. Any replica records a rollout, and the leader drives it.

mod automatic;
mod drive;
mod record;
mod revisions;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
pub(crate) use record::History;
use record::Run;
pub use record::{Rollout, RolloutRoute, RolloutState};
pub use revisions::RevisionView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_catalog::Catalog;
use sutler_compositions::{digest, provider::Depth};
use sutler_store::Kind;

use crate::{Caller, Engine, Error, Result, Survey, fleet::Course};

const DEFAULT_BATCH: usize = 5;
const LARGEST_BATCH: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RolloutOrder {
    /// From a preview. The rollout is refused if the change is no longer that one.
    pub fingerprint: Option<String>,
    /// Stored revisions, by the start of their digests and at most one for each plan, in place of the catalog's.
    pub to: Vec<String>,
    /// What it may remove or replace: addresses, and `credentials`.
    pub allow: Vec<String>,
    /// How many instances move at once, after the first. 5 unless given.
    pub batch_size: Option<usize>,
}

impl Engine {
    /// Gives `None` if every instance is there already.
    pub async fn start_rollout(&self, caller: &Caller, service: &str, order: &RolloutOrder) -> Result<Option<Rollout>> {
        let answer = async {
            caller.must_be_operator("start a rollout")?;
            let Some((id, run)) = self.prepare_rollout(caller, service, order).await? else { return Ok(None) };
            if run.rollout.state == RolloutState::Failed {
                return Err(Error::Unsupported(run.rollout.message));
            }
            self.edit_history(&id, |history| history.add(run.clone())).await.map(Some)
        };
        let answer = answer.await;
        let flags = [("to", &order.to), ("allow", &order.allow)];
        let flags =
            flags.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!(" --{flag} {value}")));
        self.audited(caller, &format!("rollout {service}{}", flags.collect::<String>()), None, answer).await
    }

    /// Gives the service's id and the run, which has failed already if a preview objects to it.
    async fn prepare_rollout(
        &self,
        caller: &Caller,
        service: &str,
        order: &RolloutOrder,
    ) -> Result<Option<(String, Run)>> {
        let batch_size = order.batch_size.unwrap_or(DEFAULT_BATCH);
        if !(1..=LARGEST_BATCH).contains(&batch_size) {
            return Err(Error::Invalid(format!("the batch size must be from 1 to {LARGEST_BATCH}")));
        }
        let catalog = self.catalog();
        let id = self.service_id(&catalog, service)?;
        self.history(&id).await?.0.must_be_idle()?;
        let course = self.course(&catalog, Some(&id), &order.to).await?;
        let mut survey = Survey::outline(self, &course).await?;
        let fingerprint = survey.fingerprint(&id).map(str::to_owned);
        check_fingerprint(order.fingerprint.as_deref(), fingerprint.as_deref())?;
        let Some(fingerprint) = fingerprint else { return Ok(None) };
        survey.sample(Depth::Live).await?;
        let routes = routes(&survey, &course, &id);
        let rollout = Rollout {
            service: catalog.service(&id).map_or(service, |service| &service.name).to_owned(),
            number: 0,
            state: RolloutState::Running,
            message: String::new(),
            requested_by: caller.name.clone(),
            started_at: Timestamp::now(),
            finished_at: None,
            fingerprint,
            routes,
            is_return: course.is_return,
            allow: order.allow.clone(),
            batch_size,
            total: survey.members().count(),
            moved: 0,
            moving: Vec::new(),
            failed: Vec::new(),
            skipped: Vec::new(),
            skipped_count: 0,
        };
        let updates_to =
            course.destinations.iter().filter_map(|((_, plan), it)| Some((plan.clone(), it.updates_to.clone()?)));
        let mut run = Run {
            rollout,
            catalog: catalog_state(&catalog, &id),
            updates_to: updates_to.collect(),
            proven: BTreeSet::new(),
            starts: Vec::new(),
        };
        match objection(&survey, &order.allow) {
            Some(objection) => run.end(RolloutState::Failed, objection),
            None => self.shelve(&catalog, &id, &run.rollout.routes).await?,
        }
        Ok(Some((id, run)))
    }

    /// Stores the revisions that it leads to, or keeps them from being collected before it is recorded.
    async fn shelve(&self, catalog: &Catalog, service_id: &str, routes: &[RolloutRoute]) -> Result<()> {
        let plans = catalog.service(service_id).map_or(&[][..], |service| &service.plans);
        for digest in routes.iter().map(|route| &route.to).collect::<BTreeSet<_>>() {
            match plans.iter().find(|plan| plan.digest == *digest) {
                Some(plan) => self.shelf.put(catalog, plan).await?,
                None => self.shelf.renew(digest, &self.shelf.get(digest).await?.revision).await?,
            }
        }
        Ok(())
    }

    /// Updates that have begun go on to their end.
    pub async fn cancel_rollout(&self, caller: &Caller, service: &str) -> Result<Rollout> {
        let answer = async {
            caller.must_be_operator("cancel a rollout")?;
            let cancel = |history: &mut History| {
                let run = history
                    .running()
                    .ok_or_else(|| Error::NotFound(format!("no rollout of {service} is under way")))?;
                run.end(RolloutState::Cancelled, format!("cancelled by {}", caller.name));
                Ok(run.rollout.clone())
            };
            self.edit_history(&self.service_id(&self.catalog(), service)?, cancel).await
        };
        let answer = answer.await;
        self.audited(caller, &format!("rollout {service} --cancel"), None, answer).await
    }

    /// The last ten of each service, newest first.
    pub async fn rollouts(&self, caller: &Caller, service: Option<&str>) -> Result<Vec<Rollout>> {
        caller.must_be_operator("see rollouts")?;
        let histories = match service {
            Some(service) => vec![self.history(&self.service_id(&self.catalog(), service)?).await?.0],
            None => self.read_all::<History>(Kind::Rollout).await?.into_iter().map(|(_, history)| history).collect(),
        };
        let mut rollouts: Vec<_> =
            histories.into_iter().flat_map(|history| history.runs).map(|run| run.rollout).collect();
        rollouts.sort_by_key(|rollout| std::cmp::Reverse(rollout.started_at));
        Ok(rollouts)
    }
}

fn check_fingerprint(previewed: Option<&str>, now: Option<&str>) -> Result<()> {
    let Some(previewed) = previewed.filter(|previewed| Some(*previewed) != now) else { return Ok(()) };
    let instead =
        if now.is_some() { "the catalog or the instances have changed" } else { "no instance would move now" };
    Err(Error::VersionConflict(format!(
        "the change is no longer the one previewed as {previewed}: {instead}; see that the broker serves the catalog \
         that you previewed, and preview again"
    )))
}

fn routes(survey: &Survey, course: &Course, service_id: &str) -> Vec<RolloutRoute> {
    let specs: BTreeMap<_, _> =
        survey.members().map(|(instance, _)| (&instance.spec.revision, &instance.spec)).collect();
    let routes = specs.into_values().filter_map(|spec| {
        let pinned = &course.destinations.get(&(service_id.to_owned(), spec.plan_id.clone()))?.pinned;
        Some(RolloutRoute {
            plan: pinned.revision.plan.clone(),
            from: spec.revision.clone(),
            to: pinned.digest.clone(),
        })
    });
    routes.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Each update is checked again when its turn comes. This spares the fleet a rollout that is bound to stop halfway.
fn objection(survey: &Survey, allow: &[String]) -> Option<String> {
    let settled = survey.members().filter(|(it, _)| it.hindrance().is_none() && !it.work.operation.is_running());
    let mut objected =
        settled.map(|(instance, plan)| (instance, plan.objections(allow))).filter(|(_, it)| !it.is_empty());
    let (first, objections) = objected.next()?;
    let others = match objected.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!("refused for '{}'{others}: {}; nothing was changed", first.display_name(), objections.join("; ")))
}

fn catalog_state(catalog: &Catalog, service_id: &str) -> String {
    let plans = catalog.service(service_id).into_iter().flat_map(|service| &service.plans);
    digest::of_json(&json!(plans.map(|plan| &plan.digest).collect::<BTreeSet<_>>()))
}
