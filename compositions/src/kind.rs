//! What is known about a kind of resource without touching it.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::Value;

use crate::model::USES;

/// Paths into a spec are JSON pointers, in which `*` matches any key or index.
#[derive(Clone, Debug)]
pub struct Kind {
    pub name: &'static str,
    /// JSON Schema of the evaluated spec, made from the provider's own type.
    pub schema: fn() -> Value,
    /// The keys that others can read. Below one that holds a live object, anything may turn up later.
    pub readable: &'static [&'static str],
    /// Those of them whose first so many levels of keys are all there once the resource is ready, such as the kinds
    /// and names of a release's objects. Reading another key is an error, and is not waited for.
    pub listed: &'static [(&'static str, usize)],
    /// Fields that pick a kind, namespace, chart, module or program. Free tenant text may not reach them.
    pub choosers: &'static [&'static str],
    /// Fields that name a local folder when they start with `./` or `../`. The catalog puts the folder in the
    /// revision and rewrites the field to `./` and its path from the catalog's root, for `Host::folder`.
    pub folders: &'static [&'static str],
    /// Fields that another template engine may run. A finished string or key there may hold `{{` only if the
    /// catalog has that very string.
    pub templated: &'static [&'static str],
    /// Its readable values are made once and stored, so they stay the same whatever the spec says later.
    pub generated: bool,
    /// It replaces its readable values by itself before they expire, and credentials follow.
    pub renews: bool,
    pub supports: Supports,
    /// What names the outside thing, given the spec and `Request::name`. A new identity means a replacement.
    pub identity: fn(spec: &Value, name: &str) -> Value,
    /// The readable values that follow from the spec and `Request::name` alone.
    pub predict: fn(spec: &Value, name: &str) -> Value,
    pub placement: fn(spec: &Value) -> Placement,
    /// Whether it may be, or hold the disk of, the server that a `Placement::InServer` resource lives in.
    pub may_host: fn(spec: &Value) -> bool,
    pub endpoint: fn(spec: &Value) -> Option<Endpoint>,
}

impl Kind {
    /// A kind whose one readable `value` is made once, such as a password.
    pub fn generated(name: &'static str, schema: fn() -> Value) -> Self {
        Self {
            name,
            schema,
            readable: &["value"],
            listed: &[],
            choosers: &[],
            folders: &[],
            templated: &[],
            generated: true,
            renews: false,
            supports: Supports::default(),
            identity: |_, name| name.into(),
            predict: |_, _| Value::Object(Default::default()),
            placement: |_| Placement::Elsewhere,
            may_host: |_| false,
            endpoint: |_| None,
        }
    }
}

/// Every set of kinds has it, and none lists it. Its credentials follow those of its binding.
pub static USES_KIND: LazyLock<Kind> = LazyLock::new(|| Kind {
    readable: &["id", "credentials"],
    generated: false,
    renews: true,
    identity: |spec, _| spec["id"].clone(),
    predict: |spec, _| serde_json::json!({"id": spec["id"]}),
    ..Kind::generated(USES, || Value::Null)
});

/// Options that `sutler check` refuses where they would be ignored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Supports {
    pub observe: bool,
    pub ignore_changes: bool,
    pub cluster: bool,
    /// An action's step may restart it.
    pub restart: bool,
}

/// What a resource contains or is contained in, which tells what goes along when something is deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Elsewhere,
    /// It is this Kubernetes namespace.
    Namespace(String),
    /// It lives in this Kubernetes namespace.
    Inside(String),
    /// Its data lives in a server, which may be one of the resources that it reads or comes after.
    InServer,
}

/// How a resource is reached, or reaches the server that it is in.
#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    /// It runs on this machine.
    Listens {
        port: u64,
    },
    Dials {
        host: String,
        port: Option<u64>,
    },
}

/// All kinds, by name.
#[derive(Clone, Debug, Default)]
pub struct Kinds(BTreeMap<&'static str, Kind>);

impl Kinds {
    pub fn get(&self, name: &str) -> Option<&Kind> {
        if name == USES { Some(&USES_KIND) } else { self.0.get(name) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Kind> {
        self.0.values()
    }
}

impl FromIterator<Kind> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().filter(|kind| kind.name != USES).map(|kind| (kind.name, kind)).collect())
    }
}

/// For `Kind::schema`.
pub fn schema_of<T: schemars::JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
