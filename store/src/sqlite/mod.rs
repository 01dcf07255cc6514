//! The embedded store: one file, one process.

mod files;
mod writer;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection, SqlitePool};
use tokio::sync::broadcast;

use self::files::KeyFile;
use self::writer::{Write, Writer};
use crate::backend::{Backend, Content, Entry, Event, Row, Table};
use crate::{Error, Result};

/// "SUTL", which tells our databases from those of other programs.
const APPLICATION_ID: i64 = 0x5355_544C;
const SCHEMA_VERSION: i64 = 1;
/// A watcher that falls further behind than this gets a reset.
const FEED_CAPACITY: usize = 4096;
const READERS: u32 = 2;
const RETRY: Duration = Duration::from_millis(500);

/// Each takes its whole room at once, so it is made only when its table is watched.
type Feeds = Arc<Mutex<HashMap<Table, broadcast::Sender<(u64, Arc<Event>)>>>>;
type Columns = (String, u64, String, Vec<u8>);

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Error::caused_by(error)
    }
}

#[derive(Clone)]
pub(crate) struct Sqlite {
    readers: SqlitePool,
    writer: Writer,
    feeds: Feeds,
}

pub(crate) async fn open(path: &Path) -> Result<(Sqlite, KeyFile)> {
    open_with(path, SqliteConnectOptions::new()).await.map_err(|error| error.at(path.display()))
}

async fn open_with(path: &Path, options: SqliteConnectOptions) -> Result<(Sqlite, KeyFile)> {
    let path = files::prepare(path).map_err(Error::caused_by)?;
    let lock = files::lock(&path).await?;
    let options = options.filename(&path).disable_statement_logging();
    let mut connection = options.clone().connect().await?;
    prepare_schema(&mut connection).await?;
    sqlx::Connection::close(connection).await?;

    let writing = options.clone().journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
    let connection = writing.pragma("secure_delete", "on").connect().await?;
    let readers = SqlitePoolOptions::new()
        .max_connections(READERS)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .connect_with(options.read_only(true))
        .await?;
    let feeds = Feeds::default();
    let writer = Writer::start(connection, readers.clone(), feeds.clone(), lock);
    Ok((Sqlite { readers, writer, feeds }, KeyFile::beside(&path)))
}

async fn prepare_schema(connection: &mut SqliteConnection) -> Result<()> {
    let found: (i64, i64, i64) = sqlx::query_as(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
    )
    .fetch_one(&mut *connection)
    .await?;
    match found {
        (APPLICATION_ID, SCHEMA_VERSION, _) => Ok(()),
        (APPLICATION_ID, version, _) => Err(Error::Unreadable(format!(
            "it has format {version}, which a newer Sutler wrote; this one reads format {SCHEMA_VERSION}"
        ))),
        (0, 0, 0) => {
            let schema = format!(
                "BEGIN;
                 CREATE TABLE records (
                     kind TEXT NOT NULL, key TEXT NOT NULL, version INTEGER NOT NULL, created INTEGER NOT NULL,
                     summary TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (kind, key)) STRICT;
                 CREATE TABLE counter (version INTEGER NOT NULL) STRICT;
                 INSERT INTO counter VALUES (0);
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {SCHEMA_VERSION};
                 COMMIT;"
            );
            sqlx::query(sqlx::AssertSqlSafe(schema)).execute(connection).await?;
            Ok(())
        }
        _ => Err(Error::Unreadable("it is the database of another program".into())),
    }
}

fn row((key, version, summary, sealed): Columns) -> Row {
    Row { key, version, content: Content { summary: serde_json::from_str(&summary).unwrap_or_default(), sealed } }
}

impl Sqlite {
    /// All rows, and the version that they are current at. One statement, so that both are of one moment.
    async fn snapshot(&self, table: Table) -> Result<(u64, Vec<Row>)> {
        let found: Vec<Columns> = sqlx::query_as(
            "SELECT '' AS key, version, '', x'' FROM counter
             UNION ALL SELECT key, version, summary, sealed FROM records WHERE kind = ? ORDER BY key",
        )
        .bind(table.name())
        .fetch_all(&self.readers)
        .await?;
        let mut rows = found.into_iter().map(row);
        Ok((rows.next().map_or(0, |counter| counter.version), rows.collect()))
    }

