//! Limits on how many instances there may be: quotas, and one to each name in a team. A limit has a record, in which
//! instances reserve their places.

use std::sync::Arc;

use serde_json::json;
use sutler_catalog::{Catalog, Quota, QuotaScope};

use super::{Repository, cache::Contents, dependants::ADMISSION_TIME};
use crate::records::{Instance, NATIVE_PLATFORM, Origin, Owner, Places, Reservation, Reservations, Spec, Term, key_of};
use crate::support::{Error, Result, later};

/// How many holders of places are read from the store before an instance is refused.
const HOLDERS_CONFIRMED: usize = 64;

/// Why no place was reserved.
enum Obstacle {
    /// This replica has yet to hear of the changes up to this version.
    Lag(u64),
    /// With some of the holders: those that have a place in the record, and then the keys of others.
    Full(Places, Vec<String>),
}

enum Limit<'a> {
    /// For one organization or space.
    Quota(&'a Quota, Owner, &'a Catalog),
    /// People address native instances by name, so an order that is run twice must not make a twin. Other platforms
    /// have their own rules for names.
    Name(&'a Instance),
}

fn passes(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}

fn binds(rule: &Quota, owner: &Owner) -> bool {
    passes(&rule.platform, &owner.platform)
        && passes(&rule.organization, &owner.organization)
        && passes(&rule.space, &owner.space)
}

fn covers(rule: &Quota, spec: &Spec, catalog: &Catalog) -> bool {
    let (service, plan) = spec.names_in(catalog);
    passes(&rule.service, service) && passes(&rule.plan, plan)
}

/// The organization or space for which the rule counts the instance.
pub(crate) fn counted_for(rule: &Quota, instance: &Instance, catalog: &Catalog) -> Option<Owner> {
    let counts = instance.counted_specs().into_iter().any(|it| covers(rule, it, catalog));
    (counts && instance.deletion.is_none() && !instance.is_internal() && binds(rule, &instance.common.owner))
        .then(|| account(rule, &instance.common.owner))
}

pub(crate) fn account(rule: &Quota, owner: &Owner) -> Owner {
    match rule.per {
        QuotaScope::Organization => Owner { space: String::new(), ..owner.clone() },
        QuotaScope::Space => owner.clone(),
    }
}

impl<'a> Limit<'a> {
    /// Those that the instance comes under with some plan.
    fn all(catalog: &'a Catalog, instance: &'a Instance) -> impl Iterator<Item = Self> {
        let owner = &instance.common.owner;
        let is_named = owner.platform == NATIVE_PLATFORM && instance.name != instance.id;
        let name = (is_named && instance.common.origin == Origin::Ordered).then_some(Self::Name(instance));
        let quotas = catalog.environment.quotas.iter().filter(|rule| binds(rule, owner));
        name.into_iter()
            .chain(quotas.map(|rule| Self::Quota(rule, account(rule, owner), catalog)))
            .filter(|_| instance.deletion.is_none() && !instance.is_internal())
    }

    fn covers(&self, spec: &Spec) -> bool {
        match self {
            Self::Quota(rule, _, catalog) => covers(rule, spec, catalog),
            Self::Name(_) => true,
        }
    }

    fn counts(&self, instance: &Instance) -> bool {
        match self {
            Self::Quota(rule, account, catalog) => counted_for(rule, instance, catalog).as_ref() == Some(account),
            Self::Name(named) => {
                instance.name == named.name
                    && instance.common.owner == named.common.owner
                    && instance.deletion.is_none()
            }
        }
    }

    fn is_held_by(&self, instance: &Instance) -> bool {
        instance.common.is_admitted() && self.counts(instance)
    }

