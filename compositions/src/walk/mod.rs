//! The planner that render, preview and the reconciler share. It hands out each resource once all that it reads is
//! settled, and does no I/O. Each part of a Composition is evaluated once, so a walk takes linear time.

mod desired;
mod frame;
mod guards;
mod names;
mod outline;
mod step;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;

pub use self::{
    desired::DesiredResource,
    guards::KeepConflict,
    names::default_name,
    outline::{Uses, project, uses},
};
use self::{
    desired::PredictedHoles,
    frame::{Frame, Globals, Member},
    guards::Conflicts,
    outline::Outlines,
};
pub use crate::expr::evaluate;
use crate::{
    expr::{
        data::{Absent, Data, Gap},
        eval::{Evaluator, Ledger},
    },
    graph::Section,
    json,
    kind::{Kind, Kinds},
    model::Blueprint,
    secrets::{Placeholders, Secrets},
};

#[derive(Clone, Default)]
pub struct Inputs {
    pub instance: Value,
    pub params: Value,
    /// Everything in it counts as secret.
    pub secrets: Value,
    /// `{id, outputs}`, or null.
    pub parent: Value,
    pub bindings: Value,
    /// What reads `bindings` is left waiting. See `Uses::binding_needs_bindings`.
    pub withholds_bindings: bool,
    pub known_secrets: Secrets,
    /// The roots in which a missing value is known later, for offline use.
    pub predicted: Vec<&'static str>,
}

#[derive(Clone)]
pub enum Known {
    /// A missing value is waited for, unless under `default` or a condition.
    Live(Value),
    /// From `Kind::predict`, perhaps with real values laid over it. A missing value is known later, and so is one
    /// that was predicted from a stand-in.
    Predicted(Value),
    /// Predicted with a look inside its chart or module, so that what `Kind::listed` names is complete.
    Inspected(Value),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{at}: {message}")]
pub struct Problem {
    /// An address, `let.NAME`, `outputs.NAME`, or a key of a binding's answer such as `credentials`.
    pub at: String,
    /// With secrets masked.
    pub message: String,
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// Those that have been resolved so far.
    pub outputs: Value,
    /// JSON pointers into `outputs`.
    pub later: Vec<String>,
    pub errors: Vec<Problem>,
    /// Each is among the errors too.
    pub keep_conflicts: Vec<KeepConflict>,
    /// For a live value.
    pub waiting: Vec<Problem>,
    /// JSON pointers to those values in the outputs. An output that has one is not in `outputs`.
    pub awaited: Vec<String>,
    /// Those outputs, with words in the place of each such value.
    pub unfinished: serde_json::Map<String, Value>,
    /// The addresses whose `when` or `forEach` is known only later, each with all that is below it.
    pub undecided: Vec<String>,
    /// Every resource was handed out and settled, and the outputs are resolved, perhaps as known later.
    pub complete: bool,
    /// Every resource that reads `bindings` has been settled.
    pub bindings_applied: bool,
}

impl Outcome {
    /// The unfinished outputs too.
    pub fn all_outputs(&self) -> Value {
        let finished = self.outputs.as_object().into_iter().flatten();
        finished.chain(&self.unfinished).map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

/// A message may quote a tenant's text, once for each resource.
const MAX_MESSAGE: usize = 1024;

/// The root Composition's frame.
const ROOT: usize = 0;

/// A resource that has been handed out.
#[derive(Clone)]
struct Issued<'a> {
    member: Member,
    kind: &'a Kind,
    /// Kept only if it holds a secret.
    tainted_spec: Option<Value>,
    holes: Option<PredictedHoles>,
    settled: bool,
}

/// What holds up one part of the root Composition.
#[derive(Clone)]
struct Trouble {
    root_node: Option<usize>,
    waiting: bool,
    problem: Problem,
}

#[derive(Clone)]
pub struct Walk<'a> {
    outlines: Arc<Outlines<'a>>,
    kinds: &'a Kinds,
    globals: Globals,
    ledger: Ledger,
    frames: Vec<Frame<'a>>,
    /// The frames and nodes whose needs are met.
    due: VecDeque<(usize, usize)>,
    desired: Vec<DesiredResource>,
    issued: BTreeMap<String, Issued<'a>>,
    conflicts: Conflicts,
    members: usize,
    troubles: Vec<Trouble>,
    undecided: Vec<String>,
}

impl<'a> Walk<'a> {
    pub fn instance(blueprint: &'a Blueprint, kinds: &'a Kinds, inputs: Inputs) -> Self {
        let mut walk = Self::empty(Arc::new(Outlines::new(blueprint)), kinds, Globals::new(blueprint, &inputs));
        walk.ledger.secrets = inputs.known_secrets;
        walk.ledger.secrets.add_all(&inputs.secrets);
        walk.ledger.secrets.add_input(inputs.params.clone());
        let params = walk.globals.input("params", &inputs.params);
        match walk.outlines.get(&blueprint.root) {
            Ok(outline) => walk.open(Frame::root(outline, params)),
            Err(gap) => walk.report(None, &blueprint.root, &gap),
        }
        walk.run();
        walk
    }

