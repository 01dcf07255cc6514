//! A Crossplane Composition in either mode, as one list of templates and one of patches.

use super::{
    Notes,
    input::Item,
    names::kebab,
    path::{self, Step},
    tree::{Merge, Tree},
};

pub(super) struct Recipe<'a> {
    pub object: Item<'a>,
    pub is_pipeline: bool,
    pub templates: Vec<Template<'a>>,
    /// In the order in which they run.
    pub patches: Vec<Patch<'a>>,
    /// Each has `environmentConfigs` and `defaultData`.
    pub environments: Vec<Item<'a>>,
    pub notes: Notes,
}

pub(super) struct Template<'a> {
    pub item: Item<'a>,
    pub name: Option<&'a str>,
    pub connection_details: Vec<Item<'a>>,
    pub readiness_checks: Vec<Item<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Composite,
    Environment,
    Resource(usize),
}

pub(super) struct Patch<'a> {
    pub item: Item<'a>,
    pub from: Side,
    pub to: Side,
    pub sources: Vec<Vec<Step>>,
    pub combines: bool,
    pub target: Vec<Step>,
    pub required: bool,
    pub merge: Option<Merge>,
}

impl<'a> Recipe<'a> {
    pub fn new(object: Item<'a>) -> Self {
        let spec = object.key("spec");
        let is_pipeline = spec.text("mode").map_or(spec.key("pipeline").exists(), |mode| mode == "Pipeline");
        let mut recipe = Self {
            object,
            is_pipeline,
            templates: Vec::new(),
            patches: Vec::new(),
            environments: vec![spec.key("environment")],
            notes: Notes::new(),
        };
        if !is_pipeline {
            recipe.add_step(spec);
        }
        for step in spec.list("pipeline").into_iter().filter(|_| is_pipeline) {
            let (input, function) = (step.key("input"), step.text("functionRef.name").unwrap_or_default());
            match input.group() {
                "pt.fn.crossplane.io" => recipe.add_step(input),
                "environmentconfigs.fn.crossplane.io" => recipe.environments.push(input.key("spec")),
                _ if function.contains("auto-ready") && !input.exists() => {}
                _ => {
                    let message = format!(
                        "the function `{function}` cannot be converted: all that this step makes or changes is missing"
                    );
                    recipe.notes.insert(step.note(message));
                }
            }
        }
        let store = spec.key("publishConnectionDetailsWithStoreConfigRef");
        if store.text("name").is_some_and(|name| name != "default") {
            recipe.notes.insert(store.note("connection details go to bindings, not to an external secret store"));
        }
        recipe
    }

    /// The group and kind of its XR.
    pub fn composite_type(&self) -> (&'a str, &'a str) {
        let reference = self.object.at("spec.compositeTypeRef");
        (reference.group(), reference.kind())
    }

