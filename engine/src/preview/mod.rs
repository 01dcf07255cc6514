//! What a change would do to one instance. It uses the reconciler's walk and matching, and writes nothing.

mod credentials;
mod disguise;
mod resources;
mod takeover;

pub(crate) use credentials::CREDENTIALS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_compositions::{
    diff::FieldChange,
    provider::{Action, Depth},
    walk::Walk,
};

pub(crate) use self::takeover::{Candidate, Takeover};
use self::{disguise::Disguise, resources::Comparison};
use crate::{
    Engine, Result, Subject,
    reconcile::is_allowed,
    record::{Instance, Spec},
    replay::replay,
    shelf::Pinned,
};

/// Put before the address of a binding's resource, in previews and in what the operator allows.
pub(crate) const BINDING_PREFIX: &str = "binding/";

#[derive(Clone, Copy)]
pub(crate) struct Scrutiny {
    pub depth: Depth,
    /// Ask the providers what changes inside charts and modules, which takes requests and programs.
    pub inside: bool,
}

impl Scrutiny {
    pub fn inside(depth: Depth) -> Self {
        Self { depth, inside: true }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangePlan {
    pub changes: Vec<ResourceChange>,
    /// Why the change would fail.
    pub problems: Vec<String>,
    /// Resources of which it is known only later whether, or how often, they are wanted.
    pub undecided: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceChange {
    /// A resource's address, or `credentials`.
    pub address: String,
    pub kind: String,
    pub action: Action,
    pub moved_from: Option<String>,
    pub fields: Vec<FieldChange>,
    pub inside: Vec<InnerDiff>,
    /// It is refused unless the operator allows it by its address.
    pub destructive: bool,
}

/// A change to an object of a chart, or to a resource of a module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InnerDiff {
    pub name: String,
    pub action: Action,
    pub fields: Vec<FieldChange>,
    pub destructive: bool,
}

impl ChangePlan {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.problems.is_empty()
    }

    /// Why it must not be carried out, given what the operator allows.
    pub fn objections(&self, allow: &[String]) -> Vec<String> {
        let refused = self.changes.iter().filter(|change| change.destructive && !is_allowed(allow, &change.address));
        let refused: Vec<_> = refused.collect();
        let mut objections = self.problems.clone();
        if !refused.is_empty() {
            let harms: Vec<_> = refused.iter().map(|change| change.harm()).collect();
            let flags: Vec<_> = refused.iter().map(|change| format!("--allow {}", change.address)).collect();
            let is_renamed = |gone: &ResourceChange| {
                gone.action == Action::Delete
                    && self.changes.iter().any(|new| new.action == Action::Create && new.kind == gone.kind)
            };
            objections.extend(refused.iter().find(|change| is_renamed(change)).map(|gone| {
                format!(
                    "if {0} was only renamed, give the new resource `movedFrom: {0}`",
                    gone.address.trim_start_matches(BINDING_PREFIX)
                )
            }));
            objections.push(format!(
                "{}; only the operator can allow that, with {}",
                harms.join("; "),
                flags.join(" ")
            ));
        }
        objections
    }
}

impl ResourceChange {
    fn new(address: &str, kind: &str, action: Action) -> Self {
        let (address, kind) = (address.to_owned(), kind.to_owned());
        Self { address, kind, action, moved_from: None, fields: Vec::new(), inside: Vec::new(), destructive: false }
    }

    fn harm(&self) -> String {
        let verb = |action| if action == Action::Delete { "deleted" } else { "replaced" };
        let inner = self.inside.iter().filter(|inner| inner.destructive);
        let inner: Vec<_> = inner.map(|inner| format!("{} would be {}", inner.name, verb(inner.action))).collect();
        let keys: Vec<_> = self.fields.iter().map(|field| field.path.trim_start_matches('/')).collect();
        match self.action {
            _ if self.kind == CREDENTIALS => {
                format!("credentials that were handed out would change ({})", keys.join(", "))
            }
            Action::Update => format!("{}: {}", self.address, inner.join(", ")),
            action => format!("{} would be {}, and it is not disposable", self.address, verb(action)),
        }
    }
}

impl Engine {
    pub(crate) async fn plan_change(
        &self,
        instance: &Instance,
        spec: &Spec,
        pinned: &Pinned,
        scrutiny: Scrutiny,
    ) -> Result<ChangePlan> {
        let current = self.shelf.get(&instance.spec.revision).await?;
        let mut plan = ChangePlan::default();
        // Even an unreviewed schema could spell out a secret parameter, by what it accepts.
        let trusted = if scrutiny.depth == Depth::Guarded { &current } else { pinned };
        let gathered = async {
            Ok((
                self.gather(instance, &instance.spec, &current).await?,
                self.gather_under(instance, spec, pinned, trusted).await?,
            ))
        };
        let (before, after) = match gathered.await {
            Ok((before, after)) => (before.inputs, after.inputs),
            Err(sutler_compositions::provider::Error { message, permanent: true }) => {
                plan.problems.push(message);
                return Ok(plan);
            }
            Err(error) => return Err(crate::Error::Unavailable(error.message)),
        };
        let mut bindings = self.bindings_of(instance).await?;
        bindings.retain(|binding| binding.answer.is_some() && binding.work.established);
        let disguise = Disguise::new(scrutiny.depth, [&before, &after], instance, &bindings, &current);
        let before = disguise.inputs(before);
        let after = disguise.candidate_inputs(after, &spec.params, pinned).map_err(crate::Error::Parameters)?;

        let subject = Subject::Instance(instance.reference());
        let mut old = Walk::instance(&current.revision.blueprint, &self.kinds, before);
        let mut new = Walk::instance(&pinned.revision.blueprint, &self.kinds, after);
        let comparison =
            Comparison { engine: self, instance, current: &current, pinned, scrutiny, disguise: &disguise };
        comparison.compare(&subject, &instance.work, &mut old, &mut new, &mut plan).await?;

        for binding in &bindings {
            let binding = disguise.binding(binding);
            let mut own = ChangePlan::default();
            let (mut old, mut new) = (binding.walk(&old, &current), binding.walk(&new, pinned));
            // All bindings come from one template, so the first tells what changes inside their resources.
            let scrutiny = Scrutiny { inside: scrutiny.inside && binding.id == bindings[0].id, ..scrutiny };
            let subject = Subject::Binding(binding.reference());
            if pinned.revision.binding().is_some() {
                Comparison { scrutiny, ..comparison }
                    .compare(&subject, &binding.work, &mut old, &mut new, &mut own)
                    .await?;
            } else {
                replay(&mut old, self.site(instance, &binding.work.slug, &current), &binding.work.status.resources);
            }
            own.changes.iter_mut().for_each(|change| change.address.insert_str(0, BINDING_PREFIX));
            own.changes.extend(credentials::compare(&old.outcome().outputs, &new, pinned));
            plan.absorb(own);
        }
        Ok(plan)
    }
}

impl ChangePlan {
    /// Adds what one binding has that no earlier one had.
    fn absorb(&mut self, other: Self) {
        for change in other.changes {
            match self.changes.iter_mut().find(|known| known.address == change.address) {
                Some(known) if change.destructive && !known.destructive => *known = change,
                Some(_) => {}
                None => self.changes.push(change),
            }
        }
        let news: Vec<_> = other.problems.into_iter().filter(|problem| !self.problems.contains(problem)).collect();
        self.problems.extend(news);
    }
}
