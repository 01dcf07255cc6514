//! Readable names.

use std::collections::BTreeSet;

/// `RDSInstanceSmall` becomes `rds-instance-small`. It starts with a letter.
pub fn kebab(name: &str) -> String {
    let letters: Vec<_> = name.chars().collect();
    let mut spaced = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| letters[index]);
        let starts_word = letter.is_ascii_uppercase()
            && before.is_some_and(|before| {
                !before.is_ascii_uppercase() || letters.get(index + 1).is_some_and(char::is_ascii_lowercase)
            });
        spaced.extend(starts_word.then_some(' '));
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    let name: String = spaced.split_whitespace().collect::<Vec<_>>().join("-").chars().take(100).collect();
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name } else { format!("x{name}") }
}

pub(super) fn camel(name: &str) -> String {
    let name = kebab(name);
    let mut words = name.split('-').filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}

#[derive(Default)]
pub(super) struct Names(BTreeSet<String>);

impl Names {
    /// The first candidate that is free, or else the last with a number.
    pub fn take(&mut self, candidates: &[String]) -> String {
        let last = candidates.last().cloned().unwrap_or_default();
        let numbered = (2..).map(|number| format!("{last}-{number}"));
        let name = candidates.iter().cloned().chain(numbered).find(|name| !self.0.contains(name)).unwrap_or_default();
        self.0.insert(name.clone());
        name
    }
}
