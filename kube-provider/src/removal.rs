//! Deleting what is ours, and nothing else.

use std::time::Duration;

use serde_json::Value;
use sutler_compositions::provider::{Deletion, Result};

use crate::{
    Inventory, Live, Manager, Ref, ResourceClient, Scope,
    fields::{self, items, text},
    has_keep_annotation,
};

/// A watch usually tells sooner, but not of an object without the owner label.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

impl ResourceClient<'_> {
    /// Deletes the inventory's objects in reverse order, then the `hooks` and the StatefulSets' claims.
    pub async fn remove_all(&self, inventory: &Inventory, hooks: &[Ref]) -> Result<Deletion> {
        let mut deletion = Deletion::Gone;
        for (at, uid) in parts(inventory, hooks) {
            let known = |live: &Live| self.recognizes(live, uid);
            deletion = combine(deletion, self.remove(at, Scope::Owned, known, inventory).await?);
        }
        let mut watched = [inventory.watched(), hooks.to_vec()].concat();
        // A StatefulSet that still exists would make its claims again.
        let is_waiting = matches!(deletion, Deletion::Waiting(_));
        for set in inventory.claim_sets().filter(|_| !is_waiting).collect::<Vec<_>>() {
            // One that has outlived the deletion is kept, or is someone else's.
            if self.api.get(&set.maker()).await?.is_some() {
                continue;
            }
            for claim in self.own_claims(set).await?.iter().filter(|claim| !has_keep_annotation(claim)) {
                let at = Ref::of(claim);
                deletion = combine(deletion, self.remove(&at, Scope::Any, |_| true, inventory).await?);
                watched.push(at);
            }
        }
        if matches!(deletion, Deletion::Waiting(_)) {
            self.wake_soon();
        } else {
            self.unsubscribe(&watched);
        }
        Ok(deletion)
    }

    /// Asks for another pass while a deletion waits.
    pub fn wake_soon(&self) {
        let waker = self.waker.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LOOK_AGAIN).await;
            waker();
        });
    }

    /// The UIDs of the inventory's objects, the `hooks` and the StatefulSets' claims, as far as they are there and ours.
    pub async fn uids(&self, inventory: &Inventory, hooks: &[Ref]) -> Result<Vec<String>> {
        let (mut uids, mut foreign) = (Vec::new(), Vec::new());
        for (at, uid) in parts(inventory, hooks) {
            match self.api.get(at).await? {
                Some(live) if self.owns(&live.body, self.recognizes(&live, uid)) => uids.push(live.uid().to_owned()),
                Some(_) => foreign.push(at),
                None => {}
            }
        }
        for set in inventory.claim_sets().collect::<Vec<_>>() {
            if !foreign.contains(&&set.maker()) {
                uids.extend(self.own_claims(set).await?.iter().map(|claim| text(claim, "/metadata/uid").to_owned()));
            }
        }
        uids.sort();
        uids.dedup();
        Ok(uids)
    }

    /// Whether an object without the owner label is ours. `uid` is the one that was seen, or nothing for a hook.
    fn recognizes(&self, live: &Live, uid: Option<&str>) -> bool {
        let is_hook = || fields::annotation(&live.body, "helm.sh/hook").is_some();
        self.manager.has_marked(&live.body) || uid.map_or_else(is_hook, |uid| uid == live.uid())
    }

    /// Deletes an object if it is ours, unless that would take along what must stay.
    pub async fn remove(
        &self,
        at: &Ref,
        scope: Scope,
        known: impl Fn(&Live) -> bool,
        inventory: &Inventory,
    ) -> Result<Deletion> {
        let goes = |live: &Live| self.owns(&live.body, known(live)) && !self.is_kept(&live.body);
        let cached = self.cached(at, scope).await?.filter(|live| goes(live) && !live.is_terminating());
        // The API server refuses if the cache is behind, so most objects need no look.
        let deletion = if let Some(live) = cached
            && self.protected_dependent(&live.body, inventory).await?.is_none()
            && self.api.delete_unchanged(at, &live).await?
        {
            Deletion::Gone
        } else if let Some(live) = self.look(at, scope, |_| false).await?.filter(goes) {
            self.delete(&live, inventory).await?
        } else {
            Deletion::Gone
        };
        if !matches!(deletion, Deletion::Waiting(_)) {
            self.unsubscribe(std::slice::from_ref(at));
        }
        Ok(deletion)
    }

    /// Starts or continues deleting this very object, unless that would take along what must stay.
    pub async fn delete(&self, live: &Live, inventory: &Inventory) -> Result<Deletion> {
        let at = Ref::of(&live.body);
        if live.is_terminating() {
            return Ok(Deletion::Waiting(format!("{at} is being deleted{}", obstacle(&live.body))));
        }
        Ok(match self.protected_dependent(&live.body, inventory).await? {
            Some(protected) => Deletion::Kept(format!("deleting {at} would take along {protected}")),
            None if self.api.delete(&at, live.uid(), "Background").await? => Deletion::Gone,
            None if self.api.get(&at).await?.is_none() => Deletion::Gone,
            None => Deletion::Waiting(format!("{at} is being deleted")),
        })
    }

    /// Describes something that must stay, and that deleting this object would take along.
    pub(crate) async fn protected_dependent(&self, object: &Value, inventory: &Inventory) -> Result<Option<String>> {
        self.protected_among(&self.dependents(object).await?, &Ref::of(object), inventory).await
    }

    /// For an `object` itself, the catalog says this with `onDelete`.
    pub fn is_kept(&self, object: &Value) -> bool {
        matches!(self.manager, Manager::Helm { .. }) && has_keep_annotation(object)
    }
}

/// In the order of deletion, each tracked object with its UID.
fn parts<'a>(inventory: &'a Inventory, hooks: &'a [Ref]) -> Vec<(&'a Ref, Option<&'a str>)> {
    let tracked = inventory.objects.iter().rev().map(|tracked| (&tracked.at, Some(tracked.uid.as_str())));
    tracked.chain(hooks.iter().map(|at| (at, None))).collect()
}

/// How the deletion of a whole stands, given that of one more part.
fn combine(whole: Deletion, part: Deletion) -> Deletion {
    match (&whole, &part) {
        (_, Deletion::Waiting(_)) | (Deletion::Gone, _) => part,
        _ => whole,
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

#[cfg(test)]
mod cluster {
    use serde_json::json;
    use sutler_tests::cluster::{Namespace, config};

    use super::*;
    use crate::Connection;

    #[tokio::test]
    async fn an_object_that_has_changed_since_it_was_seen_is_not_deleted() {
        let (api, namespace) = (Connection::new(config().await, "a cluster".into()).unwrap(), Namespace::new().await);
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": namespace.name()}});
        let (at, seen) = (Ref::of(&object), Live::new(api.create(&object).await.unwrap()));
        let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        let changed = Live::new(api.merge(&at, &keep, false).await.unwrap());

        assert!(!api.delete_unchanged(&at, &seen).await.unwrap());
        assert!(api.get(&at).await.unwrap().is_some());
        assert!(api.delete_unchanged(&at, &changed).await.unwrap());
        assert!(api.get(&at).await.unwrap().is_none());
    }
}
