//! What records in memory are found by, besides their keys.

use super::{ids::Owner, instance::Instance};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Term {
    /// An id or a name.
    Name(String),
    Slug(String),
    /// Live instances that every quota treats alike: of one owner, and with the same services and plans.
    Alike(Owner, Vec<[String; 4]>),
    Deleted(Owner),
    Spare,
}

impl Instance {
    pub(super) fn index_terms(&self) -> Vec<Term> {
        let owner = self.common.owner.clone();
        let mut terms = Vec::from([&self.id, &self.name, self.display_name()].map(|it| Term::Name(it.into())));
        terms.push(Term::Slug(self.common.slug.clone()));
        if self.is_spare() {
            terms.push(Term::Spare);
        } else if self.deletion.is_some() {
            terms.push(Term::Deleted(owner));
        } else if self.common.is_admitted() {
            let plans =
                self.counted_specs().map(|it| [&it.service_id, &it.plan_id, &it.service, &it.plan].map(String::clone));
            terms.push(Term::Alike(owner, plans.into()));
        }
        terms
    }
}
