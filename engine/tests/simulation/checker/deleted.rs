//! What must hold of deleted instances whose resources are kept.

use sutler_engine::InstanceFilter;

use super::*;
use crate::scenario::CopyOrder;

impl Checker {
    pub(super) fn requested_of_deleted(&mut self, id: Id, request: &Request) {
        let (now, keeps) = (Instant::now(), self.designs[0].keeps_deleted);
        for data in self.data.values_mut().filter(|data| data.may_be_of(&[id])) {
            let at = match request {
                Request::Restore { id: heir, .. } | Request::Copy(CopyOrder { id: heir, .. }) => {
                    data.heirs.push(heir);
                    continue;
                }
                Request::Delete(..) if keeps => now + KEEP_DELETED,
                _ => now,
            };
            data.may_go_at = Some(data.may_go_at.map_or(at, |earlier| earlier.min(at)));
        }
        self.purged.extend((!keeps || matches!(request, Request::Purge(..))).then_some(id));
        match request {
            Request::Restore { id: heir, .. } | Request::Copy(CopyOrder { id: heir, .. }) => self.restored.insert(heir),
            _ => self.removed.insert(id),
        };
    }

    /// Of the instances' records in the store.
    pub(super) fn stored_slugs(&self) -> BTreeSet<String> {
        self.slugs_of(Kind::Composite).into_iter().collect()
    }

    pub(super) fn live_slugs(&self, engine: &Engine) -> BTreeSet<String> {
        engine.queries.instances(&operator()).into_iter().map(|view| view.slug).collect()
    }

    pub(super) fn slugs_of(&self, kind: Kind) -> Vec<String> {
        let slug = |body: &[u8]| {
            let (_, rest) = str::from_utf8(body).ok()?.split_once(r#""common":{"slug":""#)?;
            Some(rest.split_once('"')?.0.to_owned())
        };
        self.replicas.records.lock().of(kind).map(|record| slug(&record.body).expect("a slug")).collect()
    }

    pub fn is_store_empty(&self) -> bool {
        self.stored_slugs().is_empty()
    }

    /// Once all has come to rest.
    pub(super) fn check_deleted(&mut self, engine: &Engine) -> Checked {
        let filter = InstanceFilter { standing: Some(PhaseName::Deleted), ..InstanceFilter::default() };
        let deleted = engine.queries.list(&operator(), &filter, None, None).expect("a list").whole().instances;
        let (live, bindings) = (self.live_slugs(engine), self.slugs_of(Kind::Binding));
        for view in &deleted {
            self.tally.note("deleted instance seen");
            ensure!(!live.contains(&view.slug), 9, "{} shares its resources with a live instance", view.id);
            let mut members = self.left_of(|owner| owner == view.slug);
            members
                .retain(|name| name.starts_with(&member("")) && !self.purged.iter().any(|id| view.id.starts_with(id)));
            ensure!(members.is_empty(), 2, "{} is deleted, but {members:?} can still log in", view.id);
            let twins = deleted.iter().filter(|other| other.slug == view.slug).count();
            ensure!(twins == 1, 9, "{} shares its resources with another deleted instance", view.id);
        }
        let logins = self.left_of(|owner| owner.starts_with("sb") && !bindings.iter().any(|slug| slug == owner));
        ensure!(logins.is_empty(), 2, "the logins {logins:?} have outlived their bindings");
        Ok(())
    }
}
