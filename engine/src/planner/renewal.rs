//! Puts a login's new value in the place of its old one, in a spec that cannot be evaluated again.

use serde_json::{Value, json};
use sutler_compositions::expr;

/// A shorter value, such as `admin`, may also stand in a spec by chance: as a user's name, or as part of a host's.
const UNMISTAKABLE: usize = 12;
/// Parts of the names that passwords go by.
const PASSWORD: [&str; 4] = ["pass", "pwd", "secret", "token"];

/// `source` is the JSON pointer at which the value is read.
pub(super) fn renew(spec: &mut Value, source: &str, old: &str, new: &str) {
    let pairs: Vec<_> = forms(old).into_iter().zip(forms(new)).collect();
    let mut texts = Vec::new();
    collect_texts("", spec, &mut texts);
    if old.len() < UNMISTAKABLE {
        let is_password = is_about(source, &PASSWORD) || !is_about(source, &["user", "name", "host", "port"]);
        let mut is_placed = false;
        for (key, text) in &mut texts {
            is_placed |= replace_in_role(key, text, &pairs, is_password);
        }
        if is_placed {
            return;
        }
    }
    for (_, text) in texts {
        // Where the plain and the URL form are the same, only a URL takes the latter.
        let mut fitting = pairs.iter().filter(|(old, _)| text.contains(old));
        if let Some((old, new)) = if text.contains("://") { fitting.next_back() } else { fitting.next() } {
            *text = text.replace(old, new);
        }
    }
}

/// Replaces a password only where a password stands, and anything else only where none does.
fn replace_in_role(key: &str, text: &mut String, pairs: &[(String, String)], is_password: bool) -> bool {
    let in_url = |value: &str| if is_password { format!(":{value}@") } else { format!("://{value}:") };
    let has_role = is_about(key, &PASSWORD) == is_password;
    if let Some((_, new)) = pairs.iter().find(|(old, _)| has_role && old == text) {
        text.clone_from(new);
    } else if let Some((old, new)) = pairs.get(1).filter(|(old, _)| text.contains(&in_url(old))) {
        *text = text.replace(&in_url(old), &in_url(new));
    } else {
        return false;
    }
    true
}

fn is_about(name: &str, words: &[&str]) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    words.iter().any(|word| name.contains(word))
}

/// As it is, in a URL, and in a Kubernetes Secret.
fn forms(login: &str) -> Vec<String> {
    let forms = expr::evaluate(&json!(["{{item}}", "{{urlencode item}}", "{{b64enc item}}"]), &json!({"item": login}));
    forms.ok().and_then(|forms| serde_json::from_value(forms).ok()).unwrap_or_default()
}

/// Each with the key that it is under.
fn collect_texts<'a>(key: &'a str, value: &'a mut Value, found: &mut Vec<(&'a str, &'a mut String)>) {
    match value {
        Value::String(text) => found.push((key, text)),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_texts(key, item, found)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| collect_texts(key, item, found)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_replaced_in_the_form_that_it_had() {
        let old = "first-password";
        let mut spec = json!({"a": old, "list": [format!("pg://u:{old}@h")], "data": forms(old)[2], "other": 1});
        renew(&mut spec, "/password", old, "a/b");
        assert_eq!(spec, json!({"a": "a/b", "list": ["pg://u:a%2Fb@h"], "data": "YS9i", "other": 1}));
    }

    #[test]
    fn a_default_password_is_told_from_the_names_that_it_equals() {
        let spec = |user: &str, password: &str, in_url: &str| json!({"user": user, "password": password, "host": "admin.db", "uri": format!("pg://{user}:{in_url}@h/admin")});
        let mut renewed = spec("admin", "admin", "admin");
        renew(&mut renewed, "/superuser_password", "admin", "a/b");
        assert_eq!(renewed, spec("admin", "a/b", "a%2Fb"));
        renew(&mut renewed, "/username", "admin", "root");
        assert_eq!(renewed, spec("root", "a/b", "a%2Fb"));

        let mut file = json!({"conf": "requirepass short"});
        renew(&mut file, "/password", "short", "longer");
        assert_eq!(file, json!({"conf": "requirepass longer"}));
    }
}
