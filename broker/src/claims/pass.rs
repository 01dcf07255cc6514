//! One pass over one claim.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use sutler_catalog::{Catalog, Service};
use sutler_engine::{
    CLAIM_PLATFORM, Caller, Claimant, ClaimedInstance, CreateRequest, Engine, Error, OperationKind, OperationState,
    Owner, Receipt, Removal, Standing, UpdateRequest,
};
use uuid::Uuid;

use super::{
    Claims, Key, Kind,
    agenda::{Agenda, Interest},
    definition, instance,
    status::Finding,
    wish::{Spec, difference},
};

const FINALIZER: &str = "sutler.dev/delete-instance";

pub struct Pass<'a> {
    pub claims: &'a Claims,
    pub engine: &'a Engine,
    agenda: &'a Agenda,
    pub catalog: Arc<Catalog>,
    pub key: &'a Key,
    pub api: Api<DynamicObject>,
    pub claim: DynamicObject,
    pub uid: String,
    pub spec: Spec,
    pub caller: Caller,
    owner: Owner,
    /// As it will be written.
    pub status: Value,
    /// When to look again even if nothing changes.
    pub again: Option<Duration>,
}

pub async fn run(claims: &Claims, agenda: &Agenda, key: &Key) -> Result<Option<Duration>> {
    let (engine, api) = (&*claims.engine, claims.api(&key.kind, Some(&key.namespace)));
    let claimant = |id: &String| engine.operations.claimant(&instance(id)).filter(|it| Key::of(it) == *key);
    let held = agenda.held(key, |id| claimant(id).is_some());
    let claim = api.get_opt(&key.name).await?;
    let claim = claim.filter(|it| it.metadata.deletion_timestamp.is_none() || has_finalizer(it));
    let uid = claim.as_ref().and_then(ResourceExt::uid).unwrap_or_default();
    for id in &held {
        if let Some(gone) = claimant(id).filter(|it| it.uid != uid)
            && gone.cluster == claims.cluster().await?
        {
            claims.release(id, &gone).await?;
        }
    }
    let Some(claim) = claim else { return Ok(None) };
    agenda.await_change(key, Interest::Catalog);
    let space = claims.namespace_uid(&key.namespace).await?;
    let mut pass = Pass {
        claims,
        engine,
        agenda,
        catalog: engine.catalog(),
        key,
        api,
        spec: Spec::of(&claim)?,
        caller: key.caller(),
        owner: Owner { platform: CLAIM_PLATFORM.into(), organization: key.namespace.clone(), space },
        status: claim.data["status"].as_object().cloned().unwrap_or_default().into(),
        again: None,
        claim,
        uid,
    };
    pass.run().await?;
    Ok(pass.again)
}

fn has_finalizer(claim: &DynamicObject) -> bool {
    claim.finalizers().iter().any(|name| name == FINALIZER)
}

impl Claims {
    async fn namespace_uid(&self, name: &str) -> Result<String> {
        Ok(Api::<Namespace>::all(self.client.clone()).get_metadata(name).await?.uid().unwrap_or_default())
    }

    async fn cluster(&self) -> Result<&str> {
        Ok(self.cluster.get_or_try_init(|| self.namespace_uid("kube-system")).await?)
    }
}

