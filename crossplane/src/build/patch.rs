//! Folds patches into templates. A value that passes through the XR or the environment is traced to where it started.

use super::{
    super::{
        definition,
        path::{self, Step},
        recipe::{Patch, Side},
        transform::{self, Typed},
        tree::Tree::{self, Missing},
    },
    Builder,
};

const MAX_STEPS: usize = 50_000;
const MAX_CHAIN: usize = 32;
const MAX_PARTS: usize = 50_000;

impl Builder<'_> {
    /// Missing if Crossplane would never make it.
    pub(super) fn desired(&mut self, index: usize) -> Tree {
        if let Some(desired) = &self.slots[index].desired {
            return desired.clone();
        }
        let outer = (self.reader.replace(index), std::mem::take(&mut self.active));
        let mut desired = self.base(index).tree();
        if !self.recipe.is_pipeline {
            ["metadata.name", "metadata.namespace"].into_iter().for_each(|field| desired.remove(field));
        }
        for (number, patch) in
            self.recipe.patches.iter().enumerate().filter(|(_, patch)| patch.to == Side::Resource(index))
        {
            if !self.apply(number, &mut desired) && patch.required {
                self.note(
                    patch.item,
                    format!("`{}` is left out, as it would wait for ever for this patch", self.slots[index].name),
                );
                desired = Missing;
                break;
            }
        }
        if self.definition.is_namespaced() && desired != Missing {
            desired.set(["metadata", "namespace"], self.own_namespace());
        }
        (self.reader, self.active) = outer;
        self.slots[index].desired.insert(desired).clone()
    }

    /// False if its source is never there.
    fn apply(&mut self, number: usize, target: &mut Tree) -> bool {
        let patch = &self.recipe.patches[number];
        self.steps += 1;
        if self.steps > MAX_STEPS || self.active.len() > MAX_CHAIN {
            self.note(self.recipe.object, "some patches are left out: they feed each other in too many ways");
            return true;
        }
        self.active.push(number);
        let value = self.value(number, patch);
        self.active.pop();
        let written = value.and_then(|value| {
            if value.all().len() > MAX_PARTS {
                return Err("its expression grows too large".into());
            }
            target.put(&patch.target, &value, patch.merge).map(|()| value != Missing)
        });
        written.unwrap_or_else(|why| {
            self.note(patch.item, format!("this patch is left out: {why}"));
            true
        })
    }

    fn value(&mut self, number: usize, patch: &Patch) -> Result<Tree, String> {
        let mut values = Vec::new();
        for source in &patch.sources {
            let name = path::texts(source).join(".");
            let mut value: Typed = match patch.from {
                Side::Composite => self.composite(source).into(),
                Side::Environment => {
                    self.written(Side::Environment, source, self.environment.get(source), number).into()
                }
                Side::Resource(index) => self.live(index, source)?.into(),
            };
            if value.tree == Missing {
                self.note_missing(patch, &name);
            }
            if let (Side::Composite, "") = (patch.from, value.sort) {
                value.sort = self.schema_at(source).map_or("", definition::sort);
            }
            if patch.required {
                value.tree = value.tree.required(&format!("{name} is required"));
            }
            values.push(value);
        }
        let mut value = match patch.combines {
            true => Typed {
                tree: transform::format(patch.item.at("combine.string.fmt"), &values, &mut self.built.notes)?,
                sort: "string",
            },
            false => values.remove(0),
        };
        for transform in patch.item.list("transforms") {
            value = transform::apply(transform, value, &mut self.built.notes)?;
        }
        Ok(value.tree)
    }

    fn note_missing(&mut self, patch: &Patch, name: &str) {
        let why = match patch.from {
            // The same for every resource, so it is said once.
            Side::Composite if name == "metadata.annotations" => {
                return self
                    .note(self.recipe.object, "an order has no annotations, so the patches that copy them do nothing");
            }
            Side::Composite if name.starts_with("metadata.") => "an order has no such metadata; make it a parameter",
            Side::Composite if name.starts_with("status.") => "no converted patch writes it",
            Side::Composite => "no order has it",
            Side::Environment => "the environment does not have it",
            Side::Resource(_) => "the converted resource does not have it",
        };
        self.note(patch.item, format!("this patch does nothing: it reads `{name}`, and {why}"));
    }

    /// A field of the XR, once all patches to it have had their effect.
    pub(super) fn composite(&mut self, path: &[Step]) -> Tree {
        let given = self.given(path);
        self.written(Side::Composite, path, given, usize::MAX)
    }

    /// `start` with the writes of the patches before that one.
    fn written(&mut self, side: Side, path: &[Step], start: Tree, before: usize) -> Tree {
        let mut state = Missing;
        _ = state.put(path, &start, None);
        for (number, patch) in self.recipe.patches.iter().enumerate().take(before) {
            if patch.to == side && path::overlap(&patch.target, path) && !self.active.contains(&number) {
                self.apply(number, &mut state);
            }
        }
        state.get(path)
    }
}
