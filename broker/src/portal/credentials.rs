//! Credentials as rows of text, and as a `.env` file.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::words;

pub struct Credential {
    /// Dotted, for one inside an object.
    pub name: String,
    pub value: String,
}

/// The credentials of a bind's answer, and then whatever else it has.
pub fn flatten(answer: &Map<String, Value>) -> Vec<Credential> {
    let own = answer.get("credentials").and_then(Value::as_object).into_iter().flatten();
    let mut rows = Vec::new();
    for (name, value) in own.chain(answer.iter().filter(|(name, _)| *name != "credentials")) {
        add(name.clone(), value, &mut rows);
    }
    rows
}

fn add(name: String, value: &Value, rows: &mut Vec<Credential>) {
    match value {
        Value::Null => {}
        Value::Object(inner) => inner.iter().for_each(|(key, value)| add(format!("{name}.{key}"), value, rows)),
        value => rows.push(Credential { name, value: words::plain(value) }),
    }
}

/// `tls.caCert` as `TLS_CA_CERT`.
pub fn variable(name: &str) -> String {
    let mut variable = String::new();
    let mut previous = None::<char>;
    for letter in name.chars() {
        let starts_word =
            previous.map_or(letter.is_ascii_digit(), |it| it.is_ascii_lowercase() && letter.is_ascii_uppercase());
        variable.extend(starts_word.then_some('_'));
        variable.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_uppercase() } else { '_' });
        previous = Some(letter);
    }
    variable
}

/// Names start with the service's, so that none is an application's own `PORT` or `PATH`. A shell can source it.
pub fn dotenv(service: &str, credentials: &[Credential]) -> String {
    let mut taken = HashSet::new();
    let line = |Credential { name, value }: &Credential| {
        let mut name = variable(&format!("{service}_{name}"));
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        if value.contains('\'') {
            let escaped =
                ['\\', '"', '$', '`'].iter().fold(value.clone(), |text, it| text.replace(*it, &format!("\\{it}")));
            format!("{name}=\"{escaped}\"\n")
        } else {
            format!("{name}='{value}'\n")
        }
    };
    credentials.iter().map(line).collect()
}

#[test]
fn a_shell_reads_back_every_value() {
    let (quoted, lines) = ("it's \"$HOME\" `id` \\", "-----\n$x #y\n");
    let answer = serde_json::json!({"credentials": {"a-b": quoted, "a_b": 1, "tls": {"caCert": lines}}});
    let file = dotenv("3d-db", &flatten(answer.as_object().unwrap()));
    let script = format!(r#"{file} printf '%s|' "$_3D_DB_A_B" "$_3D_DB_A_B_" "$_3D_DB_TLS_CA_CERT""#);
    let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), format!("{quoted}|1|{lines}|"));
}
