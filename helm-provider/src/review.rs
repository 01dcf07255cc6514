//! What a rendered chart would do to the cluster. Preview and apply both go through this, before any effect.

use std::collections::HashSet;

use serde_json::Value;
use sutler_compositions::provider::Result;
use sutler_kube_provider::{ClaimSet, How, Intent, Live, Ref, Step, fields, is_precious};

use crate::{manifest, records::History, release::Release};

#[derive(Default)]
pub struct Review {
    /// One for each object, in order.
    pub steps: Vec<Step>,
    /// The objects that the chart no longer has.
    pub removed: Vec<Ref>,
    /// The replaced and removed objects that hold data.
    pub destructive: Vec<Ref>,
}

impl Release<'_> {
    /// `previous` are the objects of the revisions in effect. Fails on anything foreign, immutable or invalid.
    pub async fn review(
        &self,
        objects: Vec<Value>,
        previous: &[Value],
        intent: Intent,
        thorough: bool,
    ) -> Result<Review> {
        let (site, mut review) = (&self.site, Review::default());
        let listed: HashSet<Ref> = previous.iter().map(Ref::of).collect();
        let earlier_sets: Vec<_> = previous.iter().filter_map(|object| ClaimSet::of(object, false)).collect();
        let our_sets: Vec<_> = self.memo.inventory.claim_sets().chain(&earlier_sets).collect();
        for mut object in objects {
            self.memo.inventory.restore_held(&mut object);
            let at = Ref::of(&object);
            let live = if thorough { self.our_object(&at, listed.contains(&at)).await? } else { None };
            let step = site.plan(object, live.as_ref(), intent).await?;
            match (&step.how, &live) {
                (How::Create, _) => {
                    site.refuse_foreign_claims(&step.object, &our_sets).await?;
                    if thorough {
                        site.check_creation(&step).await?;
                    }
                }
                (How::Replace(_), Some(live)) if is_precious(&live.body) => review.destructive.push(at),
                _ => {}
            }
            review.steps.push(step);
        }
        let wanted: HashSet<&Ref> = review.steps.iter().map(|step| &step.at).collect();
        for at in previous.iter().map(Ref::of).filter(|at| !wanted.contains(at)) {
            let Some(live) = self.our_object(&at, true).await?.filter(|live| !site.is_kept(&live.body)) else {
                continue;
            };
            review.destructive.extend(is_precious(&live.body).then(|| at.clone()));
            review.removed.push(at);
        }
        Ok(review)
    }

    async fn our_object(&self, at: &Ref, is_listed: bool) -> Result<Option<Live>> {
        let Some(live) = self.site.api.get(at).await? else { return Ok(None) };
        let (is_marked, is_seen) =
            (self.site.manager.has_marked(&live.body), self.memo.inventory.has_seen(at, live.uid()));
        // The owner label alone could be that of another resource of the same instance.
        if ((is_marked || is_seen) && self.site.owns(&live.body, is_listed || is_seen)) || self.request.permits.adopt {
            return Ok(Some(live));
        }
        Err(self.site.foreign(at, &live.body))
    }

    /// Helm deletes whatever has a hook's name. Gives the hooks that will run, each with the UID that it has now.
    pub async fn review_hooks(&self, objects: &[Value], history: &History) -> Result<Vec<(Ref, String)>> {
        let mut hooks = Vec::new();
        let runs = |object: &&Value| manifest::hook_events(object).is_some_and(|events| !events.starts_with("test"));
        for at in objects.iter().filter(runs).map(Ref::of).filter(|at| !at.name.is_empty()) {
            let live = self.site.api.get(&at).await?;
            if let Some(live) = live.as_ref().filter(|live| !self.site.owns(&live.body, false)) {
                let is_hook = fields::annotation(&live.body, "helm.sh/hook").is_some();
                let is_listed = self.hooks_of(history).await?.iter().any(|hook| Ref::of(hook) == at);
                if !self.site.owns(&live.body, is_hook && is_listed) && !self.request.permits.adopt {
                    return Err(self.site.foreign(&at, &live.body));
                }
            }
            hooks.push((at, live.map(|live| live.uid().to_owned()).unwrap_or_default()));
        }
        Ok(hooks)
    }
}
