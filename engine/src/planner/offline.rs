//! The gate's answer to an update of a made-up order, for a catalog's tests.

use serde_json::Value;
use sutler_catalog::Revision;
use sutler_compositions::{
    kind::Kinds,
    walk::{DesiredResource, Outcome},
};

use super::{
    credentials::{foreseen_harm, weakening},
    gate::{Gate, Harm, covers},
    matching::{MatchScope, Matcher},
    upgrade::upgrade_objections,
};
use crate::records::{BINDING_PREFIX, CREDENTIALS, Entries, Entry};

/// The resources of an instance or a binding, as if its order had succeeded and it were to move to `target`.
pub struct Baseline<'a> {
    target: MatchScope<'a>,
    entries: Entries,
    prefix: &'static str,
}

impl<'a> Baseline<'a> {
    pub fn new<'d>(
        kinds: &'a Kinds,
        (slug, in_binding): (&'a str, bool),
        [current, target]: [&'a Revision; 2],
        resources: impl Iterator<Item = &'d DesiredResource>,
    ) -> Result<Self, String> {
        let scope =
            |it: &'a Revision| MatchScope { kinds, slug, revision: &it.plan_id, cluster: it.cluster.as_deref() };
        let (none, mut entries) = (Entries::default(), Entries::default());
        let mut matcher = Matcher::new(scope(current), &none);
        for desired in resources {
            let matched = matcher.pair(desired).map_err(|cause| format!("{}: {cause}", desired.address))?;
            entries.insert(matched.serial, Entry { committed: Some(desired.policy.clone()), ..matched.entry });
        }
        Ok(Self { target: scope(target), entries, prefix: if in_binding { BINDING_PREFIX } else { "" } })
    }

    /// The default name of its outside thing, and the spec that counts. One that is moved keeps its name, and what is
    /// set only once keeps its value.
    pub fn identify(&self, desired: &DesiredResource) -> Option<(String, Value)> {
        let matched = Matcher::new(self.target, &self.entries).pair(desired).ok()?;
        let (mut spec, whole) = (matched.entry.spec, matched.kind.generated.then_some(""));
        for pointer in desired.policy.ignore_changes.iter().map(String::as_str).chain(whole) {
            if let Some((new, old)) =
                spec.pointer_mut(pointer).zip(matched.stored.and_then(|it| it.spec.pointer(pointer)))
            {
                new.clone_from(old);
            }
        }
        Some((matched.entry.name, spec))
    }

    /// Why the change to `wanted` would be refused. `inside` gets the old and the new address of a resource that stays
    /// and may lose no data, and gives what its provider would object to.
    pub fn objections<'d>(
        &self,
        binding: Option<&Self>,
        (wanted, undecided): (impl Iterator<Item = &'d DesiredResource>, &[String]),
        inside: impl Fn(&str, &str) -> Vec<String>,
    ) -> Vec<String> {
        let (gate, prefix) =
            (Gate::offline(self.target.kinds, &self.entries, binding.map(|it| &it.entries)), self.prefix);
        let said = |address: &str, harm: Harm| harm.of(&format!("{prefix}{address}")).to_string();
        let (mut matcher, mut entries, mut found) = (Matcher::new(self.target, &self.entries), Vec::new(), Vec::new());
        for desired in wanted {
            let named = |cause: String| format!("{prefix}{}: {cause}", desired.address);
            let matched = match matcher.pair(desired) {
                Ok(matched) => matched,
                Err(cause) => {
                    found.push(named(cause));
                    continue;
                }
            };
            found.extend(gate.weakening(&matched).map(|harm| said(&desired.address, harm)));
            let stays = matched.stored.filter(|_| !desired.policy.observe && !gate.permits(&matched.entry).destroy);
            found.extend(stays.into_iter().flat_map(|old| inside(&old.address, &desired.address)).map(named));
            entries.push(matched.entry);
        }
        let mut left_over = gate.left_over(&matcher);
        left_over.retain(|it| it.replaced_by.is_some() || !covers(undecided, &it.entry.address));
        for gone in &left_over {
            match gate.removal(gone, &left_over, &entries) {
                Ok(harm) => found.extend(harm.map(|harm| said(gone.address(), harm))),
                Err(problem) => found.push(format!("{prefix}{problem}")),
            }
        }
        found
    }
}

/// Why the change would be refused, apart from its resources. `answers` are of a binding that was made before it.
pub fn revision_objections([current, target]: [&Revision; 2], answers: Option<[&Outcome; 2]>) -> Vec<String> {
    let harms = answers.into_iter().flat_map(|answers| [foreseen_harm(answers, target), weakening(current, target)]);
    harms.flatten().map(|harm| harm.of(CREDENTIALS).to_string()).chain(upgrade_objections(current, target)).collect()
}
