//! Secret strings, and finding them again. Taint goes by value, so it survives storage and other programs' output.
//!
//! There are three searches:
//!
//! - `within`, `taints` and `replace` find exact secrets only, since what they find is stored or changed.
//! - `mask` and `mask_name` are for values that people see. They also hide a reshaped secret, or a whole part of one
//!   such as a URI's password. They never hide a mere fragment: a tenant could try guesses in a parameter, see which
//!   are hidden, and so learn a secret letter by letter.
//! - `scrub` is for messages, in which a program may have cut a secret short. It also hides fragments, but for the same
//!   reason not those that occur in an input (`add_input`).

mod exact;
mod fragments;
mod layer;
mod parts;
mod placeholders;

use std::{cmp::Reverse, collections::BTreeSet, fmt, ops::Range, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

pub(crate) use self::exact::{LONG, with_surroundings};
pub use self::placeholders::Placeholders;
use self::{
    exact::Search,
    fragments::{Fragments, Public},
    layer::Layer,
};
use crate::json;

pub const MASK: &str = "(secret)";
/// In the place of a secret that differs from the one before.
pub const ANOTHER: &str = "(another secret)";

#[derive(Clone, Default)]
pub struct Secrets {
    /// Those of the sets that it was forked from.
    inherited: Vec<Arc<Layer>>,
    own: Arc<Layer>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} secrets", self.layers().map(|layer| layer.known.len()).sum::<usize>())
    }
}

impl Secrets {
    /// A copy that can be added to at a cost that does not depend on how many there are already.
    pub fn fork(&self) -> Self {
        Self { inherited: self.layers().cloned().collect(), own: Arc::default() }
    }

    pub fn add(&mut self, text: &str) {
        if !text.trim().is_empty() && !self.contains(text) {
            Arc::make_mut(&mut self.own).add(text);
        }
    }

    pub fn contains(&self, secret: &str) -> bool {
        self.layers().any(|layer| layer.known.contains(secret))
    }

    /// Adds every string and number inside, but no keys.
    pub fn add_all(&mut self, value: &Value) {
        json::each_scalar(value, false, &mut |text| self.add(text));
    }

    /// Adds a value that a tenant can steer and a message may quote. Whole secrets in it stay secret.
    pub fn add_input(&mut self, value: Value) {
        Arc::make_mut(&mut self.own).inputs.push(Arc::new(value));
    }