    /// Goes on to one binding, given as `{id, slug, params, …}`. Only what the binding needs of the instance has to
    /// be settled. The outcome's outputs are then the binding's answer.
    pub fn binding(&self, binding: Value, known_secrets: &Secrets) -> Walk<'a> {
        let mut walk = Self::empty(self.outlines.clone(), self.kinds, self.globals.with_binding(&binding));
        walk.ledger.secrets = self.ledger.secrets.fork();
        walk.ledger.secrets.extend(known_secrets);
        walk.ledger.secrets.add_input(binding);
        walk.conflicts = self.conflicts.for_binding();
        let needed = self.frames.first().map(|root| root.outline.needed_by_binding()).unwrap_or_default();
        let matters = |trouble: &&Trouble| trouble.root_node.is_none_or(|node| needed.contains(&node));
        walk.troubles = self.troubles.iter().filter(matters).cloned().collect();
        if let Some(root) = self.frames.first() {
            walk.open(root.for_binding());
        }
        walk.run();
        walk
    }

    fn empty(outlines: Arc<Outlines<'a>>, kinds: &'a Kinds, globals: Globals) -> Self {
        Self {
            outlines,
            kinds,
            globals,
            ledger: Ledger::default(),
            frames: Vec::new(),
            due: VecDeque::new(),
            desired: Vec::new(),
            issued: BTreeMap::new(),
            conflicts: Conflicts::default(),
            members: 0,
            troubles: Vec::new(),
            undecided: Vec::new(),
        }
    }

    /// The resources whose dependencies have all been settled. Each is returned once.
    pub fn advance(&mut self) -> Vec<DesiredResource> {
        std::mem::take(&mut self.desired)
    }

    /// Whether `advance` has given this resource, or is about to.
    pub fn has_issued(&self, address: &str) -> bool {
        self.issued.contains_key(address)
    }

    /// Give a resource's secrets before settling it, so that what is computed from them is secret too.
    pub fn add_secrets(&mut self, secrets: &[String]) {
        secrets.iter().for_each(|secret| self.ledger.secrets.add(secret));
    }

    /// `None` if the resource has no `readyWhen`.
    pub fn ready_when(&mut self, address: &str, readable: &Value) -> Option<Result<bool, Problem>> {
        let member = self.issued.get(address)?.member.clone();
        Some(match self.is_ready(&member, || Data::resource(readable, Absent::Waiting))? {
            Err(Gap::Later { .. }) => Ok(false),
            result => result.map_err(|gap| self.problem(address, &gap)),
        })
    }

