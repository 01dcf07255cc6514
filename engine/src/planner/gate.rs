//! The one place that decides whether something may be destroyed. A preview shows the harms that it names, and the
//! reconciler asks it again before each effect, whoever is behind the change.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use sutler_compositions::{
    kind::{Endpoint, Kinds, Placement},
    model::Policy,
    provider::{Action, Health, Permits},
};

use super::{
    Planner,
    matching::{LeftOver, Matched, Matcher},
};
use crate::records::{BINDING_PREFIX, CHILD_PREFIX, CREDENTIALS, Entries, Entry, Instance, Provenance, Removal};
use crate::repository::Repository;
use crate::support::Result;

/// How many of the things that go along are named.
const NAMED: usize = 5;

/// On whose behalf a pass acts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mandate {
    /// An order, a bind or an update.
    Change,
    /// An update of something that has never been ready, so that nobody has put data in it.
    Retry,
    Adoption,
    Rollback,
    /// No request: drift, a rotated secret, or following an instance or parent.
    Upkeep,
    /// Upkeep that may make lost data anew.
    Repair,
    Removal(Removal),
}

/// What needs the operator's word.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Harm {
    /// It is deleted or replaced, and takes these along.
    Removal {
        action: Action,
        is_protected: bool,
        along: Vec<String>,
    },
    /// Parts of a chart or module.
    Inside(Vec<(String, Action)>),
    Weakening(String),
    Credentials(Vec<String>),
    DataVersion(&'static str),
}

/// What becomes of a resource that is no longer wanted.
#[derive(Debug, PartialEq)]
pub(crate) enum Disposal {
    Delete(Permits),
    /// Sutler stops managing it, and leaves it where it is.
    Release,
}

pub(crate) struct Gate<'a> {
    kinds: &'a Kinds,
    /// With where its dependants are. Absent for a binding, which has none.
    instance: Option<(&'a Instance, &'a Repository)>,
    /// Offline, the resources of the instance's one binding.
    made_up_binding: Option<&'a Entries>,
    /// As they were before the pass or preview.
    entries: &'a Entries,
    mandate: Mandate,
    allow: Vec<String>,
}

/// Something of value that lives inside another resource.
struct Content {
    name: String,
    /// Present if it is of the same record, and would be deleted in its own right when it is no longer wanted.
    serial: Option<u32>,
}

/// Whether one of the names covers an address: by itself, or as the `forEach` or `compose` that it is in.
pub(crate) fn covers(names: &[impl AsRef<str>], address: &str) -> bool {
    let is_above =
        |name: &str| address.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '/']));
    names.iter().any(|name| is_above(name.as_ref()))
}

/// Why changes are refused, given each one's address and harm.
pub(crate) fn refusal<'a>(refused: impl IntoIterator<Item = (&'a str, &'a str)>, command: &str) -> String {
    let (flags, harms): (Vec<_>, Vec<_>) =
        refused.into_iter().map(|(address, harm)| (format!("--allow {address}"), harm)).unzip();
    format!("{}; only the operator can allow that, with {command}{}", harms.join("; "), flags.join(" "))
}

impl<'a> Gate<'a> {
    pub fn new(
        planner: &'a Planner,
        instance: Option<&'a Instance>,
        entries: &'a Entries,
        mandate: Mandate,
        allow: Vec<String>,
    ) -> Self {
        let instance = instance.map(|instance| (instance, &*planner.repository));
        Self { kinds: &planner.kinds, instance, made_up_binding: None, entries, mandate, allow }
    }

    /// For an update of resources that are only made up.
    pub(super) fn offline(kinds: &'a Kinds, entries: &'a Entries, made_up_binding: Option<&'a Entries>) -> Self {
        Self { kinds, instance: None, made_up_binding, entries, mandate: Mandate::Change, allow: Vec::new() }
    }

    /// What was allowed for an update's way there does not let its rollback remove anything.
    pub fn allows(&self, address: &str) -> bool {
        self.mandate != Mandate::Rollback && covers(&self.allow, address)
    }

    /// Refuses the harm, unless the operator has allowed it.
    pub fn check(&self, address: &str, harm: Option<Harm>) -> Result<(), String> {
        let Some(harm) = harm.filter(|_| !self.allows(address)) else { return Ok(()) };
        let prefix = if self.instance.is_none() && address != CREDENTIALS { BINDING_PREFIX } else { "" };
        let command = if matches!(self.mandate, Mandate::Upkeep | Mandate::Repair) { "sutler repair " } else { "" };
        let address = format!("{prefix}{address}");
        Err(refusal([(address.as_str(), harm.of(&address).to_string().as_str())], command))
    }