    pub fn extend(&mut self, other: &Secrets) {
        for layer in other.layers() {
            layer.in_order.iter().for_each(|secret| self.add(secret));
            Arc::make_mut(&mut self.own).inputs.extend(layer.inputs.iter().cloned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.layers().all(|layer| layer.known.is_empty())
    }

    /// The secrets that occur in the value, sorted.
    pub fn within(&self, value: &Value) -> Vec<String> {
        let mut found = BTreeSet::new();
        json::each_scalar(value, true, &mut |text| found.extend(self.find(text).into_iter().map(|(_, secret)| secret)));
        found.into_iter().map(String::from).collect()
    }

    /// Those that occur in the value somewhere else than inside a longer one.
    pub fn outermost_within(&self, value: &Value) -> BTreeSet<&str> {
        let mut outermost = BTreeSet::new();
        json::each_scalar(value, true, &mut |text| {
            let mut reach = 0..0;
            for (range, secret) in outermost_first(self.find(text)) {
                if range.end > reach.end || range == reach {
                    outermost.insert(secret);
                    reach = range;
                }
            }
        });
        outermost
    }

    pub fn taints(&self, value: &Value) -> bool {
        let mut tainted = false;
        json::each_scalar(value, true, &mut |text| tainted = tainted || self.taints_text(text));
        tainted
    }

    pub fn taints_text(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    /// Masks each secret and any telling part of one, however it is quoted, wrapped, cased or encoded.
    pub fn scrub(&self, text: &str) -> String {
        let (fragments, mut found) = (self.fragments(), self.revealing(text));
        // The inputs may be large, and most messages hold no fragment but within a whole secret.
        let is_masked = |run: &Range<usize>| found.iter().any(|it| it.start <= run.start && run.end <= it.end);
        let runs = |public: &Public| fragments.iter().flat_map(|it| it.runs(text, public)).collect::<Vec<_>>();
        if !runs(&Public::default()).iter().all(is_masked) {
            found.extend(runs(&self.public(&fragments)));
        }
        masked(text, found)
    }

    /// Masks each whole secret or whole part of one in a key, an address or another name.
    pub fn mask_name(&self, name: &str) -> String {
        masked(name, self.revealing(name))
    }

    /// Leaves that `mask_name` would change become [`MASK`].
    pub fn mask(&self, value: &Value) -> Value {
        rewrite(value, &|key| self.mask_name(key), &|leaf| if self.reveals(leaf) { MASK.into() } else { leaf.clone() })
    }

    /// Like `mask`, but a text keeps all but the words that hold a secret.
    pub fn mask_words(&self, value: &Value) -> Value {
        rewrite(value, &|key| self.mask_name(key), &|leaf| match leaf {
            Value::String(text) => self.replace_words(text, &|_| MASK).into(),
            _ => self.mask(leaf),
        })
    }

    pub(crate) fn replace_words(&self, text: &str, with: &dyn Fn(&str) -> &'static str) -> String {
        let words = self.words(text).into_iter().map(|range| (range.clone(), &text[range]));
        substitute(text, words.collect(), &|word| with(word).into())
    }

    /// Where secrets are, each with the rest of its word. In encoded text, the letters next to one tell of it too.
    pub(crate) fn words(&self, text: &str) -> Vec<Range<usize>> {
        let is_letter = |letter: char| letter.is_ascii_alphanumeric() || "+/_-%".contains(letter);
        let (mut found, mut words) = (self.revealing(text), Vec::<Range<usize>>::new());
        found.sort_by_key(|range| range.start);
        for range in found {
            let done = words.last().map_or(0, |last| last.end);
            if range.end > done {
                let end = text.len() - text[range.end..].trim_start_matches(is_letter).len();
                match words.last_mut().filter(|last| range.start <= last.end) {
                    Some(last) => last.end = end,
                    None => words.push(done + text[done..range.start].trim_end_matches(is_letter).len()..end),
                }
            }
        }
        words
    }

    /// Whether `mask` would change it.
    pub fn reveals(&self, value: &Value) -> bool {
        let mut reveals = false;
        json::each_scalar(value, true, &mut |text| reveals = reveals || !self.revealing(text).is_empty());
        reveals
    }

    /// Each secret becomes what `with` gives for it, which must tell nothing of it: see [`Placeholders`]. A value that
    /// is a secret in base64 can still be decoded.
    pub fn replace(&self, value: &Value, with: &dyn Fn(&str) -> String) -> Value {
        let in_text = |text: &str| substitute(text, self.find(text), with);
        let decoded =
            |text: &str| String::from_utf8(STANDARD.decode(text).ok()?).ok().filter(|plain| self.contains(plain));
        rewrite(value, &in_text, &|leaf| match leaf {
            Value::String(text) => decoded(text).map_or_else(|| in_text(text), |it| STANDARD.encode(with(&it))).into(),
            _ if self.taints(leaf) => 1.into(),
            _ => leaf.clone(),
        })
    }

    /// Whether any secret is shorter than [`LONG`].
    pub(crate) fn has_short(&self) -> bool {
        self.layers().any(|layer| layer.forms().has_short)
    }

    /// Stops once its work is over the limit.
    pub(crate) fn search(&self, text: &str, limit: usize) -> Search<'_> {
        let mut search = Search::default();
        self.layers().for_each(|layer| layer.forms().search(text, limit, &mut search));
        search
    }

    fn find(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        self.search(text, usize::MAX).found
    }

    fn revealing(&self, text: &str) -> Vec<Range<usize>> {
        if self.is_empty() {
            return Vec::new();
        }
        // Text that is this hard to search consists mostly of pieces of secrets.
        let limit = (text.len() + 64) << 10;
        let search = self.search(text, limit);
        if search.work > limit {
            return std::iter::once(0..text.len()).collect();
        }
        let parts = self.fragments().into_iter().flat_map(|it| it.whole_parts(text));
        search.found.into_iter().map(|(range, _)| range).chain(parts).collect()
    }

    fn public(&self, fragments: &[Arc<Fragments>]) -> Public {
        // Specs repeat the parameters, and each other.
        let mut texts = BTreeSet::new();
        for input in self.layers().flat_map(|layer| &layer.inputs) {
            json::each_scalar(input, true, &mut |text| _ = texts.insert(text.to_owned()));
        }
        let mut public = Public::default();
        for text in texts.iter().filter(|text| fragments.iter().any(|it| it.may_occur_in(text))) {
            public.add(text, &self.revealing(text));
        }
        public
    }

    fn fragments(&self) -> Vec<Arc<Fragments>> {
        self.layers().filter(|layer| !layer.known.is_empty()).map(|layer| layer.fragments()).collect()
    }

    fn layers(&self) -> impl Iterator<Item = &Arc<Layer>> {
        self.inherited.iter().chain([&self.own])
    }
}

fn outermost_first(mut found: Vec<(Range<usize>, &str)>) -> Vec<(Range<usize>, &str)> {
    found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    found
}

fn rewrite(value: &Value, in_key: &dyn Fn(&str) -> String, in_leaf: &dyn Fn(&Value) -> Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| rewrite(item, in_key, in_leaf)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (in_key(key), rewrite(item, in_key, in_leaf))).collect(),
        leaf => in_leaf(leaf),
    }
}

fn masked(text: &str, ranges: Vec<Range<usize>>) -> String {
    substitute(text, ranges.into_iter().map(|range| (range, "")).collect(), &|_| MASK.into())
}

/// Ranges that overlap are replaced as one.
fn substitute(text: &str, found: Vec<(Range<usize>, &str)>, with: &dyn Fn(&str) -> String) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (range, secret) in outermost_first(found) {
        if range.start >= done {
            result.push_str(&text[done..range.start]);
            result.push_str(&with(secret));
        }
        done = done.max(range.end);
    }
    result + &text[done..]
}
