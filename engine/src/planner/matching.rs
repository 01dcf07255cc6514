//! Pairs what a revision wants with what is stored: the same thing, a moved one, a replacement, or a new one.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use sutler_compositions::{
    kind::{Endpoint, Kind, Kinds},
    model::USES,
    provider::Action,
    walk::{self, DesiredResource},
};

use crate::records::{Entries, Entry, Placed, Provenance};
use crate::support::Result;

/// Whose resources are matched, and under which revision.
#[derive(Clone, Copy)]
pub(crate) struct MatchScope<'a> {
    pub kinds: &'a Kinds,
    pub slug: &'a str,
    pub revision: &'a str,
    /// The instance's cluster, for resources that name none.
    pub cluster: Option<&'a str>,
}

pub(crate) struct Matcher<'a> {
    scope: MatchScope<'a>,
    entries: &'a Entries,
    /// By the address that each has under this revision.
    by_address: HashMap<&'a str, Vec<u32>>,
    /// The addresses that have each name.
    by_name: HashMap<&'a str, Vec<&'a str>>,
    matched: HashSet<u32>,
    /// The address that takes the place of each entry which is replaced.
    replaced: HashMap<u32, String>,
    next_serial: u32,
}

pub(crate) struct Matched<'a> {
    pub serial: u32,
    pub kind: &'a Kind,
    /// The entry as it will be stored, with the memo and readings of `stored`.
    pub entry: Entry,
    /// Present if it is the same thing.
    pub stored: Option<&'a Entry>,
    /// Another thing that has had this address so far.
    pub replaces: Option<(u32, &'a Entry)>,
}

impl Matched<'_> {
    /// Whether it replaces that entry, or is the same thing at another address.
    pub(super) fn follows(&self, serial: u32, other: &Entry) -> bool {
        other.is_same_thing(&self.entry) || self.replaces.is_some_and(|(replaced, _)| replaced == serial)
    }
}

/// A stored entry that nothing wants any more.
pub(crate) struct LeftOver<'a> {
    pub serial: u32,
    pub entry: &'a Entry,
    pub replaced_by: Option<String>,
}

impl LeftOver<'_> {
    /// As a preview shows it, and the operator allows it.
    pub fn address(&self) -> &str {
        self.replaced_by.as_ref().unwrap_or(&self.entry.address)
    }

    pub fn action(&self) -> Action {
        if self.replaced_by.is_some() { Action::Replace } else { Action::Delete }
    }
}

impl<'a> Matcher<'a> {
    pub fn new(scope: MatchScope<'a>, entries: &'a Entries) -> Self {
        let mut by_address: HashMap<&str, Vec<u32>> = HashMap::new();
        for (serial, entry) in entries.iter().filter(|(_, entry)| !entry.pending_deletion) {
            match entry.former.get(scope.revision) {
                Some(former) => by_address.entry(former).or_default().insert(0, *serial),
                None => by_address.entry(&entry.address).or_default().push(*serial),
            }
        }
        let mut by_name: HashMap<&str, Vec<&str>> = HashMap::new();
        entries.values().for_each(|entry| by_name.entry(&entry.name).or_default().push(&entry.address));
        let next_serial = entries.next_serial();
        Self { scope, entries, by_address, by_name, matched: HashSet::new(), replaced: HashMap::new(), next_serial }
    }

