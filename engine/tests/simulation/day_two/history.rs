//! What follows from every version of every instance's record, worked out apart from the engine.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;
use sutler_engine::SPARE_PLATFORM;
use sutler_store::Kind;
use tokio::time::Instant;

use crate::{event_log::Happening, tally::Tally};

/// Team, service and plan.
pub type Account = [String; 3];

#[derive(Default)]
pub struct History {
    /// By key, as each is now.
    pub records: BTreeMap<String, Value>,
    /// Seconds of use, and in how many periods.
    pub used: BTreeMap<Account, (f64, u32)>,
    /// The id of an instance, and why its operation failed.
    pub failures: BTreeSet<(String, String)>,
    /// The slugs that had data when their data version changed.
    pub upgraded: BTreeSet<String>,
    /// The slugs that have had a backup.
    pub backed_up: BTreeSet<String>,
    /// By the slug of a spare: the records that have got its resources from it.
    pub takers: BTreeMap<String, BTreeSet<String>>,
    /// The operations that the audit trail must tell of: by the instance's id, the time and whether it is the end.
    pub audited: BTreeMap<(String, Timestamp, bool), BTreeSet<String>>,
    since: BTreeMap<String, Instant>,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn is_live(record: &Value) -> bool {
    record["common"]["milestone"] != "stored" && record["deletion"].is_null()
}

pub fn is_spare(record: &Value) -> bool {
    record["common"]["owner"]["platform"] == SPARE_PLATFORM
}

pub fn is_being_deleted(record: &Value) -> bool {
    let operation = &record["common"]["operation"];
    operation["task"]["delete"].is_string() && operation["outcome"] != "refused"
}

fn account(record: &Value) -> Option<Account> {
    let is_in_use = record["common"]["milestone"] == "provisioned" && record["restoring"].is_null();
    let names = [&record["common"]["owner"]["organization"], &record["spec"]["service"], &record["spec"]["plan"]];
    (is_in_use && is_live(record) && !is_spare(record) && !is_being_deleted(record)).then(|| names.map(text))
}

impl History {
    pub fn take_in(&mut self, at: Instant, happening: Happening, tally: &mut Tally) {
        let (key, body) = match happening {
            Happening::Record { kind: Kind::Composite, key, body } => (key, body),
            Happening::Saved { slug, .. } => return self.backed_up.extend([slug]),
            _ => return,
        };
        let after =
            body.map_or(Value::Null, |body| serde_json::from_slice::<Value>(&body).expect("JSON")["value"].take());
        let before = self.records.remove(&key).unwrap_or_default();
        if account(&before) != account(&after) {
            let since = self.since.insert(key.clone(), at).unwrap_or(at);
            if let Some((seconds, periods)) = account(&before).map(|it| self.used.entry(it).or_default()) {
                (*seconds, *periods) = (*seconds + (at - since).as_secs_f64(), *periods + 1);
            }
        }
        let slug = text(&after["common"]["slug"]);
        if after["predecessor"]["instance"]["platform"] == SPARE_PLATFORM && after["predecessor"]["hasGiven"] == true {
            let is_news = self.takers.entry(slug.clone()).or_default().insert(after["common"]["nonce"].to_string());
            tally.note_many("spare taken", is_news.into());
        }
        let [old, new] = [&before, &after].map(|it| &it["common"]["operation"]);
        for (entry, time, is_end) in [("request", "startedAt", false), ("end", "finishedAt", true)] {
            let time = text(&new[time]).parse().ok().filter(|_| new["audited"][entry] == true);
            if let Some(time) = time.filter(|_| after["common"]["milestone"] != "stored") {
                let operation = format!("{slug} {} {}", after["common"]["nonce"], new["generation"]);
                self.audited.entry((text(&after["id"]), time, is_end)).or_default().insert(operation);
            }
        }
        let has_failed = new["outcome"] == "failed" || new["outcome"] == "refused";
        if old["outcome"] == "running"
            && old["generation"] == new["generation"]
            && has_failed
            && after["common"]["milestone"] != "stored"
        {
            self.failures.insert((text(&after["id"]), text(&new["description"])));
            let is_failed_order = after["common"]["milestone"] == "admitted";
            tally.note_many("order with a spare failed", (is_failed_order && self.takers.contains_key(&slug)).into());
            if after["isUpgrading"] == true {
                tally.note("one-way update failed");
            }
        }
        let changes = |at: &str| before.pointer(at).zip(after.pointer(at)).is_some_and(|(old, new)| old != new);
        for (what, is_so) in [
            ("renamed", changes("/name")),
            ("child transferred", changes("/common/owner") && after["parent"].is_object()),
        ] {
            tally.note_many(what, is_so.into());
        }
        let data_version =
            |record: &Value| text(&record["spec"]["version"]).parse::<u8>().ok().map(|version| version / 2);
        if before["common"]["milestone"] == "provisioned"
            && after.is_object()
            && data_version(&before) != data_version(&after)
        {
            self.upgraded.insert(slug);
        }
        let rotated = |record: &Value| {
            record["rotations"]
                .as_object()
                .and_then(|all| all.values().next()?["finishedAt"].as_str().map(String::from))
        };
        tally.note_many("password rotated", (before.is_object() && rotated(&after) > rotated(&before)).into());
        self.records.extend(after.is_object().then_some((key, after)));
    }
}
