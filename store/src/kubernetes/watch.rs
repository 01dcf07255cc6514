//! The change feed: kube's watcher, started again from a new list after any error.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{Api, DynamicObject};
use kube::runtime::watcher;

use super::request::answer;
use super::{PAGE, row};
use crate::backend::{Event, Table};
use crate::{Error, Result};

/// The server ends each watch after this long. The watcher takes a longer silence for a dead connection, and resumes.
const WATCH_SECONDS: u32 = 60;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();

type Watcher = BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>>;

struct Feed {
    api: Api<DynamicObject>,
    table: Table,
    watcher: Watcher,
    backoff: ExponentialBackoff,
}

pub(super) fn events(api: Api<DynamicObject>, table: Table) -> BoxStream<'static, Event> {
    let feed = Feed { watcher: start(&api), api, table, backoff: BACKOFF.build() };
    stream::unfold(feed, |mut feed| async move { Some((feed.next().await, feed)) }).boxed()
}

fn start(api: &Api<DynamicObject>) -> Watcher {
    watcher(api.clone(), watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE)).boxed()
}

impl Feed {
    async fn next(&mut self) -> Event {
        loop {
            match self.try_next().await {
                // A list says nothing about whether watching works, so only a change ends the backoff.
                Ok(reset @ Event::Reset(_)) => return reset,
                Ok(change) => {
                    self.backoff = BACKOFF.build();
                    return change;
                }
                Err(error) => {
                    tracing::warn!(%error, kind = self.table.name(), "lost the watch on records; listing them again");
                    // The watcher itself would resume, and so skip an event that it could not decode.
                    self.watcher = start(&self.api);
                    tokio::time::sleep(self.backoff.next().unwrap_or_default()).await;
                }
            }
        }
    }

    async fn try_next(&mut self) -> Result<Event> {
        let mut listed = Vec::new();
        let mut next = self.watcher.next().await;
        loop {
            match next.ok_or_else(|| Error::unavailable("the watch ended"))?.map_err(Error::caused_by)? {
                watcher::Event::Init => listed.clear(),
                watcher::Event::InitApply(object) => listed.push(row(object)?),
                watcher::Event::InitDone => return Ok(Event::Reset(listed)),
                watcher::Event::Apply(object) => return row(object).map(Event::Put),
                watcher::Event::Delete(object) => {
                    return row(object).map(|row| Event::Delete { key: row.key, version: row.version });
                }
            }
            // A list is under way, and the watcher puts no time limit on its pages.
            next = answer(self.watcher.next()).await?;
        }
    }
}

#[cfg(test)]
mod cluster {
    use sutler_tests::cluster::{Namespace, client};
    use sutler_tests::wait::PATIENCE;

    use super::*;
    use crate::backend::{Backend, Content};

    #[tokio::test]
    async fn a_failed_watch_or_a_list_that_hangs_gives_a_whole_reset() {
        let namespace = Namespace::uncreated();
        let (backend, _) = crate::kubernetes::open(&client().await, &namespace).await.unwrap();
        let table = Table::Blob;
        backend.put(table, "a", Content { summary: Default::default(), sealed: vec![1] }, None).await.unwrap();

        let api = &backend.tables[&table];
        let failed = vec![Err(watcher::Error::NoResourceVersion)];
        let half_listed = vec![Ok(watcher::Event::Init), Ok(watcher::Event::InitApply(api.get("a").await.unwrap()))];
        for events in [failed, half_listed] {
            let watcher = stream::iter(events).chain(stream::pending()).boxed();
            let mut feed = Feed { api: api.clone(), table, watcher, backoff: BACKOFF.build() };
            let event = tokio::time::timeout(PATIENCE, feed.next()).await.unwrap();
            assert!(matches!(event, Event::Reset(rows) if rows.len() == 1));
        }
    }
}
