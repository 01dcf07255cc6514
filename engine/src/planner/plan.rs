//! What a change would do to one instance, as a preview shows it and the check before an update reads it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_compositions::{diff, diff::FieldChange, provider::Action, secrets::Secrets};

use super::gate::{Harm, covers, refusal};
use crate::records::{BINDING_PREFIX, Holder, Named};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangePlan {
    pub changes: Vec<ResourceChange>,
    /// Why the change would fail.
    pub problems: Vec<String>,
    /// Resources of which it is known only later whether, or how often, they are wanted.
    pub undecided: Vec<String>,
    /// The instances that use this one. They follow a change of its credentials, and feel a restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependants: Vec<Named>,
    /// It changes the data's format, so a backup is taken first and a failure is not rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub one_way: bool,
    /// The actions of the target's `upgrade` are to run.
    #[serde(skip)]
    pub has_upgrade: bool,
    /// Pods or a process take the change up only by starting again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_restart: bool,
    /// A setting differs that may count only when its resource is made.
    #[serde(skip)]
    pub has_ignored_changes: bool,
    /// The keys of credentials that are out of date even without this change.
    #[serde(skip)]
    pub stale_credentials: Vec<String>,
    /// Those that it breaks.
    #[serde(skip)]
    pub broken_credentials: Vec<String>,
    /// Pointers to those that are known only later.
    #[serde(skip)]
    pub later_credentials: Vec<String>,
    /// What bindings would wait for, once the instance's resources are ready.
    #[serde(skip)]
    pub awaited: Vec<String>,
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
    /// What makes it destructive.
    #[serde(default)]
    pub harm: Option<String>,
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
        let refused = self.changes.iter().filter(|change| change.destructive && !covers(allow, &change.address));
        let refused: Vec<_> = refused.collect();
        let mut objections = self.problems.clone();
        if !refused.is_empty() {
            let is_renamed = |gone: &ResourceChange| {
                gone.action == Action::Delete
                    && self.changes.iter().any(|new| new.action == Action::Create && new.kind == gone.kind)
            };
            let hint = refused.iter().find(|change| is_renamed(change)).map(|gone| {
                format!(
                    "; if {0} was only renamed, give the new resource `movedFrom: {0}`",
                    gone.address.trim_start_matches(BINDING_PREFIX)
                )
            });
            let harms = refused.iter().map(|it| (it.address.as_str(), it.harm.as_deref().unwrap_or_default()));
            objections.push(refusal(harms, "") + &hint.unwrap_or_default());
        }
        objections
    }

    /// Why it would be no quicker than making a new instance, or would not leave the instance as a new one would be.
    pub(crate) fn drawback(&self) -> Option<String> {
        let replaces = |it: &ResourceChange| {
            it.action == Action::Replace || it.inside.iter().any(|inner| inner.action == Action::Replace)
        };
        let drawbacks = [
            (self.changes.iter().any(replaces), "something would be replaced"),
            (self.needs_restart, "it would take a restart"),
            (self.has_ignored_changes, "a setting differs that may count only when its resource is made"),
            (!self.undecided.is_empty(), "which resources are wanted is known only later"),
        ];
        let first = drawbacks.into_iter().find(|(holds, _)| *holds).map(|(_, drawback)| drawback.to_owned());
        self.objections(&[]).into_iter().next().or(first)
    }

    /// The resources in which it destroys something before it is committed, so that a rollback comes too late.
    pub(crate) fn irreversible(&self) -> Vec<String> {
        let destroys = |change: &&ResourceChange| change.inside.iter().any(|inner| inner.destructive);
        self.changes.iter().filter(destroys).map(|change| change.address.clone()).collect()
    }

    pub(crate) fn add_move(&mut self, from: &Holder, to: &Holder) {
        let fields = diff::fields(&json!(from), &json!(to), &Secrets::default());
        self.changes
            .insert(0, ResourceChange { fields, ..ResourceChange::new("instance", "instance", Action::Update) });
    }

    /// Adds what one binding or child has that no earlier one had.
    pub(super) fn absorb(&mut self, other: Self) {
        for change in other.changes {
            match self.changes.iter_mut().find(|known| known.address == change.address) {
                Some(known) if change.destructive && !known.destructive => *known = change,
                Some(_) => {}
                None => self.changes.push(change),
            }
        }
        for (known, news) in [
            (&mut self.problems, other.problems),
            (&mut self.stale_credentials, other.stale_credentials),
            (&mut self.broken_credentials, other.broken_credentials),
            (&mut self.later_credentials, other.later_credentials),
            (&mut self.awaited, other.awaited),
        ] {
            let news: Vec<_> = news.into_iter().filter(|it| !known.contains(it)).collect();
            known.extend(news);
        }
    }
}

impl ResourceChange {
    pub(super) fn new(address: &str, kind: &str, action: Action) -> Self {
        let (address, kind, (fields, inside)) = (address.to_owned(), kind.to_owned(), Default::default());
        Self { address, kind, action, moved_from: None, fields, inside, destructive: false, harm: None }
    }

    pub(super) fn add_harm(&mut self, harm: Option<Harm>) {
        let Some(harm) = harm.map(|harm| harm.of(&self.address).to_string()) else { return };
        self.destructive = true;
        self.harm = Some(self.harm.take().map_or_else(|| harm.clone(), |earlier| format!("{earlier}; {harm}")));
    }
}
