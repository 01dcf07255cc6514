//! Lays the converted catalog out as files.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    Conversion, Notes, World,
    build::{self, Built},
    definition::Definition,
    names::{Names, kebab},
    plans,
    service::{self, Offer},
    template,
    tree::{Merge, Tree},
    yaml,
};

const PARTS: &str = "parts";

#[derive(Default)]
pub(super) struct Output {
    files: BTreeMap<String, String>,
    notes: Notes,
    environment: Tree,
    services: Vec<String>,
    names: Names,
    folders: Names,
    claims: Names,
}

impl Output {
    pub fn new() -> Self {
        let mut output = Self::default();
        output.folders.take(&[PARTS.into()]);
        output
    }

    pub fn add_service<'a>(&mut self, world: &'a World<'a>, definition: &Definition) {
        let name = self.names.take(&[definition.preferred_name()]);
        let folder = self.folders.take(&[kebab(&name)]);
        let offer = |recipe| {
            let built = build::build(world, recipe, false);
            Offer { recipe, composition: built.name.clone(), values: Tree::Missing, built }
        };
        let mut offers: Vec<_> = world.recipes_of(definition).into_iter().map(offer).collect();
        let specs: Vec<_> = offers.iter().map(|offer| template::spell(&offer.built.spec)).collect();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            match groups.iter_mut().find(|group| plans::unite(&[&specs[group[0]], spec]).is_some()) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        for group in &groups {
            let Some((spec, values)) = plans::unite(&group.iter().map(|index| &specs[*index]).collect::<Vec<_>>())
            else {
                continue;
            };
            let is_all = groups.len() == 1 && group.len() > 1 && !world.names.contains(&folder);
            let composition = if is_all { folder.clone() } else { offers[group[0]].built.name.clone() };
            let notes: Notes = group.iter().flat_map(|index| offers[*index].built.notes.clone()).collect();
            for (index, values) in group.iter().zip(values) {
                (offers[*index].composition, offers[*index].values) = (composition.clone(), values);
                self.add_needs(&folder, &offers[*index].built);
            }
            let file = if groups.len() == 1 || composition == "service" { "composition" } else { &composition };
            self.add_document(format!("{folder}/{file}.yaml"), "Composition", &composition, &spec, notes);
        }
        let mut notes = definition.notes.clone();
        let spec = service::service(world, definition, &offers, &mut self.claims, &mut notes);
        self.add_document(format!("{folder}/service.yaml"), "Service", &name, &spec, notes);
        self.services.push(name);
    }

    fn add_needs(&mut self, folder: &str, built: &Built) {
        self.files.extend(built.files.iter().map(|(path, text)| (format!("{folder}/{path}"), text.clone())));
        self.environment = std::mem::take(&mut self.environment).merged(built.environment.clone(), Merge::default());
        built.parts.iter().for_each(|part| self.add_part(part));
    }

    fn add_part(&mut self, part: &Rc<Built>) {
        let path = format!("{PARTS}/{}.yaml", part.name);
        if !self.files.contains_key(&path) {
            self.add_document(path, "Composition", &part.name, &template::spell(&part.spec), part.notes.clone());
            self.add_needs(PARTS, part);
        }
    }

    fn add_document(&mut self, path: String, kind: &str, name: &str, spec: &Tree, notes: Notes) {
        self.files.insert(path, yaml::document(kind, name, spec, &notes));
        self.notes.extend(notes);
    }

    /// `notes` belong to no one file.
    pub fn finish(mut self, notes: Notes) -> Conversion {
        if self.environment != Tree::Missing || !notes.is_empty() {
            let spec = std::mem::take(&mut self.environment).ordered(&["values", "secrets", "clusters"]);
            self.add_document("environment.yaml".into(), "Environment", "default", &spec, notes);
        }
        Conversion { files: self.files, notes: self.notes.into_iter().collect(), services: self.services, faults: None }
    }
}
