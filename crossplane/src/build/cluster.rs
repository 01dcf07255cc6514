//! ProviderConfigs. Those of Helm and Kubernetes become clusters.

use super::{
    super::{
        input::Item,
        names::kebab,
        tree::{
            Presence::{Maybe, Sure},
            Tree::{self, Missing},
            call, map, read,
        },
    },
    Builder, Role, group_of,
};

/// A ProviderConfig that crosses the border of a part.
#[derive(Clone, PartialEq)]
pub(super) struct Config {
    pub group: String,
    /// In the part's own terms.
    pub name: Tree,
    /// Among the part's parameters, or its `outputs.clusters`.
    pub key: String,
}

impl<'a> Builder<'a> {
    /// The group and the name of a template's ProviderConfig.
    pub(super) fn config_reference(&mut self, index: usize) -> (String, Tree) {
        let name = self.field(index, "spec.providerConfigRef.name");
        (group_of(&self.desired(index)), name)
    }

    pub(super) fn composed_config(&mut self, group: &str, name: &Tree) -> Option<usize> {
        let name = if *name == Missing { &"default".into() } else { name };
        let index = (0..self.slots.len()).find(|index| {
            let desired = self.desired(*index);
            super::kind_of(&desired).ends_with("ProviderConfig")
                && group_of(&desired) == group
                && desired.at("metadata.name") == *name
        })?;
        self.slots[index].used = true;
        Some(index)
    }

