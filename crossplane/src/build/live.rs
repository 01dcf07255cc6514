//! Reading a live resource: for patches, readiness checks and references.

use super::{
    super::{
        input::Item,
        names::kebab,
        path::{self, Step},
        tree::{
            Presence::{Maybe, Sure},
            Tree::{self, Call, Missing, Read},
            call, concat, map, read,
        },
    },
    Builder, Resource, Role, group_of, kind_of,
};

/// Names a Kubernetes object.
#[derive(Clone)]
pub(super) struct Address {
    pub api_version: Tree,
    pub kind: Tree,
    pub namespace: Tree,
    pub name: Tree,
    pub cluster: Tree,
}

impl Address {
    /// From a map that has these fields.
    pub fn of(reference: &Tree) -> Self {
        let field = |name| Some(reference.at(name)).filter(|value| value.text() != Some("")).into();
        Self {
            api_version: field("apiVersion"),
            kind: field("kind"),
            namespace: field("namespace"),
            name: field("name"),
            cluster: Missing,
        }
    }

    pub fn core(kind: &str, reference: &Tree) -> Self {
        Self { api_version: "v1".into(), kind: kind.into(), ..Self::of(reference) }
    }

    fn manifest(&self) -> Tree {
        let metadata =
            map([("name", self.name.clone().required("a name is needed")), ("namespace", self.namespace.clone())]);
        map([("apiVersion", self.api_version.clone()), ("kind", self.kind.clone()), ("metadata", metadata)])
    }

    /// An object without a namespace is the same in all.
    pub fn is(&self, object: &Tree) -> bool {
        let namespace = object.at("metadata.namespace");
        object.at("kind") == self.kind
            && group_of(object) == group_of(&self.manifest())
            && object.at("metadata.name") == self.name
            && (namespace == Missing || namespace == self.namespace)
    }
}

impl<'a> Builder<'a> {
    /// Makes the reader wait for that template, unless they would then wait for each other.
    pub(super) fn depend(&mut self, index: usize) -> Result<(), String> {
        let Some(reader) = self.reader else { return Ok(()) };
        let (mut pending, mut seen) = (vec![index], std::collections::BTreeSet::new());
        while let Some(next) = pending.pop() {
            if next == reader {
                let (reader, read) = (&self.slots[reader].name, &self.slots[index].name);
                return Err(format!("`{reader}` would read `{read}`, which cannot be ready before it"));
            }
            pending.extend(self.slots[next].needs.iter().filter(|needed| seen.insert(**needed)));
        }
        self.slots[reader].needs.insert(index);
        Ok(())
    }

    /// A field of a composed resource, by the path that it has under Crossplane.
    pub(super) fn live(&mut self, index: usize, path: &[Step]) -> Result<Tree, String> {
        self.depend(index)?;
        let name = self.slots[index].name.clone();
        Ok(self.field_of(index, path, &["resources", &name]))
    }

    fn field_of(&mut self, index: usize, path: &[Step], root: &[&str]) -> Tree {
        let (role, desired, texts) = (self.role(index), self.desired(index), path::texts(path));
        let below = |keys: &[&str], presence| read([root, keys].concat(), presence);
        let words = path::words(&texts);
        match (role, &words[..]) {
            (Role::Void, _) => Missing,
            (Role::Foreign, ["metadata", "name" | "uid"]) => below(&["object", words[0], words[1]], Sure),
            (Role::Foreign, _) => below(
                &[&["object"], &words[..]].concat(),
                if desired.get(path).may_be_missing() { Maybe } else { Sure },
            ),
            (Role::Object, ["status", "atProvider", "manifest", ..]) => below(&["object"], Sure).get(&path[3..]),
            (Role::Workspace, ["status", "atProvider", "outputs", ..]) => below(&["outputs"], Sure).get(&path[3..]),
            (Role::Release, ["status", "atProvider", "state"]) => "deployed".into(),
            (Role::Nested(_), ["status", ..]) => {
                match self.slots[index].part.as_ref().map(|part| part.spec.at("outputs").get(path)) {
                    None | Some(Missing) => Missing,
                    _ => below(&["outputs"], Sure).get(path),
                }
            }
            (_, ["status", ..]) => Missing,
            (_, ["metadata", "uid"]) => self.generated_name(index),
            (_, ["metadata", "name"] | ["metadata", "annotations", "crossplane.io/external-name"]) => {
                let given = if words.len() == 2 { desired.get(path) } else { self.external_name(index) };
                given.or(match role {
                    Role::Release => below(&["name"], Sure),
                    Role::Sql if kind_of(&desired) != "Grant" => below(&["name"], Sure),
                    Role::Object => below(&["object", "metadata", "name"], Sure),
                    _ => self.generated_name(index),
                })
            }
            _ => desired.get(path),
        }
    }

