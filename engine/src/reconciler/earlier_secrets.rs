//! Secrets that a pass knows of only because an entry has stored them.

use std::collections::BTreeSet;

use serde_json::json;
use sutler_compositions::{secrets::Secrets, walk::Walk};

use crate::records::Entry;

#[derive(Default)]
pub(super) struct EarlierSecrets(BTreeSet<String>);

impl EarlierSecrets {
    /// Tells the walk of one resource's secrets: those that it has just `shown`, and those that its entry has `stored`.
    pub fn add_to(&mut self, walk: &mut Walk, shown: &[String], stored: &[String]) {
        walk.add_secrets(shown);
        self.0.retain(|secret| !shown.contains(secret));
        self.0.extend(stored.iter().filter(|secret| !walk.secrets().contains(secret)).cloned());
        walk.add_secrets(stored);
    }

    /// What the entry has to store. An earlier secret goes once it is merely part of a newer one. Else a text that
    /// grows with each binding would be kept at each of its lengths.
    pub fn held_by(&self, entry: &Entry, known: &Secrets) -> Vec<String> {
        let values = json!([entry.spec, entry.readable, entry.committed_readable]);
        let mut held = known.within(&values);
        if held.iter().any(|secret| self.0.contains(secret)) {
            let outermost = known.outermost_within(&values);
            held.retain(|secret| !self.0.contains(secret) || outermost.contains(secret.as_str()));
        }
        held
    }
}
