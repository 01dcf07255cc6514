//! The guarantees, judged from what was asked, what callers are told, and what happens in the world. It knows the
//! designs, and nothing of the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use sutler_compositions::provider::Action;
use sutler_engine::{
    ChangePlan, Engine, Error, InstanceView, OperationKind, OperationState, PhaseName, Polled, Progress, Receipt,
    RolloutState, UpdateRequest,
};
use sutler_store::Kind;
use tokio::time::Instant;

use crate::{
    design::{CHILD, Design, KEEP_DELETED, LARGE_QUOTA, PLANS, Resource, SERVER, TEAM_QUOTA, member},
    replicas::Replicas,
    run::{operator, reference},
    scenario::{BINDINGS, CHILDREN, Id, Request, SERVERS, Update},
    tally::Tally,
    world::Effect,
};

/// The error says which guarantee is broken, and how.
pub type Checked = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $number:literal, $($message:tt)+) => {
        if !$holds {
            return Err(format!("guarantee {}: {}", $number, format!($($message)+)));
        }
    };
}

pub(crate) use ensure;

// After the macro, which they use.
mod credentials;
mod deleted;
mod ledger;
mod previews;
mod settled;

pub use ledger::WAIVER;

/// An instance as its owner sees it.
#[derive(Clone)]
struct Seen {
    view: InstanceView,
    parameters: Value,
    design: Design,
}

/// What a tenant has put on a disk, under the terms of that time.
struct Data {
    id: Id,
    /// The ids that it may have gone to, by orders with `restore_from`.
    heirs: Vec<Id>,
    resource: Resource,
    /// The operator has since named it or its namespace.
    is_allowed: bool,
    /// From when on a delete or a purge lets it go.
    may_go_at: Option<Instant>,
    /// The operation after which its instance last wanted it.
    wanted_after: String,
}

impl Data {
    fn may_be_of(&self, ids: &[Id]) -> bool {
        self.heirs.iter().chain([&self.id]).any(|id| ids.contains(id))
    }
}

pub struct Checker {
    replicas: Arc<Replicas>,
    /// By version.
    pub designs: Vec<Design>,
    pub tally: Tally,
    /// Accepted operations that have not been seen to end.
    pending: Vec<Receipt>,
    /// By the disk's uid.
    data: BTreeMap<u64, Data>,
    /// Protected data that was destroyed, until it is known whether its operation claims to have been undone.
    destroyed: Vec<(String, Data)>,
    /// As last handed out, by instance and binding.
    credentials: BTreeMap<(Id, Id), Value>,
    /// The instances for which the operator has allowed new credentials.
    may_get_credentials: BTreeSet<Id>,
    /// Slugs whose things someone else has changed since all was last settled, or has ever removed.
    tampered: BTreeSet<String>,
    robbed: BTreeSet<String>,
    /// The instances that have had a delete or an unbind requested.
    removed: BTreeSet<Id>,
    /// The ids that were ordered with `restore_from`.
    restored: BTreeSet<Id>,
    /// The instances that have had a delete requested which keeps nothing.
    purged: BTreeSet<Id>,
    /// A forced delete has met an outage, and so may give up on a login.
    pub may_leave_logins: bool,
    /// Since the last preview.
    effects: Vec<Effect>,
    ledger: ledger::Ledger,
}

fn all_ids() -> impl Iterator<Item = Id> {
    SERVERS.into_iter().chain(CHILDREN)
}

fn generation(progress: &Progress) -> (&str, u64) {
    let (rest, number) = progress.operation.rsplit_once('.').expect("a token");
    (rest.split_once('.').expect("a token").1, number.parse().expect("a token"))
}

fn claims_no_change(progress: &Progress) -> bool {
    ["the change was rolled back", "nothing was changed"].iter().any(|words| progress.description.ends_with(words))
}

impl Checker {
    pub fn new(replicas: Arc<Replicas>, design: Design) -> Self {
        let (tally, pending, data, destroyed, credentials, may_get_credentials, tampered, robbed, removed, effects) =
            Default::default();
        let designs = vec![design];
        Self {
            replicas,
            designs,
            tally,
            pending,
            data,
            destroyed,
            credentials,
            may_get_credentials,
            tampered,
            robbed,
            removed,
            restored: BTreeSet::new(),
            purged: BTreeSet::new(),
            may_leave_logins: false,
            effects,
            ledger: Default::default(),
        }
    }

