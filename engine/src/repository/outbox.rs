//! Notices and periods of use. They follow from a change to a record, whoever makes it, and are stored in the same write.

use std::sync::Arc;

use serde_json::json;
use sutler_catalog::{Catalog, EventType, Receiver};
use tokio::sync::watch;

use super::{Collection, Repository, Room};
use crate::records::{
    About, Condition, Instance, InstanceRef, Managed, Notice, Notification, Operation, OperationState, Outgoing,
    Periods, Subject, key_of,
};
use crate::support::{Clock, Result};

fn receivers(catalog: &Catalog, kind: EventType) -> impl Iterator<Item = &Receiver> {
    let all = catalog.environment.notifications.iter();
    all.filter(move |receiver| receiver.events.as_ref().is_none_or(|events| events.contains(&kind)))
}

fn is_subscribed(catalog: &Catalog, kind: EventType) -> bool {
    receivers(catalog, kind).next().is_some()
}

/// Fills outboxes.
pub(super) struct Observer {
    catalog: watch::Receiver<Arc<Catalog>>,
    clock: Clock,
}

impl Observer {
    pub fn new(catalog: &watch::Sender<Arc<Catalog>>, clock: &Clock) -> Self {
        Self { catalog: catalog.subscribe(), clock: clock.clone() }
    }

    pub fn any<T: Managed>(&self, before: &T, after: &mut T) {
        let (before, after, now) = (before.common(), after.common_mut(), self.clock.now());
        let (operation, mut notices) = (&after.operation, Vec::new());
        let is_wanted = |kind| is_subscribed(&self.catalog.borrow(), kind);
        if before.is_admitted()
            && before.token() == after.token()
            && before.operation.is_running()
            && operation.state() == OperationState::Failed
            && is_wanted(EventType::OperationFailed)
        {
            let data = json!({"operation": operation.kind(), "requestedBy": operation.requested_by, "cause": operation.description});
            notices.push(Notice::new(
                EventType::OperationFailed,
                json!([after.uid(), operation.generation]),
                now,
                data,
            ));
        }
        // A successor inherits a loss that is known.
        if let (Condition::Lost(cause), true) = (&after.status.condition, before.is_provisioned())
            && !matches!(before.status.condition, Condition::Lost(_))
            && is_wanted(EventType::InstanceLost)
        {
            notices.push(Notice::new(EventType::InstanceLost, json!([after.uid(), now]), now, json!({"cause": cause})));
        }

        after.outbox.extend(notices.into_iter().map(Outgoing::Notice));
    }

    pub fn instance(&self, before: &Instance, after: &mut Instance) {
        if !after.is_scratch() {
            self.any(before, after);
        }
        after.note_former_holder(before, self.clock.now());
        if before.account() != after.account() {
            let ended = before.period(self.clock.now());
            after.account_since = Some(ended.as_ref().map_or(self.clock.now(), |period| period.until));
            after.common.outbox.extend(ended.filter(|period| period.from < period.until).map(Outgoing::Period));
        }
    }
}

impl Repository {
    pub fn is_subscribed(&self, kind: EventType) -> bool {
        is_subscribed(&self.catalog(), kind)
    }

    /// Stores it for each receiver that wants it. Doing so again sends it at most once more, under the same id.
    pub async fn publish(&self, mut notice: Notice, subject: Option<&Subject>) -> Result<()> {
        if let Some(subject) = subject {
            let InstanceRef { platform, id } = subject.instance();
            let mut instance = json!(self.instances.cached(&subject.instance().key()).map(|it| About::of(&it)));
            (instance["id"], instance["platform"]) = (json!(id), json!(platform));
            (notice.data["instance"], notice.data["binding"]) = (instance, json!(subject.binding_id()));
        }
        for Receiver { url, .. } in receivers(&self.catalog(), notice.kind).cloned().collect::<Vec<_>>() {
            let key = key_of(&json!([notice.id, url]));
            self.notifications.create(&key, Notification { url, notice: notice.clone() }).await?;
        }
        Ok(())
    }

    /// Call it before a record is deleted, too.
    pub async fn send_out(&self, subject: &Subject, outbox: &[Outgoing]) -> Result<()> {
        for outgoing in outbox {
            match outgoing {
                Outgoing::Notice(notice) => self.publish(notice.clone(), Some(subject)).await?,
                Outgoing::Period(period) => drop(self.usage.create(&period.id(), Periods(vec![period.clone()])).await?),
            }
        }
        Ok(())
    }

    pub async fn empty_outbox<T: Managed>(&self, collection: &Collection<T>, key: &str) -> Result<()> {
        let Some(record) = collection.cached(key).filter(|it| !it.common().outbox.is_empty()) else { return Ok(()) };
        let sent = &record.common().outbox;
        self.send_out(&record.subject(), sent).await?;
        let empty = |latest: &mut T| {
            latest.common_mut().outbox.retain(|outgoing| !sent.contains(outgoing));
            Ok(())
        };
        collection.update(key, Room::Ending, empty).await.map(drop)
    }

    /// Deletes a record once all that it had to tell is stored. False if `condition` does not hold. `last` is the
    /// operation that ends with its going.
    pub async fn retire<T: Managed>(
        &self,
        collection: &Collection<T>,
        record: &T,
        last: Option<&Operation>,
        condition: impl Fn(&T) -> bool,
    ) -> Result<bool> {
        let key = record.key();
        let mut latest = collection.cached(&key);
        while let Some(seen) = latest.filter(|it| condition(it)) {
            let outbox = &seen.common().outbox;
            let period = seen.last_period(self.clock.now()).map(Outgoing::Period);
            self.audit.complete(&*seen, last).await?;
            self.send_out(&seen.subject(), &outbox.iter().cloned().chain(period).collect::<Vec<_>>()).await?;
            latest = collection.delete_if(&key, |it| condition(it) && it.common().outbox == *outbox).await?;
        }
        Ok(collection.cached(&key).is_none())
    }
}
