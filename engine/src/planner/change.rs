//! Plans one instance's move to another spec, with all that follows for its bindings and children.

use sutler_compositions::{
    model::USES,
    provider::{self, Action, Depth},
    walk::Walk,
};

use super::{
    Planner,
    answer::{new_flaws, refusal_by_platforms},
    credentials::{Answers, of_another_instance},
    gate::{Harm, without_keys},
    inputs::ParentView,
    plan::{ChangePlan, ResourceChange},
    redactor::Redactor,
    replay::{binding_walk, replay},
    rotating::Rotating,
};
use crate::records::{BINDING_PREFIX, CHILD_PREFIX, CREDENTIALS, Instance, Phase, Spec};
use crate::repository::LoadedRevision;
use crate::support::{Cause, Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct PreviewOptions<'a> {
    pub depth: Depth,
    /// Ask the providers what changes inside charts and modules, which takes requests and programs.
    pub inside: bool,
    /// What the operator allows.
    pub allow: &'a [String],
    /// This is the check before an update, whose diffs nobody sees.
    pub operating: bool,
}

impl<'a> PreviewOptions<'a> {
    pub fn live(allow: &'a [String]) -> Self {
        Self { depth: Depth::Live, inside: true, allow, operating: false }
    }
}

/// What an update turns out to do to bindings and children.
pub(crate) struct LateFindings {
    /// Each with its address.
    pub harms: Vec<(String, Harm)>,
    /// What those that were ready would now fail at, and wait for.
    pub problems: Vec<String>,
    pub awaited: Vec<String>,
}

/// One instance, between two revisions that may be the same.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub planner: &'a Planner,
    pub instance: &'a Instance,
    pub current: &'a LoadedRevision,
    pub target: &'a LoadedRevision,
    pub options: PreviewOptions<'a>,
    pub redactor: &'a Redactor,
    /// Keys of credentials that are known to differ for other reasons.
    pub stale: &'a [String],
    /// What may have been rotated since the two sides were evaluated.
    pub rotating: &'a Rotating,
    /// Gives each new password, port or used login a value. It is known only later, but it is sure to be another.
    pub invents_values: bool,
    /// Put before each address, for a binding's or a child's resources.
    pub prefix: &'a str,
}

impl Planner {
    pub async fn plan_change(
        &self,
        instance: &Instance,
        spec: &Spec,
        target: &LoadedRevision,
        options: PreviewOptions<'_>,
    ) -> Result<ChangePlan> {
        let current = &*self.repository.revisions.get(&instance.spec.revision).await?;
        // Even an unreviewed schema could spell out a secret parameter, by what it accepts.
        let trusted = if options.depth == Depth::Guarded { current } else { target };
        let gathered = async {
            let parent = self.parent_view(instance).await?;
            let before = self.gather_under(instance, &instance.spec, current, current, parent.as_ref()).await?;
            let after = self.gather_under(instance, spec, target, trusted, parent.as_ref()).await?;
            let reshaped = match options.depth {
                Depth::Guarded => Some(self.reshaped_secrets(instance).await?),
                Depth::Live => None,
            };
            Ok((before.inputs, after.inputs, reshaped))
        };
        let (before, after, reshaped) = match gathered.await {
            Ok(inputs) => inputs,
            Err(provider::Error { message, permanent: true, .. }) => {
                return Ok(ChangePlan { problems: vec![message], ..ChangePlan::default() });
            }
            Err(error) => return Err(Error::Unavailable(Cause::of(error))),
        };
        let bindings = self.repository.bindings_of(instance).await?;
        let redactor = &reshaped
            .map(|secrets| Redactor::new(secrets, [&before, &after], instance, &bindings, current))
            .unwrap_or_default();
        let before = redactor.inputs(before);
        let after = redactor.candidate_inputs(after, &spec.params, target).map_err(Error::Parameters)?;
        let old = Walk::instance(&current.revision.blueprint, &self.kinds, before);
        let new = Walk::instance(&target.revision.blueprint, &self.kinds, after);
        let change = Change {
            planner: self,
            instance,
            current,
            target,
            options,
            redactor,
            stale: &[],
            rotating: &Rotating::default(),
            invents_values: false,
            prefix: "",
        };
        let mut plan = change.plan(old.clone(), new.clone()).await?;
        let is_new_value = |change: &ResourceChange| {
            matches!(change.action, Action::Create | Action::Replace)
                && self.kinds.get(&change.kind).is_some_and(|it| it.generated || it.name == USES)
        };
        if plan.changes.iter().any(is_new_value) {
            let options = PreviewOptions { inside: false, ..options };
            let mut changes = Change { invents_values: true, options, ..change }.plan(old, new).await?.changes;
            changes.retain(|change| change.kind == CREDENTIALS);
            plan.absorb(ChangePlan { changes, ..ChangePlan::default() });
        }
        if plan.changes.iter().any(|it| it.kind == USES && it.action == Action::Replace) {
            plan.absorb(of_another_instance(&plan.later_credentials));
        }
        self.plan_upgrade(&mut plan, instance, [current, target], options.allow);
        Ok(plan)
    }

