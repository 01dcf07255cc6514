//! A catalog in the making, and its YAML, in the order of writing and with comments.

use std::fmt::Write;

use serde_json::{Value, json};
use sutler_catalog::Folder;

pub const REVIEW: &str = "# REVIEW:";
pub const PLAN: &str = "standard";
/// A map that fits in so many characters stays on one line.
const ONE_LINE: usize = 90;

#[derive(Default)]
pub struct Tree {
    /// Written if there are no entries.
    value: Value,
    entries: Vec<(String, Tree)>,
    reviews: Vec<String>,
}

impl From<Value> for Tree {
    fn from(value: Value) -> Self {
        match value {
            Value::Object(map) if !map.is_empty() => {
                Self { entries: map.into_iter().map(|(key, item)| (key, item.into())).collect(), ..Self::default() }
            }
            value => Self { value, ..Self::default() },
        }
    }
}

impl From<&str> for Tree {
    fn from(text: &str) -> Self {
        Value::from(text).into()
    }
}

impl From<String> for Tree {
    fn from(text: String) -> Self {
        Value::from(text).into()
    }
}

impl Tree {
    fn at(&mut self, path: &[impl AsRef<str>]) -> &mut Self {
        path.iter().fold(self, |tree, key| {
            let found = tree.entries.iter().position(|(own, _)| own == key.as_ref());
            let index = found.unwrap_or_else(|| {
                tree.entries.push((key.as_ref().into(), Self::default()));
                tree.entries.len() - 1
            });
            &mut tree.entries[index].1
        })
    }

    pub fn set(&mut self, path: &[impl AsRef<str>], tree: impl Into<Self>) {
        *self.at(path) = tree.into();
    }

    /// Puts a comment above the entry.
    pub fn review(&mut self, path: &[impl AsRef<str>], text: &str) {
        self.at(path).reviews.push(text.split_whitespace().collect::<Vec<_>>().join(" "));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// `None` if something inside has a comment.
    fn flow(&self) -> Option<String> {
        if self.entries.is_empty() {
            return Some(flow(&self.value));
        }
        let entry = |(key, tree): &(String, Self)| {
            Some(format!("{}: {}", scalar(key), tree.flow().filter(|_| tree.reviews.is_empty())?))
        };
        Some(format!("{{{}}}", self.entries.iter().map(entry).collect::<Option<Vec<_>>>()?.join(", ")))
    }

    fn write(&self, depth: usize, out: &mut String) {
        for (key, tree) in &self.entries {
            let (margin, key) = ("  ".repeat(depth), scalar(key));
            tree.reviews.iter().for_each(|text| _ = writeln!(out, "{margin}{REVIEW} {text}"));
            match tree.flow().filter(|flow| tree.is_empty() || (depth > 2 && flow.len() + 2 * depth <= ONE_LINE)) {
                Some(flow) => _ = writeln!(out, "{margin}{key}: {flow}"),
                None => {
                    _ = writeln!(out, "{margin}{key}:");
                    tree.write(depth + 1, out);
                }
            }
        }
    }
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) if !map.is_empty() => Tree::from(value.clone()).flow().unwrap_or_default(),
        other => other.to_string(),
    }
}

/// Quoted, unless it is plainly a word.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|it: char| it.is_ascii_alphabetic() || text.starts_with("./") && it == '.')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    if is_word { text.into() } else { Value::from(text).to_string() }
}

/// One step of an expression's path.
pub fn step(key: &str) -> String {
    let is_plain = key.starts_with(|it: char| it.is_ascii_alphabetic())
        && key.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    if is_plain { key.into() } else { format!("[{key}]") }
}

#[derive(Default)]
pub struct Draft {
    pub name: String,
    description: String,
    /// By name, each one's schema.
    pub parameters: Tree,
    pub required: Vec<String>,
    /// Each one's `spec`.
    pub composition: Tree,
    pub case: Tree,
    /// Its chart or module.
    pub files: Folder,
}

impl Draft {
    pub fn new(name: String, description: &str) -> Self {
        let mut draft = Self { name, description: description.into(), ..Self::default() };
        draft.case.set(&["service"], "");
        draft.case.set(&["plan"], PLAN);
        draft
    }

    pub fn catalog(&mut self) -> String {
        let mut service = Tree::default();
        service.set(&["description"], self.description.as_str());
        service.set(&["composition"], self.name.as_str());
        service.set(&["keepDeleted"], "3d");
        if !self.parameters.is_empty() {
            if !self.required.is_empty() {
                service.set(&["parameters", "required"], json!(self.required));
            }
            service.set(&["parameters", "properties"], std::mem::take(&mut self.parameters));
            service
                .review(&["parameters"], "any tenant can set these; drop or bound what they should not choose freely");
        }
        service.set(&["plans"], json!([{"name": PLAN, "description": "The defaults"}]));
        let composition = std::mem::take(&mut self.composition);
        format!("{}---\n{}", self.document("Service", service), self.document("Composition", composition))
    }

    pub fn test(&mut self) -> String {
        let mut case = std::mem::take(&mut self.case);
        case.set(&["service"], self.name.as_str());
        self.document("Test", case)
    }

    fn document(&self, kind: &str, spec: Tree) -> String {
        let mut text =
            format!("apiVersion: sutler.dev/v1\nkind: {kind}\nmetadata: {{name: {}}}\nspec:\n", scalar(&self.name));
        spec.write(1, &mut text);
        text
    }
}
