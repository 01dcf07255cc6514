//! Secret strings, and finding them again. Taint goes by value, so it survives storage and other programs' output.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{expr::urlencode, json};

pub const MASK: &str = "(secret)";

/// Letters only, and valid base64, so that charts accept it wherever they accept a password.
pub fn placeholder(number: usize) -> String {
    let letter = |place: u32| char::from(b'a' + (number / 26_usize.pow(place) % 26) as u8);
    format!("secretplaceholder{}{}{}", letter(2), letter(1), letter(0))
}

/// Anything shorter turns up by chance inside other words, so it counts only as a whole word.
const LONG: usize = 6;

/// One way in which a secret may be written.
#[derive(Clone)]
struct Form {
    text: Arc<str>,
    secret: Arc<str>,
}

#[derive(Clone, Default)]
pub struct Secrets {
    known: BTreeSet<Arc<str>>,
    short: Vec<Form>,
    /// By their first bytes, so that a search does not slow down with the number of secrets.
    long: BTreeMap<u64, Vec<Form>>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} secrets", self.known.len())
    }
}

impl Secrets {
    pub fn add(&mut self, text: &str) {
        if text.trim().is_empty() || self.known.contains(text) {
            return;
        }
        let secret = Arc::<str>::from(text);
        self.known.insert(secret.clone());
        for text in forms(text) {
            let list = match text.as_bytes().get(..LONG) {
                Some(start) => self.long.entry(index_key(start)).or_default(),
                None => &mut self.short,
            };
            list.push(Form { text: text.into(), secret: secret.clone() });
        }
    }

    /// Adds every string and number inside, but no keys.
    pub fn add_all(&mut self, value: &Value) {
        json::each_scalar(value, false, &mut |text| self.add(text));
    }

    pub fn extend(&mut self, other: &Secrets) {
        other.known.iter().for_each(|secret| self.add(secret));
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// The secrets that occur in the value, sorted.
    pub fn within(&self, value: &Value) -> Vec<String> {
        let mut found = BTreeSet::new();
        json::each_scalar(value, true, &mut |text| found.extend(self.find(text).into_iter().map(|(_, secret)| secret)));
        found.into_iter().map(String::from).collect()
    }

    pub fn taints(&self, value: &Value) -> bool {
        let mut tainted = false;
        json::each_scalar(value, true, &mut |text| tainted = tainted || self.taints_text(text));
        tainted
    }

    pub fn taints_text(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    /// Masks each secret, also in base64, URL- and JSON-escaped form.
    pub fn scrub(&self, text: &str) -> String {
        self.substitute(text, &|_| MASK.into())
    }

    /// Tainted leaves become [`MASK`].
    pub fn mask(&self, value: &Value) -> Value {
        self.rewrite(value, &|_| MASK.into(), &|_| MASK.into())
    }

    /// Each secret becomes what `with` gives for it, which must tell nothing of it: see [`placeholder`].
    pub fn replace(&self, value: &Value, with: &dyn Fn(&str) -> String) -> Value {
        self.rewrite(value, with, &|leaf| match leaf {
            Value::String(text) => self.substitute(text, with).into(),
            _ => 1.into(),
        })
    }

    /// Whether the text has a secret that would no longer be found if letters were put around it.
    pub(crate) fn has_short(&self, text: &str) -> bool {
        !self.short.is_empty() && self.find(text).iter().any(|(range, _)| range.len() < LONG)
    }

    fn rewrite(&self, value: &Value, in_keys: &dyn Fn(&str) -> String, tainted: &dyn Fn(&Value) -> Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.rewrite(item, in_keys, tainted)).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, item)| (self.substitute(key, in_keys), self.rewrite(item, in_keys, tainted)))
                .collect(),
            leaf if self.taints(leaf) => tainted(leaf),
            leaf => leaf.clone(),
        }
    }

    fn substitute(&self, text: &str, with: &dyn Fn(&str) -> String) -> String {
        let mut found = self.find(text);
        found.sort_by_key(|(range, _)| range.start);
        let (mut result, mut done) = (String::new(), 0);
        for (range, secret) in found {
            if range.start >= done {
                result.push_str(&text[done..range.start]);
                result.push_str(&with(secret));
            }
            done = done.max(range.end);
        }
        result + &text[done..]
    }

    fn find(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let mut found = Vec::new();
        for form in &self.short {
            for (start, _) in text.match_indices(&*form.text) {
                let end = start + form.text.len();
                if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
                    found.push((start..end, &*form.secret));
                }
            }
        }
        if !self.long.is_empty() {
            for (start, window) in text.as_bytes().windows(LONG).enumerate() {
                let Some(forms) = self.long.get(&index_key(window)) else { continue };
                let here = forms.iter().filter(|form| text.as_bytes()[start..].starts_with(form.text.as_bytes()));
                found.extend(here.map(|form| (start..start + form.text.len(), &*form.secret)));
            }
        }
        found
    }
}

fn index_key(bytes: &[u8]) -> u64 {
    let mut key = [0; 8];
    key[..LONG].copy_from_slice(bytes);
    u64::from_le_bytes(key)
}

fn forms(secret: &str) -> Vec<String> {
    let quoted = Value::from(secret).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let mut forms = vec![
        secret.to_owned(),
        secret.trim().to_owned(),
        escaped.to_owned(),
        // Go's JSON, which Helm and OpenTofu print.
        escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
        urlencode(secret),
        STANDARD.encode(secret),
    ];
    // Inside a longer base64 text, a secret starts at one of three offsets.
    for rest in (0..3).filter_map(|skip| secret.as_bytes().get(skip..)).filter(|rest| rest.len() >= 9) {
        forms.push(STANDARD.encode(&rest[..rest.len() / 3 * 3]));
    }
    forms.sort();
    forms.dedup();
    forms
}
