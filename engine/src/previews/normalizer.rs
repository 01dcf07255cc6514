//! Takes out of a change what is particular to one instance, so that instances with the same change compare equal.

use serde_json::Value;
use sutler_compositions::{diff::FieldChange, kind::Kinds};

use crate::planner::ChangePlan;
use crate::records::{Binding, Instance};

const CHECKSUM_LENGTH: usize = 64;

/// An instance's own words, each with the expression that stands for it.
#[derive(Default)]
pub(super) struct DiffNormalizer {
    /// Random, so they are replaced wherever they occur.
    slugs: Vec<(String, String)>,
    /// Replaced as whole words only. Longest first.
    words: Vec<(String, String)>,
}

impl DiffNormalizer {
    /// `templates` is the text of both revisions. A name that they do not read, or that they spell out themselves,
    /// is in the change by chance and stays.
    pub fn new(
        instance: &Instance,
        parent: Option<&Instance>,
        bindings: &[&Binding],
        kinds: &Kinds,
        templates: &str,
    ) -> Self {
        let mut normalizer = Self::default();
        let mut slug = |slug: &str, expression: &str| normalizer.slugs.push((slug.to_owned(), braced(expression)));
        slug(&instance.common.slug, "instance.slug");
        parent.inspect(|parent| slug(&parent.common.slug, "parent.slug"));
        bindings.iter().for_each(|binding| slug(&binding.common.slug, "binding.slug"));
        let mut word = |word: &str, expression: &str| {
            if !word.is_empty() && templates.contains(expression) && occurrences(templates, word).next().is_none() {
                normalizer.words.push((word.to_owned(), braced(expression)));
            }
        };
        word(&instance.id, "instance.id");
        word(&instance.name, "instance.name");
        word(&instance.common.owner.organization, "instance.owner.organization");
        word(&instance.common.owner.space, "instance.owner.space");
        parent.inspect(|parent| word(&parent.id, "parent.id"));
        bindings.iter().for_each(|binding| word(&binding.id, "binding.id"));
        for (key, value) in instance.spec.context.as_object().into_iter().flatten() {
            word(value.as_str().unwrap_or_default(), &format!("instance.context.{key}"));
        }
        for entry in instance.common.status.resources.values() {
            let made = entry.readable.as_ref().filter(|_| kinds.get(&entry.kind).is_some_and(|kind| kind.generated));
            if let Some(Value::Number(number)) = made.and_then(|readable| readable.get("value")) {
                word(&number.to_string(), &format!("resources.{}.value", entry.address));
            }
        }
        normalizer.words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
        normalizer
    }

    pub fn plan(&self, mut plan: ChangePlan) -> ChangePlan {
        plan.problems.iter_mut().for_each(|problem| *problem = self.text(problem));
        for change in &mut plan.changes {
            change.harm = change.harm.as_deref().map(|harm| self.text(harm));
            self.fields(&mut change.fields);
            for inner in &mut change.inside {
                inner.name = self.text(&inner.name);
                self.fields(&mut inner.fields);
            }
            change.inside.sort_by(|a, b| a.name.cmp(&b.name));
        }
        plan
    }

    fn fields(&self, fields: &mut [FieldChange]) {
        for field in fields {
            field.path = self.text(&field.path);
            let is_annotation = field.path.contains("/annotations");
            for (side, checksum) in [(&mut field.before, "(old checksum)"), (&mut field.after, "(new checksum)")] {
                *side = side.as_ref().map(|value| self.value(value, checksum, is_annotation));
            }
        }
    }

    /// Charts annotate pods with a checksum of their settings, which differs for each instance.
    fn value(&self, value: &Value, checksum: &str, is_annotation: bool) -> Value {
        let is_checksum =
            |text: &str| text.len() == CHECKSUM_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match value {
            Value::String(text) if is_annotation && is_checksum(text) => checksum.into(),
            Value::String(text) => self.text(text).into(),
            Value::Number(number) => {
                let own = self.words.iter().find(|(word, by)| by.ends_with(".value}}") && *word == number.to_string());
                own.map_or_else(|| value.clone(), |(_, expression)| expression.as_str().into())
            }
            Value::Array(items) => items.iter().map(|item| self.value(item, checksum, is_annotation)).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, item)| (self.text(key), self.value(item, checksum, is_annotation || key == "annotations")))
                .collect(),
            other => other.clone(),
        }
    }

    fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (word, expression) in &self.words {
            for start in occurrences(&text, word).collect::<Vec<_>>().into_iter().rev() {
                text.replace_range(start..start + word.len(), expression);
            }
        }
        self.slugs.iter().fold(text, |text, (slug, by)| if text.contains(slug) { text.replace(slug, by) } else { text })
    }
}

fn braced(expression: &str) -> String {
    format!("{{{{{expression}}}}}")
}

fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> + 'a {
    let is_whole = move |start: &usize| {
        !text[..*start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    };
    text.match_indices(word).map(|(start, _)| start).filter(is_whole)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn own_words_give_way_to_expressions_and_other_text_stays() {
        let pair = |word: &str, expression| (word.to_owned(), braced(expression));
        let normalizer = DiffNormalizer {
            slugs: vec![pair("siabc", "instance.slug")],
            words: vec![pair("20417", "resources.port.value"), pair("shop", "instance.name")],
        };
        let sum = "a".repeat(CHECKSUM_LENGTH);
        let own =
            json!({"siabcx": ["shop-db.siabc", "workshop", 20417, 3], "annotations": {"sum": sum}, "digest": sum});
        let common = json!({
            "{{instance.slug}}x": ["{{instance.name}}-db.{{instance.slug}}", "workshop", "{{resources.port.value}}", 3],
            "annotations": {"sum": "(sum)"},
            "digest": sum,
        });
        assert_eq!(normalizer.value(&own, "(sum)", false), common);
    }
}