    pub fn pair(&mut self, desired: &DesiredResource) -> Result<Matched<'a>, String> {
        let kind = self.scope.kinds.get(&desired.kind).ok_or_else(|| format!("there is no kind '{}'", desired.kind))?;
        let cluster = self.place(desired, kind)?;
        // The binding is revoked when the instance is deleted, and nothing could then delete this.
        let reads_uses = desired.depends_on.iter().any(|address| address.starts_with(&format!("{USES}.")));
        if reads_uses && matches!((kind.endpoint)(&desired.spec), Some(Endpoint::Dials { .. })) {
            return Err("it would be made inside an instance that this one uses; that takes a `parent`".into());
        }
        let addresses = std::iter::once(&desired.address).chain(&desired.moved_from);
        let serials = addresses.filter_map(|address| self.by_address.get(address.as_str())).flatten();
        let candidates: Vec<(u32, &Entry)> = serials
            .filter(|serial| !self.matched.contains(serial))
            .map(|serial| (*serial, &self.entries[serial]))
            .collect();
        let is_same = |entry: &Entry| {
            let may_be = desired.identity(kind, &entry.name).is_none_or(|identity| identity == entry.identity);
            entry.kind == kind.name && (desired.cluster_is_later || entry.cluster.is_same(&cluster)) && may_be
        };
        let same = candidates.iter().copied().find(|(_, entry)| is_same(entry));
        let (serial, mut entry) = match same {
            Some((serial, stored)) => (serial, stored.clone()),
            None => self.new_entry(desired, kind),
        };
        self.matched.insert(serial);
        if entry.address != desired.address {
            entry.former.insert(entry.revision.clone(), entry.address.clone());
            entry.former.remove(self.scope.revision);
        }
        entry.address.clone_from(&desired.address);
        entry.revision = self.scope.revision.to_owned();
        if !desired.cluster_is_later || same.is_none() {
            entry.cluster = cluster;
        }
        entry.spec = desired.spec.clone();
        entry.policy = desired.policy.clone();
        entry.depends_on.clone_from(&desired.depends_on);
        let replaces = candidates.first().copied().filter(|_| same.is_none());
        // A later pass finds the replacement stored, and what was allowed by its name must still cover the old entry.
        let is_renamed = |(_, old): &(u32, &Entry)| entry.committed.is_none() && old.address != desired.address;
        let renamed = candidates.iter().copied().filter(|(other, _)| *other != serial).find(is_renamed);
        self.replaced.extend(replaces.or(renamed).map(|(serial, _)| (serial, desired.address.clone())));
        Ok(Matched { serial, kind, entry, stored: same.map(|(_, stored)| stored), replaces })
    }

    /// But for those that are already on their way out.
    pub fn left_over(&self) -> Vec<LeftOver<'a>> {
        let left = self.entries.iter().filter(|(serial, it)| !it.pending_deletion && !self.matched.contains(serial));
        let replaced_by = |serial| self.replaced.get(serial).cloned();
        left.map(|(serial, entry)| LeftOver { serial: *serial, entry, replaced_by: replaced_by(serial) }).collect()
    }

    fn new_entry(&mut self, desired: &DesiredResource, kind: &Kind) -> (u32, Entry) {
        let serial = self.next_serial;
        self.next_serial += 1;
        let mut name = walk::default_name(self.scope.slug, &desired.address);
        // A moved resource keeps its name, so a newcomer at its old address needs another.
        if self.by_name.get(name.as_str()).into_iter().flatten().any(|address| *address != desired.address) {
            name = walk::default_name(self.scope.slug, &format!("{}-{serial}", desired.address));
        }
        let entry = Entry {
            address: desired.address.clone(),
            kind: kind.name.to_owned(),
            identity: (kind.identity)(&desired.spec, &name),
            name,
            provenance: if kind.generated { Provenance::Made } else { Provenance::Unknown },
            ..Entry::default()
        };
        (serial, entry)
    }

    fn place(&self, desired: &DesiredResource, kind: &Kind) -> Result<Placed, String> {
        match desired.cluster.as_ref().filter(|cluster| !cluster.is_null()) {
            _ if !kind.supports.cluster => Ok(Placed::Home),
            None => Ok(self.scope.cluster.map_or(Placed::Home, |name| Placed::Named(name.to_owned()))),
            Some(Value::String(name)) => Ok(Placed::Named(name.clone())),
            Some(other) => match other["kubeconfig"].as_str() {
                Some(kubeconfig) => Ok(Placed::Produced(kubeconfig.to_owned())),
                None => Err("cluster must be a name, or {kubeconfig: TEXT}".into()),
            },
        }
    }
}
