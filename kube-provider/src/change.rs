//! Changing an object: find out by a dry run what it takes, and only then do it.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;
use sutler_compositions::provider::{Error, Result};

use crate::{
    Cause, Inventory, Live, Loss, Manager, Ref, ResourceClient, Snapshot, api::ApiResult, disks, failure::Failure,
    fields, has_keep_annotation, is_stateful, loss::lost_protections, masking,
};

/// How long a change waits for the old object to go, before it is tried again later.
const DELETION_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Change,
    /// A change that is known to need no replacement: the check before this update has tried it dry, or
    /// `changes_only_data` holds.
    Checked,
    /// Putting back what was applied before.
    Repair,
}

pub enum Strategy {
    Create,
    /// With the applied fields as they are and as they would be.
    Update {
        before: Value,
        after: Value,
    },
    /// Enlarge these claims, and make the StatefulSet anew around its running pods.
    Grow(Vec<(Ref, Value)>),
    /// Because of these immutable fields.
    Replace(String),
}

pub struct Step {
    pub at: Ref,
    /// What to apply: the desired object, with the live values of what has to stay as it is.
    pub object: Value,
    /// The object as it will then be, as far as the server has told.
    pub result: Value,
    pub strategy: Strategy,
    /// See `ResourceClient::authorize`.
    pub losses: Vec<Loss>,
    /// The stateful objects that are absent, and that this step brings about.
    pub(crate) made: Vec<Ref>,
    pub(crate) adds_protection: bool,
    uid: Option<String>,
    /// See `Managers::helm_updated`.
    is_helm_updated: bool,
}

/// Whether it is a ConfigMap or a Secret that can be changed, and whose protection stays. A dry run could then only
/// refuse what the write itself refuses.
pub(crate) fn changes_only_data(desired: &Value, live: &Value) -> bool {
    let at = Ref::of(live);
    let kind_of = |secret: &Value| secret["type"].as_str().unwrap_or("Opaque").to_owned();
    (at.is("ConfigMap") || at.is("Secret"))
        && live["immutable"] != true
        && kind_of(desired) == kind_of(live)
        && has_keep_annotation(desired) == has_keep_annotation(live)
}

/// The server's words may quote the object.
fn explain(failure: Failure, object: &Value) -> Error {
    let error = Error::from(failure);
    error.masked(|message| masking::scrub(message, [object])).within(Ref::of(object))
}

