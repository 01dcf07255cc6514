//! JSON that is cheap to share, and that may have holes for what is not known yet.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use serde_json::{Number, Value};

use super::budget::{Budget, STEP};
use crate::{json, later, suggest};

/// What a value weighs apart from its text, in bytes.
const OVERHEAD: usize = 8;

/// What a map takes in memory beyond its entries, roughly.
const MAP_WEIGHT: usize = 3 * STEP;

/// Why there is no value.
#[derive(Clone)]
pub enum Gap {
    /// An error, unless under `default` or a condition. A key and the map that lacks it make a hint, which is
    /// costly, so it is worked out only if the error is shown.
    Missing(String, Option<(String, Data)>),
    /// A live value that may yet turn up.
    Waiting(String),
    /// It cannot be known beforehand. `sketch` is the text around it, with `?` for each unknown part.
    Later {
        reference: String,
        sketch: String,
    },
    Failed(String),
}

impl Gap {
    pub fn later(reference: impl Into<String>) -> Self {
        Self::Later { reference: reference.into(), sketch: "?".into() }
    }

    pub fn no_root(root: &str) -> Self {
        let others = super::ROOTS.into_iter().filter(|other| *other != root);
        Self::Missing(format!("there is no `{root}` here{}", suggest::hint(root, others)), None)
    }

    /// The length of its text.
    pub fn size(&self) -> usize {
        match self {
            Self::Missing(text, _) | Self::Waiting(text) | Self::Failed(text) => text.len(),
            Self::Later { reference, sketch } => reference.len() + sketch.len(),
        }
    }

    /// For a result that is computed from the unknown value, and so may look quite different.
    pub fn opaque(self) -> Self {
        match self {
            Self::Later { reference, .. } => Self::later(reference),
            other => other,
        }
    }
}

impl From<String> for Gap {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Missing(message, Some((key, Data::Map(map)))) => {
                write!(formatter, "{message}{}", suggest::hint(key, map.items.keys().take(100)))
            }
            Self::Missing(message, _) | Self::Failed(message) => formatter.write_str(message),
            Self::Waiting(reference) => write!(formatter, "waiting for `{reference}`"),
            Self::Later { reference, .. } => formatter.write_str(&later::stand_in(reference)),
        }
    }
}

/// What it means when a list or map lacks an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absent {
    Missing,
    /// Missing, and the message names what there is.
    Unlisted,
    Waiting,
    Later,
}

pub type Entries = BTreeMap<String, Data>;

#[derive(Clone)]
pub enum Data {
    Null,
    Bool(bool),
    Number(Number),
    Text(Arc<str>),
    List(Arc<Group<Vec<Data>>>),
    Map(Arc<Group<Entries>>),
    Hole(Arc<Gap>),
}

#[derive(Clone)]
pub struct Group<T> {
    pub items: T,
    absent: Absent,
    size: usize,
    weight: usize,
    depth: usize,
    first_hole: Option<Arc<Gap>>,
    /// It stands for a resource, so it is true even if nothing of it was kept.
    resource: bool,
}

/// Each value in a group, with the length of its key.
type Parts<'a> = Box<dyn Iterator<Item = (usize, &'a Data)> + 'a>;

impl<T> Group<T> {
    fn new(items: T, absent: Absent, mut weight: usize, parts: fn(&T) -> Parts<'_>) -> Arc<Self> {
        let (mut size, mut depth, mut first_hole) = (OVERHEAD, 0, None);
        for (key_size, part) in parts(&items) {
            size = size.saturating_add(key_size).saturating_add(part.size());
            weight = weight.saturating_add(key_size).saturating_add(part.weight());
            depth = depth.max(part.depth());
            first_hole = first_hole.or_else(|| part.first_hole().cloned());
        }
        Arc::new(Self { items, absent, size, weight, depth: depth + 1, first_hole, resource: false })
    }
}

impl From<&str> for Data {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Data {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Data {
    fn from(number: usize) -> Self {
        Self::Number(number.into())
    }
}

impl From<Gap> for Data {
    fn from(gap: Gap) -> Self {
        Self::Hole(Arc::new(gap))
    }
}

impl Data {
    pub fn list(items: impl IntoIterator<Item = Data>) -> Self {
        Self::open_list(items.into_iter().collect(), Absent::Missing)
    }

    pub fn map(entries: impl IntoIterator<Item = (String, Data)>) -> Self {
        Self::open_map(entries.into_iter().collect(), Absent::Missing)
    }

    pub fn open_list(items: Vec<Data>, absent: Absent) -> Self {
        Self::List(Group::new(items, absent, STEP, |items| Box::new(items.iter().map(|item| (0, item)))))
    }