    /// How many instances hold a place by their own records, and the first few of them.
    fn holders<'c>(&self, instances: &'c Contents<Instance>) -> (usize, Vec<&'c Arc<Instance>>) {
        let (mut count, mut some) = (0, Vec::new());
        match self {
            Self::Name(named) => {
                some.extend(instances.with(&Term::Name(named.name.clone())).filter(|it| self.is_held_by(it)));
                count = some.len();
            }
            Self::Quota(rule, own, _) => {
                let is_own = |term: &Term| matches!(term, Term::Alike(owner, _) if account(rule, owner) == *own);
                let groups =
                    instances.groups(Term::Alike(own.clone(), Vec::new())).take_while(|(term, _)| is_own(term));
                for mut alike in groups.map(|(_, alike)| alike.peekable()) {
                    if alike.peek().is_some_and(|it| self.is_held_by(it)) {
                        count += alike.len();
                        some.extend(alike.take(HOLDERS_CONFIRMED - some.len()));
                    }
                }
            }
        }
        (count, some)
    }

    fn key(&self) -> String {
        key_of(&match self {
            Self::Quota(rule, account, _) => json!([account, rule.space, rule.service, rule.plan]),
            Self::Name(named) => json!([named.common.owner, named.name]),
        })
    }

    fn most(&self) -> usize {
        match self {
            Self::Quota(rule, ..) => rule.limit as usize,
            Self::Name(_) => 1,
        }
    }

    fn exceeded(&self) -> Error {
        let rule = match self {
            Self::Quota(rule, ..) => rule,
            Self::Name(Instance { name, common, .. }) => {
                let team = &common.owner.organization;
                return Error::Conflict(format!("team {team} has an instance named '{name}' already"));
            }
        };
        let service = rule.service.as_deref().unwrap_or("any service");
        let plan = rule.plan.as_ref().map(|plan| format!(", plan {plan},")).unwrap_or_default();
        let per = match rule.per {
            QuotaScope::Organization => "organization or team",
            QuotaScope::Space => "space",
        };
        let limit = rule.limit;
        if limit == 0 {
            let plan = plan.trim_end_matches(',');
            return Error::QuotaExceeded(format!("the quota allows this {per} no instances of {service}{plan}"));
        }
        Error::QuotaExceeded(format!("the quota of {limit} instances of {service}{plan} for each {per} is used up"))
    }
}

impl Repository {
    pub fn is_limited(&self, instance: &Instance) -> bool {
        Limit::all(&self.catalog(), instance).any(|limit| limit.covers(&instance.spec))
    }

    /// Whether a new instance would be refused now. From memory.
    pub fn is_over_limit(&self, instance: &Instance) -> bool {
        let is_full = |limit: Limit| self.instances.view(|all| limit.holders(all).0) >= limit.most();
        Limit::all(&self.catalog(), instance).filter(|limit| limit.covers(&instance.spec)).any(is_full)
    }

    /// Reserves a place under each limit that covers `spec` and does not count the instance yet.
    pub async fn reserve(&self, instance: &Instance, spec: &Spec, generation: u64) -> Result<()> {
        self.reserve_as(instance, instance, spec, generation).await
    }

    /// `instance` is `stored` with the name and owner that it is about to get.
    pub async fn reserve_as(&self, stored: &Instance, instance: &Instance, spec: &Spec, generation: u64) -> Result<()> {
        let catalog = self.catalog();
        let is_new = |limit: &Limit| limit.covers(spec) && !(stored.common.is_admitted() && limit.counts(stored));
        for limit in Limit::all(&catalog, instance).filter(is_new).collect::<Vec<_>>() {
            let place = Reservation { slug: instance.common.uid(), generation, at: self.clock.now() };
            self.take_place(&limit, &instance.key(), &place).await?;
        }
        Ok(())
    }

    /// What `reserve_as` would say to all of these now. From memory.
    pub fn foresee_limits(&self, moves: &[(Arc<Instance>, Instance)]) -> Result<()> {
        let catalog = self.catalog();
        for (stored, moved) in moves {
            for limit in Limit::all(&catalog, moved).filter(|limit| limit.counts(moved) && !limit.counts(stored)) {
                let coming =
                    moves.iter().filter(|(stored, moved)| limit.counts(moved) && !limit.counts(stored)).count();
                if self.instances.view(|all| limit.holders(all).0) + coming > limit.most() {
                    return Err(limit.exceeded());
                }
            }
        }
        Ok(())
    }

