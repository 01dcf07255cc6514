//! The guarantees, judged from the records and the world.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use sutler_engine::{AuditEntry, AuditFilter, AuditOutcome, Engine, Error, RolloutState, UsageFilter};
use sutler_store::Kind;

use super::{
    catalog::{QUOTA, Shape},
    history::{History, is_being_deleted, is_live, is_spare, text},
    scenario::TEAMS,
};
use crate::{
    checker::{Checked, ensure},
    replicas::{Replicas, TIMEOUT},
    run::{operator, reference},
    tally::Tally,
};

/// The longest that a write is on its way, at both ends of a period.
const DELAYS: f64 = 3.1;

pub struct Checker {
    replicas: Arc<Replicas>,
    pub tally: Tally,
    pub history: History,
    /// By slug: the latest data version that its server has run with.
    versions: BTreeMap<String, String>,
}

fn password(record: &Value) -> Option<&str> {
    let mut entries = record["common"]["status"]["resources"].as_object()?.values();
    entries.find(|entry| entry["address"] == "admin")?["readable"]["value"].as_str()
}

fn team(record: &Value) -> &Value {
    &record["common"]["owner"]["organization"]
}

fn uses(record: &Value) -> impl Iterator<Item = &Value> {
    record["spec"]["uses"].as_object().into_iter().flat_map(|uses| uses.values())
}

fn is_ready(record: &Value) -> bool {
    let common = &record["common"];
    let is_at_rest = common["operation"]["outcome"] != "running" && common["operation"]["task"]["delete"].is_null();
    is_live(record) && is_at_rest && common["status"]["condition"] == "ready" && record["restoring"].is_null()
}

