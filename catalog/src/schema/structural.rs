//! A schema in the form that a custom resource definition takes. It may accept more than the original, and never
//! prunes: the original has the last word. It has no defaults, since the API server would write them into the claim.

use serde_json::{Map, Value, json};

use super::{Params, Schema, child_pointer, shape::Shape};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const TYPES: [&str; 6] = ["object", "array", "string", "number", "integer", "boolean"];
const BOUNDS: [&str; 6] = ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];
/// A recursive schema is written out for this many places, and this deep.
const PLACES: usize = 2000;
const DEPTH: usize = 12;

/// A `writeOnly` parameter that is present.
pub struct SecretPlace {
    pub pointer: String,
    /// Otherwise its value is read as JSON.
    pub is_text: bool,
}

impl Schema {
    /// Each `writeOnly` parameter takes a `secretKeyRef` in place of its value.
    pub fn structural(&self) -> Value {
        convert(&self.shape(), 0, &mut 0)
    }

    pub fn secret_places(&self, params: &Params) -> Vec<SecretPlace> {
        let mut places = Vec::new();
        find_secrets(&self.shape(), &json!(params), "", &mut places);
        places
    }
}

fn find_secrets(shape: &Shape, value: &Value, pointer: &str, places: &mut Vec<SecretPlace>) {
    match value {
        _ if shape.is_blank() => {}
        _ if shape.is_marked("writeOnly") && !pointer.is_empty() => {
            places.push(SecretPlace { pointer: pointer.to_owned(), is_text: shape.may_be("string") });
        }
        Value::Object(map) => {
            for (name, value) in map {
                find_secrets(&shape.property(name), value, &child_pointer(pointer, name), places);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_secrets(&shape.item(index), item, &format!("{pointer}/{index}"), places);
            }
        }
        _ => {}
    }
}

fn convert(shape: &Shape, depth: usize, places: &mut usize) -> Value {
    *places += 1;
    let is_secret = depth > 0 && shape.is_marked("writeOnly");
    let mut types: Vec<_> = TYPES.into_iter().filter(|kind| shape.may_be(kind)).collect();
    types.retain(|kind| *kind != "integer" || !shape.may_be("number"));
    let mut schema = match types.as_slice() {
        _ if is_secret => secret_reference(),
        _ if depth > DEPTH || *places > PLACES => json!({PRESERVE: true}),
        ["object"] => object(shape, depth, places),
        ["array"]
            if shape.possible("prefixItems").chain(shape.possible("items").filter(|it| it.is_array())).count() == 0 =>
        {
            json!({"type": "array", "items": convert(&shape.item(0), depth + 1, places)})
        }
        [scalar] if *scalar != "array" => json!({"type": scalar}),
        _ => json!({PRESERVE: true}),
    };
    if !is_secret && schema.get("type").is_some_and(|kind| kind != "object") {
        for keyword in BOUNDS.into_iter().chain(["enum"]) {
            if let Some(rule) = shape.certain(keyword).next() {
                schema[keyword] = rule.clone();
            }
        }
    }
    let notes = [
        shape.possible("description").chain(shape.possible("title")).find_map(Value::as_str).map(str::to_owned),
        shape.default().filter(|_| !is_secret).map(|default| format!("Default: {default}")),
        shape.is_marked("immutable").then(|| "It cannot be changed after creation".into()),
        is_secret.then(|| "It is secret, so it is read from a Secret in the same namespace".into()),
    ];
    let sentences: Vec<_> =
        notes.iter().flatten().map(|note| format!("{}.", note.trim().trim_end_matches('.'))).collect();
    if !sentences.is_empty() {
        schema["description"] = sentences.join(" ").into();
    }
    schema
}

