//! Whether a change breaks credentials that were handed out. A new key breaks nothing.

use serde_json::{Value, json};
use sutler_compositions::{
    diff::{self, FieldChange},
    provider::Action,
    secrets::{MASK, Secrets},
    walk::Walk,
};

use super::{ChangePlan, ResourceChange};
use crate::{Engine, Result, record::Instance, replay::replay, shelf::Pinned};

pub(crate) const CREDENTIALS: &str = "credentials";

/// `handed_out` is a bind's answer, and `walk` the binding's under the new revision.
pub(super) fn compare(handed_out: &Value, walk: &Walk, pinned: &Pinned) -> Option<ResourceChange> {
    let outcome = walk.outcome();
    if !outcome.complete && pinned.revision.binding().is_some() {
        return None;
    }
    let credentials = |answer: &Value| answer.get(CREDENTIALS).cloned().unwrap_or(json!({}));
    let is_later = |path: &str| {
        let whole = format!("/{CREDENTIALS}{path}/");
        outcome
            .later
            .iter()
            .map(|later| format!("{later}/"))
            .any(|later| whole.starts_with(&later) || later.starts_with(&whole))
    };
    let mut fields = diff::fields(&credentials(handed_out), &credentials(&outcome.outputs), &Secrets::default());
    fields.retain(|field| !is_later(&field.path));
    let destructive = fields.iter().any(|field| field.before.as_ref().is_some_and(|old| !old.is_null() && old != ""));
    let masked = |side: Option<Value>| side.map(|_| json!(MASK));
    let fields = fields.into_iter().map(|it| FieldChange { before: masked(it.before), after: masked(it.after), ..it });
    let change = ResourceChange {
        fields: fields.collect(),
        destructive,
        ..ResourceChange::new(CREDENTIALS, CREDENTIALS, Action::Update)
    };
    (!change.fields.is_empty()).then_some(change)
}

impl Engine {
    /// `walk` is the instance's, with the change applied and every value known.
    pub(crate) async fn broken_credentials(
        &self,
        instance: &Instance,
        walk: &Walk<'_>,
        pinned: &Pinned,
    ) -> Result<Option<String>> {
        let mut plan = ChangePlan::default();
        for binding in self.bindings_of(instance).await?.iter().filter(|binding| binding.work.established) {
            let Some(answer) = &binding.answer else { continue };
            let mut own = binding.walk(walk, pinned);
            replay(&mut own, self.site(instance, &binding.work.slug, pinned), &binding.work.status.resources);
            plan.absorb(ChangePlan {
                changes: compare(answer, &own, pinned).into_iter().collect(),
                ..ChangePlan::default()
            });
        }
        Ok(plan.objections(&[]).pop())
    }
}
