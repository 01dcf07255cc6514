//! Differences between two values, down to the field, with secrets masked.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{DiffOp, DiffTag, TextDiff};

use crate::{
    json,
    secrets::{ANOTHER, MASK, Secrets},
};

/// After this, the rest of two texts counts as one replacement.
const LONGEST_DIFF: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    /// A JSON pointer.
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// The old value is masked.
    #[serde(skip)]
    pub was_secret: bool,
}

/// Lists are compared by position. What stands opposite a secret is masked too, since it is most likely an earlier or
/// later secret.
pub fn fields(before: &Value, after: &Value, secrets: &Secrets) -> Vec<FieldChange> {
    masked_fields(before, after, secrets, Masking::Words)
}

/// How much of a text is hidden with the secret in it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Masking {
    #[default]
    Words,
    /// For text in which a program may have put what it has computed from the secret.
    Values,
}

pub fn masked_fields(before: &Value, after: &Value, secrets: &Secrets, masking: Masking) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", [Some(before), Some(after)], secrets, masking, &mut changes);
    changes
}

fn compare(
    path: &str,
    [before, after]: [Option<&Value>; 2],
    secrets: &Secrets,
    masking: Masking,
    out: &mut Vec<FieldChange>,
) {
    let mask = |value| if masking == Masking::Words { secrets.mask_words(value) } else { secrets.mask(value) };
    let old = before;
    let (before, after) = match (before, after) {
        _ if before == after => return,
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(
                    &json::child(path, &secrets.mask_name(key)),
                    [before.get(key), after.get(key)],
                    secrets,
                    masking,
                    out,
                );
            }
            return;
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            for index in 0..before.len().max(after.len()) {
                compare(&format!("{path}/{index}"), [before.get(index), after.get(index)], secrets, masking, out);
            }
            return;
        }
        (Some(Value::Number(before)), Some(Value::Number(after)))
            if before.is_f64() != after.is_f64() && before.as_f64() == after.as_f64() =>
        {
            return;
        }
        (Some(old), Some(new))
            if !old.is_null() && !new.is_null() && (secrets.reveals(old) || secrets.reveals(new)) =>
        {
            let texts = old.as_str().zip(new.as_str()).filter(|_| masking == Masking::Words);
            let texts = texts.and_then(|(old, new)| around_secrets(old, new, secrets));
            let [old, new] = texts.unwrap_or([MASK.into(), MASK.into()]);
            (Some(old.into()), Some(new.into()))
        }
        _ => (before.map(mask), after.map(mask)),
    };
    let was_secret = before.as_ref() != old;
    out.push(FieldChange { path: path.to_owned(), before, after, was_secret });
}

/// Two texts with their secrets masked, and all the rest readable. `None` if either is nothing but a secret.
fn around_secrets(before: &str, after: &str, secrets: &Secrets) -> Option<[String; 2]> {
    let known: BTreeSet<_> = secrets.words(before).into_iter().map(|range| &before[range]).collect();
    let old = secrets.replace_words(before, &|_| MASK);
    let new = secrets.replace_words(after, &|word| if known.contains(word) { MASK } else { ANOTHER });
    if [&old, &new].iter().any(|text| [MASK, ANOTHER].contains(&text.trim())) {
        return None;
    }
    let (diff, mut shown) =
        (TextDiff::configure().timeout(LONGEST_DIFF).diff_lines(&old, &new), [String::new(), String::new()]);
    for (tag, old, new) in diff.ops().iter().map(DiffOp::as_tag_tuple) {
        let sides = [diff.old_slices()[old].concat(), diff.new_slices()[new].concat()];
        let [old, new] = sides.each_ref().map(|text| text.matches(MASK).count() + text.matches(ANOTHER).count());
        for ((shown, side), mask) in shown.iter_mut().zip(sides).zip([MASK, ANOTHER]) {
            // An old line may hold a secret that is no longer known. A new one cannot.
            if tag == DiffTag::Replace && old != new && new > 0 {
                *shown += mask;
                shown.extend(side.ends_with('\n').then_some('\n'));
            } else {
                *shown += &side;
            }
        }
    }
    Some(shown)
}
