//! Turns one Crossplane Composition into one of ours. First the patches are folded into each template, then each
//! template becomes a resource of the kind that does its job.

mod cluster;
mod composite;
mod connection;
mod environment;
mod guard;
mod live;
mod nested;
mod object;
mod order;
mod patch;
mod release;
mod sql;
mod workspace;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use serde_json::Value;

use self::guard::{Choice, Pins};
use super::{
    Notes, World,
    definition::Definition,
    input::Item,
    names::{Names, kebab},
    recipe::Recipe,
    tree::{
        Presence::Sure,
        Tree::{self, Missing},
        list, map, read,
    },
};

/// A converted Composition.
#[derive(Default)]
pub(super) struct Built {
    pub name: String,
    pub spec: Tree,
    pub notes: Notes,
    /// Modules, by their path from the Composition's folder.
    pub files: BTreeMap<String, String>,
    /// What it needs in the Environment's spec.
    pub environment: Tree,
    /// Parameters that may have only this value.
    pub limits: Vec<(Vec<String>, Value)>,
    /// The Compositions that it uses.
    pub parts: Vec<Rc<Built>>,
    /// The rest is for whoever uses this one as a part.
    choices: Vec<Choice>,
    /// ProviderConfigs that it needs as clusters, and those that it offers as such.
    wanted_clusters: Vec<cluster::Config>,
    offered_clusters: Vec<cluster::Config>,
    needs_namespace: bool,
}

/// What a template becomes.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Release,
    Object,
    Workspace,
    Sql,
    /// A ProviderConfig of one of the above.
    Config,
    /// With the index of its recipe.
    Nested(usize),
    Usage,
    /// It stays as it is, for whichever controller serves it.
    Foreign,
    /// Crossplane would never make it.
    Void,
}

struct Resource<'a> {
    name: String,
    kind: &'static str,
    spec: Tree,
    origin: Item<'a>,
    cluster: Tree,
    after: BTreeSet<String>,
    ready_when: Tree,
    observe: bool,
    keep: bool,
}

impl<'a> Resource<'a> {
    fn new(name: &str, kind: &'static str, spec: Tree, origin: Item<'a>) -> Self {
        let (name, after) = (name.to_owned(), BTreeSet::new());
        Self { name, kind, spec, origin, cluster: Missing, after, ready_when: Missing, observe: false, keep: false }
    }

    fn entry(&self) -> (String, Tree) {
        let fields = [
            ("observe", self.observe.then_some(true).into()),
            ("after", list(self.after.iter().map(|name| name.as_str().into()))),
            ("cluster", self.cluster.clone()),
            ("onDelete", (self.keep && !self.observe).then_some("keep").into()),
            (self.kind, self.spec.clone()),
            ("readyWhen", self.ready_when.clone()),
        ];
        (self.name.clone(), map(fields))
    }
}

/// One template's progress.
#[derive(Default)]
struct Slot {
    name: String,
    /// With its patches applied.
    desired: Option<Tree>,
    role: Option<Role>,
    part: Option<Rc<Built>>,
    /// The templates that it reads or waits for. They never form a cycle.
    needs: BTreeSet<usize>,
    /// Its ProviderConfig or its connection Secret has been put to use.
    used: bool,
}

struct Builder<'a> {
    world: &'a World<'a>,
    recipe: &'a Recipe<'a>,
    definition: &'a Definition<'a>,
    /// It is used through `compose`, so `params` come from another Composition.
    is_part: bool,
    pins: &'a Pins,
    slots: Vec<Slot>,
    names: Names,
    /// The template whose values are being worked out.
    reader: Option<usize>,
    /// The patches that are being worked out, and how many have been.
    active: Vec<usize>,
    steps: usize,
    /// The templates whose cluster or connection details are being worked out.
    busy: Vec<usize>,
    environment: Tree,
    resources: Vec<Resource<'a>>,
    built: Built,
}

pub(super) fn build<'a>(world: &'a World<'a>, index: usize, is_part: bool) -> Built {
    let mut pins = Pins::default();
    loop {
        let mut builder = Builder::new(world, index, is_part, &pins);
        builder.run();
        let (mut built, found) = builder.guard();
        if !pins.add(found) {
            built.notes.extend(pins.notes());
            return built;
        }
    }
}

