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
        // A live value that was handed out and is no longer there.
        let vanished = |awaited: &[String]| -> Vec<FieldChange> {
            let field = |pointer: &String| {
                let path = pointer.strip_prefix(&format!("/{CREDENTIALS}"))?.to_owned();
                let before = self.handed_out?.pointer(pointer).cloned();
                Some(FieldChange { path, before, after: None, was_secret: false })
            };
            awaited.iter().filter_map(field).collect()
        };
        plan.stale_credentials.extend(broken_keys(&vanished(self.awaited_before), &[]));
        let is_complete = self.after.complete || target.revision.binding().is_none();
        let mut fields = if is_complete { differences(self.before, &self.after.outputs) } else { Vec::new() };
        plan.later_credentials = fields.extract_if(.., |field| self.is_later(&field.path)).map(|it| it.path).collect();
        let newly_awaited: Vec<_> =
            self.after.awaited.iter().filter(|at| !self.awaited_before.contains(at)).cloned().collect();
        fields.extend(vanished(&newly_awaited).into_iter().filter(|field| field.before.is_some()));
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

    fn is_later(&self, path: &str) -> bool {
        let whole = format!("/{CREDENTIALS}{path}/");
        let mut later = self.after.later.iter().map(|later| format!("{later}/"));
        later.any(|later| whole.starts_with(&later) || later.starts_with(&whole))
    }
}
