//! The `object` kind.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sutler_compositions::{
    digest,
    host::Host,
    kind::{Kind, Placement, Supports, schema_of},
    logs::{LogQuery, Logs},
    provider::{
        Action, Comparison, Deletion, Depth, Error, Forecast, Health, InnerChange, Observation, Provider, Request,
        Result, State,
    },
};

use crate::{
    ClaimSet, Clusters, Intent, Inventory, Manager, Ref, ResourceClient, Scope, Snapshot, Strategy,
    change::changes_only_data,
    fields::{self, map_at},
    masking,
};

/// Any Kubernetes object.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spec {
    api_version: String,
    kind: String,
    #[serde(default)]
    metadata: Metadata,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct Metadata {
    /// By default, made from the instance's slug and the resource's name.
    name: Option<String>,
    namespace: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Memo {
    /// The digest of what was last applied.
    applied: String,
    inventory: Inventory,
}

fn named(spec: &Value, name: &str) -> Value {
    let mut object = spec.clone();
    if object["metadata"]["name"].is_null() && (object["metadata"].is_null() || object["metadata"].is_object()) {
        map_at(&mut object, &["metadata"]).insert("name".into(), name.into());
    }
    object
}

pub(crate) fn kind() -> Kind {
    Kind {
        name: "object",
        schema: schema_of::<Spec>,
        readable: &["object"],
        listed: &[],
        choosers: &["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"],
        folders: &[],
        templated: &[],
        generated: false,
        renews: false,
        may_host: |spec| Ref::of(spec).is("Deployment") || crate::is_stateful(spec),
        endpoint: |_| None,
        supports: Supports { observe: true, ignore_changes: true, cluster: true, restart: true },
        identity: |spec, name| {
            let at = Ref::of(&named(spec, name));
            json!({"group": at.group(), "kind": at.kind, "namespace": at.namespace, "name": at.name})
        },
        predict: |spec, name| json!({"object": named(spec, name)}),
        placement: |spec| match Ref::of(spec) {
            at if at.is("Namespace") => Placement::Namespace(at.name),
            at if at.namespace.is_empty() => Placement::Elsewhere,
            at => Placement::Inside(at.namespace),
        },
    }
}

pub(crate) struct Objects {
    pub clusters: Arc<Clusters>,
}

/// One call's work on one object.
struct Call<'a> {
    client: ResourceClient<'a>,
    memo: Memo,
    desired: Value,
    digest: String,
}

impl Objects {
    async fn open<'a>(&self, request: &'a Request, host: &dyn Host) -> Result<Call<'a>> {
        request.spec::<Spec>()?;
        let mut memo: Memo = request.memo()?;
        let mut desired = named(&request.spec, &request.name);
        fields::normalize(&mut desired)?;
        let client = ResourceClient::open(&self.clusters, request, host, Manager::Sutler, &mut memo.inventory).await?;
        client.api.place(&mut desired, "").await?;
        client.label(&mut desired);
        let digest = digest::of_json(&json!([desired, request.policy.ignore_changes]));
        Ok(Call { client, memo, desired, digest })
    }
}

