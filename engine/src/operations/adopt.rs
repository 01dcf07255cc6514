//! Taking over what exists as an instance and its bindings. Asking again finishes or retries an adoption.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{BindOrder, Order};
use crate::{
    Caller, ChangePlan, Engine, Error, InstanceRef, NATIVE_PLATFORM, OperationState, Owner, Result, Subject,
    preview::{Candidate, Takeover},
    record::{Binding, Instance, Work},
    shelf::Pinned,
};

const LONGEST_SLUG: usize = 40;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Adoption {
    /// The id by which its platform knows it.
    pub id: String,
    pub name: Option<String>,
    /// By default Sutler's own, whose organizations are teams.
    pub platform: Option<String>,
    #[serde(alias = "team")]
    pub organization: String,
    #[serde(default)]
    pub space: String,
    pub service: String,
    pub plan: String,
    #[serde(default)]
    pub parameters: Map<String, Value>,
    #[serde(default)]
    pub context: Value,
    /// Takes the place of the random slug, from which the Composition makes names.
    pub slug: Option<String>,
    /// By address.
    #[serde(default)]
    pub resources: BTreeMap<String, Seed>,
    #[serde(default)]
    pub bindings: Vec<AdoptedBinding>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AdoptedBinding {
    pub id: String,
    pub slug: Option<String>,
    pub app: Option<String>,
    #[serde(default)]
    pub parameters: Map<String, Value>,
    #[serde(default)]
    pub resources: BTreeMap<String, Seed>,
}

/// What the operator knows of one resource.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Seed {
    /// The outside thing's name, where the Composition gives it none.
    pub name: Option<String>,
    /// The present value of a password or a port.
    pub value: Option<String>,
    /// Where that value is, in Sutler's own cluster.
    pub secret_ref: Option<SecretKey>,
    /// It may be made if it is missing, and its secret values may change.
    pub new: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    /// By default Sutler's own.
    pub namespace: Option<String>,
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AdoptionPreview {
    /// It has been adopted already, with all its bindings, or that is under way.
    pub repeat: bool,
    /// `update` takes a thing over, and `create` makes one.
    #[serde(flatten)]
    pub plan: ChangePlan,
}

/// How an instance and its adopted bindings stand, together.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdoptionProgress {
    /// The request changed nothing.
    pub repeat: bool,
    pub state: OperationState,
    pub description: String,
}

impl Adoption {
    pub fn reference(&self) -> InstanceRef {
        InstanceRef::new(self.platform.as_deref().unwrap_or(NATIVE_PLATFORM), &self.id)
    }

    fn order(&self) -> Order {
        let Self { id, name, organization, space, service, plan, parameters, context, .. } = self.clone();
        let owner = Owner { platform: self.reference().platform, organization, space };
        Order { id, name, owner, service, plan, parameters, context, version: None }
    }
}

impl AdoptedBinding {
    fn order(&self) -> BindOrder {
        BindOrder { parameters: self.parameters.clone(), app: self.app.clone(), can_wait: true, ..BindOrder::default() }
    }
}

impl Work {
    /// What it names was there before and is not Sutler's yet, so nothing of it may be deleted.
    pub(crate) fn is_being_adopted(&self) -> bool {
        self.adopted && !self.established
    }

    /// Starts a failed or interrupted adoption again, as `draft` has it.
    fn restart_as(&mut self, draft: &Work) -> Result<()> {
        self.must_be(&draft.slug)?;
        if !self.is_being_adopted() || self.is_closed() {
            return Err(Error::Busy("another request for this id came in between".into()));
        }
        self.begin(draft.operation.clone());
        let sequence = self.status.sequence + 1;
        self.status = crate::record::Status { sequence, writer: 0, ..draft.status.clone() };
        Ok(())
    }
}

impl Engine {
    /// What `adopt` would do. It writes nothing.
    pub async fn preview_adoption(&self, caller: &Caller, adoption: &Adoption) -> Result<AdoptionPreview> {
        Ok(match self.prepare_adoption(caller, adoption).await? {
            Some((_, plan)) => AdoptionPreview { repeat: false, plan },
            None => AdoptionPreview { repeat: true, ..AdoptionPreview::default() },
        })
    }

    /// Refused unless its preview is free of problems.
    pub async fn adopt(&self, caller: &Caller, adoption: &Adoption) -> Result<AdoptionProgress> {
        let reference = adoption.reference();
        let answer = match self.prepare_adoption(caller, adoption).await {
            Ok(None) => return self.adoption_progress(caller, &reference).await,
            Ok(Some((takeover, plan))) if plan.problems.is_empty() => self.take_over(caller, adoption, takeover).await,
            Ok(Some((_, plan))) => Err(Error::Unsupported(plan.problems.join("; "))),
            Err(refusal) => Err(refusal),
        };
        self.audited(caller, "adopt", Some(&Subject::Instance(reference.clone())), answer).await?;
        Ok(AdoptionProgress { repeat: false, ..self.adoption_progress(caller, &reference).await? })
    }