    async fn take_place(&self, limit: &Limit<'_>, key: &str, place: &Reservation) -> Result<()> {
        let (mut stale, mut caught_up) = (None, (0, 0));
        loop {
            let record = limit.key();
            let tried = self.reservations.upsert(&record, |stored| {
                let known = match self.instances.followed() {
                    followed if followed >= stored.known_at => followed,
                    _ if stored.known_at == caught_up.0 => caught_up.1,
                    _ => return Ok(Some(Obstacle::Lag(stored.known_at))),
                };
                let mut next = stored.clone();
                next.places.retain(|holder, it| {
                    holder != key && stale.as_ref().and_then(|all: &Places| all.get(holder)) != Some(it)
                });
                let obstacle = self.instances.view(|all| make_room(limit, all, key, &mut next, known));
                if obstacle.is_none() {
                    next.places.insert(key.to_owned(), place.clone());
                    *stored = next;
                }
                Ok(obstacle)
            });
            match tried.await? {
                None => return Ok(()),
                Some(Obstacle::Lag(version)) => caught_up = (version, self.instances.catch_up(version).await?),
                Some(Obstacle::Full(..)) if stale.is_some() => return Err(limit.exceeded()),
                Some(Obstacle::Full(places, others)) => {
                    // A place that was freed before this record was stored must count as free.
                    self.instances.catch_up(self.instances.view(|all| all.get(key).map_or(0, |(it, _)| *it))).await?;
                    for other in others {
                        self.instances.fresh(&other).await?;
                    }
                    stale = Some(self.stale(limit, places).await?);
                }
            }
        }
    }

    async fn stale(&self, limit: &Limit<'_>, places: Places) -> Result<Places> {
        let mut stale = Places::new();
        for (key, place) in places {
            let holder = self.instances.fresh(&key).await?;
            let is_following = self.is_being_transferred(holder.as_deref()).await?;
            // It may have followed its parent since it was read.
            let holder = if holder.as_ref().is_some_and(|it| it.parent.is_some()) {
                self.instances.fresh(&key).await?
            } else {
                holder
            };
            let is_live = holder.is_some_and(|holder| {
                let is_same = holder.common.uid() == place.slug;
                let is_coming = holder.common.operation.generation < place.generation
                    && self.clock.now() < later(place.at, ADMISSION_TIME);
                (limit.counts(&holder) && (is_same || holder.common.is_admitted()))
                    || (is_same && (is_coming || is_following))
            });
            stale.extend((!is_live).then_some((key, place)));
        }
        Ok(stale)
    }

    /// Frees its places, but for those that it still needs as `staying`.
    pub async fn unreserve(&self, gone: &Instance, staying: Option<&Instance>) {
        let catalog = self.catalog();
        let is_needed = |limit: &Limit| staying.is_some_and(|it| limit.counts(it));
        let keys: Vec<_> =
            Limit::all(&catalog, gone).filter(|limit| !is_needed(limit)).map(|limit| limit.key()).collect();
        for key in keys {
            let leave = |taken: &mut Reservations| {
                taken.places.retain(|_, place| place.slug != gone.common.uid());
                Ok(())
            };
            let _ = self.reservations.upsert(&key, leave).await;
        }
    }
}

/// Drops the places that their holders' records have shown by version `known`, and tells if none is free for `key`.
fn make_room(
    limit: &Limit,
    instances: &Contents<Instance>,
    key: &str,
    reserved: &mut Reservations,
    known: u64,
) -> Option<Obstacle> {
    let holder = |key: &str| instances.get(key).filter(|(_, it)| limit.is_held_by(it));
    let before = reserved.places.len();
    reserved.places.retain(|key, place| {
        !holder(key).is_some_and(|(version, it)| {
            *version <= known && it.common.uid() == place.slug && it.common.operation.generation >= place.generation
        })
    });
    if reserved.places.len() < before || reserved.known_at > known {
        reserved.known_at = known;
    }
    let (held, some) = limit.holders(instances);
    let coming = reserved.places.keys().filter(|key| holder(key).is_none()).count();
    (held + coming - usize::from(holder(key).is_some()) >= limit.most())
        .then(|| Obstacle::Full(reserved.places.clone(), some.into_iter().map(|it| it.key()).collect()))
}
