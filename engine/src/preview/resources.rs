//! Compares the resources that a revision wants with those that are stored.

use std::collections::HashSet;

use serde_json::{Value, json};
use sutler_compositions::{
    diff,
    kind::Kind,
    provider::{Action, Depth, InnerChange, Permits, Request},
    secrets::Secrets,
    walk::{Known, Walk, Wanted},
};

use super::{ChangePlan, InnerDiff, ResourceChange, Scrutiny, disguise::Disguise};
use crate::{
    Engine, Error, Result, Subject,
    matching::{Claim, Matcher},
    reconcile::{Lent, is_allowed},
    record::{Entry, Instance, Placed, Work},
    replay::replay,
    shelf::Pinned,
};

#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    pub engine: &'a Engine,
    pub instance: &'a Instance,
    pub current: &'a Pinned,
    pub pinned: &'a Pinned,
    pub scrutiny: Scrutiny,
    pub disguise: &'a Disguise,
}

impl Comparison<'_> {
    /// Runs both walks to their ends: `old` under the current revision, `new` under the other.
    pub async fn compare(
        &self,
        subject: &Subject,
        work: &Work,
        old: &mut Walk<'_>,
        new: &mut Walk<'_>,
        plan: &mut ChangePlan,
    ) -> Result<()> {
        let mut baseline = self.disguise.entries(&work.status.resources);
        let replayed = replay(old, self.engine.site(self.instance, &work.slug, self.current), &baseline);
        baseline.extend(replayed);
        baseline.values().for_each(|entry| new.add_secrets(&entry.secrets));
        let mut matcher = Matcher::new(self.engine.site(self.instance, &work.slug, self.pinned), &baseline);
        let (mut replaced, mut not_there_yet) = (HashSet::new(), HashSet::new());
        let mut queue = new.advance();
        while let Some(wanted) = queue.pop() {
            let claim = match matcher.claim(&wanted) {
                Ok(claim) => claim,
                Err(cause) => {
                    plan.problems.push(format!("{}: {cause}", wanted.address));
                    continue;
                }
            };
            replaced.extend(claim.replaces.map(|(serial, _)| serial));
            let mut change = self.outline(&wanted, &claim, new.secrets());
            let is_rewritten = claim.stored.is_none() || !change.fields.is_empty();
            let can_be_tried = !wanted.depends_on.iter().any(|address| not_there_yet.contains(address));
            if claim.stored.is_none() {
                not_there_yet.insert(wanted.address.clone());
            }
            // Unreviewed code may not pick a server to call, or a login program to run, by writing a kubeconfig.
            let is_stranger = claim.stored.is_none() && matches!(claim.entry.cluster, Placed::Produced(_));
            let may_look = self.scrutiny.inside && !(is_stranger && self.scrutiny.depth == Depth::Guarded);
            if is_rewritten && may_look && !wanted.policy.observe {
                let stored = work.status.resources.get(&claim.serial);
                let entry = likely_entry(&wanted, &claim, stored);
                let mut later = wanted.later.clone();
                later.retain(|pointer| claim.stored.is_none_or(|stored| stored.spec.pointer(pointer).is_none()));
                let is_sure = later.is_empty();
                match self.look_inside(subject, work, entry, later, &claim).await {
                    Ok(inner) => add_inner(&mut change, inner, &claim, is_sure, new.secrets()),
                    Err(error) => match format!("{}: {}", wanted.address, new.secrets().scrub(&error.message)) {
                        _ if !is_sure || (!can_be_tried && claim.stored.is_none()) => {}
                        cause if error.permanent => plan.problems.push(cause),
                        cause => return Err(Error::Unavailable(cause)),
                    },
                }
            }
            new.settle(&wanted.address, foresee(&wanted, &claim, is_rewritten));
            if is_rewritten || change.moved_from.is_some() {
                plan.changes.push(change);
            }
            queue.extend(new.advance());
        }
        let outcome = new.outcome();
        plan.problems.extend(outcome.errors.iter().map(|problem| format!("{}: {}", problem.at, problem.message)));
        // What a walk that broke off did not reach may well be wanted.
        let is_decided = |entry: &Entry| {
            outcome.errors.is_empty() && outcome.waiting.is_empty() && !is_allowed(&outcome.undecided, &entry.address)
        };
        for (_, entry) in matcher.unclaimed().filter(|(serial, entry)| !replaced.contains(serial) && is_decided(entry))
        {
            let removal = ResourceChange::new(&entry.address, &entry.kind, Action::Delete);
            plan.changes.push(ResourceChange { destructive: entry.is_protected(), ..removal });
        }
        plan.undecided.extend(outcome.undecided);
        plan.changes.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(())
    }

    fn outline(&self, wanted: &Wanted, claim: &Claim, secrets: &Secrets) -> ResourceChange {
        let before = claim.stored.or(claim.replaces.map(|(_, entry)| entry));
        let action = match (claim.stored, before) {
            (Some(_), _) => Action::Update,
            (None, Some(_)) => Action::Replace,
            (None, None) => Action::Create,
        };
        let shown_before = before.map_or(json!({}), |entry| shown(entry, claim.kind, self.current));
        // A value that is made once stays as it is, whatever its options say now.
        let is_fixed = action == Action::Update && claim.kind.generated && claim.kind.readable == ["value"];
        ResourceChange {
            moved_from: before.map(|entry| entry.address.clone()).filter(|address| *address != wanted.address),
            fields: if is_fixed {
                Vec::new()
            } else {
                diff::fields(&shown_before, &shown(&claim.entry, claim.kind, self.pinned), secrets)
            },
            destructive: claim.replaces.is_some_and(|(_, entry)| entry.is_protected()),
            ..ResourceChange::new(&wanted.address, &wanted.kind, action)
        }
    }

    async fn look_inside(
        &self,
        subject: &Subject,
        work: &Work,
        entry: Entry,
        later: Vec<String>,
        claim: &Claim<'_>,
    ) -> sutler_compositions::provider::Result<Vec<InnerChange>> {
        let permits = Permits { destroy: entry.policy.disposable, ..Permits::default() };
        let lent = Lent::read_only(self.engine, subject, &work.slug, self.pinned, entry);
        let request = Request { later, ..lent.request(permits, false).await? };
        lent.provider()?.preview(&request, claim.stored.map(|stored| &stored.spec), self.scrutiny.depth, &lent).await
    }
}

