//! The JSON Schema of catalog files, made from their Rust types and from each kind's.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use sutler_compositions::{
    kind::{Kinds, schema_of},
    model::COMPOSE,
};

use super::{conform::TEMPLATE, format};
use crate::schema::subschemas;

pub(crate) const API_VERSION: &str = "sutler.dev/v1";
pub(crate) const DOCUMENT_KINDS: [&str; 4] = ["Service", "Composition", "Environment", "Test"];

/// For editors. Wherever expressions are evaluated, one may stand for any value.
pub fn file_schema(kinds: &Kinds) -> Value {
    let mut schema = strict(kinds);
    let parts = subschemas(&schema);
    let roots: Vec<_> = parts.iter().filter(|(_, part)| part[TEMPLATE] == true).map(|(at, _)| at.clone()).collect();
    let in_template = |pointer: &str| {
        let below =
            |root: &str| pointer.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        roots.iter().any(|root| below(root)) || below("/definitions/Endpoint")
    };
    let mut places: Vec<_> = parts.into_iter().map(|(at, _)| at).filter(|at| in_template(at)).collect();
    // The deepest first, because wrapping one moves all that is below it. The options of a choice need no wrapping.
    places.sort_by(|a, b| b.cmp(a));
    for place in places.iter().filter(|at| !at.rsplit('/').nth(1).is_some_and(|list| list.ends_with("Of"))) {
        if let Some(Value::Object(part)) = schema.pointer_mut(place) {
            part.remove(TEMPLATE);
            let description = part.remove_entry("description");
            let either = json!([std::mem::take(part), {"type": "string", "pattern": r"\{\{"}]);
            part.extend(description.into_iter().chain([("anyOf".to_owned(), either)]));
        }
    }
    schema
}

/// With `TEMPLATE` marks instead. Its `oneOf` has one schema for each of `DOCUMENT_KINDS`.
pub(crate) fn strict(kinds: &Kinds) -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let specs = [
        generator.subschema_for::<format::Service>(),
        generator.subschema_for::<format::Composition>(),
        generator.subschema_for::<format::Environment>(),
        generator.subschema_for::<super::test_case::TestCase>(),
    ];
    let document = |(kind, spec)| {
        let text_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
        json!({
            "type": "object",
            "required": ["apiVersion", "kind", "metadata", "spec"],
            "additionalProperties": false,
            "properties": {
                "apiVersion": {"type": "string", "enum": [API_VERSION], "description": format!("It is `{API_VERSION}`.")},
                "kind": {"type": "string", "enum": [kind]},
                "metadata": {
                    "type": "object",
                    "description": "It holds the `name`.",
                    "required": ["name"],
                    "additionalProperties": false,
                    "properties": {"name": {"type": "string"}, "labels": text_map, "annotations": text_map},
                },
                "spec": spec,
            },
        })
    };
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Sutler catalog file",
        "oneOf": DOCUMENT_KINDS.into_iter().zip(specs).map(document).collect::<Vec<_>>(),
        "definitions": generator.take_definitions(true),
    });
    let resource = &mut schema["definitions"]["Resource"];
    resource["additionalProperties"] = false.into();
    let specs = kinds.iter().map(|kind| (kind.name, (kind.schema)()));
    for (name, mut spec) in specs.chain([(COMPOSE, schema_of::<format::Compose>())]) {
        if !spec.is_object() {
            spec = json!({});
        }
        spec.as_object_mut().map(|spec| spec.remove("$schema"));
        spec[TEMPLATE] = true.into();
        resource["properties"][name] = spec;
    }
    schema
}
