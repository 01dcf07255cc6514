//! The one task that writes. Writes that queue up during a commit share the next one, and its fsync.

use std::fs::File;
use std::sync::Arc;

use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::sync::{mpsc, oneshot};

use super::Feeds;
use crate::backend::{Content, Event, Row, Table};
use crate::{Error, Result};

const MAX_BATCH: usize = 256;

pub(super) struct Write {
    pub table: Table,
    pub key: String,
    /// None deletes.
    pub content: Option<Content>,
    pub expected: Option<u64>,
}

enum Outcome {
    Written(u64),
    AlreadyGone,
    Conflict,
}

type Job = (Write, oneshot::Sender<Result<u64>>);

#[derive(Clone)]
pub(super) struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    /// When the last handle is dropped, the task finishes what is queued, closes the database and lets go of `lock`.
    pub fn start(mut connection: SqliteConnection, readers: SqlitePool, feeds: Feeds, lock: File) -> Writer {
        let (sender, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
                write_batch(&mut connection, &feeds, std::mem::take(&mut batch)).await;
            }
            readers.close().await;
            if let Err(error) = connection.close().await {
                tracing::warn!(%error, "cannot close the database");
            }
            drop(lock);
        });
        Writer(sender)
    }

    /// Once queued, a write is committed and announced even if its caller stops waiting.
    pub async fn submit(&self, write: Write) -> Result<u64> {
        let closed = || Error::unavailable("the database is closed");
        let (reply, answer) = oneshot::channel();
        self.0.send((write, reply)).map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }
}

async fn write_batch(connection: &mut SqliteConnection, feeds: &Feeds, batch: Vec<Job>) {
    match commit(connection, &batch).await {
        Ok(outcomes) => {
            for ((write, reply), outcome) in batch.into_iter().zip(outcomes) {
                let answer = match outcome {
                    Outcome::Written(version) => {
                        announce(feeds, write, version);
                        Ok(version)
                    }
                    Outcome::AlreadyGone => Ok(0),
                    Outcome::Conflict => Err(Error::Conflict),
                };
                let _ = reply.send(answer);
            }
        }
        Err(error) => {
            // This fails if SQLite has rolled back by itself, as it may on a full disk.
            let _ = sqlx::query("ROLLBACK").execute(connection).await;
            for (_, reply) in batch {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}

fn announce(feeds: &Feeds, Write { table, key, content, .. }: Write, version: u64) {
    let event = match content {
        Some(content) => Event::Put(Row { key, version, content }),
        None => Event::Delete { key, version },
    };
    // Fails only if nobody watches.
    let _ = feeds.lock().get(&table).map(|feed| feed.send((version, Arc::new(event))));
}

async fn commit(connection: &mut SqliteConnection, batch: &[Job]) -> Result<Vec<Outcome>> {
    sqlx::query("BEGIN IMMEDIATE").execute(&mut *connection).await?;
    let start: i64 = sqlx::query_scalar("SELECT version FROM counter").fetch_one(&mut *connection).await?;
    let mut latest = start;
    let mut outcomes = Vec::with_capacity(batch.len());
    for (write, _) in batch {
        let outcome = apply(connection, write, latest + 1).await?;
        latest += i64::from(matches!(outcome, Outcome::Written(_)));
        outcomes.push(outcome);
    }
    if latest > start {
        sqlx::query("UPDATE counter SET version = ?").bind(latest).execute(&mut *connection).await?;
    }
    sqlx::query("COMMIT").execute(connection).await?;
    Ok(outcomes)
}

async fn apply(connection: &mut SqliteConnection, write: &Write, version: i64) -> Result<Outcome> {
    let statement = match (&write.content, write.expected) {
        (Some(_), None) => "INSERT INTO records VALUES (?1, ?2, ?4, unixepoch(), ?5, ?6) ON CONFLICT DO NOTHING",
        (Some(_), Some(_)) => {
            "UPDATE records SET version = ?4, summary = ?5, sealed = ?6 WHERE kind = ?1 AND key = ?2 AND version = ?3"
        }
        (None, _) => "DELETE FROM records WHERE kind = ?1 AND key = ?2 AND version = coalesce(?3, version)",
    };
    let kind = write.table.name();
    let mut query = sqlx::query(statement).bind(kind).bind(&write.key).bind(write.expected.map(u64::cast_signed));
    if let Some(content) = &write.content {
        let summary = serde_json::to_string(&content.summary).map_err(Error::caused_by)?;
        query = query.bind(version).bind(summary).bind(&content.sealed);
    }
    if query.execute(&mut *connection).await?.rows_affected() > 0 {
        return Ok(Outcome::Written(version.cast_unsigned()));
    }
    if write.content.is_some() {
        return Ok(Outcome::Conflict);
    }
    let other_version = sqlx::query("SELECT 1 FROM records WHERE kind = ? AND key = ?").bind(kind).bind(&write.key);
    Ok(other_version.fetch_optional(connection).await?.map_or(Outcome::AlreadyGone, |_| Outcome::Conflict))
}