    pub fn open_map(entries: Entries, absent: Absent) -> Self {
        Self::Map(Group::new(entries, absent, MAP_WEIGHT, |map| {
            Box::new(map.iter().map(|(key, item)| (key.len(), item)))
        }))
    }

    pub fn from_json(value: &Value, absent: Absent) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(number.clone()),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => Self::open_list(items.iter().map(|v| Self::from_json(v, absent)).collect(), absent),
            Value::Object(map) => Self::from_map(map, absent),
        }
    }

    pub fn from_map(map: &serde_json::Map<String, Value>, absent: Absent) -> Self {
        Self::open_map(map.iter().map(|(key, item)| (key.clone(), Self::from_json(item, absent))).collect(), absent)
    }

    /// Marks a resource's readable values.
    pub fn into_resource(self, absent: Absent) -> Self {
        let mut data = if let Self::Null = self { Self::open_map(Entries::new(), absent) } else { self };
        if let Self::Map(group) = &mut data {
            Arc::make_mut(group).resource = true;
        }
        data
    }

    /// Makes the maps of `Kind::listed` complete. In them, null stands for a value that is there but not at hand.
    pub fn listing(self, listed: &[(&str, usize)], name: &str, unknown: fn(String) -> Gap) -> Self {
        let Self::Map(group) = &self else { return self };
        if listed.is_empty() {
            return self;
        }
        let mut entries = group.items.clone();
        for (key, depth) in listed {
            entries.entry((*key).into()).and_modify(|it| *it = it.closed(*depth, &format!("{name}.{key}"), unknown));
        }
        Self::open_map(entries, group.absent)
    }

    fn closed(&self, depth: usize, name: &str, unknown: fn(String) -> Gap) -> Self {
        match self {
            Self::Null => unknown(name.into()).into(),
            Self::Map(map) if depth > 0 => {
                let inner = |key: &String, item: &Self| item.closed(depth - 1, &format!("{name}.{key}"), unknown);
                let entries = map.items.iter().map(|(key, item)| (key.clone(), inner(key, item)));
                Self::open_map(entries.collect(), Absent::Unlisted)
            }
            other => other.clone(),
        }
    }

    pub fn resource(readable: &Value, absent: Absent) -> Self {
        Self::from_json(readable, absent).into_resource(absent)
    }

