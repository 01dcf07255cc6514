//! Generated catalogs. A design says in plain terms what an instance consists of. The engine gets it as templates,
//! and the checker reads it as it is.

mod actions;

use std::{fmt, sync::Arc, time::Duration};

use serde_json::{Value, json};
use sutler_catalog::{Catalog, Plan, Quota, Revision, SecretSource, Service};

pub use self::actions::{Care, JOB_TIMEOUT, Own, STORE};

pub const SERVER: &str = "server";
/// Its instances are children of a `server`.
pub const CHILD: &str = "child";
pub const PLANS: [&str; 2] = ["small", "large"];
pub const TEAM_QUOTA: usize = 3;
pub const LARGE_QUOTA: usize = 1;
/// Long enough for a few steps and one wait for all to settle.
pub const KEEP_DELETED: Duration = Duration::from_secs(120);
/// The first slot holds the namespace, the last an app, and the others disks.
pub const SLOTS: usize = 5;
const APP: usize = SLOTS - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Ok,
    /// The server refuses it.
    Fail,
    /// It never turns ready.
    Hang,
}

impl Mode {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Resource {
    pub slot: usize,
    /// It has the slot's second address, and perhaps says where it came from.
    pub is_renamed: bool,
    pub says_moved: bool,
    /// Tells its outside name from others.
    pub thing: usize,
    pub other_host: bool,
    pub other_format: bool,
    pub mode: Mode,
    pub disposable: bool,
    pub keep: bool,
    /// Wanted only with the parameter `extra`.
    pub optional: bool,
    pub in_namespace: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Design {
    pub resources: Vec<Resource>,
    /// Part of the credentials, also of the children's.
    pub endpoint: u8,
    /// The host name by which bindings and children reach their things.
    pub other_host: bool,
    /// Bindings log in with another password resource.
    pub second_password: bool,
    /// The credentials hold the plan's size, and perhaps let it change.
    pub shows_size: bool,
    pub size_may_change: bool,
    /// The credentials hold the app's address, which is known only later and changes when the app is made anew.
    pub shows_address: bool,
    /// The app's settings hold the number of bindings, and the instance has a thing for each.
    pub counts_bindings: bool,
    pub keeps_deleted: bool,
    /// While the instance is deleted, its app is stopped and the disk in slot 3 is not wanted.
    pub stops: bool,
    /// It has backups and actions.
    pub care: Option<Care>,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    AddOrRemove(usize),
    /// Adds a disk that names the first one's thing by the other host name.
    Twin(usize),
    Rename {
        slot: usize,
        says_moved: bool,
    },
    OtherThing(usize),
    OtherHost(usize),
    OtherFormat(usize),
    Mode(usize, Mode),
    Disposable(usize),
    Keep(usize),
    Optional(usize),
    Endpoint,
    DependantsHost,
    BindingPassword,
    SizeMayChange,
}

fn host(other: bool) -> &'static str {
    if other { "alias" } else { "host" }
}

/// The name of what an instance makes for a binding.
pub fn member(binding: &str) -> String {
    format!("member-{binding}")
}

pub fn address(slot: usize, is_renamed: bool) -> String {
    format!("r{slot}{}", if is_renamed { "b" } else { "a" })
}

impl Resource {
    pub fn new(slot: usize) -> Self {
        Self { slot, thing: slot, ..Self::default() }
    }

    pub fn address(&self) -> String {
        address(self.slot, self.is_renamed)
    }

    pub fn kind(&self) -> &'static str {
        match self.slot {
            0 => "namespace",
            APP => "app",
            _ => "disk",
        }
    }

    pub fn name(&self, slug: &str) -> String {
        format!("{slug}-{}", self.thing)
    }
}

/// A scenario begins with none of the rest.
impl fmt::Debug for Resource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let traits = [(self.disposable, "disposable "), (self.keep, "kept "), (self.optional, "optional ")];
        traits.iter().filter(|(applies, _)| *applies).try_for_each(|(_, word)| out.write_str(word))?;
        write!(out, "{} {}{}", self.kind(), self.address(), if self.in_namespace { " in the namespace" } else { "" })
    }
}

