//! A form made from a parameter schema, and the parameters made from its answers. The engine does the validating.

use actix_web::http::StatusCode;
use askama::Template;
use serde_json::{Map, Value};
use sutler_catalog::{Field, Input, Violation};
use sutler_compositions::secrets::MASK;
use sutler_engine::Error;

use super::{page::Failure, session::Fields, words};

type Params = Map<String, Value>;

#[derive(Template)]
#[template(path = "fields.html")]
pub struct Form {
    pub controls: Vec<Control>,
    /// What is wrong, but not with any one field.
    pub problems: Vec<String>,
    pub status: StatusCode,
    /// What the instance has, without secrets. Absent for something new.
    current: Option<Params>,
}

pub struct Control {
    pub field: Field,
    name: String,
    /// The value and the label of each option, if it is a menu.
    pub options: Vec<(String, String)>,
    value: Option<Value>,
    text: String,
    errors: Vec<String>,
    /// What it was set to, if that differs from its value. A secret is masked.
    edit: Option<String>,
}

impl Control {
    fn new(field: Field, value: Option<Value>) -> Self {
        let options = match &field.input {
            Input::Choice(choices) => {
                choices.iter().map(|choice| (words::plain(choice), words::plain(choice))).collect()
            }
            _ => Vec::new(),
        };
        let mut control = Self {
            name: format!("param:{}", field.path.join(".")),
            text: String::new(),
            errors: Vec::new(),
            edit: None,
            field,
            options,
            value,
        };
        control.text = control.initial_text();
        control
    }

    fn initial_text(&self) -> String {
        match &self.value {
            Some(value) if self.field.input == Input::Json => format!("{value:#}"),
            value => value.as_ref().map(words::plain).unwrap_or_default(),
        }
    }

    fn label(&self) -> String {
        let from_path = || words::capitalized(&self.field.path.join(" › ").replace('_', " "));
        if self.field.path.is_empty() {
            "Other parameters".into()
        } else {
            self.field.title.clone().unwrap_or_else(from_path)
        }
    }

    fn default(&self) -> String {
        self.field.default.as_ref().filter(|_| !self.field.secret).map(words::plain).unwrap_or_default()
    }

    fn describe(&self, value: Option<&Value>) -> String {
        match value {
            Some(_) if self.field.secret => MASK.into(),
            Some(value) => words::plain(value),
            None if self.default().is_empty() => "not set".into(),
            None => format!("default ({})", self.default()),
        }
    }

    fn has_lines(&self) -> bool {
        matches!(self.field.input, Input::Text | Input::Json) || self.text.contains('\n')
    }

    fn parse(&self, text: &str) -> Result<Option<Value>, String> {
        Ok(match &self.field.input {
            _ if text == self.initial_text() => self.value.clone(),
            _ if text.trim().is_empty() => None,
            Input::Line | Input::Text => Some(text.into()),
            Input::Number => Some(Value::Number(text.trim().parse().map_err(|_| "must be a number")?)),
            Input::Choice(choices) => {
                Some(choices.iter().find(|choice| words::plain(choice) == text).cloned().unwrap_or(text.into()))
            }
            Input::Json => match serde_json::from_str(text).map_err(|error| format!("must be JSON: {error}"))? {
                value @ Value::Object(_) => Some(value),
                _ if self.field.path.is_empty() => return Err("must be a JSON object".into()),
                value => Some(value),
            },
        })
    }
}

impl Form {
    pub fn new(fields: Vec<Field>, current: Option<Params>) -> Self {
        let named: Vec<_> = fields.iter().filter_map(|field| field.path.first().cloned()).collect();
        let all = Value::from(current.clone().unwrap_or_default());
        let value_of = |field: &Field| match all.as_object() {
            Some(all) if field.path.is_empty() => {
                let others: Params = all.clone().into_iter().filter(|(name, _)| !named.contains(name)).collect();
                Some(others).filter(|others| !others.is_empty()).map(Value::from)
            }
            _ => field.path.iter().try_fold(&all, |at, key| at.get(key)).cloned(),
        };
        let controls = fields.into_iter().map(|field| {
            let value = value_of(&field);
            Control::new(field, value)
        });
        Self { controls: controls.collect(), problems: Vec::new(), status: StatusCode::OK, current }
    }

    /// The parameters of something new, or else the merge patch that leads from the current ones to the answers.
    /// Absent if an answer cannot be read.
    pub fn read(&mut self, answers: &Fields) -> Option<Params> {
        let mut wanted = Params::new();
        for control in &mut self.controls {
            // Browsers leave out a field that is disabled, and send each line end as CRLF.
            let text = answers.raw(&control.name).map_or_else(|| control.text.clone(), |it| it.replace("\r\n", "\n"));
            let parsed = control.parse(&text);
            control.edit =
                parsed.as_ref().ok().filter(|new| **new != control.value).map(|new| control.describe(new.as_ref()));
            match parsed {
                Ok(Some(value)) => place(&mut wanted, &control.field.path, value),
                Ok(None) => {}
                Err(error) => {
                    control.errors.push(error);
                    self.status = StatusCode::BAD_REQUEST;
                }
            }
            if !control.field.secret {
                control.text = text;
            }
        }
        let parameters = match &self.current {
            Some(current) => self.patch(&[], current, &wanted),
            None => wanted,
        };
        self.status.is_success().then_some(parameters)
    }

