//! Evaluates each node once its needs are met, and passes its value on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    DesiredResource, Issued, ROOT, Walk, default_name,
    desired::PredictedHoles,
    frame::{Frame, Heritage, Member},
    guards, names,
};
use crate::{
    expr::{
        data::{Data, Gap},
        eval::Evaluator,
    },
    graph::{self, Section, Source},
    model::{COMPOSE, ForEach, Policy, Resource},
    suggest,
};

const MAX_ITEMS: usize = 1000;
const MAX_RESOURCES: usize = 5000;
const MAX_COMPOSE_DEPTH: usize = 16;

impl<'a> Walk<'a> {
    pub(super) fn open(&mut self, mut frame: Frame<'a>) {
        let (index, outline) = (self.frames.len(), frame.outline.clone());
        for (node, details) in outline.graph.nodes.iter().enumerate() {
            if frame.walks(node) {
                let unmet = details.needs.iter().filter(|&&needed| frame.slots[needed].value.is_none()).count();
                frame.slots[node].unmet = unmet;
                frame.unfinished += 1;
                self.due.extend((unmet == 0).then_some((index, node)));
            }
        }
        for cycle in outline.cycles.iter().filter(|cycle| frame.walks(cycle[0])) {
            let names: Vec<_> =
                cycle.iter().chain(&cycle[..1]).map(|&node| outline.graph.nodes[node].label()).collect();
            let gap = format!("these need each other: {}", names.join(" -> ")).into();
            self.report(frame.heritage.root_node.or(Some(cycle[0])), &frame.label(cycle[0]), &gap);
        }
        self.frames.push(frame);
        self.close_if_finished(index);
    }

    pub(super) fn run(&mut self) {
        while let Some((frame, node)) = self.due.pop_front() {
            let whole = Member { frame, node, address: self.frames[frame].label(node), key: None, item: None };
            let result = match self.frames[frame].outline.graph.nodes[node].source {
                Source::Resource(resource) => self.expand(&whole, resource),
                Source::Value(template) => self.value(&whole, template).map(|value| self.finish_unmade(&whole, value)),
            };
            match result {
                Ok(()) => {}
                Err(gap @ Gap::Later { .. }) => {
                    self.undecided.push(whole.address.clone());
                    self.finish_unmade(&whole, gap.opaque().into());
                }
                Err(gap) => self.hold(&whole, &gap),
            }
        }
    }

    fn value(&mut self, member: &Member, template: &Value) -> Result<Data, Gap> {
        let value = self.evaluate(member, None, |it| it.value(template))?;
        // The root's outputs and answer are copied, and searched for secrets.
        if member.frame == ROOT && self.frames[ROOT].outline.graph.nodes[member.node].section != Section::Let {
            self.ledger.spend(value.export_cost())?;
            self.ledger.is_tainted(&value)?;
        }
        Ok(value)
    }

    fn hold(&mut self, member: &Member, gap: &Gap) {
        self.report(self.frames[member.frame].heritage.root_node.or(Some(member.node)), &member.address, gap);
    }

    fn evaluate<T>(&mut self, member: &Member, this: Option<&Data>, run: impl FnOnce(&mut Evaluator) -> T) -> T {
        let (frame, globals) = (&self.frames[member.frame], &self.globals);
        let scope = |path: &[String]| frame.resolve(globals, &[("item", member.item.as_ref()), ("self", this)], path);
        run(&mut Evaluator::new(&scope, &mut self.ledger))
    }

    /// Fails with what is known later only if it cannot tell which members there are.
    fn expand(&mut self, whole: &Member, resource: &'a Resource) -> Result<(), Gap> {
        let uses_item = |when| graph::references([when]).iter().any(|reference| reference.path[0] == "item");
        let per_item = resource.when.as_ref().filter(|when| resource.for_each.is_some() && uses_item(when));
        if per_item.is_none() && !self.is_enabled(whole, resource.when.as_ref())? {
            self.finish_unmade(whole, Data::Null);
            return Ok(());
        }
        let members = match &resource.for_each {
            Some(for_each) => self.items(whole, for_each, per_item)?,
            None => vec![whole.clone()],
        };
        if members.is_empty() {
            self.finish_unmade(whole, Data::map([]));
            return Ok(());
        }
        self.members += members.len();
        if self.members > MAX_RESOURCES {
            return Err(format!("an instance or binding may have at most {MAX_RESOURCES} resources").into());
        }
        self.frames[whole.frame].slots[whole.node].unsettled = members.len();
        let (depends_on, mut expanded) = (self.frames[whole.frame].depends_on(whole.node), true);
        for member in &members {
            if let Err(gap) = self.start(member, resource, &depends_on) {
                self.hold(member, &gap);
                expanded = false;
            }
        }
        self.frames[whole.frame].slots[whole.node].expanded = expanded;
        Ok(())
    }

