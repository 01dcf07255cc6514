//! One pass over one claim: it reads, has the state named, and acts on it.

use std::sync::Arc;

use serde_json::{Value, json};
use sutler_catalog::{Catalog, Service};

use super::{
    ClaimCondition, ClaimController, ClaimKey, ClaimKind, ClaimReason as Reason, ClaimResource, ClaimWriter,
    instance::{InstanceSnapshot, reference},
    state::{State, SyncState, ready},
    subscriptions::Topic,
};
use crate::operations::{CreateRequest, UpdateRequest};
use crate::queries::Receipt;
use crate::records::{CLAIM_PLATFORM, Caller, Claimant, Owner, Removal};
use crate::support::{Error, Next, Result};

/// Stands in for the request id that a delete does not have.
const DELETE_REQUEST: &str = "delete";

pub(super) struct Pass<'a> {
    pub controller: &'a ClaimController,
    pub catalog: Arc<Catalog>,
    /// Its status is as it will be written.
    pub claim: ClaimResource,
    pub writer: Box<dyn ClaimWriter>,
    pub caller: Caller,
    owner: Owner,
    pub next: Next,
}

/// Why a step ends early.
pub(super) enum Stop {
    /// The claim is told, and waits for a change.
    Blocked(ClaimCondition),
    /// The pass is tried again.
    Failed(Error),
}

pub(super) type Step<T> = Result<T, Stop>;

