//! What stands in for the XR: the order's parameters, and the instance.

use serde_json::Value;

use super::{
    super::{
        definition::child,
        path::{self, Step},
        recipe::Side,
        tree::{
            Merge,
            Presence::{Maybe, Sure},
            Tree::{self, Call, Missing},
            call, map, read,
        },
    },
    Builder, slug,
};

pub(super) const COMPOSITE_LABEL: &str = "crossplane.io/composite";
/// The parameter of a part that holds its XR's metadata.
pub(super) const METADATA: &str = "composite";

impl Builder<'_> {
    /// Differs between the XRs of one instance.
    pub(super) fn identity(&self) -> Tree {
        if self.is_part { read(["params", METADATA, "uid"], Sure) } else { slug() }
    }

    pub(super) fn own_namespace(&mut self) -> Tree {
        self.built.needs_namespace = true;
        slug()
    }

    /// A field of the XR before any patch writes to it.
    pub(super) fn given(&mut self, path: &[Step]) -> Tree {
        let texts = path::texts(path);
        let spec = self.recipe.object.key("spec");
        match path::words(&texts)[..] {
            ["apiVersion" | "kind"] => spec.key("compositeTypeRef").key(&texts[0]).tree(),
            ["metadata", "name"] if self.is_part => read(["params", METADATA, "name"], Sure),
            ["metadata", "name" | "uid"] => self.identity(),
            ["metadata", "namespace"] if self.definition.is_namespaced() => self.claim(true),
            ["metadata", "labels", "crossplane.io/claim-namespace"] | ["spec", "claimRef", "namespace"] => {
                self.claim(true)
            }
            ["metadata", "labels", "crossplane.io/claim-name"] | ["spec", "claimRef", "name"] => self.claim(false),
            ["metadata", "labels", COMPOSITE_LABEL] => slug(),
            ["metadata", "labels"] if self.is_part => {
                read(["params", METADATA, "labels"], Maybe).merged(map([(COMPOSITE_LABEL, slug())]), Merge::default())
            }
            ["metadata", "labels" | "annotations", ..] if self.is_part => {
                read(["params", METADATA], Maybe).get(&path[1..])
            }
            ["metadata", "labels", ..] => self.labels().get(&path[2..]),
            ["spec", "claimRef", "kind"] => self.definition.claim_kind().into(),
            ["spec", "compositionRef", "name"] | ["spec", "crossplane", "compositionRef", "name"] => {
                self.recipe.object.name().into()
            }
            ["spec", "writeConnectionSecretToRef", ..]
                if self.schema_at(&path[..2]).is_none_or(Value::is_null) || self.is_schemaless() =>
            {
                let namespace = spec.key("writeConnectionSecretsToNamespace").tree();
                let own = if namespace == Missing {
                    Missing
                } else {
                    map([("name", self.identity()), ("namespace", namespace)])
                };
                let passed = if self.is_part { read(["params", "writeConnectionSecretToRef"], Maybe) } else { Missing };
                passed.get(&path[2..]).or(own.get(&path[2..]))
            }
            ["spec", ref rest @ ..] => self.spec(rest),
            _ => Missing,
        }
    }

    fn is_schemaless(&self) -> bool {
        self.definition.schema.at("properties") == Missing
    }

    /// VSHN's broker copies these from the plan.
    fn labels(&self) -> Tree {
        let of_plan = self.recipe.object.at("metadata.labels").entries().into_iter();
        let copied = |key: &str| {
            key.starts_with("appcat.vshn.io/owner")
                || key
                    .strip_prefix("service.syn.tools/")
                    .is_some_and(|key| ["id", "name", "plan", "cluster", "sla"].contains(&key))
        };
        let mut labels = map(of_plan.filter(|(key, _)| copied(key)).map(|(key, value)| (key, value.as_text().into())));
        if labels != Missing {
            labels.set(["service.syn.tools/instance"], slug());
        }
        labels.set([COMPOSITE_LABEL], slug());
        labels
    }

    /// The claim's namespace, or its name.
    fn claim(&mut self, namespace: bool) -> Tree {
        if self.definition.claim_kind().is_none() && !self.is_part {
            return Missing;
        }
        let value = if namespace {
            read(["instance", "context", "namespace"], Maybe)
        } else {
            read(["instance", "name"], Sure)
        };
        // A label only describes the claim, as when a NetworkPolicy lets its namespace in.
        let is_label = self.active.last().map(|number| &self.recipe.patches[*number]).is_some_and(|patch| {
            let holder = patch.target.iter().rev().nth(1).map(|step| step.text().to_lowercase()).unwrap_or_default();
            matches!(patch.to, Side::Resource(_)) && (holder.ends_with("labels") || holder == "annotations")
        });
        let pinned = self.pins.find(value.reads().next().unwrap_or_default());
        match pinned {
            _ if is_label => value,
            _ if namespace && self.definition.is_namespaced() => self.own_namespace(),
            pinned => pinned.unwrap_or(value),
        }
    }

    /// The path among the parameters of a field below `spec`.
    fn parameter_path(&self, path: &[&str]) -> Option<Vec<String>> {
        let path = match (path, &self.definition.beside_parameters) {
            (["parameters", rest @ ..], Some(beside))
                if !rest.first().is_some_and(|first| beside.iter().any(|name| name == first)) =>
            {
                rest
            }
            ([first, ..], Some(beside)) if !beside.iter().any(|name| name == first) && !self.is_schemaless() => {
                return None;
            }
            _ => path,
        };
        Some(path.iter().map(|key| (*key).to_owned()).collect())
    }

    fn spec(&self, path: &[&str]) -> Tree {
        match (path, &self.definition.beside_parameters) {
            ([], Some(beside)) => {
                let names = beside.iter().map(String::as_str).chain(["parameters"]);
                map(names.map(|name| (name, self.spec(&[name]))))
            }
            ([] | ["parameters"], beside) if path.is_empty() || beside.is_some() => {
                let beside = beside.as_deref().unwrap_or_default();
                let declared = self.definition.schema.at("properties");
                if self.definition.parameter(&[String::new()]).is_none() {
                    let names = declared.entries().iter().map(|(name, _)| name).filter(|name| !beside.contains(name));
                    return map(names.map(|name| (name, self.parameter(std::slice::from_ref(name)))));
                }
                let others: Vec<_> =
                    beside.iter().map(String::as_str).chain(self.is_part.then_some(METADATA)).map(Tree::from).collect();
                if others.is_empty() {
                    self.parameter(&[])
                } else {
                    call("omit", [vec![self.parameter(&[])], others].concat())
                }
            }
            _ => self.parameter_path(path).map_or(Missing, |path| self.parameter(&path)),
        }
    }

    pub(super) fn schema_at(&self, path: &[Step]) -> Option<&Value> {
        let texts = path::texts(path);
        match path::words(&texts)[..] {
            ["spec", ref rest @ ..] => Some(self.definition.parameter(&self.parameter_path(rest)?)?.schema),
            ["status", ref rest @ ..] => {
                rest.iter().try_fold(&self.definition.status, |schema, key| child(schema, key))
            }
            _ => None,
        }
    }

    pub(super) fn parameter(&self, path: &[String]) -> Tree {
        let full = [&["params".to_owned()], path].concat();
        let Some(parameter) = self.definition.parameter(path) else { return Missing };
        if let Some(pinned) = self.pins.find(&full) {
            return pinned;
        }
        if !self.is_part {
            return Tree::Read(full, if parameter.sure { Sure } else { Maybe });
        }
        // Nothing fills in defaults on the way into a part, so it does that itself.
        let Some((key, parent)) = path.split_last() else { return Tree::Read(full, Sure) };
        let outer = self.definition.parameter(parent);
        let inherited = (1..path.len()).find_map(|length| {
            let default = self.definition.parameter(&path[..length])?.schema.get("default")?;
            path[length..].iter().try_fold(default, |value, key| value.get(key)).cloned()
        });
        let is_declared = outer.as_ref().is_some_and(|outer| outer.schema["properties"].get(key).is_some());
        let own = Tree::from(parameter.schema.get("default").filter(|_| is_declared).cloned());
        let holder = Tree::Read(full[..full.len() - 1].to_vec(), Maybe).exists();
        let fallback = match inherited.map(Tree::from) {
            Some(inherited) if inherited != own => Call("ternary", vec![holder, own, inherited]),
            _ if own == Missing || outer.is_some_and(|outer| outer.sure) => own,
            _ => Call("ternary", vec![holder, own]),
        };
        let given = Tree::Read(full, if parameter.sure && fallback == Missing { Sure } else { Maybe }).or(fallback);
        match inner_defaults(parameter.schema) {
            Missing => given,
            defaults => call("merge", [defaults, given]),
        }
    }
}

fn inner_defaults(schema: &Value) -> Tree {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let default = |property: &Value| {
        property
            .get("default")
            .map_or(Missing, |default| inner_defaults(property).merged(default.clone().into(), Merge::default()))
    };
    map(properties.map(|(name, property)| (name, default(property))))
}
