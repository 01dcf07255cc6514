//! Custom resource definitions. The whole cluster shares them, and a field that one loses is lost in every object.

use serde_json::Value;
use sutler_compositions::provider::Result;

use crate::{
    Cause, Live, Loss, Manager, Ref, ResourceClient,
    fields::{items, text},
};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// In a path, any item or key.
const ANY: &str = "*";

/// A field, or with an empty path all fields, of one version.
struct Field<'a> {
    version: &'a str,
    path: Vec<&'a str>,
}

fn served(definition: &Value) -> impl Iterator<Item = &Value> {
    items(definition, "/spec/versions").iter().filter(|version| version["served"] == true)
}

/// A nameless reference for each version that a definition serves.
pub fn defined_kinds(definition: &Value) -> impl Iterator<Item = Ref> {
    served(definition).map(|version| kind_in(definition, text(version, "/name")))
}

fn kind_in(definition: &Value, version: &str) -> Ref {
    let api_version = format!("{}/{version}", text(definition, "/spec/group"));
    Ref::new(&api_version, text(definition, "/spec/names/kind"), "", "")
}

fn collect_dropped<'a>(old: &'a Value, new: &Value, path: &[&'a str], dropped: &mut Vec<Vec<&'a str>>) {
    let takes_any = new[KEEPS_UNKNOWN] == true || !new["additionalProperties"].is_null();
    if !takes_any && (old[KEEPS_UNKNOWN] == true || !old["additionalProperties"].is_null()) {
        return dropped.push(path.to_vec());
    }
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        let path = [path, &[name]].concat();
        match new["properties"].get(name) {
            Some(new) => collect_dropped(field, new, &path, dropped),
            None if takes_any => {}
            None => dropped.push(path),
        }
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object() && new[key].is_object())
    {
        collect_dropped(&old[key], &new[key], &[path, &[ANY]].concat(), dropped);
    }
}

fn schema(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

fn same_version<'a>(definition: &'a Value, version: &Value) -> Option<&'a Value> {
    served(definition).find(|other| other["name"] == version["name"])
}

/// The fields whose values the API server would drop under `new`.
fn dropped<'a>(old: &'a Value, new: &Value) -> Vec<Field<'a>> {
    let mut fields = Vec::new();
    for (version, other) in served(old).filter_map(|version| Some((version, same_version(new, version)?))) {
        let mut paths = Vec::new();
        collect_dropped(schema(version), schema(other), &[], &mut paths);
        // The API server keeps these whatever the schema says.
        paths.retain(|path| !matches!(path[..], ["apiVersion" | "kind" | "metadata", ..]));
        fields.extend(paths.into_iter().map(|path| Field { version: text(version, "/name"), path }));
    }
    fields
}

/// Whether `new` names every field that `old` names, each with the default that it had.
fn names_all(new: &Value, old: &Value) -> bool {
    let inner = ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object());
    let mut inner = inner.map(|key| (&new[key], &old[key]));
    let mut named = old["properties"].as_object().into_iter().flatten();
    new.is_object()
        && (old["default"].is_null() || old["default"] == new["default"])
        && named.all(|(name, field)| names_all(&new["properties"][name], field))
        && inner.all(|(new, old)| names_all(new, old))
}

/// Whether `new` has every version, subresource, field and default of `old`.
pub fn covers(new: &Value, old: &Value) -> bool {
    let is_kept = |version: &Value| {
        let mut subresources = version["subresources"].as_object().into_iter().flatten();
        same_version(new, version).is_some_and(|other| {
            subresources.all(|(name, _)| other["subresources"][name].is_object())
                && names_all(schema(other), schema(version))
        })
    };
    served(old).all(is_kept) && dropped(old, new).is_empty()
}

fn is_set(value: &Value, path: &[&str]) -> bool {
    match (path.split_first(), value) {
        (None, _) => !value.is_null(),
        (Some((&ANY, rest)), Value::Array(list)) => list.iter().any(|item| is_set(item, rest)),
        (Some((&ANY, rest)), Value::Object(map)) => map.values().any(|item| is_set(item, rest)),
        (Some((key, rest)), _) => is_set(&value[key], rest),
    }
}

impl ResourceClient<'_> {
    /// Whether it is someone else's definition, which a release that also has it uses as it is.
    pub fn shares(&self, live: &Live, is_known: bool) -> bool {
        matches!(self.manager, Manager::Helm { .. })
            && live.body["kind"] == "CustomResourceDefinition"
            && !self.owns(&live.body, is_known || self.manager.has_marked(&live.body))
    }

    /// The loss, if a definition changes so that a field goes in which some object has a value.
    pub(crate) async fn field_loss(&self, before: &Value, after: &Value) -> Result<Option<Loss>> {
        let at = Ref::of(before);
        let mut fields = if at.is("CustomResourceDefinition") { dropped(before, after) } else { Vec::new() };
        // Controllers write the status again.
        fields.retain(|field| field.path.first() != Some(&"status"));
        for fields in fields.chunk_by(|a, b| a.version == b.version).collect::<Vec<_>>() {
            let objects = self.api.list(&kind_in(before, fields[0].version), ("labelSelector", "")).await?;
            if let Some(field) = fields.iter().find(|field| objects.iter().any(|it| is_set(it, &field.path))) {
                return Ok(Some(Loss { at, cause: Cause::FieldDropped(format!("/{}", field.path.join("/"))) }));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn definition(versions: &[&str], spec: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        let versions: Vec<_> =
            versions.iter().map(|it| json!({"name": it, "served": true, "schema": schema})).collect();
        json!({"spec": {"versions": versions}})
    }

    #[test]
    fn a_definition_covers_another_only_with_all_its_versions_and_fields() {
        let users = |user: Value| json!({"properties": {"users": {"items": {"properties": user}}}});
        let old = definition(&["v1"], users(json!({"name": {}, "role": {}})));
        let open = definition(&["v1"], json!({KEEPS_UNKNOWN: true}));
        assert!(covers(&old, &old) && !covers(&open, &old) && !covers(&old, &open) && dropped(&old, &open).is_empty());
        let mut with_more = [old.clone(), definition(&["v1"], users(json!({"name": {"default": "a"}, "role": {}})))];
        with_more[0]["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        assert!(with_more.iter().all(|more| covers(more, &old) && !covers(&old, more)));
        assert!(covers(&definition(&["v1", "v2"], users(json!({"name": {}, "role": {}, "more": {}}))), &old));
        assert!(!covers(&definition(&["v2"], users(json!({"name": {}, "role": {}}))), &old));

        let [field] = &dropped(&old, &definition(&["v1"], users(json!({"name": {}}))))[..] else { panic!() };
        assert_eq!(field.path, ["spec", "users", ANY, "role"]);
        assert!(is_set(&json!({"spec": {"users": [{"name": "a"}, {"role": "b"}]}}), &field.path));
        assert!(!is_set(&json!({"spec": {"users": [{"name": "a"}]}}), &field.path));
    }
}
