//! Finds credentials that hold a secret which all bindings share, so that unbinding or rotating cannot revoke it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use sutler_compositions::{expr, kind::Kinds, model::Resource};

use crate::{
    Catalog, Revision,
    flow::{Origin, Place, Search, step},
    schema::{shape::Shape, subschemas},
};

/// Stands for the keys of credentials that are computed as a whole.
const ANY_KEY: &str = "*";

/// The top-level keys of the credentials that hold such a secret, sorted; `*` for keys that are computed.
///
/// A revision does not say which outputs of a parent or of a module are secret, so those are judged by their names.
pub fn shared_credentials(revision: &Revision, kinds: &Kinds) -> Vec<String> {
    shared_keys(revision, kinds, &[])
}

impl Catalog {
    /// [`shared_credentials`] by Composition, with the outputs of parents followed to where they come from.
    pub fn shared_credentials(&self, kinds: &Kinds) -> BTreeMap<&str, BTreeSet<String>> {
        let revisions: Vec<_> = self.services.iter().flat_map(|it| &it.plans).map(|plan| &*plan.revision).collect();
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for revision in &revisions {
            for key in shared_keys(revision, kinds, &revisions) {
                found.entry(revision.blueprint.root.as_str()).or_default().insert(key);
            }
        }
        found
    }
}

fn shared_keys(revision: &Revision, kinds: &Kinds, revisions: &[&Revision]) -> Vec<String> {
    let credentials = revision.binding().and_then(|binding| binding.answer.get("credentials"));
    let Some((root, credentials)) = Place::root(revision).zip(credentials) else { return Vec::new() };
    let holds_secret = |key: &String| {
        let mut search = Search::new(kinds, revisions);
        search.template(&root, credentials, std::slice::from_ref(key));
        search.any(|origin| is_shared_secret(&origin))
    };
    keys(credentials, revision, 0).into_iter().filter(holds_secret).collect()
}

/// Follows credentials that are just one of the Composition's named values.
fn keys(template: &Value, revision: &Revision, depth: usize) -> BTreeSet<String> {
    let named_value = || {
        let path = template.as_str()?.strip_prefix("{{")?.strip_suffix("}}")?.trim();
        let composition = revision.blueprint.compositions.get(&revision.blueprint.root)?;
        match path.split_once('.')? {
            ("let", name) => composition.lets.get(name),
            ("outputs", name) => composition.outputs.get(name),
            _ => None,
        }
    };
    match (template.as_object(), named_value().filter(|_| depth < crate::limits::DEPTH)) {
        (Some(map), _) => map.keys().map(|key| expr::literal(key).unwrap_or_else(|| ANY_KEY.into())).collect(),
        (_, Some(value)) => keys(value, revision, depth + 1),
        _ => BTreeSet::from([ANY_KEY.into()]),
    }
}

fn is_shared_secret(origin: &Origin) -> bool {
    match origin {
        Origin::Resource { place, resource, path } => !place.is_in_binding() && is_secret_value(resource, path),
        Origin::Input { revision, path } => match step(path) {
            ("secrets", rest) => !is_public(rest),
            ("params", rest) => is_secret_parameter(&revision.parameters, rest),
            ("parent", rest) => has_secret_name(rest),
            _ => false,
        },
    }
}

fn is_secret_value(resource: &Resource, path: &[String]) -> bool {
    let may_be = |index: usize, keys: &[&str]| path.get(index).is_none_or(|key| key == "*" || keys.contains(&&**key));
    let is_data = |index| may_be(index, &["data", "stringData"]) && !is_public(path);
    match resource.kind.as_str() {
        "password" => true,
        "certificate" => may_be(0, &["key"]),
        "object" => resource.spec["kind"] == "Secret" && is_data(1),
        "helm" => {
            (may_be(0, &["objects"]) && may_be(1, &["Secret"]) && is_data(3))
                || (may_be(0, &["secrets"]) && !is_public(path))
        }
        "tofu" => has_secret_name(path),
        _ => false,
    }
}

/// Whether it is, lies in or holds a `writeOnly` parameter.
fn is_secret_parameter(schema: &Value, path: &[String]) -> bool {
    fn search(shape: &Shape, path: &[String], depth: usize) -> bool {
        let (key, rest) = step(path);
        let below = |inner: Shape| search(&inner, rest, depth + 1);
        match key {
            _ if shape.is_marked("writeOnly") => true,
            // What is this deep is recursive.
            _ if shape.is_blank() || depth > crate::limits::DEPTH / 8 => false,
            "*" => {
                shape.names().into_iter().chain([key]).any(|name| below(shape.property(name))) || below(shape.item(0))
            }
            _ => below(shape.child(key)),
        }
    }
    subschemas(schema).iter().any(|(_, part)| part["writeOnly"] == true) && search(&Shape::of(schema), path, 0)
}

/// Certificates, addresses and user names are often kept beside secrets, but there is nothing in them to revoke.
fn is_public(path: &[String]) -> bool {
    path.last().is_some_and(|key| {
        key.ends_with(".crt") || ["ca", "host", "port", "endpoint", "user", "username"].contains(&key.as_str())
    })
}

fn has_secret_name(path: &[String]) -> bool {
    const ENDINGS: [&str; 10] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "key",
        "credentials",
        "kubeconfig",
        "dsn",
        "connectionstring",
    ];
    path.iter().any(|name| {
        let name = name.to_lowercase().replace(['_', '-'], "");
        !name.contains("public") && ENDINGS.iter().any(|ending| name.ends_with(ending))
    })
}