impl Checker {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        Self { replicas, tally: Tally::default(), history: History::default(), versions: BTreeMap::new() }
    }

    pub fn refused(&mut self, refusal: &Error) {
        match refusal {
            Error::Invalid(cause) if cause.contains("cycle") => self.tally.note("cycle refused"),
            Error::InUse(cause) if cause.contains("use this one") => {
                self.tally.note("delete of a used instance refused")
            }
            _ => {}
        }
    }

    fn catch_up(&mut self) {
        self.replicas.event_log.take().into_iter().for_each(|(at, it)| self.history.take_in(at, it, &mut self.tally));
    }

    fn all(&self, kind: Kind) -> Vec<Value> {
        let read = |body: &[u8]| serde_json::from_slice::<Value>(body).expect("JSON")["value"].take();
        self.replicas.records.lock().of(kind).map(|record| read(&record.body)).collect()
    }

    fn live(&self) -> impl Iterator<Item = &Value> + Clone {
        self.history.records.values().filter(|record| is_live(record))
    }

    pub fn has_live_instances(&self) -> bool {
        self.live().next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.history.records.is_empty()
    }

    /// After each step.
    pub async fn check(&mut self) -> Checked {
        self.catch_up();
        self.check_versions()?;
        self.check_spares()?;
        let world = self.replicas.world.lock();
        for record in self.history.records.values() {
            let (id, accepted) = (&record["id"], world.accepted.get(&text(&record["common"]["slug"])));
            let works = password(record).zip(accepted).is_none_or(|(stored, accepted)| accepted.contains(stored));
            ensure!(works, 1, "{id} accepts {accepted:?}, not {:?}, with {}", password(record), record["rotations"]);
        }
        let refused = self
            .history
            .failures
            .iter()
            .find(|(_, cause)| cause.contains("the login was refused") && !cause.contains("in time"));
        ensure!(refused.is_none(), 2, "a rotation has failed an operation: {refused:?}");
        for name in TEAMS {
            let names: Vec<_> = self.live().filter(|it| team(it) == name).map(|it| text(&it["name"])).collect();
            ensure!(names.len() <= QUOTA, 9, "{name} has {names:?}");
            ensure!(BTreeSet::from_iter(&names).len() == names.len(), 9, "{name} has {names:?}");
        }
        for user in self.live().filter(|it| is_ready(it)) {
            for id in uses(user) {
                let used = self.live().find(|it| it["id"] == *id && !is_being_deleted(it));
                ensure!(used.is_some(), 9, "{} uses {id}, which is deleted", user["id"]);
                ensure!(used.map(team) == Some(team(user)), 8, "{} uses {id}, which is another team's", user["id"]);
                let is_mutual = used.is_some_and(|it| is_ready(it) && uses(it).any(|back| *back == user["id"]));
                ensure!(!is_mutual, 9, "{} and {id} use each other", user["id"]);
            }
        }
        Ok(())
    }

    /// A spare goes to one order, and nothing is done with it before.
    fn check_spares(&self) -> Checked {
        let shared = self.history.takers.iter().find(|(_, takers)| takers.len() > 1);
        ensure!(shared.is_none(), 9, "a spare went to several orders: {shared:?}");
        for spare in self.history.records.values().filter(|it| is_spare(it)) {
            let (id, slug) = (&spare["id"], text(&spare["common"]["slug"]));
            let is_on_offer = spare["successor"].is_null();
            ensure!(!is_on_offer || !self.history.takers.contains_key(&slug), 8, "{id} was someone's, and is on offer");
            ensure!(!self.history.backed_up.contains(&slug), 8, "{id} was backed up");
            ensure!(spare["rotations"].is_null(), 8, "{id} was rotated");
        }
        Ok(())
    }

    /// Once all has settled.
    pub fn check_pool(&self, shape: Shape) -> Checked {
        let spares: Vec<_> = self.history.records.values().filter(|it| is_spare(it)).collect();
        let is_served = |it: &&Value| text(&it["spec"]["version"]).parse() == Ok(shape.version);
        let is_full = spares.len() == shape.spares && spares.iter().all(|it| is_served(it) && is_ready(it));
        ensure!(is_full || (shape.hangs && spares.len() <= 2 * shape.spares), 2, "the spares are {spares:?}");
        Ok(())
    }

    /// A server never goes back to an older data version, and never on to a newer one without a backup.
    fn check_versions(&mut self) -> Checked {
        let mut world = self.replicas.world.lock();
        let before = std::mem::take(&mut world.effects).into_iter().map(|effect| effect.thing);
        for thing in before.chain(world.things.values().cloned()).filter(|it| it.settings["data"].is_string()) {
            let (slug, version) = (thing.owner, text(&thing.settings["data"]));
            let latest = self.versions.entry(slug.clone()).or_default();
            let has_data = self.history.upgraded.contains(&slug);
            ensure!(!has_data || version >= *latest, 5, "{slug} went back from the data version {latest} to {version}");
            ensure!(!has_data || self.history.backed_up.contains(&slug), 5, "{slug} was upgraded with no backup");
            *latest = version;
        }
        Ok(())
    }

    /// What is still under way.
    pub async fn unfinished(&mut self) -> Option<String> {
        let engine = self.replicas.engine(0).await.1;
        let rollouts = engine.rollouts.list(&operator(), Some("db")).await.unwrap_or_default();
        let rollout = rollouts.into_iter().find(|it| it.state == RolloutState::Running).map(|it| format!("{it:?}"));
        self.catch_up();
        let hangs = |record: &Value| {
            record["common"]["status"].to_string().contains("\"hang\"") || record["spec"]["params"]["mode"] == "fail"
        };
        let is_busy = |record: &&Value| {
            let mut rotations = record["rotations"].as_object().into_iter().flat_map(|all| all.values());
            let rotates = rotations.any(|it| it["unfinished"].is_object() || it["requestedBy"].is_string());
            let is_due = (rotates || record["isUpgrading"] == true)
                && is_live(record)
                && record["restoring"].is_null()
                && !hangs(record);
            let common = &record["common"];
            is_due
                || common["operation"]["outcome"] == "running"
                || !record["formerOwner"].is_null()
                || common["milestone"] == "stored"
        };
        let has_failed_run = |log: &Value| {
            log["runs"]
                .as_array()
                .and_then(|runs| runs.last())
                .is_some_and(|run| run["kind"]["rotate"].is_object() && run["hasSucceeded"] == false)
        };
        self.tally.note_many("rotation taken up again", self.all(Kind::ActionLog).iter().any(has_failed_run).into());
        let bindings = self.all(Kind::Binding);
        rollout.or(self.history.records.values().chain(&bindings).find(is_busy).map(Value::to_string))
    }

    pub async fn check_settled(&mut self) -> Checked {
        let mut unfinished = self.unfinished().await;
        // A purge or a rotation may have just come due.
        if unfinished.is_some() {
            tokio::time::sleep(TIMEOUT).await;
            unfinished = self.unfinished().await;
        }
        ensure!(unfinished.is_none(), 2, "this does not end: {}", unfinished.unwrap_or_default());
        self.check().await?;
        let (bindings, mut reached) = (self.all(Kind::Binding), Vec::new());
        for record in self.history.records.values() {
            let (id, slug, world) = (&record["id"], text(&record["common"]["slug"]), self.replicas.world.lock());
            let parent = self.history.records.values().find(|it| it["id"] == record["parent"]["id"]);
            ensure!(parent.is_none_or(|it| team(it) == team(record)), 8, "{id} has another owner than its parent");
            let own = || bindings.iter().filter(|binding| binding["instanceSlug"] == slug);
            ensure!(own().all(|it| team(it) == team(record)), 8, "a binding of {id} has another owner");
            let Some(app) = world.things.get(&format!("{slug}-app")).filter(|_| is_ready(record)) else { continue };
            if let Some(stored) = password(record) {
                ensure!(world.accepted[&slug].len() == 1, 2, "{id} is ready, and accepts {:?}", world.accepted[&slug]);
                ensure!(
                    app.settings["admin"] == stored && app.settings["next"] == stored,
                    2,
                    "{id} has {}",
                    app.settings
                );
                let is_migrated = world.migrated.get(&slug).is_some_and(|version| app.settings["data"] == *version);
                ensure!(
                    is_migrated || !self.history.upgraded.contains(&slug),
                    2,
                    "{id} is ready with data of another version"
                );
                reached.extend(is_migrated.then_some("data upgraded"));
            }
            let holder = format!("{}/{}", text(team(record)), text(&record["name"]));
            let is_set_up = app.settings["holder"].is_null() || app.settings["holder"] == holder;
            let has_failed = record["common"]["operation"]["outcome"] != "succeeded";
            ensure!(is_set_up || has_failed, 2, "{holder} has {}", app.settings);
            for name in record["spec"]["uses"].as_object().into_iter().flat_map(|uses| uses.keys()) {
                ensure!(
                    world.things.contains_key(&text(&app.settings[name])),
                    2,
                    "the login of {id} at its {name} fails"
                );
                reached.push("binding in use");
            }
        }
        for binding in bindings.iter().filter(|binding| binding["user"].is_string()) {
            ensure!(self.live().any(|it| it["id"] == binding["user"]), 2, "a binding has outlived {}", binding["user"]);
        }
        reached.into_iter().for_each(|what| self.tally.note(what));
        let (chaos, engine) = (self.replicas.chaos.clone(), self.replicas.engine(0).await.1);
        chaos.suspended(self.check_logs(&engine)).await
    }

    async fn check_logs(&mut self, engine: &Engine) -> Checked {
        for record in self.history.records.values().filter(|it| is_ready(it) && !is_spare(it)) {
            let (id, Some(password)) = (text(&record["id"]), password(record)) else { continue };
            let lines =
                engine.queries.logs(&operator(), &reference(&id), 10).await.map_err(|error| error.to_string())?.0;
            ensure!(lines.len() == 1 && !lines[0].text.contains(password), 7, "the log of {id} is {lines:?}");
            self.tally.note("log masked");
        }
        Ok(())
    }

    /// Once all is deleted.
    pub async fn check_end(&mut self) -> Checked {
        ensure!(
            self.is_empty(),
            1,
            "a record is left: {:?}",
            self.history.records.values().next().map(Value::to_string)
        );
        ensure!(self.all(Kind::Binding).is_empty(), 1, "a binding is left");
        let left: Vec<_> = self.replicas.world.lock().things.keys().cloned().collect();
        ensure!(left.is_empty(), 1, "{left:?} is left behind");
        for (id, cause) in &self.history.failures {
            let tells = |it: &Value| {
                it["type"] == "operation.failed" && it["data"]["instance"]["id"] == *id && it["data"]["cause"] == *cause
            };
            ensure!(self.replicas.receivers.lock().values().any(tells), 1, "nobody was told that {id} failed: {cause}");
            self.tally.note("failure notified");
        }
        let engine = self.replicas.engine(0).await.1;
        let rows = engine.queries.usage(&operator(), &UsageFilter::default()).await.expect("usage").rows;
        let mut billed: BTreeMap<_, _> =
            rows.into_iter().map(|it| ([it.team, it.service, it.plan], it.hours * 3600.)).collect();
        for (account, (seconds, periods)) in &self.history.used {
            let billed = billed.remove(account).unwrap_or_default();
            let agrees = (billed - seconds).abs() <= DELAYS * f64::from(*periods);
            ensure!(agrees, 2, "{account:?} used {seconds} s, not {billed}");
        }
        ensure!(billed.is_empty(), 2, "{billed:?} was never in use");
        self.check_trail(&engine).await?;
        check_paging(&engine).await
    }

    /// Wherever a crash came, each operation's request and end are there once, and so is the end of each delete.
    async fn check_trail(&mut self, engine: &Engine) -> Checked {
        let filter = AuditFilter { limit: Some(usize::MAX), ..AuditFilter::default() };
        let mut trail = engine.queries.audit_trail(&operator(), &filter).await.expect("the trail");
        for team in TEAMS {
            let filter = AuditFilter { team: Some(team.into()), ..filter.clone() };
            let own = engine.queries.audit_trail(&operator(), &filter).await.expect("the trail");
            let copy = own.iter().find(|entry| !trail.contains(entry));
            ensure!(copy.is_none(), 8, "{team} has a copy of another team's entry: {copy:?}");
        }
        trail.retain(|entry| entry.operation.is_some() && entry.binding.is_none());
        self.tally.note_many("audit entry backfilled", trail.iter().filter(|entry| entry.backfilled).count() as u64);
        // Older ones may have expired.
        let kept_since = trail.first().map(|newest| newest.at - jiff::SignedDuration::from_hours(22));
        for ((id, at, is_end), operations) in
            self.history.audited.iter().filter(|((_, at, _), _)| Some(*at) > kept_since)
        {
            let is_it = |it: &&AuditEntry| {
                (it.instance.as_ref(), it.at, it.outcome != AuditOutcome::Accepted) == (Some(id), *at, *is_end)
            };
            let count = trail.iter().filter(is_it).count();
            ensure!(count >= operations.len(), 1, "the trail lacks an entry of {id} at {at}: {operations:?}, {is_end}");
        }
        let marks: BTreeSet<_> = trail.iter().map(|it| (&it.operation, it.outcome.parts().0)).collect();
        ensure!(marks.len() == trail.len(), 1, "the trail has {} entries twice", trail.len() - marks.len());
        for delete in trail.iter().filter(|it| it.action.to_string().starts_with("delete")) {
            let has_ended =
                ["succeeded", "failed", "refused"].iter().any(|it| marks.contains(&(&delete.operation, it)));
            ensure!(has_ended, 1, "the trail lacks the end of {delete:?}");
        }
        Ok(())
    }
}

/// Pages of the audit trail add up to all of it, in whatever order its entries were stored.
async fn check_paging(engine: &Engine) -> Checked {
    let read = async |before, limit| {
        let filter = AuditFilter { before, limit: Some(limit), ..AuditFilter::default() };
        engine.queries.audit_trail(&operator(), &filter).await.expect("the trail")
    };
    let all = read(None, usize::MAX).await;
    let mut paged = Vec::new();
    let mut before = all.first().map(|entry| entry.at + jiff::SignedDuration::from_nanos(1));
    while let page @ [.., last] = read(before, 12).await.as_slice() {
        before = Some(last.at);
        paged.extend_from_slice(page);
    }
    ensure!(paged.len() == all.len(), 2, "pages have {} of {} entries", paged.len(), all.len());
    Ok(())
}
