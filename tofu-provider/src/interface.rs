//! A module's variables and outputs, read from its files.

use std::{collections::BTreeMap, fs, path::Path};

use hcl_edit::{
    expr::{Expression, ObjectKey},
    structure::Block,
};
use serde_json::{Value, json};
use sutler_compositions::provider::Error;

#[derive(Default)]
pub struct Interface {
    pub variables: BTreeMap<String, Variable>,
    pub outputs: Vec<String>,
    /// It has files that set variables.
    pub has_tfvars: bool,
}

#[derive(Default)]
pub struct Variable {
    /// As JSON Schema: its type, description, default and choices, and `writeOnly` if it is sensitive.
    pub schema: Value,
    pub is_required: bool,
}

impl Interface {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let unreadable = |error| Error::permanent("the module cannot be read").because(error);
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
        let mut names: Vec<_> = entries.iter().map(|it| it.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        let mut interface = Self::default();
        for name in names.iter().filter(|name| !name.starts_with('.') && !name.starts_with("sutler_settings")) {
            let stem = name.trim_end_matches(".json");
            interface.has_tfvars |= stem == "terraform.tfvars" || stem.ends_with(".auto.tfvars");
            // OpenTofu reads x.tofu in the place of x.tf.
            let is_hidden = stem.ends_with(".tf") && names.contains(&name.replace(".tf", ".tofu"));
            if (stem.ends_with(".tf") || stem.ends_with(".tofu")) && !is_hidden {
                let text = fs::read_to_string(folder.join(name)).map_err(unreadable)?;
                let text = text.trim_start_matches('\u{feff}');
                let read = if stem == name { interface.add_hcl(text) } else { interface.add_json(text) };
                read.map_err(|cause| Error::permanent(format!("{name}: {cause}")))?;
            }
        }
        Ok(interface)
    }

    fn add_hcl(&mut self, text: &str) -> Result<(), String> {
        let body = hcl_edit::parser::parse_body(text)
            .map_err(|error| format!("line {}: {}", error.location().line(), error.message()))?;
        let name = |block: &Block| block.labels.first().map(|label| label.as_str().to_owned());
        self.outputs.extend(body.get_blocks("output").filter_map(name));
        for (name, block) in body.get_blocks("variable").filter_map(|block| Some((name(block)?, block))) {
            let attribute = |key| block.body.get_attribute(key).map(|attribute| &attribute.value);
            let mut schema = attribute("type").map_or(json!({}), schema_of_type);
            let conditions = block.body.get_blocks("validation").filter_map(|it| it.body.get_attribute("condition"));
            let facts = [
                ("description", attribute("description").and_then(literal)),
                ("default", attribute("default").and_then(literal)),
                ("writeOnly", attribute("sensitive").and_then(literal).filter(|it| it == true)),
                ("enum", conditions.filter_map(|condition| choices(&condition.value, &name)).next()),
            ];
            for (key, value) in facts {
                value.into_iter().filter(|value| !value.is_null()).for_each(|value| schema[key] = value);
            }
            self.add_variable(name, Variable { schema, is_required: attribute("default").is_none() });
        }
        Ok(())
    }

    fn add_json(&mut self, text: &str) -> Result<(), String> {
        let body: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let blocks = |kind: &str| {
            let maps = body[kind].as_array().map_or(std::slice::from_ref(&body[kind]), Vec::as_slice);
            maps.iter().filter_map(Value::as_object).flatten()
        };
        self.outputs.extend(blocks("output").map(|(name, _)| name.clone()));
        for (name, block) in blocks("variable") {
            let parsed = block["type"].as_str().and_then(|text| hcl_edit::parser::parse_expr(text).ok());
            let mut schema = parsed.as_ref().map_or(json!({}), schema_of_type);
            for (key, own) in [("description", "description"), ("default", "default"), ("writeOnly", "sensitive")] {
                block.get(own).into_iter().filter(|it| !it.is_null()).for_each(|it| schema[key] = it.clone());
            }
            self.add_variable(name.clone(), Variable { schema, is_required: block.get("default").is_none() });
        }
        Ok(())
    }

    /// An override file may declare one again.
    fn add_variable(&mut self, name: String, variable: Variable) {
        let is_required = variable.is_required;
        self.variables.entry(name).or_insert(variable).is_required &= is_required;
    }
}

fn key_of(key: &ObjectKey) -> Option<String> {
    match key {
        ObjectKey::Ident(name) => Some(name.as_str().into()),
        ObjectKey::Expression(expression) => literal(expression)?.as_str().map(String::from),
    }
}

fn literal(expression: &Expression) -> Option<Value> {
    Some(match expression {
        Expression::Null(_) => Value::Null,
        Expression::Bool(flag) => (*flag.value()).into(),
        Expression::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::from),
        Expression::String(text) => text.as_str().into(),
        Expression::Array(items) => items.iter().map(literal).collect::<Option<_>>()?,
        Expression::Object(map) => {
            map.iter().map(|(key, item)| Some((key_of(key)?, literal(item.expr())?))).collect::<Option<_>>()?
        }
        _ => return None,
    })
}

fn call(expression: &Expression) -> Option<(&str, Vec<&Expression>)> {
    let call = expression.as_func_call()?;
    Some((call.name.name.as_str(), call.args.iter().collect()))
}

/// Of the usual condition, `contains([…], var.NAME)`.
fn choices(condition: &Expression, name: &str) -> Option<Value> {
    let ("contains", arguments) = call(condition)? else { return None };
    let [list, subject] = arguments[..] else { return None };
    literal(list).filter(|list| list.is_array() && subject.to_string().trim() == format!("var.{name}"))
}

fn schema_of_type(expression: &Expression) -> Value {
    match (expression.as_variable().map(|name| name.as_str()), call(expression)) {
        (Some("string"), _) => json!({"type": "string"}),
        (Some("number"), _) => json!({"type": "number"}),
        (Some("bool"), _) => json!({"type": "boolean"}),
        (_, Some((constructor, arguments))) => match (constructor, &arguments[..]) {
            ("list" | "set", [item]) => json!({"type": "array", "items": schema_of_type(item)}),
            ("map", [item]) => json!({"type": "object", "additionalProperties": schema_of_type(item)}),
            ("optional", [inner, ..]) => schema_of_type(inner),
            ("object", [Expression::Object(fields)]) => {
                let fields = || fields.iter().filter_map(|(key, field)| Some((key_of(key)?, field.expr())));
                let required = fields().filter(|(_, field)| !matches!(call(field), Some(("optional", _))));
                let required: Vec<_> = required.map(|(key, _)| key).collect();
                let properties: Value = fields().map(|(key, field)| (key, schema_of_type(field))).collect();
                json!({"type": "object", "properties": properties, "required": required})
            }
            _ => json!({}),
        },
        _ => json!({}),
    }
}
