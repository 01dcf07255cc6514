//! Changes, as text and as Markdown.

use std::{collections::BTreeMap, process::ExitCode};

use serde_json::Value;
use sutler_compositions::{diff::FieldChange, provider::Action};
use sutler_engine::{ChangeGroup, ChangePlan, FleetPreview, Named, Remark, ServicePreview};

use super::terminal::one_line;
use crate::{cli::output::count, wording::RESTARTS};

const NAMES_SHOWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Nothing,
    Changes,
    Problems,
    /// It outranks problems, which are often its doing: a renamed resource collides with its old self.
    Destructive,
}

impl Severity {
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a ChangePlan>) -> Self {
        let of_one = |plan: &ChangePlan| match () {
            () if plan.changes.iter().any(|change| change.destructive) => Self::Destructive,
            () if !plan.problems.is_empty() => Self::Problems,
            () if !plan.changes.is_empty() || !plan.undecided.is_empty() => Self::Changes,
            () => Self::Nothing,
        };
        plans.into_iter().map(of_one).max().unwrap_or(Self::Nothing)
    }
}

impl From<Severity> for ExitCode {
    fn from(severity: Severity) -> Self {
        Self::from(match severity {
            Severity::Nothing => 0,
            Severity::Problems => 1,
            Severity::Changes => 2,
            Severity::Destructive => 3,
        })
    }
}

pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(NAMES_SHOWN);
    let shown = one_line(&names.take(NAMES_SHOWN).map(String::as_str).collect::<Vec<_>>().join(", "));
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// Each line starts with its sign, which is what Markdown's `diff` blocks colour by.
pub fn plan(plan: &ChangePlan) -> String {
    let mut lines = Vec::new();
    for change in &plan.changes {
        let (sign, verb) = wording(change.action);
        let kind = if change.kind == change.address { String::new() } else { format!(" ({})", change.kind) };
        let moved = change.moved_from.as_ref().map(|from| format!(", moved from {from}")).unwrap_or_default();
        let allow =
            if change.destructive { format!("  DESTRUCTIVE: needs --allow {}", change.address) } else { String::new() };
        lines.push(format!("{sign} {verb} {}{kind}{moved}{allow}", change.address));
        lines.extend(change.harm.iter().map(|harm| format!("!     {harm}")));
        change.fields.iter().for_each(|it| field(it, "    ", &mut lines));
        for inner in &change.inside {
            let (sign, verb) = wording(inner.action);
            lines.push(format!(
                "{sign}     {verb} {}{}",
                inner.name,
                if inner.destructive { "  DESTRUCTIVE" } else { "" }
            ));
            inner.fields.iter().for_each(|it| field(it, "        ", &mut lines));
        }
    }
    lines.extend(
        plan.undecided.iter().map(|address| format!("? {address}: it is known only later whether this is wanted")),
    );
    lines.extend(plan.problems.iter().map(|problem| format!("! would fail: {problem}")));
    if lines.is_empty() {
        lines.push("No resource changes.".into());
    }
    lines.extend(plan.needs_restart.then(|| RESTARTS.into()));
    lines.extend(dependants(&plan.dependants));
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn dependants(users: &[Named]) -> Option<String> {
    (!users.is_empty()).then(|| format!("Used by: {}", some_of(users.iter().map(|user| &user.name))))
}

fn wording(action: Action) -> (char, &'static str) {
    match action {
        Action::Create => ('+', "create"),
        Action::Update => ('~', "update"),
        Action::Replace => ('!', "replace"),
        Action::Delete => ('-', "delete"),
    }
}

fn field(FieldChange { path, before, after, .. }: &FieldChange, indent: &str, lines: &mut Vec<String>) {
    match (before, after) {
        (Some(Value::String(old)), Some(Value::String(new))) if old.contains('\n') || new.contains('\n') => {
            lines.push(format!("~ {indent}{path}:"));
            for change in similar::TextDiff::from_lines(old.as_str(), new.as_str()).iter_all_changes() {
                if change.tag() != similar::ChangeTag::Equal {
                    lines.push(format!(
                        "{} {indent}    {}",
                        change.tag(),
                        change.value().trim_end_matches(['\r', '\n'])
                    ));
                }
            }
        }
        (Some(old), Some(new)) => lines.push(format!("~ {indent}{path}: {old} -> {new}")),
        (Some(old), None) => lines.push(format!("- {indent}{path}: {old}")),
        (None, Some(new)) => lines.push(format!("+ {indent}{path}: {new}")),
        (None, None) => {}
    }
}

fn group(group: &ChangeGroup) -> String {
    let names = some_of(group.instances.iter().map(|instance| &instance.name));
    let plans = if group.plans.len() == 1 { "plan" } else { "plans" };
    format!(
        "{} on {plans} {}: {names}\n{}{}",
        count(group.instances.len(), "instance"),
        group.plans.join(", "),
        plan(&group.change),
        dependants(&group.dependants).map_or(String::new(), |line| line + "\n")
    )
}

/// One line for each reason.
pub fn remarks(title: &str, remarks: &[Remark]) -> String {
    let mut by_reason: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    remarks.iter().for_each(|remark| by_reason.entry(&remark.reason).or_default().push(&remark.instance.name));
    by_reason
        .into_iter()
        .map(|(reason, names)| format!("{title}, as {reason}: {}\n", some_of(names.into_iter())))
        .collect()
}

fn headline(service: &ServicePreview) -> String {
    let moving: usize = service.groups.iter().map(|group| group.instances.len()).sum();
    format!("{}: {} to move, {} up to date", service.service, count(moving, "instance"), service.current)
}

fn exclusions(service: &ServicePreview) -> String {
    remarks("Skipped by a rollout", &service.skipped) + &remarks("Staying on their revision", &service.orphaned)
}

/// The command that carries the change out, unless it would fail.
fn command(service: &ServicePreview, to: &[String]) -> Option<String> {
    if service.groups.iter().any(|group| !group.change.problems.is_empty()) {
        return None;
    }
    let to: String = to.iter().map(|revision| format!(" --to {revision}")).collect();
    Some(format!("sutler rollout {}{to} --fingerprint {}", service.service, service.fingerprint.as_ref()?))
}

pub fn summary(preview: &FleetPreview) -> String {
    let of = |severity| -> usize {
        let groups = preview.services.iter().flat_map(|service| &service.groups);
        groups.filter(|group| Severity::of([&group.change]) == severity).map(|group| group.instances.len()).sum()
    };
    let [changes, destructive, problems] = [Severity::Changes, Severity::Destructive, Severity::Problems].map(of);
    let mut parts = Vec::new();
    parts.extend(
        (changes + destructive > 0).then(|| format!("{} would change", count(changes + destructive, "instance"))),
    );
    parts.extend((destructive > 0).then(|| format!("{destructive} of them destructively")));
    parts.extend((problems > 0).then(|| format!("{} would fail", count(problems, "instance"))));
    let totals = if parts.is_empty() { "No changes.".to_owned() } else { parts.join(", ") + "." };
    match preview.unchecked {
        0 => totals,
        left => format!(
            "{totals} For {left} of them, what changes inside charts and modules is taken from the first of the group."
        ),
    }
}

/// Without the summary. `to` is absent where the command to carry it out is not wanted.
pub fn text(preview: &FleetPreview, to: Option<&[String]>) -> String {
    let mut blocks = Vec::new();
    for service in &preview.services {
        let title = headline(service);
        blocks.push(format!("{title}\n{}\n{}", "=".repeat(title.chars().count()), exclusions(service)));
        blocks.extend(service.groups.iter().map(group));
        blocks.extend(
            to.and_then(|to| command(service, to))
                .map(|it| format!("To carry out just this, once it is served: {it}\n")),
        );
    }
    blocks.extend(preview.notes.iter().map(|note| format!("{note}\n")));
    blocks.join("\n")
}

/// The groups of `last` whose change `first` did not show.
pub fn outliers(first: &FleetPreview, last: &FleetPreview) -> String {
    let shown: std::collections::HashSet<_> = first.changes().map(plan).collect();
    let groups = last.services.iter().flat_map(|service| service.groups.iter().map(move |it| (service, it)));
    let groups = groups.filter(|(_, it)| !shown.contains(&plan(&it.change)));
    groups
        .map(|(service, it)| format!("Unlike the rest of their group, in {}:\n{}\n", service.service, group(it)))
        .collect()
}

/// Tenants' text appears only inside code blocks that it cannot end.
pub fn markdown(preview: &FleetPreview, to: &[String]) -> String {
    let fenced = |language: &str, text: &str| {
        let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        format!("{fence}{language}\n{}\n{fence}\n", text.trim_end())
    };
    let mut blocks = vec![format!("## Sutler preview\n\n**{}**\n", summary(preview))];
    for service in &preview.services {
        blocks.push(format!("### {}\n", headline(service)));
        blocks.extend(service.groups.iter().map(|it| fenced("diff", &group(it))));
        blocks.extend(Some(exclusions(service)).filter(|it| !it.is_empty()).map(|it| fenced("text", &it)));
        blocks.extend(
            command(service, to)
                .map(|it| format!("To carry out just this, once it is served:\n\n{}", fenced("sh", &it))),
        );
    }
    blocks.extend(preview.notes.iter().map(|note| format!("> {note}\n")));
    blocks.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn preview() -> FleetPreview {
        let fields = json!([
            {"path": "/values/memory", "before": "1Gi", "after": "2Gi"},
            {"path": "/values/conf", "before": "a 1\nb 2\n", "after": "a 1\nb 3\n"},
        ]);
        let inside = json!([{"name": "StatefulSet/db", "action": "delete", "fields": [], "destructive": true}]);
        let change = json!({"address": "server", "kind": "helm", "action": "update", "fields": fields, "inside": inside, "destructive": true, "harm": "server: StatefulSet/db would be deleted"});
        let group = json!({
            "plans": ["small"],
            "instances": [{"name": "x\n```\n# y", "platform": "p", "id": "1"}],
            "change": {"changes": [change], "problems": [], "undecided": []},
        });
        let service = json!({"service": "db", "fingerprint": "f1", "groups": [group], "current": 2, "skipped": [], "orphaned": []});
        serde_json::from_value(json!({"services": [service], "notes": [], "unchecked": 0})).unwrap()
    }

    #[test]
    fn markdown_shows_each_field_and_keeps_names_inside_its_code_block() {
        let expected = r#"## Sutler preview

**1 instance would change, 1 of them destructively.**

### db: 1 instance to move, 2 up to date

````diff
1 instance on plan small: x ``` # y
~ update server (helm)  DESTRUCTIVE: needs --allow server
!     server: StatefulSet/db would be deleted
~     /values/memory: "1Gi" -> "2Gi"
~     /values/conf:
-         b 2
+         b 3
-     delete StatefulSet/db  DESTRUCTIVE
````

To carry out just this, once it is served:

```sh
sutler rollout db --fingerprint f1
```
"#;
        assert_eq!(markdown(&preview(), &[]), expected);
        assert_eq!(Severity::of(preview().changes()), Severity::Destructive);
    }
}