    fn patch(&self, path: &[String], before: &Params, after: &Params) -> Params {
        let mut patch = Params::new();
        for key in before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)) {
            let path = [path, std::slice::from_ref(key)].concat();
            // Secrets are never shown, so a blank one stays, even if all around it is cleared.
            let hides =
                |it: &Control| it.field.secret && it.field.path.len() > path.len() && it.field.path.starts_with(&path);
            let change = match (before.get(key), after.get(key)) {
                (Some(Value::Object(before)), Some(Value::Object(after))) => self.patch(&path, before, after).into(),
                (Some(Value::Object(before)), None) if self.controls.iter().any(hides) => {
                    self.patch(&path, before, &Params::new()).into()
                }
                (_, after) => after.cloned().unwrap_or_default(),
            };
            patch.insert(key.clone(), change);
        }
        patch
    }

    /// Puts each of the engine's objections beside the field that it is about.
    pub fn refuse(&mut self, error: Error) {
        let failure = Failure::from(error.clone());
        self.status = failure.status;
        let Error::Parameters(violations) = error else { return self.problems.push(failure.cause) };
        for violation in violations {
            let Violation { field, message } = &violation;
            let within = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'));
            let about = self.controls.iter_mut().map(|it| (it.field.path.join("."), it));
            match about.into_iter().find(|(name, _)| name == field || within(field, name)) {
                Some((name, control)) if name == *field => control.errors.push(message.clone()),
                Some((_, control)) => control.errors.push(violation.to_string()),
                None => self.problems.push(violation.to_string()),
            }
        }
    }

    /// The label, the old value and the new one of each field that was edited.
    pub fn edits(&self) -> Vec<(String, String, &str)> {
        let old = |it: &Control| if it.field.secret { MASK.into() } else { it.describe(it.value.as_ref()) };
        self.controls.iter().filter_map(|it| Some((it.label(), old(it), it.edit.as_deref()?))).collect()
    }

    /// For the top of the page: each fault, and the id of its field if it has one.
    pub fn faults(&self) -> Vec<(Option<String>, String)> {
        let of_fields = self.controls.iter().enumerate().flat_map(|(index, control)| {
            control
                .errors
                .iter()
                .map(move |error| (Some(format!("field-{index}")), format!("{}: {error}", control.label())))
        });
        self.problems.iter().map(|problem| (None, words::capitalized(problem))).chain(of_fields).collect()
    }
}

fn place(into: &mut Params, path: &[String], value: Value) {
    match (path, value) {
        ([], Value::Object(others)) => into.extend(others),
        ([], _) => {}
        ([key], value) => drop(into.insert(key.clone(), value)),
        ([key, rest @ ..], value) => {
            if let Value::Object(inner) = into.entry(key).or_insert_with(|| Params::new().into()) {
                place(inner, rest, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sutler_catalog::Schema;

    use super::*;

    fn read(current: Option<Value>, answers: &str) -> Option<Value> {
        let schema = Schema::new(&json!({
            "$defs": {"count": {"type": "integer"}},
            "additionalProperties": true,
            "properties": {
                "size": {"$ref": "#/$defs/count"},
                "tls": {"type": "boolean", "default": true},
                "note": {"type": "string"},
                "hosts": {"type": "array"},
                "login": {"type": "object", "properties": {"user": {"type": "string"}, "key": {"type": "string", "writeOnly": true}}},
            },
        }));
        let mut form = Form::new(schema.unwrap().fields(), current.and_then(|it| it.as_object().cloned()));
        form.read(&Fields::parse(answers.as_bytes())).map(Value::from)
    }

    #[test]
    fn answers_take_their_schemas_types_and_blanks_are_left_out() {
        let answers =
            r#"param:size=+3&param:tls=false&param:note=007&param:hosts=["a"]&param:login.user=&param:={"x":1}"#;
        assert_eq!(read(None, answers), Some(json!({"size": 3, "tls": false, "note": "007", "hosts": ["a"], "x": 1})));
        assert_eq!(read(None, ""), Some(json!({})));
        for bad in ["param:size=three", "param:hosts=[", "param:=1"] {
            assert_eq!(read(None, bad), None, "{bad}");
        }
    }

    #[test]
    fn a_change_holds_only_what_was_edited_and_keeps_secrets() {
        let current = || Some(json!({"size": 3, "note": "", "login": {"user": "u"}, "x": 1}));
        assert_eq!(read(current(), "param:size=3&param:note=&param:login.key="), Some(json!({})));
        let cleared = read(current(), "param:size=&param:login.user=&param:=");
        assert_eq!(cleared, Some(json!({"size": null, "login": {"user": null}, "x": null})));
        assert_eq!(read(current(), "param:login.key=k"), Some(json!({"login": {"key": "k"}})));
    }
}
