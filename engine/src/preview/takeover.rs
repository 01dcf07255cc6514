//! What an adoption would do. It looks at each thing as it is, and fills the new records with what the operator knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};
use sutler_compositions::{
    diff,
    kind::Placement,
    provider::{Action, Depth, Error as Fault, InnerChange, Observation, Permits, Provider, Request, State},
    walk::{self, Known, Walk, Wanted},
};

use super::{BINDING_PREFIX, ChangePlan, InnerDiff, ResourceChange};
use crate::{
    Engine, Error, Result, Seed, Subject,
    inputs::listing,
    matching::{Claim, Entries, Matcher, is_known_later},
    operations::check_label,
    reconcile::{Lent, is_allowed},
    record::{Binding, Entry, Instance, Packed, Work},
    shelf::Pinned,
};

type Seeds = BTreeMap<String, Seed>;
type Looked<T> = std::result::Result<T, Fault>;

const LONGEST_NAME: usize = 63;

pub(crate) struct Candidate<'a, T> {
    pub record: T,
    pub seeds: &'a Seeds,
    /// An earlier attempt has stored it.
    pub is_stored: bool,
}

pub(crate) struct Takeover<'a> {
    pub instance: Candidate<'a, Instance>,
    pub bindings: Vec<Candidate<'a, Binding>>,
    pub pinned: Arc<Pinned>,
}

/// One walk over an instance or a binding.
struct Inspection<'a> {
    engine: &'a Engine,
    instance: &'a Instance,
    pinned: &'a Pinned,
    subject: Subject,
    work: &'a Work,
    seeds: &'a Seeds,
    /// Without it, only generated values are settled, and no request is made for anything else.
    looks_outside: bool,
}

impl Engine {
    pub(crate) async fn plan_takeover(&self, takeover: &mut Takeover<'_>) -> Result<ChangePlan> {
        let Takeover { instance: Candidate { record: instance, seeds, .. }, bindings, pinned } = takeover;
        let mut plan = ChangePlan::default();
        let gather = async || self.gather(instance, &instance.spec, pinned).await.map(|it| it.inputs).map_err(unusable);
        let mut walk = if instance.work.established {
            self.replay_instance(instance, pinned).await.map_err(unusable)?.0
        } else {
            let mut inputs = gather().await?;
            if pinned.uses.bindings {
                let mut outline = Walk::instance(&pinned.revision.blueprint, &self.kinds, gather().await?);
                walk::predict(&mut outline, &self.kinds, &instance.work.slug);
                self.inspect_bindings(instance, pinned, &outline, bindings, false).await?;
                let listed = bindings.iter().map(|it| listing(&it.record, pinned, &mut inputs.known_secrets));
                inputs.bindings = listed.collect();
            }
            Walk::instance(&pinned.revision.blueprint, &self.kinds, inputs)
        };
        if !instance.work.established {
            let (subject, work) = (Subject::Instance(instance.reference()), &instance.work);
            let inspection = Inspection { engine: self, instance, pinned, subject, work, seeds, looks_outside: true };
            (instance.work.status.resources, plan) = inspection.run(&mut walk).await?;
        }
        if plan.problems.is_empty() {
            let of_bindings = self.inspect_bindings(instance, pinned, &walk, bindings, true).await?;
            plan.undecided.extend(of_bindings.undecided.iter().cloned());
            plan.absorb(of_bindings);
        }
        Ok(plan)
    }

