//! The provider behind `uses`: a real binding on another instance, made and revoked through `Operations`.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sutler_compositions::{
    host::Host,
    kind::{Kind, USES_KIND},
    provider::{Deletion, Error, Health, Observation, Provider, Request, Result, State},
};

use crate::operations::{BindRequest, Operations};
use crate::planner::Planner;
use crate::records::{Binding, BindingRef, Caller, InstanceRef, Phase, Role};
use crate::support::Error as Refusal;

pub(crate) struct UsedInstances(pub Weak<Planner>);

/// From `Instance::scope`.
#[derive(Deserialize)]
struct Spec {
    platform: String,
    id: String,
    user: String,
    /// A deleted instance has no binding.
    active: bool,
}

/// What was last handed out. The resources of a deleted instance go on reading it.
#[derive(Default, Deserialize, Serialize)]
struct Memo {
    credentials: Value,
    secrets: Vec<String>,
}

struct Call {
    planner: Arc<Planner>,
    spec: Spec,
    reference: BindingRef,
    binding: Option<Arc<Binding>>,
}

fn refused(refusal: Refusal) -> Error {
    Error::new(&refusal, !refusal.is_transient()).with_source(refusal)
}

impl UsedInstances {
    async fn open(&self, request: &Request) -> Result<Call> {
        let (planner, spec) =
            (self.0.upgrade().ok_or_else(|| Error::transient("the engine has stopped"))?, request.spec::<Spec>()?);
        let reference = InstanceRef::new(&spec.platform, &spec.id).binding(&request.name);
        let binding = planner.repository.bindings.fresh(&reference.key()).await?.filter(|it| it.user.is_some());
        Ok(Call { planner, spec, reference, binding })
    }
}

impl Call {
    /// Of the using or the used instance, which have one owner.
    fn name_of(&self, id: &str) -> String {
        let found = self.planner.repository.instances.cached(&InstanceRef::new(&self.spec.platform, id).key());
        found.map_or(id.into(), |it| it.display_name().into())
    }

    fn caller(&self) -> Caller {
        Caller::new(format!("instance {}", self.name_of(&self.spec.user)), Role::Platform(self.spec.platform.clone()))
    }

    async fn bind(&self) -> Result<()> {
        let (repository, used) = (&self.planner.repository, &self.reference.instance);
        let user = InstanceRef::new(&self.spec.platform, &self.spec.user);
        repository.must_not_need(used, &user).await.map_err(refused)?;
        let order = BindRequest { user: Some(user.id), can_wait: true, ..BindRequest::default() };
        Operations::new(self.planner.clone())
            .bind(&self.caller(), &self.reference, order)
            .await
            .map(drop)
            .map_err(refused)
    }

    async fn unbind(&self) -> Result<Deletion> {
        let Some(binding) = &self.binding else { return Ok(Deletion::Gone) };
        if !binding.common.is_removing() {
            let (operations, caller) = (Operations::new(self.planner.clone()), self.caller());
            match operations.unbind_for(&caller, &self.reference, Some(&self.spec.user)).await {
                Ok(_) | Err(Refusal::NotFound(_)) => {}
                Err(refusal) => return Err(Error::transient(refusal)),
            }
        }
        Ok(Deletion::Waiting(format!(
            "revoking its binding on '{}' {}",
            self.name_of(&self.spec.id),
            binding.common.operation.description
        )))
    }
}

#[async_trait]
impl Provider for UsedInstances {
    fn kind(&self) -> Kind {
        USES_KIND.clone()
    }

    async fn observe(&self, request: &Request, _: &dyn Host) -> Result<Observation> {
        let (call, mut memo) = (self.open(request).await?, request.memo::<Option<Memo>>()?.unwrap_or_default());
        let Call { spec, binding, .. } = &call;
        let waiting =
            |cause: &str| Health::Waiting(format!("waiting for its binding on '{}' {cause}", call.name_of(&spec.id)));
        let (state, health) = match (binding, spec.active) {
            (None, false) => (State::Current, Health::Ready),
            (None, true) => (State::Absent, waiting("")),
            (Some(binding), true) if let Some(answer) = binding.handed_out() => {
                memo = Memo { credentials: answer["credentials"].clone(), secrets: binding.secrets.clone() };
                (State::Current, Health::Ready)
            }
            (Some(binding), true) if binding.common.phase() == Phase::Creating => {
                (State::Current, waiting(binding.common.root_cause()))
            }
            (Some(_), _) => (State::Outdated, waiting("")),
        };
        let readable = json!({"id": spec.id, "credentials": memo.credentials});
        Ok(Observation { state, health, readable, memo: json!(memo), secrets: memo.secrets, ..Observation::default() })
    }

    async fn apply(&self, request: &Request, host: &dyn Host) -> Result<Observation> {
        let call = self.open(request).await?;
        match call.binding.as_ref().map(|binding| (binding.common.phase(), binding.common.root_cause())) {
            None | Some((Phase::Admitting, _)) if call.spec.active => call.bind().await?,
            // The next try makes another.
            Some((Phase::Failed, cause)) if call.spec.active => {
                call.unbind().await?;
                return Err(Error::permanent(format!(
                    "its binding on '{}' has failed: {cause}",
                    call.name_of(&call.spec.id)
                )));
            }
            _ if !call.spec.active => drop(call.unbind().await?),
            _ => {}
        }
        self.observe(request, host).await
    }

    async fn delete(&self, request: &Request, _: &dyn Host) -> Result<Deletion> {
        self.open(request).await?.unbind().await
    }
}
