//! Previews many instances in three steps: an outline of each, which takes no request or program; a look inside the
//! charts and modules of one instance of each outline; and then of all others.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use sutler_compositions::{digest, provider::Depth};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Destination, Destinations, Previews, hindrance,
    normalizer::DiffNormalizer,
    report::{ChangeGroup, FleetPreview, ServicePreview},
};
use crate::planner::{ChangePlan, PreviewOptions};
use crate::records::{Binding, Instance, InstanceFilter, InstanceRef, PhaseName};
use crate::support::{Error, Result};

const OUTLINES_AT_ONCE: usize = 8;
/// Few enough to leave Helm's pool to orders and binds.
const LOOKS_AT_ONCE: usize = 4;
const FINGERPRINT_LENGTH: usize = 16;

/// A preview that is under way.
pub struct PreviewRun {
    previews: Previews,
    /// What the operator allows, which decides what providers say of a change.
    allow: Arc<[String]>,
    /// By service id, without groups.
    services: BTreeMap<String, ServicePreview>,
    members: Vec<Member>,
    /// Indexes of the members that have only their group's first look so far.
    unchecked: Vec<usize>,
    depth: Depth,
    pub(super) notes: Vec<String>,
}

/// One instance that would move.
#[derive(Clone)]
struct Move {
    instance: Arc<Instance>,
    destination: Destination,
    templates: Arc<str>,
}

struct Member {
    way: Move,
    outline: Arc<Finding>,
    finding: Arc<Finding>,
}

struct Finding {
    plan: ChangePlan,
    digest: String,
}

impl PreviewRun {
    /// Outlines are always guarded, so that every kind of preview arrives at the same fingerprint.
    pub(crate) async fn outline(
        previews: &Previews,
        destinations: &Destinations,
        filter: &InstanceFilter,
        allow: &[String],
    ) -> Result<Self> {
        let mut run = Self {
            previews: previews.clone(),
            allow: allow.into(),
            services: BTreeMap::new(),
            members: Vec::new(),
            unchecked: Vec::new(),
            depth: Depth::Guarded,
            notes: Vec::new(),
        };
        let moves = run.sort_out(destinations, filter).await?;
        let outlines = run.examine(moves.clone(), Depth::Guarded, false).await?;
        let members = moves.into_iter().zip(outlines);
        run.members = members.map(|(way, outline)| Member { way, finding: outline.clone(), outline }).collect();
        run.take_fingerprints().await?;
        Ok(run)
    }

    /// Gives the instances that would move, the soundest first, and notes the others.
    async fn sort_out(&mut self, destinations: &Destinations, filter: &InstanceFilter) -> Result<Vec<Move>> {
        let (mut instances, catalog) = (self.previews.repository.instances.all(), self.previews.repository.catalog());
        instances.retain(|it| {
            it.is_in_fleet()
                && filter.admits(it, &catalog)
                && destinations.service.as_ref().is_none_or(|id| *id == it.spec.service_id)
        });
        instances.sort_by_key(|instance| (instance.standing() != PhaseName::Ready, instance.common.created_at));
        let mut templates: HashMap<String, Arc<str>> = HashMap::new();
        let mut moves = Vec::new();
        for instance in instances {
            let spec = &instance.spec;
            let service = self.services.entry(spec.service_id.clone()).or_default();
            let Some(destination) = destinations.by_plan.get(&(spec.service_id.clone(), spec.plan_id.clone())) else {
                if service.service.is_empty() {
                    service.service.clone_from(&spec.service);
                }
                let orphan = (!destinations.is_return)
                    .then(|| instance.remark(format!("plan {} is not in the catalog", spec.plan)));
                service.orphaned.extend(orphan);
                continue;
            };
            service.service.clone_from(&destination.loaded.revision.service);
            if spec.revision == destination.loaded.digest {
                service.current += 1;
                continue;
            }
            service.skipped.extend(hindrance(&instance).map(|reason| instance.remark(reason)));
            if instance.common.is_removing() || instance.standing() == PhaseName::Failed {
                continue;
            }
            if !templates.contains_key(&spec.revision) {
                let current = self.previews.repository.revisions.get(&spec.revision).await?;
                let text = json!([current.revision.blueprint, destination.loaded.revision.blueprint]).to_string();
                templates.insert(spec.revision.clone(), text.into());
            }
            moves.push(Move {
                templates: templates[&spec.revision].clone(),
                destination: destination.clone(),
                instance,
            });
        }
        Ok(moves)
    }

    /// Covers each distinct combination of revisions, parameters and outline. So an instance that comes or goes
    /// makes no difference as long as another like it was previewed.
    async fn take_fingerprints(&mut self) -> Result<()> {
        let mut cases: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for Member { way, outline, .. } in &self.members {
            let spec = &way.instance.spec;
            let cases = cases.entry(&spec.service_id).or_default();
            cases.insert(format!("{} {}", spec.revision, way.destination.loaded.digest));
            // The outline of a busy instance shifts from one moment to the next.
            if way.instance.common.operation.is_running() {
                continue;
            }
            let mut params =
                self.previews.repository.revisions.get(&spec.revision).await?.schema.without_secrets(&spec.params);
            params.remove(sutler_catalog::PARENT_REFERENCE);
            let case = json!([spec.revision, way.destination.loaded.digest, params, outline.digest]);
            cases.insert(digest::of_json(&case));
        }
        for (id, service) in &mut self.services {
            service.fingerprint =
                cases.get(id.as_str()).map(|it| digest::of_json(&json!(it))[..FINGERPRINT_LENGTH].to_owned());
        }
        Ok(())
    }