    async fn inspect_bindings(
        &self,
        instance: &Instance,
        pinned: &Pinned,
        walk: &Walk<'_>,
        bindings: &mut [Candidate<'_, Binding>],
        looks_outside: bool,
    ) -> Result<ChangePlan> {
        let mut plan = ChangePlan::default();
        for Candidate { record, seeds, .. } in bindings {
            let (subject, work) = (Subject::Binding(record.reference()), &record.work);
            let inspection = Inspection { engine: self, instance, pinned, subject, work, seeds, looks_outside };
            let (entries, own) = inspection.run(&mut record.walk(walk, pinned)).await?;
            record.work.status.resources = entries;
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
        let mut earlier = self.work.status.resources.clone();
        earlier.retain(|_, entry| self.given_name(&entry.address).is_none_or(|name| *name == entry.name));
        let mut matcher = Matcher::new(self.engine.site(self.instance, &self.work.slug, self.pinned), &earlier);
        let (mut entries, mut plan) = (Entries::new(), ChangePlan::default());
        let mut unused: BTreeSet<&String> = self.seeds.keys().collect();
        let mut queue = walk.advance();
        while let Some(wanted) = queue.pop() {
            unused.retain(|address| !is_allowed(&[address], &wanted.address));
            let inspected = async {
                let mut claim = matcher.claim(&wanted).map_err(Fault::permanent)?;
                self.sow(&wanted, &mut claim).await?;
                let known = self.inspect(&wanted, &mut claim, walk, &mut plan).await?;
                if claim.stored.is_some() || claim.kind.generated || self.given_name(&wanted.address).is_some() {
                    claim.entry.secrets = walk.secrets().within(&json!([claim.entry.spec, claim.entry.readable]));
                    entries.insert(claim.serial, claim.entry);
                }
                Ok::<_, Fault>(known)
            };
            match inspected.await {
                Ok(known) => walk.settle(&wanted.address, known),
                Err(fault) => {
                    plan.problems.push(format!("{}: {}", wanted.address, walk.secrets().scrub(&fault.message)));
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
        self.seeds.iter().any(|(given, seed)| seed.new && is_allowed(&[given], address))
    }

    /// Puts the operator's name and value in the entry.
    async fn sow(&self, wanted: &Wanted, claim: &mut Claim<'_>) -> Looked<()> {
        let Some(seed) = self.seeds.get(&wanted.address) else { return Ok(()) };
        let entry = &mut claim.entry;
        if let Some(name) = &seed.name {
            check_label("name", name, LONGEST_NAME).map_err(Fault::permanent)?;
            entry.identity = (claim.kind.identity)(&wanted.spec, name);
            entry.name.clone_from(name);
            if is_known_later(&entry.identity) {
                return Err(Fault::permanent("it cannot be given a name, because its place is known only later"));
            }
        }
        let value = match (&seed.value, &seed.secret_ref) {
            (None, None) => return Ok(()),
            (Some(_), Some(_)) => return Err(Fault::permanent("give either its value or a secretRef")),
            (Some(value), None) => value.clone(),
            (None, Some(at)) => {
                let mut data = self.engine.secret_reader.read(at.namespace.as_deref(), &at.name).await?;
                let missing = || Fault::permanent(format!("Secret {} has no key '{}'", at.name, at.key));
                data.remove(&at.key).ok_or_else(missing)?
            }
        };
        entry.memo = Packed::of(&self.engine.providers[claim.kind.name].adopt_value(&value)?);
        Ok(())
    }

    async fn inspect(
        &self,
        wanted: &Wanted,
        claim: &mut Claim<'_>,
        walk: &mut Walk<'_>,
        plan: &mut ChangePlan,
    ) -> Looked<Known> {
        let (kind, address) = (claim.kind, &wanted.address);
        let mut predicted = (kind.predict)(&wanted.spec, &claim.entry.name);
        // Whether a release or an object exists can be told without all of its values.
        let has_place =
            (kind.placement)(&wanted.spec) != Placement::Elsewhere && !is_known_later(&claim.entry.identity);
        if !kind.generated && !(self.looks_outside && (wanted.later.is_empty() || has_place)) {
            plan.undecided.push(address.clone());
            return Ok(Known::Predicted(predicted));
        }
        if !kind.generated && !wanted.policy.observe {
            self.refuse_theft(&claim.entry)?;
        }
        let is_unseeded = kind.generated && claim.entry.memo == Packed::default();
        let lent = Lent::read_only(self.engine, &self.subject, &self.work.slug, self.pinned, claim.entry.clone());
        let provider = lent.provider()?;
        let request = lent.request(Permits { adopt: true, ..Permits::default() }, true).await?;
        let request = Request { later: wanted.later.clone(), ..request };
        let seen = look(provider, request.clone(), &lent).await?;
        walk.add_secrets(&seen.secrets);
        let is_absent = is_unseeded || seen.state == State::Absent;
        match (is_absent, wanted.policy.observe) {
            (false, true) => return Ok(Known::Live(seen.readable)),
            (true, true) => {
                plan.undecided.push(address.clone());
                return Ok(Known::Predicted(predicted));
            }
            (true, false) if !self.may_be_new(address) => {
                let what = if kind.generated {
                    "its present value is not given; give it".to_owned()
                } else {
                    format!("nothing is there to take over at {}; correct the slug or its name", claim.entry.identity)
                };
                return Err(Fault::permanent(format!("{what}, or say `new: true` to have one made")));
            }
            _ => {}
        }
        let mut change =
            ResourceChange::new(address, kind.name, if is_absent { Action::Create } else { Action::Update });
        if !is_absent {
            let inner = provider.preview(&request, None, Depth::Live, &lent).await?;
            change.inside = inner.into_iter().map(|inner| compare(inner, walk)).collect();
            plan.problems.extend(change.inside.iter().filter_map(|inner| self.objection(address, inner)));
        }
        plan.changes.push(change);
        if kind.generated {
            (claim.entry.memo, claim.entry.reads) = (Packed::of(&seen.memo), vec![Vec::new()]);
            claim.entry.readable = Some(seen.readable.clone());
            return Ok(Known::Live(seen.readable));
        }
        if !is_absent && seen.readable.is_object() {
            let wished = std::mem::replace(&mut predicted, seen.readable);
            json_patch::merge(&mut predicted, &wished);
        }
        Ok(Known::Predicted(predicted))
    }

    fn refuse_theft(&self, entry: &Entry) -> Looked<()> {
        let has_it = |other: &&Arc<Instance>| {
            other.work.slug != self.work.slug
                && other.work.status.resources.values().any(|it| !it.policy.observe && it.is_same_thing(entry))
        };
        match self.engine.instances.all().iter().find(has_it).filter(|_| !entry.identity.is_null()) {
            Some(other) => Err(Fault::permanent(format!("it is part of instance '{}' already", other.id))),
            None => Ok(()),
        }
    }

    fn objection(&self, address: &str, inner: &InnerDiff) -> Option<String> {
        if inner.destructive {
            return Some(format!(
                "{address}: {} would be removed or replaced; make the plan match what runs",
                inner.name
            ));
        }
        let is_secret = |side: &Value| side.as_str().is_some_and(|text| text.starts_with("(secret"));
        let changed = inner.fields.iter().find(|field| field.before.as_ref().is_some_and(is_secret))?;
        (!self.may_be_new(address)).then(|| {
            format!(
                "{address}: the secret value at {} of {} would change; give the present one, or say `new: true`",
                changed.path, inner.name
            )
        })
    }
}

/// Observes, and leaves no watch behind.
async fn look(provider: &dyn Provider, mut request: Request, lent: &Lent<'_>) -> Looked<Observation> {
    let seen = provider.observe(&request, lent).await;
    if let Ok(seen) = &seen {
        request.memo = seen.memo.clone();
    }
    provider.forget(&request).await;
    seen
}

fn compare(inner: InnerChange, walk: &Walk) -> InnerDiff {
    let fields = match inner.action {
        Action::Update => diff::fields(&inner.before, &inner.after, walk.secrets()),
        _ => Vec::new(),
    };
    InnerDiff { name: walk.secrets().scrub(&inner.name), action: inner.action, fields, destructive: inner.destructive }
}
