//! Values of which some parts are expressions. Patches are applied to these, so that they end up inside the template.

mod edit;

use serde_json::{Value, json};
use sutler_compositions::expr;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Tree {
    /// Never there.
    #[default]
    Missing,
    Scalar(Value),
    List(Vec<Tree>, Presence),
    /// In the order in which it is written.
    Map(Vec<(String, Tree)>, Presence),
    /// A path in the scope of expressions.
    Read(Vec<String>, Presence),
    Call(&'static str, Vec<Tree>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    Sure,
    /// Of a list or map: it is there only if something is in it.
    Maybe,
}

use Presence::{Maybe, Sure};
use Tree::{Call, List, Map, Missing, Read, Scalar};

/// How a patch treats the value that is already there.
#[derive(Clone, Copy, Default)]
pub(super) struct Merge {
    pub keep: bool,
    pub append: bool,
}

impl From<Value> for Tree {
    fn from(value: Value) -> Self {
        match value {
            Value::Array(items) => List(items.into_iter().map(Self::from).collect(), Sure),
            Value::Object(map) => Map(map.into_iter().map(|(key, value)| (key, value.into())).collect(), Sure),
            scalar => Scalar(scalar),
        }
    }
}

impl From<&str> for Tree {
    fn from(text: &str) -> Self {
        Scalar(text.into())
    }
}

impl From<bool> for Tree {
    fn from(flag: bool) -> Self {
        Scalar(flag.into())
    }
}

impl<T: Into<Tree>> From<Option<T>> for Tree {
    fn from(value: Option<T>) -> Self {
        value.map_or(Missing, Into::into)
    }
}

/// Without what is missing, and itself missing if that leaves nothing.
pub(super) fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Tree)>) -> Tree {
    let present = entries.into_iter().filter(|(_, value)| *value != Missing);
    let entries: Vec<_> = present.map(|(key, value)| (key.into(), value)).collect();
    if entries.is_empty() { Missing } else { Map(entries, Maybe) }
}

pub(super) fn list(items: impl IntoIterator<Item = Tree>) -> Tree {
    let items: Vec<_> = items.into_iter().filter(|item| *item != Missing).collect();
    if items.is_empty() { Missing } else { List(items, Maybe) }
}

pub(super) fn read<K: AsRef<str>>(path: impl IntoIterator<Item = K>, presence: Presence) -> Tree {
    Read(path.into_iter().map(|key| key.as_ref().to_owned()).collect(), presence)
}

/// A helper that passes on a missing argument. The engine works it out now if all arguments are constant.
pub(super) fn call(helper: &'static str, arguments: impl IntoIterator<Item = Tree>) -> Tree {
    let arguments: Vec<_> = arguments.into_iter().collect();
    if arguments.contains(&Missing) {
        return Missing;
    }
    let folded = arguments.iter().map(Tree::constant).collect::<Option<Vec<_>>>().and_then(|values| {
        let names: String = (0..values.len()).map(|index| format!(" params.[{index}]")).collect();
        expr::evaluate(&format!("{{{{{helper}{names}}}}}").into(), &json!({"params": values})).ok()
    });
    folded.map_or(Call(helper, arguments), Tree::from)
}

pub(super) fn concat(parts: impl IntoIterator<Item = Tree>) -> Tree {
    let mut flat: Vec<Tree> = Vec::new();
    for part in parts.into_iter().flat_map(|part| if let Call("concat", inner) = part { inner } else { vec![part] }) {
        match (flat.last_mut(), part.text()) {
            (_, Some("")) => {}
            (Some(Scalar(Value::String(last))), Some(text)) => last.push_str(text),
            _ => flat.push(part),
        }
    }
    if flat.is_empty() { "".into() } else { call("concat", flat) }
}

impl Tree {
    pub fn text(&self) -> Option<&str> {
        if let Scalar(value) = self { value.as_str() } else { None }
    }