impl Call<'_> {
    fn is_applied(&self) -> bool {
        self.memo.applied == self.digest
    }

    /// The inventory for the present spec.
    fn inventory(&self) -> Inventory {
        let mut inventory = self.memo.inventory.clone();
        if !self.is_applied() {
            inventory.track(&self.client, std::slice::from_ref(&self.desired));
            inventory.objects[0].done = false;
        }
        inventory
    }

    /// With no intent stored, nothing was made, and the API server itself refuses to create what someone else has.
    /// That is not known of an extension's server.
    async fn needs_no_look(&self) -> Result<bool> {
        let (request, at) = (self.client.request, Ref::of(&self.desired));
        let is_untried = request.memo.is_null() && !request.permits.adopt && !at.is_custom();
        Ok(is_untried && self.client.is_unseen(&at).await?)
    }

    async fn report(&self, snapshot: Snapshot, state: Option<State>) -> Observation {
        let mut observation = self.client.report(&snapshot).await;
        observation.state = state.unwrap_or(observation.state);
        observation.parts.clear();
        observation.readable =
            json!({"object": snapshot.into_objects().next().unwrap_or_else(|| self.desired.clone())});
        observation.memo = json!(self.memo);
        observation
    }

    /// Whether the object has been tracked, or is there with the owner's label.
    async fn may_have_parts(&self) -> Result<bool> {
        if !self.memo.inventory.objects.is_empty() {
            return Ok(true);
        }
        match self.client.api.get(&Ref::of(&self.desired)).await {
            Err(error) if error.permanent && self.client.request.memo.is_null() => Ok(false),
            live => Ok(live?.is_some_and(|live| self.client.owns(&live.body, false))),
        }
    }

    async fn preview(self, before: Option<&Value>, depth: Depth) -> Result<Vec<InnerChange>> {
        let Self { client, memo, mut desired, .. } = self;
        let (request, at) = (client.request, Ref::of(&desired));
        let live = client.api.get(&at).await?;
        if let Some(live) = &live {
            if !request.permits.adopt && !client.owns(&live.body, memo.inventory.has_seen(&at, live.uid())) {
                return Err(client.foreign(&at, &live.body));
            }
            // What is known later is taken to stay as it is, so that the rest can be judged.
            fields::keep_ignored(&mut desired, &live.body, &request.later);
        }
        if depth == Depth::Guarded {
            stand_in_for_placeholders(&mut desired, before, live.as_ref().map(|live| &live.body));
        }
        let step = client.plan(desired, live.as_ref(), Intent::Change, &memo.inventory).await?;
        let mut changes = Vec::new();
        let mut note = |action, mut before, mut after| {
            let changed_secrets = masking::mask_pair(&at, &mut before, &mut after);
            let name = at.to_string();
            changes.push(InnerChange { name, action, before, after, changed_secrets, destructive: false });
        };
        match &step.strategy {
            Strategy::Create => client.check_creation(&step).await?,
            Strategy::Replace(_) => note(Action::Replace, Value::Null, Value::Null),
            // With no earlier spec to compare with, only this shows what an adoption changes.
            Strategy::Update { before: old, after } if before.is_none() && depth == Depth::Live && old != after => {
                note(Action::Update, old.clone(), after.clone());
            }
            Strategy::Update { .. } | Strategy::Grow(_) => {}
        }
        step.losses.iter().for_each(|loss| loss.show_in(&mut changes));
        Ok(changes)
    }

    async fn read(&self) -> Result<Observation> {
        let at = Ref::of(&self.desired);
        let live = self.client.look(&at, Scope::Any, |_| true).await?;
        let is_there = live.is_some();
        let mut observation = self.report(Snapshot::of(live), (!is_there).then_some(State::Absent)).await;
        if !is_there {
            let place = if at.namespace.is_empty() { String::new() } else { format!(" in namespace {}", at.namespace) };
            observation.health = Health::Waiting(format!("{at} does not exist yet{place}"));
            observation.readable = json!({});
        }
        Ok(observation)
    }
}

#[async_trait]
impl Provider for Objects {
    fn kind(&self) -> Kind {
        kind()
    }

    async fn observe(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let mut call = self.open(request, host).await?;
        if request.policy.observe {
            return call.read().await;
        }
        let mut inventory = call.inventory();
        let snapshot =
            if call.needs_no_look().await? { Snapshot::of(None) } else { call.client.snapshot(&mut inventory).await? };
        if let Some(loss) = snapshot.loss(&call.client) {
            return Ok(call.report(snapshot, Some(loss)).await);
        }
        snapshot.refuse_foreign()?;
        let state = if call.is_applied() {
            let drift = call.client.drift(&mut inventory, &snapshot, std::slice::from_ref(&call.desired)).await?;
            call.memo.inventory = inventory;
            drift.into_iter().next().map(|(what, _)| State::Drifted(what))
        } else if let Some(object) = snapshot.objects().next() {
            // It was made just before a crash.
            if call.memo.applied.is_empty() && call.client.owns(object, false) {
                call.memo.inventory = inventory;
            }
            Some(State::Outdated)
        } else {
            let ours: Vec<_> = call.memo.inventory.claim_sets().collect();
            let has_claims =
                call.client.check_leftover_claims(&call.desired, &ours).await? || call.client.has_claims(ours).await?;
            Some(if has_claims { State::Outdated } else { State::Absent })
        };
        Ok(call.report(snapshot, state).await)
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let mut call = self.open(request, host).await?;
        let (client, at) = (&call.client, Ref::of(&call.desired));
        let mut inventory = call.inventory();
        // Creating fails on anything that is there, so the first attempt need not look again.
        let is_new = call.memo.inventory.objects.is_empty() && !request.permits.adopt;
        let live = if is_new && client.cached(&at, Scope::Owned).await?.is_none() {
            None
        } else {
            let snapshot = client.snapshot_for_change(&mut inventory).await?;
            snapshot.refuse_foreign()?;
            snapshot.live.into_iter().next().flatten()
        };
        if !client.note_namespace(&mut inventory, &at.namespace).await? {
            return Err(Error::permanent(format!("{at} cannot be made: namespace {} does not exist", at.namespace)));
        }
        let intent = match &live {
            _ if call.is_applied() => Intent::Repair,
            Some(live) if changes_only_data(&call.desired, &live.body) => Intent::Checked,
            _ => Intent::Change,
        };
        let mut desired = call.desired.clone();
        inventory.restore_held(&mut desired);
        let step = client.plan(desired, live.as_ref(), intent, &inventory).await?;
        client.authorize(&step.losses)?;
        if live.is_some() && inventory.expect(client, &step) {
            host.checkpoint(json!(Memo { applied: String::new(), inventory: inventory.clone() })).await?;
        }
        inventory.note_applied(&client.execute(step).await?);
        inventory.objects[0].done = crate::readiness::is_expendable_job(&call.desired);
        if live.is_some() {
            client.free_stuck_pods(&inventory).await?;
        }
        let snapshot = client.snapshot(&mut inventory).await?;
        let loss = snapshot.loss(client);
        call.memo = Memo { applied: call.digest.clone(), inventory };
        Ok(call.report(snapshot, loss.or(Some(State::Current))).await)
    }