    /// The harm of making a resource as it is wanted now, as far as its entry tells.
    pub fn change(&self, matched: &Matched) -> Option<Harm> {
        if matched.replaces.is_some_and(|(_, old)| old.is_protected()) {
            return Some(Harm::Removal { action: Action::Replace, is_protected: true, along: Vec::new() });
        }
        self.weakening(matched)
    }

    /// That part of `change` which the removal of what it replaces does not show.
    pub fn weakening(&self, matched: &Matched) -> Option<Harm> {
        let rotation = self.instance.and_then(|(instance, _)| instance.rotations.get(&matched.entry.name));
        let stops_rotating =
            matched.stored.is_some_and(|it| it.on_rotate().is_some()) && matched.entry.on_rotate().is_none();
        if stops_rotating && rotation.is_some_and(|it| it.unfinished.is_some()) && self.mandate != Mandate::Rollback {
            return Some(Harm::Weakening("`onRotate` is dropped, and a rotation has not finished".into()));
        }
        let own = matched.stored.and_then(|stored| stored.committed.as_ref());
        // A new resource may turn out to be the very thing that was kept or observed, under another name.
        let followed = self.entries.iter().filter(|(serial, entry)| own.is_none() && matched.follows(**serial, entry));
        let spared = followed.filter_map(|(_, entry)| entry.committed.as_ref()).filter(|it| it.keep || it.observe);
        let mut before = own.into_iter().chain(spared).filter(|_| self.mandate != Mandate::Rollback);
        before.find_map(|before| weakening(before, &matched.entry.policy)).map(|what| Harm::Weakening(what.into()))
    }

