//! The outside world, and the providers that act on it. It is as unforgiving as the real one: two host names lead to
//! the same place, a mark names only the instance, and a namespace takes all that is in it along.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sutler_compositions::{
    host::{Host, SecretReader, Waker},
    kind::{Kind, Placement, Supports},
    logs::{LogQuery, Logs},
    provider::{
        Action, Comparison, Deletion, Error, Forecast, Health, InnerChange, Observation, Provider, Request, Result,
        State,
    },
};
use sutler_store::Kind as RecordKind;
use tokio::time::Instant;

use crate::{
    chaos::{Outage, Process},
    event_log::{Cause, EventLog, Happening, Rows},
    store::Records,
};

pub const KINDS: [&str; 4] = ["namespace", "disk", "app", "user"];

#[derive(Clone, Debug)]
pub struct Thing {
    pub uid: u64,
    pub owner: String,
    /// The spec's `settings`. A disk's `format` cannot change without wiping it.
    pub settings: Value,
    pub namespace: Option<String>,
    pub is_disk: bool,
    pub rows: Rows,
}

#[derive(Clone, Debug)]
pub struct Effect {
    pub action: Action,
    pub name: String,
    /// As it was before, or is after it was made.
    pub thing: Thing,
    /// The namespace that took it along.
    pub along_with: Option<String>,
    pub at: Instant,
}

#[derive(Default)]
pub struct World {
    /// By name.
    pub things: BTreeMap<String, Thing>,
    /// Counts the rotations of the administrator's password.
    pub password: u32,
    /// By slug: the passwords that a server with one of its own accepts, and the version that its data was migrated to.
    pub accepted: BTreeMap<String, BTreeSet<String>>,
    pub migrated: BTreeMap<String, String>,
    /// Since the checker last took them.
    pub effects: Vec<Effect>,
    /// Things that were made or changed while no stored record named them.
    pub unintended: Vec<String>,
    wakers: BTreeMap<String, Waker>,
    made: u64,
    was_robbed: bool,
    rows_written: u64,
    event_log: EventLog,
}

impl World {
    pub fn new(event_log: EventLog) -> Self {
        Self { event_log, ..Self::default() }
    }

    pub fn rows_of(&self, slug: &str) -> Rows {
        self.things.values().filter(|it| it.owner == slug).flat_map(|it| &it.rows).copied().collect()
    }

    /// Its tenant adds a row to each disk.
    pub fn write_rows(&mut self, slug: &str) {
        let mut written = Rows::new();
        for disk in self.things.values_mut().filter(|it| it.owner == slug && it.is_disk) {
            self.rows_written += 1;
            disk.rows.insert(self.rows_written);
            written.insert(self.rows_written);
        }
        self.note_contents(slug, Cause::Tenant(written));
    }

    /// A job empties all disks, and fills the first. `None` if there is no disk for the rows.
    pub fn replace_rows(&mut self, slug: &str, mut rows: Rows) -> Option<()> {
        let disks = self.things.values_mut().filter(|it| it.owner == slug && it.is_disk);
        disks.for_each(|disk| disk.rows = std::mem::take(&mut rows));
        self.note_contents(slug, Cause::Job);
        rows.is_empty().then_some(())
    }

    fn note_contents(&self, slug: &str, cause: Cause) {
        self.event_log.note(|| Happening::Contents { slug: slug.into(), rows: self.rows_of(slug), cause });
    }

    fn note_effect(&mut self, effect: Effect) {
        let Thing { owner, uid, rows, is_disk, .. } = &effect.thing;
        if *is_disk && matches!(effect.action, Action::Delete | Action::Replace) {
            self.note_contents(owner, Cause::Destroyed(*uid, rows.clone()));
        }
        self.effects.push(effect);
    }

    pub fn password(&self) -> String {
        format!("admin-{}-password", self.password)
    }

    /// Someone else changes or removes a thing, and a watch tells of it.
    pub fn tamper(&mut self, name: &str, removes: bool) {
        let Some(thing) = self.things.get_mut(name) else { return };
        thing.settings["tampered"] = true.into();
        self.was_robbed |= removes;
        let owner = thing.owner.clone();
        self.wakers.get(&owner).inspect(|wake| wake());
        self.things.retain(|own, thing| !removes || (own != name && thing.namespace.as_deref() != Some(name)));
        if removes && owner.starts_with("si") {
            self.note_contents(&owner, Cause::Robbed);
        }
    }

