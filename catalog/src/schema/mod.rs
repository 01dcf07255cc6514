//! Parameter schemas: defaults, validation, secrets and immutability.

mod close;
mod cost;
mod draft4;
pub(crate) mod fields;
pub(crate) mod lint;
pub(crate) mod published;
pub(crate) mod shape;
pub(crate) mod structural;

use std::{collections::BTreeSet, fmt};

use jsonschema::{Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
pub(crate) use sutler_compositions::json::segments;
use sutler_compositions::{
    secrets::{MASK, Secrets},
    suggest,
};

use self::{
    cost::{Cost, MAX_BACKTRACKS},
    shape::Shape,
};
use crate::limits::DEPTH;

type Params = Map<String, Value>;

/// So that a huge bad request gets a short answer.
const MOST_VIOLATIONS: usize = 50;
/// Beyond this, only the first violation is looked for, because the validator holds all of them in memory.
const MOST_STEPS_TO_LIST: usize = 20_000;
/// Defaults within defaults. A recursive schema could supply them for ever.
const DEFAULTS_DEPTH: usize = DEPTH / 8;

#[derive(Clone, Debug)]
pub struct Schema {
    value: Value,
    draft: Draft,
    validator: Validator,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Violation {
    /// Dotted, and empty for the whole.
    pub field: String,
    pub message: String,
    /// The schema has no such field.
    #[serde(skip)]
    pub is_unknown: bool,
}

impl Violation {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), is_unknown: false }
    }
}

pub const UNKNOWN_PARAMETER: &str = "is not a known parameter";

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.field.is_empty() { "parameters" } else { &self.field };
        write!(f, "{field}: {}", self.message)
    }
}

/// What is wrong with a schema.
pub(crate) struct Invalid {
    pub pointer: String,
    pub message: String,
    pub hint: Option<&'static str>,
}

impl Schema {
    /// `Value::Null` takes no parameters.
    pub fn new(schema: &Value) -> Result<Schema, String> {
        Self::compile(schema).map_err(|it| format!("the schema is not valid at #{}: {}", it.pointer, it.message))
    }

    pub(crate) fn compile(schema: &Value) -> Result<Schema, Invalid> {
        let invalid =
            |pointer: &str, message: &str| Invalid { pointer: pointer.into(), message: message.into(), hint: None };
        let mut schema = if schema.is_null() { json!({}) } else { schema.clone() };
        let keywords = schema.as_object_mut().ok_or_else(|| invalid("", "a schema must be a map"))?;
        let draft = draft_of(keywords.remove("$schema")).map_err(|message| invalid("/$schema", &message))?;
        if keywords.get("type").is_some_and(|kind| kind != "object") {
            return Err(invalid("/type", "parameters are always of type `object`"));
        }
        for (pointer, part) in subschemas(&schema) {
            // Defaults, `writeOnly` and `immutable` are found by following references, so all must be plain ones.
            let dynamic = part.get("$dynamicRef").or(part.get("$recursiveRef")).is_some();
            let rebased = !pointer.is_empty() && part.get(if draft == Draft::Draft4 { "id" } else { "$id" }).is_some();
            if dynamic || rebased || (part.get("$ref").is_some() && shape::target(&schema, part).is_none()) {
                let message = "a reference must be a `$ref` to a part of this schema, such as `#/$defs/size`";
                return Err(Invalid {
                    hint: Some("copy what it stands for under `$defs`"),
                    ..invalid(&pointer, message)
                });
            }
        }
        let value = close::closed(&schema);
        let validator = validator(&value, draft)
            .map_err(|error| invalid(&error.instance_path().to_string(), &error.to_string()))?;
        Ok(Schema { value, draft, validator })
    }

    /// The schema as it is enforced: in its own draft, and closed to unknown parameters.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Fills in defaults, then validates. Messages never echo a value.
    pub fn resolve(&self, given: &Params) -> Result<Params, Vec<Violation>> {
        let whole = |message: &str| vec![Violation::new("", message)];
        let mut params = Value::Object(given.clone());
        let cost = Cost::of(&self.value, &params);
        let cost = cost.ok_or_else(|| whole("take too much work to check; give fewer or less deeply nested values"))?;
        fill(&self.shape(), &mut params, 0);
        let limited = (cost.backtrack_limit() < MAX_BACKTRACKS)
            .then(|| options(self.draft, cost.backtrack_limit()).build(&self.value))
            .transpose()
            .map_err(|_| whole("cannot be checked, because the schema is not valid"))?;
        let validator = limited.as_ref().unwrap_or(&self.validator);
        let errors: Vec<_> = if cost.steps <= MOST_STEPS_TO_LIST {
            validator.iter_errors(&params).take(MOST_VIOLATIONS).collect()
        } else {
            validator.validate(&params).err().into_iter().collect()
        };
        let violations: BTreeSet<_> =
            errors.into_iter().flat_map(|error| self.explain(&error)).take(MOST_VIOLATIONS).collect();
        match params {
            Value::Object(params) if violations.is_empty() => Ok(params),
            _ => Err(violations.into_iter().collect()),
        }
    }

