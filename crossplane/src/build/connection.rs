//! Connection details, and the Secrets that carry them under Crossplane.

use super::{
    super::{
        input::Item,
        path::{self, keys},
        transform::Typed,
        tree::{
            Presence::Sure,
            Tree::{self, Missing},
            call, map, read,
        },
    },
    Builder, Resource, Role,
    live::Address,
};

fn as_text(value: Tree) -> Tree {
    let Typed { tree, sort } = value.into();
    match sort {
        "string" => tree,
        "array" | "object" => call("json", [tree]),
        _ => call("text", [tree]),
    }
}

impl<'a> Builder<'a> {
    /// The XR's own.
    pub(super) fn connection(&mut self) -> Tree {
        let allowed: Vec<_> =
            self.definition.object.list("spec.connectionSecretKeys").into_iter().filter_map(Item::as_text).collect();
        let mut connection = Missing;
        for (index, template) in self.recipe.templates.iter().enumerate() {
            for detail in &template.connection_details {
                let name = detail.text("name").or(detail.text("fromConnectionSecretKey")).unwrap_or_default();
                if !allowed.is_empty() && !allowed.contains(&name) {
                    continue;
                }
                match self.detail(index, *detail) {
                    Ok(Missing) => {
                        self.note(*detail, format!("the connection detail `{name}` is left out: nothing gives it"))
                    }
                    Ok(_) if name.is_empty() => {
                        self.note(*detail, "this connection detail is left out: it has no name")
                    }
                    Ok(value) => connection.set([name], value),
                    Err(why) => self.note(*detail, format!("the connection detail `{name}` is left out: {why}")),
                }
            }
        }
        connection
    }

    fn detail(&mut self, index: usize, detail: Item<'a>) -> Result<Tree, String> {
        let is = |kind, field| detail.text("type").map_or(detail.key(field).exists(), |written| written == kind);
        if self.role(index) == Role::Void {
            Ok(Missing)
        } else if is("FromValue", "value") {
            Ok(detail.text("value").into())
        } else if is("FromConnectionSecretKey", "fromConnectionSecretKey") {
            let key = detail.text("fromConnectionSecretKey").unwrap_or_default();
            self.slots[index].used = true;
            match (self.published(index, key)?, self.secret_reference(index)) {
                (Missing, reference) if reference.at("name") != Missing => self.secret_value(&reference, key, detail),
                (value, _) => Ok(value),
            }
        } else {
            Ok(as_text(self.live(index, &path::parse(detail.text("fromFieldPath").unwrap_or_default())?)?))
        }
    }

    fn secret_reference(&mut self, index: usize) -> Tree {
        let desired = self.desired(index);
        let reference = desired.at("spec.writeConnectionSecretToRef");
        map([
            ("name", reference.at("name")),
            ("namespace", reference.at("namespace").or(desired.at("metadata.namespace"))),
        ])
    }

    /// All that a converted resource would have put in its connection Secret.
    fn publication(&mut self, index: usize) -> Result<Tree, String> {
        if self.busy.contains(&index) {
            return Ok(Missing);
        }
        let name = self.slots[index].name.clone();
        let cluster =
            if matches!(self.role(index), Role::Release | Role::Object) { self.cluster(index) } else { Missing };
        self.busy.push(index);
        let result = match self.role(index) {
            Role::Release | Role::Object => self.listed_details(index, cluster),
            Role::Workspace => Ok(read(["resources", &name, "outputs"], Sure)),
            Role::Sql => self.sql_details(index),
            Role::Nested(_) => {
                let known = self.slots[index].part.as_ref().map_or(Missing, |part| part.spec.at("outputs.connection"));
                let all = read(["resources", &name, "outputs", "connection"], Sure);
                Ok(map(known.entries().iter().map(|(key, _)| (key, all.get(&keys([key]))))))
            }
            _ => Ok(Missing),
        };
        self.busy.pop();
        result
    }

    fn published(&mut self, index: usize, key: &str) -> Result<Tree, String> {
        let value = self.publication(index)?.get(&keys([key]));
        Ok(if self.role(index) == Role::Workspace { as_text(value) } else { value })
    }

    /// `spec.connectionDetails` of a Release or an Object.
    fn listed_details(&mut self, index: usize, cluster: Tree) -> Result<Tree, String> {
        let mut details = Missing;
        for detail in self.field(index, "spec.connectionDetails").items() {
            let (key, field) = (detail.at("toConnectionSecretKey"), detail.at("fieldPath"));
            let (key, field) = key.text().zip(field.text()).ok_or("its key or its `fieldPath` is computed")?;
            let (address, field) = (Address { cluster: cluster.clone(), ..Address::of(detail) }, path::parse(field)?);
            let own = read(["resources", &self.slots[index].name], Sure);
            let is_own = self.role(index) == Role::Release && detail.at("skipPartOfReleaseCheck") != true.into();
            let value = match (address.kind.text(), address.name.text()) {
                (Some(kind), Some(name)) if is_own => own.get(&keys(["objects", kind, name])).get(&field),
                _ if is_own => {
                    let steps = path::texts(&field).into_iter().map(|step| step.as_str().into());
                    call(
                        "lookup",
                        [own.at("objects"), address.kind.clone(), address.name.clone()].into_iter().chain(steps),
                    )
                }
                _ => self.object_field(&address, &field, self.base(index))?,
            };
            let is_encoded = address.kind.text() == Some("Secret") && field[0].text() == "data";
            details.set([key], if is_encoded { call("b64dec", [value]) } else { as_text(value) }.awaited());
        }
        Ok(details)
    }

