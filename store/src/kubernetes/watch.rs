//! The change feed: list, then watch from there; when a watch ends, resume it; when that fails, list again.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{Api, DynamicObject, WatchEvent, WatchParams};

use super::request::send;
use super::{row, snapshot};
use crate::backend::{Event, Table};
use crate::{Error, Result};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

struct Feed {
    api: Api<DynamicObject>,
    table: Table,
    /// Where to watch from; None if a list is due.
    position: Option<String>,
    watch: Option<BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>>,
    pause: Duration,
}

pub(super) fn events(api: Api<DynamicObject>, table: Table) -> BoxStream<'static, Event> {
    let feed = Feed { api, table, position: None, watch: None, pause: FIRST_PAUSE };
    stream::unfold(feed, |mut feed| async move { Some((feed.next().await, feed)) }).boxed()
}

impl Feed {
    async fn next(&mut self) -> Event {
        loop {
            match self.step().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(%error, kind = self.table.name(), "lost the watch on records; listing them again");
                    (self.position, self.watch) = (None, None);
                    tokio::time::sleep(self.pause).await;
                    self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Event>> {
        let Some(position) = &self.position else {
            let (rows, position) = snapshot(&self.api).await?;
            self.position = Some(position);
            return Ok(Some(Event::Reset(rows)));
        };
        let Some(watch) = &mut self.watch else {
            let params = WatchParams::default().timeout(WATCH_SECONDS);
            self.watch = Some(send(self.api.watch(&params, position)).await?.boxed());
            return Ok(None);
        };
        let heard = tokio::time::timeout(SILENCE, watch.next()).await;
        let Some(heard) = heard.map_err(|_| Error::unavailable("the watch fell silent"))? else {
            self.watch = None;
            // Keeps a server that ends every watch at once from being asked in a tight loop.
            tokio::time::sleep(Duration::from_millis(20)).await;
            return Ok(None);
        };
        let (position, event) = match heard? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                let row = row(object)?;
                (row.version.to_string(), Some(Event::Put(row)))
            }
            WatchEvent::Deleted(object) => {
                let row = row(object)?;
                (row.version.to_string(), Some(Event::Delete { key: row.key, version: row.version }))
            }
            WatchEvent::Bookmark(bookmark) => (bookmark.metadata.resource_version, None),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        (self.position, self.pause) = (Some(position), FIRST_PAUSE);
        Ok(event)
    }
}

#[cfg(test)]
mod cluster {
    use sutler_tests::cluster::{Namespace, client};
    use sutler_tests::wait::PATIENCE;

    use super::*;
    use crate::backend::{Backend, Content};

    #[tokio::test]
    async fn an_expired_watch_gives_a_reset() {
        let namespace = Namespace::uncreated();
        let (backend, _) = crate::kubernetes::open(&client().await, &namespace).await.unwrap();
        let table = Table::Blob;
        backend.put(table, "a", Content { summary: Default::default(), sealed: vec![1] }, None).await.unwrap();

        let api = backend.tables[&table].clone();
        let mut feed = Feed { api, table, position: Some("1".into()), watch: None, pause: FIRST_PAUSE };
        let event = tokio::time::timeout(PATIENCE, feed.next()).await.unwrap();
        assert!(matches!(event, Event::Reset(rows) if rows.len() == 1));
    }
}
