//! Finds whole secrets, as they are or in the few encodings that values are passed on in.

use std::{
    collections::{BTreeMap, HashMap},
    ops::{Bound, Range},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use foldhash::fast::RandomState;
use serde_json::Value;
use smallvec::SmallVec;

use crate::expr::{budget::STEP, urlencode};

/// Anything shorter turns up by chance inside other words, so it counts only as a whole word.
pub(crate) const LONG: usize = 6;

/// What is needed to find a secret inside a longer text in base64.
const LONG_IN_BASE64: usize = 11;

/// Of the filter, in words of 64 bits. It grows to have at least one for each form, so that few of its bits are set.
const SMALLEST_FILTER: usize = 512;

/// How many forms with the same first bytes are compared one by one.
const FEW: usize = 4;

/// Of a secret that no quoting changes.
const USUAL_FORMS: usize = 5;

/// One way to write a secret.
#[derive(Clone)]
struct Form {
    /// In `Forms::texts`.
    text: Range<usize>,
    secret: Arc<str>,
}

#[derive(Clone, Default)]
pub(super) struct Forms {
    /// End to end, since a pass may index thousands of secrets.
    texts: String,
    forms: Vec<Form>,
    /// Places in `forms`, by `start_of` each.
    by_start: HashMap<u64, SmallVec<[u32; FEW]>, RandomState>,
    /// The secrets of the forms that `by_start` has no room for. This is slower to fill, but bounds a search's work.
    crowded: BTreeMap<Box<[u8]>, Vec<Arc<str>>>,
    /// A bit for the hash of each form's first bytes, so that most places in a text need no look-up.
    filter: Vec<u64>,
    pub has_short: bool,
}

#[derive(Default)]
pub(crate) struct Search<'a> {
    pub found: Vec<(Range<usize>, &'a str)>,
    /// In the units of an evaluation's budget.
    pub work: usize,
}

impl Forms {
    pub fn of(secrets: &[Arc<str>]) -> Self {
        let (mut forms, count) = (Self::default(), USUAL_FORMS * secrets.len());
        forms.forms.reserve(count);
        forms.by_start.reserve(count);
        secrets.iter().for_each(|secret| forms.add(secret));
        forms
    }

    pub fn add(&mut self, secret: &Arc<str>) {
        for text in append_forms(secret, &mut self.texts) {
            self.has_short |= text.len() < LONG;
            let bytes = &self.texts.as_bytes()[text.clone()];
            let start = start_of(bytes);
            let places = self.by_start.entry(start).or_default();
            if places.len() == FEW {
                self.crowded.entry(bytes.into()).or_default().push(secret.clone());
                continue;
            }
            places.push(self.forms.len() as u32);
            self.forms.push(Form { text, secret: secret.clone() });
            if self.filter.len() < self.by_start.len() {
                self.filter = vec![0; (2 * self.by_start.capacity()).next_power_of_two().max(SMALLEST_FILTER)];
                self.by_start.keys().for_each(|start| mark(&mut self.filter, *start));
            }
            mark(&mut self.filter, start);
        }
    }

    pub fn search<'a>(&'a self, text: &str, limit: usize, search: &mut Search<'a>) {
        if self.forms.is_empty() {
            return;
        }
        let (bytes, mut in_word) = (text.as_bytes(), false);
        for (start, letter) in text.char_indices() {
            search.work += 2;
            if self.has_short && !in_word {
                search.work += STEP / 4;
                for end in (start + 1..start + LONG).filter(|&end| text.is_char_boundary(end)) {
                    if self.may_start(&bytes[start..end]) && !text[end..].starts_with(char::is_alphanumeric) {
                        self.search_at(&bytes[start..end], start, search);
                    }
                }
            }
            in_word = self.has_short && letter.is_alphanumeric();
            if bytes.get(start..start + LONG).is_some_and(|first| self.may_start(first)) {
                self.search_at(&bytes[start..], start, search);
            }
            if search.work > limit {
                break;
            }
        }
    }

    /// Finds the forms that `rest` starts with. A short one has to be all of it.
    fn search_at<'a>(&'a self, rest: &[u8], start: usize, search: &mut Search<'a>) {
        search.work += STEP;
        let Some(places) = self.by_start.get(&start_of(rest)) else { return };
        for Form { text, secret } in places.iter().map(|place| &self.forms[*place as usize]) {
            let common = common_length(&self.texts.as_bytes()[text.clone()], rest);
            search.work += common;
            if common == text.len() {
                search.add(start..start + common, std::slice::from_ref(secret));
            }
        }
        if places.len() == FEW {
            self.search_crowded(rest, start, search);
        }
    }

    /// Every form that `rest` starts with sorts before it, and is also a prefix of any form between the two.
    fn search_crowded<'a>(&'a self, mut rest: &[u8], start: usize, search: &mut Search<'a>) {
        let shortest = rest.len().min(LONG);
        while rest.len() >= shortest {
            search.work += 2 * STEP;
            let up_to_rest = (Bound::Included(&rest[..shortest]), Bound::Included(rest));
            let Some((form, secrets)) = self.crowded.range::<[u8], _>(up_to_rest).next_back() else {
                // The comparison that ruled out the next form may have been long.
                search.work += self.next_common(rest);
                return;
            };
            let common = common_length(form, rest);
            search.work += common + self.next_common(rest);
            if common == form.len() {
                search.add(start..start + common, secrets);
            }
            rest = &rest[..common.min(form.len() - 1)];
        }
    }

    fn next_common(&self, text: &[u8]) -> usize {
        let next = self.crowded.range::<[u8], _>((Bound::Excluded(text), Bound::Unbounded)).next();
        next.map_or(0, |(form, _)| common_length(form, text))
    }

    #[inline]
    fn may_start(&self, bytes: &[u8]) -> bool {
        let bit = filter_bit(&self.filter, start_of(bytes));
        self.filter[bit / 64] & (1 << (bit % 64)) != 0
    }
}

