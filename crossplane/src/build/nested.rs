//! A template that is itself an XR becomes a `compose`.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    super::{
        path::{self, Step, keys},
        tree::{
            Tree::{self, Missing},
            map,
        },
    },
    Builder, Built, Resource, Role,
    composite::METADATA,
    group_of, kind_of,
};

impl<'a> Builder<'a> {
    pub(super) fn nested_role(&mut self, index: usize, desired: &Tree) -> Role {
        let (group, kind, base) = (group_of(desired), kind_of(desired), self.base(index));
        let Some(definition) = self.world.definitions.iter().find(|it| (it.group, it.kind) == (&group, &kind)) else {
            return Role::Foreign;
        };
        let mut candidates = self.world.recipes_of(definition);
        for field in ["compositionRef.name", "compositionSelector.matchLabels"] {
            let selector = desired.at("spec.crossplane").at(field).or(desired.at("spec").at(field));
            let selectors = if selector.entries().is_empty() {
                vec![(String::new(), selector)]
            } else {
                selector.entries().to_vec()
            };
            for (label, selector) in selectors.into_iter().filter(|(_, selector)| *selector != Missing) {
                let Some(selector) = self.fixed(&selector, base, field) else { continue };
                candidates.retain(|candidate| {
                    let metadata = self.world.recipes[*candidate].object.key("metadata");
                    let own = if label.is_empty() { metadata.key("name") } else { metadata.key("labels").key(&label) };
                    own.as_text() == selector.as_str() || definition.object.at("spec.enforcedCompositionRef").exists()
                });
            }
        }
        let Some((recipe, part)) = candidates.first().and_then(|recipe| Some((*recipe, self.world.part(*recipe)?)))
        else {
            self.note(
                base,
                format!(
                    "this {kind} stays an `object` and needs Crossplane: no Composition of the input can build it here"
                ),
            );
            return Role::Foreign;
        };
        let chosen = self.world.recipes[recipe].object.name();
        if candidates.len() > 1 && definition.object.text("spec.defaultCompositionRef.name") != Some(chosen) {
            self.note(base, format!("several Compositions could build this {kind}; it always gets `{chosen}`"));
        }
        self.built.needs_namespace |= part.needs_namespace;
        self.slots[index].part = Some(part);
        Role::Nested(recipe)
    }

    pub(super) fn part_behind(&self, resource: &Resource) -> Option<&Built> {
        self.slots.iter().find(|slot| slot.name == resource.name)?.part.as_deref()
    }

    /// What the part finds at that path of its `params`.
    fn passed(&mut self, index: usize, path: &[String]) -> Tree {
        let Role::Nested(recipe) = self.role(index) else { return Missing };
        let definition = self.world.definition_of(recipe);
        let steps = |path: &[String]| {
            path.iter().map(|key| key.parse().map_or(Step::Key(key.clone()), Step::Index)).collect::<Vec<_>>()
        };
        match (&path::words(path)[..], &definition.beside_parameters) {
            ([METADATA, "uid"], _) => self.generated_name(index),
            ([METADATA, "name"], _) => self.field(index, "metadata.name").or(self.generated_name(index)),
            ([METADATA, ..], _) => self.desired(index).at("metadata").get(&steps(&path[1..])),
            ([first, ..], Some(beside))
                if !beside.iter().any(|name| name == first) && *first != "writeConnectionSecretToRef" =>
            {
                let inside = self.field(index, &format!("spec.parameters.{first}"));
                let is_open = definition.schema.at("properties") == Missing;
                inside
                    .or(if is_open { self.field(index, &format!("spec.{first}")) } else { Missing })
                    .get(&steps(&path[1..]))
            }
            ([first, ..], _) => self.field(index, &format!("spec.{first}")).get(&steps(&path[1..])),
            _ => Missing,
        }
    }

    /// An expression of a part, with what is passed in place of its `params`.
    pub(super) fn in_own_terms(&mut self, index: usize, tree: &Tree) -> Tree {
        let params = tree.reads().filter(|path| path[0] == "params");
        let passed: BTreeMap<_, _> = params.map(|path| (path, self.passed(index, &path[1..]))).collect();
        tree.rewrite(&|path| passed.get(path).cloned())
    }

    pub(super) fn nested(&mut self, index: usize) -> Option<Resource<'a>> {
        let part = self.slots[index].part.clone()?;
        let (mut read, mut needed) = (BTreeSet::new(), BTreeSet::new());
        for tree in part.spec.all() {
            let Tree::Read(path, _) = tree else { continue };
            match &path::words(path)[..] {
                ["params"] => {
                    let desired = self.desired(index);
                    let given = [desired.at("spec"), desired.at("spec.parameters")];
                    read.extend(given.iter().flat_map(Tree::entries).map(|(key, _)| vec![key.clone()]));
                }
                ["params", METADATA, _, ..] => _ = read.insert(path[1..3].to_vec()),
                ["params", first, ..] => {
                    read.insert(path[1..2].to_vec());
                    needed.extend((!tree.may_be_missing()).then_some(*first));
                }
                _ => {}
            }
        }
        let mut params = Missing;
        for path in read {
            let mut value = match part.wanted_clusters.iter().find(|config| config.key == path[0]) {
                Some(config) => {
                    let name = self.in_own_terms(index, &config.name);
                    self.cluster_named(&config.group, &name, self.base(index))
                }
                None => self.passed(index, &path),
            };
            if value == Missing && needed.contains(path[0].as_str()) {
                self.note(self.base(index), format!("nothing gives this XR its required `{}`", path[0]));
                value = value.nullable();
            }
            _ = params.put(&keys(path), &value, None);
        }
        self.built.parts.push(part.clone());
        Some(self.resource(index, "compose", map([("composition", part.name.as_str().into()), ("params", params)])))
    }
}