    /// A protected resource that a deleted instance does without stays as it is, for when it is brought back.
    pub fn left_over<'m>(&self, matcher: &Matcher<'m>) -> Vec<LeftOver<'m>> {
        // So does what an unfinished upgrade has left over, until the instance is back and that goes on.
        let is_waiting = |it: &Instance| it.desired_spec().deleted || (it.is_upgrading && it.restoring.is_some());
        let is_deleted = self.instance.is_some_and(|(instance, _)| is_waiting(instance));
        let mut left_over = matcher.left_over();
        left_over.retain(|it| !(is_deleted && it.replaced_by.is_none() && it.entry.is_protected()));
        left_over
    }

    pub fn with_mandate(&self, mandate: Mandate) -> Self {
        Self { mandate, allow: self.allow.clone(), ..*self }
    }

    pub fn is_repair(&self) -> bool {
        matches!(self.mandate, Mandate::Repair)
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.mandate, Mandate::Removal(_))
    }

    /// The harm of doing without one of the resources that are left over. It fails, whatever is allowed, if that
    /// would take one of the `wanted` along.
    pub fn removal(&self, gone: &LeftOver, all: &[LeftOver], wanted: &[Entry]) -> Result<Option<Harm>, String> {
        let address = &gone.entry.address;
        let stays = |old: &&Entry| old.depends_on.contains(address) && wanted.iter().any(|it| it.is_same_thing(old));
        let is_known_outside = gone.entry.on_rotate().is_some() && gone.entry.committed.is_some();
        if let Some(server) = self.entries.values().find(stays).filter(|_| is_known_outside) {
            return Err(format!(
                "{address} would be dropped, but {} still has that password; `sutler rotate` changes it, and `movedFrom: {address}` renames it",
                server.address
            ));
        }
        let place = self.placement(gone.entry);
        let neighbours = || wanted.iter().filter(|it| !it.policy.observe && it.cluster.is_same(&gone.entry.cluster));
        let mut is_deleted = self.disposal(gone.entry) != Disposal::Release;
        if let (Placement::Namespace(name), true) = (&place, is_deleted) {
            // Under another address, the namespace lives on.
            is_deleted = neighbours().all(|entry| self.placement(entry) != place);
            let inside = neighbours().find(|entry| self.placement(entry) == Placement::Inside(name.clone()));
            if let Some(inside) = inside.filter(|_| is_deleted) {
                return Err(format!(
                    "{} would be deleted, but {} is still wanted in it",
                    gone.entry.address, inside.address
                ));
            }
        }
        let goes_anyway = |content: &Content| all.iter().any(|other| Some(other.serial) == content.serial);
        let contents = if is_deleted { self.contents(gone.entry) } else { Vec::new() };
        let along: Vec<_> = contents.into_iter().filter(|it| !goes_anyway(it)).map(|it| it.name).collect();
        let is_protected = gone.entry.is_protected();
        Ok((is_protected || !along.is_empty()).then(|| Harm::Removal { action: gone.action(), is_protected, along }))
    }

    /// The harm of changes inside a resource, each of which drops data.
    pub fn inside(&self, entry: &Entry, changes: Vec<(String, Action)>) -> Option<Harm> {
        (!changes.is_empty() && !self.is_expendable(entry)).then_some(Harm::Inside(changes))
    }

    /// What a provider may do to a resource that is wanted.
    pub fn permits(&self, entry: &Entry) -> Permits {
        Permits {
            destroy: covers(&self.allow, &entry.address) || self.is_expendable(entry),
            repair: self.mandate == Mandate::Repair || entry.is_from_spare,
            adopt: self.mandate == Mandate::Adoption,
            rollback: self.mandate == Mandate::Rollback,
        }
    }

    /// For a resource whose removal was asked for, or has passed `removal`.
    pub fn disposal(&self, entry: &Entry) -> Disposal {
        // It may hold anything, if it was there before an operation that has never succeeded.
        let is_ours_to_delete = entry.committed.is_some() || entry.provenance == Provenance::Made;
        let is_abandoned = self.mandate == Mandate::Removal(Removal::Abandon);
        if is_abandoned || entry.is_kept() || entry.policy.observe || !is_ours_to_delete {
            return Disposal::Release;
        }
        let rollback = entry.committed.is_none() && !self.is_removal();
        Disposal::Delete(Permits { destroy: true, rollback, ..Permits::default() })
    }

    /// Whether its data may be dropped with no word from the operator.
    fn is_expendable(&self, entry: &Entry) -> bool {
        match entry.committed {
            None => entry.provenance == Provenance::Made && (entry.policy.disposable || self.mandate == Mandate::Retry),
            Some(_) => entry.policy.disposable && !entry.is_protected() && self.contents(entry).is_empty(),
        }
    }

    /// The protected and kept resources that would go with it: its own record's, its bindings' and its children's.
    fn contents(&self, container: &Entry) -> Vec<Content> {
        let namespace = if let Placement::Namespace(name) = self.placement(container) { Some(name) } else { None };
        let may_host = self.may_host(container);
        if container.committed.is_none() || (namespace.is_none() && !may_host) {
            return Vec::new();
        }
        let holds = |entry: &Entry, may_use_it: bool| {
            let is_of_value = !entry.pending_deletion && (entry.is_protected() || entry.is_kept());
            match is_of_value.then(|| self.placement(entry)) {
                Some(Placement::Inside(name)) => Some(name) == namespace && entry.cluster.is_same(&container.cluster),
                Some(Placement::InServer) => may_host && may_use_it,
                _ => false,
            }
        };
        let readers = self.readers(&container.address);
        let own = self.entries.iter().filter(|(_, entry)| holds(entry, readers.contains(entry.address.as_str())));
        let mut contents: Vec<_> = own
            .map(|(serial, entry)| Content {
                name: entry.address.clone(),
                serial: (!entry.is_kept()).then_some(*serial),
            })
            .collect();
        // Which of an instance's resources its dependants use is not recorded, so any may be their server.
        let mut names = BTreeSet::new();
        let mut visit = |prefix: &str, entry: &Entry| {
            if holds(entry, true) {
                names.insert(format!("{prefix}{}", without_keys(&entry.address)));
            }
        };
        self.instance.inspect(|(instance, repository)| visit_dependants(repository, instance, "", &mut visit));
        self.made_up_binding.iter().flat_map(|it| it.values()).for_each(|entry| visit(BINDING_PREFIX, entry));
        contents.extend(names.into_iter().map(|name| Content { name, serial: None }));
        contents
    }

    fn may_host(&self, entry: &Entry) -> bool {
        self.kinds.get(&entry.kind).is_some_and(|kind| (kind.may_host)(&entry.spec))
    }

    /// The server of the instance that an entry is known to be in, if it has failed or was stopped, and is about to be
    /// deleted. Any other may come back with the entry in it, even a lost one.
    pub fn dead_server<'i>(&self, entry: &Entry, instance: &'i Instance) -> Option<&'i Entry> {
        let endpoint = |entry: &Entry| (self.kinds.get(&entry.kind)?.endpoint)(&entry.spec);
        let Some(Endpoint::Dials { host, port }) = endpoint(entry) else { return None };
        let resources = &instance.common.status.resources;
        let goes = |entry: &Entry| !entry.is_kept() && !entry.policy.observe;
        // In a namespace that stays, the host may be someone else's server.
        let goes_whole = |namespace: &str| {
            let is_it = |it: &&Entry| self.placement(it) == Placement::Namespace(namespace.into());
            resources.values().filter(is_it).any(|it| goes(it) && it.cluster.is_same(&entry.cluster))
        };
        let may_be_it = |server: &&Entry| match (endpoint(server), self.placement(server)) {
            (Some(Endpoint::Listens { port: own }), _) => {
                port == Some(own) && (host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback()))
            }
            (_, Placement::Inside(namespace)) => {
                let is_there = host.split('.').nth(1) == Some(&namespace) && server.cluster.is_same(&entry.cluster);
                is_there && self.may_host(server) && goes_whole(&namespace)
            }
            _ => false,
        };
        let mut servers = resources.values().filter(may_be_it);
        let all_go = instance.is_being_purged() && servers.clone().all(goes);
        servers.find(|server| all_go && (instance.spec.deleted || matches!(server.health, Health::Failed(_))))
    }

    fn placement(&self, entry: &Entry) -> Placement {
        match self.kinds.get(&entry.kind).map_or(Placement::Elsewhere, |kind| (kind.placement)(&entry.spec)) {
            Placement::Namespace(name) if name.is_empty() => Placement::Namespace(entry.name.clone()),
            placement => placement,
        }
    }

    /// The addresses that read or come after this one, directly or not.
    fn readers<'e>(&'e self, address: &'e str) -> BTreeSet<&'e str> {
        let mut readers = BTreeSet::from([address]);
        loop {
            let reads_any = |entry: &&Entry| entry.depends_on.iter().any(|read| readers.contains(read.as_str()));
            let more: Vec<_> = self.entries.values().filter(reads_any).map(|entry| entry.address.as_str()).collect();
            let known = readers.len();
            readers.extend(more);
            if readers.len() == known {
                return readers;
            }
        }
    }
}

