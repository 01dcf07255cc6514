//! A store in memory, whose change feed may lag.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use parking_lot::Mutex;
use sutler_engine::Storage;
use sutler_store::{Change, Draft, Error, Kind, Record, Result};

use crate::{
    chaos::{Outage, Process},
    event_log::{EventLog, Happening},
};

#[derive(Default)]
pub struct Records {
    records: BTreeMap<(Kind, String), Record>,
    watchers: Vec<(Kind, mpsc::UnboundedSender<Change>)>,
    /// Also counts the writes.
    pub version: u64,
    /// No record of this kind can be written.
    pub unwritable: Option<Kind>,
    blobs: BTreeMap<String, Vec<u8>>,
    event_log: EventLog,
}

impl Records {
    pub fn new(event_log: EventLog) -> Self {
        Self { event_log, ..Self::default() }
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Record> {
        self.records.range((kind, String::new())..).take_while(move |(key, _)| key.0 == kind).map(|(_, record)| record)
    }

    /// As a write that was long on its way.
    pub fn put_back(&mut self, kind: Kind, Record { key, body, .. }: Record) {
        self.put(kind, Draft { key, body, summary: Default::default() }, None).expect("it is gone");
    }

    fn announce(&mut self, kind: Kind, change: &Change) {
        if matches!(kind, Kind::Composite | Kind::ActionLog) {
            self.event_log.note(|| match change.clone() {
                Change::Put(Record { key, body, .. }) => Happening::Record { kind, key, body: Some(body) },
                Change::Delete { key, .. } => Happening::Record { kind, key, body: None },
                Change::Reset(_) => unreachable!("only a new watch gets one"),
            });
        }
        self.watchers.retain(|(watched, watcher)| *watched != kind || watcher.unbounded_send(change.clone()).is_ok());
    }

    fn put(&mut self, kind: Kind, Draft { key, body, .. }: Draft, replaces: Option<u64>) -> Result<u64> {
        if self.unwritable == Some(kind) {
            return Err(Error::unavailable("this kind is away"));
        }
        let place = (kind, key.clone());
        if self.records.get(&place).map(|record| record.version) != replaces {
            return Err(Error::Conflict);
        }
        self.version += 1;
        let record = Record { key, version: self.version, body };
        self.announce(kind, &Change::Put(record.clone()));
        self.records.insert(place, record);
        Ok(self.version)
    }

    fn delete(&mut self, kind: Kind, key: &str, version: Option<u64>) -> Result<()> {
        let place = (kind, key.to_owned());
        let Some(record) = self.records.get(&place) else { return Ok(()) };
        if version.is_some_and(|version| version != record.version) {
            return Err(Error::Conflict);
        }
        self.records.remove(&place);
        self.version += 1;
        self.announce(kind, &Change::Delete { key: place.1, version: self.version });
        Ok(())
    }
}

/// One process's connection.
pub struct Connection {
    pub records: Arc<Mutex<Records>>,
    pub process: Process,
}

fn unavailable(_: Outage) -> Error {
    Error::unavailable("the simulation says so")
}

#[async_trait]
impl Storage for Connection {
    async fn get(&self, kind: Kind, key: &str) -> Result<Option<Record>> {
        self.process
            .read(|| self.records.lock().records.get(&(kind, key.to_owned())).cloned())
            .await
            .map_err(unavailable)
    }

    async fn list(&self, kind: Kind) -> Result<Vec<Record>> {
        self.process.read(|| self.records.lock().of(kind).cloned().collect()).await.map_err(unavailable)
    }

    async fn keys(&self, kind: Kind) -> Result<Vec<String>> {
        self.process.read(|| self.records.lock().of(kind).map(|it| it.key.clone()).collect()).await.map_err(unavailable)
    }

    fn unreadable(&self, _: Kind) -> Vec<String> {
        Vec::new()
    }

    async fn put(&self, kind: Kind, draft: Draft, version: Option<u64>) -> Result<u64> {
        self.process.write(|| self.records.lock().put(kind, draft, version)).await.map_err(unavailable)?
    }

    async fn delete(&self, kind: Kind, key: &str, version: Option<u64>) -> Result<()> {
        self.process.write(|| self.records.lock().delete(kind, key, version)).await.map_err(unavailable)?
    }

    fn watch(&self, kind: Kind) -> BoxStream<'static, Change> {
        let ((sender, changes), mut records) = (mpsc::unbounded(), self.records.lock());
        sender.unbounded_send(Change::Reset(records.of(kind).cloned().collect())).expect("the receiver is here");
        records.watchers.push((kind, sender));
        let chaos = self.process.chaos.clone();
        let lag = move |change| {
            let chaos = chaos.clone();
            async move {
                chaos.delay().await;
                change
            }
        };
        changes.then(lag).boxed()
    }

    async fn put_blob(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let put = || {
            let blobs = &mut self.records.lock().blobs;
            !blobs.contains_key(name) && blobs.insert(name.into(), bytes.into()).is_none()
        };
        self.process.write(put).await.map_err(unavailable)
    }

    async fn get_blob(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.process.read(|| self.records.lock().blobs.get(name).cloned()).await.map_err(unavailable)
    }

    async fn delete_blob(&self, _: &str) -> Result<()> {
        panic!("no simulated catalog has folders, and no simulated provider attachments")
    }

    async fn blob_names(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn rotate_key(&self) -> Result<usize> {
        Ok(0)
    }
}