    /// The plan could judge neither values that were known only later, nor children that have come since. `walk` is
    /// the instance's, with all values known.
    pub async fn late_harms(
        &self,
        instance: &Instance,
        walk: &Walk<'_>,
        target: &LoadedRevision,
        rotating: &Rotating,
    ) -> Result<LateFindings> {
        let operation = &instance.common.operation;
        let change = Change {
            planner: self,
            instance,
            current: target,
            target,
            options: PreviewOptions { inside: false, ..PreviewOptions::live(&[]) },
            redactor: &Redactor::default(),
            stale: operation
                .update()
                .filter(|_| operation.is_running())
                .map_or(&[], |update| &update.stale_credentials),
            rotating,
            invents_values: true,
            prefix: "",
        };
        let ChangePlan { broken_credentials: broken, changes, problems, awaited, .. } =
            change.dependants(None, walk).await?;
        let of_children = changes.into_iter().filter(|change| change.address.starts_with(CHILD_PREFIX));
        let removals = of_children.map(|change| (change.address, removal(change.action)));
        let credentials = (!broken.is_empty()).then(|| (CREDENTIALS.into(), Harm::Credentials(broken)));
        Ok(LateFindings { harms: removals.chain(credentials).collect(), problems, awaited })
    }
}

fn removal(action: Action) -> Harm {
    Harm::Removal { action, is_protected: true, along: Vec::new() }
}

