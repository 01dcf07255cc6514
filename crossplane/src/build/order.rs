//! Crossplane applies everything at once and retries. Sutler needs an order where references give none.

use std::collections::BTreeSet;

use super::{
    super::{
        path::keys,
        tree::{
            Tree::{self, Missing},
            map,
        },
    },
    Builder, Resource, Role, slug,
};

impl Resource<'_> {
    fn reads(&self) -> impl Iterator<Item = &String> {
        self.spec
            .reads()
            .chain(self.cluster.reads())
            .filter(|path| path[0] == "resources")
            .filter_map(|path| path.get(1))
    }

    fn namespace(&self) -> Tree {
        self.spec.at(if self.kind == "helm" { "namespace" } else { "metadata.namespace" })
    }

    fn is_namespace(&self, name: &Tree, cluster: &Tree) -> bool {
        let is_named = *name != Missing && self.spec.at("metadata.name") == *name;
        is_named && !self.observe && self.spec.at("kind").text() == Some("Namespace") && self.cluster == *cluster
    }
}

impl<'a> Builder<'a> {
    pub(super) fn selects(&mut self, selector: &Tree, index: usize) -> bool {
        let (labels, wanted) = (self.desired(index).at("metadata.labels"), selector.at("matchLabels"));
        *selector != Missing && wanted.entries().iter().all(|(key, value)| labels.get(&keys([key])) == *value)
    }

    /// A Usage between siblings says only that one is deleted before the other.
    pub(super) fn usage(&mut self, index: usize) -> Option<Resource<'a>> {
        let ends = ["spec.of", "spec.by"].map(|end| {
            let end = self.field(index, end);
            (0..self.slots.len()).find(|other| {
                let (desired, name) = (self.desired(*other), end.at("resourceRef.name"));
                let is_meant = if name == Missing {
                    self.selects(&end.at("resourceSelector"), *other)
                } else {
                    desired.at("metadata.name") == name
                };
                is_meant && desired.at("kind") == end.at("kind")
            })
        });
        let [Some(of), Some(by)] = ends else {
            self.note(self.base(index), "this Usage stays an `object` and needs Crossplane, as it is not between two resources of the Composition");
            self.slots[index].role = Some(Role::Foreign);
            return Some(self.foreign(index));
        };
        self.reader = Some(by);
        if let Err(why) = self.depend(of) {
            self.note(self.base(index), format!("this Usage is left out: {why}"));
        }
        None
    }

    pub(super) fn set_order(&mut self) {
        if self.built.needs_namespace && !self.is_part {
            self.add_namespace();
        }
        for index in 0..self.slots.len() {
            for needed in self.slots[index].needs.clone() {
                self.put_after(&self.slots[index].name.clone(), &self.slots[needed].name.clone());
            }
        }
        for index in 0..self.resources.len() {
            let resource = &self.resources[index];
            let namespace = resource.namespace().or(if self.is_in_own_namespace(resource) { slug() } else { Missing });
            let Some(home) = self.resources.iter().position(|other| other.is_namespace(&namespace, &resource.cluster))
            else {
                continue;
            };
            let (name, origin) = (resource.name.clone(), resource.origin);
            if resource.keep && !resource.observe && !std::mem::replace(&mut self.resources[home].keep, true) {
                self.note(origin, "this resource outlives the instance, so its namespace does too");
            }
            if self.resources[index].kind == "helm" {
                self.resources[index].spec.remove("createNamespace");
            }
            self.put_after(&name, &self.resources[home].name.clone());
        }
    }

    /// It lies there, or names something that does.
    fn is_in_own_namespace(&self, resource: &Resource) -> bool {
        let mut entries = resource.spec.all().into_iter().flat_map(Tree::entries);
        entries.any(|(key, value)| key == "namespace" && *value == slug())
            || (resource.spec.at("kind").text() == Some("Namespace") && resource.spec.at("metadata.name") == slug())
            || self.part_behind(resource).is_some_and(|part| part.needs_namespace)
    }

    fn add_namespace(&mut self) {
        let users = self.resources.iter().filter(|resource| self.is_in_own_namespace(resource));
        for cluster in users.map(|resource| resource.cluster.clone()).collect::<Vec<_>>() {
            if self.resources.iter().any(|resource| resource.is_namespace(&slug(), &cluster)) {
                continue;
            }
            let spec =
                map([("apiVersion", "v1".into()), ("kind", "Namespace".into()), ("metadata", map([("name", slug())]))]);
            let name = self.names.take(&["home".into()]);
            self.resources.insert(0, Resource { cluster, ..Resource::new(&name, "object", spec, self.recipe.object) });
        }
    }

    /// Unless they have an order already, either way round.
    fn put_after(&mut self, later: &str, earlier: &str) {
        let exists = self.resources.iter().any(|resource| resource.name == earlier);
        if exists && !self.waits_for(later, earlier) && !self.waits_for(earlier, later) {
            self.resources.iter_mut().filter(|it| it.name == later).for_each(|it| _ = it.after.insert(earlier.into()));
        }
    }

    fn waits_for(&self, later: &str, earlier: &str) -> bool {
        let (mut pending, mut seen) = (vec![later], BTreeSet::new());
        while let Some(name) = pending.pop() {
            if name == earlier {
                return true;
            }
            let needs = self.resources.iter().filter(|it| it.name == name).flat_map(|it| it.reads().chain(&it.after));
            pending.extend(needs.map(String::as_str).filter(|name| seen.insert(*name)));
        }
        false
    }
}