    pub(super) fn generated_name(&self, index: usize) -> Tree {
        concat([self.identity(), format!("-{}", self.slots[index].name).as_str().into()])
    }

    /// A field of any object: of a composed one where that is meant, or else of a new data source.
    pub(super) fn object_field(&mut self, address: &Address, path: &[Step], origin: Item<'a>) -> Result<Tree, String> {
        if [&address.api_version, &address.kind, &address.name].contains(&&Missing) {
            return Err("it does not say which object it means".into());
        }
        for index in (0..self.slots.len()).filter({
            let reader = self.reader;
            move |index| Some(*index) != reader
        }) {
            if address.cluster == Missing && address.is(&self.desired(index)) {
                return self.live(index, path);
            }
            if self.role(index) == Role::Object
                && address.is(&self.manifest(index))
                && self.cluster(index) == address.cluster
            {
                return self.live(index, &[&path::keys(["status", "atProvider", "manifest"]), path].concat());
            }
        }
        let spec = address.manifest();
        let known = self.resources.iter().find(|it| it.observe && it.spec == spec && it.cluster == address.cluster);
        let name = known.map(|resource| resource.name.clone()).unwrap_or_else(|| {
            let kind = kebab(address.kind.text().unwrap_or("object"));
            let words: Vec<_> = address
                .name
                .all()
                .into_iter()
                .filter_map(Tree::text)
                .filter(|_| !address.name.may_be_missing())
                .take(2)
                .collect();
            let words = words.join("-");
            let candidate = kebab(&format!("{}-{kind}", words.trim_end_matches(&kind)));
            let name = self.names.take(&[candidate.clone(), format!("observed-{candidate}")]);
            let cluster = address.cluster.clone();
            self.resources.push(Resource { observe: true, cluster, ..Resource::new(&name, "object", spec, origin) });
            name
        });
        Ok(read(["resources", &name, "object"], Sure).get(path))
    }

    pub(super) fn set_readiness(&mut self, index: usize, resource: &mut Resource) {
        let checks = &self.recipe.templates[index].readiness_checks;
        let mut tests = Vec::new();
        for check in checks {
            match self.readiness(index, *check) {
                Ok(test) => tests.extend(test),
                Err(why) => self.note(*check, format!("this readiness check is left out: {why}")),
            }
        }
        if checks.is_empty() || (tests.is_empty() && self.role(index) != Role::Foreign) {
            return;
        }
        let constant = Tree::from(true);
        tests.retain(|test| *test != constant);
        resource.ready_when = match tests.len() {
            0 if resource.kind == "object" || resource.kind == "helm" => constant,
            0 => Missing,
            1 => tests.remove(0),
            _ => Call("and", tests),
        };
    }

    /// `None` for what the converted resource's own readiness covers.
    fn readiness(&mut self, index: usize, check: Item) -> Result<Option<Tree>, String> {
        let kind = check.text("type").unwrap_or_default();
        if kind == "None" {
            return Ok(Some(true.into()));
        }
        if kind == "MatchCondition" {
            let condition = check.text("matchCondition.type").unwrap_or("Ready");
            let status =
                check.at("matchCondition.status").as_text().filter(|status| !status.eq_ignore_ascii_case("true"));
            return match (self.role(index), condition, status) {
                (Role::Foreign, ..) => Ok(Some(has_condition(condition, status))),
                (_, "Ready" | "Synced", None) => Ok(None),
                _ => Err("the converted resource has no conditions".into()),
            };
        }
        let path = path::parse(check.text("fieldPath").unwrap_or_default())?;
        let value = match self.field_of(index, &path, &["self"]) {
            Missing => return Err("the converted resource does not have that field".into()),
            Read(path, _) if path[0] == "self" => Read(path, Maybe),
            other => other,
        };
        let is_live = value.is_computed();
        let test = match kind {
            "NonEmpty" => value.exists(),
            "MatchString" => call("eq", [value, check.key("matchString").as_text().unwrap_or_default().into()]),
            "MatchInteger" => call("eq", [value, check.key("matchInteger").tree().or(serde_json::json!(0).into())]),
            "MatchTrue" | "MatchFalse" => call("eq", [value, (kind == "MatchTrue").into()]),
            other => return Err(format!("there is no check of the type `{other}`")),
        };
        Ok(Some(test).filter(|test| is_live || *test != true.into()))
    }
}

pub(super) fn has_condition(condition: &str, status: Option<&str>) -> Tree {
    call("hasCondition", [read(["self", "object"], Sure), condition.into()].into_iter().chain(status.map(Tree::from)))
}