    /// A resource that is never settled holds up its dependants, silently. Only the first call for an address counts.
    pub fn settle(&mut self, address: &str, known: Known) {
        let Some(issued) = self.issued.get_mut(address).filter(|issued| !issued.settled) else { return };
        issued.settled = true;
        let (member, kind, tainted_spec) = (issued.member.clone(), issued.kind, issued.tainted_spec.take());
        let holes = issued.holes.take();
        let value = match &known {
            Known::Live(readable) => Data::from_json(readable, Absent::Waiting)
                .listing(kind.listed, address, Gap::Waiting)
                .into_resource(Absent::Waiting),
            Known::Predicted(readable) | Known::Inspected(readable) => {
                if let Some(spec) = tainted_spec {
                    self.taint_prediction(kind, &spec, address);
                }
                let data = holes.map_or_else(|| Data::from_json(readable, Absent::Later), |it| it.apply(readable));
                let listed = if matches!(known, Known::Inspected(_)) { kind.listed } else { &[] };
                data.listing(listed, address, Gap::later).into_resource(Absent::Later)
            }
        };
        self.finish_member(&member, value, BTreeSet::from([address.to_owned()]));
        self.run();
    }

    /// What would be predicted differently if the spec's secrets were other ones is secret too.
    fn taint_prediction(&mut self, kind: &Kind, spec: &Value, address: &str) {
        let name = default_name(&self.globals.slug, address);
        let secrets = &mut self.ledger.secrets;
        let mut plain = BTreeSet::new();
        for value in [(kind.predict)(&secrets.replace(spec, &|_| Placeholders::any()), &name), spec.clone()] {
            json::each_scalar(&value, false, &mut |text| _ = plain.insert(text.to_owned()));
        }
        json::each_scalar(&(kind.predict)(spec, &name), false, &mut |text| {
            if !plain.contains(text) {
                secrets.add(text);
            }
        });
    }

    /// Evaluates a part of an action or of `backup`, over all that is settled. `action` is `{params}`.
    pub fn on_demand(&mut self, at: &str, template: &Value, action: &Value) -> Result<Value, Problem> {
        self.ledger.secrets.add_input(action.clone());
        let action = Data::from_json(action, Absent::Missing);
        let value = self.frames.first().ok_or_else(|| Gap::no_root("resources")).and_then(|root| {
            let scope = |path: &[String]| root.resolve(&self.globals, &[("action", Some(&action))], path);
            Evaluator::new(&scope, &mut self.ledger).value(template)?.to_json()
        });
        value.map_err(|gap| self.problem(at, &gap))
    }

    /// Grows: every result that is computed from a secret is added.
    pub fn secrets(&self) -> &Secrets {
        &self.ledger.secrets
    }

    pub fn outcome(&self) -> Outcome {
        let mut outcome = Outcome {
            undecided: self.undecided.clone(),
            keep_conflicts: self.conflicts.kept.clone(),
            ..Outcome::default()
        };
        for Trouble { waiting, problem, .. } in &self.troubles {
            if *waiting { &mut outcome.waiting } else { &mut outcome.errors }.push(problem.clone());
        }
        let mut outputs = serde_json::Map::new();
        if let Some(root) = self.frames.first() {
            for (index, value) in root.values(if root.binding { Section::Answer } else { Section::Outputs }) {
                let (name, holes) = (root.outline.graph.nodes[index].name, value.holes());
                if let Some((_, gap)) = holes.iter().find(|(_, gap)| matches!(gap, Gap::Waiting(_))) {
                    outcome.waiting.push(self.problem(&root.label(index), gap));
                    let awaited = holes.iter().filter(|(_, gap)| matches!(gap, Gap::Waiting(_)));
                    outcome.awaited.extend(awaited.map(|(pointer, _)| json::child("", name) + pointer));
                    outcome.unfinished.insert(name.to_owned(), value.shown());
                } else {
                    outputs.insert(name.to_owned(), value.shown());
                }
                let later = holes.iter().filter(|(_, gap)| !matches!(gap, Gap::Waiting(_)));
                outcome.later.extend(later.map(|(pointer, _)| json::child("", name) + pointer));
            }
            outcome.complete = root.unfinished == 0 && outcome.errors.is_empty() && outcome.waiting.is_empty();
            outcome.bindings_applied = self.bindings_applied(ROOT);
        }
        // The order in which resources became ready must not show in a status.
        outcome.errors.sort_by(|a, b| a.at.cmp(&b.at));
        outcome.waiting.sort_by(|a, b| a.at.cmp(&b.at));
        outcome.undecided.sort();
        Outcome { outputs: outputs.into(), ..outcome }
    }