/// The spec, with what else decides the outcome: its files, its cluster and the Environment's labels.
fn shown(entry: &Entry, kind: &Kind, pinned: &Pinned) -> Value {
    let mut shown = if entry.spec.is_object() { entry.spec.clone() } else { json!({}) };
    for pointer in kind.folders {
        if let Some(Value::String(path)) = shown.pointer_mut(pointer)
            && let Some(digest) = pinned.revision.folders.get(path)
        {
            *path = format!("{path} (files {})", &digest[..12]);
        }
    }
    if let Placed::Named(name) = &entry.cluster {
        shown["(cluster)"] = json!(name);
    }
    let labels = &pinned.revision.blueprint.labels;
    if !labels.is_empty() && !kind.generated && !entry.policy.observe {
        shown["(labels)"] = json!(labels);
    }
    shown
}

/// A value that is known only later most likely stays what it is, which lets the provider judge all the rest.
fn likely_entry(wanted: &Wanted, claim: &Claim, undisguised: Option<&Entry>) -> Entry {
    let mut entry = claim.entry.clone();
    for pointer in &wanted.later {
        if let Some((leaf, old)) =
            entry.spec.pointer_mut(pointer).zip(claim.stored.and_then(|it| it.spec.pointer(pointer)))
        {
            *leaf = old.clone();
        }
    }
    if let Some(stored) = undisguised {
        entry.cluster = stored.cluster.clone();
    }
    entry
}

fn add_inner(change: &mut ResourceChange, inner: Vec<InnerChange>, claim: &Claim, is_sure: bool, secrets: &Secrets) {
    let is_protected = claim.stored.is_some_and(|stored| !stored.policy.disposable);
    let or_empty = |side: Value| if side.is_null() { json!({}) } else { side };
    change.inside.extend(inner.into_iter().map(|inner| InnerDiff {
        name: secrets.scrub(&inner.name),
        action: inner.action,
        // A replacement may be due to a placeholder. If it is real, the provider refuses it when it applies.
        destructive: inner.destructive && is_protected && (is_sure || inner.action == Action::Delete),
        fields: match inner.action {
            Action::Delete => Vec::new(),
            _ => diff::fields(&or_empty(inner.before), &inner.after, secrets),
        },
    }));
    change.destructive |= change.inside.iter().any(|inner| inner.destructive);
}

/// What others will read of it.
fn foresee(wanted: &Wanted, claim: &Claim, is_rewritten: bool) -> Known {
    let mut predicted = (claim.kind.predict)(&wanted.spec, &claim.entry.name);
    let kept = claim.stored.filter(|_| !is_rewritten || claim.kind.generated);
    let Some((stored, readable)) = kept.and_then(|stored| Some((stored, stored.readable.as_ref()?))) else {
        return Known::Predicted(predicted);
    };
    if wanted.reads.iter().all(|path| stored.reads.iter().any(|read| path.starts_with(read))) {
        return Known::Live(readable.clone());
    }
    json_patch::merge(&mut predicted, readable);
    Known::Predicted(predicted)
}
