//! Mistakes that leave a schema valid but not as it was meant.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Schema, child_pointer, fill, requirement, shape::Shape, subschemas, validator};
use crate::read::report::choices;

const KEYWORDS: &str = "$anchor $comment $defs $id $ref $schema $vocabulary additionalItems additionalProperties \
    allOf anyOf const contains contentEncoding contentMediaType contentSchema default definitions dependencies \
    dependentRequired dependentSchemas deprecated description else enum example examples exclusiveMaximum \
    exclusiveMinimum externalDocs format id if immutable items maxContains maxItems maxLength maxProperties maximum \
    minContains minItems minLength minProperties minimum multipleOf not nullable oneOf pattern patternProperties \
    prefixItems properties propertyNames readOnly required then title type unevaluatedItems unevaluatedProperties \
    uniqueItems writeOnly";

pub(crate) struct Lint {
    pub pointer: String,
    pub message: String,
    pub hint: String,
}

/// JSON Schema ignores what it does not know, so a misspelt `writeOnly` would give a secret away.
pub(crate) fn keywords(schema: &Value) -> Vec<Lint> {
    let known: BTreeSet<_> = KEYWORDS.split(' ').collect();
    let mut lints = Vec::new();
    for (pointer, part) in subschemas(schema) {
        for (keyword, value) in part.as_object().into_iter().flatten() {
            let (message, hint) = if keyword == "immutable" && !value.is_boolean() {
                ("`immutable` must be true or false".to_owned(), format!("this is {value}"))
            } else if known.contains(keyword.as_str()) || keyword.starts_with("x-") {
                continue;
            } else {
                let hint = match sutler_compositions::suggest::closest(keyword, &known) {
                    Some(close) => format!("did you mean `{close}`?"),
                    None => "parameters go under `properties`, and keywords of your own start with `x-`".into(),
                };
                (format!("`{keyword}` is not a JSON Schema keyword"), hint)
            };
            lints.push(Lint { pointer: child_pointer(&pointer, keyword), message, hint });
        }
    }
    lints
}

impl Schema {
    /// Required names that would be refused as unknown, and defaults that their own schemas refuse.
    pub(crate) fn contradictions(&self) -> Vec<Lint> {
        let mut lints = Vec::new();
        let (mut trial, mut defaults) = (self.value.clone(), Map::new());
        for (pointer, part) in subschemas(&self.value) {
            let shape = Shape::at(&self.value, part);
            let closed = part["additionalProperties"] == false && part.get("patternProperties").is_none();
            for (index, name) in part["required"].as_array().into_iter().flatten().enumerate() {
                if let Some(name) = name.as_str().filter(|name| closed && part["properties"].get(name).is_none()) {
                    let message = format!("`{name}` is required, but it is not among the `properties`");
                    let hint = choices(name, shape.names());
                    lints.push(Lint { pointer: format!("{pointer}/required/{index}"), message, hint });
                }
            }
            if let Some(default) = part.get("default").filter(|_| !pointer.is_empty()) {
                // As a property of the whole schema, its references still lead where they did.
                trial["properties"][&pointer] = part.clone();
                fill(&shape, defaults.entry(pointer).or_insert(default.clone()), 0);
            }
        }
        let (trial, defaults) = (validator(&trial, self.draft), Value::Object(defaults));
        for error in trial.iter().flat_map(|trial| trial.iter_errors(&defaults)) {
            let path = super::segments(error.instance_path().as_str());
            if let Some((pointer, inside)) = path.split_first() {
                let subject = if inside.is_empty() { "it".to_owned() } else { format!("`{}`", inside.join(".")) };
                let hint = format!("{subject} {}", requirement(&error));
                let message = "this default does not fit its own schema".to_owned();
                lints.push(Lint { pointer: format!("{pointer}/default"), message, hint });
            }
        }
        lints
    }
}

pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}
