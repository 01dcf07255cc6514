//! A CompositeResourceDefinition, and how its `spec` becomes parameters.

use serde_json::{Value, json};

use super::{
    Notes,
    input::Item,
    names::kebab,
    tree::{
        Presence::Sure,
        Tree::{self, List, Map, Missing},
        list,
    },
};

/// A label of VSHN's broker.
pub(super) fn broker_label<'a>(object: Item<'a>, name: &str) -> Option<&'a str> {
    object.at("metadata.labels").key(&format!("service.syn.tools/{name}")).as_text()
}

pub(super) struct Definition<'a> {
    /// The XRD, or else the first Composition for this type.
    pub object: Item<'a>,
    pub group: &'a str,
    pub kind: &'a str,
    pub description: Option<&'a str>,
    pub schema: Tree,
    /// Of `schema`.
    lookup: Value,
    /// Of the XR's `status`.
    pub status: Value,
    /// The fields of `spec` beside `parameters`, if those of `spec.parameters` have moved up among them.
    pub beside_parameters: Option<Vec<String>>,
    pub notes: Notes,
}

/// What the schema says of one parameter.
pub(super) struct Parameter<'s> {
    pub schema: &'s Value,
    /// Every order has it, given that defaults are filled in.
    pub sure: bool,
}

impl<'a> Definition<'a> {
    pub fn new(object: Item<'a>, group: &'a str, kind: &'a str) -> Self {
        let versions = object.list("spec.versions");
        let version = versions.iter().find(|version| version.key("referenceable").tree() == true.into());
        let root = version.or(versions.first()).unwrap_or(&object).at("schema.openAPIV3Schema");
        let mut notes = Notes::new();
        let spec = root.at("properties.spec");
        let mut schema = match spec.exists() {
            true => json_schema(spec, "", &mut notes),
            false if root.exists() && broker_label(object, "id").is_none() => Missing,
            false => json!({"additionalProperties": true}).into(),
        };
        for rule in root.list("x-kubernetes-validations") {
            notes.insert(rule.note("this CEL rule is not checked; write it as JSON Schema"));
        }
        for other in versions
            .iter()
            .filter(|other| Some(other.text("name")) != version.map(|it| it.text("name")))
            .skip(usize::from(version.is_none()))
        {
            notes.insert(other.note("only the referenceable version gives the parameters; this one is left out"));
        }
        let beside_parameters = flatten(&mut schema);
        ["type", "description", "default", "immutable"].into_iter().for_each(|keyword| schema.remove(keyword));
        Self {
            description: root.text("description").or(spec.text("description")),
            lookup: schema.constant().unwrap_or(json!({"properties": {}})),
            status: root.at("properties.status").tree().constant().unwrap_or_default(),
            object,
            group,
            kind,
            schema,
            beside_parameters,
            notes,
        }
    }

    pub fn is_namespaced(&self) -> bool {
        let is_v2 = self.object.text("apiVersion").is_some_and(|version| version.ends_with("/v2"));
        self.object.text("spec.scope").map_or(is_v2, |scope| scope == "Namespaced")
    }

    /// The kind that users write in their namespaces.
    pub fn claim_kind(&self) -> Option<&'a str> {
        self.object.text("spec.claimNames.kind").or(self.is_namespaced().then_some(self.kind))
    }

    pub fn preferred_name(&self) -> String {
        let plain = self.kind.strip_prefix('X').or(self.kind.strip_prefix("Composite"));
        let plain = plain.filter(|rest| rest.len() > 1 && rest.starts_with(char::is_uppercase)).unwrap_or(self.kind);
        let kind = self.object.text("spec.claimNames.kind").map_or(plain, |claim| claim.trim_end_matches("Claim"));
        let kind = kind.replace("PostgreSQL", "Postgresql").replace("MySQL", "Mysql").replace("MariaDB", "Mariadb");
        broker_label(self.object, "name").map_or_else(|| kebab(&kind), String::from)
    }

    /// `None` if the API server would have dropped it.
    pub fn parameter(&self, path: &[String]) -> Option<Parameter<'_>> {
        path.iter().try_fold(Parameter { schema: &self.lookup, sure: true }, |outer, key| {
            let schema = child(outer.schema, key)?;
            let required =
                outer.schema["required"].as_array().is_some_and(|names| names.iter().any(|name| name == key));
            let declared = outer.schema["properties"].get(key).is_some();
            let sure = declared && (required || schema.get("default").is_some()) && schema["nullable"] != true;
            Some(Parameter { schema, sure: outer.sure && sure })
        })
    }
}

