//! Whether credentials that were handed out would stop being true. A new key breaks nothing.

use serde_json::{Value, json};
use sutler_catalog::Revision;
use sutler_compositions::{
    diff::{self, FieldChange},
    provider::Action,
    secrets::{MASK, Secrets},
    walk::Outcome,
};

use super::{
    gate::Harm,
    plan::{ChangePlan, ResourceChange},
    rotating::Rotating,
};
use crate::records::CREDENTIALS;
use crate::repository::LoadedRevision;

/// The fields of the credentials that differ between two answers to a bind, unmasked.
fn differences(before: &Value, after: &Value) -> Vec<FieldChange> {
    let credentials = |answer: &Value| answer.get(CREDENTIALS).cloned().unwrap_or(json!({}));
    diff::fields(&credentials(before), &credentials(after), &Secrets::default())
}

fn key(field: &FieldChange) -> String {
    field.path.split('/').nth(1).unwrap_or_default().replace("~1", "/").replace("~0", "~")
}

/// The keys whose values are changed or dropped, but for the exempt ones.
fn broken_keys<'a>(fields: impl IntoIterator<Item = &'a FieldChange>, exempt: &[String]) -> Vec<String> {
    let was_given = |field: &&FieldChange| field.before.as_ref().is_some_and(|old| !old.is_null() && old != "");
    let mut keys: Vec<_> = fields.into_iter().filter(was_given).map(key).filter(|it| !exempt.contains(it)).collect();
    keys.dedup();
    keys
}

fn harm(keys: Vec<String>) -> Option<Harm> {
    (!keys.is_empty()).then_some(Harm::Credentials(keys))
}

/// The harm of giving a binding another answer than the one that was handed out.
pub(crate) fn credentials_harm(
    handed_out: &Value,
    answer: &Value,
    revision: &Revision,
    rotating: &Rotating,
) -> Option<Harm> {
    let fields = differences(handed_out, answer);
    harm(broken_keys(fields.iter().filter(|field| !rotating.explains(field)), revision.may_change()))
}

/// `credentials_harm` for made-up answers, apart from what is known only later on either side.
pub(super) fn foreseen_harm([before, after]: [&Outcome; 2], target: &Revision) -> Option<Harm> {
    let (fields, later) = (differences(&before.outputs, &after.outputs), [&*before.later, &*after.later].concat());
    let is_sure = |field: &&FieldChange| field.after.is_none() || !is_among(&field.path, &later);
    harm(broken_keys(fields.iter().filter(is_sure), target.may_change()))
}

/// The harm of letting more keys change.
pub(super) fn weakening(current: &Revision, target: &Revision) -> Option<Harm> {
    let freed = target.may_change().iter().filter(|key| !current.may_change().contains(key));
    let keys: Vec<_> = freed.map(String::as_str).collect();
    (!keys.is_empty()).then(|| Harm::Weakening(format!("`mayChange` gains {}", keys.join(", "))))
}

/// Credentials that will come from another used instance, and so are likely to change.
pub(super) fn of_another_instance(pointers: &[String]) -> ChangePlan {
    let shown = |text: &str| Value::from_iter(pointers.iter().map(|at| (at.trim_start_matches('/'), text)));
    let later = "(known later; unless it stays or may change, the update is rolled back)";
    let fields = diff::fields(&shown(MASK), &shown(later), &Secrets::default());
    let change = ResourceChange { fields, ..ResourceChange::new(CREDENTIALS, CREDENTIALS, Action::Update) };
    ChangePlan { changes: Vec::from_iter((!pointers.is_empty()).then_some(change)), ..ChangePlan::default() }
}

/// One binding's answers around a change.
pub(super) struct Answers<'a> {
    /// Absent in a guarded preview, whose other answers hold placeholders.
    pub handed_out: Option<&'a Value>,
    /// What it would be without the change.
    pub before: &'a Value,
    /// The values that it would wait for even then.
    pub awaited_before: &'a [String],
    pub after: Outcome,
    /// Keys that are known to differ for other reasons.
    pub stale: &'a [String],
    pub rotating: &'a Rotating,
}

impl Answers<'_> {
    pub fn plan(&self, current: &LoadedRevision, target: &LoadedRevision) -> ChangePlan {
        let mut plan = ChangePlan::default();
        let is_known = |answer: &&Value| answer.get(CREDENTIALS).is_some();
        if let Some((handed_out, before)) = self.handed_out.zip(Some(self.before).filter(is_known)) {
            plan.stale_credentials = broken_keys(&differences(handed_out, before), &[]);
        }
        // One value that is awaited must not hide a change of the others.
        let after = self.after.all_outputs();
        let is_evaluated = self.after.complete || is_known(&&after) || target.revision.binding().is_none();
        let mut fields = if is_evaluated { differences(self.before, &after) } else { Vec::new() };
        let is_later = |field: &mut FieldChange| is_among(&field.path, &self.after.later);
        plan.later_credentials = fields.extract_if(.., is_later).map(|it| it.path).collect();
        let was_given = |path: &str| self.handed_out.is_some_and(|answer| answer[CREDENTIALS].pointer(path).is_some());
        fields.retain(|field| was_given(&field.path) || !is_among(&field.path, self.awaited_before));
        // Going back to what was handed out breaks nothing.
        let is_new = |field: &&FieldChange| {
            self.handed_out.is_none_or(|answer| answer[CREDENTIALS].pointer(&field.path) != field.after.as_ref())
                && !self.rotating.explains(field)
        };
        let mut change = ResourceChange::new(CREDENTIALS, CREDENTIALS, Action::Update);
        plan.broken_credentials =
            broken_keys(fields.iter().filter(is_new), &[target.revision.may_change(), self.stale].concat());
        change.add_harm(harm(plan.broken_credentials.clone()));
        let masked = |side: Option<Value>| side.map(|_| json!(MASK));
        change.fields.extend(fields.into_iter().map(|it| FieldChange {
            before: masked(it.before),
            after: masked(it.after),
            ..it
        }));
        if let Some(harm) = weakening(&current.revision, &target.revision) {
            let shown = |loaded: &LoadedRevision| json!({"(mayChange)": loaded.revision.may_change().join(", ")});
            change.fields.extend(diff::fields(&shown(current), &shown(target), &Secrets::default()));
            change.add_harm(Some(harm));
        }
        plan.changes.extend((!change.fields.is_empty()).then_some(change));
        plan
    }
}

/// Whether a field of the credentials holds, or lies inside, one of these places in an answer.
fn is_among(path: &str, pointers: &[String]) -> bool {
    let whole = format!("/{CREDENTIALS}{path}/");
    pointers.iter().map(|at| format!("{at}/")).any(|at| whole.starts_with(&at) || at.starts_with(&whole))
}
