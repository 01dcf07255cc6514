//! Walks a composition over what its resources last showed, touching none of them. That is how a binding, a child
//! and a preview read an instance, and how a delete gets current logins.

use sutler_compositions::{
    provider::Result,
    walk::{Known, Walk},
};

use crate::{
    Engine,
    matching::{Entries, Matcher, Site},
    record::{Binding, Instance},
    shelf::Pinned,
};

/// Gives the entries that the walk reached, with their specs evaluated anew.
pub(crate) fn replay(walk: &mut Walk, site: Site, entries: &Entries) -> Entries {
    let mut matcher = Matcher::new(site, entries);
    let mut reached = Entries::new();
    loop {
        let batch = walk.advance();
        if batch.is_empty() {
            return reached;
        }
        for wanted in batch {
            let Ok(claim) = matcher.claim(&wanted) else { continue };
            let found = claim.stored.map(|stored| (claim.serial, stored)).or(claim.replaces);
            let Some((serial, stored)) = found.filter(|(_, stored)| stored.kind == wanted.kind) else { continue };
            if let Some(readable) = &stored.readable {
                walk.add_secrets(&stored.secrets);
                walk.settle(&wanted.address, Known::Live(readable.clone()));
            }
            let mut entry = stored.clone();
            entry.identity = (claim.kind.identity)(&wanted.spec, &entry.name);
            entry.cluster = claim.entry.cluster;
            entry.secrets.extend(walk.secrets().within(&wanted.spec));
            entry.spec = wanted.spec;
            reached.insert(serial, entry);
        }
    }
}

impl Engine {
    pub(crate) fn site<'a>(&'a self, instance: &'a Instance, slug: &'a str, pinned: &'a Pinned) -> Site<'a> {
        Site { kinds: &self.kinds, slug, revision: &pinned.digest[..16], cluster: instance.cluster.as_deref() }
    }

    /// `pinned` is the instance's own revision.
    pub(crate) async fn replay_instance<'a>(
        &'a self,
        instance: &Instance,
        pinned: &'a Pinned,
    ) -> Result<(Walk<'a>, Entries)> {
        let gathered = self.gather(instance, &instance.spec, pinned).await?;
        let mut walk = Walk::instance(&pinned.revision.blueprint, &self.kinds, gathered.inputs);
        let reached =
            replay(&mut walk, self.site(instance, &instance.work.slug, pinned), &instance.work.status.resources);
        Ok((walk, reached))
    }
}

impl Binding {
    /// The binding's own walk, which goes on from its instance's.
    pub(crate) fn walk<'a>(&self, instance: &Walk<'a>, pinned: &Pinned) -> Walk<'a> {
        let params = pinned.binding_params(&self.params);
        let secrets = pinned.binding_schema.secrets(&params);
        instance.binding(self.scope(params), &secrets)
    }
}