    fn is_enabled(&mut self, member: &Member, when: Option<&Value>) -> Result<bool, Gap> {
        when.map_or(Ok(true), |when| self.evaluate(member, None, |it| it.condition(when)).map_err(within("when")))
    }

    fn items(&mut self, whole: &Member, for_each: &ForEach, when: Option<&Value>) -> Result<Vec<Member>, Gap> {
        let collection = self.evaluate(whole, None, |it| it.value(&for_each.items)).map_err(within("forEach.in"))?;
        let items = collection.members(&mut self.ledger.budget).map_err(within("forEach.in"))?;
        if items.len() > MAX_ITEMS {
            return Err(format!("forEach has {} items, but may have at most {MAX_ITEMS}", items.len()).into());
        }
        let (mut members, mut keys) = (Vec::new(), BTreeSet::new());
        for (key, value) in items {
            let (item, own_key) = match collection {
                Data::Map(_) => (Data::map([("key".to_owned(), key.clone()), ("value".to_owned(), value)]), key),
                _ => (value.clone(), value),
            };
            let member = Member { item: Some(item), ..whole.clone() };
            if !self.is_enabled(&member, when)? {
                continue;
            }
            let key = match &for_each.key {
                Value::Null => Ok(own_key),
                template => self.evaluate(&member, None, |it| it.value(template)),
            };
            let key = key.and_then(|key| names::item_key(&key)).map_err(within("forEach.key"))?;
            if !keys.insert(key.clone()) {
                return Err(format!("two items of forEach have the key `{key}`").into());
            }
            members.push(Member { address: format!("{}[{key}]", whole.address), key: Some(key), ..member });
        }
        Ok(members)
    }

    /// Hands a member out, or opens the Composition that it stands for.
    fn start(&mut self, member: &Member, resource: &'a Resource, depends_on: &BTreeSet<String>) -> Result<(), Gap> {
        self.ledger.spend(depends_on.iter().map(String::len).sum())?;
        let spec = self.evaluate(member, None, |it| it.value(&resource.spec))?;
        let cluster = resource.cluster.as_ref().map(|cluster| self.evaluate(member, None, |it| it.value(cluster)));
        let cluster = cluster.transpose().map_err(within("cluster"))?.filter(|cluster| !matches!(cluster, Data::Null));
        if let Some(cluster) = &cluster {
            self.ledger.spend(cluster.export_cost())?;
            later_parts(cluster)?;
        }

        let frame = &self.frames[member.frame];
        let cluster = cluster.or_else(|| frame.heritage.cluster.clone());
        let mut policy = inherit(&frame.heritage.policy, &resource.policy);
        let moved_from = names::moved_from(frame, member, resource);
        if resource.kind == COMPOSE {
            let heritage = Heritage {
                prefix: format!("{}/", member.address),
                moved_prefix: moved_from.map(|address| address + "/"),
                policy,
                cluster,
                depends_on: depends_on.clone(),
                depth: frame.heritage.depth + 1,
                root_node: frame.heritage.root_node.or(Some(member.node)),
            };
            return self.compose(member, &spec, heritage);
        }

        let kind = self.kinds.get(&resource.kind).ok_or_else(|| {
            let hint = suggest::hint(&resource.kind, self.kinds.iter().map(|kind| kind.name));
            format!("there is no kind of resource `{}`{hint}", resource.kind)
        })?;
        // A generated value has nothing outside to observe.
        policy.observe &= resource.policy.observe || !kind.generated;
        self.ledger.spend(spec.export_cost() + cluster.as_ref().map_or(0, Data::weight))?;
        guards::check_templated(kind, &spec, &self.outlines)?;
        let desired = DesiredResource {
            address: member.address.clone(),
            kind: resource.kind.clone(),
            later: later_parts(&spec)?,
            spec: spec.shown(),
            policy,
            cluster: cluster.as_ref().map(Data::shown),
            cluster_is_later: cluster.as_ref().is_some_and(Data::has_holes),
            moved_from,
            depends_on: depends_on.iter().cloned().collect(),
            reads: frame.outline.reads[member.node].clone(),
        };
        self.ledger.secrets.add_input(desired.address.as_str().into());
        self.ledger.secrets.add_input(desired.spec.clone());
        self.conflicts.check(kind, &desired, &default_name(&self.globals.slug, &desired.address))?;
        let tainted_spec = self.ledger.is_tainted(&spec)?.then(|| desired.spec.clone());
        let holes = PredictedHoles::new(&desired, &spec, kind);
        let issued = Issued { member: member.clone(), kind, tainted_spec, holes, settled: false };
        self.issued.insert(member.address.clone(), issued);
        self.desired.push(desired);
        Ok(())
    }

