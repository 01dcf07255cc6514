//! Finds runs of a secret in text that has cut, wrapped, quoted, cased or encoded it. Both sides are decoded and
//! stripped of what such changes add, and are then compared eight bytes at a time.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::parts::{self, RANDOM_RUN};

/// The shortest part that is looked for at all, as a whole word.
const SHORTEST: usize = 4;
/// A longer part counts as several, which bounds the work at each place in a text.
const LONGEST: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Fragments {
    /// For each eight bytes of a part, or all of a shorter one, how long a run must be to count.
    runs: HashMap<u64, u8>,
    has_short: bool,
    /// The parts of eight bytes or more.
    parts: HashSet<Vec<u8>>,
    /// For the first eight bytes of those, a bit for each length.
    lengths: HashMap<u64, u64>,
}

/// Each eight bytes of text that is no secret.
#[derive(Default)]
pub(super) struct Public(HashSet<u64>);

impl Public {
    /// Adds all of the text but for what lies within one of the ranges.
    pub fn add(&mut self, text: &str, secret: &[Range<usize>]) {
        // For each byte, how far the ranges that have begun by then reach.
        let mut reach = vec![0; text.len()];
        secret.iter().for_each(|range| reach[range.start] = range.end.max(reach[range.start]));
        (1..reach.len()).for_each(|index| reach[index] = reach[index].max(reach[index - 1]));
        each_view(text, &mut |view, _| {
            let is_public = |window: &&[Unit]| reach[window[0].1] < window[RANDOM_RUN - 1].2;
            self.0.extend(view.windows(RANDOM_RUN).filter(is_public).map(key));
        });
    }
}

/// A byte, and the range of the original text that it stands for.
type Unit = (u8, usize, usize);

impl Fragments {
    pub fn add(&mut self, secret: &str) {
        self.add_parts(secret);
        // Such as the key inside a kubeconfig.
        let words = secret.split(|letter: char| u8::try_from(letter).ok().and_then(base64_digit).is_none());
        for word in words.filter(|word| word.len() >= 2 * RANDOM_RUN) {
            let decoded = decode(&units(word), 6, base64_digit).into_iter().map(|(byte, ..)| byte).collect();
            String::from_utf8(decoded).iter().for_each(|text| self.add_parts(text));
        }
    }

    fn add_parts(&mut self, secret: &str) {
        parts::each(secret, &mut |part, run| {
            let part = units(part);
            for view in [unescaped(&part), Some(part)].into_iter().flatten().map(|view| stripped(&view)) {
                if view.len() >= SHORTEST {
                    self.has_short |= view.len() < RANDOM_RUN;
                    let run = run.min(view.len()) as u8;
                    for window in view.windows(view.len().min(RANDOM_RUN)) {
                        self.runs.entry(key(window)).and_modify(|least| *least = run.min(*least)).or_insert(run);
                    }
                    let length = view.len().min(LONGEST);
                    for whole in view.chunks_exact(length).chain(view.rchunks(length).take(1)) {
                        if let Some(first) = whole.get(..RANDOM_RUN) {
                            *self.lengths.entry(key(first)).or_default() |= 1 << (length - 1);
                            self.parts.insert(folded(whole).collect());
                        }
                    }
                }
            }
        });
    }

    /// Parts that occur in full. A guess at one must be right all at once to be found.
    pub fn whole_parts(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        each_view(text, &mut |view, is_decoded| {
            self.find_parts(view, &mut found);
            if !is_decoded {
                self.find_words(view, text, &mut found);
            }
        });
        on_boundaries(text, found)
    }

    /// Runs from anywhere in a part, unless they are public too.
    pub fn runs(&self, text: &str, public: &Public) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        each_view(text, &mut |view, _| self.find_runs(view, public, &mut found));
        on_boundaries(text, found)
    }

    /// Whether it has any eight bytes of a part.
    pub fn may_occur_in(&self, text: &str) -> bool {
        let mut occurs = false;
        each_view(text, &mut |view, _| {
            occurs = occurs || view.windows(RANDOM_RUN).any(|window| self.runs.contains_key(&key(window)));
        });
        occurs
    }

    fn find_parts(&self, view: &[Unit], found: &mut Vec<Range<usize>>) {
        for (start, first) in view.windows(RANDOM_RUN).enumerate() {
            let Some(lengths) = self.lengths.get(&key(first)) else { continue };
            let rest: Vec<_> = folded(&view[start..]).take(LONGEST).collect();
            let is_part = |&length: &usize| lengths >> (length - 1) & 1 == 1 && self.parts.contains(&rest[..length]);
            let longest = (RANDOM_RUN..=rest.len()).rfind(is_part);
            found.extend(longest.map(|length| view[start].1..view[start + length - 1].2));
        }
    }

    fn find_runs(&self, view: &[Unit], public: &Public, found: &mut Vec<Range<usize>>) {
        let mut run: Option<(usize, u8)> = None;
        let keys = view.windows(RANDOM_RUN).map(key);
        let needs = keys.map(|key| self.runs.get(&key).copied().filter(|_| !public.0.contains(&key)));
        for (index, needed) in needs.chain([None]).enumerate() {
            match (needed, run.take()) {
                (Some(needed), Some((start, least))) => run = Some((start, least.min(needed))),
                (Some(needed), None) => run = Some((index, needed)),
                (None, Some((start, least))) => {
                    let last = index + RANDOM_RUN - 2;
                    found.extend((last - start + 1 >= least.into()).then(|| view[start].1..view[last].2));
                }
                (None, None) => {}
            }
        }
    }

    fn find_words(&self, view: &[Unit], text: &str, found: &mut Vec<Range<usize>>) {
        let is_letter = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_alphanumeric);
        for window in (SHORTEST..RANDOM_RUN).filter(|_| self.has_short).flat_map(|length| view.windows(length)) {
            let range = window[0].1..window[window.len() - 1].2;
            if !is_letter(range.start.wrapping_sub(1)) && !is_letter(range.end) && self.runs.contains_key(&key(window))
            {
                found.push(range);
            }
        }
    }
}

