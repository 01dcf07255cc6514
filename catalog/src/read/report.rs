//! Collects faults, and gives each its place and excerpt.

use std::collections::BTreeSet;

pub(crate) use sutler_compositions::suggest::choices;

use super::node::{Node, Spot};
use crate::{Fault, Faults};

#[derive(Default)]
pub(crate) struct Report {
    /// The name and the lines of each file.
    files: Vec<(String, Vec<String>)>,
    faults: BTreeSet<Fault>,
}

impl Report {
    pub fn add_file(&mut self, name: &str, text: &str) -> usize {
        self.files.push((name.to_owned(), text.lines().map(String::from).collect()));
        self.files.len() - 1
    }

    pub fn count(&self) -> usize {
        self.faults.len()
    }

    pub fn push(&mut self, fault: Fault) {
        self.faults.insert(fault);
    }

    pub fn fault(&mut self, spot: Spot, message: impl Into<String>, hint: impl Into<String>) {
        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        // Enough to show the place, also in a file that is one long line.
        let excerpt = self.line(spot).chars().take(if spot.column < 1000 { 1200 } else { 0 }).map(printable).collect();
        self.faults.insert(Fault {
            file: self.file(spot).to_owned(),
            line: spot.line,
            column: spot.column,
            message: message.into(),
            excerpt,
            hint: Some(hint.into()).filter(|hint| !hint.is_empty()),
        });
    }

    pub fn line(&self, spot: Spot) -> &str {
        let line = self.files.get(spot.file).and_then(|(_, lines)| lines.get(spot.line.checked_sub(1)?));
        line.map_or("", String::as_str)
    }

    /// Where `needle` stands within the node's text, or else where the node starts.
    pub fn find(&self, node: &Node, needle: &str) -> Spot {
        let within = |line| {
            let skipped = if line == node.spot.line { node.spot.column - 1 } else { 0 };
            let text = self.line(Spot { line, ..node.spot });
            let rest = &text[text.char_indices().nth(skipped)?.0..];
            Some(Spot { line, column: skipped + rest[..rest.find(needle)?].chars().count() + 1, ..node.spot })
        };
        (node.spot.line..=node.last_line).find_map(within).unwrap_or(node.spot)
    }

    pub fn file(&self, spot: Spot) -> &str {
        self.files.get(spot.file).map_or("", |(name, _)| name)
    }

    /// As `file:line`.
    pub fn place(&self, spot: Spot) -> String {
        format!("{}:{}", self.file(spot), spot.line)
    }

    pub fn finish(self) -> Result<(), Faults> {
        if self.faults.is_empty() { Ok(()) } else { Err(self.faults.into_iter().collect()) }
    }
}

/// The keys of a map, for `choices`.
pub(crate) fn names<'a>(keys: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    keys.into_iter().map(String::as_str)
}