impl ResourceClient<'_> {
    /// Gives the object's ignored fields the values that they have in `live`.
    pub fn keep_ignored(&self, object: &mut Value, live: &Value) {
        fields::keep_ignored(object, live, &self.ignored(&Ref::of(object)));
    }

    /// The step for an object that is not there. Makes no request.
    fn creation(&self, mut object: Value) -> Step {
        disks::label_templates(&mut object, None, &self.request.labels);
        let at = Ref::of(&object);
        let made = is_stateful(&object).then(|| at.clone()).into_iter().collect();
        let (result, strategy, losses) = (object.clone(), Strategy::Create, Vec::new());
        Step { at, object, result, strategy, losses, made, adds_protection: false, uid: None, is_helm_updated: false }
    }

    /// Asks the server whether it would create the object. Its namespace or kind may still be to come.
    pub async fn check_creation(&self, step: &Step) -> Result<()> {
        match self.api.apply(&step.object, None, self.manager.name(), true).await {
            Err(failure) if matches!(failure.code(), 400 | 422 | 500) => Err(explain(failure, &step.object)),
            _ => Ok(()),
        }
    }

    /// Works out how to bring about `object` and what that destroys. Fails if it cannot be done. Writes nothing.
    pub async fn plan(
        &self,
        mut object: Value,
        live: Option<&Live>,
        intent: Intent,
        inventory: &Inventory,
    ) -> Result<Step> {
        let Some(live) = live else { return Ok(self.creation(object)) };
        let (at, permits) = (Ref::of(&object), self.request.permits);
        if live.is_terminating() {
            return Err(Error::transient(format!("{at} is still being deleted")));
        }
        self.keep_ignored(&mut object, &live.body);
        self.yield_to_controllers(&mut object, live).await?;
        crate::restart::keep_token(&mut object, &live.body);
        // An ignored map of labels must not take the owner's with it.
        self.label(&mut object);
        disks::label_templates(&mut object, Some(&live.body), &self.request.labels);
        let is_undoing = permits.rollback || intent == Intent::Repair;
        disks::keep_sizes(&mut object, &live.body, is_undoing)?;
        let growth = self.growth(&object, &live.body).await?;
        let checked = growth.as_ref().map_or(&object, |growth| &growth.otherwise);
        let (strategy, losses, result) = match self.try_dry(checked, live, intent).await {
            Ok(result) => {
                self.refuse_restart(
                    live,
                    fields::differences(&live.body["spec"]["template"], &result["spec"]["template"]),
                )?;
                let set = fields::applied_by(&result, self.manager.name()).unwrap_or(&Value::Null);
                let [before, after] = [&live.body, &result].map(|side| fields::project(side, set));
                let strategy =
                    growth.map_or(Strategy::Update { before, after }, |growth| Strategy::Grow(growth.patches));
                (strategy, self.update_losses(&live.body, &result, inventory).await?, result)
            }
            Err(failure) => {
                let fixed = failure.immutable_fields().ok_or_else(|| explain(failure, &object))?;
                let losses = self.replacement_losses(&live.body, &fixed, is_undoing, inventory).await?;
                (Strategy::Replace(fixed), losses, object.clone())
            }
        };
        let made = self.claims_to_come(&live.body, &result).await?;
        let adds_protection = !lost_protections(&result, &live.body).is_empty();
        let (result, uid) = (Live::new(result).body, Some(live.uid().to_owned()));
        let is_helm_updated = live.managers.helm_updated && self.manager.name() == Manager::HELM;
        Ok(Step { at, object, result, strategy, losses, made, adds_protection, uid, is_helm_updated })
    }

    /// The object as the server would have it.
    async fn try_dry(&self, object: &Value, live: &Live, intent: Intent) -> ApiResult<Value> {
        if intent == Intent::Checked && self.may_plan_from_cache(live) {
            return Ok(object.clone());
        }
        self.api.apply(object, Some(live.uid()), self.manager.name(), true).await
    }

    /// A rollback or a repair may replace what holds no data. For a change, replacing anything takes a permit.
    async fn replacement_losses(
        &self,
        live: &Value,
        fixed: &str,
        is_undoing: bool,
        inventory: &Inventory,
    ) -> Result<Vec<Loss>> {
        let is_free = is_undoing && !self.may_hold_data(live).await?;
        let losses = self.deletion_losses(live, (!is_free).then(|| Cause::Replaced(fixed.into())), inventory).await?;
        let at = Ref::of(live);
        // With no data at stake, this is a mistake to report and not a loss to weigh.
        if matches!(&losses[..], [only] if only.at == at)
            && !self.request.permits.destroy
            && !self.is_protected(live).await?
        {
            return Err(Error::permanent(format!(
                "{at}: this changes an immutable field ({fixed}), so the object would have to be replaced; \
                 only a disposable resource may be, unless the operator allows it"
            )));
        }
        Ok(losses)
    }

    fn refuse_restart(&self, live: &Live, changed: Vec<String>) -> Result<()> {
        let at = Ref::of(&live.body);
        if !self.request.permits.adopt || self.owns(&live.body, false) || at.is_custom() || changed.is_empty() {
            return Ok(());
        }
        let changed = changed.join(", ");
        Err(Error::permanent(format!("adopting {at} would restart its pods, since its template differs at {changed}")))
    }

    /// Refuses an adoption that takes away a field of the pods. A dry run keeps those that Helm 3 wrote.
    pub fn refuse_dropping_from_pods(&self, live: &Live, before: &Value, after: &Value) -> Result<()> {
        let (before, after) = (&before["spec"]["template"], &after["spec"]["template"]);
        let mut dropped = fields::differences(before, after);
        dropped.retain(|pointer| {
            after.pointer(pointer).is_none() && before.pointer(pointer).is_some_and(|it| !it.is_null())
        });
        self.refuse_restart(live, dropped)
    }

    /// Applies something that no resource owns, unless it has changed since `live` was read.
    pub async fn apply_unowned(&self, object: &Value, live: Option<&Live>) -> Result<()> {
        let mut object = object.clone();
        live.inspect(|live| object["metadata"]["resourceVersion"] = live.version.to_string().into());
        let applied = self.api.apply(&object, live.map(Live::uid), self.manager.name(), false).await;
        applied.map(drop).map_err(|failure| explain(failure, &object))
    }

    /// Does what has to come before the apply. Each part can be done again after a crash.
    async fn prepare(&self, step: &mut Step) -> Result<()> {
        self.authorize(&step.losses)?;
        let propagation = match &step.strategy {
            Strategy::Update { .. } if step.is_helm_updated => return self.api.convert_helm_updates(&step.at).await,
            Strategy::Create | Strategy::Update { .. } => return Ok(()),
            Strategy::Replace(_) => "Background",
            Strategy::Grow(patches) => {
                for (claim, patch) in patches {
                    self.api.merge(claim, patch, false).await?;
                }
                "Orphan"
            }
        };
        let uid = step.uid.take().unwrap_or_default();
        self.delete_and_wait(&step.at, &uid, propagation, "to be made anew").await
    }

    /// Deletes a Job or Pod, and fails for now unless its pods are gone.
    pub async fn stop(&self, live: &Live, inventory: &Inventory) -> Result<()> {
        let at = Ref::of(&live.body);
        if let Some(protected) = self.protected_dependent(&live.body, inventory).await? {
            return Err(Error::transient(format!("{at} has to finish: deleting it would take along {protected}")));
        }
        self.delete_and_wait(&at, live.uid(), "Foreground", "to stop it").await
    }

    async fn delete_and_wait(&self, at: &Ref, uid: &str, propagation: &str, purpose: &str) -> Result<()> {
        self.api.delete(at, uid, propagation).await?;
        let gone = async {
            while self.api.get(at).await?.is_some_and(|live| live.uid() == uid) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        let late = |_| Error::transient(format!("{at} is still being deleted, {purpose}"));
        tokio::time::timeout(DELETION_WAIT, gone).await.map_err(late)?
    }

    /// Carries out a step. Pass the result to `Inventory::note_applied`.
    pub async fn execute(&self, mut step: Step) -> Result<Live> {
        self.prepare(&mut step).await?;
        let write = async {
            match self.api.apply(&step.object, step.uid.as_deref(), self.manager.name(), false).await {
                Ok(result) => Ok(Live::new(result)),
                Err(failure) if failure.code() == 409 => Err(match self.api.get(&step.at).await? {
                    Some(live) if !self.owns(&live.body, false) && !self.shares(&live, false) => {
                        self.foreign(&step.at, &live.body)
                    }
                    _ => Error::transient(format!("{} changed while it was being applied", step.at)),
                }),
                Err(failure) => Err(explain(failure, &step.object)),
            }
        };
        self.writing(&step.at, write).await
    }

    /// Checks the objects that may have drifted against `desired`. Gives each real drift in words,
    /// with the step that undoes it, and notes the others as harmless.
    pub async fn drift(
        &self,
        inventory: &mut Inventory,
        snapshot: &Snapshot,
        desired: &[Value],
    ) -> Result<Vec<(String, Step)>> {
        let mut drift = Vec::new();
        let maybe_drifted: HashMap<&Ref, usize> =
            snapshot.maybe_drifted.iter().map(|(at, index)| (at, *index)).collect();
        for object in desired {
            let Some(&index) = maybe_drifted.get(&Ref::of(object)) else { continue };
            let live = snapshot.live[index].as_ref();
            let step = self.plan(object.clone(), live, Intent::Repair, inventory).await?;
            let what = match &step.strategy {
                Strategy::Create => "was deleted".to_owned(),
                Strategy::Grow(_) | Strategy::Replace(_) => "was replaced".to_owned(),
                Strategy::Update { before, after } if before == after => {
                    if let Some(tracked) = inventory.objects.get_mut(index).filter(|tracked| tracked.at == step.at) {
                        tracked.fingerprint = live.map_or(0, |live| live.fingerprint);
                    }
                    continue;
                }
                Strategy::Update { before, after } => {
                    let changed = fields::differences(before, after);
                    format!("was changed at {}", changed[..changed.len().min(3)].join(", "))
                }
            };
            drift.push((format!("{} {what}", step.at), step));
        }
        Ok(drift)
    }
}