    pub fn constant(&self) -> Option<Value> {
        match self {
            Scalar(value) => Some(value.clone()),
            List(items, _) => items.iter().map(Self::constant).collect(),
            Map(entries, _) => entries.iter().map(|(key, value)| Some((key.clone(), value.constant()?))).collect(),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[(String, Tree)] {
        if let Map(entries, _) = self { entries } else { &[] }
    }

    pub fn items(&self) -> &[Tree] {
        if let List(items, _) = self { items } else { &[] }
    }

    pub fn children(&self) -> Vec<&Tree> {
        match self {
            List(items, _) | Call(_, items) => items.iter().collect(),
            _ => self.entries().iter().map(|(_, value)| value).collect(),
        }
    }

    /// Itself and everything inside.
    pub fn all(&self) -> Vec<&Tree> {
        std::iter::once(self).chain(self.children().into_iter().flat_map(Self::all)).collect()
    }

    pub fn reads(&self) -> impl Iterator<Item = &[String]> {
        self.all().into_iter().filter_map(|part| if let Read(path, _) = part { Some(&path[..]) } else { None })
    }

    pub fn is_computed(&self) -> bool {
        matches!(self, Read(..) | Call(..))
    }

    pub fn may_be_missing(&self) -> bool {
        match self {
            Missing | Read(_, Maybe) => true,
            Call("required" | "optional" | "eq" | "ne" | "and", _) => false,
            Call("default", options) => options.last().is_some_and(Self::may_be_missing),
            Call("ternary", arguments) => arguments.len() < 3 || arguments[1..].iter().any(Self::may_be_missing),
            Call("lookup" | "fromYaml", _) => true,
            Call("assign" | "mergeWith", arguments) => {
                arguments.iter().filter(|argument| matches!(argument, Call("optional", _))).count() == 2
            }
            Call(_, arguments) => arguments.iter().any(Self::may_be_missing),
            _ => false,
        }
    }

    /// Written in a template, it may be left out.
    pub fn may_vanish(&self) -> bool {
        match self {
            List(_, Maybe) | Map(_, Maybe) => self.children().into_iter().all(Self::may_vanish),
            _ => self.may_be_missing(),
        }
    }

    /// As an argument, a list or map that has vanished would be an empty one.
    fn unless_empty(self) -> Tree {
        if self.may_vanish() && !self.may_be_missing() { Call("ternary", vec![self.clone(), self]) } else { self }
    }

    pub fn or(self, fallback: Tree) -> Tree {
        match (self, fallback) {
            (Missing, only) | (only, Missing) => only,
            (first, second) if !first.may_be_missing() || first == second => first,
            (first, second) => {
                let options = |tree| if let Call("default", options) = tree { options } else { vec![tree] };
                Call("default", [options(first), options(second.unless_empty())].concat())
            }
        }
    }

    /// Null in place of a missing value.
    pub fn nullable(self) -> Tree {
        match self.unless_empty() {
            Missing => Scalar(Value::Null),
            tree if tree.may_be_missing() => Call("optional", vec![tree]),
            tree => tree,
        }
    }

    pub fn exists(self) -> Tree {
        match self {
            Missing => false.into(),
            tree if tree.may_be_missing() => Call("ne", vec![tree, Scalar(Value::Null)]),
            _ => true.into(),
        }
    }

    /// Live values are waited for.
    pub fn awaited(self) -> Tree {
        match self {
            Read(path, _) if path[0] == "resources" => Read(path, Sure),
            List(items, presence) => List(items.into_iter().map(Self::awaited).collect(), presence),
            Call("default", mut options) => {
                let last = options.pop().map(Self::awaited);
                Call("default", options.into_iter().chain(last).collect())
            }
            Call(helper, arguments) if helper != "optional" => {
                Call(helper, arguments.into_iter().map(Self::awaited).collect())
            }
            other => other,
        }
    }

    /// Live values are waited for, and any other missing value fails with the message.
    pub fn required(self, message: &str) -> Tree {
        match self.awaited() {
            Missing => Missing,
            tree if tree.may_be_missing() => Call("required", vec![tree, message.into()]),
            tree => tree,
        }
    }

    /// Replaces each `Read`, and simplifies what follows from that.
    pub fn rewrite(&self, replace: &dyn Fn(&[String]) -> Option<Tree>) -> Tree {
        let all = |trees: &[Tree]| trees.iter().map(|tree| tree.rewrite(replace)).collect::<Vec<_>>();
        match self {
            Read(path, _) => replace(path).unwrap_or_else(|| self.clone()),
            List(items, presence) => List(all(items), *presence),
            Map(entries, presence) => {
                Map(entries.iter().map(|(key, value)| (key.clone(), value.rewrite(replace))).collect(), *presence)
            }
            Call(helper, before) => match (*helper, all(before)) {
                (_, after) if after == *before => self.clone(),
                ("default", options) => options.into_iter().fold(Missing, Self::or),
                ("concat", parts) => concat(parts),
                ("optional", mut only) => only.remove(0).nullable(),
                ("ternary", branches) if branches[1] == Missing => {
                    Call("ternary", vec![call("not", [branches[0].clone()]), branches.last().cloned().into()])
                }
                (helper, arguments) => call(helper, arguments),
            },
            other => other.clone(),
        }
    }

    /// With these keys first.
    pub fn ordered(mut self, first: &[&str]) -> Tree {
        if let Map(entries, _) = &mut self {
            entries.sort_by_key(|(key, _)| first.iter().position(|name| name == key).unwrap_or(first.len()));
        }
        self
    }
}
