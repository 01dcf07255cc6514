//! Pairs what a revision wants with what is stored: the same thing, a moved one, a replacement, or a new one.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use sutler_compositions::{
    kind::{Kind, Kinds},
    walk::{self, DesiredResource},
};

use crate::record::{Entry, Placed};

pub(crate) type Entries = BTreeMap<u32, Entry>;

/// Whose resources are matched, and under which revision.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub kinds: &'a Kinds,
    pub slug: &'a str,
    pub revision: &'a str,
    /// The instance's cluster, for resources that name none.
    pub cluster: Option<&'a str>,
}

pub(crate) struct Matcher<'a> {
    site: Site<'a>,
    entries: &'a Entries,
    /// By the address that each has under this revision.
    by_address: HashMap<&'a str, Vec<u32>>,
    /// The addresses that have each name.
    by_name: HashMap<&'a str, Vec<&'a str>>,
    claimed: HashSet<u32>,
    next_serial: u32,
}

pub(crate) struct Claim<'a> {
    pub serial: u32,
    pub kind: &'a Kind,
    /// The entry as it will be stored, with the memo and readings of `stored`.
    pub entry: Entry,
    /// Present if it is the same thing.
    pub stored: Option<&'a Entry>,
    /// Another thing that has had this address so far.
    pub replaces: Option<(u32, &'a Entry)>,
}

pub(crate) fn is_known_later(value: &Value) -> bool {
    value.to_string().contains("(known later")
}

impl<'a> Matcher<'a> {
    pub fn new(site: Site<'a>, entries: &'a Entries) -> Self {
        let mut by_address: HashMap<&str, Vec<u32>> = HashMap::new();
        for (serial, entry) in entries.iter().filter(|(_, entry)| !entry.doomed) {
            match entry.former.get(site.revision) {
                Some(former) => by_address.entry(former).or_default().insert(0, *serial),
                None => by_address.entry(&entry.address).or_default().push(*serial),
            }
        }
        let mut by_name: HashMap<&str, Vec<&str>> = HashMap::new();
        entries.values().for_each(|entry| by_name.entry(&entry.name).or_default().push(&entry.address));
        let next_serial = entries.last_key_value().map_or(0, |(serial, _)| serial + 1);
        Self { site, entries, by_address, by_name, claimed: HashSet::new(), next_serial }
    }

    pub fn claim(&mut self, wanted: &DesiredResource) -> Result<Claim<'a>, String> {
        let kind = self.site.kinds.get(&wanted.kind).ok_or_else(|| format!("there is no kind '{}'", wanted.kind))?;
        let cluster = self.place(wanted, kind)?;
        let addresses = std::iter::once(&wanted.address).chain(&wanted.moved_from);
        let serials = addresses.filter_map(|address| self.by_address.get(address.as_str())).flatten();
        let candidates: Vec<(u32, &Entry)> = serials
            .filter(|serial| !self.claimed.contains(serial))
            .map(|serial| (*serial, &self.entries[serial]))
            .collect();
        let is_same = |entry: &Entry| {
            let identity = (kind.identity)(&wanted.spec, &entry.name);
            let may_be = identity == entry.identity || (!wanted.later.is_empty() && is_known_later(&identity));
            entry.kind == kind.name && entry.cluster.is_same(&cluster) && may_be
        };
        let same = candidates.iter().copied().find(|(_, entry)| is_same(entry));
        let (serial, mut entry) = match same {
            Some((serial, stored)) => (serial, stored.clone()),
            None => self.new_entry(wanted, kind),
        };
        self.claimed.insert(serial);
        if entry.address != wanted.address {
            entry.former.insert(entry.revision.clone(), entry.address.clone());
            entry.former.remove(self.site.revision);
        }
        entry.address.clone_from(&wanted.address);
        entry.revision = self.site.revision.to_owned();
        entry.cluster = cluster;
        entry.spec = wanted.spec.clone();
        entry.policy = wanted.policy.clone();
        entry.depends_on.clone_from(&wanted.depends_on);
        let replaces = candidates.first().copied().filter(|_| same.is_none());
        Ok(Claim { serial, kind, entry, stored: same.map(|(_, stored)| stored), replaces })
    }

    /// The stored entries that nothing has claimed, but for those that are already on their way out.
    pub fn unclaimed(&self) -> impl Iterator<Item = (u32, &'a Entry)> + '_ {
        let left = self.entries.iter().filter(|(serial, entry)| !entry.doomed && !self.claimed.contains(serial));
        left.map(|(serial, entry)| (*serial, entry))
    }

    fn new_entry(&mut self, wanted: &DesiredResource, kind: &Kind) -> (u32, Entry) {
        let serial = self.next_serial;
        self.next_serial += 1;
        let mut name = walk::default_name(self.site.slug, &wanted.address);
        // A moved resource keeps its name, so a newcomer at its old address needs another.
        if self.by_name.get(name.as_str()).into_iter().flatten().any(|address| *address != wanted.address) {
            name = walk::default_name(self.site.slug, &format!("{}-{serial}", wanted.address));
        }
        let entry = Entry {
            address: wanted.address.clone(),
            kind: kind.name.to_owned(),
            identity: (kind.identity)(&wanted.spec, &name),
            name,
            ..Entry::default()
        };
        (serial, entry)
    }

    fn place(&self, wanted: &DesiredResource, kind: &Kind) -> Result<Placed, String> {
        match wanted.cluster.as_ref().filter(|cluster| !cluster.is_null()) {
            _ if !kind.supports.cluster => Ok(Placed::Home),
            None => Ok(self.site.cluster.map_or(Placed::Home, |name| Placed::Named(name.to_owned()))),
            Some(Value::String(name)) => Ok(Placed::Named(name.clone())),
            Some(other) => match other["kubeconfig"].as_str() {
                Some(kubeconfig) => Ok(Placed::Produced(kubeconfig.to_owned())),
                None => Err("cluster must be a name, or {kubeconfig: TEXT}".into()),
            },
        }
    }
}