impl From<ClaimCondition> for Stop {
    fn from(condition: ClaimCondition) -> Self {
        Self::Blocked(condition)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn condition_of(step: Step<ClaimCondition>) -> Result<ClaimCondition> {
    match step {
        Ok(condition) | Err(Stop::Blocked(condition)) => Ok(condition),
        Err(Stop::Failed(error)) => Err(error),
    }
}

pub(super) async fn run(controller: &ClaimController, key: &ClaimKey) -> Result<Next> {
    let ClaimController { claims, api, subscriptions, .. } = controller;
    let claimant = |id: &str| claims.claimant(id).filter(|it| ClaimKey::of(it) == *key);
    let claimed = subscriptions.retain_instances(key, |id| claimant(id).is_some());
    let found = api.claim(key).await?.filter(|(claim, _)| !claim.is_gone());
    for id in &claimed {
        if let Some(gone) = claimant(id).filter(|it| found.as_ref().is_none_or(|(claim, _)| claim.uid != it.uid))
            && gone.cluster == api.cluster_uid().await?
        {
            controller.release(id, &gone).await?;
        }
    }
    let Some((claim, writer)) = found else { return Ok(Next::NEVER) };
    subscriptions.subscribe(key, Topic::Catalog);
    let space = api.namespace_uid(&key.namespace).await?;
    let owner = Owner { platform: CLAIM_PLATFORM.into(), organization: key.namespace.clone(), space };
    let catalog = claims.repository.catalog();
    let mut pass = Pass { controller, catalog, claim, writer, caller: key.caller(), owner, next: Next::NEVER };
    pass.run().await?;
    Ok(pass.next)
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<()> {
        let instance = self.find_instance(&self.claim, true).await?;
        let state = State::of(&self.claim, instance.as_ref(), self.service(), self.controller.api.broker());
        if !self.claim.is_terminating && !matches!(state, State::Foreign) {
            self.writer.set_finalizer(self.claim.deletes_instance()).await?;
        }
        let acquired = match state {
            State::Foreign => return Ok(()),
            State::Finalized => return self.writer.set_finalizer(false).await,
            State::Deleting(condition) => return self.report(&condition, &condition).await,
            State::DeleteDue(instance) => return self.delete(instance).await,
            State::Claimed(instance) => return self.maintain(instance).await,
            State::Absent => condition_of(self.order().await)?,
            State::Unclaimed(instance) => self.take_up(&instance.view.id).await?,
            State::Blocked(condition) => condition,
        };
        self.set_secret_name(None).await?;
        self.report(&acquired, &acquired).await
    }

    /// The instance that a claim of this namespace stands for. That follows from its name and spec alone.
    pub async fn find_instance(&self, claim: &ClaimResource, subscribe: bool) -> Result<Option<InstanceSnapshot>> {
        for id in claim.spec.instance.iter().chain([&claim.derived_id(&self.owner)]) {
            if subscribe {
                self.subscribe(Topic::Instance(id.clone()));
            }
            let instance = self.controller.claims.snapshot(&self.caller, id).await?;
            if let Some(instance) = instance.filter(|it| it.view.owner == self.owner) {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }

    async fn order(&mut self) -> Step<ClaimCondition> {
        let (desired, creating) = (self.desired_spec(None).await?, Reason::Creating.into());
        if self.claim.status.broker.is_none() {
            // Of two brokers, only the one whose write goes through makes an instance.
            self.report(&creating, &creating).await?;
        }
        let id = self.claim.derived_id(&self.owner);
        let request = CreateRequest {
            id: id.clone(),
            name: Some(self.claim.key.name.clone()),
            owner: self.owner.clone(),
            service: self.service().map(|service| service.id.clone()).unwrap_or_default(),
            plan: desired.plan_id,
            parameters: desired.parameters,
            context: self.context(),
            version: None,
        };
        let (caller, claimant) = (self.caller_with(&desired.request_id), self.claimant().await?);
        let create = self.controller.claims.operations.create_claimed(&caller, request, claimant);
        self.submit(&desired.request_id, create).await?;
        self.claim.status.instance = Some(id);
        Ok(creating)
    }

    async fn take_up(&self, id: &str) -> Result<ClaimCondition> {
        self.controller.claims.operations.claim(&self.caller, &reference(id), &self.claimant().await?).await?;
        Ok(Reason::Claiming.because(format!("taking up instance '{id}' again, with its data")))
    }

    async fn maintain(&mut self, instance: &InstanceSnapshot) -> Result<()> {
        let (view, status) = (&instance.view, &mut self.claim.status);
        (status.instance, status.plan) = (Some(view.id.clone()), Some(view.plan.clone()));
        status.dashboard_url.clone_from(&view.dashboard_url);
        let synced = condition_of(self.sync(instance).await)?;
        let bound = if view.established { self.bind(instance).await? } else { Reason::Ready.into() };
        self.report(&ready(view, &synced, bound), &synced).await
    }

    async fn sync(&self, instance: &InstanceSnapshot) -> Step<ClaimCondition> {
        let desired = self.desired_spec(Some(instance)).await?;
        let parameters = match SyncState::of(&self.claim, instance, &desired) {
            SyncState::Settled(condition) => return Ok(condition),
            SyncState::OutOfDate(patch) => patch,
        };
        let context = self.context().as_object().cloned();
        let request = UpdateRequest { plan: Some(desired.plan_id), parameters, context, ..UpdateRequest::default() };
        let (caller, reference) = (self.caller_with(&desired.request_id), reference(&instance.view.id));
        self.submit(&desired.request_id, self.controller.claims.operations.update(&caller, &reference, request))
            .await?;
        Ok(Reason::Updating.into())
    }

    async fn delete(&mut self, instance: &InstanceSnapshot) -> Result<()> {
        // Removing a definition deletes all its claims, which none of their owners asked for.
        if self.controller.api.is_being_uninstalled(&self.claim.key.kind).await? {
            return self.writer.set_finalizer(false).await;
        }
        let reference = reference(&instance.view.id);
        let delete = self.controller.claims.operations.delete(&self.caller, &reference, Removal::Normal);
        let condition = condition_of(self.submit(DELETE_REQUEST, delete).await.map(|()| Reason::Deleting.into()))?;
        self.report(&condition, &condition).await
    }

    /// Makes a request, unless the same one was refused and nothing has changed since.
    async fn submit(&self, request_id: &str, request: impl Future<Output = Result<Receipt>>) -> Step<()> {
        let (subscriptions, key) = (&self.controller.subscriptions, &self.claim.key);
        let refusal = match subscriptions.refusal(key, request_id) {
            Some(refusal) => refusal,
            None => match request.await {
                Ok(_) => return Ok(()),
                Err(error) if error.is_fault() => return Err(error.into()),
                Err(refusal) => refusal,
            },
        };
        subscriptions.set_refusal(key, request_id, &refusal);
        if matches!(refusal, Error::QuotaExceeded(_)) {
            self.subscribe(Topic::Quota);
        }
        Err(Reason::Refused.because(refusal).into())
    }

    async fn report(&mut self, ready: &ClaimCondition, synced: &ClaimCondition) -> Result<()> {
        self.claim.status.broker = Some(self.controller.api.broker().to_owned());
        self.writer.set_status(&self.claim.status, ready, synced).await
    }

    pub fn subscribe(&self, topic: Topic) {
        self.controller.subscriptions.subscribe(&self.claim.key, topic);
    }

    pub fn subscribe_to_secret(&self, name: &str) {
        self.subscribe(Topic::Secret { namespace: self.claim.key.namespace.clone(), name: name.to_owned() });
    }

    fn service(&self) -> Option<&Service> {
        self.claim.key.kind.service_in(&self.catalog)
    }

    async fn claimant(&self) -> Result<Claimant> {
        let ClaimKey { kind: ClaimKind { group, kind, plural }, namespace, name } = self.claim.key.clone();
        let offered = self.service().and_then(|service| service.claim.as_ref());
        let binding_type = offered.map_or_else(|| kind.to_lowercase(), |claim| claim.binding_type.clone());
        let (uid, cluster) = (self.claim.uid.clone(), self.controller.api.cluster_uid().await?);
        Ok(Claimant { group, kind, plural, namespace, name, uid, cluster, binding_type })
    }

    fn caller_with(&self, request_id: &str) -> Caller {
        Caller { request_id: Some(request_id.to_owned()), ..self.caller.clone() }
    }

    fn context(&self) -> Value {
        let key = &self.claim.key;
        json!({"platform": CLAIM_PLATFORM, "namespace": key.namespace, "instance_name": key.name})
    }
}