impl Design {
    pub fn edit(&mut self, edit: Edit) {
        let mut change = |slot: usize, change: &dyn Fn(&mut Resource)| {
            self.resources.iter_mut().filter(|resource| resource.slot == slot).for_each(change);
        };
        match edit {
            Edit::Rename { slot, says_moved } => {
                change(slot, &|it| (it.is_renamed, it.says_moved) = (!it.is_renamed, says_moved))
            }
            Edit::OtherThing(slot @ 1..) => {
                change(slot, &|it| it.thing = if it.thing == slot { slot + SLOTS } else { slot })
            }
            Edit::OtherHost(slot) => change(slot, &|it| it.other_host ^= true),
            Edit::OtherFormat(slot @ 1..APP) => change(slot, &|it| it.other_format ^= true),
            Edit::Mode(slot, mode) => change(slot, &|it| it.mode = mode),
            Edit::Disposable(slot) => change(slot, &|it| it.disposable ^= true),
            Edit::Keep(slot) => change(slot, &|it| it.keep ^= true),
            Edit::Optional(slot @ ..APP) => change(slot, &|it| it.optional ^= true),
            Edit::AddOrRemove(slot @ ..APP) => match self.resources.iter().position(|it| it.slot == slot) {
                Some(place) => drop(self.resources.remove(place)),
                None => self.resources.push(Resource::new(slot)),
            },
            Edit::Twin(slot @ 2..APP) => {
                self.resources.retain(|it| it.slot != slot);
                let first = self.resources.iter().find(|it| it.slot == 1).copied();
                self.resources.extend(first.map(|it| Resource {
                    slot,
                    other_host: !it.other_host,
                    disposable: true,
                    ..it
                }));
            }
            Edit::Endpoint => self.endpoint += 1,
            Edit::DependantsHost => self.other_host ^= true,
            Edit::BindingPassword => self.second_password ^= true,
            Edit::SizeMayChange => self.size_may_change ^= true,
            _ => {}
        }
    }

    /// What a child always consists of.
    pub fn of_child() -> Self {
        Self { resources: vec![Resource::new(1), Resource::new(APP)], ..Self::default() }
    }