impl Pass<'_> {
    pub fn await_change(&self, interest: Interest) {
        self.agenda.await_change(self.key, interest);
    }

    /// The Service that offers this kind now.
    pub fn service(&self) -> Option<&Service> {
        let mut offered = definition::offered(&self.catalog);
        offered.find(|(_, claim)| Kind::of(claim) == self.key.kind).map(|(service, _)| service)
    }

    /// The instance that a claim of this namespace stands for. That follows from its name and spec alone.
    pub async fn locate(&self, key: &Key, spec: &Spec, is_awaited: bool) -> Result<(String, Option<ClaimedInstance>)> {
        let name =
            json!([self.owner.space, key.kind.group, key.kind.kind, spec.instance.as_ref().unwrap_or(&key.name)]);
        let derived = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()).to_string();
        for id in spec.instance.iter().chain([&derived]) {
            if is_awaited {
                self.await_change(Interest::Instance(id.clone()));
            }
            let holding = self.engine.operations.holding(&self.caller, &instance(id)).await?;
            if let Some(holding) = holding.filter(|holding| holding.instance.owner == self.owner) {
                return Ok((id.clone(), Some(holding)));
            }
        }
        Ok((derived, None))
    }

    async fn run(&mut self) -> Result<()> {
        let (id, holding) = self.locate(self.key, &self.spec, true).await?;
        let is_ours = |holding: &&ClaimedInstance| holding.instance.claim.as_ref().is_some_and(|it| it.uid == self.uid);
        let ours = holding.as_ref().filter(is_ours);
        if ours.is_none() && self.status["broker"].as_str().is_some_and(|broker| broker != self.claims.namespace) {
            return Ok(());
        }
        if self.claim.metadata.deletion_timestamp.is_some() {
            return self.delete(ours).await;
        }
        self.set_finalizer(self.spec.deletes()).await?;
        let Some(ours) = ours else {
            let acquired = match &holding {
                Some(holding) => self.take_up(holding).await,
                None => self.order(id).await,
            };
            let finding = Finding::of(acquired)?;
            self.set_secret_name(None).await?;
            return self.report(&finding, &finding).await;
        };
        let view = &ours.instance;
        self.status["instance"] = view.id.as_str().into();
        self.status["plan"] = view.plan.as_str().into();
        self.status["dashboardUrl"] = json!(view.dashboard_url);
        let synced = Finding::of(self.sync(ours).await)?;
        let bound = if view.established { Finding::of(self.bind(ours).await)? } else { Finding::fine("Ready") };
        let ready = match view.standing {
            Standing::Creating => Finding::pending("Creating", &view.message),
            Standing::Deleting => Finding::pending("Deleting", &view.message),
            // It may be a change that was stored in this very pass.
            Standing::Ready | Standing::Updating if synced.is_under_way() => synced.clone(),
            Standing::Updating => Finding::pending("Updating", &view.message),
            _ if view.last_operation.usable => bound,
            Standing::Lost => Finding::wrong("Lost", &view.message),
            _ if view.established => Finding::wrong("Degraded", &view.message),
            _ => Finding::wrong("Failed", &view.message),
        };
        self.report(&ready, &synced).await
    }

    async fn claimant(&self) -> Result<Claimant> {
        let Key { kind: Kind { group, kind, plural }, namespace, name } = self.key.clone();
        let offered = self.service().and_then(|service| service.claim.as_ref());
        let binding_type = offered.map_or_else(|| kind.to_lowercase(), |claim| claim.binding_type.clone());
        let (uid, cluster) = (self.uid.clone(), self.claims.cluster().await?.to_owned());
        Ok(Claimant { group, kind, plural, namespace, name, uid, cluster, binding_type })
    }

    /// Makes a request, unless this very attempt has been refused.
    async fn ask(
        &self,
        attempt: &str,
        request: impl Future<Output = sutler_engine::Result<Receipt>>,
    ) -> Result<Receipt> {
        let cause = match self.agenda.refusal(self.key, attempt) {
            Some(cause) => cause,
            None => match request.await {
                Ok(receipt) => return Ok(receipt),
                Err(error @ (Error::Unavailable(_) | Error::Internal(_))) => bail!(error),
                Err(refusal) => refusal,
            },
        };
        self.agenda.note_refusal(self.key, attempt, &cause);
        if matches!(cause, Error::QuotaExceeded(_)) {
            self.await_change(Interest::Room);
        }
        bail!(Finding::wrong("Refused", cause))
    }

    fn caller_for(&self, attempt: &str) -> Caller {
        Caller { request_id: Some(attempt.to_owned()), ..self.caller.clone() }
    }

    fn context(&self) -> Value {
        json!({"platform": CLAIM_PLATFORM, "namespace": self.key.namespace, "instance_name": self.key.name})
    }

    async fn order(&mut self, id: String) -> Result<Finding> {
        if let Some(named) = &self.spec.instance {
            return Ok(Finding::wrong("InstanceNotFound", format!("this namespace has no instance '{named}'")));
        }
        // An empty store must not quietly take the place of one that held data.
        if self.status["instance"].is_string() {
            let cause = "its instance has been deleted; delete the claim and apply it again to order an empty one";
            return Ok(Finding::wrong("InstanceGone", cause));
        }
        let wish = self.wish(None).await?;
        let creating = Finding::pending("Creating", "");
        if self.status["broker"].is_null() {
            // Of two brokers, only the one whose write goes through makes an instance.
            self.report(&creating, &creating).await?;
        }
        let order = CreateRequest {
            id: id.clone(),
            name: Some(self.key.name.clone()),
            owner: self.owner.clone(),
            service: self.service().map(|service| service.id.clone()).unwrap_or_default(),
            plan: wish.plan,
            parameters: wish.parameters,
            context: self.context(),
            version: None,
        };
        let (caller, claimant) = (self.caller_for(&wish.attempt), self.claimant().await?);
        self.ask(&wish.attempt, self.engine.operations.create_claimed(&caller, order, claimant)).await?;
        self.status["instance"] = id.into();
        Ok(creating)
    }

    async fn take_up(&self, holding: &ClaimedInstance) -> Result<Finding> {
        let view = &holding.instance;
        let is_of_this_kind = self.service().is_some_and(|service| service.id == view.service_id);
        Ok(match &view.claim {
            Some(other) => Finding::pending("InUse", format!("{} {} still has the instance", other.kind, other.name)),
            None if view.standing == Standing::Deleting => {
                Finding::pending("Deleting", "waiting for the earlier instance of this name to be deleted")
            }
            None if !is_of_this_kind && self.spec.instance.as_ref() == Some(&view.id) => {
                Finding::wrong("Refused", format!("instance '{}' is of service {}", view.id, view.service))
            }
            None => {
                self.engine.operations.claim(&self.caller, &instance(&view.id), &self.claimant().await?).await?;
                Finding::pending("Claiming", format!("taking up instance '{}' again, with its data", view.id))
            }
        })
    }

    async fn sync(&self, holding: &ClaimedInstance) -> Result<Finding> {
        let (view, wish) = (&holding.instance, self.wish(Some(holding)).await?);
        let (last, parameters) =
            (&view.last_operation, difference(&json!(holding.parameters), &json!(wish.parameters)));
        let is_as_wished = parameters.is_empty() && wish.plan == view.plan_id;
        let is_renamed = view.name != self.key.name;
        let was_tried = holding.request_id.as_ref() == Some(&wish.attempt);
        match last.state {
            _ if view.standing == Standing::Deleting => return Ok(Finding::pending("Deleting", &view.message)),
            OperationState::InProgress => {
                let reason = if last.kind == OperationKind::Create { "Creating" } else { "Updating" };
                return Ok(Finding::pending(reason, &last.description));
            }
            _ if is_as_wished && view.established && (!is_renamed || was_tried) => return Ok(Finding::fine("Synced")),
            OperationState::Failed if was_tried => {
                return Ok(Finding::wrong(if last.refused { "Refused" } else { "Failed" }, &last.description));
            }
            _ if view.standing == Standing::Paused => {
                return Ok(Finding::pending("Paused", "the operator has paused the instance"));
            }
            _ => {}
        }
        let context = self.context().as_object().cloned();
        let request = UpdateRequest { plan: Some(wish.plan), parameters, context, ..UpdateRequest::default() };
        let (caller, reference) = (self.caller_for(&wish.attempt), instance(&view.id));
        self.ask(&wish.attempt, self.engine.operations.update(&caller, &reference, request)).await?;
        Ok(Finding::pending("Updating", ""))
    }

    async fn delete(&mut self, ours: Option<&ClaimedInstance>) -> Result<()> {
        let Some(ClaimedInstance { instance: view, .. }) = ours.filter(|_| self.spec.deletes()) else {
            return self.set_finalizer(false).await;
        };
        let finding = match view.last_operation.state {
            OperationState::Failed if view.standing == Standing::Deleting => {
                Finding::wrong("DeleteFailed", &view.message)
            }
            _ if view.standing == Standing::Deleting => Finding::pending("Deleting", &view.message),
            _ if self.claims.is_being_uninstalled(&self.key.kind).await? => return self.set_finalizer(false).await,
            _ => {
                let reference = instance(&view.id);
                let asked =
                    self.ask("delete", self.engine.operations.delete(&self.caller, &reference, Removal::Normal)).await;
                Finding::of(asked.map(|_| Finding::pending("Deleting", "")))?
            }
        };
        self.report(&finding, &finding).await
    }

    async fn set_finalizer(&mut self, is_wanted: bool) -> Result<()> {
        if has_finalizer(&self.claim) == is_wanted {
            return Ok(());
        }
        let others = self.claim.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
        let metadata = json!({"resourceVersion": self.claim.metadata.resource_version, "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.claim = self.api.patch(&self.key.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}