    /// Looks inside one instance for each outline, and takes its finding for the others.
    pub(crate) async fn sample(&mut self, depth: Depth) -> Result<()> {
        self.depth = depth;
        let mut alike: BTreeMap<(String, String), Vec<usize>> = BTreeMap::new();
        for (index, Member { way, outline, .. }) in self.members.iter().enumerate() {
            // Placeholders can hide a change that real secrets would show.
            if depth == Depth::Live || !outline.plan.changes.is_empty() {
                alike.entry((way.instance.spec.revision.clone(), outline.digest.clone())).or_default().push(index);
            }
        }
        let firsts = alike.values().map(|indexes| self.members[indexes[0]].way.clone()).collect();
        let findings = self.examine(firsts, depth, true).await?;
        for (indexes, finding) in alike.into_values().zip(findings) {
            indexes.iter().for_each(|index| self.members[*index].finding = finding.clone());
            self.unchecked.extend(&indexes[1..]);
        }
        Ok(())
    }

    /// Looks inside a few more instances, and tells how many are left.
    pub async fn refine(&mut self) -> Result<usize> {
        let indexes = self.unchecked.split_off(self.unchecked.len().saturating_sub(4 * LOOKS_AT_ONCE));
        let moves = indexes.iter().map(|index| self.members[*index].way.clone()).collect();
        let findings = self.examine(moves, self.depth, true).await?;
        for (index, finding) in indexes.into_iter().zip(findings) {
            if self.members[index].finding.digest != finding.digest {
                self.members[index].finding = finding;
            }
        }
        Ok(self.unchecked.len())
    }

    /// Equal findings are kept once.
    async fn examine(&self, moves: Vec<Move>, depth: Depth, inside: bool) -> Result<Vec<Arc<Finding>>> {
        let (previews, allow) = (self.previews.clone(), if inside { self.allow.clone() } else { Arc::default() });
        let spawn = move |way: Move| {
            let (own, allow) = (previews.clone(), allow.clone());
            let examine = async move {
                way.examine(&own, PreviewOptions { depth, inside, allow: &allow, operating: false }).await
            };
            AbortOnDropHandle::new(previews.runtime.spawn(examine))
        };
        let mut examined =
            stream::iter(moves).map(spawn).buffered(if inside { LOOKS_AT_ONCE } else { OUTLINES_AT_ONCE });
        let (mut findings, mut distinct) = (Vec::new(), HashMap::new());
        while let Some(finding) = examined.try_next().await? {
            findings.push(Arc::clone(distinct.entry(finding.digest.clone()).or_insert_with(|| Arc::new(finding))));
        }
        Ok(findings)
    }

    /// The instances that would move, each with its change as far as it is known.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&Instance, &ChangePlan)> {
        self.members.iter().map(|member| (&*member.way.instance, &member.finding.plan))
    }

    pub(crate) fn fingerprint(&self, service_id: &str) -> Option<&str> {
        self.services.get(service_id)?.fingerprint.as_deref()
    }

    pub fn report(&self) -> FleetPreview {
        let mut groups: BTreeMap<(&str, &str), ChangeGroup> = BTreeMap::new();
        for Member { way, finding, .. } in &self.members {
            let empty = || ChangeGroup {
                plans: Vec::new(),
                instances: Vec::new(),
                dependants: Vec::new(),
                change: finding.plan.clone(),
            };
            let group = groups.entry((&way.instance.spec.service_id, &finding.digest)).or_insert_with(empty);
            group.instances.push(way.instance.named());
            let users = way.instance.bindings.values().filter_map(|binding| binding.user.as_ref());
            let keys = users.map(|id| InstanceRef::new(&way.instance.common.owner.platform, id).key());
            group
                .dependants
                .extend(keys.filter_map(|key| self.previews.repository.instances.cached(&key)).map(|it| it.named()));
            if let Err(place) = group.plans.binary_search(&way.instance.spec.plan) {
                group.plans.insert(place, way.instance.spec.plan.clone());
            }
        }
        let mut services = self.services.clone();
        for ((id, _), mut group) in groups {
            group.instances.sort();
            group.dependants.sort();
            group.dependants.dedup();
            services.entry(id.to_owned()).or_default().groups.push(group);
        }
        let mut services: Vec<_> = services.into_values().collect();
        services.sort_by(|a, b| a.service.cmp(&b.service));
        services
            .iter_mut()
            .for_each(|service| service.groups.sort_by_key(|group| std::cmp::Reverse(group.instances.len())));
        FleetPreview { services, notes: self.notes.clone(), unchecked: self.unchecked.len() }
    }
}

impl Move {
    /// What goes wrong with one instance is that instance's problem, and hides no other's change.
    async fn examine(self, previews: &Previews, options: PreviewOptions<'_>) -> Finding {
        let instance = &self.instance;
        let planned = async {
            let target = previews.target_at(instance, &self.destination, options.depth).await?;
            previews.planner.plan_change(instance, &target.spec, &target.loaded, options).await
        };
        let plan = planned.await.unwrap_or_else(|error| {
            let problem = match error {
                Error::Unavailable(cause) => format!("it cannot be previewed now: {cause}"),
                Error::Parameters(_) => format!("its parameters do not fit: {error}"),
                other => other.to_string(),
            };
            ChangePlan { problems: vec![problem], ..ChangePlan::default() }
        });
        let parent = instance.parent.as_ref().and_then(|parent| previews.repository.instances.cached(&parent.key()));
        let bindings: Vec<_> =
            instance.bindings.keys().filter_map(|key| previews.repository.bindings.cached(key)).collect();
        let bindings: Vec<&Binding> = bindings.iter().map(|binding| &**binding).collect();
        let plan =
            DiffNormalizer::new(instance, parent.as_deref(), &bindings, &previews.planner.kinds, &self.templates)
                .plan(plan);
        Finding { digest: digest::of_json(&json!(plan)), plan }
    }
}