impl<'a> Search<'a> {
    fn add(&mut self, range: Range<usize>, secrets: &'a [Arc<str>]) {
        self.work += STEP * (1 + secrets.len());
        self.found.extend(secrets.iter().map(|secret| (range.clone(), &**secret)));
    }
}

/// Each short secret in its word, and with as many of the words around it as it takes to find it again however the
/// text is encoded. They come from its own line if that has enough. Secrets in one word give it once.
pub(crate) fn with_surroundings(text: &str, secrets: Vec<Range<usize>>) -> impl Iterator<Item = &str> {
    let mut words = [0..0, 0..0];
    secrets.into_iter().flat_map(move |secret| {
        let mut wider = Vec::new();
        for (last, widen) in words.iter_mut().zip([in_word, with_neighbours]) {
            if secret.start < last.start || last.end < secret.end {
                let range = widen(text, secret.clone());
                wider.push(&text[range.clone()]);
                *last = if text[range.clone()].contains(char::is_whitespace) { 0..0 } else { range };
            }
        }
        wider
    })
}

fn in_word(text: &str, secret: Range<usize>) -> Range<usize> {
    let before = text[..secret.start].trim_end_matches(char::is_alphanumeric);
    let after = text[secret.end..].trim_start_matches(char::is_alphanumeric);
    before.len()..text.len() - after.len()
}

fn with_neighbours(text: &str, Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    let is_letter = |letter: char| !letter.is_whitespace();
    let word_start = |at: usize| text[..at].trim_end_matches(is_letter).len();
    let word_end = |at: usize| text.len() - text[at..].trim_start_matches(is_letter).len();
    (start, end) = (word_start(start), word_end(end));
    while end - start < LONG_IN_BASE64 {
        let (before, after) = (text[..start].trim_end().len(), text.len() - text[end..].trim_start().len());
        let left = (before > 0).then(|| text[before..start].contains('\n'));
        let right = (after < text.len()).then(|| text[end..after].contains('\n'));
        match (left, right) {
            (None, None) => return 0..text.len(),
            (None, _) | (Some(true), Some(false)) => end = word_end(after),
            _ => start = word_start(before),
        }
    }
    start..end
}