    /// A template without a name goes by its kind, or else by the words in the name that it gives its object.
    pub fn preferred_name(&self, index: usize) -> String {
        let kind_of = |template: &Template<'a>| {
            template.item.text("base.spec.forProvider.manifest.kind").unwrap_or(template.item.key("base").kind())
        };
        let (template, target) = (&self.templates[index], path::keys(["metadata", "name"]));
        let is_one_of_several = self.templates.iter().filter(|other| kind_of(other) == kind_of(template)).count() > 1;
        let naming = self.patches.iter().rfind(|patch| patch.to == Side::Resource(index) && patch.target == target);
        let words =
            naming.and_then(|patch| patch.item.text("transforms.0.string.fmt")).map(|text| text.replace("%s", " "));
        let words = words.as_deref().filter(|words| is_one_of_several && words.contains(char::is_alphabetic));
        kebab(template.name.or(words).unwrap_or(kind_of(template)))
    }

    fn add_step(&mut self, step: Item<'a>) {
        step.list("environment.patches").into_iter().for_each(|patch| self.add_patch(patch, None));
        if step.key("writeConnectionSecretToRef").exists() {
            let message = "connection details go to bindings and claims, so no Secret of this name is written";
            self.notes.insert(step.key("writeConnectionSecretToRef").note(message));
        }
        for item in step.list("resources") {
            let Some(index) = self.add_template(item) else {
                self.notes
                    .insert(item.note("this template is left out: it has no `base`, and no converted step makes it"));
                continue;
            };
            for patch in item.list("patches") {
                if patch.text("type") != Some("PatchSet") {
                    self.add_patch(patch, Some(index));
                    continue;
                }
                match step.list("patchSets").into_iter().rfind(|set| set.text("name") == patch.text("patchSetName")) {
                    Some(set) => set.list("patches").into_iter().for_each(|patch| self.add_patch(patch, Some(index))),
                    None => {
                        _ = self.notes.insert(patch.note("this patch is left out: there is no patch set of that name"))
                    }
                }
            }
        }
    }

    fn add_template(&mut self, item: Item<'a>) -> Option<usize> {
        let (name, has_base) = (item.text("name"), item.key("base").exists());
        let earlier = self.templates.iter().position(|template| name.is_some() && template.name == name);
        let index = earlier.or(has_base.then_some(self.templates.len()))?;
        if earlier.is_none() {
            self.templates.push(Template { item, name, connection_details: Vec::new(), readiness_checks: Vec::new() });
        } else if has_base {
            self.templates[index].item = item;
            self.patches.retain(|patch| patch.to != Side::Resource(index));
        }
        let template = &mut self.templates[index];
        template.connection_details.extend(item.list("connectionDetails"));
        if has_base || item.key("readinessChecks").exists() {
            template.readiness_checks = item.list("readinessChecks");
        }
        Some(index)
    }

    fn add_patch(&mut self, item: Item<'a>, template: Option<usize>) {
        match patch(item, template) {
            Ok(patch) if self.is_pipeline && patch.to == Side::Composite && patch.target[0].text() != "status" => {
                self.notes
                    .insert(item.note("this patch is left out: a pipeline can change only the `status` of its XR"));
            }
            Ok(patch) => self.patches.push(patch),
            Err(why) => _ = self.notes.insert(item.note(format!("this patch is left out: {why}"))),
        }
    }
}

fn patch(item: Item, template: Option<usize>) -> Result<Patch, String> {
    use Side::{Composite, Environment};
    let written = item.text("type").unwrap_or("FromCompositeFieldPath");
    let combined = written.strip_prefix("Combine");
    let (from, to) = match (combined.or(written.strip_suffix("FieldPath")), template.map(Side::Resource)) {
        (Some("FromComposite"), Some(resource)) => (Composite, resource),
        (Some("ToComposite"), Some(resource)) => (resource, Composite),
        (Some("FromEnvironment"), Some(resource)) => (Environment, resource),
        (Some("ToEnvironment"), Some(resource)) => (resource, Environment),
        (Some("FromComposite" | "ToEnvironment"), None) => (Composite, Environment),
        (Some("ToComposite" | "FromEnvironment"), None) => (Environment, Composite),
        _ => return Err(format!("the type `{written}` cannot stand here")),
    };
    let field = |item: Item, name| path::parse(item.text(name).ok_or_else(|| format!("it lacks `{name}`"))?);
    let variables = if combined.is_some() { item.list("combine.variables") } else { vec![item] };
    let sources = variables.into_iter().map(|item| field(item, "fromFieldPath")).collect::<Result<Vec<_>, _>>()?;
    if sources.is_empty() || sources.iter().flatten().any(|step| *step == Step::Each) {
        return Err("it must read at least one field, and cannot read `[*]`".into());
    }
    let has_target = combined.is_some() || item.key("toFieldPath").exists();
    let options = item.at("policy.mergeOptions");
    let is_set = |option| options.key(option).tree() == Tree::from(true);
    let merge = match item.text("policy.toFieldPath") {
        None if options.exists() => Some((is_set("keepMapValues"), is_set("appendSlice"))),
        None | Some("Replace") => None,
        Some("MergeObjects" | "MergeObject") => Some((true, false)),
        Some("MergeObjectsAppendArrays") => Some((true, true)),
        Some("ForceMergeObjects") => Some((false, false)),
        Some("ForceMergeObjectsAppendArrays" | "AppendArray") => Some((false, true)),
        Some(other) => return Err(format!("there is no policy `{other}`")),
    };
    Ok(Patch {
        item,
        from,
        to,
        sources,
        combines: combined.is_some(),
        target: field(item, if has_target { "toFieldPath" } else { "fromFieldPath" })?,
        required: item.text("policy.fromFieldPath") == Some("Required"),
        merge: merge.map(|(keep, append)| Merge { keep, append }),
    })
}
