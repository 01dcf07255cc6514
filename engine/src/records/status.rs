//! What the reconciler has done and seen. Nothing else writes it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{entries::Entries, entry::Entry, phase::Phase};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// Counts writes, so that a pass which began from an older status cannot overwrite a newer one.
    pub sequence: u64,
    /// The pass that wrote last. It may write again even if the answer to that write was lost.
    pub writer: u32,
    pub resources: Entries,
    pub condition: Condition,
    /// The slugs of the bindings that the resources which read `bindings` have taken up.
    pub listed: BTreeSet<String>,
    /// Those that they may have taken up in part.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub offered: BTreeSet<String>,
    /// By the serial number of each entry that is to go because a binding has: the bindings that it may be for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unbound: BTreeMap<u32, BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub consents_used: BTreeSet<u32>,
    /// The leader's term that has begun effects, and has not seen them end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effects_of: Option<u64>,
    /// Until then, an effect of an earlier term may still arrive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfenced_until: Option<Timestamp>,
}

/// How something stands that has been ready before. Each text is the root cause in one line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Condition {
    /// No operation on it has ended well yet.
    #[default]
    Unknown,
    Ready,
    Degraded(String),
    Lost(String),
    Expired(String),
}

impl Condition {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Ready => Phase::Ready,
            Self::Unknown | Self::Degraded(_) => Phase::Degraded,
            Self::Lost(_) => Phase::Lost,
            Self::Expired(_) => Phase::Expired,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Unknown | Self::Ready => "",
            Self::Degraded(message) | Self::Lost(message) | Self::Expired(message) => message,
        }
    }
}

impl Status {
    /// Makes a change final: what is wanted is protected from now on, and what is left over is deleted.
    pub fn commit(&mut self, left_over: &[u32]) {
        self.discard(left_over);
        for entry in self.resources.values_mut().filter(|entry| !entry.pending_deletion) {
            entry.committed = Some(entry.policy.clone());
            (entry.takes_over, entry.committed_readable, entry.is_from_spare) = (None, None, false);
        }
    }

    /// A memo tells what was last done to a thing. So the entry that it was taken over from gets it too, and a
    /// rollback knows what to undo.
    pub fn put(&mut self, serial: u32, entry: Entry) {
        let has_acted = self.resources.get(&serial).is_some_and(|before| before.memo != entry.memo);
        if let Some(forerunner) = entry.takes_over.filter(|_| has_acted).and_then(|it| self.resources.get_mut(&it)) {
            forerunner.memo = entry.memo.clone();
        }
        self.resources.insert(serial, entry);
    }

    pub fn discard(&mut self, serials: &[u32]) {
        for serial in serials {
            self.resources.get_mut(serial).into_iter().for_each(|entry| entry.pending_deletion = true);
        }
    }

    /// Before any effect for these bindings. Gives those that are not listed yet.
    pub fn offer(&mut self, slugs: &[String]) -> BTreeSet<String> {
        let news: BTreeSet<_> = slugs.iter().filter(|slug| !self.listed.contains(*slug)).cloned().collect();
        self.offered.extend(news.iter().cloned());
        news
    }

    /// Something may have been made for this binding.
    pub fn holds(&self, slug: &str) -> bool {
        self.listed.contains(slug) || self.offered.contains(slug)
    }

    pub fn holds_bindings(&self) -> bool {
        !self.listed.is_empty() || !self.offered.is_empty()
    }

    /// Lists the bindings that there are. One that has gone stays until the `unbound` entries that came with its
    /// going are deleted.
    pub fn list(&mut self, slugs: &BTreeSet<String>, unbound: &[u32]) {
        self.unbound.retain(|serial, _| unbound.contains(serial) && self.resources.contains_key(serial));
        self.listed.append(&mut self.offered);
        let gone: BTreeSet<_> = self.listed.difference(slugs).cloned().collect();
        for serial in unbound.iter().filter(|serial| self.resources.contains_key(serial)) {
            self.unbound.entry(*serial).or_insert_with(|| gone.clone());
        }
        self.listed = slugs.iter().chain(self.unbound.values().flatten()).cloned().collect();
    }

    pub fn has_pending_deletions(&self) -> bool {
        self.resources.values().any(|entry| entry.pending_deletion)
    }

    /// Notes that effects which another term began were never seen to end.
    pub fn take_over(&mut self, term: u64, unfenced_until: Timestamp) {
        if self.effects_of.take_if(|earlier| *earlier != term).is_some() {
            self.unfenced_until = Some(unfenced_until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_cannot_be_deleted_holds_up_only_the_bindings_that_had_gone_by_then() {
        let slugs = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>();
        let resources = (1..=2).map(|serial| (serial, Entry::default())).collect();
        let mut status = Status { resources, listed: slugs(&["a", "b", "c"]), ..Status::default() };
        status.list(&slugs(&["b", "c"]), &[1]);
        status.list(&slugs(&["c"]), &[1, 2]);
        assert_eq!(status.listed, slugs(&["a", "b", "c"]));
        status.resources.remove(&2);
        status.list(&slugs(&["c"]), &[1, 2]);
        assert_eq!(status.listed, slugs(&["a", "c"]));
    }

    #[test]
    fn only_another_terms_unfinished_effects_may_arrive_late() {
        for (effects_of, is_unfenced) in [(None, false), (Some(1), false), (Some(2), true)] {
            let mut status = Status { effects_of, ..Status::default() };
            status.take_over(1, Timestamp::MAX);
            assert_eq!(status.unfenced_until.is_some(), is_unfenced);
        }
    }
}