fn common_length(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 64;
    let same = BLOCK * a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count();
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

/// The first [`LONG`] bytes, and how many there are.
#[inline]
fn start_of(bytes: &[u8]) -> u64 {
    let (mut start, length) = ([0; 8], bytes.len().min(LONG));
    start[..length].copy_from_slice(&bytes[..length]);
    start[7] = length as u8;
    u64::from_le_bytes(start)
}

fn mark(filter: &mut [u64], start: u64) {
    let bit = filter_bit(filter, start);
    filter[bit / 64] |= 1 << (bit % 64);
}

fn filter_bit(filter: &[u64], start: u64) -> usize {
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - (filter.len() * 64).ilog2())) as usize
}

/// Gives where each different one is.
fn append_forms(secret: &str, texts: &mut String) -> SmallVec<[Range<usize>; USUAL_FORMS]> {
    let mut forms = SmallVec::<[Range<usize>; USUAL_FORMS]>::new();
    let mut append = |write: &dyn Fn(&mut String)| {
        let start = texts.len();
        write(texts);
        match forms.iter().any(|known| texts[known.clone()] == texts[start..]) {
            true => texts.truncate(start),
            false => forms.push(start..texts.len()),
        }
    };
    append(&|texts| texts.push_str(secret));
    append(&|texts| STANDARD.encode_string(secret, texts));
    // No quoting changes generated passwords and hashes.
    if !secret.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        quoted_forms(secret).iter().for_each(|form| append(&|texts| texts.push_str(form)));
    }
    // Inside a longer base64 text, a secret starts at one of three offsets.
    for rest in (0..3).filter_map(|skip| secret.as_bytes().get(skip..)).filter(|rest| rest.len() >= LONG_IN_BASE64 - 2)
    {
        append(&|texts| STANDARD.encode_string(&rest[..rest.len() / 3 * 3], texts));
    }
    forms
}

fn quoted_forms(secret: &str) -> [String; 5] {
    let quoted = Value::from(secret).to_string();
    let (escaped, in_url) = (&quoted[1..quoted.len() - 1], urlencode(secret));
    [
        secret.trim().to_owned(),
        escaped.to_owned(),
        // Go's JSON, which Helm and OpenTofu print.
        escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
        // Go's `urlquery`, and forms.
        in_url.replace("%20", "+"),
        in_url,
    ]
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    /// With so few letters, most forms share their start with many others.
    #[test]
    fn finds_what_comparing_each_form_at_each_place_finds(
        secrets in proptest::collection::btree_set("(aaaaaa)?[ab ]{1,4}b", 1..40),
        text in "(aaaaaa|[ab ]){0,40}",
    ) {
        let (mut index, mut search, mut expected) = (Forms::default(), Search::default(), Vec::new());
        for secret in &secrets {
            index.add(&secret.as_str().into());
            let mut texts = String::new();
            let forms = append_forms(secret, &mut texts).into_iter().map(|form| &texts[form]);
            for (form, start) in forms.flat_map(|form| (0..text.len()).map(move |start| (form, start))) {
                let is_word = || {
                    !text[..start].ends_with(char::is_alphanumeric)
                        && !text[start + form.len()..].starts_with(char::is_alphanumeric)
                };
                let is_there = text[start..].starts_with(form) && (form.len() >= LONG || is_word());
                expected.extend(is_there.then_some((start, start + form.len(), secret.as_str())));
            }
        }
        index.search(&text, usize::MAX, &mut search);
        let mut found: Vec<_> = search.found.into_iter().map(|(at, secret)| (at.start, at.end, secret)).collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
    }
}