    fn compose(&mut self, member: &Member, spec: &Data, heritage: Heritage) -> Result<(), Gap> {
        if heritage.depth > MAX_COMPOSE_DEPTH {
            return Err(format!("compose is nested more than {MAX_COMPOSE_DEPTH} deep").into());
        }
        let field = |name| spec.entries().ok().and_then(|fields| fields.get(name));
        let Some(Data::Text(name)) = field("composition") else {
            return Err(Gap::Failed("`composition` must be the name of a Composition".into()));
        };
        let params = field("params").filter(|params| !matches!(params, Data::Null)).cloned();
        let frame = Frame::root(self.outlines.get(name)?, params.unwrap_or_else(|| Data::map([])));
        let index = self.frames.len();
        self.frames[member.frame].slots[member.node].frames.push(index);
        self.open(Frame { owner: Some(member.clone()), heritage, ..frame });
        Ok(())
    }

    pub(super) fn is_ready(&mut self, member: &Member, this: impl FnOnce() -> Data) -> Option<Result<bool, Gap>> {
        let Source::Resource(resource) = self.frames[member.frame].outline.graph.nodes[member.node].source else {
            return None;
        };
        let template = resource.ready_when.as_ref()?;
        Some(self.evaluate(member, Some(&this()), |it| {
            it.awaits_comparisons = true;
            it.condition(template).map_err(within("readyWhen"))
        }))
    }

    /// For a node that makes nothing itself: its readers depend on what it depends on.
    fn finish_unmade(&mut self, whole: &Member, value: Data) {
        let frame = &mut self.frames[whole.frame];
        frame.slots[whole.node].provides = frame.depends_on(whole.node);
        self.finish(whole, value);
    }

    pub(super) fn finish_member(&mut self, member: &Member, mut value: Data, provides: BTreeSet<String>) {
        let slot = &mut self.frames[member.frame].slots[member.node];
        slot.provides.extend(provides);
        slot.unsettled -= 1;
        if let Some(key) = &member.key {
            slot.members.insert(key.clone(), value);
            if slot.unsettled > 0 {
                return;
            }
            value = Data::map(std::mem::take(&mut slot.members));
        }
        self.finish(member, value);
    }

    fn finish(&mut self, member: &Member, value: Data) {
        let frame = &mut self.frames[member.frame];
        frame.slots[member.node].value = Some(value);
        frame.unfinished -= 1;
        for &next in &frame.outline.graph.nodes[member.node].needed_by {
            if frame.walks(next) {
                frame.slots[next].unmet -= 1;
                self.due.extend((frame.slots[next].unmet == 0).then_some((member.frame, next)));
            }
        }
        self.close_if_finished(member.frame);
    }

    fn close_if_finished(&mut self, index: usize) {
        let frame = &self.frames[index];
        let Some(owner) = frame.owner.clone().filter(|_| frame.unfinished == 0) else { return };
        let value = Data::map([("outputs".to_owned(), frame.section(Section::Outputs))]);
        let inside = frame.outline.graph.section(Section::Resources).flat_map(|node| &frame.slots[node].provides);
        let provides = inside.chain(&frame.heritage.depends_on).cloned().collect();
        match self.is_ready(&owner, || value.clone()) {
            None | Some(Ok(true) | Err(Gap::Later { .. })) => self.finish_member(&owner, value, provides),
            Some(Ok(false)) => self.hold(&owner, &Gap::Waiting("readyWhen".into())),
            Some(Err(gap)) => self.hold(&owner, &gap),
        }
    }
}

/// Names the field that an error comes from.
fn within(field: &'static str) -> impl Fn(Gap) -> Gap {
    move |gap| match gap {
        Gap::Missing(..) | Gap::Failed(_) => Gap::Failed(format!("in `{field}`: {gap}")),
        other => other,
    }
}

/// Fails if a live value is awaited.
fn later_parts(data: &Data) -> Result<Vec<String>, Gap> {
    let later =
        |(pointer, gap): (String, &Gap)| if let Gap::Later { .. } = gap { Ok(pointer) } else { Err(gap.clone()) };
    data.holes().into_iter().map(later).collect()
}

fn inherit(outer: &Policy, own: &Policy) -> Policy {
    Policy {
        observe: outer.observe || own.observe,
        keep: outer.keep || own.keep,
        disposable: outer.disposable || own.disposable,
        ignore_changes: [&outer.ignore_changes[..], &own.ignore_changes].concat(),
    }
}