    /// About how many bytes it takes when written out.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => OVERHEAD + text.len(),
            Self::List(group) => group.size,
            Self::Map(group) => group.size,
            Self::Hole(gap) => OVERHEAD + gap.size(),
            _ => OVERHEAD,
        }
    }

    /// The work of copying all of it.
    pub fn weight(&self) -> usize {
        match self {
            Self::List(group) => group.weight,
            Self::Map(group) => group.weight,
            other => STEP + other.size(),
        }
    }

    /// The work of turning it into JSON and listing its holes, whose pointers repeat the keys above them.
    pub fn export_cost(&self) -> usize {
        fn pointers(data: &Data, length: usize) -> usize {
            match data {
                _ if !data.has_holes() => 0,
                Data::List(list) => list.items.iter().map(|item| pointers(item, length + OVERHEAD)).sum(),
                Data::Map(map) => map.items.iter().map(|(key, item)| pointers(item, length + key.len())).sum(),
                _ => length,
            }
        }
        self.weight().saturating_add(pointers(self, 0))
    }

    /// How many items or entries it has.
    pub fn count(&self) -> usize {
        match self {
            Self::List(list) => list.items.len(),
            Self::Map(map) => map.items.len(),
            _ => 0,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::List(group) => group.depth,
            Self::Map(group) => group.depth,
            _ => 0,
        }
    }

    fn first_hole(&self) -> Option<&Arc<Gap>> {
        match self {
            Self::List(group) => group.first_hole.as_ref(),
            Self::Map(group) => group.first_hole.as_ref(),
            Self::Hole(gap) => Some(gap),
            _ => None,
        }
    }

    pub fn has_holes(&self) -> bool {
        self.first_hole().is_some()
    }

    /// Every hole, with its JSON pointer.
    pub fn holes(&self) -> Vec<(String, &Gap)> {
        fn collect<'a>(data: &'a Data, pointer: String, found: &mut Vec<(String, &'a Gap)>) {
            match data {
                Data::Hole(gap) => found.push((pointer, gap)),
                Data::List(list) => (list.items.iter().enumerate().filter(|(_, item)| item.has_holes()))
                    .for_each(|(index, item)| collect(item, format!("{pointer}/{index}"), found)),
                Data::Map(map) => (map.items.iter().filter(|(_, item)| item.has_holes()))
                    .for_each(|(key, item)| collect(item, json::child(&pointer, key), found)),
                _ => {}
            }
        }
        let mut found = Vec::new();
        collect(self, String::new(), &mut found);
        found
    }

    /// Fails if there is a hole anywhere inside.
    pub fn whole(&self) -> Result<&Self, Gap> {
        self.first_hole().map_or(Ok(self), |gap| Err((**gap).clone().opaque()))
    }

    /// Fails if it is itself a hole.
    pub fn known(self) -> Result<Self, Gap> {
        match self {
            Self::Hole(gap) => Err(Arc::unwrap_or_clone(gap)),
            other => Ok(other),
        }
    }

    pub fn to_json(&self) -> Result<Value, Gap> {
        self.whole().map(Self::shown)
    }

    /// As JSON, with words in the place of each hole.
    pub fn shown(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::Text(text) => (**text).into(),
            Self::List(list) => list.items.iter().map(Self::shown).collect(),
            Self::Map(map) => map.items.iter().map(|(key, item)| (key.clone(), item.shown())).collect(),
            Self::Hole(gap) => gap.to_string().into(),
        }
    }

    /// Follows a path. `name` says what was asked for, if that is needed for a message.
    pub fn at(&self, path: &[String], name: &dyn Fn() -> String) -> Result<Self, Gap> {
        let (mut here, mut absent) = (self, Absent::Missing);
        for key in path {
            let next = match here {
                Self::Hole(gap) if matches!(**gap, Gap::Later { .. }) => return Err(Gap::later(name())),
                Self::Hole(gap) => return Err((**gap).clone()),
                Self::List(list) => {
                    absent = list.absent;
                    key.parse().ok().and_then(|index: usize| list.items.get(index))
                }
                Self::Map(map) => {
                    absent = map.absent;
                    map.items.get(key)
                }
                _ => None,
            };
            here = next.ok_or_else(|| match (absent, here) {
                (Absent::Waiting, _) => Gap::Waiting(name()),
                (Absent::Later, _) => Gap::later(name()),
                (Absent::Unlisted, Self::Map(map)) => {
                    let others = suggest::choices(key, map.items.keys().map(String::as_str));
                    Gap::Missing(format!("`{}` has no value: there is no `{key}`; {others}", name()), None)
                }
                (_, Self::Map(_)) => {
                    Gap::Missing(format!("`{}` has no value", name()), Some((key.clone(), here.clone())))
                }
                _ => {
                    Gap::Missing(format!("`{}` has no value: `{key}` was looked for in {}", name(), here.sort()), None)
                }
            })?;
        }
        here.clone().known()
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Null | Self::Hole(_) => false,
            Self::Bool(flag) => *flag,
            Self::Number(number) => number.as_f64() != Some(0.0),
            Self::Text(text) => !text.is_empty(),
            Self::List(list) => !list.items.is_empty(),
            Self::Map(map) => map.resource || !map.items.is_empty(),
        }
    }

    fn sort(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Hole(_) => "an unknown value",
        }
    }

    pub fn expected(&self, wanted: &str) -> Gap {
        match self {
            Self::Hole(gap) => (**gap).clone().opaque(),
            _ => Gap::Failed(format!("expected {wanted}, but got {}", self.sort())),
        }
    }

    pub fn text(&self) -> Result<Cow<'_, str>, Gap> {
        match self {
            Self::Text(text) => Ok(Cow::Borrowed(text)),
            Self::Number(number) => Ok(number.to_string().into()),
            Self::Bool(flag) => Ok(flag.to_string().into()),
            _ => Err(self.expected("text")),
        }
    }

    pub fn items(&self) -> Result<&[Data], Gap> {
        match self {
            Self::List(list) => Ok(&list.items),
            _ => Err(self.expected("a list")),
        }
    }

    pub fn entries(&self) -> Result<&Entries, Gap> {
        match self {
            Self::Map(map) => Ok(&map.items),
            _ => Err(self.expected("a map")),
        }
    }

    /// The items of a list by index, or of a map by key. Null has none.
    pub fn members(&self, budget: &mut Budget) -> Result<Vec<(Data, Data)>, Gap> {
        let keys = self.entries().map_or(0, |map| map.keys().map(String::len).sum());
        budget.spend(keys + self.count() * STEP / 4)?;
        match self {
            Self::Null => Ok(Vec::new()),
            Self::List(list) => Ok(list.items.iter().enumerate().map(|(at, item)| (at.into(), item.clone())).collect()),
            Self::Map(map) => Ok(map.items.iter().map(|(key, item)| (key.as_str().into(), item.clone())).collect()),
            _ => Err(self.expected("a list or a map")),
        }
    }
}
