//! Plans how Crossplane lets go of what Sutler has adopted. It does no I/O. docs/migrating.md has the rules.
//!
//! The plan follows from the cluster as it is, and a composite goes after all that is found through it. So a run that
//! was cut off is finished by planning again.

mod family;
mod object;
mod shared;
mod step;
mod uses;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use sutler_kube_provider::fields::{items, label, text};

use self::{family::Family, uses::Mentions};
pub use self::{
    object::{Name, Object, Role, USER_KIND, further_kinds},
    step::{Action, Step},
    uses::Needs,
};

/// An instance, as the broker reports it.
pub struct Instance {
    pub id: String,
    pub slug: String,
    /// Its state, unless that is `ready`.
    pub trouble: Option<String>,
    /// The same for each binding, by id.
    pub bindings: BTreeMap<String, Option<String>>,
}

impl Instance {
    /// An order gets a random slug, so only an adoption can make the two the same.
    pub fn is_adopted_composite(&self) -> bool {
        self.id == self.slug
    }
}

pub struct Request<'a> {
    pub objects: &'a [Object],
    pub instances: &'a [Instance],
    pub needs: &'a Needs,
    /// If any are named, nothing else is touched.
    pub only: &'a [String],
    /// Composites that Sutler does not have, and that are to go all the same.
    pub abandon: &'a [String],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Removed,
    /// Made harmless, and kept for something that needs it.
    Paused,
    /// Not touched.
    Left,
}

#[derive(Serialize)]
pub struct Decision {
    pub name: String,
    pub outcome: Outcome,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Kept {
    #[serde(flatten)]
    pub object: Name,
    /// Absent for what composites share.
    pub composite: Option<String>,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Plan {
    /// Crossplane's and its providers' pods. The plan must not be carried out while there are any: a pass that has read
    /// a composite before its pause would make anew what is deleted.
    pub running: Vec<Name>,
    pub composites: Vec<Decision>,
    /// How many further composites stay because `only` does not name them.
    pub others: usize,
    /// A stage begins when all steps of the one before have ended.
    pub stages: Vec<Vec<Step>>,
    pub kept: Vec<Kept>,
}

pub fn plan(request: &Request) -> Result<Plan, String> {
    let families = family::judge(request)?;
    let removed = || families.iter().filter(|family| family.outcome == Outcome::Removed);
    let mut going: HashSet<_> = removed().flat_map(Family::crossplanes).map(Object::uid).collect();
    let secrets = removed().flat_map(|family| &family.members).filter(|it| it.is("Secret")).map(|it| it.uid());
    let shared = match request.only {
        [] => shared::judge(request, &secrets.chain(going.iter().copied()).collect()),
        _ => shared::Shared::default(),
    };
    going.extend(&shared.going);

    // ProviderConfigs first, as one that stays keeps its Secret.
    let mut kept = Vec::new();
    for is_turn in [|it: &Object| it.role == Role::Config, |it: &Object| it.role != Role::Config] {
        let staying = request.objects.iter().filter(|it| !going.contains(it.uid()) && it.role != Role::ConfigUsage);
        let mentions = Mentions::by(staying);
        for family in removed() {
            for object in family.members.iter().copied().filter(|it| is_turn(it)) {
                match reason_to_keep(object, request.needs, &mentions, &going) {
                    Some(reason) => {
                        going.remove(object.uid());
                        kept.push((family, object, reason));
                    }
                    None => drop(going.insert(object.uid())),
                }
            }
        }
    }

    let touched = || families.iter().filter(|family| family.outcome != Outcome::Left);
    let stage = |action: Action, picks: &dyn Fn(&Family, &Object) -> bool| -> Vec<Step> {
        let members = touched().flat_map(|family| family.members.iter().map(move |object| (family, *object)));
        let steps = members.filter(|(family, object)| picks(family, object));
        steps.filter_map(|(family, object)| Step::new(action.clone(), object, Some(&family.name))).collect()
    };
    let delete = |picks: &dyn Fn(&Family, &Object) -> bool| {
        stage(Action::Delete, &|family, object| going.contains(object.uid()) && picks(family, object))
    };
    let is_root = |family: &Family, object: &Object| family.is_root(object);
    let is_inner = |family: &Family, object: &Object| object.role == Role::Composite && !family.is_root(object);
    let mut stages = vec![
        // From the outside in, since a composite that is not paused resets what it has composed.
        stage(Action::Pause, &is_root),
        stage(Action::Pause, &is_inner),
        stage(Action::Orphan, &|_, object| object.role == Role::Managed && !object.is_sutlers()),
        step::detach_all(request.objects, &going, kept.iter().map(|(family, object, _)| (*object, &*family.name))),
        delete(&|_, object| matches!(object.role, Role::Usage | Role::ConfigUsage | Role::Other)),
        delete(&|_, object| object.role == Role::Managed),
        delete(&|_, object| object.role == Role::Config),
        delete(&is_inner),
        delete(&is_root),
    ];
    stages.extend(shared.stages);
    stages.retain(|stage| !stage.is_empty());

    let kept = kept.into_iter().map(|(family, object, reason)| Kept {
        object: object.name.clone(),
        composite: Some(family.name.clone()),
        reason,
    });
    let decision = |it: &Family| Decision { name: it.name.clone(), outcome: it.outcome, reason: it.reason.clone() };
    Ok(Plan {
        running: request.objects.iter().filter(|it| is_controller(it)).map(|it| it.name.clone()).collect(),
        composites: families.iter().filter(|family| family.is_chosen).map(decision).collect(),
        others: families.iter().filter(|family| !family.is_chosen).count(),
        stages,
        kept: kept.chain(shared.kept).collect(),
    })
}

/// For a member of a composite that goes.
fn reason_to_keep(object: &Object, needs: &Needs, mentions: &Mentions, going: &HashSet<&str>) -> Option<String> {
    if object.is_sutlers() {
        return Some("Sutler manages it".into());
    }
    match object.role {
        Role::Other if !object.is("Secret") => Some("it was composed directly, and may hold data".into()),
        Role::Other | Role::Config if needs.is_read(object) => Some("Sutler reads it".into()),
        Role::Other | Role::Config => {
            let owner = || object.owners().iter().find(|owner| !going.contains(text(owner, "/uid")));
            let user = mentions.of(object).next().map(|user| format!("{} uses it", user.name));
            user.or_else(|| {
                let owner = owner().filter(|_| object.role == Role::Other)?;
                Some(format!("{} {} owns it too", text(owner, "/kind"), text(owner, "/name")))
            })
        }
        _ => None,
    }
}

fn is_controller(object: &Object) -> bool {
    let is_core = |container| items(container, "/args").starts_with(&["core".into(), "start".into()]);
    let is_provider = label(&object.body, "pkg.crossplane.io/provider").is_some();
    object.is("Pod")
        && !["Succeeded", "Failed"].contains(&text(&object.body, "/status/phase"))
        && (is_provider || items(&object.body, "/spec/containers").iter().any(is_core))
}
