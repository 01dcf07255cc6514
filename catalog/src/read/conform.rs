//! Holds a node to the schema of catalog files. Unlike a plain validator it lets expressions stand for any value,
//! settles what unquoted scalars mean, and mends what it reports, so that later checks see the rest.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sutler_compositions::suggest;

use super::{
    node::{Body, Node, Spot},
    report::{Report, choices, names},
    scalar::{self, Meaning},
};
use crate::schema::{requirement, shape::target};

/// Marks the subschemas below which expressions are evaluated.
pub(crate) const TEMPLATE: &str = "x-sutler-template";

pub(crate) fn conform(node: &mut Node, root: &Value, schema: &Value, report: &mut Report) {
    let mut walker = Walker { root, faults: Vec::new() };
    walker.node(node, schema, Place { name: "the document", template: false });
    walker.settle_all(node);
    walker.faults.into_iter().for_each(|(spot, message, hint)| report.fault(spot, message, hint));
}

#[derive(Clone, Copy)]
struct Place<'a> {
    name: &'a str,
    template: bool,
}

struct Walker<'a> {
    root: &'a Value,
    faults: Vec<(Spot, String, String)>,
}

impl<'a> Walker<'a> {
    fn node(&mut self, node: &mut Node, schema: &'a Value, mut place: Place) {
        place.template |= schema[TEMPLATE] == true;
        let expression = node.text().filter(|text| place.template && text.contains("{{"));
        let open = expression.is_some();
        // Only a string that is one expression can give anything but text.
        if expression.map(str::trim).is_some_and(|text| text.starts_with("{{") && text.ends_with("}}")) {
            return;
        }
        let types = self.types(schema);
        self.settle(node, &types);
        if !fits(node, &types) {
            let wanted: Vec<_> = types.iter().filter(|kind| **kind != "null").map(|kind| describe(kind)).collect();
            let message = format!("{} must be {}", place.name, wanted.join(" or "));
            self.faults.push((node.key_spot, message, format!("this is {}", describe(type_of(node)))));
            node.body = Body::Broken;
        }
        if open || node.is_broken() {
            return;
        }
        match &mut node.body {
            Body::Map(map) => self.map(map, node.key_spot, schema, place),
            Body::List(items) => {
                let name = format!("an item of {}", place.name);
                items.iter_mut().for_each(|item| self.node(item, &schema["items"], Place { name: &name, ..place }));
            }
            Body::Scalar(value) => {
                if let Some((message, hint)) = scalar_fault(value, schema) {
                    self.faults.push((node.spot, format!("{} {message}", place.name), hint));
                    node.body = Body::Broken;
                }
            }
            _ => {}
        }
        for part in target(self.root, schema).into_iter().chain(list(schema, "allOf")) {
            self.node(node, part, place);
        }
        self.best_option(node, schema, place);
    }

    /// Of `anyOf` and `oneOf`, holds the node to the option that it comes closest to.
    fn best_option(&mut self, node: &mut Node, schema: &'a Value, place: Place) {
        let options: Vec<_> = options(schema).filter(|option| fits(node, &self.types(option))).collect();
        let constants: Option<Vec<_>> = options.iter().map(|option| option["const"].as_str()).collect();
        if let (Some(constants), Some(text)) = (constants.filter(|all| !all.is_empty()), node.text()) {
            if let Some((message, hint)) = scalar_fault(&text.into(), &json!({"enum": constants})) {
                self.faults.push((node.spot, format!("{} {message}", place.name), hint));
                node.body = Body::Broken;
            }
            return;
        }
        let attempt = |option| {
            let (mut walker, mut copy) = (Walker { root: self.root, faults: Vec::new() }, node.clone());
            walker.node(&mut copy, option, place);
            (walker.faults, copy)
        };
        if let Some((faults, mended)) = options.into_iter().map(attempt).min_by_key(|(faults, _)| faults.len()) {
            self.faults.extend(faults);
            *node = mended;
        }
    }

    fn map(&mut self, map: &mut BTreeMap<String, Node>, spot: Spot, schema: &'a Value, place: Place) {
        let computed = |key: &String| place.template && key.contains("{{");
        let (properties, others) = (&schema["properties"], &schema["additionalProperties"]);
        if *others == false {
            let known = || names(properties.as_object().into_iter().flat_map(|properties| properties.keys()));
            for (key, node) in
                map.extract_if(.., |key, _| properties.get(key).is_none() && !computed(key)).collect::<Vec<_>>()
            {
                let is_rest_of_text = key.contains(' ') && matches!(node.body, Body::Scalar(Value::Null));
                let hint = if is_rest_of_text {
                    "inside `{…}`, put text that holds a comma in quotes".into()
                } else {
                    choices(&key, known())
                };
                self.faults.push((node.key_spot, format!("unknown key `{key}` in {}", place.name), hint));
                if let Some(meant) = suggest::closest(&key, known()) {
                    map.entry(meant).or_insert(node);
                }
            }
        }
        for key in list(schema, "required").filter_map(Value::as_str) {
            if !map.contains_key(key) && !map.keys().any(computed) {
                let about = properties[key]["description"].as_str().map(|text| text.replace('\n', " "));
                let hint = about.map_or(format!("add `{key}:`"), |about| format!("add `{key}:`. {about}"));
                self.faults.push((spot, format!("{} lacks `{key}`", place.name), hint));
            }
        }
        for (key, node) in map.iter_mut() {
            self.node(node, properties.get(key).unwrap_or(others), Place { name: &format!("`{key}`"), ..place });
        }
        if !place.template && properties.is_object() {
            for node in map.values_mut() {
                if node.is_broken() || matches!(&node.body, Body::List(items) if items.iter().any(Node::is_broken)) {
                    node.body = Body::Refused;
                }
            }
        }
    }

