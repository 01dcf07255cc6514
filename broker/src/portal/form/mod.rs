//! A form made from a parameter schema, and the parameters made from its answers. It edits the parameters that there
//! are, so all that nobody has touched stays, secrets included. No stored secret reaches a page.

mod answers;
mod control;
mod list;
mod paths;

use actix_web::http::StatusCode;
use askama::Template;
use serde_json::{Map, Value};
use sutler_catalog::{Field, Input, Schema, Violation};
use sutler_compositions::{digest, secrets::MASK};
use sutler_engine::Error;

pub use self::answers::Answers;
use self::{control::Control, list::List};
use super::{page::Failure, words};

type Params = Map<String, Value>;
/// A label, the old value and the new one.
type Edit = (String, String, String);

/// The buttons that show the form again, with its answers.
const STEPS: [&str; 4] = ["add", "remove", "edit", "switch"];

#[derive(Template)]
#[template(path = "fields.html")]
pub struct Form {
    pub parts: Vec<Part>,
    /// What is wrong, but not with any one field.
    pub problems: Vec<String>,
    /// What is wrong with the name of what is being made.
    pub name_error: Option<String>,
    pub status: StatusCode,
    pub edits: Vec<Edit>,
    schema: Schema,
    /// That of the instance's own plan.
    own_schema: Schema,
    /// What the instance has. Absent for something new.
    current: Option<Params>,
    /// As much of that as the schema takes.
    base: Value,
    /// The names and sealed texts of what the page sends back without showing it.
    carried: Vec<(String, String)>,
}

pub enum Part {
    One(Control),
    Many(List),
}

/// Names are any text.
fn id_of(name: &str) -> String {
    format!("field-{}", &digest::of_bytes(name.as_bytes())[..12])
}

fn map(value: &Value) -> Params {
    value.as_object().cloned().unwrap_or_default()
}

/// A field's part of the parameters. The one with no path has all that the others have not.
fn value_of(all: &Value, path: &[String], fields: &[Field]) -> Option<Value> {
    if !path.is_empty() {
        return paths::get(all, path).cloned();
    }
    let mut others = map(all);
    others.retain(|key, _| fields.iter().all(|field| field.path.first() != Some(key)));
    (!others.is_empty()).then(|| others.into())
}

fn describe(given: Option<&Value>, default: Option<&Value>) -> String {
    let default = || default.map(|default| format!("default ({})", words::plain(default)));
    given.map(words::plain).or_else(default).unwrap_or("not set".into())
}

impl Form {
    /// For something new.
    pub fn new(schema: Schema) -> Self {
        Self::of_change(schema.clone(), schema, None)
    }

    /// `current` are parameters under `own_schema`, and `schema` may be another plan's.
    pub fn of_change(schema: Schema, own_schema: Schema, current: Option<Params>) -> Self {
        Self::starting_from(current.clone().unwrap_or_default(), schema, own_schema, current)
    }

    /// For something new that starts with another's parameters, which are under `own_schema`.
    pub fn like(schema: Schema, own_schema: Schema, params: Params) -> Self {
        Self::starting_from(params, schema, own_schema, None)
    }

    fn starting_from(params: Params, schema: Schema, own_schema: Schema, current: Option<Params>) -> Self {
        let (fields, mut base) = (schema.fields(), Value::from(params));
        let dropped = paths::prune(&mut base, &[], &fields).into_iter();
        let edits =
            dropped.map(|path| (words::capitalized(&path.join(" › ")), "set".into(), "not in this plan".into()));
        let (status, edits, (parts, problems, name_error, carried)) =
            (StatusCode::OK, edits.collect(), Default::default());
        let mut form = Self { parts, problems, name_error, status, edits, schema, own_schema, current, base, carried };
        let in_force = form.schema.with_defaults(&map(&form.base));
        let masked = [&form.base, &in_force].map(|params| form.masked(params));
        form.parts = fields.iter().map(|field| form.part(field, &fields, &in_force, &masked)).collect();
        form
    }

    /// What is secret now stays so, whatever another plan's schema says.
    fn masked(&self, params: &Value) -> Value {
        self.schema.masked(&self.own_schema.masked(params))
    }

    fn part(
        &self,
        field: &Field,
        fields: &[Field],
        in_force: &Value,
        [masked_base, shown_in_force]: &[Value; 2],
    ) -> Part {
        let (name, path, mut field) = (format!("param:{}", paths::name(&field.path)), &field.path, field.clone());
        let value = value_of(&self.base, path, fields);
        if value.is_none() && path.first().is_some_and(|first| in_force.get(first).is_some()) {
            // An object that is given takes none of the fields of its default.
            field.default = paths::get(shown_in_force, path).cloned();
        }
        if let Input::List(item_fields) = &field.input {
            let sides = if value.is_some() { [&self.base, masked_base] } else { [in_force, shown_in_force] };
            let sides = sides.map(|all| paths::get(all, path).unwrap_or(&Value::Null));
            let stored = Value::from(self.current.clone().unwrap_or_default());
            let version = digest::of_json(paths::get(&stored, path).unwrap_or(sides[0]));
            if let Some(list) = List::new(field.clone(), item_fields, name.clone(), sides, version) {
                return Part::Many(list);
            }
            field.input = Input::Json;
        }
        Part::One(Control::new(field, name, value, value_of(masked_base, path, fields).as_ref()))
    }

