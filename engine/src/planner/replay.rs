//! Walks a composition over what its resources last showed, touching none of them. That is how a binding, a child
//! and a preview read an instance, and how a delete gets current logins.

use sutler_compositions::{
    provider::Result,
    walk::{Known, Walk},
};

use super::{
    Planner,
    inputs::Gathered,
    logins::Logins,
    matching::{MatchScope, Matcher},
    rotating::Rotating,
};
use crate::records::{Binding, Entries, Instance};
use crate::repository::LoadedRevision;

/// Gives the entries that the walk reached, with their specs evaluated anew.
pub(crate) fn replay(walk: &mut Walk, scope: MatchScope, entries: &Entries) -> Entries {
    let mut matcher = Matcher::new(scope, entries);
    let mut reached = Entries::default();
    loop {
        let batch = walk.advance();
        if batch.is_empty() {
            return reached;
        }
        for desired in batch {
            let Ok(matched) = matcher.pair(&desired) else { continue };
            let found = matched.stored.map(|stored| (matched.serial, stored)).or(matched.replaces);
            let Some((serial, stored)) = found.filter(|(_, stored)| stored.kind == desired.kind) else { continue };
            if let Some(readable) = &stored.readable {
                walk.add_secrets(&stored.secrets);
                walk.settle(&desired.address, Known::Live(readable.clone()));
            }
            let mut entry = stored.clone();
            entry.identity = (matched.kind.identity)(&desired.spec, &entry.name);
            entry.cluster = matched.entry.cluster;
            entry.secrets.extend(walk.secrets().within(&desired.spec));
            entry.spec = desired.spec;
            reached.insert(serial, entry);
        }
    }
}

pub(crate) struct Replayed<'a> {
    pub walk: Walk<'a>,
    pub entries: Entries,
    pub logins: Logins,
    pub rotating: Rotating,
}

impl Planner {
    pub fn scope<'a>(&'a self, instance: &'a Instance, slug: &'a str, loaded: &'a LoadedRevision) -> MatchScope<'a> {
        MatchScope { kinds: &self.kinds, slug, revision: &loaded.digest[..16], cluster: instance.cluster.as_deref() }
    }

    /// `loaded` is the instance's own revision.
    pub async fn replay_instance<'a>(
        &'a self,
        instance: &Instance,
        loaded: &'a LoadedRevision,
    ) -> Result<Replayed<'a>> {
        Ok(self.replay_over(self.gather(instance, &instance.spec, loaded).await?, instance, loaded))
    }

    /// As far as `binding_walk` needs it.
    pub async fn replay_for_binding<'a>(
        &'a self,
        instance: &Instance,
        loaded: &'a LoadedRevision,
    ) -> Result<Replayed<'a>> {
        Ok(self.replay_over(self.gather_for_binding(instance, loaded).await?, instance, loaded))
    }

    fn replay_over<'a>(&'a self, gathered: Gathered, instance: &Instance, loaded: &'a LoadedRevision) -> Replayed<'a> {
        let Gathered { inputs, mut rotating, .. } = gathered;
        let (status, mut logins) = (&instance.common.status, Logins::of(&inputs));
        instance.rotating_passwords().for_each(|entry| logins.add_password(entry));
        let mut walk = Walk::instance(&loaded.revision.blueprint, &self.kinds, inputs);
        let entries = replay(&mut walk, self.scope(instance, &instance.common.slug, loaded), &status.resources);
        rotating.add_readings(self, &status.resources);
        Replayed { walk, entries, logins, rotating }
    }
}

/// A binding's own walk, which goes on from its instance's.
pub(crate) fn binding_walk<'a>(binding: &Binding, instance: &Walk<'a>, loaded: &LoadedRevision) -> Walk<'a> {
    let params = loaded.binding_params(&binding.params);
    let secrets = loaded.binding_schema.secrets(&params);
    instance.binding(binding.scope(params), &secrets)
}