fn object(shape: &Shape, depth: usize, places: &mut usize) -> Value {
    let mut schema = json!({"type": "object"});
    let names = shape.names();
    let is_closed = shape.certain("additionalProperties").any(|allowed| *allowed == false)
        && shape.keys_of("patternProperties").is_empty();
    if !is_closed {
        schema[PRESERVE] = true.into();
    }
    let required = shape.certain("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    let required = required.filter(|name| names.contains(name) && shape.property(name).default().is_none());
    set_unless_empty(
        &mut schema,
        "required",
        required.collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
    );
    let properties = names.iter().map(|name| ((*name).to_owned(), convert(&shape.property(name), depth + 1, places)));
    set_unless_empty(&mut schema, "properties", properties.collect::<Map<_, _>>().into());
    schema
}

fn secret_reference() -> Value {
    let text = |description: &str| json!({"type": "string", "minLength": 1, "description": description});
    json!({"type": "object", "required": ["secretKeyRef"], "properties": {"secretKeyRef": {
        "type": "object",
        "description": "Where the value is.",
        "required": ["key", "name"],
        "properties": {"name": text("The Secret's name."), "key": text("The key that holds the value.")},
    }}})
}

fn set_unless_empty(schema: &mut Value, keyword: &str, value: Value) {
    if value != json!([]) && value != json!({}) {
        schema[keyword] = value;
    }
}

/// A structural schema that accepts and keeps all that either does. Its wording and its CEL rules are `newer`'s.
pub fn widen(newer: &Value, older: &Value) -> Value {
    let mut wide = json!({});
    let keywords = newer.as_object().into_iter().flatten();
    if newer["type"] != older["type"] || newer.get("type").is_none() {
        wide = keywords.filter(|(keyword, _)| *keyword == "description").map(|(key, it)| (key, it.clone())).collect();
        wide[PRESERVE] = true.into();
        return wide;
    }
    let list = |schema: &Value, keyword: &str| schema[keyword].as_array().cloned().unwrap_or_default();
    for (keyword, value) in keywords {
        let (new, old) = (list(newer, keyword), list(older, keyword));
        match keyword.as_str() {
            "items" => wide[keyword] = widen(value, &older[keyword]),
            "required" => set_unless_empty(&mut wide, keyword, new.into_iter().filter(|it| old.contains(it)).collect()),
            "enum" if !old.is_empty() => {
                wide[keyword] = new.iter().chain(old.iter().filter(|it| !new.contains(it))).cloned().collect();
            }
            "description" | "default" | "x-kubernetes-validations" => wide[keyword] = value.clone(),
            _ if *value == older[keyword] || value.as_f64().is_some_and(|it| older[keyword].as_f64() == Some(it)) => {
                wide[keyword] = value.clone();
            }
            _ => {}
        }
    }
    let mut properties = Map::new();
    for (one, other) in [(older, newer), (newer, older)] {
        for (name, property) in one["properties"].as_object().into_iter().flatten() {
            // An open object has taken any value under this name.
            let counterpart = other["properties"].get(name).or((other[PRESERVE] == true).then_some(&Value::Null));
            properties.insert(name.clone(), counterpart.map_or_else(|| property.clone(), |it| widen(property, it)));
        }
    }
    set_unless_empty(&mut wide, "properties", properties.into());
    if newer[PRESERVE] == true || older[PRESERVE] == true {
        wide[PRESERVE] = true.into();
    }
    wide
}

#[cfg(test)]
mod tests {
    use super::*;

    fn structural(schema: Value) -> Value {
        Schema::new(&schema).unwrap().structural()
    }

    #[test]
    fn what_kubernetes_cannot_say_is_left_open_and_defaults_become_words() {
        let schema = structural(json!({
            "$defs": {"size": {"type": "integer", "maximum": 9, "default": 1, "description": "How many"}},
            "required": ["size", "token"],
            "properties": {
                "size": {"$ref": "#/$defs/size"},
                "tls": {"type": ["boolean", "array"]},
                "token": {"type": "string", "writeOnly": true, "default": null},
                "labels": {"type": "object", "additionalProperties": {"type": "string"}},
                "again": {"type": "array", "items": {"$ref": "#"}},
            },
        }));
        let properties = &schema["properties"];
        assert_eq!(
            properties["size"],
            json!({"type": "integer", "maximum": 9, "description": "How many. Default: 1."})
        );
        assert_eq!(properties["tls"], json!({PRESERVE: true}));
        assert_eq!(properties["labels"], json!({"type": "object", PRESERVE: true}));
        assert_eq!(properties["token"]["required"], json!(["secretKeyRef"]));
        assert_eq!((schema.get("required"), schema.get(PRESERVE)), (None, None));
    }

    #[test]
    fn widening_keeps_every_old_field_and_value_and_then_stands_still() {
        let older = structural(json!({"required": ["gone"], "properties": {
            "gone": {"type": "string"}, "mode": {"type": "string", "enum": ["a"]}, "size": {"type": "integer"},
        }}));
        let newer = structural(json!({"required": ["added"], "properties": {
            "added": {"type": "boolean"}, "mode": {"type": "string", "enum": ["b"], "maxLength": 1}, "size": {"type": "string"},
        }}));
        let wide = widen(&newer, &older);
        let properties = json!({
            "added": {"type": "boolean"}, "gone": {"type": "string"},
            "mode": {"type": "string", "enum": ["b", "a"]}, "size": {PRESERVE: true},
        });
        assert_eq!(wide, json!({"type": "object", "properties": properties}));
        assert_eq!(widen(&newer, &wide), wide);
        assert_eq!(widen(&newer, &newer), newer);
    }
}
