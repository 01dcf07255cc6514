//! Reading and writing a tree at a field path.

use super::{
    Merge,
    Presence::Maybe,
    Tree::{self, Call, List, Map, Missing, Read, Scalar},
    call,
};
use crate::path::{self, Step};

impl Tree {
    /// At a path with dots.
    pub fn at(&self, dotted: &str) -> Tree {
        self.get(&path::keys(dotted.split('.')))
    }

    pub fn get(&self, path: &[Step]) -> Tree {
        let Some((step, rest)) = path.split_first() else { return self.clone() };
        match (self, step) {
            (Map(entries, _), Step::Key(key)) => {
                entries.iter().find(|(name, _)| name == key).map_or(Missing, |(_, value)| value.get(rest))
            }
            (List(items, _), Step::Index(index)) => items.get(*index).map_or(Missing, |item| item.get(rest)),
            (Read(start, _), _) => Read([start.clone(), path::texts(path)].concat(), Maybe),
            (Call("required" | "optional", arguments), _) => arguments[0].get(path),
            // Whichever is there replaces the others as a whole.
            (Call("default", options), _) => {
                options.iter().rev().fold(Missing, |other, option| match option.get(path) {
                    found if other == Missing => found,
                    Missing => other,
                    found => Call("ternary", vec![option.clone().exists(), found, other]),
                })
            }
            (Call("assign", arguments), _) if arguments[1] != key(step) && arguments[1].text() != Some("*") => {
                arguments[0].get(path)
            }
            (Call(..), _) => Call("lookup", std::iter::once(self.clone()).chain(path.iter().map(key)).collect()),
            _ => Missing,
        }
    }

    /// Removes what is at a path with dots, where it is written out.
    pub fn remove(&mut self, dotted: &str) {
        let (first, rest) = dotted.split_once('.').unwrap_or((dotted, ""));
        let Map(entries, _) = self else { return };
        match entries.iter_mut().find(|(name, _)| name == first) {
            Some((_, inner)) if !rest.is_empty() => inner.remove(rest),
            _ => entries.retain(|(name, _)| name != first),
        }
    }

    /// For a place that is known to be a map, or missing.
    pub fn set<K: AsRef<str>>(&mut self, keys: impl IntoIterator<Item = K>, value: Tree) {
        _ = self.put(&path::keys(keys), &value, None);
    }

    /// Where the value turns out to be missing, what was there stays.
    pub fn put(&mut self, path: &[Step], value: &Tree, merge: Option<Merge>) -> Result<(), String> {
        if *value == Missing {
            return Ok(());
        }
        let Some((step, rest)) = path.split_first() else {
            let old = std::mem::take(self);
            *self = match merge {
                Some(merge) => old.merged(value.clone(), merge),
                None => value.clone().or(old),
            };
            return Ok(());
        };
        if !self.is_computed() && path.contains(&Step::Each) {
            let found = self.expand(path);
            if found.is_empty() {
                return Err("its `[*]` matches nothing".into());
            }
            return found.iter().try_for_each(|path| self.put_found(path, value, merge));
        }
        match (&mut *self, step) {
            (Read(..) | Call(..), _) if merge.is_some() && path.contains(&Step::Each) => {
                Err("it merges into each item of a value that an earlier patch copied".into())
            }
            (Read(..) | Call(..), _) => {
                let value = merge.map_or_else(|| value.clone(), |merge| self.get(path).merged(value.clone(), merge));
                let base = std::mem::take(self).nullable();
                *self = Call("assign", [vec![base], path.iter().map(key).collect(), vec![value.nullable()]].concat());
                Ok(())
            }
            (Missing, _) => {
                *self = if let Step::Index(_) = step { List(Vec::new(), Maybe) } else { Map(Vec::new(), Maybe) };
                self.put(path, value, merge)
            }
            (List(items, _), Step::Index(index)) => {
                items.resize(items.len().max(index + 1), Missing);
                items[*index].put(rest, value, merge)
            }
            (Map(entries, _), Step::Key(key)) => {
                let known = entries.iter().position(|(name, _)| name == key);
                let index = known.unwrap_or(entries.len());
                entries.extend(known.is_none().then(|| (key.clone(), Missing)));
                entries[index].1.put(rest, value, merge)
            }
            _ => Err(format!("it writes `{}` into a value of another type", step.text())),
        }
    }

    /// The paths that exist. One that reaches a computed value keeps the rest of its wildcards.
    fn expand(&self, path: &[Step]) -> Vec<Vec<Step>> {
        let Some((step, rest)) = path.split_first().filter(|_| !self.is_computed()) else { return vec![path.to_vec()] };
        let keys = self.entries().iter().map(|(key, value)| (Step::Key(key.clone()), value));
        let children = keys.chain(self.items().iter().enumerate().map(|(index, item)| (Step::Index(index), item)));
        let picked = children.filter(|(own, child)| (*step == Step::Each || own == step) && **child != Missing);
        let below = |(own, child): (Step, &Tree)| {
            child.expand(rest).into_iter().map(move |found| [vec![own.clone()], found].concat())
        };
        picked.flat_map(below).collect()
    }

    fn put_found(&mut self, path: &[Step], value: &Tree, merge: Option<Merge>) -> Result<(), String> {
        let child = match (&mut *self, path.first()) {
            (List(items, _), Some(Step::Index(index))) => items.get_mut(*index),
            (Map(entries, _), Some(Step::Key(key))) => entries.iter_mut().find(|it| it.0 == *key).map(|it| &mut it.1),
            _ => None,
        };
        match child {
            Some(child) => child.put_found(&path[1..], value, merge),
            None if path.is_empty() || path.contains(&Step::Each) => self.put(path, value, merge),
            // Whether the rest of the path exists is known only with the order.
            None => self.put(path, &Call("ternary", vec![self.get(path).exists(), value.clone()]), merge),
        }
    }

    pub fn merged(self, over: Tree, merge: Merge) -> Tree {
        match (self, over) {
            (Missing, only) | (only, Missing) => only,
            (base @ Scalar(_), over) | (base, over @ Scalar(_)) if !merge.keep => over.or(base),
            (mut base @ Map(..), Map(entries, _)) if !merge.append => {
                for (key, value) in entries {
                    _ = base.put(&[Step::Key(key)], &value, Some(merge));
                }
                base
            }
            (base, over) => {
                let options = [merge.keep.then_some("keep"), merge.append.then_some("append")];
                let options = options.into_iter().flatten().map(Tree::from);
                call("mergeWith", [base.nullable(), over.nullable()].into_iter().chain(options))
            }
        }
    }
}

fn key(step: &Step) -> Tree {
    if let Step::Index(index) = step { Scalar((*index).into()) } else { Scalar(step.text().into()) }
}