    /// A request counts from when it is sent, since one that is never answered may have been stored.
    pub fn requested(&mut self, request: &Request) {
        self.requested_of_ledger(request);
        let (ids, allow) = match request {
            Request::Update(Update { id, allow, .. }) | Request::Switch(id, _, allow) => (vec![*id], allow),
            Request::Rollout(allow) => (SERVERS.into(), allow),
            Request::Unbind(id, _) => return self.removed.extend([id]),
            Request::Delete(id, _) | Request::Purge(id, _) | Request::Restore { from: id, .. } => {
                return self.requested_of_deleted(id, request);
            }
            _ => return,
        };
        let may_be_parent = |id: &Id| *id == SERVERS[0] || self.restored.contains(id);
        let children = if ids.iter().any(may_be_parent) { &CHILDREN[..] } else { &[] };
        if allow.iter().any(|name| name == "credentials") {
            self.may_get_credentials.extend(ids.iter().chain(children));
        }
        for data in self.data.values_mut() {
            let names =
                |prefix: &str, slot: usize| allow.iter().any(|name| name.starts_with(&format!("{prefix}r{slot}")));
            let (slot, in_namespace) = (data.resource.slot, data.resource.in_namespace);
            data.is_allowed |= data.may_be_of(&ids) && (names("", slot) || (in_namespace && names("", 0)));
            data.is_allowed |= data.may_be_of(children) && names("child/", slot);
        }
    }

    pub fn answered(&mut self, answer: sutler_engine::Result<Option<Receipt>>) {
        match answer {
            Ok(receipt) => self.pending.extend(receipt.filter(|it| it.progress.state == OperationState::InProgress)),
            Err(Error::QuotaExceeded(_)) => self.tally.note("quota used up"),
            Err(_) => self.tally.note("request refused"),
        }
    }

    pub fn tampered_with(&mut self, slug: String, removed: bool) {
        self.robbed.extend(removed.then(|| slug.clone()));
        self.tampered.insert(slug);
    }

    /// After each step.
    pub async fn check(&mut self) -> Checked {
        let chaos = self.replicas.chaos.clone();
        let engine = self.replicas.engine(0).await.1;
        let all = async {
            self.check_effects()?;
            self.check_journal()?;
            self.check_limits(&engine).await?;
            self.check_operations(&engine).await?;
            self.check_credentials(&engine).await
        };
        chaos.suspended(all).await
    }

    async fn see(&self, engine: &Engine, id: &str) -> Option<Seen> {
        loop {
            let (view, parameters) = engine.queries.instance_with_parameters(&operator(), &reference(id)).await.ok()?;
            // Time may have passed while its revision was loaded.
            if engine.queries.instance(&operator(), &reference(id)).await.ok()? == view {
                let version: usize = view.version.as_ref().and_then(|it| it.parse().ok()).expect("a version");
                let design = if view.service == CHILD { Design::of_child() } else { self.designs[version].clone() };
                return Some(Seen { view, parameters: parameters.into(), design });
            }
        }
    }

    /// Guarantees 1 and 5.
    fn check_effects(&mut self) -> Checked {
        let mut world = self.replicas.world.lock();
        ensure!(world.unintended.is_empty(), 1, "{:?} was made before its intent was stored", world.unintended);
        for effect in world.effects.drain(..) {
            let destroys = matches!(effect.action, Action::Delete | Action::Replace);
            self.robbed.extend(effect.along_with.is_some().then(|| effect.thing.owner.clone()));
            if let Some(data) = destroys.then(|| self.data.remove(&effect.thing.uid)).flatten() {
                let Data { resource, is_allowed, may_go_at, .. } = data;
                let is_delete_requested = may_go_at.is_some_and(|at| at <= effect.at);
                let is_replaced = effect.action == Action::Replace;
                let is_requested = is_allowed
                    || (resource.disposable && (is_replaced || !resource.keep))
                    || (is_delete_requested && !resource.keep);
                ensure!(is_requested, 5, "the data in {} of {} is gone: {effect:?}", resource.address(), data.id);
                self.tally.note("data destroyed on request");
                if is_delete_requested && self.designs[0].keeps_deleted {
                    self.tally.note("data purged in time");
                }
                if !resource.disposable && !is_delete_requested && !CHILDREN.contains(&data.id) {
                    self.destroyed.push((effect.name.clone(), data));
                }
            }
            self.effects.push(effect);
        }
        Ok(())
    }

    /// Guarantee 9. None of these reads waits, so together they show one moment.
    async fn check_limits(&self, engine: &Engine) -> Checked {
        let mut views = Vec::new();
        for id in all_ids() {
            views.extend(engine.queries.instance(&operator(), &reference(id)).await);
        }
        let count = |counts: &dyn Fn(&InstanceView) -> bool| views.iter().filter(|view| counts(view)).count();
        ensure!(views.len() <= TEAM_QUOTA, 9, "the team has {} instances", views.len());
        ensure!(count(&|it| it.plan == PLANS[1]) <= LARGE_QUOTA, 9, "the team has too many large instances");
        for view in &views {
            ensure!(count(&|it| it.name == view.name) == 1, 9, "two instances are named {}", view.name);
            let is_parent = |it: &InstanceView| {
                Some(&it.id) == view.parent.as_ref() && it.last_operation.kind != OperationKind::Delete
            };
            ensure!(view.parent.is_none() || count(&is_parent) == 1, 9, "the parent of {} is deleted", view.id);
        }
        Ok(())
    }