    /// `reference` has the Secret's `name` and `namespace`.
    pub(super) fn secret_value(&mut self, reference: &Tree, key: &str, origin: Item<'a>) -> Result<Tree, String> {
        let mut address = Address::core("Secret", reference);
        if self.definition.is_namespaced() {
            address.namespace = self.own_namespace();
        }
        let mut writer = None;
        for index in 0..self.slots.len() {
            let written = self.secret_reference(index);
            if written.at("name") != address.name
                || written.at("namespace") != address.namespace
                || self.reader == Some(index)
            {
                continue;
            }
            self.depend(index)?;
            self.slots[index].used = true;
            match self.published(index, key)? {
                Missing if self.role(index) == Role::Foreign => writer = Some(self.slots[index].name.clone()),
                Missing if address.is(&self.manifest(index)) => {
                    let data = self.live(index, &keys(["status", "atProvider", "manifest", "data", key]))?;
                    return Ok(call("b64dec", [data]));
                }
                Missing if self.composes_secret(&address) => {}
                value => return Ok(value),
            }
        }
        let value = self.object_field(&address, &keys(["data", key]), origin)?;
        let source = value.reads().next().and_then(|path| path.get(1));
        let observed = self.resources.iter_mut().find(|resource| resource.observe && Some(&resource.name) == source);
        observed.into_iter().for_each(|resource| resource.after.extend(writer.take()));
        Ok(call("b64dec", [value]))
    }

    fn composes_secret(&mut self, address: &Address) -> bool {
        (0..self.slots.len()).any(|index| address.is(&self.manifest(index)))
    }

    /// `source` has a `secretKeyRef` or a `configMapKeyRef`. The value is waited for, unless it is `optional`.
    pub(super) fn referenced_value(
        &mut self,
        source: &Tree,
        default_key: &str,
        origin: Item<'a>,
    ) -> Result<Tree, String> {
        let is_secret = source.at("secretKeyRef") != Missing;
        let mut reference = source.at(if is_secret { "secretKeyRef" } else { "configMapKeyRef" });
        let key = reference.at("key").or(default_key.into());
        let key = key.text().ok_or("its `key` is computed")?;
        if self.definition.is_namespaced() {
            reference.set(["namespace"], self.own_namespace());
        }
        let value = match is_secret {
            true => self.secret_value(&reference, key, origin)?,
            false => self.object_field(&Address::core("ConfigMap", &reference), &keys(["data", key]), origin)?,
        };
        if reference.at("optional") != true.into() {
            return Ok(value.awaited());
        }
        self.note(origin, "the key is optional, but Sutler waits until the Secret or ConfigMap itself exists");
        Ok(value)
    }

    /// A converted resource writes no connection Secret by itself. It gets one if another resource names it.
    pub(super) fn write_secrets(&mut self) {
        for index in 0..self.slots.len() {
            let (reference, origin) =
                (self.secret_reference(index), self.base(index).at("spec.writeConnectionSecretToRef"));
            let address = Address::core("Secret", &reference);
            if matches!(self.role(index), Role::Foreign | Role::Void)
                || address.name == Missing
                || self.composes_secret(&address)
            {
                continue;
            }
            let own = &self.slots[index].name;
            if self.resources.iter().any(|other| other.name != *own && names_secret(&other.spec, &address.name, false))
            {
                let data = self.publication(index).unwrap_or_default();
                let spec = map([
                    ("apiVersion", "v1".into()),
                    ("kind", "Secret".into()),
                    ("metadata", reference),
                    ("stringData", data),
                ]);
                let name = self.names.take(&[format!("{}-connection", self.slots[index].name)]);
                self.resources.push(Resource::new(&name, "object", spec, origin));
            } else if !self.slots[index].used {
                self.note(origin, "this connection Secret is not written, as nothing in the Composition reads it");
            }
        }
    }
}

fn names_secret(tree: &Tree, name: &Tree, about_secret: bool) -> bool {
    let in_entry = |(key, value): &(String, Tree)| {
        key != "writeConnectionSecretToRef"
            && names_secret(value, name, about_secret || key.to_lowercase().contains("secret"))
    };
    (about_secret && tree == name)
        || tree.entries().iter().any(in_entry)
        || tree.items().iter().any(|item| names_secret(item, name, about_secret))
}