impl Change<'_> {
    async fn plan(&self, mut old: Walk<'_>, mut new: Walk<'_>) -> Result<ChangePlan> {
        let mut plan = self.resources(self.instance, Some(&mut old), &mut new).await?;
        plan.absorb(self.dependants(Some(&old), &new).await?);
        Ok(plan)
    }

    /// Without `old`, the change is measured against what was handed out.
    async fn dependants(&self, old: Option<&Walk<'_>>, new: &Walk<'_>) -> Result<ChangePlan> {
        let mut plan = self.bindings(old, new).await?;
        let view = |walk| ParentView::of(self.instance, walk);
        let views = Some(&self.instance.children).filter(|it| !it.is_empty()).map(|_| (old.map(view), view(new)));
        let Some((before, Some(after))) = views else { return Ok(plan) };
        let is_same = before.as_ref().is_some_and(|it| it.as_ref().is_some_and(|it| it.scope == after.scope));
        if is_same && self.options.depth == Depth::Guarded {
            return Ok(plan);
        }
        let before = before.flatten();
        for child in self.planner.repository.children_of(self.instance).await? {
            if child.common.is_provisioned() && !child.common.is_removing() {
                let mut own = Box::pin(self.child(&child, before.as_ref(), &after)).await?;
                // Whatever else is amiss with a child is not its parent's doing.
                let reads_the_same = match old {
                    Some(_) => is_same,
                    None => self
                        .planner
                        .parent_view(&child)
                        .await
                        .is_ok_and(|it| it.is_some_and(|it| it.scope == after.scope)),
                };
                own.changes.retain(|_| !reads_the_same);
                own.problems.retain(|_| !reads_the_same);
                plan.absorb(own);
            }
        }
        Ok(plan)
    }

    async fn bindings(&self, old: Option<&Walk<'_>>, new: &Walk<'_>) -> Result<ChangePlan> {
        let mut plan = ChangePlan::default();
        let prefix = &format!("{}{BINDING_PREFIX}", self.prefix);
        let bindings = self.planner.repository.bindings_of(self.instance).await?;
        let live = bindings.iter().filter_map(|binding| Some((binding, binding.handed_out()?)));
        for (index, (binding, handed_out)) in live.collect::<Vec<_>>().into_iter().enumerate() {
            // Without `old`, only its condition tells whether a fault is this change's doing.
            let (is_late, is_ready) = (old.is_none(), binding.common.phase() == Phase::Ready);
            let binding = self.redactor.binding(binding);
            let mut own = ChangePlan::default();
            let mut old = old.map(|old| binding_walk(&binding, old, self.current));
            let mut new = binding_walk(&binding, new, self.target);
            if self.target.revision.binding().is_some() {
                // All bindings come from one template, so the first tells what changes inside their resources.
                let options = PreviewOptions { inside: self.options.inside && index == 0, ..self.options };
                own = Change { options, prefix, ..*self }.resources(&binding, old.as_mut(), &mut new).await?;
            } else if let Some(old) = &mut old {
                let scope = self.planner.scope(self.instance, &binding.common.slug, self.current);
                replay(old, scope, &self.redactor.entries(&binding.common.status.resources));
            }
            let (before, awaited) = old.map(|old| old.outcome()).map(|it| (it.all_outputs(), it.awaited)).unzip();
            let answers = Answers {
                handed_out: (self.options.depth == Depth::Live).then_some(handed_out),
                before: before.as_ref().unwrap_or(handed_out),
                awaited_before: awaited.as_deref().unwrap_or_default(),
                after: new.outcome(),
                stale: self.stale,
                rotating: self.rotating,
            };
            let mut flaws = new_flaws(self.target, &answers.after, &[Some(handed_out), before.as_ref()]);
            // A placeholder has not the form of the secret that it stands for.
            let is_secret = |at: &str| answers.after.outputs.pointer(at).is_some_and(|it| new.secrets().taints(it));
            flaws.retain(|flaw| self.options.depth == Depth::Live || !is_secret(&flaw.pointer));
            own.problems.extend(flaws.iter().map(refusal_by_platforms));
            own.problems.retain(|_| is_ready || !is_late);
            let waiting = answers.after.waiting.iter().filter(|_| is_ready && is_late);
            own.awaited = waiting.map(|it| format!("{prefix}{}: {}", it.at, it.message)).collect();
            own.absorb(answers.plan(self.current, self.target));
            plan.absorb(own);
        }
        Ok(plan)
    }

    /// A child may be another tenant's, so this tells only which of its resources and credentials would be harmed.
    async fn child(&self, child: &Instance, before: Option<&ParentView>, after: &ParentView) -> Result<ChangePlan> {
        let planner = self.planner;
        let loaded = &*planner.repository.revisions.get(&child.spec.revision).await?;
        let walk = async |parent| match planner.gather_under(child, &child.spec, loaded, loaded, Some(parent)).await {
            Ok(gathered) => Ok(Some(Walk::instance(&loaded.revision.blueprint, &planner.kinds, gathered.inputs))),
            Err(error) if error.permanent => Ok(None),
            Err(error) => Err(Error::Unavailable(Cause::within("a child cannot be previewed", error))),
        };
        let Some(mut new) = walk(after).await? else { return Ok(ChangePlan::default()) };
        let mut old = match before {
            Some(before) => walk(before).await?,
            None => None,
        };
        let change = Change {
            instance: child,
            current: loaded,
            target: loaded,
            options: PreviewOptions { inside: false, ..self.options },
            redactor: &Redactor::default(),
            prefix: &format!("{}{CHILD_PREFIX}", self.prefix),
            ..*self
        };
        let mut plan = change.resources(child, old.as_mut(), &mut new).await?;
        plan.absorb(change.dependants(old.as_ref(), &new).await?);
        let was_whole = match before {
            Some(_) => old.is_some_and(|old| old.outcome().complete),
            // Otherwise the problems are of bindings that were ready.
            None => new.outcome().errors.is_empty() || child.common.phase() == Phase::Ready,
        };
        let is_broken_by_it = !plan.problems.is_empty() && was_whole;
        plan.awaited.clear();
        plan.problems =
            Vec::from_iter(is_broken_by_it.then(|| {
                format!("a child, of service {}, cannot be evaluated with the new outputs", child.spec.service)
            }));
        plan.changes.retain(|change| change.destructive);
        for change in plan.changes.iter_mut().filter(|change| change.kind != CREDENTIALS) {
            *change = ResourceChange::new(without_keys(&change.address), &change.kind, change.action);
            change.add_harm(Some(removal(change.action)));
        }
        Ok(plan)
    }
}