fn slug() -> Tree {
    read(["instance", "slug"], Sure)
}

/// Without the `.m` of the namespaced kinds.
fn group_of(object: &Tree) -> String {
    let version = object.at("apiVersion");
    version.text().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group).replace(".m.", ".")
}

fn kind_of(object: &Tree) -> String {
    object.at("kind").text().unwrap_or_default().to_owned()
}

impl<'a> Builder<'a> {
    fn new(world: &'a World<'a>, index: usize, is_part: bool, pins: &'a Pins) -> Self {
        let recipe = &world.recipes[index];
        let mut names = Names::default();
        let slot = |index| Slot { name: names.take(&[recipe.preferred_name(index)]), ..Slot::default() };
        Self {
            slots: (0..recipe.templates.len()).map(slot).collect(),
            definition: world.definition_of(index),
            built: Built { name: world.name_of(index, is_part), notes: recipe.notes.clone(), ..Built::default() },
            world,
            recipe,
            is_part,
            pins,
            names,
            reader: None,
            active: Vec::new(),
            steps: 0,
            busy: Vec::new(),
            environment: Missing,
            resources: Vec::new(),
        }
    }

    fn run(&mut self) {
        self.load_environment();
        let all = 0..self.slots.len();
        all.clone().for_each(|index| _ = self.role(index));
        self.settle_sql();
        self.settle_configs();
        for index in all {
            self.reader = Some(index);
            self.lower(index);
        }
        self.reader = None;
        let connection = self.connection();
        let is_bindable =
            connection != Missing || super::definition::broker_label(self.definition.object, "id").is_some();
        let credentials = if connection == Missing {
            Tree::from(serde_json::json!({}))
        } else {
            read(["outputs", "connection"], Sure)
        };
        let refused = super::definition::broker_label(self.recipe.object, "bindable") == Some("false");
        let binding =
            if is_bindable && !refused && !self.is_part { map([("credentials", credentials)]) } else { Missing };
        let status = self.composite(&super::path::keys(["status"]));
        let outputs = map([("connection", connection), ("status", status), ("clusters", self.offer_clusters())]);
        self.write_secrets();
        self.note_unused_configs();
        self.built.spec = map([("outputs", outputs), ("binding", binding)]);
    }

    fn note(&mut self, item: Item, message: impl Into<String>) {
        self.built.notes.insert(item.note(message));
    }

