//! What an unquoted scalar means. YAML 1.1, which Helm and kubectl read, and YAML 1.2 disagree on some.

use serde_json::{Number, Value};

use super::node::Body;

pub(super) enum Meaning {
    Clear(Value),
    /// A number that would not be written back as it was typed, such as `1.10`.
    Lossy(Number),
    /// What else than text it could mean.
    Doubtful(String),
}

pub(super) fn classify(text: &str) -> Body {
    match meaning(text) {
        Meaning::Clear(value @ (Value::Null | Value::String(_))) => Body::Scalar(value),
        _ => Body::Plain(text.to_owned()),
    }
}

pub(super) fn meaning(text: &str) -> Meaning {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Clear(Value::Null),
        "true" | "True" | "TRUE" => Meaning::Clear(true.into()),
        "false" | "False" | "FALSE" => Meaning::Clear(false.into()),
        "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Meaning::Doubtful("true".into()),
        "no" | "No" | "NO" | "off" | "Off" | "OFF" => Meaning::Doubtful("false".into()),
        _ => number(text).unwrap_or_else(|| Meaning::Clear(text.into())),
    }
}

fn number(text: &str) -> Option<Meaning> {
    for (prefix, radix) in [("0x", 16), ("0o", 8)] {
        if let Some(digits) = text.strip_prefix(prefix) {
            return u64::from_str_radix(digits, radix).ok().map(|number| Meaning::Clear(number.into()));
        }
    }
    if text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit()) {
        let decimal = text.parse::<u64>().ok()?;
        return Some(Meaning::Doubtful(match u64::from_str_radix(text, 8) {
            Ok(octal) if octal != decimal => format!("0o{decimal} (octal, which is {octal}) or {decimal}"),
            _ => decimal.to_string(),
        }));
    }
    let whole = text.parse::<i64>().map(Number::from).or(text.parse::<u64>().map(Number::from));
    let number = whole.ok().or_else(|| Number::from_f64(text.parse().ok()?))?;
    Some(if number.to_string() == text { Meaning::Clear(number.into()) } else { Meaning::Lossy(number) })
}