    pub(super) fn given_config(&self, group: &str, name: &str) -> Option<Item<'a>> {
        let mut all = self.world.objects.iter().copied();
        all.find(|object| {
            object.kind().ends_with("ProviderConfig")
                && object.group().replace(".m.", ".") == group
                && object.name() == name
        })
    }

    /// A composed ProviderConfig stays if its provider still has work here.
    pub(super) fn settle_configs(&mut self) {
        for index in 0..self.slots.len() {
            let group = group_of(&self.desired(index));
            let mut all = 0..self.slots.len();
            let stays = |other| self.role(other) == Role::Foreign && group_of(&self.desired(other)) == group;
            if all.any(stays) && self.role(index) == Role::Config {
                self.slots[index].role = Some(Role::Foreign);
            }
        }
    }

    pub(super) fn note_unused_configs(&mut self) {
        for index in 0..self.slots.len() {
            if self.role(index) == Role::Config && !self.slots[index].used {
                self.note(self.base(index), "this ProviderConfig is left out, as nothing in the Composition uses it");
            }
        }
    }

    /// Missing for the instance's own.
    pub(super) fn cluster(&mut self, index: usize) -> Tree {
        if self.busy.contains(&index) {
            return Missing;
        }
        let (group, name) = self.config_reference(index);
        let reader = self.reader.replace(index);
        self.busy.push(index);
        let cluster = self.cluster_named(&group, &name, self.base(index).at("spec.providerConfigRef"));
        self.busy.pop();
        self.reader = reader;
        cluster
    }

    pub(super) fn cluster_named(&mut self, group: &str, name: &Tree, origin: Item<'a>) -> Tree {
        if let Some(config) = self.composed_config(group, name) {
            return self.composed_cluster(config);
        }
        if let Some(offered) = self.offered_cluster(group, name) {
            return offered;
        }
        if self.is_part && name.reads().any(|path| path[0] == "params") {
            let wanted = &mut self.built.wanted_clusters;
            let known = wanted.iter().position(|config| config.group == group && config.name == *name);
            let number = known.unwrap_or(wanted.len());
            let key = if number == 0 { "targetCluster".to_owned() } else { format!("targetCluster{}", number + 1) };
            wanted.extend(known.is_none().then(|| Config {
                group: group.into(),
                name: name.clone(),
                key: key.clone(),
            }));
            return read(["params", &key], Maybe);
        }
        if let Some(options) = self.options(name).filter(|options| options.len() > 1) {
            let entry = |option: &String| (option.clone(), self.site_cluster(group, option, origin).nullable());
            return call("choose", [name.clone(), map(options.iter().map(entry).collect::<Vec<_>>())]);
        }
        if *name == Missing {
            return self.site_cluster(group, "default", origin);
        }
        let fixed = self.fixed(name, origin, "providerConfigRef");
        if let Some(name) = fixed.as_ref().and_then(|name| name.as_str()) {
            return self.site_cluster(group, name, origin);
        }
        let cluster = self.guessed_cluster(&format!("{}-target", self.built.name));
        let message = format!(
            "an order may not choose the cluster, so this runs on the Environment's `{cluster}`. \
             Give that a kubeconfig in environment.yaml, or remove `cluster` to use the plan's"
        );
        self.note(self.recipe.object, message);
        cluster.as_str().into()
    }

    fn composed_cluster(&mut self, config: usize) -> Tree {
        let (credentials, origin) = (self.field(config, "spec.credentials"), self.base(config).key("spec"));
        if credentials.at("source").text() == Some("InjectedIdentity") {
            return Missing;
        }
        self.note_identity(origin);
        let key = credentials.at("secretRef.key");
        let found = key.text().ok_or_else(|| "it names no key of a Secret".to_owned());
        match found.and_then(|key| self.secret_value(&credentials.at("secretRef"), key, origin)) {
            Ok(kubeconfig) if kubeconfig != Missing => {
                map([("kubeconfig", kubeconfig.required("there is no kubeconfig"))])
            }
            result => {
                let cluster = self.guessed_cluster(&format!("{}-{}", self.built.name, self.slots[config].name));
                let why = result.err().unwrap_or("its Secret has no such key".into());
                self.note(origin, format!("{why}, so give the cluster `{cluster}` a kubeconfig in environment.yaml"));
                cluster.as_str().into()
            }
        }
    }

    fn note_identity(&mut self, spec: Item) {
        if spec.key("identity").exists() {
            self.note(spec.key("identity"), "`identity` is left out: the kubeconfig itself must hold a login");
        }
    }

    /// For a ProviderConfig that the site has, outside any Composition.
    fn site_cluster(&mut self, group: &str, name: &str, origin: Item) -> Tree {
        let spec = self.given_config(group, name).map(|config| config.key("spec"));
        match spec.map(|spec| (spec, spec.text("credentials.source"))) {
            Some((_, Some("InjectedIdentity"))) => Missing,
            None if name == "default" => Missing,
            Some((spec, Some("Secret"))) => {
                self.note_identity(spec);
                let reference = spec.at("credentials.secretRef").tree();
                self.add_cluster(name, &reference, reference.at("key")).as_str().into()
            }
            _ => {
                let cluster = self.guessed_cluster(name);
                let message = format!(
                    "the input has no usable ProviderConfig `{name}`. Convert again with it, give the cluster `{cluster}` \
                     a kubeconfig in environment.yaml, or remove `cluster` if it is Sutler's own"
                );
                if !self.built.notes.iter().any(|note| note.message == message) {
                    self.note(origin, message);
                }
                cluster.as_str().into()
            }
        }
    }

    fn guessed_cluster(&mut self, name: &str) -> String {
        self.add_cluster(
            name,
            &map([("name", format!("{}-kubeconfig", kebab(name)).as_str().into())]),
            "kubeconfig".into(),
        )
    }

    fn add_cluster(&mut self, name: &str, reference: &Tree, key: Tree) -> String {
        let secret = self.add_secret(&format!("{name}-kubeconfig"), reference);
        self.built.environment.set(["clusters", &kebab(name)], map([("secret", secret.as_str().into()), ("key", key)]));
        kebab(name)
    }

    /// Gives its name among the Environment's secrets.
    pub(super) fn add_secret(&mut self, name: &str, reference: &Tree) -> String {
        let reference = map(["namespace", "name"].map(|field| (field, reference.at(field))));
        self.built.environment.set(["secrets", &kebab(name), "secretRef"], reference);
        kebab(name)
    }

    /// A part hands the clusters of its ProviderConfigs to its siblings.
    pub(super) fn offer_clusters(&mut self) -> Tree {
        let mut clusters = Missing;
        for index in (0..self.slots.len()).filter({
            let is_part = self.is_part;
            move |_| is_part
        }) {
            let desired = self.desired(index);
            let (group, key) = (group_of(&desired), self.slots[index].name.clone());
            if self.role(index) == Role::Config
                && ["helm.crossplane.io", "kubernetes.crossplane.io"].contains(&group.as_str())
            {
                clusters.set([&key], self.composed_cluster(index).nullable());
                self.slots[index].used = true;
                self.built.offered_clusters.push(Config { group, name: desired.at("metadata.name"), key });
            }
        }
        clusters
    }

    fn offered_cluster(&mut self, group: &str, name: &Tree) -> Option<Tree> {
        for index in 0..self.slots.len() {
            let Some(part) = self.slots[index].part.clone() else { continue };
            for config in part.offered_clusters.iter().filter(|config| config.group == group) {
                if self.in_own_terms(index, &config.name) == *name && self.depend(index).is_ok() {
                    return Some(read(
                        ["resources", &self.slots[index].name, "outputs", "clusters", &config.key],
                        Sure,
                    ));
                }
            }
        }
        None
    }
}