    fn own(&self, request: &Request) -> Result<Option<&Thing>> {
        if request.spec["login"] != self.password() {
            return Err(Error::permanent("the login was refused"));
        }
        let accepted = request.spec["server"].as_str().and_then(|server| self.accepted.get(server));
        if request.spec["admin"].as_str().zip(accepted).is_some_and(|(given, accepted)| !accepted.contains(given)) {
            return Err(Error::permanent("the login was refused"));
        }
        let is_stopped = |thing: &Thing| request.spec["server"] == thing.owner && thing.settings["stopped"] == true;
        // A server that has lost something may never start again, which leaves its children to the operator.
        if !self.was_robbed && self.things.values().any(is_stopped) {
            return Err(Error::transient("its server is stopped"));
        }
        match self.things.get(name_of(&request.spec)) {
            Some(thing) if thing.owner != request.owner => Err(Error::permanent("it is someone else's")),
            found => Ok(found),
        }
    }

    fn observe(&self, kind: &str, request: &Request) -> Result<Observation> {
        let (thing, was_made) = (self.own(request)?, request.memo == true);
        let state = match thing {
            None if was_made && kind == "disk" => State::Lost("the disk has vanished".into()),
            None if was_made => State::Drifted("it was deleted".into()),
            None => State::Absent,
            Some(thing) if thing.settings["tampered"] == true => State::Drifted("it was changed".into()),
            Some(thing) if thing.settings != request.spec["settings"] => State::Outdated,
            Some(thing) if thing.namespace.as_deref() != request.spec["namespace"].as_str() => State::Outdated,
            Some(_) => State::Current,
        };
        let hangs = thing.is_some_and(|thing| thing.settings["mode"] == "hang");
        Ok(Observation {
            state,
            health: if hangs { Health::Waiting("it is starting".into()) } else { Health::Ready },
            readable: json!({"address": thing.map(|thing| format!("10.0.0.{}", thing.uid))}),
            memo: (was_made || thing.is_some()).into(),
            ..Observation::default()
        })
    }

    fn apply(&mut self, kind: &str, request: &Request) -> Result<Observation> {
        let (name, settings) = (name_of(&request.spec).to_owned(), request.spec["settings"].clone());
        let (before, namespace) = (self.own(request)?.cloned(), request.spec["namespace"].as_str().map(String::from));
        let wipes = before.as_ref().is_some_and(|thing| wipes(thing, request));
        if settings["mode"] == "fail" {
            return Err(Error::permanent("the server refuses these settings"));
        } else if namespace.as_ref().is_some_and(|namespace| !self.things.contains_key(namespace)) {
            return Err(Error::permanent("its namespace does not exist"));
        } else if wipes && !request.permits.destroy {
            return Err(Error::permanent("another format would wipe it"));
        }
        self.made += 1;
        if let Some(first) = settings["admin"].as_str() {
            self.accepted.entry(request.owner.clone()).or_insert_with(|| [first.to_owned()].into());
        }
        let (uid, rows) = before.clone().filter(|_| !wipes).map_or((self.made, Rows::new()), |it| (it.uid, it.rows));
        let thing = Thing { uid, owner: request.owner.clone(), settings, namespace, is_disk: kind == "disk", rows };
        let action = before.as_ref().map_or(Action::Create, |_| if wipes { Action::Replace } else { Action::Update });
        self.things.insert(name.clone(), thing.clone());
        self.note_effect(Effect { action, name, thing: before.unwrap_or(thing), along_with: None, at: Instant::now() });
        self.observe(kind, request)
    }

    fn delete(&mut self, request: &Request) -> Result<Deletion> {
        if self.own(request)?.is_some() {
            let name = name_of(&request.spec);
            let goes = |own: &String, thing: &mut Thing| own == name || thing.namespace.as_deref() == Some(name);
            for (own, thing) in self.things.extract_if(.., goes).collect::<Vec<_>>() {
                let along_with = (own != name).then(|| name.to_owned());
                self.was_robbed |= along_with.is_some();
                self.note_effect(Effect { action: Action::Delete, name: own, thing, along_with, at: Instant::now() });
            }
        }
        Ok(Deletion::Gone)
    }
}