    /// The types that the schema allows; none stands for all.
    fn types(&self, schema: &'a Value) -> Vec<&'a str> {
        if let Some(own) = schema.get("type") {
            return own.as_str().into_iter().chain(list(schema, "type").filter_map(Value::as_str)).collect();
        }
        if let Some(part) = target(self.root, schema).or(list(schema, "allOf").next()) {
            return self.types(part);
        }
        let each: Vec<_> = options(schema).map(|option| self.types(option)).collect();
        let mut all = if each.iter().any(Vec::is_empty) { Vec::new() } else { each.concat() };
        all.sort_unstable();
        all.dedup();
        all
    }

    fn settle(&mut self, node: &mut Node, types: &[&str]) {
        let allows = |kind| types.contains(&kind);
        node.body = match &node.body {
            Body::Scalar(Value::Null) if !allows("null") && allows("object") => Body::Map(BTreeMap::new()),
            Body::Scalar(Value::Null) if !allows("null") && allows("array") => Body::List(Vec::new()),
            Body::Plain(_) if types.is_empty() => return,
            Body::Plain(text) if allows("string") && !["boolean", "integer", "number"].into_iter().any(allows) => {
                Body::Scalar(text.as_str().into())
            }
            Body::Plain(text) => match scalar::meaning(text) {
                Meaning::Lossy(number) if !allows("string") => Body::Scalar(number.into()),
                Meaning::Doubtful(truth) if types == ["boolean"] || types == ["boolean", "null"] => {
                    Body::Scalar(truth.parse::<bool>().map_or(text.as_str().into(), Value::from))
                }
                _ => return self.settle_all(node),
            },
            _ => return,
        };
    }

    /// Where any type would do, an ambiguous scalar is a fault.
    fn settle_all(&mut self, node: &mut Node) {
        match &mut node.body {
            Body::Map(map) => map.values_mut().for_each(|node| self.settle_all(node)),
            Body::List(items) => items.iter_mut().for_each(|node| self.settle_all(node)),
            Body::Plain(text) => {
                let other = match scalar::meaning(text) {
                    Meaning::Clear(value) => return node.body = Body::Scalar(value),
                    Meaning::Lossy(number) => number.to_string(),
                    Meaning::Doubtful(other) => other,
                };
                let hint = format!("write \"{text}\" for the text, or else {other}");
                self.faults.push((node.spot, format!("`{text}` is ambiguous without quotes"), hint));
                node.body = Body::Broken;
            }
            _ => {}
        }
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> std::slice::Iter<'a, Value> {
    schema[keyword].as_array().map(|list| list.iter()).unwrap_or_default()
}

fn options(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "anyOf").chain(list(schema, "oneOf"))
}

fn scalar_fault(value: &Value, schema: &Value) -> Option<(String, String)> {
    let keywords = ["enum", "const", "minimum", "maximum", "minLength", "maxLength", "pattern"];
    let rules: serde_json::Map<_, _> =
        keywords.into_iter().filter_map(|keyword| Some((keyword.to_owned(), schema.get(keyword)?.clone()))).collect();
    if rules.is_empty() {
        return None;
    }
    let message = requirement(&jsonschema::validator_for(&rules.into()).ok()?.validate(value).err()?);
    if let Some(about) = schema["description"].as_str().filter(|_| schema.get("pattern").is_some()) {
        return Some((message, about.replace('\n', " ")));
    }
    let close = value.as_str().and_then(|text| suggest::closest(text, list(schema, "enum").filter_map(Value::as_str)));
    Some((message, close.map_or(format!("this is {value}"), |close| format!("did you mean `{close}`?"))))
}

fn type_of(node: &Node) -> &'static str {
    match &node.body {
        Body::Map(_) => "object",
        Body::List(_) => "array",
        Body::Scalar(Value::Null) => "null",
        Body::Scalar(Value::Bool(_)) => "boolean",
        Body::Scalar(Value::Number(number)) if number.is_f64() => "number",
        Body::Scalar(Value::Number(_)) => "integer",
        _ => "string",
    }
}

fn fits(node: &Node, types: &[&str]) -> bool {
    let own = type_of(node);
    let unsettled = node.is_broken() || matches!(node.body, Body::Plain(_));
    unsettled || types.is_empty() || types.contains(&own) || (own == "integer" && types.contains(&"number"))
}

fn describe(kind: &str) -> &'static str {
    match kind {
        "object" => "a map",
        "array" => "a list",
        "null" => "empty",
        "boolean" => "true or false",
        "number" => "a number",
        "integer" => "a whole number",
        _ => "text",
    }
}
