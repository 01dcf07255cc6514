//! What an adoption would do. It looks at each thing as it is, and fills the new records with what the operator knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::{
    diff,
    kind::Placement,
    provider::{Action, Comparison, Depth, Error as Fault, InnerChange, Permits, Request, State},
    walk::{self, DesiredResource, Known, Walk},
};

use super::{
    Planner,
    answer::{new_flaws, refusal_by_platforms},
    context::Checkpoints,
    gate::covers,
    inputs::listing,
    matching::{Matched, Matcher},
    plan::{ChangePlan, InnerDiff, ResourceChange},
    replay::binding_walk,
};
use crate::records::{BINDING_PREFIX, Binding, Common, Entries, Entry, Instance, Packed, Subject};
use crate::repository::LoadedRevision;
use crate::support::{Error, Result};

type Seeds = BTreeMap<String, Seed>;
type Looked<T> = std::result::Result<T, Fault>;

const LONGEST_NAME: usize = 63;

/// What the operator knows of one resource.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Seed {
    /// The outside thing's name, where the Composition gives it none.
    #[schemars(length(max = LONGEST_NAME), regex(pattern = LABEL))]
    pub name: Option<String>,
    /// The present value of a password or a port.
    pub value: Option<String>,
    /// Where that value is, in Sutler's own cluster.
    pub secret_ref: Option<SecretKey>,
    /// It may be made if it is missing, and its secret values may change.
    pub new: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    /// By default Sutler's own.
    pub namespace: Option<String>,
    pub name: String,
    pub key: String,
}

pub(crate) struct Candidate<'a, T> {
    pub record: T,
    pub seeds: &'a Seeds,
    /// An earlier attempt has stored it.
    pub is_stored: bool,
}

pub(crate) struct Takeover<'a> {
    pub instance: Candidate<'a, Instance>,
    pub bindings: Vec<Candidate<'a, Binding>>,
    pub loaded: Arc<LoadedRevision>,
}

/// One walk over an instance or a binding.
struct Inspection<'a> {
    planner: &'a Planner,
    instance: &'a Instance,
    loaded: &'a LoadedRevision,
    subject: Subject,
    common: &'a Common,
    seeds: &'a Seeds,
    /// Without it, only generated values are settled, and no request is made for anything else.
    looks_outside: bool,
}

impl Planner {
    pub(crate) async fn plan_takeover(&self, takeover: &mut Takeover<'_>) -> Result<ChangePlan> {
        let Takeover { instance: Candidate { record: instance, seeds, .. }, bindings, loaded } = takeover;
        let mut plan = ChangePlan::default();
        let gather = async || self.gather(instance, &instance.spec, loaded).await.map(|it| it.inputs).map_err(unusable);
        let mut walk = if instance.common.is_provisioned() {
            self.replay_instance(instance, loaded).await.map_err(unusable)?.walk
        } else {
            let mut inputs = gather().await?;
            if loaded.uses.bindings {
                let mut outline = Walk::instance(&loaded.revision.blueprint, &self.kinds, gather().await?);
                walk::predict(&mut outline, &self.kinds, &instance.common.slug);
                self.inspect_bindings(instance, loaded, &outline, bindings, false).await?;
                let listed = bindings.iter().map(|it| listing(&it.record, loaded, &mut inputs.known_secrets));
                inputs.bindings = listed.collect();
            }
            Walk::instance(&loaded.revision.blueprint, &self.kinds, inputs)
        };
        if !instance.common.is_provisioned() {
            let (subject, common) = (Subject::Instance(instance.reference()), &instance.common);
            let inspection =
                Inspection { planner: self, instance, loaded, subject, common, seeds, looks_outside: true };
            (instance.common.status.resources, plan) = inspection.run(&mut walk).await?;
        }
        if plan.problems.is_empty() {
            let of_bindings = self.inspect_bindings(instance, loaded, &walk, bindings, true).await?;
            plan.undecided.extend(of_bindings.undecided.iter().cloned());
            plan.absorb(of_bindings);
        }
        Ok(plan)
    }