    /// Guarantees 1 and 2: an accepted operation is known to every replica, and what it reports is so.
    async fn check_operations(&mut self, engine: &Engine) -> Checked {
        for receipt in std::mem::take(&mut self.pending) {
            let Receipt { subject, progress: accepted, .. } = &receipt;
            let (slug, id) = (generation(accepted).0, &subject.instance().id);
            let seen = self.see(engine, id).await;
            let progress = match engine.queries.poll(&operator(), subject, Some(&accepted.operation)).await {
                Ok(Polled::Is(progress)) if progress.state == OperationState::InProgress => {
                    self.pending.push(receipt);
                    continue;
                }
                Ok(Polled::Is(progress)) => progress,
                Ok(Polled::Gone) => {
                    let is_passed_on = self.stored_slugs().contains(slug) && self.designs[0].keeps_deleted;
                    let left = self.left_of(|owner| owner == slug && !is_passed_on);
                    let is_member = self.replicas.world.lock().things.contains_key(&member(slug));
                    let is_purged = self.purged.contains(id.as_str());
                    ensure!(!is_member || is_purged, 2, "{subject:?} is reported as gone, but is still a member");
                    ensure!(left.is_empty(), 2, "{subject:?} is reported as gone, but {left:?} is still there");
                    continue;
                }
                Err(error) => {
                    // A replica that never saw a record cannot tell how its operations ended, once it is removed.
                    let was_removed = self.removed.iter().any(|removed| id.starts_with(removed));
                    ensure!(was_removed, 1, "the accepted {} of {subject:?} is unknown: {error}", accepted.kind);
                    continue;
                }
            };
            if progress.state == OperationState::Failed {
                ensure!(
                    !progress.description.is_empty(),
                    2,
                    "the {} of {subject:?} failed for no cause",
                    progress.kind
                );
                self.tally.note(match () {
                    () if progress.description.ends_with("rolled back") => "update rolled back",
                    () if progress.refused => "operation refused",
                    () => "operation failed",
                });
                continue;
            }
            self.tally.note("operation succeeded");
            if progress.kind == OperationKind::Create && generation(&progress).1 > 1 {
                self.tally.note("deleted instance brought back");
            }
            let is_fresh = |it: &Seen| it.view.last_operation == progress && it.view.standing == PhaseName::Ready;
            if let Some(seen) = seen.filter(|it| is_fresh(it) && !self.tampered.contains(slug)) {
                self.check_built(&seen)?;
            }
        }
        Ok(())
    }

    /// Guarantee 2: all that its design wants is there, as wanted and ready.
    fn check_built(&self, Seen { view, parameters, design }: &Seen) -> Checked {
        let world = self.replicas.world.lock();
        for resource in design.wanted(parameters) {
            let (address, id) = (resource.address(), &view.id);
            let settings = world.things.get(&resource.name(&view.slug)).map(|thing| &thing.settings);
            let is_right = settings.is_some_and(|settings| {
                settings["mode"] == "ok"
                    && settings["tampered"].is_null()
                    && settings["stopped"] != true
                    && settings["format"] == resource.other_format
                    && settings["size"] == usize::from(view.plan == PLANS[1])
                    && (resource.kind() != "app" || settings["level"] == parameters["level"].as_u64().unwrap_or(0))
            });
            ensure!(is_right, 2, "{id} is reported as ready with {parameters}, but its {address} has {settings:?}");
        }
        Ok(())
    }

    /// The things of these owners, but for those that some design says to keep.
    fn left_of(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<String> {
        let world = self.replicas.world.lock();
        let is_chosen = |owner: &str| is_chosen(owner) && !(self.may_leave_logins && owner.starts_with("sb"));
        let kept = || self.designs.iter().flat_map(|design| &design.resources).filter(|resource| resource.keep);
        let left = world
            .things
            .iter()
            .filter(|(name, it)| is_chosen(&it.owner) && kept().all(|kept| kept.name(&it.owner) != **name));
        left.map(|(name, _)| name.clone()).collect()
    }

    pub async fn existing(&self, ids: &[Id]) -> Vec<Id> {
        let (engine, mut existing) = (self.replicas.engine(0).await.1, Vec::new());
        for id in ids {
            existing.extend(engine.queries.instance(&operator(), &reference(id)).await.map(|_| *id));
        }
        existing
    }

    /// Guarantee 1: once all is deleted, nothing is left in the world or in the store.
    pub fn check_empty(&self) -> Checked {
        let records = self.replicas.records.lock();
        let left = records.of(Kind::Composite).chain(records.of(Kind::Binding)).next();
        ensure!(
            left.is_none(),
            1,
            "a record is left: {}",
            left.map(|it| String::from_utf8_lossy(&it.body)).unwrap_or_default()
        );
        let left = self.left_of(|_| true);
        ensure!(left.is_empty(), 1, "{left:?} is left behind");
        Ok(())
    }
}