fn name_of(spec: &Value) -> &str {
    spec["name"].as_str().unwrap_or_default()
}

fn wipes(thing: &Thing, request: &Request) -> bool {
    thing.settings["format"] != request.spec["settings"]["format"]
}

fn unreachable(_: Outage) -> Error {
    Error::transient("the server cannot be reached")
}

/// One process's way to the world, for one kind.
#[derive(Clone)]
pub struct Access {
    pub kind: &'static str,
    pub world: Arc<Mutex<World>>,
    pub records: Arc<Mutex<Records>>,
    pub process: Process,
}

impl Access {
    fn is_intended(&self, request: &Request) -> bool {
        let (records, name) = (self.records.lock(), format!(r#""name":{}"#, request.spec["name"]));
        let mut stored = records.of(RecordKind::Composite).chain(records.of(RecordKind::Binding));
        stored.any(|record| str::from_utf8(&record.body).is_ok_and(|text| text.contains(&name)))
    }
}

#[async_trait]
impl Provider for Access {
    fn kind(&self) -> Kind {
        let placement: fn(&Value) -> Placement = match self.kind {
            "namespace" => |spec| Placement::Namespace(name_of(spec).into()),
            _ => |spec| spec["namespace"].as_str().map_or(Placement::Elsewhere, |it| Placement::Inside(it.into())),
        };
        Kind {
            readable: &["address"],
            generated: false,
            supports: Supports::default(),
            identity: |spec, _| json!({"host": spec["host"], "name": spec["name"]}),
            placement,
            ..Kind::generated(self.kind, || json!({}))
        }
    }

    async fn observe(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        self.world.lock().wakers.insert(request.owner.clone(), host.waker());
        self.process.read(|| self.world.lock().observe(self.kind, request)).await.map_err(unreachable)?
    }

    async fn apply(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let apply = || {
            let mut world = self.world.lock();
            world.unintended.extend((!self.is_intended(request)).then(|| name_of(&request.spec).to_owned()));
            world.apply(self.kind, request)
        };
        self.process.write(apply).await.map_err(unreachable)?
    }

    async fn delete(&self, request: &Request, _: &dyn Host) -> Result<Deletion> {
        self.process.write(|| self.world.lock().delete(request)).await.map_err(unreachable)?
    }

    async fn preview(&self, request: &Request, _: Comparison<'_>, _: &dyn Host) -> Result<Forecast> {
        let look = || self.world.lock().things.get(name_of(&request.spec)).is_some_and(|thing| wipes(thing, request));
        let wipe = || InnerChange {
            name: "its contents".into(),
            action: Action::Replace,
            before: Value::Null,
            after: json!({}),
            changed_secrets: Vec::new(),
            destructive: true,
        };
        Ok(Vec::from_iter(self.process.read(look).await.map_err(unreachable)?.then(wipe)).into())
    }

    /// An app prints its settings.
    async fn logs(&self, request: &Request, query: &LogQuery, _: &dyn Host) -> Result<Option<Logs>> {
        let log = format!("2030-01-01T00:00:00Z {}\n", request.spec["settings"]);
        Ok((self.kind == "app").then(|| query.select(&request.owner, log.as_bytes()).into()))
    }

    async fn uids(&self, request: &Request, _: &dyn Host) -> Result<Vec<String>> {
        let look = || Ok(self.world.lock().own(request)?.iter().map(|thing| thing.uid.to_string()).collect());
        self.process.read(look).await.map_err(unreachable)?
    }
}

#[async_trait]
impl SecretReader for Access {
    async fn read(&self, _: Option<&str>, name: &str) -> Result<BTreeMap<String, String>> {
        let read = || match name {
            "backups" => BTreeMap::from([("RESTIC_PASSWORD".to_owned(), "a long passphrase".to_owned())]),
            "hooks" => BTreeMap::from([("key".to_owned(), format!("whsec_{}", "A".repeat(32)))]),
            _ => BTreeMap::from([("password".to_owned(), self.world.lock().password())]),
        };
        let missed = |_: &Outage| self.world.lock().event_log.note(|| Happening::StoreMissed);
        self.process.read(read).await.inspect_err(missed).map_err(unreachable)
    }
}