    /// For an address that may no longer be handed out. `None` unless it is below a resource that reads `bindings`, and
    /// else whether all of that resource is settled.
    pub fn settled_reader_of_bindings(&self, address: &str) -> Option<bool> {
        // From the root down, through each `compose` that is open.
        let levels = self.frames.iter().filter_map(|frame| {
            let name = address.strip_prefix(&frame.heritage.prefix)?.split(['[', '/']).next()?;
            Some((frame, frame.outline.graph.find(Section::Resources, name)?))
        });
        let (innermost, node) = levels.clone().next_back()?;
        let reads = levels.clone().any(|(frame, node)| frame.outline.reads_bindings[node]);
        (reads || innermost.outline.composes_bindings[node]).then(|| innermost.slots[node].value.is_some())
    }

    /// Whether a resource that was handed out may depend on `bindings`. Inside a `compose`, they may come as `params`.
    pub fn may_read_bindings(&self, address: &str) -> bool {
        let Some(Issued { member, .. }) = self.issued.get(address) else { return false };
        let passes_them_on = |frame: &Frame| {
            frame.slots.iter().zip(&frame.outline.reads_bindings).any(|(slot, &reads)| reads && !slot.frames.is_empty())
        };
        self.frames[member.frame].outline.reads_bindings[member.node]
            || (member.frame != ROOT && self.frames.iter().any(passes_them_on))
    }

    fn bindings_applied(&self, frame: usize) -> bool {
        let Frame { outline, slots, .. } = &self.frames[frame];
        outline.graph.section(Section::Resources).all(|node| {
            let slot = &slots[node];
            let inside = || slot.expanded && slot.frames.iter().all(|&inner| self.bindings_applied(inner));
            slot.value.is_some() || (!outline.reads_bindings[node] && (!outline.composes_bindings[node] || inside()))
        })
    }

    fn problem(&self, at: &str, gap: &Gap) -> Problem {
        let message = gap.to_string();
        let shown = &message[..message.floor_char_boundary(MAX_MESSAGE)];
        Problem { at: at.to_owned(), message: self.ledger.secrets.scrub(shown) }
    }

    fn report(&mut self, root_node: Option<usize>, at: &str, gap: &Gap) {
        let problem = self.problem(at, gap);
        self.troubles.push(Trouble { root_node, waiting: matches!(gap, Gap::Waiting(_)), problem });
    }
}

/// Settles everything with `Kind::predict`, for `sutler render` and for refusing an order before any effect.
pub fn predict(walk: &mut Walk, kinds: &Kinds, slug: &str) -> Vec<DesiredResource> {
    predict_with(walk, kinds, slug, &mut |_, _, predicted| Known::Predicted(predicted))
}

/// Given a resource and its prediction, tells what is known of it.
pub type Foresee<'f> = dyn FnMut(&mut Walk, &DesiredResource, Value) -> Known + 'f;

pub fn predict_with(walk: &mut Walk, kinds: &Kinds, slug: &str, foresee: &mut Foresee) -> Vec<DesiredResource> {
    let mut all = Vec::new();
    loop {
        let batch = walk.advance();
        if batch.is_empty() {
            return all;
        }
        for desired in &batch {
            let name = default_name(slug, &desired.address);
            let predicted = kinds.get(&desired.kind).map(|kind| (kind.predict)(&desired.spec, &name));
            let known = foresee(walk, desired, predicted.unwrap_or_default());
            walk.settle(&desired.address, known);
        }
        all.extend(batch);
    }
}
