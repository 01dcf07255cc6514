//! One instance laid open: its resources, bindings and relatives, the root cause, and what has happened to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sutler_compositions::{provider::Health, secrets::Secrets};

use super::{
    BackupStatus, Queries,
    view::{BindingView, InstanceView},
};
use crate::records::{
    Caller, Common, Dependant, Entry, History, Instance, InstanceRef, OperationState, Phase, Placed, Request,
    RolloutState, secrets_of,
};
use crate::support::Result;

/// It holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub instance: InstanceView,
    /// As given, without the secret ones.
    pub parameters: Map<String, Value>,
    /// In one line. Empty when all is well.
    pub root_cause: String,
    /// The catalog's revision of its plan. Absent if the plan has left the catalog.
    pub catalog_revision: Option<String>,
    /// How long its resources would stay after a delete.
    #[serde(default)]
    pub keep_deleted_seconds: u64,
    #[serde(default)]
    pub backups: BackupStatus,
    /// Its own or the Environment's. Without one, a rollout moves it at any time.
    #[serde(default)]
    pub maintenance_window: Option<String>,
    /// What a rollout has in store for it.
    #[serde(default)]
    pub due: Option<DueUpdate>,
    /// The instances that it has a binding on, and those that have one on it.
    #[serde(default)]
    pub uses: Vec<InstanceView>,
    #[serde(default)]
    pub used_by: Vec<InstanceView>,
    /// In the order in which they were made, so each comes after those that it first depended on.
    pub resources: Vec<ResourceView>,
    pub bindings: Vec<BindingExplanation>,
    /// Absent also where the parent is shared by another tenant.
    pub parent: Option<InstanceView>,
    /// Those that the caller may see.
    pub children: Vec<InstanceView>,
    /// How many live children it has that the caller may not see.
    #[serde(default)]
    pub other_children: usize,
    /// Its own events and its bindings', oldest first.
    pub timeline: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DueUpdate {
    pub revision: String,
    pub version: Option<String>,
    pub not_before: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub at: jiff::Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BindingExplanation {
    pub binding: BindingView,
    pub resources: Vec<ResourceView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceView {
    pub address: String,
    pub kind: String,
    pub state: ResourceState,
    pub message: String,
    /// The addresses of the resources that it reads or comes after: the edges of the graph.
    pub depends_on: Vec<String>,
    /// The name of its cluster, unless that is Sutler's own or one that another resource made.
    pub cluster: Option<String>,
    /// A change needs the operator's word to remove or replace it.
    pub protected: bool,
    /// The objects of a chart, or the resources of a module.
    pub parts: Vec<PartView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartView {
    pub name: String,
    pub state: ResourceState,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum ResourceState {
    Ready,
    Waiting,
    Failed,
    Deleting,
}

impl Explanation {
    /// The instance whose `uses` a binding serves.
    pub fn user_of(&self, binding: &BindingView) -> Option<&InstanceView> {
        self.used_by.iter().find(|user| binding.user.as_ref() == Some(&user.id))
    }
}

impl ResourceState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Queries {
    pub async fn explain(&self, caller: &Caller, reference: &InstanceRef) -> Result<Explanation> {
        let instance = self.repository.visible(caller, reference).await?;
        let bindings = self.repository.bindings_of(&instance).await?;
        let events = |prefix: &str, common: &Common| -> Vec<_> {
            common.timeline.iter().map(|it| Event { at: it.at, message: format!("{prefix}{}", it.text()) }).collect()
        };
        let (mut timeline, users) = (events("", &instance.common), self.repository.users_of(&instance).await?);
        for binding in &bindings {
            let name = match users.iter().find(|user| binding.user.as_ref() == Some(&user.id)) {
                Some(user) => format!("for {}", user.display_name()),
                None => binding.id.clone(),
            };
            timeline.extend(events(&format!("binding {name}: "), &binding.common));
        }
        timeline.sort_by_key(|event| event.at);
        let relative = |key: &String| {
            self.repository
                .instances
                .cached(key)
                .filter(|it| it.common.is_visible_to(caller))
                .map(|it| InstanceView::from(&*it))
        };
        let mut children: Vec<_> = instance.children.keys().filter_map(relative).collect();
        children.sort_by_key(|child| child.created_at);
        let is_a_strangers = |it: &&Dependant| !it.is_deleted && it.owner.as_ref().is_some_and(|it| !caller.sees(it));
        let catalog = self.repository.catalog();
        let plan = instance.spec.plan_in(&catalog);
        let loaded = self.repository.revisions.get(&instance.spec.revision).await?;
        let mut explanation = Explanation {
            instance: InstanceView::from(&*instance),
            parameters: self.shown_parameters(&instance).await?,
            root_cause: String::new(),
            catalog_revision: plan.map(|plan| plan.digest.clone()),
            keep_deleted_seconds: instance.keep_deleted(&catalog).as_secs(),
            backups: self.backup_status(&catalog, &instance, &loaded.revision),
            maintenance_window: instance.window(&catalog).map(|window| window.to_string()),
            due: self.due_update(&instance).await?,
            uses: instance
                .spec
                .uses
                .values()
                .filter_map(|id| relative(&InstanceRef::new(&reference.platform, id).key()))
                .collect(),
            used_by: users.iter().map(|user| InstanceView::from(&**user)).collect(),
            resources: resources_of(&instance.common),
            bindings: bindings
                .iter()
                .map(|it| BindingExplanation { binding: BindingView::from(&**it), resources: resources_of(&it.common) })
                .collect(),
            parent: instance.parent.as_ref().and_then(|parent| relative(&parent.key())),
            other_children: instance.children.values().filter(is_a_strangers).count(),
            children,
            timeline,
        };
        explanation.root_cause = root_cause(&instance, &explanation).unwrap_or_default();
        Ok(explanation)
    }

    async fn due_update(&self, instance: &Instance) -> Result<Option<DueUpdate>> {
        let repository = &self.repository;
        let history = repository.rollouts.fresh(&History::key(&instance.spec.service_id)).await?.unwrap_or_default();
        let rollout = history.runs.last().map(|run| &run.rollout).filter(|it| it.state == RolloutState::Running);
        let Some((rollout, revision)) = rollout.and_then(|it| Some((it, it.destination_of(instance)?.clone()))) else {
            return Ok(None);
        };
        let version = repository.revisions.get(&revision).await?.revision.version.clone();
        Ok(Some(DueUpdate {
            revision,
            version,
            not_before: rollout.turn_of(instance, &repository.catalog(), repository.clock.now()),
        }))
    }
}

fn root_cause(instance: &Instance, explanation: &Explanation) -> Option<String> {
    let own = Some(explanation.instance.message.clone()).filter(|message| !message.is_empty());
    if let (true, Err(paused)) = (instance.phase().is_suspended(), instance.must_take(Request::Update)) {
        return Some(own.map_or(paused.to_string(), |own| format!("{paused}; {own}")));
    }
    // A settled child names its parent's trouble itself.
    let is_unexplained = |parent: &&InstanceView| parent.standing.is_trouble() && instance.phase() != Phase::Degraded;
    if let Some(parent) = explanation.parent.as_ref().filter(is_unexplained) {
        let cause = format!("its parent '{}' is {}: {}", parent.name, parent.standing, parent.message);
        return Some(own.map_or(cause.clone(), |own| format!("{own}; {cause}")));
    }
    let of_binding = || {
        let troubled = explanation.bindings.iter().map(|it| &it.binding).find(|binding| !binding.message.is_empty())?;
        Some(format!("binding {}: {}", troubled.id, troubled.message))
    };
    let last = &instance.common.operation;
    let of_last = || {
        (last.state() == OperationState::Failed)
            .then(|| format!("the last {} failed: {}", last.kind(), last.description))
    };
    own.or_else(of_binding).or_else(of_last)
}

fn resources_of(common: &Common) -> Vec<ResourceView> {
    let secrets = secrets_of(common.status.resources.values());
    common.status.resources.values().map(|entry| view(entry, common.is_removing(), &secrets)).collect()
}

fn view(entry: &Entry, is_removing: bool, secrets: &Secrets) -> ResourceView {
    let judged = |health: &Health| match health {
        _ if entry.pending_deletion || is_removing => (ResourceState::Deleting, String::new()),
        Health::Ready => (ResourceState::Ready, String::new()),
        Health::Waiting(cause) => (ResourceState::Waiting, secrets.scrub(cause)),
        Health::Failed(cause) => (ResourceState::Failed, secrets.scrub(cause)),
    };
    let (state, message) = match judged(&entry.health) {
        // Only the intent is stored so far.
        (ResourceState::Ready, _) if entry.readable.is_none() => (ResourceState::Waiting, "it is being made".into()),
        judged => judged,
    };
    let parts = entry.parts.iter().map(|part| {
        let (state, message) = judged(&part.health);
        PartView { name: secrets.mask_name(&part.name), state, message }
    });
    ResourceView {
        address: secrets.mask_name(&entry.address),
        kind: entry.kind.clone(),
        state,
        message,
        depends_on: entry.depends_on.iter().map(|address| secrets.mask_name(address)).collect(),
        cluster: if let Placed::Named(name) = &entry.cluster { Some(name.clone()) } else { None },
        protected: entry.is_protected(),
        parts: parts.collect(),
    }
}
