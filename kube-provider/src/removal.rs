//! Deleting what is ours, and nothing else.

use std::time::Duration;

use serde_json::Value;
use sutler_compositions::provider::{Deletion, Result};

use crate::{
    Inventory, Live, Manager, Ref, Scope, Site,
    fields::{self, items, text},
};

/// A watch usually tells sooner, but not of an object without the owner label.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

impl Site<'_> {
    /// Deletes the inventory's objects in reverse order, then `others` and the StatefulSets' claims.
    pub async fn remove_all(&self, inventory: &Inventory, others: &[Ref]) -> Result<Deletion> {
        let mut remaining = None;
        for tracked in inventory.objects.iter().rev() {
            let known = |live: &Live| live.uid() == tracked.uid || self.manager.has_marked(&live.body);
            remaining = self.remove(&tracked.at, Scope::Owned, known).await?.or(remaining);
        }
        for at in others {
            let known = |live: &Live| {
                self.manager.has_marked(&live.body) || fields::annotation(&live.body, "helm.sh/hook").is_some()
            };
            remaining = self.remove(at, Scope::Owned, known).await?.or(remaining);
        }
        let mut watched = [inventory.watched(), others.to_vec()].concat();
        // A StatefulSet that still exists would make its claims again.
        for set in inventory.claim_sets().filter(|_| remaining.is_none()).collect::<Vec<_>>() {
            // One that has outlived the deletion is kept, or is someone else's.
            if self.api.get(&set.maker()).await?.is_some() {
                continue;
            }
            for claim in self.claims_of(set).await?.iter().map(Ref::of) {
                remaining = self.remove(&claim, Scope::Any, |_| true).await?.or(remaining);
                watched.push(claim);
            }
        }
        let Some(remaining) = remaining else {
            self.unsubscribe(&watched);
            return Ok(Deletion::Gone);
        };
        let waker = self.waker.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LOOK_AGAIN).await;
            waker();
        });
        Ok(Deletion::Waiting(remaining))
    }

    /// Deletes an object if it is ours, and says what is being waited for, if anything.
    pub async fn remove(&self, at: &Ref, scope: Scope, known: impl Fn(&Live) -> bool) -> Result<Option<String>> {
        let live = self.look(at, scope, |_| false).await?;
        let ours = live.filter(|live| self.owns(&live.body, known(live)) && !self.is_kept(&live.body));
        let waiting = match ours {
            Some(live) if live.is_terminating() => Some(format!("{at} is being deleted{}", obstacle(&live.body))),
            Some(live) if !self.api.delete(at, live.uid(), "Background").await? => {
                self.api.get(at).await?.map(|_| format!("{at} is being deleted"))
            }
            _ => None,
        };
        if waiting.is_none() {
            self.unsubscribe(std::slice::from_ref(at));
        }
        Ok(waiting)
    }

    pub fn is_kept(&self, object: &Value) -> bool {
        matches!(self.manager, Manager::Helm { .. })
            && fields::annotation(object, "helm.sh/resource-policy") == Some("keep")
    }
}

fn obstacle(object: &Value) -> String {
    let is_obstacle = |it: &&Value| it["status"] == "True" && text(it, "/type").starts_with("Namespace");
    let finalizers: Vec<_> = items(object, "/metadata/finalizers").iter().filter_map(Value::as_str).collect();
    match items(object, "/status/conditions").iter().rfind(is_obstacle) {
        Some(condition) => format!(": {}", text(condition, "/message")),
        None if finalizers.is_empty() => String::new(),
        None => format!(", and waits for the finalizer {}", finalizers.join(", ")),
    }
}
