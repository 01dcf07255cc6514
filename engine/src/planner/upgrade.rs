//! What a change of revision takes beyond its resources: actions before and after, and whether it is one-way.

use std::fmt::Display;

use serde_json::{Value, json};
use sutler_catalog::Revision;
use sutler_compositions::{diff, expr, provider::Action, secrets::Secrets, walk};

use super::{ChangePlan, Planner, ResourceChange, gate::Harm};
use crate::records::{Instance, NO_BACKUP};
use crate::repository::LoadedRevision;

/// Its address in a preview, and for `--allow`.
const DATA_VERSION: &str = "dataVersion";
const GOES_DOWN: Harm = Harm::DataVersion("go down, and the older program may not read the data");

/// By the template of `source`, which may be another revision. A constant tells nothing of another.
fn data_version(revision: &Revision, source: &Revision) -> Option<String> {
    let own = revision.upgrade().and_then(|it| it.data_version.as_ref());
    let borrowed = source.upgrade().and_then(|it| it.data_version.as_ref());
    let template = own.or(borrowed.filter(|it| it.as_str().is_some_and(expr::is_template)))?;
    match walk::evaluate(template, &json!({"plan": revision.blueprint.plan, "env": revision.blueprint.env})).ok()? {
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// As a tag of restic's can hold it. Empty if it has none.
pub(crate) fn own_data_version(revision: &Revision) -> String {
    data_version(revision, revision)
        .unwrap_or_default()
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-")
}

/// By the numbers in each. A version without any, such as `latest`, is neither lower nor higher.
pub(crate) fn is_lower(from: Option<&str>, to: Option<&str>) -> bool {
    let numbers = |version: &str| -> Vec<u64> {
        version.split(|letter: char| !letter.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    match (from.map(numbers), to.map(numbers)) {
        (Some(from), Some(to)) => !to.is_empty() && to < from,
        (from, _) => from.is_some(),
    }
}

/// The data versions on both sides of a change.
fn data_versions(old: &Revision, new: &Revision) -> (Option<String>, Option<String>) {
    (data_version(old, new), data_version(new, old))
}

/// What a made-up instance would meet.
pub(super) fn upgrade_objections(old: &Revision, new: &Revision) -> Vec<String> {
    let (from, to) = data_versions(old, new);
    let down = is_lower(from.as_deref(), to.as_deref()).then(|| GOES_DOWN.of(DATA_VERSION).to_string());
    let has_backup = old.backup().is_some();
    down.into_iter().chain((from != to && !has_backup).then(|| without_backup("its service has no `backup`"))).collect()
}

fn without_backup(why: impl Display) -> String {
    format!("a one-way change takes a backup first, but {why}; the operator's --allow {NO_BACKUP} goes on without")
}

impl Planner {
    pub(super) fn plan_upgrade(
        &self,
        plan: &mut ChangePlan,
        instance: &Instance,
        [current, target]: [&LoadedRevision; 2],
        allow: &[String],
    ) {
        let (old, new) = (&*current.revision, &*target.revision);
        let (from, to) = data_versions(old, new);
        let upgrade = new.upgrade().cloned().unwrap_or_default();
        let has_actions = upgrade.data_version.is_none() && (upgrade.before.is_some() || upgrade.after.is_some());
        if current.digest == target.digest || !instance.common.is_provisioned() || (from == to && !has_actions) {
            return;
        }
        (plan.one_way, plan.has_upgrade) = (from != to, true);
        let warning = "a backup is taken first, and a failure is not rolled back";
        let mut shown = json!({
            "version": to, "(one-way)": plan.one_way.then_some(warning), "(before)": upgrade.before, "(after)": upgrade.after,
        });
        shown.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let mut change =
            ResourceChange::new(if plan.one_way { DATA_VERSION } else { "upgrade" }, "upgrade", Action::Update);
        let before = from.as_ref().map_or(json!({}), |version| json!({"version": version}));
        change.fields = diff::fields(&before, &shown, &Secrets::default());
        let risks = [
            (is_lower(from.as_deref(), to.as_deref()), GOES_DOWN),
            (
                plan.one_way && instance.is_upgrading,
                Harm::DataVersion("change again, and the last upgrade has not finished"),
            ),
        ];
        change.add_harm(risks.into_iter().find(|(applies, _)| *applies).map(|(_, risk)| risk));
        plan.changes.insert(0, change);

        let needs_backup = plan.one_way && !allow.iter().any(|name| name == NO_BACKUP);
        if instance.restoring.is_some() {
            plan.problems.push("that takes an upgrade of its data; bring it back as it was first".into());
        } else if let (true, Err(why)) = (needs_backup, instance.backed_up(&self.repository.catalog(), old)) {
            plan.problems.push(without_backup(why));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_lower;

    #[test]
    fn versions_are_ordered_by_their_numbers() {
        assert!(is_lower(Some("10.11"), Some("10.6")) && is_lower(Some("11.4"), Some("10.11")));
        assert!(is_lower(Some("2"), None));
        for (from, to) in [(Some("10.6"), Some("10.11")), (None, Some("1")), (Some("11"), Some("latest")), (None, None)]
        {
            assert!(!is_lower(from, to), "{from:?} to {to:?}");
        }
    }
}