    pub fn controls(&mut self) -> impl Iterator<Item = &mut Control> {
        self.parts.iter_mut().flat_map(|part| match part {
            Part::One(control) => vec![control],
            Part::Many(list) => list.rows.iter_mut().flat_map(|row| &mut row.controls).collect(),
        })
    }

    fn lists(&self) -> impl Iterator<Item = &List> {
        self.parts.iter().filter_map(|part| if let Part::Many(list) = part { Some(list) } else { None })
    }

    /// The edits of another plan's fields go on, in case that plan is chosen again. `read` does this too.
    pub fn carry(&mut self, answers: Answers) {
        let is_own = |name: &str| {
            let is_of = |part: &Part| match part {
                Part::One(control) => name == control.name,
                Part::Many(list) => name.starts_with(&format!("{}/", list.name)) || name == list.version_name(),
            };
            self.parts.iter().any(is_of)
        };
        let edits = ["param:", "version:"].into_iter().flat_map(|start| answers.edits(start));
        let others = edits.filter(|(name, _)| !is_own(name)).map(|(name, text)| (name.to_owned(), text));
        let all = others.chain(self.lists().map(|list| (list.version_name(), list.version.clone())));
        self.carried = all.map(|(name, text)| (format!("sealed:{name}"), answers.seal(&name, &text))).collect();
    }

    /// The parameters of something new, or else the merge patch that leads from the current ones to the answers.
    /// Absent if the form is to be shown again: on request, or with all that is wrong.
    pub fn read(&mut self, answers: Answers) -> Option<Params> {
        let wanted = self.apply(answers);
        self.list_edits(&wanted);
        self.carry(answers);
        let wanted = map(&wanted);
        if STEPS.iter().any(|step| answers.fields.raw(step).is_some()) {
            self.controls().for_each(|control| control.errors.clear());
            (self.name_error, self.problems, self.status) = (None, Vec::new(), StatusCode::OK);
            return None;
        }
        let unread: Vec<_> = self.controls().filter(|it| !it.errors.is_empty()).map(|it| it.dotted.clone()).collect();
        let mut violations = self.schema.resolve(&wanted).err().unwrap_or_default();
        violations.retain(|violation| !unread.contains(&violation.field));
        if !unread.is_empty() || !violations.is_empty() || self.lists().any(|list| !list.errors.is_empty()) {
            self.refuse(Error::Parameters(violations));
        }
        let parameters = self.current.as_ref().map_or(wanted.clone(), |current| paths::patch(current, &wanted));
        self.status.is_success().then_some(parameters)
    }

    fn apply(&mut self, answers: Answers) -> Value {
        let (before, mut wanted) = (self.schema.with_defaults(&map(&self.base)), self.base.clone());
        let (mut untouched, mut parts) = (Vec::new(), std::mem::take(&mut self.parts));
        let mut edits = Vec::new();
        for part in &mut parts {
            match part {
                Part::One(control) => match (control.read(answers), &control.field.path) {
                    (value, path) if value == control.value => untouched.push(path.clone()),
                    (value, path) if path.is_empty() => {
                        let mut all = map(&wanted);
                        all.retain(|key, _| control.value.as_ref().is_none_or(|others| others.get(key).is_none()));
                        wanted = all.into_iter().chain(value.iter().flat_map(map)).collect();
                    }
                    (value, path) => paths::set(&mut wanted, path, value),
                },
                Part::Many(list) => {
                    let path = list.field.path.clone();
                    let mask = |items: &[Value]| {
                        let mut all = Value::Null;
                        paths::set(&mut all, &path, Some(items.into()));
                        paths::get(&self.masked(&all), &path).cloned().unwrap_or_default()
                    };
                    match list.read(answers, mask, &mut edits) {
                        items if items == list.items => untouched.push(path),
                        items => paths::set(&mut wanted, &path, Some(items.into())),
                    }
                }
            }
        }
        self.parts = parts;
        self.edits.extend(edits);
        // Giving one field of an object would end the defaults of its others.
        let mut after = self.schema.with_defaults(&map(&wanted));
        for path in untouched.iter().filter(|path| !path.is_empty()) {
            let is_removed =
                |depth| [&self.base, &wanted].map(|it| paths::get(it, &path[..depth]).is_some()) == [true, false];
            let ended = paths::get(&before, path).filter(|value| paths::get(&after, path) != Some(value));
            if let Some(value) = ended.filter(|_| !(1..path.len()).any(is_removed)) {
                paths::set(&mut wanted, path, Some(value.clone()));
                after = self.schema.with_defaults(&map(&wanted));
            }
        }
        wanted
    }