    async fn delete(&self, request: &Request, host: &dyn Host) -> Result<Deletion> {
        // Without a memo no intent was stored, so nothing was made, and the spec may be what was wrong.
        let call = match self.open(request, host).await {
            Err(error) if error.permanent && request.memo.is_null() => return Ok(Deletion::Gone),
            call => call?,
        };
        let inventory = call.inventory();
        if !call.may_have_parts().await? {
            call.client.unsubscribe(&inventory.watched());
            return Ok(Deletion::Gone);
        }
        if call.memo.inventory.objects.is_empty() && ClaimSet::of(&call.desired, false).is_some() {
            // Once the StatefulSet is gone, only this says that its claims are ours.
            host.checkpoint(json!(Memo { applied: String::new(), inventory: inventory.clone() })).await?;
        }
        call.client.remove_all(&inventory, &[]).await
    }

    async fn preview(&self, request: &Request, comparison: Comparison<'_>, host: &dyn Host) -> Result<Forecast> {
        let before = comparison.before.map(|before| before.spec);
        if request.policy.observe || before == Some(&request.spec) {
            return Ok(Forecast::default());
        }
        let changes = async { self.open(request, host).await?.preview(before, comparison.depth).await };
        match changes.await {
            // The failure may be due to what is missing.
            Err(error) if error.permanent && !request.later.is_empty() => Ok(Forecast::default()),
            changes => {
                let needs_restart = before.is_some_and(|before| crate::needs_restart(before, &request.spec));
                Ok(Forecast { needs_restart, ..changes?.into() })
            }
        }
    }

    async fn uids(&self, request: &Request, host: &dyn Host) -> Result<Vec<String>> {
        if request.policy.observe {
            return Ok(Vec::new());
        }
        let call = match self.open(request, host).await {
            Err(error) if error.permanent && request.memo.is_null() => return Ok(Vec::new()),
            call => call?,
        };
        if !call.may_have_parts().await? {
            return Ok(Vec::new());
        }
        call.client.uids(&call.inventory(), &[]).await
    }

    async fn restart(&self, request: &Request, token: &str, host: &dyn Host) -> Result<Health> {
        if request.policy.observe {
            return Err(Error::permanent("it is only observed, so it cannot be restarted"));
        }
        let call = self.open(request, host).await?;
        call.client.restart(&call.memo.inventory, token).await
    }

    async fn logs(&self, request: &Request, query: &LogQuery, host: &dyn Host) -> Result<Option<Logs>> {
        let call = self.open(request, host).await?;
        call.client.logs(&call.memo.inventory, query).await
    }

    async fn forget(&self, request: &Request) {
        let mut watched = request.memo::<Memo>().unwrap_or_default().inventory.watched();
        watched.push(Ref::of(&named(&request.spec, &request.name)));
        self.clusters.forget(request, &watched);
    }
}

/// A placeholder must not make the dry run see a change, or a value that is not valid.
fn stand_in_for_placeholders(desired: &mut Value, before: Option<&Value>, live: Option<&Value>) {
    if let (Some(mut before), Some(live)) = (before.cloned(), live)
        && fields::normalize(&mut before).is_ok()
    {
        fields::restore_unchanged(desired, &before, live);
    }
    if Ref::of(desired).is("Secret") {
        for value in map_at(desired, &["data"]).values_mut() {
            if let Some(text) = value.as_str().filter(|text| STANDARD.decode(text).is_err()) {
                *value = STANDARD.encode(text).into();
            }
        }
    }
}
