//! What a rendered chart would do to the cluster. Preview and apply both go through this, before any effect.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sutler_compositions::provider::{OWNER_LABEL, Result};
use sutler_kube_provider::{
    CONCURRENT_REQUESTS, Cause, ClaimSet, Intent, Live, Loss, Ref, Step, Strategy,
    definitions::covers,
    fields::{annotation, label},
    is_stateful,
};

use crate::{
    hooks::{Hook, Occasion},
    records::{History, record_ref},
    release::{Release, named_once},
};

#[derive(Default)]
pub struct Review {
    /// The objects as rendered, in Helm's order.
    pub objects: Vec<Value>,
    /// Those of the revisions in effect.
    pub previous: Vec<Value>,
    /// One for each object that has to be written, in order.
    pub steps: Vec<Step>,
    /// The objects that are as they should be.
    pub unchanged: Vec<Live>,
    /// The objects that the chart no longer has.
    pub removed: Vec<Ref>,
    /// The stateful hooks that are absent, and will be made.
    pub new_hooks: Vec<Ref>,
    /// Those of the steps, the removals and the hooks.
    pub losses: Vec<Loss>,
}

enum Finding {
    Write(Box<Step>),
    Unchanged(Live),
    /// Someone else's definition.
    Shared,
}

/// What the review of each object needs to know.
struct Earlier<'a> {
    /// Each object's forms in the revisions that were applied, in whole or in part.
    forms: HashMap<Ref, Vec<&'a Value>>,
    claim_sets: Vec<&'a ClaimSet>,
    /// A first install has nothing to lose, so it is not tried dry.
    is_first: bool,
    intent: Intent,
}

