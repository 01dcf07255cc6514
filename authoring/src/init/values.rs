//! Which of a chart's values are passwords, and which a tenant might set.

use heck::{ToLowerCamelCase, ToSnakeCase};
use serde_json::{Value, json};

/// Sections whose plain settings are offered, besides the top level.
const SECTIONS: [&str; 4] = ["config", "configuration", "persistence", "persistentVolume"];
/// A setting with one of these in its name is the operator's to choose.
const OPERATORS_OWN: [&str; 43] = [
    "account",
    "admin",
    "allow",
    "auth",
    "cluster",
    "crd",
    "create",
    "debug",
    "diagnostic",
    "dns",
    "enable",
    "existing",
    "grace",
    "history",
    "host",
    "image",
    "install",
    "mode",
    "mount",
    "name",
    "network",
    "password",
    "policy",
    "port",
    "priority",
    "privileg",
    "probe",
    "protect",
    "rbac",
    "second",
    "secret",
    "secur",
    "service",
    "share",
    "strategy",
    "gid",
    "group",
    "root",
    "uid",
    "user",
    "test",
    "tls",
    "token",
];
const MOST_PARAMETERS: usize = 12;

pub struct Setting<'a> {
    pub path: Vec<&'a str>,
    pub value: &'a Value,
}

impl Setting<'_> {
    fn key(&self) -> String {
        self.path.last().unwrap_or(&"").to_snake_case()
    }

    /// For a parameter or a resource.
    pub fn name(&self) -> String {
        self.path.join("_").to_lower_camel_case()
    }
}

/// Those that are not maps, outside the sections that are switched off.
pub fn settings(values: &Value) -> Vec<Setting<'_>> {
    fn collect<'a>(value: &'a Value, path: Vec<&'a str>, found: &mut Vec<Setting<'a>>) {
        match value.as_object() {
            Some(_) if value["enabled"] == false && !path.is_empty() => {}
            Some(map) => map.iter().for_each(|(key, item)| collect(item, [&path[..], &[key]].concat(), found)),
            None => found.push(Setting { path, value }),
        }
    }
    let mut found = Vec::new();
    collect(values, Vec::new(), &mut found);
    found
}

/// Whether a value or a Secret's key of this name is what a client logs in with.
pub fn is_login_secret(name: &str) -> bool {
    let name = name.to_snake_case();
    ["password", "passwd", "pass", "token", "api_key", "apikey", "master_key", "access_key", "secret_key"]
        .iter()
        .any(|end| name.ends_with(end))
}

pub fn is_user_name(name: &str) -> bool {
    ["user", "username", "user_name"].iter().any(|end| name.to_snake_case().ends_with(end))
}

pub fn is_database_name(name: &str) -> bool {
    name == "database"
}

pub fn is_password(setting: &Setting) -> bool {
    let is_text = setting.value.is_string() || setting.value.is_null();
    let names_another = setting.path.iter().any(|key| key.starts_with("existing") || key.starts_with("external"));
    is_text && is_login_secret(&setting.key()) && !names_another
}

/// Such as `passwordSecretKey`, which may only name a key of a Secret.
pub fn may_be_a_name(setting: &Setting) -> bool {
    setting.key().ends_with("_key")
}

/// The schema of a parameter for it, unless that is unsafe. Free text is never offered: a chart may paste it into YAML.
pub fn parameter(setting: &Setting, chart_schema: &Value) -> Option<Value> {
    let own = setting.path.iter().fold(chart_schema, |schema, key| resolved(&schema["properties"][key], chart_schema));
    let key = setting.key();
    let is_placed = setting.path.len() == 1 || (setting.path.len() == 2 && SECTIONS.contains(&setting.path[0]));
    if !is_placed || OPERATORS_OWN.iter().any(|word| key.contains(word)) {
        return None;
    }
    let mut schema = match setting.value {
        value if own["enum"].as_array().is_some_and(|all| all.contains(value)) && !value.is_null() => json!({}),
        // At the top level, and for a disk, a switch changes how the chart is deployed.
        Value::Bool(_) if setting.path[0].starts_with("config") => json!({"type": "boolean"}),
        Value::Number(number) => json!({"type": if number.is_f64() { "number" } else { "integer" }}),
        Value::String(size) if key == "size" && size.ends_with("Gi") => {
            json!({"type": "string", "pattern": "^[0-9]{1,3}Gi$"})
        }
        _ => return None,
    };
    for key in ["description", "enum", "minimum", "maximum"] {
        own.get(key).into_iter().for_each(|value| schema[key] = value.clone());
    }
    schema["default"] = setting.value.clone();
    Some(schema)
}

pub fn parameters<'a>(settings: &'a [Setting<'a>], chart_schema: &Value) -> Vec<(&'a Setting<'a>, Value)> {
    let mut all: Vec<_> = settings.iter().filter_map(|it| Some((it, parameter(it, chart_schema)?))).collect();
    all.sort_by_key(|(setting, _)| setting.path.len());
    let mut names = std::collections::HashSet::new();
    all.retain(|(setting, _)| names.insert(setting.name()));
    all.truncate(MOST_PARAMETERS);
    all
}

/// A value of a parameter's that is not its default.
pub fn another(schema: &Value) -> Value {
    let default = &schema["default"];
    match (schema["enum"].as_array(), default) {
        (Some(all), _) => all.iter().find(|it| *it != default).unwrap_or(default).clone(),
        (_, Value::Bool(flag)) => (!flag).into(),
        (_, Value::Number(number)) => number.as_i64().map_or(2, |it| it.saturating_add(2)).into(),
        _ => "997Gi".into(),
    }
}

fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)).unwrap_or(schema)
}

pub fn with<'a>(mut values: Value, settings: impl IntoIterator<Item = (&'a [&'a str], Value)>) -> Value {
    for (path, given) in settings {
        *path.iter().fold(&mut values, |value, key| &mut value[key]) = given;
    }
    values
}
