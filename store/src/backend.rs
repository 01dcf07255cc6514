//! What SQLite and Kubernetes each provide: opaque rows, compare-and-swap and a change feed.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::{Error, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
pub(crate) enum Table {
    Records(Kind),
    Blob,
    Chunk,
    Seal,
}

impl Table {
    pub fn all() -> impl Iterator<Item = Table> {
        Kind::ALL.into_iter().map(Self::Records).chain([Self::Blob, Self::Chunk, Self::Seal])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Records(kind) => kind.name(),
            other => other.into(),
        }
    }

    /// Keys are names of Kubernetes objects, and the same rule holds in SQLite so that state can move.
    pub fn check_key(self, key: &str) -> Result<()> {
        let limit = if self == Self::Blob { 160 } else { 63 };
        let allowed = key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if allowed && (1..=limit).contains(&key.len()) && !key.starts_with('-') && !key.ends_with('-') {
            return Ok(());
        }
        Err(Error::Unreadable(format!(
            "{key:?} cannot name a {}: use 1 to {limit} of a-z, 0-9 and -, with no - at either end",
            self.name()
        )))
    }
}

#[derive(Clone)]
pub(crate) struct Content {
    pub summary: BTreeMap<String, String>,
    pub sealed: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub key: String,
    pub version: u64,
    pub content: Content,
}

/// A row without its content.
pub(crate) struct Entry {
    pub key: String,
    pub version: u64,
    pub created: jiff::Timestamp,
}

#[derive(Clone)]
pub(crate) enum Event {
    Reset(Vec<Row>),
    Put(Row),
    Delete { key: String, version: u64 },
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn get(&self, table: Table, key: &str) -> Result<Option<Row>>;
    async fn list(&self, table: Table) -> Result<Vec<Row>>;
    async fn entries(&self, table: Table) -> Result<Vec<Entry>>;
    /// Replaces the given version, or creates the row if there is none. Returns the new version.
    async fn put(&self, table: Table, key: &str, content: Content, replaces: Option<u64>) -> Result<u64>;
    async fn delete(&self, table: Table, key: &str, version: Option<u64>) -> Result<()>;
    fn watch(&self, table: Table) -> BoxStream<'static, Event>;
    /// Waits for other replicas to hear of the latest write.
    async fn let_replicas_catch_up(&self) {}
}

/// Where a store keeps the keys that it made itself, in the text form of a key ring. Displays as that place.
#[async_trait]
pub(crate) trait KeyHome: Send + Sync + std::fmt::Display {
    async fn read(&self) -> Result<Option<String>>;
    /// Writes `text` if the home still holds `expected`; a conflict otherwise.
    async fn swap(&self, expected: Option<&str>, text: &str) -> Result<()>;
}