    pub async fn adoption_progress(&self, caller: &Caller, reference: &InstanceRef) -> Result<AdoptionProgress> {
        caller.must_be_operator("adopt")?;
        let instance = self.visible(caller, reference).await?;
        let bindings = self.bindings_of(&instance).await?;
        let of_bindings = bindings.iter().map(|binding| (format!("binding '{}': ", binding.id), &binding.work));
        let works = std::iter::once((String::new(), &instance.work)).chain(of_bindings);
        let open = works.filter(|(_, work)| work.is_being_adopted());
        // A failure is told only when nothing runs any more, so that a retry finds all at rest.
        let (state, description) = match open.min_by_key(|(_, work)| !work.operation.is_running()) {
            Some((prefix, work)) => (work.operation.state, format!("{prefix}{}", work.operation.description)),
            None => (OperationState::Succeeded, String::new()),
        };
        Ok(AdoptionProgress { repeat: true, state, description })
    }

    /// The records that are still to be stored, if there are any.
    async fn prepare_adoption<'a>(
        &self,
        caller: &Caller,
        adoption: &'a Adoption,
    ) -> Result<Option<(Takeover<'a>, ChangePlan)>> {
        caller.must_be_operator("adopt")?;
        let (order, reference) = (adoption.order(), adoption.reference());
        let stored = self.instances.fresh(&reference.key()).await?;
        let is_rival = |stored: &Arc<Instance>| {
            !stored.work.adopted
                || (stored.work.is_being_adopted() && !order.is_for(stored))
                || order.owner != stored.work.owner
        };
        if let Some(rival) = stored.as_ref().filter(|stored| is_rival(stored)) {
            let hint = if rival.work.is_being_adopted() { "; `sutler delete` drops that attempt" } else { "" };
            return Err(Error::Conflict(format!(
                "instance '{}' exists already, with other attributes{hint}",
                order.id
            )));
        }
        if let Some(closed) = stored.as_ref().filter(|stored| stored.work.is_closed()) {
            return Err(closed.busy());
        }
        // One that is paused was cut off while its bindings were being stored.
        let is_placed = |it: &&Arc<Instance>| {
            it.work.established || (it.work.admitted && it.work.operation.is_running() && !it.paused)
        };
        let placed = stored.as_ref().filter(is_placed);
        let (instance, pinned) = match placed {
            Some(placed) => (Instance::clone(placed), self.shelf.get(&placed.spec.revision).await?),
            None => {
                let (mut instance, pinned) = self.sketch(caller, &order, &self.catalog()).await?;
                self.mark_adopted(&mut instance.work, adoption.slug.as_deref(), stored.as_ref().map(|it| &it.work))?;
                instance.spec = self.vet(&instance, instance.spec.clone(), &pinned)?;
                (instance, pinned)
            }
        };
        let bindings = self.bindings_to_adopt(caller, adoption, &instance, &pinned, placed.is_some()).await?;
        if placed.is_some() && bindings.is_empty() {
            return Ok(None);
        }
        if placed.is_some() && instance.work.operation.is_running() {
            return Err(instance.busy());
        }
        let instance = Candidate { record: instance, seeds: &adoption.resources, is_stored: stored.is_some() };
        let mut takeover = Takeover { instance, bindings, pinned };
        let plan = self.plan_takeover(&mut takeover).await?;
        Ok(Some((takeover, plan)))
    }

    async fn bindings_to_adopt<'a>(
        &self,
        caller: &Caller,
        adoption: &'a Adoption,
        instance: &Instance,
        pinned: &Pinned,
        is_placed: bool,
    ) -> Result<Vec<Candidate<'a, Binding>>> {
        let mut candidates = Vec::new();
        let mut names = std::collections::HashSet::from([("slug", instance.work.slug.clone())]);
        for given in &adoption.bindings {
            let reference = instance.reference().binding(&given.id);
            let stored = self.bindings.fresh(&reference.key()).await?;
            let stored = stored.as_ref().map(|stored| &stored.work);
            let is_under_way = |work: &Work| is_placed && work.admitted && work.operation.is_running();
            if stored.is_some_and(|work| !work.is_being_adopted() || is_under_way(work)) {
                continue;
            }
            let mut record = self.draft_binding(caller, instance, pinned, &reference, &given.order()).await?;
            self.mark_adopted(&mut record.work, given.slug.as_deref(), stored)?;
            if !names.insert(("id", given.id.clone())) || !names.insert(("slug", record.work.slug.clone())) {
                return Err(Error::Invalid(format!("the id or slug of binding '{}' is given twice", given.id)));
            }
            // A server that keeps one list of its users must never be given a list without this one.
            record.listed = true;
            candidates.push(Candidate { record, seeds: &given.resources, is_stored: stored.is_some() });
        }
        Ok(candidates)
    }

    /// A retry goes on with the slug and the entries of the `earlier` attempt.
    fn mark_adopted(&self, work: &mut Work, slug: Option<&str>, earlier: Option<&Work>) -> Result<()> {
        (work.adopted, work.operation.adopt) = (true, true);
        match (earlier, slug) {
            (Some(earlier), Some(slug)) if earlier.slug != slug => {
                let cause = format!("an earlier attempt has the slug {}; `sutler delete` drops it", earlier.slug);
                return Err(Error::Conflict(cause));
            }
            (Some(earlier), _) => {
                work.slug.clone_from(&earlier.slug);
                work.status.resources.clone_from(&earlier.status.resources);
            }
            (None, Some(slug)) => {
                check_label("slug", slug, LONGEST_SLUG)?;
                let is_taken = self.instances.all().iter().any(|other| other.work.slug == slug)
                    || self.bindings.all().iter().any(|other| other.work.slug == slug);
                if is_taken {
                    return Err(Error::Conflict(format!("the slug {slug} belongs to another instance or binding")));
                }
                slug.clone_into(&mut work.slug);
            }
            (None, None) => {}
        }
        Ok(())
    }

    async fn take_over(&self, caller: &Caller, adoption: &Adoption, takeover: Takeover<'_>) -> Result<()> {
        let Takeover { instance: Candidate { record: draft, is_stored, .. }, bindings, .. } = takeover;
        // Nothing is applied until all its bindings are stored.
        let pauses = !draft.work.established && !bindings.is_empty();
        if !is_stored {
            let order = adoption.order();
            let placed = self.place(caller, &order, |instance, pinned| {
                if pinned.digest != draft.spec.revision {
                    return Err(catalog_changed());
                }
                *instance = Instance { paused: pauses, ..draft.clone() };
                Ok(())
            });
            if placed.await?.repeat {
                return Err(Error::Busy("another request for this id came in between".into()));
            }
        } else if !draft.work.established {
            self.restart_adoption(&draft, pauses).await?;
        }
        let orders: BTreeMap<_, _> = adoption.bindings.iter().map(|given| (&given.id, given.order())).collect();
        for Candidate { record, is_stored, .. } in bindings {
            let reference = record.reference();
            if is_stored {
                let key = reference.key();
                let restarted = self.bindings.update(&key, |binding| {
                    let mut work = binding.work.clone();
                    work.restart_as(&record.work)?;
                    *binding = Binding { work, ..record.clone() };
                    Ok(())
                });
                self.admit_binding(restarted.await?.ok_or_else(|| reference.not_found())?.0).await?;
            } else {
                let order = &orders[&record.id];
                let finish = |binding: &mut Binding| {
                    *binding = record;
                    Ok(())
                };
                self.place_binding(caller, &draft, &reference, order, finish).await?;
            }
        }
        if pauses {
            let resumed = self.amend(&draft, |instance| {
                instance.paused = false;
                Ok(())
            });
            resumed.await?;
        }
        Ok(())
    }

    /// Under the catalog's present revision, since the cure may have been to edit the Composition.
    async fn restart_adoption(&self, draft: &Instance, paused: bool) -> Result<()> {
        let catalog = self.catalog();
        let plan = catalog.service(&draft.spec.service_id).and_then(|service| service.plan(&draft.spec.plan_id));
        let plan = plan.filter(|plan| plan.digest == draft.spec.revision).ok_or_else(catalog_changed)?;
        self.shelf.put(&catalog, plan).await?;
        let restarted = self.amend(draft, |instance| {
            instance.work.restart_as(&draft.work)?;
            (instance.spec, instance.cluster, instance.paused) = (draft.spec.clone(), draft.cluster.clone(), paused);
            Ok(())
        });
        self.admit_instance(restarted.await?.0).await.map(drop)
    }
}

fn catalog_changed() -> Error {
    Error::Busy("the catalog changed meanwhile; try again".into())
}

pub(crate) fn check_label(what: &str, text: &str, longest: usize) -> Result<()> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if is_plain && (1..=longest).contains(&text.len()) && text.trim_matches('-') == text {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the {what} {text:?} must be up to {longest} lower-case letters, digits and inner dashes"
    )))
}
