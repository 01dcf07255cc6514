//! Compares the resources that a revision wants with those that are stored.

use std::{borrow::Cow, collections::HashSet};

use serde_json::{Value, json};
use sutler_compositions::{
    diff::Masking,
    diff::{self, FieldChange},
    json,
    kind::Kind,
    model::{Policy, USES},
    provider::{self, Action, Applied, Comparison, Depth, Forecast, InnerChange, remove_usage_labels},
    secrets::Secrets,
    walk::{DesiredResource, Known, Problem, Walk},
};

use super::{
    change::{Change, PreviewOptions},
    context::{Checkpoints, ProviderContext},
    gate::{Gate, Mandate, covers, without_keys},
    matching::{LeftOver, Matched, Matcher},
    password::with_next,
    plan::{ChangePlan, InnerDiff, ResourceChange},
    replay::replay,
};
use crate::records::{Common, Entries, Entry, Managed, PASSWORD, Placed, Subject, secrets_of};
use crate::repository::LoadedRevision;
use crate::support::{Error, Result};

impl Change<'_> {
    /// Runs both walks to their ends: `old` under the current revision, `new` under the target.
    pub async fn resources(
        &self,
        record: &impl Managed,
        mut old: Option<&mut Walk<'_>>,
        new: &mut Walk<'_>,
    ) -> Result<ChangePlan> {
        let (subject, Common { slug, status, .. }) = (record.subject(), record.common());
        let mut baseline = self.redactor.entries(&status.resources);
        let (mut old_errors, mut reached) = (Vec::new(), HashSet::new());
        if let Some(old) = &mut old {
            let replayed = replay(old, self.planner.scope(self.instance, slug, self.current), &baseline);
            for (serial, entry) in replayed.into_entries() {
                reached.insert(serial);
                baseline.insert(serial, entry);
            }
            old_errors = old.outcome().errors;
        }
        // Where even the revision in force wants other resources than there are, a placeholder has misled it.
        let misled = old.filter(|_| self.options.depth == Depth::Guarded && record.common().is_provisioned());
        baseline.values().for_each(|entry| new.add_secrets(&entry.secrets));
        let gate = self.gate(record);
        let mut matcher = Matcher::new(self.planner.scope(self.instance, slug, self.target), &baseline);
        let (mut plan, mut not_there_yet) = (ChangePlan::default(), HashSet::new());
        let (mut queue, mut wanted, mut unanswered) = (new.advance(), Vec::new(), None);
        while let Some(desired) = queue.pop() {
            let address = format!("{}{}", self.prefix, desired.address);
            let matched = match matcher.pair(&desired) {
                Ok(matched) => matched,
                Err(cause) => {
                    plan.problems.push(format!("{address}: {cause}"));
                    continue;
                }
            };
            if matched.stored.is_none()
                && matched.replaces.is_none()
                && misled.as_ref().is_some_and(|old| old.has_issued(&desired.address))
            {
                plan.undecided.push(without_keys(&desired.address).to_owned());
                new.settle(&desired.address, foresee(&desired, &matched, true, None));
                queue.extend(new.advance());
                continue;
            }
            let mut change = self.outline(&address, &matched, new.secrets());
            let is_rewritten = matched.stored.is_none() || !change.fields.is_empty();
            let can_be_tried =
                matched.stored.is_some() || !desired.depends_on.iter().any(|it| not_there_yet.contains(it));
            if let Some(stored) = matched.stored {
                change.fields.extend(policy_changes(stored, &matched.entry));
                change.add_harm(gate.change(&matched));
                let is_set_once = matched.kind.generated || !desired.policy.ignore_changes.is_empty();
                plan.has_ignored_changes |= is_set_once && stored.spec != matched.entry.spec;
            } else {
                change.add_harm(gate.weakening(&matched));
                not_there_yet.insert(desired.address.clone());
            }
            // Unreviewed code may not pick a server to call, or a login program to run, by writing a kubeconfig.
            let is_stranger = matched.stored.is_none() && matches!(matched.entry.cluster, Placed::Produced(_));
            let may_look = self.options.inside && !(is_stranger && self.options.depth == Depth::Guarded);
            let mut sure = None;
            if is_rewritten && may_look && !desired.policy.observe {
                let (mut entry, later) = likely_entry(&desired, &matched, status.resources.get(&matched.serial));
                entry.secrets.extend(new.secrets().within(&entry.spec));
                let is_sure = later.is_empty() && !(desired.cluster_is_later && matched.stored.is_none());
                let context = self.planner.context(&subject, slug, self.target, entry, Checkpoints::Refused);
                let mut error = None;
                let looked = async {
                    if later.is_empty() {
                        self.refuse_overlap(&context, &matched, &status.resources, &mut error).await?;
                    }
                    self.look_inside(&context, &gate, &matched, later, new.secrets()).await
                };
                match looked.await {
                    Ok(forecast) => {
                        new.add_secrets(&forecast.secrets);
                        plan.needs_restart |= forecast.needs_restart;
                        add_inner(
                            &mut change,
                            (forecast.changes, forecast.masking),
                            &matched,
                            &gate,
                            is_sure,
                            new.secrets(),
                        );
                        sure = forecast.readable.filter(|_| desired.later.is_empty());
                    }
                    Err(error) => match format!("{address}: {}", new.secrets().scrub(&error.message)) {
                        _ if !is_sure || !can_be_tried => {}
                        cause if error.permanent => plan.problems.push(cause),
                        cause => return Err(Error::unavailable(cause)),
                    },
                }
                if let Some(error) = error.filter(|it| can_be_tried && !it.permanent) {
                    unanswered = Some(format!("{address}: {}", new.secrets().scrub(&error.message)));
                }
            }
            let known = match invented(&desired, &matched).filter(|_| self.invents_values) {
                Some(value) => Known::Predicted(value),
                None => foresee(&desired, &matched, is_rewritten, sure),
            };
            new.settle(&desired.address, known);
            if is_rewritten || change.moved_from.is_some() || change.destructive || !change.fields.is_empty() {
                plan.changes.push(change);
            }
            wanted.push(matched.entry);
            queue.extend(new.advance());
        }
        // A refusal halfway would come too late for what no rollback brings back.
        if let Some(cause) = unanswered.filter(|_| !plan.irreversible().is_empty()) {
            return Err(Error::unavailable(cause));
        }
        let outcome = new.outcome();
        // What fails on both sides of a guarded preview stumbles over a placeholder.
        let is_real = |problem: &&Problem| self.options.depth == Depth::Live || !old_errors.contains(problem);
        plan.problems.extend(
            outcome.errors.iter().filter(is_real).map(|problem| format!("{}: {}", problem.at, problem.message)),
        );
        // What a walk that broke off did not reach may well be wanted.
        let is_decided = |it: &LeftOver| {
            let is_whole = outcome.errors.is_empty() && outcome.waiting.is_empty();
            it.replaced_by.is_some() || (is_whole && !covers(&outcome.undecided, &it.entry.address))
        };
        let is_in_doubt =
            |it: &LeftOver| misled.is_some() && it.entry.committed.is_some() && !reached.contains(&it.serial);
        let (in_doubt, left_over): (Vec<_>, Vec<_>) = gate
            .left_over(&matcher)
            .into_iter()
            .filter(is_decided)
            .partition(|it| it.replaced_by.is_none() && is_in_doubt(it));
        self.add_removals(&mut plan, &gate, left_over, &wanted);
        plan.undecided.extend(in_doubt.iter().map(|it| without_keys(&it.entry.address).to_owned()));
        plan.undecided.extend(outcome.undecided);
        plan.undecided.sort();
        plan.undecided.dedup();
        plan.changes.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(plan)
    }

    /// As the reconciler will have it for this change.
    fn gate<'g>(&'g self, record: &'g impl Managed) -> Gate<'g> {
        let common = record.common();
        let instance = matches!(record.subject(), Subject::Instance(_)).then_some(self.instance);
        let mandate = if common.is_provisioned() { Mandate::Change } else { Mandate::Retry };
        let allow = self.options.allow.iter().filter_map(|name| name.strip_prefix(self.prefix)).map(Into::into);
        Gate::new(self.planner, instance, &common.status.resources, mandate, allow.collect())
    }

    fn add_removals(&self, plan: &mut ChangePlan, gate: &Gate, left_over: Vec<LeftOver>, wanted: &[Entry]) {
        for gone in &left_over {
            let address = format!("{}{}", self.prefix, gone.address());
            if gone.replaced_by.is_none() || plan.changes.iter().all(|it| it.address != address) {
                plan.changes.push(ResourceChange::new(&address, &gone.entry.kind, gone.action()));
            }
            match (gate.removal(gone, &left_over, wanted), plan.changes.iter_mut().rfind(|it| it.address == address)) {
                (Ok(harm), Some(change)) => change.add_harm(harm),
                (Ok(_), None) => {}
                (Err(problem), _) => plan.problems.push(format!("{}{problem}", self.prefix)),
            }
        }
    }

    fn outline(&self, address: &str, matched: &Matched, secrets: &Secrets) -> ResourceChange {
        let before = matched.stored.or(matched.replaces.map(|(_, entry)| entry));
        let action = match (matched.stored, before) {
            (Some(_), _) => Action::Update,
            (None, Some(_)) => Action::Replace,
            (None, None) => Action::Create,
        };
        let mut change = ResourceChange::new(address, matched.kind.name, action);
        change.moved_from = before.map(|entry| entry.address.clone()).filter(|old| *old != matched.entry.address);
        // A value that is made once stays as it is, whatever its options say now.
        if !(action == Action::Update && matched.kind.generated) {
            let shown_before = before.map_or(json!({}), |entry| shown(entry, matched.kind, self.current));
            change.fields = diff::fields(&shown_before, &shown(&matched.entry, matched.kind, self.target), secrets);
        }
        change
    }

    async fn refuse_overlap(
        &self,
        context: &ProviderContext<'_>,
        matched: &Matched<'_>,
        stored: &Entries,
        unanswered: &mut Option<provider::Error>,
    ) -> provider::Result<()> {
        if matched.stored.is_some() || self.options.depth == Depth::Guarded {
            return Ok(());
        }
        // This very update may bring the server up, and the reconciler asks again before it makes anything.
        let refusal = context.foreign_overlap(matched, stored).await.unwrap_or_else(|error| {
            *unanswered = Some(error);
            None
        });
        refusal.filter(|refusal| refusal.permanent).map_or(Ok(()), Err)
    }

    async fn look_inside(
        &self,
        context: &ProviderContext<'_>,
        gate: &Gate<'_>,
        matched: &Matched<'_>,
        later: Vec<String>,
        secrets: &Secrets,
    ) -> provider::Result<Forecast> {
        let PreviewOptions { depth, operating, .. } = self.options;
        let request = provider::Request { later, ..context.request(gate.permits(&matched.entry), operating).await? };
        let host = &context.under(self.current);
        let before = matched.stored.map(|stored| Applied { spec: &stored.spec, host });
        context.provider()?.preview(&request, Comparison { before, depth, secrets }, context).await
    }
}