fn visit_dependants(repository: &Repository, instance: &Instance, prefix: &str, visit: &mut dyn FnMut(&str, &Entry)) {
    let (of_binding, of_child) = (format!("{prefix}{BINDING_PREFIX}"), format!("{prefix}{CHILD_PREFIX}"));
    for binding in instance.bindings.keys().filter_map(|key| repository.bindings.cached(key)) {
        binding.common.status.resources.values().for_each(|entry| visit(&of_binding, entry));
    }
    let is_its_child = |child: &std::sync::Arc<Instance>| child.parent == Some(instance.reference());
    for child in instance.children.keys().filter_map(|key| repository.instances.cached(key)).filter(is_its_child) {
        child.common.status.resources.values().for_each(|entry| visit(&of_child, entry));
        visit_dependants(repository, &child, &of_child, visit);
    }
}

/// A key of a `forEach` may be another tenant's text.
pub(super) fn without_keys(address: &str) -> &str {
    address.split('[').next().unwrap_or(address)
}

/// What a later change or delete could then destroy with no word from the operator.
fn weakening(before: &Policy, after: &Policy) -> Option<&'static str> {
    let weakenings = [
        (before.keep && !after.keep, "`onDelete: keep` is dropped"),
        (before.observe, "it is no longer only observed"),
        (!before.disposable && after.disposable, "it becomes disposable"),
    ];
    weakenings.into_iter().find(|(applies, _)| *applies && !after.observe).map(|(_, what)| what)
}

impl Harm {
    pub fn of<'a>(&'a self, address: &'a str) -> impl fmt::Display + 'a {
        let verb = |action: &Action| match action {
            Action::Delete => "deleted",
            Action::Replace => "replaced",
            Action::Create | Action::Update => "changed in a way that puts data at risk",
        };
        fmt::from_fn(move |out| match self {
            Self::Removal { action, is_protected, along } => {
                write!(out, "{address} would be {}", verb(action))?;
                if *is_protected {
                    write!(out, ", and it is not disposable")?;
                }
                match along.split_at(along.len().min(NAMED)) {
                    ([], _) => Ok(()),
                    (named, []) => write!(out, ", and it would take {} along", named.join(", ")),
                    (named, rest) => {
                        write!(out, ", and it would take {} and {} more along", named.join(", "), rest.len())
                    }
                }
            }
            Self::Inside(changes) => {
                let changes: Vec<_> =
                    changes.iter().map(|(name, it)| format!("{name} would be {}", verb(it))).collect();
                write!(out, "{address}: {}", changes.join(", "))
            }
            Self::DataVersion(risk) => write!(out, "{address} would {risk}"),
            Self::Weakening(what) => write!(out, "{address} would lose protection: {what}"),
            Self::Credentials(keys) => {
                write!(out, "credentials that were handed out would change ({})", keys.join(", "))
            }
        })
    }
}