    async fn inspect_bindings(
        &self,
        instance: &Instance,
        loaded: &LoadedRevision,
        walk: &Walk<'_>,
        bindings: &mut [Candidate<'_, Binding>],
        looks_outside: bool,
    ) -> Result<ChangePlan> {
        let mut plan = ChangePlan::default();
        for Candidate { record, seeds, .. } in bindings {
            let (subject, common) = (Subject::Binding(record.reference()), &record.common);
            let inspection = Inspection { planner: self, instance, loaded, subject, common, seeds, looks_outside };
            let mut walk = binding_walk(record, walk, loaded);
            let (entries, mut own) = inspection.run(&mut walk).await?;
            own.problems.extend(new_flaws(loaded, &walk.outcome(), &[]).iter().map(refusal_by_platforms));
            record.common.status.resources = entries;
            let named = |text: &String| format!("{BINDING_PREFIX}{}/{text}", record.id);
            plan.changes.extend(own.changes.into_iter().map(|it| ResourceChange { address: named(&it.address), ..it }));
            plan.problems.extend(own.problems.iter().map(named));
            plan.undecided.extend(own.undecided.iter().map(named));
        }
        Ok(plan)
    }
}

fn unusable(fault: Fault) -> Error {
    if fault.permanent { Error::Unsupported(fault.message) } else { Error::Busy(fault.message) }
}

impl Inspection<'_> {
    /// Gives the entries that the record starts with.
    async fn run(&self, walk: &mut Walk<'_>) -> Result<(Entries, ChangePlan)> {
        let mut earlier = self.common.status.resources.clone();
        earlier.retain(|entry| self.given_name(&entry.address).is_none_or(|name| *name == entry.name));
        let mut matcher = Matcher::new(self.planner.scope(self.instance, &self.common.slug, self.loaded), &earlier);
        let (mut entries, mut plan) = (Entries::default(), ChangePlan::default());
        let mut unused: BTreeSet<&String> = self.seeds.keys().collect();
        let mut queue = walk.advance();
        while let Some(desired) = queue.pop() {
            unused.retain(|address| !covers(&[address], &desired.address));
            let inspected = async {
                let mut matched = matcher.pair(&desired).map_err(Fault::permanent)?;
                self.seed(&desired, &mut matched).await?;
                let known = self.inspect(&desired, &mut matched, walk, &mut plan).await?;
                if matched.stored.is_some() || matched.kind.generated || self.given_name(&desired.address).is_some() {
                    matched.entry.secrets = walk.secrets().within(&json!([matched.entry.spec, matched.entry.readable]));
                    entries.insert(matched.serial, matched.entry);
                }
                Ok::<_, Fault>(known)
            };
            match inspected.await {
                Ok(known) => walk.settle(&desired.address, known),
                Err(fault) => {
                    plan.problems.push(format!("{}: {}", desired.address, walk.secrets().scrub(&fault.message)));
                }
            }
            queue.extend(walk.advance());
        }
        let outcome = walk.outcome();
        let obstacles = outcome.errors.iter().chain(&outcome.waiting);
        plan.problems.extend(obstacles.map(|problem| format!("{}: {}", problem.at, problem.message)));
        if plan.problems.is_empty() {
            plan.problems.extend(unused.iter().map(|address| format!("{address}: the plan has no such resource")));
        }
        plan.undecided.extend(outcome.undecided);
        plan.changes.sort_by(|a, b| a.address.cmp(&b.address));
        Ok((entries, plan))
    }

    fn given_name(&self, address: &str) -> Option<&String> {
        self.seeds.get(address)?.name.as_ref()
    }

    fn may_be_new(&self, address: &str) -> bool {
        self.seeds.iter().any(|(given, seed)| seed.new && covers(&[given], address))
    }

    /// Puts the operator's name and value in the entry.
    async fn seed(&self, desired: &DesiredResource, matched: &mut Matched<'_>) -> Looked<()> {
        let Some(seed) = self.seeds.get(&desired.address) else { return Ok(()) };
        let entry = &mut matched.entry;
        if let Some(name) = &seed.name {
            check_label("name", name, LONGEST_NAME).map_err(Fault::permanent)?;
            let unplaced = || Fault::permanent("it cannot be given a name, because its place is known only later");
            entry.identity = desired.identity(matched.kind, name).ok_or_else(unplaced)?;
            entry.name.clone_from(name);
        }
        let value = match (&seed.value, &seed.secret_ref) {
            (None, None) => return Ok(()),
            (Some(_), Some(_)) => return Err(Fault::permanent("give either its value or a secretRef")),
            (Some(value), None) => value.clone(),
            (None, Some(at)) => {
                let mut data = self.planner.secret_reader.read(at.namespace.as_deref(), &at.name).await?;
                let missing = || Fault::permanent(format!("Secret {} has no key '{}'", at.name, at.key));
                data.remove(&at.key).ok_or_else(missing)?
            }
        };
        entry.memo = Packed::of(&self.planner.providers[matched.kind.name].adopt_value(&value)?);
        Ok(())
    }

