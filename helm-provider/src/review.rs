//! What a rendered chart would do to the cluster. Preview and apply both go through this, before any effect.

use std::collections::HashSet;

use serde_json::Value;
use sutler_compositions::provider::Result;
use sutler_kube_provider::{Cause, ClaimSet, Intent, Live, Loss, Ref, Step, Strategy, fields, is_stateful};

use crate::{
    manifest,
    records::History,
    release::{Release, tracked},
};

#[derive(Default)]
pub struct Review {
    /// One for each object, in order.
    pub steps: Vec<Step>,
    /// The objects that the chart no longer has.
    pub removed: Vec<Ref>,
    /// The hooks other than tests, each with the UID that it has now.
    pub hooks: Vec<(Ref, String)>,
    /// The stateful hooks that are absent, and will be made.
    pub new_hooks: Vec<Ref>,
    /// Those of the steps, the removals and the hooks.
    pub losses: Vec<Loss>,
}

impl Release<'_> {
    /// `rendered` includes the hooks, and `previous` are the objects of the revisions in effect. Fails on anything
    /// foreign, immutable or invalid. Unless it is `thorough`, it takes stateless objects to be absent.
    pub async fn review(
        &self,
        rendered: &[Value],
        previous: &[Value],
        history: &History,
        thorough: bool,
    ) -> Result<Review> {
        let (client, inventory, mut review) = (&self.client, &self.memo.inventory, Review::default());
        self.review_hooks(rendered, history, &mut review).await?;
        let listed: HashSet<Ref> = previous.iter().map(Ref::of).collect();
        let earlier_sets: Vec<_> = previous.iter().filter_map(|object| ClaimSet::of(object, false)).collect();
        let our_sets: Vec<_> = inventory.claim_sets().chain(&earlier_sets).collect();
        for mut object in tracked(rendered.to_vec()) {
            inventory.restore_held(&mut object);
            let at = Ref::of(&object);
            let looks = thorough || is_stateful(&object);
            let live = if looks { self.our_object(&at, listed.contains(&at)).await? } else { None };
            let step = client.plan(object, live.as_ref(), Intent::Change, inventory).await?;
            if matches!(step.strategy, Strategy::Create) {
                client.check_leftover_claims(&step.object, &our_sets).await?;
                if thorough {
                    client.check_creation(&step).await?;
                }
            }
            review.losses.extend_from_slice(&step.losses);
            review.steps.push(step);
        }
        let wanted: HashSet<&Ref> = review.steps.iter().map(|step| &step.at).collect();
        for at in previous.iter().map(Ref::of).filter(|at| !wanted.contains(at)) {
            let Some(live) = self.our_object(&at, true).await?.filter(|live| !client.is_kept(&live.body)) else {
                continue;
            };
            let cause = client.is_protected(&live.body).await?.then_some(Cause::Removed);
            review.losses.extend(client.deletion_losses(&live.body, cause, inventory).await?);
            review.removed.push(at);
        }
        Ok(review)
    }

    async fn our_object(&self, at: &Ref, is_listed: bool) -> Result<Option<Live>> {
        let Some(live) = self.client.api.get(at).await? else { return Ok(None) };
        let (is_marked, is_seen) =
            (self.client.manager.has_marked(&live.body), self.memo.inventory.has_seen(at, live.uid()));
        // The owner label alone could be that of another resource of the same instance.
        if ((is_marked || is_seen) && self.client.owns(&live.body, is_listed || is_seen)) || self.request.permits.adopt
        {
            return Ok(Some(live));
        }
        Err(self.client.foreign(at, &live.body))
    }

    /// Helm deletes whatever has the name of a hook that it runs, except for a definition.
    async fn review_hooks(&self, rendered: &[Value], history: &History, review: &mut Review) -> Result<()> {
        let client = &self.client;
        let occasion = if history.base().is_some() { "-upgrade" } else { "-install" };
        // All that there is comes from attempts that never got the release going.
        let is_retried_install =
            self.memo.revision == 0 && history.base().is_none() && !history.0.is_empty() && !self.request.permits.adopt;
        for hook in rendered {
            let at = Ref::of(hook);
            let events = manifest::hook_events(hook).filter(|events| !events.starts_with("test"));
            let Some(events) = events.filter(|_| !at.name.is_empty()) else { continue };
            let runs = events.contains(occasion) && !self.skips_hooks(history);
            let Some(live) = client.api.get(&at).await? else {
                review.new_hooks.extend((runs && is_stateful(hook)).then(|| at.clone()));
                review.hooks.push((at, String::new()));
                continue;
            };
            if !self.request.permits.adopt && !self.is_our_hook(&live.body, history).await? {
                return Err(client.foreign(&at, &live.body));
            }
            if runs && !is_retried_install && !at.is("CustomResourceDefinition") {
                let cause = client.is_protected(&live.body).await?.then_some(Cause::Hook);
                review.losses.extend(client.deletion_losses(&live.body, cause, &self.memo.inventory).await?);
            }
            review.hooks.push((at, live.uid().to_owned()));
        }
        Ok(())
    }

    pub async fn is_our_hook(&self, live: &Value, history: &History) -> Result<bool> {
        // The owner label alone could be that of another resource of the same instance.
        if fields::annotation(live, "helm.sh/hook").is_none() {
            return Ok(self.client.manager.has_marked(live) && self.client.owns(live, false));
        }
        if self.client.owns(live, false) {
            return Ok(true);
        }
        let is_listed = self.hooks_of(history).await?.iter().any(|hook| Ref::of(hook) == Ref::of(live));
        Ok(self.client.owns(live, is_listed))
    }
}