    /// Whether anything in it is `writeOnly`.
    pub fn has_secrets(&self) -> bool {
        subschemas(&self.value).iter().any(|(_, part)| part["writeOnly"] == true)
    }

    /// Fills in defaults, and validates nothing.
    pub fn with_defaults(&self, given: &Params) -> Value {
        let mut params = Value::Object(given.clone());
        fill(&self.shape(), &mut params, 0);
        params
    }

    /// Enforces `immutable: true`, on resolved parameters.
    pub fn check_change(&self, before: &Params, after: &Params) -> Result<(), Vec<Violation>> {
        let mut violations = Vec::new();
        compare(&self.shape(), &json!(before), &json!(after), "", false, &mut violations);
        if violations.is_empty() { Ok(()) } else { Err(violations) }
    }

    /// The values of `writeOnly` parameters.
    pub fn secrets(&self, params: &Params) -> Secrets {
        let mut secrets = Secrets::default();
        take_secrets(&self.shape(), &mut json!(params), &mut secrets);
        secrets
    }

    pub fn without_secrets(&self, params: &Params) -> Params {
        let mut params = json!(params);
        let all_secret = take_secrets(&self.shape(), &mut params, &mut Secrets::default());
        match params {
            Value::Object(params) if !all_secret => params,
            _ => Params::new(),
        }
    }

    /// Each `writeOnly` value becomes [`MASK`], so all else keeps its place.
    pub fn masked(&self, params: &Value) -> Value {
        masked(&self.shape(), params)
    }

    /// What the OSB catalog publishes: valid draft 4 that is never stricter than the original.
    pub fn draft4(&self) -> Value {
        draft4::convert(&self.value, self.draft)
    }

    /// The same for updates, where nothing is required and `null` removes a parameter.
    pub fn draft4_for_update(&self) -> Value {
        let mut schema = self.draft4();
        draft4::relax_for_update(&mut schema);
        schema
    }

    /// Only the defaults, whether or not they are enough.
    pub(crate) fn defaults(&self) -> Value {
        let mut params = json!({});
        fill(&self.shape(), &mut params, 0);
        params
    }

    pub(crate) fn shape(&self) -> Shape<'_> {
        Shape::of(&self.value)
    }

    fn explain(&self, error: &ValidationError) -> Vec<Violation> {
        let path = segments(error.instance_path().as_str());
        let (mut shape, mut field, mut is_secret) = (self.shape(), String::new(), self.shape().is_marked("writeOnly"));
        for key in &path {
            field = dotted(&field, shown_key(&shape, key, is_secret));
            shape = shape.child(key);
            is_secret |= shape.is_marked("writeOnly");
        }
        let unknown = |name: &String| {
            let message = match suggest::closest(name, shape.names()) {
                Some(close) => format!("{UNKNOWN_PARAMETER}; did you mean `{close}`?"),
                None => UNKNOWN_PARAMETER.to_owned(),
            };
            Violation { field: dotted(&field, shown_key(&shape, name, is_secret)), message, is_unknown: true }
        };
        match error.kind() {
            ValidationErrorKind::Required { property } => {
                let field = dotted(&field, property.as_str().unwrap_or_default());
                vec![Violation::new(field, "is required")]
            }
            ValidationErrorKind::AdditionalProperties { unexpected }
            | ValidationErrorKind::UnevaluatedProperties { unexpected } => {
                unexpected.iter().take(MOST_VIOLATIONS).map(unknown).collect()
            }
            _ => vec![Violation::new(field, requirement(error))],
        }
    }
}

fn validator(schema: &Value, draft: Draft) -> Result<Validator, ValidationError<'static>> {
    options(draft, MAX_BACKTRACKS).build(schema)
}

fn options(draft: Draft, backtracks: usize) -> jsonschema::ValidationOptions<'static> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(backtracks);
    jsonschema::options().with_draft(draft).should_validate_formats(true).with_pattern_options(patterns)
}

/// What the value should have been, without repeating it.
pub(crate) fn requirement(error: &ValidationError) -> String {
    match error.kind() {
        ValidationErrorKind::Enum { options } => {
            let options: Vec<_> = options.as_array().into_iter().flatten().map(Value::to_string).collect();
            format!("must be one of {}", options.join(", "))
        }
        ValidationErrorKind::BacktrackLimitExceeded { .. } => "takes too much work to match against its pattern".into(),
        ValidationErrorKind::Format { format } => format!("must be a valid {format}"),
        ValidationErrorKind::AdditionalItems { .. } | ValidationErrorKind::UnevaluatedItems { .. } => {
            "has too many items".into()
        }
        _ => error.masked_with("").to_string().trim().to_owned(),
    }
}

