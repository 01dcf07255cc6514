//! Spells trees as templates, and moves tables and repeated expressions to `let`.

use std::collections::HashMap;

use serde_json::Value;
use sutler_compositions::expr;

use super::{
    names::{Names, camel},
    tree::{
        Presence::Sure,
        Tree::{self, Call, List, Map, Missing, Read, Scalar},
        map,
    },
};

/// Takes a Composition's spec, and gives it with a `let` and only constants.
pub(super) fn spell(spec: &Tree) -> Tree {
    let mut speller = Speller::default();
    speller.count(spec, "");
    let sections = spec.entries().iter().map(|(key, section)| (key.clone(), speller.value(section, &[key])));
    let sections: Vec<_> = sections.collect();
    map([("let".to_owned(), map(speller.lets))].into_iter().chain(sections))
}

#[derive(Default)]
struct Speller {
    /// The keys under which each value stands.
    uses: HashMap<String, Vec<String>>,
    named: HashMap<String, String>,
    lets: Vec<(String, Tree)>,
    names: Names,
}

fn identity(tree: &Tree) -> String {
    format!("{tree:?}")
}

impl Speller {
    fn count(&mut self, tree: &Tree, key: &str) {
        let is_shared = match tree {
            Call(..) => !tree.may_be_missing() && tree.reads().all(|path| path[0] != "self"),
            Map(..) => ["server", "labels", "cluster"].contains(&key) && tree.all().len() > 2 && !tree.may_vanish(),
            _ => false,
        };
        if is_shared {
            let uses = self.uses.entry(identity(tree)).or_default();
            uses.push(key.to_owned());
            if uses.len() > 1 {
                return;
            }
        }
        tree.entries().iter().for_each(|(key, value)| self.count(value, key));
        tree.items().iter().for_each(|item| self.count(item, key));
    }

    fn value(&mut self, tree: &Tree, at: &[&str]) -> Tree {
        let repeats = self.uses.get(&identity(tree)).filter(|uses| uses.len() > 1).cloned();
        let children = tree.children();
        // Left in place, it would be left out along with the last of its entries.
        let must_stay = matches!(tree, List(_, Sure) | Map(_, Sure))
            && children.iter().any(|child| **child != Missing)
            && children.into_iter().all(Tree::may_vanish);
        if repeats.is_none() && !must_stay {
            return self.written_out(tree, at);
        }
        let keys = repeats.unwrap_or_default();
        let commonest = keys.iter().rev().max_by_key(|key| keys.iter().take(50).filter(|other| other == key).count());
        // A name is best told by the words in it.
        let words = tree.children().into_iter().filter_map(Tree::text).collect::<Vec<_>>().join("-");
        let word = match commonest {
            Some(key) if key == "name" && matches!(tree, Call("concat", _)) => format!("{words}-name"),
            key => key.map_or(at[at.len() - 1], String::as_str).rsplit('/').next().unwrap_or_default().to_owned(),
        };
        format!("{{{{{}}}}}", self.name(tree, at, &word)).as_str().into()
    }

    /// The path of the `let` that holds it.
    fn name(&mut self, tree: &Tree, at: &[&str], word: &str) -> String {
        if let Some(name) = self.named.get(&identity(tree)) {
            return format!("let.{name}");
        }
        let value = self.written_out(tree, at);
        let name = self.names.take(&[camel(word), camel(&format!("{}-{word}", at.get(1).unwrap_or(&at[0])))]);
        self.named.insert(identity(tree), name.clone());
        self.lets.push((name.clone(), value));
        format!("let.{name}")
    }

    fn written_out(&mut self, tree: &Tree, at: &[&str]) -> Tree {
        match tree {
            Scalar(Value::String(text)) => literal(text).as_str().into(),
            Missing | Scalar(_) => tree.clone(),
            List(items, _) => {
                // A gap is padded only up to an item that is sure to be there.
                let padded = items.iter().rposition(|item| !item.may_vanish()).unwrap_or(0);
                let items = items.iter().enumerate().filter(|(index, item)| *index < padded || **item != Missing);
                let item =
                    |(_, item): (_, &Tree)| if *item == Missing { Scalar(Value::Null) } else { self.value(item, at) };
                List(items.map(item).collect(), Sure)
            }
            Map(entries, _) => {
                let present = entries.iter().filter(|(_, value)| *value != Missing);
                let entry = |(key, value): &(String, Tree)| (literal(key), self.value(value, &[at, &[key]].concat()));
                Map(present.map(entry).collect(), Sure)
            }
            _ if tree.may_be_missing() => format!("{{{{optional {}}}}}", self.argument(tree, at, "")).as_str().into(),
            Call("concat", parts) if parts.len() > 1 && parts.iter().filter_map(Tree::text).all(is_harmless) => {
                let part = |part: &Tree| match part.text() {
                    Some(text) => text.to_owned(),
                    None => format!("{{{{{}}}}}", self.expression(part, at)),
                };
                parts.iter().map(part).collect::<String>().as_str().into()
            }
            _ => format!("{{{{{}}}}}", self.expression(tree, at)).as_str().into(),
        }
    }

    fn expression(&mut self, tree: &Tree, at: &[&str]) -> String {
        match tree {
            Read(path, _) => spell_path(path),
            Call(helper, arguments) => {
                let role = match *helper {
                    "choose" => "choices",
                    "match" => "rules",
                    _ => "base",
                };
                let arguments = arguments.iter().map(|argument| self.argument(argument, at, role));
                arguments.fold((*helper).to_owned(), |text, argument| format!("{text} {argument}"))
            }
            _ => self.argument(tree, at, "value"),
        }
    }

    fn argument(&mut self, tree: &Tree, at: &[&str], role: &str) -> String {
        match tree {
            Missing => "null".into(),
            Scalar(value) => value.to_string(),
            Map(entries, _) if entries.is_empty() => "(dict)".into(),
            List(items, _) if items.len() < 4 && items.iter().all(|item| matches!(item, Scalar(_))) => {
                format!("({})", self.expression(&Call("list", items.clone()), at))
            }
            List(..) | Map(..) => self.name(tree, at, &format!("{}-{role}", at[at.len() - 1])),
            Read(path, _) if path.iter().all(|key| fits_a_path(key)) => spell_path(path),
            _ => format!("({})", self.expression(tree, at)),
        }
    }
}

/// It cannot run together with the braces of an expression beside it.
fn is_harmless(text: &str) -> bool {
    !text.contains("{{") && !text.ends_with(['{', '\\']) && !text.starts_with('}')
}

fn fits_a_path(key: &str) -> bool {
    !key.is_empty() && key != "this" && !key.contains(['[', ']', '"', '\'', '{', '}', '\\'])
}

fn spell_path(path: &[String]) -> String {
    let (plain, odd) = path.split_at(path.iter().position(|key| !fits_a_path(key)).unwrap_or(path.len()));
    let segment = |key: &String| {
        let is_word = key.starts_with(|first: char| first.is_ascii_alphabetic())
            && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
            && !key.starts_with("this");
        if is_word { key.clone() } else { format!("[{key}]") }
    };
    let start = plain.iter().map(segment).collect::<Vec<_>>().join(".");
    let keys: String = odd.iter().map(|key| format!(" {}", Value::from(key.as_str()))).collect();
    if odd.is_empty() { start } else { format!("lookup {start}{keys}") }
}

/// A template that gives exactly this text.
fn literal(text: &str) -> String {
    let escaped = text.replace("{{", "\\{{");
    if expr::literal(&escaped).is_some_and(|again| again == text) {
        return escaped;
    }
    format!("{{{{string {}}}}}", Value::from(text))
}
