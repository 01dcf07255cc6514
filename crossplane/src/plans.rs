//! Compositions that differ only in constants become one, with the constants as values of their plans.

use sutler_compositions::expr;

use super::{
    names::{Names, camel},
    tree::Tree::{self, List, Map, Missing, Scalar},
};

/// The keys of a resource that take no expression, or whose constants say what it is.
const FIXED: [&str; 7] = ["after", "observe", "onDelete", "composition", "module", "apiVersion", "kind"];

/// Takes spelled specs. Gives the common one, and each plan's values.
pub(super) fn unite(specs: &[&Tree]) -> Option<(Tree, Vec<Tree>)> {
    let mut union = Union { names: Names::default(), columns: Vec::new() };
    let spec = union.tree(specs, &[])?;
    let values =
        |plan: usize| super::tree::map(union.columns.iter().map(|(name, column)| (name, column[plan].clone())));
    Some((spec, (0..specs.len()).map(values).collect()))
}

struct Union {
    names: Names,
    /// Each value's name, and what it is in each plan.
    columns: Vec<(String, Vec<Tree>)>,
}

impl Union {
    fn tree<'t>(&mut self, trees: &[&'t Tree], at: &[&'t str]) -> Option<Tree> {
        let first = *trees.first()?;
        let is_alike = |other: &&Tree| {
            other.children().len() == first.children().len()
                && std::mem::discriminant(*other) == std::mem::discriminant(first)
        };
        match first {
            _ if trees.iter().all(|tree| *tree == first) => Some(first.clone()),
            _ if !trees.iter().all(is_alike) || at.last().is_some_and(|key| FIXED.contains(key)) => None,
            List(items, presence) => {
                let item = |index| self.tree(&trees.iter().map(|tree| &tree.items()[index]).collect::<Vec<_>>(), at);
                Some(List((0..items.len()).map(item).collect::<Option<_>>()?, *presence))
            }
            Map(entries, presence) => {
                let entry = |(key, _): &'t (String, Tree)| {
                    let of =
                        |tree: &&'t Tree| tree.entries().iter().find(|(other, _)| other == key).map(|(_, value)| value);
                    let values = trees.iter().map(of).collect::<Option<Vec<_>>>()?;
                    Some((key.clone(), self.tree(&values, &[at, &[key]].concat())?))
                };
                Some(Map(entries.iter().map(entry).collect::<Option<_>>()?, *presence))
            }
            Scalar(_) => self.value(trees, at),
            _ => Some(Missing),
        }
    }

    fn value(&mut self, trees: &[&Tree], at: &[&str]) -> Option<Tree> {
        let constant =
            |tree: &&Tree| tree.text().map_or(Some((*tree).clone()), |text| Some(expr::literal(text)?.as_str().into()));
        let column = trees.iter().map(constant).collect::<Option<Vec<_>>>()?;
        let known = self.columns.iter().find(|(_, other)| *other == column).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            let words: Vec<_> = at.iter().map(|key| key.rsplit('/').next().unwrap_or(key)).collect();
            let candidates: Vec<_> =
                (1..=words.len().min(4)).map(|count| camel(&words[words.len() - count..].join("-"))).collect();
            let name = self.names.take(&candidates);
            self.columns.push((name.clone(), column));
            name
        });
        Some(format!("{{{{plan.{name}}}}}").as_str().into())
    }
}
