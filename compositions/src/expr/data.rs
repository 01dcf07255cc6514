//! JSON that is cheap to share, and that may have holes for what is not known yet.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use serde_json::{Number, Value};

use crate::{json, later, suggest};

/// What a value weighs apart from its text, in bytes.
const OVERHEAD: usize = 8;

/// Why there is no value.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    /// An error, unless under `default` or a condition.
    Missing(String),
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
        Self::Missing(format!("there is no `{root}` here{}", suggest::hint(root, others)))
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
            Self::Missing(message) | Self::Failed(message) => formatter.write_str(message),
            Self::Waiting(reference) => write!(formatter, "waiting for `{reference}`"),
            Self::Later { reference, .. } => formatter.write_str(&later::stand_in(reference)),
        }
    }
}

/// What it means when a list or map lacks an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absent {
    Missing,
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
    depth: usize,
    holes: bool,
    /// It stands for a resource, so it is true even if nothing of it was kept.
    resource: bool,
}

/// Each value in a group, with the length of its key.
type Parts<'a> = Box<dyn Iterator<Item = (usize, &'a Data)> + 'a>;

impl<T> Group<T> {
    fn new(items: T, absent: Absent, parts: fn(&T) -> Parts<'_>) -> Arc<Self> {
        let (mut size, mut depth, mut holes) = (OVERHEAD, 0, false);
        for (key_size, part) in parts(&items) {
            size = size.saturating_add(key_size).saturating_add(part.size());
            depth = depth.max(part.depth());
            holes |= part.has_holes();
        }
        Arc::new(Self { items, absent, size, depth: depth + 1, holes, resource: false })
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
        Self::List(Group::new(items, absent, |items| Box::new(items.iter().map(|item| (0, item)))))
    }

    pub fn open_map(entries: Entries, absent: Absent) -> Self {
        Self::Map(Group::new(entries, absent, |map| Box::new(map.iter().map(|(key, item)| (key.len(), item)))))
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

    pub fn resource(readable: &Value, absent: Absent) -> Self {
        Self::from_json(readable, absent).into_resource(absent)
    }

    /// About how many bytes it takes when written out.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => OVERHEAD + text.len(),
            Self::List(group) => group.size,
            Self::Map(group) => group.size,
            _ => OVERHEAD,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::List(group) => group.depth,
            Self::Map(group) => group.depth,
            _ => 0,
        }
    }

    pub fn has_holes(&self) -> bool {
        match self {
            Self::List(group) => group.holes,
            Self::Map(group) => group.holes,
            other => matches!(other, Self::Hole(_)),
        }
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
        self.holes().first().map_or(Ok(self), |(_, gap)| Err((*gap).clone().opaque()))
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
                (_, Self::Map(map)) => {
                    Gap::Missing(format!("`{}` has no value{}", name(), suggest::hint(key, map.items.keys().take(100))))
                }
                _ => Gap::Missing(format!("`{}` has no value: `{key}` was looked for in {}", name(), here.sort())),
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
    pub fn members(&self) -> Result<Vec<(Data, Data)>, Gap> {
        match self {
            Self::Null => Ok(Vec::new()),
            Self::List(list) => Ok(list.items.iter().enumerate().map(|(at, item)| (at.into(), item.clone())).collect()),
            Self::Map(map) => Ok(map.items.iter().map(|(key, item)| (key.as_str().into(), item.clone())).collect()),
            _ => Err(self.expected("a list or a map")),
        }
    }
}
