//! What becomes an `object`: the manifest of provider-kubernetes' Object, and any resource that is not converted.

use super::{
    super::{
        path::{self, keys},
        tree::{
            Presence::Sure,
            Tree::{self, Call, List, Map, Missing},
            call, read,
        },
    },
    Builder, Resource, Role,
    composite::COMPOSITE_LABEL,
    group_of, kind_of,
    live::{Address, has_condition},
    slug,
};

/// Stands in for the owner reference by which `matchControllerRef` finds siblings.
const SIBLING_LABEL: &str = "sutler.dev/composite";

fn tidy(mut manifest: Tree) -> Tree {
    manifest.remove("status");
    if let Map(entries, _) = &mut manifest {
        entries.retain(|(key, value)| key != "metadata" || value.is_computed() || !value.entries().is_empty());
        for (_, metadata) in entries.iter_mut().filter(|(key, _)| key == "metadata") {
            *metadata = std::mem::take(metadata).ordered(&["name", "namespace", "labels"]);
        }
    }
    manifest.ordered(&["apiVersion", "kind", "metadata"])
}

impl<'a> Builder<'a> {
    /// The Kubernetes object that a template stands for.
    pub(super) fn manifest(&mut self, index: usize) -> Tree {
        let desired = self.desired(index);
        if self.role(index) != Role::Object {
            return desired;
        }
        let mut manifest = self.field(index, "spec.forProvider.manifest");
        for field in ["name", "namespace"] {
            let own = manifest.at("metadata").at(field);
            if own.text() == Some("") {
                manifest.remove(&format!("metadata.{field}"));
            }
            let inherited = if field == "name" || self.definition.is_namespaced() {
                desired.at("metadata").at(field)
            } else {
                Missing
            };
            if inherited != Missing && (own.may_be_missing() || own.text() == Some("")) {
                manifest.set(["metadata", field], manifest.at("metadata").at(field).or(inherited));
            }
        }
        manifest
    }

    pub(super) fn object(&mut self, index: usize) -> Resource<'a> {
        let (mut manifest, base) = (self.manifest(index), self.base(index));
        let mut after = Vec::new();
        for (number, reference) in self.field(index, "spec.references").items().iter().enumerate() {
            let origin = base.at("spec.references").key(&number.to_string());
            match self.follow(reference, &mut manifest, origin) {
                Ok(waits) => after.extend(waits),
                Err(why) => self.note(origin, format!("this reference is left out: {why}")),
            }
        }
        self.note_leftovers(index, &["forProvider.manifest", "references", "readiness"], "object");
        let conditions = read(["self", "object", "status", "conditions"], Sure);
        let ready_when = match self.field(index, "spec.readiness.policy") {
            policy if policy == Missing || policy.text() == Some("SuccessfulCreate") => Missing,
            policy if policy.text() == Some("DeriveFromObject") => has_condition("Ready", None),
            policy if policy.text() == Some("AllTrue") => Call(
                "eq",
                vec![call("uniq", [call("pluck", [conditions, "status".into()])]), List(vec!["True".into()], Sure)],
            ),
            _ => {
                self.note(base.at("spec.readiness"), "this readiness policy is left out; write it as `readyWhen`");
                Missing
            }
        };
        let cluster = self.cluster(index);
        Resource {
            cluster,
            ready_when,
            after: after.into_iter().collect(),
            ..self.resource(index, "object", tidy(manifest))
        }
    }

    /// Gives the resource to wait for, if the reference only waits.
    fn follow(
        &mut self,
        reference: &Tree,
        manifest: &mut Tree,
        origin: super::Item<'a>,
    ) -> Result<Option<String>, String> {
        let source = reference.at("patchesFrom").or(reference.at("dependsOn"));
        let mut address = Address::of(&source);
        address.api_version = address.api_version.or("kubernetes.crossplane.io/v1alpha1".into());
        address.kind = address.kind.or("Object".into());
        let Some(from) = source.at("fieldPath").text().map(String::from) else {
            let uid = self.object_field(&address, &keys(["metadata", "uid"]), origin)?;
            return Ok(uid.reads().find(|path| path[0] == "resources").map(|path| path[1].clone()));
        };
        let value = self.object_field(&address, &path::parse(&from)?, origin)?;
        if value == Missing {
            return Err(format!("the converted resource has no `{from}`"));
        }
        let target = path::parse(reference.at("toFieldPath").text().unwrap_or(&from))?;
        manifest.put(&target, &value.awaited(), None).map(|()| None)
    }

    pub(super) fn foreign(&mut self, index: usize) -> Resource<'a> {
        let mut manifest = self.desired(index);
        let (group, kind) = (group_of(&manifest), kind_of(&manifest));
        let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
        manifest.set(["metadata", "labels", COMPOSITE_LABEL], slug());
        let selects_siblings = (0..self.slots.len()).any(|other| select_by_label(&mut self.desired(other), &slug()));
        if selects_siblings && !is_built_in {
            select_by_label(&mut manifest, &self.identity());
            manifest.set(["metadata", "labels", SIBLING_LABEL], self.identity());
        }
        let has_conditions = !is_built_in && !kind.ends_with("ProviderConfig") && kind != "EnvironmentConfig";
        let ready_when = if has_conditions { has_condition("Ready", None) } else { Missing };
        Resource { ready_when, ..self.resource(index, "object", tidy(manifest)) }
    }
}

/// True if there was a `matchControllerRef` to replace.
fn select_by_label(tree: &mut Tree, identity: &Tree) -> bool {
    if !tree.is_computed() && tree.at("matchControllerRef") == true.into() {
        tree.remove("matchControllerRef");
        tree.set(["matchLabels", SIBLING_LABEL], identity.clone());
        return true;
    }
    let children: Vec<_> = match tree {
        List(items, _) | Call(_, items) => items.iter_mut().collect(),
        Map(entries, _) => entries.iter_mut().map(|(_, value)| value).collect(),
        _ => Vec::new(),
    };
    children.into_iter().filter_map(|child| select_by_label(child, identity).then_some(())).count() > 0
}