fn policy_changes(stored: &Entry, entry: &Entry) -> Vec<FieldChange> {
    let shown = |policy: &Policy| {
        json!({
            "(onDelete)": if policy.keep { "keep" } else { "delete" },
            "(disposable)": policy.disposable,
            "(observe)": policy.observe,
            "(ignoreChanges)": policy.ignore_changes.join(", "),
        })
    };
    let before = stored.committed.as_ref().unwrap_or(&stored.policy);
    if *before == entry.policy {
        Vec::new()
    } else {
        diff::fields(&shown(before), &shown(&entry.policy), &Secrets::default())
    }
}

/// The spec, with what else decides the outcome: its files, its cluster and the Environment's labels.
fn shown(entry: &Entry, kind: &Kind, loaded: &LoadedRevision) -> Value {
    let mut shown = if entry.spec.is_object() { entry.spec.clone() } else { json!({}) };
    for pointer in kind.folders {
        if let Some(Value::String(path)) = shown.pointer_mut(pointer)
            && let Some(digest) = loaded.revision.folders.get(path)
        {
            *path = format!("{path} (files {})", &digest[..12]);
        }
    }
    if let Placed::Named(name) = &entry.cluster {
        shown["(cluster)"] = json!(name);
    }
    let labels = &loaded.revision.blueprint.labels;
    if !labels.is_empty() && !kind.generated && !entry.policy.observe {
        shown["(labels)"] = json!(labels);
    }
    shown
}