impl Release<'_> {
    /// Fails on anything foreign, immutable or invalid. `applied` are the objects of the revisions in effect.
    pub async fn review(
        &mut self,
        objects: Vec<Value>,
        applied: Vec<Value>,
        is_first: bool,
        intent: Intent,
    ) -> Result<Review> {
        let mut review = Review { objects, previous: named_once(applied.clone()), ..Review::default() };
        let wanted: HashSet<Ref> = review.objects.iter().map(Ref::of).collect();
        self.client.leaving = review.previous.iter().map(Ref::of).filter(|at| !wanted.contains(at)).collect();
        let (client, inventory) = (&self.client, &self.memo.inventory);
        let earlier_sets: Vec<_> = applied.iter().filter_map(|object| ClaimSet::of(object, false)).collect();
        let claim_sets = inventory.claim_sets().chain(&earlier_sets).collect();
        let mut earlier = Earlier { forms: HashMap::new(), claim_sets, is_first, intent };
        applied.iter().for_each(|object| earlier.forms.entry(Ref::of(object)).or_default().push(object));

        let findings: Vec<_> = review.objects.iter().map(|object| self.review_object(object, &earlier)).collect();
        for finding in stream::iter(findings).buffered(CONCURRENT_REQUESTS).try_collect::<Vec<_>>().await? {
            match finding {
                Finding::Write(step) => {
                    review.losses.extend_from_slice(&step.losses);
                    review.steps.push(*step);
                }
                Finding::Unchanged(live) => review.unchanged.push(live),
                Finding::Shared => {}
            }
        }
        for at in &client.leaving {
            let Some(live) = client.api.get(at).await? else { continue };
            if client.is_kept(&live.body) || client.shares(&live, inventory.has_seen(at, live.uid())) {
                continue;
            }
            self.refuse_foreign(&live, true)?;
            let cause = client.is_protected(&live.body).await?.then_some(Cause::Removed);
            review.losses.extend(client.deletion_losses(&live.body, cause, inventory).await?);
            review.removed.push(at.clone());
        }
        Ok(review)
    }

    async fn review_object(&self, rendered: &Value, earlier: &Earlier<'_>) -> Result<Finding> {
        let (client, inventory, at) = (&self.client, &self.memo.inventory, Ref::of(rendered));
        // Nobody else has the name that Sutler made up. If they do, creating the object fails.
        let is_surely_absent = self.is_new() && at.name.contains(&self.name) && !is_stateful(rendered);
        let live = if is_surely_absent { None } else { client.current(&at).await? };
        let forms = earlier.forms.get(&at);
        let is_same = forms.is_some_and(|forms| forms.iter().all(|form| *form == rendered));
        match &live {
            Some(live) if client.shares(live, inventory.has_seen(&at, live.uid())) => {
                if live.is_terminating() || (self.is_left_over(live).await? && covers(rendered, &live.body)) {
                    let step = client.plan(rendered.clone(), Some(live), Intent::Change, inventory).await?;
                    return Ok(if step.losses.is_empty() { Finding::Write(step.into()) } else { Finding::Shared });
                }
                return Ok(Finding::Shared);
            }
            Some(live) => self.refuse_foreign(live, forms.is_some())?,
            None => {}
        }
        let is_same = is_same && live.as_ref().is_some_and(|live| !live.is_terminating());
        if let Some(live) = live.as_ref().filter(|live| is_same && live.matches(rendered)) {
            return Ok(Finding::Unchanged(live.clone()));
        }
        if let Some((live, forms)) = live.as_ref().zip(forms) {
            client.refuse_dropping_from_pods(live, forms[0], rendered)?;
        }
        let mut object = rendered.clone();
        inventory.restore_held(&mut object);
        // Only the server can tell whether an object that is rendered as before has to be written.
        let intent = if is_same { Intent::Change } else { earlier.intent };
        let step = client.plan(object, live.as_ref(), intent, inventory).await?;
        match (&step.strategy, live) {
            (Strategy::Update { before, after }, Some(live)) if is_same && before == after => {
                return Ok(Finding::Unchanged(live));
            }
            (Strategy::Create, _) => {
                client.check_leftover_claims(&step.object, &earlier.claim_sets).await?;
                if !earlier.is_first && intent != Intent::Checked {
                    client.check_creation(&step).await?;
                }
            }
            _ => {}
        }
        Ok(Finding::Write(step.into()))
    }

    fn refuse_foreign(&self, live: &Live, is_listed: bool) -> Result<()> {
        let (client, at) = (&self.client, Ref::of(&live.body));
        let (is_marked, is_seen) =
            (client.manager.has_marked(&live.body), self.memo.inventory.has_seen(&at, live.uid()));
        // The owner label alone could be that of another resource of the same instance.
        let is_ours = (is_marked || is_seen) && client.owns(&live.body, is_listed || is_seen);
        if is_ours || self.request.permits.adopt { Ok(()) } else { Err(client.foreign(&at, &live.body)) }
    }

    /// Whether Sutler made it for a release that is gone.
    async fn is_left_over(&self, live: &Live) -> Result<bool> {
        let [name, namespace] =
            ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"].map(|key| annotation(&live.body, key));
        let (Some(_), Some(name), Some(namespace)) = (label(&live.body, OWNER_LABEL), name, namespace) else {
            return Ok(false);
        };
        let selector = format!("owner=helm,name={name}");
        Ok(self.client.api.list_metadata(&record_ref(namespace, name, 0), &selector).await?.is_empty())
    }

    pub async fn review_hooks(
        &self,
        hooks: &[Hook],
        history: &History,
        occasion: Occasion,
        review: &mut Review,
    ) -> Result<()> {
        for hook in hooks.iter().filter(|hook| !hook.is_test()).collect::<Vec<_>>() {
            match self.client.api.get(&hook.at).await? {
                Some(live) if self.client.shares(&live, false) => {}
                Some(live) => review.losses.extend(self.hook_losses(hook, &live, history, occasion).await?),
                None if hook.runs_on(occasion) && is_stateful(&hook.object) => review.new_hooks.push(hook.at.clone()),
                None => {}
            }
        }
        Ok(())
    }
}