/// Calls `visit` with each reading of the text, and with whether it was decoded from base64 or hex.
fn each_view(text: &str, visit: &mut dyn FnMut(&[Unit], bool)) {
    let plain = units(text);
    for view in [unescaped(&plain), Some(plain)].into_iter().flatten() {
        let view = stripped(&view);
        visit(&view, false);
        // Encoded text may start anywhere, so every alignment is tried.
        let encodings: [(u32, usize, Digit); 2] = [(6, 4, base64_digit), (4, 2, hex_digit)];
        for (bits, alignments, digit) in encodings {
            let encoded = view.split(|(byte, ..)| digit(*byte).is_none()).filter(|it| it.len() > RANDOM_RUN);
            for encoded in encoded.flat_map(|encoded| (0..alignments).map(|skip| &encoded[skip..])) {
                visit(&stripped(&decode(encoded, bits, digit)), true);
            }
        }
    }
}

fn on_boundaries(text: &str, ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.into_iter().map(|range| text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end)).collect()
}

fn units(text: &str) -> Vec<Unit> {
    text.bytes().enumerate().map(|(index, byte)| (byte, index, index + 1)).collect()
}

/// Without regard to case, or to the alphabet of base64.
fn folded(view: &[Unit]) -> impl Iterator<Item = u8> {
    view.iter().map(|(byte, ..)| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other.to_ascii_lowercase(),
    })
}

fn key(window: &[Unit]) -> u64 {
    folded(window).fold(0, |key, byte| key << 8 | u64::from(byte))
}

/// Without white space, quotes, backslashes and the bars that frame a program's errors. Other letters than ASCII are
/// put in lower case here, and ASCII is left for the decoders.
fn stripped(view: &[Unit]) -> Vec<Unit> {
    let bytes: Vec<_> = view.iter().map(|(byte, ..)| *byte).collect();
    let (mut kept, mut offset) = (Vec::with_capacity(view.len()), 0);
    for chunk in bytes.utf8_chunks() {
        for (index, letter) in chunk.valid().char_indices() {
            let (start, end) = (view[offset + index].1, view[offset + index + letter.len_utf8() - 1].2);
            match letter {
                '"' | '\'' | '`' | '\\' | '|' | '\u{2500}'..='\u{257f}' => {}
                _ if letter.is_whitespace() => {}
                _ if letter.is_ascii() => kept.push((letter as u8, start, end)),
                _ => kept.extend(letter.to_lowercase().to_string().bytes().map(|byte| (byte, start, end))),
            }
        }
        offset += chunk.valid().len() + chunk.invalid().len();
    }
    kept
}

/// With `%41`, `\x41`, `\u0041`, `\n` and the like decoded. `None` if there are none.
fn unescaped(view: &[Unit]) -> Option<Vec<Unit>> {
    let (mut result, mut rest, mut changed) = (Vec::with_capacity(view.len()), view, false);
    while let Some(&(first, start, _)) = rest.first() {
        let number = |digits: Range<usize>| {
            rest.get(digits)?.iter().try_fold(0, |sum, (byte, ..)| Some(sum * 16 + hex_digit(*byte)?))
        };
        let escape = match (first, rest.get(1).map(|(byte, ..)| *byte)) {
            (b'%', _) => number(1..3).map(|byte| (3, vec![byte as u8])),
            (b'\\', Some(b'x')) => number(2..4).map(|byte| (4, vec![byte as u8])),
            (b'\\', Some(b'u')) => number(2..6).and_then(char::from_u32).map(|it| (6, it.to_string().into_bytes())),
            (b'\\', Some(b'n' | b'r' | b't')) => Some((2, vec![b' '])),
            _ => None,
        };
        match &escape {
            Some((length, bytes)) => result.extend(bytes.iter().map(|byte| (*byte, start, rest[length - 1].2))),
            None => result.push(rest[0]),
        }
        changed |= escape.is_some();
        rest = &rest[escape.map_or(1, |(length, _)| length)..];
    }
    changed.then_some(result)
}

type Digit = fn(u8) -> Option<u32>;

/// Each digit gives that many bits.
fn decode(digits: &[Unit], bits: u32, digit: Digit) -> Vec<Unit> {
    let (mut result, mut buffer, mut held) = (Vec::with_capacity(digits.len()), 0_u32, 0);
    for (index, &(byte, _, end)) in digits.iter().enumerate() {
        (buffer, held) = (buffer << bits | digit(byte).unwrap_or(0), held + bits);
        if held >= 8 {
            held -= 8;
            result.push(((buffer >> held) as u8, digits[index - 1].1, end));
        }
    }
    result
}

fn hex_digit(byte: u8) -> Option<u32> {
    char::from(byte).to_digit(16)
}

fn base64_digit(byte: u8) -> Option<u32> {
    Some(u32::from(match byte {
        b'A'..=b'Z' => byte - b'A',
        b'a'..=b'z' => byte - b'a' + 26,
        b'0'..=b'9' => byte - b'0' + 52,
        b'+' | b'-' => 62,
        b'/' | b'_' => 63,
        _ => return None,
    }))
}