/// A value that is known only later most likely stays what it is, which lets the provider judge all the rest. Also
/// gives the parts that have no earlier value.
fn likely_entry(desired: &DesiredResource, matched: &Matched, unredacted: Option<&Entry>) -> (Entry, Vec<String>) {
    let (mut entry, mut later) = (matched.entry.clone(), Vec::new());
    for pointer in &desired.later {
        match entry.spec.pointer_mut(pointer).zip(matched.stored.and_then(|it| it.spec.pointer(pointer))) {
            Some((leaf, old)) => *leaf = old.clone(),
            None => later.push(pointer.clone()),
        }
    }
    if let Some(stored) = unredacted {
        entry.cluster = stored.cluster.clone();
    }
    (entry, later)
}

fn add_inner(
    change: &mut ResourceChange,
    (inner, masking): (Vec<InnerChange>, Masking),
    matched: &Matched,
    gate: &Gate,
    is_sure: bool,
    secrets: &Secrets,
) {
    // A replacement may be due to a stand-in. If it is real, the provider refuses it when it applies.
    let drops_data = |inner: &InnerChange| inner.destructive && (is_sure || inner.action == Action::Delete);
    let dropped = inner.iter().filter(|it| drops_data(it)).map(|it| (secrets.mask_name(&it.name), it.action)).collect();
    let harm = gate.inside(&matched.entry, dropped);
    let shown = |mut side: Value| {
        remove_usage_labels(&mut side);
        if side.is_null() { json!({}) } else { side }
    };
    change.inside.extend(inner.into_iter().map(|inner| InnerDiff {
        name: secrets.mask_name(&inner.name),
        action: inner.action,
        destructive: harm.is_some() && drops_data(&inner),
        fields: match inner.action {
            Action::Delete => Vec::new(),
            _ => diff::masked_fields(&shown(inner.before), &shown(inner.after), secrets, masking),
        },
    }));
    change.add_harm(harm);
}

