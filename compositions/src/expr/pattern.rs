//! Regular expressions, with what it costs at worst to compile and to run them.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use regex::{Regex, RegexBuilder};
use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{
    budget::{Budget, STEP},
    data::Gap,
};

const MAX_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 4 << 20;
const CACHED: usize = 64;

pub struct Pattern {
    pub regex: Regex,
    /// For each byte of text that is searched.
    cost: usize,
    compile_cost: usize,
    /// Only if a search may read any length of text beyond the match that it finds.
    automaton: Option<DFA>,
}

/// Measures how far searches read beyond their matches, which is what can make finding all matches quadratic.
pub struct ReadAhead<'a> {
    automaton: &'a DFA,
    cache: Cache,
}

impl ReadAhead<'_> {
    /// The text after `end` that is read by the search which starts at `start`.
    pub fn text<'t>(&mut self, text: &'t str, start: usize, end: usize) -> &'t str {
        // After an empty match at `start`, the search is made again one byte further on.
        let last = text.len().min(start + usize::from(self.automaton.get_nfa().has_empty()));
        let stop = (start..=last).map(|start| self.stop(text, start).unwrap_or(text.len())).fold(end, usize::max);
        &text[end..text.ceil_char_boundary(stop)]
    }

    /// `None` if it reads to the end, or if the automaton cannot tell, as with `\b` in text that is not ASCII.
    fn stop(&mut self, text: &str, start: usize) -> Option<usize> {
        let mut state = self.automaton.start_state_forward(&mut self.cache, &Input::new(text).range(start..)).ok()?;
        for (index, &byte) in (start..).zip(&text.as_bytes()[start..]) {
            state = self.automaton.next_state(&mut self.cache, state, byte).ok().filter(|next| !next.is_quit())?;
            if state.is_dead() {
                return Some(index);
            }
        }
        None
    }
}

impl Pattern {
    /// It costs the same whether or not it was cached.
    pub fn compile(source: &str, budget: &mut Budget) -> Result<Arc<Self>, Gap> {
        static CACHE: LazyLock<Mutex<HashMap<String, Arc<Pattern>>>> = LazyLock::new(Mutex::default);
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if source.len() > MAX_BYTES {
            return Err(format!("a pattern may have at most {MAX_BYTES} bytes").into());
        }
        budget.spend(parse_cost(source))?;
        let cached = cache().get(source).cloned();
        if let Some(pattern) = cached {
            return budget.spend(pattern.compile_cost).map(|()| pattern);
        }
        // The libraries' own messages quote the pattern, which may be secret.
        let hir = regex_syntax::parse(source).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => format!("the pattern is not valid: {}", error.kind()),
            regex_syntax::Error::Translate(error) => format!("the pattern is not valid: {}", error.kind()),
            _ => "the pattern is not valid".to_owned(),
        })?;
        let compile_cost = expanded(&hir, &ranges).saturating_mul(256).min(8 * MAX_COMPILED_BYTES);
        budget.spend(compile_cost)?;
        let regex = RegexBuilder::new(source).size_limit(MAX_COMPILED_BYTES).build();
        let too_large = || "the pattern is not valid: it is too large once compiled".to_owned();
        let regex = regex.map_err(|_| too_large())?;
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        let automaton =
            reads_ahead(&hir).then(|| DFA::builder().configure(config).build(source).map_err(|_| too_large()));
        // Every state may be active at once, each with its own copy of the groups.
        let cost = expanded(&hir, &|_| 1).saturating_mul(2 + regex.captures_len() / 4);
        let pattern = Arc::new(Self { regex, cost, compile_cost, automaton: automaton.transpose()? });
        let mut cache = cache();
        if cache.len() >= CACHED {
            cache.clear();
        }
        cache.insert(source.to_owned(), pattern.clone());
        Ok(pattern)
    }

    pub fn search_cost(&self, text: &str) -> usize {
        self.cost.saturating_mul(text.len() + 1)
    }

    /// `None` if no search reads further beyond its match than the pattern is long.
    pub fn read_ahead(&self) -> Option<ReadAhead<'_>> {
        self.automaton.as_ref().map(|automaton| ReadAhead { automaton, cache: automaton.create_cache() })
    }

    /// Of making a [`ReadAhead`].
    pub fn read_ahead_cost(&self) -> usize {
        self.automaton.as_ref().map_or(0, |automaton| 16 * STEP + automaton.get_nfa().states().len())
    }

    pub fn overrun_cost(&self) -> usize {
        self.cost.saturating_mul(self.cost / 16)
    }
}

/// Ignoring case makes the parser go through every character of a class.
fn parse_cost(source: &str) -> usize {
    let sets_flag = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let ignores_case = source.split("(?").skip(1).any(sets_flag);
    let classes = if ignores_case { source.matches("\\p").count() + source.matches("\\P").count() } else { 0 };
    let brackets = if ignores_case { source.matches('[').count() } else { 0 };
    (128 << 10) + (source.len() << 10) + ((classes + brackets) << 20)
}

fn ranges(class: &Class) -> usize {
    match class {
        Class::Unicode(class) => class.ranges().len(),
        Class::Bytes(class) => class.ranges().len(),
    }
}

/// The size with counted repetitions written out.
fn expanded(hir: &Hir, of_class: &dyn Fn(&Class) -> usize) -> usize {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(class) => of_class(class),
        HirKind::Repetition(repeat) => {
            expanded(&repeat.sub, of_class).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Capture(group) => expanded(&group.sub, of_class).saturating_add(1),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(|part| expanded(part, of_class)).fold(0, usize::saturating_add)
        }
    }
}

/// An endless repetition is harmless only at the end, where all that it reads becomes part of the match.
fn reads_ahead(hir: &Hir) -> bool {
    let is_endless = |hir: &Hir| hir.properties().maximum_len().is_none();
    match hir.kind() {
        HirKind::Repetition(repeat) => is_endless(&repeat.sub),
        HirKind::Capture(group) => reads_ahead(&group.sub),
        HirKind::Alternation(parts) => parts.iter().any(reads_ahead),
        HirKind::Concat(parts) => {
            parts.split_last().is_some_and(|(last, rest)| reads_ahead(last) || rest.iter().any(is_endless))
        }
        _ => false,
    }
}