    /// Each value in force that changes, whether it was edited or follows from an edit or the plan.
    fn list_edits(&mut self, wanted: &Value) {
        let fields = self.schema.fields();
        let sides = [(&self.own_schema, &self.base), (&self.schema, wanted)].map(|(schema, given)| {
            let in_force = schema.with_defaults(&map(given));
            [given.clone(), self.masked(given), self.masked(&in_force), in_force]
        });
        for part in &self.parts {
            let (label, path, is_edited) = match part {
                Part::One(control) => (control.label(), &control.field.path, control.sealed.is_some()),
                Part::Many(list)
                    if paths::get(wanted, &list.field.path) == paths::get(&self.base, &list.field.path) =>
                {
                    (list.label(), &list.field.path, false)
                }
                // Its rows have told their own.
                Part::Many(_) => continue,
            };
            let [old, new] = sides.each_ref().map(|side| side.each_ref().map(|all| value_of(all, path, &fields)));
            if old[3] != new[3] || (is_edited && old[0] != new[0]) {
                let [old, new] = [old, new].map(|[given, masked, masked_default, default]| {
                    let shown =
                        |real: Option<Value>, masked: Option<Value>| real.map(|_| masked.unwrap_or(MASK.into()));
                    describe(shown(given, masked).as_ref(), shown(default, masked_default).as_ref())
                });
                self.edits.push((label, old, new));
            }
        }
    }

    /// A field of JSON is shown again as it was typed, with any secret that is in it.
    pub fn may_show_secret(&self) -> bool {
        let is_typed_json = |it: &Control| {
            matches!(it.field.input, sutler_catalog::Input::Json | sutler_catalog::Input::List(_))
                && it.sealed.is_some()
        };
        let has_typed_json = |part: &Part| match part {
            Part::One(control) => is_typed_json(control),
            Part::Many(list) => list.rows.iter().flat_map(|row| &row.controls).any(is_typed_json),
        };
        self.schema.has_secrets() && self.parts.iter().any(has_typed_json)
    }

    /// The names and values that stand for its answers on a page without it.
    pub fn answers(&self) -> Vec<(String, String)> {
        let sealed = |it: &Control| Some((format!("sealed:{}", it.name), it.sealed.clone()?));
        let of_part = |part: &Part| match part {
            Part::One(control) => Vec::from_iter(sealed(control)),
            Part::Many(list) => {
                let rows =
                    [(list.rows_name(), list.numbers()), (format!("was:{}", list.rows_name()), list.initial_numbers())];
                list.rows.iter().flat_map(|row| &row.controls).filter_map(sealed).chain(rows).collect()
            }
        };
        self.parts.iter().flat_map(of_part).chain(self.carried.clone()).collect()
    }

    pub fn refuse_name(&mut self, cause: String) {
        (self.name_error, self.status) = (Some(cause), StatusCode::CONFLICT);
    }

    /// Puts each of the engine's objections beside the field that it is about.
    pub fn refuse(&mut self, error: Error) {
        let failure = Failure::from(error.clone());
        self.status = failure.status;
        let Error::Parameters(violations) = error else { return self.problems.push(failure.cause) };
        for violation in violations {
            let Violation { field, message, .. } = &violation;
            let is_about =
                |name: &str| field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            let text = |name: &str| if name == field { message.clone() } else { violation.to_string() };
            // A row that was left empty has the place of the next.
            if let Some(control) = self.controls().filter(|it| is_about(&it.dotted)).last() {
                control.errors.push(text(&control.dotted));
                continue;
            }
            let list = self.parts.iter_mut().find_map(|part| match part {
                Part::Many(list) if is_about(&list.field.path.join(".")) => Some(list),
                _ => None,
            });
            match list {
                Some(list) => list.errors.push(text(&list.field.path.join("."))),
                None => self.problems.push(violation.to_string()),
            }
        }
    }

    /// For the top of the page: each fault, and the id of its field if it has one.
    pub fn faults(&self) -> Vec<(Option<String>, String)> {
        let mut faults: Vec<_> = self.problems.iter().map(|problem| (None, words::capitalized(problem))).collect();
        let mut add = |id: String, label: String, errors: &[String]| {
            faults.extend(errors.iter().map(|error| (Some(id.clone()), format!("{label}: {error}"))));
        };
        add("name".into(), "Name".into(), self.name_error.as_slice());
        for part in &self.parts {
            match part {
                Part::One(it) => add(it.id(), it.label(), &it.errors),
                Part::Many(list) => {
                    add(list.id(), list.label(), &list.errors);
                    list.rows.iter().flat_map(|row| &row.controls).for_each(|it| add(it.id(), it.label(), &it.errors));
                }
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests;