/// A stand-in for what a new resource will show, where that is sure to differ from all before.
fn invented(desired: &DesiredResource, matched: &Matched) -> Option<Value> {
    let name = &matched.entry.name;
    match matched.replaces {
        _ if matched.stored.is_some() => None,
        _ if matched.kind.generated => Some(json!({"value": name})),
        // A binding on another instance has other secrets.
        Some((_, old)) if old.kind == USES => {
            let credentials = secrets_of([old]).replace(&old.readable.as_ref()?["credentials"], &|_| name.clone());
            Some(json!({"id": desired.spec["id"], "credentials": credentials}))
        }
        _ => None,
    }
}

/// What others will read of it. `sure` is what its provider has foreseen.
fn foresee(desired: &DesiredResource, matched: &Matched, is_rewritten: bool, sure: Option<Value>) -> Known {
    // What is left alone stays as it is outside, whatever the spec says now.
    let mut spec = Cow::Borrowed(&desired.spec);
    for pointer in desired.policy.ignore_changes.iter().filter(|_| matched.stored.is_some()) {
        forget(spec.to_mut(), pointer);
    }
    let mut predicted = (matched.kind.predict)(&spec, &matched.entry.name);
    sure.inspect(|sure| json_patch::merge(&mut predicted, sure));
    let kept = matched.stored.filter(|_| !is_rewritten || matched.kind.generated);
    let Some((stored, readable)) = kept.and_then(|stored| Some((stored, stored.readable.as_ref()?))) else {
        return Known::Predicted(predicted);
    };
    if desired.reads.iter().all(|path| stored.reads.iter().any(|read| path.starts_with(read))) {
        let is_password = stored.kind == PASSWORD;
        return Known::Live(if is_password { with_next(&desired.spec, readable.clone()) } else { readable.clone() });
    }
    json_patch::merge(&mut predicted, readable);
    Known::Predicted(predicted)
}

/// An item takes its list along, since the others would move.
fn forget(spec: &mut Value, pointer: &str) {
    let Some((outer, _)) = pointer.rsplit_once('/') else { return };
    match spec.pointer_mut(outer) {
        Some(Value::Array(_)) => forget(spec, outer),
        Some(Value::Object(fields)) => drop(json::segments(pointer).last().and_then(|key| fields.remove(key))),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_forgotten_moves_nothing_into_its_place() {
        let mut spec = json!({"ports": [[80], [81]], "hosts": [{"a/b": 1, "c": 2}]});
        ["/ports/0/0", "/hosts/0/a~1b", "/absent/key"].into_iter().for_each(|pointer| forget(&mut spec, pointer));
        assert_eq!(spec, json!({"hosts": [{"c": 2}]}));
    }
}