    /// The snapshot and the changes after it, until the watcher falls behind.
    async fn follow(self, table: Table) -> BoxStream<'static, Event> {
        let feed = self.feeds.lock().entry(table).or_insert_with(|| broadcast::Sender::new(FEED_CAPACITY)).subscribe();
        let (start, rows) = match self.snapshot(table).await {
            Ok(snapshot) => snapshot,
            Err(error) => {
                tracing::warn!(%error, kind = table.name(), "cannot read records; trying again");
                tokio::time::sleep(RETRY).await;
                return stream::empty().boxed();
            }
        };
        let changes = stream::unfold(feed, move |mut feed| async move {
            loop {
                let (version, event) = feed.recv().await.ok()?;
                if version > start {
                    return Some((Arc::unwrap_or_clone(event), feed));
                }
            }
        });
        stream::iter([Event::Reset(rows)]).chain(changes).boxed()
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn get(&self, table: Table, key: &str) -> Result<Option<Row>> {
        let query = sqlx::query_as("SELECT key, version, summary, sealed FROM records WHERE kind = ? AND key = ?");
        Ok(query.bind(table.name()).bind(key).fetch_optional(&self.readers).await?.map(row))
    }

    async fn list(&self, table: Table) -> Result<Vec<Row>> {
        Ok(self.snapshot(table).await?.1)
    }

    async fn entries(&self, table: Table) -> Result<Vec<Entry>> {
        let query = sqlx::query_as("SELECT key, version, created FROM records WHERE kind = ? ORDER BY key");
        let found: Vec<(String, u64, i64)> = query.bind(table.name()).fetch_all(&self.readers).await?;
        let entry = |(key, version, created)| {
            Ok(Entry { key, version, created: jiff::Timestamp::from_second(created).map_err(Error::caused_by)? })
        };
        found.into_iter().map(entry).collect()
    }

    async fn put(&self, table: Table, key: &str, content: Content, replaces: Option<u64>) -> Result<u64> {
        self.writer.submit(Write { table, key: key.to_owned(), content: Some(content), expected: replaces }).await
    }

    async fn delete(&self, table: Table, key: &str, version: Option<u64>) -> Result<()> {
        self.writer.submit(Write { table, key: key.to_owned(), content: None, expected: version }).await.map(drop)
    }

    fn watch(&self, table: Table) -> BoxStream<'static, Event> {
        stream::repeat(self.clone()).then(move |sqlite| sqlite.follow(table)).flatten().boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_disk_refuses_the_write_and_loses_nothing() {
        let dir = tempfile::tempdir().unwrap();
        // SQLite reports this limit with the same error as a full disk.
        let small = SqliteConnectOptions::new().pragma("max_page_count", "32");
        let (sqlite, _) = open_with(&dir.path().join("state.db"), small).await.unwrap();
        let content = |len| Content { summary: Default::default(), sealed: vec![1; len] };
        let mut events = sqlite.watch(Table::Blob);
        events.next().await;

        let first = sqlite.put(Table::Blob, "a", content(10), None).await.unwrap();
        let refused = sqlite.put(Table::Blob, "a", content(500_000), Some(first)).await;
        assert!(
            matches!(&refused, Err(Error::Unavailable { reason, source: Some(_) }) if reason.contains("full")),
            "{refused:?}"
        );
        assert_eq!(sqlite.get(Table::Blob, "a").await.unwrap().unwrap().content.sealed.len(), 10);
        let second = sqlite.put(Table::Blob, "a", content(20), Some(first)).await.unwrap();

        for written in [(first, 10), (second, 20)] {
            let Some(Event::Put(row)) = events.next().await else { panic!("expected a put") };
            assert_eq!((row.version, row.content.sealed.len()), written);
        }
    }
}