    async fn inspect(
        &self,
        desired: &DesiredResource,
        matched: &mut Matched<'_>,
        walk: &mut Walk<'_>,
        plan: &mut ChangePlan,
    ) -> Looked<Known> {
        let (kind, address) = (matched.kind, &desired.address);
        let mut predicted = (kind.predict)(&desired.spec, &matched.entry.name);
        // Whether a release or an object exists can be told without all of its values.
        let has_place = (kind.placement)(&desired.spec) != Placement::Elsewhere
            && desired.identity(kind, &matched.entry.name).is_some();
        if !kind.generated && !(self.looks_outside && (desired.later.is_empty() || has_place)) {
            plan.undecided.push(address.clone());
            return Ok(Known::Predicted(predicted));
        }
        if !kind.generated && !desired.policy.observe {
            self.refuse_theft(&matched.entry)?;
        }
        let is_unseeded = kind.generated && matched.entry.memo == Packed::default();
        let context = self.planner.context(
            &self.subject,
            &self.common.slug,
            self.loaded,
            matched.entry.clone(),
            Checkpoints::Refused,
        );
        let provider = context.provider()?;
        let permits = Permits { adopt: true, ..Permits::default() };
        let request = Request { later: desired.later.clone(), ..context.request(permits, true).await? };
        let seen = context.glance(request.clone()).await?;
        walk.add_secrets(&seen.secrets);
        let is_absent = is_unseeded || seen.state == State::Absent;
        match (is_absent, desired.policy.observe) {
            (false, true) => return Ok(Known::Live(seen.readable)),
            (true, true) => {
                plan.undecided.push(address.clone());
                return Ok(Known::Predicted(predicted));
            }
            (true, false) if !self.may_be_new(address) => {
                let what = if kind.generated {
                    "its present value is not given; give it".to_owned()
                } else {
                    format!("nothing is there to take over at {}; correct the slug or its name", matched.entry.identity)
                };
                return Err(Fault::permanent(format!("{what}, or say `new: true` to have one made")));
            }
            _ => {}
        }
        let mut change =
            ResourceChange::new(address, kind.name, if is_absent { Action::Create } else { Action::Update });
        if !is_absent {
            let comparison = Comparison { before: None, depth: Depth::Live, secrets: walk.secrets() };
            for inner in provider.preview(&request, comparison, &context).await?.changes {
                let shown = compare(&inner, walk);
                plan.problems.extend(self.objection(address, &shown, &inner.changed_secrets));
                change.inside.push(shown);
            }
        }
        plan.changes.push(change);
        if kind.generated {
            (matched.entry.memo, matched.entry.reads) = (Packed::of(&seen.memo), vec![Vec::new()]);
            matched.entry.readable = Some(seen.readable.clone());
            return Ok(Known::Live(seen.readable));
        }
        if !is_absent && seen.readable.is_object() {
            let given = std::mem::replace(&mut predicted, seen.readable);
            json_patch::merge(&mut predicted, &given);
        }
        Ok(Known::Predicted(predicted))
    }

    fn refuse_theft(&self, entry: &Entry) -> Looked<()> {
        let has_it = |other: &&Arc<Instance>| {
            other.common.slug != self.common.slug
                && other.common.status.resources.values().any(|it| !it.policy.observe && it.is_same_thing(entry))
        };
        match self.planner.repository.instances.all().iter().find(has_it).filter(|_| !entry.identity.is_null()) {
            Some(other) => Err(Fault::permanent(format!("it is part of instance '{}' already", other.id))),
            None => Ok(()),
        }
    }

    fn objection(&self, address: &str, inner: &InnerDiff, changed_secrets: &[String]) -> Option<String> {
        if inner.destructive {
            return Some(format!(
                "{address}: {} would be removed or replaced; make the plan match what runs",
                inner.name
            ));
        }
        let known_to_us = inner.fields.iter().filter(|field| field.was_secret).map(|field| &field.path);
        let changed = changed_secrets.iter().chain(known_to_us).next()?;
        (!self.may_be_new(address)).then(|| {
            format!(
                "{address}: the secret value at {} of {} would change; give the present one, or say `new: true`",
                changed, inner.name
            )
        })
    }
}

fn compare(inner: &InnerChange, walk: &Walk) -> InnerDiff {
    let fields = match inner.action {
        Action::Update => diff::masked_fields(&inner.before, &inner.after, walk.secrets(), diff::Masking::Values),
        _ => Vec::new(),
    };
    InnerDiff {
        name: walk.secrets().mask_name(&inner.name),
        action: inner.action,
        fields,
        destructive: inner.destructive,
    }
}

/// What `check_label` takes, for schemas.
pub(crate) const LABEL: &str = "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$";

pub(crate) fn check_label(what: &str, text: &str, longest: usize) -> Result<()> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if is_plain && (1..=longest).contains(&text.len()) && text.trim_matches('-') == text {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the {what} {text:?} must be up to {longest} lower-case letters, digits and inner dashes"
    )))
}