    /// What an instance with these parameters must have.
    pub fn wanted(&self, parameters: &Value) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| !resource.optional || parameters["extra"] != false)
    }

    fn template(&self, resource: &Resource, is_child: bool) -> Value {
        let mut spec = json!({
            "name": resource.name("{{instance.slug}}"),
            "host": if is_child { "{{parent.outputs.host}}" } else { host(resource.other_host) },
            "login": if is_child { "{{parent.outputs.login}}" } else { "{{secrets.admin.password}}" },
            "settings": {"format": resource.other_format, "mode": resource.mode.name(), "size": "{{plan.size}}"},
        });
        if is_child {
            spec["server"] = "{{parent.outputs.slug}}".into();
        }
        let mut after = Vec::new();
        if resource.in_namespace {
            spec["namespace"] = Resource::new(0).name("{{instance.slug}}").into();
            after.extend(self.resources.iter().filter(|it| it.slot == 0).map(Resource::address));
        }
        if resource.thing % SLOTS != resource.slot {
            after.extend(self.resources.iter().filter(|it| it.slot == 1).map(Resource::address));
        }
        if resource.slot == APP {
            after.extend(self.resources.iter().filter(|it| it.slot != APP).map(Resource::address));
            spec["settings"]["level"] = "{{params.level}}".into();
            spec["settings"]["bindings"] = self.counts_bindings.then_some("{{length bindings}}").into();
            spec["settings"]["stopped"] = self.stops.then_some("{{instance.deleted}}").into();
            if resource.mode == Mode::Ok {
                spec["settings"]["mode"] = "{{params.mode}}".into();
            }
        }
        json!({
            "kind": resource.kind(),
            "spec": spec,
            "when": match (resource.optional, self.stops && resource.slot == 3) {
                (true, _) => Some("{{params.extra}}"),
                (false, rests) => rests.then_some("{{not instance.deleted}}"),
            },
            "after": after,
            "movedFrom": resource.says_moved.then(|| address(resource.slot, !resource.is_renamed)),
            "policy": {"keep": resource.keep, "disposable": resource.disposable},
        })
    }

    fn composition(&self, is_child: bool) -> Value {
        let mut resources: serde_json::Map<_, _> =
            self.resources.iter().map(|it| (it.address(), self.template(it, is_child))).collect();
        let members = json!({
            "kind": "user",
            "forEach": {"in": "{{bindings}}", "key": "{{item.slug}}"},
            "spec": {"name": member("{{item.slug}}"), "host": "host", "login": "{{secrets.admin.password}}", "settings": {}},
            "policy": {"disposable": true},
        });
        resources.extend(self.counts_bindings.then(|| ("members".to_owned(), members)));
        let outputs = match is_child {
            true => {
                json!({"endpoint": "{{parent.outputs.endpoint}}", "host": "host", "login": "{{parent.outputs.login}}"})
            }
            false => {
                json!({"endpoint": self.endpoint, "host": host(self.other_host), "login": "{{secrets.admin.password}}", "slug": "{{instance.slug}}"})
            }
        };
        let app = self.resources.iter().find(|it| it.slot == APP).map(Resource::address).unwrap_or_default();
        let source = if self.second_password { "second" } else { "first" };
        let password = format!("{{{{binding.resources.{source}.value}}}}");
        let user = json!({
            "name": "{{binding.slug}}",
            "host": "{{outputs.host}}",
            "login": "{{outputs.login}}",
            "settings": {"password": password},
        });
        let credentials = json!({
            "user": "{{binding.slug}}",
            "password": password,
            "endpoint": "{{outputs.endpoint}}",
            "rotating": "{{outputs.login}}",
            "size": self.shows_size.then_some("{{plan.size}}"),
            "address": self.shows_address.then(|| format!("{{{{resources.{app}.address}}}}")),
        });
        let binding = json!({
            "resources": {source: {"kind": "password", "spec": {}}, "user": {"kind": "user", "spec": user}},
            "answer": {"credentials": credentials},
            "mayChange": Vec::from_iter(self.size_may_change.then_some("size")),
        });
        let mut composition = json!({"resources": resources, "outputs": outputs, "binding": binding});
        self.care.inspect(|care| care.add_to(&mut composition, is_child));
        composition
    }

    /// `version` tells this design's revisions from all others.
    pub fn service(&self, name: &str, version: usize) -> Service {
        let plan = |(size, plan): (usize, &str)| {
            let mut properties =
                json!({"extra": {"default": true}, "level": {"default": 0}, "mode": {"default": "ok"}});
            if name == CHILD {
                properties["parent_reference"] = json!({});
            }
            let revision = json!({
                "serviceId": name,
                "service": name,
                "planId": plan,
                "plan": plan,
                "version": version.to_string(),
                "blueprint": {"root": name, "compositions": {name: self.composition(name == CHILD)}, "plan": {"size": size}},
                "parameters": {"type": "object", "properties": properties},
                "parent": (name == CHILD).then_some(SERVER),
            });
            self::plan(revision)
        };
        service(name, self.keeps_deleted, plan)
    }
}

pub fn plan(revision: Value) -> Plan {
    let revision: Arc<Revision> = serde_json::from_value(revision).expect("a revision");
    Plan {
        id: revision.plan_id.clone(),
        name: revision.plan.clone(),
        updates_to: PLANS.map(String::from).into(),
        digest: revision.digest(),
        revision,
        ..Plan::default()
    }
}

/// `plan` gets each of `PLANS`, with its place.
pub fn service(name: &str, keeps_deleted: bool, plan: impl Fn((usize, &str)) -> Plan) -> Service {
    Service {
        id: name.into(),
        name: name.into(),
        keep_deleted: keeps_deleted.then_some(KEEP_DELETED),
        plans: PLANS.into_iter().enumerate().map(plan).collect(),
        ..Service::default()
    }
}

pub fn catalog(services: Vec<Service>, care: Option<Care>) -> Arc<Catalog> {
    let mut catalog = Catalog::default();
    catalog.services = services;
    for name in ["admin"].into_iter().chain(care.map(|_| "backups")) {
        catalog.environment.secrets.insert(name.into(), SecretSource::Secret { namespace: None, name: name.into() });
    }
    catalog.environment.backups = care.map(|care| care.backups());
    catalog.environment.quotas = vec![
        Quota { limit: TEAM_QUOTA as u32, ..Quota::default() },
        Quota { limit: LARGE_QUOTA as u32, plan: Some(PLANS[1].into()), ..Quota::default() },
    ];
    Arc::new(catalog)
}
