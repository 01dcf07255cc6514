//! What a change would do to resources, field by field.

use askama::Template;
use similar::{ChangeTag, TextDiff};
use sutler_compositions::diff::FieldChange;
use sutler_engine::ChangePlan;

use super::{links, words};
use crate::wording::RESTARTS;

/// Unchanged lines on each side of a changed one.
const CONTEXT: usize = 2;

#[derive(Template)]
#[template(path = "differences.html")]
pub struct Differences<'a> {
    pub plan: &'a ChangePlan,
}

/// The lines that go and come, with some around them.
fn lines(field: &FieldChange) -> Vec<(ChangeTag, String)> {
    let texts = [&field.before, &field.after].map(|side| side.as_ref().map(words::plain));
    let [before, after] = texts.each_ref().map(|text| text.iter().flat_map(|it| it.split('\n')).collect::<Vec<_>>());
    // Two masked secrets read the same, and must still be shown.
    if before == after {
        let side = |tag| before.iter().map(move |line| (tag, (*line).to_owned()));
        return side(ChangeTag::Delete).chain(side(ChangeTag::Insert)).collect();
    }
    let (diff, mut lines) = (TextDiff::from_slices(&before, &after), Vec::new());
    for group in diff.grouped_ops(CONTEXT) {
        lines.extend((!lines.is_empty()).then(|| (ChangeTag::Equal, "…".to_owned())));
        lines.extend(group.iter().flat_map(|op| diff.iter_changes(op)).map(|it| (it.tag(), it.value().to_owned())));
    }
    lines
}
