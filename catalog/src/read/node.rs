//! YAML values that remember where they were written.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    /// An index into the report's files.
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub body: Body,
    pub spot: Spot,
    /// Of the key that holds it, or else its own.
    pub key_spot: Spot,
    pub last_line: usize,
}

#[derive(Clone, Debug, Default)]
pub enum Body {
    /// Its fault has been reported.
    #[default]
    Broken,
    /// The same for a typed field, which is then read as if it were absent.
    Refused,
    Scalar(Value),
    /// Unquoted, and not plainly text: what it means depends on what is expected there.
    Plain(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.body {
            Body::Map(map) => map.get(key),
            Body::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// The node at that path, or the last one on the way there.
    pub fn at<K: AsRef<str>>(&self, path: impl IntoIterator<Item = K>) -> &Node {
        let step = |node, key: K| Node::get(node, key.as_ref()).ok_or(node);
        path.into_iter().try_fold(self, step).unwrap_or_else(|last| last)
    }

    /// The entries of a map, or the items of a list by index.
    pub fn children(&self) -> Vec<(String, &Node)> {
        match &self.body {
            Body::Map(map) => map.iter().map(|(key, node)| (key.clone(), node)).collect(),
            Body::List(items) => items.iter().enumerate().map(|(index, node)| (index.to_string(), node)).collect(),
            _ => Vec::new(),
        }
    }

    /// The nodes that a path with `*` leads to, each with its own path. One that is text may stand for the rest.
    pub fn matches(&self, pattern: &[String]) -> Vec<(Vec<String>, &Node)> {
        let Some((first, rest)) = pattern.split_first().filter(|_| self.text().is_none()) else {
            return vec![(Vec::new(), self)];
        };
        let children = self.children().into_iter().filter(|(key, _)| first == "*" || key == first);
        let below = |(key, child): (String, _)| {
            let found = Node::matches(child, rest).into_iter();
            found.map(move |(path, node)| ([vec![key.clone()], path].concat(), node))
        };
        children.flat_map(below).collect()
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.body, Body::Broken | Body::Refused)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar(value) => value.as_str(),
            Body::Plain(text) => Some(text),
            _ => None,
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.body {
            Body::Broken | Body::Refused => Value::Null,
            Body::Scalar(value) => value.clone(),
            Body::Plain(text) => text.as_str().into(),
            Body::List(items) => items.iter().map(Node::to_value).collect(),
            Body::Map(map) => {
                let kept = map.iter().filter(|(_, node)| !matches!(node.body, Body::Refused));
                Value::Object(kept.map(|(key, node)| (key.clone(), node.to_value())).collect())
            }
        }
    }

    /// Maps are merged key by key, a null removes its key, and anything else replaces.
    pub fn overlay(&mut self, over: Node) {
        match (&mut self.body, over.body) {
            (Body::Map(base), Body::Map(over)) => {
                for (key, node) in over {
                    if matches!(node.body, Body::Scalar(Value::Null)) {
                        base.remove(&key);
                    } else {
                        base.entry(key).or_default().overlay(node);
                    }
                }
            }
            (_, body) => *self = Node { body, ..over },
        }
    }
}