pub(super) fn child<'s>(schema: &'s Value, key: &str) -> Option<&'s Value> {
    let is_open = schema.is_null() || *schema == true || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let item = schema.get("items").filter(|_| key.parse::<usize>().is_ok());
    schema["properties"]
        .get(key)
        .or(item)
        .or(schema.get("additionalProperties").filter(|it| **it != false))
        .or(is_open.then_some(&Value::Null))
}

pub(super) fn sort(schema: &Value) -> &'static str {
    let sorts = ["string", "integer", "number", "boolean", "array", "object"];
    sorts.into_iter().find(|sort| schema["type"] == *sort).unwrap_or_default()
}

/// Moves the fields of `parameters` up, unless a name would clash.
fn flatten(schema: &mut Tree) -> Option<Vec<String>> {
    let (inner, outer) = (schema.at("properties.parameters"), schema.at("properties"));
    let beside: Vec<_> = outer.entries().iter().filter(|(name, _)| name != "parameters").cloned().collect();
    let mut properties = inner.at("properties").entries().to_vec();
    if outer == Missing {
        return Some(Vec::new());
    }
    let has_rules = |schema: &Tree| ["oneOf", "anyOf", "allOf", "not"].iter().any(|rule| schema.at(rule) != Missing);
    let clashes = beside.iter().any(|(name, _)| properties.iter().any(|(other, _)| other == name));
    if inner.at("type").text() != Some("object") || clashes || has_rules(schema) {
        return None;
    }
    for (name, property) in &mut properties {
        let default = inner.at("default").get(&super::path::keys([name]));
        property.set(["default"], default);
    }
    let required = schema.at("required");
    let is_given = required.items().contains(&"parameters".into()) || inner.at("default") != Missing;
    let own = inner.at("required");
    let names = required.items().iter().filter(|name| name.text() != Some("parameters"));
    let required = list(names.chain(own.items().iter().filter(|_| is_given)).cloned());
    *schema = inner;
    schema.remove("required");
    schema.set(["required"], required);
    schema.set(["properties"], Map([beside.clone(), properties].concat(), Sure));
    Some(beside.into_iter().map(|(name, _)| name).collect())
}

/// From Kubernetes' dialect of OpenAPI.
fn json_schema(schema: Item, name: &str, notes: &mut Notes) -> Tree {
    if schema.entries().is_empty() {
        return schema.tree();
    }
    let mut result = Map(Vec::new(), Sure);
    let is_set = |keyword: &str| schema.key(keyword).tree() == true.into();
    for (keyword, value) in schema.entries() {
        let (keyword, value) = match keyword {
            "properties" => {
                let property = |(name, schema): (&str, _)| (name.to_owned(), json_schema(schema, name, notes));
                (keyword, Map(value.entries().into_iter().map(property).collect(), Sure))
            }
            "items" | "additionalProperties" | "not" => (keyword, json_schema(value, "", notes)),
            "oneOf" | "anyOf" | "allOf" => (
                keyword,
                List(schema.list(keyword).into_iter().map(|option| json_schema(option, "", notes)).collect(), Sure),
            ),
            "type" if is_set("nullable") => (keyword, list([value.tree(), "null".into()])),
            "minimum" if is_set("exclusiveMinimum") => ("exclusiveMinimum", value.tree()),
            "maximum" if is_set("exclusiveMaximum") => ("exclusiveMaximum", value.tree()),
            "x-kubernetes-int-or-string" if !schema.key("anyOf").exists() => {
                ("type", json!(["integer", "string"]).into())
            }
            "x-kubernetes-list-type" if value.as_text() == Some("set") => ("uniqueItems", true.into()),
            "x-kubernetes-preserve-unknown-fields" => (keyword, value.tree()),
            "x-kubernetes-validations" => {
                for rule in schema.list(keyword) {
                    match rule.text("rule").unwrap_or_default().replace(' ', "").as_str() {
                        "self==oldSelf" | "oldSelf==self" if !["", "parameters"].contains(&name) => {
                            result.set(["immutable"], true.into())
                        }
                        _ => _ = notes.insert(rule.note("this CEL rule is not checked; write it as JSON Schema")),
                    }
                }
                continue;
            }
            "exclusiveMinimum" | "exclusiveMaximum" => continue,
            _ if keyword.starts_with("x-kubernetes-") || !value.exists() => continue,
            _ if !sutler_catalog::is_schema_keyword(keyword) => {
                notes.insert(value.note(format!("`{keyword}` is not a schema keyword, and is left out")));
                continue;
            }
            _ => (keyword, value.tree()),
        };
        result.set([keyword], value);
    }
    let is_password = name.to_lowercase().ends_with("password") || schema.text("format") == Some("password");
    result.set(["writeOnly"], (is_password && schema.text("type") == Some("string")).then_some(true).into());
    result.ordered(&["type", "description", "enum", "default", "required"])
}