fn draft_of(uri: Option<Value>) -> Result<Draft, String> {
    let Some(uri) = uri else { return Ok(Draft::Draft202012) };
    let drafts = [
        ("/draft-04/", Draft::Draft4),
        ("/draft-06/", Draft::Draft6),
        ("/draft-07/", Draft::Draft7),
        ("/2019-09/", Draft::Draft201909),
        ("/2020-12/", Draft::Draft202012),
    ];
    let known = drafts.into_iter().find(|(name, _)| uri.as_str().is_some_and(|uri| uri.contains(name)));
    known.map(|(_, draft)| draft).ok_or(format!("{uri} is none of the drafts 04, 06, 07, 2019-09 and 2020-12"))
}

/// Every subschema that is a map, with its JSON pointer.
pub(crate) fn subschemas(root: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), root)];
    while let Some((pointer, schema)) = pending.pop() {
        let Some(keywords) = schema.as_object() else { continue };
        for (keyword, value) in keywords {
            let here = child_pointer(&pointer, keyword);
            match (keyword.as_str(), value) {
                (
                    "properties" | "patternProperties" | "$defs" | "definitions" | "dependencies" | "dependentSchemas",
                    Value::Object(map),
                ) => pending.extend(map.iter().map(|(name, part)| (child_pointer(&here, name), part))),
                ("allOf" | "anyOf" | "oneOf" | "items" | "prefixItems", Value::Array(list)) => {
                    pending.extend(list.iter().enumerate().map(|(index, part)| (format!("{here}/{index}"), part)));
                }
                (
                    "items"
                    | "additionalItems"
                    | "additionalProperties"
                    | "unevaluatedItems"
                    | "unevaluatedProperties"
                    | "not"
                    | "if"
                    | "then"
                    | "else"
                    | "contains"
                    | "propertyNames",
                    _,
                ) => pending.push((here, value)),
                _ => {}
            }
        }
        found.push((pointer, schema));
    }
    found
}

pub(crate) fn child_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Inside a secret, a key that the schema does not name is part of the secret.
fn shown_key<'a>(shape: &Shape, key: &'a str, is_secret: bool) -> &'a str {
    if is_secret && !shape.names().contains(key) { MASK } else { key }
}

fn dotted(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

/// `defaults` counts those filled in above.
pub(crate) fn fill(shape: &Shape, value: &mut Value, defaults: usize) {
    match value {
        _ if shape.is_blank() => {}
        Value::Object(map) => {
            map.iter_mut().for_each(|(name, value)| fill(&shape.property(name), value, defaults));
            for name in shape.names() {
                let property = shape.property(name);
                if let Some(default) =
                    property.default().filter(|_| defaults < DEFAULTS_DEPTH && !map.contains_key(name))
                {
                    fill(&property, map.entry(name).or_insert(default.clone()), defaults + 1);
                }
            }
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| fill(&shape.item(at), item, defaults))
        }
        // JSON Schema takes 3.0 for an integer, but what it is passed to may not.
        Value::Number(number) if number.is_f64() && shape.certain("type").any(|kind| kind == "integer") => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
}

fn compare(
    shape: &Shape,
    before: &Value,
    after: &Value,
    field: &str,
    is_secret: bool,
    violations: &mut Vec<Violation>,
) {
    if before == after || shape.is_blank() {
        return;
    }
    if shape.is_marked("immutable") {
        return violations.push(Violation::new(field, "cannot be changed after creation"));
    }
    let is_secret = is_secret || shape.is_marked("writeOnly");
    let keys: BTreeSet<_> = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    for key in keys {
        let field = dotted(field, shown_key(shape, key, is_secret));
        compare(&shape.property(key), &before[key], &after[key], &field, is_secret, violations);
    }
    if let (Value::Array(before), Value::Array(after)) = (before, after) {
        for (index, (before, after)) in before.iter().zip(after).enumerate() {
            compare(&shape.item(index), before, after, &dotted(field, &index.to_string()), is_secret, violations);
        }
    }
}

fn masked(shape: &Shape, value: &Value) -> Value {
    match value {
        _ if shape.is_marked("writeOnly") => MASK.into(),
        _ if shape.is_blank() => value.clone(),
        Value::Object(map) => map.iter().map(|(name, it)| (name.clone(), masked(&shape.property(name), it))).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| masked(&shape.item(at), item)).collect(),
        _ => value.clone(),
    }
}

/// Moves the secrets out of the value. True if it is itself one.
fn take_secrets(shape: &Shape, value: &mut Value, secrets: &mut Secrets) -> bool {
    if shape.is_marked("writeOnly") {
        secrets.add_all(value);
        return true;
    }
    match value {
        _ if shape.is_blank() => {}
        Value::Object(map) => map.retain(|name, value| !take_secrets(&shape.property(name), value, secrets)),
        Value::Array(items) => {
            let mut shapes = (0..).map(|index| shape.item(index));
            items.retain_mut(|item| !shapes.next().is_some_and(|shape| take_secrets(&shape, item, secrets)));
        }
        _ => {}
    }
    false
}