    fn base(&self, index: usize) -> Item<'a> {
        self.recipe.templates[index].item.key("base")
    }

    fn role(&mut self, index: usize) -> Role {
        if let Some(role) = self.slots[index].role {
            return role;
        }
        let desired = self.desired(index);
        let (group, kind) = (group_of(&desired), kind_of(&desired));
        let is_sql = sql::dialect(&group).is_some();
        let is_terraform = ["tf.upbound.io", "tf.crossplane.io", "opentofu.upbound.io"].contains(&group.as_str());
        let is_ours =
            is_sql || is_terraform || ["helm.crossplane.io", "kubernetes.crossplane.io"].contains(&group.as_str());
        let (role, obstacle) = match (group.as_str(), kind.as_str()) {
            _ if desired == Missing => (Role::Void, None),
            (_, "ProviderConfig" | "ClusterProviderConfig") if is_ours => (Role::Config, None),
            ("helm.crossplane.io", "Release") => (Role::Release, release::obstacle(&desired)),
            ("kubernetes.crossplane.io", "Object") => (Role::Object, None),
            (_, "Workspace") if is_terraform => (Role::Workspace, workspace::obstacle(&desired)),
            ("apiextensions.crossplane.io" | "protection.crossplane.io", "Usage" | "ClusterUsage") => {
                (Role::Usage, None)
            }
            _ if is_sql => (Role::Sql, None),
            _ => (self.nested_role(index, &desired), None),
        };
        let manifest = if role == Role::Object { desired.at("spec.forProvider.manifest") } else { desired };
        let role = match obstacle {
            _ if role != Role::Void && [manifest.at("apiVersion"), manifest.at("kind")].contains(&Missing) => {
                self.note(self.base(index), "this resource is left out: it has no `apiVersion` or no `kind`");
                Role::Void
            }
            Some(why) => {
                self.note(self.base(index), format!("this {kind} stays an `object` and needs its provider: {why}"));
                Role::Foreign
            }
            None => role,
        };
        *self.slots[index].role.insert(role)
    }

    fn lower(&mut self, index: usize) {
        let role = self.role(index);
        let resource = match role {
            Role::Release => Some(self.release(index)),
            Role::Object => Some(self.object(index)),
            Role::Workspace => Some(self.workspace(index)),
            Role::Sql => self.sql(index),
            Role::Nested(_) => self.nested(index),
            Role::Usage => self.usage(index),
            Role::Foreign => Some(self.foreign(index)),
            Role::Config | Role::Void => None,
        };
        let Some(mut resource) = resource else { return };
        if !matches!(role, Role::Foreign | Role::Nested(_) | Role::Usage) {
            self.set_policies(index, &mut resource);
        }
        self.set_readiness(index, &mut resource);
        self.resources.push(resource);
    }

    fn resource(&self, index: usize, kind: &'static str, spec: Tree) -> Resource<'a> {
        Resource::new(&self.slots[index].name, kind, spec, self.recipe.templates[index].item)
    }

    fn set_policies(&mut self, index: usize, resource: &mut Resource) {
        let (spec, base) = (self.desired(index).at("spec"), self.base(index));
        for field in ["deletionPolicy", "reclaimPolicy", "managementPolicy", "managementPolicies"] {
            let (value, item) = (spec.at(field), base.key("spec").key(field));
            if value == Missing {
                continue;
            }
            let Some(value) = self.fixed(&value, item, field) else {
                self.note(item, format!("`{field}` cannot be computed, so the resource has `onDelete: keep`"));
                resource.keep = true;
                continue;
            };
            let words = value.to_string();
            let allows = |action| ["*", "Default", action].iter().any(|word| words.contains(word));
            resource.keep |= !allows("Delete");
            if field.starts_with("management") && !(allows("Create") && allows("Update")) {
                resource.observe =
                    !allows("Create") && !allows("Update") && resource.kind != "helm" && resource.kind != "tofu";
                if !resource.observe || allows("Delete") {
                    let does = if resource.observe { "only reads" } else { "both creates and updates" };
                    self.note(item, format!("`{field}: {words}` has no equivalent: Sutler {does} this resource"));
                }
            }
        }
    }

    /// Names the fields of a managed resource that its conversion did not use.
    fn note_leftovers(&mut self, index: usize, used: &[&str], kind: &str) {
        const COMMON: [&str; 9] = [
            "forProvider",
            "providerConfigRef",
            "writeConnectionSecretToRef",
            "connectionDetails",
            "deletionPolicy",
            "reclaimPolicy",
            "managementPolicy",
            "managementPolicies",
            "watch",
        ];
        let mut desired = self.desired(index);
        if desired.get(&super::path::keys(["metadata", "annotations", "crossplane.io/paused"])).text() == Some("true") {
            self.note(self.base(index), "`crossplane.io/paused` is left out; use `sutler pause`");
        }
        used.iter().for_each(|field| desired.remove(&format!("spec.{field}")));
        for holder in ["spec", "spec.forProvider", "spec.forProvider.chart"] {
            for (field, _) in desired.at(holder).entries() {
                if !COMMON.contains(&field.as_str()) && field != "chart" {
                    let item = self.base(index).at(holder).key(field);
                    self.note(item, format!("`{holder}.{field}` is left out: `{kind}` has nothing like it"));
                }
            }
        }
    }

    /// The name of the thing that a managed resource stands for.
    fn external_name(&mut self, index: usize) -> Tree {
        let desired = self.desired(index);
        let annotation = desired.get(&super::path::keys(["metadata", "annotations", "crossplane.io/external-name"]));
        annotation.or(desired.at("metadata.name"))
    }

    /// A field of a patched template. A parameter that lies inside one that was patched in whole is checked again.
    fn field(&mut self, index: usize, dotted: &str) -> Tree {
        let (found, desired) = (self.desired(index).at(dotted), self.desired(index));
        let before: BTreeSet<_> = desired.reads().collect();
        found.rewrite(&|path| (path[0] == "params" && !before.contains(path)).then(|| self.parameter(&path[1..])))
    }
}
